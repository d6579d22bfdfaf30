//! Replaces secrets with `[masked]`, to keep them out of the evidence.
//!
//! Two kinds of secret are found: values that checkrein knows to be secrets, such as a run's API key, and tokens that
//! have a well-known shape.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// The text that replaces a secret.
pub const MASK: &str = "[masked]";

/// The text that stands for the end of a shortened text.
const ELLIPSIS: &str = "…";

/// The minimum length of a known secret that is masked. A shorter value would match ordinary words.
const MIN_SECRET_LEN: usize = 8;

/// The well-known kinds of token. Each is a literal prefix, and a regular expression for the rest of the token.
const TOKEN_SHAPES: [(&str, &str); 20] = [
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

/// If no more than this many bytes could be the start of a secret, a stream passes them on without waiting. Otherwise a
/// prompt that happens to end like the start of a token would be shown without its last letter.
const MAX_EARLY_BYTES: usize = 3;

/// The most bytes that a stream holds back while it waits for the end of a token.
const MAX_TOKEN_LEN: usize = 8 * 1024;

/// Matches a complete token of any of the well-known shapes.
static COMPLETE_TOKEN: LazyLock<Option<Regex>> =
    LazyLock::new(|| any_of(TOKEN_SHAPES.iter().map(|(start, rest)| regex::escape(start) + rest), ""));

/// Matches the start of a token at the very end of a text, where the rest may still arrive.
static UNFINISHED_TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let rest = |start: &str| match start {
        "-----BEGIN " => r"[A-Z ]*(?:-{0,5}|-{5}[A-Za-z0-9+/=\s\\]*)",
        "://" => r"[^\s/@]*",
        _ => "[A-Za-z0-9_.-]*",
    };
    let partial_prefixes =
        TOKEN_SHAPES.iter().flat_map(|(start, _)| (1..start.len()).map(|length| regex::escape(&start[..length])));
    any_of(partial_prefixes.chain(TOKEN_SHAPES.iter().map(|(start, _)| regex::escape(start) + rest(start))), r"\z")
});

/// Matches text that ends in a letter or digit, but after which a new word can still start. That is an escape such as
/// `\n`, `%3D` or a terminal colour code, or a short option such as `-p`.
static ENDS_WITH_ESCAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let patterns = [
        r"\\[a-z]",
        r"(?:%|\\x|\\u00)[0-9A-Fa-f]{2}",
        r"\[[0-9;?]+[A-Za-z]",
        r"\x1b[\[(]?[0-9A-Za-z]",
        r#"[\s"']-[A-Za-z]"#,
    ];
    any_of(patterns.into_iter().map(String::from), r"\z")
});

/// How many bytes before a token are needed to match [`ENDS_WITH_ESCAPE`].
const CONTEXT_BYTES: usize = 32;

/// Finds the well-known tokens in `bytes`. `before` is the text that came just before `bytes`.
///
/// A token must be a whole word, so the `sk-admin-` in `flask-admin-permissions-page` is not one.
fn find_tokens(before: &[u8], bytes: &[u8]) -> Vec<Range<usize>> {
    // The regular expression takes milliseconds to build, and most processes never need it. It is therefore built only
    // for a text that is long, or that contains the prefix of a token.
    let has_start = |text: &str| TOKEN_SHAPES.iter().any(|(start, _)| text.contains(start));
    let may_have_token = LazyLock::get(&COMPLETE_TOKEN).is_some()
        || bytes.len() > 2 * MAX_TOKEN_LEN
        || has_start(&String::from_utf8_lossy(bytes));
    if !may_have_token {
        return Vec::new();
    }
    let Some(shapes) = COMPLETE_TOKEN.as_ref() else { return Vec::new() };
    let is_whole_word = |token: &Range<usize>| {
        // A token that starts with punctuation, such as a URL's login, does not have to be a word.
        if !bytes[token.start].is_ascii_alphanumeric() {
            return true;
        }
        let preceding = last_bytes(before, &bytes[..token.start]);
        let starts_inside_word = preceding.last().is_some_and(u8::is_ascii_alphanumeric)
            && !ENDS_WITH_ESCAPE.as_ref().is_some_and(|regex| regex.is_match(&preceding));
        let ends_inside_word = bytes.get(token.end).is_some_and(u8::is_ascii_alphanumeric);
        !starts_inside_word && !ends_inside_word
    };
    let mut tokens = Vec::new();
    let mut from = 0;
    while let Some(found) = shapes.find_at(bytes, from) {
        if is_whole_word(&found.range()) {
            tokens.push(found.range());
            from = found.end();
        } else {
            // A real token may start inside this match. A long match is skipped entirely, so that the search stays
            // linear.
            from = if found.len() > 256 { found.end() } else { found.start() + 1 };
        }
    }
    tokens
}

