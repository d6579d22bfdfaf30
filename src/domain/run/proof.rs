//! What the tests prove about a change, beyond the exit status of its checks.

use serde::{Deserialize, Serialize};

use crate::domain::change::Digest;
use crate::domain::review::{ChangeFlag, FlagKind};
use crate::domain::text;

/// The result of comparing a change's tests with those of its base. It is empty if no check had a test report.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Proof {
    /// The tests of the checks that the agent can see.
    pub tests: Option<TestSummary>,
    pub hidden_tests: Option<TestSummary>,
    pub findings: Vec<ProofFinding>,
    pub progress: ComparisonProgress,
    /// Whether the checks that failed do not count, because each failed test is flaky or is an allowed known failure.
    pub excuses_failed_tests: bool,
    /// Whether each failed test already fails on the base, and the task's goal was not to fix it.
    pub has_only_unrelated_failures: bool,
}

named_enum!(
    /// A tree that a change's tests are compared with. The old tests go with the new source, and the old source with
    /// the new tests.
    ComparedTree { Base = "base", OldTests = "old-tests", OldSource = "old-source" }
);

impl ComparedTree {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Base => "the base",
            Self::OldTests => "the old tests on the new source",
            Self::OldSource => "the new tests on the old source",
        }
    }
}

/// How far the comparisons have got that can only hold a change. The verdict does not wait for those.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ComparisonProgress {
    #[default]
    Done,
    Running,
    CutShort,
}

/// The counts of a change's tests, and the ids of those that differ from the base.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestSummary {
    pub counts: TestCounts,
    /// The tests that failed on the base and now pass.
    pub fixed: Vec<String>,
    /// The tests that the base does not have.
    pub added: Vec<String>,
    /// The tests that fail, and did not fail on the base.
    pub broken: Vec<String>,
    pub already_failing: Vec<String>,
    /// The tests that both failed and passed on the same files.
    pub flaky: Vec<String>,
    /// How many of the added tests fail on the old source.
    pub added_failing_without: usize,
    /// How many other tests that passed on the base fail on the old source, now that they have been edited.
    pub edited_failing_without: usize,
    /// Whether any test fails without the change, or `None` if that is not known.
    pub needs_the_change: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestCounts {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
}

/// One thing that was found in a change's tests, or in how the change treats them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProofFinding {
    pub effect: FindingEffect,
    pub text: String,
    /// Whether the finding is about a hidden check, so that no agent may be told of it.
    pub is_hidden: bool,
    /// The place in the change that the finding is about.
    pub place: Option<ChangePlace>,
    /// The blob that holds the output of the tests that the finding is about.
    pub output: Option<Digest>,
}

/// A file of a change, and optionally a line of its new version, counted from 1.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangePlace {
    pub path: String,
    pub line: Option<usize>,
}

named_enum!(
    /// What a finding does to the verdict. A hold leaves the change verified, and stops whatever would follow from that
    /// without the user.
    FindingEffect { Reject = "reject", Uncheck = "uncheck", Hold = "hold", Show = "show" }
);

impl Proof {
    pub fn with_effect(&self, effect: FindingEffect) -> impl Iterator<Item = &ProofFinding> {
        self.findings.iter().filter(move |finding| finding.effect == effect)
    }

    /// Returns the flags of a change's files as they count beside this proof. Where tests have reported, the
    /// comparisons judge an edited test, so its flag does not hold the change.
    pub fn relax(&self, file_flags: &[ChangeFlag]) -> Vec<ChangeFlag> {
        let has_tests = self.tests.as_ref().is_some_and(|tests| tests.counts.passed > 0);
        let relax = |flag: &ChangeFlag| ChangeFlag {
            blocks_auto_apply: flag.blocks_auto_apply && !(has_tests && flag.kind == FlagKind::Test),
            ..flag.clone()
        };
        file_flags.iter().map(relax).collect()
    }

    /// Returns this proof's holds in the form of flags. The path is empty for one that is about no single file.
    pub fn holds(&self) -> Vec<ChangeFlag> {
        let flag = |path: &str, text: &str| ChangeFlag {
            path: path.into(),
            kind: FlagKind::Proof,
            reason: text.into(),
            blocks_auto_apply: true,
        };
        let mut flags = Vec::new();
        for finding in self.with_effect(FindingEffect::Hold) {
            flags.push(flag(finding.place.as_ref().map_or("", |place| &place.path), finding.public_text()));
        }
        match self.progress {
            ComparisonProgress::Done => {}
            ComparisonProgress::Running => flags.push(flag("", "its tests are still being compared with the old ones")),
            ComparisonProgress::CutShort => flags.push(flag("", CUT_SHORT)),
        }
        flags
    }

    /// Returns the first reason why nothing may follow from the verdict without the user, if there is one.
    pub fn first_hold(&self, file_flags: &[ChangeFlag]) -> Option<ChangeFlag> {
        self.holds().into_iter().chain(self.relax(file_flags)).find(|flag| flag.blocks_auto_apply)
    }

