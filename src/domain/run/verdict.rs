//! Decides the verdict, which is checkrein's own judgement of a run whose agent has ended.

use super::{
    CheckResult, DeliverableResult, Denial, Ending, FindingEffect, Findings, HIDDEN_CHECK_FAILED, Inspection,
    Judgement, Run, Stage,
};
use crate::domain::change::{Change, Digest};
use crate::domain::task::TaskSpec;
use crate::domain::text;

/// The end of the rejection reason for a changed lockfile. Lessons recognize this failure by its text.
pub const NO_SETUP_REASON: &str = "changed and the task has no `setup` to install from it";
/// The rejection reason for a run that reported `done` with an empty change. Lessons recognize this text too.
pub const EMPTY_CHANGE_REASON: &str = "it said done, and changed nothing";
/// The start of the reason why an action that waits for verified work does not run for a held change.
pub const ACTION_WITHHELD: &str = "the change is held";
const LOCKFILES: [&str; 9] = [
    "Cargo.lock",
    "package-lock.json",
    "pnpm-lock.yaml",
    "yarn.lock",
    "uv.lock",
    "poetry.lock",
    "requirements.txt",
    "go.sum",
    "Gemfile.lock",
];

/// Returns how the agent's report contradicts `change`, if it does. `inherited` is the digest of a change that the run
/// took over from an earlier run, and that it may leave as it is.
pub fn contradiction(run: &Run, change: &Change, inherited: Option<Digest>, may_write: bool) -> Option<String> {
    let has_acted = run.observed.proposals > 0
        || !run.steps().is_empty()
        || run.actions.iter().any(|action| !matches!(action.stage, Stage::Failed | Stage::Discarded));
    let files = change.files.len();
    match run.report()?.ending {
        Ending::Done if may_write && files == 0 && !has_acted => Some(EMPTY_CHANGE_REASON.into()),
        Ending::NoChange if files > 0 && inherited != Some(change.digest()) => {
            Some(format!("it said no-change, and changed {}", text::count(files, "file")))
        }
        _ => None,
    }
}

/// Decides the verdict. The run's `denials` never cause a rejection, but a rejection names them as a possible cause.
pub fn judge(spec: &TaskSpec, inspection: &Inspection, denials: &[Denial], change: &Change) -> Judgement {
    let findings = &inspection.findings;
    let mut causes = inspection.objections.clone();
    causes.extend(failures(findings));
    if causes.is_empty() {
        let unproved =
            findings.proof.with_effect(FindingEffect::Uncheck).map(|finding| finding.public_text().to_owned());
        let withheld =
            findings.deliverables.iter().filter(|result| is_withheld(result)).map(DeliverableResult::describe);
        let doubts: Vec<_> = unproved.chain(withheld).collect();
        if !doubts.is_empty() {
            return Judgement::Unchecked { why: Some(doubts.join("; ")) };
        }
        let is_checked = !findings.deliverables.is_empty() || findings.checks.iter().any(|check| !check.optional);
        return if is_checked { Judgement::Verified } else { Judgement::Unchecked { why: None } };
    }
    if !denials.is_empty() {
        causes.push(format!("denied during the run: {}", text::short_list(denials)));
    }
    let lockfile = change.files.iter().find(|file| LOCKFILES.iter().any(|name| file.path.name() == *name));
    let has_failed_check = findings.checks.iter().any(|check| check.failure.is_some());
    if has_failed_check
        && spec.setup.is_none()
        && let Some(lockfile) = lockfile
    {
        causes.push(format!("{} {NO_SETUP_REASON}", lockfile.path));
    }
    Judgement::Rejected { reason: causes.join("; ") }
}

/// Checks that each of the `required` actions was confirmed in one of `runs`, and puts the results in `findings`.
pub fn check_required_actions(required: &[String], runs: &[Run], findings: &mut Findings) {
    findings.deliverables.retain(|deliverable| !deliverable.is_action);
    for name in required {
        let requests: Vec<_> =
            runs.iter().flat_map(|run| &run.actions).filter(|request| request.name == *name).collect();
        let problem = match requests.last() {
            _ if requests.iter().any(|request| request.stage == Stage::Confirmed) => None,
            Some(request) => {
                Some(format!("is not confirmed: {}", request.reason.as_deref().unwrap_or(request.stage.name())))
            }
            None => Some("was not asked for".into()),
        };
        findings.deliverables.push(DeliverableResult { path: name.clone(), is_action: true, problem });
    }
}

