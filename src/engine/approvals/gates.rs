//! A live run's open gates. There is one gate for each distinct request, however many callers wait at it.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::asker::Asker;
use super::grants::SharedGrants;
use super::pending::PendingGate;
use crate::domain::event::Event;
use crate::domain::gate::{AnswerScope, Answerer, GateAnswer, GateKind, GateRequest, PermissionRequest};
use crate::domain::role::Decision;
use crate::domain::run::Denial;
use crate::domain::text;
use crate::engine::actions::tools;
use crate::engine::runner::filter::BlockedCall;
use crate::engine::runner::job::Job;
use crate::engine::runner::session::SessionSandbox;
use crate::engine::runner::shown_files::ShownFiles;
use crate::error::Result;
use crate::gateway::holds::{GateNotice, ModelHold};

/// The most gates that one run may have open, so that a runaway agent cannot flood the user with questions.
const MAX_OPEN_GATES: usize = 32;

/// The gates at which one sandbox waits, and the means to deliver their answers.
pub struct Gates<'a> {
    job: &'a Job,
    grants: SharedGrants,
    sandbox: Rc<dyn SessionSandbox>,
    pub shown_files: ShownFiles<'a>,
    open: Vec<WaitingGate>,
}

/// An unanswered gate, with the callers that wait at it.
struct WaitingGate {
    pending: PendingGate,
    request: GateRequest,
    askers: Vec<Asker>,
    /// While this exists, the gateway delays the agent's model calls, even after the caller has given up. A network
    /// gate does not delay them, because the connection may be a background one.
    model_hold: Option<ModelHold>,
}

impl<'a> Gates<'a> {
    pub fn new(job: &'a Job, grants: SharedGrants, sandbox: Rc<dyn SessionSandbox>) -> Self {
        Self { job, grants, shown_files: ShownFiles::new(job, sandbox.clone()), sandbox, open: Vec::new() }
    }

    /// Returns whether something in the sandbox is waiting for the user.
    pub fn is_anything_waiting(&self) -> bool {
        let has_model = self.job.task.resolved_agent.gateway_endpoint().is_some();
        self.open.iter().any(|open| !open.askers.is_empty() || (has_model && open.model_hold.is_some()))
    }

    /// Returns the time until the first open gate times out.
    pub fn time_to_next_timeout(&self) -> Option<Duration> {
        self.open.iter().map(|open| open.pending.time_left()).min()
    }

    /// Makes a held system call wait at a gate, unless an answer has arrived meanwhile or too many gates are open.
    pub fn hold_syscall(&mut self, held: Box<BlockedCall>) -> Result<()> {
        self.grants.lock().load_saved_answers(self.job);
        let filter = held.filter.clone();
        if filter.is_decided_by_newer_answer(&held) {
            filter.judge(held.call);
            return Ok(());
        }
        if let Some(reason) = self.too_many_gates(&held.request) {
            filter.deny(&held, Some(reason));
            return Ok(());
        }
        let mut askers = self.open.iter_mut().flat_map(|open| &mut open.askers);
        if let Some(earlier) = askers.find_map(|asker| asker.call_repeated_by(&held)) {
            *earlier = held;
            return Ok(());
        }
        filter.record(&held, Decision::Ask, held.request.rule.clone());
        self.wait_at_gate(held.request.clone(), Asker::watch(held, &self.job.sender))
    }

    /// Answers `request` at once if the user need not be asked, and otherwise makes the caller wait at a gate.
    pub fn ask(&mut self, mut request: GateRequest, reply: oneshot::Sender<GateAnswer>) -> Result<()> {
        self.grants.lock().load_saved_answers(self.job);
        let answer = tools::prepare_request(self.job, &self.grants, &mut request)
            .or_else(|| self.prepare_read_request(&mut request))
            .or_else(|| self.known_answer(&request))
            .or_else(|| self.too_many_gates(&request).map(|reason| GateAnswer::unanswered(Answerer::Role, reason)));
        match answer {
            // Sending fails only if the caller has stopped waiting.
            Some(answer) => drop(reply.send(self.carry_out(&request, answer))),
            None => self.wait_at_gate(request, Asker::Channel(reply))?,
        }
        Ok(())
    }

