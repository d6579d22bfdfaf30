//! Keeping secrets out of the evidence: the values that are known to be secrets, and tokens of well-known shapes.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

pub const MASK: &str = "[masked]";

/// A shorter value would match ordinary words.
const SHORTEST: usize = 8;

/// How a token begins, and what follows.
const SHAPES: [(&str, &str); 20] = [
    ("://", r#"[^\s/:@"\\]*:[^\s/@"\\$%{<*][^\s/@"\\]{3,}@"#),
    ("sk-", "(?:(?:ant|proj|or|svcacct|admin)-[A-Za-z0-9_-]{16,}|[A-Za-z0-9]{32,})"),
    ("sk_live_", "[A-Za-z0-9]{16,}"),
    ("rk_live_", "[A-Za-z0-9]{16,}"),
    ("ghp_", "[A-Za-z0-9]{20,}"),
    ("gho_", "[A-Za-z0-9]{20,}"),
    ("ghs_", "[A-Za-z0-9]{20,}"),
    ("ghu_", "[A-Za-z0-9]{20,}"),
    ("github_pat_", "[A-Za-z0-9_]{20,}"),
    ("glpat-", "[A-Za-z0-9_-]{20,}"),
    ("xoxb-", "[A-Za-z0-9-]{20,}"),
    ("xoxp-", "[A-Za-z0-9-]{20,}"),
    ("AKIA", "[A-Z0-9]{16}"),
    ("ASIA", "[A-Z0-9]{16}"),
    ("AIza", "[A-Za-z0-9_-]{35}"),
    ("npm_", "[A-Za-z0-9]{36}"),
    ("hf_", "[A-Za-z0-9]{30,}"),
    ("pypi-", "Ag[A-Za-z0-9_-]{40,}"),
    ("eyJ", r"[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}"),
    ("-----BEGIN ", r"[A-Z ]*PRIVATE KEY-----(?:\s|\\[nr])+(?:[A-Za-z0-9+/=]{16,}(?:\s|\\[nr])*)+[A-Za-z0-9+/=]*"),
];

/// So many bytes that may begin a secret are let through at once, so that a prompt does not lack its last letter.
const HARMLESS: usize = 3;

/// No token is waited for beyond this length.
const LONGEST: usize = 8 * 1024;

static WHOLE: LazyLock<Option<Regex>> =
    LazyLock::new(|| any_of(SHAPES.iter().map(|(start, rest)| regex::escape(start) + rest), ""));

/// The start of a token, at the very end of a text.
static BEGUN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let rest = |start: &str| match start {
        "-----BEGIN " => r"[A-Z ]*(?:-{0,5}|-{5}[A-Za-z0-9+/=\s\\]*)",
        "://" => r"[^\s/@]*",
        _ => "[A-Za-z0-9_.-]*",
    };
    let parts = SHAPES.iter().flat_map(|(start, _)| (1..start.len()).map(|length| regex::escape(&start[..length])));
    any_of(parts.chain(SHAPES.iter().map(|(start, _)| regex::escape(start) + rest(start))), r"\z")
});

/// A letter or digit that belongs to what comes before a token: the end of an escape such as `\n`, `%3D` or a
/// terminal's colour, or a short option such as `-p`.
static NOT_A_WORD: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let patterns = [
        r"\\[a-z]",
        r"(?:%|\\x|\\u00)[0-9A-Fa-f]{2}",
        r"\[[0-9;?]+[A-Za-z]",
        r"\x1b[\[(]?[0-9A-Za-z]",
        r#"[\s"']-[A-Za-z]"#,
    ];
    any_of(patterns.into_iter().map(String::from), r"\z")
});

/// So many bytes before a token are enough for [`NOT_A_WORD`].
const CONTEXT: usize = 32;

