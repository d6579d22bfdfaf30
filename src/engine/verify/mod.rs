//! Verification: takes a stored change to its verdict.

pub mod again;
pub mod cache;
pub mod capture;
pub mod checks;
pub mod comparisons;
pub mod deliverables;
pub mod examination;
pub mod flags;
mod laid_files;
pub mod request;
pub mod review;
pub mod selection;
pub mod trees;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use self::examination::{Depth, Examination, ExaminedChange};
use super::approvals::grants::Grants;
use super::approvals::pending::PendingGate;
use super::runner::base_snapshot;
use super::runner::job::Job;
use super::store::Store;
use super::{actions, rounds};
use crate::domain::change::{Change, Digest};
use crate::domain::event::Event;
use crate::domain::gate::{GateAnswer, GateKind, GateRequest};
use crate::domain::history::AgentHistory;
use crate::domain::path::RelPath;
use crate::domain::review::ChangeFlag;
use crate::domain::role::Decision;
use crate::domain::run::{
    ComparisonProgress, Denial, Ending, Inspection, Judgement, Proof, Run, RunKey, Stage, Verdict, verdict,
};
use crate::domain::text;
use crate::engine::apply::changes;
use crate::engine::{evidence, runs};
use crate::error::{Error, ErrorContext, Result};
use crate::terminal::plain::PlainText;
use crate::workspace::base::Base;
use crate::workspace::blobs::BlobStore;
use crate::workspace::merge::carry;
use crate::workspace::remove::remove_tree;

/// How many times verification waits for a full disk before it gives up.
const MAX_DISK_WAITS: usize = 3;

/// Reaches the run's verdict if its ending calls for one, and finishes the run.
pub fn verify(job: &Job) -> Result<()> {
    let run = job.run()?;
    let needs_verdict = run.verdict().is_none() && run.ending().is_some_and(Ending::gets_verdict);
    let result = if needs_verdict { reach_verdict_with_retries(job) } else { Ok(()) };
    comparisons::stop_all(job);
    actions::discard_deferred(job, "its run was not verified")?;
    let Err(error) = result else { return job.finish([], |_| {}) };
    tracing::info!("no verdict was reached: {}", error.chain());
    let (ending, reason) = match job.kill_reason() {
        Some(reason) => (Ending::Killed, format!("{reason} before the verdict")),
        None => (Ending::Lost, format!("it could not be verified: {}", error.one_line())),
    };
    let ended = Event::Ended { ending, reason: Some(reason.clone()) };
    // An agent can continue from its change. A command that has run to its end would make the same edits a second time.
    let is_finished_command = job.task.spec.command.is_some() && run.exit().is_some() && run.steps().is_empty();
    job.finish([ended], |run| {
        run.abort(ending, reason);
        run.set_must_be_redone(ending == Ending::Lost && is_finished_command);
    })
}

/// Reaches the verdict, and tries again after a full disk. The attempts are limited, because the checks themselves may
/// fill it.
fn reach_verdict_with_retries(job: &Job) -> Result<()> {
    for _ in 0..MAX_DISK_WAITS {
        match reach_verdict(job) {
            Err(error) if job.kill_reason().is_none() && job.is_caused_by_full_disk(&error) => {
                remove_tree(&job.paths.checks_workspace(job.key)).cannot("remove the checks' workspace")?;
                job.wait_for_space(Duration::from_secs(1));
            }
            result => return result,
        }
    }
    reach_verdict(job)
}

