//! The filter decides on each exec and each write in a sandbox. It has its own thread, which never waits for the store.

mod commands;
mod exits;
mod files;
mod marks;
mod own_programs;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use nix::errno::Errno;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::job::JobMessage;
use super::local_sandbox::SandboxContext;
use crate::domain::event::Event;
use crate::domain::gate::{GateAnswer, GateRequest};
use crate::domain::role::{Decision, Ruling};
use crate::domain::run::Denial;
use crate::engine::approvals::denial::DenialNotice;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::evidence::event_writer::EventWriter;
use crate::error::{ErrorContext, Result};
use crate::gateway::holds::{ModelHold, ModelHolds};
use crate::os::process::{ProcessId, ProcessInfo};
use crate::os::thread;
use crate::proxy::names;
use crate::sandbox::syscalls::connect::ConnectCall;
use crate::sandbox::syscalls::exec::ExecCall;
use crate::sandbox::syscalls::listener::{HeldSyscall, SeccompListener};
pub use files::FilterFiles;
use marks::ProcessMarks;
use own_programs::OwnPrograms;

/// Applies a run's grants to the system calls of one sandbox.
pub struct Filter {
    grants: SharedGrants,
    event_writer: EventWriter,
    init: ProcessId,
    /// The channel for asking the user. It is `None` during the checks, when nobody is asked.
    gate_sender: Option<Sender<JobMessage>>,
    files: FilterFiles,
    marks: Mutex<ProcessMarks>,
    last_call: Mutex<Instant>,
    own_programs: Mutex<OwnPrograms>,
    current_check: Mutex<Option<WatchedCheck>>,
    /// The programs that could not be started, although the host has them.
    missing_programs: Mutex<Vec<PathBuf>>,
    /// Where connections to the placeholder addresses of the sandbox's DNS server are sent.
    direct_connections: OnceLock<UnboundedSender<ConnectCall>>,
    /// Delays the agent's model calls while a gate is open.
    pub holds: ModelHolds,
    pub exits: exits::ExitWatcher,
}

/// What the filter knows about the check that is running.
struct WatchedCheck {
    is_hidden: bool,
    /// The names of the programs that the check has started.
    programs: BTreeSet<String>,
}

/// A system call that the role does not simply allow, with what a gate or a denial needs to know about it.
pub struct BlockedCall {
    /// The filter that holds the call.
    pub filter: Arc<Filter>,
    pub call: HeldSyscall,
    pub caller: ProcessInfo,
    pub request: GateRequest,
    ruling: Ruling,
    /// The program that the call starts, or `None` for a write.
    exec: Option<ExecCall>,
    /// Makes the agent's model calls wait, from the moment that the call is known to need a gate.
    _hold: Option<ModelHold>,
}

