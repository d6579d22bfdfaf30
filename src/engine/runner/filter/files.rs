//! The filter's part for writes, deletions and renames in the project.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::marks::Pass;
use super::{Filter, Held, caller_of, lock, names};
use crate::domain::change::Touch;
use crate::domain::event::Event;
use crate::domain::gate::{GateKind, GateRequest};
use crate::domain::path::RelPath;
use crate::domain::role::{Decision, Ruling};
use crate::domain::text;
use crate::engine::approvals::grants::Grants;
use crate::os::process::ProcessInfo;
use crate::os::thread;
use crate::policy::files::{is_about_deleting, scratch};
use crate::sandbox::syscalls::listener::HeldSyscall;
use crate::sandbox::syscalls::write::FileWrite;
use crate::workspace::base::Base;
use crate::workspace::base::shared::foreign_owner_note;
use crate::workspace::collect::classifier::LivePathClassifier;
use crate::workspace::overlay::copy_up::copy_up_dir;
use crate::workspace::tree::{EntryKind, FileTree};

/// How many of a directory's files are asked whether the role may write them, for the sake of a temporary beside them.
const MOST_NEIGHBOURS: usize = 2000;

const MAY_BE_TEMPORARY: &str = "it may be a temporary";

pub struct Files {
    root: PathBuf,
    base: Arc<Base>,
    real: FileTree,
    /// The project as the sandbox has it. Locked while a directory in it is being loosened.
    mounted: Mutex<FileTree>,
    sorter: Mutex<LivePathClassifier>,
    recorded: Mutex<HashSet<(RelPath, Touch)>>,
    /// The shared paths that the run has been told it cannot change.
    foreign: Mutex<HashSet<RelPath>>,
}

impl Files {
    pub fn new(root: PathBuf, real: FileTree, mounted: FileTree, sorter: LivePathClassifier) -> Self {
        let (base, mounted, sorter) = (sorter.base.clone(), Mutex::new(mounted), Mutex::new(sorter));
        Self { root, base, real, mounted, sorter, recorded: Mutex::default(), foreign: Mutex::default() }
    }

    fn inside(&self, path: &Path) -> Option<RelPath> {
        Some(RelPath::new(path.strip_prefix(&self.root).ok()?.as_os_str().as_bytes())).filter(|path| !path.is_root())
    }

    /// What the call does to which paths, and the directories that it renames.
    fn effects(&self, write: &FileWrite) -> (Vec<(RelPath, Touch)>, Vec<RelPath>) {
        let (from, to, is_directory, exchanges) = match write {
            FileWrite::Put(path) => {
                return (self.inside(path).map(|path| (path, Touch::Write)).into_iter().collect(), Vec::new());
            }
            FileWrite::Delete(path) => {
                return (self.inside(path).map(|path| (path, Touch::Delete)).into_iter().collect(), Vec::new());
            }
            FileWrite::Rename { from, to, is_directory, exchanges } => {
                (self.inside(from), self.inside(to), *is_directory, *exchanges)
            }
        };
        let moves = [Some((&from, &to)), exchanges.then_some((&to, &from))];
        let (mut touches, mut directories) = (Vec::new(), Vec::new());
        for (from, to) in moves.into_iter().flatten() {
            // An editor puts a file aside under a temporary name, and then writes it anew.
            let leaving = if exchanges || to.as_ref().is_some_and(|to| scratch::is_temporary(to.name())) {
                Touch::Write
            } else {
                Touch::Delete
            };
            let (Some(from), true) = (from, is_directory) else {
                touches.extend(
                    from.iter()
                        .map(|from| (from.clone(), leaving))
                        .chain(to.iter().map(|to| (to.clone(), Touch::Write))),
                );
                continue;
            };
            for file in self.files_below(from) {
                let rest = file.as_path().strip_prefix(from.as_path()).unwrap_or(file.as_path());
                touches.extend(to.iter().map(|to| (to.join(rest), Touch::Write)));
                touches.push((file, leaving));
            }
            directories.push(from.clone());
        }
        (touches, directories)
    }