fn reach_verdict(job: &Job) -> Result<()> {
    let change = changes::including_applied_steps(&job.store, &job.run()?, &job.blobs)?;
    job.withdraw_gates()?;
    if let Some(round) = job.run()?.round {
        return rounds::judge(job, &require_intact_base(job)?, round);
    }
    if job.task.spec.open && change.files.is_empty() {
        let judgement = Judgement::Unchecked { why: Some("nothing changed, so no check ran".into()) };
        return job.write(|store| record_verdict(store, job.key, judgement, Inspection::default()));
    }
    // Steps that were applied while the run was live have been judged already, or the user has forced them.
    let mut objections = role_objections(job, &job.store.change(job.key)?)?;
    // The checks mean nothing for a change that may have tampered with them.
    let base = if objections.is_empty() { Some(base_for_checks(job)?) } else { None };
    let checks = job.current_spec()?.checks;
    let is_synced = job.run()?.sync.reference.is_some();
    let for_checks = &if is_synced { job.store.change(job.key)? } else { change.clone() };
    let examined = ExaminedChange { for_checks, for_deliverables: &change, compared_with: None };
    let mut examination =
        base.as_ref().map(|base| Examination::start(job, base, examined, &checks, Depth::Full)).transpose()?;

    let run = job.run()?;
    objections.extend(contradiction(job, &run, &change));
    objections.extend(flaws(job, &run, &run.observed.history, run.unstorable(), &change));
    let findings = examination.as_ref().map(|examination| examination.findings().clone()).unwrap_or_default();
    let mut inspection = Inspection { objections, findings };
    if !job.task.role.actions.is_empty() {
        // A hold stops an action that waits for verified work, and the verdict depends on that action.
        if actions::has_deferred(&job.task, &run)
            && let Some(examination) = examination.take()
        {
            inspection.findings = examination.finish(|| Ok(false))?;
        }
        run_and_check_actions(job, &run, &mut inspection, base.as_deref(), for_checks, &run.file_flags())?;
    }
    judge_and_record(job, inspection, &change, examination)
}

/// Returns how the agent's report contradicts the change, if it does.
fn contradiction(job: &Job, run: &Run, change: &Change) -> Option<String> {
    if job.task.spec.open {
        return None;
    }
    verdict::contradiction(run, change, run.start.carried_change_digest, job.task.role.may_write())
}

/// Returns the run's base. If the run has been synced, this is the base with all but the agent's unapplied work.
fn base_for_checks(job: &Job) -> Result<Arc<Base>> {
    let original = require_intact_base(job)?;
    let reference = changes::reference(&job.blobs, &job.run()?)?;
    if !reference.is_synced {
        return Ok(original);
    }
    // The baseline that began while the agent worked is that of the original base.
    comparisons::stop_all(job);
    let mut base = Base::held_by(&job.project, job.holder).ok_or_else(|| Error::host("its base is gone"))?;
    base.add_change(&job.project, job.holder, &reference.change.without_unchanged(), &job.blobs)
        .cannot("add the synced files to the base")?;
    Ok(Arc::new(base))
}

fn require_intact_base(job: &Job) -> Result<Arc<Base>> {
    base_snapshot::recover(job)?
        .filter(|base| base.is_intact())
        .ok_or_else(|| Error::host("its base did not survive a restart of the machine"))
}

/// Returns the faults that reject a change whatever the role and the checks say: conflict markers, and `unstorable`
/// paths, which a change cannot hold.
pub fn flaws(job: &Job, run: &Run, history: &AgentHistory, unstorable: &[String], change: &Change) -> Vec<String> {
    let mut flaws = Vec::new();
    let mut marked = BTreeSet::new();
    // Only a later run can have started with conflict markers that checkrein wrote.
    if run.number > 1 {
        marked.extend(carry::files_with_markers(change, &job.blobs));
    }
    if history.has_merged() {
        marked.extend(carry::files_that_gain_conflicts(change, &job.blobs));
    }
    if !marked.is_empty() {
        flaws.push(format!("it left a conflict's markers in {}", text::short_list(&Vec::from_iter(marked))));
    }
    if !unstorable.is_empty() {
        flaws.push(format!("a change cannot hold {}", text::short_list(unstorable)));
    }
    flaws
}

