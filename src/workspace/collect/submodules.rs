//! Finds the submodules that a run has added, removed or moved, and makes sure that their files are those of their
//! commits. The checks see only the files, and a branch gets only the commit.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;

use super::history::HistoryReader;
use crate::domain::history::SubmoduleChange;
use crate::domain::path::{RelPath, normalize};
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::git::history::{self, SUBMODULE_MODE};
use crate::workspace::git::{index, reflog};
use crate::workspace::tree::{EntryKind, FileTree};

const MAX_SUBMODULES: usize = 1000;

/// The commit of each submodule, by its path.
type Gitlinks = BTreeMap<RelPath, String>;

pub(super) fn read(reader: &HistoryReader<'_>) -> Result<Vec<SubmoduleChange>> {
    let HistoryReader { base, upper, change, .. } = reader;
    let list = RelPath::new(".gitmodules");
    if base.version(&list).is_none() && change.file(&list).is_none() {
        return Ok(Vec::new());
    }
    let path = RelPath::new(".git/index");
    let before = base.manifest.files.get(&path).map(|file| gitlinks(base, base.content(&path, file)?)).transpose();
    let before = before.cannot("read git's index")?.unwrap_or_default();
    let after = written_gitlinks(base, upper).cannot("read git's index")?.unwrap_or_else(|| before.clone());
    if after.len() > MAX_SUBMODULES {
        return Err(Error::refused(format!("there are more than {MAX_SUBMODULES}")));
    }

    let mut submodules = Vec::new();
    for path in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let git_dir = git_dir_of(upper, path);
        let log = reader.written_text(&git_dir.join("logs/HEAD"))?.unwrap_or_default();
        let entries: Vec<_> = reflog::entries(&log).collect();
        // The agent need not have staged the commit that it has checked out.
        let checked_out = entries.first().zip(entries.last()).filter(|(first, last)| first.old != last.new);
        let new = after.get(path).map(|staged| checked_out.map_or(staged.as_str(), |(_, last)| last.new).to_owned());
        let mut submodule = SubmoduleChange { path: path.clone(), old: before.get(path).cloned(), new, problem: None };
        submodule.problem = match &submodule.new {
            _ if submodule.old == submodule.new => continue,
            Some(new) if entries.iter().any(|entry| entry.new == new && entry.is_new_commit()) => {
                Some(format!("its commit {new:.10} exists only in the sandbox"))
            }
            Some(new) if submodule.is_touched_by(change) => match require_files_of(reader, &submodule, &git_dir, new) {
                Err(error) if error.is_disk_full => return Err(error),
                result => result.err().map(|error| error.one_line()),
            },
            _ => None,
        };
        submodules.push(submodule);
    }
    Ok(submodules)
}

/// Returns the submodules in the sandbox's index, or `None` if it has not written one.
pub(super) fn written_gitlinks(base: &Base, upper: &FileTree) -> io::Result<Option<Gitlinks>> {
    let path = RelPath::new(".git/index");
    let is_written = upper.metadata(&path)?.is_some_and(|file| file.kind == EntryKind::File);
    is_written.then(|| gitlinks(base, upper.open_file(&path)?)).transpose()
}

fn gitlinks(base: &Base, index_file: impl Read) -> io::Result<Gitlinks> {
    let id_bytes = index::id_bytes(&base.read_text(&RelPath::new(".git/config")).unwrap_or_default());
    let entries = index::read(index_file, id_bytes, |_, entry| entry.is_submodule)?;
    Ok(entries.into_iter().map(|(path, entry)| (path, entry.id)).collect())
}

/// Returns the git directory of the submodule at `path`. For a new one, its `.git` is a file that names the directory.
fn git_dir_of(upper: &FileTree, path: &RelPath) -> RelPath {
    let dot_git = path.join(".git");
    let Some(link) = upper.read_text(&dot_git) else { return dot_git };
    let named = normalize(&Path::new("/").join(path.as_path()).join(link.trim_start_matches("gitdir:").trim()));
    RelPath::new(named.strip_prefix("/").unwrap_or(&named).as_os_str().as_encoded_bytes())
}

/// Fails unless the files that the run has left in the submodule are those of `commit`.
fn require_files_of(
    reader: &HistoryReader<'_>,
    submodule: &SubmoduleChange,
    git_dir: &RelPath,
    commit: &str,
) -> Result<()> {
    let HistoryReader { project, base, upper, change, blobs, .. } = reader;
    let quarantine = reader.quarantine(git_dir)?;
    let entries = quarantine.history.entries(commit)?.into_iter();
    let (nested, files): (BTreeMap<_, _>, BTreeMap<_, _>) = entries
        .map(|(path, entry)| (submodule.path.join(path.as_path()), entry))
        .partition(|(_, entry)| entry.mode == SUBMODULE_MODE);
    let mut differing = Vec::new();
    for (path, entry) in &files {
        project.cancel.check().cannot("read the submodule")?;
        let is_same = match base.read(change, path, blobs).cannot(format_args!("read {path}"))? {
            Some(content) if entry.id.len() == 2 * index::SHA1_BYTES => {
                history::sha1_blob_id(content.len() as u64, &content[..]).is_ok_and(|id| id == entry.id)
            }
            Some(content) => quarantine.history.blob_id(&content)? == entry.id,
            // A change holds neither a hidden file nor a new one that is ignored.
            None => {
                let is_written = upper.metadata(path).is_ok_and(|it| it.is_some_and(|it| it.file_kind().is_some()));
                is_written || project.policy.hides(path, false, true)
            }
        };
        differing.extend((!is_same).then_some(path));
    }
    let written = change.files.iter().filter(|file| file.new.is_some()).map(|file| &file.path);
    let is_in_commit = |path: &RelPath| files.contains_key(path) || nested.keys().any(|inner| path.is_within(inner));
    differing.extend(written.filter(|path| submodule.contains(path) && !is_in_commit(path)));
    if differing.is_empty() {
        return Ok(());
    }
    Err(Error::refused(format!("it differs from its commit {commit:.10} in {}", text::short_list(&differing))))
}
