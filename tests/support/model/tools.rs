//! A step of the script, in terms of the tools that an agent has offered.

use super::Step;
use crate::support::{Value, json, text};

pub enum Act {
    Say(String),
    /// A string for `input` makes it one of Responses' free-form calls.
    Call {
        name: String,
        space: Option<String>,
        input: Value,
    },
}

/// Each tool's name, with its namespace if it is in one.
pub type Offered = Vec<(String, Option<String>)>;

pub fn offered(request: &Value) -> Offered {
    fn gather(tools: &Value, space: Option<&str>, found: &mut Offered) {
        for tool in tools.as_array().into_iter().flatten() {
            match ["tools", "functionDeclarations", "function_declarations"].iter().find_map(|key| tool.get(key)) {
                Some(inner) => gather(inner, tool["name"].as_str(), found),
                None => found.extend(
                    tool["name"]
                        .as_str()
                        .or(tool["function"]["name"].as_str())
                        .map(|name| (name.into(), space.map(Into::into))),
                ),
            }
        }
    }
    let mut found = Offered::new();
    [request]
        .into_iter()
        .chain(request["input"].as_array().into_iter().flatten())
        .for_each(|it| gather(&it["tools"], None, &mut found));
    found
}

pub fn act(step: Step, offered: &Offered) -> Act {
    let find = |name: &str| offered.iter().find(|(known, _)| known == name).cloned();
    let call = |(name, input): (&str, Value)| find(name).map(|(name, space)| Act::Call { name, space, input });
    // Codex gives most of its models one tool, from whose JavaScript they call the others.
    let script = |name: &str, input: Value| ("exec", json!(format!("text(await tools.{name}({input}))")));
    let ways = match &step {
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
            vec![
                ("Write", json!({ "file_path": path, "content": content })),
                ("write_file", json!({ "file_path": path, "content": content })),
                ("write", json!({ "filePath": path, "content": content })),
                ("apply_patch", if find("bash").is_some() { json!({ "patchText": patch }) } else { patch.clone() }),
                script("apply_patch", patch),
            ]
        }
        Step::Report => {
            let report = json!({ "ending": "done", "summary": "by MCP" });
            let names = ["mcp__checkrein__report", "mcp_checkrein_report", "checkrein_report", "report"];
            names.map(|name| (name, report.clone())).into_iter().chain([script(names[0], report.clone())]).collect()
        }
        Step::Call(name, input) => return Act::Call { name: name.clone(), space: None, input: input.clone() },
        Step::Say(words) => return Act::Say(words.clone()),
        Step::Refuse(..) | Step::Stalled(_) => unreachable!("the server deals with these"),
    };
    ways.into_iter().find_map(call).unwrap_or_else(|| match step {
        Step::Write(path, content) => act(Step::Shell(format!("printf %s '{content}' > '{path}'")), offered),
        Step::Report => act(Step::shell("checkrein agent report done --summary 'by the shell'"), offered),
        _ => Act::Say(format!("None of these runs a command: {offered:?}")),
    })
}

pub fn wanted_schema(request: &Value) -> Option<&Value> {
    let places = [
        "/text/format/schema",
        "/output_config/format/schema",
        "/generationConfig/responseJsonSchema",
        "/generationConfig/responseSchema",
    ];
    places.iter().find_map(|place| request.pointer(place))
}

pub fn fitting(schema: &Value) -> Value {
    match &*text(&schema["type"]).to_lowercase() {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        "object" => schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, it)| (name.clone(), fitting(it)))
            .collect(),
        "array" => json!([]),
        "boolean" => json!(false),
        "integer" | "number" => json!(1),
        _ => json!("A title"),
    }
}
