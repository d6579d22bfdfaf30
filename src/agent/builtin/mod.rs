//! checkrein's own agent: a small loop that plans, acts through typed tools, and checks. It has no shell.

mod chat;
mod files;
mod formats;
mod tools;

use super::protocol::AgentRequest;
use super::{check, send_for_text};
use crate::domain::model::Api;
use crate::domain::run::{AgentReport, Ending};
use crate::error::{Error, Result};
use chat::ModelChat;
use tools::BuiltinToolOutput;

const SYSTEM_PROMPT: &str = "You work on files only by calling tools. First plan, in a sentence or two. Then act: read before you \
    write, and make small changes. Then call `report`, which runs the checks and tells you if they fail.";
const NO_TOOL_CALL_PROMPT: &str = "You called no tool. Go on by calling one, or call `report` if you have finished.";
/// The agent gives up after this many turns in a row without a tool call.
const MAX_IDLE_TURNS: usize = 3;
/// After the checks have failed this many times, a report is sent without running them, and the verdict decides.
const MAX_FAILED_CHECKS: usize = 3;

/// Runs the agent until it reports, and returns the text to print. It always reports, unless the model cannot be
/// reached.
pub fn run(api: Api, model: &str) -> Result<String> {
    let max_turns = std::env::var("CHECKREIN_MOST_TURNS").unwrap_or_default();
    let max_turns: usize = max_turns
        .parse()
        .map_err(|_| Error::usage(format!("CHECKREIN_MOST_TURNS is \"{max_turns}\", and not a number")))?;
    let brief = send_for_text(&AgentRequest::Brief)?;
    let mut chat = ModelChat::new(api, model, SYSTEM_PROMPT, &brief)?;
    let mut idle_turns = 0;
    let mut failed_checks = 0;
    for _ in 0..max_turns {
        let tools = tools::offered_tools()?;
        let calls = chat.next_calls(&tools)?;
        idle_turns = if calls.is_empty() { idle_turns + 1 } else { 0 };
        if idle_turns == MAX_IDLE_TURNS {
            return give_up(format!("the model called no tool in {idle_turns} turns in a row"));
        }
        let mut results = Vec::new();
        for call in calls {
            let result = match tools::run_call(&call, &tools) {
                Ok(BuiltinToolOutput::Text(text)) => Ok(text),
                Ok(BuiltinToolOutput::Report(agent_report)) => match check_and_report(agent_report, &mut failed_checks)
                {
                    Ok(confirmation) => return Ok(confirmation),
                    Err(error) => Err(error),
                },
                Err(error) => Err(error),
            };
            results.push((call, result.map_err(|error| error.one_line())));
        }
        if results.is_empty() {
            chat.add_user_message(NO_TOOL_CALL_PROMPT);
        } else {
            chat.add_results(results);
        }
    }
    give_up(format!("it has had its {max_turns} turns, by CHECKREIN_MOST_TURNS"))
}

/// Runs the checks if the report would lead to a verdict, and sends the report unless they fail.
fn check_and_report(agent_report: AgentReport, failed_checks: &mut usize) -> Result<String> {
    let runs_checks = agent_report.validation_error().is_none()
        && agent_report.ending.gets_verdict()
        && *failed_checks < MAX_FAILED_CHECKS;
    if runs_checks && let Err(error) = check::run_task_checks()?.into_result() {
        *failed_checks += 1;
        return Err(Error::refused(format!("Not reported. Fix this, or report gave-up:\n{}", error.message)));
    }
    send_for_text(&AgentRequest::Report(agent_report))
}

fn give_up(reason: String) -> Result<String> {
    send_for_text(&AgentRequest::Report(AgentReport {
        ending: Ending::GaveUp,
        summary: None,
        reason: Some(reason),
        next: None,
    }))
}
