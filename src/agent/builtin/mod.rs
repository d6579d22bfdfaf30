//! checkrein's own agent: a small loop that plans, acts through typed tools, and checks. It has no shell.

mod chat;
mod files;
mod tools;

use super::protocol::Request;
use super::{check, say};
use crate::domain::model::Api;
use crate::domain::run::{AgentReport, Ending};
use crate::error::{Error, Result};
use chat::{Call, Chat};
use tools::Done;

const METHOD: &str = "You work on files only by calling tools. First plan, in a sentence or two. Then act: read before you \
    write, and make small changes. Then call `report`, which runs the checks and tells you if they fail.";
const NO_CALL: &str = "You called no tool. Go on by calling one, or call `report` if you have finished.";
const MOST_IDLE_TURNS: usize = 3;
/// After so many, its report stands and the verdict decides.
const MOST_FAILED_CHECKS: usize = 3;

/// It always ends with a report, unless the model cannot be reached.
pub fn work(api: Api, model: &str) -> Result<String> {
    let most = std::env::var("CHECKREIN_MOST_TURNS").unwrap_or_default();
    let most: usize =
        most.parse().map_err(|_| Error::usage(format!("CHECKREIN_MOST_TURNS is \"{most}\", and not a number")))?;
    let (mut chat, mut idle, mut failed_checks) = (Chat::new(api, model, METHOD, &say(&Request::Brief)?)?, 0, 0);
    for _ in 0..most {
        let tools = tools::all()?;
        let calls = chat.next_calls(&tools)?;
        idle = if calls.is_empty() { idle + 1 } else { 0 };
        if idle == MOST_IDLE_TURNS {
            return give_up(format!("the model called no tool in {idle} turns in a row"));
        }
        let mut results = Vec::new();
        for call in calls {
            let result = match tools::call(&call, &tools) {
                Ok(Done::Text(text)) => Ok(text),
                Ok(Done::Report(statement)) => match report(statement, &mut failed_checks) {
                    Ok(said) => return Ok(said),
                    Err(error) => Err(error),
                },
                Err(error) => Err(error),
            };
            results.push((call, result.map_err(|error| error.one_line())));
        }
        tell(&mut chat, results);
    }
    give_up(format!("it has had its {most} turns, by CHECKREIN_MOST_TURNS"))
}

fn tell(chat: &mut Chat, results: Vec<(Call, std::result::Result<String, String>)>) {
    if results.is_empty() { chat.insist(NO_CALL) } else { chat.answer(results) }
}

fn report(statement: AgentReport, failed_checks: &mut usize) -> Result<String> {
    if statement.flaw().is_none() && statement.ending.gets_verdict() && *failed_checks < MOST_FAILED_CHECKS {
        let failed = |error: Error| {
            *failed_checks += 1;
            Error::refused(format!("Not reported. Mend this, or report gave-up:\n{}", error.message))
        };
        check::check()?.into_result().map_err(failed)?;
    }
    say(&Request::Report(statement))
}

fn give_up(reason: String) -> Result<String> {
    say(&Request::Report(AgentReport { ending: Ending::GaveUp, summary: None, reason: Some(reason), next: None }))
}
