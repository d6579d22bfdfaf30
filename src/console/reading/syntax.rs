//! Which parts of a diff's lines are keywords, strings and so on. The theme gives each kind its colour.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use two_face::re_exports::syntect::easy::ScopeRangeIterator;
use two_face::re_exports::syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::diff::FileDiff;

const LONGEST_LINE: usize = 1000;

/// What is not coloured by then stays plain.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token {
    Keyword,
    String,
    Comment,
    Number,
    Name,
}

/// For each line.
pub type Colours = Vec<Vec<(Range<usize>, Token)>>;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_no_newlines);

/// The first that fits counts.
const KINDS: [(&str, Option<Token>); 11] = [
    ("comment", Some(Token::Comment)),
    ("string", Some(Token::String)),
    ("constant", Some(Token::Number)),
    ("keyword.operator", None),
    ("keyword", Some(Token::Keyword)),
    ("storage", Some(Token::Keyword)),
    ("markup.heading", Some(Token::Keyword)),
    ("markup.raw", Some(Token::String)),
    ("entity.name", Some(Token::Name)),
    ("support", Some(Token::Name)),
    ("variable.function", Some(Token::Name)),
];

/// Each hunk is read from its own start, so one that begins inside a long comment or string is coloured as code.
pub fn colours(file: &FileDiff) -> Colours {
    let (mut colours, name) = (vec![Vec::new(); file.lines.len()], file.change.path.name().to_string_lossy());
    let by_name = [&*name, name.rsplit('.').next().unwrap_or_default()]
        .into_iter()
        .find_map(|it| SYNTAXES.find_syntax_by_extension(it));
    let Some(syntax) = by_name.or_else(|| {
        SYNTAXES.find_syntax_by_first_line(&file.lines.first().filter(|line| line.text.len() < LONGEST_LINE)?.text)
    }) else {
        return colours;
    };
    let (kinds, began): (Vec<_>, _) =
        (KINDS.iter().filter_map(|(name, token)| Some((Scope::new(name).ok()?, *token))).collect(), Instant::now());
    for (lines, other_side) in file.hunks.iter().flat_map(|(_, lines)| [(lines, '+'), (lines, '-')]) {
        let (mut parser, mut stack) = (ParseState::new(syntax), ScopeStack::new());
        let wanted =
            lines.clone().filter(|at| file.lines[*at].sign != other_side && file.lines[*at].text.len() < LONGEST_LINE);
        for at in wanted.take_while(|_| began.elapsed() < TIMEOUT) {
            let steps = parser.parse_line(&file.lines[at].text, &SYNTAXES).unwrap_or_default();
            let tokens = ScopeRangeIterator::new(&steps, &file.lines[at].text).filter_map(|(bytes, step)| {
                stack.apply(step).ok()?;
                let kind = stack
                    .as_slice()
                    .iter()
                    .rev()
                    .find_map(|scope| kinds.iter().find(|(kind, _)| kind.is_prefix_of(*scope)))?;
                Some((bytes, kind.1?))
            });
            colours[at] = tokens.collect();
        }
    }
    colours
}
