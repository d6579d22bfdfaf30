//! New checks for a task that has been added already, from `verify --check` or `verify --refresh`.

use super::tables::{check_from_line, checks, reviewers, services};
use super::{TaskFlags, TaskLayers};
use crate::config::file::source::TomlSource;
use crate::config::file::values;
use crate::config::library::DefinitionLibrary;
use crate::config::trust::DEFAULTS_FILE;
use crate::domain::review::Reviewer;
use crate::domain::role::Role;
use crate::domain::task::{Check, KnownFailures, Service, TaskSpec};
use crate::domain::text;
use crate::error::{Error, Result};

/// What replaces a task's checks.
pub struct ChecksReplacement {
    /// The new checks, or `None` if the task keeps its own.
    checks: Option<Vec<Check>>,
    project: Option<ProjectSetup>,
}

/// What `--refresh` takes from the project's defaults, besides the checks.
struct ProjectSetup {
    setup: Option<String>,
    services: Vec<Service>,
    reviewers: Vec<Reviewer>,
    known_failures: Option<KnownFailures>,
}

impl ChecksReplacement {
    /// Takes the shell lines of `--check`.
    pub fn from_lines(lines: &[String]) -> Result<Self> {
        Ok(Self { checks: Some(lines.iter().map(|line| check_from_line(line)).collect::<Result<_>>()?), project: None })
    }

    /// Takes the project's trusted defaults. Any `lines` stand in for the project's checks.
    pub fn from_project(library: &DefinitionLibrary, role: &Role, lines: &[String]) -> Result<Self> {
        library.project_files.require_trusted_version()?;
        let Some(defaults) = library.project_files.trusted(DEFAULTS_FILE) else {
            return Err(Error::refused("the project has no trusted .checkrein/project.toml to take checks from")
                .hint("`checkrein init` writes one, and --check LINE gives the checks directly"));
        };
        let layers = TaskLayers::read(&TomlSource::new("", ""), Some(defaults))?;
        let flags = TaskFlags { checks: lines.to_vec(), ..TaskFlags::default() };
        let checks = checks(layers.tables(lines, |file| &file.check), &flags, &library.project, role)?;
        let project = ProjectSetup {
            setup: layers.parsed(|file| &file.setup, |line| values::non_blank("setup", line))?,
            services: services(layers.tables(&[], |file| &file.service))?,
            reviewers: reviewers(layers.tables(&[], |file| &file.check), library)?,
            known_failures: layers.value(|file| file.known_failures),
        };
        Ok(Self { checks: Some(checks).filter(|checks| !checks.is_empty()), project: Some(project) })
    }

    pub fn apply_to(&self, spec: &mut TaskSpec) {
        if let Some(checks) = &self.checks {
            spec.checks = checks.clone();
        }
        if let Some(project) = &self.project {
            spec.setup = project.setup.clone();
            spec.services = project.services.clone();
            spec.known_failures = project.known_failures.unwrap_or(spec.known_failures);
            if !project.reviewers.is_empty() {
                spec.reviewers = project.reviewers.clone();
            }
        }
    }

    /// Says what is replaced, worded to follow "the developer". An agent may come to read this.
    pub fn describe(&self) -> String {
        let visible = self.checks.iter().flatten().filter(|check| !check.hidden);
        let names: Vec<_> = visible.map(|check| format!("`{}`", text::shorten(&check.name, 80))).collect();
        match (&self.project, &self.checks) {
            (None, _) => format!("replaced the checks with {}", text::short_list(&names)),
            (Some(_), None) => "took the project's current set-up".into(),
            (Some(_), Some(_)) if names.is_empty() => "took the project's current set-up and checks".into(),
            (Some(_), Some(_)) => {
                format!("took the project's current set-up, and the checks {}", text::short_list(&names))
            }
        }
    }
}
