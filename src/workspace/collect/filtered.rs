//! Keeps the stored form of a filtered file, such as a Git LFS pointer or an encrypted text, out of a change.
//!
//! A git filter may not work inside a sandbox, and it can go wrong without failing: without its key it may just write
//! something else. So every checkout that was logged in the sandbox (see [`filter_log`]) is compared with what the same
//! checkout gives on the host. A file that came out wrong gets the host's content. If the task has edited such a file
//! since, the edit cannot be recovered, and the file is left out of the change as unstorable.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Read};
use std::path::Path;

use super::repository::HostRepository;
use super::{CollectedChange, Collector, Correction, Corrections};
use crate::domain::change::{Digest, FileKind};
use crate::domain::path::RelPath;
use crate::error::is_disk_full;
use crate::workspace::git::filter_log::{self, FilterLogEntry};
use crate::workspace::git::index::GitIndex;

const NOT_RESTORED: &str =
    "its git filter did not work in the sandbox, and checkrein could not run it on the host either";
const EDITED: &str = "its git filter did not work in the sandbox, and the run then edited what git had written";

/// What a checkout of one blob gives on the host.
#[derive(Clone, Copy, PartialEq)]
enum HostCheckout {
    /// The checkout gives the content with this hash.
    Known(Digest),
    /// The filter does not work on the host either.
    FilterFailed,
    /// The blob was made inside the sandbox, or the host has no filter for the path.
    NotComparable,
}

/// The state of comparing one repository's checkouts in the sandbox with the same checkouts on the host.
struct FilterComparison<'a> {
    collector: &'a Collector<'a>,
    repository: HostRepository<'a>,
    /// The name of each path's filter, for the filters that have a checkout command.
    filters: HashMap<RelPath, String>,
    /// The index that the run started with.
    index: GitIndex,
    /// The cached results of checkouts on the host, by path and blob id.
    host_checkouts: HashMap<(RelPath, String), HostCheckout>,
    /// The contents that a filter wrote wrongly, each with what it should have written if that is known.
    wrong: HashMap<Digest, Option<Digest>>,
}

/// Corrects the files of the change that a git filter checked out wrongly. `sandbox_dir` is the directory on the host
/// that holds the sandbox's files.
pub(super) fn correct(
    collector: &Collector<'_>,
    sandbox_dir: &Path,
    collected: &mut CollectedChange,
) -> io::Result<()> {
    let written = collected.change.files.iter().filter_map(|file| Some((&file.path, file.new?)));
    let written: HashMap<RelPath, Digest> =
        written.filter(|(_, new)| new.kind != FileKind::Link).map(|(path, new)| (path.clone(), new.content)).collect();
    if written.is_empty() {
        return Ok(());
    }
    let log = filter_log::read(sandbox_dir, &collector.project.root).unwrap_or_else(|error| {
        // Files that are still in their stored form are found without the log.
        collected.notes.push(format!("what git's filters did in the sandbox is not known, since {error}"));
        Vec::new()
    });
    // A file may have been moved since it was checked out. So an entry also counts if its content was written anywhere,
    // or if its path was deleted.
    let contents: HashSet<Digest> = written.values().copied().collect();
    let is_relevant = |entry: &&FilterLogEntry| {
        entry.checkout.is_some() && (collected.change.file(&entry.path).is_some() || contents.contains(&entry.content))
    };
    let has_additions = collected.change.files.iter().any(|file| file.old.is_none());
    let mut suspects: BTreeSet<RelPath> = log.iter().filter(is_relevant).map(|entry| entry.path.clone()).collect();
    suspects.extend(may_be_filtered(collector, written.keys()));
    let mut histories: HashMap<&RelPath, Vec<&FilterLogEntry>> = HashMap::new();
    for entry in log.iter().filter(|entry| suspects.contains(&entry.path)) {
        histories.entry(&entry.path).or_default().push(entry);
    }

    for (repository, paths) in HostRepository::group(collector, suspects.into_iter()) {
        let compared = FilterComparison::new(collector, repository, &paths)
            .and_then(|comparison| comparison.corrections(&paths, &histories, &written, has_additions));
        match compared {
            Ok(corrections) => collected.apply_corrections(corrections),
            Err(error) if is_disk_full(&error) => return Err(error),
            Err(error) => {
                let reason = format!("it may be in the stored form of a git filter, which cannot be checked: {error}");
                let doubtful = paths.into_iter().filter(|path| histories.contains_key(path));
                collected
                    .apply_corrections(doubtful.map(|path| (path, Correction::Unstorable(reason.clone()))).collect());
                collected.notes.push(format!("its files were not compared with git's stored forms, since {error}"));
            }
        }
    }
    Ok(())
}

