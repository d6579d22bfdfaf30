//! Makes the user's toolchains and package caches visible in a sandbox, without the credentials and private files that
//! are stored beside them.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::home::SandboxUser;
use super::{SandboxView, resolve_and_mirror_symlinks};
use crate::policy::environment::{CERTIFICATES, TOOLCHAIN_ROOTS, without_credentials};
use crate::sandbox::plan::{Mount, MountTable};
use crate::workspace::overlay::OverlayLayers;

/// The paths under HOME where version managers and tool installers keep what they have installed.
const TOOL_DIRECTORIES: [&str; 17] = [
    ".rustup",
    ".pyenv",
    ".rbenv",
    ".nvm",
    ".fnm",
    ".volta",
    ".asdf",
    ".tool-versions",
    ".sdkman/candidates",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/share/pipx/venvs",
    ".local/share/pipx/shared",
    ".local/pipx/venvs",
    ".local/pipx/shared",
];

/// The paths under HOME where package managers keep their downloads.
const CACHES: [&str; 9] = [
    ".cache/pnpm",
    ".cache/yarn",
    ".cache/node/corepack",
    ".cache/ms-playwright",
    ".npm/_cacache",
    ".cache/pip",
    ".cache/uv",
    ".cache/go-build",
    "go/pkg/mod",
];

/// The entries that a program in a `bin` directory expects to find beside that directory.
const SIBLINGS: [&str; 6] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

/// Directories that are never mounted as a whole, even when they are on the PATH.
const TOO_BROAD: [&str; 9] = ["/tmp", "/var", "/var/tmp", "/run", "/run/checkrein", "/mnt", "/media", "/srv", "/home"];

/// Mounts the toolchains and the role's host paths read-only, and the package caches with writes that are thrown away.
pub fn add_mounts(mounts: &mut MountTable, view: &SandboxView<'_>, user: &SandboxUser) -> io::Result<()> {
    let home = user.home.canonicalize().unwrap_or_else(|_| user.home.clone());
    let variable = |name: &str| view.submitter.env.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let is_mountable = |path: &PathBuf| path.is_dir() && !path.starts_with(view.project) && may_expose(path, &home);
    let mut caches: Vec<PathBuf> = CACHES.iter().map(|cache| home.join(cache)).collect();
    if let Some(gopath) = variable("GOPATH") {
        caches.push(gopath.join("pkg/mod"));
    }

    // pnpm picks another store when the project is on another mount, and would then install everything again.
    let pnpm = variable("PNPM_HOME").unwrap_or_else(|| home.join(".local/share/pnpm")).join("store");
    let pnpm = if pnpm.is_dir() { pnpm } else { home.join(".pnpm-store") };
    let settings = view.create_subdirectory("home/.config/pnpm")?;
    fs::write(settings.join("rc"), format!("store-dir={}\n", pnpm.display()))?;
    fs::write(settings.join("config.yaml"), format!("storeDir: {}\n", serde_json::json!(pnpm.to_string_lossy())))?;
    caches.push(pnpm);

    let cargo = variable("CARGO_HOME").unwrap_or_else(|| home.join(".cargo"));
    // CARGO_HOME holds tokens, so the sandbox gets a private one with a cleaned config and the two download caches.
    if let Some(cargo) = resolve_and_mirror_symlinks(mounts, &cargo).filter(is_mountable) {
        let private = view.create_subdirectory("cargo")?;
        if let Some(config) =
            ["config.toml", "config"].iter().find_map(|name| fs::read_to_string(cargo.join(name)).ok())
        {
            fs::write(private.join("config.toml"), sanitize_cargo_config(&config))?;
        }
        caches.extend([cargo.join("registry"), cargo.join("git")]);
        mounts.add(cargo, Mount::Private(private));
    }

    let mut wanted: BTreeSet<PathBuf> = TOOL_DIRECTORIES.iter().map(|directory| home.join(directory)).collect();
    wanted.extend(TOOLCHAIN_ROOTS.iter().chain(&CERTIFICATES).filter_map(|name| variable(name)));
    for directory in
        std::env::split_paths(&view.agent.search_path(view.submitter)).filter(|directory| directory.is_absolute())
    {
        if directory.canonicalize().is_ok_and(|real| !real.starts_with(view.project) && may_expose(&real, &home)) {
            add_path_directory(&directory, &home, &mut wanted);
        }
    }
    let mut real: BTreeSet<PathBuf> = wanted
        .iter()
        .filter_map(|path| resolve_and_mirror_symlinks(mounts, path))
        .filter(|path| may_expose(path, &home))
        .collect();
    // What the role grants and what the agent needs is mounted even if it is broad, unless it contains HOME.
    let mut granted: Vec<PathBuf> = view.role.files.host.iter().map(|rule| view.submitter.expand(&rule.text)).collect();
    if let Some(definition) = view.agent.definition() {
        granted.extend(definition.needs.iter().map(|path| view.submitter.expand(path)));
    }
    if let Some(agent) = &view.agent.agent
        && !agent.program.starts_with(view.project)
    {
        granted.push(agent.program.clone());
    }
    for path in granted {
        if let Some(path) = resolve_and_mirror_symlinks(mounts, &path)
            && !home.starts_with(&path)
            && !is_kernel_path(&path)
            && (path.is_dir() || path.is_file())
        {
            real.insert(path);
        }
    }
    for path in real {
        let is_private = path.starts_with(&view.paths.state) || path.starts_with(&view.paths.config);
        if !mounts.exposes_host_path(&path) && !is_private {
            mounts.0.entry(path).or_insert(Mount::ReadOnlyOverlay);
        }
    }

    for (number, cache) in caches.iter().enumerate() {
        if let Some(cache) = resolve_and_mirror_symlinks(mounts, cache).filter(is_mountable) {
            let upper = view.create_subdirectory(&format!("cache/{number}/upper"))?;
            let work = view.create_subdirectory(&format!("cache/{number}/work"))?;
            mounts.add(cache.clone(), Mount::Cache(OverlayLayers { lower: vec![cache], upper, work }));
        }
    }

    // A symlink that was recreated earlier is dropped if its directory has been mounted from the host since, because
    // that mount already contains it.
    let links = mounts.0.iter().filter(|(_, mount)| matches!(mount, Mount::Symlink(_))).map(|(path, _)| path.clone());
    let redundant: Vec<_> =
        links.filter(|link| link.parent().is_some_and(|directory| mounts.exposes_host_path(directory))).collect();
    for link in redundant {
        mounts.0.remove(&link);
    }
    Ok(())
}

