//! Writes a stack that has passed its checks to the working tree, and records each of its changes as applied.

use jiff::Timestamp;

use super::checks::StackChecker;
use super::commits;
use super::stack::{Layer, Stack};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::run::Stage;
use crate::domain::text;
use crate::engine::apply::{install, request};
use crate::engine::runner::job::Job;
use crate::engine::store::Store;
use crate::engine::{evidence, runs};
use crate::error::{Error, Result};
use crate::workspace::apply::{self, Applier};
use crate::workspace::git::GitOperation;

/// Writes `combined`, which is all of the stack. Either every layer lands, or the write is rolled back. Returns false
/// if one of them could not be committed, and has been left.
pub fn write_stack(
    job: &Job,
    applier: &Applier<'_>,
    stack: &Stack<'_>,
    combined: &Change,
    checker: &StackChecker<'_>,
) -> Result<bool> {
    let Some(first) = stack.layers.first().map(|layer| layer.change) else { return Ok(true) };
    if (first.operation.request.is_automatic() || stack.commits.is_some())
        && let Some(operation) = GitOperation::in_progress(&job.task.project, &job.task.submitter, combined)
    {
        return Err(Error::refused(operation.to_string()));
    }
    let head_move = match stack.commits.as_ref().map(|commits| commits.write(job, &stack.layers)).transpose()? {
        Some(None) => return Ok(false),
        written => written.flatten(),
    };
    let attempt = || {
        job.set_activity("writing")?;
        // All layers are recorded in one transaction, so the first one's count of operations stands for them all.
        applier.write(first.run.key, first.run.completed_operations() + 1, combined, head_move)?;
        let overwritten = applier.differing_paths(combined, |file| file.new)?;
        if !overwritten.is_empty() {
            return Err(apply::concurrent_save_error(&overwritten));
        }
        let advice: Vec<_> =
            stack.layers.iter().map(|layer| install::advice(&job.paths, &layer.change.task, &layer.merged)).collect();
        job.write(|store| {
            for (layer, advice) in stack.layers.iter().zip(&advice) {
                record_layer(store, stack, layer, advice.clone(), checker)?;
            }
            Ok(())
        })
    };
    if let Err(error) = attempt() {
        return Err(error.hint(applier.roll_back()?.describe()));
    }
    commits::finish(&job.store, applier)?;
    applier.close_journal().map(|()| true)
}

fn record_layer(
    store: &Store,
    stack: &Stack<'_>,
    Layer { change, merged }: &Layer<'_>,
    install_advice: Option<String>,
    checker: &StackChecker<'_>,
) -> Result<()> {
    let key = change.run.key;
    if !store.operation(change.operation.id)?.is_pending() {
        return Err(Error::refused(format!("{} was killed while the merge queue wrote it", change.id())));
    }
    let findings = checker.findings_for(key);
    let others = stack.layers.iter().filter(|other| other.change.run.key != key);
    let others: Vec<_> = others.map(|other| other.change.id()).collect();
    let together = findings.filter(|_| !others.is_empty()).map(|(_, recorded_by)| {
        format!(
            "it was checked and landed with {}; the events of {recorded_by} have the checks",
            text::short_list(&others)
        )
    });
    let mut applied = store.applied(key)?;
    applied.push(merged.clone());
    store.save_applied(key, &applied)?;
    evidence::record(store, key, Event::Stage { stage: Stage::Applied })?;
    evidence::record(store, key, Event::Wrote { change: merged.clone() })?;
    let missing_dependency = request::missing_dependency_warning(store, &change.task, &change.run)?;
    for text in [missing_dependency, together, install_advice.clone()].into_iter().flatten() {
        evidence::record(store, key, Event::Note { text })?;
    }
    evidence::record(store, key, Event::Stage { stage: Stage::Confirmed })?;
    runs::update(store, key, |run| {
        let now = Timestamp::now();
        if let Some((findings, _)) = findings {
            run.record_recheck(findings.clone());
        }
        run.observed.install_advice = install_advice;
        run.set_wait(None);
        run.mark_applied(false, now);
        run.complete_operation(now);
    })?;
    Ok(())
}
