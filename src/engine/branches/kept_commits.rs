//! Keeps the agent's own commits on a branch. The verdict has seen only their final tree, so each is reviewed first.

use std::collections::BTreeMap;
use std::fs::File;

use crate::domain::change::FileOp;
use crate::domain::history::AgentHistory;
use crate::domain::role::Decision;
use crate::domain::text;
use crate::engine::approvals::grants::Grants;
use crate::engine::runner::job::Job;
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::memory_file;
use crate::policy::risks;
use crate::secrets;
use crate::workspace::git::commits::CommitWriter;
use crate::workspace::git::graph::ChangedEntry;
use crate::workspace::git::history::GitHistory;
use crate::workspace::git::quarantine::Quarantine;

/// The most changed files in all of the commits together.
const MAX_ENTRIES: usize = 20_000;

/// The agent's commits, which are not in the user's repository yet.
pub(super) struct KeptCommits<'a> {
    commits: &'a [String],
    pub head: &'a String,
    pub quarantine: Quarantine,
    pack: Vec<u8>,
}

impl<'a> KeptCommits<'a> {
    /// Reads the commits, and has git check that they are well formed. Returns `None` if there are none.
    pub fn open(job: &Job, history: &GitHistory, agent_history: &'a AgentHistory) -> Result<Option<Self>> {
        let Some((head, pack)) = agent_history.commits.last().zip(agent_history.pack) else { return Ok(None) };
        let kept = Self {
            commits: &agent_history.commits,
            head,
            quarantine: Quarantine::new(history, &[], &job.paths.workspace(job.key))?,
            pack: job.blobs.get(pack).cannot("read the agent's commits")?,
        };
        kept.quarantine.admit_pack(kept.pack_file()?)?;
        kept.quarantine.check_pack(kept.pack_file()?)?;
        Ok(Some(kept))
    }

    /// Fails unless the last commit has exactly the files of `tree`.
    pub fn require_tree(&self, tree: &str) -> Result<()> {
        let graph = &self.quarantine.history;
        if graph.tree(self.head).as_deref() == Some(tree) {
            return Ok(());
        }
        let [committed, verified] = [graph.entries(self.head)?, graph.entries(tree)?];
        let mut paths: Vec<_> = committed.keys().chain(verified.keys()).collect();
        paths.retain(|path| committed.get(*path) != verified.get(*path));
        paths.sort();
        paths.dedup();
        Err(Error::refused(format!(
            "the last of them differs from the verified change in {}",
            text::short_list(&paths)
        )))
    }

    /// Fails if a commit holds a secret, or changes a file that the role does not let the agent change.
    pub fn review(&self, job: &Job) -> Result<()> {
        let graph = &self.quarantine.history;
        let grants = Grants::load(job)?;
        let run = job.run()?;
        let mut entry_count = 0;
        for commit in self.commits {
            let objection = |what: String| Err(Error::refused(format!("the commit {commit:.10} {what}")));
            let raw = graph.read_object("commit", commit)?;
            if !secrets::masker().find(&raw).is_empty() {
                return objection("seems to have a secret in its message".into());
            }
            if String::from_utf8_lossy(&raw).chars().any(|it| it.is_control() && !it.is_ascii_whitespace()) {
                return objection("has a control character in its message".into());
            }
            let entries = graph.changed_entries(commit)?;
            entry_count += entries.len();
            if entry_count > MAX_ENTRIES {
                return Err(Error::refused(format!("they change more than {MAX_ENTRIES} files")));
            }
            for ChangedEntry { path, old, new } in entries {
                let ruling = grants.file(&path, if new.is_some() { FileOp::Write } else { FileOp::Delete });
                let is_approved = run.observed.approved_paths.iter().any(|(_, approved)| *approved == path);
                if ruling.decision == Decision::Deny || (ruling.decision == Decision::Ask && !is_approved) {
                    return objection(format!("changes {path}, against {}", ruling.rule));
                }
                if new.is_none() {
                    continue;
                }
                let contents = [graph.content_of(old.as_ref())?, graph.content_of(new.as_ref())?];
                let flags = risks::secret_flags(&path, old.is_none(), &contents[0], &contents[1], &secrets::masker());
                if let Some(flag) = flags.first() {
                    return objection(format!("has {path}, which {}", flag.reason));
                }
            }
        }
        Ok(())
    }

    /// Returns the message of each commit.
    pub fn messages(&self) -> Result<Vec<String>> {
        let message = |commit: &String| {
            let raw = self.quarantine.history.read_object("commit", commit)?;
            Ok(String::from_utf8_lossy(&raw).split_once("\n\n").map(|(_, message)| message.into()).unwrap_or_default())
        };
        self.commits.iter().map(message).collect()
    }

    /// Adds the commits to the user's repository, and returns the last. If commits are to be signed, signed copies take
    /// their place. `copies` has those that were made before, and gets the new ones.
    pub fn import(
        &self,
        history: &GitHistory,
        writer: &mut CommitWriter<'_>,
        copies: &mut BTreeMap<String, String>,
    ) -> Result<String> {
        history.import_pack(self.pack_file()?)?;
        for commit in self.commits {
            if writer.wants_signature() && !copies.contains_key(commit) {
                copies.insert(commit.clone(), writer.write_copy(commit, copies)?);
            }
        }
        Ok(copies.get(self.head).unwrap_or(self.head).clone())
    }

    fn pack_file(&self) -> Result<File> {
        memory_file(&self.pack).cannot("read the agent's commits")
    }
}