    /// The source in `directory`, and what the run has added there. Scratch can be vast, and is not looked through.
    fn files_below(&self, directory: &RelPath) -> Vec<RelPath> {
        let (mut sorter, mut files) =
            (lock(&self.sorter), self.base.source_below(directory).cloned().collect::<Vec<_>>());
        let mut pending = vec![directory.clone()];
        while let Some(directory) = pending.pop().filter(|_| files.len() < 100_000) {
            // Whether a file of no particular name would be scratch here.
            let is_scratch = sorter.is_scratch(&directory.join("-"));
            // A file that is missed here is still judged, as a part of the finished change.
            for (path, status) in sorter.upper.entries(&directory).ok().filter(|_| !is_scratch).unwrap_or_default() {
                match status.kind {
                    EntryKind::Directory => pending.push(path),
                    EntryKind::File | EntryKind::Symlink if !self.base.is_source(&path) => files.push(path),
                    _ => {}
                }
            }
        }
        files
    }

    /// Whether a file that the run is making, or has made, may pass for now as an editor's temporary.
    /// If it is still there at the end, the verdict has its say.
    fn may_be_temporary(&self, path: &RelPath, ruling: &Ruling, grants: &Grants) -> bool {
        let directory = path.parent();
        let mut neighbours =
            self.base.source_below(&directory).filter(|other| other.parent() == directory).take(MOST_NEIGHBOURS);
        match ruling.decision {
            Decision::Ask => scratch::is_temporary(path.name()),
            _ => {
                ruling.by_default && neighbours.any(|other| grants.file(other, Touch::Write).decision != Decision::Deny)
            }
        }
    }
}

impl Filter {
    /// Answers the call, unless it is to be denied or asked about.
    pub fn judge_write(self: &Arc<Self>, call: HeldSyscall) -> Option<Held> {
        // A call that cannot be read goes through, and the finished change is judged by the same rules.
        let (touches, directories) = FileWrite::read(&call).map(|write| self.files.effects(&write)).unwrap_or_default();
        self.warn_of_foreign(touches.iter().map(|(path, _)| path).chain(&directories));
        let mut rulings: Vec<_> = touches
            .into_iter()
            .filter_map(|(path, touch)| Some((self.rule_on(&path, touch, &call)?, path, touch)))
            .collect();
        if rulings.iter().any(|(ruling, ..)| ruling.decision != Decision::Allow) {
            let caller = caller_of(&call)?;
            let lineage = self.lineage(&caller);
            let is_approved = lock(&self.marks).passes(&lineage).any(|pass| matches!(pass, Pass::Approved { .. }));
            for (ruling, path, _) in rulings.iter_mut().filter(|(ruling, ..)| is_about_deleting(ruling)) {
                if is_approved {
                    self.grants.lock().accepted.insert((ruling.rule.clone(), path.clone()));
                    (ruling.decision, ruling.rule) = (Decision::Allow, "part of an approved command".into());
                } else if caller.name == "git" {
                    (ruling.decision, ruling.rule) = (Decision::Allow, "git deletes a file to write it anew".into());
                }
            }
            let severity = |ruling: &Ruling| (ruling.decision == Decision::Deny, !ruling.by_default);
            let worst = rulings
                .iter()
                .rev()
                .filter(|(it, ..)| it.decision != Decision::Allow)
                .max_by_key(|(it, ..)| severity(it));
            if let Some((ruling, _, touch)) = worst {
                let paths: Vec<_> =
                    rulings.iter().filter(|(it, ..)| it.rule == ruling.rule).map(|(_, path, _)| path.clone()).collect();
                let subject = text::paths(&paths);
                let request = GateRequest {
                    paths,
                    touch: Some(*touch),
                    from: names(&lineage),
                    ..GateRequest::held_by(ruling, GateKind::File, subject)
                };
                return Some(Held { call, caller, request, ruling: ruling.clone(), exec: None, _hold: None });
            }
        }
        let mut warning = None;
        for (ruling, path, action) in rulings.into_iter().filter(|_| self.gates.is_some()) {
            if lock(&self.files.recorded).insert((path.clone(), action)) {
                if ruling.rule == MAY_BE_TEMPORARY && !scratch::is_temporary(path.name()) {
                    let name = text::shorten(&text::visible(&path.to_string()), 300);
                    warning = Some(format!(
                        "checkrein: the role may not add {name}. It passes as a temporary, and the run is rejected if it stays\n"
                    ));
                }
                self.journal.record(Event::File {
                    path,
                    action,
                    decision: Decision::Allow,
                    rule: ruling.rule,
                    pid: call.thread,
                });
            }
        }
        match warning.filter(|_| directories.is_empty()) {
            Some(warning) => call.warn(warning),
            None => self.allow_renaming(call, directories),
        }
        None
    }

