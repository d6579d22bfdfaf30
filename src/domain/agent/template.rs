//! The `{placeholders}` of an agent's definition. A value is put in once, and is never itself looked through.

use std::collections::BTreeMap;

use serde_json::Value;

use super::AgentArgument;

pub const NAMES: [&str; 17] = [
    "prompt",
    "rules",
    "brief",
    "resume",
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
];

/// A name that is absent has no value, and takes with it the argument, variable or entry that it stands in.
#[derive(Debug, Clone, Default)]
pub struct TemplateValues(pub BTreeMap<&'static str, Value>);

/// Each placeholder in `text`, with where it starts. `${name}` and `{{name}}` belong to other languages.
pub fn placeholders(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('{').filter_map(|(at, _)| {
        let rest = &text[at + 1..];
        let name = &rest[..rest.find(|c: char| !c.is_ascii_lowercase() && c != '_')?];
        (!name.is_empty() && rest[name.len()..].starts_with('}') && !text[..at].ends_with(['$', '{']))
            .then_some((at, name))
    })
}

impl TemplateValues {
    pub fn text(&self, template: &str) -> Option<String> {
        let (mut filled, mut done) = (String::new(), 0);
        for (at, name) in placeholders(template) {
            let value = self.0.get(name)?;
            filled += &template[done..at];
            filled += &value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            done = at + name.len() + 2;
        }
        Some(filled + &template[done..])
    }

    /// The word `{resume}` stands for all the words of `resume`.
    pub fn arguments(&self, arguments: &[AgentArgument], resume: &[String]) -> Vec<String> {
        let together = |words: &[String]| words.iter().map(|word| self.text(word)).collect::<Option<Vec<_>>>();
        let filled = arguments.iter().filter_map(|argument| match argument {
            AgentArgument::Word(word) if word == "{resume}" => together(resume),
            AgentArgument::Word(word) => together(std::slice::from_ref(word)),
            AgentArgument::Group(words) => together(words),
        });
        filled.flatten().collect()
    }

    /// A string that is one placeholder and no more takes that value's type.
    pub fn tree(&self, template: &Value) -> Option<Value> {
        match template {
            Value::String(text) => match placeholders(text).next() {
                Some((0, name)) if name.len() + 2 == text.len() => self.0.get(name).cloned(),
                _ => self.text(text).map(Value::String),
            },
            Value::Array(items) => Some(items.iter().filter_map(|item| self.tree(item)).collect()),
            Value::Object(table) => {
                Some(table.iter().filter_map(|(key, value)| Some((self.text(key)?, self.tree(value)?))).collect())
            }
            plain => Some(plain.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_stay_text_and_what_has_none_is_left_out() {
        let values = TemplateValues([("prompt", json!("say {patience} \"now\"")), ("patience", json!(90))].into());
        let arguments =
            serde_json::from_value::<Vec<AgentArgument>>(json!([["-m", "{model}"], "{resume}", "-p={prompt}"]));
        assert_eq!(
            values.arguments(&arguments.unwrap(), &["resume".into(), "--last".into()]),
            ["resume", "--last", "-p=say {patience} \"now\""]
        );
        let template = json!({ "wait": "{patience}", "{model}": 1, "other": "${home} {{task}} {patience}s" });
        assert_eq!(values.tree(&template).unwrap(), json!({ "wait": 90, "other": "${home} {{task}} 90s" }));
    }
}
