//! The developer's toolchains, without the credentials and private files that sit beside them.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::home::User;
use super::{View, retrace};
use crate::policy::environment::{CERTIFICATES, TOOLCHAIN_ROOTS, without_credentials};
use crate::sandbox::plan::{Mount, Mounts};
use crate::workspace::overlay::Layers;

/// Under HOME: where version managers and tool installers keep what they have installed.
const MANAGERS: [&str; 17] = [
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

/// Under HOME: downloads that package managers keep.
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

/// What a program in a `bin` directory expects beside that directory.
const SIBLINGS: [&str; 6] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

/// Never shown as a whole, even when they are on the PATH.
const TOO_WIDE: [&str; 9] = ["/tmp", "/var", "/var/tmp", "/run", "/run/checkrein", "/mnt", "/media", "/srv", "/home"];

pub fn add(mounts: &mut Mounts, view: &View<'_>, user: &User) -> io::Result<()> {
    let home = user.home.canonicalize().unwrap_or_else(|_| user.home.clone());
    let variable = |name: &str| view.submitter.env.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let mut caches: Vec<PathBuf> = CACHES.iter().map(|cache| home.join(cache)).collect();
    caches.extend(variable("GOPATH").map(|path| path.join("pkg/mod")));

    // pnpm picks another store when the project is on another mount, and would then install everything again.
    let pnpm = variable("PNPM_HOME").unwrap_or_else(|| home.join(".local/share/pnpm")).join("store");
    let pnpm = if pnpm.is_dir() { pnpm } else { home.join(".pnpm-store") };
    let settings = view.directory("home/.config/pnpm")?;
    fs::write(settings.join("rc"), format!("store-dir={}\n", pnpm.display()))?;
    fs::write(settings.join("config.yaml"), format!("storeDir: {}\n", serde_json::json!(pnpm.to_string_lossy())))?;
    caches.push(pnpm);

    let cargo = variable("CARGO_HOME").unwrap_or_else(|| home.join(".cargo"));
    if let Some(cargo) =
        retrace(mounts, &cargo).filter(|it| it.is_dir() && !it.starts_with(view.project) && may_show(it, &home))
    {
        let own = view.directory("cargo")?;
        if let Some(config) =
            ["config.toml", "config"].iter().find_map(|name| fs::read_to_string(cargo.join(name)).ok())
        {
            fs::write(own.join("config.toml"), cargo_config(&config))?;
        }
        caches.extend([cargo.join("registry"), cargo.join("git")]);
        mounts.add(cargo, Mount::Private(own));
    }

    let mut wanted: BTreeSet<PathBuf> = MANAGERS.iter().map(|directory| home.join(directory)).collect();
    wanted.extend(TOOLCHAIN_ROOTS.iter().chain(&CERTIFICATES).filter_map(|name| variable(name)));
    for directory in
        std::env::split_paths(&view.engine.search_path(view.submitter)).filter(|directory| directory.is_absolute())
    {
        if directory.canonicalize().is_ok_and(|real| !real.starts_with(view.project) && may_show(&real, &home)) {
            want_programs(&directory, &home, &mut wanted);
        }
    }
    let mut real: BTreeSet<PathBuf> =
        wanted.iter().filter_map(|path| retrace(mounts, path)).filter(|it| may_show(it, &home)).collect();
    let needs = view.engine.definition().into_iter().flat_map(|agent| &agent.needs);
    let granted =
        view.role.files.host.iter().map(|rule| &rule.text).chain(needs).map(|path| view.submitter.expand(path));
    let granted = granted.chain(
        view.engine
            .agent
            .iter()
            .map(|agent| agent.program.clone())
            .filter(|program| !program.starts_with(view.project)),
    );
    real.extend(
        granted
            .filter_map(|path| retrace(mounts, &path))
            .filter(|path| !home.starts_with(path) && !is_kernels(path) && (path.is_dir() || path.is_file())),
    );
    for path in real {
        if !mounts.show_host(&path) && ![&view.paths.state, &view.paths.config].iter().any(|own| path.starts_with(own))
        {
            mounts.0.entry(path).or_insert(Mount::Shielded);
        }
    }

    for (number, cache) in caches.iter().enumerate() {
        if let Some(cache) =
            retrace(mounts, cache).filter(|it| it.is_dir() && !it.starts_with(view.project) && may_show(it, &home))
        {
            let (upper, work) =
                (view.directory(&format!("cache/{number}/upper"))?, view.directory(&format!("cache/{number}/work"))?);
            mounts.add(cache.clone(), Mount::Cache(Layers { lower: vec![cache], upper, work }));
        }
    }

    // A link that was repeated early may have ended up inside a directory that is now shown as it is.
    let links = mounts.0.iter().filter(|(_, mount)| matches!(mount, Mount::Link(_))).map(|(path, _)| path.clone());
    let shown: Vec<_> =
        links.filter(|link| link.parent().is_some_and(|directory| mounts.show_host(directory))).collect();
    shown.iter().for_each(|link| drop(mounts.0.remove(link)));
    Ok(())
}

/// A directory on the PATH, and what its programs need: the directories beside it, and the targets of its links.
fn want_programs(directory: &Path, home: &Path, wanted: &mut BTreeSet<PathBuf>) {
    wanted.insert(directory.to_owned());
    let Ok(real) = directory.canonicalize() else { return };
    if matches!(real.to_str(), Some("/usr/bin" | "/usr/sbin" | "/bin" | "/sbin")) {
        return;
    }
    want_siblings(&real, home, wanted);
    let entries = fs::read_dir(&real).into_iter().flatten().flatten();
    for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path())
    {
        let Some(program) = link.canonicalize().ok().filter(|it| is_program(it) && it.parent() != Some(&real)) else {
            continue;
        };
        wanted.extend(
            program.ancestors().filter(|directory| directory.ends_with("node_modules")).last().map(Path::to_owned),
        );
        want_siblings(program.parent().unwrap_or(&program), home, wanted);
        wanted.insert(link);
    }
}

fn want_siblings(directory: &Path, home: &Path, wanted: &mut BTreeSet<PathBuf>) {
    let is_bin = directory.ends_with("bin") || directory.ends_with("sbin");
    let Some(prefix) = directory.parent().filter(|prefix| is_bin && !home.starts_with(prefix)) else { return };
    wanted.insert(directory.to_owned());
    // ~/.local/share is where every application keeps the developer's data.
    let siblings = SIBLINGS.iter().map(|name| prefix.join(name));
    wanted.extend(siblings.filter(|sibling| *sibling != home.join(".local/share")));
}

fn is_program(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    fs::metadata(path).is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0)
}

fn may_show(path: &Path, home: &Path) -> bool {
    !home.starts_with(path)
        && !TOO_WIDE.iter().any(|directory| path == Path::new(directory))
        && ![".local", ".local/share", ".config", ".cache"].iter().any(|directory| path == home.join(directory))
        && !is_kernels(path)
}

fn is_kernels(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|directory| path.starts_with(directory))
}

/// Cargo finds its downloads by the registry's address, so it needs its configuration. Tokens and variables stay out.
fn cargo_config(text: &str) -> String {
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
        let cleaned = cargo_config(
            "# token = \"secret\"\n[registries]\nown = { index = \"sparse+https://me:secret@example.test/\", token = \"secret\" }\n\
             [env]\nKEY = \"secret\"\n[build]\njobs = 2\n",
        );
        assert!(!cleaned.contains("secret"), "{cleaned}");
        assert!(cleaned.contains("sparse+https://example.test/") && cleaned.contains("jobs = 2"), "{cleaned}");
    }
}
