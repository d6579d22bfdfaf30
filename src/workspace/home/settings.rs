//! Reads, filters, merges and writes the settings files of other programs.

use std::io;

use serde::Deserialize;
use serde_json::Value;

use crate::domain::text;

/// The contents of one of an agent's settings files.
pub struct SettingsFile {
    /// The file's path, as messages show it.
    pub name: String,
    pub settings: Value,
    /// Whether the file is the project's, or a link into it, and so may have been written by anyone.
    pub is_in_project: bool,
}

#[derive(Clone, Copy)]
pub enum SettingsFormat {
    Json,
    Toml,
    Yaml,
}

impl SettingsFormat {
    pub fn from_extension(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1 {
            "json" | "jsonc" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            "yaml" | "yml" => Some(Self::Yaml),
            _ => None,
        }
    }

    /// Parses a file. An empty one gives `null`. The error names the faulty line but never quotes it, because it may
    /// hold a credential.
    pub fn parse(self, bytes: &[u8]) -> Result<Value, String> {
        let text = text::decode(bytes).map_err(|line| format!("line {line} is not UTF-8"))?;
        let line_at = |offset| 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        let parsed = match self {
            _ if text.trim().is_empty() => Ok(Value::Null),
            Self::Json => jsonc_parser::parse_to_serde_value(&text, &Default::default())
                .map_err(|error| ("JSON", Some(error.line_display()))),
            Self::Toml => toml::from_str(&text).map_err(|error| ("TOML", error.span().map(|span| line_at(span.start)))),
            Self::Yaml => serde_saphyr::from_str(&text)
                .map_err(|error| ("YAML", error.location().map(|location| location.line() as usize))),
        };
        parsed.map_err(|(format, line)| match line {
            Some(line) => format!("line {line} is not valid {format}"),
            None => format!("it is not valid {format}"),
        })
    }

    /// Serializes `settings`. YAML is written as JSON, which is valid YAML too.
    pub fn serialize(self, settings: &Value) -> io::Result<String> {
        match self {
            Self::Json if settings.is_null() => Ok("{}\n".into()),
            _ if settings.is_null() => Ok(String::new()),
            Self::Json | Self::Yaml => Ok(serde_json::to_string_pretty(settings)? + "\n"),
            // Parsing has turned each date into a table with a reserved key, which only a TOML value turns back.
            Self::Toml => toml::to_string(&toml::Value::deserialize(settings)?).map_err(io::Error::other),
        }
    }
}

/// Merges `overlay` into `base`. Tables and lists are combined, and a key that ends in `+` appends to a string. A
/// key that ends in `?` is merged only if `base` has it. Any other value replaces the earlier one.
pub fn merge(base: &mut Value, overlay: &Value) {
    match (base.take(), overlay) {
        (earlier, Value::Object(table)) => {
            let mut merged = if let Value::Object(earlier) = earlier { earlier } else { Default::default() };
            for (key, value) in table {
                if key.strip_suffix('?').is_some_and(|key| !merged.contains_key(key)) {
                    continue;
                }
                let entry = merged.entry(key.strip_suffix(['+', '?']).unwrap_or(key)).or_insert(Value::Null);
                match (&mut *entry, value) {
                    (Value::String(text), Value::String(more)) if key.ends_with('+') => *text += &format!("\n\n{more}"),
                    _ => merge(entry, value),
                }
            }
            *base = merged.into();
        }
        (Value::Null, _) => *base = overlay.clone(),
        (earlier, Value::Array(items)) => {
            let mut merged = if let Value::Array(earlier) = earlier { earlier } else { vec![earlier] };
            merged.retain(|item| !items.contains(item));
            *base = [merged, items.clone()].concat().into();
        }
        _ => *base = overlay.clone(),
    }
}

/// Returns the value at the path `keys`.
pub fn get<'a>(settings: &'a Value, keys: &[String]) -> Option<&'a Value> {
    keys.iter().try_fold(settings, |table, key| table.get(key))
}

/// Returns every string in `settings`, at any depth. Keys are not included.
pub fn strings(settings: &Value) -> Vec<&str> {
    match settings {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(table) => table.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

/// Removes and returns the value at the path `keys`.
pub fn remove(settings: &mut Value, keys: &[String]) -> Option<Value> {
    let (last, parents) = keys.split_last()?;
    let mut table = settings;
    for key in parents {
        table = table.get_mut(key)?;
    }
    table.as_object_mut()?.shift_remove(last)
}

/// Returns `settings` with only the values at `paths`.
pub fn keep_only(mut settings: Value, paths: &[Vec<String>]) -> Value {
    let mut kept = Value::Object(Default::default());
    for keys in paths {
        if let Some(value) = remove(&mut settings, keys) {
            let nested = keys.iter().rfold(value, |inner, key| serde_json::json!({ key: inner }));
            merge(&mut kept, &nested);
        }
    }
    kept
}
