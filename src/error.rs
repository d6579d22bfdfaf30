//! The one error that a user sees: what kind it is, its cause, and how to fix it.

use std::fmt;
use std::io;
use std::ops::Range;
use std::sync::Arc;

pub type Result<T> = std::result::Result<T, Error>;

/// Any error that can be kept as the cause of an [`Error`].
type Cause = dyn std::error::Error + Send + Sync;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hints: Vec<String>,
    pub location: Option<Box<SourceLocation>>,
    /// A full disk or quota caused it, so the same work may succeed later.
    pub is_disk_full: bool,
    /// The lower-level error that led to this one. The log shows the whole chain.
    #[source]
    pub cause: Option<Arc<Cause>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    Refused,
    Usage,
    Host,
    Timeout,
}

/// The part of a file that an error is about.
#[derive(Debug, Clone)]
pub struct SourceLocation {
    pub file: String,
    pub text: String,
    pub span: Range<usize>,
}

impl SourceLocation {
    pub fn line(&self) -> usize {
        1 + self.text.bytes().take(self.span.start).filter(|byte| *byte == b'\n').count()
    }
}

impl ErrorKind {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Refused => 1,
            Self::Usage => 2,
            Self::Host => 3,
            Self::Timeout => 4,
        }
    }
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hints: Vec::new(), location: None, is_disk_full: false, cause: None }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn host(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Host, message)
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Keeps `cause` as the lower-level error that led to this one.
    pub fn caused_by(self, cause: impl Into<Box<Cause>>) -> Self {
        Self { cause: Some(cause.into().into()), ..self }
    }

    /// Returns the same error with another message, and keeps the original as its cause.
    pub fn reworded(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self.clone() }.caused_by(self)
    }

    /// Returns the error and each of its causes on one line, for the log.
    pub fn chain(&self) -> String {
        let mut line = self.one_line();
        let mut next = std::error::Error::source(self);
        while let Some(cause) = next {
            // A message usually quotes its direct cause already.
            let text = cause.to_string();
            if !line.contains(&text) {
                line += &format!("; caused by: {text}");
            }
            next = cause.source();
        }
        line
    }

    /// Suggests the nearest of `known`, or lists them when `given` is near none.
    pub fn suggest<S: AsRef<str>>(self, given: &str, known: &[S]) -> Self {
        let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
        let nearest = known
            .iter()
            .map(|name| (strsim::jaro_winkler(&given.to_lowercase(), name), name))
            .filter(|(likeness, _)| *likeness > 0.8)
            .max_by(|a, b| a.0.total_cmp(&b.0));
        match nearest {
            Some((_, name)) => self.hint(format!("did you mean \"{name}\"?")),
            None if (1..=24).contains(&known.len()) => self.hint(format!("choose from: {}", known.join(", "))),
            None => self,
        }
    }

    /// The cause and its fixes on one line, for a run's reason or the console's status line.
    pub fn one_line(&self) -> String {
        let file = self.location.as_ref().map(|place| format!("{}:{}: ", place.file, place.line())).unwrap_or_default();
        self.hints.iter().fold(file + &self.message, |line, hint| format!("{line}; {hint}"))
    }
}

/// Names what was being attempted when the host failed.
pub trait ErrorContext<T> {
    fn cannot(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Box<Cause>>> ErrorContext<T> for std::result::Result<T, E> {
    fn cannot(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| host_error(&what, cause.into()))
    }
}

fn host_error(what: &dyn fmt::Display, cause: Box<Cause>) -> Error {
    let is_disk_full = cause.downcast_ref().is_some_and(is_disk_full)
        || cause.downcast_ref().is_some_and(|error: &Error| error.is_disk_full);
    Error { is_disk_full, ..Error::host(format!("cannot {what}: {cause}")) }.caused_by(cause)
}

pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
