//! Marks hunks and comments on them in the diff of a run. A hunk is identified by its file and its number in that file.

use super::{ConsoleState, Effect};
use crate::console::commands::EngineCommand;
use crate::console::reading::diff::{DiffLayout, FileDiff};
use crate::domain::path::RelPath;
use crate::domain::review::{ChangeSelection, DraftReview, HunkComment};
use crate::domain::run::{Run, RunKey};
use crate::domain::text;

const MAX_QUOTE_BYTES: usize = 2000;

/// Returns the key of each hunk of a file. A file with no hunks counts as one.
fn hunk_keys(file: &FileDiff) -> impl Iterator<Item = (RelPath, usize)> + Clone {
    (1..=file.hunks.len().max(1)).map(|hunk| (file.change.path.clone(), hunk))
}

impl ConsoleState {
    /// Returns the marks and comments on the selected run.
    pub fn review(&self) -> Option<&DraftReview> {
        Some(self.review_of(self.run()?))
    }

    pub fn review_of<'a>(&'a self, run: &'a Run) -> &'a DraftReview {
        self.unsaved_reviews.get(&run.key).unwrap_or(run.draft_review())
    }

    /// Changes the marks or comments on a run, and returns the effect that stores them.
    pub fn edit_review(&mut self, key: RunKey, edit: impl FnOnce(&mut DraftReview)) -> Option<Effect> {
        let run = self.board.tasks.iter().flat_map(|status| &status.runs).find(|run| run.key == key)?;
        let mut review = self.review_of(run).clone();
        edit(&mut review);
        self.unsaved_reviews.insert(key, review.clone());
        Some(Effect::Command(Box::new(EngineCommand::SaveReview(key, review))))
    }
}

impl DraftReview {
    pub fn is_hunk_marked(&self, file: &FileDiff, hunk: usize) -> bool {
        self.marked_hunks.contains(&(file.change.path.clone(), hunk))
    }

    /// Returns the file's checkbox: `[x]` if all its hunks are marked, `[-]` if some are, and `[ ]` if none is.
    pub fn checkbox(&self, file: &FileDiff) -> &'static str {
        match self.marked_hunks.range((file.change.path.clone(), 0)..(file.change.path.clone(), usize::MAX)).count() {
            0 => "[ ]",
            count if count < file.hunks.len() => "[-]",
            _ => "[x]",
        }
    }

    /// Marks or unmarks one hunk, or with `None` every hunk of the file.
    pub fn toggle_mark(&mut self, file: &FileDiff, hunk: Option<usize>) {
        let selected = hunk_keys(file).filter(|(_, number)| hunk.is_none_or(|hunk| hunk == *number));
        if selected.clone().all(|key| self.marked_hunks.contains(&key)) {
            for key in selected {
                self.marked_hunks.remove(&key);
            }
        } else {
            self.marked_hunks.extend(selected);
        }
    }

    /// Returns the marked part of the change. If no hunk or every hunk is marked, that is the whole change.
    pub fn selection(&self, diff_layout: Option<&DiffLayout>) -> ChangeSelection {
        let is_all = diff_layout.is_some_and(|diff_layout| diff_layout.hunk_positions.len() == self.marked_hunks.len());
        let hunks = if is_all { Vec::new() } else { self.marked_hunks.iter().cloned().collect() };
        ChangeSelection { paths: Vec::new(), hunks }
    }

    pub fn comment(&self, file: &FileDiff, hunk: usize) -> Option<&str> {
        let found = self.comments.iter().find(|comment| comment.path == file.change.path && comment.hunk == hunk);
        found.map(|comment| comment.text.as_str())
    }

    /// Sets the comment on a hunk, or with `None` removes it.
    pub fn set_comment(&mut self, file: &FileDiff, hunk: usize, comment: Option<String>) {
        let path = file.change.path.clone();
        self.comments.retain(|comment| comment.path != path || comment.hunk != hunk);
        if let Some(text) = comment {
            let quote = text::abridge(&file.hunk_text(hunk), MAX_QUOTE_BYTES);
            self.comments.push(HunkComment { path, hunk, text, quote });
            self.comments.sort_by(|a, b| (&a.path, a.hunk).cmp(&(&b.path, b.hunk)));
        }
    }
}
