//! Reaches a round's verdict. An agent *marks* a feature by setting its `passes` to true in the list. A mark counts
//! only once a check or the user confirms it.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    checkpoints, feature_check, features, frozen_files, read_file, smoke_test, validate_edited_list, with_progress,
};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::gate::{Gate, GateKind, GateRequest};
use crate::domain::path::RelPath;
use crate::domain::round::features::{Feature, FeatureList};
use crate::domain::round::progress::RoundProgress;
use crate::domain::round::{Round, RoundFiles};
use crate::domain::run::{Inspection, Judgement, Run, Verdict, verdict};
use crate::domain::task::Check;
use crate::domain::text;
use crate::engine::apply::changes;
use crate::engine::runner::job::Job;
use crate::engine::verify::examination::{Depth, ExaminedChange, examine};
use crate::engine::verify::{self, flags};
use crate::engine::{evidence, runs};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::diff;

/// The inputs for judging one round. The *initializer* is the first round, which writes the feature list.
struct RoundJudge<'a> {
    job: &'a Job,
    files: &'a RoundFiles,
    base: &'a Arc<Base>,
    /// The change of all rounds so far, relative to the task's base.
    whole: Change,
    /// The change of this round alone, without `progress.md`.
    own: Change,
    /// The feature list before this round. It is empty for an initializer.
    before: FeatureList,
}

/// Judges a round, and stores the result in one transaction, so that a runner that dies leaves nothing half recorded.
pub fn judge(job: &Job, base: &Arc<Base>, mut round: Round) -> Result<()> {
    let files = &RoundFiles::of(&job.task.spec).ok_or_else(|| Error::host("the round's task names no feature list"))?;
    let mut run = job.run()?;
    let runs = job.store.runs(job.task.key)?;
    let whole = job.store.change(job.key)?;
    let mut own =
        if round.is_initializer() { whole.clone() } else { whole.since(&changes::carried(&job.blobs, &run)?) };
    own.files.retain(|file| file.path != files.progress);
    let before = match round.list {
        Some(list) => features::load_list(&job.blobs, list)?,
        None => FeatureList::default(),
    };
    let round_judge = RoundJudge { job, files, base, whole, own, before };

    let mut inspection =
        Inspection { objections: verify::role_objections(job, &round_judge.own)?, ..Inspection::default() };
    let after = round_judge.validate_list(&mut round, &mut inspection.objections)?;
    // With every feature passing there may be nothing left to change.
    let has_work = round.is_initializer() || round.feature.is_some();
    inspection.objections.extend(verdict::contradiction(&run, &round_judge.own, None, has_work));
    inspection.objections.extend(verify::flaws(job, &run, &run.observed.history, run.unstorable(), &round_judge.whole));
    run.round = Some(round.clone());

    // The checks see `progress.md` as it will be if they pass.
    let mut as_checkpoint = run.clone();
    as_checkpoint.record_verdict(Judgement::Verified, Inspection::default());
    let change_with_progress = |list, run| {
        let progress = RoundProgress { task: &job.task, list, checkpoints: checkpoints(run, &runs) };
        with_progress(job, files, base, &round_judge.whole, &progress)
    };
    let checkpoint_change = change_with_progress(&after, &as_checkpoint)?;
    let mut question = round_judge.approval_request(&round, &after);
    if inspection.objections.is_empty() {
        round_judge.run_checks(&run, &mut inspection, &round, &after, &checkpoint_change, question.is_some())?;
    }

    let mut judgement = verdict::judge(&job.current_spec()?, &inspection, &run.observed.denials, &checkpoint_change);
    if judgement.verdict() == Verdict::Rejected {
        question = None;
    } else if let Some(doubt) = round_judge.doubt(&round, &judgement, &inspection)? {
        question = Some(with_doubt(question, &round, &doubt));
    }
    if let Some(question) = &question {
        judgement = Judgement::Unchecked { why: Some(format!("{} needs your approval", question.subject)) };
        round.awaits_approval = true;
    }
    let change = if question.is_some() || judgement == Judgement::Verified {
        checkpoint_change
    } else if round.is_initializer() {
        round.next_list = None;
        round.total = 0;
        round_judge.whole.clone()
    } else {
        round.next_list = None;
        change_with_progress(&round_judge.before, &run)?
    };
    let size = diff::size(&change, &job.blobs).cannot("read the change")?;
    let flags = flags::for_change(&change, &job.blobs)?;
    job.write(|store| {
        let digest = store.save_change(job.key, &change)?;
        evidence::record(store, job.key, Event::Change { size, scratch_files: 0, digest })?;
        runs::update(store, job.key, |run| {
            run.round = Some(round);
            run.replace_change(size, flags);
        })?;
        verify::record_verdict(store, job.key, judgement, inspection)?;
        if let Some(question) = question {
            store.open_gate(&Gate::non_blocking(job.key, question, Timestamp::now()))?;
        }
        Ok(())
    })
}

