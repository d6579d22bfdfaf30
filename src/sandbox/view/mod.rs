//! What a sandbox sees. Nothing of the host is there unless it is added here.

pub mod home;
pub mod ssh;
pub mod system;
pub mod toolchains;

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::network;
use super::plan::{Mount, Mounts, Plan};
use crate::config::paths::Paths;
use crate::config::settings::Filtering;
use crate::domain::agent::ResolvedAgent;
use crate::domain::role::Role;
use crate::domain::task::Submitter;
use crate::os::own_program;
use crate::workspace::git::{self, ObjectStore, filter_log};
use crate::workspace::overlay::Layers;

/// Where a sandbox finds its terminal.
pub(super) const TERMINAL: &str = "/dev/console";

pub struct View<'a> {
    pub paths: &'a Paths,
    /// A directory for the sandbox's own files, which the caller removes.
    pub scratch: &'a Path,
    pub project: &'a Path,
    pub layers: &'a Layers,
    pub object_stores: &'a [ObjectStore],
    pub submitter: &'a Submitter,
    pub role: &'a Role,
    pub engine: &'a ResolvedAgent,
    pub filtering: Filtering,
    /// Set beside the submitter's.
    pub variables: BTreeMap<String, String>,
    /// The slave of a PTY, and the runner's socket. Checks get neither.
    pub terminal: Option<&'a Path>,
    pub agent_socket: Option<&'a Path>,
    pub pause_flags: Vec<PathBuf>,
}

impl View<'_> {
    pub(super) fn plan(&self) -> io::Result<Plan> {
        let user = home::User::of(self.submitter);
        let mut mounts = Mounts::default();
        system::add(&mut mounts, self, &user)?;
        mounts.add(self.project, Mount::Project(self.layers.clone()));
        home::add(&mut mounts, self, &user)?;
        toolchains::add(&mut mounts, self, &user)?;
        ssh::add(&mut mounts, self)?;
        let preload = self.directory("etc")?.join("node-proxy.cjs");
        fs::write(&preload, network::NODE_PRELOAD_TEXT)?;
        mounts.add(network::NODE_PRELOAD, Mount::ReadOnly(preload));
        self.add_git(&mut mounts)?;
        mounts.add(own_program::PROGRAM, Mount::ReadOnly(self.own_program()?));
        if let Some(socket) = self.agent_socket {
            mounts.add(own_program::SOCKET, Mount::ReadOnly(socket.into()));
        }
        if let Some(terminal) = self.terminal {
            mounts.add(TERMINAL, Mount::Device(terminal.into()));
        }
        system::cover(&mut mounts, self);
        Ok(Plan {
            root: self.directory("root")?,
            empty: self.directory("empty")?,
            mounts,
            directory: self.project.into(),
            env: self.environment(&user),
            pause_flags: self.pause_flags.clone(),
            needs_listener: self.filtering == Filtering::Required,
        })
    }

    fn add_git(&self, mounts: &mut Mounts) -> io::Result<()> {
        for store in self.object_stores.iter().filter(|store| store.host.is_dir()) {
            mounts.add(&store.inside, Mount::ReadOnly(store.host.clone()));
            // This file has the host's paths. The sandbox's own lists every store already.
            if store.host.join(git::ALTERNATES).exists() {
                let empty = self.directory("etc")?.join("no-alternates");
                fs::write(&empty, "")?;
                mounts.add(store.inside.join(git::ALTERNATES), Mount::Replaced(empty));
            }
        }
        // Only an agent's files become a change, so only its filters are logged.
        if self.agent_socket.is_some() && !self.object_stores.is_empty() {
            mounts.add(filter_log::DIRECTORY_INSIDE, Mount::Private(self.directory(filter_log::DIRECTORY)?));
        }
        Ok(())
    }

    /// Makes a directory in the scratch space.
    pub(super) fn directory(&self, name: &str) -> io::Result<PathBuf> {
        let directory = self.scratch.join(name);
        fs::create_dir_all(&directory).map(|()| directory)
    }

    fn environment(&self, user: &home::User) -> BTreeMap<String, String> {
        let mut env = self.submitter.env.clone();
        let own = [
            ("PATH", format!("{}:{}", own_program::BIN, self.engine.search_path(self.submitter))),
            ("HOME", user.home.to_string_lossy().into_owned()),
            ("USER", user.name.clone()),
            ("LOGNAME", user.name.clone()),
            ("SHELL", user.shell.to_owned()),
            ("PWD", self.project.to_string_lossy().into_owned()),
            ("TERM", "xterm-256color".into()),
            ("COLORTERM", "truecolor".into()),
            // On a terminal git would wait in a pager for a key that nobody presses.
            ("PAGER", "cat".into()),
            ("GIT_PAGER", "cat".into()),
            // The cache and the project are different mounts, so uv's hard links would fail with a warning.
            ("UV_LINK_MODE", "copy".into()),
        ];
        env.extend(own.map(|(name, value)| (name.to_owned(), value)));
        network::add_variables(&mut env);
        env.extend(self.variables.clone());
        env
    }

    /// After an upgrade the file at this program's path is another version, or none.
    fn own_program(&self) -> io::Result<PathBuf> {
        let identity = |path: &Path| fs::metadata(path).map(|about| (about.dev(), about.ino())).ok();
        let (running, path) = (Path::new("/proc/self/exe"), std::env::current_exe()?);
        if identity(&path) == identity(running) {
            return Ok(path);
        }
        let copy = self.scratch.join("checkrein");
        fs::copy(running, &copy).map(|_| copy)
    }
}

/// The real path of `path`, with the links on the way to it repeated inside. `None` if it leads nowhere.
pub(super) fn retrace(mounts: &mut Mounts, path: &Path) -> Option<PathBuf> {
    let real = path.canonicalize().ok()?;
    let mut pending = vec![path.to_owned()];
    let mut budget = 40;
    while let Some(path) = pending.pop().filter(|_| budget > 0) {
        for step in path.ancestors().filter(|step| step.is_symlink()) {
            let link = step.parent()?.canonicalize().ok()?.join(step.file_name()?);
            let target = fs::read_link(&link).ok()?;
            pending.push(link.parent()?.join(&target));
            budget -= 1;
            if !mounts.show_host(&link) && !["/proc", "/sys", "/dev"].iter().any(|own| link.starts_with(own)) {
                mounts.0.entry(link).or_insert(Mount::Link(target));
            }
        }
    }
    Some(real)
}
