//! The filter's decisions about writes, deletions and renames in the project.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::marks::AllowMark;
use super::{BlockedCall, Filter, caller_of, lock, program_names};
use crate::domain::change::FileOp;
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

/// How many of a directory's files are examined to decide whether a new file beside them may be an editor's temporary
/// file.
const MAX_NEIGHBOURS: usize = 2000;

/// The search of a renamed directory stops once it has found this many files.
const MAX_RENAMED_FILES: usize = 100_000;

/// The rule text for a new file that is allowed only because it may be an editor's temporary file.
const MAY_BE_TEMPORARY: &str = "it may be a temporary";

/// What the filter knows about the project's files.
pub struct FilterFiles {
    root: PathBuf,
    base: Arc<Base>,
    /// The project on the host.
    host_tree: FileTree,
    /// The project as the sandbox sees it. The lock is held while a directory is *copied up*, which means copied into
    /// the overlay's writable layer so that it can be renamed.
    sandbox_tree: Mutex<FileTree>,
    classifier: Mutex<LivePathClassifier>,
    /// The writes and deletions that are already in the evidence.
    recorded: Mutex<HashSet<(RelPath, FileOp)>>,
    /// The shared paths that another user owns, and for which the run already has a note that it cannot change them.
    warned_foreign: Mutex<HashSet<RelPath>>,
}

impl FilterFiles {
    pub fn new(root: PathBuf, host_tree: FileTree, sandbox_tree: FileTree, classifier: LivePathClassifier) -> Self {
        Self {
            root,
            base: classifier.base.clone(),
            host_tree,
            sandbox_tree: Mutex::new(sandbox_tree),
            classifier: Mutex::new(classifier),
            recorded: Mutex::default(),
            warned_foreign: Mutex::default(),
        }
    }

    /// Returns `path` relative to the project, or `None` if it is outside the project or is its root.
    fn project_relative(&self, path: &Path) -> Option<RelPath> {
        Some(RelPath::new(path.strip_prefix(&self.root).ok()?.as_os_str().as_bytes())).filter(|path| !path.is_root())
    }

    /// Returns whether the call writes or deletes each path that it affects, and the directories that it renames.
    fn effects(&self, write: &FileWrite) -> (Vec<(RelPath, FileOp)>, Vec<RelPath>) {
        let (from, to, is_directory, exchanges) = match write {
            FileWrite::Put(path) => {
                return (
                    self.project_relative(path).map(|path| (path, FileOp::Write)).into_iter().collect(),
                    Vec::new(),
                );
            }
            FileWrite::Delete(path) => {
                return (
                    self.project_relative(path).map(|path| (path, FileOp::Delete)).into_iter().collect(),
                    Vec::new(),
                );
            }
            FileWrite::Rename { from, to, is_directory, exchanges } => {
                (self.project_relative(from), self.project_relative(to), *is_directory, *exchanges)
            }
        };
        let mut moves = vec![(&from, &to)];
        if exchanges {
            moves.push((&to, &from));
        }
        let mut operations = Vec::new();
        let mut directories = Vec::new();
        for (from, to) in moves {
            // An editor renames a file to a temporary name and then writes it again, which is not a deletion.
            let source_operation = if exchanges || to.as_ref().is_some_and(|to| scratch::is_temporary(to.name())) {
                FileOp::Write
            } else {
                FileOp::Delete
            };
            if is_directory && let Some(from) = from {
                for file in self.files_below(from) {
                    let rest = file.as_path().strip_prefix(from.as_path()).unwrap_or(file.as_path());
                    if let Some(to) = to {
                        operations.push((to.join(rest), FileOp::Write));
                    }
                    operations.push((file, source_operation));
                }
                directories.push(from.clone());
                continue;
            }
            if let Some(from) = from {
                operations.push((from.clone(), source_operation));
            }
            if let Some(to) = to {
                operations.push((to.clone(), FileOp::Write));
            }
        }
        (operations, directories)
    }

    /// Returns the source files in `directory`, and those that the run has added there. Scratch can be huge, so it is
    /// not searched.
    fn files_below(&self, directory: &RelPath) -> Vec<RelPath> {
        let mut classifier = lock(&self.classifier);
        let mut files = self.base.source_below(directory).cloned().collect::<Vec<_>>();
        let mut pending = vec![directory.clone()];
        while files.len() < MAX_RENAMED_FILES
            && let Some(directory) = pending.pop()
        {
            // This asks whether a file with an arbitrary name would be scratch in this directory.
            if classifier.is_scratch(&directory.join("-")) {
                continue;
            }
            // A file that is missed here is still judged, as a part of the finished change.
            for (path, status) in classifier.upper.entries(&directory).unwrap_or_default() {
                match status.kind {
                    EntryKind::Directory => pending.push(path),
                    EntryKind::File | EntryKind::Symlink if !self.base.is_source(&path) => files.push(path),
                    _ => {}
                }
            }
        }
        files
    }

