//! Parses the output of `cargo test`. A test's id is the name of its binary, `::` and its path.

use std::collections::BTreeMap;

use super::{number_before, push_line};
use crate::domain::test_report::{MAX_TESTS, TestReport, TestStatus};

/// How many failed tests of one binary keep their output.
const MAX_OUTPUTS: usize = 100;

#[derive(Default)]
pub struct CargoParser {
    report: Option<TestReport>,
    /// The start of the ids of the binary that cargo has announced. It is empty with `--quiet`.
    prefix: String,
    binary: Option<RunningBinary>,
}

/// The output so far of one test binary.
#[derive(Default)]
struct RunningBinary {
    /// How many tests the binary said it would run.
    announced: usize,
    /// The status is `None` if the test printed something before its result.
    tests: BTreeMap<String, Option<TestStatus>>,
    outputs: BTreeMap<String, String>,
    section: Section,
}

#[derive(Default, PartialEq)]
enum Section {
    #[default]
    Results,
    /// What the named test printed.
    Output(String),
    FailedNames,
}

impl CargoParser {
    pub fn read(&mut self, line: &str) {
        let is_in_test_output = self.binary.as_ref().is_some_and(|binary| matches!(binary.section, Section::Output(_)));
        if is_in_test_output {
            self.binary.iter_mut().for_each(|binary| binary.read(line));
        } else if let Some(prefix) = binary_prefix(line) {
            self.end_binary(None);
            self.prefix = prefix;
        } else if let Some(count) = line.strip_prefix("running ")
            && let Some((count, "test" | "tests")) = count.split_once(' ')
            && let Ok(announced) = count.parse()
        {
            self.end_binary(None);
            self.binary = Some(RunningBinary { announced, ..RunningBinary::default() });
        } else if let Some(summary) = line.strip_prefix("test result: ") {
            self.end_binary(Some(summary));
        } else if line.starts_with("error: test failed, to rerun pass") {
            self.end_binary(None);
            self.report.iter_mut().for_each(|report| report.has_stopped_early = true);
        } else if line.starts_with("error: ")
            && (line.ends_with(" target failed:") || line.ends_with(" targets failed:"))
        {
            // Only `--no-fail-fast` prints this line.
            self.report.iter_mut().for_each(|report| report.has_stopped_early = false);
        } else if let Some(binary) = &mut self.binary {
            binary.read(line);
        }
    }

    pub fn finish(mut self) -> Option<TestReport> {
        self.end_binary(None);
        self.report
    }

    /// Adds the results of the current binary to the report. Without a `summary`, the binary has exited early.
    fn end_binary(&mut self, summary: Option<&str>) {
        let Some(mut binary) = self.binary.take() else { return };
        if summary.is_some_and(|summary| summary.starts_with("ok.")) {
            // Whatever looked like a failure was printed by a test.
            binary
                .tests
                .values_mut()
                .for_each(|status| *status = status.filter(|status| *status != TestStatus::Failed));
        }
        let report = self.report.get_or_insert_default();
        let unknown = if summary.is_some() { TestStatus::Passed } else { TestStatus::Failed };
        let count = |wanted| binary.tests.values().filter(|status| status.unwrap_or(unknown) == wanted).count();
        for (name, status) in &binary.tests {
            let output = binary.outputs.get(name).map_or("", String::as_str);
            report.add(&format!("{}{}", self.prefix, stable_name(name)), status.unwrap_or(unknown), output);
        }
        match summary {
            Some(summary) => {
                report.unnamed_passed += number_before(summary, "passed").saturating_sub(count(TestStatus::Passed));
                report.unnamed_skipped += number_before(summary, "ignored").saturating_sub(count(TestStatus::Skipped));
            }
            None if count(TestStatus::Failed) == 0 && binary.tests.len() < binary.announced => {
                let id = if self.prefix.is_empty() { "a test binary" } else { self.prefix.trim_end_matches(':') };
                report.add(id, TestStatus::Failed, "The test binary exited before it had run all of its tests.");
            }
            None => {}
        }
    }
}

impl RunningBinary {
    fn read(&mut self, line: &str) {
        if line == "failures:" {
            self.section = Section::FailedNames;
        } else if line == "successes:" {
            self.section = Section::Results;
        } else if let Some(name) = line.strip_prefix("---- ").and_then(|rest| rest.strip_suffix(" stdout ----")) {
            self.section = Section::Output(TestReport::bounded_id(name));
        } else if let Section::Output(name) = &self.section {
            if self.outputs.len() < MAX_OUTPUTS || self.outputs.contains_key(name) {
                push_line(self.outputs.entry(name.clone()).or_default(), line);
            }
        } else if self.section == Section::FailedNames {
            if let Some(name) = line.strip_prefix("    ") {
                self.set(name, Some(TestStatus::Failed));
            }
        } else if let Some((name, result)) = line.strip_prefix("test ").and_then(|rest| rest.split_once(" ...")) {
            let status = match result.trim() {
                "ok" => Some(TestStatus::Passed),
                "FAILED" => Some(TestStatus::Failed),
                other if other == "ignored" || other.starts_with("ignored, ") => Some(TestStatus::Skipped),
                _ => None,
            };
            let suffixes = [" - should panic", " - compile fail", " - compile"];
            self.set(suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name), status);
        }
    }

    fn set(&mut self, name: &str, status: Option<TestStatus>) {
        // One test more than the limit makes the report say that it has too many.
        if self.tests.len() <= MAX_TESTS {
            self.tests.insert(TestReport::bounded_id(name), status);
        }
    }
}

/// If `line` is cargo's announcement of a test binary, returns the start of the ids of its tests.
fn binary_prefix(line: &str) -> Option<String> {
    if let Some(name) = line.strip_prefix("   Doc-tests ") {
        return Some(format!("{name} doc::"));
    }
    let (_, path) = line.strip_prefix("     Running ")?.rsplit_once("/deps/")?;
    Some(format!("{}::", path.split_once('-')?.0))
}

/// Removes the line number from the name of a documentation test, because any edit above the test changes it.
fn stable_name(name: &str) -> &str {
    name.rsplit_once("(line ").map_or(name, |(start, _)| start.trim_end_matches([' ', '-']))
}
