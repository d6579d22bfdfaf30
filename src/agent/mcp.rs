//! An MCP server on standard input and output, which offers the `checkrein agent` commands as tools.

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::protocol::{AgentRequest, RunnerReply};
use super::{check, send_for_text};
use crate::config::file::values;
use crate::domain::forge::ForgeQuery;
use crate::domain::gate::PermissionRequest;
use crate::domain::run::Ending;
use crate::error::{Error, ErrorContext, Result};

struct AgentMcpServer;

#[derive(Deserialize)]
struct AskToolArguments {
    question: String,
}

#[derive(Deserialize)]
struct ProposeToolArguments {
    task: String,
}

#[derive(Deserialize)]
struct RequestToolArguments {
    command: Option<String>,
    write: Option<String>,
    host: Option<String>,
    port: Option<u16>,
    tool: Option<String>,
    read: Option<String>,
    reason: String,
}

#[derive(Deserialize)]
struct RememberToolArguments {
    text: String,
    expires: Option<String>,
}

#[derive(Deserialize)]
struct RecallToolArguments {
    words: String,
}

#[derive(Deserialize)]
struct ForgeToolArguments {
    number: Option<u64>,
    job: Option<u64>,
}

/// Serves MCP until the client disconnects.
pub fn serve() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("serve MCP")?;
    let served = runtime.block_on(async {
        AgentMcpServer.serve(rmcp::transport::stdio()).await.cannot("serve MCP")?.waiting().await.cannot("serve MCP")
    });
    // A blocking task may still be waiting for the user's answer, so the runtime must not wait for its tasks.
    runtime.shutdown_background();
    served.map(drop)
}

impl ServerHandler for AgentMcpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("checkrein", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tokio::task::spawn_blocking(tool_definitions).await.unwrap_or_default()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<CallToolResponse, ErrorData> {
        let called =
            tokio::task::spawn_blocking(move || run_tool(&request.name, request.arguments.unwrap_or_default().into()));
        let result = match called.await.map_err(|error| ErrorData::internal_error(error.to_string(), None))? {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(error.one_line())]),
        };
        Ok(result.into())
    }
}

/// Runs the tool `name`, and returns its text.
fn run_tool(name: &str, arguments: Value) -> Result<String> {
    let invalid = |error: serde_json::Error| Error::usage(format!("invalid arguments: {error}"));
    match name {
        "brief" => send_for_text(&AgentRequest::Brief),
        "report" => send_for_text(&AgentRequest::Report(serde_json::from_value(arguments).map_err(invalid)?)),
        "check" => check::run_task_checks()?.into_result(),
        "tool" => check::run_role_tool(serde_json::from_value(arguments).map_err(invalid)?)?.into_result(),
        "recall" => send_for_text(&AgentRequest::Recall(
            serde_json::from_value::<RecallToolArguments>(arguments).map_err(invalid)?.words,
        )),
        "remember" => {
            let RememberToolArguments { text, expires } = serde_json::from_value(arguments).map_err(invalid)?;
            send_for_text(&AgentRequest::Remember {
                text,
                lasts: expires.as_deref().map(values::nonzero_duration).transpose()?,
            })
        }
        "ask" => send_for_text(&AgentRequest::Ask(
            serde_json::from_value::<AskToolArguments>(arguments).map_err(invalid)?.question,
        )),
        "request" => {
            let RequestToolArguments { command, write, host, port, tool, read, reason } =
                serde_json::from_value(arguments).map_err(invalid)?;
            let permission = PermissionRequest::one_of(command, write, host, port, tool, read)
                .ok_or_else(|| Error::usage("give one of command, write, host, port, tool and read"))?;
            send_for_text(&AgentRequest::Permission { permission, reason })
        }
        "issue" | "pr" | "ci" => {
            let ForgeToolArguments { number, job } = serde_json::from_value(arguments).map_err(invalid)?;
            send_for_text(&AgentRequest::ReadForge(match name {
                "issue" => ForgeQuery::Issue(number.ok_or_else(|| Error::usage("give the issue's number"))?),
                "pr" => ForgeQuery::PullRequest(number),
                _ => job.map_or(ForgeQuery::FailedLogs(number), ForgeQuery::JobLog),
            }))
        }
        "act" => send_for_text(&AgentRequest::Act(serde_json::from_value(arguments).map_err(invalid)?)),
        "propose" => send_for_text(&AgentRequest::Propose {
            name: "proposed".into(),
            text: serde_json::from_value::<ProposeToolArguments>(arguments).map_err(invalid)?.task,
        }),
        _ => Err(Error::usage(format!("no tool \"{name}\""))
            .suggest(name, &tool_definitions().iter().map(|tool| &tool.name).collect::<Vec<_>>())),
    }
}

