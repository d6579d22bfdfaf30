//! The console's styles, named by their purpose. They are read from the built-in files in `themes/` and from the user's
//! own.

use ratatui::style::{Modifier, Style};

use crate::config::settings::console::ThemeFile;
use crate::describe::summary::SummaryTone;
use crate::error::{Error, Result};

/// Defines [`Theme`] with one field for each style. A field's name is also its key in a theme file, so it must not
/// change.
macro_rules! theme {
    ($($name:ident),+) => {
        #[derive(Default)]
        pub struct Theme {
            $(pub $name: Style,)+
            /// Whether this is the theme without colours. A task's own terminal is then drawn without its colours too.
            pub is_mono: bool,
        }

        impl Theme {
            fn style_named(&mut self, name: &str) -> Result<&mut Style> {
                match name {
                    $(stringify!($name) => Ok(&mut self.$name),)+
                    _ => Err(Error::usage(format!("a theme has no style \"{name}\"")).suggest(name, &[$(stringify!($name)),+])),
                }
            }
        }
    };
}

// `themes/default.toml` says what each style is used for.
theme!(
    base,
    border,
    focus,
    heading,
    selected,
    faint,
    key,
    good,
    bad,
    doubt,
    gate,
    busy,
    banner,
    hint,
    found,
    added,
    removed,
    added_word,
    removed_word,
    hunk,
    keyword,
    string,
    comment,
    number,
    name
);

impl Theme {
    /// Builds a theme from its files. A later file's styles replace those of an earlier file.
    pub fn of(files: &[ThemeFile]) -> Result<Self> {
        let mut theme = Self {
            is_mono: files.first().is_some_and(|(source, _)| source.name() == "built-in mono.toml"),
            ..Self::default()
        };
        for (source, styles) in files {
            for (name, text) in styles {
                let (slot, style) = source.convert(text, |text| Ok((theme.style_named(name)?, parse_style(text)?)))?;
                *slot = style;
            }
        }
        Ok(theme)
    }

    pub fn tone(&self, tone: SummaryTone) -> Style {
        match tone {
            SummaryTone::Good => self.good,
            SummaryTone::Bad => self.bad,
            SummaryTone::Uncertain => self.doubt,
        }
    }
}

/// Parses a style such as `bold red on #202020`.
fn parse_style(text: &str) -> Result<Style> {
    let unknown = |name: &str| {
        Error::usage(format!("\"{name}\" is not a colour")).hint("write a style such as \"bold red on #202020\"")
    };
    let colour = |name: &str| name.parse().map_err(|_| unknown(name));
    let mut style = Style::new();
    let mut words = text.split_whitespace();
    while let Some(word) = words.next() {
        style = match word {
            "bold" => style.add_modifier(Modifier::BOLD),
            "dim" => style.add_modifier(Modifier::DIM),
            "italic" => style.add_modifier(Modifier::ITALIC),
            "underline" => style.add_modifier(Modifier::UNDERLINED),
            "reverse" => style.add_modifier(Modifier::REVERSED),
            "on" => style.bg(colour(words.next().unwrap_or_default())?),
            name => style.fg(colour(name)?),
        };
    }
    Ok(style)
}
