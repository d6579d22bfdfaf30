//! The `init` command: examines a project, offers to grant what its tasks need, and writes its defaults and its role.

mod packages;

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use toml_edit::{Array, Value};

use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::toolchains::{self, DetectedToolchain};
use crate::config::trust::DEFAULTS_FILE;
use crate::config::{agent, project, role, task};
use crate::domain::path::RelPath;
use crate::domain::role::{Role, Rule};
use crate::domain::text;
use crate::engine::agents::AgentResolver;
use crate::engine::tasks::submitter;
use crate::error::{Error, ErrorContext, Result};
use crate::policy::files::FilePolicy;
use crate::workspace::git::GitRepository;

const ROLE_FILE: &str = "roles/coder.toml";

/// What `init` found in a project.
pub struct ProjectSurvey {
    pub toolchains: Vec<DetectedToolchain>,
    /// The installed agents, with the default one first.
    pub agents: Vec<String>,
    pub offers: Vec<GrantOffer>,
    /// The role that the project's role starts from.
    inherited: Role,
}

/// A yes-or-no question about granting something to the project's tasks, with the consequence of each answer.
pub struct GrantOffer {
    pub question: String,
    pub if_yes: String,
    pub if_no: String,
    /// Whether approving gives tasks no secret, and no access to this machine beyond the user's own settings.
    pub is_safe: bool,
    pub grant: RoleGrant,
}

/// One entry that `init` can add to the project's role.
#[derive(Clone, PartialEq)]
pub enum RoleGrant {
    /// A hidden file of the project that tasks may see.
    Show(String),
    /// A file of the host that tasks may read.
    File(String),
    Variable(String),
    Host(String),
    Port(u16),
}

/// Examines the project. Fails if it has been set up already.
pub fn survey(paths: &Paths, library: &DefinitionLibrary) -> Result<ProjectSurvey> {
    let root = &library.project;
    let files = &library.project_files;
    let submitter = submitter::plain_submitter();
    project::check_usable(root, submitter.home(), paths)?;
    if let Some(name) = [DEFAULTS_FILE, ROLE_FILE].into_iter().find(|name| files.files.contains_key(*name)) {
        let fix = if files.are_trusted() {
            "edit it, and run `checkrein trust`"
        } else {
            "`checkrein trust` shows it, and trusts it"
        };
        return Err(Error::refused(format!("the project has .checkrein/{name} already"))
            .hint(fix)
            .hint("or remove it, to start again"));
    }
    // Trust covers all of the project's files together, and the user will have seen only those that `init` writes.
    if let Some(warning) = files.warning() {
        return Err(Error::refused(warning).hint("then run `checkrein init` again"));
    }

    let resolver = AgentResolver { paths, library, consent: &|_| false };
    let inherited = role::load(library, role::DEFAULT)?;
    let default_agent = resolver.default_agent(&submitter).ok();
    let mut agents = library.names(&agent::AGENTS);
    agents.retain(|name| {
        resolver.installed(name, &submitter).is_ok()
            && (name != agent::BUILTIN_AGENT || Some(name) == default_agent.as_ref())
    });
    agents.sort_by_key(|name| Some(name) != default_agent.as_ref());

    let policy = FilePolicy::new(&inherited)?;
    let detected = toolchains::detect(root);
    // Without the list, `init` merely asks about a tracked .env file too.
    let tracked =
        GitRepository::open(root, &submitter).and_then(|repository| repository.tracked(None).ok()).unwrap_or_default();
    let names =
        fs::read_dir(root).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let mut hidden: Vec<_> =
        names.filter(|name| name.starts_with(".env") && is_plain(name) && root.join(name).is_file()).collect();
    hidden.retain(|name| policy.hides(&RelPath::new(name), false, tracked.contains(&RelPath::new(name))));
    hidden.sort();
    let show = |name: String| GrantOffer {
        question: format!("Show {name} to tasks?"),
        if_yes: "an agent can read the secrets in it, and so send them to its model".into(),
        if_no: "tests and servers that need it fail in the sandbox".into(),
        is_safe: false,
        grant: RoleGrant::Show(format!("/{name}")),
    };
    let offers = hidden.into_iter().map(show).chain(packages::offers(root, &submitter, &detected)).collect();
    Ok(ProjectSurvey { toolchains: detected, agents, offers, inherited })
}

