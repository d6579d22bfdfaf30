//! Reads what a run did with git, from the `.git` that its sandbox wrote.

use std::io::{self, Read};
use std::path::Path;

use super::submodules;
use crate::domain::change::Change;
use crate::domain::history::{AgentHistory, MergedCommit};
use crate::domain::path::RelPath;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::blobs::BlobStore;
use crate::workspace::git::history::GitHistory;
use crate::workspace::git::quarantine::Quarantine;
use crate::workspace::git::{operation, reflog};
use crate::workspace::project::Project;
use crate::workspace::sync::git::SYNC_MESSAGE;
use crate::workspace::tree::{EntryKind, FileTree};

const MAX_COMMITS: usize = 1000;
const MAX_MERGED_COMMITS: usize = 32;
/// The most refs or logs that are read in one directory of `.git`, and the most bytes of each.
const MAX_FILES: usize = 10_000;
const MAX_FILE_BYTES: u64 = 8 << 20;

/// The inputs for reading one run's history.
pub struct HistoryReader<'a> {
    pub project: &'a Project,
    pub base: &'a Base,
    /// The layer that holds what the sandbox has written.
    pub upper: &'a FileTree,
    /// The commit that was checked out when the run began.
    pub start: &'a str,
    /// All that the run has changed.
    pub change: &'a Change,
    pub blobs: &'a BlobStore,
    pub temp_dir: &'a Path,
}

