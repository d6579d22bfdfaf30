//! Reads and writes the markers that surround conflicting lines in a text.

/// The label on the first marker of a conflict.
pub const MINE_LABEL: &str = "the project as it is now";
pub const BASE_LABEL: &str = "before";
pub const THEIRS_LABEL: &str = "the earlier run";

const DEFAULT_MARKER_SIZE: usize = 7;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A text with conflicts, split at its markers.
#[derive(Debug, Clone, PartialEq)]
pub struct MarkedText {
    pub parts: Vec<TextPart>,
    marker_size: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TextPart {
    Merged(Vec<u8>),
    Conflict { mine: Vec<u8>, base: Vec<u8>, theirs: Vec<u8> },
}

/// Returns a length for the markers that no line of `texts` can be mistaken for. Git's usual length is also that of
/// many an underlined heading.
pub fn unambiguous_marker_size(texts: &[Vec<u8>]) -> usize {
    let lines = || texts.iter().flat_map(|text| text.split_inclusive(|byte| *byte == b'\n'));
    let taken: Vec<_> = lines().filter_map(|line| marker_of(line)).map(|(_, size, _)| size).collect();
    (DEFAULT_MARKER_SIZE..).find(|size| !taken.contains(size)).unwrap_or(DEFAULT_MARKER_SIZE)
}

/// Returns whether `text` has the first or the last marker of a conflict that checkrein wrote.
pub fn has_markers(text: &[u8]) -> bool {
    let mut markers = text.split_inclusive(|byte| *byte == b'\n').filter_map(marker_of);
    markers.any(|(character, _, label)| match character {
        b'<' => label == MINE_LABEL.as_bytes(),
        b'>' => label == THEIRS_LABEL.as_bytes(),
        _ => false,
    })
}

/// Returns whether `new` has more conflicts between markers than `old`, whoever wrote them.
pub fn gains_conflict(old: &[u8], new: &[u8]) -> bool {
    let count = |text: &[u8]| {
        let markers = || text.split_inclusive(|byte| *byte == b'\n').filter_map(marker_of);
        let labelled = |wanted| markers().filter(|(found, _, label)| *found == wanted && !label.is_empty()).count();
        labelled(b'<').min(labelled(b'>'))
    };
    count(new) > count(old)
}

/// Returns whether `text` has a line that is any of the markers with `marker_size` characters.
pub fn has_marker_of_size(text: &[u8], marker_size: usize) -> bool {
    text.split_inclusive(|byte| *byte == b'\n').filter_map(marker_of).any(|(_, size, _)| size == marker_size)
}

/// Returns the lines of both sides of a conflict, with mine first.
pub fn both_sides(mine: &[u8], theirs: &[u8]) -> Vec<u8> {
    if mine.is_empty() || theirs.is_empty() {
        return [mine, theirs].concat();
    }
    let ending = if mine.ends_with(b"\n") { "" } else { line_ending(mine, theirs) };
    [mine, ending.as_bytes(), theirs.strip_prefix(BYTE_ORDER_MARK).unwrap_or(theirs)].concat()
}

fn line_ending(mine: &[u8], theirs: &[u8]) -> &'static str {
    if [mine, theirs].iter().any(|side| side.windows(2).any(|pair| pair == b"\r\n")) { "\r\n" } else { "\n" }
}

/// If `line` looks like a marker, returns its character, its length and its label.
fn marker_of(line: &[u8]) -> Option<(u8, usize, &[u8])> {
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    let character = *line.first().filter(|character| b"<|=>".contains(character))?;
    let size = line.iter().take_while(|byte| **byte == character).count();
    let is_alone = line.get(size).is_none_or(u8::is_ascii_whitespace);
    (size >= DEFAULT_MARKER_SIZE && is_alone).then(|| (character, size, line[size..].trim_ascii()))
}

impl MarkedText {
    /// Splits `text` at the markers that have `marker_size` characters.
    pub fn parse(text: &[u8], marker_size: usize) -> Self {
        let mut parts = Vec::new();
        // These hold the merged lines so far, and then the three sides of the conflict that is being read.
        let mut sections = <[Vec<u8>; 4]>::default();
        let mut section = 0;
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            let marker = marker_of(line).filter(|(_, size, _)| *size == marker_size);
            match (section, marker.map(|(character, ..)| character)) {
                (0, Some(b'<')) => section = 1,
                (1, Some(b'|')) => section = 2,
                (1 | 2, Some(b'=')) => section = 3,
                (3, Some(b'>')) => {
                    let [merged, mine, base, theirs] = std::mem::take(&mut sections);
                    parts.push(TextPart::Merged(merged));
                    parts.push(TextPart::Conflict { mine, base, theirs });
                    section = 0;
                }
                _ => sections[section].extend(line),
            }
        }
        parts.push(TextPart::Merged(sections.concat()));
        Self { parts, marker_size }
    }

    /// Takes back the line break that git adds before a marker, if a conflict ends a file that had none at its end.
    pub fn restore_last_lines(&mut self, my_file: &[u8], their_file: &[u8]) {
        if let [.., TextPart::Conflict { mine, theirs, .. }, TextPart::Merged(rest)] = &mut self.parts[..]
            && rest.is_empty()
        {
            for (side, file) in [(mine, my_file), (theirs, their_file)] {
                while !file.ends_with(side) && side.pop_if(|last| b"\r\n".contains(last)).is_some() {}
            }
        }
    }

    /// Returns the index of the first part that is still a conflict.
    pub fn first_conflict(&self) -> Option<usize> {
        self.parts.iter().position(|part| matches!(part, TextPart::Conflict { .. }))
    }

    pub fn conflict_count(&self) -> usize {
        self.parts.iter().filter(|part| matches!(part, TextPart::Conflict { .. })).count()
    }

    /// Returns the whole text, with markers around the conflicts that are left.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for part in &self.parts {
            match part {
                TextPart::Merged(lines) => text.extend(lines),
                TextPart::Conflict { mine, theirs, .. } => {
                    let ending = line_ending(mine, theirs);
                    let marker = |character: &str| character.repeat(self.marker_size);
                    text.extend(format!("{} {MINE_LABEL}{ending}", marker("<")).bytes());
                    for (side, end) in [(mine, marker("=")), (theirs, format!("{} {THEIRS_LABEL}", marker(">")))] {
                        text.extend(side);
                        if !text.ends_with(b"\n") {
                            text.extend(ending.bytes());
                        }
                        text.extend(format!("{end}{ending}").bytes());
                    }
                }
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_underlined_heading_is_not_taken_for_a_marker() {
        let size = unambiguous_marker_size(&[b"Changes\n=======\n".to_vec()]);
        let text = format!("<<<<<<<< {MINE_LABEL}\nChanges\n=======\n========\nNews\n>>>>>>>> {THEIRS_LABEL}\nend");
        let marked = MarkedText::parse(text.as_bytes(), size);
        let conflict =
            TextPart::Conflict { mine: b"Changes\n=======\n".to_vec(), base: Vec::new(), theirs: b"News\n".to_vec() };
        assert_eq!(marked.parts[1], conflict);
        assert_eq!(marked.to_bytes(), text.as_bytes());
        assert!(has_markers(text.as_bytes()));
        assert!(!has_markers(b"Changes\n=======\n<<<<<<< HEAD\n"));
    }
}
