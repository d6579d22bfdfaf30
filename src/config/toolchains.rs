//! Loads and validates the definitions of toolchains.

use regex::Regex;
use toml::Table;

use super::agent::{merge_tables, point_at};
use super::file::source::TomlSource;
use super::file::values;
use super::library::{DefinitionKind, DefinitionLibrary};
use crate::domain::toolchain::{self, OutsidePattern, Toolchain};
use crate::error::{Error, Result};

macro_rules! built_in {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../toolchains/", $name, ".toml")))),*] };
}

pub const TOOLCHAINS: DefinitionKind = DefinitionKind {
    noun: "toolchain",
    built_in: built_in!(
        "bun",
        "bundler",
        "cargo",
        "ccache",
        "cmake",
        "conda",
        "deno",
        "dotnet",
        "go",
        "gradle",
        "make",
        "maven",
        "npm",
        "pip",
        "pipenv",
        "pnpm",
        "poetry",
        "pre-commit",
        "python",
        "ruby",
        "sccache",
        "uv",
        "venv",
        "version-managers",
        "yarn"
    ),
};

/// Loads every toolchain, in the order of their names.
pub fn load_all(library: &DefinitionLibrary) -> Result<Vec<Toolchain>> {
    library.names(&TOOLCHAINS).iter().map(|name| load(library, name)).collect()
}

/// Loads one toolchain. The keys of the project's file replace those of the user's, and those the built-in ones.
pub fn load(library: &DefinitionLibrary, name: &str) -> Result<Toolchain> {
    let sources = library.files_named(&TOOLCHAINS, name)?;
    let mut toolchain: Toolchain = match &sources[..] {
        // Every run loads these, and a unit test validates them.
        [only] if only.name().starts_with("built-in ") => only.parse()?,
        _ => {
            let mut merged = Table::new();
            for source in sources.iter().rev() {
                validate(source)?;
                merge_tables(&mut merged, source.parse()?);
            }
            merged.try_into().map_err(|error: toml::de::Error| {
                Error::usage(format!("the files of the toolchain {name} do not fit together: {}", error.message()))
            })?
        }
    };
    toolchain.name = name.into();
    toolchain.follow_cache_home();
    if toolchain.ecosystem.is_empty() {
        toolchain.ecosystem = name.into();
    }
    Ok(toolchain)
}

/// Checks one file's keys, paths, variable names, globs and regular expressions.
pub fn validate(source: &TomlSource) -> Result<()> {
    let toolchain: Toolchain = source.parse().map_err(|mut error: Error| {
        if error.hints.iter().any(|hint| hint.contains("[\"")) {
            error.hints =
                vec!["write a list; for a command that is a list of choices, such as [{ use = \"make test\" }]".into()];
        }
        error
    })?;
    let refuse = |text: &str, problem: String, fix: &str| Err(point_at(source, text, Error::usage(problem).hint(fix)));
    for path in toolchain.host_paths().chain(toolchain.files.keys()) {
        if !toolchain::is_host_path(path) || path.split('/').any(|part| part == "..") {
            let fix = "start it with ~/, $NAME or /, and leave out any ..";
            return refuse(path, format!("\"{path}\" is not a path of this machine"), fix);
        }
    }
    let in_paths = toolchain.host_paths().filter_map(|path| Some(toolchain::split_variable(path)?.0));
    for name in toolchain.variables.iter().chain(toolchain.env.keys()).map(String::as_str).chain(in_paths) {
        values::variable_name(name).map_err(|error| point_at(source, name, error))?;
    }

    let Toolchain { setup, test, report, install, values, outside, settings, .. } = &toolchain;
    let choices = [setup, test, report, install].into_iter().chain(values.values()).flatten();
    let conditions: Vec<_> =
        toolchain.detect.iter().chain(&toolchain.workspace).chain(choices.map(|choice| &choice.when)).collect();
    let in_conditions = conditions.iter().flat_map(|condition| condition.contains.iter().chain(&condition.lacks));
    for pattern in in_conditions.chain(outside.iter().map(|outside| &outside.pattern)) {
        if let Err(error) = Regex::new(pattern) {
            let why = error.to_string().lines().last().unwrap_or_default().to_owned();
            return refuse(pattern, format!("\"{pattern}\" is not a regular expression ({why})"), "correct it");
        }
    }
    for OutsidePattern { pattern, .. } in outside {
        if Regex::new(pattern).is_ok_and(|pattern| pattern.captures_len() < 2) {
            return refuse(
                pattern,
                format!("\"{pattern}\" has no group"),
                "put the part that is the path in parentheses",
            );
        }
    }
    let mut globs: Vec<_> = conditions.iter().flat_map(|condition| &condition.file).collect();
    globs.extend(toolchain.manifests.iter().chain(&toolchain.lockfiles).chain(&toolchain.registries.files));
    globs.extend(outside.iter().flat_map(|outside| &outside.file));
    globs.extend(settings.iter().flat_map(|file| file.keep.iter().chain(&file.drop)));
    globs.extend(toolchain.private_paths().chain(&toolchain.url_records));
    for glob in globs {
        if glob::Pattern::new(glob).is_err() {
            return refuse(glob, format!("\"{glob}\" is not a glob"), "write a pattern such as \"*.csproj\"");
        }
    }
    Ok(())
}

#[cfg(test)]
pub fn built_in() -> Vec<Toolchain> {
    let directory = tempfile::tempdir().unwrap();
    let paths = super::paths::Paths::under(directory.path()).unwrap();
    load_all(&DefinitionLibrary::open(&paths, directory.path())).unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_file_is_listed_and_valid() {
        for (name, text) in TOOLCHAINS.built_in {
            validate(&TomlSource::new(*name, text)).unwrap();
        }
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/toolchains")).unwrap();
        assert_eq!(files.count(), TOOLCHAINS.built_in.len());
    }
}
