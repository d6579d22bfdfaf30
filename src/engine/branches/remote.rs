//! Runs git and other programs in the user's own session, where their credentials are, and fetches a branch there.

use std::process::{Command, Stdio};

use super::{start, tip};
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::store::Store;
use crate::error::{Error, Result};
use crate::secrets::masker;
use crate::terminal::plain::PlainText;
use crate::workspace::git::history::GitHistory;

const ERROR_LINES: usize = 12;

/// The session of the command or the console, in one task's project.
pub struct UserSession<'a> {
    pub task: &'a Task,
    /// Whether git and ssh may ask for a password on the terminal.
    pub may_prompt: bool,
}

impl UserSession<'_> {
    /// Updates the repository's copy of the remote's branch `name`, and of the branch that the task began on.
    pub fn fetch(&self, history: &GitHistory, store: &Store, name: &str) -> Result<()> {
        // An address in place of a remote's name has no such copies.
        let remotes = history.remotes()?;
        let remote = tip::push_remote(history, self.task, name)?.filter(|remote| remotes.contains(remote));
        let Some(remote) = remote else { return Ok(()) };
        let base = start::base_branch(history, store, self.task)?.map(|branch| branch.name).filter(|base| base != name);
        let wanted: Vec<_> = [name].into_iter().chain(base.as_deref()).collect();
        let source = self.push_source(&remote)?;
        let existing = self.remote_tips(&source, &wanted)?;
        let copy_of = |name: &str| format!("refs/remotes/{remote}/{name}");
        if existing.iter().all(|(found, _)| found != name) {
            self.git(&["update-ref", "-d", &copy_of(name)])?;
        }
        let outdated =
            existing.iter().filter(|(name, tip)| history.resolve_commit(&copy_of(name)).as_ref() != Some(tip));
        let refspecs: Vec<_> = outdated.map(|(name, _)| format!("+refs/heads/{name}:{}", copy_of(name))).collect();
        if refspecs.is_empty() {
            return Ok(());
        }
        let fetch = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--", &source];
        self.git(&fetch.into_iter().chain(refspecs.iter().map(String::as_str)).collect::<Vec<_>>()).map(drop)
    }

    /// Returns what to give git in order to read from the place that a push to `remote` writes to.
    pub fn push_source(&self, remote: &str) -> Result<String> {
        match self.git(&["remote", "get-url", "--push", "--", remote]) {
            Ok(address) if address != self.git(&["remote", "get-url", "--", remote])? => Ok(address),
            // `remote` may be an address itself.
            _ => Ok(remote.into()),
        }
    }

    /// Returns each of the branches `names` that `source` has, with its tip.
    pub fn remote_tips(&self, source: &str, names: &[&str]) -> Result<Vec<(String, String)>> {
        let patterns: Vec<_> = names.iter().map(|name| format!("refs/heads/{name}")).collect();
        let arguments: Vec<_> =
            ["ls-remote", "--", source].into_iter().chain(patterns.iter().map(String::as_str)).collect();
        let listed = self.git(&arguments)?;
        let tips = listed.lines().filter_map(|line| line.split_once("\trefs/heads/"));
        Ok(tips.filter(|(_, name)| names.contains(name)).map(|(tip, name)| (name.into(), tip.into())).collect())
    }

    /// Runs git in the project, and returns its output.
    pub fn git(&self, arguments: &[&str]) -> Result<String> {
        let finished = self.command("git").args(arguments).output();
        let finished = finished.map_err(|error| Error::refused(format!("git cannot be started: {error}")))?;
        if finished.status.success() {
            Ok(String::from_utf8_lossy(&finished.stdout).trim().to_owned())
        } else {
            // A pre-push hook that fails may have said why on the standard output.
            let printed = PlainText::convert(&[finished.stdout, finished.stderr].concat());
            Err(Error::refused(one_line(&masker().mask_text(&text::last_lines(&printed, ERROR_LINES)))))
        }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.task.project).stdin(Stdio::null());
        if !self.may_prompt {
            let askpass = std::env::var_os("SSH_ASKPASS").unwrap_or("false".into());
            command.env("GIT_TERMINAL_PROMPT", "0").env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", askpass);
        }
        command
    }
}

/// Joins a command's output into one short line, without git's hints.
pub fn one_line(output: &str) -> String {
    let lines = output.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("hint:"));
    text::shorten(&lines.collect::<Vec<_>>().join(" "), 600)
}
