//! `roles`, `explain`, `trust` and `validate`: the commands that inspect config files. None of them opens the store.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use super::role_text;
use crate::cli::arguments::ExplainArguments;
use crate::cli::output;
use crate::config::file::source::TomlSource;
use crate::config::file::validate;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::config::task::{self, TaskFlags};
use crate::config::{agent, answers, project, role};
use crate::console;
use crate::domain::change::FileOp;
use crate::domain::text;
use crate::engine::{self, Engine, ExplainSubject};
use crate::error::{Error, ErrorKind, Result};

/// Opens the role and agent definitions of the selected project, or else of the current directory's project.
pub fn open_library(selected_project: Option<&Path>) -> Result<(Paths, DefinitionLibrary)> {
    let paths = Paths::from_environment()?;
    let library = DefinitionLibrary::open(&paths, &project::find(selected_project)?);
    Ok((paths, library))
}

/// Prints a warning if the project has `.checkrein/` files that are ignored because they are not trusted.
pub fn warn_of_untrusted(library: &DefinitionLibrary) {
    if let Some(warning) = library.project_files.warning() {
        output::warning(warning);
    }
}

/// Prints a warning for each role file that sets nothing.
pub fn warn_of_empty_roles(library: &DefinitionLibrary) {
    for warning in role::empty_file_warnings(library) {
        output::warning(warning);
    }
}

/// Opens the library for new tasks. If the project's files have been edited since they were trusted and someone is at
/// the terminal, shows the edits and asks whether to trust them.
pub fn load_library_for_tasks(engine: &Engine, project: &Path) -> Result<DefinitionLibrary> {
    let mut library = engine.library(project)?;
    if !library.project_files.are_edited() || !output::can_ask() {
        return Ok(library);
    }
    output::notice("The project's .checkrein/ files have changed since you trusted them:");
    for line in library.project_files.diff() {
        output::notice(format_args!("  {line}"));
    }
    if output::confirm("These decide what a task here may see and do. Trust the changes?") {
        library.trust()?;
    }
    Ok(library)
}

/// Warns about each queue limit on an unknown role, agent or provider, because a misspelt name limits nothing. This is
/// not an error, since another project may define that name.
pub fn warn_of_unknown_limits(paths: &Paths, library: &DefinitionLibrary) {
    // A config.toml that cannot be read is reported when a task is added, so it is ignored here.
    let Ok(Settings { queue, providers, .. }) = Settings::load(paths) else { return };
    let kinds = [
        ("role", queue.roles, library.names(&role::ROLES)),
        ("agent", queue.agents, library.names(&agent::AGENTS)),
        ("provider", queue.providers, providers.into_keys().collect()),
    ];
    for (kind, limits, known) in kinds {
        for name in limits.keys().filter(|name| !known.contains(name)) {
            let problem = Error::usage(format!(
                "queue.{kind}s in config.toml limits \"{name}\", and there is no such {kind} here"
            ))
            .suggest(name, &known);
            output::warning(problem.one_line());
        }
    }
}

