//! Shows single files of the host to a live agent, when the user says so. The agent gets a read-only copy.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::job::Job;
use super::session::{SandboxLocation, SessionSandbox};
use crate::domain::change::{Digest, FileKind};
use crate::domain::event::Event;
use crate::domain::path::{RelPath, normalize};
use crate::domain::text;
use crate::engine::ipc::commands::HostFile;
use crate::engine::workers::SandboxDirectory;
use crate::error::{Error, ErrorContext, Result};
use crate::policy::secrets::{is_secret_file, is_secret_path};
use crate::sandbox::view::{SHOWN_FILES, SHOWN_FILES_INSIDE, is_kernel_path};
use crate::secrets::masker;
use crate::workspace::overlay;
use crate::workspace::tree::FileTree;

const MAX_FILE_BYTES: u64 = 256 << 20;
/// How much of a file's start is searched for credentials.
const SEARCHED_BYTES: u64 = 1 << 20;

pub struct ShownFiles<'a> {
    job: &'a Job,
    sandbox: Rc<dyn SessionSandbox>,
}

impl<'a> ShownFiles<'a> {
    pub fn new(job: &'a Job, sandbox: Rc<dyn SessionSandbox>) -> Self {
        Self { job, sandbox }
    }

    /// Fails for a path that no sandbox may be shown, whatever the user says.
    pub fn require_allowed(&self, path: &Path) -> Result<()> {
        let Job { paths, task, project, .. } = self.job;
        let resolve = |path: &Path| path.canonicalize().unwrap_or_else(|_| normalize(path));
        for form in [normalize(path), resolve(path)] {
            let in_project = form.strip_prefix(&task.project).map(|it| RelPath::new(it.as_os_str().as_bytes()));
            let why = if [&paths.state, &paths.config].iter().any(|own| form.starts_with(resolve(own))) {
                "is one of checkrein's own files, which no agent is shown"
            } else if is_kernel_path(&form) {
                "belongs to the kernel, and is not shown to an agent"
            } else if in_project.is_ok_and(|path| project.policy.hides(&path, false, true)) {
                "is hidden by the task's role"
            } else {
                continue;
            };
            return Err(Error::refused(format!("{} {why}", path.display())));
        }
        Ok(())
    }

    /// Describes the file at `path`. Returns `None` if the sandbox has it already.
    pub fn inspect(&self, path: &Path) -> Result<Option<HostFile>> {
        let (real_path, file) = self.open(path)?;
        if self.is_visible(path, &real_path)? {
            return Ok(None);
        }
        let size = file.metadata().cannot(format_args!("read {}", path.display()))?.len();
        let mut start = Vec::new();
        file.take(SEARCHED_BYTES).read_to_end(&mut start).cannot(format_args!("read {}", path.display()))?;
        let warning = self.credential_warning([path, &real_path], &start).map(String::from);
        Ok(Some(HostFile { path: path.into(), real_path, size, warning }))
    }

