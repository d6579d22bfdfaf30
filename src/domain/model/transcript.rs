//! The messages between an agent and its model, in one form for every API.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One piece of a conversation with a model.
#[derive(Debug, Clone, PartialEq)]
pub enum TranscriptEntry {
    Text { role: String, text: String },
    Call(ToolCall),
    Result(ToolResult),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// The tool's arguments as JSON, or the free text that some tools take.
    pub input: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ToolResult {
    pub id: String,
    pub failed: bool,
    pub text: String,
}

/// A message that the gateway has added to a conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PlacedNotice {
    /// Identifies the tool result or the prompt that the message follows.
    pub after: String,
    pub text: String,
}

impl ToolCall {
    /// Returns whether this is one of the tools with which agents put a question or a plan before the user.
    pub fn asks_the_user(&self) -> bool {
        let name = self.name.to_lowercase().replace('_', "");
        ["question", "askuser", "userinput", "exitplan", "planexit"].iter().any(|part| name.contains(part))
    }
}

/// Returns the part of a prompt that the user seems to have typed. Agents put texts of their own before and after it,
/// in tags such as `<system-reminder>`.
pub fn typed_text(prompt: &str) -> &str {
    let mut rest = prompt.trim();
    while let Some(tagged) = rest.strip_prefix('<') {
        let name = tagged.split(['>', ' ']).next().unwrap_or_default();
        let Some((_, after)) = tagged.split_once(&format!("</{name}>")) else { break };
        rest = after.trim_start();
    }
    while let Some((before, name)) = rest.strip_suffix('>').and_then(|text| text.rsplit_once("</")) {
        let Some((typed, _)) = before.rsplit_once(&format!("\n<{name}>")) else { break };
        rest = typed.trim_end();
    }
    rest
}

impl TranscriptEntry {
    /// Returns the start of the entry as one line, if it seems to be something that the user has typed.
    pub fn title(&self) -> Option<String> {
        const MAX_CHARS: usize = 100;
        let Self::Text { role, text } = self else { return None };
        let mut text = typed_text(text);
        // An agent may put a placeholder for each pasted image in front of the prompt.
        while let Some((_, rest)) = text.strip_prefix("[Image #").and_then(|rest| rest.split_once(']')) {
            text = rest.trim_start();
        }
        let is_typed = role == "user" && !["<", "[Image:", "checkrein"].iter().any(|start| text.starts_with(start));
        let words: Vec<_> = text.split_whitespace().take(MAX_CHARS).collect();
        (is_typed && !words.is_empty()).then(|| crate::domain::text::shorten(&words.join(" "), MAX_CHARS))
    }

    /// The `role` of the text that the model wrote. A role here is the speaker in a model's API, and not a checkrein
    /// role.
    pub const MODEL_ROLE: &str = "assistant";

    pub fn is_from_model(&self) -> bool {
        matches!(self, Self::Call(_)) || matches!(self, Self::Text { role, .. } if role == Self::MODEL_ROLE)
    }
}

/// Summarizes a tool call as the tool's name and the command or file that it is about.
pub fn summarize_call(name: &str, input: &str) -> String {
    let arguments: Value = serde_json::from_str(input).unwrap_or_default();
    let subject_keys = ["command", "cmd", "file_path", "filePath", "path", "pattern", "url"];
    format!("{name} {}", subject_keys.iter().find_map(|key| arguments[key].as_str()).unwrap_or(input))
}

/// Returns whether a tool's output reports an exit status other than 0, in any of the ways that agents write one.
/// Output with no status is a failure only if it holds a denial by checkrein.
pub fn reports_failure(output: &str) -> bool {
    const LABELS: [&str; 6] =
        ["exit_code", "Exit code", "Exit Code", "exited with code", "with exit code", "returncode"];
    let statuses = LABELS.iter().flat_map(|label| output.match_indices(label)).filter_map(|(at, label)| {
        let rest = output[at + label.len()..].trim_start_matches(['"', '\\', ':', '>', ' ', '-']);
        Some((at, rest.chars().next().filter(char::is_ascii_digit)?))
    });
    // Only the first status counts, because any later one may be part of the command's own output.
    statuses.min().map_or_else(|| output.contains("checkrein: denied "), |(_, digit)| digit != '0')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agents_own_tags_are_not_part_of_what_the_user_typed() {
        assert_eq!(
            typed_text("<now>noon</now>\n\nFix <b>it</b>\n\n<reminder>\n<a>x</a>\n</reminder>"),
            "Fix <b>it</b>"
        );
        assert_eq!(typed_text("<context id=1>x</context>"), "");
        assert_eq!(typed_text("<div> is not closed"), "<div> is not closed");
    }

    #[test]
    fn the_first_exit_status_counts() {
        for failed in ["Exit code 126\n", r#"{\"exit_code\":1}"#, r#"{"returncode": -1}"#, "checkrein: denied `x`"] {
            assert!(reports_failure(failed), "{failed}");
        }
        assert!(reports_failure("<shellId: 0 completed with exit code 1>"));
        for fine in ["Process exited with code 0\nOutput:\nExit code 3", "let exit_code = 1;", ""] {
            assert!(!reports_failure(fine), "{fine}");
        }
    }
}
