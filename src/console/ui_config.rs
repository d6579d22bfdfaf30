//! The developer's theme and keys, read again whenever they are saved.

use notify::{RecursiveMode, Watcher};

use super::keymap::Keymap;
use super::state::{Message, Post};
use super::theme::Theme;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::config::settings::console::{self, ConsolePreferences, DEFAULT_THEME};
use crate::error::Result;

#[derive(Default)]
pub struct UiConfig {
    pub theme: Theme,
    pub keymap: Keymap,
    pub takes_mouse: bool,
}

impl UiConfig {
    pub fn load(paths: &Paths) -> Result<Self> {
        Self::of(paths, &Settings::load(paths)?.console)
    }

    /// A theme that config names counts for more than `NO_COLOR`, as that convention has it.
    pub fn of(paths: &Paths, ConsolePreferences { theme, mouse, keys, source }: &ConsolePreferences) -> Result<Self> {
        let library = DefinitionLibrary::open(paths, &paths.config);
        let usual =
            if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) { "mono" } else { DEFAULT_THEME };
        let files = source
            .convert_optional(theme, |name| console::theme(&library, name))?
            .map_or_else(|| console::theme(&library, usual), Ok)?;
        Ok(Self { theme: Theme::of(&files)?, keymap: Keymap::with(source, keys)?, takes_mouse: mouse.unwrap_or(true) })
    }
}

/// It watches for as long as what it gives is kept. Where the host has no watch to spare, a change waits for the next console.
pub fn watch(paths: &Paths, post: Post) -> Option<impl Watcher + use<>> {
    let own = paths.clone();
    let reload = move |event: notify::Result<notify::Event>| {
        let is_ours =
            |path: &std::path::PathBuf| path.ends_with("config.toml") || path.starts_with(own.config.join("themes"));
        if event.is_ok_and(|event| !event.kind.is_access() && event.paths.iter().any(is_ours)) {
            let _ = post.send(Message::Look(UiConfig::load(&own).map(Box::new)));
        }
    };
    // Without a watcher the console works as usual, and only does not reload its theme and keys.
    std::fs::create_dir_all(&paths.config).ok()?;
    let mut watcher = notify::recommended_watcher(reload).ok()?;
    watcher.watch(&paths.config, RecursiveMode::Recursive).ok().map(|()| watcher)
}
