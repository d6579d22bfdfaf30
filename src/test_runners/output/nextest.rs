//! Parses the output of `cargo nextest run`. A test's id is the id of its binary, `::` and its path.

use std::sync::LazyLock;

use regex::Regex;

use super::{number_before, push_line};
use crate::domain::test_report::{TestReport, TestStatus};

/// Matches a line such as `TRY 2 FAIL [ 0.004s] (1/3) shop tests::adds`.
static RESULT: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^ *(TRY \d+ )?([A-Z][A-Z0-9 +-]*?) \[[ \d.]*s?\] (?:\([^)]*\) )?(\S+) (\S+)$").ok());

#[derive(Default)]
pub struct NextestParser {
    report: Option<TestReport>,
    /// The results of the current invocation of nextest.
    current: TestReport,
    phase: Phase,
    /// The last failed test and its output so far.
    failure: Option<(String, String)>,
}

#[derive(Default, PartialEq)]
enum Phase {
    #[default]
    Idle,
    Running,
    /// The summary repeats the failures. A test that was tried several times has its final result only there.
    Summary,
}

impl NextestParser {
    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn read(&mut self, line: &str) {
        if line.starts_with("    Starting ") && line.contains(" across ") {
            self.end_invocation();
            self.phase = Phase::Running;
            return;
        }
        if self.phase == Phase::Idle {
            return;
        }
        if let Some(summary) = line.strip_prefix("     Summary [") {
            self.end_failure();
            self.phase = Phase::Summary;
            let unnamed = |word, status| number_before(summary, word).saturating_sub(self.current.count(status));
            let passed = unnamed("passed", TestStatus::Passed);
            let skipped = unnamed("skipped", TestStatus::Skipped);
            self.current.unnamed_passed = passed;
            self.current.unnamed_skipped = skipped;
            // After a cancellation, the summary says `2/5 tests run`.
            self.current.has_stopped_early = summary.split(" run:").next().is_some_and(|count| count.contains('/'));
        } else if let Some(found) = RESULT.as_ref().and_then(|pattern| pattern.captures(line)) {
            self.end_failure();
            let id = format!("{}::{}", &found[3], &found[4]);
            let may_be_tried_again = found.get(1).is_some() && self.phase == Phase::Running;
            match &found[2] {
                _ if self.current.contains(&id) => {}
                "PASS" | "LEAK" => self.current.add(&id, TestStatus::Passed, ""),
                "SKIP" => self.current.add(&id, TestStatus::Skipped, ""),
                "SLOW" | "START" | "RETRY" | "DELAY" | "TERMINATING" => {}
                _ if may_be_tried_again => {}
                _ => self.failure = Some((id, String::new())),
            }
        } else if let Some((_, output)) = &mut self.failure {
            push_line(output, line);
        }
    }

    pub fn finish(mut self) -> Option<TestReport> {
        self.end_invocation();
        self.report
    }

    fn end_failure(&mut self) {
        if let Some((id, output)) = self.failure.take() {
            self.current.add(&id, TestStatus::Failed, &output);
        }
    }

    fn end_invocation(&mut self) {
        self.end_failure();
        if self.phase != Phase::Idle {
            self.report.get_or_insert_default().merge(&std::mem::take(&mut self.current));
        }
    }
}
