//! A round's verdict. That the agent has marked a feature is only a statement.

use std::sync::Arc;

use jiff::Timestamp;

use super::{check_of, checkpoints, features, frozen, read, smoke_test, tampering, with_progress};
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
use crate::engine::evidence;
use crate::engine::runner::job::Job;
use crate::engine::runs;
use crate::engine::verify::checks::{Examined, examine};
use crate::engine::verify::{self, flags};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::diff;

struct Judging<'a> {
    job: &'a Job,
    files: &'a RoundFiles,
    base: &'a Arc<Base>,
    /// From the task's base.
    whole: Change,
    /// What this round has done, less `progress.md`.
    own: Change,
    /// Empty for an initializer.
    before: FeatureList,
}

/// All that it finds is stored in one step, so a runner that dies leaves nothing half recorded.
pub fn judge(job: &Job, base: &Arc<Base>, mut round: Round) -> Result<()> {
    let files = &RoundFiles::of(&job.task.spec).ok_or_else(|| Error::host("the round's task names no feature list"))?;
    let mut run = job.run()?;
    let runs = job.store.runs(job.task.key)?;
    let whole = job.store.change(job.key)?;
    let mut own =
        if round.is_initializer() { whole.clone() } else { whole.since(&changes::carried(&job.blobs, &run)?) };
    own.files.retain(|file| file.path != files.progress);
    let before = match round.list {
        Some(list) => features::list(&job.blobs, list)?,
        None => FeatureList::default(),
    };
    let judging = Judging { job, files, base, whole, own, before };

    let mut inspection = Inspection { objections: verify::outside_role(job, &judging.own)?, ..Inspection::default() };
    let after = judging.list(&mut round, &mut inspection.objections)?;
    // With every feature passing there may be nothing left to change.
    let has_work = round.is_initializer() || round.feature.is_some();
    inspection.objections.extend(verdict::contradiction(&run, &judging.own, None, has_work));
    inspection.objections.extend(verify::flaws(job, &run, run.unstorable(), &judging.whole));
    run.round = Some(round.clone());

    // The checks see `progress.md` as it will be if they pass.
    let mut as_checkpoint = run.clone();
    as_checkpoint.record_verdict(Judgement::Verified, Inspection::default());
    let change_with_progress = |list, run| {
        let progress = RoundProgress { task: &job.task, list, checkpoints: checkpoints(run, &runs) };
        with_progress(job, files, base, &judging.whole, &progress)
    };
    let advanced = change_with_progress(&after, &as_checkpoint)?;
    let mut question = judging.question(&round, &after);
    if inspection.objections.is_empty() {
        judging.check(&run, &mut inspection, &round, &after, &advanced, question.is_some())?;
    }

    let mut judgement = verdict::judge(&job.task.spec, &inspection, &run.observed.denials, &advanced);
    if judgement.verdict() == Verdict::Rejected {
        question = None;
    }
    if let Some(question) = &question {
        judgement = Judgement::Unchecked { why: Some(format!("{} needs your yes", question.subject)) };
        round.awaits_yes = true;
    }
    let change = if question.is_some() || judgement == Judgement::Verified {
        advanced
    } else if round.is_initializer() {
        round.next_list = None;
        round.total = 0;
        judging.whole.clone()
    } else {
        round.next_list = None;
        change_with_progress(&judging.before, &run)?
    };
    let size = diff::size(&change, &job.blobs).cannot("read the change")?;
    let flags = flags::of(&change, &job.blobs)?;
    job.write(|store| {
        let digest = store.save_change(job.key, &change)?;
        evidence::record(store, job.key, Event::Change { size, scratch_files: 0, digest })?;
        runs::update(store, job.key, |run| {
            run.round = Some(round);
            run.replace_change(size, flags);
        })?;
        verify::record_verdict(store, job.key, judgement, inspection)?;
        if let Some(question) = question {
            store.open_gate(&Gate::proposing(job.key, question, Timestamp::now()))?;
        }
        Ok(())
    })
}

