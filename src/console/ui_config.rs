//! The user's theme and keys, which are read again whenever their files are saved.

use std::path::PathBuf;

use notify::{RecursiveMode, Watcher};

use super::keymap::Keymap;
use super::state::{ConsoleMessage, MessageSender};
use super::theme::Theme;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::config::settings::console::{self, ConsolePreferences, DEFAULT_THEME};
use crate::config::settings::notify::NotifySettings;
use crate::error::Result;

#[derive(Default)]
pub struct UiConfig {
    pub theme: Theme,
    pub keymap: Keymap,
    pub captures_mouse: bool,
    pub notify: NotifySettings,
}

impl UiConfig {
    pub fn load(paths: &Paths) -> Result<Self> {
        let Settings { console, notify, .. } = Settings::load(paths)?;
        Ok(Self { notify, ..Self::of(paths, &console)? })
    }

    /// Builds the config from the user's preferences. A theme that is named there overrides `NO_COLOR`, as that
    /// convention asks.
    pub fn of(paths: &Paths, ConsolePreferences { theme, mouse, keys, source }: &ConsolePreferences) -> Result<Self> {
        let library = DefinitionLibrary::open(paths, &paths.config);
        let default_theme =
            if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) { "mono" } else { DEFAULT_THEME };
        let files = match source.convert_optional(theme, |name| console::theme(&library, name))? {
            Some(files) => files,
            None => console::theme(&library, default_theme)?,
        };
        Ok(Self {
            theme: Theme::of(&files)?,
            keymap: Keymap::with_changes(source, keys)?,
            captures_mouse: mouse.unwrap_or(true),
            notify: NotifySettings::default(),
        })
    }
}

/// Sends the console a new config after each save, for as long as the returned watcher is kept. If the host has no file
/// watches left, a change takes effect only in the next console.
pub fn watch(paths: &Paths, messages: MessageSender) -> Option<impl Watcher + use<>> {
    let watched_paths = paths.clone();
    let reload = move |event: notify::Result<notify::Event>| {
        let is_ui_file =
            |path: &PathBuf| path.ends_with("config.toml") || path.starts_with(watched_paths.config.join("themes"));
        if event.is_ok_and(|event| !event.kind.is_access() && event.paths.iter().any(is_ui_file)) {
            let _ = messages.send(ConsoleMessage::UiConfig(UiConfig::load(&watched_paths).map(Box::new)));
        }
    };
    // Without a watcher the console still works. It just does not reload its theme and keys.
    std::fs::create_dir_all(&paths.config).ok()?;
    let mut watcher = notify::recommended_watcher(reload).ok()?;
    watcher.watch(&paths.config, RecursiveMode::Recursive).ok()?;
    Some(watcher)
}
