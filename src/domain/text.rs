//! Formats values as plain text. Any text from a user or a sandbox is escaped here before it reaches a terminal.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::path::RelPath;

/// Returns `text` as one line, with an escape for each character that could move the cursor, reorder text or hide it.
pub fn escape_invisible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => shown.push_str("\\n"),
            '\r' => shown.push_str("\\r"),
            '\t' => shown.push_str("\\t"),
            '\x1b' => shown.push_str("\\e"),
            hidden if is_control_or_invisible(hidden) => shown.extend(hidden.escape_unicode()),
            plain => shown.push(plain),
        }
    }
    shown
}

/// Escapes text like [`escape_invisible`], but keeps its line breaks and tabs.
pub fn escape_invisible_multiline(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(escape_invisible).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// Returns whether a character is a control, a direction mark, or has no width. Joiners do not count, because emoji and
/// some scripts need them.
pub fn is_control_or_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Joins words into a command line, with the quotes that a shell would need.
pub fn command_line<S: AsRef<str>>(words: &[S]) -> String {
    let quote = |word: &str| {
        let plain = |c: char| c.is_alphanumeric() || "-_=+./:,@%^".contains(c);
        if !word.is_empty() && word.chars().all(plain) {
            word.to_owned()
        } else {
            format!("'{}'", word.replace('\'', "'\\''"))
        }
    };
    words.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// Cuts `text` after at most `max_chars` characters, and adds an ellipsis if it did. It never cuts inside a grapheme,
/// such as a letter with its accent or a flag emoji.
pub fn shorten(text: &str, max_chars: usize) -> String {
    let Some((limit, first_dropped)) = text.char_indices().nth(max_chars) else {
        return text.to_owned();
    };
    // The grapheme that holds the first dropped character is dropped as a whole.
    let with_first_dropped = &text[..limit + first_dropped.len_utf8()];
    let end = with_first_dropped.grapheme_indices(true).next_back().map_or(0, |(start, _)| start);
    format!("{}…", &text[..end])
}

/// Returns whether `word` occurs in `text` other than as a part of a longer word.
pub fn contains_word(text: &str, word: &str) -> bool {
    let is_word_character = |character: char| character.is_alphanumeric() || character == '_';
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(is_word_character) && !text[at + word.len()..].starts_with(is_word_character)
    })
}

/// Formats a number with its noun, such as `1 file` or `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Lists the first few of `items`, and says how many more there are.
pub fn short_list<T: Display>(items: &[T]) -> String {
    const SHOWN: usize = 5;
    let first = items.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(SHOWN) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Formats a duration with at most two units, such as `450ms`, `12s`, `4m12s` or `2h`.
pub fn duration(duration: Duration) -> String {
    let pair = |large: u64, unit: &str, small: u64, subunit: &str| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small:02}{subunit}"),
    };
    match duration.as_secs() {
        0 if !duration.is_zero() => format!("{}ms", duration.subsec_millis()),
        seconds @ 0..60 => format!("{seconds}s"),
        seconds @ 60..3600 => pair(seconds / 60, "m", seconds % 60, "s"),
        seconds => pair(seconds / 3600, "h", seconds / 60 % 60, "m"),
    }
}

/// Formats the whole seconds from `from` to `to`. The result is `0s` if the clock says that `to` came first.
pub fn elapsed(from: Timestamp, to: Timestamp) -> String {
    duration(Duration::from_secs(u64::try_from(to.duration_since(from).as_secs()).unwrap_or(0)))
}

/// Formats the time since `then` with only its largest unit, such as `12s`, `4m` or `3d`.
pub fn ago(then: Timestamp, now: Timestamp) -> String {
    let seconds = now.duration_since(then).as_secs().max(0);
    let (length, unit) =
        [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}

/// Formats a number of bytes, such as `512 MiB`. A round decimal number gets a decimal unit, such as `2 GB`.
pub fn size(bytes: u64) -> String {
    let size = bytesize::ByteSize(bytes).display();
    let size = if bytes.is_multiple_of(1000) && !bytes.is_multiple_of(1 << 20) { size.si() } else { size.iec() };
    size.to_string().replace(".0 ", " ")
}

/// Formats one path as it is, and several with the quotes that a shell would need.
pub fn paths(paths: &[RelPath]) -> String {
    match &paths.iter().map(ToString::to_string).collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        several => command_line(several),
    }
}

/// Formats an amount such as `$1.84`, with more digits if it is less than a cent.
pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.01 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

/// Returns the last `count` lines of a program's output, and shortens each long line.
pub fn last_lines(output: &str, count: usize) -> String {
    let lines = output.lines().skip(output.lines().count().saturating_sub(count));
    lines.map(|line| shorten(&line.replace('\t', "    "), 300)).collect::<Vec<_>>().join("\n")
}

/// Shortens `text` to about `bytes` bytes by leaving out its middle.
pub fn abridge(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(bytes / 2);
    let tail = text.ceil_char_boundary(text.len() - bytes / 2);
    format!("{}\n[checkrein: {} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}

/// Returns only the ASCII letters and digits of `text`, so that two texts can be compared regardless of quoting and
/// line wrapping.
pub fn alphanumerics(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).collect()
}

/// Decodes a text file as UTF-8, or as UTF-16 if its byte order mark says so. The error is the number of the first line
/// that is not such text.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, usize> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    match text.find(|character| character == '\0' || (is_malformed && character == char::REPLACEMENT_CHARACTER)) {
        Some(offset) => Err(1 + text[..offset].matches('\n').count()),
        None => Ok(text),
    }
}

/// Does the same as [`decode`], but replaces whatever is not text. This is for searching a file, not for obeying it.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Formats a fraction as `3/4 75%`.
pub fn share(part: u64, whole: u64) -> String {
    (part * 100).checked_div(whole).map_or("-".into(), |percent| format!("{part}/{whole} {percent}%"))
}

/// Lays rows out in aligned columns, with control characters escaped.
pub fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| escape_invisible(cell)).collect()).collect();
    let width_of = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max();
    let widths: Vec<_> = (0..).map_while(width_of).collect();
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width() + 2)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_marks_are_spelled_out() {
        assert_eq!(escape_invisible("a\x1b[2J\n\u{202e}b\u{9b}"), "a\\e[2J\\n\\u{202e}b\\u{9b}");
        assert_eq!(escape_invisible_multiline("a\tb\r\n日本"), "a\tb\\r\n日本");
    }

    #[test]
    fn shortening_never_splits_a_grapheme() {
        assert_eq!(shorten("abcdef", 3), "abc…");
        assert_eq!(shorten("abc", 3), "abc");
        assert_eq!(shorten("日本語", 2), "日本…");
        assert_eq!(shorten("abe\u{301}f", 3), "ab…");
        assert_eq!(shorten("🇫🇷🇩🇪", 3), "🇫🇷…");
        assert_eq!(shorten("a👩\u{200d}💻b", 3), "a…");
        assert_eq!(shorten("a👩\u{200d}💻b", 4), "a👩\u{200d}💻…");
    }

    #[test]
    fn a_command_line_reads_back_as_the_same_words() {
        let words = ["git", "commit", "-m", "it's $(done)", "", "--x=1"];
        assert_eq!(shell_words::split(&command_line(&words)).unwrap(), words);
    }
}