impl RoundJudge<'_> {
    /// Returns the feature list as the round left it, and records its marks in `round`. If that list is invalid, this
    /// adds an objection and returns the earlier list.
    fn validate_list(&self, round: &mut Round, objections: &mut Vec<String>) -> Result<FeatureList> {
        let Self { job, files, base, whole, own, before } = self;
        let text = read_file(job, base, whole, &files.list)?;
        let has_init = read_file(job, base, whole, &files.init)?.is_some();
        if !has_init && (round.has_init || round.is_initializer()) {
            objections.push(format!("there is no {}", files.init));
        }
        let frozen: Vec<_> = round.frozen.iter().filter(|name| own.file(&RelPath::new(name)).is_some()).collect();
        if !frozen.is_empty() {
            objections.push(format!("it changed {}, which a check of the list runs", text::short_list(&frozen)));
        }
        let parsed = if round.is_initializer() {
            let parsed = text.as_ref().ok_or("was not written".into()).and_then(|text| FeatureList::parse(text));
            parsed.map_err(|why| format!("{} {why}", files.list))
        } else {
            validate_edited_list(job, files, base, before, whole)?
        };
        let after = match parsed {
            Ok(after) => after,
            Err(why) => {
                objections.push(why);
                return Ok(before.clone());
            }
        };

        let marked: Vec<_> = after.passing().filter(|new| before.get(&new.id).is_none_or(|old| !old.passes)).collect();
        for feature in &marked {
            if round.is_initializer() {
                objections.push(format!("it marked the feature {}, and the first round builds none", feature.id));
            } else if feature.check.is_none() && self.evidence_files(feature).is_empty() {
                objections.push(format!(
                    "the feature {} has no check, and its evidence names no file that this round made",
                    feature.id
                ));
            }
        }
        round.next_list = text.map(|text| job.blobs.put(&text[..])).transpose().cannot("store the list")?;
        round.marked = marked.iter().map(|feature| feature.id.clone()).collect();
        round.total = after.features.len();
        round.has_init = has_init;
        Ok(after)
    }

    /// Returns the entries of a feature's evidence that name a file which this round wrote.
    fn evidence_files<'f>(&self, feature: &'f Feature) -> Vec<&'f String> {
        let is_written = |name: &&String| {
            let path = RelPath::new(name.trim_start_matches("./"));
            path != self.files.list && self.own.file(&path).is_some_and(|file| file.new.is_some())
        };
        feature.evidence.iter().filter(is_written).collect()
    }

    /// Returns the approval that the round needs from the user, for whatever no check can verify.
    fn approval_request(&self, round: &Round, after: &FeatureList) -> Option<GateRequest> {
        if round.is_initializer() { Some(self.list_approval(after)) } else { self.feature_approval(round, after) }
    }

    /// Asks the user to approve the feature list that an initializer wrote.
    fn list_approval(&self, list: &FeatureList) -> GateRequest {
        let files = frozen_files(self.base, &self.whole, list, None);
        let files = if files.is_empty() { "no file".into() } else { files.join(", ") };
        let mut lines = vec![format!("Frozen with it: {files}")];
        lines.extend(list.features.iter().flat_map(Feature::detail_lines));
        let subject = format!("the list of {}", text::count(list.features.len(), "feature"));
        feature_gate(subject, "approval freezes it, and the files of its checks", &lines)
    }

    /// Asks the user to approve marked features that have no check, and changes to the files that checks depend on.
    fn feature_approval(&self, round: &Round, list: &FeatureList) -> Option<GateRequest> {
        let unchecked: Vec<_> =
            list.passing().filter(|feature| feature.check.is_none() && round.marked.contains(&feature.id)).collect();
        let mut guarded = list.files_of_checks();
        guarded.insert(self.files.init.clone());
        let written: Vec<_> = guarded.iter().filter(|path| self.own.file(path).is_some()).collect();

        let mut subjects = Vec::new();
        if !unchecked.is_empty() {
            let ids: Vec<_> = unchecked.iter().map(|feature| &feature.id).collect();
            subjects.push(format!("the feature {}", text::short_list(&ids)));
        }
        if !written.is_empty() {
            subjects.push(format!("its change to {}", text::short_list(&written)));
        }
        if subjects.is_empty() {
            return None;
        }
        let mut lines = Vec::new();
        for feature in unchecked {
            lines.extend(feature.detail_lines());
            lines.push(format!("  evidence: {}", text::short_list(&self.evidence_files(feature))));
        }
        let rule =
            if written.is_empty() { "its evidence is in the diff" } else { "the checks depend on that: read the diff" };
        Some(feature_gate(subjects.join(", and "), rule, &lines))
    }

    /// Returns why the round's checks are not enough to make it a checkpoint, although none of them failed.
    fn doubt(&self, round: &Round, judgement: &Judgement, inspection: &Inspection) -> Result<Option<String>> {
        if let Judgement::Unchecked { why: Some(why) } = judgement {
            return Ok(Some(why.clone()));
        }
        // A round that marks nothing still becomes what the next round is compared with, so its tests must stand.
        let flags = if round.marked.is_empty() { Vec::new() } else { flags::for_change(&self.own, &self.job.blobs)? };
        Ok(inspection.findings.proof.first_hold(&flags).map(|hold| hold.to_string()))
    }

    /// Runs the round's checks. The feature checks of an initializer must all fail, because a check that passes already
    /// could never show that its feature was built.
    fn run_checks(
        &self,
        run: &Run,
        inspection: &mut Inspection,
        round: &Round,
        after: &FeatureList,
        change: &Change,
        needs_approval: bool,
    ) -> Result<()> {
        let Self { job, base, .. } = self;
        let feature_checks =
            after.features.iter().filter(|feature| feature.passes || round.is_initializer()).filter_map(feature_check);
        let feature_checks: Vec<_> =
            feature_checks.map(|check| Check { optional: round.is_initializer(), ..check }).collect();
        let checks: Vec<_> =
            smoke_test(job, run).into_iter().chain(job.current_spec()?.checks).chain(feature_checks.clone()).collect();
        let earlier_work = self.whole.then(&self.own.inverse());
        let examined =
            ExaminedChange { for_checks: change, for_deliverables: change, compared_with: Some(&earlier_work) };
        inspection.findings = examine(job, base, examined, &checks, Depth::Full)?;
        if !round.is_last() {
            inspection.findings.deliverables.clear();
        }
        if round.is_initializer() {
            let feature_results = inspection
                .findings
                .checks
                .extract_if(.., |result| feature_checks.iter().any(|check| check.name == result.name));
            let passed: Vec<_> =
                feature_results.filter(|result| result.failure.is_none()).map(|result| result.name).collect();
            if !passed.is_empty() {
                inspection
                    .objections
                    .push(format!("the check of the {} passes before it is built", text::short_list(&passed)));
            }
        } else if round.is_last() && !job.task.role.actions.is_empty() {
            // Deferred actions run only on a change that needs no approval.
            let verified_base: Option<&Base> = if needs_approval { None } else { Some(base) };
            let flags = flags::for_change(&self.own, &job.blobs)?;
            verify::run_and_check_actions(job, run, inspection, verified_base, change, &flags)?;
        }
        Ok(())
    }
}

/// Returns the request for the user's approval of a round, with `doubt` added to what it asks already.
fn with_doubt(question: Option<GateRequest>, round: &Round, doubt: &str) -> GateRequest {
    let line = format!("It is held: {doubt}");
    match question {
        Some(question) => {
            GateRequest { document: Some(format!("{line}\n{}", question.document.unwrap_or_default())), ..question }
        }
        None if round.marked.is_empty() => feature_gate("the round".into(), doubt, &[line]),
        None => feature_gate(format!("the feature {}", text::short_list(&round.marked)), doubt, &[line]),
    }
}

fn feature_gate(subject: String, rule: &str, lines: &[String]) -> GateRequest {
    GateRequest {
        document: Some(lines.join("\n")),
        ..GateRequest::new(GateKind::Feature, subject, rule.into(), String::new())
    }
}
