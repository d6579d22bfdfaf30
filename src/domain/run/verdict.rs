//! checkrein's own judgement of a finished run.

use super::{DeliverableResult, Ending, Findings, Run, Stage, Verdict};
use crate::domain::change::Change;
use crate::domain::task::TaskSpec;
use crate::domain::text;

pub const NO_SETUP: &str = "changed and the task has no `setup` to install from it";
pub const EMPTY_HANDED: &str = "it said done, and changed nothing";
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

/// Where the agent's statement and its change contradict each other.
pub fn contradiction(run: &Run, change: &Change, may_write: bool) -> Option<String> {
    let has_acted = run.proposals > 0
        || !run.steps.is_empty()
        || run.acts.iter().any(|act| !matches!(act.stage, Stage::Failed | Stage::Discarded));
    match run.statement.as_ref()?.ending {
        Ending::Done if may_write && run.size.files == 0 && !has_acted => Some(EMPTY_HANDED.into()),
        Ending::NoChange if run.size.files > 0 && run.began_with != Some(change.digest()) => {
            Some(format!("it said no-change, and changed {}", text::count(run.size.files, "file")))
        }
        _ => None,
    }
}

/// The verdict and its reason.
pub fn judge(spec: &TaskSpec, run: &Run, change: &Change) -> (Verdict, Option<String>) {
    let mut causes = run.objections.clone();
    causes.extend(failures(&run.findings));
    if causes.is_empty() {
        let checked = !run.findings.deliverables.is_empty() || run.findings.checks.iter().any(|check| !check.optional);
        return match checked {
            true => (Verdict::Verified, None),
            false => (Verdict::Unchecked, None),
        };
    }
    if !run.denials.is_empty() {
        causes.push(format!("denied during the run: {}", text::some_of(&run.denials)));
    }
    let lockfile = change.files.iter().find(|file| LOCKFILES.iter().any(|name| file.path.name() == *name));
    let check_failed = run.findings.checks.iter().any(|check| check.failure.is_some());
    if let Some(lockfile) = lockfile.filter(|_| check_failed && spec.setup.is_none()) {
        causes.push(format!("{} {NO_SETUP}", lockfile.path));
    }
    (Verdict::Rejected, Some(causes.join("; ")))
}

/// Looks for each of the actions `wanted` among those that any of `runs` has asked for, and puts the results in `findings`.
pub fn look_for_actions(wanted: &[String], runs: &[Run], findings: &mut Findings) {
    findings.deliverables.retain(|it| !it.is_action);
    for name in wanted {
        let acts: Vec<_> = runs.iter().flat_map(|run| &run.acts).filter(|act| act.name == *name).collect();
        let problem = match acts.last() {
            _ if acts.iter().any(|act| act.stage == Stage::Confirmed) => None,
            Some(act) => Some(format!("is not confirmed: {}", act.reason.as_deref().unwrap_or(act.stage.name()))),
            None => Some("was not asked for".into()),
        };
        findings.deliverables.push(DeliverableResult { path: name.clone(), is_action: true, problem });
    }
}

/// Each deliverable that is missing and each required check that failed.
pub fn failures(findings: &Findings) -> Vec<String> {
    let missing = findings
        .deliverables
        .iter()
        .filter(|it| it.problem.is_some())
        .map(|it| format!("{}{}", if it.is_action { "" } else { "deliverable " }, it.in_words()));
    let setup = findings
        .setup
        .iter()
        .chain(&findings.services)
        .filter(|it| !it.optional)
        .filter_map(|it| Some(format!("{} {}", it.name, it.failure.as_ref()?)));
    let required = findings.checks.iter().filter(|check| !check.optional);
    let failed =
        required.filter_map(|it| Some(format!("check `{}` {}", text::shorten(&it.name, 80), it.failure.as_ref()?)));
    missing.chain(setup).chain(failed).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::domain::change::{Digest, FileChange};
    use crate::domain::path::RelPath;
    use crate::domain::run::CheckResult;
    use crate::domain::run::outcome::tests::spec;
    use crate::domain::task::Check;

    fn checked(optional: bool, failure: Option<&str>) -> (TaskSpec, Run) {
        let check = Check { name: "test".into(), run: "test".into(), timeout: Duration::ZERO, optional };
        let result = CheckResult {
            name: "test".into(),
            optional,
            exit_code: None,
            failure: failure.map(Into::into),
            millis: 0,
            output: Digest::of(b""),
        };
        let findings = Findings { checks: vec![result], ..Findings::default() };
        (TaskSpec { checks: vec![check], ..spec() }, Run { findings, ..Run::default() })
    }

    #[test]
    fn only_a_required_check_can_verify_or_reject() {
        let verdict = |(spec, run)| judge(&spec, &run, &Change::default()).0;
        assert_eq!(verdict((spec(), Run::default())), Verdict::Unchecked);
        assert_eq!(verdict(checked(false, None)), Verdict::Verified);
        assert_eq!(verdict(checked(false, Some("failed"))), Verdict::Rejected);
        assert_eq!(verdict(checked(true, None)), Verdict::Unchecked);
        assert_eq!(verdict(checked(true, Some("failed"))), Verdict::Unchecked);
    }

    #[test]
    fn a_changed_lockfile_without_setup_is_named() {
        let (spec, run) = checked(false, Some("failed"));
        let change = Change {
            directories: Vec::new(),
            files: vec![FileChange { path: RelPath::new("web/yarn.lock"), old: None, new: None }],
        };
        assert!(judge(&spec, &run, &change).1.unwrap().contains("web/yarn.lock changed"));
    }
}
