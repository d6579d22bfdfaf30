//! Single values, read alike from files and from flags.

use std::time::Duration;

use crate::error::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

pub const LONGEST_NAME: usize = 64;

/// One argument or variable may be 128 KiB at most when a program starts.
const LONGEST_TEXT: usize = 120_000;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Many(texts) => texts,
        }
    }
}

pub fn duration(text: &str) -> Result<Duration> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    let span = plain(text).to_lowercase().parse::<jiff::Span>().ok();
    let signed = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    match signed.and_then(|signed| Duration::try_from(signed).ok()) {
        Some(duration) if duration <= TEN_YEARS => Ok(duration),
        _ => Err(Error::usage(format!("\"{text}\" is not a usable duration"))
            .hint("write a number and a unit: \"90s\", \"30m\", \"2h\" or \"1d\"")),
    }
}

pub fn limit(text: &str) -> Result<Duration> {
    match duration(text)? {
        Duration::ZERO => {
            Err(Error::usage("a limit of zero leaves no time at all").hint("give a longer one, or remove the key"))
        }
        duration => Ok(duration),
    }
}

pub fn size(text: &str) -> Result<u64> {
    let has_unit = text.trim().ends_with(|c: char| c.is_ascii_alphabetic());
    let size = plain(text).parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|size| has_unit && (1..1 << 60).contains(size)).ok_or_else(|| {
        Error::usage(format!("\"{text}\" is not a usable size"))
            .hint("write a number and a unit: \"500MB\" or \"4GiB\"")
    })
}

/// Some keyboards put a no-break space between a number and its unit.
fn plain(text: &str) -> String {
    text.trim().replace(char::is_whitespace, " ")
}

/// A [`size`], or a share of this machine's memory such as "75%".
pub fn memory(text: &str) -> Result<u64> {
    match text.strip_suffix('%').and_then(|share| share.trim().parse::<u64>().ok()) {
        Some(share @ 1..=100) => {
            let machine = rustix::system::sysinfo();
            Ok(((machine.totalram * u64::from(machine.mem_unit) / 100 * share) >> 20) << 20)
        }
        _ => size(text),
    }
}

/// A task's id or a role's name. A dot would be mistaken for the one in `TASK.N`.
pub fn name(what: &str, text: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    if (1..=LONGEST_NAME).contains(&text.len()) && text.chars().all(allowed) && !text.starts_with('-') {
        return Ok(text.to_owned());
    }
    Err(Error::usage(format!("\"{text}\" cannot be {what}"))
        .hint(format!("use up to {LONGEST_NAME} letters, digits, - and _, such as \"{}\"", slug(text))))
}

/// A valid name made from the first words of any text.
pub fn slug(text: &str) -> String {
    let text: String = text.nfd().filter(|c| !is_combining_mark(*c)).collect();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut slug = words.take(4).collect::<Vec<_>>().join("-").to_ascii_lowercase();
    slug.truncate(32);
    if slug.is_empty() { "task".into() } else { slug.trim_end_matches('-').into() }
}

/// Text that will reach a program as an argument or a variable.
pub fn argument(what: &str, text: &str) -> Result<String> {
    if text.contains('\0') {
        Err(Error::usage(format!("{what} holds a NUL character")).hint("remove it"))
    } else if text.len() > LONGEST_TEXT {
        Err(Error::usage(format!("{what} is longer than {LONGEST_TEXT} bytes"))
            .hint("keep it in a file of the project, and name that file"))
    } else {
        Ok(text.to_owned())
    }
}

/// An [`argument`] that must say something: an empty check would pass everything.
pub fn filled(what: &str, text: &str) -> Result<String> {
    if text.trim().is_empty() {
        return Err(Error::usage(format!("{what} is empty")).hint("fill it in, or remove it"));
    }
    argument(what, text)
}

pub fn variable(name: &str) -> Result<String> {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Ok(name.to_owned());
    }
    Err(Error::usage(format!("\"{name}\" is not a variable's name"))
        .hint("give the name alone; its value comes from the shell that adds the task"))
}

pub fn model(name: &str) -> Result<String> {
    if (1..=200).contains(&name.len()) && name.chars().all(|c| c.is_ascii_graphic()) && !name.starts_with('-') {
        return Ok(name.to_owned());
    }
    Err(Error::usage(format!("\"{name}\" cannot be a model's name"))
        .hint("write it as the provider does, with no spaces"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_a_sane_size() {
        assert_eq!(duration("2d").unwrap(), Duration::from_secs(2 * 86_400));
        assert_eq!(duration("1h 30m").unwrap(), Duration::from_secs(5400));
        assert_eq!(duration("30\u{a0}min").unwrap(), Duration::from_secs(1800));
        assert_eq!(duration("1.5s").unwrap(), Duration::from_millis(1500));
        for text in ["30", "", "-5m", "soon", "3 months", "999999d"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_slug_is_always_a_valid_name() {
        assert_eq!(slug("Réparer ça"), "reparer-ca");
        for text in ["Fix the rounding, please, now.", "日本語", "--", &"x".repeat(200)] {
            assert!(name("an id", &slug(text)).is_ok(), "{text}");
        }
    }
}
