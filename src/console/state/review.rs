//! The hunks that the user has marked or commented on in one run's diff. A hunk is identified by its file and its
//! number in that file.

use std::collections::{BTreeMap, BTreeSet};

use crate::console::reading::diff::{DiffLayout, FileDiff};
use crate::domain::path::RelPath;
use crate::domain::review::ChangeSelection;
use crate::domain::text;

const MAX_QUOTE_BYTES: usize = 2000;

#[derive(Default)]
pub struct DiffReview {
    marks: BTreeSet<(RelPath, usize)>,
    comments: BTreeMap<(RelPath, usize), HunkComment>,
}

struct HunkComment {
    text: String,
    /// The text that the hunk had when the comment was made.
    quote: String,
}

/// Returns the key of each hunk of a file. A file with no hunks counts as one.
fn hunk_keys(file: &FileDiff) -> impl Iterator<Item = (RelPath, usize)> + Clone {
    (1..=file.hunks.len().max(1)).map(|hunk| (file.change.path.clone(), hunk))
}

impl DiffReview {
    pub fn mark_count(&self) -> usize {
        self.marks.len()
    }

    pub fn comment_count(&self) -> usize {
        self.comments.len()
    }

    pub fn is_marked(&self, file: &FileDiff, hunk: usize) -> bool {
        self.marks.contains(&(file.change.path.clone(), hunk))
    }

    /// Returns the file's checkbox: `[x]` if all its hunks are marked, `[-]` if some are, and `[ ]` if none is.
    pub fn checkbox(&self, file: &FileDiff) -> &'static str {
        match self.marks.range((file.change.path.clone(), 0)..(file.change.path.clone(), usize::MAX)).count() {
            0 => "[ ]",
            count if count < file.hunks.len() => "[-]",
            _ => "[x]",
        }
    }

    /// Marks or unmarks one hunk, or with `None` every hunk of the file.
    pub fn toggle_mark(&mut self, file: &FileDiff, hunk: Option<usize>) {
        let selected = hunk_keys(file).filter(|(_, number)| hunk.is_none_or(|hunk| hunk == *number));
        if selected.clone().all(|key| self.marks.contains(&key)) {
            for key in selected {
                self.marks.remove(&key);
            }
        } else {
            self.marks.extend(selected);
        }
    }

    pub fn clear_marks(&mut self) {
        self.marks.clear();
    }

    /// Returns the marked part of the change. If no hunk or every hunk is marked, that is the whole change.
    pub fn selection(&self, diff_layout: Option<&DiffLayout>) -> ChangeSelection {
        let is_all = diff_layout.is_some_and(|diff_layout| diff_layout.hunk_positions.len() == self.marks.len());
        let hunks = if is_all { Vec::new() } else { self.marks.iter().cloned().collect() };
        ChangeSelection { paths: Vec::new(), hunks }
    }

    pub fn comment(&self, file: &FileDiff, hunk: usize) -> Option<&str> {
        self.comments.get(&(file.change.path.clone(), hunk)).map(|comment| comment.text.as_str())
    }

    /// Sets the comment on a hunk, or with `None` removes it.
    pub fn set_comment(&mut self, file: &FileDiff, hunk: usize, comment: Option<String>) {
        let key = (file.change.path.clone(), hunk);
        match comment {
            Some(text) => {
                let quote = text::abridge(&file.hunk_text(hunk), MAX_QUOTE_BYTES);
                self.comments.insert(key, HunkComment { text, quote })
            }
            None => self.comments.remove(&key),
        };
    }

    /// Returns the message for a retry: the `general` text, and then each comment below a quote of its hunk.
    pub fn retry_message(&self, general: Option<String>) -> Option<String> {
        let mut paragraphs = Vec::new();
        if let Some(general) = general {
            paragraphs.push(general);
        }
        for ((path, _), HunkComment { text, quote }) in &self.comments {
            paragraphs.push(format!("On this part of your change to {path}:\n```diff\n{quote}\n```\n{text}"));
        }
        if paragraphs.is_empty() { None } else { Some(paragraphs.join("\n\n")) }
    }
}
