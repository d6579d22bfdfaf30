//! From a stored change to its verdict.

pub mod capture;
pub mod checks;
pub mod flags;
pub mod review;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::approvals::grants::Grants;
use super::approvals::pending::Pending;
use super::runner::base_snapshot;
use super::runner::job::Job;
use super::store::Store;
use super::{actions, rounds};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::gate::{GateAnswer, GateKind, GateRequest, GateStatus};
use crate::domain::path::RelPath;
use crate::domain::role::Decision;
use crate::domain::round::RoundFiles;
use crate::domain::run::{Denial, Ending, Run, Stage, Verdict, verdict};
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::carry;
use crate::workspace::remove::remove_tree;
use checks::{Examined, examine};

const MOST_DISK_WAITS: usize = 3;

pub fn verify(job: &Job) -> Result<()> {
    let run = job.run()?;
    let cut_short = match run.verdict.is_none() && run.ending.is_some_and(Ending::gets_verdict) {
        true => reach_verdict_with_room(job).err(),
        false => None,
    };
    actions::discard_the_rest(job, "its run was not verified")?;
    let Some(error) = cut_short else { return job.finish([], |_| {}) };
    let (ending, reason) = match job.killed() {
        Some(reason) => (Ending::Killed, format!("{reason} before the verdict")),
        None => (Ending::Lost, format!("it could not be verified: {}", error.one_line())),
    };
    let ended = Event::Ended { ending, reason: Some(reason.clone()) };
    // An agent goes on from its change. A command that has run to its end would make the same edits a second time.
    let is_finished_command = job.task.spec.command.is_some() && run.exit.is_some() && run.steps.is_empty();
    job.finish([ended], |run| {
        run.ending = Some(ending);
        run.reason = Some(reason);
        run.must_be_redone = ending == Ending::Lost && is_finished_command;
    })
}

/// The tries are counted, since it may be the checks themselves that fill the disk.
fn reach_verdict_with_room(job: &Job) -> Result<()> {
    for _ in 0..MOST_DISK_WAITS {
        match reach_verdict(job) {
            Err(error) if job.killed().is_none() && job.is_caused_by_full_disk(&error) => {
                remove_tree(&job.paths.checks_workspace(job.key)).cannot("clear the checks' workspace away")?;
                job.wait_for_room(Duration::from_secs(1));
            }
            done => return done,
        }
    }
    reach_verdict(job)
}

fn reach_verdict(job: &Job) -> Result<()> {
    let change = job.store.whole_change(&job.run()?, &job.blobs)?;
    job.withdraw_gates()?;
    if let Some((files, round)) = RoundFiles::of(&job.task.spec).zip(job.run()?.round) {
        return rounds::judge(job, &files, &whole_base(job)?, round);
    }
    if job.task.spec.open && change.files.is_empty() {
        let (verdict, why) = (Verdict::Unchecked, Some("nothing changed, so no check ran".into()));
        return job.commit([Event::Verdict { verdict, reason: None }], |run| {
            (run.verdict, run.why_unchecked) = (Some(verdict), why)
        });
    }
    // What was applied while it was live has been judged, or the developer has stood in for that.
    let mut objections = outside_role(job, &job.store.change(job.key)?)?;
    // The checks mean nothing for a change that may have tampered with them.
    let base = objections.is_empty().then(|| whole_base(job)).transpose()?;
    let examined = |base| examine(job, base, Examined { laid: &change, delivered: &change }, &job.task.spec.checks);
    let findings = base.as_ref().map(examined).transpose()?.unwrap_or_default();

    let mut run = job.run()?;
    objections.extend(verdict::contradiction(&run, &change, job.task.role.may_write()).filter(|_| !job.task.spec.open));
    objections.extend(flaws(job, &run, &change));
    (run.objections, run.findings) = (objections, findings);
    if !job.task.role.actions.is_empty() {
        take_in_actions(job, &mut run, base.as_deref(), &change)?;
    }
    pronounce(job, run, &change)
}

fn whole_base(job: &Job) -> Result<Arc<Base>> {
    base_snapshot::recover(job)?
        .filter(|base| base.is_whole())
        .ok_or_else(|| Error::host("its base did not survive a restart of the machine"))
}

/// What is wrong with a change, whatever the role and the checks say.
pub fn flaws(job: &Job, run: &Run, change: &Change) -> Vec<String> {
    let marked = if run.number > 1 { carry::unsettled(change, &job.blobs) } else { Vec::new() };
    let marked = (!marked.is_empty()).then(|| format!("it left a conflict's markers in {}", text::some_of(&marked)));
    let unstorable =
        (!run.unstorable.is_empty()).then(|| format!("a change cannot hold {}", text::some_of(&run.unstorable)));
    marked.into_iter().chain(unstorable).collect()
}

