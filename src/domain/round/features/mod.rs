//! A long task's list of features, and the edits that a round may make to it.

mod document;
mod feature;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod marks;
mod order;

use std::collections::BTreeSet;

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

pub use self::feature::Feature;
use crate::domain::path::RelPath;
use crate::domain::text;

const MAX_FEATURES: usize = 1000;
pub const MAX_LIST_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Default)]
pub struct FeatureList {
    /// The features to build. One that the file marks as cancelled or deferred is not among them.
    pub features: Vec<Feature>,
    /// For each feature, the positions in `features` of those that must pass before it is built.
    waits_for: Vec<BTreeSet<usize>>,
    text: String,
    /// The keys that lead from the top of the file to its array of features.
    path: Vec<String>,
    /// The rest of the file, with null in place of each of `features`.
    rest: Value,
}

impl FeatureList {
    /// Parses the JSON file of a list. The error is worded to follow the file's name.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_LIST_BYTES {
            return Err("is larger than 4 MiB".into());
        }
        let text = text::decode(bytes).map_err(|line| format!("is not UTF-8 at line {line}: save it as UTF-8"))?;
        let mut rest = document::parse(&text)?;
        let path = document::path_to_features(&rest)?;
        let items = document::array_at(&mut rest, &path).ok_or("is not an array of features")?;
        if !(1..=MAX_FEATURES).contains(&items.len()) {
            return Err(format!("has {}, and needs from 1 to {MAX_FEATURES}", text::count(items.len(), "feature")));
        }
        let mut features = Vec::<Feature>::new();
        for (index, item) in items.iter_mut().enumerate() {
            if item.as_object().is_some_and(marks::is_dropped) {
                continue;
            }
            let feature = Feature::read(item.take(), index)
                .map_err(|why| format!("has a feature, number {}, {why}", index + 1))?;
            if features.iter().any(|other| other.id == feature.id) {
                return Err(format!("has two features with the id {}", feature.id));
            }
            features.push(feature);
        }
        if features.is_empty() {
            return Err("has only features that are cancelled or deferred".into());
        }
        let waits_for = order::unfinished_dependencies(&features)?;
        Ok(Self { features, waits_for, text: text.into_owned(), path, rest })
    }

    /// Parses a list that a run has stored. An earlier release ignored all keys but its own, so a list that it accepted
    /// is read in that way if it is refused now.
    pub fn parse_stored(bytes: &[u8]) -> Result<Self, String> {
        Self::parse(bytes).or_else(|why| {
            let mut stored = document::parse(&text::decode(bytes).map_err(|_| why.clone())?)?;
            let path = document::path_to_features(&stored)?;
            for item in document::array_at(&mut stored, &path).ok_or(why)?.iter_mut().filter_map(Value::as_object_mut) {
                item.retain(|key, _| feature::KEYS.contains(&key.as_str()));
            }
            Self::parse(stored.to_string().as_bytes())
        })
    }

    /// Returns the most urgent feature that does not pass yet and waits for no other. Of several that are equally
    /// urgent, it returns the first.
    pub fn next(&self) -> Option<&Feature> {
        let features = self.features.iter().zip(&self.waits_for);
        let ready = features.filter(|(feature, waits_for)| !feature.passes && waits_for.is_empty());
        ready.map(|(feature, _)| feature).min_by_key(|feature| feature.priority)
    }

    /// Returns the edit with which an agent marks `feature`, in the list's own keys and words.
    pub fn edit_to_pass(&self, feature: &Feature) -> String {
        let done_status = self.passing().chain(&self.features).find_map(|feature| feature.marks.done_status());
        feature.marks.edit_to_pass(done_status.unwrap_or("done"))
    }

    pub fn passing(&self) -> impl Iterator<Item = &Feature> {
        self.features.iter().filter(|feature| feature.passes)
    }

    pub fn get(&self, id: &str) -> Option<&Feature> {
        self.features.iter().find(|feature| feature.id == id)
    }

    /// Describes each forbidden edit in `later`. A round may only mark features and add evidence.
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
        let is_same = self.rest == later.rest
            && self.features.iter().map(|feature| &feature.id).eq(later.features.iter().map(|feature| &feature.id));
        if edits.is_empty() && !is_same { vec!["rearranged the list".into()] } else { edits }
    }

    /// Returns the files and directories that make up the checks, relative to the project's root. They need not exist.
    pub fn files_of_checks(&self) -> BTreeSet<RelPath> {
        let names = self.features.iter().flat_map(Feature::files_of_check);
        names
            .map(|name| RelPath::new(name.trim_start_matches("./").trim_end_matches('/')))
            .filter(|path| !path.is_root())
            .collect()
    }

    /// Returns the text of this list, in which each feature that is unchanged from `earlier` has the marks and the
    /// evidence that it has there. The layout and the comments stay. The error is worded to follow the file's name.
    pub fn text_with_progress_from(&self, earlier: &Self) -> Result<String, String> {
        let root =
            CstRootNode::parse(&self.text, &document::SYNTAX).map_err(|error| format!("is not JSON: {error}"))?;
        let array = self.path.iter().fold(root.value(), |node, key| node?.as_object()?.get(key)?.value());
        let items = array.and_then(|node| node.as_array()).map(|array| array.elements());
        for feature in &self.features {
            let Some(marked) = earlier.get(&feature.id).filter(|old| old.fixed_keys == feature.fixed_keys) else {
                continue;
            };
            let object = items.as_ref().and_then(|items| items.get(feature.index)?.as_object());
            let object = object.ok_or("has the key of its array of features twice")?;
            if marked.passes != feature.passes {
                let stale = feature.marks.0.keys().filter(|key| !marked.marks.0.contains_key(*key));
                for property in stale.filter_map(|key| object.get(key)) {
                    property.remove();
                }
                for (key, value) in &marked.marks.0 {
                    set_key(&object, key, value);
                }
            }
            if marked.evidence != feature.evidence {
                set_key(&object, "evidence", &marked.evidence.clone().into());
            }
        }
        Ok(root.to_string())
    }
}

fn set_key(object: &CstObject, key: &str, value: &Value) {
    match object.get(key) {
        Some(property) => property.set_value(input_value(value)),
        None => drop(object.append(key, input_value(value))),
    }
}

fn input_value(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input_value).collect()),
        Value::Object(keys) => {
            CstInputValue::Object(keys.iter().map(|(key, value)| (key.clone(), input_value(value))).collect())
        }
    }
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
        let with_fractions =
            r#"[{"id":1,"title":"a","priority":1.0,"deps":[2.0]},{"id":2,"title":"b","priority":2.0}]"#;
        assert_eq!(next(with_fractions).unwrap(), "2");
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
        assert_eq!(after(kept, r#""own":1,"status":"cancelled""#), ["deleted the feature b"]);
        let mut reversed = before.clone();
        reversed.features.reverse();
        assert_eq!(before.forbidden_edits(&reversed), ["rearranged the list"]);
    }

    #[test]
    fn a_list_that_an_earlier_release_stored_still_opens() {
        let stored = br#"[{"description":"a","status":"hecho"},{"description":"b","passes":true}]"#;
        assert!(FeatureList::parse(stored).is_err());
        let list = FeatureList::parse_stored(stored).unwrap();
        assert_eq!(list.features.iter().map(|feature| feature.passes).collect::<Vec<_>>(), [false, true]);
    }
}
