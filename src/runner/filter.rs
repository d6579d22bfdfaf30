//! The decision on each exec in a sandbox. It has a thread of its own, which never waits for the store.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use nix::errno::Errno;

use super::grants::{Grants, Mark};
use super::job::{Job, Signal};
use super::journal::Journal;
use crate::domain::event::Event;
use crate::domain::gate::{Answer, GateKind, Request};
use crate::domain::role::{Decision, Ruling};
use crate::domain::run::Denial;
use crate::domain::text;
use crate::error::{Attempt, Result};
use crate::ipc::process::{Process, ProcessId};
use crate::policy::commands::CommandPolicy;
use crate::sandbox::exec::{Exec, Unread};
use crate::sandbox::listener::{Call, Listener};

/// How much of a command line the evidence keeps. A gate always has all of it.
const LONGEST_RECORDED: usize = 32 * 1024;

pub struct Filter {
    policy: CommandPolicy,
    journal: Journal,
    init: ProcessId,
    /// Absent during the checks, where nobody is asked.
    gates: Option<Sender<Signal>>,
    grants: Mutex<Grants>,
    last_command: Mutex<Instant>,
    /// The words of the task's own command, which the developer wrote and a default does not hold back.
    own_command: Vec<String>,
}

/// An exec that waits for its answer.
pub struct Held {
    pub call: Call,
    pub caller: Process,
    exec: Exec,
    ruling: Ruling,
    /// The caller, then its ancestors within the sandbox. Filled in only when it matters.
    lineage: Vec<Process>,
}

impl Filter {
    pub fn start(job: &Job, listener: Listener, init: ProcessId, may_ask: bool) -> Result<Arc<Self>> {
        let filter = Arc::new(Self {
            policy: CommandPolicy::new(&job.task.role)?,
            journal: job.journal.clone(),
            init,
            gates: may_ask.then(|| job.post.clone()),
            grants: Mutex::new(Grants::load(job)?),
            last_command: Mutex::new(Instant::now()),
            own_command: shell_words::split(&job.task.contract.command.line()).unwrap_or_default(),
        });
        let shared = filter.clone();
        let serve = move || std::iter::from_fn(|| listener.next_call()).for_each(|call| shared.judge(call));
        std::thread::Builder::new().spawn(serve).cannot("start the command filter")?;
        Ok(filter)
    }

    pub fn grants(&self) -> MutexGuard<'_, Grants> {
        self.grants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn last_command(&self) -> MutexGuard<'_, Instant> {
        self.last_command.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn judge(&self, call: Call) {
        let (exec, caller) = (Exec::read(&call), Process::read(call.thread));
        // Had the caller died, its number might by now have been another process's.
        let Some(caller) = caller.filter(|_| call.is_waiting()) else { return call.fail(Errno::EPERM) };
        let exec = match exec {
            Ok(exec) => exec,
            Err(Unread::Fails(errno)) => return call.fail(errno),
            Err(Unread::Hidden(errno)) => return self.refuse_unread(&call, &caller, errno),
        };
        *self.last_command() = Instant::now();
        let ruling = self.policy.decide(&exec.invocation);
        let mut held = Held { call, caller, exec, ruling, lineage: Vec::new() };
        if held.ruling.decision == Decision::Allow {
            if self.policy.restricts_by_default() && !held.ruling.by_default {
                self.grants().mark(held.caller.id, Mark::Trusted);
            }
            return self.pass(&held, held.ruling.rule.clone());
        }
        let ancestors = std::iter::successors(Some(held.caller.clone()), |process| Process::read(process.parent));
        held.lineage = ancestors.take_while(|process| process.id != self.init).take(256).collect();
        if self.follows_from_earlier(&held) {
            return;
        }
        if held.ruling.decision == Decision::Deny {
            self.record(&held, Decision::Deny, held.ruling.rule.clone());
            return self.refuse(&held, None);
        }
        match (self.settle_by_grant(held), &self.gates) {
            (None, _) => {}
            (Some(held), Some(gates)) => drop(gates.send(Signal::Asked(Box::new(held)))),
            (Some(held), None) => {
                self.record(&held, Decision::Deny, held.ruling.rule.clone());
                self.refuse(&held, Some("nobody is asked during the checks".into()));
            }
        }
    }

