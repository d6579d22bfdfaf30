//! What an agent did with git that its files do not show: its commits, its merges and its submodules.

use serde::{Deserialize, Serialize};

use super::change::{Change, Digest};
use super::path::RelPath;
use super::review::{ChangeFlag, FlagKind};
use super::text;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentHistory {
    /// The agent's own commits that lead to its final HEAD, oldest first. The last one is that HEAD.
    pub commits: Vec<String>,
    /// The blob that holds a git pack of those commits.
    pub pack: Option<Digest>,
    pub merged: Vec<MergedCommit>,
    pub submodules: Vec<SubmoduleChange>,
    /// A git operation of several steps that the agent stopped part way, such as "a rebase". The files then lack the
    /// commits that were still to come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<String>,
}

/// A commit that the agent did not make, and whose work it has merged or built on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MergedCommit {
    pub id: String,
    /// The name of a branch that has the commit, or else the start of its id.
    pub name: String,
    /// Whether an earlier run merged it, whose change this run took over.
    pub is_inherited: bool,
}

/// A submodule that the agent added, removed, or pointed at another commit. A renamed one is removed and added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SubmoduleChange {
    pub path: RelPath,
    pub old: Option<String>,
    pub new: Option<String>,
    /// Why a commit cannot record it, if it cannot.
    pub problem: Option<String>,
}

impl AgentHistory {
    /// Adds what the history of an `earlier` run says about the `carried` change, which this run began with. `change` is
    /// this run's own result.
    pub fn inherit(&mut self, earlier: &Self, carried: &Change, change: &Change) {
        if carried.files.is_empty() {
            return;
        }
        self.unfinished = self.unfinished.take().or(earlier.unfinished.clone());
        for merged in &earlier.merged {
            if self.merged.iter().all(|own| own.id != merged.id) {
                self.merged.push(MergedCommit { is_inherited: true, ..merged.clone() });
            }
        }
        let edits = change.since(carried);
        for submodule in &earlier.submodules {
            if submodule.is_touched_by(change) && self.submodules.iter().all(|own| own.path != submodule.path) {
                let problem = submodule.is_touched_by(&edits).then(|| "a later run has edited its files".into());
                self.submodules
                    .push(SubmoduleChange { problem: submodule.problem.clone().or(problem), ..submodule.clone() });
            }
        }
    }

    /// Returns a flag for what a diff of files does not show: an unfinished operation, and the commit of each submodule.
    pub fn flags(&self) -> impl Iterator<Item = ChangeFlag> {
        let unfinished = self.unfinished.iter().map(|operation| ChangeFlag {
            path: String::new(),
            kind: FlagKind::Risky,
            reason: format!("it stopped in the middle of {operation}, so its files may lack later commits"),
            blocks_auto_apply: true,
        });
        unfinished.chain(self.submodules.iter().map(|submodule| ChangeFlag {
            path: submodule.path.to_string(),
            kind: FlagKind::Risky,
            reason: match (&submodule.old, &submodule.new) {
                (_, None) => "is a submodule, and is removed".into(),
                (None, Some(new)) => format!("is a new submodule, at the commit {new:.10}"),
                (Some(old), Some(new)) => format!("is a submodule, and moves from {old:.10} to {new:.10}"),
            },
            blocks_auto_apply: true,
        }))
    }

    /// Returns whether git may have written conflict markers for the agent to resolve.
    pub fn has_merged(&self) -> bool {
        !self.merged.is_empty() || self.unfinished.is_some()
    }

    /// Says whose work the change holds besides the agent's, if anybody's.
    pub fn describe_merges(&self) -> Option<String> {
        let names: Vec<_> = self.merged.iter().map(|merged| &merged.name).collect();
        (!names.is_empty()).then(|| {
            format!(
                "its change holds the work of {}; only `apply --branch` and `land --commit` record that as a merge",
                text::short_list(&names)
            )
        })
    }
}

impl SubmoduleChange {
    /// Returns whether `path` is one of the submodule's files.
    pub fn contains(&self, path: &RelPath) -> bool {
        *path != self.path && path.is_within(&self.path)
    }

    pub fn is_touched_by(&self, change: &Change) -> bool {
        change.files.iter().any(|file| self.contains(&file.path))
    }
}
