//! A long task's list of features, and the edits that a round may make to it.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::domain::path::RelPath;
use crate::domain::task::check_files;
use crate::domain::text;

const MAX_FEATURES: usize = 1000;
const KEYS: [&str; 8] = ["id", "priority", "description", "steps", "check", "frozen", "passes", "evidence"];
pub const MAX_LIST_BYTES: usize = 4 << 20;
/// The words that a list may use instead of the priorities 0 to 3.
const PRIORITY_NAMES: [&str; 4] = ["critical", "high", "medium", "low"];

#[derive(Debug, Clone, Default)]
pub struct FeatureList {
    pub features: Vec<Feature>,
    /// The object's other keys, if the file is an object with the array under `features`.
    other_keys: Map<String, Value>,
}

#[derive(Debug, Clone)]
pub struct Feature {
    /// The feature's `id`, or else its position in the list, counting from 1.
    pub id: String,
    /// A lower number is more urgent.
    priority: i64,
    pub description: String,
    pub steps: Vec<String>,
    pub check: Option<String>,
    /// The files of the feature's check, which no round may change, if the list names them. Otherwise they are guessed
    /// from the check's command.
    frozen: Option<Vec<String>>,
    pub passes: bool,
    /// What the agents cite to show that the feature works, such as paths of files. This is not a run's evidence.
    pub evidence: Vec<String>,
    /// All the feature's keys except `passes` and `evidence`, which are the two that a round may edit.
    fixed_keys: Map<String, Value>,
}

impl FeatureList {
    /// Parses the JSON file of a list. The error is worded to follow the file's name.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_LIST_BYTES {
            return Err("is larger than 4 MiB".into());
        }
        let text = text::utf8(bytes).map_err(|(line, what)| format!("is {what} at line {line}: save it as UTF-8"))?;
        let document = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            if error.to_string().starts_with("recursion limit") {
                format!("is nested 128 deep or more, at line {}", error.line())
            } else {
                format!("is not JSON: {error}")
            }
        })?;
        let (array, other_keys) = match document {
            Value::Object(mut object) => (object.remove("features").unwrap_or_default(), object),
            array => (array, Map::new()),
        };
        let Value::Array(items) = array else { return Err("is not an array of features".into()) };
        if !(1..=MAX_FEATURES).contains(&items.len()) {
            return Err(format!("has {}, and needs from 1 to {MAX_FEATURES}", text::count(items.len(), "feature")));
        }
        let mut features = Vec::<Feature>::new();
        for (item, position) in items.into_iter().zip(1..) {
            let feature =
                Feature::read(item, position).map_err(|why| format!("has a feature, number {position}, {why}"))?;
            if features.iter().any(|other| other.id == feature.id) {
                return Err(format!("has two features with the id {}", feature.id));
            }
            features.push(feature);
        }
        Ok(Self { features, other_keys })
    }

    /// Returns the most urgent feature that does not pass yet. Of several that are equally urgent, it returns the
    /// first.
    pub fn next(&self) -> Option<&Feature> {
        self.features.iter().filter(|feature| !feature.passes).min_by_key(|feature| feature.priority)
    }

    pub fn passing(&self) -> impl Iterator<Item = &Feature> {
        self.features.iter().filter(|feature| feature.passes)
    }

    pub fn get(&self, id: &str) -> Option<&Feature> {
        self.features.iter().find(|feature| feature.id == id)
    }

    /// Describes each forbidden edit in `later`. A round may only set `passes` to true and add evidence.
    pub fn forbidden_edits(&self, later: &Self) -> Vec<String> {
        let edit = |old: &Feature| match later.get(&old.id) {
            None => Some(format!("deleted the feature {}", old.id)),
            Some(new) if old.passes && !new.passes => Some(format!("unmarked the feature {}", old.id)),
            Some(new) if !new.evidence.starts_with(&old.evidence) => {
                Some(format!("removed evidence from the feature {}", old.id))
            }
            Some(new) => {
                let key = old
                    .fixed_keys
                    .keys()
                    .chain(new.fixed_keys.keys())
                    .find(|key| old.fixed_keys.get(*key) != new.fixed_keys.get(*key))?;
                Some(format!("edited the {} of the feature {}", text::shorten(key, 40), old.id))
            }
        };
        let added = later
            .features
            .iter()
            .filter(|new| self.get(&new.id).is_none())
            .map(|new| format!("added the feature {}", new.id));
        let edits: Vec<_> = self.features.iter().filter_map(edit).chain(added).collect();
        let is_same = self.other_keys == later.other_keys
            && self.features.iter().map(|feature| &feature.id).eq(later.features.iter().map(|feature| &feature.id));
        if edits.is_empty() && !is_same { vec!["rearranged the list".into()] } else { edits }
    }

    /// Returns the files and directories that make up the checks, relative to the project's root. They need not exist.
    pub fn files_of_checks(&self) -> BTreeSet<RelPath> {
        let guessed = |feature: &Feature| feature.check.as_deref().map(check_files::guess).unwrap_or_default();
        let names = self.features.iter().flat_map(|feature| feature.frozen.clone().unwrap_or_else(|| guessed(feature)));
        names
            .map(|name| RelPath::new(name.trim_start_matches("./").trim_end_matches('/')))
            .filter(|path| !path.is_root())
            .collect()
    }

    /// Returns this list as JSON text. Each feature that is unchanged from `earlier` takes its `passes` and `evidence`
    /// from there.
    pub fn json_with_progress_from(&self, earlier: &Self) -> String {
        let item = |feature: &Feature| {
            let marked = earlier.get(&feature.id).filter(|old| old.fixed_keys == feature.fixed_keys).unwrap_or(feature);
            let marks = [("passes".into(), marked.passes.into()), ("evidence".into(), marked.evidence.clone().into())];
            Value::Object(feature.fixed_keys.clone().into_iter().chain(marks).collect())
        };
        let array: Value = self.features.iter().map(item).collect();
        if self.other_keys.is_empty() {
            return format!("{array:#}\n");
        }
        let mut object = self.other_keys.clone();
        object.insert("features".into(), array);
        format!("{:#}\n", Value::Object(object))
    }
}