/// Decides the verdict that follows from `inspection`, and stores both. Then it makes the comparisons that
/// `examination` has left. They can only hold the change, so the user may cut them short by deciding on it.
fn judge_and_record(
    job: &Job,
    mut inspection: Inspection,
    change: &Change,
    examination: Option<Examination<'_>>,
) -> Result<()> {
    let judgement = verdict::judge(&job.current_spec()?, &inspection, &job.run()?.observed.denials, change);
    let proof = &mut inspection.findings.proof;
    if judgement.verdict() == Verdict::Rejected {
        proof.progress = ComparisonProgress::Done;
    }
    let is_comparing = proof.progress == ComparisonProgress::Running;
    // The verdict is synced with the next write, before anything follows from it. After a power cut before then, the
    // run is verified again.
    job.write_without_waking_scheduler(|store| {
        store.transaction_nosync(|| record_verdict(store, job.key, judgement, inspection))
    })?;
    let Some(examination) = examination.filter(|_| is_comparing) else { return Ok(()) };
    match examination.finish(|| Ok(!job.run()?.is_comparing())) {
        Ok(findings) => {
            let event = Event::Proof { proof: Box::new(findings.proof.clone()) };
            job.record_progress([event], |run| run.record_proof(findings.proof))
        }
        Err(error) => {
            job.record_run_note(format!("its tests were not compared with the old ones: {}", error.one_line()));
            job.record_progress([], Run::stop_comparing)
        }
    }
}

/// Stores a verdict together with its events. Call this inside a transaction.
pub fn record_verdict(store: &Store, run: RunKey, judgement: Judgement, inspection: Inspection) -> Result<()> {
    tracing::info!(?judgement, "reached a verdict");
    if inspection.findings.proof != Proof::default() {
        evidence::record(store, run, Event::Proof { proof: Box::new(inspection.findings.proof.clone()) })?;
    }
    evidence::record(store, run, Event::verdict(&judgement))?;
    match (store.run(run)?.stage(), judgement == Judgement::Verified) {
        (Some(Stage::Candidate | Stage::Verified), true) => {
            evidence::record(store, run, Event::Stage { stage: Stage::Verified })?
        }
        (Some(Stage::Verified), false) => evidence::record(store, run, Event::Stage { stage: Stage::Candidate })?,
        _ => {}
    }
    runs::update(store, run, |run| run.record_verdict(judgement, inspection))?;
    Ok(())
}

/// Performs the actions that were put off until the work is verified, if it is. Then checks that each action which the
/// task requires is confirmed. No action runs if `base` is `None`.
pub fn run_and_check_actions(
    job: &Job,
    run: &Run,
    inspection: &mut Inspection,
    base: Option<&Base>,
    change: &Change,
    file_flags: &[ChangeFlag],
) -> Result<()> {
    let task = &job.task;
    let runs = job.store.runs(job.task.key)?;
    verdict::check_required_actions(&actions::required_before_verdict(task, &runs), &runs, &mut inspection.findings);
    let judgement = verdict::judge(&job.current_spec()?, inspection, &run.observed.denials, change);
    let withheld = |why: &dyn std::fmt::Display| format!("{}: {why}", verdict::ACTION_WITHHELD);
    let discard_reason = match (judgement, base) {
        (Judgement::Verified, Some(base)) => {
            let hold = inspection.findings.proof.first_hold(file_flags);
            let was_allowed = actions::perform_deferred(job, base, change, hold.is_some(), |request| {
                approve_action(job, request, hold.as_ref())
            })?;
            if let Some(reason) = job.kill_reason() {
                return Err(Error::refused(reason));
            }
            match hold {
                Some(hold) if !was_allowed => withheld(&hold),
                _ => "an action before it did not take effect".into(),
            }
        }
        (Judgement::Unchecked { why: Some(why) }, _) => withheld(&why),
        (Judgement::Unchecked { .. }, _) => {
            "it waits for verified work, and the task has no check or file to deliver".into()
        }
        _ => "its run was not verified".into(),
    };
    actions::discard_deferred(job, &discard_reason)?;
    for action in run.actions.iter().filter(|action| action.has_taken_effect()) {
        if let Some((earlier, _)) = action.input_change.as_ref().filter(|(_, files)| *files != change.digest()) {
            job.record_run_note(format!("the action {} had the files of {earlier}, and these differ; it runs again only under another request id", action.name));
        }
    }
    verdict::check_required_actions(&task.spec.actions, &job.store.runs(task.key)?, &mut inspection.findings);
    Ok(())
}

