//! One feature of a list, as checkrein or another tool wrote it.

use serde_json::{Map, Value};

use super::document::LIST_KEYS;
use super::marks::{self, Marks};
use crate::domain::task::check_files;
use crate::domain::text;

/// The keys of checkrein's own format.
pub const KEYS: [&str; 8] = ["id", "priority", "description", "steps", "check", "frozen", "passes", "evidence"];
/// The keys that may describe a feature. The first that has text is its description.
const DESCRIPTION_KEYS: [&str; 7] = ["description", "title", "name", "summary", "feature", "story", "task"];
/// The keys that list the features which must pass first, in the form that `marks::normalize` gives them.
const DEPENDENCY_KEYS: [&str; 6] = ["requires", "prerequisites", "dependencies", "dependson", "deps", "blockedby"];
/// The keys by whose values, besides the id, one feature may refer to another.
const NAME_KEYS: [&str; 5] = ["name", "title", "key", "feature_id", "task_id"];
/// The words that a list may use instead of the priorities 0 to 3.
const PRIORITY_NAMES: [&str; 4] = ["critical", "high", "medium", "low"];
/// The most text of a feature's other keys that is shown. The agent finds the rest in the list.
const MAX_DETAIL_BYTES: usize = 8000;

#[derive(Debug, Clone)]
pub struct Feature {
    /// The feature's `id`, or else its position in the list, counting from 1.
    pub id: String,
    /// The feature's index in the file's array.
    pub(super) index: usize,
    /// A lower number is more urgent.
    pub(super) priority: i64,
    pub description: String,
    pub check: Option<String>,
    pub passes: bool,
    /// What the agents cite to show that the feature works, such as paths of files. This is not a run's evidence.
    pub evidence: Vec<String>,
    pub(super) marks: Marks,
    /// All the feature's keys except its marks and its `evidence`, which a round may edit.
    pub(super) fixed_keys: Map<String, Value>,
}

impl Feature {
    /// Reads the element at `index` of the list. The error is worded to follow "a feature".
    pub(super) fn read(item: Value, index: usize) -> Result<Self, String> {
        let Value::Object(mut fixed_keys) = item else { return Err("that is not an object".into()) };
        let is_miswritten = |key: &&String| !KEYS.contains(&key.as_str()) && KEYS.contains(&key.to_lowercase().trim());
        if let Some(key) = fixed_keys.keys().find(is_miswritten) {
            return Err(format!("whose key {:?} must be {:?}", text::shorten(key, 40), key.to_lowercase().trim()));
        }
        let marks = Marks::take_from(&mut fixed_keys);
        let evidence = string_list(fixed_keys.shift_remove("evidence").as_ref());
        if marks.is_empty() {
            require_no_hidden_progress(&fixed_keys)?;
        }
        let field = |key: &str| fixed_keys.get(key).filter(|value| !value.is_null());

        let id = field("id").map_or((index + 1).to_string(), plain_string);
        if !(1..=100).contains(&id.len()) || id.contains(text::is_control_or_invisible) {
            return Err("whose id is not a short name".into());
        }
        let priority = match field("priority") {
            Some(value) => parse_priority(value).ok_or_else(|| {
                format!("whose priority is not a whole number, or one of {}", PRIORITY_NAMES.join(", "))
            })?,
            None => i64::MAX,
        };
        let is_not_blank = |text: &String| !text.trim().is_empty();
        let description = DESCRIPTION_KEYS
            .iter()
            .find_map(|key| field(key).and_then(argument_string).filter(is_not_blank))
            .ok_or("with no description or title")?;
        let check = match field("check") {
            Some(value) => Some(argument_string(value).ok_or("whose check is not a shell line")?),
            None => None,
        };
        let check = check.filter(is_not_blank);
        Ok(Self { id, index, priority, description, check, passes: marks.passes()?, evidence, marks, fixed_keys })
    }

    /// Returns the files of the feature's check, which no round may change. Unless the feature names them, they are
    /// guessed from the check's command.
    pub(super) fn files_of_check(&self) -> Vec<String> {
        match self.fixed_keys.get("frozen").filter(|value| !value.is_null()) {
            Some(named) => string_list(Some(named)),
            None => self.check.as_deref().map(check_files::guess).unwrap_or_default(),
        }
    }

    /// Returns the names, other than its id, by which another feature may refer to this one.
    pub(super) fn other_names(&self) -> impl Iterator<Item = String> {
        NAME_KEYS.iter().filter_map(|key| self.fixed_keys.get(*key)).map(plain_string)
    }

