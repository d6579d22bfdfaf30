//! A run's open gates: one for each distinct request, however many calls wait behind it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::filter::{Filter, Held};
use super::job::{Job, Signal};
use crate::domain::gate::{Answer, Answerer, Gate, GateId, Request, Scope};
use crate::domain::role::Decision;
use crate::domain::text;
use crate::error::Result;
use crate::ipc::process::ready;

/// A runaway must not bury the developer in questions.
const MOST_OPEN: usize = 32;

/// One gate in the store, and when it times out by the monotonic clock.
pub struct Pending {
    id: GateId,
    deadline: Instant,
}

impl Pending {
    pub fn open(job: &Job, request: Request) -> Result<Self> {
        let (opened_at, timeout) = (Timestamp::now(), job.task.role.gate_timeout);
        let expires_at = opened_at.saturating_add(timeout).unwrap_or(Timestamp::MAX);
        let gate = Gate { id: 0, run: job.key, request, opened_at, expires_at, asker_gone: false, answer: None };
        Ok(Self { id: job.write(|store| store.open_gate(&gate))?, deadline: Instant::now() + timeout })
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// The answer if there is one. At the time-out, that is a denial.
    pub fn answer(&self, job: &Job) -> Result<Option<Answer>> {
        if self.time_left().is_zero() {
            let reason = format!("nobody answered within {}", text::duration(job.task.role.gate_timeout));
            job.write(|store| store.answer_gate(self.id, Answer::unanswered(Answerer::Timeout, reason)))?;
        }
        Ok(job.store.gate(self.id)?.and_then(|gate| gate.answer))
    }
}

pub struct Gates<'a> {
    job: &'a Job,
    filter: Arc<Filter>,
    open: Vec<Open>,
}

struct Open {
    pending: Pending,
    request: Request,
    askers: Vec<Asker>,
}

struct Asker {
    held: Held,
    /// Readable once the process has ended.
    process: Option<Arc<OwnedFd>>,
}

impl<'a> Gates<'a> {
    pub fn new(job: &'a Job, filter: Arc<Filter>) -> Self {
        Self { job, filter, open: Vec::new() }
    }

    /// Whether something in the sandbox is waiting for the developer.
    pub fn are_holding(&self) -> bool {
        self.open.iter().any(|open| !open.askers.is_empty())
    }

    pub fn time_to_next_timeout(&self) -> Option<Duration> {
        self.open.iter().map(|open| open.pending.time_left()).min()
    }

    pub fn ask(&mut self, held: Held) -> Result<()> {
        self.filter.grants().read_saved(self.job);
        let Some(held) = self.filter.settle_by_grant(held) else { return Ok(()) };
        let request = held.request();
        let known = self.open.iter().position(|open| open.request.is_same(&request));
        if known.is_none() && self.open.len() >= MOST_OPEN {
            self.filter.record(&held, Decision::Deny, request.rule);
            self.filter.refuse(&held, Some(format!("{MOST_OPEN} gates are open already")));
            return Ok(());
        }
        // A signal cancels a held call, which then arrives anew.
        let mut askers = known.iter().flat_map(|index| &self.open[*index].askers).enumerate();
        if let (Some(index), Some((again, _))) = (known, askers.find(|(_, it)| it.held.caller.id == held.caller.id)) {
            self.open[index].askers[again].held = held;
            return Ok(());
        }
        self.filter.record(&held, Decision::Ask, request.rule.clone());
        let asker = Asker::watch(held, self.job);
        match known.and_then(|index| self.open.get_mut(index)) {
            Some(open) => {
                if open.askers.is_empty() {
                    self.job.write(|store| store.set_asker_gone(open.pending.id, false))?;
                }
                open.askers.push(asker);
            }
            None => self.open.push(Open {
                pending: Pending::open(self.job, request.clone())?,
                request,
                askers: vec![asker],
            }),
        }
        Ok(())
    }

    /// Acts on answers, time-outs and askers that have gone.
    pub fn review(&mut self) -> Result<()> {
        let mut unanswered = Vec::new();
        for mut open in std::mem::take(&mut self.open) {
            let had_askers = !open.askers.is_empty();
            open.askers.retain(|asker| !asker.has_ended());
            match open.pending.answer(self.job)? {
                Some(answer) => unanswered.extend(self.close(open, &answer)),
                None => {
                    if had_askers && open.askers.is_empty() {
                        self.job.write(|store| store.set_asker_gone(open.pending.id, true))?;
                    }
                    self.open.push(open);
                }
            }
        }
        unanswered.into_iter().try_for_each(|asker: Asker| self.ask(asker.held))
    }

    /// Gives back the askers that an approval for one call leaves waiting.
    fn close(&self, open: Open, answer: &Answer) -> Vec<Asker> {
        self.filter.grants().remember(&open.request, answer);
        let mut askers = open.askers.into_iter();
        if !answer.approved || answer.scope != Scope::Once {
            askers.for_each(|asker| _ = self.filter.settle(&asker.held, answer));
            return Vec::new();
        }
        if !askers.any(|asker| self.filter.settle(&asker.held, answer)) {
            self.filter.grants().credit(open.request);
        }
        askers.collect()
    }
}

impl Asker {
    fn watch(held: Held, job: &Job) -> Self {
        let pidfd =
            held.call.process().and_then(Pid::from_raw).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let process = pidfd.map(Arc::new);
        let (watched, post) = (process.clone(), job.post.clone());
        let _ = std::thread::Builder::new().stack_size(64 * 1024).spawn(move || {
            watched.inspect(|process| _ = ready(process, PollFlags::IN, None));
            post.send(Signal::Wake).is_ok()
        });
        Self { held, process }
    }

    fn has_ended(&self) -> bool {
        match &self.process {
            Some(process) => !ready(process, PollFlags::IN, Some(Duration::ZERO)).is_empty(),
            None => !self.held.call.is_waiting(),
        }
    }
}
