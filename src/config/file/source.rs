//! Reads a TOML file and keeps its text, so that any later error can point to a line in it.

use std::fs::{File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::parse_errors::TomlParseError;
use super::spanned::Spanned;
use crate::domain::text;
use crate::error::{Error, Result, SourceLocation};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The name and the text of one TOML file.
#[derive(Debug, Clone, Default)]
pub struct TomlSource {
    /// The file's path, or a label such as `built-in coder.toml`. Messages show this name.
    name: String,
    text: String,
}

impl TomlSource {
    /// Wraps `text`, after removing a byte order mark and converting CRLF line endings.
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        // A carriage return left in a multi-line string would end up in a shell line.
        Self { name: name.into(), text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n") }
    }

    /// Reads the file at `path`. Fails if the file is larger than 1 MiB or is not text.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| {
            Error::usage(format!("cannot read {name}: {error}")).hint("give the path of a TOML file")
        })?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::usage(format!("{name} is larger than 1 MiB"))
                .hint("keep long text in the project, and name it in the goal"));
        }
        match text::decode(&bytes) {
            Ok(text) => Ok(Self::new(name, &text)),
            Err(line) => Err(Error::usage(format!("{name}:{line}: the file is not UTF-8")).hint("save it as UTF-8")),
        }
    }

    /// Reads the file at `path`, or returns `None` if nothing is there. A dangling symlink is an error.
    pub fn read_if_present(path: &Path) -> Result<Option<Self>> {
        match path.symlink_metadata() {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            _ => Self::read(path).map(Some),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns whether the file is valid, and holds nothing but comments and blank lines.
    pub fn sets_nothing(&self) -> bool {
        self.text.parse::<toml::Table>().is_ok_and(|table| table.is_empty())
    }

    /// Deserializes the whole file. A syntax or type error points to its line and suggests a fix.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            let line = self.text.lines().nth(self.line_number(span.start) - 1).unwrap_or("");
            let parse_error = TomlParseError { message: error.message(), line, is_in_table: self.is_in_table(&span) };
            self.locate(parse_error.to_user_error(), span)
        })
    }

    /// Attaches the byte range `span` of this file to `error`, unless the error already has a location.
    pub fn locate(&self, mut error: Error, span: Range<usize>) -> Error {
        error
            .location
            .get_or_insert_with(|| Box::new(SourceLocation { file: self.name.clone(), text: self.text.clone(), span }));
        error
    }

    /// Runs `convert` on a value from this file. If the conversion fails, the error points to the value.
    pub fn convert<T, U>(&self, value: &Spanned<T>, convert: impl FnOnce(&T) -> Result<U>) -> Result<U> {
        convert(value.get_ref()).map_err(|error| self.locate(error, value.span()))
    }

    /// Does the same as [`Self::convert`] for a key that the file may leave out.
    pub fn convert_optional<T, U>(
        &self,
        value: &Option<Spanned<T>>,
        convert: impl FnOnce(&T) -> Result<U>,
    ) -> Result<Option<U>> {
        value.as_ref().map(|value| self.convert(value, convert)).transpose()
    }

    /// Formats a byte offset in this file as `file:line`.
    pub fn position(&self, offset: usize) -> String {
        format!("{}:{}", self.name, self.line_number(offset))
    }

    fn line_number(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    /// Returns whether `span` starts on a line that is below a `[table]` header and is not itself a header.
    fn is_in_table(&self, span: &Range<usize>) -> bool {
        let before = self.text.get(..span.start).unwrap_or("");
        let (above, this_line) = before.rsplit_once('\n').unwrap_or(("", before));
        !this_line.starts_with('[') && above.lines().any(|line| line.starts_with('['))
    }
}

/// Replaces the contents of the file at `path` atomically, and keeps its permissions. If `path` is a symlink, for
/// example into the user's dotfiles, the target is replaced and the link stays.
pub fn write_atomically(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.canonicalize().unwrap_or(path.into());
    let mode = path.metadata().map_or(Permissions::from_mode(0o644), |metadata| metadata.permissions());
    let mut temporary = tempfile::Builder::new().permissions(mode).tempfile_in(path.parent().unwrap_or(&path))?;
    temporary.write_all(text.as_bytes())?;
    temporary.as_file().sync_all()?;
    temporary.persist(path).map(drop).map_err(|failed| failed.error)
}
