//! What the filter remembers about individual processes: which were allowed to start, and which were just denied.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::domain::gate::GateRequest;
use crate::os::process::{ProcessId, ProcessInfo};

/// Each time that a map grows by this many processes, those that have ended are removed from it.
const CROWD: usize = 4096;

/// The same call within this time counts as part of one attempt, as when a search of the PATH continues after a denial.
const ONE_TRY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Marks {
    passes: HashMap<ProcessId, Pass>,
    denials: HashMap<ProcessId, RecentDenial>,
}

/// The last call that was denied to a process.
struct RecentDenial {
    request: GateRequest,
    denied_at: Instant,
    /// The denial message, if a pause kept it from reaching the caller.
    undelivered: Option<String>,
}

/// Why a process was allowed to start.
pub enum Pass {
    /// A rule allowed the process, so the programs that it starts are allowed unless a rule names them.
    Allowed,
    /// The user approved the process. A shim or wrapper may then start the same command again under another name.
    Approved { covers: String, arguments: Vec<String> },
}

impl Marks {
    pub fn pass(&mut self, process: ProcessId, mark: Pass) {
        insert(&mut self.passes, process, mark);
    }

    /// Returns the marks of the processes in `lineage`.
    pub fn passes<'a>(&'a self, lineage: &'a [ProcessInfo]) -> impl Iterator<Item = &'a Pass> {
        lineage.iter().filter_map(|process| self.passes.get(&process.id))
    }

    pub fn refuse(&mut self, process: ProcessId, request: GateRequest, undelivered: Option<String>) {
        insert(&mut self.denials, process, RecentDenial { request, denied_at: Instant::now(), undelivered });
    }

    /// Returns `Some` if the process was just denied this same call. The inner value is the message that it has not
    /// received yet.
    pub fn refused_before(&mut self, process: ProcessId, request: &GateRequest) -> Option<Option<String>> {
        let denial = self.denials.get_mut(&process)?;
        let is_same_attempt = denial.request.is_same(request)
            && (denial.undelivered.is_some()
                || request.program != denial.request.program
                || denial.denied_at.elapsed() < ONE_TRY);
        if !is_same_attempt {
            return None;
        }
        if denial.undelivered.is_some() {
            denial.denied_at = Instant::now();
        }
        Some(denial.undelivered.take())
    }
}

/// Inserts a mark, and now and then removes the marks of processes that have ended.
pub fn insert<T>(marks: &mut HashMap<ProcessId, T>, process: ProcessId, mark: T) {
    if marks.len() % CROWD == CROWD - 1 {
        marks.retain(|id, _| ProcessInfo::read(id.pid).is_some_and(|process| process.id == *id));
    }
    marks.insert(process, mark);
}
