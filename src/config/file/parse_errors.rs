//! Rewords the TOML parser's error messages for a user, and adds the most likely fix to each.

use crate::error::Error;

/// Keys that users often put at the top of a file by mistake, listed under the table that they belong in.
const KEYS_BY_TABLE: [(&str, &[&str]); 7] = [
    ("[network]", &["ports", "publish"]),
    ("[limits]", &["memory", "processes", "cpus", "disk", "output"]),
    ("[files]", &["read", "write", "protect", "hide", "show"]),
    ("[commands]", &["allow", "ask", "deny", "default"]),
    ("[budget]", &["time", "idle", "model_calls", "tokens", "cost", "repeats"]),
    ("[[check]]", &["run", "test"]),
    ("[[deliver]]", &["path", "contains"]),
];

/// An error from the TOML parser, with the context that is needed to guess its fix.
pub struct TomlParseError<'a> {
    pub message: &'a str,
    /// The text of the line at which the parser stopped.
    pub line: &'a str,
    /// Whether the line at which the parser stopped is below a `[table]` header.
    pub is_in_table: bool,
}

impl TomlParseError<'_> {
    /// Converts the parser's error into one for the user, with a hint.
    pub fn to_user_error(&self) -> Error {
        let message = self.message;
        // serde puts the offending name in backticks, followed by the names that it expected.
        let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        match quoted.split_first() {
            Some((key, known)) if message.starts_with("unknown field") => self.unknown_key(key, known),
            Some((value, known)) if message.starts_with("unknown variant") => {
                Error::usage(format!("unknown value \"{value}\"")).suggest(value, known)
            }
            Some((key, _)) if message.starts_with("missing field") => {
                Error::usage(format!("the key \"{key}\" is missing")).hint(format!("add {key} = \"…\""))
            }
            _ if message.starts_with("cannot recurse") || message.starts_with("recursion limit") => {
                Error::usage("the file is nested more than 80 deep")
                    .hint("no key needs that: look for a bracket or a dot that repeats")
            }
            _ => {
                let replacements =
                    [("a sequence", "a list"), ("sequence", "list"), ("i64", "a whole number"), ("f64", "a number")];
                let mut message = message.trim().to_owned();
                for (jargon, plain) in replacements {
                    message = message.replace(jargon, plain);
                }
                Error::usage(message).hint(self.hint())
            }
        }
    }

    /// Builds the error for a `key` that is not among the `known` keys of its table.
    fn unknown_key(&self, key: &str, known: &[&str]) -> Error {
        let is_typo = known.iter().any(|candidate| strsim::jaro_winkler(candidate, key) > 0.8);
        if self.is_in_table && !is_typo {
            let error = Error::usage(format!("unknown key \"{key}\" in this table"));
            if matches!(key, "command" | "cmd") && known.contains(&"run") {
                return error.hint("a check's command is run = \"…\", and the task's own goes above the first [table]");
            }
            return error
                .suggest(key, known)
                .hint("a key belongs to the last [table] above it, so top-level keys go first");
        }
        let error = Error::usage(format!("unknown key \"{key}\""));
        for (header, keys) in KEYS_BY_TABLE {
            let table_name = header.trim_matches(['[', ']']);
            if keys.contains(&key) && known.contains(&table_name) {
                return error.hint(format!("put it below a line that says {header}"));
            }
        }
        error.suggest(key, known)
    }

    /// Guesses the fix from the parser's message and the text of the line.
    fn hint(&self) -> &'static str {
        let line = self.line.trim_start();
        let expected = |what: &str| self.message.contains(&format!("expected {what}"));
        if line.contains(['“', '”', '‘', '’']) {
            "use straight quotes: \"like this\""
        } else if line.contains('\u{a0}') {
            "replace the no-break spaces with plain ones"
        } else if expected("a sequence") && line.starts_with('[') {
            "this table can repeat, so it takes double brackets, such as [[check]]"
        } else if (expected("a sequence") || expected("a table"))
            && (line.starts_with("check") || line.starts_with("deliver"))
        {
            "write each as a table: [[check]] with run = \"…\", or [[deliver]] with path = \"…\""
        } else if expected("a sequence") {
            "write a list: [\"one\", \"two\"]"
        } else if expected("a string") && self.message.contains("sequence") {
            "give one string; shell lines can be joined with &&"
        } else if expected("a string") {
            "put the value in quotes, with its unit if it has one: \"30m\", \"4GiB\""
        } else if expected("a table") {
            "write it as a [table] with its keys below"
        } else if self.message.starts_with("invalid type") || self.message.starts_with("invalid value") {
            "numbers, true and false take no quotes"
        } else if self.message.contains("duplicate") {
            "keep only one of the two"
        } else if self.message.contains("escape") {
            "put text with backslashes in single quotes: 'like\\this'"
        } else {
            "each line is key = \"value\", with text in quotes and every quote and bracket closed"
        }
    }
}
