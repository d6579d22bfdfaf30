//! `checkrein agent`: the commands that an agent calls from inside its sandbox.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::arguments::{AgentCommand, PermissionArguments};
use super::output;
use crate::agent;
use crate::agent::check::AgentCheckOutcome;
use crate::agent::protocol::{AgentRequest, NamedCall};
use crate::config::file::source::TomlSource;
use crate::config::file::values;
use crate::domain::action::ActionArguments;
use crate::domain::forge::ForgeQuery;
use crate::domain::gate::PermissionRequest;
use crate::domain::run::AgentReport;
use crate::domain::text;
use crate::error::{Error, ErrorKind, Result};

use serde_json::json;

/// Runs one subcommand. Most of them send a request to the run's runner, and print its reply.
pub fn run(command: AgentCommand) -> Result<ExitCode> {
    let request = match command {
        AgentCommand::Brief => AgentRequest::Brief,
        AgentCommand::Report { ending, summary, reason, next } => {
            AgentRequest::Report(AgentReport { ending, summary, reason, next })
        }
        AgentCommand::Ask { question } => AgentRequest::Ask(question.join(" ")),
        AgentCommand::Request {
            permission: PermissionArguments { command, write, host, port, tool, read },
            reason,
        } => {
            let expand_home = |path: PathBuf| match (path.strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => path,
            };
            let read = read
                .map(expand_home)
                .map(std::path::absolute)
                .transpose()
                .map_err(|error| Error::usage(format!("--read: {error}")))?;
            let read = read.map(|path| path.to_string_lossy().into_owned());
            let Some(permission) = PermissionRequest::one_of(command, write, host, port, tool, read) else {
                return Err(Error::usage(
                    "name the permission with --command, --write, --host, --port, --tool or --read",
                ));
            };
            AgentRequest::Permission { permission, reason }
        }
        AgentCommand::Propose { file } => {
            let source = TomlSource::read(if file == Path::new("-") { Path::new("/dev/stdin") } else { &file })?;
            AgentRequest::Propose { name: source.name().into(), text: source.text().into() }
        }
        AgentCommand::Act { name, request_id, arguments } => {
            return request_action(NamedCall { name, request_id, args: parse_named_arguments(&arguments)? });
        }
        AgentCommand::Messages { hook } => return print_messages(hook).map(|()| ExitCode::SUCCESS),
        AgentCommand::Check => return print_outcome(agent::check::run_task_checks()?),
        AgentCommand::Tool { name, arguments } => {
            let call = NamedCall { name, request_id: None, args: parse_named_arguments(&arguments)? };
            return print_outcome(agent::check::run_role_tool(call)?);
        }
        AgentCommand::Remember { expires, text } => AgentRequest::Remember {
            text: text.join(" "),
            lasts: expires.as_deref().map(values::nonzero_duration).transpose()?,
        },
        AgentCommand::Recall { words } => AgentRequest::Recall(words.join(" ")),
        AgentCommand::Issue { number } => AgentRequest::ReadForge(ForgeQuery::Issue(number)),
        AgentCommand::Pr { number } => AgentRequest::ReadForge(ForgeQuery::PullRequest(number)),
        AgentCommand::Ci { number, job } => {
            AgentRequest::ReadForge(job.map_or(ForgeQuery::FailedLogs(number), ForgeQuery::JobLog))
        }
        AgentCommand::Work { api, model } => {
            return print_reply(&agent::builtin::run(api, &model)?).map(|()| ExitCode::SUCCESS);
        }
        AgentCommand::Mcp => return agent::mcp::serve().map(|()| ExitCode::SUCCESS),
        // A hook can also keep the agent going by exiting with status 2. This one prints JSON instead, because Claude
        // Code treats that status as a broken hook when the message contains "No such file".
        AgentCommand::StopHook => {
            // A hook that fails must not trap the agent. The verdict does not depend on it.
            if let Ok(Some(reason)) = agent::stop::reason_to_continue() {
                output::json_line(&json!({ "decision": "block", "reason": reason }))?;
            }
            return Ok(ExitCode::SUCCESS);
        }
    };
    print_reply(&agent::send_for_text(&request)?).map(|()| ExitCode::SUCCESS)
}

/// Asks the runner to perform an action on the host, and prints the result.
fn request_action(call: NamedCall) -> Result<ExitCode> {
    match agent::send_for_text(&AgentRequest::Act(call)) {
        Ok(reply) => print_reply(&reply).map(|()| ExitCode::SUCCESS),
        // The message includes the action's output. Printed as an error, its line breaks would be escaped.
        Err(error) if error.kind == ErrorKind::Refused => {
            error.message.lines().for_each(output::notice);
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(error),
    }
}

/// Prints the messages that wait for the agent. With `hook`, they are printed as the result of a hook for that event.
fn print_messages(hook: Option<String>) -> Result<()> {
    let messages = agent::send_for_text(&AgentRequest::Messages)?;
    match hook {
        _ if messages.is_empty() => Ok(()),
        Some(event) => output::json_line(
            &json!({ "hookSpecificOutput": { "hookEventName": event, "additionalContext": messages } }),
        ),
        None => print_reply(&messages),
    }
}

fn print_reply(reply: &str) -> Result<()> {
    output::bytes(format!("{}\n", text::escape_invisible_multiline(reply)).as_bytes())
}

/// Prints the result of the checks or of a tool, and returns the matching exit code.
fn print_outcome(outcome: AgentCheckOutcome) -> Result<ExitCode> {
    print_reply(&outcome.summary)?;
    Ok(if outcome.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Parses arguments of the form `NAME=VALUE`.
fn parse_named_arguments(arguments: &[String]) -> Result<ActionArguments> {
    let mut args = ActionArguments::new();
    for argument in arguments {
        let Some((name, value)) = argument.split_once('=') else {
            return Err(Error::usage(format!("\"{argument}\" is not an argument")).hint("write NAME=VALUE"));
        };
        args.insert(name.into(), value.into());
    }
    if args.len() < arguments.len() {
        return Err(Error::usage("an argument is given twice").hint("give each name once"));
    }
    Ok(args)
}