/// Returns the last [`CONTEXT_BYTES`] bytes of `first` and `second` joined together.
fn last_bytes(first: &[u8], second: &[u8]) -> Vec<u8> {
    let from_first = CONTEXT_BYTES.saturating_sub(second.len()).min(first.len());
    [&first[first.len() - from_first..], &second[second.len().saturating_sub(CONTEXT_BYTES)..]].concat()
}

/// Builds a regular expression that matches any of `patterns`, followed by `end`.
fn any_of(patterns: impl Iterator<Item = String>, end: &str) -> Option<Regex> {
    Regex::new(&format!("(?-u:{}){end}", patterns.collect::<Vec<_>>().join("|"))).ok()
}

/// Finds and masks secrets: the values that it has been given, and all tokens of a well-known shape.
#[derive(Clone, Default)]
pub struct Masker {
    /// The values that are known to be secrets, longest first.
    known: Vec<String>,
    /// Matches any of the known secrets. `None` if there are none.
    any_known: Option<Regex>,
}

/// Masks a stream of bytes, in which a secret may be split across several reads.
#[derive(Default)]
pub struct StreamMasker {
    /// The bytes at the end of the input so far that may be the start of a secret.
    held: Vec<u8>,
    /// How many of the held bytes have already been passed on. See [`MAX_EARLY_BYTES`].
    shown: usize,
    /// The last bytes before `held`, which show whether a token starts a word.
    before: Vec<u8>,
}

impl Masker {
    /// Adds a value that is known to be a secret.
    pub fn add_secret(&mut self, secret: &str) {
        // Each line is masked separately, because a terminal changes line endings. The line's JSON-escaped form is
        // masked too.
        for line in secret.lines().map(str::trim).filter(|line| line.len() >= MIN_SECRET_LEN) {
            let quoted = serde_json::Value::from(line).to_string();
            self.known.extend([line.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
        }
        self.known.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.known.dedup();
        let patterns: Vec<_> = self.known.iter().map(|secret| regex::escape(secret)).collect();
        self.any_known = Regex::new(&patterns.join("|")).ok().filter(|_| !patterns.is_empty());
    }

    /// Returns the byte ranges of all secrets in `bytes`, in order. Ranges that overlap are merged.
    pub fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        self.find_after(&[], bytes)
    }

    /// Masks only the values that are known to be secrets, and nothing that merely has the shape of one.
    pub fn mask_known_only(&self, text: &str) -> String {
        let found = self.find_known(text.as_bytes());
        String::from_utf8_lossy(&mask_ranges(text.as_bytes(), &found, 0)).into_owned()
    }

    fn find_known(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let Some(regex) = &self.any_known else { return Vec::new() };
        regex.find_iter(bytes).map(|found| found.range()).collect()
    }

    /// Does the same as [`Self::find`] for a piece of a stream. `before` is the text that came just before `bytes`.
    fn find_after(&self, before: &[u8], bytes: &[u8]) -> Vec<Range<usize>> {
        let mut ranges = find_tokens(before, bytes);
        ranges.extend(self.find_known(bytes));
        ranges.sort_by_key(|range| range.start);
        let mut merged: Vec<Range<usize>> = Vec::new();
        for range in ranges {
            match merged.last_mut() {
                Some(last) if range.start < last.end => last.end = last.end.max(range.end),
                _ => merged.push(range),
            }
        }
        merged
    }

    /// Returns `bytes` with every secret masked.
    pub fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        mask_ranges(bytes, &self.find(bytes), 0)
    }

