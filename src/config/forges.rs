//! Loads the definitions of forges, and chooses the one for a project.

use toml::Table;

use super::agent::merge_tables;
use super::file::source::TomlSource;
use super::library::{DefinitionKind, DefinitionLibrary};
use crate::domain::forge::ForgeDefinition;
use crate::error::{Error, Result};

/// The forge of a project whose remotes no definition names. A company's own GitHub can have any host.
const DEFAULT: &str = "github";

const FORGES: DefinitionKind =
    DefinitionKind { noun: "forge", built_in: &[(DEFAULT, include_str!("../../forges/github.toml"))] };

pub fn load_all(library: &DefinitionLibrary) -> Result<Vec<ForgeDefinition>> {
    library.names(&FORGES).iter().map(|name| load(library, name)).collect()
}

/// Returns the forge of the first of `hosts` that any names.
pub fn for_hosts(library: &DefinitionLibrary, hosts: &[&str]) -> Result<ForgeDefinition> {
    let mut forges = load_all(library)?;
    forges.sort_by_key(|forge| forge.name == DEFAULT);
    let names = |forge: &&ForgeDefinition, host: &str| forge.hosts.iter().any(|own| own.eq_ignore_ascii_case(host));
    let without_port = hosts.iter().flat_map(|host| [*host, host.split(':').next().unwrap_or(host)]);
    let found = without_port.into_iter().find_map(|host| forges.iter().find(|forge| names(forge, host)));
    found.cloned().map_or_else(|| load(library, DEFAULT), Ok)
}

/// Loads one forge. The keys of the project's file replace those of the user's, and those the built-in ones.
pub fn load(library: &DefinitionLibrary, name: &str) -> Result<ForgeDefinition> {
    let mut merged = Table::new();
    for source in library.files_named(&FORGES, name)?.iter().rev() {
        validate(source)?;
        merge_tables(&mut merged, source.parse()?);
    }
    let forge = merged.try_into().map_err(|error: toml::de::Error| {
        Error::usage(format!("the files of the forge {name} do not fit together: {}", error.message()))
    })?;
    Ok(ForgeDefinition { name: name.into(), ..forge })
}

pub fn validate(source: &TomlSource) -> Result<()> {
    source.parse::<ForgeDefinition>().map(drop)
}
