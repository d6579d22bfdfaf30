//! The results of the single tests that a check ran.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::change::Digest;
use super::text;

/// The limits that keep a report's memory bounded, whatever a check prints.
pub const MAX_TESTS: usize = 200_000;
const MAX_ID_CHARS: usize = 300;
const MAX_OUTPUTS: usize = 100;
pub const MAX_OUTPUT_BYTES: usize = 4000;

/// What follows the id of a file, a package or a suite in the ids of its tests.
const SEPARATORS: [&str; 4] = ["::", " > ", ".", "/"];

/// The variants are ordered so that the greatest wins when a test has several results.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TestStatus {
    Skipped,
    Passed,
    Failed,
}

/// The results of one or more test runners. An empty report means that a runner started and ran no test.
///
/// A *group*, such as a file or a package, that fails to load is listed as one failed test. Its id is the start of the
/// ids that its tests would have had.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TestReport {
    tests: BTreeMap<String, TestStatus>,
    /// The output of the first failed tests.
    outputs: BTreeMap<String, String>,
    /// How many tests passed that the runner only counted, as `cargo test -q` does. A failed test always has a name.
    pub unnamed_passed: usize,
    pub unnamed_skipped: usize,
    /// Whether the runner stopped at a failure, and left tests that it never ran.
    pub has_stopped_early: bool,
    pub problem: Option<ReportProblem>,
}

/// Why some or all of a check's results are not in its report.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum ReportProblem {
    #[error("it wrote no file that matches {0}")]
    Missing(String),
    #[error("{0}")]
    Unreadable(String),
}

impl TestReport {
    /// Adds one result. Tests that share an id are numbered, so that each of them counts.
    pub fn add(&mut self, id: &str, status: TestStatus, output: &str) {
        if self.tests.len() >= MAX_TESTS {
            self.problem
                .get_or_insert_with(|| ReportProblem::Unreadable(format!("it has more than {MAX_TESTS} tests")));
            return;
        }
        let mut id = Self::bounded_id(id);
        if self.tests.contains_key(&id) {
            // The numbers in use have no gaps, so a bisection finds the first free one.
            let numbered = |number: usize| format!("{id} [{number}]");
            let (mut taken, mut free) = (1, MAX_TESTS + 1);
            while free - taken > 1 {
                let middle = usize::midpoint(taken, free);
                if self.tests.contains_key(&numbered(middle)) { taken = middle } else { free = middle }
            }
            id = numbered(free);
        }
        if status == TestStatus::Failed {
            self.set_output(&id, output);
        }
        self.tests.insert(id, status);
    }

    /// Shortens a very long id, and keeps it distinct from others with the same start.
    pub fn bounded_id(id: &str) -> String {
        let short = text::shorten(id, MAX_ID_CHARS);
        if short == id { short } else { short + &Digest::of(id.as_bytes()).short() }
    }

    fn set_output(&mut self, id: &str, output: &str) {
        if self.outputs.len() < MAX_OUTPUTS && !output.trim().is_empty() {
            self.outputs.insert(id.to_owned(), text::abridge(output, MAX_OUTPUT_BYTES));
        }
    }

    /// Adds the results of another runner. A test that both of them ran counts once.
    pub fn merge(&mut self, other: &Self) {
        for (id, status) in &other.tests {
            match self.tests.get_mut(id) {
                Some(known) => *known = (*known).max(*status),
                None => self.add(id, *status, ""),
            }
        }
        for (id, output) in &other.outputs {
            self.set_output(id, output);
        }
        self.unnamed_passed = self.unnamed_passed.saturating_add(other.unnamed_passed);
        self.unnamed_skipped = self.unnamed_skipped.saturating_add(other.unnamed_skipped);
        self.has_stopped_early |= other.has_stopped_early;
        self.problem = self.problem.take().or(other.problem.clone());
    }

    /// Returns the report with `mask` applied to each id and output.
    pub fn masked(self, mask: impl Fn(&str) -> String) -> Self {
        Self {
            tests: self.tests.iter().map(|(id, status)| (mask(id), *status)).collect(),
            outputs: self.outputs.iter().map(|(id, output)| (mask(id), mask(output))).collect(),
            ..self
        }
    }

