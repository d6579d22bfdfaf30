//! Offers to show tasks the things outside the project that it depends on.

use std::collections::BTreeMap;
use std::path::Path;

use super::{GrantOffer, RoleGrant, SurveyContext};
use crate::config::registries;
use crate::domain::path::RelPath;
use crate::error::{ErrorContext, Result};
use crate::policy::files::scratch;
use crate::policy::proof::files::is_test_path;
use crate::policy::secrets;
use crate::sandbox::MountTable;
use crate::sandbox::view::SandboxView;
use crate::sandbox::view::toolchains::may_expose;
use crate::workspace::overlay::OverlayLayers;
use crate::workspace::toolchains::outside::{self, OutsideDependency};
use crate::workspace::toolchains::read_text;

/// How far a directory that the project names is searched for credentials.
const MAX_SEARCH_DEPTH: usize = 4;
const MAX_SEARCHED_ENTRIES: usize = 50_000;

pub fn offers(context: &SurveyContext<'_>) -> Result<Vec<GrantOffer>> {
    let mounts = planned_mounts(context)?;
    let home = context.submitter.home().unwrap_or(Path::new("/"));
    let is_left_out = |path: &Path| {
        mounts.shows(path)
            || !path.canonicalize().is_ok_and(|real| may_expose(&real, home) && (real.is_dir() || real.is_file()))
            // A role cannot name such a path.
            || path.to_str().is_none_or(|text| text.contains(['*', '?']))
    };
    let dependencies = outside::find(&context.toolchains, &context.submitter, context.project, is_left_out);
    // The list is sorted, so a workspace comes before its packages. The packages get offers of their own only if showing
    // the whole workspace is not a safe choice.
    let mut safe_paths: Vec<&Path> = Vec::new();
    let mut offers = Vec::new();
    for dependency in &dependencies {
        if safe_paths.iter().any(|path| dependency.path.starts_with(path)) {
            continue;
        }
        let offer = offer(context, dependency, home);
        if offer.is_safe {
            safe_paths.push(&dependency.path);
        }
        offers.push(offer);
    }
    Ok(offers)
}

/// Returns what a sandbox would see with the role that the project has so far.
fn planned_mounts(context: &SurveyContext<'_>) -> Result<MountTable> {
    let plan = || {
        let scratch = tempfile::tempdir()?;
        let view = SandboxView {
            paths: context.paths,
            sandbox_dir: scratch.path(),
            project: context.project,
            directory: context.project,
            toolchains: &context.toolchains,
            layers: &OverlayLayers { lower: Vec::new(), upper: scratch.path().into(), work: scratch.path().into() },
            object_stores: &[],
            submitter: &context.submitter,
            role: &context.inherited,
            agent: &Default::default(),
            has_agents_credentials: false,
            filtering: context.settings.filter,
            variables: BTreeMap::new(),
            terminal: None,
            agent_socket: None,
            may_reach_hosts: false,
            users_machine: None,
            pause_flags: Vec::new(),
        };
        view.mounts()
    };
    plan().cannot("work out what a sandbox sees")
}

fn offer(context: &SurveyContext<'_>, dependency: &OutsideDependency, home: &Path) -> GrantOffer {
    let OutsideDependency { path, named_by, is_written, is_package, .. } = dependency;
    let rule = context.submitter.rule_for_path(path, context.project);
    let in_project = named_by.strip_prefix(context.project).ok();
    // A file that came with the project may name anything at all. The user made the files that git does not track.
    let is_users_own = match (in_project, &context.tracked) {
        (Some(relative), Some(tracked)) => {
            let relative = RelPath::new(relative.as_os_str().as_encoded_bytes());
            !relative.directories().chain([relative.clone()]).any(|path| tracked.contains(&path))
        }
        (Some(_), None) => false,
        (None, _) => {
            let mut files =
                context.toolchains.iter().flat_map(|toolchain| &toolchain.outside).flat_map(|outside| &outside.file);
            files.any(|file| context.submitter.host_path(file).as_ref() == Some(named_by))
        }
    };
    let real = path.canonicalize().unwrap_or_else(|_| path.clone());
    let doubt = match secret_in(&real, home, if is_users_own { 1 } else { MAX_SEARCH_DEPTH }) {
        Some(secret) => Some(format!("{secret} may hold a credential")),
        None if context.project.starts_with(&real) => Some("it holds more than this project".into()),
        None if !is_users_own && is_in_hidden_directory(&real, context.project) => {
            Some("it is in a hidden directory".into())
        }
        None if !is_users_own && !is_package => Some("it is not a package".into()),
        None => None,
    };
    let is_overlay = *is_written && real.is_dir();
    let access = if is_overlay {
        "tasks can read all of it, and what they write there is thrown away"
    } else {
        "tasks can read all of it, and change nothing"
    };
    let named = if dependency.is_workspace { "a package of that workspace" } else { "it" };
    GrantOffer {
        question: format!("Show {rule} to tasks? {} refers to {named}.", in_project.unwrap_or(named_by).display()),
        if_yes: doubt.iter().fold(access.into(), |text, doubt| format!("{text}; {doubt}")),
        if_no: doubt
            .iter()
            .fold("whatever needs it fails in the sandbox".into(), |text, doubt| format!("{text}, but {doubt}")),
        is_safe: doubt.is_none(),
        grants: vec![if is_overlay { RoleGrant::Overlay(rule) } else { RoleGrant::File(rule) }],
    }
}

/// Returns whether the way from `project` to `path` enters a directory whose name starts with a dot.
fn is_in_hidden_directory(path: &Path, project: &Path) -> bool {
    let mut own_directories = path.ancestors().take_while(|directory| !project.starts_with(directory));
    own_directories.any(|directory| directory.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")))
}

/// Returns the name of a file that may hold a credential, at `path` or up to `depth` levels below it.
fn secret_in(path: &Path, home: &Path, depth: usize) -> Option<String> {
    if secrets::is_secret_path(path, home) {
        return Some("it".into());
    }
    // When in doubt, as with a file that cannot be read, the answer is that it may.
    let holds_credentials = |name: &str| {
        read_text(&path.join(name)).map_or(true, |text| text.is_some_and(|text| registries::holds_credentials(&text)))
    };
    let mut walk = ignore::WalkBuilder::new(path);
    walk.standard_filters(false).max_depth(Some(depth)).filter_entry(|entry| {
        entry.file_name() != ".git" && entry.file_name() != "target" && !scratch::is_dependencies(entry.file_name())
    });
    let mut files = walk.build().flatten().take(MAX_SEARCHED_ENTRIES).filter(|entry| entry.path().is_file());
    let secret = files.find_map(|entry| {
        let relative = entry.path().strip_prefix(path).ok()?.to_string_lossy().into_owned();
        let name = entry.file_name().to_string_lossy();
        // A package's tests often have made-up keys.
        let is_secret = secrets::is_secret_file(&name)
            && !is_test_path(&relative)
            && (name != ".npmrc" || holds_credentials(&relative));
        is_secret.then_some(relative)
    });
    secret.or_else(|| holds_credentials(".git/config").then(|| ".git/config".into())).map(|name| format!("its {name}"))
}