/// Adds a directory on the PATH to `wanted`, with what its programs need: the directories beside it, and the targets of
/// its symlinks.
fn add_path_directory(directory: &Path, home: &Path, wanted: &mut BTreeSet<PathBuf>) {
    wanted.insert(directory.to_owned());
    let Ok(real) = directory.canonicalize() else { return };
    if matches!(real.to_str(), Some("/usr/bin" | "/usr/sbin" | "/bin" | "/sbin")) {
        return;
    }
    add_bin_and_siblings(&real, home, wanted);
    let entries = fs::read_dir(&real).into_iter().flatten().flatten();
    for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path())
    {
        let Some(program) =
            link.canonicalize().ok().filter(|target| is_program(target) && target.parent() != Some(&real))
        else {
            continue;
        };
        if let Some(outermost) = program.ancestors().filter(|directory| directory.ends_with("node_modules")).last() {
            wanted.insert(outermost.to_owned());
        }
        add_bin_and_siblings(program.parent().unwrap_or(&program), home, wanted);
        wanted.insert(link);
    }
}

/// If `directory` is the `bin` or `sbin` of an installation prefix, adds it and its siblings, such as `lib`, to
/// `wanted`.
fn add_bin_and_siblings(directory: &Path, home: &Path, wanted: &mut BTreeSet<PathBuf>) {
    let is_bin = directory.ends_with("bin") || directory.ends_with("sbin");
    let Some(prefix) = directory.parent().filter(|prefix| is_bin && !home.starts_with(prefix)) else { return };
    wanted.insert(directory.to_owned());
    // ~/.local/share is left out, because every application keeps the user's data there.
    let siblings = SIBLINGS.iter().map(|name| prefix.join(name));
    wanted.extend(siblings.filter(|sibling| *sibling != home.join(".local/share")));
}

fn is_program(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// Returns false for a directory that is too broad to mount just because a toolchain is in it.
fn may_expose(path: &Path, home: &Path) -> bool {
    !home.starts_with(path)
        && !TOO_BROAD.iter().any(|directory| path == Path::new(directory))
        && ![".local", ".local/share", ".config", ".cache"].iter().any(|directory| path == home.join(directory))
        && !is_kernel_path(path)
}

fn is_kernel_path(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|directory| path.starts_with(directory))
}

/// Returns Cargo's config without its tokens and variables. Cargo needs the rest, because it finds its downloads by the
/// registry's URL.
fn sanitize_cargo_config(text: &str) -> String {
    fn clean(table: &mut toml::Table) {
        table.retain(|key, _| !matches!(key, "token" | "secret-key" | "env" | "proxy") && !key.contains("credential"));
        for (_, value) in table.iter_mut() {
            match value {
                toml::Value::Table(inner) => clean(inner),
                toml::Value::String(text) => *text = without_credentials(text),
                _ => {}
            }
        }
    }
    // A file that cannot be parsed cannot be cleared of its tokens, so the sandbox gets none of it.
    let mut table = text.parse().unwrap_or_default();
    clean(&mut table);
    table.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cargo_keeps_its_registries_and_loses_its_secrets() {
        let cleaned = sanitize_cargo_config(
            "# token = \"secret\"\n[registries]\nown = { index = \"sparse+https://me:secret@example.test/\", token = \"secret\" }\n\
             [env]\nKEY = \"secret\"\n[build]\njobs = 2\n",
        );
        assert!(!cleaned.contains("secret"), "{cleaned}");
        assert!(cleaned.contains("sparse+https://example.test/") && cleaned.contains("jobs = 2"), "{cleaned}");
    }
}