    /// Returns the ids of the tests that have `status`.
    pub fn with_status(&self, status: TestStatus) -> impl Iterator<Item = &String> {
        self.tests.iter().filter(move |(_, known)| **known == status).map(|(id, _)| id)
    }

    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.tests.keys()
    }

    pub fn contains(&self, id: &str) -> bool {
        self.tests.contains_key(id)
    }

    /// Counts the tests that have `status`, including those without a name.
    pub fn count(&self, status: TestStatus) -> usize {
        let unnamed = match status {
            TestStatus::Passed => self.unnamed_passed,
            TestStatus::Skipped => self.unnamed_skipped,
            TestStatus::Failed => 0,
        };
        self.with_status(status).count().saturating_add(unnamed)
    }

    /// Counts the tests that passed or failed.
    pub fn ran(&self) -> usize {
        self.count(TestStatus::Passed).saturating_add(self.count(TestStatus::Failed))
    }

    pub fn output(&self, id: &str) -> Option<&str> {
        self.outputs.get(id).map(String::as_str)
    }

    /// Returns the status of a test or a group, or `None` if it is missing. A test has failed if its group failed to
    /// load. If some tests passed without being named, any other test is taken to be one of them.
    pub fn status_of(&self, id: &str) -> Option<TestStatus> {
        if let Some(status) = self.tests.get(id) {
            return Some(*status);
        }
        if let Some(status) = self.members(id).max() {
            return Some(status);
        }
        if self.failed_group_of(id).is_some() {
            return Some(TestStatus::Failed);
        }
        (self.unnamed_passed > 0).then_some(TestStatus::Passed)
    }

    /// Returns the id of the group that the test `id` belongs to, if that group failed before it ran any test.
    pub fn failed_group_of<'a>(&self, id: &'a str) -> Option<&'a str> {
        let mut groups = SEPARATORS.iter().flat_map(|separator| id.match_indices(separator)).map(|(at, _)| &id[..at]);
        groups.find(|group| self.tests.get(*group) == Some(&TestStatus::Failed) && self.members(group).next().is_none())
    }

    fn members(&self, group: &str) -> impl Iterator<Item = TestStatus> {
        SEPARATORS.iter().flat_map(move |separator| {
            let prefix = format!("{group}{separator}");
            let following = self.tests.range(prefix.clone()..);
            following.take_while(move |(id, _)| id.starts_with(&prefix)).map(|(_, status)| *status)
        })
    }

    /// Counts the cases of the parametrised test that `id` is a case of, among those with one of `statuses`. Returns 0
    /// if `id` has no parameters.
    pub fn count_cases(&self, id: &str, statuses: &[TestStatus]) -> usize {
        let Some(at) = id.find(['[', '#']) else { return 0 };
        let prefix = &id[..=at];
        let cases = self.tests.range(prefix.to_owned()..).take_while(|(other, _)| other.starts_with(prefix));
        cases.filter(|(_, status)| statuses.contains(status)).count()
    }
}

/// Returns a test's own name, without its file, its suites and its parameters.
pub fn short_name(id: &str) -> &str {
    if let Some((_, title)) = id.rsplit_once(" > ") {
        return title;
    }
    let without_parameters = id.split('[').next().unwrap_or(id);
    match without_parameters.rsplit_once("::") {
        Some((_, name)) => name.split('/').next().unwrap_or(name),
        None if without_parameters.contains('/') => without_parameters,
        None => without_parameters.rsplit('.').next().unwrap_or(id),
    }
}

#[cfg(test)]
pub mod tests {
    use super::TestStatus::*;
    use super::*;

    /// Builds a report from words such as `+passed`, `-failed` and `~skipped`.
    pub fn report(words: &str) -> TestReport {
        let mut report = TestReport::default();
        for word in words.split_whitespace() {
            let status = match &word[..1] {
                "+" => Passed,
                "-" => Failed,
                _ => Skipped,
            };
            report.add(&word[1..], status, "");
        }
        report
    }

    #[test]
    fn a_group_that_fails_to_load_stands_for_its_tests() {
        assert_eq!(report("-a.py +b.py::one").status_of("a.py::one"), Some(Failed));
        assert_eq!(report("+a.py::one ~a.py::two").status_of("a.py"), Some(Passed));
        assert_eq!(report("+a.pyi::one").status_of("a.py"), None);
    }

    #[test]
    fn tests_with_one_name_all_count_but_a_test_that_two_runners_ran_counts_once() {
        let mut twice = report("+same +same -same");
        assert_eq!(Vec::from_iter(twice.ids()), ["same", "same [2]", "same [3]"]);
        twice.merge(&report("-same"));
        assert_eq!((twice.count(Passed), twice.count(Failed)), (1, 2));
    }

    #[test]
    fn a_short_name_drops_the_file_the_suite_and_the_parameters() {
        for id in ["t/a.py::A::one[1.5]", "t.a.A.one", "a.test.js > suite > one", "x.org/p::one/case", "lib::t::one"] {
            assert_eq!(short_name(id), "one");
        }
    }
}
