//! The `init` command: examines a project, offers to grant what its tasks need, writes its defaults and its role, and tries
//! them in a sandbox.

mod files;
mod outside;
mod packages;
mod registries;
pub mod trial;

use std::fs;
use std::path::Path;

pub use self::files::{ProjectSetup, write};
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::config::trust::DEFAULTS_FILE;
use crate::config::{agent, project, role, toolchains};
use crate::domain::path::RelPath;
use crate::domain::role::Role;
use crate::domain::task::Submitter;
use crate::domain::toolchain::Toolchain;
use crate::engine::agents::AgentResolver;
use crate::engine::agents::route_import::ImportableRoute;
use crate::engine::tasks::submitter;
use crate::error::{Error, Result};
use crate::policy::files::FilePolicy;
use crate::workspace::git::GitRepository;
use crate::workspace::git::history::GitHistory;
use crate::workspace::toolchains::detect::{DetectedToolchain, Detector};

const ROLE_FILE: &str = "roles/coder.toml";

/// What `init` found in a project.
pub struct ProjectSurvey {
    /// The toolchains that the project may use, in one list for each ecosystem. Each list starts with the best.
    pub alternatives: Vec<Vec<DetectedToolchain>>,
    /// The directory in which the commands run, relative to the project's root.
    pub dir: String,
    /// The installed agents, with the default one first.
    pub agents: Vec<String>,
    pub offers: Vec<GrantOffer>,
    /// The routes to a model that the installed agents are configured with, and checkrein is not.
    pub routes: Vec<ImportableRoute>,
    /// The names of the repository's commit hooks.
    pub commit_hooks: Vec<&'static str>,
    /// A sentence about each file or look-up that gave no answer.
    pub warnings: Vec<String>,
    /// The role that the project's role starts from.
    inherited: Role,
}

/// A yes-or-no question about granting something to the project's tasks, with the consequence of each answer.
pub struct GrantOffer {
    pub question: String,
    pub if_yes: String,
    pub if_no: String,
    /// Whether approving gives tasks no secret, and no access to this machine beyond the user's own settings and the
    /// project's own dependencies.
    pub is_safe: bool,
    pub grants: Vec<RoleGrant>,
}

/// One entry that `init` can add to the project's role.
#[derive(Clone, PartialEq)]
pub enum RoleGrant {
    /// A hidden file of the project that tasks may see.
    Show(String),
    /// A path of the host that tasks may read.
    File(String),
    /// A directory of the host that tasks may read and write. The writes are thrown away.
    Overlay(String),
    Variable(String),
    Host(String),
    Port(u16),
}

/// What the parts of a survey work with.
struct SurveyContext<'a> {
    paths: &'a Paths,
    project: &'a Path,
    settings: Settings,
    submitter: Submitter,
    toolchains: Vec<Toolchain>,
    inherited: Role,
    /// The files that git tracks, or `None` if git cannot say.
    tracked: Option<TrackedFiles>,
}

type TrackedFiles = std::collections::BTreeSet<RelPath>;

/// Examines the project. Fails if it has been set up already. `dir` is the directory that the user has named, if any.
pub fn survey(paths: &Paths, library: &DefinitionLibrary, dir: Option<String>) -> Result<ProjectSurvey> {
    let project = &library.project;
    project::check_usable(project, submitter::plain_submitter().home(), paths)?;
    require_no_setup(library)?;
    let inherited = role::load(library, role::DEFAULT)?;
    let toolchains = toolchains::load_all(library)?;
    let submitter = submitter::with_environment(&submitter::for_project(project)?, &inherited, &toolchains);
    let tracked = GitRepository::open(project, &submitter).and_then(|repository| repository.tracked(None).ok());
    let tracked = tracked.map(|files| files.into_iter().collect());
    let context =
        SurveyContext { paths, project, settings: Settings::load(paths)?, submitter, toolchains, inherited, tracked };

    let detector = Detector::new(&context.toolchains, &context.submitter);
    let has_tests = |directory: &Path| detector.in_directory(directory).iter().any(|list| list[0].test.is_some());
    // In a monorepo whose root has no tests of its own, the user means the package in which they are.
    let current =
        || project::current_subdirectory(project).filter(|dir| !has_tests(project) && has_tests(&project.join(dir)));
    let dir = dir.or_else(current).unwrap_or_default();
    let directory = project.join(&dir);
    if !directory.is_dir() {
        return Err(
            Error::usage(format!("the project has no directory {dir}")).hint("give a path from the project's root")
        );
    }
    let alternatives = detector.alternatives(&directory);

    let mut warnings = detector.problems();
    let mut offers = hidden_file_offers(&context, &dir)?;
    offers.extend(outside::offers(&context)?);
    offers.extend(packages::offers(&context, &directory, &alternatives, &mut warnings));
    let agents = installed_agents(paths, library, &context.submitter);
    let routes = importable_routes(paths, library, &agents, &context.submitter, &mut warnings);
    let hooks = GitHistory::open(project, &context.submitter).map_or(Ok(None), |history| history.commit_hooks());
    let commit_hooks = hooks.unwrap_or_else(|error| {
        warnings.push(error.one_line());
        None
    });
    let commit_hooks = commit_hooks.map(|hooks| hooks.names).unwrap_or_default();
    Ok(ProjectSurvey {
        alternatives,
        dir,
        agents,
        offers,
        routes,
        commit_hooks,
        warnings,
        inherited: context.inherited,
    })
}

