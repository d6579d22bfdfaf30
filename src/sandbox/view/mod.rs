//! Decides what a sandbox sees: its mounts and its environment. Nothing of the host is visible unless it is added here.

mod credentials;
pub mod grants;
pub mod home;
pub mod instructions;
pub mod ssh;
pub mod system;
mod tool_settings;
pub mod toolchains;

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::network;
use super::plan::{Mount, MountTable, SandboxPlan};
use super::syscalls::seccomp::FilterOptions;
use crate::config::paths::Paths;
use crate::config::settings::FilterMode;
use crate::domain::agent::ResolvedAgent;
use crate::domain::change::Digest;
use crate::domain::role::Role;
use crate::domain::task::Submitter;
use crate::domain::toolchain::Toolchain;
use crate::os::own_program;
use crate::test_runners;
use crate::workspace::git::{self, ObjectStore, filter_log};
use crate::workspace::overlay::OverlayLayers;

/// The path of the sandbox's terminal, inside the sandbox.
pub(super) const TERMINAL: &str = "/dev/console";

/// The directory with the copies of the host's files that the user has shown to an agent, in the sandbox's directory on
/// the host and inside the sandbox.
pub const SHOWN_FILES: &str = "shown";
pub const SHOWN_FILES_INSIDE: &str = "/run/checkrein/files";

/// The inputs from which a sandbox's plan is worked out.
pub struct SandboxView<'a> {
    pub paths: &'a Paths,
    /// The directory on the host for the sandbox's own files, such as its HOME and `/tmp`. The caller removes it.
    pub sandbox_dir: &'a Path,
    /// The path at which the project is mounted.
    pub project: &'a Path,
    /// The directory in which commands start.
    pub directory: &'a Path,
    pub toolchains: &'a [Toolchain],
    pub layers: &'a OverlayLayers,
    /// The git object directories that the project's repository borrows from the host.
    pub object_stores: &'a [ObjectStore],
    pub submitter: &'a Submitter,
    pub role: &'a Role,
    pub agent: &'a ResolvedAgent,
    /// Whether the sandbox gets the login or the files that the agent needs in direct mode.
    pub has_agents_credentials: bool,
    pub filtering: FilterMode,
    /// Whether any host is allowed, or could be allowed while the sandbox runs.
    pub may_reach_hosts: bool,
    /// Variables to set in addition to the submitter's.
    pub variables: BTreeMap<String, String>,
    /// The PTY slave to use as the terminal. A sandbox for checks has none.
    pub terminal: Option<&'a Path>,
    /// The socket on which the runner takes the agent's requests. A sandbox for checks has none.
    pub agent_socket: Option<&'a Path>,
    /// This is set on a worker.
    pub users_machine: Option<&'a UsersMachine>,
    pub pause_flags: Vec<PathBuf>,
}

/// What a sandbox on a worker gets from the user's own machine, besides the project.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct UsersMachine {
    /// The path of the user's HOME. Their settings may name it, so it leads to the sandbox's HOME too.
    pub home: Option<PathBuf>,
    /// The path and the content of each instruction file above the project.
    pub instructions: Vec<(PathBuf, Vec<u8>)>,
}

