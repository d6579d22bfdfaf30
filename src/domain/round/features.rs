//! A long task's list of features, and what a round may do to it.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::domain::path::RelPath;
use crate::domain::task::check_files;
use crate::domain::text;

const MOST: usize = 1000;
const KEYS: [&str; 8] = ["id", "priority", "description", "steps", "check", "frozen", "passes", "evidence"];
pub const LARGEST: usize = 4 << 20;
const URGENCIES: [&str; 4] = ["critical", "high", "medium", "low"];

#[derive(Debug, Clone, Default)]
pub struct FeatureList {
    pub features: Vec<Feature>,
    /// The other keys, where the array is under `features` in an object.
    around: Map<String, Value>,
}

#[derive(Debug, Clone)]
pub struct Feature {
    /// Its place from 1, if it has no `id`.
    pub id: String,
    /// Lower is more urgent.
    priority: i64,
    pub description: String,
    pub steps: Vec<String>,
    pub check: Option<String>,
    /// The files of its check, where the list says so itself.
    frozen: Option<Vec<String>>,
    pub passes: bool,
    pub evidence: Vec<String>,
    /// All its keys but the two that a round may touch.
    fixed: Map<String, Value>,
}

impl FeatureList {
    /// An error follows the file's name.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > LARGEST {
            return Err("is larger than 4 MiB".into());
        }
        let text = text::utf8(bytes).map_err(|(line, what)| format!("is {what} at line {line}: save it as UTF-8"))?;
        let whole = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            match error.to_string().starts_with("recursion limit") {
                true => format!("is nested 128 deep or more, at line {}", error.line()),
                false => format!("is not JSON: {error}"),
            }
        })?;
        let (array, around) = match whole {
            Value::Object(mut around) => (around.remove("features").unwrap_or_default(), around),
            array => (array, Map::new()),
        };
        let Value::Array(items) = array else { return Err("is not an array of features".into()) };
        if !(1..=MOST).contains(&items.len()) {
            return Err(format!("has {}, and needs from 1 to {MOST}", text::count(items.len(), "feature")));
        }
        let mut features = Vec::<Feature>::new();
        for (item, place) in items.into_iter().zip(1..) {
            let feature = Feature::read(item, place).map_err(|why| format!("has a feature, number {place}, {why}"))?;
            if features.iter().any(|other| other.id == feature.id) {
                return Err(format!("has two features with the id {}", feature.id));
            }
            features.push(feature);
        }
        Ok(Self { features, around })
    }

    /// The most urgent that fails, and of those the first.
    pub fn next(&self) -> Option<&Feature> {
        self.features.iter().filter(|feature| !feature.passes).min_by_key(|feature| feature.priority)
    }

    pub fn passing(&self) -> impl Iterator<Item = &Feature> {
        self.features.iter().filter(|feature| feature.passes)
    }

    pub fn get(&self, id: &str) -> Option<&Feature> {
        self.features.iter().find(|feature| feature.id == id)
    }

    /// Each way in which `later` differs, other than by a `passes` that has become true or by more evidence.
    pub fn tampering(&self, later: &Self) -> Vec<String> {
        let edit = |old: &Feature| match later.get(&old.id) {
            None => Some(format!("deleted the feature {}", old.id)),
            Some(new) if old.passes && !new.passes => Some(format!("unmarked the feature {}", old.id)),
            Some(new) if !new.evidence.starts_with(&old.evidence) => {
                Some(format!("took evidence from the feature {}", old.id))
            }
            Some(new) => {
                let key =
                    old.fixed.keys().chain(new.fixed.keys()).find(|key| old.fixed.get(*key) != new.fixed.get(*key))?;
                Some(format!("edited the {} of the feature {}", text::shorten(key, 40), old.id))
            }
        };
        let added = later
            .features
            .iter()
            .filter(|new| self.get(&new.id).is_none())
            .map(|new| format!("added the feature {}", new.id));
        let all: Vec<_> = self.features.iter().filter_map(edit).chain(added).collect();
        let is_same = self.around == later.around
            && self.features.iter().map(|it| &it.id).eq(later.features.iter().map(|it| &it.id));
        if all.is_empty() && !is_same { vec!["rearranged the list".into()] } else { all }
    }

    /// Files and directories, from the project's root. They need not exist.
    pub fn files_of_checks(&self) -> BTreeSet<RelPath> {
        let guessed = |feature: &Feature| feature.check.as_deref().map(check_files::of).unwrap_or_default();
        let names = self.features.iter().flat_map(|feature| feature.frozen.clone().unwrap_or_else(|| guessed(feature)));
        names
            .map(|name| RelPath::new(name.trim_start_matches("./").trim_end_matches('/')))
            .filter(|it| !it.is_root())
            .collect()
    }

    /// The text of this list, with the marks of `earlier` on the features that have stayed as they were.
    pub fn with_marks_of(&self, earlier: &Self) -> String {
        let item = |feature: &Feature| {
            let marked = earlier.get(&feature.id).filter(|old| old.fixed == feature.fixed).unwrap_or(feature);
            let marks = [("passes".into(), marked.passes.into()), ("evidence".into(), marked.evidence.clone().into())];
            Value::Object(feature.fixed.clone().into_iter().chain(marks).collect())
        };
        let array: Value = self.features.iter().map(item).collect();
        match self.around.is_empty() {
            true => format!("{array:#}\n"),
            false => format!(
                "{:#}\n",
                Value::Object(self.around.clone().into_iter().chain([("features".into(), array)]).collect())
            ),
        }
    }
}