/// Stores the objections and findings of `run`, and the verdict that follows from them.
pub fn pronounce(job: &Job, run: Run, change: &Change) -> Result<()> {
    let (verdict, cause) = verdict::judge(&job.task.spec, &run, change);
    // It reaches the disk before anything follows from it. A power cut until then has the run verified again.
    job.write_quietly(|store| store.transaction_nosync(|| record(store, run, verdict, cause)))
}

pub fn record(store: &Store, run: Run, verdict: Verdict, cause: Option<String>) -> Result<()> {
    let promoted = (verdict == Verdict::Verified && store.run(run.key)?.has_open_change()).then_some(Stage::Verified);
    store.record(run.key, Event::Verdict { verdict, reason: cause.clone() })?;
    promoted.map_or(Ok(()), |stage| store.record(run.key, Event::Stage { stage }))?;
    let update = |stored: &mut Run| {
        (stored.objections, stored.findings, stored.verdict) = (run.objections, run.findings, Some(verdict));
        (stored.reason, stored.stage, stored.why_unchecked) =
            (cause.or(stored.reason.take()), promoted.or(stored.stage), None);
    };
    store.update_run(run.key, update).map(drop)
}

/// Performs the actions that were put off, if the rest of the work is verified, and looks for those that must be delivered.
pub fn take_in_actions(job: &Job, run: &mut Run, base: Option<&Base>, change: &Change) -> Result<()> {
    let (task, runs) = (&job.task, job.store.runs(job.task.key)?);
    verdict::look_for_actions(&actions::due_now(task, &runs), &runs, &mut run.findings);
    let why_not = match (verdict::judge(&task.spec, run, change).0, base) {
        (Verdict::Verified, Some(base)) => {
            let standing = |request: &GateRequest| {
                Result::Ok(
                    Grants::load(job)?.permissions.standing(request.kind, &request.covers).map(GateStatus::answer),
                )
            };
            actions::perform_put_off(job, base, change, |request| {
                standing(request)?.map_or_else(|| ask(job, request), Ok)
            })?;
            job.killed().map_or(Ok("an action before it did not take effect"), |reason| Err(Error::refused(reason)))?
        }
        (Verdict::Unchecked, _) => "it waits for verified work, and the task has no check or file to deliver",
        _ => "its run was not verified",
    };
    actions::discard_the_rest(job, why_not)?;
    for act in run.acts.iter().filter(|act| act.has_taken_effect()) {
        if let Some((earlier, _)) = act.given.as_ref().filter(|(_, files)| *files != change.digest()) {
            job.note(format!("the action {} had the files of {earlier}, and these differ; it runs again only under another request id", act.name));
        }
    }
    verdict::look_for_actions(&task.spec.actions, &job.store.runs(task.key)?, &mut run.findings);
    Ok(())
}

/// Judges each path of the change by the role, asking where the role says so. Gives what it objects to.
pub fn outside_role(job: &Job, change: &Change) -> Result<Vec<String>> {
    let grants = Grants::load(job)?;
    let mut denied: BTreeMap<String, Vec<&RelPath>> = BTreeMap::new();
    let mut asked: BTreeMap<(String, String), Vec<&RelPath>> = BTreeMap::new();
    for file in &change.files {
        let ruling = grants.file(&file.path, file.touch());
        match ruling.decision {
            Decision::Allow => {}
            Decision::Ask => asked.entry((ruling.rule, ruling.covers)).or_default().push(&file.path),
            Decision::Deny => denied.entry(ruling.rule).or_default().push(&file.path),
        }
    }
    let objection = |paths: &[&RelPath], rule: &str| format!("it changed {}, against {rule}", text::some_of(paths));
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
            job.journal
                .record(Event::Denial { denial: Denial { kind, subject, rule, reason: Some(answer.explanation()) } });
            return Ok(vec![objection]);
        }
    }
    Ok(Vec::new())
}

fn ask(job: &Job, request: &GateRequest) -> Result<GateAnswer> {
    job.update(|run| run.activity = None)?;
    let gate = Pending::open(job, request.clone())?;
    loop {
        if let Some(reason) = job.killed() {
            return Err(Error::refused(reason));
        }
        match gate.answer(job)? {
            Some(answer) => return Ok(answer),
            None => drop(job.next_signal(Some(gate.time_left()))),
        }
    }
}