/// Returns the tools that every run has, and those that depend on what its role allows.
fn tool_definitions() -> Vec<Tool> {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let tool = |name: &'static str, description: &str, properties: Value, required: &[&str]| {
        let schema = [("type", "object".into()), ("properties", properties), ("required", required.into())];
        Tool::new(
            name,
            description.to_owned(),
            schema.into_iter().map(|(key, value)| (key.to_owned(), value)).collect::<serde_json::Map<_, _>>(),
        )
    };
    let report = json!({
        "ending": { "type": "string", "enum": Ending::REPORTABLE },
        "summary": text("What was done"),
        "reason": text("Why. Needed for every ending but done"),
        "next": text("What should happen next"),
    });
    let request = json!({
        "command": text("A program and its first words, such as: npm install"),
        "write": text("Files, as in a .gitignore"),
        "host": text("A host to reach"),
        "port": { "type": "integer", "description": "A port on the user's localhost" },
        "tool": text("The name of one of the user's tools"),
        "read": text("The absolute path of a file on the user's machine"),
        "reason": text("Why the task needs it"),
    });
    let mut tools = vec![
        tool(
            "brief",
            "Gives your task, its checks, your permissions and budget, and what earlier runs left.",
            json!({}),
            &[],
        ),
        tool(
            "report",
            "Says how your work ended. Call it before you finish; checkrein then verifies the result.",
            report,
            &["ending"],
        ),
        tool("check", "Runs the task's checks on the files as they are now.", json!({}), &[]),
        tool("ask", "Asks the user, and waits for the answer.", json!({ "question": text("In full") }), &["question"]),
        tool(
            "request",
            "Asks the user for one command, path, host, port or tool beyond your role, and waits.",
            request,
            &["reason"],
        ),
        tool(
            "remember",
            "Proposes a lasting fact about this project to the user, for later runs. It does not wait.",
            json!({ "text": text("One fact"), "expires": text("If it will not stay true: a duration such as 30d") }),
            &["text"],
        ),
        tool("recall", "Searches the project's accepted notes.", json!({ "words": text("Any of these") }), &["words"]),
    ];
    let Ok(RunnerReply::Capabilities {
        actions,
        propose,
        tools: role_tools,
        requestable_tools: spare_tools,
        can_read_forge,
    }) = super::send(&AgentRequest::Capabilities)
    else {
        return tools;
    };
    if can_read_forge {
        let integer = |description: &str| json!({ "type": "integer", "description": description });
        let number = integer("The pull request's number. Without it, that of this task's branch");
        let job = integer("The number of one job, to get its whole log instead");
        tools.extend([
            tool(
                "issue",
                "Gives an issue of this repository, with its comments.",
                json!({ "number": integer("Its number") }),
                &["number"],
            ),
            tool(
                "pr",
                "Gives a pull request of this repository, with its CI jobs and its unresolved comments.",
                json!({ "number": number }),
                &[],
            ),
            tool(
                "ci",
                "Gives the end of the log of each failed CI job of a pull request.",
                json!({ "number": number, "job": job }),
                &[],
            ),
        ]);
    }
    let args = json!({ "type": "object", "additionalProperties": { "type": "string" }, "description": "Each argument's value, by its name" });
    let requestable = spare_tools.iter().map(|description| format!("{description} (request it first)"));
    let listed: Vec<_> = role_tools.iter().map(|(name, tool)| tool.describe(name)).chain(requestable).collect();
    if !listed.is_empty() {
        let description = format!("Runs one of these in the sandbox:\n{}", listed.join("\n"));
        let properties = json!({ "name": text("The tool"), "args": args });
        tools.push(tool("tool", &description, properties, &["name"]));
    }
    if !actions.is_empty() {
        let description = format!(
            "Runs an action on the user's machine. Identical requests run it only once. The actions are:\n{}",
            actions.join("\n")
        );
        let properties = json!({ "name": text("The action"), "args": args, "request_id": text("Only to tell two identical requests apart") });
        tools.push(tool("act", &description, properties, &["name"]));
    }
    if !propose.is_empty() {
        let description = format!(
            "Proposes a task to the user, for one of these roles: {}. It does not wait for the answer.",
            propose.join(", ")
        );
        let properties = json!({ "task": text("TOML with id, goal and role. Optional: after, claims, [[check]] with run, and [[deliver]] with path") });
        tools.push(tool("propose", &description, properties, &["task"]));
    }
    tools
}
