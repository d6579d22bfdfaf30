//! The decision on each exec and each write in a sandbox. It has a thread of its own, which never waits for the store.

mod commands;
mod exits;
mod files;
mod marks;
mod own;

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use nix::errno::Errno;

use super::job::{Job, Signal};
use crate::domain::event::Event;
use crate::domain::gate::{GateAnswer, GateRequest};
use crate::domain::role::{Decision, Ruling};
use crate::engine::approvals::denial::Refusal;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::evidence::journal::Journal;
use crate::error::{ErrorContext, Result};
use crate::gateway::holds::{ModelHold, ModelHolds};
use crate::os::process::{ProcessId, ProcessInfo};
use crate::os::thread;
use crate::sandbox::syscalls::exec::ExecCall;
use crate::sandbox::syscalls::listener::{HeldSyscall, SeccompListener};
pub use files::Files;
use marks::Marks;
use own::Own;

pub struct Filter {
    grants: SharedGrants,
    journal: Journal,
    init: ProcessId,
    /// Absent during the checks, where nobody is asked.
    gates: Option<Sender<Signal>>,
    files: Files,
    marks: Mutex<Marks>,
    last_call: Mutex<Instant>,
    own: Mutex<Own>,
    pub holds: ModelHolds,
    pub exits: exits::Exits,
}

/// A call that the role does not simply allow.
pub struct Held {
    pub call: HeldSyscall,
    pub caller: ProcessInfo,
    pub request: GateRequest,
    ruling: Ruling,
    /// Absent for a write.
    exec: Option<ExecCall>,
    /// From the moment that it is known to be for a gate.
    _hold: Option<ModelHold>,
}

impl Filter {
    pub fn new(job: &Job, grants: SharedGrants, files: Files, init: ProcessId, may_ask: bool) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            grants,
            journal: job.journal.clone(),
            init,
            gates: may_ask.then(|| job.post.clone()),
            files,
            marks: Mutex::default(),
            last_call: Mutex::new(Instant::now()),
            own: Mutex::new(Own::of(&job.task)),
            holds: ModelHolds::default(),
            exits: exits::Exits::start(job.journal.clone()).cannot("watch how commands end")?,
        }))
    }

    pub fn serve(self: &Arc<Self>, listener: SeccompListener) -> Result<()> {
        let filter = self.clone();
        let serve = move || std::iter::from_fn(|| listener.next_call()).for_each(|call| filter.judge(call));
        thread::spawn("filter", serve).map(drop).cannot("start the filter")
    }

    /// Call before the agent is started with `argv`.
    pub fn expect_agent(&self, argv: &[String]) {
        lock(&self.own).expect(argv);
    }

    /// What `line` starts then passes a default of ask or deny.
    pub fn expect_tool(&self, line: &str) {
        lock(&self.own).expect_tool(line);
    }

    /// Whether `process` is the agent itself or a helper of its own, and not one of its model's commands.
    pub fn is_agents(&self, process: &ProcessInfo) -> bool {
        let lineage = self.lineage(process);
        lock(&self.own).is_agents(&lineage)
    }

    pub fn last_call(&self) -> Instant {
        *lock(&self.last_call)
    }

    /// Also for a held call, once an answer may have settled it.
    pub fn judge(self: &Arc<Self>, call: HeldSyscall) {
        *lock(&self.last_call) = Instant::now();
        let Some(held) = (if call.is_exec() { self.judge_exec(call) } else { self.judge_write(call) }) else { return };
        if let Some(untold) = lock(&self.marks).refused_before(held.caller.id, &held.request) {
            return untold.map_or_else(|| held.call.fail(Errno::EPERM), |line| held.call.deny(line));
        }
        if held.ruling.decision == Decision::Deny {
            return self.deny(&held, None);
        }
        let earlier = self.grants.lock().take_answer(&held.request);
        match (earlier, &self.gates) {
            (Some(answer), _) => {
                self.record(&held, Decision::Allow, format!("{}, approved earlier", held.ruling.rule));
                self.settle(&held, &answer);
            }
            (None, Some(gates)) => {
                drop(gates.send(Signal::Held(Box::new(Held { _hold: Some(self.holds.hold()), ..held }))))
            }
            (None, None) => self.deny(&held, Some("nobody is asked during the checks".into())),
        }
    }

    /// Whether an answer that has come since the call was held would now decide it.
    pub fn is_outdated(&self, held: &Held) -> bool {
        let grants = self.grants.lock();
        let ruling = match (&held.exec, held.request.paths.first().zip(held.request.touch)) {
            (Some(exec), _) => grants.permissions.command(&exec.invocation),
            (_, Some((path, touch))) => grants.file(path, touch),
            _ => return false,
        };
        ruling.by_answer || grants.has_credit(&held.request)
    }

    /// False if the call was approved and is no longer there to use that.
    pub fn settle(self: &Arc<Self>, held: &Held, answer: &GateAnswer) -> bool {
        match &held.exec {
            _ if !answer.approved => self.refuse(held, Some(answer.explanation())),
            Some(exec) => return self.let_through(&held.call, &held.caller, exec, &held.ruling),
            // Another rule may have a say in the same rename.
            None => self.judge(held.call.clone()),
        }
        true
    }

    pub fn record(&self, held: &Held, decision: Decision, rule: String) {
        match (&held.exec, held.request.paths.first().zip(held.request.touch)) {
            (Some(exec), _) => self.record_exec(exec, &held.caller, decision, rule),
            (_, Some((path, action))) => {
                self.journal.record(Event::File { path: path.clone(), action, decision, rule, pid: held.caller.id.pid })
            }
            _ => {}
        }
    }

    pub fn deny(&self, held: &Held, reason: Option<String>) {
        self.record(held, Decision::Deny, held.ruling.rule.clone());
        self.refuse(held, reason);
    }

    fn refuse(&self, held: &Held, reason: Option<String>) {
        let Refusal { denial, line } = Refusal::of(&held.request, &held.ruling, reason);
        let line = line + "\n";
        self.journal.record(Event::Denial { denial });
        lock(&self.marks).refuse(held.caller.id, held.request.clone(), (!held.call.is_waiting()).then(|| line.clone()));
        held.call.deny(line);
    }

    /// The caller and then its ancestors within the sandbox.
    fn lineage(&self, caller: &ProcessInfo) -> Vec<ProcessInfo> {
        caller.self_and_ancestors().take_while(|process| process.id != self.init).collect()
    }
}

/// The programs that led to a call, outermost first. Until its exec a child has its parent's name.
fn names(lineage: &[ProcessInfo]) -> Vec<String> {
    let mut names: Vec<String> =
        lineage.iter().rev().map(|process| process.name.clone()).filter(|name| name != "checkrein").collect();
    names.dedup();
    names
}

/// Had the caller died, its number might by now have been another process's.
fn caller_of(call: &HeldSyscall) -> Option<ProcessInfo> {
    let caller = ProcessInfo::read(call.thread).filter(|_| call.is_waiting());
    caller.or_else(|| {
        call.fail(Errno::EPERM);
        None
    })
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
