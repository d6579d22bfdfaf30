//! Reads how far a feature is. checkrein's own key for that is `passes`, and other tools use a flag such as `done` or a
//! word under `status`.

use serde_json::{Map, Value};

use crate::domain::text;

// Keys and words are compared with these lists in the form that `normalize` gives them.
const STATUS_KEYS: [&str; 2] = ["status", "state"];
/// The words for a finished feature. Each may be the value of a status, or the key of a flag.
const DONE_WORDS: [&str; 11] = [
    "checked",
    "done",
    "complete",
    "completed",
    "finished",
    "implemented",
    "verified",
    "pass",
    "passed",
    "passes",
    "passing",
];
const OPEN_WORDS: [&str; 22] = [
    "",
    "todo",
    "pending",
    "notstarted",
    "notimplemented",
    "incomplete",
    "open",
    "new",
    "planned",
    "backlog",
    "ready",
    "active",
    "doing",
    "inprogress",
    "wip",
    "blocked",
    "review",
    "inreview",
    "needsreview",
    "fail",
    "failed",
    "failing",
];
/// The words for a feature that is not to be built. Each may be the value of a status, or the key of a flag.
const DROPPED_WORDS: [&str; 8] =
    ["cancelled", "canceled", "deferred", "deprecated", "skip", "skipped", "wontdo", "wontfix"];

/// The keys of a feature that say how far it is, with their values.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Marks(pub Map<String, Value>);

impl Marks {
    /// Removes the marks from a feature's keys, and returns them.
    pub fn take_from(feature: &mut Map<String, Value>) -> Self {
        let is_mark = |key: &str| is_status_key(key) || DONE_WORDS.contains(&flag_name(key).as_str());
        let (marks, others) = std::mem::take(feature).into_iter().partition(|(key, _)| is_mark(key));
        *feature = others;
        Self(marks)
    }

    /// Returns whether the feature passes. `passes` decides if it is there, and otherwise all marks must agree. The
    /// error is worded to follow "a feature".
    pub fn passes(&self) -> Result<bool, String> {
        let mut decided: Option<(&String, bool)> = None;
        for (key, value) in self.deciding() {
            let passes = read_mark(key, value)?;
            match decided {
                Some((other, other_passes)) if other_passes != passes => {
                    return Err(format!("whose {other:?} and {key:?} disagree, and which has no \"passes\" to decide"));
                }
                _ => decided = Some((key, passes)),
            }
        }
        Ok(decided.is_some_and(|(_, passes)| passes))
    }

    /// Returns whether the feature says nothing about how far it is.
    pub fn is_empty(&self) -> bool {
        self.deciding().next().is_none()
    }

    /// Returns the edit with which an agent marks the feature, such as "`passes` to true". `done_status` is the list's
    /// word for a finished feature.
    pub fn edit_to_pass(&self, done_status: &str) -> String {
        let edit = |(key, value): (&String, &Value)| match value {
            Value::String(_) => format!("`{key}` to \"{done_status}\""),
            _ => format!("`{key}` to true"),
        };
        let edits: Vec<_> = self.deciding().map(edit).collect();
        if edits.is_empty() { "`passes` to true".into() } else { edits.join(" and its ") }
    }

    /// Returns the word that this feature's status suggests for a finished one.
    pub fn done_status(&self) -> Option<&str> {
        let status = self.0.iter().find(|(key, _)| is_status_key(key))?.1.as_str()?;
        match normalize(status).as_str() {
            "failing" => Some("passing"),
            word => DONE_WORDS.contains(&word).then_some(status),
        }
    }

    fn deciding(&self) -> impl Iterator<Item = (&String, &Value)> {
        let has_own_key = self.0.get("passes").is_some_and(|value| !value.is_null());
        self.0.iter().filter(move |(key, value)| !value.is_null() && (!has_own_key || *key == "passes"))
    }
}

/// Returns whether a feature is marked as one that is not to be built.
pub fn is_dropped(feature: &Map<String, Value>) -> bool {
    feature.iter().any(|(key, value)| match value {
        Value::String(status) => is_status_key(key) && DROPPED_WORDS.contains(&normalize(status).as_str()),
        Value::Bool(true) => DROPPED_WORDS.contains(&flag_name(key).as_str()),
        _ => false,
    })
}

/// Returns whether `value` is a word for a finished feature.
pub fn is_done_word(value: &Value) -> bool {
    value.as_str().is_some_and(|word| DONE_WORDS.contains(&normalize(word).as_str()))
}

fn read_mark(key: &str, value: &Value) -> Result<bool, String> {
    match value {
        Value::Bool(passes) => Ok(*passes),
        _ if !is_status_key(key) => Err(format!("whose {} is neither true nor false", text::shorten(key, 40))),
        _ if is_done_word(value) => Ok(true),
        Value::String(status) if OPEN_WORDS.contains(&normalize(status).as_str()) => Ok(false),
        _ => Err(format!(
            "whose {} is {}, which is not a known word such as \"pending\", \"done\" or \"cancelled\"",
            text::shorten(key, 40),
            text::shorten(&value.to_string(), 40)
        )),
    }
}

fn is_status_key(key: &str) -> bool {
    STATUS_KEYS.contains(&normalize(key).as_str())
}

/// Returns the word that a flag's key stands for, such as `done` for `isDone`.
fn flag_name(key: &str) -> String {
    let key = normalize(key);
    key.strip_prefix("is").map_or(key.clone(), String::from)
}

/// Returns a key or a word in lower case and without separators, so that `in-progress` equals `In Progress`.
pub fn normalize(word: &str) -> String {
    word.to_lowercase().replace(['-', '_', ' ', '\''], "")
}
