//! The `explain` command: what a role would decide, given the answers that the user has saved for it.

use std::path::{Path, PathBuf};

use crate::config::answers;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::domain::change::FileOp;
use crate::domain::path::{RelPath, normalize};
use crate::domain::role::{Decision, Role, Ruling};
use crate::engine::tasks::submitter;
use crate::error::{Error, Result};
use crate::policy::commands::invocation::{Invocation, is_shell};
use crate::policy::hosts::rule::{CanonicalHost, Destination};
use crate::policy::permissions::Permissions;
use crate::workspace::collect::classifier;

/// The command, file write or connection that the user asks about.
pub enum ExplainSubject {
    Command(Vec<String>),
    File(PathBuf, FileOp),
    Host(String),
}

/// Returns the ruling that a run under `role` would get for `subject`.
pub fn explain_ruling(
    paths: &Paths,
    library: &DefinitionLibrary,
    role: &Role,
    subject: ExplainSubject,
) -> Result<Ruling> {
    let mut permissions = Permissions::new(role)?;
    for answer in answers::load(paths, &library.project, &role.name)? {
        permissions.add_answer(answer);
    }
    match subject {
        ExplainSubject::Command(words) => {
            let argv = match &words[..] {
                [line] if line.contains(' ') => vec!["sh".into(), "-c".into(), line.clone()],
                _ => words,
            };
            Ok(explain_command(&permissions, argv, &library.project))
        }
        ExplainSubject::File(path, file_op) => explain_file(&permissions, role, &library.project, &path, file_op),
        ExplainSubject::Host(text) => explain_host(&permissions, &text),
    }
}

fn explain_file(
    permissions: &Permissions,
    role: &Role,
    project: &Path,
    path: &Path,
    file_op: FileOp,
) -> Result<Ruling> {
    let path = project_relative_path(path, project)?;
    // The ruling for a directory is the ruling for an arbitrary file in it.
    let path = if project.join(path.as_path()).is_dir() { path.join("-") } else { path };
    let submitter = submitter::with_environment(&submitter::for_project(project)?, role, &[]);
    let ruling = permissions.file(&path, file_op);
    if !classifier::is_scratch_on_host(project, &submitter, &path) {
        return Ok(ruling);
    }
    Ok(Ruling {
        decision: Decision::Allow,
        rule: "it is scratch, which is always writable and never part of a change".into(),
        source: "the ignore files".into(),
        reason: None,
        ..ruling
    })
}

/// Returns the ruling for a host name or a URL.
fn explain_host(permissions: &Permissions, text: &str) -> Result<Ruling> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
    let authority = rest.split('/').next().unwrap_or(rest);
    let default_port = if scheme == "http" { 80 } else { 443 };
    let destination = Destination::parse(authority, default_port).map_err(|why| {
        Error::usage(format!("\"{text}\" is not a host: {why}"))
            .hint("give one such as example.com or example.com:8080")
    })?;
    let mut ruling = permissions.host(&destination);
    let is_loopback = matches!(destination.host, CanonicalHost::Address(address) if address.is_loopback());
    if is_loopback && !permissions.ports().contains(&destination.port) {
        ruling.reason = Some(
            "inside a sandbox, localhost is the sandbox itself; add a port of this machine to network.ports".into(),
        );
    }
    Ok(ruling)
}

/// Returns the strictest ruling for a command. If the command is `env` or a shell, the programs that it would start are
/// judged too, as the filter would judge them.
fn explain_command(permissions: &Permissions, words: Vec<String>, project: &Path) -> Ruling {
    let mut invocation = Invocation::from_argv(words);
    let directories: Vec<PathBuf> = match std::env::var_os("PATH") {
        Some(path) if !invocation.path.contains('/') => std::env::split_paths(&path).collect(),
        _ => vec![project.to_owned()],
    };
    let found = directories
        .iter()
        .find_map(|directory| directory.join(&invocation.path).canonicalize().ok().filter(|path| path.is_file()));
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
    let rulings = programs.filter(|words| !words.is_empty()).map(|words| explain_command(permissions, words, project));
    let severity = |ruling: &Ruling| (ruling.decision == Decision::Deny, ruling.decision == Decision::Ask);
    rulings.fold(ruling, |worst, next| if severity(&next) >= severity(&worst) { next } else { worst })
}

/// Returns the simple commands of a shell line, as far as they can be found without running it.
fn commands_in(line: &str) -> Vec<Vec<String>> {
    const NOT_PROGRAMS: [&str; 8] = ["cd", "export", "set", "exit", "for", "done", "fi", "}"];
    const KEYWORDS_BEFORE_COMMAND: [&str; 9] = ["if", "then", "else", "do", "while", "until", "exec", "!", "{"];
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
    let commands = words.map(|words| {
        words.into_iter().skip_while(|word| KEYWORDS_BEFORE_COMMAND.contains(&word.as_str())).collect::<Vec<_>>()
    });
    commands.filter(|words| words.first().is_some_and(|first| !NOT_PROGRAMS.contains(&first.as_str()))).collect()
}

/// Returns `path` relative to the project's root. A relative path starts at the current directory if that is in the
/// project, and otherwise at the root.
fn project_relative_path(path: &Path, project: &Path) -> Result<RelPath> {
    let start = std::env::current_dir()
        .ok()
        .filter(|current| current.starts_with(project))
        .unwrap_or_else(|| project.to_owned());
    let normalized = normalize(&start.join(path));
    let inside = normalized.strip_prefix(project).ok().filter(|inside| !inside.as_os_str().is_empty());
    inside.map(|inside| RelPath::new(inside.as_os_str().as_encoded_bytes())).ok_or_else(|| {
        Error::usage(format!("{} is not a file in the project {}", path.display(), project.display()))
            .hint("outside it a task can write only to its own HOME and /tmp, which are thrown away")
    })
}