/// Lists the roles, or prints the role called `name` in full.
pub fn roles(selected_project: Option<&Path>, name: Option<&str>, json: bool) -> Result<()> {
    let (paths, library) = open_library(selected_project)?;
    warn_of_untrusted(&library);
    warn_of_empty_roles(&library);
    let Some(name) = name else {
        // One broken file must not hide the rest.
        let mut roles = Vec::new();
        let mut first_error = None;
        for name in library.names(&role::ROLES) {
            match role::load(&library, &name) {
                Ok(role) => roles.push(role),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        if json {
            output::json(&roles.iter().map(role_text::role_object).collect::<Vec<_>>())?;
        } else {
            role_text::print_table(&roles)?;
        }
        return match first_error {
            Some(error) => Err(error),
            None => Ok(()),
        };
    };
    let role = role::load(&library, name)?;
    let answers = answers::load(&paths, &library.project, name)?;
    if json { output::json(&role_text::role_object(&role)) } else { role_text::print_details(&role, &answers) }
}

/// Prints what a role decides about one command, file or host, and the rule that decides it.
pub fn explain(selected_project: Option<&Path>, arguments: ExplainArguments) -> Result<()> {
    let ExplainArguments { role, write, delete, host, command, json } = arguments;
    let (paths, library) = open_library(selected_project)?;
    warn_of_untrusted(&library);
    warn_of_empty_roles(&library);
    // Drafting a dummy task selects the same role that a task added here would get.
    let role =
        task::from_flags(&TaskFlags { role, command: vec!["true".into()], ..TaskFlags::default() }, &library)?.role;
    let subject = match (write, delete, host) {
        (Some(path), ..) => ExplainSubject::File(path, FileOp::Write),
        (_, Some(path), _) => ExplainSubject::File(path, FileOp::Delete),
        (.., Some(host)) => ExplainSubject::Host(host),
        _ => ExplainSubject::Command(command),
    };
    let ruling = engine::explain_ruling(&paths, &library, &role, subject)?;
    if json {
        return output::json(&json!({
            "decision": ruling.decision,
            "rule": ruling.rule,
            "source": ruling.source,
            "reason": ruling.reason,
        }));
    }
    match &ruling.reason {
        Some(reason) => output::line(format_args!("{}: {}: {reason}", ruling.decision, ruling.rule))?,
        None => output::line(format_args!("{}: {}", ruling.decision, ruling.rule))?,
    }
    output::line(format_args!("  from {}", ruling.source))
}

/// Prints the project's `.checkrein/` files and trusts them as they are now, or revokes that trust.
pub fn trust(selected_project: Option<&Path>, yes: bool, revoke: bool) -> Result<()> {
    let (_, mut library) = open_library(selected_project)?;
    let directory = library.project.join(".checkrein");
    if revoke {
        library.project_files.revoke()?;
        return output::line(format_args!("the files in {} are no longer trusted", directory.display()));
    }
    if library.project_files.files.is_empty() && library.project_files.are_edited() {
        library.project_files.revoke()?;
        return output::line(format_args!(
            "the files that were in {} are gone, and are no longer trusted",
            directory.display()
        ));
    }
    if library.project_files.files.is_empty() {
        return output::line(format_args!(
            "there is nothing to trust: {} has no project.toml, roles or agents",
            directory.display()
        ));
    }
    let changed: Vec<String> = library.project_files.changed().into_iter().map(str::to_owned).collect();
    library.project_files.assume_trusted()?;
    for (name, source) in &library.project_files.files {
        // `assume_trusted` has already failed if any file cannot be read.
        let Ok(source) = source else { continue };
        output::line(format_args!(
            "── .checkrein/{name}{}",
            if changed.contains(name) { " (this version is not trusted)" } else { "" }
        ))?;
        for line in source.text().lines() {
            output::line(format!("   {}", line.replace('\t', "    ")).trim_end())?;
        }
        library.check_project_file(name)?;
    }
    if library.project_files.files.contains_key(&format!("roles/{}.toml", role::DEFAULT)) {
        output::notice(format_args!(
            "This replaces the default role, {}, for every task in the project.",
            role::DEFAULT
        ));
    }
    warn_of_empty_roles(&library);
    let should_ask = !yes && !changed.is_empty() && output::can_ask();
    if should_ask && !output::confirm("These decide what a task here may see and do. Trust them?") {
        return Err(Error::refused("nothing was trusted"));
    }
    library.project_files.save_trust()?;
    output::line(format_args!(
        "trusted {}; after an edit, run `checkrein trust` again",
        text::count(library.project_files.files.len(), "file")
    ))
}

/// Checks each file and prints the results. The exit code is that of a usage error if any file is invalid.
pub fn validate(selected_project: Option<&Path>, files: &[PathBuf], json: bool) -> Result<ExitCode> {
    let (paths, mut library) = open_library(selected_project)?;
    // Nothing runs, so a project's files can be checked against each other before they are trusted.
    let trust_warning = library.project_files.warning();
    // A file that cannot be read is reported below, if it is among those to check.
    let _ = library.project_files.assume_trusted();
    let check = |file: &PathBuf| match validate::validate(file, &library) {
        ("config", Ok(())) => (
            "config",
            TomlSource::read(file).and_then(|source| console::validate_ui_config(&paths, &Settings::read(&source)?)),
        ),
        result => result,
    };
    let results: Vec<_> = files.iter().map(|file| (file.display(), check(file))).collect();
    if json {
        let listed = results.iter().map(|(file, (kind, result))| {
            let error = result.as_ref().err();
            let line = error.and_then(|error| error.location.as_ref()).map(|location| location.line());
            json!({
                "file": file.to_string(),
                "kind": kind,
                "ok": error.is_none(),
                "line": line,
                "error": error.map(Error::one_line),
            })
        });
        output::json(&listed.collect::<Vec<_>>())?;
    } else {
        for (file, (kind, result)) in &results {
            match result {
                Ok(()) => output::line(format_args!("{file}: a valid {kind} file"))?,
                Err(error) => output::error(error),
            }
        }
        // The files that cannot be read have been reported above.
        let tasks = files.iter().filter_map(|file| task::from_file(file, &TaskFlags::default(), &library).ok());
        let task_warnings: Vec<_> = tasks.flat_map(|draft| draft.warnings()).collect();
        warn_of_unknown_limits(&paths, &library);
        if let Some(warning) = trust_warning {
            output::warning(warning);
        }
        let roles = files.iter().zip(&results).filter(|(_, (_, (kind, _)))| *kind == "role");
        let role_warnings = roles.filter_map(|(file, _)| role::empty_file_warning(&TomlSource::read(file).ok()?));
        for warning in task_warnings.into_iter().chain(role_warnings) {
            output::warning(warning);
        }
    }
    Ok(if results.iter().all(|(_, (_, result))| result.is_ok()) {
        ExitCode::SUCCESS
    } else {
        ErrorKind::Usage.exit_code().into()
    })
}
