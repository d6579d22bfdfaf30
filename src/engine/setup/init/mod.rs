//! Setting a project up: what is found in it, what is offered, and the two files that come of that.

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

const ROLE: &str = "roles/coder.toml";

pub struct Found {
    pub habits: Vec<DetectedToolchain>,
    /// Those that are installed, the one to use first.
    pub agents: Vec<String>,
    pub offers: Vec<Offer>,
    /// What the project's role starts from.
    inherited: Role,
}

pub struct Offer {
    pub question: String,
    pub if_yes: String,
    pub if_no: String,
    /// A yes gives no task a secret, or a way into this machine that the developer's own settings do not have.
    pub is_safe: bool,
    pub grant: Grant,
}

#[derive(Clone, PartialEq)]
pub enum Grant {
    Show(String),
    File(String),
    Variable(String),
    Host(String),
    Port(u16),
}

pub fn survey(paths: &Paths, library: &DefinitionLibrary) -> Result<Found> {
    let (root, files, shell) = (&library.project, &library.project_files, submitter::plain());
    project::check_usable(root, shell.home(), paths)?;
    if let Some(name) = [DEFAULTS_FILE, ROLE].into_iter().find(|name| files.files.contains_key(*name)) {
        let fix = if files.are_trusted() {
            "edit it, and run `checkrein trust`"
        } else {
            "`checkrein trust` shows it, and lets it count"
        };
        return Err(Error::refused(format!("the project has .checkrein/{name} already"))
            .hint(fix)
            .hint("or remove it, to start again"));
    }
    // Trust is for all of its files together, and the developer has seen only those that are written here.
    if let Some(warning) = files.warning() {
        return Err(Error::refused(warning).hint("then run `checkrein init` again"));
    }

    let (finder, inherited) =
        (AgentResolver { paths, library, consent: &|_| false }, role::load(library, role::DEFAULT)?);
    let (usual, mut agents) = (finder.default_agent(&shell).ok(), library.names(&agent::AGENTS));
    agents.retain(|name| {
        finder.installed(name, &shell).is_ok() && (name != agent::BUILTIN_AGENT || Some(name) == usual.as_ref())
    });
    agents.sort_by_key(|name| Some(name) != usual.as_ref());

    let (policy, habits) = (FilePolicy::new(&inherited)?, toolchains::detect(root));
    // Without the list, `init` merely asks about a tracked .env file too.
    let tracked = GitRepository::open(root, &shell).and_then(|it| it.tracked(None).ok()).unwrap_or_default();
    let names =
        fs::read_dir(root).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let mut hidden: Vec<_> =
        names.filter(|name| name.starts_with(".env") && is_plain(name) && root.join(name).is_file()).collect();
    hidden.retain(|name| policy.hides(&RelPath::new(name), false, tracked.contains(&RelPath::new(name))));
    hidden.sort();
    let show = |name: String| Offer {
        question: format!("Show {name} to tasks?"),
        if_yes: "an agent can read the secrets in it, and so send them to its model".into(),
        if_no: "tests and servers that need it fail in the sandbox".into(),
        is_safe: false,
        grant: Grant::Show(format!("/{name}")),
    };
    let offers = hidden.into_iter().map(show).chain(packages::offers(root, &shell, &habits)).collect();
    Ok(Found { habits, agents, offers, inherited })
}

/// Writes both files and trusts them, or neither. Gives their paths.
pub fn write(paths: &Paths, library: &DefinitionLibrary, found: &Found, granted: &[Grant]) -> Result<[PathBuf; 2]> {
    let directory = library.project.join(".checkrein");
    if let Some(link) = [directory.clone(), directory.join("roles")].iter().find(|path| path.is_symlink()) {
        return Err(Error::refused(format!("{} is a link", link.display())).hint("remove it"));
    }
    let files = [
        (directory.join(DEFAULTS_FILE), defaults(found)),
        (directory.join(ROLE), project_role(&found.inherited, granted)),
    ];
    let mut made = Vec::new();
    let mut write = || {
        fs::create_dir_all(directory.join("roles")).cannot(format_args!("make {}", directory.display()))?;
        for (path, text) in &files {
            let file = fs::File::create_new(path).inspect(|_| made.push(path));
            file.and_then(|mut file| file.write_all(text.as_bytes()))
                .cannot(format_args!("write {}", path.display()))?;
        }
        let mut library = DefinitionLibrary::open(paths, &library.project);
        let unseen: Vec<_> =
            library.project_files.changed().into_iter().filter(|name| ![DEFAULTS_FILE, ROLE].contains(name)).collect();
        if unseen.iter().any(|name| library.project_files.files.contains_key(*name)) {
            return Err(Error::refused(format!("{} appeared in .checkrein/ meanwhile", text::some_of(&unseen))));
        }
        library.project_files.assume_trusted()?;
        library.project_files.trusted(DEFAULTS_FILE).map_or(Ok(()), |source| task::check_defaults(source, &library))?;
        library.project_files.save_trust()
    };
    write().inspect_err(|_| made.iter().for_each(|path| _ = fs::remove_file(path)))?;
    Ok(files.map(|(path, _)| path))
}

fn defaults(Found { habits, agents, .. }: &Found) -> String {
    let mut text =
        "# Every task in this project starts from these keys. After an edit, run `checkrein trust`.\n\n".to_owned();
    let setup = habits.iter().filter_map(|habit| habit.setup.clone()).reduce(|all, next| format!("{all} && {next}"));
    text.extend(agents.first().map(|name| format!("agent = {}\n", Value::from(name))));
    text.extend(setup.map(|line| format!("setup = {}\n", Value::from(line))));
    let tests: Vec<_> = habits.iter().filter_map(|habit| habit.test.as_ref()).collect();
    text.extend(tests.iter().map(|line| format!("\n[[check]]\nrun = {}\n", Value::from(*line))));
    text + if tests.is_empty() {
        "\n# Nothing is verified without a check:\n# [[check]]\n# run = \"make test\"\n"
    } else {
        ""
    }
}

/// These lists replace the inherited ones, so they repeat what those have.
fn project_role(inherited: &Role, granted: &[Grant]) -> String {
    let texts = |rules: &[Rule]| rules.iter().map(|rule| Value::from(&rule.text)).collect::<Vec<_>>();
    let mut lists = [
        ("env", inherited.env.iter().map(Value::from).collect()),
        ("show", texts(&inherited.files.show)),
        ("host", texts(&inherited.files.host)),
        ("allow", texts(&inherited.network.allow)),
        ("ports", inherited.network.ports.iter().map(|port| i64::from(*port).into()).collect()),
    ];
    for grant in granted {
        let (place, value) = match grant {
            Grant::Variable(name) => (0, name.into()),
            Grant::Show(pattern) => (1, pattern.into()),
            Grant::File(path) => (2, path.into()),
            Grant::Host(rule) => (3, rule.into()),
            Grant::Port(port) => (4, i64::from(*port).into()),
        };
        lists[place].1.push(value);
    }
    let [env, show, host, allow, ports] = lists.map(|(key, values)| format!("{key} = {}", Array::from_iter(values)));
    format!(
        "# The default role as it is in this project, and so what every other role here starts from.\n\
         # After an edit, run `checkrein trust`.\n\n\
         # Variables that are passed in.\n{env}\n\n\
         [files]\n# Hidden files that a task may see.\n{show}\n# Files of this machine that it may read.\n{host}\n\n\
         [network]\n# Hosts that it reaches without asking.\n{allow}\n# Ports of this machine's loopback that it reaches.\n{ports}\n"
    )
}
