//! The filter's decisions about starting programs.

use std::sync::Arc;

use nix::errno::Errno;

use super::marks::AllowMark;
use super::own_programs::OwnProgramKind;
use super::{BlockedCall, Filter, caller_of, lock, program_names};
use crate::domain::event::Event;
use crate::domain::gate::{GateKind, GateRequest};
use crate::domain::role::{Decision, Ruling};
use crate::domain::run::Denial;
use crate::domain::text;
use crate::engine::approvals::denial::MAX_RECORDED_COMMAND;
use crate::os::process::ProcessInfo;
use crate::sandbox::syscalls::caller::InspectError;
use crate::sandbox::syscalls::exec::ExecCall;
use crate::sandbox::syscalls::listener::HeldSyscall;

/// The most names of programs that are remembered for one check.
const MAX_PROGRAMS_OF_CHECK: usize = 10_000;

/// The most programs that are remembered as being on the host and not in the sandbox.
const MAX_MISSING_PROGRAMS: usize = 100;

impl Filter {
    /// Judges an exec call. Answers it and returns `None`, unless it must be denied or the user must be asked.
    pub fn judge_exec(self: &Arc<Self>, call: HeldSyscall) -> Option<BlockedCall> {
        let (exec, caller) = match ExecCall::read(&call) {
            Ok(exec) => (exec, caller_of(&call)?),
            Err(error) => {
                self.fail_unreadable_call(&call, &error);
                return None;
            }
        };
        let (ruling, is_strict) = {
            let permissions = &self.grants.lock().permissions;
            (permissions.command(&exec.invocation), permissions.commands.restricts_by_default())
        };
        if lock(&self.own_programs).observe_exec(&exec.invocation, &caller, || self.lineage(&caller)) {
            lock(&self.marks).mark_allowed(caller.id, AllowMark::Allowed);
        }
        if ruling.decision == Decision::Allow {
            self.record_exec(&exec, &caller, Decision::Allow, ruling.rule.clone());
            if is_strict && !ruling.by_default {
                lock(&self.marks).mark_allowed(caller.id, AllowMark::Allowed);
            }
            if ruling.by_answer {
                self.allow_approved(&call, &caller, &exec, &ruling);
            } else {
                call.allow();
            }
            return None;
        }
        let lineage = self.lineage(&caller);
        if let Some(reason) = self.exemption(&exec, &ruling, &lineage) {
            self.record_exec(&exec, &caller, Decision::Allow, reason.into());
            call.allow();
            return None;
        }
        let invocation = &exec.invocation;
        let words: Vec<&str> =
            [invocation.program()].into_iter().chain(invocation.arguments().iter().map(String::as_str)).collect();
        let request = GateRequest {
            cwd: Some(exec.cwd.clone()),
            program: Some(invocation.resolved.clone().unwrap_or_else(|| invocation.path.clone())),
            from: program_names(&lineage),
            ..GateRequest::held_by(&ruling, GateKind::Command, text::command_line(&words))
        };
        Some(BlockedCall { filter: self.clone(), call, caller, request, ruling, exec: Some(exec), _hold: None })
    }

    /// Allows a command that the user has approved. Returns false if the call is no longer waiting.
    pub fn allow_approved(&self, call: &HeldSyscall, caller: &ProcessInfo, exec: &ExecCall, ruling: &Ruling) -> bool {
        // The lock is held while the call is answered, so that the approval is on record before the program makes its
        // first call.
        let mut marks = lock(&self.marks);
        let is_used = call.allow();
        if is_used {
            marks.mark_allowed(
                caller.id,
                AllowMark::Approved { covers: ruling.covers.clone(), arguments: exec.invocation.arguments().to_vec() },
            );
        }
        is_used
    }

    /// Records a command as evidence, and starts watching for its exit unless it is denied.
    pub fn record_exec(
        &self,
        ExecCall { invocation, cwd }: &ExecCall,
        caller: &ProcessInfo,
        decision: Decision,
        rule: String,
    ) {
        if decision != Decision::Deny {
            self.exits.watch(caller.id);
            if let Some(check) = &mut *lock(&self.current_check)
                && check.programs.len() < MAX_PROGRAMS_OF_CHECK
            {
                check.programs.insert(invocation.program().into());
            }
        }
        let mut bytes_left = MAX_RECORDED_COMMAND;
        let mut argv = Vec::new();
        for word in &invocation.argv {
            if bytes_left == 0 {
                break;
            }
            argv.push(text::shorten(word, bytes_left));
            bytes_left = bytes_left.saturating_sub(word.len() + 1);
        }
        let program = text::shorten(invocation.resolved.as_ref().unwrap_or(&invocation.path), 4096);
        let pid = caller.id.pid;
        let parent = caller.parent;
        self.event_writer.record(Event::Command { argv, cwd: cwd.clone(), decision, rule, program, pid, parent });
    }

    /// Returns why a command is allowed although the role alone would not allow it, if there is such a reason.
    fn exemption(&self, exec: &ExecCall, ruling: &Ruling, lineage: &[ProcessInfo]) -> Option<&'static str> {
        let inherited = lock(&self.marks).marks_of(lineage).find_map(|mark| match mark {
            _ if ruling.by_default => Some("started by an allowed program"),
            AllowMark::Approved { covers, arguments }
                if ruling.decision == Decision::Ask && *covers == ruling.covers =>
            {
                exec.invocation.arguments().ends_with(arguments).then_some("part of an approved command")
            }
            _ => None,
        });
        if inherited.is_some() {
            return inherited;
        }
        let kind = lock(&self.own_programs).classify(&exec.invocation, lineage)?;
        if !ruling.by_default {
            return None;
        }
        if let (OwnProgramKind::Helper, Some(caller)) = (kind, lineage.first()) {
            lock(&self.marks).mark_allowed(caller.id, AllowMark::Allowed);
        }
        Some(kind.reason_for_allowing())
    }

    /// Fails or denies an exec call whose arguments could not be read.
    fn fail_unreadable_call(&self, call: &HeldSyscall, error: &InspectError) {
        let errno: Errno = match error {
            InspectError::CallWouldFail(errno) => return call.fail(*errno),
            InspectError::NoSuchProgram(path, errno) => {
                // A search of the PATH tries many paths that the host does not have either.
                let mut missing = lock(&self.missing_programs);
                if missing.len() < MAX_MISSING_PROGRAMS && !missing.contains(path) && path.is_file() {
                    missing.push(path.clone());
                }
                return call.fail(*errno);
            }
            InspectError::NoAccess(errno) => *errno,
        };
        let Some(caller) = caller_of(call) else { return };
        let reason = format!("the host does not let checkrein read it ({}); see `checkrein doctor`", errno.desc());
        let subject = format!("a command from {}", caller.name);
        let denial = Denial { kind: GateKind::Command, subject, rule: "the filter".into(), reason: Some(reason) };
        let line = format!("checkrein: denied {}\n", text::escape_invisible(&denial.to_string()));
        self.event_writer.record(Event::Denial { denial });
        call.deny(line);
    }
}
