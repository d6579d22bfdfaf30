//! Tests of the rules, on reports that are written as words: `+passed`, `-failed` and `~skipped`.

use std::time::Duration;

use super::*;
use crate::domain::run::FindingEffect::*;
use crate::domain::test_report::tests::report;

/// Builds the run of one check. The word `exit0` or `exit1` overrides the exit status that the tests imply.
fn run(words: &str) -> TreeRun {
    let report = report(&words.replace("exit0", "").replace("exit1", ""));
    let has_failed = words.contains("exit1") || (report.count(TestStatus::Failed) > 0 && !words.contains("exit0"));
    TreeRun::new(vec![CheckOutcome {
        exit_code: Some(has_failed.into()),
        report: Some(report),
        ..CheckOutcome::default()
    }])
}

/// Applies the rules to the runs of the base, the change, the old tests and the old source, as far as they are given.
fn conclude(context: ProofContext<'_>, runs: &[&str]) -> Conclusion {
    let check = Check::new("tests".into(), "tests".into(), Duration::ZERO);
    let runs = TestRuns {
        checks: vec![&check],
        base: Some(run(runs[0])),
        change: run(runs[1]),
        first_try: None,
        old_tests: runs.get(2).map(|words| run(words)),
        old_tests_again: None,
        old_source: runs.get(3).map(|words| run(words)),
    };
    runs.conclude(&ProofContext { touches_tests: runs.old_tests.is_some(), ..context })
}

fn effects(conclusion: &Conclusion) -> Vec<FindingEffect> {
    let mut effects: Vec<_> = conclusion.findings.iter().map(|(finding, _)| finding.effect).collect();
    effects.retain(|effect| *effect != Show);
    effects.dedup();
    effects
}

fn with_edited_tests(runs: &[&str]) -> Conclusion {
    let context =
        ProofContext { edits_existing_tests: true, unexpected_test_files: vec!["t".into()], ..Default::default() };
    conclude(context, runs)
}

#[test]
fn each_rule_has_its_effect() {
    for (runs, expected) in [
        (&["+a -b", "+a +b"][..], &[][..]),
        (&["+a -b", ""], &[Reject]),
        (&["+a -b", "+a -b exit0"], &[Reject]),
        (&["+a +b", "+a -b"], &[Reject]),
        (&["+a -b", "+a +c"], &[Uncheck]),
        (&["+a -b", "+a ~b"], &[Uncheck, Hold]),
        (&["+a +b", "+a ~b +c"], &[Hold]),
        (&["+a +b", "+a"], &[Hold]),
        (&["+a -b", "+a +b", "+a -b"], &[Uncheck]),
        (&["exit1", "+a", "exit1"], &[Uncheck]),
        (&["+a", "+a", "-a", "-a"], &[Hold]),
        (&["+a", "+a", "exit1", "exit1"], &[Hold]),
        (&["+a", "+a +b", "+a", "+a +b"], &[Hold]),
        (&["+a", "+a +b", "+a", "+a -b"], &[]),
        (&["+a", "+a +b", "+a", "exit1"], &[]),
        (&["+a", "+a +b", "+a exit1", "+a -b"], &[]),
        (&["+a", "+a +b", "+a", "+a +b exit1"], &[Hold]),
        (&["-f.py", "+f.py::a"], &[]),
        (&["+p[0] -p[1]", "+p[a] +p[b]"], &[]),
        (&["+p[0] -p[1]", "+p[0] +q"], &[Uncheck]),
    ] {
        assert_eq!(effects(&with_edited_tests(runs)), expected, "{runs:?}");
    }
}

#[test]
fn the_summary_lists_what_the_change_did_to_each_test() {
    let summary = with_edited_tests(&["+a -b", "+a +b +c +d", "+a +b", "+a -b -c +d"]).summary.unwrap();
    assert_eq!(summary.describe(), "fixes 1 test, adds 1 that fails without it, adds 1 more, 1 still passes");
}

#[test]
fn a_base_that_crashed_does_not_make_the_other_tests_look_new() {
    let summary = conclude(ProofContext::default(), &["+a exit1", "+a +b"]).summary.unwrap();
    assert_eq!((summary.added.len(), summary.needs_the_change), (0, Some(true)));
}

#[test]
fn a_known_failure_is_excused_only_if_that_is_allowed_and_it_is_not_the_goal() {
    let judge = |goal, allows_known_failures, change| {
        let conclusion =
            conclude(ProofContext { goal, allows_known_failures, ..Default::default() }, &["+f::a -f::test_b", change]);
        (conclusion.has_unexcused_failure, conclusion.has_own_failure)
    };
    assert_eq!(judge("add a page", false, "+f::a -f::test_b"), (true, false));
    assert_eq!(judge("fix the failing tests", false, "+f::a -f::test_b"), (true, true));
    assert_eq!(judge("add a page", true, "+f::a -f::test_b"), (false, false));
    assert_eq!(judge("fix test_b", true, "+f::a -f::test_b"), (true, true));
    assert_eq!(judge("add a page", true, "-f::a -f::test_b"), (true, true));
    // A file that no longer loads is a new failure, although one of its tests failed before.
    assert_eq!(judge("add a page", true, "-f"), (true, true));
}