/// Gets the user's answer about an action. An earlier answer does not cover a change that has a `hold`.
fn approve_action(job: &Job, request: &GateRequest, hold: Option<&ChangeFlag>) -> Result<GateAnswer> {
    let earlier =
        Grants::load(job)?.permissions.latest_answer(request.kind, &request.covers).map(|earlier| earlier.answer());
    match (earlier, hold) {
        (Some(answer), hold) if hold.is_none() || !answer.approved => Ok(answer),
        (_, Some(hold)) => {
            let document = format!("The change is held: {hold}\n{}", request.document.as_deref().unwrap_or_default());
            ask(job, &GateRequest { document: Some(document), ..request.clone() })
        }
        _ => ask(job, request),
    }
}

/// Judges each path of the change by the role, and asks the user where the role says so. Returns the objections.
pub fn role_objections(job: &Job, change: &Change) -> Result<Vec<String>> {
    let grants = Grants::load(job)?;
    let mut denied: BTreeMap<String, Vec<&RelPath>> = BTreeMap::new();
    let mut asked: BTreeMap<(String, String), Vec<&RelPath>> = BTreeMap::new();
    for file in &change.files {
        let ruling = grants.file(&file.path, file.file_op());
        match ruling.decision {
            Decision::Allow => {}
            Decision::Ask => asked.entry((ruling.rule, ruling.covers)).or_default().push(&file.path),
            Decision::Deny => denied.entry(ruling.rule).or_default().push(&file.path),
        }
    }
    let objection = |paths: &[&RelPath], rule: &str| format!("it changed {}, against {rule}", text::short_list(paths));
    if !denied.is_empty() {
        return Ok(denied.iter().map(|(rule, paths)| objection(paths, rule)).collect());
    }
    for ((rule, covers), paths) in asked {
        let listed: Vec<RelPath> = paths.iter().copied().cloned().collect();
        let request = GateRequest {
            paths: listed.clone(),
            ..GateRequest::new(GateKind::File, text::paths(&listed), rule, covers)
        };
        let answer = ask(job, &request)?;
        if !answer.approved {
            let objection = objection(&paths, &request.rule);
            let GateRequest { kind, subject, rule, .. } = request;
            job.event_writer
                .record(Event::Denial { denial: Denial { kind, subject, rule, reason: Some(answer.explanation()) } });
            return Ok(vec![objection]);
        }
    }
    Ok(Vec::new())
}

/// Opens a gate for `request`, and waits for the answer.
fn ask(job: &Job, request: &GateRequest) -> Result<GateAnswer> {
    job.update(|run| run.set_activity(None))?;
    let gate = PendingGate::open(job, request.clone())?;
    loop {
        if let Some(reason) = job.kill_reason() {
            return Err(Error::refused(reason));
        }
        match gate.answer(job)? {
            Some(answer) => return Ok(answer),
            None => drop(job.next_message(Some(gate.time_left()))),
        }
    }
}

/// Returns a check's output as plain text, or a line that says why it cannot be read.
pub fn check_output(blobs: &BlobStore, output: Digest) -> String {
    match blobs.get(output) {
        Ok(bytes) => PlainText::convert(&bytes),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => "[this output has been removed]\n".into(),
        Err(error) => format!("[checkrein cannot read this output: {error}]\n"),
    }
}
