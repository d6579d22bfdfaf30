//! Moves a live sandbox's HEAD to the user's, so that git there does not show the user's commits as the agent's edits.

use std::io::{self, Read};

use crate::domain::change::FileKind;
use crate::domain::path::RelPath;
use crate::workspace::base::Base;
use crate::workspace::git::{operation, reflog};
use crate::workspace::tree::FileTree;

/// The message of a sync's entry in the log of HEAD.
pub const SYNC_MESSAGE: &str = "sync: from the project";

/// What a work tree has checked out.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Checkout {
    pub commit: String,
    pub branch: Option<String>,
}

/// The `.git` directory of a live sandbox.
pub struct SandboxGit<'a>(pub &'a FileTree);

impl Checkout {
    fn head_text(&self) -> String {
        self.branch.as_ref().map_or(format!("{}\n", self.commit), |branch| format!("ref: refs/heads/{branch}\n"))
    }
}

impl SandboxGit<'_> {
    /// Returns whether the sandbox still has `checkout`, and git is not in the middle of anything there. Refs in a
    /// reftable never count as that, because their HEAD is only a placeholder.
    pub fn is_idle_at(&self, checkout: &Checkout) -> bool {
        let is_absent = |name: &str| matches!(self.0.metadata(&git_path(name)), Ok(None));
        let log = self.0.read_text(&git_path("logs/HEAD")).unwrap_or_default();
        self.0.read_text(&git_path("HEAD")) == Some(checkout.head_text())
            && reflog::entries(&log).next_back().is_none_or(|entry| entry.new == checkout.commit)
            && operation::MARKERS.iter().map(|(marker, _)| *marker).chain(["index.lock"]).all(is_absent)
    }

    /// Moves HEAD from one checkout to another. The index and the remotes' branches come from the snapshot `project`.
    pub fn move_head(&self, from: &Checkout, to: &Checkout, project: &Base) -> io::Result<()> {
        let files = &project.manifest.files;
        let index = files.get_key_value(&git_path("index"));
        for (path, file) in index.into_iter().chain(files.range(git_path("refs/remotes").descendant_range())) {
            self.replace(path, project.content(path, file)?)?;
        }
        if let Some(branch) = &to.branch {
            self.replace(&git_path("refs/heads").join(branch), format!("{}\n", to.commit).as_bytes())?;
        }
        self.replace(&git_path("HEAD"), to.head_text().as_bytes())?;
        // The last entry of the log is taken for the agent's final commit.
        let log = git_path("logs/HEAD");
        let now = jiff::Timestamp::now().as_second();
        let entry = format!("{} {} checkrein <> {now} +0000\t{SYNC_MESSAGE}\n", from.commit, to.commit);
        match self.0.metadata(&log)? {
            Some(_) => self.replace(&log, self.0.open_file(&log)?.chain(entry.as_bytes())),
            None => self.replace(&log, entry.as_bytes()),
        }
    }

    /// Replaces a file through a lock file, as git does.
    fn replace(&self, path: &RelPath, mut content: impl Read) -> io::Result<()> {
        let lock = RelPath::new([path.as_bytes(), b".lock"].concat());
        self.0.create_dir_all(&path.parent())?;
        let created = self.0.create(&lock, FileKind::file(0o644), |out| io::copy(&mut content, out));
        let result = created.and_then(|_| self.0.rename(&lock, path));
        if result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AlreadyExists) {
            // The first error is the one to report. A lock that stays makes git say so itself.
            let _ = self.0.remove_file(&lock);
        }
        result
    }
}

fn git_path(name: &str) -> RelPath {
    RelPath::new(".git").join(name)
}
