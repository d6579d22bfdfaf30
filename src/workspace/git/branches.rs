//! Looks up branches, and what the user's repository knows about their remotes.

use super::history::GitHistory;
use crate::error::{ErrorContext, Result};

/// The branches that count as default ones, besides those that a remote's HEAD names.
const USUAL_DEFAULTS: [&str; 2] = ["main", "master"];

/// A local branch, or the repository's copy of a remote's branch.
#[derive(Clone)]
pub struct BranchRef {
    pub name: String,
    pub remote: Option<String>,
}

impl BranchRef {
    pub fn full_name(&self) -> String {
        match &self.remote {
            Some(_) => format!("refs/remotes/{self}"),
            None => format!("refs/heads/{self}"),
        }
    }
}

impl std::fmt::Display for BranchRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.remote {
            Some(remote) => write!(f, "{remote}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

impl GitHistory {
    pub fn remotes(&self) -> Result<Vec<String>> {
        Ok(self.git_text(&["remote"]).cannot("list git's remotes")?.lines().map(String::from).collect())
    }

    /// Returns the addresses of `remote` as they are written in the config, with the one for pushing first.
    pub fn addresses_of(&self, remote: &str) -> Vec<String> {
        let address = |key: &&str| self.git_text(&["config", "--get", &format!("remote.{remote}.{key}")]).ok();
        ["pushurl", "url"].iter().filter_map(address).collect()
    }

    /// Returns the branch that `revision` names, or `None` for a tag, an id or an expression such as `main~2`.
    pub fn branch_named(&self, revision: &str) -> Result<Option<BranchRef>> {
        let arguments = ["rev-parse", "--verify", "--quiet", "--symbolic-full-name", "--end-of-options", revision];
        let Ok(full_name) = self.git_text(&arguments) else { return Ok(None) };
        Ok(parse_ref(&full_name, &self.remotes()?))
    }

    /// Returns every local and remote branch with its tip.
    pub fn branches(&self) -> Result<Vec<(BranchRef, String)>> {
        let arguments = ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/remotes"];
        let listed = self.git_text(&arguments).cannot("list the branches")?;
        let remotes = self.remotes()?;
        let parse =
            |line: &str| line.split_once(' ').and_then(|(id, name)| Some((parse_ref(name, &remotes)?, id.into())));
        Ok(listed.lines().filter_map(parse).filter(|(branch, _)| branch.name != "HEAD").collect())
    }

    /// Returns the names of the branches that work is usually merged into.
    pub fn default_branches(&self) -> Result<Vec<String>> {
        let heads = self.git_text(&["for-each-ref", "--format=%(symref)", "refs/remotes/*/HEAD"]);
        let remotes = self.remotes()?;
        let heads = heads.cannot("list the branches")?;
        let named = heads.lines().filter_map(|name| parse_ref(name, &remotes)).map(|branch| branch.name);
        Ok(named.chain(USUAL_DEFAULTS.map(String::from)).collect())
    }

    /// Returns the remote that git would push `branch` to. `preferred` is taken if git's config names none.
    pub fn push_remote(&self, branch: &str, preferred: Option<String>) -> Result<Option<String>> {
        let keys =
            [format!("branch.{branch}.pushRemote"), "remote.pushDefault".into(), format!("branch.{branch}.remote")];
        // A branch that follows a local one has "." as its remote.
        let configured =
            keys.iter().find_map(|key| self.git_text(&["config", "--get", key]).ok().filter(|it| it != "."));
        let remotes = self.remotes()?;
        let usual = remotes.iter().find(|name| *name == "origin" || remotes.len() == 1).cloned();
        Ok(configured.or(preferred).or(usual))
    }

    /// Returns whether the remote's branch `tracking` has had `commit` at any time that its reflog remembers.
    pub fn has_ever_had(&self, tracking: &BranchRef, commit: &str) -> bool {
        self.git_text(&["merge-base", "--fork-point", &tracking.full_name(), commit]).is_ok_and(|point| point == commit)
    }
}

fn parse_ref(full_name: &str, remotes: &[String]) -> Option<BranchRef> {
    if let Some(name) = full_name.strip_prefix("refs/heads/") {
        return Some(BranchRef { name: name.into(), remote: None });
    }
    let rest = full_name.strip_prefix("refs/remotes/")?;
    remotes.iter().find_map(|remote| {
        let name = rest.strip_prefix(remote.as_str())?.strip_prefix('/')?;
        Some(BranchRef { name: name.into(), remote: Some(remote.clone()) })
    })
}
