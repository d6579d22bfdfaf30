//! What a task takes from the shell that adds it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::domain::role::Role;
use crate::domain::task::Submitter;
use crate::policy::environment;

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
        ..Submitter::default()
    }
}

pub fn with_environment(identity: &Submitter, role: &Role) -> Submitter {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Submitter { env: variables.filter(|(name, _)| environment::passes(name, &role.env)).collect(), ..identity.clone() }
}
