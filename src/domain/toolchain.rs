//! A toolchain's definition: how a build tool is recognised, how it sets a project up and tests it, and what of the host
//! it needs in a sandbox. `docs/toolchains.md` explains each key.
//!
//! A *host path* in a definition starts with `~/`, with `$NAME` for a variable of the user's shell, or with `/`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A build tool or package manager.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Toolchain {
    #[serde(skip)]
    pub name: String,
    /// A project uses one toolchain of each ecosystem. The default is the toolchain's name.
    pub ecosystem: String,
    /// Within an ecosystem, the highest priority is tried first.
    pub priority: i64,
    /// Whether the toolchain is used only if no other has a test command.
    pub last_resort: bool,
    /// The program that must be installed.
    pub program: Option<String>,
    /// A project uses the toolchain if any of these conditions holds.
    pub detect: Vec<Condition>,
    /// The command that installs the dependencies in a sandbox.
    pub setup: Vec<Choice>,
    /// The command that runs the tests.
    pub test: Vec<Choice>,
    /// The JUnit XML files that the test command writes.
    pub report: Vec<Choice>,
    /// The command to run on the host after a manifest or a lockfile has changed.
    pub install: Vec<Choice>,
    /// The texts that commands can insert as `{NAME}`. Every toolchain of the ecosystem can use them.
    pub values: BTreeMap<String, Vec<Choice>>,
    /// Globs for the names of the files that list a project's dependencies.
    pub manifests: Vec<String>,
    pub lockfiles: Vec<String>,
    /// Where a project names the things outside it that it depends on.
    pub outside: Vec<OutsidePattern>,
    /// A directory is the root of a workspace if any of these conditions holds. A package outside the project needs the
    /// workspace that it is in.
    pub workspace: Vec<Condition>,

    /// Host paths that every sandbox can read.
    pub installations: Vec<String>,
    /// If the directory above a `bin` on the PATH has one of these entries, all of that directory can be read.
    pub installation_markers: Vec<String>,
    /// Host paths that every sandbox can read and write. The writes are thrown away.
    pub caches: Vec<String>,
    /// The host paths where one more cache may be. The first that exists, or else the last, is `{store}` in `files`.
    pub store: Vec<String>,
    /// The user's settings files, which a sandbox gets without their credentials.
    pub settings: Vec<SettingsFile>,
    /// Host paths of the tool's logins. They are hidden unless a role names them, which `checkrein init` offers.
    pub credentials: Vec<String>,
    /// Private files within the installations and caches. They are hidden too, and are not offered.
    pub hidden: Vec<String>,
    /// Files in which the tool records the URLs that it has fetched. One is hidden if a URL in it has a login.
    pub url_records: Vec<String>,
    /// Files to write in every sandbox's HOME. The user's settings are appended, if they have the same path.
    pub files: BTreeMap<String, String>,
    /// The variables that every sandbox gets from the user's shell, besides those that a host path starts with.
    pub variables: Vec<String>,
    /// The prefixes of the variables that `checkrein init` offers to pass in. They match in any case.
    pub offered_variables: Vec<String>,
    /// The prefixes of variables that may hold a credential. `checkrein init --yes` does not take those.
    pub secret_variables: Vec<String>,
    /// Variables to set in every sandbox.
    pub env: BTreeMap<String, String>,
    pub registries: RegistrySources,
}

/// One alternative for a text. The first whose condition holds is used.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    #[serde(default)]
    pub when: Condition,
    #[serde(rename = "use")]
    pub text: String,
}

/// A condition about a project. Every key that is given must hold.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Condition {
    /// Globs, of which one must match a path in the project. That path is `{file}`, and its parent is `{directory}`.
    pub file: Vec<String>,
    /// Dotted keys, of which the TOML, JSON or YAML file must have one. The last part of that key is `{key}`.
    pub key: Vec<String>,
    /// The name of one of the `values`, which must not be empty.
    pub value: Option<String>,
    /// A regular expression that must match the key's value, or else the file, or else the value. Its first group is
    /// `{match}`.
    pub contains: Option<String>,
    /// A regular expression that must not match there.
    pub lacks: Option<String>,
    /// A program that must be on the PATH.
    pub installed: Option<String>,
    /// A variable that must be set.
    pub variable: Option<String>,
    /// A host path that must exist.
    pub exists: Option<String>,
}

