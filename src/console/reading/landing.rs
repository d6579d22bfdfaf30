//! Reads the forecasts of conflicts, and the data of the Group tab.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::domain::candidate::Candidate;
use crate::domain::run::RunKey;
use crate::domain::task::TaskKey;
use crate::domain::text;
use crate::engine::{Engine, MergeForecast};
use crate::error::{ErrorContext, Result};
use crate::workspace::patch;

const FORECAST_TIME: Duration = Duration::from_secs(10);
const MAX_PATCH_LINES: usize = 2000;

/// What an apply of each change in review would meet.
#[derive(Clone, Default, PartialEq)]
pub struct Forecasts {
    pub by_run: HashMap<RunKey, MergeForecast>,
    /// The branch that is checked out in each project.
    pub branches: HashMap<PathBuf, Option<String>>,
}

pub struct GroupData {
    /// The candidate that the data was read for.
    pub task: TaskKey,
    pub ranked: Vec<Candidate>,
    /// The id of another candidate, and the lines of the patch from its result to this one's.
    pub diff: Option<(String, Vec<String>)>,
}

pub fn forecasts(engine: &Engine, tasks: &[TaskKey]) -> Result<Forecasts> {
    let statuses = engine.statuses(tasks)?;
    let mut branches = HashMap::new();
    for status in &statuses {
        branches.entry(status.task.project.clone()).or_insert_with(|| engine.current_branch(&status.task));
    }
    Ok(Forecasts { by_run: engine.forecasts(&statuses, Instant::now() + FORECAST_TIME), branches })
}

/// Reads the group of `task`. `other` says which of the other candidates it is compared with, and wraps around.
pub fn group_data(engine: &Engine, task: TaskKey, other: usize) -> Result<GroupData> {
    let ranked = engine.candidates(&engine.task(task)?)?;
    let finished = ranked.iter().filter_map(|candidate| {
        let run = candidate.run.as_ref().filter(|run| !run.is_live() && !run.is_pruned())?;
        Some((&candidate.task, run.key))
    });
    let (own, others): (Vec<_>, Vec<_>) = finished.partition(|(candidate, _)| candidate.key == task);
    let diff = match (own.first(), others.get(other % others.len().max(1))) {
        (Some((_, own_run)), Some((other, other_run))) => {
            Some((other.id.clone(), patch_lines(engine, *other_run, *own_run)?))
        }
        _ => None,
    };
    Ok(GroupData { task, ranked, diff })
}

fn patch_lines(engine: &Engine, from: RunKey, to: RunKey) -> Result<Vec<String>> {
    let diff = engine.diff_between(from, to)?;
    let mut lines = Vec::new();
    for file in &diff.change.files {
        let mut patch = Vec::new();
        patch::write(file, &diff.blobs, patch::BinaryFiles::Named, &mut patch)
            .cannot(format_args!("read the change to {}", file.path))?;
        let patch = String::from_utf8_lossy(&patch);
        let shown = patch.lines().filter(|line| !line.starts_with("diff --git ") || !patch.contains("\n+++ "));
        lines.extend(shown.map(|line| text::escape_invisible(&text::shorten(&line.replace('\t', "    "), 500))));
        if lines.len() > MAX_PATCH_LINES {
            lines.truncate(MAX_PATCH_LINES);
            lines.push("… `checkrein diff` with the two names prints all of it".into());
            break;
        }
    }
    Ok(lines)
}