    /// Answers the call if what was decided about its process, or an ancestor, decides it too.
    fn follows_from_earlier(&self, held: &Held) -> bool {
        let mut grants = self.grants();
        if let Some(Mark::Refused { request, untold }) = grants.mark_of(held.caller.id)
            && request.is_same(&held.request())
        {
            untold.take().map_or_else(|| held.call.fail(Errno::EPERM), |line| held.call.refuse(line));
            return true;
        }
        let Held { ruling, exec, .. } = held;
        let inherited = held.lineage.iter().find_map(|process| match grants.mark_of(process.id)? {
            Mark::Trusted | Mark::Approved { .. } if ruling.by_default => Some("started by an allowed program"),
            Mark::Approved { covers, arguments } if ruling.decision == Decision::Ask && *covers == ruling.covers => {
                exec.invocation.arguments().ends_with(arguments).then_some("part of an approved command")
            }
            _ => None,
        });
        drop(grants);
        let is_own = ruling.by_default && exec.invocation.argv == self.own_command;
        let reason = inherited.or(is_own.then_some("the task's own command"));
        reason.inspect(|reason| self.pass(held, (*reason).to_owned())).is_some()
    }

    /// Gives the call back if no earlier answer covers it.
    pub fn settle_by_grant(&self, held: Held) -> Option<Held> {
        let Some(answer) = self.grants().answer(&held.request()) else { return Some(held) };
        let decision = if answer.approved { Decision::Allow } else { Decision::Deny };
        self.record(&held, decision, format!("{}, answered earlier ({})", held.ruling.rule, answer.scope));
        self.settle(&held, &answer);
        None
    }

    /// False if the call was approved and is no longer there to use that.
    pub fn settle(&self, held: &Held, answer: &Answer) -> bool {
        if !answer.approved {
            self.refuse(held, Some(answer.explanation()));
            return true;
        }
        let (covers, arguments) = (held.ruling.covers.clone(), held.exec.invocation.arguments().to_vec());
        let mut grants = self.grants();
        let used = held.call.allow();
        if used {
            grants.mark(held.caller.id, Mark::Approved { covers, arguments });
        }
        used
    }

    pub fn refuse(&self, held: &Held, reason: Option<String>) {
        let request = held.request();
        let subject = text::shorten(&request.subject, LONGEST_RECORDED);
        let denial = Denial { kind: GateKind::Command, subject, rule: request.rule.clone(), reason };
        let said = text::shorten(&text::visible(&denial.to_string()), 900);
        let line =
            format!("checkrein: denied {said}. If the task needs it: checkrein agent report blocked --reason TEXT\n");
        self.journal.record(Event::Denial { denial });
        let untold = (!held.call.is_waiting()).then(|| line.clone());
        self.grants().mark(held.caller.id, Mark::Refused { request, untold });
        held.call.refuse(line);
    }

    pub fn record(&self, held: &Held, decision: Decision, rule: String) {
        let Held { exec: Exec { invocation, cwd }, caller, .. } = held;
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

    fn pass(&self, held: &Held, rule: String) {
        self.record(held, Decision::Allow, rule);
        held.call.allow();
    }

    fn refuse_unread(&self, call: &Call, caller: &Process, errno: Errno) {
        let reason =
            format!("the host does not let checkrein read it ({}); see kernel.yama.ptrace_scope", errno.desc());
        let subject = format!("a command from {}", caller.name);
        let denial = Denial { kind: GateKind::Command, subject, rule: "the filter".into(), reason: Some(reason) };
        let line = format!("checkrein: denied {}\n", text::visible(&denial.to_string()));
        self.journal.record(Event::Denial { denial });
        call.refuse(line);
    }
}

impl Held {
    pub fn request(&self) -> Request {
        let invocation = &self.exec.invocation;
        let words: Vec<&str> =
            [invocation.program()].into_iter().chain(invocation.arguments().iter().map(String::as_str)).collect();
        // Until its exec a child has its parent's name.
        let mut from: Vec<String> = self.lineage.iter().rev().map(|process| process.name.clone()).collect();
        from.dedup();
        from.retain(|name| name != "checkrein");
        Request {
            kind: GateKind::Command,
            subject: text::command_line(&words),
            rule: self.ruling.rule.clone(),
            covers: self.ruling.covers.clone(),
            cwd: Some(self.exec.cwd.clone()),
            program: Some(invocation.resolved.clone().unwrap_or_else(|| invocation.path.clone())),
            from,
        }
    }
}
