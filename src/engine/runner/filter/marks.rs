//! What has been decided about single processes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::domain::gate::GateRequest;
use crate::os::process::{ProcessId, ProcessInfo};

/// Past this many remembered processes, those that have ended are forgotten.
const CROWD: usize = 4096;

/// The same call again within this time is part of one try, as when a search of the PATH goes on after a denial.
const ONE_TRY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Marks {
    passes: HashMap<ProcessId, Pass>,
    /// With the line, if a pause kept that from the caller.
    refusals: HashMap<ProcessId, (GateRequest, Instant, Option<String>)>,
}

pub enum Pass {
    /// By a rule, so what it starts passes unless a rule names it.
    Allowed,
    /// By the developer. A shim or wrapper may then start the same command again under another name.
    Approved { covers: String, arguments: Vec<String> },
}

impl Marks {
    pub fn pass(&mut self, process: ProcessId, pass: Pass) {
        insert(&mut self.passes, process, pass);
    }

    pub fn passes<'a>(&'a self, lineage: &'a [ProcessInfo]) -> impl Iterator<Item = &'a Pass> {
        lineage.iter().filter_map(|process| self.passes.get(&process.id))
    }

    pub fn refuse(&mut self, process: ProcessId, request: GateRequest, untold: Option<String>) {
        insert(&mut self.refusals, process, (request, Instant::now(), untold));
    }

    /// If this is the call that the process was just refused, gives the line that it has still to be told, if any.
    pub fn refused_before(&mut self, process: ProcessId, request: &GateRequest) -> Option<Option<String>> {
        let (refused, at, untold) = self.refusals.get_mut(&process)?;
        let is_same_try = refused.is_same(request)
            && (untold.is_some() || request.program != refused.program || at.elapsed() < ONE_TRY);
        is_same_try.then(|| {
            *at = if untold.is_some() { Instant::now() } else { *at };
            untold.take()
        })
    }
}

pub fn insert<T>(marks: &mut HashMap<ProcessId, T>, process: ProcessId, mark: T) {
    if marks.len() % CROWD == CROWD - 1 {
        marks.retain(|id, _| ProcessInfo::read(id.pid).is_some_and(|process| process.id == *id));
    }
    marks.insert(process, mark);
}
