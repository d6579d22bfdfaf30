//! The sandbox's user, and a HOME that is at the developer's path and holds nothing of theirs but their name.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};

use super::{View, retrace};
use crate::domain::task::Submitter;
use crate::sandbox::plan::{Mount, Mounts, inner_id};
use crate::workspace::git::settings::{self, quoted};

pub struct User {
    pub name: String,
    pub id: u32,
    pub group: u32,
    pub home: PathBuf,
    pub shell: &'static str,
}

impl User {
    pub fn of(submitter: &Submitter) -> Self {
        let is_name = |name: &&String| {
            !matches!(name.as_str(), "" | "root") && name.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c))
        };
        // A service account's home may be a system directory, which a private one must not replace.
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
            name: submitter.env.get("USER").filter(is_name).map_or("agent".into(), String::clone),
            id: inner_id(geteuid().as_raw()),
            group: inner_id(getegid().as_raw()),
            home: submitter.home().filter(is_usable).unwrap_or(Path::new("/home/agent")).to_owned(),
            shell: if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" },
        }
    }
}

pub fn add(mounts: &mut Mounts, view: &View<'_>, user: &User) -> io::Result<()> {
    let home = view.directory(crate::workspace::home::DIRECTORY)?;
    let Submitter { git_name, git_email, git_excludes, git, .. } = view.submitter;
    let name = quoted(git_name.as_deref().unwrap_or(&user.name));
    let email = quoted(&git_email.clone().unwrap_or_else(|| format!("{}@localhost", user.name)));
    fs::write(
        home.join(".gitconfig"),
        format!("{}[user]\nname = {name}\nemail = {email}\n", settings::render(&git.settings)),
    )?;
    fs::write(view.directory("home/.config/git")?.join("ignore"), git_excludes)?;
    if !git.attributes.is_empty() {
        fs::write(home.join(".config/git/attributes"), &git.attributes)?;
    }
    let real = retrace(mounts, &user.home).unwrap_or_else(|| user.home.clone());
    mounts.add(real, Mount::Private(home));
    Ok(())
}
