//! Which key means which action: the table's own, with the developer's changes.

use std::collections::BTreeMap;
use std::fmt;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::actions::{self, Action, Binding, Place};
use crate::config::file::source::TomlSource;
use crate::config::file::spanned::Spanned;
use crate::config::file::values::OneOrMany;
use crate::error::{Error, Result};

const NAMED: [(&str, KeyCode); 15] = [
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

pub struct Keymap(Vec<(Key, &'static Binding)>);

#[derive(Clone, Copy, PartialEq)]
struct Key(KeyCode, KeyModifiers);

impl Default for Keymap {
    fn default() -> Self {
        Self(
            actions::all()
                .flat_map(|binding| binding.keys.split(' ').filter_map(Key::parse).map(move |key| (key, binding)))
                .collect(),
        )
    }
}

impl Keymap {
    /// An action that is named loses its usual keys, and takes its new ones from any action that had them.
    pub fn with(source: &TomlSource, changes: &BTreeMap<String, Spanned<OneOrMany>>) -> Result<Self> {
        let (Self(mut usual), mut chosen) = (Self::default(), Vec::<(Key, &Binding)>::new());
        for (name, keys) in changes {
            let unknown = || {
                Error::usage(format!("the console has no action \"{name}\""))
                    .suggest(name, &actions::all().map(|it| it.name).collect::<Vec<_>>())
            };
            source.convert(keys, |keys| {
                let binding = actions::all()
                    .find(|binding| binding.name == name)
                    .ok_or_else(|| unknown().hint("`:` in the console lists their names"))?;
                for text in keys.as_slice() {
                    let key = Key::parse(text).ok_or_else(|| {
                        Error::usage(format!("\"{text}\" is not a key"))
                            .hint("write one such as \"a\", \"A\", \"ctrl-a\", \"f2\" or \"pgdn\"")
                    })?;
                    let clashes = |(other, of): &(Key, &Binding)| {
                        *other == key
                            && (of.place == binding.place || [of.place, binding.place].contains(&Place::Anywhere))
                    };
                    if key.0 == KeyCode::Enter && Action::ANSWERS.contains(&binding.action) {
                        return Err(Error::usage("Enter never answers a gate").hint("choose another key"));
                    }
                    if let Some((_, other)) = chosen.iter().find(|it| clashes(it)) {
                        return Err(
                            Error::usage(format!("{key} is for {} too", other.name)).hint("give one of them another")
                        );
                    }
                    usual.retain(|it| !clashes(it));
                    chosen.push((key, binding));
                }
                usual.retain(|(_, of)| of.action != binding.action);
                Ok(())
            })?;
        }
        let keymap = Self([chosen, usual].concat());
        match [Action::KillSwitch, Action::Palette, Action::Quit]
            .into_iter()
            .find(|action| keymap.key(*action).is_none())
            .and_then(Action::binding)
        {
            Some(binding) => {
                Err(Error::usage(format!("[console.keys] leaves {} with no key", binding.name))
                    .hint("give it one there"))
            }
            None => Ok(keymap),
        }
    }

    /// A key that is only for another place still gives its action, which then says so.
    pub fn action(&self, event: KeyEvent, here: Place) -> Option<Action> {
        let meant = self.0.iter().filter(|(key, _)| *key == Key(event.code, event.modifiers - KeyModifiers::SHIFT));
        meant
            .min_by_key(|(_, binding)| (binding.place != here, binding.place != Place::Anywhere))
            .map(|(_, binding)| binding.action)
    }

    pub fn key(&self, action: Action) -> Option<String> {
        self.0.iter().find(|(_, binding)| binding.action == action).map(|(key, _)| key.to_string())
    }

    /// For use in a sentence. One with no key is named as the palette has it.
    pub fn name(&self, action: Action) -> String {
        self.key(action).or_else(|| Some(format!(":{}", action.binding()?.name))).unwrap_or_default()
    }
}

impl Key {
    fn parse(text: &str) -> Option<Self> {
        for (lead, modifier) in MODIFIERS {
            if let Some((_, rest)) =
                text.split_at_checked(lead.len()).filter(|(start, _)| start.eq_ignore_ascii_case(lead))
            {
                return Self::parse(&rest.to_lowercase()).map(|Self(code, others)| Self(code, others | modifier));
            }
        }
        let named = NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, code)| *code);
        let function =
            || text.strip_prefix(['f', 'F'])?.parse().ok().filter(|number| (1..=12).contains(number)).map(KeyCode::F);
        let character = text.parse().ok().filter(|character: &char| !character.is_control()).map(KeyCode::Char);
        named.or(character).or_else(function).map(|code| Self(code, KeyModifiers::NONE))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        MODIFIERS
            .iter()
            .filter(|(_, modifier)| self.1.contains(*modifier))
            .try_for_each(|(lead, _)| f.write_str(lead))?;
        match NAMED.iter().find(|(_, code)| *code == self.0) {
            Some((name, _)) => f.write_str(name),
            None if self.1.is_empty() => write!(f, "{}", self.0),
            None => f.write_str(&self.0.to_string().to_uppercase()),
        }
    }
}
