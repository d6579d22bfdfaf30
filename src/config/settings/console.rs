//! Parses the `[console]` table of `config.toml`, and loads theme files. The console itself interprets the key names
//! and the styles.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::file::source::TomlSource;
use crate::config::file::spanned::Spanned;
use crate::config::file::values::OneOrMany;
use crate::config::library::{DefinitionKind, DefinitionLibrary};
use crate::error::Result;

pub const DEFAULT_THEME: &str = "default";

const THEMES: DefinitionKind = DefinitionKind {
    noun: "theme",
    built_in: &[
        (DEFAULT_THEME, include_str!("../../../themes/default.toml")),
        ("dark", include_str!("../../../themes/dark.toml")),
        ("light", include_str!("../../../themes/light.toml")),
        ("high-contrast", include_str!("../../../themes/high-contrast.toml")),
        ("colour-blind", include_str!("../../../themes/colour-blind.toml")),
        ("mono", include_str!("../../../themes/mono.toml")),
    ],
};

/// The console's theme, mouse support and key bindings.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ConsolePreferences {
    pub theme: Option<Spanned<String>>,
    pub mouse: Option<bool>,
    /// The keys to bind to each console action, by the action's name.
    pub keys: BTreeMap<String, Spanned<OneOrMany>>,
    /// The text of `config.toml`, so that an error about a theme or a key can point to its line.
    #[serde(skip)]
    pub source: TomlSource,
}

/// One theme file, and the styles that it sets, by style name.
pub type ThemeFile = (TomlSource, BTreeMap<String, Spanned<String>>);

/// Returns the files that make up the theme `name`. The theme's own file is last, after the files that it extends.
pub fn theme(library: &DefinitionLibrary, name: &str) -> Result<Vec<ThemeFile>> {
    load_with_parents(library, name, &mut Vec::new())
}

/// Loads one theme file after its parents. A file without `extends` extends the built-in theme of the same name if
/// there is one, and otherwise the default theme. `visited` names the files that are already part of this chain.
fn load_with_parents(library: &DefinitionLibrary, name: &str, visited: &mut Vec<String>) -> Result<Vec<ThemeFile>> {
    let source = library.next_file(&THEMES, name, visited)?;
    let mut styles: BTreeMap<String, Spanned<String>> = source.parse()?;
    visited.push(source.name().into());
    let is_built_in = source.name().starts_with("built-in ");
    let has_built_in_name = THEMES.built_in.iter().any(|(built_in, _)| *built_in == name);
    let mut files = match styles.remove("extends") {
        Some(parent) => source.convert(&parent, |parent| load_with_parents(library, parent, visited))?,
        None if is_built_in => Vec::new(),
        None if has_built_in_name => load_with_parents(library, name, visited)?,
        None => load_with_parents(library, DEFAULT_THEME, visited)?,
    };
    files.push((source, styles));
    Ok(files)
}
