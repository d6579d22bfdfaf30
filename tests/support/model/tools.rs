//! Translates a step of the script into a call of one of the tools that an agent offers.

use super::Step;
use crate::support::{Value, json, text};

/// What the model puts in one reply: text, or a tool call.
pub enum ReplyContent {
    Say(String),
    /// A tool call. In the Responses API, a string for `input` makes it a free-form call.
    Call {
        name: String,
        namespace: Option<String>,
        input: Value,
    },
}

/// The name of each tool, with its namespace if it has one.
pub type OfferedTools = Vec<(String, Option<String>)>;

/// Returns the tools that a request offers, in the format of any of the four APIs.
pub fn offered(request: &Value) -> OfferedTools {
    fn gather(tools: &Value, namespace: Option<&str>, found: &mut OfferedTools) {
        for tool in tools.as_array().into_iter().flatten() {
            match ["tools", "functionDeclarations", "function_declarations"].iter().find_map(|key| tool.get(key)) {
                Some(inner) => gather(inner, tool["name"].as_str(), found),
                None => {
                    if let Some(name) = tool["name"].as_str().or(tool["function"]["name"].as_str()) {
                        found.push((name.into(), namespace.map(Into::into)));
                    }
                }
            }
        }
    }
    let mut found = OfferedTools::new();
    gather(&request["tools"], None, &mut found);
    for item in request["input"].as_array().into_iter().flatten() {
        gather(&item["tools"], None, &mut found);
    }
    found
}

/// Returns the reply that carries out `step` with the first suitable tool. A write or a report falls back to the shell.
pub fn content_for(step: Step, offered: &OfferedTools) -> ReplyContent {
    let find = |name: &str| offered.iter().find(|(known, _)| known == name).cloned();
    let call = |(name, input): (&str, Value)| {
        find(name).map(|(name, namespace)| ReplyContent::Call { name, namespace, input })
    };
    // Codex gives most of its models one JavaScript tool, `exec`, through which they call the other tools.
    let script = |name: &str, input: Value| ("exec", json!(format!("text(await tools.{name}({input}))")));
    let candidates = match &step {
        Step::Shell(line) => vec![
            ("Bash", json!({ "command": line })),
            ("bash", json!({ "command": line })),
            ("run_shell_command", json!({ "command": line })),
            ("exec_command", json!({ "cmd": line })),
            script("exec_command", json!({ "cmd": line })),
        ],
        Step::Write(path, content) => {
            let patch =
                json!(format!("*** Begin Patch\n*** Add File: {path}\n+{}\n*** End Patch\n", content.trim_end()));
            // opencode has tools with the same names as pi's and Copilot's, but with other parameters.
            let is_opencode = find("webfetch").is_some();
            vec![
                ("Write", json!({ "file_path": path, "content": content })),
                ("write_file", json!({ "file_path": path, "content": content })),
                ("write", json!({ if is_opencode { "filePath" } else { "path" }: path, "content": content })),
                ("create", json!({ "path": path, "file_text": content })),
                ("apply_patch", if is_opencode { json!({ "patchText": patch }) } else { patch.clone() }),
                script("apply_patch", patch),
            ]
        }
        Step::Report => {
            let report = json!({ "ending": "done", "summary": "by MCP" });
            let names =
                ["mcp__checkrein__report", "mcp_checkrein_report", "checkrein_report", "checkrein-report", "report"];
            names.map(|name| (name, report.clone())).into_iter().chain([script(names[0], report.clone())]).collect()
        }
        Step::Call(name, input) => {
            return ReplyContent::Call { name: name.clone(), namespace: None, input: input.clone() };
        }
        Step::Say(words) => return ReplyContent::Say(words.clone()),
        Step::Refuse(..)
        | Step::Stalled(_)
        | Step::FailInStream(_)
        | Step::Delayed(_)
        | Step::HangUp
        | Step::Cut(_)
        | Step::WithIterations(..) => unreachable!("the server deals with these"),
    };
    candidates.into_iter().find_map(call).unwrap_or_else(|| match step {
        Step::Write(path, content) => content_for(Step::Shell(format!("printf %s '{content}' > '{path}'")), offered),
        Step::Report => content_for(Step::shell("checkrein agent report done --summary 'by the shell'"), offered),
        _ => ReplyContent::Say(format!("None of these runs a command: {offered:?}")),
    })
}

/// Returns the JSON schema that the reply must match, if the request asks for structured output.
pub fn requested_schema(request: &Value) -> Option<&Value> {
    let pointers = [
        "/text/format/schema",
        "/output_config/format/schema",
        "/generationConfig/responseJsonSchema",
        "/generationConfig/responseSchema",
    ];
    pointers.iter().find_map(|pointer| request.pointer(pointer))
}

/// Returns a simple value that matches `schema`.
pub fn value_matching(schema: &Value) -> Value {
    match &*text(&schema["type"]).to_lowercase() {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        "object" => schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, property)| (name.clone(), value_matching(property)))
            .collect(),
        "array" => json!([]),
        "boolean" => json!(false),
        "integer" | "number" => json!(1),
        _ => json!("A title"),
    }
}