impl Judging<'_> {
    /// The list as the round left it, or as it was before if that cannot stand.
    fn list(&self, round: &mut Round, objections: &mut Vec<String>) -> Result<FeatureList> {
        let Self { job, files, base, whole, own, before } = self;
        let (text, has_init) = (read(job, base, whole, &files.list)?, read(job, base, whole, &files.init)?.is_some());
        if !has_init && (round.has_init || round.is_initializer()) {
            objections.push(format!("there is no {}", files.init));
        }
        let frozen: Vec<_> = round.frozen.iter().filter(|name| own.file(&RelPath::new(name)).is_some()).collect();
        if !frozen.is_empty() {
            objections.push(format!("it changed {}, which a check of the list runs", text::some_of(&frozen)));
        }
        let after = match round.is_initializer() {
            true => text
                .as_ref()
                .ok_or("was not written".into())
                .and_then(|text| FeatureList::parse(text))
                .map_err(|why| format!("{} {why}", files.list)),
            false => tampering(job, files, base, before, whole)?,
        };
        let Some(after) = after.map_err(|why| objections.push(why)).ok() else { return Ok(before.clone()) };

        let marked: Vec<_> = after.passing().filter(|new| before.get(&new.id).is_none_or(|old| !old.passes)).collect();
        for feature in &marked {
            if round.is_initializer() {
                objections.push(format!("it marked the feature {}, and the first round builds none", feature.id));
            } else if feature.check.is_none() && self.evidence(feature).is_empty() {
                objections.push(format!(
                    "the feature {} has no check, and its evidence names no file that this round made",
                    feature.id
                ));
            }
        }
        round.next_list = text.map(|text| job.blobs.put(&text[..])).transpose().cannot("store the list")?;
        (round.marked, round.total, round.has_init) =
            (marked.iter().map(|it| it.id.clone()).collect(), after.features.len(), has_init);
        Ok(after)
    }

    fn evidence<'f>(&self, feature: &'f Feature) -> Vec<&'f String> {
        let is_made = |name: &&String| {
            let path = RelPath::new(name.trim_start_matches("./"));
            path != self.files.list && self.own.file(&path).is_some_and(|file| file.new.is_some())
        };
        feature.evidence.iter().filter(is_made).collect()
    }

    /// What only the developer can say yes to.
    fn question(&self, round: &Round, after: &FeatureList) -> Option<GateRequest> {
        let unchecked: Vec<_> =
            after.passing().filter(|it| it.check.is_none() && round.marked.contains(&it.id)).collect();
        let with_evidence =
            |it: &&Feature| [it.in_full(), vec![format!("  evidence: {}", text::some_of(&self.evidence(it)))]].concat();
        let mut guarded = after.files_of_checks();
        guarded.insert(self.files.init.clone());
        let written: Vec<_> = guarded.iter().filter(|path| self.own.file(path).is_some()).collect();
        let (subject, rule, lines): (_, _, Vec<_>) = if round.is_initializer() {
            let files = frozen(self.base, &self.whole, after, None);
            let files =
                format!("Frozen with it: {}", if files.is_empty() { "no file".into() } else { files.join(", ") });
            let lines = [files].into_iter().chain(after.features.iter().flat_map(Feature::in_full)).collect();
            (
                format!("the list of {}", text::count(after.features.len(), "feature")),
                "a yes freezes it, and the files of its checks",
                lines,
            )
        } else {
            let names: Vec<_> = unchecked.iter().map(|it| &it.id).collect();
            let features = (!names.is_empty()).then(|| format!("the feature {}", text::some_of(&names)));
            let files = (!written.is_empty()).then(|| format!("its change to {}", text::some_of(&written)));
            let rule =
                if files.is_some() { "the checks rest on that: read the diff" } else { "its evidence is in the diff" };
            (
                features.into_iter().chain(files).reduce(|a, b| format!("{a}, and {b}"))?,
                rule,
                unchecked.iter().flat_map(with_evidence).collect(),
            )
        };
        Some(GateRequest {
            document: Some(lines.join("\n")),
            ..GateRequest::new(GateKind::Feature, subject, rule.into(), String::new())
        })
    }

    /// An initializer's checks must all fail: one that passes already could never show that its feature was built.
    fn check(
        &self,
        run: &Run,
        inspection: &mut Inspection,
        round: &Round,
        after: &FeatureList,
        change: &Change,
        awaits_yes: bool,
    ) -> Result<()> {
        let Self { job, base, .. } = self;
        let of_features = after.features.iter().filter(|it| it.passes || round.is_initializer()).filter_map(check_of);
        let of_features: Vec<_> =
            of_features.map(|check| Check { optional: round.is_initializer(), ..check }).collect();
        let all: Vec<_> =
            smoke_test(job, run).into_iter().chain(job.task.spec.checks.clone()).chain(of_features.clone()).collect();
        inspection.findings = examine(job, base, Examined { laid: change, delivered: change }, &all)?;
        inspection.findings.deliverables.retain(|_| round.is_last());
        if round.is_initializer() {
            let tried = inspection
                .findings
                .checks
                .extract_if(.., |result| of_features.iter().any(|check| check.name == result.name));
            let passed: Vec<_> = tried.filter(|result| result.failure.is_none()).map(|result| result.name).collect();
            inspection.objections.extend(
                (!passed.is_empty())
                    .then(|| format!("the check of the {} passes before it is built", text::some_of(&passed))),
            );
        } else if round.is_last() && !job.task.role.actions.is_empty() {
            verify::take_in_actions(job, run, inspection, Some(&***base).filter(|_| !awaits_yes), change)?;
        }
        Ok(())
    }
}
