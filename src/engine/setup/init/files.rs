//! Writes the project's defaults and its role.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use toml_edit::{Array, Value};

use super::{ProjectSurvey, ROLE_FILE, RoleGrant};
use crate::config::file::source;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::task;
use crate::config::trust::DEFAULTS_FILE;
use crate::domain::role::{Role, Rule};
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::toolchains::detect::{self, DetectedToolchain};

/// What `init` has decided so far.
#[derive(Default)]
pub struct ProjectSetup {
    /// One toolchain for each of the survey's ecosystems.
    pub toolchains: Vec<DetectedToolchain>,
    pub grants: Vec<RoleGrant>,
    pub allows_known_failures: bool,
    pub runs_commit_hooks: bool,
    /// Whether an earlier call of [`write`] has created the files.
    is_written: bool,
}

impl ProjectSetup {
    /// Takes the best toolchain of each ecosystem.
    pub fn new(survey: &ProjectSurvey) -> Self {
        Self { toolchains: survey.alternatives.iter().map(|list| list[0].clone()).collect(), ..Self::default() }
    }
}

/// Writes both files and trusts them. If the first call fails, it leaves neither. Returns their paths.
pub fn write(
    paths: &Paths,
    library: &DefinitionLibrary,
    survey: &ProjectSurvey,
    setup: &mut ProjectSetup,
) -> Result<[PathBuf; 2]> {
    let directory = library.project.join(".checkrein");
    if let Some(link) = [directory.clone(), directory.join("roles")].iter().find(|path| path.is_symlink()) {
        return Err(Error::refused(format!("{} is a link", link.display())).hint("remove it"));
    }
    if setup.is_written && !DefinitionLibrary::open(paths, &library.project).project_files.are_trusted() {
        return Err(Error::refused("the files in .checkrein/ were edited meanwhile, so they are left as they are")
            .hint("review them with `checkrein trust`"));
    }
    let files = [
        (directory.join(DEFAULTS_FILE), defaults(survey, setup)),
        (directory.join(ROLE_FILE), project_role(&survey.inherited, &setup.grants)),
    ];
    let mut created = Vec::new();
    let mut write = || {
        fs::create_dir_all(directory.join("roles")).cannot(format_args!("make {}", directory.display()))?;
        for (path, text) in &files {
            let written = if setup.is_written {
                source::write_atomically(path, text)
            } else {
                fs::File::create_new(path)
                    .inspect(|_| created.push(path))
                    .and_then(|mut file| file.write_all(text.as_bytes()))
            };
            written.cannot(format_args!("write {}", path.display()))?;
        }
        trust_own_files(DefinitionLibrary::open(paths, &library.project))
    };
    if let Err(error) = write() {
        for path in created {
            // The first error is the one to report.
            let _ = fs::remove_file(path);
        }
        return Err(error);
    }
    setup.is_written = true;
    Ok(files.map(|(path, _)| path))
}

/// Trusts the project's files, provided that only those of `init` are new.
fn trust_own_files(mut library: DefinitionLibrary) -> Result<()> {
    let mut unseen = library.project_files.changed();
    unseen.retain(|name| ![DEFAULTS_FILE, ROLE_FILE].contains(name) && library.project_files.files.contains_key(*name));
    if !unseen.is_empty() {
        return Err(Error::refused(format!("{} appeared in .checkrein/ meanwhile", text::short_list(&unseen))));
    }
    library.project_files.assume_trusted()?;
    if let Some(source) = library.project_files.trusted(DEFAULTS_FILE) {
        task::check_defaults(source, &library)?;
    }
    library.project_files.save_trust()
}

/// Returns a toolchain's `report` as a path from the project's root.
pub(super) fn report_path(dir: &str, toolchain: &DetectedToolchain) -> Option<String> {
    // The names in a toolchain's texts are quoted for the shell.
    let report = shell_words::split(toolchain.report.as_ref()?).ok()?.concat();
    let parts = [dir, &toolchain.subdirectory, &report];
    Some(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"))
}

/// Returns the text of the project's task defaults.
fn defaults(survey: &ProjectSurvey, setup: &ProjectSetup) -> String {
    let mut text =
        "# Every task in this project starts from these keys. After an edit, run `checkrein trust`.\n\n".to_owned();
    let keys = [
        ("agent", survey.agents.first().cloned()),
        ("dir", Some(survey.dir.clone()).filter(|dir| !dir.is_empty())),
        ("setup", detect::joined_setup(&setup.toolchains)),
        ("known_failures", setup.allows_known_failures.then(|| "allow".into())),
    ];
    for (key, value) in keys {
        text.extend(value.map(|value| format!("{key} = {}\n", Value::from(value))));
    }
    if setup.runs_commit_hooks {
        text += "commit_hooks = true\n";
    }
    if setup.toolchains.iter().all(|toolchain| toolchain.test.is_none()) {
        text += "\n# Nothing is verified without a check:\n# [[check]]\n# run = \"make test\"\n";
    }
    for toolchain in &setup.toolchains {
        let Some(test) = &toolchain.test else { continue };
        text += &format!("\n[[check]]\nrun = {}\n", Value::from(toolchain.line(test)));
        text.extend(report_path(&survey.dir, toolchain).map(|path| format!("report = {}\n", Value::from(path))));
    }
    text
}

/// Returns the text of the project's role. Its lists replace the inherited ones, so they repeat the inherited entries.
fn project_role(inherited: &Role, grants: &[RoleGrant]) -> String {
    let list = |key: &str, mut values: Vec<Value>| {
        for (_, value) in grants.iter().map(RoleGrant::entry).filter(|(own, _)| *own == key) {
            if values.iter().all(|known| known.to_string() != value.to_string()) {
                values.push(value);
            }
        }
        Array::from_iter(values)
    };
    let texts = |rules: &[Rule]| rules.iter().map(|rule| Value::from(&rule.text)).collect();
    let env = list("env", inherited.env.iter().map(Value::from).collect());
    let show = list("files.show", texts(&inherited.files.show));
    let host = list("files.host", texts(&inherited.files.host));
    let overlay = list("files.overlay", texts(&inherited.files.overlay));
    let allow = list("network.allow", texts(&inherited.network.allow));
    let ports = list("network.ports", inherited.network.ports.iter().map(|port| i64::from(*port).into()).collect());
    format!(
        "# This project's version of the default role. Every other role here starts from it.\n\
         # After an edit, run `checkrein trust`.\n\n\
         # Variables that are passed in.\nenv = {env}\n\n\
         [files]\n\
         # Hidden files that a task may see.\nshow = {show}\n\
         # Files of this machine that a task may read.\nhost = {host}\n\
         # Directories of this machine that a task may also write to. Its writes are thrown away.\noverlay = {overlay}\n\n\
         [network]\n\
         # Hosts that a task reaches without asking.\nallow = {allow}\n\
         # Ports of this machine's loopback that a task reaches.\nports = {ports}\n"
    )
}