/// Returns the best toolchain of each ecosystem that the project uses, to suggest a command. A definition that cannot be
/// loaded gives no suggestion here, and is reported when a task is added.
pub fn detect_toolchains(library: &DefinitionLibrary) -> Vec<DetectedToolchain> {
    let toolchains = toolchains::load_all(library).unwrap_or_default();
    let submitter = submitter::with_environment(&Submitter::default(), &Role::default(), &toolchains);
    Detector::new(&toolchains, &submitter).best(&library.project)
}

fn require_no_setup(library: &DefinitionLibrary) -> Result<()> {
    let files = &library.project_files;
    if let Some(name) = [DEFAULTS_FILE, ROLE_FILE].into_iter().find(|name| files.files.contains_key(*name)) {
        let fix = if files.are_trusted() {
            "edit it, and run `checkrein trust`"
        } else {
            "`checkrein trust` shows it, and trusts it"
        };
        return Err(Error::refused(format!("the project has .checkrein/{name} already"))
            .hint(fix)
            .hint("or remove it, to start again")
            .hint("for another package of a monorepo, add a task with `--dir`"));
    }
    // Trust covers all of the project's files together, and the user will have seen only those that `init` writes.
    match files.warning() {
        Some(warning) => Err(Error::refused(warning).hint("then run `checkrein init` again")),
        None => Ok(()),
    }
}

fn installed_agents(paths: &Paths, library: &DefinitionLibrary, submitter: &Submitter) -> Vec<String> {
    let resolver = AgentResolver { paths, library, consent: &|_| false };
    let default_agent = resolver.default_agent(submitter).ok();
    let mut agents = library.names(&agent::AGENTS);
    agents.retain(|name| {
        resolver.installed(name, submitter).is_ok()
            && (name != agent::BUILTIN_AGENT || Some(name) == default_agent.as_ref())
    });
    agents.sort_by_key(|name| Some(name) != default_agent.as_ref());
    agents
}

/// Returns at most one route for each provider. An earlier agent's route takes precedence.
fn importable_routes(
    paths: &Paths,
    library: &DefinitionLibrary,
    agents: &[String],
    submitter: &Submitter,
    warnings: &mut Vec<String>,
) -> Vec<ImportableRoute> {
    let resolver = AgentResolver { paths, library, consent: &|_| false };
    let mut routes: Vec<ImportableRoute> = Vec::new();
    for name in agents {
        match resolver.installed(name, submitter).and_then(|agent| resolver.importable_route(&agent, submitter)) {
            Ok(Some(route)) if routes.iter().all(|other| other.provider != route.provider) => routes.push(route),
            Ok(_) => {}
            Err(error) => warnings.push(error.one_line()),
        }
    }
    routes
}

/// Offers to show each `.env` file that the role hides, at the root and in `dir`.
fn hidden_file_offers(context: &SurveyContext<'_>, dir: &str) -> Result<Vec<GrantOffer>> {
    let policy = FilePolicy::new(&context.inherited)?;
    let mut hidden = std::collections::BTreeSet::new();
    for directory in [RelPath::root(), RelPath::new(dir)] {
        let entries = fs::read_dir(context.project.join(directory.as_path())).into_iter().flatten().flatten();
        let files =
            entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".env") && entry.path().is_file());
        hidden.extend(files.map(|entry| directory.join(entry.file_name())));
    }
    let is_plain =
        |path: &RelPath| path.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-/".contains(byte));
    // Without git's list, `init` merely asks about a tracked .env file too.
    let is_tracked = |path: &RelPath| context.tracked.as_ref().is_some_and(|tracked| tracked.contains(path));
    hidden.retain(|path| is_plain(path) && policy.hides(path, false, is_tracked(path)));
    let offer = |path: RelPath| GrantOffer {
        question: format!("Show {path} to tasks?"),
        if_yes: "an agent can read the secrets in it, and so send them to its model".into(),
        if_no: "tests and servers that need it fail in the sandbox".into(),
        is_safe: false,
        grants: vec![RoleGrant::Show(format!("/{path}"))],
    };
    Ok(hidden.into_iter().map(offer).collect())
}

impl RoleGrant {
    /// Returns the role's key that the entry goes under, and the entry.
    pub fn entry(&self) -> (&'static str, toml_edit::Value) {
        match self {
            Self::Show(pattern) => ("files.show", pattern.into()),
            Self::File(path) => ("files.host", path.into()),
            Self::Overlay(path) => ("files.overlay", path.into()),
            Self::Variable(name) => ("env", name.into()),
            Self::Host(rule) => ("network.allow", rule.into()),
            Self::Port(port) => ("network.ports", i64::from(*port).into()),
        }
    }
}