/// Writes both files and trusts them, or leaves neither. Returns their paths.
pub fn write(
    paths: &Paths,
    library: &DefinitionLibrary,
    survey: &ProjectSurvey,
    granted: &[RoleGrant],
) -> Result<[PathBuf; 2]> {
    let directory = library.project.join(".checkrein");
    if let Some(link) = [directory.clone(), directory.join("roles")].iter().find(|path| path.is_symlink()) {
        return Err(Error::refused(format!("{} is a link", link.display())).hint("remove it"));
    }
    let files = [
        (directory.join(DEFAULTS_FILE), defaults(survey)),
        (directory.join(ROLE_FILE), project_role(&survey.inherited, granted)),
    ];
    let mut created = Vec::new();
    let mut write = || {
        fs::create_dir_all(directory.join("roles")).cannot(format_args!("make {}", directory.display()))?;
        for (path, text) in &files {
            let mut file = fs::File::create_new(path).cannot(format_args!("write {}", path.display()))?;
            created.push(path);
            file.write_all(text.as_bytes()).cannot(format_args!("write {}", path.display()))?;
        }
        let mut library = DefinitionLibrary::open(paths, &library.project);
        let unseen: Vec<_> = library
            .project_files
            .changed()
            .into_iter()
            .filter(|name| ![DEFAULTS_FILE, ROLE_FILE].contains(name))
            .collect();
        if unseen.iter().any(|name| library.project_files.files.contains_key(*name)) {
            return Err(Error::refused(format!("{} appeared in .checkrein/ meanwhile", text::short_list(&unseen))));
        }
        library.project_files.assume_trusted()?;
        if let Some(source) = library.project_files.trusted(DEFAULTS_FILE) {
            task::check_defaults(source, &library)?;
        }
        library.project_files.save_trust()
    };
    if let Err(error) = write() {
        for path in created {
            // The first error is the one to report.
            let _ = fs::remove_file(path);
        }
        return Err(error);
    }
    Ok(files.map(|(path, _)| path))
}

/// Returns the text of the project's task defaults.
fn defaults(survey: &ProjectSurvey) -> String {
    let mut text =
        "# Every task in this project starts from these keys. After an edit, run `checkrein trust`.\n\n".to_owned();
    if let Some(agent) = survey.agents.first() {
        text += &format!("agent = {}\n", Value::from(agent));
    }
    let setup: Vec<_> = survey.toolchains.iter().filter_map(|toolchain| toolchain.setup.clone()).collect();
    if !setup.is_empty() {
        text += &format!("setup = {}\n", Value::from(setup.join(" && ")));
    }
    let tests: Vec<_> = survey.toolchains.iter().filter_map(|toolchain| toolchain.test.as_ref()).collect();
    if tests.is_empty() {
        text += "\n# Nothing is verified without a check:\n# [[check]]\n# run = \"make test\"\n";
    }
    for line in tests {
        text += &format!("\n[[check]]\nrun = {}\n", Value::from(line));
    }
    text
}

/// Returns the text of the project's role. Its lists replace the inherited ones, so they repeat the inherited entries.
fn project_role(inherited: &Role, granted: &[RoleGrant]) -> String {
    let texts = |rules: &[Rule]| rules.iter().map(|rule| Value::from(&rule.text)).collect::<Vec<_>>();
    let mut env: Vec<Value> = inherited.env.iter().map(Value::from).collect();
    let mut show = texts(&inherited.files.show);
    let mut host = texts(&inherited.files.host);
    let mut allow = texts(&inherited.network.allow);
    let mut ports: Vec<Value> = inherited.network.ports.iter().map(|port| i64::from(*port).into()).collect();
    for grant in granted {
        match grant {
            RoleGrant::Variable(name) => env.push(name.into()),
            RoleGrant::Show(pattern) => show.push(pattern.into()),
            RoleGrant::File(path) => host.push(path.into()),
            RoleGrant::Host(rule) => allow.push(rule.into()),
            RoleGrant::Port(port) => ports.push(i64::from(*port).into()),
        }
    }
    let [env, show, host, allow, ports] = [env, show, host, allow, ports].map(Array::from_iter);
    format!(
        "# This project's version of the default role. Every other role here starts from it.\n\
         # After an edit, run `checkrein trust`.\n\n\
         # Variables that are passed in.\nenv = {env}\n\n\
         [files]\n# Hidden files that a task may see.\nshow = {show}\n# Files of this machine that a task may read.\nhost = {host}\n\n\
         [network]\n# Hosts that a task reaches without asking.\nallow = {allow}\n# Ports of this machine's loopback that a task reaches.\nports = {ports}\n"
    )
}
