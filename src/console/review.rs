//! What the developer has marked and said in one run's diff. A hunk is known by its file and its number there.

use std::collections::{BTreeMap, BTreeSet};

use super::reading::diff::{FileDiff, Sheet};
use crate::domain::path::RelPath;
use crate::domain::review::ChangeSelection;
use crate::domain::text;

const LONGEST_QUOTE: usize = 2000;

#[derive(Default)]
pub struct Review {
    marks: BTreeSet<(RelPath, usize)>,
    /// Each with the hunk as it was then.
    comments: BTreeMap<(RelPath, usize), (String, String)>,
}

fn hunks(file: &FileDiff) -> impl Iterator<Item = (RelPath, usize)> + Clone {
    (1..=file.hunks.len().max(1)).map(|hunk| (file.change.path.clone(), hunk))
}

impl Review {
    pub fn marks(&self) -> usize {
        self.marks.len()
    }

    pub fn comments(&self) -> usize {
        self.comments.len()
    }

    pub fn is_marked(&self, file: &FileDiff, hunk: usize) -> bool {
        self.marks.contains(&(file.change.path.clone(), hunk))
    }

    /// `[x]`, `[-]` for some of its hunks, or `[ ]`.
    pub fn sign(&self, file: &FileDiff) -> &'static str {
        match self.marks.range((file.change.path.clone(), 0)..(file.change.path.clone(), usize::MAX)).count() {
            0 => "[ ]",
            count if count < file.hunks.len() => "[-]",
            _ => "[x]",
        }
    }

    /// With no hunk, all of the file's.
    pub fn toggle(&mut self, file: &FileDiff, hunk: Option<usize>) {
        let meant = hunks(file).filter(|(_, number)| hunk.is_none_or(|hunk| hunk == *number));
        match meant.clone().all(|it| self.marks.contains(&it)) {
            true => meant.for_each(|it| _ = self.marks.remove(&it)),
            false => self.marks.extend(meant),
        }
    }

    pub fn clear_marks(&mut self) {
        self.marks.clear();
    }

    /// With no marks, or with all, it is the whole change.
    pub fn part(&self, sheet: Option<&Sheet>) -> ChangeSelection {
        let is_all = sheet.is_some_and(|sheet| sheet.stops.len() == self.marks.len());
        ChangeSelection { paths: Vec::new(), hunks: self.marks.iter().filter(|_| !is_all).cloned().collect() }
    }

    pub fn comment(&self, file: &FileDiff, hunk: usize) -> Option<&str> {
        self.comments.get(&(file.change.path.clone(), hunk)).map(|(words, _)| words.as_str())
    }

    /// No words take it away.
    pub fn set_comment(&mut self, file: &FileDiff, hunk: usize, words: Option<String>) {
        let key = (file.change.path.clone(), hunk);
        self.comments.remove(&key);
        self.comments.extend(words.map(|words| (key, (words, text::abridge(&file.quote(hunk), LONGEST_QUOTE)))));
    }

    /// `general`, and then each comment below its hunk.
    pub fn message(&self, general: Option<String>) -> Option<String> {
        let each = self.comments.iter().map(|((path, _), (words, quote))| {
            format!("On this part of your change to {path}:\n```diff\n{quote}\n```\n{words}")
        });
        general.into_iter().chain(each).reduce(|all, next| format!("{all}\n\n{next}"))
    }
}
