//! Parses the output of `go test -v` and `go test -json`. A test's id is its package, `::` and its name.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::push_line;
use crate::domain::test_report::{MAX_TESTS, TestReport, TestStatus};

/// The most bytes of output that are kept for the tests that are running or have failed.
const MAX_OUTPUT_IN_MEMORY: usize = 4 << 20;

#[derive(Default)]
pub struct GoParser {
    report: Option<TestReport>,
    /// The tests of the packages that have not ended, by package and name. Text names a package only after its tests,
    /// so there the package is empty.
    tests: BTreeMap<(String, String), GoTest>,
    /// The test that the following lines of text belong to.
    current: String,
    output_bytes: usize,
}

#[derive(Default)]
struct GoTest {
    /// This is `None` until the test has ended.
    status: Option<TestStatus>,
    output: String,
}

/// One line of `go test -json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GoEvent {
    action: String,
    package: String,
    test: Option<String>,
    output: Option<String>,
}

impl GoParser {
    pub fn read(&mut self, line: &str) {
        if line.starts_with("{\"Time\":")
            && let Ok(event) = serde_json::from_str(line)
        {
            return self.read_event(event);
        }
        // A test may print without ending its line, so a marker need not be at the start.
        if let Some((before, rest)) = line.rsplit_once("=== ")
            && let Some((word @ ("RUN" | "PAUSE" | "CONT" | "NAME"), name)) = rest.split_once(' ')
            && !before.starts_with(' ')
        {
            self.current = TestReport::bounded_id(name.trim());
            if word == "RUN" {
                self.start("", name.trim());
            }
        } else if let Some((_, rest)) = line.rsplit_once("--- ")
            && let Some((word @ ("PASS" | "FAIL" | "SKIP"), rest)) = rest.split_once(": ")
        {
            let name = rest.rsplit_once(" (").map_or(rest, |(name, _)| name);
            // A test that has not started is only text that another test printed. If the check has turned verbose
            // output off, a failed test is still named at the start of a line.
            if line.starts_with("--- FAIL") {
                self.start("", name);
            }
            self.end("", name, &word.to_lowercase());
        } else if let Some((result @ ("ok  " | "FAIL" | "?   "), rest)) = line.split_once('\t') {
            let package = rest.split(['\t', ' ']).next().unwrap_or(rest);
            self.end_package("", package, result == "FAIL");
        } else if !self.tests.is_empty() {
            self.add_output("", &self.current.clone(), line);
        }
    }

    pub fn finish(mut self) -> Option<TestReport> {
        // These tests were running when the check ran out of time.
        for ((_, name), test) in self.tests {
            self.report.get_or_insert_default().add(&name, test.status.unwrap_or(TestStatus::Failed), &test.output);
        }
        self.report
    }

    fn read_event(&mut self, GoEvent { action, package, test, output }: GoEvent) {
        match (action.as_str(), test) {
            ("run", Some(name)) => self.start(&package, &name),
            ("output", Some(name)) => self.add_output(&package, &name, output.unwrap_or_default().trim_end()),
            (_, Some(name)) => self.end(&package, &name, &action),
            ("pass" | "fail" | "skip", None) => self.end_package(&package, &package, action == "fail"),
            _ => {}
        }
    }

    fn start(&mut self, package: &str, name: &str) {
        // One test more than the limit makes the report say that it has too many.
        if self.tests.len() <= MAX_TESTS {
            self.tests.entry(key(package, name)).or_default();
        }
    }

    fn add_output(&mut self, package: &str, name: &str, line: &str) {
        if self.output_bytes < MAX_OUTPUT_IN_MEMORY
            && let Some(test) = self.tests.get_mut(&key(package, name))
        {
            let before = test.output.len();
            push_line(&mut test.output, line);
            self.output_bytes += test.output.len() - before;
        }
    }

    fn end(&mut self, package: &str, name: &str, action: &str) {
        let Some(test) = self.tests.get_mut(&key(package, name)) else { return };
        let status = match action {
            "pass" => TestStatus::Passed,
            "skip" => TestStatus::Skipped,
            "fail" => TestStatus::Failed,
            _ => return,
        };
        test.status = test.status.max(Some(status));
        if test.status != Some(TestStatus::Failed) {
            self.output_bytes -= std::mem::take(&mut test.output).len();
        }
    }

    /// Moves the tests that are stored under `stored_as` into the report. A package that fails without a failed test,
    /// for example because it does not build, is itself listed as failed.
    fn end_package(&mut self, stored_as: &str, package: &str, has_failed: bool) {
        let report = self.report.get_or_insert_default();
        let mut has_failed_test = false;
        for ((_, name), test) in self.tests.extract_if(.., |(other, _), _| other == stored_as) {
            // With -json, a benchmark starts and never ends.
            if test.status.is_none() && name.starts_with("Benchmark") {
                continue;
            }
            let status = test.status.unwrap_or(TestStatus::Failed);
            has_failed_test |= status == TestStatus::Failed;
            report.has_stopped_early |= test.status.is_none();
            report.add(&format!("{package}::{name}"), status, &test.output);
        }
        if has_failed && !has_failed_test {
            report.add(package, TestStatus::Failed, "");
        }
    }
}

fn key(package: &str, name: &str) -> (String, String) {
    (TestReport::bounded_id(package), TestReport::bounded_id(name))
}