/// A place where a project's files name other directories.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutsidePattern {
    /// Globs from each directory that has a manifest, or paths that start with `~/`.
    pub file: Vec<String>,
    /// A regular expression whose group is the path. A relative one starts at the manifest's directory.
    pub pattern: String,
    /// Whether the tool writes there.
    #[serde(default)]
    pub writable: bool,
}

/// A settings file, and the keys of it that hold no credential.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SettingsFile {
    /// The host paths where the file may be. They may have wildcards, and a relative one is in each installation that a
    /// marker found.
    pub paths: Vec<String>,
    #[serde(default)]
    pub format: SettingsSyntax,
    /// Globs for the dotted keys that a sandbox gets, each with everything below it.
    pub keep: Vec<String>,
    /// Exceptions to `keep`.
    #[serde(default)]
    pub drop: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SettingsSyntax {
    /// One key and its value on each line, as in an `.npmrc`.
    #[default]
    Lines,
    /// Python's INI, in which an indented line continues a value.
    Ini,
    /// Java's properties, in which a backslash at the end of a line continues a value.
    Properties,
    Toml,
    Json,
    Yaml,
    Xml,
    /// A Groovy or Kotlin script. A string's key is the name before it. A part of a program is of no use, so the script is
    /// left out as a whole unless it has a URL, and each of its other strings is kept.
    Script,
}

/// Where `checkrein init` finds a toolchain's package registries, besides its settings and variables.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RegistrySources {
    /// Globs for the project's files that may name a registry.
    pub files: Vec<String>,
    /// A shell script that prints the URLs of the user's registries. It runs on the host, in an empty directory.
    pub script: Option<String>,
    /// Another toolchain whose registries this one uses too.
    pub same_as: Option<String>,
}

impl Toolchain {
    /// Returns every host path of the definition.
    pub fn host_paths(&self) -> impl Iterator<Item = &String> {
        let private = self.private_paths().chain(&self.url_records).filter(|path| is_host_path(path));
        self.installations.iter().chain(&self.caches).chain(&self.store).chain(private)
    }

    /// Returns the paths of which a sandbox gets only a part, or nothing. Each may have wildcards, and a relative one is in
    /// each installation that a marker found.
    pub fn private_paths(&self) -> impl Iterator<Item = &String> {
        self.settings.iter().flat_map(|file| &file.paths).chain(&self.credentials).chain(&self.hidden)
    }

    /// Adds, for each path below `~/.cache`, the same path below `$XDG_CACHE_HOME`.
    pub fn follow_cache_home(&mut self) {
        let settings = self.settings.iter_mut().map(|file| &mut file.paths);
        for paths in settings.chain([&mut self.caches, &mut self.hidden, &mut self.url_records]) {
            let moved =
                paths.iter().filter_map(|path| Some(format!("$XDG_CACHE_HOME/{}", path.strip_prefix("~/.cache/")?)));
            paths.extend(moved.collect::<Vec<_>>());
        }
    }

    /// Returns whether every sandbox gets the variable `name` from the user's shell.
    pub fn passes_variable(&self, name: &str) -> bool {
        self.variables.iter().any(|variable| variable == name)
            || self.host_paths().any(|path| split_variable(path).is_some_and(|(variable, _)| variable == name))
    }
}

pub fn is_host_path(path: &str) -> bool {
    path.starts_with("~/") || path.starts_with(['$', '/'])
}

/// Splits a host path that starts with a variable into the variable's name and the rest.
pub fn split_variable(path: &str) -> Option<(&str, &str)> {
    let path = path.strip_prefix('$')?;
    Some(path.split_once('/').unwrap_or((path, "")))
}
