//! Parses the output of unittest, for a check that sets PYTHONPATH itself and so keeps the hook from loading. The
//! output names the failed tests, and only counts the others.

use super::push_line;
use crate::domain::test_report::{TestReport, TestStatus};

const FAILURE_RULE: &str = "======================================================================";

#[derive(Default)]
pub struct UnittestParser {
    report: Option<TestReport>,
    /// The failures since the last summary.
    current: TestReport,
    /// The last failed test and its output so far.
    failure: Option<(String, String)>,
    is_after_rule: bool,
    /// The number in `Ran 3 tests`, until the line that follows it says how they went.
    total: Option<usize>,
}

impl UnittestParser {
    pub fn read(&mut self, line: &str) {
        let is_after_rule = std::mem::replace(&mut self.is_after_rule, line == FAILURE_RULE);
        if is_after_rule && let Some(("FAIL" | "ERROR", description)) = line.split_once(": ") {
            self.end_failure();
            self.failure = Some((test_id(description), String::new()));
        } else if let Some((total, rest)) = line.strip_prefix("Ran ").and_then(|rest| rest.split_once(" test"))
            && rest.contains(" in ")
            && let Ok(total) = total.parse::<u32>()
        {
            self.end_failure();
            self.total = Some(total as usize);
        } else if ["OK", "FAILED", "NO TESTS RAN"].iter().any(|word| line.starts_with(word))
            && let Some(total) = self.total.take()
        {
            let mut current = std::mem::take(&mut self.current);
            current.unnamed_skipped = number_after(line, "skipped=") + number_after(line, "expected failures=");
            current.unnamed_passed = total.saturating_sub(current.ran() + current.unnamed_skipped);
            self.report.get_or_insert_default().merge(&current);
        } else if let Some((_, output)) = &mut self.failure {
            push_line(output, line);
        }
    }

    pub fn finish(self) -> Option<TestReport> {
        self.report
    }

    fn end_failure(&mut self) {
        // A test is listed once for each of its subtests that failed.
        if let Some((id, output)) = self.failure.take()
            && !self.current.contains(&id)
        {
            self.current.add(&id, TestStatus::Failed, &output);
        }
    }
}

/// Turns `test_a (module.Class.test_a)`, or `test_a (module.Class)` before Python 3.11, into `module.Class.test_a`.
fn test_id(description: &str) -> String {
    let Some((name, rest)) = description.split_once(" (") else { return description.into() };
    let owner = rest.split(')').next().unwrap_or(rest);
    if owner.starts_with("unittest.loader.") {
        name.into()
    } else if owner.ends_with(&format!(".{name}")) || name.starts_with("setUp") || name.starts_with("tearDown") {
        owner.into()
    } else {
        format!("{owner}.{name}")
    }
}

/// Returns the number after `label` in a summary such as `OK (skipped=2)`, or 0 if there is none.
fn number_after(summary: &str, label: &str) -> usize {
    let digits = summary.split_once(label).and_then(|(_, rest)| rest.split([',', ')']).next());
    digits.and_then(|number| number.parse::<u32>().ok()).unwrap_or(0) as usize
}
