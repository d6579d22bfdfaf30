//! The console's part of `config.toml`, and the files of its themes. What their names and values mean is the console's to say.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::file::source::Source;
use crate::config::file::spanned::Spanned;
use crate::config::file::values::OneOrMany;
use crate::config::library::{Kind, Library};
use crate::error::Result;

pub const DEFAULT_THEME: &str = "default";

const THEMES: Kind = Kind {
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

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Preferences {
    pub theme: Option<Spanned<String>>,
    pub mouse: Option<bool>,
    /// By the action's name.
    pub keys: BTreeMap<String, Spanned<OneOrMany>>,
    #[serde(skip)]
    pub source: Source,
}

pub type ThemeFile = (Source, BTreeMap<String, Spanned<String>>);

/// The theme's file, after those that it extends.
pub fn theme(library: &Library, name: &str) -> Result<Vec<ThemeFile>> {
    layers(library, name, &mut Vec::new())
}

/// With no `extends`, a file alters the built-in theme of its name, or else the default one.
fn layers(library: &Library, name: &str, heirs: &mut Vec<String>) -> Result<Vec<ThemeFile>> {
    let source = library.next_file(&THEMES, name, heirs)?;
    let mut styles: BTreeMap<String, Spanned<String>> = source.parse()?;
    heirs.push(source.name().into());
    let has_namesake =
        !source.name().starts_with("built-in ") && THEMES.built_in.iter().any(|(known, _)| *known == name);
    let mut all = match styles.remove("extends") {
        Some(parent) => source.convert(&parent, |parent| layers(library, parent, heirs))?,
        None if has_namesake => layers(library, name, heirs)?,
        None if source.name().starts_with("built-in ") => Vec::new(),
        None => layers(library, DEFAULT_THEME, heirs)?,
    };
    all.push((source, styles));
    Ok(all)
}
