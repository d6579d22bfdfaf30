//! Records the submodules that a run has changed as gitlinks, which are a commit's references to their commits.

use super::tree::TreeBuilder;
use crate::domain::change::Change;
use crate::domain::change::FileOp;
use crate::domain::history::{AgentHistory, SubmoduleChange};
use crate::domain::path::RelPath;
use crate::domain::role::Decision;
use crate::domain::text;
use crate::engine::approvals::grants::Grants;
use crate::error::{Error, Result};
use crate::workspace::base::Base;
use crate::workspace::git::history::{CommitEntry, SUBMODULE_MODE};

/// Returns the gitlinks that a commit on `parent` gets along with `layers`. Fails if the layers change a repository
/// inside the project in a way that no gitlink can stand for.
pub(super) fn entries(
    builder: &TreeBuilder<'_>,
    files: &Base,
    parent: &str,
    layers: &[Change],
) -> Result<Vec<(RelPath, Option<CommitEntry>)>> {
    let TreeBuilder { job, run, history, agent_history, made_on } = *builder;
    let in_parent = history.entries(parent)?;
    let is_submodule = |directory| {
        in_parent.get(&directory).is_some_and(|entry| entry.mode == SUBMODULE_MODE) || files.is_repository(&directory)
    };
    let is_in_changed = |path: &RelPath| agent_history.submodules.iter().any(|submodule| submodule.contains(path));
    let paths = layers.iter().flat_map(|change| &change.files).map(|file| &file.path);
    let nested: Vec<_> = paths.filter(|path| path.directories().any(is_submodule) && !is_in_changed(path)).collect();
    if !nested.is_empty() {
        return Err(Error::refused(format!("{} is in a repository of its own", text::short_list(&nested)))
            .hint("name the other paths, or apply it to the working tree"));
    }
    if agent_history.submodules.is_empty() {
        return Ok(Vec::new());
    }

    let before = history.entries(made_on)?;
    let grants = Grants::load(job)?;
    let whole = job.store.change(job.key)?;
    // A selection may have left a submodule's files out.
    let is_selected =
        |it: &&SubmoduleChange| !it.is_touched_by(&whole) || layers.iter().any(|layer| it.is_touched_by(layer));
    let mut entries = Vec::new();
    for SubmoduleChange { path, new, problem, .. } in agent_history.submodules.iter().filter(is_selected) {
        let entry = new.clone().map(|id| CommitEntry { mode: SUBMODULE_MODE, id });
        let ruling = grants.file(path, if new.is_some() { FileOp::Write } else { FileOp::Delete });
        let has_moved = in_parent.get(path) != before.get(path) && in_parent.get(path) != entry.as_ref();
        let objection = problem
            .clone()
            .or((ruling.decision == Decision::Deny).then(|| format!("that is against {}", ruling.rule)))
            .or(has_moved.then(|| "the branch has moved it too".into()));
        if let Some(objection) = objection.filter(|_| !run.is_forced()) {
            return Err(Error::refused(format!("the submodule {path} cannot be committed: {objection}"))
                .hint("nothing was committed: retry the task, or record that commit anyway with --force"));
        }
        entries.push((path.clone(), entry));
    }
    Ok(entries)
}

/// Refuses to write a new submodule to the working tree, where it would become plain files.
pub fn require_none_added(history: &AgentHistory, change: &Change) -> Result<()> {
    match history.submodules.iter().find(|submodule| submodule.old.is_none() && submodule.is_touched_by(change)) {
        Some(submodule) => {
            Err(Error::refused(format!("{} is a new submodule, and would become plain files", submodule.path))
                .hint("commit it with `checkrein apply --branch NAME`, or write the files anyway with --force"))
        }
        None => Ok(()),
    }
}
