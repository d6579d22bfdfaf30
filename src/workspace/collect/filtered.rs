//! Keeping the stored form of a filtered file, such as a Git LFS pointer or an encrypted text, out of a change.
//!
//! A filter may not work inside a sandbox, and need not fail to go wrong: without its key it may just write something
//! else. So every checkout in the filter log is compared with what the same checkout gives on the host. A file that
//! came out wrong gets the host's content. If the task has edited it since, nothing can be made of it, and it is refused.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Read};
use std::path::Path;

use super::repository::HostRepository;
use super::{Collected, Collector, Correction, Corrections};
use crate::domain::change::{Digest, FileKind};
use crate::domain::path::RelPath;
use crate::error::is_disk_full;
use crate::workspace::git::filter_log::{self, Entry};
use crate::workspace::git::index::Index;

const NOT_RESTORED: &str =
    "its git filter did not work in the sandbox, and checkrein could not run it on the host either";
const EDITED: &str = "its git filter did not work in the sandbox, and the run then edited what git had written";

/// What a checkout of one blob gives on the host.
#[derive(Clone, Copy, PartialEq)]
enum HostForm {
    Known(Digest),
    /// The filter does not work on the host either.
    Unknown,
    /// The blob was made inside the sandbox, or the host has no filter for the path.
    NotComparable,
}

struct Comparison<'a> {
    collector: &'a Collector<'a>,
    repository: HostRepository<'a>,
    /// The filters that have a command to check files out, by path.
    filters: HashMap<RelPath, String>,
    index: Index,
    host_forms: HashMap<(RelPath, String), HostForm>,
    /// The contents that a filter wrote wrongly, each with what it should have written if that is known.
    wrong: HashMap<Digest, Option<Digest>>,
}

/// `scratch` is the sandbox's own directory.
pub(super) fn correct(collector: &Collector<'_>, scratch: &Path, collected: &mut Collected) -> io::Result<()> {
    let written = collected.change.files.iter().filter_map(|file| Some((&file.path, file.new?)));
    let written: HashMap<RelPath, Digest> =
        written.filter(|(_, new)| new.form != FileKind::Link).map(|(path, new)| (path.clone(), new.content)).collect();
    if written.is_empty() {
        return Ok(());
    }
    let log = filter_log::read(scratch, &collector.project.root).unwrap_or_else(|error| {
        // Files that are still in their stored form are found without the log.
        collected.notes.push(format!("what git's filters did in the sandbox is not known, since {error}"));
        Vec::new()
    });
    // A file may have been moved since it was checked out, so an entry also counts by its content, or by a deletion.
    let contents: HashSet<Digest> = written.values().copied().collect();
    let is_relevant = |entry: &&Entry| {
        entry.checkout.is_some() && (collected.change.file(&entry.path).is_some() || contents.contains(&entry.content))
    };
    let has_additions = collected.change.files.iter().any(|file| file.old.is_none());
    let mut suspects: BTreeSet<RelPath> = log.iter().filter(is_relevant).map(|entry| entry.path.clone()).collect();
    suspects.extend(may_be_filtered(collector, written.keys()));
    let mut histories: HashMap<&RelPath, Vec<&Entry>> = HashMap::new();
    for entry in log.iter().filter(|entry| suspects.contains(&entry.path)) {
        histories.entry(&entry.path).or_default().push(entry);
    }

    for (repository, paths) in HostRepository::group(collector, suspects.into_iter()) {
        let compared = Comparison::new(collector, repository, &paths)
            .and_then(|it| it.corrections(&paths, &histories, &written, has_additions));
        match compared {
            Ok(corrections) => collected.correct(corrections),
            Err(error) if is_disk_full(&error) => return Err(error),
            Err(error) => {
                let why = format!("it may be in the stored form of a git filter, which cannot be checked: {error}");
                let doubtful = paths.into_iter().filter(|path| histories.contains_key(path));
                collected.correct(doubtful.map(|path| (path, Correction::Unstorable(why.clone()))).collect());
                collected.notes.push(format!("its files were not compared with git's stored forms, since {error}"));
            }
        }
    }
    Ok(())
}

/// The paths for which some attributes file names a filter. This spares most projects any call of git.
fn may_be_filtered<'p>(collector: &Collector<'_>, paths: impl Iterator<Item = &'p RelPath>) -> Vec<RelPath> {
    let names_filter = |text: &str| text.contains("filter=");
    let has_global_filter = names_filter(&collector.project.submitter.git.attributes);
    let mut directories: HashMap<RelPath, bool> = HashMap::new();
    let mut has_filter = |directory: RelPath| {
        *directories.entry(directory).or_insert_with_key(|directory| {
            let files = [".gitattributes", ".git/info/attributes", ".git/common/info/attributes"];
            files.iter().any(|name| collector.base.text(&directory.join(name)).is_some_and(|text| names_filter(&text)))
        })
    };
    paths
        .filter(|path| has_global_filter || path.directories().chain([RelPath::root()]).any(&mut has_filter))
        .cloned()
        .collect()
}

