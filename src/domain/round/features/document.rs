//! Parses the file of a feature list, and finds the array of features in it. Other tools wrap that array in different
//! ways.

use jsonc_parser::ParseOptions;
use jsonc_parser::errors::ParseErrorKind;
use serde_json::{Map, Value};

use crate::domain::text;

/// JSON with comments and trailing commas, as editors allow it. Anything looser is more likely to be a mistake.
pub const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// The keys under which tools keep an array of features.
pub const LIST_KEYS: [&str; 6] = ["features", "userStories", "user_stories", "stories", "tasks", "items"];

/// Parses the text of a list. The error is worded to follow the file's name.
pub fn parse(text: &str) -> Result<Value, String> {
    if text.trim().is_empty() {
        return Err("is empty".into());
    }
    jsonc_parser::parse_to_serde_value(text, &SYNTAX).map_err(|error| match error.kind() {
        ParseErrorKind::NestingDepthExceeded => {
            format!("is nested more than 512 deep, at line {}", error.line_display())
        }
        _ if text.lines().any(|line| line.trim_start().starts_with("- [")) => {
            "is a Markdown checklist, and must be JSON: [{\"description\": \"…\", \"passes\": false}]".into()
        }
        _ => format!("is not JSON: {error}"),
    })
}

/// Returns the keys that lead from the top of `document` to its array of features. The error is worded to follow the
/// file's name.
pub fn path_to_features(document: &Value) -> Result<Vec<String>, String> {
    let object = match document {
        Value::Array(_) => return Ok(Vec::new()),
        // Whatever else such an object holds, this key is checkrein's own.
        Value::Object(object) if object.get("features").is_some_and(Value::is_array) => {
            return Ok(vec!["features".into()]);
        }
        Value::Object(object) => object,
        _ => return Err("is not an array of features".into()),
    };
    let mut paths: Vec<Vec<String>> = array_keys(object).map(|key| vec![key]).collect();
    if paths.is_empty() {
        // Some tools keep several lists in one file, each under a name such as that of a branch.
        for (name, inner) in object {
            let keys = inner.as_object().into_iter().flat_map(array_keys);
            paths.extend(keys.map(|key| vec![name.clone(), key]));
        }
    }
    match &paths[..] {
        [path] => Ok(path.clone()),
        [] => Err(format!("is an object with no array of features under any of the keys {}", LIST_KEYS.join(", "))),
        several => {
            let names: Vec<_> = several.iter().map(|path| text::shorten(&path.join("."), 40)).collect();
            Err(format!("holds several lists ({}), and a task takes only one", text::short_list(&names)))
        }
    }
}

/// Returns the array that [`path_to_features`] has found.
pub fn array_at<'a>(document: &'a mut Value, path: &[String]) -> Option<&'a mut Vec<Value>> {
    path.iter().try_fold(document, |value, key| value.get_mut(key))?.as_array_mut()
}

fn array_keys(object: &Map<String, Value>) -> impl Iterator<Item = String> {
    LIST_KEYS.into_iter().filter(|key| object.get(*key).is_some_and(Value::is_array)).map(String::from)
}
