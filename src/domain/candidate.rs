//! Best of N. Several sibling tasks, the *candidates* of one *group*, try the same goal from the same base, and at most
//! one of them is applied.

use serde::{Deserialize, Serialize};

use super::run::{Run, RunKey};
use super::task::Task;

/// The most candidates in one group. The runs that compare their tests grow with the square of their number.
pub const MAX_CANDIDATES: usize = 16;

/// A task's place in its group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GroupMembership {
    pub name: String,
    /// The candidate's number, counted from 1.
    pub number: usize,
}

/// A candidate with its latest run.
#[derive(Debug, Clone)]
pub struct Candidate {
    pub task: Task,
    pub run: Option<Run>,
}

/// How one change fared against the tests that another candidate added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CrossTestResult {
    pub tests_of: RunKey,
    /// How many of those tests passed, or `None` if they were not run.
    pub passed: Option<usize>,
}

impl Candidate {
    /// Returns the latest run if it has a change with a verdict, which can be compared with the others.
    pub fn judged_run(&self) -> Option<&Run> {
        let is_judged = |run: &&Run| run.stage().is_some() && run.verdict().is_some() && run.objections().is_empty();
        self.run.as_ref().filter(is_judged)
    }

    /// Returns the ids of the tests that the candidate adds.
    pub fn added_tests(&self) -> &[String] {
        self.judged_run().and_then(|run| run.proof().tests.as_ref()).map_or(&[], |tests| &tests.added)
    }

    /// Returns how many new tests the candidate has to try on the others. Where a report has only counts, and so does not
    /// name them, its tests as a whole count as one.
    pub fn new_test_count(&self) -> usize {
        let tests = self.judged_run().and_then(|run| run.proof().tests.as_ref());
        let has_unnamed = tests.is_some_and(|tests| tests.needs_the_change == Some(true) && tests.fixed.is_empty());
        self.added_tests().len().max(has_unnamed.into())
    }

    /// Returns how many of the tests that `other` adds pass on this candidate, if that is known.
    pub fn passed_tests_of(&self, other: &Self) -> Option<usize> {
        let run = self.judged_run()?;
        let tests_of = other.judged_run()?.key;
        if run.key == tests_of {
            let broken = &run.proof().tests.as_ref()?.broken;
            return Some(self.new_test_count() - self.added_tests().iter().filter(|id| broken.contains(id)).count());
        }
        run.cross_tests().iter().find(|result| result.tests_of == tests_of)?.passed
    }

    /// Returns whether the agent, the checks or a reviewer have yet to end.
    pub fn is_unfinished(&self) -> bool {
        let is_being_reviewed = |run: &Run| run.reviews().iter().any(|review| review.approves.is_none());
        self.task.state.is_active() || self.run.as_ref().is_some_and(is_being_reviewed)
    }
}
