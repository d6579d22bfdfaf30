//! The filter's part for execs.

use nix::errno::Errno;

use super::marks::Pass;
use super::own::Part;
use super::{Filter, Held, caller_of, lock, names};
use crate::domain::event::Event;
use crate::domain::gate::{GateKind, GateRequest};
use crate::domain::role::{Decision, Ruling};
use crate::domain::run::Denial;
use crate::domain::text;
use crate::engine::approvals::denial::LONGEST_RECORDED;
use crate::os::process::ProcessInfo;
use crate::sandbox::syscalls::caller::InspectError;
use crate::sandbox::syscalls::exec::ExecCall;
use crate::sandbox::syscalls::listener::HeldSyscall;

impl Filter {
    /// Answers the call, unless it is to be denied or asked about.
    pub fn judge_exec(&self, call: HeldSyscall) -> Option<Held> {
        let (exec, caller) = match ExecCall::read(&call) {
            Ok(exec) => (exec, caller_of(&call)?),
            Err(unread) => {
                self.fail_unread(&call, &unread);
                return None;
            }
        };
        let (ruling, is_strict) = {
            let permissions = &self.grants.lock().permissions;
            (permissions.command(&exec.invocation), permissions.commands.restricts_by_default())
        };
        if lock(&self.own).notice(&exec.invocation, &caller, || self.lineage(&caller)) {
            lock(&self.marks).pass(caller.id, Pass::Allowed);
        }
        if ruling.decision == Decision::Allow {
            self.record_exec(&exec, &caller, Decision::Allow, ruling.rule.clone());
            if is_strict && !ruling.by_default {
                lock(&self.marks).pass(caller.id, Pass::Allowed);
            }
            _ = if ruling.by_answer { self.let_through(&call, &caller, &exec, &ruling) } else { call.allow() };
            return None;
        }
        let lineage = self.lineage(&caller);
        if let Some(reason) = self.reason_to_pass(&exec, &ruling, &lineage) {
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
            from: names(&lineage),
            ..GateRequest::held_by(&ruling, GateKind::Command, text::command_line(&words))
        };
        Some(Held { call, caller, request, ruling, exec: Some(exec), _hold: None })
    }

    /// For a command that the developer has approved. False if the call is no longer waiting.
    pub fn let_through(&self, call: &HeldSyscall, caller: &ProcessInfo, exec: &ExecCall, ruling: &Ruling) -> bool {
        // Held across the answer, so that the program's first call finds its mark.
        let mut marks = lock(&self.marks);
        let is_used = call.allow();
        if is_used {
            marks.pass(
                caller.id,
                Pass::Approved { covers: ruling.covers.clone(), arguments: exec.invocation.arguments().to_vec() },
            );
        }
        is_used
    }

    pub fn record_exec(
        &self,
        ExecCall { invocation, cwd }: &ExecCall,
        caller: &ProcessInfo,
        decision: Decision,
        rule: String,
    ) {
        if decision != Decision::Deny {
            self.exits.watch(caller.id);
        }
        let mut room = LONGEST_RECORDED;
        let argv = invocation.argv.iter().map_while(|word| {
            let kept = (room > 0).then(|| text::shorten(word, room))?;
            room = room.saturating_sub(word.len() + 1);
            Some(kept)
        });
        let program = text::shorten(invocation.resolved.as_ref().unwrap_or(&invocation.path), 4096);
        let (pid, parent) = (caller.id.pid, caller.parent);
        self.journal.record(Event::Command {
            argv: argv.collect(),
            cwd: cwd.clone(),
            decision,
            rule,
            program,
            pid,
            parent,
        });
    }

    fn reason_to_pass(&self, exec: &ExecCall, ruling: &Ruling, lineage: &[ProcessInfo]) -> Option<&'static str> {
        let inherited = lock(&self.marks).passes(lineage).find_map(|pass| match pass {
            _ if ruling.by_default => Some("started by an allowed program"),
            Pass::Approved { covers, arguments } if ruling.decision == Decision::Ask && *covers == ruling.covers => {
                exec.invocation.arguments().ends_with(arguments).then_some("part of an approved command")
            }
            _ => None,
        });
        inherited.or_else(|| {
            let part = lock(&self.own).part(&exec.invocation, lineage).filter(|_| ruling.by_default)?;
            if let (Part::Helper, Some(caller)) = (part, lineage.first()) {
                lock(&self.marks).pass(caller.id, Pass::Allowed);
            }
            Some(part.in_words())
        })
    }

    fn fail_unread(&self, call: &HeldSyscall, unread: &InspectError) {
        let errno: Errno = match unread {
            InspectError::CallWouldFail(errno) => return call.fail(*errno),
            InspectError::NoAccess(errno) => *errno,
        };
        let Some(caller) = caller_of(call) else { return };
        let reason = format!("the host does not let checkrein read it ({}); see `checkrein doctor`", errno.desc());
        let subject = format!("a command from {}", caller.name);
        let denial = Denial { kind: GateKind::Command, subject, rule: "the filter".into(), reason: Some(reason) };
        let line = format!("checkrein: denied {}\n", text::visible(&denial.to_string()));
        self.journal.record(Event::Denial { denial });
        call.deny(line);
    }
}
