//! Finds the keywords, strings and other tokens in a diff's lines. The theme gives each kind its colour.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use two_face::re_exports::syntect::easy::ScopeRangeIterator;
use two_face::re_exports::syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use super::diff::FileDiff;

/// A line of this many bytes or more is not highlighted.
const MAX_LINE_BYTES: usize = 1000;

/// The time allowed for one file. The lines that are not highlighted by then stay plain.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SyntaxKind {
    Keyword,
    String,
    Comment,
    Number,
    Name,
}

/// The highlighted byte ranges of each line of a file's diff.
pub type SyntaxHighlights = Vec<Vec<(Range<usize>, SyntaxKind)>>;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_no_newlines);

/// The kind of token for each prefix of a syntect scope. The first prefix that matches decides.
const KINDS: [(&str, Option<SyntaxKind>); 11] = [
    ("comment", Some(SyntaxKind::Comment)),
    ("string", Some(SyntaxKind::String)),
    ("constant", Some(SyntaxKind::Number)),
    ("keyword.operator", None),
    ("keyword", Some(SyntaxKind::Keyword)),
    ("storage", Some(SyntaxKind::Keyword)),
    ("markup.heading", Some(SyntaxKind::Keyword)),
    ("markup.raw", Some(SyntaxKind::String)),
    ("entity.name", Some(SyntaxKind::Name)),
    ("support", Some(SyntaxKind::Name)),
    ("variable.function", Some(SyntaxKind::Name)),
];

/// Highlights a file's diff. Each hunk is parsed from its own start, so one that begins inside a long comment or string
/// is coloured as code.
pub fn colours(file: &FileDiff) -> SyntaxHighlights {
    let mut colours = vec![Vec::new(); file.lines.len()];
    let Some(syntax) = find_syntax(file) else { return colours };
    let kinds: Vec<_> = KINDS.iter().filter_map(|(name, token)| Some((Scope::new(name).ok()?, *token))).collect();
    let began = Instant::now();
    // The old and the new side of a hunk are parsed separately, each without the other side's lines.
    for (lines, other_side) in file.hunks.iter().flat_map(|(_, lines)| [(lines, '+'), (lines, '-')]) {
        let mut parser = ParseState::new(syntax);
        let mut stack = ScopeStack::new();
        let side_lines = lines
            .clone()
            .filter(|index| file.lines[*index].sign != other_side && file.lines[*index].text.len() < MAX_LINE_BYTES);
        for index in side_lines.take_while(|_| began.elapsed() < TIMEOUT) {
            let scope_changes = parser.parse_line(&file.lines[index].text, &SYNTAXES).unwrap_or_default();
            let tokens =
                ScopeRangeIterator::new(&scope_changes, &file.lines[index].text).filter_map(|(bytes, scope_change)| {
                    stack.apply(scope_change).ok()?;
                    let (_, token) = stack
                        .as_slice()
                        .iter()
                        .rev()
                        .find_map(|scope| kinds.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope)))?;
                    Some((bytes, (*token)?))
                });
            colours[index] = tokens.collect();
        }
    }
    colours
}

/// Picks a syntax by the file's name, its extension, or its first line.
fn find_syntax(file: &FileDiff) -> Option<&'static SyntaxReference> {
    let name = file.change.path.name().to_string_lossy();
    let extension = name.rsplit('.').next().unwrap_or_default();
    let by_name = SYNTAXES.find_syntax_by_extension(&name).or_else(|| SYNTAXES.find_syntax_by_extension(extension));
    by_name.or_else(|| {
        let first_line = file.lines.first().filter(|line| line.text.len() < MAX_LINE_BYTES)?;
        SYNTAXES.find_syntax_by_first_line(&first_line.text)
    })
}
