//! Gives a sandbox the settings of the user's toolchains without their credentials, and hides the files that hold those.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::toolchains::HostPaths;
use super::{SandboxView, grants};
use crate::domain::change::Digest;
use crate::domain::toolchain::{SettingsFile, is_host_path};
use crate::sandbox::plan::{Mount, MountTable};
use crate::workspace::toolchains::settings::{self, CleanSettings};
use crate::workspace::toolchains::{host_files, matching_paths, read_text};

/// What a sandbox has got of the user's settings.
#[derive(Default)]
pub struct BroughtSettings {
    pub text: String,
    /// A sentence about each file that was left out because it cannot be read.
    pub problems: Vec<String>,
}

/// Call this once everything else of the host is mounted. `installations` lists the directories that markers have found.
pub fn add(
    mounts: &mut MountTable,
    view: &SandboxView<'_>,
    host: &HostPaths<'_>,
    installations: &[PathBuf],
) -> io::Result<BroughtSettings> {
    let granted = grants::granted_paths(view);
    let is_granted =
        |path: &Path| granted.iter().any(|granted| path.starts_with(granted) && !host.home.starts_with(granted));
    let find = |pattern: &String| {
        let found = if is_host_path(pattern) {
            host_files(view.submitter, pattern)
        } else {
            let paths = installations.iter().flat_map(|directory| matching_paths(directory, pattern));
            paths.map(|path| (path.clone(), path)).collect()
        };
        found.into_iter().filter(|(_, inside)| !is_granted(inside))
    };
    let mut brought = BroughtSettings::default();
    for toolchain in view.toolchains {
        let mut own_files = HashMap::new();
        for (name, text) in &toolchain.files {
            let store = host.store(toolchain).unwrap_or_default();
            if let Some(path) = host.resolve(name).filter(|path| !is_granted(path)) {
                let text = text.replace("{store}", &store.to_string_lossy());
                place(mounts, view, &path, &text, true)?;
                own_files.insert(path, text);
            }
        }
        // A record that cannot be read is hidden too.
        let has_login = |(path, _): &(PathBuf, _)| {
            !read_text(path).is_ok_and(|text| text.is_none_or(|text| !settings::has_login(&text)))
        };
        let records = toolchain.url_records.iter().flat_map(find).filter(has_login);
        for (path, _) in toolchain.credentials.iter().chain(&toolchain.hidden).flat_map(find).chain(records) {
            hide(mounts, view, &path)?;
        }
        // The settings come last, because one may be in a hidden directory.
        for file in &toolchain.settings {
            for (source, inside) in file.paths.iter().flat_map(find).filter(|(source, _)| source.is_file()) {
                let clean = read_clean(file, &source).unwrap_or_else(|why| {
                    brought.problems.push(format!("the sandbox goes without {}: {why}", source.display()));
                    CleanSettings::default()
                });
                let text = own_files.remove(&inside).unwrap_or_default() + &clean.text;
                place(mounts, view, &inside, &text, clean.has_settings)?;
                brought.text += &clean.text;
            }
        }
    }
    Ok(brought)
}

/// Makes `path` look empty, if the sandbox would see it. A tool copes better with that than with a file that it cannot open.
fn hide(mounts: &mut MountTable, view: &SandboxView<'_>, path: &Path) -> io::Result<()> {
    match path.canonicalize() {
        Ok(real) if !mounts.exposes_host_path(&real) || real.starts_with(view.project) => {}
        Ok(real) if real.is_dir() => {
            let name = Digest::of(real.as_os_str().as_encoded_bytes()).short();
            mounts.add(real, Mount::Private(view.create_subdirectory(&format!("hidden/{name}"))?));
        }
        Ok(real) => place(mounts, view, &real, "", false)?,
        Err(_) => {}
    }
    Ok(())
}

fn read_clean(file: &SettingsFile, path: &Path) -> Result<CleanSettings, String> {
    let text = read_text(path).map_err(|error| error.to_string())?.ok_or("it is not a file")?;
    settings::clean(file, &text)
}

/// Makes the sandbox see `text` at `path`. Unless `is_needed`, this only covers a file of the host that is visible there.
fn place(mounts: &mut MountTable, view: &SandboxView<'_>, path: &Path, text: &str, is_needed: bool) -> io::Result<()> {
    let is_behind_link =
        path.ancestors().skip(1).any(|directory| matches!(mounts.0.get(directory), Some(Mount::Symlink(_))));
    let path = match (path.parent().filter(|_| is_behind_link), path.file_name()) {
        (Some(directory), Some(name)) => directory.canonicalize().map_or(path.to_owned(), |real| real.join(name)),
        _ => path.to_owned(),
    };
    let write_copy = || {
        let copy =
            view.create_subdirectory("etc/settings")?.join(Digest::of(path.as_os_str().as_encoded_bytes()).short());
        fs::write(&copy, text).map(|()| copy)
    };
    if let Some(file) = mounts.private_file(&path) {
        if is_needed {
            fs::create_dir_all(file.parent().unwrap_or(&file))?;
            fs::write(file, text)?;
        }
    } else if mounts.exposes_host_path(&path) && !path.starts_with(view.project) {
        mounts.add(&path, Mount::Replaced(write_copy()?));
    } else if is_needed && mounts.containing(&path).is_none() {
        mounts.add(&path, Mount::ReadOnly(write_copy()?));
    }
    Ok(())
}
