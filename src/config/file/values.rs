//! Parses and validates single values, such as durations, sizes and names. TOML files and command-line flags share
//! these rules.

use std::time::Duration;

use crate::error::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// The maximum length of a task's id, and of the name of a role, agent, provider, action or tool.
pub const MAX_NAME_LEN: usize = 64;

/// The maximum size of a text that is passed to a program. Linux limits one argument or variable to 128 KiB.
pub const MAX_ARGUMENT_BYTES: usize = 120_000;

/// One string, or a list of strings.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Many(texts) => texts,
        }
    }
}

/// Parses a duration with a unit, such as `90s` or `1h 30m`. Zero is allowed, and the maximum is ten years.
pub fn duration(text: &str) -> Result<Duration> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    let span = normalize_spaces(text).to_lowercase().parse::<jiff::Span>().ok();
    let signed = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    match signed.and_then(|signed| Duration::try_from(signed).ok()) {
        Some(duration) if duration <= TEN_YEARS => Ok(duration),
        _ => Err(Error::usage(format!("\"{text}\" is not a usable duration"))
            .hint("write a number and a unit: \"90s\", \"30m\", \"2h\" or \"1d\"")),
    }
}

/// Parses a [`duration`] that must be greater than zero.
pub fn nonzero_duration(text: &str) -> Result<Duration> {
    match duration(text)? {
        Duration::ZERO => {
            Err(Error::usage("a limit of zero leaves no time at all").hint("give a longer one, or remove the key"))
        }
        duration => Ok(duration),
    }
}

/// Parses a size with a unit, such as `500MB` or `4GiB`, into bytes.
pub fn size(text: &str) -> Result<u64> {
    let has_unit = text.trim().ends_with(|c: char| c.is_ascii_alphabetic());
    let size = normalize_spaces(text).parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|size| has_unit && (1..1 << 60).contains(size)).ok_or_else(|| {
        Error::usage(format!("\"{text}\" is not a usable size"))
            .hint("write a number and a unit: \"500MB\" or \"4GiB\"")
    })
}

/// Trims `text` and turns all whitespace into plain spaces. Some keyboards put a no-break space before a unit.
fn normalize_spaces(text: &str) -> String {
    text.trim().replace(char::is_whitespace, " ")
}

/// Parses a [`size`], or a percentage of this machine's memory such as `75%`, into bytes.
pub fn memory(text: &str) -> Result<u64> {
    match text.strip_suffix('%').and_then(|percent| percent.trim().parse::<u64>().ok()) {
        Some(percent @ 1..=100) => {
            let machine = rustix::system::sysinfo();
            let total_bytes = machine.totalram * u64::from(machine.mem_unit);
            let whole_mebibytes = (total_bytes / 100 * percent) >> 20;
            Ok(whole_mebibytes << 20)
        }
        _ => size(text),
    }
}

/// Validates a name, such as a task's id or a role's name. `what` describes the name in the error message.
///
/// A dot is not allowed, because it would be mistaken for the dot in a run's name, `TASK.N`.
pub fn name(what: &str, text: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    if (1..=MAX_NAME_LEN).contains(&text.len()) && text.chars().all(allowed) && !text.starts_with('-') {
        return Ok(text.to_owned());
    }
    Err(Error::usage(format!("\"{text}\" cannot be {what}"))
        .hint(format!("use up to {MAX_NAME_LEN} letters, digits, - and _, such as \"{}\"", slug(text))))
}

/// Makes a valid [`name`] from the first four words of any text.
pub fn slug(text: &str) -> String {
    let text: String = text.nfd().filter(|c| !is_combining_mark(*c)).collect();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut slug = words.take(4).collect::<Vec<_>>().join("-").to_ascii_lowercase();
    slug.truncate(32);
    if slug.is_empty() { "task".into() } else { slug.trim_end_matches('-').into() }
}

/// Validates text that will be passed to a program as an argument or an environment variable.
pub fn argument(what: &str, text: &str) -> Result<String> {
    if text.contains('\0') {
        Err(Error::usage(format!("{what} holds a NUL character")).hint("remove it"))
    } else if text.len() > MAX_ARGUMENT_BYTES {
        Err(Error::usage(format!("{what} is longer than {MAX_ARGUMENT_BYTES} bytes"))
            .hint("keep it in a file of the project, and name that file"))
    } else {
        Ok(text.to_owned())
    }
}

/// Validates an [`argument`] that must not be blank. A blank check, for example, would pass every change.
pub fn non_blank(what: &str, text: &str) -> Result<String> {
    if text.trim().is_empty() {
        return Err(Error::usage(format!("{what} is empty")).hint("fill it in, or remove it"));
    }
    argument(what, text)
}

/// Validates the name of an environment variable.
pub fn variable_name(name: &str) -> Result<String> {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Ok(name.to_owned());
    }
    Err(Error::usage(format!("\"{name}\" is not a variable's name"))
        .hint("give the name alone; its value comes from the shell that adds the task"))
}

/// Validates the name of a model.
pub fn model_name(name: &str) -> Result<String> {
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
