use std::path::Path;
use std::process::ExitCode;

use super::arguments::{AgentCommand, WishArguments};
use super::output;
use crate::agent;
use crate::agent::check::AgentCheckOutcome;
use crate::agent::protocol::{AgentRequest, NamedCall};
use crate::config::file::source::TomlSource;
use crate::config::file::values;
use crate::domain::action::ActionArguments;
use crate::domain::gate::PermissionRequest;
use crate::domain::run::AgentReport;
use crate::domain::text;
use crate::error::{Error, ErrorKind, Result};

use serde_json::json;

pub fn run(command: AgentCommand) -> Result<ExitCode> {
    let print = |said: &str| output::bytes(format!("{}\n", text::visible_lines(said)).as_bytes());
    let tell = |checked: AgentCheckOutcome| print(&checked.summary).map(|()| ExitCode::from(u8::from(!checked.passed)));
    let request = match command {
        AgentCommand::Brief => AgentRequest::Brief,
        AgentCommand::Report { ending, summary, reason, next } => {
            AgentRequest::Report(AgentReport { ending, summary, reason, next })
        }
        AgentCommand::Ask { question } => AgentRequest::Ask(question.join(" ")),
        AgentCommand::Request { wish: WishArguments { command, write, host, port, tool }, reason } => {
            let wish = PermissionRequest::one_of(command, write, host, port, tool);
            AgentRequest::Permission {
                permission: wish
                    .ok_or_else(|| Error::usage("say what is wanted: --command, --write, --host, --port or --tool"))?,
                reason,
            }
        }
        AgentCommand::Propose { file } => {
            let source = TomlSource::read(if file == Path::new("-") { Path::new("/dev/stdin") } else { &file })?;
            AgentRequest::Propose { name: source.name().into(), text: source.text().into() }
        }
        AgentCommand::Act { name, request_id, arguments } => {
            let asked =
                agent::request_text(&AgentRequest::Act(NamedCall { name, request_id, args: named(&arguments)? }));
            // What it printed has lines of its own, which an error's one line would spell out.
            return match asked {
                Err(error) if error.kind == ErrorKind::Refused => {
                    error.message.lines().for_each(output::aside);
                    Ok(ExitCode::FAILURE)
                }
                asked => print(&asked?).map(|()| ExitCode::SUCCESS),
            };
        }
        AgentCommand::Check => return tell(agent::check::run_task_checks()?),
        AgentCommand::Tool { name, arguments } => {
            return tell(agent::check::run_role_tool(NamedCall { name, request_id: None, args: named(&arguments)? })?);
        }
        AgentCommand::Remember { expires, text } => AgentRequest::Remember {
            text: text.join(" "),
            lasts: expires.as_deref().map(values::nonzero_duration).transpose()?,
        },
        AgentCommand::Recall { words } => AgentRequest::Recall(words.join(" ")),
        AgentCommand::Work { api, model } => {
            return print(&agent::builtin::run(api, &model)?).map(|()| ExitCode::SUCCESS);
        }
        AgentCommand::Mcp => return agent::mcp::serve().map(|()| ExitCode::SUCCESS),
        // Exit status 2 is the other way to object, but Claude Code takes that for a broken hook if "No such file" is in it.
        AgentCommand::StopHook => {
            // A hook that fails must not trap the agent. The verdict does not depend on it.
            let objection = agent::stop::reason_to_continue().ok().flatten();
            objection
                .iter()
                .try_for_each(|reason| output::json_line(&json!({ "decision": "block", "reason": reason })))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    print(&agent::request_text(&request)?).map(|()| ExitCode::SUCCESS)
}

fn named(arguments: &[String]) -> Result<ActionArguments> {
    let unfit = |word: &String| Error::usage(format!("\"{word}\" is not an argument")).hint("write NAME=VALUE");
    let pair = |word: &String| {
        word.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or_else(|| unfit(word))
    };
    let args: ActionArguments = arguments.iter().map(pair).collect::<Result<_>>()?;
    if args.len() < arguments.len() {
        return Err(Error::usage("an argument is given twice").hint("give each name once"));
    }
    Ok(args)
}
