//! Captures what a task takes from the shell that adds it: its environment, its proxies and the user's git settings.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::termios;

use crate::config::project;
use crate::domain::role::Role;
use crate::domain::task::Task;
use crate::domain::task::{GitSetup, Submitter, TaskKey};
use crate::domain::toolchain::Toolchain;
use crate::engine::store::Store;
use crate::engine::workers;
use crate::error::{Error, ErrorContext, Result};
use crate::logging;
use crate::policy::{environment, git_settings};
use crate::workspace::git;

/// The variables that a notify command needs to reach the user's desktop.
const DESKTOP_VARIABLES: [&str; 4] = ["DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];

/// The variables by which gpg and ssh-keygen reach the user's agent, besides those of the desktop.
const SIGNING_VARIABLES: [&str; 4] = ["SSH_AUTH_SOCK", "SSH_ASKPASS", "GNUPGHOME", "PATH"];

const GIT_VARIABLES: [&str; 5] =
    ["XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM"];

/// Captures everything that does not depend on the task's role. [`with_environment`] adds the rest.
pub fn for_project(project: &Path) -> Result<Submitter> {
    let config = git_config(project)?;
    let setting = |name: &str| config.iter().rfind(|setting| setting.key == name).map(|setting| setting.value.clone());
    // The repository's own settings are read anew for each run.
    let global_settings = config.iter().filter(|setting| !matches!(setting.scope.as_str(), "local" | "worktree"));
    Ok(Submitter {
        git_name: setting("user.name"),
        git_email: setting("user.email"),
        git_excludes: global_file(project, setting("core.excludesfile"), "git/ignore")?,
        git: GitSetup {
            settings: global_settings
                .filter_map(|setting| git_settings::for_sandbox(&setting.key, &setting.value))
                .collect(),
            attributes: global_file(project, setting("core.attributesfile"), "git/attributes")?,
            variables: variables(&GIT_VARIABLES),
        },
        project_id: project::id(project),
        proxies: proxies(),
        desktop: variables(&DESKTOP_VARIABLES),
        log_level: logging::requested_level(),
        ..Submitter::default()
    })
}

/// Captures this shell for work on `project` that belongs to no task.
pub fn for_user(project: &Path) -> Result<Submitter> {
    Ok(with_environment(&for_project(project)?, &Role::default(), &[]))
}

/// Stores with the task how this shell reaches the user's signing key, for the runner that is about to make a commit.
pub fn refresh_signing(store: &Store, task: TaskKey) -> Result<()> {
    let mut signing = variables(&[&SIGNING_VARIABLES[..], &DESKTOP_VARIABLES].concat());
    // gpg may ask for a passphrase on the terminal, unless the console is drawing there.
    if termios::tcgetattr(std::io::stdin()).is_ok_and(|modes| modes.local_modes.contains(termios::LocalModes::ICANON)) {
        signing.extend(variables(&["GPG_TTY", "TERM"]));
    }
    store.set_submitter(task, &Submitter { signing, ..store.task(task)?.submitter })
}

/// Stores with a task on a worker how this shell reaches that, for the runner that is about to run checks there.
pub fn refresh_worker_env(store: &Store, task: TaskKey) -> Result<()> {
    let Task { spec, submitter, .. } = store.task(task)?;
    if spec.on.is_none() {
        return Ok(());
    }
    store.set_submitter(task, &Submitter { worker_env: workers::capture_environment(), ..submitter })
}

struct GitSetting {
    scope: String,
    key: String,
    value: String,
}

/// Returns every git setting that applies in `project`, in the order in which git reads them.
fn git_config(project: &Path) -> Result<Vec<GitSetting>> {
    let mut git = Command::new("git");
    git.args(["config", "-z", "--show-scope", "--list"]).current_dir(project).stdin(Stdio::null());
    let output = match git.output() {
        // A project does not have to use git.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        output => output.cannot("run git")?,
    };
    let stderr = String::from_utf8_lossy(&output.stderr);
    // Other failures, such as a `.git` file that leads nowhere, leave the project without a repository, as in a run.
    if !output.status.success() && stderr.contains("config") {
        return Err(Error::usage(format!("git cannot read its configuration: {}", stderr.trim()))
            .hint("fix that first: without it a task would get the wrong line ends and filters"));
    }
    let listed = String::from_utf8_lossy(&output.stdout);
    let fields: Vec<&str> = listed.split('\0').collect();
    let read = |pair: &[&str]| {
        let (key, value) = git::settings::split_entry(pair[1]);
        GitSetting { scope: pair[0].into(), key: key.into(), value: value.into() }
    };
    Ok(fields.chunks_exact(2).map(read).collect())
}

/// Returns the text of the file that `setting` names, or else of `default` in the user's config directory. Neither has
/// to exist.
fn global_file(project: &Path, setting: Option<String>, default: &str) -> Result<String> {
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let path = match setting {
        Some(path) => match path.strip_prefix("~/") {
            Some(rest) => variable("HOME").map(|home| home.join(rest)),
            None => Some(project.join(path)),
        },
        None => variable("XDG_CONFIG_HOME")
            .or_else(|| Some(variable("HOME")?.join(".config")))
            .map(|directory| directory.join(default)),
    };
    let Some(path) = path.filter(|path| path.is_file()) else { return Ok(String::new()) };
    let bytes = std::fs::read(&path).cannot(format_args!("read git's file {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn variables(names: &[&str]) -> BTreeMap<String, String> {
    names.iter().filter_map(|name| Some(((*name).to_owned(), std::env::var(name).ok()?))).collect()
}

/// Returns `base` with the variables of this process that `role` and the `toolchains` pass into a sandbox.
pub fn with_environment(base: &Submitter, role: &Role, toolchains: &[Toolchain]) -> Submitter {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let is_passed = |name: &String| {
        environment::is_basic(name)
            || role.env.contains(name)
            || toolchains.iter().any(|toolchain| toolchain.passes_variable(name))
    };
    Submitter { env: variables.filter(|(name, _)| is_passed(name)).collect(), ..base.clone() }
}

/// Reads the proxy variables in either case. `all_proxy` is the fallback for the HTTP and HTTPS proxies.
pub fn proxies() -> BTreeMap<String, String> {
    let read = |name: &str| {
        [name.to_owned(), name.to_uppercase()]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    };
    let with_fallback =
        |name: &str| if name == "no_proxy" { read(name) } else { read(name).or_else(|| read("all_proxy")) };
    ["http_proxy", "https_proxy", "no_proxy"]
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), with_fallback(name)?)))
        .collect()
}

/// Returns this shell's environment as a task would get it with an empty role and no toolchains, without reading any git settings.
pub fn plain_submitter() -> Submitter {
    with_environment(&Submitter::default(), &Role::default(), &[])
}