    /// Returns `text` with every secret masked, including one whose end has been replaced by an ellipsis. A long
    /// command is shortened in that way before it goes into a message.
    pub fn mask_text(&self, text: &str) -> String {
        let masked = self.mask_bytes(text.as_bytes());
        let masked = String::from_utf8_lossy(&masked);
        let mut out = String::with_capacity(masked.len());
        for piece in masked.split_inclusive(ELLIPSIS) {
            match piece.strip_suffix(ELLIPSIS).and_then(|kept| self.start_of_shortened_secret(kept)) {
                Some(start) => out.extend([&piece[..start], MASK, ELLIPSIS]),
                None => out.push_str(piece),
            }
        }
        out
    }

    /// Returns the offset of the secret that `kept` ends in the middle of, if enough of it is left to matter.
    fn start_of_shortened_secret(&self, kept: &str) -> Option<usize> {
        // This avoids building the regular expression for text that cannot need it.
        if self.known.is_empty() && !TOKEN_SHAPES.iter().any(|(start, _)| kept.contains(start)) {
            return None;
        }
        let start = self.start_of_incomplete_secret(kept.as_bytes());
        let (before, secret) = kept.split_at_checked(start)?;
        let is_secret = match secret.strip_prefix("://") {
            // Without its `@`, a login cannot be told from a host, except that a port consists of digits.
            Some(login) => {
                login.split_once(':').is_some_and(|(_, rest)| !rest.bytes().all(|byte| byte.is_ascii_digit()))
            }
            None => secret.len() >= MIN_SECRET_LEN && !before.ends_with(|last: char| last.is_ascii_alphanumeric()),
        };
        is_secret.then_some(start)
    }

    /// Returns the earliest offset at which `bytes` ends with an incomplete secret, or the length of `bytes` if it does
    /// not.
    fn start_of_incomplete_secret(&self, bytes: &[u8]) -> usize {
        let mut earliest = bytes.len();
        let search_from = bytes.len().saturating_sub(MAX_TOKEN_LEN);
        if let Some(regex) = UNFINISHED_TOKEN.as_ref()
            && let Some(token) = regex.find(&bytes[search_from..])
        {
            earliest = search_from + token.start();
        }
        for secret in &self.known {
            let mut offsets = bytes.len().saturating_sub(secret.len() - 1)..bytes.len();
            if let Some(offset) = offsets.find(|offset| secret.as_bytes().starts_with(&bytes[*offset..])) {
                earliest = earliest.min(offset);
            }
        }
        earliest
    }
}

impl StreamMasker {
    /// Takes the next piece of the stream, and returns the masked bytes that are safe to pass on now.
    pub fn feed(&mut self, masker: &Masker, bytes: &[u8]) -> Vec<u8> {
        let mut pending = [&std::mem::take(&mut self.held), bytes].concat();
        let mut found = masker.find_after(&self.before, &pending);
        // Everything before `cut` is passed on, and the rest is held back.
        let mut cut = masker.start_of_incomplete_secret(&pending);
        if let Some(range) = found.iter().find(|range| range.contains(&cut)) {
            // A secret is never cut in two. It is held back whole, unless it has grown too long to wait for.
            cut = if pending.len() - range.start <= 2 * MAX_TOKEN_LEN { range.start } else { range.end };
        }
        found.retain(|range| range.end <= cut);
        self.held = pending.split_off(cut);
        self.before = last_bytes(&self.before, &pending);
        let mut out = mask_ranges(&pending, &found, self.shown.min(cut));
        self.shown = self.shown.saturating_sub(cut);
        if self.held.len() <= MAX_EARLY_BYTES {
            out.extend(self.held.iter().skip(self.shown));
            self.shown = self.held.len();
        }
        out
    }