impl Feature {
    fn read(item: Value, place: usize) -> Result<Self, String> {
        let Value::Object(mut fixed) = item else { return Err("that is not an object".into()) };
        let is_miswritten = |key: &&String| !KEYS.contains(&key.as_str()) && KEYS.contains(&key.to_lowercase().trim());
        if let Some(key) = fixed.keys().find(is_miswritten) {
            return Err(format!("whose key {:?} must be {:?}", text::shorten(key, 40), key.to_lowercase().trim()));
        }
        let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let words = |value: Option<&Value>| match value {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Array(items)) => items.iter().map(word).collect(),
            Some(one) => Vec::from_iter(Some(word(one)).filter(|it| !it.is_empty())),
        };
        let (passes, evidence) = (fixed.remove("passes"), words(fixed.remove("evidence").as_ref()));
        let given = |key: &str| fixed.get(key).filter(|value| !value.is_null());
        let rank = |value: &Value| {
            let name = word(value).to_lowercase();
            URGENCIES
                .iter()
                .position(|it| *it == name)
                .map(|at| at as i64)
                .or_else(|| name.trim_start_matches('p').parse().ok())
        };
        let line = |value: &Value| {
            value.as_str().filter(|line| !line.contains('\0') && line.len() < 100_000).map(str::to_owned)
        };
        Ok(Self {
            id: Some(given("id").map_or(place.to_string(), word))
                .filter(|id| (1..=100).contains(&id.len()) && !id.contains(text::is_deceptive))
                .ok_or("whose id is not a short name")?,
            priority: given("priority").map_or(Some(i64::MAX), rank).ok_or("whose priority is not a whole number")?,
            description: given("description")
                .and_then(line)
                .filter(|it| !it.trim().is_empty())
                .ok_or("with no description")?,
            steps: words(given("steps")),
            frozen: given("frozen").map(|it| words(Some(it))),
            check: given("check")
                .map(|it| line(it).ok_or("whose check is not a shell line"))
                .transpose()?
                .filter(|it| !it.trim().is_empty()),
            passes: passes.map_or(Some(false), |it| it.as_bool()).ok_or("whose passes is neither true nor false")?,
            evidence,
            fixed,
        })
    }

    pub fn title(&self) -> String {
        format!("{}: {}", self.id, text::visible(&text::shorten(self.description.trim(), 300)))
    }

    /// With its steps and its check, a line for each.
    pub fn in_full(&self) -> Vec<String> {
        let steps = self.steps.iter().zip(1..).map(|(step, number)| format!("  {number}. {step}"));
        let check = self
            .check
            .as_ref()
            .map_or("  no check: it needs evidence, and the developer's yes".into(), |line| format!("  check: {line}"));
        [format!("{}: {}", self.id, self.description)].into_iter().chain(steps).chain([check]).collect()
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
        assert_eq!(next("\u{feff}[{\"description\":\"a\",\r\n\"passes\":true}]"), None);
    }

    #[test]
    fn only_marking_and_adding_evidence_are_no_tampering() {
        let before = list(
            r#"[{"id":"a","description":"A","passes":true,"evidence":["x"]},{"id":"b","description":"B","own":1}]"#,
        );
        let after = |a: &str, b: &str| {
            before.tampering(&list(&format!(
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
        assert_eq!(after(r#""passes":true,"evidence":["y"]"#, r#""own":1"#), ["took evidence from the feature a"]);
        let mut turned = before.clone();
        turned.features.reverse();
        assert_eq!(before.tampering(&turned), ["rearranged the list"]);
    }
}
