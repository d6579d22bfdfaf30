//! A TOML file as it was read, so that any error can point into it.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::error::{Error, Place, Result};

const LARGEST_FILE: u64 = 1 << 20;

pub struct Source {
    name: String,
    text: String,
}

impl Source {
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        // A carriage return left in a multi-line string would end up in a shell line.
        Self { name: name.into(), text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n") }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)).map_err(|error| {
            Error::usage(format!("cannot read {name}: {error}")).hint("give the path of a TOML file")
        })?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(Error::usage(format!("{name} is larger than 1 MiB"))
                .hint("keep long text in the project, and name it in the goal"));
        }
        if bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff]) {
            return Err(Error::usage(format!("{name}:1: the file is UTF-16")).hint("save it as UTF-8"));
        }
        match std::str::from_utf8(&bytes) {
            Ok(text) => Ok(Self::new(name, text)),
            Err(error) => {
                let line = 1 + bytes[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
                Err(Error::usage(format!("{name}:{line}: the text is not UTF-8")).hint("save the file as UTF-8"))
            }
        }
    }

    pub fn read_if_present(path: &Path) -> Result<Option<Self>> {
        if path.symlink_metadata().is_ok() { Self::read(path).map(Some) } else { Ok(None) }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// `unsupported` are keys and values that this version cannot honour, and so must not pass over.
    pub fn parse<T: DeserializeOwned>(&self, unsupported: &[&str]) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            self.locate(self.explain(error.message(), &span, unsupported), span)
        })
    }

    pub fn locate(&self, mut error: Error, span: Range<usize>) -> Error {
        error.place.get_or_insert_with(|| Box::new(Place { file: self.name.clone(), text: self.text.clone(), span }));
        error
    }

    /// Converts a value, and points at it if that fails.
    pub fn convert<T, U>(&self, value: &Spanned<T>, convert: impl FnOnce(&T) -> Result<U>) -> Result<U> {
        convert(value.get_ref()).map_err(|error| self.locate(error, value.span()))
    }

    pub fn convert_optional<T, U>(
        &self,
        value: &Option<Spanned<T>>,
        convert: impl FnOnce(&T) -> Result<U>,
    ) -> Result<Option<U>> {
        value.as_ref().map(|value| self.convert(value, convert)).transpose()
    }

    /// `file:line`.
    pub fn position(&self, offset: usize) -> String {
        format!("{}:{}", self.name, 1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count())
    }

    /// Rewords a parser's message in the terms of the file, and adds the likely fix.
    fn explain(&self, message: &str, span: &Range<usize>, unsupported: &[&str]) -> Error {
        let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        let unknown = [("unknown field", "key"), ("unknown variant", "value")]
            .into_iter()
            .find(|(start, _)| message.starts_with(start));
        if let (Some((_, what)), Some((given, known))) = (unknown, quoted.split_first()) {
            return match unsupported.contains(given) {
                true => Error::usage(format!("this version of checkrein does not support the {what} \"{given}\""))
                    .hint("remove it"),
                false
                    if what == "key"
                        && !known.iter().any(|key| strsim::jaro_winkler(key, given) > 0.8)
                        && self.is_in_table(span) =>
                {
                    Error::usage(format!("unknown key \"{given}\" in this table"))
                        .suggest(given, known)
                        .hint("a key belongs to the last [table] above it, so top-level keys go first")
                }
                false => Error::usage(format!("unknown {what} \"{given}\"")).suggest(given, known),
            };
        }
        if let Some(key) = quoted.first().filter(|_| message.starts_with("missing field")) {
            return Error::usage(format!("the key \"{key}\" is missing")).hint(format!("add {key} = \"…\""));
        }
        let line = self
            .text
            .lines()
            .nth(self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count())
            .unwrap_or("");
        let hint = if line.contains(['“', '”', '‘', '’']) {
            "use straight quotes: \"like this\""
        } else if line.contains('\u{a0}') {
            "replace the no-break spaces with plain ones"
        } else if message.contains("expected a sequence") && line.trim_start().starts_with('[') {
            "this table can repeat, so it takes double brackets, such as [[check]]"
        } else if message.contains("expected a sequence") && (line.starts_with("check") || line.starts_with("deliver"))
        {
            "write each as a table: [[check]] with run = \"…\", or [[deliver]] with path = \"…\""
        } else if message.contains("expected a sequence") {
            "write a list: [\"one\", \"two\"]"
        } else if message.contains("expected a string") {
            "put the value in quotes, and give a duration its unit: \"30m\""
        } else if message.contains("expected a table") {
            "write it as a [table] with its keys below"
        } else if message.starts_with("invalid type") || message.starts_with("invalid value") {
            "numbers, true and false take no quotes"
        } else if message.contains("duplicate") {
            "keep only one of the two"
        } else if message.contains("escape") {
            "put text with backslashes in single quotes: 'like\\this'"
        } else {
            "each line is key = \"value\", with text in quotes and every quote and bracket closed"
        };
        Error::usage(message.trim().replace("a sequence", "a list")).hint(hint)
    }

    fn is_in_table(&self, span: &Range<usize>) -> bool {
        let before = self.text.get(..span.start).unwrap_or("");
        let (above, this_line) = before.rsplit_once('\n').unwrap_or(("", before));
        !this_line.starts_with('[') && above.lines().any(|line| line.starts_with('['))
    }
}
