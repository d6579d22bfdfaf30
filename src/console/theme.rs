//! Styles by purpose, read from the files in `themes/`.

use ratatui::style::{Modifier, Style};
use serde::Deserialize;
use serde::de::Error as _;

use crate::domain::account::Tone;
use crate::error::{Attempt, Result};

macro_rules! theme {
    ($($name:ident),+) => {
        #[derive(Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Theme {
            $(#[serde(deserialize_with = "style")] pub $name: Style,)+
            /// The colours of a task's own terminal are left out too.
            #[serde(skip)]
            pub is_mono: bool,
        }
    };
}

theme!(border, focus, heading, selected, faint, key, good, bad, doubt, gate, busy, added, removed, hunk, banner);

impl Theme {
    pub fn load(is_mono: bool) -> Result<Self> {
        let text =
            if is_mono { include_str!("../../themes/mono.toml") } else { include_str!("../../themes/default.toml") };
        Ok(Self { is_mono, ..toml::from_str(text).cannot("read the theme")? })
    }

    pub fn tone(&self, tone: Tone) -> Style {
        match tone {
            Tone::Good => self.good,
            Tone::Bad => self.bad,
            Tone::Doubt => self.doubt,
        }
    }
}

fn style<'de, D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Style, D::Error> {
    let text = String::deserialize(deserializer)?;
    let colour = |name: &str| name.parse().map_err(|_| D::Error::custom(format!("\"{name}\" is not a colour")));
    let (mut style, mut words) = (Style::new(), text.split_whitespace());
    while let Some(word) = words.next() {
        style = match word {
            "bold" => style.add_modifier(Modifier::BOLD),
            "dim" => style.add_modifier(Modifier::DIM),
            "reverse" => style.add_modifier(Modifier::REVERSED),
            "on" => style.bg(colour(words.next().unwrap_or_default())?),
            name => style.fg(colour(name)?),
        };
    }
    Ok(style)
}