    /// Handles new answers, timeouts, and callers that have stopped waiting.
    pub fn process_answers(&mut self) -> Result<()> {
        let mut unanswered = Vec::new();
        let mut any_closed = false;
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
        for (request, asker) in unanswered {
            match asker {
                Asker::Syscall(held, _) => self.hold_syscall(held)?,
                Asker::Channel(reply) => self.ask(request, reply)?,
            }
        }
        if any_closed && self.answer_covered_gates()? { self.process_answers() } else { Ok(()) }
    }

    /// Answers the other open gates that are now covered by an answer that was given "for this run" or "always".
    /// Returns whether there were any.
    fn answer_covered_gates(&self) -> Result<bool> {
        let mut has_answered = false;
        for open in &self.open {
            let saved = self.grants.lock().permissions.latest_answer(open.request.kind, &open.request.covers).cloned();
            if open.request.kind != GateKind::Question
                && let Some(saved) = saved
            {
                self.job.write(|store| store.answer_gate(open.pending.id, saved.answer()))?;
                has_answered = true;
            }
        }
        Ok(has_answered)
    }

    /// Returns the reason to deny `request` if it would open one gate too many.
    fn too_many_gates(&self, request: &GateRequest) -> Option<String> {
        let is_new = !self.open.iter().any(|open| open.request.is_same(request));
        (is_new && self.open.len() >= MAX_OPEN_GATES).then(|| format!("{MAX_OPEN_GATES} gates are open already"))
    }

    /// Describes the file of a request to read one, and makes the request cover the file that its path leads to now.
    /// Returns a denial if the file is never shown. Only the user learns of any other problem, so that an agent cannot
    /// find out what the host has.
    fn prepare_read_request(&self, request: &mut GateRequest) -> Option<GateAnswer> {
        let PermissionRequest::Read(path) = requested_permission(request)? else { return None };
        let path = Path::new(&path);
        if let Err(error) = self.shown_files.require_allowed(path) {
            return Some(GateAnswer::unanswered(Answerer::Role, error.one_line()));
        }
        request.document = Some(match self.shown_files.inspect(path) {
            Ok(Some(file)) => {
                request.covers = PermissionRequest::Read(file.real_path.display().to_string()).to_string();
                file.describe()
            }
            Ok(None) => {
                let reason = Some("the sandbox has that file already".into());
                return Some(GateAnswer { approved: true, scope: AnswerScope::Once, reason, by: Answerer::Role });
            }
            Err(error) => error.one_line(),
        });
        None
    }

    /// Returns the answer to `request` if the role or an earlier answer already decides it.
    fn known_answer(&self, request: &GateRequest) -> Option<GateAnswer> {
        let mut grants = self.grants.lock();
        let current_ruling =
            requested_permission(request).and_then(|permission| grants.permissions.ruling_for_request(&permission));
        if current_ruling.as_ref().is_some_and(|ruling| ruling.decision == Decision::Allow) {
            return Some(GateAnswer {
                approved: true,
                scope: AnswerScope::Once,
                reason: Some("it is allowed already".into()),
                by: Answerer::Role,
            });
        }
        if let Some(ruling) =
            current_ruling.filter(|ruling| ruling.decision == Decision::Deny && !ruling.by_default && !ruling.by_answer)
        {
            return Some(GateAnswer::unanswered(
                Answerer::Role,
                format!("{} forbids it, and no request lifts that", ruling.rule),
            ));
        }
        // A worker may have asked about a write before it got the approval of an earlier write to the same file.
        if request.kind == GateKind::File && grants.has_approved_all(request) {
            return Some(GateAnswer { approved: true, scope: AnswerScope::Once, reason: None, by: Answerer::Role });
        }
        let saved = grants.permissions.latest_answer(request.kind, &request.covers).map(|saved| saved.answer());
        saved.or_else(|| grants.take_answer(request))
    }