/// Returns whether a required action did not run only because the change is held, which is no fault of the agent's.
fn is_withheld(result: &DeliverableResult) -> bool {
    result.is_action && result.problem.as_ref().is_some_and(|problem| problem.contains(ACTION_WITHHELD))
}

/// Describes each missing deliverable, followed by the [`check_failures`].
pub fn failures(findings: &Findings) -> Vec<String> {
    let missing = findings.deliverables.iter().filter(|result| result.problem.is_some() && !is_withheld(result));
    let missing =
        missing.map(|result| format!("{}{}", if result.is_action { "" } else { "deliverable " }, result.describe()));
    missing.chain(check_failures(findings)).collect()
}

/// Describes each required setup command, service or check that failed, and what their tests show to be wrong. An agent
/// may come to read this, so it says nothing about a hidden check but that one failed.
pub fn check_failures(findings: &Findings) -> Vec<String> {
    let mut failures = Vec::new();
    for result in findings.setup.iter().chain(&findings.services).filter(|result| !result.optional) {
        if let Some(failure) = &result.failure {
            failures.push(format!("{} {failure}", result.name));
        }
    }
    let mut has_hidden_failure = false;
    for check in findings.checks.iter().filter(|check| !check.optional && !is_excused(findings, check)) {
        match &check.failure {
            Some(_) if check.hidden => has_hidden_failure = true,
            Some(failure) => failures.push(format!("check `{}` {failure}", text::shorten(&check.name, 80))),
            None => {}
        }
    }
    for finding in findings.proof.with_effect(FindingEffect::Reject) {
        has_hidden_failure |= finding.is_hidden;
        if !finding.is_hidden {
            failures.push(finding.text.clone());
        }
    }
    if has_hidden_failure {
        failures.push(HIDDEN_CHECK_FAILED.into());
    }
    failures
}

/// Returns whether a check failed only by tests that do not count against the change.
pub fn is_excused(findings: &Findings, check: &CheckResult) -> bool {
    findings.proof.excuses_failed_tests && check.tests.is_some_and(|tests| tests.failed > 0)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::domain::change::FileChange;
    use crate::domain::path::RelPath;
    use crate::domain::run::Verdict;
    use crate::domain::task::Check;
    use crate::domain::task::attempts::tests::spec;

    fn checked(optional: bool, failure: Option<&str>) -> (TaskSpec, Inspection) {
        let check = Check { optional, ..Check::new("test".into(), "test".into(), Duration::ZERO) };
        let result = CheckResult {
            name: "test".into(),
            optional,
            hidden: false,
            tests: None,
            exit_code: None,
            failure: failure.map(Into::into),
            millis: 0,
            output: Digest::of(b""),
        };
        let findings = Findings { checks: vec![result], ..Findings::default() };
        (TaskSpec { checks: vec![check], ..spec() }, Inspection { findings, objections: Vec::new() })
    }

    #[test]
    fn only_a_required_check_can_verify_or_reject() {
        let verdict = |(spec, inspection)| judge(&spec, &inspection, &[], &Change::default()).verdict();
        assert_eq!(verdict((spec(), Inspection::default())), Verdict::Unchecked);
        assert_eq!(verdict(checked(false, None)), Verdict::Verified);
        assert_eq!(verdict(checked(false, Some("failed"))), Verdict::Rejected);
        assert_eq!(verdict(checked(true, None)), Verdict::Unchecked);
        assert_eq!(verdict(checked(true, Some("failed"))), Verdict::Unchecked);
    }

    #[test]
    fn a_changed_lockfile_without_setup_is_named() {
        let (spec, inspection) = checked(false, Some("failed"));
        let change = Change {
            directories: Vec::new(),
            files: vec![FileChange { path: RelPath::new("web/yarn.lock"), old: None, new: None }],
        };
        assert!(judge(&spec, &inspection, &[], &change).rejection().unwrap().contains("web/yarn.lock changed"));
    }
}