    /// Returns once no directory is half moved.
    pub fn wait_until_settled(&self) {
        drop(lock(&self.files.mounted));
    }

    /// `None` for what is no part of the change.
    fn rule_on(&self, path: &RelPath, touch: Touch, call: &HeldSyscall) -> Option<Ruling> {
        if lock(&self.files.sorter).is_scratch(path) {
            return None;
        }
        let (grants, is_new) = (self.grants.lock(), !self.files.base.is_source(path));
        let ruling = grants.file(path, touch);
        let is_forbidden = ruling.decision == Decision::Deny && !ruling.by_default;
        let is_sed = || {
            scratch::is_sed_temporary(&path.name().to_string_lossy())
                && ProcessInfo::read(call.thread).is_some_and(|it| it.name == "sed")
        };
        let reason = match ruling.decision {
            // The refusal then comes at its rename, and names the real file.
            _ if is_new && is_sed() => return None,
            _ if ruling.decision == Decision::Allow || !is_new || is_forbidden => return Some(ruling),
            _ if touch == Touch::Delete => "the run made it",
            _ if self.gates.is_none() => "nothing that the checks add is kept",
            _ if self.files.may_be_temporary(path, &ruling, &grants) => MAY_BE_TEMPORARY,
            _ => return Some(ruling),
        };
        Some(Ruling { decision: Decision::Allow, rule: reason.into(), ..ruling })
    }

    /// Loosening copies files, which the filter's own thread must not wait for.
    fn allow_renaming(self: &Arc<Self>, call: HeldSyscall, mut directories: Vec<RelPath>) {
        directories.retain(|directory| lock(&self.files.sorter).needs_copy_up(directory, &self.files.real));
        if directories.is_empty() {
            call.allow();
            return;
        }
        let (filter, held) = (self.clone(), call.clone());
        let prepare = move || {
            let mounted = lock(&filter.files.mounted);
            for directory in directories.iter().filter(|_| held.is_waiting()) {
                if let Err(error) = copy_up_dir(&mounted, directory) {
                    filter
                        .journal
                        .record(Event::Note { text: format!("the directory {directory} cannot be renamed: {error}") });
                }
            }
            held.allow();
        };
        if thread::spawn("copy-up", prepare).is_err() {
            call.allow();
        }
    }

    /// The kernel's own error for this is "Value too large for defined data type".
    fn warn_of_foreign<'a>(&self, paths: impl Iterator<Item = &'a RelPath>) {
        let Files { base, real, foreign, sorter, .. } = &self.files;
        for path in paths {
            let Some(shared) = path.directories().chain([path.clone()]).find(|directory| base.is_shared(directory))
            else {
                continue;
            };
            let is_foreign = |path: &RelPath| {
                path.is_within(&shared) && real.status(path).ok().flatten().is_some_and(|it| it.has_foreign_owner())
            };
            if lock(sorter).reads_real_tree
                && [path.clone(), path.parent()].iter().any(is_foreign)
                && lock(foreign).insert(shared.clone())
            {
                self.journal.record(Event::Note { text: foreign_owner_note(&shared) });
            }
        }
    }
}
