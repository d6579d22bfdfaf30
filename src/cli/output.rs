//! Writing to the terminal. Every line is made safe for one here, whoever wrote its parts.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::domain::text;
use crate::error::{Error, ErrorContext, Result, SourceLocation};

pub fn line(line: impl Display) -> Result<()> {
    bytes(format!("{}\n", text::visible(&line.to_string())).as_bytes())
}

/// For the developer, and not for a program that reads the output.
pub fn aside(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", text::visible(&line.to_string()));
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Anything but a plain yes on standard input is a no.
pub fn confirm(question: &str) -> bool {
    let _ = write!(io::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    let _ = io::stdin().read_line(&mut answer);
    if !can_ask() {
        aside("");
    }
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

/// Unaltered.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        // The reader has what it wanted, as with `| head`. This is the status that SIGPIPE would give.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(141),
        written => written.cannot("write the output"),
    }
}

/// Indented for a person, and on one line for a program.
pub fn json(value: &impl Serialize) -> Result<()> {
    write_json(if io::stdout().is_terminal() {
        serde_json::to_string_pretty(value)
    } else {
        serde_json::to_string(value)
    })
}

pub fn json_line(value: &impl Serialize) -> Result<()> {
    write_json(serde_json::to_string(value))
}

fn write_json(encoded: serde_json::Result<String>) -> Result<()> {
    let mut safe = String::new();
    for character in encoded.cannot("write JSON")?.chars() {
        match character != '\n' && text::is_deceptive(character) {
            true => safe += &format!("\\u{:04x}", u32::from(character)),
            false => safe.push(character),
        }
    }
    bytes((safe + "\n").as_bytes())
}

pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| text::visible(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width() + 2)));
        line(cells.collect::<String>().trim_end())
    })
}

pub fn error(error: &Error) {
    let message = text::visible(&error.message);
    let mut shown = match &error.location {
        Some(place) => in_place(&message, place),
        None => format!("error: {message}"),
    };
    shown.extend(error.hints.iter().map(|hint| format!("\nhint: {}", text::visible(hint))));
    let _ = writeln!(io::stderr(), "{shown}");
}

/// The message above the line of the file that it is about.
fn in_place(message: &str, SourceLocation { file, text, span }: &SourceLocation) -> String {
    let start = text.floor_char_boundary(span.start);
    let line_start = text[..start].rfind('\n').map_or(0, |end| end + 1);
    let line = text[line_start..].lines().next().unwrap_or("");
    let visible_length = |end: usize| text::visible_lines(&line[..line.floor_char_boundary(end - line_start)]).len();
    let (shown, file) = (text::visible_lines(line) + " ", text::visible(file));
    let marked = AnnotationKind::Primary.span(visible_length(start)..visible_length(span.end.max(start)));
    let snippet =
        Snippet::source(&shown).line_start(1 + text[..start].matches('\n').count()).path(&file).annotation(marked);
    Renderer::plain().render(&[Level::ERROR.primary_title(message).element(snippet)])
}

/// Like [`confirm`], and a no where there is nobody to ask.
pub fn consent(question: &str) -> bool {
    can_ask() && confirm(&text::visible(question))
}
