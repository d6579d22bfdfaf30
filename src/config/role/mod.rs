//! Loads a role by name, together with the roles that it extends.

pub mod actions;
pub mod file;

use super::file::source::TomlSource;
use super::library::{DefinitionKind, DefinitionLibrary};
use crate::domain::role::Role;
use crate::error::Result;
use file::RoleFile;

/// The role that a task gets if it names none, and that a role file without `extends` starts from.
pub const DEFAULT: &str = "coder";

/// The built-in roles.
pub const ROLES: DefinitionKind = DefinitionKind {
    noun: "role",
    built_in: &[
        ("careful", include_str!("../../../roles/careful.toml")),
        (DEFAULT, include_str!("../../../roles/coder.toml")),
        ("planner", include_str!("../../../roles/planner.toml")),
        ("reviewer", include_str!("../../../roles/reviewer.toml")),
    ],
};

/// Loads the role called `name`, with everything that it inherits.
pub fn load(library: &DefinitionLibrary, name: &str) -> Result<Role> {
    Ok(Role { name: name.into(), ..build_by_name(library, name, &mut Vec::new())? })
}

/// Reads a role from `source`, which does not have to be in a `roles/` directory.
pub fn read(library: &DefinitionLibrary, source: &TomlSource) -> Result<Role> {
    build(library, source, &mut Vec::new())
}

/// Returns a warning if a role's file sets nothing. Such a role is valid, but allows all that the default role does,
/// even if it has the name of a stricter built-in role.
pub fn empty_file_warning(source: &TomlSource) -> Option<String> {
    source.sets_nothing().then(|| {
        format!(
            "{} sets nothing, so that role allows all that \"{DEFAULT}\" does; fill it in, or remove it",
            source.name()
        )
    })
}

/// Returns the warning for each role file in the library that sets nothing.
pub fn empty_file_warnings(library: &DefinitionLibrary) -> Vec<String> {
    // A file that cannot be read is reported when its role is loaded.
    let files = library.names(&ROLES).into_iter().flat_map(|name| library.files_named(&ROLES, &name)).flatten();
    files.filter_map(|source| empty_file_warning(&source)).collect()
}

/// Builds the role `name` from the first file that defines it and is not in `visited`.
fn build_by_name(library: &DefinitionLibrary, name: &str, visited: &mut Vec<String>) -> Result<Role> {
    build(library, &library.next_file(&ROLES, name, visited)?, visited)
}

/// Builds the role that `source` extends, and then applies `source` to it. `visited` names the files that are already
/// part of this chain, so that none is used twice.
fn build(library: &DefinitionLibrary, source: &TomlSource, visited: &mut Vec<String>) -> Result<Role> {
    let file = RoleFile::parse(source)?;
    visited.push(source.name().into());
    let parent = match &file.extends {
        Some(parent) => source.convert(parent, |parent| build_by_name(library, parent, visited))?,
        None if source.name() == format!("built-in {DEFAULT}.toml") => Role::default(),
        None => build_by_name(library, DEFAULT, visited)?,
    };
    file.extend(parent, source, &library.project)
}