    /// Ends the stream, and returns the bytes that were still held back, masked.
    pub fn finish(&mut self, masker: &Masker) -> Vec<u8> {
        let Self { held, shown, before } = std::mem::take(self);
        mask_ranges(&held, &masker.find_after(&before, &held), shown)
    }
}

/// Returns `bytes` with each range in `found` replaced by [`MASK`]. The first `skipped` bytes are left out.
fn mask_ranges(bytes: &[u8], found: &[Range<usize>], skipped: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(bytes.len());
    let mut done = skipped;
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
        let masker = Masker::default();
        let token = format!("sk-admin-{}", "Q1".repeat(12));
        for word in [
            "fix/flask-admin-permissions-page",
            "a-task-proj-overview-and-settings",
            "ASIAPACIFICREGIONSETTINGS",
            "EURASIA0123456789ABCDEF",
        ] {
            assert_eq!(masker.mask_text(word), word);
            for size in 1..word.len() {
                let mut stream = StreamMasker::default();
                let mut out: Vec<u8> =
                    word.as_bytes().chunks(size).flat_map(|piece| stream.feed(&masker, piece)).collect();
                out.extend(stream.finish(&masker));
                assert_eq!(String::from_utf8(out).unwrap(), word);
            }
        }
        for prefix in [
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
            assert_eq!(masker.mask_text(&format!("{prefix}{token}")), format!("{prefix}{MASK}"));
        }
    }

    #[test]
    fn a_secret_that_was_shortened_is_masked() {
        let mut masker = Masker::default();
        masker.add_secret("correct horse battery");
        for (text, masked) in [
            ("`curl https://me:hunter…` failed", "`curl https[masked]…` failed"),
            ("KEY=ghp_Q1Q1Q1Q1… and say correct horse b…", "KEY=[masked]… and say [masked]…"),
        ] {
            assert_eq!(masker.mask_text(text), masked);
        }
        for text in ["https://example.co…", "http://localhost:80…", "flask-admin-permissions…", "corr…", "é……"]
        {
            assert_eq!(masker.mask_text(text), text);
        }
    }

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let mut masker = Masker::default();
        masker.add_secret("correct horse");
        let token = format!("ghp_{}", "Q1".repeat(18));
        let line = "QUJD".repeat(16);
        let text = format!(
            "tasks correct horse, task-list {token}. a://u:hunter2@db a://h:80/@x -----BEGIN RSA PRIVATE KEY-----\r\n{line}\r\n{line}\r\nQQ==\r\n-----END; correct hors"
        );
        let whole = masker.mask_text(&text);
        assert_eq!(
            whole,
            "tasks [masked], task-list [masked]. a[masked]db a://h:80/@x [masked]\r\n-----END; correct hors"
        );
        for size in 1..text.len() {
            let mut stream = StreamMasker::default();
            let mut out: Vec<u8> = text.as_bytes().chunks(size).flat_map(|piece| stream.feed(&masker, piece)).collect();
            out.extend(stream.finish(&masker));
            let out = String::from_utf8(out).unwrap();
            let pieces: Vec<_> = out.split(MASK).collect();
            let expected: Vec<_> = whole.split(MASK).collect();
            let fits = |(piece, expected): (&&str, &&str)| {
                piece.strip_prefix(*expected).is_some_and(|more| more.len() <= MAX_EARLY_BYTES)
            };
            assert!(pieces.len() == 5 && pieces.iter().zip(&expected).all(fits), "{size}: {out:?}");
        }
    }
}