impl SandboxView<'_> {
    /// Writes the sandbox's own files into `sandbox_dir`, and returns the plan for init.
    pub(super) fn plan(&self) -> io::Result<SandboxPlan> {
        let user = home::SandboxUser::for_submitter(self.submitter);
        let mut mounts = MountTable::default();
        system::add_mounts(&mut mounts, self, &user)?;
        mounts.add(self.project, Mount::Project(self.layers.clone()));
        home::add_mounts(&mut mounts, self, &user)?;
        let host = toolchains::HostPaths::new(self.submitter, &user);
        let installations = toolchains::add_mounts(&mut mounts, self, &host)?;
        grants::add_mounts(&mut mounts, self, &host.home)?;
        credentials::add_mounts(&mut mounts, self)?;
        mounts.remove_redundant_symlinks();
        let settings = tool_settings::add(&mut mounts, self, &host, &installations)?;
        ssh::add_mounts(&mut mounts, self)?;
        instructions::add_mounts(&mut mounts, self)?;
        let preload = self.create_subdirectory("etc")?.join("node-proxy.cjs");
        fs::write(&preload, network::NODE_PRELOAD_TEXT)?;
        mounts.add(network::NODE_PRELOAD, Mount::ReadOnly(preload));
        self.add_git(&mut mounts)?;
        mounts.add(own_program::PROGRAM, Mount::ReadOnly(self.own_program()?));
        if let Some(socket) = self.agent_socket {
            mounts.add(own_program::SOCKET, Mount::ReadOnly(socket.into()));
            mounts.add(SHOWN_FILES_INSIDE, Mount::ReadOnly(self.create_subdirectory(SHOWN_FILES)?));
        } else {
            mounts.add(test_runners::HOOKS_INSIDE, Mount::ReadOnly(test_runners::write_hooks(self.sandbox_dir)?));
            mounts.add(
                test_runners::LOGS_INSIDE,
                Mount::Private(self.create_subdirectory(test_runners::LOGS_DIRECTORY)?),
            );
        }
        if let Some(terminal) = self.terminal {
            mounts.add(TERMINAL, Mount::Device(terminal.into()));
        }
        system::hide_sensitive_paths(&mut mounts, self);
        Ok(SandboxPlan {
            root: self.create_subdirectory("root")?,
            empty: self.create_subdirectory("empty")?,
            mounts,
            project: self.project.into(),
            directory: self.directory.into(),
            package_settings: self.submitter.env.values().fold(settings.text, |text, value| text + "\n" + value),
            problems: settings.problems,
            env: self.environment(&user),
            pause_flags: self.pause_flags.clone(),
            needs_listener: self.filtering == FilterMode::Required,
            filter_options: FilterOptions {
                holds_deletions: self.agent_socket.is_some() || !self.role.may_delete_anything(),
                holds_connections: self.may_reach_hosts,
                defers_signals: self.agent_socket.is_none(),
            },
        })
    }

    /// Returns the directories on the host that the sandbox can write to.
    pub(super) fn written_directories(&self) -> Vec<PathBuf> {
        let login = credentials::direct_access(self).and_then(|access| access.login.as_ref());
        [self.sandbox_dir.into()].into_iter().chain(login.map(|login| self.paths.login(&login.agent))).collect()
    }

    /// Returns the mounts that the sandbox would have, without starting it.
    pub fn mounts(&self) -> io::Result<MountTable> {
        Ok(self.plan()?.mounts)
    }

    /// Mounts the host's `directory` so that the sandbox can write to it, and the writes are thrown away.
    fn add_throwaway_overlay(&self, mounts: &mut MountTable, directory: PathBuf) -> io::Result<()> {
        let name = format!("cache/{}", Digest::of(directory.as_os_str().as_encoded_bytes()).short());
        let upper = self.create_subdirectory(&format!("{name}/upper"))?;
        let work = self.create_subdirectory(&format!("{name}/work"))?;
        mounts.add(directory.clone(), Mount::Cache(OverlayLayers { lower: vec![directory], upper, work }));
        Ok(())
    }

    /// Returns whether `path` is in checkrein's state or config directory.
    fn is_own_directory(&self, path: &Path) -> bool {
        path.starts_with(&self.paths.state) || path.starts_with(&self.paths.config)
    }

    /// Mounts the host's git objects read-only, and the directory for the log of git's filters.
    fn add_git(&self, mounts: &mut MountTable) -> io::Result<()> {
        for store in self.object_stores.iter().filter(|store| store.host.is_dir()) {
            mounts.add(&store.inside, Mount::ReadOnly(store.host.clone()));
            // The host's alternates file is emptied, because it holds host paths. The sandbox's own repository already
            // lists every object store.
            if store.host.join(git::ALTERNATES).exists() {
                let empty = self.create_subdirectory("etc")?.join("no-alternates");
                fs::write(&empty, "")?;
                mounts.add(store.inside.join(git::ALTERNATES), Mount::Replaced(empty));
            }
        }
        // Only an agent's files become a change, so only its git filters are logged.
        if self.agent_socket.is_some() && !self.object_stores.is_empty() {
            mounts.add(filter_log::DIRECTORY_INSIDE, Mount::Private(self.create_subdirectory(filter_log::DIRECTORY)?));
        }
        Ok(())
    }

    /// Creates the directory `name` in `sandbox_dir`, and returns its path.
    pub(super) fn create_subdirectory(&self, name: &str) -> io::Result<PathBuf> {
        let directory = self.sandbox_dir.join(name);
        fs::create_dir_all(&directory)?;
        Ok(directory)
    }

    fn environment(&self, user: &home::SandboxUser) -> BTreeMap<String, String> {
        let mut env: BTreeMap<_, _> = self.toolchains.iter().flat_map(|toolchain| toolchain.env.clone()).collect();
        env.extend(self.submitter.env.clone());
        let fixed = [
            ("PATH", format!("{}:{}", own_program::BIN, self.agent.search_path(self.submitter))),
            ("HOME", user.home.to_string_lossy().into_owned()),
            ("USER", user.name.clone()),
            ("LOGNAME", user.name.clone()),
            ("SHELL", user.shell.to_owned()),
            ("PWD", self.directory.to_string_lossy().into_owned()),
            ("TERM", "xterm-256color".into()),
            ("COLORTERM", "truecolor".into()),
            // On a terminal git would wait in a pager for a key that nobody presses.
            ("PAGER", "cat".into()),
            ("GIT_PAGER", "cat".into()),
        ];
        env.extend(fixed.map(|(name, value)| (name.to_owned(), value)));
        network::add_proxy_variables(&mut env);
        env.extend(self.variables.clone());
        env
    }

    /// Returns a path to the binary that is running now. After an upgrade, the file at the original path is another
    /// version or is gone, so the running binary is copied.
    fn own_program(&self) -> io::Result<PathBuf> {
        let identity = |path: &Path| fs::metadata(path).map(|metadata| (metadata.dev(), metadata.ino())).ok();
        let running = Path::new("/proc/self/exe");
        let path = std::env::current_exe()?;
        if identity(&path) == identity(running) {
            return Ok(path);
        }
        let copy = self.sandbox_dir.join("checkrein");
        fs::copy(running, &copy)?;
        Ok(copy)
    }
}

/// Returns the canonical form of `path`, and recreates in the sandbox every symlink on the way there, so that `path`
/// also resolves inside. Returns `None` if `path` does not exist.
pub(super) fn resolve_and_mirror_symlinks(mounts: &mut MountTable, path: &Path) -> Option<PathBuf> {
    let real = path.canonicalize().ok()?;
    let mut pending = vec![path.to_owned()];
    let mut links_left = 40;
    while links_left > 0
        && let Some(path) = pending.pop()
    {
        for ancestor in path.ancestors().filter(|ancestor| ancestor.is_symlink()) {
            let link = ancestor.parent()?.canonicalize().ok()?.join(ancestor.file_name()?);
            let target = fs::read_link(&link).ok()?;
            pending.push(link.parent()?.join(&target));
            links_left -= 1;
            if !mounts.exposes_host_path(&link) && !is_kernel_path(&link) {
                mounts.0.entry(link).or_insert(Mount::Symlink(target));
            }
        }
    }
    Some(real)
}

pub fn is_kernel_path(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|directory| path.starts_with(directory))
}
