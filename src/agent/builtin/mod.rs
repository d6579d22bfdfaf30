//! checkrein's own agent: a small loop that plans, acts through typed tools, and checks. It has no shell.

mod chat;
mod files;
mod tools;

use super::protocol::Request;
use super::{check, say};
use crate::domain::model::Api;
use crate::domain::run::{AgentReport, Ending};
use crate::error::{Error, Result};
use chat::Chat;
use tools::Done;

const METHOD: &str = "You work on files only by calling tools. First plan, in a sentence or two. Then act: read before you \
    write, and make small changes. Then call `report`, which runs the checks and tells you if they fail.";
const NO_CALL: &str = "You called no tool. Go on by calling one, or call `report` if you have finished.";
/// The agent gives up after this many turns in a row without a tool call.
const MOST_IDLE_TURNS: usize = 3;
/// After the checks have failed this many times, a report is sent without running them, and the verdict decides.
const MOST_FAILED_CHECKS: usize = 3;

/// Runs the agent until it reports, and returns the text to print. It always reports, unless the model cannot be
/// reached.
pub fn work(api: Api, model: &str) -> Result<String> {
    let max_turns = std::env::var("CHECKREIN_MOST_TURNS").unwrap_or_default();
    let max_turns: usize = max_turns
        .parse()
        .map_err(|_| Error::usage(format!("CHECKREIN_MOST_TURNS is \"{max_turns}\", and not a number")))?;
    let brief = say(&Request::Brief)?;
    let mut chat = Chat::new(api, model, METHOD, &brief)?;
    let mut idle_turns = 0;
    let mut failed_checks = 0;
    for _ in 0..max_turns {
        let tools = tools::all()?;
        let calls = chat.next_calls(&tools)?;
        idle_turns = if calls.is_empty() { idle_turns + 1 } else { 0 };
        if idle_turns == MOST_IDLE_TURNS {
            return give_up(format!("the model called no tool in {idle_turns} turns in a row"));
        }
        let mut results = Vec::new();
        for call in calls {
            let result = match tools::call(&call, &tools) {
                Ok(Done::Text(text)) => Ok(text),
                Ok(Done::Report(agent_report)) => match report(agent_report, &mut failed_checks) {
                    Ok(confirmation) => return Ok(confirmation),
                    Err(error) => Err(error),
                },
                Err(error) => Err(error),
            };
            results.push((call, result.map_err(|error| error.one_line())));
        }
        if results.is_empty() {
            chat.insist(NO_CALL);
        } else {
            chat.answer(results);
        }
    }
    give_up(format!("it has had its {max_turns} turns, by CHECKREIN_MOST_TURNS"))
}

/// Runs the checks if the report would lead to a verdict, and sends the report unless they fail.
fn report(agent_report: AgentReport, failed_checks: &mut usize) -> Result<String> {
    let runs_checks =
        agent_report.flaw().is_none() && agent_report.ending.gets_verdict() && *failed_checks < MOST_FAILED_CHECKS;
    if runs_checks && let Err(error) = check::check()?.into_result() {
        *failed_checks += 1;
        return Err(Error::refused(format!("Not reported. Fix this, or report gave-up:\n{}", error.message)));
    }
    say(&Request::Report(agent_report))
}

fn give_up(reason: String) -> Result<String> {
    say(&Request::Report(AgentReport { ending: Ending::GaveUp, summary: None, reason: Some(reason), next: None }))
}
