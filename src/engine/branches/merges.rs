//! Decides which of the commits that an agent has merged become parents of the commit that checkrein makes.
//!
//! A parent tells git that its work is in the tree. A later merge of that branch would not bring back what the tree
//! lacks, so the claim is checked first.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::history::{AgentHistory, MergedCommit};
use crate::domain::path::RelPath;
use crate::domain::text;
use crate::error::{Error, Result};
use crate::policy::files::is_reserved;
use crate::workspace::git::history::{CommitEntry, GitHistory, SUBMODULE_MODE};
use crate::workspace::project::Project;

type Entries = BTreeMap<RelPath, CommitEntry>;

#[derive(Default)]
pub struct Merges {
    pub merged: Vec<MergedCommit>,
    /// What those commits change that no change can hold, such as a file that the role hides.
    pub unseen_entries: Vec<(RelPath, Option<CommitEntry>)>,
    /// Whether the tree has none of the work that `parent` has over them, as after a checkout of another branch.
    pub has_left_parent: bool,
}

/// Reviews the agent's merges for a commit of `tree` on top of `parent`.
pub fn review(
    project: &Project,
    history: &GitHistory,
    agent_history: &AgentHistory,
    parent: &str,
    tree: &str,
    is_forced: bool,
) -> Result<Merges> {
    if let Some(operation) = agent_history.unfinished.as_ref().filter(|_| !is_forced) {
        return Err(Error::refused(format!(
            "it stopped in the middle of {operation}, so its files may lack later commits"
        ))
        .hint("retry the task with --fresh, or commit it anyway with --force"));
    }
    let mut merges = Merges::default();
    for merged in agent_history.merged.iter().filter(|merged| !history.is_merged(&merged.id, parent)) {
        let MergedCommit { id, name, is_inherited } = merged;
        if !history.is_on_a_ref(id) {
            if is_forced {
                continue;
            }
            return Err(Error::refused(format!("it merged the commit {id:.10}, which none of your branches has"))
                .hint("run `git fetch` and try again; --force commits the files without that parent"));
        }
        let common = history.merge_base(parent, id).map(|base| history.entries(&base)).transpose()?.unwrap_or_default();
        let [ours, theirs, result] = [history.entries(parent)?, history.entries(id)?, history.entries(tree)?];
        let their_paths = differing_paths(&common, &theirs);
        let mut left_out = Vec::new();
        let mut unseen = Vec::new();
        for &path in their_paths.iter().filter(|path| result.get(**path) == ours.get(**path)) {
            let is_submodule =
                [&common, &theirs].iter().any(|side| side.get(path).is_some_and(|it| it.mode == SUBMODULE_MODE));
            let is_unseen = is_submodule || is_reserved(path) || project.policy.hides(path, false, true);
            if ours.get(path) == common.get(path) && is_unseen {
                unseen.push((path.clone(), theirs.get(path).cloned()));
            } else if ours.get(path) == common.get(path) || (is_unseen && ours.get(path) != theirs.get(path)) {
                left_out.push(path);
            }
        }
        // The later run has taken the whole merge back.
        if *is_inherited && !left_out.is_empty() && left_out.len() + unseen.len() == their_paths.len() {
            continue;
        }
        if !left_out.is_empty() && !is_forced {
            let paths = text::short_list(&left_out);
            return Err(Error::refused(format!(
                "it merged {name}, but the commit would lack what {name} changed in {paths}"
            ))
            .hint("a later merge would not bring that back: retry the task, or commit it anyway with --force"));
        }
        let our_paths = differing_paths(&common, &ours);
        let is_taken_back =
            |path: &&RelPath| result.get(*path) == theirs.get(*path) && theirs.get(*path) != ours.get(*path);
        merges.has_left_parent |= !our_paths.is_empty() && our_paths.iter().all(is_taken_back);
        merges.unseen_entries.extend(unseen);
        merges.merged.push(merged.clone());
    }
    Ok(merges)
}

impl Merges {
    pub fn ids(&self) -> impl Iterator<Item = String> {
        self.merged.iter().map(|merged| merged.id.clone())
    }

    /// Returns the names of the merged commits, if there are any.
    pub fn names(&self) -> Option<String> {
        let names: Vec<_> = self.merged.iter().map(|merged| &merged.name).collect();
        (!names.is_empty()).then(|| text::short_list(&names))
    }
}

fn differing_paths<'a>(one: &'a Entries, other: &'a Entries) -> BTreeSet<&'a RelPath> {
    one.keys().chain(other.keys()).filter(|path| one.get(*path) != other.get(*path)).collect()
}