impl<'a> Comparison<'a> {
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
        let index = if filters.is_empty() { Index::new() } else { repository.base_index(paths)? };
        Ok(Self { collector, repository, filters, index, host_forms: HashMap::new(), wrong: HashMap::new() })
    }

    fn corrections(
        mut self,
        paths: &BTreeSet<RelPath>,
        histories: &HashMap<&RelPath, Vec<&Entry>>,
        written: &HashMap<RelPath, Digest>,
        has_additions: bool,
    ) -> io::Result<Corrections> {
        let mut corrections = Corrections::new();
        for path in paths {
            let history = histories.get(path).map_or(&[][..], Vec::as_slice);
            let ends_sound = self.ends_sound(path, history)?;
            // A wrong file that is gone may have been renamed and then edited, unless its content turns up as it was.
            let is_found_as_it_was =
                || history.last().is_some_and(|last| written.values().any(|content| *content == last.content));
            if !ends_sound && (written.contains_key(path) || (has_additions && !is_found_as_it_was())) {
                corrections.insert(path.clone(), Correction::Unstorable(EDITED.into()));
            }
            // A tool that runs no filters, such as jj or `git show`, leaves no entry in the log.
            if let Some(content) = written.get(path).filter(|content| !self.wrong.contains_key(content))
                && self.filters.contains_key(path)
            {
                let id = self.repository.raw_id(*content)?;
                if self.is_version_of(path, &id)? {
                    match self.host_form(path, &id)? {
                        HostForm::Known(right) => corrections.insert(path.clone(), Correction::Content(right)),
                        _ => corrections.insert(path.clone(), Correction::Unstorable(NOT_RESTORED.into())),
                    };
                }
            }
        }
        // Any file may be empty, so only one that was itself checked out so counts as wrong.
        let empty = Digest::of(&[]);
        for (path, content) in written {
            match self.wrong.get(content).filter(|_| *content != empty || corrections.contains_key(path)) {
                Some(Some(right)) => corrections.insert(path.clone(), Correction::Content(*right)),
                Some(None) => corrections.insert(path.clone(), Correction::Unstorable(NOT_RESTORED.into())),
                None => None,
            };
        }
        Ok(corrections)
    }

    /// Replays what the filters did to `path`, and notes each wrong checkout. Returns whether the last checkout left a
    /// file that could sensibly be edited.
    fn ends_sound(&mut self, path: &RelPath, history: &[&Entry]) -> io::Result<bool> {
        let (mut is_sound, mut was_always_sound) = (true, true);
        // These were in the working tree while it was sound, and may come back from a stash or from the task's commits.
        let mut sound_contents = HashSet::new();
        for entry in history {
            let Some(checkout) = &entry.checkout else {
                if is_sound {
                    sound_contents.insert(entry.content);
                }
                continue;
            };
            if sound_contents.contains(&entry.content) {
                is_sound = true;
                continue;
            }
            let right = match self.host_form(path, &checkout.blob)? {
                HostForm::Known(right) if right == entry.content || self.is_version_of(path, &checkout.blob)? => {
                    Some(right)
                }
                HostForm::NotComparable if was_always_sound && !checkout.has_failed => Some(entry.content),
                _ => None,
            };
            is_sound = right == Some(entry.content);
            was_always_sound &= is_sound;
            if !is_sound {
                self.wrong.insert(entry.content, right);
            }
        }
        Ok(is_sound)
    }

    /// Only such a blob is ever checked out for the run. Otherwise a task could have the host decrypt a file that its role
    /// hides, by putting that file's stored form at another path.
    fn is_version_of(&self, path: &RelPath, id: &str) -> io::Result<bool> {
        if self.collector.project.policy.hides(path, false, true) {
            return Ok(false);
        }
        let is_in_index = self.index.get(path).is_some_and(|entry| entry.id == id);
        Ok(is_in_index || (self.repository.has_object(id)? && self.repository.is_version_of(path, id)?))
    }

    fn host_form(&mut self, path: &RelPath, id: &str) -> io::Result<HostForm> {
        let key = (path.clone(), id.to_owned());
        if let Some(form) = self.host_forms.get(&key) {
            return Ok(*form);
        }
        let form = self.find_host_form(path, id)?;
        self.host_forms.insert(key, form);
        Ok(form)
    }

    fn find_host_form(&self, path: &RelPath, id: &str) -> io::Result<HostForm> {
        let (Some(filter), true) = (self.filters.get(path), self.repository.has_object(id)?) else {
            return Ok(HostForm::NotComparable);
        };
        let check_out = |id: &str| match self.repository.check_out(path, id, Some(filter)) {
            Ok(content) => Ok(HostForm::Known(content)),
            Err(error) if is_disk_full(&error) => Err(error),
            Err(_) => Ok(HostForm::Unknown),
        };
        let base = self.collector.base;
        let unmodified = base
            .manifest
            .files
            .get(path)
            .zip(self.index.get(path))
            .filter(|(pinned, entry)| entry.describes(&pinned.status));
        let Some((pinned, entry)) = unmodified else { return check_out(id) };

        // The runner lacks the developer's variables, so its filter may go wrong too. The file that the run began with
        // shows whether it does: git had found that file to match the index.
        let indexed = check_out(&entry.id)?;
        let mut original = Vec::new();
        base.content(path, pinned)?.read_to_end(&mut original)?;
        let works_on_host = indexed == HostForm::Known(pinned.version.content)
            || (indexed != HostForm::Unknown
                && self.repository.cleaned_id(path, &original).is_ok_and(|cleaned| cleaned == entry.id));
        match (works_on_host, id == entry.id) {
            (true, true) => Ok(indexed),
            (true, false) => check_out(id),
            (false, true) => self.collector.blobs.put(&original[..]).map(HostForm::Known),
            (false, false) => Ok(HostForm::Unknown),
        }
    }
}
