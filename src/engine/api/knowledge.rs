//! Queries about many finished runs at once, and about what has been learnt from them.

use std::collections::HashMap;
use std::collections::HashSet;
use std::path::Path;

use crate::config::notes::ProjectNote;
use crate::domain::stats::Stats;
use crate::domain::task::TaskKey;
use crate::engine::lessons::{self, notes};
use crate::engine::tasks::{stats, trial};
use crate::engine::{Engine, GroupedStats, HistoryEntry, LessonStatus};
use crate::error::Result;

impl Engine {
    /// Returns up to `limit` finished runs that match all of `words`, latest first.
    pub fn search_history(&self, words: &[&str], limit: usize) -> Result<Vec<HistoryEntry>> {
        self.store.history(words, limit)
    }

    /// Returns the tasks with a run that the history's search finds `word` in, even if that run has not finished.
    pub fn tasks_with_word(&self, word: &str) -> Result<HashSet<TaskKey>> {
        self.store.tasks_with_word(word)
    }

    /// Adds up the finished runs of one project, or of all.
    pub fn stats(&self, project: Option<&Path>) -> Result<GroupedStats> {
        stats::stats(self, project)
    }

    /// Adds up the results of the tasks that one `checkrein trial` has queued.
    pub fn trial_stats(&self, tasks: &[TaskKey]) -> Result<Stats> {
        trial::stats(&self.store, tasks)
    }

    /// Returns how often each rule of a role has decided something in the project's latest runs.
    pub fn rule_counts(&self, project: &Path) -> Result<HashMap<String, u32>> {
        self.store.rule_counts(project)
    }

    /// Returns the lessons of one project, or of all.
    pub fn lessons(&self, project: Option<&Path>) -> Result<Vec<LessonStatus>> {
        lessons::list(&self.paths, &self.store, project)
    }

    /// Removes one of a project's notes and returns it. `number` counts from 1.
    pub fn forget_note(&self, project: &Path, number: usize) -> Result<ProjectNote> {
        notes::forget(self, project, number)
    }
}
