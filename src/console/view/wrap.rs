//! Fitting text from anywhere into a width. It is made visible on the way.

use std::ops::Range;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::domain::text;

/// Breaks anywhere, so that every space of a command or a line of code still shows.
pub fn exactly(line: &str, width: usize) -> Vec<String> {
    let line = text::visible(line);
    breaks(&line, width).into_iter().map(|bytes| line[bytes].to_owned()).collect()
}

/// The same, as parts of a line that is visible already.
pub fn breaks(line: &str, width: usize) -> Vec<Range<usize>> {
    let (mut parts, mut start, mut used) = (Vec::new(), 0, 0);
    for (at, character) in line.char_indices() {
        let needs = character.width().unwrap_or(0);
        if used > 0 && used + needs > width {
            parts.push(std::mem::replace(&mut start, at)..at);
            used = 0;
        }
        used += needs;
    }
    parts.push(start..line.len());
    parts
}

/// Breaks between words where it can, and at the text's own line ends.
pub fn words(prose: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in prose.lines() {
        let mut current = String::new();
        for piece in paragraph.split(' ').filter(|word| !word.is_empty()).flat_map(|word| exactly(word, width)) {
            if current.is_empty() {
                current = piece;
            } else if current.width() + 1 + piece.width() <= width {
                current = format!("{current} {piece}");
            } else {
                lines.push(std::mem::replace(&mut current, piece));
            }
        }
        lines.push(current);
    }
    lines
}

/// Exactly `width` columns: padded, or cut with an ellipsis.
pub fn fit(line: &str, width: usize) -> String {
    let mut line = text::visible(&text::shorten(line, 4 * width));
    if line.width() > width {
        while line.width() >= width && line.pop().is_some() {}
        line += if width > 0 { "…" } else { "" };
    }
    format!("{line}{}", " ".repeat(width.saturating_sub(line.width())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(exactly("a日本b", 3), ["a日", "本b"]);
        assert_eq!(fit("日本語", 4), "日… ");
        assert_eq!(words("one two\x1b three", 9), ["one two\\e", "three"]);
    }
}
