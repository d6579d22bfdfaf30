//! What a task takes from the shell that adds it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::domain::role::Role;
use crate::domain::task::Submitter;
use crate::policy::environment;

const DESKTOP: [&str; 4] = ["DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];

/// The part that depends on the project alone.
pub fn identity(project: &Path) -> Submitter {
    let mut git = Command::new("git");
    git.args(["config", "-z", "--path", "--get-regexp", r"^(user\.(name|email)|core\.excludesfile)$"]);
    let listed = git.current_dir(project).stdin(Stdio::null()).output().map(|output| output.stdout).unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let setting = |name: &str| {
        listed.rsplit('\0').find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('\n')?.to_owned()))
    };

    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let config = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
    let excludes =
        setting("core.excludesfile").map(|path| project.join(path)).or_else(|| Some(config?.join("git/ignore")));
    let excludes = excludes.filter(|path| path.is_file()).and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    Submitter {
        git_name: setting("user.name"),
        git_email: setting("user.email"),
        git_excludes: String::from_utf8_lossy(&excludes).into_owned(),
        proxies: proxies(),
        desktop: DESKTOP.iter().filter_map(|name| Some(((*name).to_owned(), std::env::var(name).ok()?))).collect(),
        ..Submitter::default()
    }
}

pub fn with_environment(identity: &Submitter, role: &Role) -> Submitter {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Submitter { env: variables.filter(|(name, _)| environment::passes(name, &role.env)).collect(), ..identity.clone() }
}

fn proxies() -> BTreeMap<String, String> {
    let read = |name: &str| {
        [name.to_owned(), name.to_uppercase()]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
    };
    let with_fallback = |name: &str| read(name).or_else(|| read("all_proxy").filter(|_| name != "no_proxy"));
    ["http_proxy", "https_proxy", "no_proxy"]
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), with_fallback(name)?)))
        .collect()
}

/// This shell, as a task under no role would have it.
pub fn plain() -> Submitter {
    with_environment(&Submitter::default(), &Role::default())
}
