//! A real sandbox around an empty project, to learn what this host allows.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;

use super::diagnosis::Refusal;
use super::handle::{Parts, Sandbox};
use super::view::View;
use crate::config::paths::Paths;
use crate::config::settings::Filtering;
use crate::domain::role::{Limits, Role};
use crate::domain::task::Submitter;
use crate::error::ErrorContext;
use crate::workspace::overlay::Layers;
use crate::workspace::remove::remove_tree;

/// Gives the sandbox to `try_out`, and removes it afterwards.
pub fn probe<T>(
    paths: &Paths,
    layered: bool,
    filtering: Filtering,
    try_out: impl FnOnce(&Sandbox, Parts) -> T,
) -> Result<T, Refusal> {
    let make = || {
        fs::create_dir_all(paths.workspaces())?;
        let scratch = tempfile::Builder::new().prefix("probe-").tempdir_in(paths.workspaces())?.keep();
        let lower = layered.then(|| scratch.join("lower")).into_iter().collect();
        let layers = Layers { lower, upper: scratch.join("upper"), work: scratch.join("work") };
        layers.lower.iter().chain([&layers.upper, &layers.work]).try_for_each(fs::create_dir)?;
        io::Result::Ok((scratch, layers))
    };
    let (scratch, layers) = make().cannot(format_args!("write to {}", paths.workspaces().display()))?;
    let limits = Limits { memory: Some(1 << 30), processes: Some(64), ..Limits::default() };
    let started = Sandbox::start(&View {
        paths,
        scratch: &scratch,
        project: Path::new("/project"),
        layers: &layers,
        object_stores: &[],
        submitter: &Submitter::default(),
        role: &Role { limits, ..Role::default() },
        engine: &Default::default(),
        filtering,
        variables: BTreeMap::new(),
        terminal: None,
        agent_socket: None,
        pause_flags: Vec::new(),
    });
    let tried = started.map(|(sandbox, parts)| try_out(&sandbox, parts));
    let _ = remove_tree(&scratch);
    tried
}
