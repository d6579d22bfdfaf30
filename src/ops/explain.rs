//! What a role would decide, with the answers that the developer has saved for it.

use std::path::{Component, Path, PathBuf};

use crate::config::answers;
use crate::config::places::Places;
use crate::config::role::Roles;
use crate::domain::change::Touch;
use crate::domain::path::RelPath;
use crate::domain::role::{Decision, Role, Ruling};
use crate::error::{Error, Result};
use crate::policy::host_rule::Destination;
use crate::policy::invocation::Invocation;
use crate::policy::permissions::Permissions;
use crate::workspace::sorter;

pub enum Subject {
    Command(Vec<String>),
    File(PathBuf, Touch),
    Host(String),
}

pub fn explain(places: &Places, roles: &Roles, role: &Role, subject: Subject) -> Result<Ruling> {
    let mut permissions = Permissions::new(role)?;
    answers::load(places, &roles.project, &role.name)?.into_iter().for_each(|answer| permissions.add(answer));
    match subject {
        Subject::Command(words) => Ok(command(&permissions, words, &roles.project)),
        Subject::File(path, touch) => {
            let path = in_project(&path, &roles.project)?;
            let submitter = super::submitter::with_environment(&super::submitter::identity(&roles.project), role);
            let ruling = permissions.file(&path, touch);
            let (rule, source) = (
                "it is scratch, which is always writable and never part of a change".into(),
                "the ignore files".into(),
            );
            let is_scratch = sorter::is_scratch_on_host(&roles.project, &submitter, &path);
            Ok(if is_scratch {
                Ruling { decision: Decision::Allow, rule, source, reason: None, ..ruling }
            } else {
                ruling
            })
        }
        Subject::Host(text) => {
            let (scheme, rest) = text.split_once("://").unwrap_or(("https", &text));
            let destination =
                Destination::parse(rest.split('/').next().unwrap_or(rest), if scheme == "http" { 80 } else { 443 });
            let bad = |why| {
                Error::usage(format!("\"{text}\" is not a host: {why}"))
                    .hint("give one such as example.com or example.com:8080")
            };
            Ok(permissions.host(&destination.map_err(bad)?))
        }
    }
}

/// The filter judges `env` and then what that starts. The second is the one that matters.
fn command(permissions: &Permissions, words: Vec<String>, project: &Path) -> Ruling {
    let mut invocation = Invocation::of(words);
    let searched = std::env::var_os("PATH").filter(|_| !invocation.path.contains('/'));
    let mut folders: Vec<PathBuf> =
        searched.map_or_else(|| vec![project.to_owned()], |path| std::env::split_paths(&path).collect());
    let found = folders
        .drain(..)
        .find_map(|folder| folder.join(&invocation.path).canonicalize().ok().filter(|it| it.is_file()));
    invocation.resolved = found.map(|path| path.to_string_lossy().into_owned());
    let ruling = permissions.command(&invocation);
    let started: Vec<String> =
        invocation.arguments().iter().skip_while(|word| word.starts_with('-') || word.contains('=')).cloned().collect();
    match invocation.program() == "env" && ruling.decision == Decision::Allow && !started.is_empty() {
        true => command(permissions, started, project),
        false => ruling,
    }
}

/// A relative path starts at the current folder if that is in the project, and else at the project's root.
fn in_project(path: &Path, project: &Path) -> Result<RelPath> {
    let start = std::env::current_dir()
        .ok()
        .filter(|current| current.starts_with(project))
        .unwrap_or_else(|| project.to_owned());
    let mut whole = PathBuf::new();
    for part in start.join(path).components() {
        match part {
            Component::ParentDir => _ = whole.pop(),
            part => whole.push(part),
        }
    }
    let inside = whole.strip_prefix(project).ok().filter(|inside| !inside.as_os_str().is_empty());
    inside.map(|inside| RelPath::new(inside.as_os_str().as_encoded_bytes())).ok_or_else(|| {
        Error::usage(format!("{} is not a file in the project {}", path.display(), project.display()))
            .hint("outside it a task can write only to its own HOME and /tmp, which are thrown away")
    })
}