    /// Adds `asker` to the gate for `request`, and opens that gate if there is none.
    fn wait_at_gate(&mut self, request: GateRequest, asker: Asker) -> Result<()> {
        let Some(open) = self.open.iter_mut().find(|open| open.request.is_same(&request)) else {
            let hold = (request.kind != GateKind::Network).then(|| self.sandbox.holds().hold());
            self.open.push(WaitingGate {
                pending: PendingGate::open(self.job, request.clone())?,
                request,
                askers: vec![asker],
                model_hold: hold,
            });
            return Ok(());
        };
        if open.askers.is_empty() {
            self.job.write(|store| store.set_asker_gone(open.pending.id, false))?;
        }
        open.askers.push(asker);
        Ok(())
    }

    /// Delivers an answer to the gate's callers. A command that is approved once lets only one held call continue.
    /// Returns the callers that still wait.
    fn close(&self, gate: WaitingGate, answer: GateAnswer) -> Vec<(GateRequest, Asker)> {
        // Model calls stay delayed until this function returns, so that the next one carries the message about the
        // answer.
        let WaitingGate { pending, request, askers, model_hold: _model_hold } = gate;
        self.grants.lock().remember(pending.id, &request, &answer);
        let answer = self.carry_out(&request, answer);
        if let Some(notice) = notice_for_model(&request, &answer) {
            self.sandbox.holds().queue_notice(notice);
        }
        let is_single_use = answer.approved
            && answer.scope == AnswerScope::Once
            && matches!(request.kind, GateKind::Command | GateKind::Question);
        let mut is_used = false;
        let mut still_waiting = Vec::new();
        for asker in askers {
            match asker {
                _ if is_single_use && is_used && request.kind == GateKind::Command => {
                    still_waiting.push((request.clone(), asker))
                }
                Asker::Syscall(held, _) => is_used |= held.filter.apply_answer(&held, &answer),
                Asker::Channel(reply) => is_used |= reply.send(answer.clone()).is_ok(),
            }
        }
        if is_single_use && !is_used {
            self.grants.lock().add_unused_approval(request, answer);
        }
        still_waiting
    }

    /// Acts on the answer to a permission request or an action before the agent gets it: opens a granted port, shows a
    /// file, or records a denial.
    fn carry_out(&self, request: &GateRequest, mut answer: GateAnswer) -> GateAnswer {
        let permission = requested_permission(request);
        if permission.is_none() && request.kind != GateKind::Action {
            return answer;
        }
        if answer.approved
            && let Some(PermissionRequest::Port(port)) = &permission
            && let Err(error) = self.sandbox.grant_port(*port)
        {
            answer = GateAnswer::unanswered(
                Answerer::Role,
                format!("it was granted, but the port cannot be opened inside: {error}"),
            );
        }
        if answer.approved
            && permission.is_some()
            && let Some(remote) = self.sandbox.remote()
            && let Err(error) = remote.update_grants()
        {
            answer = GateAnswer::unanswered(Answerer::Role, format!("it was granted, but {}", error.message));
        }
        // A request without a document is for a file that the sandbox has already.
        if answer.approved
            && request.document.is_some()
            && let Some(PermissionRequest::Read(approved)) = &permission
            && let Some(PermissionRequest::Read(path)) = PermissionRequest::parse(&request.subject)
        {
            match self.shown_files.show(Path::new(&path), Some(Path::new(approved))) {
                Ok(inside) => answer.reason = Some(format!("granted: a read-only copy is at {}", inside.display())),
                Err(error) => {
                    answer = GateAnswer::unanswered(Answerer::Role, format!("it was granted, but {}", error.message))
                }
            }
        }
        if !answer.approved {
            let denial = Denial {
                kind: request.kind,
                subject: request.subject.clone(),
                rule: request.rule.clone(),
                reason: Some(answer.explanation()),
            };
            self.job.event_writer.record(Event::Denial { denial });
        }
        answer
    }
}

/// Returns the permission that the agent asked for, if `request` came from `checkrein agent request`.
fn requested_permission(request: &GateRequest) -> Option<PermissionRequest> {
    if request.kind == GateKind::Request { PermissionRequest::parse(&request.covers) } else { None }
}

/// Returns a message that tells the model the answer, in case its agent did not wait for the held call or discarded its
/// output.
fn notice_for_model(request: &GateRequest, answer: &GateAnswer) -> Option<GateNotice> {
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