/// Finds whole tokens only, so that `sk-admin-` in `flask-admin-permissions-page` is not one.
fn find_tokens(before: &[u8], bytes: &[u8]) -> Vec<Range<usize>> {
    // The pattern takes milliseconds to build, and most processes never need it.
    let has_start = |text: &str| SHAPES.iter().any(|(start, _)| text.contains(start));
    let may_have_token =
        LazyLock::get(&WHOLE).is_some() || bytes.len() > 2 * LONGEST || has_start(&String::from_utf8_lossy(bytes));
    let Some(shapes) = may_have_token.then(|| WHOLE.as_ref()).flatten() else { return Vec::new() };
    let is_whole = |token: &Range<usize>| {
        let lead = last_bytes(before, &bytes[..token.start]);
        let continues_word =
            lead.last().is_some_and(u8::is_ascii_alphanumeric) && !NOT_A_WORD.iter().any(|regex| regex.is_match(&lead));
        let goes_on = bytes.get(token.end).is_some_and(u8::is_ascii_alphanumeric);
        // The shapes that start with punctuation are not words.
        !bytes[token.start].is_ascii_alphanumeric() || !(continues_word || goes_on)
    };
    let (mut tokens, mut from) = (Vec::new(), 0);
    while let Some(found) = shapes.find_at(bytes, from) {
        if is_whole(&found.range()) {
            tokens.push(found.range());
            from = found.end();
        } else {
            // A real token may start inside this match. Long ones are passed over, so that the search stays linear.
            from = if found.len() > 256 { found.end() } else { found.start() + 1 };
        }
    }
    tokens
}

/// The last [`CONTEXT`] bytes of `first` followed by `second`.
fn last_bytes(first: &[u8], second: &[u8]) -> Vec<u8> {
    let from_first = CONTEXT.saturating_sub(second.len()).min(first.len());
    [&first[first.len() - from_first..], &second[second.len().saturating_sub(CONTEXT)..]].concat()
}

fn any_of(patterns: impl Iterator<Item = String>, end: &str) -> Option<Regex> {
    Regex::new(&format!("(?-u:{}){end}", patterns.collect::<Vec<_>>().join("|"))).ok()
}

#[derive(Clone, Default)]
pub struct Masker {
    known: Vec<String>,
    any_known: Option<Regex>,
}

/// Masks a stream, in which a secret may be split across reads.
#[derive(Default)]
pub struct Stream {
    held: Vec<u8>,
    /// How much of that has been let through already.
    shown: usize,
    /// The last bytes before `held`, which tell whether a token starts a word.
    before: Vec<u8>,
}

impl Masker {
    pub fn learn(&mut self, secret: &str) {
        // A terminal alters line ends, so each line counts for itself. So does its form inside JSON.
        for line in secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST) {
            let quoted = serde_json::Value::from(line).to_string();
            self.known.extend([line.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
        }
        self.known.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.known.dedup();
        let patterns: Vec<_> = self.known.iter().map(|secret| regex::escape(secret)).collect();
        self.any_known = Regex::new(&patterns.join("|")).ok().filter(|_| !patterns.is_empty());
    }

    /// In order, and merged where they overlap.
    pub fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        self.find_after(&[], bytes)
    }

    /// Masks only the values that are known to be secrets, and nothing that merely has the shape of one.
    pub fn known_only(&self, text: &str) -> String {
        let found: Vec<_> = self.find_known(text.as_bytes()).collect();
        String::from_utf8_lossy(&replace(text.as_bytes(), &found, 0)).into_owned()
    }

    fn find_known<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        self.any_known.iter().flat_map(|regex| regex.find_iter(bytes)).map(|found| found.range())
    }

    /// `before` is what came just before `bytes` in a stream.
    fn find_after(&self, before: &[u8], bytes: &[u8]) -> Vec<Range<usize>> {
        let mut all = find_tokens(before, bytes);
        all.extend(self.find_known(bytes));
        all.sort_by_key(|range| range.start);
        all.dedup_by(|next, kept| (next.start < kept.end).then(|| kept.end = kept.end.max(next.end)).is_some());
        all
    }

    pub fn bytes(&self, bytes: &[u8]) -> Vec<u8> {
        replace(bytes, &self.find(bytes), 0)
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    /// Where a secret may have begun that is not over yet.
    fn undecided(&self, bytes: &[u8]) -> usize {
        let from = bytes.len().saturating_sub(LONGEST);
        let shape = BEGUN.iter().filter_map(|regex| Some(from + regex.find(&bytes[from..])?.start()));
        let begun = |secret: &String| {
            (bytes.len().saturating_sub(secret.len() - 1)..bytes.len())
                .find(|at| secret.as_bytes().starts_with(&bytes[*at..]))
        };
        shape.chain(self.known.iter().filter_map(begun)).min().unwrap_or(bytes.len())
    }
}

