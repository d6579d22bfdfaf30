//! The tools that the built-in agent offers to its model, and the code that runs them.

use std::process::{Command, Stdio};

use serde::Deserialize;
use serde_json::{Value, json};

use super::files;
use super::formats::RequestedToolCall;
use crate::agent::protocol::{AgentRequest, NamedCall, RunnerReply};
use crate::agent::{check, send};
use crate::domain::run::{AgentReport, Ending};
use crate::error::{Error, ErrorContext, Result};

/// The prefix for the names of the role's tools, which could otherwise clash with the built-in ones.
const ROLE_TOOL_PREFIX: &str = "tool_";

/// A tool as it is described to the model.
pub struct OfferedTool {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

/// The result of a tool call: text for the model, or a report that ends the work.
pub enum BuiltinToolOutput {
    Text(String),
    Report(AgentReport),
}

/// A call of one of the built-in tools, with its parsed arguments.
#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
enum BuiltinToolCall {
    Read { path: String, line: Option<usize> },
    Write { path: String, content: String, replace: Option<String> },
    List { path: Option<String> },
    Search { pattern: String, path: Option<String> },
    GitStatus {},
    GitDiff {},
    Report(AgentReport),
}

/// Returns the built-in tools, followed by the role's tools.
pub fn offered_tools() -> Result<Vec<OfferedTool>> {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let tool = |name: &str, description: &str, properties: Value, required: &[&str]| OfferedTool {
        name: name.into(),
        description: description.into(),
        schema: json!({ "type": "object", "properties": properties, "required": required }),
    };
    let file = text("From the project's root");
    let directory = text("A directory. Leave it out for the whole project");
    let replace = text("The exact text that content replaces. Leave it out to write the whole file");
    let report = json!({
        "ending": { "type": "string", "enum": Ending::REPORTABLE },
        "summary": text("What was done"),
        "reason": text("Why. Needed for every ending but done"),
        "next": text("What should happen next"),
    });
    let mut offered = vec![
        tool(
            "read",
            "Gives a file's text.",
            json!({ "path": file, "line": { "type": "integer", "description": "To start from" } }),
            &["path"],
        ),
        tool(
            "write",
            "Writes a file, or replaces a part of one.",
            json!({ "path": file, "content": text("The new text"), "replace": replace }),
            &["path", "content"],
        ),
        tool("list", "Lists the files that are not ignored.", json!({ "path": directory }), &[]),
        tool(
            "search",
            "Finds the lines that match.",
            json!({ "pattern": text("A regular expression"), "path": directory }),
            &["pattern"],
        ),
        tool("git_status", "Lists the files that differ from the last commit.", json!({}), &[]),
        tool("git_diff", "Shows how they differ.", json!({}), &[]),
        tool("report", "Runs the checks, and ends your work.", report, &["ending"]),
    ];
    if let RunnerReply::Capabilities { tools, .. } = send(&AgentRequest::Capabilities)? {
        for (name, definition) in tools {
            let args =
                definition.args.iter().map(|(arg, pattern)| (arg.clone(), text(&format!("Must match {pattern}"))));
            offered.push(tool(
                &format!("{ROLE_TOOL_PREFIX}{name}"),
                &definition.description,
                Value::Object(args.collect()),
                &[],
            ));
        }
    }
    Ok(offered)
}

/// Runs one tool call. An error is a message for the model.
pub fn run_call(
    RequestedToolCall { name, arguments, .. }: &RequestedToolCall,
    offered: &[OfferedTool],
) -> Result<BuiltinToolOutput> {
    let Some(tool) = offered.iter().find(|tool| tool.name == *name) else {
        let names: Vec<_> = offered.iter().map(|tool| tool.name.as_str()).collect();
        return Err(
            Error::usage(format!("there is no tool \"{name}\"")).hint(format!("choose from: {}", names.join(", ")))
        );
    };
    let invalid = |reason: String| Error::usage(reason).hint(format!("{name} takes {}", tool.schema["properties"]));
    let arguments = arguments.clone().map_err(invalid)?;
    if let Some(name) = name.strip_prefix(ROLE_TOOL_PREFIX) {
        let to_text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let args =
            arguments.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), to_text(value))).collect();
        return check::run_role_tool(NamedCall { name: name.into(), request_id: None, args })?
            .into_result()
            .map(BuiltinToolOutput::Text);
    }
    let call = json!({ "name": name, "arguments": arguments });
    let output = match serde_json::from_value(call).map_err(|error| invalid(error.to_string()))? {
        BuiltinToolCall::Read { path, line } => files::read(&path, line.unwrap_or(1)),
        BuiltinToolCall::Write { path, content, replace } => {
            files::write(&path, &content, replace.as_deref().filter(|old| !old.is_empty()))
        }
        BuiltinToolCall::List { path } => files::list(&path.unwrap_or_default()),
        BuiltinToolCall::Search { pattern, path } => files::search(&pattern, &path.unwrap_or_default()),
        BuiltinToolCall::GitStatus {} => git(&["status", "--short"]),
        BuiltinToolCall::GitDiff {} => git(&["diff", "--no-ext-diff", "--no-textconv", "HEAD"]),
        BuiltinToolCall::Report(report) => return Ok(BuiltinToolOutput::Report(report)),
    };
    output.map(BuiltinToolOutput::Text)
}

fn git(arguments: &[&str]) -> Result<String> {
    let output = Command::new("git").args(arguments).stdin(Stdio::null()).output().cannot("run git")?;
    if !output.status.success() {
        return Err(Error::refused(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