impl HistoryReader<'_> {
    /// Returns the history, and a note about each part of it that cannot be carried over. Only a full disk is an error.
    pub fn read(&self) -> Result<(AgentHistory, Vec<String>)> {
        let mut history = AgentHistory::default();
        let mut notes = Vec::new();
        let results = [
            ("its commits and merges", self.read_commits(&mut history, &mut notes)),
            ("its submodules", submodules::read(self).map(|submodules| history.submodules = submodules)),
        ];
        for (what, result) in results {
            match result {
                Err(error) if error.is_disk_full => return Err(error),
                Err(error) => notes.push(format!("{what} are not carried over: {}", error.one_line())),
                Ok(()) => {}
            }
        }
        for submodule in &history.submodules {
            let note = |problem| format!("the submodule {} is not carried over: {problem}", submodule.path);
            notes.extend(submodule.problem.as_ref().map(note));
        }
        Ok((history, notes))
    }

    /// Returns a quarantine with the objects that the sandbox has written to `git_dir`.
    pub(super) fn quarantine(&self, git_dir: &RelPath) -> Result<Quarantine> {
        let history = GitHistory::open(&self.project.root, &self.project.submitter)?.with_cancel(&self.project.cancel);
        let borrowed = if git_dir.as_bytes() == b".git" { &[] } else { self.base.object_stores() };
        let quarantine = Quarantine::new(&history, borrowed, self.temp_dir)?;
        quarantine.admit_written(self.upper, git_dir)?;
        Ok(quarantine)
    }

    /// Returns the text of a file if the sandbox has written it, and it differs from the base's.
    pub(super) fn written_text(&self, path: &RelPath) -> Result<Option<String>> {
        let read = || {
            if self.upper.metadata(path)?.is_none_or(|file| file.kind != EntryKind::File) {
                return io::Result::Ok(None);
            }
            let mut bytes = Vec::new();
            if self.upper.open_file(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            let text = String::from_utf8_lossy(&bytes).into_owned();
            Ok((self.base.read_text(path).as_ref() != Some(&text)).then_some(text))
        };
        read().cannot(format_args!("read {path}"))
    }

    fn read_commits(&self, history: &mut AgentHistory, notes: &mut Vec<String>) -> Result<()> {
        let dot_git = RelPath::new(".git");
        if self.written_text(&dot_git.join("reftable/tables.list"))?.is_some() {
            return Err(Error::refused("the repository keeps its refs in a reftable"));
        }
        let unfinished = self.unfinished_operation(|marker| marker != "MERGE_HEAD")?;
        history.unfinished = self.unfinished_operation(operation::has_several_steps)?.map(String::from);
        notes.extend(unfinished.map(|name| format!("it left {name} in progress, which is not carried over")));
        let log = self.written_text(&dot_git.join("logs/HEAD"))?.unwrap_or_default();
        let head = reflog::entries(&log).next_back().map_or(self.start, |entry| entry.new);
        // A merge whose conflicts the agent has resolved counts, whether or not it has committed that.
        let merging = self.written_text(&dot_git.join("MERGE_HEAD"))?.unwrap_or_default();
        let heads: Vec<_> =
            [head].into_iter().chain(ids_in(&merging)).take(MAX_MERGED_COMMITS).map(String::from).collect();
        let mut left_behind = self.written_files(&dot_git.join("refs/tags"))?;
        let mut branches = self.written_files(&dot_git.join("refs/heads"))?;
        branches.retain(|(_, id)| ![head, self.start].contains(&id.trim()));
        // A sync writes the branch that the user is on, and the user has that commit already.
        let synced: Vec<_> = reflog::entries(&log).filter(|entry| entry.action == SYNC_MESSAGE).collect();
        branches.retain(|(_, id)| !synced.iter().any(|entry| entry.new == id.trim()));

        if heads != [self.start] || !branches.is_empty() {
            let quarantine = self.quarantine(&dot_git)?;
            let is_in_head = |id: &str| reflog::is_object_id(id) && quarantine.history.is_merged(id, head);
            left_behind.extend(branches.into_iter().take(MAX_MERGED_COMMITS).filter(|(_, id)| !is_in_head(id.trim())));
            if !is_in_head(self.start) {
                notes.push(format!("it rewrote or left the commit {:.10}, which it began on", self.start));
            }
            self.read_graph(&quarantine, &heads, unfinished.is_none(), history)?;
        }
        if !left_behind.is_empty() {
            let names: Vec<_> = left_behind.iter().map(|(path, _)| path.to_string().replacen(".git/", "", 1)).collect();
            notes.push(format!("what it wrote to {} is not carried over", text::short_list(&names)));
        }
        Ok(())
    }

    /// Finds the commits that the agent has merged, and with `packs_own` also stores its own.
    fn read_graph(
        &self,
        quarantine: &Quarantine,
        heads: &[String],
        packs_own: bool,
        history: &mut AgentHistory,
    ) -> Result<()> {
        let graph = &quarantine.history;
        if let Some(missing) = heads.iter().find(|head| graph.resolve_commit(head).as_ref() != Some(head)) {
            return Err(Error::refused(format!("the commit {missing:.10} is missing")));
        }
        let known = [vec![self.start.to_owned()], self.fetched_commits()?].concat();
        let all = graph.new_commits(heads, &known)?;
        if all.commits.len() > MAX_COMMITS || all.built_on.len() > MAX_MERGED_COMMITS {
            return Err(Error::refused(format!(
                "there are more than {MAX_COMMITS} commits or {MAX_MERGED_COMMITS} merges"
            )));
        }
        // A merge that the user had begun is their own uncommitted work.
        let users_merge = self.base.read_text(&RelPath::new(".git/MERGE_HEAD")).unwrap_or_default();
        for id in graph.independent(&all.built_on)? {
            if !graph.is_merged(&id, self.start) && !ids_in(&users_merge).any(|other| other == id) {
                history.merged.push(MergedCommit { name: graph.name_of(&id), id, is_inherited: false });
            }
        }
        let own = if heads.len() == 1 { all } else { graph.new_commits(&heads[..1], &known)? };
        if let Some(head) = own.commits.last().filter(|_| packs_own) {
            let pack = quarantine.pack(head, &own.built_on)?;
            history.pack = Some(self.blobs.put(pack).cannot("store the agent's commits")?);
            history.commits = own.commits;
        }
        Ok(())
    }

    /// Returns the name of an operation that the run has begun and not finished, among those whose marker `counts`.
    fn unfinished_operation(&self, counts: fn(&str) -> bool) -> Result<Option<&'static str>> {
        for (marker, name) in operation::MARKERS.into_iter().filter(|(marker, _)| counts(marker)) {
            let metadata = self.upper.metadata(&RelPath::new(".git").join(marker)).cannot("read the sandbox's .git")?;
            if metadata.is_some_and(|metadata| metadata.kind != EntryKind::Whiteout) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// Returns the commits that the agent has fetched, which are not its own although the user may lack them.
    fn fetched_commits(&self) -> Result<Vec<String>> {
        let last_fetch = self.written_text(&RelPath::new(".git/FETCH_HEAD"))?.unwrap_or_default();
        let mut ids: Vec<_> = ids_in(&last_fetch).map(String::from).collect();
        for (_, log) in self.written_files(&RelPath::new(".git/logs/refs/remotes"))? {
            let fetches = reflog::entries(&log).filter(|entry| !entry.action.contains("by push"));
            ids.extend(fetches.map(|entry| entry.new.to_owned()));
        }
        Ok(ids)
    }

    /// Returns each file below `directory` that the sandbox has written, with its text.
    fn written_files(&self, directory: &RelPath) -> Result<Vec<(RelPath, String)>> {
        let mut files = Vec::new();
        let mut pending = vec![directory.clone()];
        while let Some(path) = pending.pop().filter(|_| files.len() < MAX_FILES) {
            match self.upper.metadata(&path).cannot(format_args!("read {path}"))?.map(|metadata| metadata.kind) {
                Some(EntryKind::Directory) => {
                    let entries = self.upper.names(&path).cannot(format_args!("read {path}"))?;
                    pending.extend(entries.into_iter().map(|(path, _)| path));
                }
                _ => files.extend(self.written_text(&path)?.map(|text| (path, text))),
            }
        }
        files.sort();
        Ok(files)
    }
}

/// Returns the id at the start of each line.
fn ids_in(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.split_whitespace().next()).filter(|id| reflog::is_object_id(id))
}
