use std::process::ExitCode;

use super::arguments::{AgentCommand, WishArguments};
use super::output;
use crate::agent;
use crate::domain::gate::Wish;
use crate::domain::run::Statement;
use crate::domain::text;
use crate::error::{Error, Result};
use crate::ipc::agent::Request;

use serde_json::json;

pub fn run(command: AgentCommand) -> Result<ExitCode> {
    let print = |said: &str| output::bytes(format!("{}\n", text::visible_lines(said)).as_bytes());
    let request = match command {
        AgentCommand::Brief => Request::Brief,
        AgentCommand::Report { ending, summary, reason, next } => {
            Request::Report(Statement { ending, summary, reason, next })
        }
        AgentCommand::Ask { question } => Request::Ask(question.join(" ")),
        AgentCommand::Request { wish: WishArguments { command, write, host, port }, reason } => {
            let wish = Wish::one_of(command, write, host, port);
            Request::Wish {
                wish: wish.ok_or_else(|| Error::usage("say what is wanted: --command, --write, --host or --port"))?,
                reason,
            }
        }
        AgentCommand::Check => {
            let checked = agent::check::check()?;
            return print(&checked.account).map(|()| ExitCode::from(u8::from(!checked.passed)));
        }
        AgentCommand::Mcp => return agent::mcp::serve().map(|()| ExitCode::SUCCESS),
        // Exit status 2 is the other way to object, but Claude Code takes that for a broken hook if "No such file" is in it.
        AgentCommand::StopHook => {
            let objection = agent::stop::objection().ok().flatten();
            objection
                .iter()
                .try_for_each(|reason| output::json_line(&json!({ "decision": "block", "reason": reason })))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    print(&agent::say(&request)?).map(|()| ExitCode::SUCCESS)
}
