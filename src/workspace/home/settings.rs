//! The settings files of other programs: reading, pruning, merging and writing them.

use std::io;

use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Toml,
    Yaml,
}

impl Format {
    pub fn of(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1 {
            "json" | "jsonc" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            "yaml" | "yml" => Some(Self::Yaml),
            _ => None,
        }
    }

    pub fn parse(self, text: &str) -> Option<Value> {
        let text = text.trim_start_matches('\u{feff}');
        match self {
            _ if text.trim().is_empty() => Some(Value::Null),
            Self::Json => jsonc_parser::parse_to_serde_value(text, &Default::default()).ok(),
            Self::Toml => toml::from_str(text).ok(),
            Self::Yaml => serde_saphyr::from_str(text).ok(),
        }
    }

    /// JSON is YAML too.
    pub fn print(self, settings: &Value) -> io::Result<String> {
        match self {
            Self::Json | Self::Yaml => Ok(serde_json::to_string_pretty(settings)? + "\n"),
            Self::Toml => toml::to_string(settings).map_err(io::Error::other),
        }
    }
}

/// Tables and lists join, and a key that ends in `+` adds to a text. Anything else replaces what was there.
pub fn merge(below: &mut Value, above: &Value) {
    match (below.take(), above) {
        (earlier, Value::Object(table)) => {
            let mut merged = if let Value::Object(earlier) = earlier { earlier } else { Default::default() };
            for (key, value) in table {
                let entry = merged.entry(key.strip_suffix('+').unwrap_or(key)).or_insert(Value::Null);
                match (&mut *entry, value) {
                    (Value::String(text), Value::String(more)) if key.ends_with('+') => *text += &format!("\n\n{more}"),
                    _ => merge(entry, value),
                }
            }
            *below = merged.into();
        }
        (Value::Null, _) => *below = above.clone(),
        (earlier, Value::Array(items)) => {
            let mut merged = if let Value::Array(earlier) = earlier { earlier } else { vec![earlier] };
            merged.retain(|item| !items.contains(item));
            *below = [merged, items.clone()].concat().into();
        }
        _ => *below = above.clone(),
    }
}

/// Takes out the value that `keys` lead to.
pub fn remove(settings: &mut Value, keys: &[String]) -> Option<Value> {
    let (last, above) = keys.split_last()?;
    above.iter().try_fold(settings, |table, key| table.get_mut(key))?.as_object_mut()?.shift_remove(last)
}

/// Only the values that `paths` lead to.
pub fn only(mut settings: Value, paths: &[Vec<String>]) -> Value {
    let mut kept = Value::Object(Default::default());
    for keys in paths {
        if let Some(value) = remove(&mut settings, keys) {
            merge(
                &mut kept,
                &keys.iter().rfold(value, |inner, key| Value::Object([(key.clone(), inner)].into_iter().collect())),
            );
        }
    }
    kept
}