impl Stream {
    pub fn feed(&mut self, masker: &Masker, bytes: &[u8]) -> Vec<u8> {
        let mut all = [&std::mem::take(&mut self.held), bytes].concat();
        let (mut found, mut cut) = (masker.find_after(&self.before, &all), masker.undecided(&all));
        if let Some(range) = found.iter().find(|range| range.contains(&cut)) {
            cut = if all.len() - range.start <= 2 * LONGEST { range.start } else { range.end };
        }
        found.retain(|range| range.end <= cut);
        self.held = all.split_off(cut);
        self.before = last_bytes(&self.before, &all);
        let mut out = replace(&all, &found, self.shown.min(cut));
        self.shown = self.shown.saturating_sub(cut);
        if self.held.len() <= HARMLESS {
            out.extend(self.held.iter().skip(std::mem::replace(&mut self.shown, self.held.len())));
        }
        out
    }

    pub fn finish(&mut self, masker: &Masker) -> Vec<u8> {
        let Self { held, shown, before } = std::mem::take(self);
        replace(&held, &masker.find_after(&before, &held), shown)
    }
}

/// Without the first `skipped` bytes.
fn replace(bytes: &[u8], found: &[Range<usize>], skipped: usize) -> Vec<u8> {
    let (mut out, mut done) = (Vec::with_capacity(bytes.len()), skipped);
    for range in found {
        out.extend_from_slice(bytes.get(done..range.start).unwrap_or_default());
        out.extend_from_slice(MASK.as_bytes());
        done = done.max(range.end);
    }
    out.extend_from_slice(bytes.get(done..).unwrap_or_default());
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_tokens_are_masked_wherever_the_stream_is_cut() {
        let (masker, token) = (Masker::default(), format!("sk-admin-{}", "Q1".repeat(12)));
        for word in [
            "fix/flask-admin-permissions-page",
            "a-task-proj-overview-and-settings",
            "ASIAPACIFICREGIONSETTINGS",
            "EURASIA0123456789ABCDEF",
        ] {
            assert_eq!(masker.text(word), word);
            for size in 1..word.len() {
                let mut stream = Stream::default();
                let mut out: Vec<u8> =
                    word.as_bytes().chunks(size).flat_map(|piece| stream.feed(&masker, piece)).collect();
                out.extend(stream.finish(&masker));
                assert_eq!(String::from_utf8(out).unwrap(), word);
            }
        }
        for lead in [
            "",
            "KEY=",
            "my_",
            "a\\n",
            "key%3D",
            "\x1b[1;31m",
            "\x1b[m",
            "\\u001b[0m",
            "login -p",
            "flask-admin-permissions-page-",
        ] {
            assert_eq!(masker.text(&format!("{lead}{token}")), format!("{lead}{MASK}"));
        }
    }

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let mut masker = Masker::default();
        masker.learn("correct horse");
        let (token, line) = (format!("ghp_{}", "Q1".repeat(18)), "QUJD".repeat(16));
        let text = format!(
            "tasks correct horse, task-list {token}. a://u:hunter2@db a://h:80/@x -----BEGIN RSA PRIVATE KEY-----\r\n{line}\r\n{line}\r\nQQ==\r\n-----END; correct hors"
        );
        let whole = masker.text(&text);
        assert_eq!(
            whole,
            "tasks [masked], task-list [masked]. a[masked]db a://h:80/@x [masked]\r\n-----END; correct hors"
        );
        for size in 1..text.len() {
            let mut stream = Stream::default();
            let mut out: Vec<u8> = text.as_bytes().chunks(size).flat_map(|piece| stream.feed(&masker, piece)).collect();
            out.extend(stream.finish(&masker));
            let out = String::from_utf8(out).unwrap();
            let (pieces, expected): (Vec<_>, Vec<_>) = (out.split(MASK).collect(), whole.split(MASK).collect());
            let fits = |(piece, expected): (&&str, &&str)| {
                piece.strip_prefix(*expected).is_some_and(|more| more.len() <= HARMLESS)
            };
            assert!(pieces.len() == 5 && pieces.iter().zip(&expected).all(fits), "{size}: {out:?}");
        }
    }
}
