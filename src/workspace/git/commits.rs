//! Creates commit objects, and signs them if the user's git config says so. No branch is moved here.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use super::history::GitHistory;
use crate::domain::task::Submitter;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::memory_file;

/// How long the user has to type a passphrase, or to touch a security key.
const SIGNING_TIMEOUT: Duration = Duration::from_secs(120);

pub struct CommitWriter<'a> {
    history: &'a GitHistory,
    committer: Submitter,
    wants_signature: bool,
    /// Why signing has failed. It is then not tried again.
    signing_failure: Option<String>,
}

impl<'a> CommitWriter<'a> {
    pub fn new(history: &'a GitHistory, committer: Submitter) -> Result<Self> {
        let setting = history.git_text(&["config", "--type=bool", "--default=false", "--get", "commit.gpgSign"]);
        let wants_signature = setting.cannot("read git's config")? == "true";
        Ok(Self { history, committer, wants_signature, signing_failure: None })
    }

    pub fn wants_signature(&self) -> bool {
        self.wants_signature
    }

    /// Says that a commit is unsigned although it should have been signed, if one is.
    pub fn remark(&self) -> Option<String> {
        let lines = self.signing_failure.as_ref()?.lines().map(str::trim).filter(|line| !line.is_empty());
        let cause = text::shorten(&lines.collect::<Vec<_>>().join(" "), 300);
        Some(format!("the commit is unsigned, because signing failed: {cause}"))
    }

    /// Creates a commit, and returns its id.
    pub fn write(&mut self, tree: &str, parents: &[String], message: &str) -> Result<String> {
        self.write_as(&[], tree, parents, message)
    }

    /// Creates a copy of `commit` with the same author, and returns its id. `copies` has the copies of earlier commits,
    /// which take the place of those parents.
    pub fn write_copy(&mut self, commit: &str, copies: &BTreeMap<String, String>) -> Result<String> {
        let format = "--format=%x00%T%x00%P%x00%an%x00%ae%x00%ad%x00%B";
        let printed = self.history.git_text(&["rev-list", "-1", "--date=raw", format, commit, "--"]);
        let printed = printed.cannot(format_args!("read the commit {commit:.10}"))?;
        let [_, tree, parents, name, email, date, message] = printed.split('\0').collect::<Vec<_>>()[..] else {
            return Err(Error::refused(format!("the commit {commit:.10} is malformed")));
        };
        let parents: Vec<_> =
            parents.split_whitespace().map(|id| copies.get(id).cloned().unwrap_or_else(|| id.into())).collect();
        let date = format!("@{date}");
        let author = [("GIT_AUTHOR_NAME", name), ("GIT_AUTHOR_EMAIL", email), ("GIT_AUTHOR_DATE", &date)];
        self.write_as(&author, tree, &parents, &format!("{message}\n"))
    }

    fn write_as(&mut self, author: &[(&str, &str)], tree: &str, parents: &[String], message: &str) -> Result<String> {
        let repository = &self.history.repository;
        let commit = |is_signed: bool| {
            let mut git = repository.command(None);
            for (name, value) in [("name", &self.committer.git_name), ("email", &self.committer.git_email)] {
                if let Some(value) = value {
                    git.arg("-c").arg(format!("user.{name}={value}"));
                }
            }
            git.args(["commit-tree", tree]).args(parents.iter().flat_map(|parent| ["-p", parent]));
            if is_signed {
                git.arg("--gpg-sign").envs(&self.committer.signing);
            }
            git.envs(author.iter().copied()).stdin(memory_file(message.as_bytes()).map_err(|it| it.to_string())?);
            let mut id = String::new();
            let mut printed = repository.output_file(git, is_signed.then_some(SIGNING_TIMEOUT))?;
            printed.read_to_string(&mut id).map_err(|error| error.to_string())?;
            Ok::<_, String>(id.trim().to_owned())
        };
        if !self.wants_signature || self.signing_failure.is_some() {
            return commit(false).cannot("make the commit");
        }
        let failure = match commit(true) {
            Ok(id) => return Ok(id),
            Err(failure) => failure,
        };
        let unsigned = repository.cancel.check().map_err(|error| error.to_string()).and_then(|()| commit(false));
        self.signing_failure = Some(failure);
        unsigned.cannot("make the commit")
    }
}
