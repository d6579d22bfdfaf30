//! Wraps and cuts text to fit a number of columns, and escapes its control characters on the way.
//!
//! Text is never split inside a grapheme, which is what a reader sees as one character: a letter with its accents, a
//! flag, or an emoji that is joined from several.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::domain::text;

/// [`fit`] looks at no more than this many characters for each column, so that a huge line costs no more than a short
/// one. The longest joined emoji have ten characters in two columns.
const MAX_CHARS_PER_COLUMN: usize = 5;

/// Wraps a line at exactly `width` columns, even inside a word. Every space of a command or a line of code still shows.
pub fn exactly(line: &str, width: usize) -> Vec<String> {
    let line = text::escape_invisible(line);
    breaks(&line, width).into_iter().map(|bytes| line[bytes].to_owned()).collect()
}

/// Returns the byte range of each row of a line that is wrapped like [`exactly`]. The line must be escaped already.
///
/// There is always at least one row. A grapheme that is wider than `width` gets a row of its own.
pub fn breaks(line: &str, width: usize) -> Vec<Range<usize>> {
    // In escaped ASCII every byte is one column, so a huge line needs no search for graphemes.
    if line.is_ascii() {
        let width = width.max(1);
        return (0..line.len().max(1)).step_by(width).map(|start| start..line.len().min(start + width)).collect();
    }
    let mut rows = Vec::new();
    let mut row_start = 0;
    let mut row_width = 0;
    for (offset, grapheme) in line.grapheme_indices(true) {
        let grapheme_width = grapheme.width();
        if row_width > 0 && row_width + grapheme_width > width {
            rows.push(row_start..offset);
            row_start = offset;
            row_width = 0;
        }
        row_width += grapheme_width;
    }
    rows.push(row_start..line.len());
    rows
}

/// Wraps prose between words, and at its own line breaks. Only a word that is wider than `width` is split.
pub fn words(prose: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in prose.lines() {
        let mut current = String::new();
        for word in paragraph.split(' ').filter(|word| !word.is_empty()).flat_map(|word| exactly(word, width)) {
            if current.is_empty() {
                current = word;
            } else if display_width(&current) + 1 + display_width(&word) <= width {
                current.push(' ');
                current += &word;
            } else {
                lines.push(std::mem::replace(&mut current, word));
            }
        }
        lines.push(current);
    }
    lines
}

/// Returns a line of exactly `width` columns. It is padded with spaces, or cut and ended with an ellipsis.
pub fn fit(line: &str, width: usize) -> String {
    if width == 0 {
        return String::new();
    }
    let mut line = text::escape_invisible(&text::shorten(line, MAX_CHARS_PER_COLUMN * width));
    if display_width(&line) > width {
        line.truncate(bytes_that_fit(line.graphemes(true), width - 1));
        line.push('…');
    }
    let padding = width.saturating_sub(display_width(&line));
    line + &" ".repeat(padding)
}

/// Returns a line as it is if it fits in `width` columns, and otherwise an ellipsis and as much of its end as fits.
pub fn keep_end(line: &str, width: usize) -> String {
    let line = text::escape_invisible(line);
    if display_width(&line) <= width {
        return line;
    }
    let kept = bytes_that_fit(line.graphemes(true).rev(), width.saturating_sub(1));
    format!("…{}", &line[line.len() - kept..])
}

/// Returns the width of escaped text. Each grapheme is measured by itself, as it is when the text is drawn.
fn display_width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.graphemes(true).map(UnicodeWidthStr::width).sum() }
}

/// Returns the length in bytes of as many of the first `graphemes` as fit in `width` columns.
fn bytes_that_fit<'a>(graphemes: impl Iterator<Item = &'a str>, width: usize) -> usize {
    let mut bytes = 0;
    let mut used = 0;
    for grapheme in graphemes {
        used += grapheme.width();
        if used > width {
            break;
        }
        bytes += grapheme.len();
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACCENTED: &str = "e\u{301}\u{323}";
    const FAMILY: &str = "👨\u{200d}👩\u{200d}👧\u{200d}👦";
    const FLAG: &str = "🇫🇷";

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(exactly("a日本b", 3), ["a日", "本b"]);
        assert_eq!(fit("日本語", 4), "日… ");
        assert_eq!(keep_end("日本語", 4), "…語");
        assert_eq!(words("one two\x1b three", 9), ["one two\\e", "three"]);
    }

    #[test]
    fn ascii_wraps_at_every_width() {
        assert_eq!(exactly("abcde", 2), ["ab", "cd", "e"]);
        assert_eq!(exactly("abcd", 2), ["ab", "cd"]);
        assert_eq!(exactly("ab", 0), ["a", "b"]);
        assert_eq!(exactly("", 3), [""]);
        assert_eq!(fit("abcde", 4), "abc…");
        assert_eq!(fit("abcde", 0), "");
        assert_eq!(keep_end("src/main.rs", 8), "…main.rs");
    }

    #[test]
    fn wrapping_never_splits_a_grapheme() {
        assert_eq!(exactly(&ACCENTED.repeat(3), 2), [ACCENTED.repeat(2), ACCENTED.into()]);
        for wide in [FAMILY, FLAG, "語", "❤\u{fe0f}"] {
            assert_eq!(exactly(&wide.repeat(3), 5), [wide.repeat(2), wide.into()]);
            assert_eq!(exactly(&wide.repeat(2), 1), [wide, wide]);
            assert_eq!(words(&format!("{wide} {wide} a"), 5), [format!("{wide} {wide}"), "a".into()]);
        }
    }

    #[test]
    fn cutting_never_splits_a_grapheme() {
        assert_eq!(fit(&ACCENTED.repeat(3), 3), ACCENTED.repeat(3));
        assert_eq!(fit(&ACCENTED.repeat(4), 3), format!("{ACCENTED}{ACCENTED}…"));
        assert_eq!(keep_end(&ACCENTED.repeat(4), 3), format!("…{ACCENTED}{ACCENTED}"));
        for wide in [FAMILY, FLAG, "語"] {
            assert_eq!(fit(wide, 2), wide);
            assert_eq!(fit(&wide.repeat(3), 4), format!("{wide}… "));
            assert_eq!(keep_end(&wide.repeat(3), 4), format!("…{wide}"));
        }
    }
}
