//! Writes to standard output and standard error.
//!
//! Control characters are escaped here, so that no text from a sandbox can control the user's terminal. [`bytes`] and
//! [`RawStdout`] are the exceptions.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;

use crate::domain::text;
use crate::error::{Error, ErrorContext, Result, SourceLocation};

/// Prints one line to standard output.
pub fn line(line: impl Display) -> Result<()> {
    bytes(format!("{}\n", text::escape_invisible(&line.to_string())).as_bytes())
}

/// Prints one line to standard error. The line is for the user, and not for a program that reads the output.
pub fn notice(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", text::escape_invisible(&line.to_string()));
}

/// Prints a warning to standard error.
pub fn warning(message: impl Display) {
    notice(format_args!("warning: {message}"));
}

/// Prints progress messages to standard error, and skips any that it has printed before.
#[derive(Default)]
pub struct ProgressPrinter {
    printed: HashSet<String>,
}

impl ProgressPrinter {
    pub fn print_once(&mut self, message: String) {
        if !self.printed.contains(&message) {
            notice(format_args!("checkrein: {message}"));
            self.printed.insert(message);
        }
    }
}

/// Returns whether there is a terminal on which to ask the user a question.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks a yes-or-no question. Any answer on standard input other than "y" or "yes" counts as no.
pub fn confirm(question: &str) -> bool {
    matches!(ask(&format!("{question} [y/N]")).as_str(), "y" | "yes")
}

/// Asks a question, and returns the line that the user answers with, in lower case.
pub fn ask(question: &str) -> String {
    let _ = write!(io::stderr(), "{question} ");
    let mut answer = String::new();
    let _ = io::stdin().read_line(&mut answer);
    if !can_ask() {
        notice("");
    }
    answer.trim().to_lowercase()
}

/// Writes bytes to standard output without escaping them.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let written = RawStdout.write_all(bytes);
    exit_if_reader_has_left();
    written.cannot("write the output")
}

/// Whether the reader of standard output has closed the pipe, as `| head` does.
static READER_HAS_LEFT: AtomicBool = AtomicBool::new(false);

fn exit_if_reader_has_left() {
    if READER_HAS_LEFT.load(Ordering::Relaxed) {
        // This is the status that SIGPIPE would give.
        std::process::exit(141);
    }
}

/// Standard output, without escaping and without a buffer. A closed pipe is an error here, so that the caller can remove its
/// temporary files. [`error`] then exits in silence.
pub struct RawStdout;

impl Write for RawStdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut out = io::stdout().lock();
        let written = out.write_all(bytes).and_then(|()| out.flush());
        if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            READER_HAS_LEFT.store(true, Ordering::Relaxed);
        }
        written.map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints JSON, which is indented on a terminal and on one line otherwise.
pub fn json(value: &impl Serialize) -> Result<()> {
    write_json(|out| {
        if io::stdout().is_terminal() {
            serde_json::to_writer_pretty(out, value)
        } else {
            serde_json::to_writer(out, value)
        }
    })
}

/// Prints JSON on one line.
pub fn json_line(value: &impl Serialize) -> Result<()> {
    write_json(|out| serde_json::to_writer(out, value))
}

fn write_json(encode: impl FnOnce(&mut EscapedJson) -> serde_json::Result<()>) -> Result<()> {
    let mut out = EscapedJson(BufWriter::with_capacity(64 << 10, RawStdout));
    encode(&mut out).cannot("write JSON")?;
    writeln!(out).and_then(|()| out.flush()).cannot("write the output")
}

/// Prints encoded JSON, with a `\u` escape for each character that could mislead a reader on a terminal.
struct EscapedJson(BufWriter<RawStdout>);

impl Write for EscapedJson {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // serde_json never splits a character between two writes.
        let encoded = str::from_utf8(bytes).map_err(io::Error::other)?;
        let mut written = 0;
        for (start, found) in encoded.match_indices(|it: char| it != '\n' && text::is_control_or_invisible(it)) {
            self.0.write_all(&bytes[written..start])?;
            for unit in found.encode_utf16() {
                write!(self.0, "\\u{unit:04x}")?;
            }
            written = start + found.len();
        }
        self.0.write_all(&bytes[written..])?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Prints rows in aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    text::aligned(&rows.into_iter().map(Vec::from).collect::<Vec<_>>()).iter().try_for_each(line)
}

/// Prints an error and its hints to standard error.
pub fn error(error: &Error) {
    exit_if_reader_has_left();
    let message = text::escape_invisible(&error.message);
    let mut shown = match &error.location {
        Some(location) => render_with_source(&message, location),
        None => format!("error: {message}"),
    };
    shown.extend(error.hints.iter().map(|hint| format!("\nhint: {}", text::escape_invisible(hint))));
    let _ = writeln!(io::stderr(), "{shown}");
}

/// Renders the message above the line of the file that it is about, with the faulty part underlined.
fn render_with_source(message: &str, SourceLocation { file, text, span }: &SourceLocation) -> String {
    let start = text.floor_char_boundary(span.start);
    let line_start = text[..start].rfind('\n').map_or(0, |end| end + 1);
    let line = text[line_start..].lines().next().unwrap_or("");
    let escaped_offset =
        |end: usize| text::escape_invisible_multiline(&line[..line.floor_char_boundary(end - line_start)]).len();
    let shown = text::escape_invisible_multiline(line) + " ";
    let file = text::escape_invisible(file);
    let underline = AnnotationKind::Primary.span(escaped_offset(start)..escaped_offset(span.end.max(start)));
    let snippet =
        Snippet::source(&shown).line_start(1 + text[..start].matches('\n').count()).path(&file).annotation(underline);
    Renderer::plain().render(&[Level::ERROR.primary_title(message).element(snippet)])
}

/// Asks like [`confirm`], but returns false without asking if there is no terminal.
pub fn confirm_if_terminal(question: &str) -> bool {
    can_ask() && confirm(&text::escape_invisible(question))
}
