//! The sandbox's user account and HOME. HOME is at the same path as the user's own, but is a private directory that
//! gets only the user's git identity and settings.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};

use super::{SandboxView, resolve_and_mirror_symlinks};
use crate::domain::task::Submitter;
use crate::sandbox::plan::{Mount, MountTable, inner_id};
use crate::workspace::git::settings::{self, quoted};

/// The account that commands run as inside a sandbox.
pub struct SandboxUser {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
    pub shell: &'static str,
}

impl SandboxUser {
    /// Returns an account that has the submitter's name and home path where those are usable.
    pub fn for_submitter(submitter: &Submitter) -> Self {
        let is_valid_name = |name: &&String| {
            !matches!(name.as_str(), "" | "root") && name.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c))
        };
        // A service account's home may be a system directory, which the private HOME must not be mounted over.
        let is_usable = |home: &&Path| {
            let system = [
                "/",
                "/bin",
                "/dev",
                "/etc",
                "/lib",
                "/proc",
                "/run",
                "/sbin",
                "/sys",
                "/usr",
                "/usr/bin",
                "/usr/sbin",
            ];
            !system.iter().any(|directory| home == &Path::new(directory))
                && home.is_dir()
                && !home.to_string_lossy().contains([':', '\n'])
        };
        Self {
            name: submitter.env.get("USER").filter(is_valid_name).map_or("agent".into(), String::clone),
            uid: inner_id(geteuid().as_raw()),
            gid: inner_id(getegid().as_raw()),
            home: submitter.home().filter(is_usable).unwrap_or(Path::new("/home/agent")).to_owned(),
            shell: if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" },
        }
    }
}

/// Writes the git settings into the private HOME, and mounts it.
pub fn add_mounts(mounts: &mut MountTable, view: &SandboxView<'_>, user: &SandboxUser) -> io::Result<()> {
    let home = view.create_subdirectory(crate::workspace::home::DIRECTORY)?;
    let Submitter { git_name, git_email, git_excludes, git, .. } = view.submitter;
    let name = quoted(git_name.as_deref().unwrap_or(&user.name));
    let email = quoted(&git_email.clone().unwrap_or_else(|| format!("{}@localhost", user.name)));
    fs::write(
        home.join(".gitconfig"),
        format!("{}[user]\nname = {name}\nemail = {email}\n", settings::render(&git.settings)),
    )?;
    fs::write(view.create_subdirectory("home/.config/git")?.join("ignore"), git_excludes)?;
    if !git.attributes.is_empty() {
        fs::write(home.join(".config/git/attributes"), &git.attributes)?;
    }
    let real = resolve_and_mirror_symlinks(mounts, &user.home).unwrap_or_else(|| user.home.clone());
    if let Some(users_home) = view.users_machine.and_then(|machine| machine.home.as_ref())
        && !user.home.starts_with(users_home)
        && mounts.containing(users_home).is_none()
    {
        mounts.add(users_home, Mount::Private(home.clone()));
    }
    mounts.add(real, Mount::Private(home));
    Ok(())
}
