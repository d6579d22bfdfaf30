//! The error type that users see. It holds a kind, a message, hints on how to fix the problem, and its causes.

use std::fmt;
use std::io;
use std::ops::Range;
use std::sync::Arc;

pub type Result<T> = std::result::Result<T, Error>;

/// Any error that can be kept as the cause of an [`Error`].
type ErrorCause = dyn std::error::Error + Send + Sync;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// Suggestions for fixing the problem. Each is printed on a line of its own.
    pub hints: Vec<String>,
    pub location: Option<Box<SourceLocation>>,
    /// Whether a full disk or quota caused the error, in which case the same work may succeed later.
    pub is_disk_full: bool,
    /// The lower-level error that led to this one. The log shows the whole chain.
    #[source]
    pub cause: Option<Arc<ErrorCause>>,
}

/// The class of an error, which sets the process's exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request is valid, but checkrein will not carry it out.
    Refused,
    /// An argument or a config file is invalid.
    Usage,
    /// Something on this machine failed, such as a file operation or a kernel feature.
    Host,
    /// A wait took longer than its timeout.
    Timeout,
}

/// The part of a file that an error is about.
#[derive(Debug, Clone)]
pub struct SourceLocation {
    pub file: String,
    /// The whole text of the file.
    pub text: String,
    /// The range of bytes in `text` that is at fault.
    pub span: Range<usize>,
}

impl SourceLocation {
    /// Returns the number of the line on which the span starts, counting from 1.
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

    /// Adds a suggestion for fixing the problem.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Keeps `cause` as the lower-level error that led to this one.
    pub fn caused_by(self, cause: impl Into<Box<ErrorCause>>) -> Self {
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

    /// Adds a hint that names the entry of `known` that is most like `given`. If none is similar, the hint lists them
    /// all, unless there are too many.
    pub fn suggest<S: AsRef<str>>(self, given: &str, known: &[S]) -> Self {
        let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
        let nearest = known
            .iter()
            .map(|name| (strsim::jaro_winkler(&given.to_lowercase(), name), name))
            .filter(|(similarity, _)| *similarity > 0.8)
            .max_by(|a, b| a.0.total_cmp(&b.0));
        match nearest {
            Some((_, name)) => self.hint(format!("did you mean \"{name}\"?")),
            None if (1..=24).contains(&known.len()) => self.hint(format!("choose from: {}", known.join(", "))),
            None => self,
        }
    }

    /// Returns the location, message and hints on one line, for a run's reason or the console's status line.
    pub fn one_line(&self) -> String {
        let mut line = match &self.location {
            Some(location) => format!("{}:{}: {}", location.file, location.line(), self.message),
            None => self.message.clone(),
        };
        for hint in &self.hints {
            line += &format!("; {hint}");
        }
        line
    }
}

/// Adds to a lower-level error what was being attempted.
pub trait ErrorContext<T> {
    /// Turns an error into an [`ErrorKind::Host`] error with the message "cannot {what}: {cause}".
    fn cannot(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Box<ErrorCause>>> ErrorContext<T> for std::result::Result<T, E> {
    fn cannot(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| host_error(&what, cause.into()))
    }
}

fn host_error(what: &dyn fmt::Display, cause: Box<ErrorCause>) -> Error {
    let is_disk_full = cause.downcast_ref().is_some_and(is_disk_full)
        || cause.downcast_ref().is_some_and(|error: &Error| error.is_disk_full);
    Error { is_disk_full, ..Error::host(format!("cannot {what}: {cause}")) }.caused_by(cause)
}

/// Returns whether an I/O error means that the disk or the user's quota is full.
pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