    /// Copies the file at `path` into the sandbox, and returns its path there. If the user has approved it as the file
    /// `expected`, it must still lead there.
    pub fn show(&self, path: &Path, expected: Option<&Path>) -> Result<PathBuf> {
        let (real_path, file) = self.open(path)?;
        if expected.is_some_and(|expected| expected != real_path) {
            return Err(Error::refused(format!("{} now leads to another file", path.display())));
        }
        let mut content = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut content).cannot(format_args!("read {}", path.display()))?;
        let name = path.file_name().unwrap_or(OsStr::new("file"));
        let inside = self.store(Digest::of(path.as_os_str().as_bytes()), name, &content)?;
        // The copy's own path always works, so the link is only a convenience.
        let _ = self.link(&normalize(path), &inside);
        let event = Event::FileShown { path: path.display().to_string(), digest: Digest::of(&content) };
        self.job.update_with_events([event], |_| {})?;
        Ok(inside)
    }

    /// Gives the sandbox a new file, such as an image from the clipboard, and returns its path there.
    pub fn show_content(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let digest = Digest::of(content);
        let inside = self.store(digest, Path::new(name).file_name().unwrap_or(OsStr::new("file")), content)?;
        self.job.update_with_events([Event::FileShown { path: name.into(), digest }], |_| {})?;
        Ok(inside)
    }

    fn open(&self, path: &Path) -> Result<(PathBuf, File)> {
        self.require_allowed(path)?;
        let open = || {
            let real_path = path.canonicalize()?;
            if !real_path.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(&real_path)?;
            if file.metadata()?.len() > MAX_FILE_BYTES {
                return Err(io::Error::other(format!("it is larger than {}", text::size(MAX_FILE_BYTES))));
            }
            Ok((real_path, file))
        };
        open().map_err(|error| Error::refused(format!("{} cannot be shown: {error}", path.display())))
    }

    fn is_visible(&self, path: &Path, real_path: &Path) -> Result<bool> {
        let in_project = real_path.strip_prefix(&self.job.task.project);
        let SandboxLocation::Local(local) = self.sandbox.location() else {
            // Of this machine's files, a worker has only those of the project.
            let Ok(relative) = in_project else { return Ok(false) };
            let relative = RelPath::new(relative.as_os_str().as_bytes());
            let written = overlay::upper(&self.job.paths.agent_workspace(self.job.key)).join(relative.as_path());
            let is_in_base = self.job.base.get().is_some_and(|base| base.version(&relative).is_some());
            return Ok(path == real_path && (is_in_base || written.is_file()));
        };
        let mounts = &local.processes.mounts;
        match in_project {
            // The project has files that the sandbox lacks, such as those that were saved after the run began.
            Ok(relative) if mounts.shows(path) => {
                let relative = RelPath::new(relative.as_os_str().as_bytes());
                let metadata = local.filter.sandbox_tree().and_then(|tree| tree.metadata(&relative));
                Ok(metadata.cannot("read the sandbox's files")?.is_some())
            }
            _ => Ok(mounts.shows(path)),
        }
    }

    fn credential_warning(&self, paths: [&Path; 2], start: &[u8]) -> Option<&'static str> {
        let task = &self.job.task;
        let home = task.submitter.home().unwrap_or(Path::new("/root"));
        let logins = task.resolved_agent.secret_files(&task.submitter);
        let is_named_like_secret = |path: &&Path| {
            is_secret_path(path, home)
                || is_secret_file(&path.file_name().unwrap_or_default().to_string_lossy())
                || logins.iter().any(|login| login == path)
        };
        if !masker().find(start).is_empty() {
            Some("it seems to hold a credential")
        } else {
            paths.iter().any(is_named_like_secret).then_some("its name suggests that it holds a credential")
        }
    }

    /// Writes a copy into the directory that the sandbox sees read-only. Its name there needs no quoting in a prompt.
    fn store(&self, key: Digest, name: &OsStr, content: &[u8]) -> Result<PathBuf> {
        let is_plain = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
        let name = name.to_string_lossy().replace(|character| !is_plain(character), "_");
        let relative = Path::new(&key.short()).join(name);
        let copy = self.job.paths.agent_workspace(self.job.key).join(SHOWN_FILES).join(&relative);
        let written = fs::create_dir_all(copy.parent().unwrap_or(&copy)).and_then(|()| fs::write(&copy, content));
        written.cannot("copy the file into the sandbox")?;
        if let Some(remote) = self.sandbox.remote() {
            remote.files.send(SandboxDirectory::Shown)?;
        }
        Ok(Path::new(SHOWN_FILES_INSIDE).join(relative))
    }

    /// Makes `path` lead to the copy, if it is in one of the sandbox's private directories and nothing is there.
    fn link(&self, path: &Path, inside: &Path) -> io::Result<()> {
        let SandboxLocation::Local(local) = self.sandbox.location() else { return Ok(()) };
        let Some((directory, relative)) = local.processes.mounts.private_directory(path) else { return Ok(()) };
        let relative = RelPath::new(relative.as_os_str().as_bytes());
        let tree = FileTree::open(directory)?;
        tree.create_dir_all(&relative.parent())?;
        tree.create(&relative, FileKind::Link, |target| target.write_all(inside.as_os_str().as_bytes()))
    }
}

impl HostFile {
    /// Describes the file for the user who decides whether to show it, in one line for each fact.
    pub fn describe(&self) -> String {
        let mut lines = Vec::from_iter(self.warning.as_ref().map(|warning| format!("Warning: {warning}.")));
        if self.real_path != self.path {
            lines.push(format!("It is the file {}.", self.real_path.display()));
        }
        lines.push(format!("The agent gets a read-only copy ({}).", text::size(self.size)));
        lines.join("\n")
    }
}