/// Returns the `paths` for which some attributes file names a filter. For most projects there are none, and git is
/// never run.
fn may_be_filtered<'p>(collector: &Collector<'_>, paths: impl Iterator<Item = &'p RelPath>) -> Vec<RelPath> {
    let names_filter = |text: &str| text.contains("filter=");
    let has_global_filter = names_filter(&collector.project.submitter.git.attributes);
    let mut directories: HashMap<RelPath, bool> = HashMap::new();
    let mut has_filter = |directory: RelPath| {
        *directories.entry(directory).or_insert_with_key(|directory| {
            let files = [".gitattributes", ".git/info/attributes", ".git/common/info/attributes"];
            files
                .iter()
                .any(|name| collector.base.read_text(&directory.join(name)).is_some_and(|text| names_filter(&text)))
        })
    };
    paths
        .filter(|path| has_global_filter || path.directories().chain([RelPath::root()]).any(&mut has_filter))
        .cloned()
        .collect()
}

impl<'a> FilterComparison<'a> {
    fn new(
        collector: &'a Collector<'a>,
        repository: HostRepository<'a>,
        paths: &BTreeSet<RelPath>,
    ) -> io::Result<Self> {
        let mut filters = repository.filters(paths)?;
        for name in filters.values().cloned().collect::<BTreeSet<_>>() {
            if !repository.can_smudge(&name)? {
                filters.retain(|_, filter| *filter != name);
            }
        }
        let index = if filters.is_empty() { GitIndex::new() } else { repository.base_index(paths)? };
        Ok(Self { collector, repository, filters, index, host_checkouts: HashMap::new(), wrong: HashMap::new() })
    }

    /// Works out the corrections for `paths`. `histories` has each path's entries in the filter log, and `written` has
    /// the content of each file that the change writes.
    fn corrections(
        mut self,
        paths: &BTreeSet<RelPath>,
        histories: &HashMap<&RelPath, Vec<&FilterLogEntry>>,
        written: &HashMap<RelPath, Digest>,
        has_additions: bool,
    ) -> io::Result<Corrections> {
        let mut corrections = Corrections::new();
        for path in paths {
            let history = histories.get(path).map_or(&[][..], Vec::as_slice);
            let ends_correct = self.replay_checkouts(path, history)?;
            // A wrongly checked out file that is gone may have been renamed and then edited, unless its content appears
            // unchanged at another path.
            let is_found_unchanged =
                || history.last().is_some_and(|last| written.values().any(|content| *content == last.content));
            if !ends_correct && (written.contains_key(path) || (has_additions && !is_found_unchanged())) {
                corrections.insert(path.clone(), Correction::Unstorable(EDITED.into()));
            }
            // A tool that runs no filters, such as jj or `git show`, leaves no entry in the log.
            if let Some(content) = written.get(path).filter(|content| !self.wrong.contains_key(content))
                && self.filters.contains_key(path)
            {
                let id = self.repository.raw_id(*content)?;
                if self.is_version_of(path, &id)? {
                    let correction = match self.host_checkout(path, &id)? {
                        HostCheckout::Known(right) => Correction::Content(right),
                        _ => Correction::Unstorable(NOT_RESTORED.into()),
                    };
                    corrections.insert(path.clone(), correction);
                }
            }
        }
        let empty = Digest::of(&[]);
        for (path, content) in written {
            let Some(right) = self.wrong.get(content) else { continue };
            // Any file may be empty, so an empty file counts as wrong only if its own checkout went wrong.
            if *content == empty && !corrections.contains_key(path) {
                continue;
            }
            let correction = match right {
                Some(right) => Correction::Content(*right),
                None => Correction::Unstorable(NOT_RESTORED.into()),
            };
            corrections.insert(path.clone(), correction);
        }
        Ok(corrections)
    }

