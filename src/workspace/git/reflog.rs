//! What the log of HEAD says about a run. Inside a sandbox that log holds the run's own entries alone.

use std::collections::{HashMap, HashSet};

use crate::domain::text;

/// The messages in the text of `.git/logs/HEAD`, oldest first. That has only their subjects, and `last` is all of one.
pub fn commit_messages(log: &str, last: &str) -> Vec<String> {
    let mut messages = Vec::new();
    for (action, subject) in log.lines().filter_map(|line| line.split_once('\t')?.1.split_once(": ")).take(10_000) {
        if action == "commit (amend)" {
            messages.pop();
        }
        messages.extend((action.starts_with("commit") && messages.len() < 1000).then(|| subject.to_owned()));
    }
    let lines = last.lines().take_while(|line| !line.contains("- >8 -")).filter(|line| !line.starts_with('#'));
    let whole = lines.collect::<Vec<_>>().join("\n");
    if let Some(message) = messages.last_mut().filter(|subject| whole.lines().next() == Some(subject)) {
        *message = text::shorten(whole.trim(), 16_000);
    }
    messages
}

/// Whether the run made a commit and then moved HEAD away from it, without bringing it back in.
pub fn has_left_commits(log: &str) -> bool {
    let (mut parents, mut made, mut head) = (HashMap::new(), HashSet::new(), "");
    for (ids, action) in log.lines().filter_map(|line| line.split_once('\t')) {
        let mut ids = ids.split(' ');
        let (Some(old), Some(new)) = (ids.next(), ids.next()) else { continue };
        if action.starts_with("commit") {
            parents.insert(new, old);
            made.insert(new);
        } else if !action.starts_with("checkout") && !action.starts_with("reset") {
            // A merge, a rebase or a cherry-pick does not say which commits it took, so it is taken to have all of them.
            made.clear();
        }
        head = new;
    }
    while made.remove(head) {
        head = parents.get(head).copied().unwrap_or_default();
    }
    !made.is_empty()
}