    /// Returns the names of what this feature depends on. They need not be features: some lists name libraries here.
    pub(super) fn dependencies(&self) -> impl Iterator<Item = String> {
        let lists = self.fixed_keys.iter().filter(|(key, _)| DEPENDENCY_KEYS.contains(&marks::normalize(key).as_str()));
        let items = lists.flat_map(|(_, names)| names.as_array().map_or(std::slice::from_ref(names), Vec::as_slice));
        // Some tools describe each dependency with an object.
        let name =
            |item: &Value| ["depends_on_id", "id", "name"].iter().find_map(|key| item.get(key)).map(plain_string);
        items.flat_map(move |item| name(item).map_or_else(|| string_list(Some(item)), |name| vec![name]))
    }

    /// Returns the feature's id and the start of its description, on one line.
    pub fn title(&self) -> String {
        format!("{}: {}", self.id, text::escape_invisible(&text::shorten(self.description.trim(), 300)))
    }

    /// Returns the feature's description, each of its steps, its other keys and its check, one to a line.
    pub fn detail_lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{}: {}", self.id, self.description)];
        let steps = string_list(self.fixed_keys.get("steps"));
        lines.extend(steps.iter().zip(1..).map(|(step, number)| format!("  {number}. {step}")));
        lines.extend(text::abridge(&self.other_details(), MAX_DETAIL_BYTES).lines().map(String::from));
        lines.push(match &self.check {
            Some(line) => format!("  check: {line}"),
            None => "  no check: it needs evidence, and the developer's approval".into(),
        });
        lines
    }

    /// Describes the keys that are not checkrein's own, such as acceptance criteria and subtasks.
    fn other_details(&self) -> String {
        let mut details = String::new();
        for (key, value) in self.fixed_keys.iter().filter(|(key, _)| !KEYS.contains(&key.as_str())) {
            match &string_list(Some(value))[..] {
                [] => {}
                [only] if *only == self.description => {}
                [only] => details += &format!("  {key}: {only}\n"),
                items => details += &format!("  {key}:\n    - {}\n", items.join("\n    - ")),
            }
        }
        // The text becomes part of a program's argument, which cannot hold a NUL.
        text::escape_invisible_multiline(&details)
    }
}

/// Refuses a feature without marks that records its progress in some other way. It would be built a second time.
fn require_no_hidden_progress(keys: &Map<String, Value>) -> Result<(), String> {
    for (key, value) in keys.iter().filter(|(key, _)| !KEYS.contains(&key.as_str())) {
        if LIST_KEYS.contains(&key.as_str()) && value.get(0).is_some_and(Value::is_object) {
            return Err(format!("that is a group with its own list under {key:?}, and the list must be flat"));
        }
        let is_time_of_completion =
            marks::normalize(key).strip_suffix("at").is_some_and(|word| marks::is_done_word(&word.into()));
        let says_done = marks::is_done_word(value) || (is_time_of_completion && !string_list(Some(value)).is_empty());
        if says_done && !DESCRIPTION_KEYS.contains(&key.as_str()) {
            let key = text::shorten(key, 40);
            return Err(format!("whose {key:?} is {value}, and which has no \"passes\" to say whether it is finished"));
        }
    }
    Ok(())
}

/// Returns a JSON string without its quotes, and any other value as JSON text.
fn plain_string(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Reads a value that may be an array, a single item or missing.
fn string_list(value: Option<&Value>) -> Vec<String> {
    match value {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::String(text)) if text.is_empty() => Vec::new(),
        Some(Value::Array(items)) => items.iter().map(plain_string).collect(),
        Some(item) => vec![plain_string(item)],
    }
}

/// Reads a priority that is written as a number, as `P1`, or as a word such as `high`.
fn parse_priority(value: &Value) -> Option<i64> {
    let text = plain_string(value).to_lowercase();
    match PRIORITY_NAMES.iter().position(|name| *name == text) {
        Some(index) => Some(index as i64),
        None => without_zero_fraction(text.trim_start_matches('p')).parse().ok(),
    }
}

/// Returns `2` for `2.0`, which is how some tools write every number.
pub fn without_zero_fraction(number: &str) -> &str {
    number.strip_suffix(".0").unwrap_or(number)
}

/// Returns a JSON string if it could be passed to a program as one argument.
fn argument_string(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.contains('\0') && text.len() < 100_000).map(str::to_owned)
}
