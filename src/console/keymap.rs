//! Maps keys to actions, from the defaults in the action table and the user's changes in config.toml.

use std::collections::BTreeMap;
use std::fmt;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::actions::{self, ConsoleAction, KeyBinding, KeyContext};
use crate::config::file::source::TomlSource;
use crate::config::file::spanned::Spanned;
use crate::config::file::values::OneOrMany;
use crate::error::{Error, Result};

const NAMED_KEYS: [(&str, KeyCode); 15] = [
    ("Enter", KeyCode::Enter),
    ("Esc", KeyCode::Esc),
    ("Tab", KeyCode::Tab),
    ("Shift-Tab", KeyCode::BackTab),
    ("Space", KeyCode::Char(' ')),
    ("Backspace", KeyCode::Backspace),
    ("Delete", KeyCode::Delete),
    ("Up", KeyCode::Up),
    ("Down", KeyCode::Down),
    ("Left", KeyCode::Left),
    ("Right", KeyCode::Right),
    ("PgUp", KeyCode::PageUp),
    ("PgDn", KeyCode::PageDown),
    ("Home", KeyCode::Home),
    ("End", KeyCode::End),
];
const MODIFIERS: [(&str, KeyModifiers); 2] = [("Ctrl-", KeyModifiers::CONTROL), ("Alt-", KeyModifiers::ALT)];

pub struct Keymap(Vec<(KeyChord, &'static KeyBinding)>);

/// A key with its modifiers.
#[derive(Clone, Copy, PartialEq)]
struct KeyChord(KeyCode, KeyModifiers);

impl Default for Keymap {
    fn default() -> Self {
        Self(
            actions::all()
                .flat_map(|binding| binding.keys.split(' ').filter_map(KeyChord::parse).map(move |key| (key, binding)))
                .collect(),
        )
    }
}

impl Keymap {
    /// Returns the default keymap with the user's `changes`. An action that is named there loses its default keys, and
    /// takes its new keys from any action that had them.
    pub fn with_changes(source: &TomlSource, changes: &BTreeMap<String, Spanned<OneOrMany>>) -> Result<Self> {
        let Self(mut defaults) = Self::default();
        let mut chosen = Vec::<(KeyChord, &KeyBinding)>::new();
        for (name, keys) in changes {
            let unknown = || {
                Error::usage(format!("the console has no action \"{name}\""))
                    .suggest(name, &actions::all().map(|binding| binding.name).collect::<Vec<_>>())
            };
            source.convert(keys, |keys| {
                let binding = actions::all()
                    .find(|binding| binding.name == name)
                    .ok_or_else(|| unknown().hint("`:` in the console lists their names"))?;
                for text in keys.as_slice() {
                    let key = KeyChord::parse(text).ok_or_else(|| {
                        Error::usage(format!("\"{text}\" is not a key"))
                            .hint("write one such as \"a\", \"A\", \"ctrl-a\", \"f2\" or \"pgdn\"")
                    })?;
                    let clashes = |(other_key, other_binding): &(KeyChord, &KeyBinding)| {
                        *other_key == key
                            && (other_binding.key_context == binding.key_context
                                || [other_binding.key_context, binding.key_context].contains(&KeyContext::Anywhere))
                    };
                    if key.0 == KeyCode::Enter && ConsoleAction::ANSWERS.contains(&binding.action) {
                        return Err(Error::usage("Enter never answers a gate").hint("choose another key"));
                    }
                    if let Some((_, other)) = chosen.iter().find(|entry| clashes(entry)) {
                        return Err(
                            Error::usage(format!("{key} is for {} too", other.name)).hint("give one of them another")
                        );
                    }
                    defaults.retain(|entry| !clashes(entry));
                    chosen.push((key, binding));
                }
                defaults.retain(|(_, other_binding)| other_binding.action != binding.action);
                Ok(())
            })?;
        }
        let keymap = Self([chosen, defaults].concat());
        for action in [ConsoleAction::KillSwitch, ConsoleAction::Palette, ConsoleAction::Quit] {
            if keymap.key_name(action).is_none()
                && let Some(binding) = action.binding()
            {
                return Err(Error::usage(format!("[console.keys] leaves {} with no key", binding.name))
                    .hint("give it one there"));
            }
        }
        Ok(keymap)
    }

    /// Returns the action for a key in `context`. A key that is bound only in another context still returns its action,
    /// so that the console can say where it works.
    pub fn action(&self, event: KeyEvent, context: KeyContext) -> Option<ConsoleAction> {
        let pressed = KeyChord(event.code, event.modifiers - KeyModifiers::SHIFT);
        let candidates = self.0.iter().filter(|(key, _)| *key == pressed);
        // `false` sorts first, so a binding for this context wins, and then one for anywhere.
        candidates
            .min_by_key(|(_, binding)| (binding.key_context != context, binding.key_context != KeyContext::Anywhere))
            .map(|(_, binding)| binding.action)
    }

    /// Returns the name of the action's first key, if it has one.
    pub fn key_name(&self, action: ConsoleAction) -> Option<String> {
        self.0.iter().find(|(_, binding)| binding.action == action).map(|(key, _)| key.to_string())
    }

    /// Returns how to trigger the action, for use in a sentence. This is its key, or else `:` and its name in the
    /// palette.
    pub fn how_to_trigger(&self, action: ConsoleAction) -> String {
        self.key_name(action).or_else(|| Some(format!(":{}", action.binding()?.name))).unwrap_or_default()
    }
}

impl KeyChord {
    fn parse(text: &str) -> Option<Self> {
        for (prefix, modifier) in MODIFIERS {
            if let Some((_, rest)) =
                text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix))
            {
                return Self::parse(&rest.to_lowercase()).map(|Self(code, others)| Self(code, others | modifier));
            }
        }
        let named = NAMED_KEYS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, code)| *code);
        let function =
            || text.strip_prefix(['f', 'F'])?.parse().ok().filter(|number| (1..=12).contains(number)).map(KeyCode::F);
        let character = text.parse().ok().filter(|character: &char| !character.is_control()).map(KeyCode::Char);
        named.or(character).or_else(function).map(|code| Self(code, KeyModifiers::NONE))
    }
}

impl fmt::Display for KeyChord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (prefix, modifier) in MODIFIERS {
            if self.1.contains(modifier) {
                f.write_str(prefix)?;
            }
        }
        match NAMED_KEYS.iter().find(|(_, code)| *code == self.0) {
            Some((name, _)) => f.write_str(name),
            None if self.1.is_empty() => write!(f, "{}", self.0),
            None => f.write_str(&self.0.to_string().to_uppercase()),
        }
    }
}
