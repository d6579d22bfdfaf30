//! Finding a role by its name, and following what it extends.

pub mod actions;
pub mod file;

use super::file::source::Source;
use super::library::{Kind, Library};
use crate::domain::role::Role;
use crate::error::Result;
use file::RoleFile;

pub const DEFAULT: &str = "coder";

pub const KIND: Kind = Kind {
    noun: "role",
    built_in: &[
        ("careful", include_str!("../../../roles/careful.toml")),
        (DEFAULT, include_str!("../../../roles/coder.toml")),
        ("planner", include_str!("../../../roles/planner.toml")),
        ("reviewer", include_str!("../../../roles/reviewer.toml")),
    ],
};

pub fn load(library: &Library, name: &str) -> Result<Role> {
    Ok(Role { name: name.into(), ..inherit(library, name, &mut Vec::new())? })
}

/// Reads a role that need not be in any directory of roles.
pub fn read(library: &Library, source: &Source) -> Result<Role> {
    build(library, source, &mut Vec::new())
}

fn inherit(library: &Library, name: &str, heirs: &mut Vec<String>) -> Result<Role> {
    build(library, &library.next_file(&KIND, name, heirs)?, heirs)
}

fn build(library: &Library, source: &Source, heirs: &mut Vec<String>) -> Result<Role> {
    let file = RoleFile::parse(source)?;
    heirs.push(source.name().into());
    let parent = match &file.extends {
        Some(parent) => source.convert(parent, |parent| inherit(library, parent, heirs))?,
        None if source.name() == format!("built-in {DEFAULT}.toml") => Role::default(),
        None => inherit(library, DEFAULT, heirs)?,
    };
    file.extend(parent, source, &library.project)
}
