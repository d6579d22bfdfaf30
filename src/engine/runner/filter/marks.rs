//! The *marks* that the filter keeps on individual processes: which were allowed to start, and which were just denied.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::domain::gate::GateRequest;
use crate::os::process::{ProcessId, ProcessInfo};

/// Each time that a map grows by this many processes, those that have ended are removed from it.
const PRUNE_INTERVAL: usize = 4096;

/// The same call within this time counts as part of one attempt, as when a search of the PATH continues after a denial.
const SAME_ATTEMPT_WINDOW: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct ProcessMarks {
    allowed: HashMap<ProcessId, AllowMark>,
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
pub enum AllowMark {
    /// A rule allowed the process, so the programs that it starts are allowed unless a rule names them.
    Allowed,
    /// The user approved the process. A shim or wrapper may then start the same command again under another name.
    Approved { covers: String, arguments: Vec<String> },
}

impl ProcessMarks {
    pub fn mark_allowed(&mut self, process: ProcessId, mark: AllowMark) {
        insert_and_prune(&mut self.allowed, process, mark);
    }

    /// Returns the marks of the processes in `lineage`, which is a process followed by its ancestors.
    pub fn marks_of<'a>(&'a self, lineage: &'a [ProcessInfo]) -> impl Iterator<Item = &'a AllowMark> {
        lineage.iter().filter_map(|process| self.allowed.get(&process.id))
    }

    pub fn mark_denied(&mut self, process: ProcessId, request: GateRequest, undelivered: Option<String>) {
        insert_and_prune(&mut self.denials, process, RecentDenial { request, denied_at: Instant::now(), undelivered });
    }

    /// Returns `Some` if the process was just denied this same call. The inner value is the message that it has not
    /// received yet.
    pub fn repeated_denial(&mut self, process: ProcessId, request: &GateRequest) -> Option<Option<String>> {
        let denial = self.denials.get_mut(&process)?;
        let is_same_attempt = denial.request.is_same(request)
            && (denial.undelivered.is_some()
                || request.program != denial.request.program
                || denial.denied_at.elapsed() < SAME_ATTEMPT_WINDOW);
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
pub fn insert_and_prune<T>(marks: &mut HashMap<ProcessId, T>, process: ProcessId, mark: T) {
    if marks.len() % PRUNE_INTERVAL == PRUNE_INTERVAL - 1 {
        marks.retain(|id, _| ProcessInfo::read(id.pid).is_some_and(|process| process.id == *id));
    }
    marks.insert(process, mark);
}
