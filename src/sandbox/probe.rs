//! Starts a real sandbox around an empty project, to find out what this host supports.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;

use super::diagnosis::SandboxStartError;
use super::handle::{Sandbox, SandboxAccess};
use super::view::SandboxView;
use crate::config::paths::Paths;
use crate::config::settings::FilterMode;
use crate::domain::role::{Limits, Role};
use crate::domain::task::Submitter;
use crate::error::ErrorContext;
use crate::workspace::overlay::OverlayLayers;
use crate::workspace::remove::remove_tree;

/// Starts a sandbox, passes it to `test`, and removes it afterwards. `layered` says whether the project is an overlay.
pub fn probe<T>(
    paths: &Paths,
    layered: bool,
    filtering: FilterMode,
    test: impl FnOnce(&Sandbox, SandboxAccess) -> T,
) -> Result<T, SandboxStartError> {
    let create_directories = || {
        fs::create_dir_all(paths.workspaces())?;
        let directory = tempfile::Builder::new().prefix("probe-").tempdir_in(paths.workspaces())?.keep();
        let lower = if layered { vec![directory.join("lower")] } else { Vec::new() };
        let layers = OverlayLayers { lower, upper: directory.join("upper"), work: directory.join("work") };
        for layer in layers.lower.iter().chain([&layers.upper, &layers.work]) {
            fs::create_dir(layer)?;
        }
        io::Result::Ok((directory, layers))
    };
    let (directory, layers) = create_directories().cannot(format_args!("write to {}", paths.workspaces().display()))?;
    let limits = Limits { memory: Some(1 << 30), processes: Some(64), ..Limits::default() };
    let started = Sandbox::start(&SandboxView {
        paths,
        sandbox_dir: &directory,
        project: Path::new("/project"),
        directory: Path::new("/project"),
        toolchains: &[],
        layers: &layers,
        object_stores: &[],
        submitter: &Submitter::default(),
        role: &Role { limits, ..Role::default() },
        agent: &Default::default(),
        has_agents_credentials: false,
        filtering,
        variables: BTreeMap::new(),
        terminal: None,
        agent_socket: None,
        may_reach_hosts: false,
        users_machine: None,
        pause_flags: Vec::new(),
    });
    let result = started.map(|(sandbox, parts)| test(&sandbox, parts));
    // A directory that is left behind does not change the result.
    let _ = remove_tree(&directory);
    result
}
