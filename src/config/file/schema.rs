//! Generates JSON schemas of the TOML files for editors, from the same types that parse those files.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};

use crate::config::role::file::RoleFile;
use crate::config::settings::ConfigFile;
use crate::config::task::TaskFile;
use crate::domain::agent::AgentDefinition;
use crate::domain::forge::ForgeDefinition;
use crate::domain::toolchain::Toolchain;

/// The kinds of file that have a schema.
pub const KINDS: [&str; 6] = ["task", "role", "agent", "toolchain", "forge", "config"];

/// Returns the schema for one of [`KINDS`], or `None` for any other name.
pub fn for_kind(kind: &str) -> Option<Schema> {
    let mut schema = match kind {
        "task" => schema_for::<TaskFile>(),
        "role" => schema_for::<RoleFile>(),
        "agent" => schema_for::<AgentDefinition>(),
        "toolchain" => schema_for::<Toolchain>(),
        "forge" => schema_for::<ForgeDefinition>(),
        "config" => schema_for::<ConfigFile>(),
        _ => return None,
    };
    schema.insert("title".into(), format!("checkrein {kind}").into());
    Some(schema)
}

/// Generates a draft 7 schema, because that is the version that TOML editors understand.
fn schema_for<T: JsonSchema>() -> Schema {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<T>()
}
