//! What a role would decide, with the answers that the developer has saved for it.

use std::path::{Component, Path, PathBuf};

use crate::config::answers;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::domain::change::Touch;
use crate::domain::path::RelPath;
use crate::domain::role::{Decision, Role, Ruling};
use crate::error::{Error, Result};
use crate::policy::commands::invocation::{Invocation, is_shell};
use crate::policy::hosts::rule::{CanonicalHost, Destination};
use crate::policy::permissions::Permissions;
use crate::workspace::collect::classifier;

pub enum Subject {
    Command(Vec<String>),
    File(PathBuf, Touch),
    Host(String),
}

pub fn explain(paths: &Paths, library: &DefinitionLibrary, role: &Role, subject: Subject) -> Result<Ruling> {
    let mut permissions = Permissions::new(role)?;
    answers::load(paths, &library.project, &role.name)?.into_iter().for_each(|answer| permissions.add_answer(answer));
    match subject {
        Subject::Command(words) => Ok(match &words[..] {
            [line] if line.contains(' ') => {
                command(&permissions, vec!["sh".into(), "-c".into(), line.clone()], &library.project)
            }
            _ => command(&permissions, words, &library.project),
        }),
        Subject::File(path, touch) => {
            let path = in_project(&path, &library.project)?;
            // What holds for a directory is what holds for the files in it.
            let path = if library.project.join(path.as_path()).is_dir() { path.join("-") } else { path };
            let submitter = crate::engine::tasks::submitter::with_environment(
                &crate::engine::tasks::submitter::identity(&library.project)?,
                role,
            );
            let ruling = permissions.file(&path, touch);
            let (rule, source) = (
                "it is scratch, which is always writable and never part of a change".into(),
                "the ignore files".into(),
            );
            let is_scratch = classifier::is_scratch_on_host(&library.project, &submitter, &path);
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
            let destination = destination.map_err(bad)?;
            let mut ruling = permissions.host(&destination);
            if matches!(destination.host, CanonicalHost::Address(address) if address.is_loopback())
                && !permissions.ports().contains(&destination.port)
            {
                ruling.reason = Some(
                    "tools inside take localhost for the sandbox itself; a port of this machine goes in network.ports"
                        .into(),
                );
            }
            Ok(ruling)
        }
    }
}

/// The filter judges `env` or a shell, and then each thing that it starts. The strictest is the one that matters.
fn command(permissions: &Permissions, words: Vec<String>, project: &Path) -> Ruling {
    let mut invocation = Invocation::from_argv(words);
    let searched = std::env::var_os("PATH").filter(|_| !invocation.path.contains('/'));
    let mut directories: Vec<PathBuf> =
        searched.map_or_else(|| vec![project.to_owned()], |path| std::env::split_paths(&path).collect());
    let found = directories
        .drain(..)
        .find_map(|directory| directory.join(&invocation.path).canonicalize().ok().filter(|it| it.is_file()));
    invocation.resolved = found.map(|path| path.to_string_lossy().into_owned());
    let ruling = permissions.command(&invocation);
    let started = match invocation.arguments() {
        [flags, line, ..] if is_shell(invocation.program()) && flags.starts_with('-') && flags.ends_with('c') => {
            commands_in(line)
        }
        rest if invocation.program() == "env" => {
            vec![rest.iter().skip_while(|word| word.starts_with('-')).cloned().collect()]
        }
        _ => Vec::new(),
    };
    let programs = started
        .into_iter()
        .map(|words: Vec<String>| words.into_iter().skip_while(|word| word.contains('=')).collect::<Vec<_>>());
    let rulings = programs.filter(|words| !words.is_empty()).map(|words| command(permissions, words, project));
    let severity = |ruling: &Ruling| (ruling.decision == Decision::Deny, ruling.decision == Decision::Ask);
    rulings.fold(ruling, |worst, next| if severity(&next) >= severity(&worst) { next } else { worst })
}

/// The simple commands of a shell line, as far as they can be told without running it.
fn commands_in(line: &str) -> Vec<Vec<String>> {
    const NO_PROGRAMS: [&str; 8] = ["cd", "export", "set", "exit", "for", "done", "fi", "}"];
    const LEAD_IN: [&str; 9] = ["if", "then", "else", "do", "while", "until", "exec", "!", "{"];
    let mut quote = None;
    let parts = line.split(|character| {
        match (quote, character) {
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
        quote.is_none() && ";&|()`\n".contains(character)
    });
    let words = parts.filter_map(|part| shell_words::split(part).ok());
    let commands =
        words.map(|words| words.into_iter().skip_while(|word| LEAD_IN.contains(&word.as_str())).collect::<Vec<_>>());
    commands.filter(|words| words.first().is_some_and(|first| !NO_PROGRAMS.contains(&first.as_str()))).collect()
}

/// A relative path starts at the current directory if that is in the project, and else at the project's root.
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