    /// Returns whether a new file may be allowed for now as an editor's temporary file. If the file is still there at
    /// the end, the verdict judges it.
    fn may_be_temporary(&self, path: &RelPath, ruling: &Ruling, grants: &Grants) -> bool {
        let directory = path.parent();
        let mut neighbours =
            self.base.source_below(&directory).filter(|other| other.parent() == directory).take(MAX_NEIGHBOURS);
        match ruling.decision {
            Decision::Ask => scratch::is_temporary(path.name()),
            _ => {
                ruling.by_default
                    && neighbours.any(|other| grants.file(other, FileOp::Write).decision != Decision::Deny)
            }
        }
    }
}

/// The ruling for one of the paths that a call affects.
struct PathRuling {
    path: RelPath,
    operation: FileOp,
    ruling: Ruling,
}

/// Returns the strictest ruling that does not allow its path, with a request that covers every path under the same
/// rule.
fn strictest_request(rulings: &[PathRuling], lineage: &[ProcessInfo]) -> Option<(GateRequest, Ruling)> {
    // `max_by_key` returns the last of equals, so reversing makes it pick the first.
    let not_allowed = rulings.iter().rev().filter(|entry| entry.ruling.decision != Decision::Allow);
    let strictest =
        not_allowed.max_by_key(|entry| (entry.ruling.decision == Decision::Deny, !entry.ruling.by_default))?;
    let same_rule = rulings.iter().filter(|entry| entry.ruling.rule == strictest.ruling.rule);
    let paths: Vec<_> = same_rule.map(|entry| entry.path.clone()).collect();
    let subject = text::paths(&paths);
    let request = GateRequest {
        paths,
        file_op: Some(strictest.operation),
        from: program_names(lineage),
        ..GateRequest::held_by(&strictest.ruling, GateKind::File, subject)
    };
    Some((request, strictest.ruling.clone()))
}

impl Filter {
    /// Judges a write call. Answers it and returns `None`, unless it must be denied or the user must be asked.
    pub fn judge_write(self: &Arc<Self>, call: HeldSyscall) -> Option<BlockedCall> {
        // A call that cannot be read is allowed, and the finished change is judged by the same rules.
        let (operations, directories) =
            FileWrite::read(&call).map(|write| self.files.effects(&write)).unwrap_or_default();
        self.warn_if_another_user_owns(operations.iter().map(|(path, _)| path).chain(&directories));
        let mut rulings = Vec::new();
        for (path, operation) in operations {
            if let Some(ruling) = self.rule_on(&path, operation, &call) {
                rulings.push(PathRuling { path, operation, ruling });
            }
        }
        if rulings.iter().any(|entry| entry.ruling.decision != Decision::Allow) {
            let caller = caller_of(&call)?;
            let lineage = self.lineage(&caller);
            self.exempt_deletions(&mut rulings, &caller, &lineage);
            if let Some((request, ruling)) = strictest_request(&rulings, &lineage) {
                return Some(BlockedCall {
                    filter: self.clone(),
                    call,
                    caller,
                    request,
                    ruling,
                    exec: None,
                    _hold: None,
                });
            }
        }
        // The writes of the checks are not recorded.
        let warning = if self.gate_sender.is_some() { self.record_allowed(rulings, &call) } else { None };
        match warning {
            Some(warning) if directories.is_empty() => call.warn(warning),
            _ => self.allow_renaming(call, directories),
        }
        None
    }

    /// Allows the deletions that git makes, and those that are part of a command that the user has approved.
    fn exempt_deletions(&self, rulings: &mut [PathRuling], caller: &ProcessInfo, lineage: &[ProcessInfo]) {
        let is_approved = lock(&self.marks).marks_of(lineage).any(|mark| matches!(mark, AllowMark::Approved { .. }));
        for PathRuling { path, ruling, .. } in rulings.iter_mut().filter(|entry| is_about_deleting(&entry.ruling)) {
            if is_approved {
                self.grants.lock().approved_paths.insert((ruling.rule.clone(), path.clone()));
                ruling.decision = Decision::Allow;
                ruling.rule = "part of an approved command".into();
            } else if caller.name == "git" {
                ruling.decision = Decision::Allow;
                ruling.rule = "git deletes a file to write it anew".into();
            }
        }
    }

