//! Text for people. Whatever came from a user or a sandbox passes through here before a terminal sees it.

use std::fmt::Display;
use std::time::Duration;

/// One line, with every character that could move the cursor, reorder text or hide made visible.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => shown.push_str("\\n"),
            '\r' => shown.push_str("\\r"),
            '\t' => shown.push_str("\\t"),
            '\x1b' => shown.push_str("\\e"),
            hidden if is_deceptive(hidden) => shown.extend(hidden.escape_unicode()),
            plain => shown.push(plain),
        }
    }
    shown
}

/// Like [`visible`], for text whose line breaks and tabs are its own.
pub fn visible_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(visible).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// Controls, direction marks and characters of no width. Joiners are left alone: emoji and some scripts need them.
pub fn is_deceptive(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Words as a shell would need them typed.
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

pub fn shorten(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few of `items`, and how many more there are.
pub fn some_of<T: Display>(items: &[T]) -> String {
    const SHOWN: usize = 5;
    let first = items.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(SHOWN) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// The two largest units: `450ms`, `12s`, `4m12s`, `2h`.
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

/// The whole seconds from `from` to `to`, or none if the clock says that `to` came first.
pub fn elapsed(from: jiff::Timestamp, to: jiff::Timestamp) -> String {
    duration(Duration::from_secs(u64::try_from(to.duration_since(from).as_secs()).unwrap_or(0)))
}

/// The largest unit alone: `12s`, `4m`, `3d`.
pub fn ago(then: jiff::Timestamp, now: jiff::Timestamp) -> String {
    let seconds = now.duration_since(then).as_secs().max(0);
    let (length, unit) =
        [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}

/// `512 MiB`, `1.5 GiB`
pub fn size(bytes: u64) -> String {
    let size = bytesize::ByteSize(bytes).display();
    let size = if bytes.is_multiple_of(1000) && !bytes.is_multiple_of(1 << 20) { size.si() } else { size.iec() };
    size.to_string().replace(".0 ", " ")
}

/// One path as it is, and several as a shell would need them.
pub fn paths(paths: &[super::path::RelPath]) -> String {
    match &paths.iter().map(ToString::to_string).collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        several => command_line(several),
    }
}

/// `$1.84`, and more digits for less than a cent.
pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.01 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

/// The end of a program's output, with no line too long to show.
pub fn last_lines(output: &str, count: usize) -> String {
    let lines = output.lines().skip(output.lines().count().saturating_sub(count));
    lines.map(|line| shorten(&line.replace('\t', "    "), 300)).collect::<Vec<_>>().join("\n")
}

/// At most about `bytes` of `text`, from its start and its end.
pub fn abridge(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(bytes / 2), text.ceil_char_boundary(text.len() - bytes / 2));
    format!("{}\n[checkrein: {} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}

/// Its letters and digits, by which a text is known again however it has been quoted or wrapped.
pub fn essence(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).collect()
}

/// An error has the line, and what the bytes are instead. UTF-16 shows by its mark, or by the zero beside its first letter.
pub fn utf8(bytes: &[u8]) -> Result<&str, (usize, &'static str)> {
    if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=127, ..] | [1..=127, 0, ..]) {
        return Err((1, "UTF-16"));
    }
    let line_of = |offset: usize| 1 + bytes[..offset].iter().filter(|byte| **byte == b'\n').count();
    std::str::from_utf8(bytes).map_err(|error| (line_of(error.valid_up_to()), "not UTF-8"))
}

/// Formats a fraction as `3/4 75%`.
pub fn share(part: u64, whole: u64) -> String {
    (part * 100).checked_div(whole).map_or("-".into(), |percent| format!("{part}/{whole} {percent}%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_marks_are_spelled_out() {
        assert_eq!(visible("a\x1b[2J\n\u{202e}b\u{9b}"), "a\\e[2J\\n\\u{202e}b\\u{9b}");
        assert_eq!(visible_lines("a\tb\r\n日本"), "a\tb\\r\n日本");
    }

    #[test]
    fn a_command_line_reads_back_as_the_same_words() {
        let words = ["git", "commit", "-m", "it's $(done)", "", "--x=1"];
        assert_eq!(shell_words::split(&command_line(&words)).unwrap(), words);
    }
}
