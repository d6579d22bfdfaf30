//! A run's open gates: one for each distinct request, however many wait behind it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::sync::oneshot;

use super::grants::SharedGrants;
use super::pending::Pending;
use crate::domain::event::Event;
use crate::domain::gate::{Answerer, GateAnswer, GateKind, GateRequest, PermissionRequest, Scope};
use crate::domain::role::Decision;
use crate::domain::run::Denial;
use crate::domain::text;
use crate::engine::runner::filter::{Filter, Held};
use crate::engine::runner::job::{Job, Signal};
use crate::engine::runner::network::Network;
use crate::error::Result;
use crate::gateway::holds::{GateNotice, ModelHold};
use crate::os::process::poll_fd;
use crate::os::thread;

/// A runaway must not bury the developer in questions.
const MOST_OPEN: usize = 32;

pub struct Gates<'a> {
    job: &'a Job,
    grants: SharedGrants,
    filter: Arc<Filter>,
    pub network: Network,
    open: Vec<Open>,
}

struct Open {
    pending: Pending,
    request: GateRequest,
    askers: Vec<Asker>,
    /// The model waits too, even once the asker has given up. A connection may be a background one, and holds nothing.
    hold: Option<ModelHold>,
}

enum Asker {
    /// With a pidfd, which is readable once the caller has ended.
    Call(Box<Held>, Option<Arc<OwnedFd>>),
    /// A connection, or `checkrein agent`.
    Waiting(oneshot::Sender<GateAnswer>),
}

impl<'a> Gates<'a> {
    pub fn new(job: &'a Job, grants: SharedGrants, filter: Arc<Filter>, network: Network) -> Self {
        Self { job, grants, filter, network, open: Vec::new() }
    }

    /// Whether something in the sandbox is waiting for the developer.
    pub fn are_holding(&self) -> bool {
        let has_model = self.job.task.resolved_agent.supply.is_some();
        self.open.iter().any(|open| !open.askers.is_empty() || (has_model && open.hold.is_some()))
    }

    pub fn time_to_next_timeout(&self) -> Option<Duration> {
        self.open.iter().map(|open| open.pending.time_left()).min()
    }

    pub fn hold(&mut self, held: Box<Held>) -> Result<()> {
        self.grants.lock().read_saved(self.job);
        if self.filter.is_outdated(&held) {
            self.filter.judge(held.call);
            return Ok(());
        }
        if let Some(reason) = self.crowding(&held.request) {
            self.filter.deny(&held, Some(reason));
            return Ok(());
        }
        // A signal cancels a held call, which then arrives anew.
        let askers =
            self.open.iter_mut().filter(|open| open.request.is_same(&held.request)).flat_map(|open| &mut open.askers);
        let mut calls =
            askers.filter_map(|asker| if let Asker::Call(earlier, _) = asker { Some(earlier) } else { None });
        if let Some(earlier) = calls.find(|earlier| earlier.caller.id == held.caller.id) {
            *earlier = held;
            return Ok(());
        }
        self.filter.record(&held, Decision::Ask, held.request.rule.clone());
        self.join(held.request.clone(), Asker::watch(held, self.job))
    }

    pub fn ask(&mut self, mut request: GateRequest, reply: oneshot::Sender<GateAnswer>) -> Result<()> {
        self.grants.lock().read_saved(self.job);
        let of_tool = crate::engine::actions::tools::explain(self.job, &self.grants, &mut request);
        let crowded = || self.crowding(&request).map(|reason| GateAnswer::unanswered(Answerer::Role, reason));
        match of_tool.or_else(|| self.answer_at_hand(&request)).or_else(crowded) {
            Some(answer) => drop(reply.send(self.carry_out(&request, answer))),
            None => self.join(request, Asker::Waiting(reply))?,
        }
        Ok(())
    }

    /// Acts on answers, time-outs and askers that have gone.
    pub fn review(&mut self) -> Result<()> {
        let (mut unanswered, mut any_closed) = (Vec::new(), false);
        for mut open in std::mem::take(&mut self.open) {
            let had_askers = !open.askers.is_empty();
            open.askers.retain(|asker| !asker.has_gone());
            match open.pending.answer(self.job)? {
                Some(answer) => {
                    unanswered.extend(self.close(open, answer));
                    any_closed = true;
                }
                None => {
                    if had_askers && open.askers.is_empty() {
                        self.job.write(|store| store.set_asker_gone(open.pending.id, true))?;
                    }
                    self.open.push(open);
                }
            }
        }
        unanswered.into_iter().try_for_each(|held| self.hold(Box::new(held)))?;
        if any_closed && self.close_those_now_covered()? { self.review() } else { Ok(()) }
    }

    /// An answer for the run or for always also settles the other gates that its rule has opened.
    fn close_those_now_covered(&self) -> Result<bool> {
        let mut any = false;
        for open in &self.open {
            let standing =
                self.grants.lock().permissions.latest_answer(open.request.kind, &open.request.covers).cloned();
            if let Some(standing) = standing.filter(|_| open.request.kind != GateKind::Question) {
                self.job.write(|store| store.answer_gate(open.pending.id, standing.answer()))?;
                any = true;
            }
        }
        Ok(any)
    }

    fn crowding(&self, request: &GateRequest) -> Option<String> {
        let is_new = !self.open.iter().any(|open| open.request.is_same(request));
        (is_new && self.open.len() >= MOST_OPEN).then(|| format!("{MOST_OPEN} gates are open already"))
    }

