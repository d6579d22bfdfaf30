//! The tools that the model is offered, and what a call of each does.

use std::process::{Command, Stdio};

use serde::Deserialize;
use serde_json::{Value, json};

use super::chat::Call;
use super::files;
use crate::agent::protocol::{Reply, Request, Wanted};
use crate::agent::{check, send};
use crate::domain::run::{AgentReport, Ending};
use crate::error::{Error, ErrorContext, Result};

/// Before the name of each of the role's, which could otherwise be one of these.
const ROLES: &str = "tool_";

pub struct Tool {
    pub name: String,
    pub about: String,
    pub schema: Value,
}

pub enum Done {
    Text(String),
    Report(AgentReport),
}

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
enum Own {
    Read { path: String, line: Option<usize> },
    Write { path: String, content: String, replace: Option<String> },
    List { path: Option<String> },
    Search { pattern: String, path: Option<String> },
    GitStatus {},
    GitDiff {},
    Report(AgentReport),
}

pub fn all() -> Result<Vec<Tool>> {
    let text = |about: &str| json!({ "type": "string", "description": about });
    let tool = |name: &str, about: &str, properties: Value, required: &[&str]| Tool {
        name: name.into(),
        about: about.into(),
        schema: json!({ "type": "object", "properties": properties, "required": required }),
    };
    let (file, directory) = (text("From the project's root"), text("A directory. Leave it out for the whole project"));
    let replace = text("The exact text that content replaces. Leave it out to write the whole file");
    let report = json!({
        "ending": { "type": "string", "enum": Ending::REPORTABLE },
        "summary": text("What was done"),
        "reason": text("Why. Needed for every ending but done"),
        "next": text("What should happen next"),
    });
    let mut all = vec![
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
    if let Reply::Powers { tools, .. } = send(&Request::Powers)? {
        for (name, own) in tools {
            let args = own.args.iter().map(|(arg, pattern)| (arg.clone(), text(&format!("Must match {pattern}"))));
            all.push(tool(&format!("{ROLES}{name}"), &own.description, Value::Object(args.collect()), &[]));
        }
    }
    Ok(all)
}

/// An error is for the model to read.
pub fn call(Call { name, arguments, .. }: &Call, offered: &[Tool]) -> Result<Done> {
    let Some(tool) = offered.iter().find(|tool| tool.name == *name) else {
        let names: Vec<_> = offered.iter().map(|tool| tool.name.as_str()).collect();
        return Err(
            Error::usage(format!("there is no tool \"{name}\"")).hint(format!("choose from: {}", names.join(", ")))
        );
    };
    let unfit = |why: String| Error::usage(why).hint(format!("{name} takes {}", tool.schema["properties"]));
    let arguments = arguments.clone().map_err(unfit)?;
    if let Some(name) = name.strip_prefix(ROLES) {
        let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let args =
            arguments.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), word(value))).collect();
        return check::tool(Wanted { name: name.into(), request_id: None, args })?.into_result().map(Done::Text);
    }
    match serde_json::from_value(json!({ "name": name, "arguments": arguments }))
        .map_err(|error| unfit(error.to_string()))?
    {
        Own::Read { path, line } => files::read(&path, line.unwrap_or(1)),
        Own::Write { path, content, replace } => {
            files::write(&path, &content, replace.as_deref().filter(|it| !it.is_empty()))
        }
        Own::List { path } => files::list(&path.unwrap_or_default()),
        Own::Search { pattern, path } => files::search(&pattern, &path.unwrap_or_default()),
        Own::GitStatus {} => git(&["status", "--short"]),
        Own::GitDiff {} => git(&["diff", "--no-ext-diff", "--no-textconv", "HEAD"]),
        Own::Report(statement) => return Ok(Done::Report(statement)),
    }
    .map(Done::Text)
}

fn git(arguments: &[&str]) -> Result<String> {
    let ran = Command::new("git").args(arguments).stdin(Stdio::null()).output().cannot("run git")?;
    match ran.status.success() {
        true => Ok(String::from_utf8_lossy(&ran.stdout).into_owned()),
        false => Err(Error::refused(String::from_utf8_lossy(&ran.stderr))),
    }
}