    /// Replays what the filters did to `path`, and records each wrong checkout. Returns whether the last checkout was
    /// correct, so that an edit of the file makes sense.
    fn replay_checkouts(&mut self, path: &RelPath, history: &[&FilterLogEntry]) -> io::Result<bool> {
        let mut is_correct = true;
        let mut was_always_correct = true;
        // These contents were in the working tree while the file was correct. They may come back from a stash or from
        // the task's commits.
        let mut correct_contents = HashSet::new();
        for entry in history {
            let Some(checkout) = &entry.checkout else {
                if is_correct {
                    correct_contents.insert(entry.content);
                }
                continue;
            };
            if correct_contents.contains(&entry.content) {
                is_correct = true;
                continue;
            }
            let right = match self.host_checkout(path, &checkout.blob)? {
                HostCheckout::Known(right) if right == entry.content || self.is_version_of(path, &checkout.blob)? => {
                    Some(right)
                }
                HostCheckout::NotComparable if was_always_correct && !checkout.has_failed => Some(entry.content),
                _ => None,
            };
            is_correct = right == Some(entry.content);
            was_always_correct &= is_correct;
            if !is_correct {
                self.wrong.insert(entry.content, right);
            }
        }
        Ok(is_correct)
    }

    /// Returns whether the blob `id` is a version of `path` in the user's repository, and the role does not hide
    /// `path`. Only such a blob is ever checked out for the run. Otherwise a task could have the host decrypt a hidden
    /// file, by putting that file's stored form at another path.
    fn is_version_of(&self, path: &RelPath, id: &str) -> io::Result<bool> {
        if self.collector.project.policy.hides(path, false, true) {
            return Ok(false);
        }
        let is_in_index = self.index.get(path).is_some_and(|entry| entry.id == id);
        Ok(is_in_index || (self.repository.has_object(id)? && self.repository.is_version_of(path, id)?))
    }

    /// Returns what a checkout of the blob `id` at `path` gives on the host. The result is cached.
    fn host_checkout(&mut self, path: &RelPath, id: &str) -> io::Result<HostCheckout> {
        let key = (path.clone(), id.to_owned());
        if let Some(checkout) = self.host_checkouts.get(&key) {
            return Ok(*checkout);
        }
        let checkout = self.run_host_checkout(path, id)?;
        self.host_checkouts.insert(key, checkout);
        Ok(checkout)
    }

    fn run_host_checkout(&self, path: &RelPath, id: &str) -> io::Result<HostCheckout> {
        let has_object = self.repository.has_object(id)?;
        let filter = match self.filters.get(path) {
            Some(filter) if has_object => filter,
            _ => return Ok(HostCheckout::NotComparable),
        };
        let check_out = |id: &str| match self.repository.check_out(path, id, Some(filter)) {
            Ok(content) => Ok(HostCheckout::Known(content)),
            Err(error) if is_disk_full(&error) => Err(error),
            Err(_) => Ok(HostCheckout::FilterFailed),
        };
        let base = self.collector.base;
        let Some(base_file) = base.manifest.files.get(path) else { return check_out(id) };
        let Some(entry) = self.index.get(path).filter(|entry| entry.matches_metadata(&base_file.metadata)) else {
            return check_out(id);
        };

        // The runner does not have the user's variables, so the filter may go wrong on the host too. To find out, the
        // index's blob is checked out and compared with the file in the base, which git had found to match that blob.
        let indexed = check_out(&entry.id)?;
        let mut original = Vec::new();
        base.content(path, base_file)?.read_to_end(&mut original)?;
        let works_on_host = indexed == HostCheckout::Known(base_file.version.content)
            || (indexed != HostCheckout::FilterFailed
                && self.repository.cleaned_id(path, &original).is_ok_and(|cleaned| cleaned == entry.id));
        let is_indexed_blob = id == entry.id;
        if works_on_host {
            if is_indexed_blob { Ok(indexed) } else { check_out(id) }
        } else if is_indexed_blob {
            Ok(HostCheckout::Known(self.collector.blobs.put(&original[..])?))
        } else {
            Ok(HostCheckout::FilterFailed)
        }
    }
}
