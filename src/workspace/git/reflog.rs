//! Reads what a run did from the reflog of HEAD. Inside a sandbox, that log holds only the run's own entries.

use std::collections::{HashMap, HashSet};

use crate::domain::text;

/// Returns the messages of the commits in `log`, which is the text of `.git/logs/HEAD`, oldest first. The reflog has
/// only their subjects, so the last message is completed from the text of the file `COMMIT_EDITMSG`.
pub fn commit_messages(log: &str, commit_editmsg: &str) -> Vec<String> {
    let mut messages = Vec::new();
    for (action, subject) in log.lines().filter_map(|line| line.split_once('\t')?.1.split_once(": ")).take(10_000) {
        if action == "commit (amend)" {
            messages.pop();
        }
        if action.starts_with("commit") && messages.len() < 1000 {
            messages.push(subject.to_owned());
        }
    }
    // git ignores comments, and everything after the scissors line.
    let lines =
        commit_editmsg.lines().take_while(|line| !line.contains("- >8 -")).filter(|line| !line.starts_with('#'));
    let whole = lines.collect::<Vec<_>>().join("\n");
    if let Some(message) = messages.last_mut().filter(|subject| whole.lines().next() == Some(subject)) {
        *message = text::shorten(whole.trim(), 16_000);
    }
    messages
}

/// One line of a reflog.
pub struct ReflogEntry<'a> {
    pub old: &'a str,
    pub new: &'a str,
    pub action: &'a str,
}

/// Returns the entries of `log`, oldest first. A sandbox writes the log, so a line without two ids is skipped.
pub fn entries(log: &str) -> impl DoubleEndedIterator<Item = ReflogEntry<'_>> {
    log.lines().filter_map(|line| {
        let (ids, action) = line.split_once('\t').unwrap_or((line, ""));
        let mut ids = ids.split(' ').take(2).filter(|id| is_object_id(id));
        Some(ReflogEntry { old: ids.next()?, new: ids.next()?, action })
    })
}

pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl ReflogEntry<'_> {
    /// Returns whether the entry's new commit was made by its action, and did not exist before.
    pub fn is_new_commit(&self) -> bool {
        ["commit", "cherry-pick", "revert", "am"].iter().any(|action| self.action.starts_with(action))
            || ["Merge made", "(pick)", "(continue)"].iter().any(|words| self.action.contains(words))
    }
}

/// Returns whether the run made a commit and then moved HEAD away from it, without merging it back in.
pub fn has_abandoned_commits(log: &str) -> bool {
    let mut parents = HashMap::new();
    let mut made = HashSet::new();
    let mut head = "";
    for ReflogEntry { old, new, action } in entries(log) {
        if action.starts_with("commit") {
            parents.insert(new, old);
            made.insert(new);
        } else if !action.starts_with("checkout") && !action.starts_with("reset") {
            // A merge, a rebase or a cherry-pick does not say which commits it took, so it is assumed to have taken
            // them all.
            made.clear();
        }
        head = new;
    }
    while made.remove(head) {
        head = parents.get(head).copied().unwrap_or_default();
    }
    !made.is_empty()
}