impl Feature {
    /// Reads one element of the list. The error is worded to follow "a feature".
    fn read(item: Value, position: usize) -> Result<Self, String> {
        let Value::Object(mut fixed_keys) = item else { return Err("that is not an object".into()) };
        let is_miswritten = |key: &&String| !KEYS.contains(&key.as_str()) && KEYS.contains(&key.to_lowercase().trim());
        if let Some(key) = fixed_keys.keys().find(is_miswritten) {
            return Err(format!("whose key {:?} must be {:?}", text::shorten(key, 40), key.to_lowercase().trim()));
        }
        let passes = fixed_keys.remove("passes");
        let evidence = string_list(fixed_keys.remove("evidence").as_ref());
        let field = |key: &str| fixed_keys.get(key).filter(|value| !value.is_null());

        let id = field("id").map_or(position.to_string(), plain_string);
        if !(1..=100).contains(&id.len()) || id.contains(text::is_control_or_invisible) {
            return Err("whose id is not a short name".into());
        }
        let priority = match field("priority") {
            Some(value) => parse_priority(value).ok_or("whose priority is not a whole number")?,
            None => i64::MAX,
        };
        let is_not_blank = |text: &String| !text.trim().is_empty();
        let description =
            field("description").and_then(argument_string).filter(is_not_blank).ok_or("with no description")?;
        let check = match field("check") {
            Some(value) => Some(argument_string(value).ok_or("whose check is not a shell line")?),
            None => None,
        };
        let passes = match passes {
            Some(value) => value.as_bool().ok_or("whose passes is neither true nor false")?,
            None => false,
        };
        let steps = string_list(field("steps"));
        let frozen = field("frozen").map(|value| string_list(Some(value)));
        Ok(Self {
            id,
            priority,
            description,
            steps,
            check: check.filter(is_not_blank),
            frozen,
            passes,
            evidence,
            fixed_keys,
        })
    }

    /// Returns the feature's id and the start of its description, on one line.
    pub fn title(&self) -> String {
        format!("{}: {}", self.id, text::escape_invisible(&text::shorten(self.description.trim(), 300)))
    }

    /// Returns the feature's description, each of its steps and its check, one to a line.
    pub fn detail_lines(&self) -> Vec<String> {
        let steps = self.steps.iter().zip(1..).map(|(step, number)| format!("  {number}. {step}"));
        let check =
            self.check.as_ref().map_or("  no check: it needs evidence, and the developer's approval".into(), |line| {
                format!("  check: {line}")
            });
        [format!("{}: {}", self.id, self.description)].into_iter().chain(steps).chain([check]).collect()
    }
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
        None => text.trim_start_matches('p').parse().ok(),
    }
}

/// Returns a JSON string if it could be passed to a program as one argument.
fn argument_string(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.contains('\0') && text.len() < 100_000).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> FeatureList {
        FeatureList::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn the_most_urgent_failing_feature_is_next() {
        let next = |text| list(text).next().map(|feature| feature.id.clone());
        assert_eq!(
            next(r#"[{"description":"a"},{"description":"b","priority":2},{"description":"c","priority":"high"}]"#)
                .unwrap(),
            "3"
        );
        assert_eq!(next(r#"{"features":[{"category":"ui","description":"a","steps":[],"passes":true},{"description":"b"},{"description":"c"}]}"#).unwrap(), "2");
        assert_eq!(next("\u{feff}[{\"description\":\"a\",\r\n\"passes\":true}]"), None);
    }

    #[test]
    fn any_edit_but_marking_a_feature_or_adding_evidence_is_tampering() {
        let before = list(
            r#"[{"id":"a","description":"A","passes":true,"evidence":["x"]},{"id":"b","description":"B","own":1}]"#,
        );
        let after = |a: &str, b: &str| {
            before.forbidden_edits(&list(&format!(
                r#"[{{"description":"A","id":"a",{a}}},{{"id":"b","description":"B",{b}}}]"#
            )))
        };
        let kept = r#""passes":true,"evidence":["x","y"]"#;
        assert_eq!(after(kept, r#""own":1,"passes":true,"evidence":"z""#), [""; 0]);
        assert_eq!(after(kept, r#""own":1,"check":"true""#), ["edited the check of the feature b"]);
        assert_eq!(
            after(r#""evidence":["x"]"#, r#""own":2"#),
            ["unmarked the feature a", "edited the own of the feature b"]
        );
        assert_eq!(after(r#""passes":true,"evidence":["y"]"#, r#""own":1"#), ["removed evidence from the feature a"]);
        let mut reversed = before.clone();
        reversed.features.reverse();
        assert_eq!(before.forbidden_edits(&reversed), ["rearranged the list"]);
    }
}
