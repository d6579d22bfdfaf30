//! Fills in the `{placeholders}` of an agent's definition. A value that is filled in is not searched for more
//! placeholders.

use std::collections::BTreeMap;

use serde_json::Value;

use super::AgentArgument;

/// The name of every placeholder. `docs/agents.md` explains each one.
pub const PLACEHOLDER_NAMES: [&str; 20] = [
    "prompt",
    "rules",
    "brief",
    "resume",
    "resume_without_prompt",
    "conversation_id",
    "model",
    "role_model",
    "api",
    "url",
    "key",
    "project",
    "home",
    "checkrein",
    "patience",
    "patience_ms",
    "model_patience",
    "model_patience_ms",
    "go",
    "login",
];

/// The value of each placeholder. If a placeholder has no value, the argument, variable or entry that contains it is
/// left out.
#[derive(Debug, Clone, Default)]
pub struct TemplateValues(pub BTreeMap<&'static str, Value>);

/// Returns the byte offset and name of each placeholder in `text`. `${name}` and `{{name}}` are skipped, because they
/// belong to other template languages.
pub fn placeholders(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('{').filter_map(|(at, _)| {
        let rest = &text[at + 1..];
        let name = &rest[..rest.find(|c: char| !c.is_ascii_lowercase() && c != '_')?];
        let is_closed = rest[name.len()..].starts_with('}');
        let is_foreign = text[..at].ends_with(['$', '{']);
        (!name.is_empty() && is_closed && !is_foreign).then_some((at, name))
    })
}

impl TemplateValues {
    /// Fills in a string. Returns `None` if one of its placeholders has no value.
    pub fn fill_text(&self, template: &str) -> Option<String> {
        let mut filled = String::new();
        let mut copied_to = 0;
        for (at, name) in placeholders(template) {
            let value = self.0.get(name)?;
            filled += &template[copied_to..at];
            filled += &value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            copied_to = at + name.len() + 2;
        }
        Some(filled + &template[copied_to..])
    }

    /// Splits a dotted key such as `projects.{project}.mcpServers`, and fills in each part. A value may contain dots.
    pub fn fill_keys(&self, dotted: &str) -> Vec<String> {
        dotted.split('.').filter_map(|key| self.fill_text(key)).collect()
    }

    /// Fills in a list of arguments. The argument `{resume}` expands to all the words of `resume`, and so does
    /// `{resume_without_prompt}` if there is no prompt.
    pub fn fill_arguments(&self, arguments: &[AgentArgument], resume: &[String]) -> Vec<String> {
        let fill_all = |words: &[String]| words.iter().map(|word| self.fill_text(word)).collect::<Option<Vec<_>>>();
        let filled = arguments.iter().filter_map(|argument| match argument {
            AgentArgument::Word(word) if word == "{resume}" => fill_all(resume),
            AgentArgument::Word(word) if word == "{resume_without_prompt}" => {
                fill_all(resume).filter(|_| !self.0.contains_key("prompt"))
            }
            AgentArgument::Word(word) => fill_all(std::slice::from_ref(word)),
            AgentArgument::Group(words) => fill_all(words),
        });
        filled.flatten().collect()
    }

    /// Fills in every key and string of a JSON value. A string that is exactly one placeholder takes the type of that
    /// placeholder's value.
    pub fn fill_json(&self, template: &Value) -> Option<Value> {
        match template {
            Value::String(text) => match placeholders(text).next() {
                Some((0, name)) if name.len() + 2 == text.len() => self.0.get(name).cloned(),
                _ => self.fill_text(text).map(Value::String),
            },
            Value::Array(items) => Some(items.iter().filter_map(|item| self.fill_json(item)).collect()),
            Value::Object(table) => Some(
                table.iter().filter_map(|(key, value)| Some((self.fill_text(key)?, self.fill_json(value)?))).collect(),
            ),
            plain => Some(plain.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_not_expanded_again_and_entries_without_a_value_are_left_out() {
        let values = TemplateValues([("prompt", json!("say {patience} \"now\"")), ("patience", json!(90))].into());
        let arguments =
            serde_json::from_value::<Vec<AgentArgument>>(json!([["-m", "{model}"], "{resume}", "-p={prompt}"]));
        assert_eq!(
            values.fill_arguments(&arguments.unwrap(), &["resume".into(), "--last".into()]),
            ["resume", "--last", "-p=say {patience} \"now\""]
        );
        let template = json!({ "wait": "{patience}", "{model}": 1, "other": "${home} {{task}} {patience}s" });
        assert_eq!(values.fill_json(&template).unwrap(), json!({ "wait": 90, "other": "${home} {{task}} 90s" }));
    }
}