    /// Records each write or deletion the first time that it is seen. Returns a warning for the caller if a file was
    /// allowed only as a possible temporary file and is not named like one.
    fn record_allowed(&self, rulings: Vec<PathRuling>, call: &HeldSyscall) -> Option<String> {
        let mut warning = None;
        for PathRuling { path, operation, ruling } in rulings {
            if !lock(&self.files.recorded).insert((path.clone(), operation)) {
                continue;
            }
            if ruling.rule == MAY_BE_TEMPORARY && !scratch::is_temporary(path.name()) {
                let name = text::shorten(&text::escape_invisible(&path.to_string()), 300);
                warning = Some(format!(
                    "checkrein: the role may not add {name}. It passes as a temporary, and the run is rejected if it stays\n"
                ));
            }
            self.event_writer.record(Event::File {
                path,
                action: operation,
                decision: Decision::Allow,
                rule: ruling.rule,
                pid: call.thread,
            });
        }
        warning
    }

    /// Returns the project as the sandbox sees it.
    pub fn sandbox_tree(&self) -> std::io::Result<FileTree> {
        lock(&self.files.sandbox_tree).try_clone()
    }

    /// Waits until no directory is half copied up.
    pub fn wait_for_copy_up(&self) {
        drop(lock(&self.files.sandbox_tree));
    }

    /// Returns the ruling for one path, or `None` if the path is not part of the change.
    fn rule_on(&self, path: &RelPath, operation: FileOp, call: &HeldSyscall) -> Option<Ruling> {
        if lock(&self.files.classifier).is_scratch(path) {
            return None;
        }
        let grants = self.grants.lock();
        let is_new = !self.files.base.is_source(path);
        let ruling = grants.file(path, operation);
        let is_forbidden = ruling.decision == Decision::Deny && !ruling.by_default;
        let is_sed = || {
            scratch::is_sed_temporary(&path.name().to_string_lossy())
                && ProcessInfo::read(call.thread).is_some_and(|process| process.name == "sed")
        };
        let reason = match ruling.decision {
            // sed's temporary file is allowed, so that the denial comes at its rename and names the real file.
            _ if is_new && is_sed() => return None,
            _ if ruling.decision == Decision::Allow || !is_new || is_forbidden => return Some(ruling),
            _ if operation == FileOp::Delete => "the run made it",
            _ if self.gate_sender.is_none() => "nothing that the checks add is kept",
            _ if self.files.may_be_temporary(path, &ruling, &grants) => MAY_BE_TEMPORARY,
            _ => return Some(ruling),
        };
        Some(Ruling { decision: Decision::Allow, rule: reason.into(), ..ruling })
    }

    /// Allows the call, after copying up any directories that it renames. Copying is slow, so that is done on another
    /// thread.
    fn allow_renaming(self: &Arc<Self>, call: HeldSyscall, mut directories: Vec<RelPath>) {
        directories.retain(|directory| lock(&self.files.classifier).needs_copy_up(directory, &self.files.host_tree));
        if directories.is_empty() {
            call.allow();
            return;
        }
        let filter = self.clone();
        let held = call.clone();
        let prepare = move || {
            let sandbox_tree = lock(&filter.files.sandbox_tree);
            for directory in &directories {
                if held.is_waiting()
                    && let Err(error) = copy_up_dir(&sandbox_tree, directory)
                {
                    filter
                        .event_writer
                        .record(Event::Note { text: format!("the directory {directory} cannot be renamed: {error}") });
                }
            }
            held.allow();
        };
        if thread::spawn("copy-up", prepare).is_err() {
            call.allow();
        }
    }

    /// Adds a note when the call writes to a shared path that another user owns. The kernel's own error for that is
    /// only "Value too large for defined data type".
    fn warn_if_another_user_owns<'a>(&self, paths: impl Iterator<Item = &'a RelPath>) {
        let FilterFiles { base, host_tree, warned_foreign, classifier, .. } = &self.files;
        for path in paths {
            let Some(shared) = path.directories().chain([path.clone()]).find(|directory| base.is_shared(directory))
            else {
                continue;
            };
            let is_foreign = |path: &RelPath| {
                path.is_within(&shared)
                    && host_tree.metadata(path).ok().flatten().is_some_and(|status| status.has_foreign_owner())
            };
            if lock(classifier).reads_real_tree
                && [path.clone(), path.parent()].iter().any(is_foreign)
                && lock(warned_foreign).insert(shared.clone())
            {
                self.event_writer.record(Event::Note { text: foreign_owner_note(&shared) });
            }
        }
    }
}