impl Filter {
    pub fn new(context: &SandboxContext<'_>, files: FilterFiles, init: ProcessId) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            grants: context.grants.clone(),
            event_writer: context.event_writer.clone(),
            init,
            gate_sender: context.may_ask.then(|| context.sender.clone()),
            files,
            marks: Mutex::default(),
            last_call: Mutex::new(Instant::now()),
            own_programs: Mutex::new(OwnPrograms::of(context.task)),
            current_check: Mutex::default(),
            missing_programs: Mutex::default(),
            direct_connections: OnceLock::new(),
            holds: ModelHolds::default(),
            exits: exits::ExitWatcher::start(context.event_writer.clone()).cannot("watch how commands end")?,
        }))
    }

    /// Starts the thread that judges each call from `listener`.
    pub fn serve(self: &Arc<Self>, listener: SeccompListener) -> Result<()> {
        let filter = self.clone();
        let serve = move || {
            while let Some(call) = listener.next_call() {
                if call.is_connect() { filter.route_connection(call) } else { filter.judge(call) }
            }
        };
        thread::spawn("filter", serve).map(drop).cannot("start the filter")
    }

    /// Returns the channel on which the calls that connect to a placeholder address arrive. Call this only once.
    pub fn forward_direct_connections(&self) -> UnboundedReceiver<ConnectCall> {
        let (sender, receiver) = unbounded_channel();
        self.direct_connections.get_or_init(|| sender);
        receiver
    }

    /// Forwards a `connect` to a placeholder address. Any other can only reach the sandbox itself, and so proceeds.
    fn route_connection(&self, call: HeldSyscall) {
        let address = ConnectCall::read_address(&call).filter(|address| names::is_placeholder(address.ip()));
        match (address, self.direct_connections.get()) {
            // Sending fails only if the sandbox is ending.
            (Some(address), Some(sender)) => drop(sender.send(ConnectCall { call, address })),
            _ => _ = call.allow(),
        }
    }

    /// Tells the filter the agent's command line. Call this before starting the agent.
    pub fn expect_agent(&self, argv: &[String]) {
        lock(&self.own_programs).expect_agent(argv);
    }

    /// Tells the filter that a tool is about to run `line`. The programs that it starts are then exempt from a default
    /// of ask or deny.
    pub fn expect_tool(&self, line: &str) {
        lock(&self.own_programs).expect_tool(line);
    }

    /// Tells the filter that a check is about to start.
    pub fn watch_check(&self, is_hidden: bool) {
        *lock(&self.current_check) = Some(WatchedCheck { is_hidden, programs: BTreeSet::new() });
    }

    /// Returns the names of the programs that the check has started. Every check starts a shell, so having seen none
    /// means that the sandbox runs without the filter, and the result is then `None`.
    pub fn programs_of_check(&self) -> Option<BTreeSet<String>> {
        lock(&self.current_check).take().map(|check| check.programs).filter(|programs| !programs.is_empty())
    }

    /// Returns the programs that the host has and that could not be started since the last call of this method.
    pub fn take_missing_programs(&self) -> Vec<PathBuf> {
        std::mem::take(&mut lock(&self.missing_programs))
    }

    /// Adds a denial to the run, unless it is that of a hidden check, because the next agent is told of a run's denials.
    /// The denied call or connection is in the evidence in any case.
    pub fn record_denial(&self, denial: Denial) {
        if !lock(&self.current_check).as_ref().is_some_and(|check| check.is_hidden) {
            self.event_writer.record(Event::Denial { denial });
        }
    }

    /// Returns whether `process` is the agent itself or one of its helpers, and not a command that its model ran.
    pub fn belongs_to_agent(&self, process: &ProcessInfo) -> bool {
        let lineage = self.lineage(process);
        lock(&self.own_programs).belongs_to_agent(&lineage)
    }

    /// Returns when the sandbox last made a call that the filter judged.
    pub fn last_call(&self) -> Instant {
        *lock(&self.last_call)
    }

    /// Allows a call, denies it, or sends it to a gate. A held call is judged again after an answer that may decide it.
    pub fn judge(self: &Arc<Self>, call: HeldSyscall) {
        *lock(&self.last_call) = Instant::now();
        let blocked = if call.is_exec() { self.judge_exec(call) } else { self.judge_write(call) };
        let Some(held) = blocked else { return };
        if let Some(undelivered) = lock(&self.marks).repeated_denial(held.caller.id, &held.request) {
            match undelivered {
                Some(line) => held.call.deny(line),
                None => held.call.fail(Errno::EPERM),
            }
            return;
        }
        if held.ruling.decision == Decision::Deny {
            return self.deny(&held, None);
        }
        let earlier = self.grants.lock().take_answer(&held.request);
        match (earlier, &self.gate_sender) {
            (Some(answer), _) => {
                self.record(&held, Decision::Allow, format!("{}, approved earlier", held.ruling.rule));
                self.apply_answer(&held, &answer);
            }
            (None, Some(sender)) => {
                let held = BlockedCall { _hold: Some(self.holds.hold()), ..held };
                // Sending fails only if the runner is ending, and the sandbox with it.
                let _ = sender.send(JobMessage::SyscallHeld(Box::new(held)));
            }
            (None, None) => self.deny(&held, Some("nobody is asked during the checks".into())),
        }
    }

    /// Returns whether an answer that arrived after the call was held would now decide it.
    pub fn is_decided_by_newer_answer(&self, held: &BlockedCall) -> bool {
        let grants = self.grants.lock();
        let ruling = match (&held.exec, held.request.paths.first(), held.request.file_op) {
            (Some(exec), ..) => grants.permissions.command(&exec.invocation),
            (None, Some(path), Some(operation)) => grants.file(path, operation),
            _ => return false,
        };
        ruling.by_answer || grants.has_unused_approval(&held.request)
    }

    /// Applies the user's answer to a held call. Returns false if the call was approved but is no longer waiting.
    pub fn apply_answer(self: &Arc<Self>, held: &BlockedCall, answer: &GateAnswer) -> bool {
        match &held.exec {
            _ if !answer.approved => self.fail_with_message(held, Some(answer.explanation())),
            Some(exec) => return self.allow_approved(&held.call, &held.caller, exec, &held.ruling),
            // A write is judged again, because another rule may apply to the same rename.
            None => self.judge(held.call.clone()),
        }
        true
    }

    /// Records the call as evidence.
    pub fn record(&self, held: &BlockedCall, decision: Decision, rule: String) {
        match (&held.exec, held.request.paths.first(), held.request.file_op) {
            (Some(exec), ..) => self.record_exec(exec, &held.caller, decision, rule),
            (None, Some(path), Some(action)) => self.event_writer.record(Event::File {
                path: path.clone(),
                action,
                decision,
                rule,
                pid: held.caller.id.pid,
            }),
            _ => {}
        }
    }

    /// Records the call as denied, and fails it.
    pub fn deny(&self, held: &BlockedCall, reason: Option<String>) {
        self.record(held, Decision::Deny, held.ruling.rule.clone());
        self.fail_with_message(held, reason);
    }

    /// Records the denial, and fails the call with a message that explains it.
    fn fail_with_message(&self, held: &BlockedCall, reason: Option<String>) {
        let DenialNotice { denial, line } = DenialNotice::of(&held.request, &held.ruling, reason);
        let line = line + "\n";
        self.record_denial(denial);
        let undelivered = (!held.call.is_waiting()).then(|| line.clone());
        lock(&self.marks).mark_denied(held.caller.id, held.request.clone(), undelivered);
        held.call.deny(line);
    }

    /// Returns the caller, followed by its ancestors within the sandbox.
    fn lineage(&self, caller: &ProcessInfo) -> Vec<ProcessInfo> {
        caller.self_and_ancestors().take_while(|process| process.id != self.init).collect()
    }
}

/// Returns the names of the programs that led to a call, outermost first. Duplicates are removed, because a child has
/// its parent's name until its exec.
fn program_names(lineage: &[ProcessInfo]) -> Vec<String> {
    let mut names: Vec<String> =
        lineage.iter().rev().map(|process| process.name.clone()).filter(|name| name != "checkrein").collect();
    names.dedup();
    names
}

/// Returns the process that made the call, or fails the call if that process is gone. The call must still be waiting
/// after the process was read, or else its pid might belong to another process.
fn caller_of(call: &HeldSyscall) -> Option<ProcessInfo> {
    match ProcessInfo::read(call.thread) {
        Some(caller) if call.is_waiting() => Some(caller),
        _ => {
            call.fail(Errno::EPERM);
            None
        }
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