    /// An answer for which the developer need not be asked.
    fn answer_at_hand(&self, request: &GateRequest) -> Option<GateAnswer> {
        let mut grants = self.grants.lock();
        let wish = PermissionRequest::parse(&request.covers).filter(|_| request.kind == GateKind::Request);
        let as_it_stands = wish.as_ref().and_then(|wish| grants.permissions.ruling_for_request(wish));
        if as_it_stands.as_ref().is_some_and(|ruling| ruling.decision == Decision::Allow) {
            return Some(GateAnswer {
                approved: true,
                scope: Scope::Once,
                reason: Some("it is allowed already".into()),
                by: Answerer::Role,
            });
        }
        if let Some(ruling) = as_it_stands.filter(|it| it.decision == Decision::Deny && !it.by_default && !it.by_answer)
        {
            return Some(GateAnswer::unanswered(
                Answerer::Role,
                format!("{} forbids it, and no request lifts that", ruling.rule),
            ));
        }
        let standing =
            grants.permissions.latest_answer(request.kind, &request.covers).map(|standing| standing.answer());
        standing.or_else(|| grants.take_answer(request))
    }

    fn join(&mut self, request: GateRequest, asker: Asker) -> Result<()> {
        let Some(open) = self.open.iter_mut().find(|open| open.request.is_same(&request)) else {
            let hold = (request.kind != GateKind::Network).then(|| self.filter.holds.hold());
            self.open.push(Open {
                pending: Pending::open(self.job, request.clone())?,
                request,
                askers: vec![asker],
                hold,
            });
            return Ok(());
        };
        if open.askers.is_empty() {
            self.job.write(|store| store.set_asker_gone(open.pending.id, false))?;
        }
        open.askers.push(asker);
        Ok(())
    }

    /// Gives back the calls that an approval for one command leaves waiting.
    fn close(&self, Open { pending, request, askers, hold: _until_settled }: Open, answer: GateAnswer) -> Vec<Held> {
        self.grants.lock().remember(pending.id, &request, &answer);
        let answer = self.carry_out(&request, answer);
        notice(&request, &answer).into_iter().for_each(|notice| self.filter.holds.queue_notice(notice));
        let is_for_one = answer.approved
            && answer.scope == Scope::Once
            && matches!(request.kind, GateKind::Command | GateKind::Question);
        let (mut is_taken, mut left) = (false, Vec::new());
        for asker in askers {
            match asker {
                Asker::Call(held, _) if is_for_one && is_taken => left.push(*held),
                Asker::Call(held, _) => is_taken |= self.filter.settle(&held, &answer),
                Asker::Waiting(reply) => is_taken |= reply.send(answer.clone()).is_ok(),
            }
        }
        if is_for_one && !is_taken {
            self.grants.lock().credit(request, answer);
        }
        left
    }

    /// Does what the answer to a request needs done before the agent hears it.
    fn carry_out(&self, request: &GateRequest, mut answer: GateAnswer) -> GateAnswer {
        let wish = PermissionRequest::parse(&request.covers).filter(|_| request.kind == GateKind::Request);
        if wish.is_none() && request.kind != GateKind::Action {
            return answer;
        }
        if let (Some(PermissionRequest::Port(port)), true) = (wish, answer.approved)
            && let Err(error) = self.network.grant_port(port)
        {
            answer = GateAnswer::unanswered(
                Answerer::Role,
                format!("it was granted, but the port cannot be opened inside: {error}"),
            );
        }
        if !answer.approved {
            let denial = Denial {
                kind: request.kind,
                subject: request.subject.clone(),
                rule: request.rule.clone(),
                reason: Some(answer.explanation()),
            };
            self.job.journal.record(Event::Denial { denial });
        }
        answer
    }
}

impl Asker {
    fn watch(held: Box<Held>, job: &Job) -> Self {
        let pidfd =
            held.call.process().and_then(Pid::from_raw).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let process = pidfd.map(Arc::new);
        let (watched, post) = (process.clone(), job.post.clone());
        let _ = thread::spawn("asker-exit", move || {
            watched.inspect(|process| _ = poll_fd(process, PollFlags::IN, None));
            post.send(Signal::Wake).is_ok()
        });
        Self::Call(held, process)
    }

    fn has_gone(&self) -> bool {
        match self {
            Self::Call(_, Some(process)) => !poll_fd(process, PollFlags::IN, Some(Duration::ZERO)).is_empty(),
            Self::Call(held, None) => !held.call.is_waiting(),
            Self::Waiting(reply) => reply.is_closed(),
        }
    }
}

/// For a model whose agent did not wait for the held call, or threw its output away.
fn notice(request: &GateRequest, answer: &GateAnswer) -> Option<GateNotice> {
    let GateRequest { kind: kind @ (GateKind::Command | GateKind::File), subject, rule, .. } = request.clone() else {
        return None;
    };
    let approval = format!(
        "checkrein: the developer has approved `{}`. If it is still running, it now goes on: wait for it, and do not start it again.",
        text::shorten(&subject, 200)
    );
    let denial = Denial { kind, subject, rule, reason: Some(answer.explanation()) };
    Some(if answer.approved {
        GateNotice::Approved(approval)
    } else {
        GateNotice::Denied(format!("checkrein: denied {denial}"))
    })
}