    /// Returns the tests of all checks, hidden or not. Returns `None` if no check had a test report.
    pub fn all_tests(&self) -> Option<TestSummary> {
        let (Some(visible), Some(hidden)) = (&self.tests, &self.hidden_tests) else {
            return self.tests.clone().or(self.hidden_tests.clone());
        };
        let joined = |list: fn(&TestSummary) -> &Vec<String>| {
            let only_hidden = list(hidden).iter().filter(|id| !list(visible).contains(id));
            list(visible).iter().chain(only_hidden).cloned().collect()
        };
        Some(TestSummary {
            counts: TestCounts {
                passed: visible.counts.passed + hidden.counts.passed,
                failed: visible.counts.failed + hidden.counts.failed,
                skipped: visible.counts.skipped + hidden.counts.skipped,
            },
            fixed: joined(|tests| &tests.fixed),
            added: joined(|tests| &tests.added),
            broken: joined(|tests| &tests.broken),
            already_failing: joined(|tests| &tests.already_failing),
            flaky: joined(|tests| &tests.flaky),
            needs_the_change: visible.needs_the_change.max(hidden.needs_the_change.filter(|needs| *needs)),
            ..visible.clone()
        })
    }
}

impl ProofFinding {
    pub fn new(effect: FindingEffect, text: impl Into<String>) -> Self {
        Self { effect, text: text.into(), is_hidden: false, place: None, output: None }
    }

    /// Returns the text as it goes into a verdict's reason or a flag, which an agent may come to read.
    pub fn public_text(&self) -> &str {
        match self.effect {
            _ if !self.is_hidden => &self.text,
            FindingEffect::Reject => HIDDEN_CHECK_FAILED,
            _ => "a hidden check did not pass cleanly",
        }
    }
}

/// The hold on a change whose comparisons never finished.
pub const CUT_SHORT: &str = "the comparison of its tests with the old ones was cut short";

/// All that an agent learns about a hidden check that failed.
pub const HIDDEN_CHECK_FAILED: &str = "a hidden check failed";

impl TestSummary {
    /// Says what the tests prove, such as "fixes 2 tests, adds 3 that fail without it, 340 still pass".
    pub fn describe(&self) -> String {
        let TestCounts { passed, failed, .. } = self.counts;
        if passed == 0 && failed == 0 {
            return "no test ran".into();
        }
        let mut parts = Vec::new();
        if self.needs_the_change == Some(false) && failed == 0 {
            parts.push("no test fails without this change".to_owned());
        }
        let fail_without = |count| if count == 1 { " that fails without it" } else { " that fail without it" };
        let other_added = self.added.len().saturating_sub(self.added_failing_without);
        let effects = [
            ("breaks", self.broken.len(), ""),
            ("fixes", self.fixed.len(), ""),
            ("adds", self.added_failing_without, fail_without(self.added_failing_without)),
            ("changes", self.edited_failing_without, fail_without(self.edited_failing_without)),
            ("adds", other_added, if self.added_failing_without > 0 { " more" } else { "" }),
        ];
        for (verb, count, ending) in effects.into_iter().filter(|(_, count, _)| *count > 0) {
            // Only the first part says "tests".
            let amount = if parts.is_empty() { text::count(count, "test") } else { count.to_string() };
            parts.push(format!("{verb} {amount}{ending}"));
        }
        let is_named = self.fixed.len() + self.added_failing_without + self.edited_failing_without > 0;
        if self.needs_the_change == Some(true) && !is_named {
            parts.push("its tests fail without it".into());
        }
        let passing_new = self.added.iter().filter(|id| !self.broken.contains(id)).count();
        let unchanged = passed.saturating_sub(self.fixed.len() + passing_new + self.edited_failing_without);
        let counted = [
            (self.already_failing.len(), "already fails", "already fail"),
            (self.flaky.len(), "is flaky", "are flaky"),
            (unchanged, "still passes", "still pass"),
        ];
        for (count, singular, plural) in counted.into_iter().filter(|(count, ..)| *count > 0) {
            let amount = if parts.is_empty() { text::count(count, "test") } else { count.to_string() };
            parts.push(format!("{amount} {}", if count == 1 { singular } else { plural }));
        }
        parts.join(", ")
    }
}

impl std::fmt::Display for TestCounts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let total = self.passed + self.failed;
        match total {
            0 => write!(f, "no test ran")?,
            _ if self.failed > 0 => write!(f, "{} of {} failed", self.failed, text::count(total, "test"))?,
            _ => write!(f, "{}", text::count(total, "test"))?,
        }
        if self.skipped > 0 {
            write!(f, ", {} skipped", self.skipped)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(count: usize) -> Vec<String> {
        (0..count).map(|number| number.to_string()).collect()
    }

    #[test]
    fn the_description_says_what_was_proved() {
        let counts = TestCounts { passed: 345, failed: 0, skipped: 0 };
        let proved = TestSummary {
            counts,
            fixed: ids(2),
            added: ids(3),
            added_failing_without: 3,
            needs_the_change: Some(true),
            ..TestSummary::default()
        };
        assert_eq!(proved.describe(), "fixes 2 tests, adds 3 that fail without it, 340 still pass");
        let unproved = TestSummary { counts, needs_the_change: Some(false), ..TestSummary::default() };
        assert_eq!(unproved.describe(), "no test fails without this change, 345 still pass");
    }
}
