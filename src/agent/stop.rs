//! The stop hook: a command that a headless agent runs when it is about to stop. If the work is unfinished, the hook
//! sends the agent back to it, but only once. It also delivers the messages that the agent has not been given.

use super::check;
use super::protocol::{AgentRequest, RunnerReply, StopHookPlan};
use crate::domain::text;
use crate::error::Result;

/// Returns the message for an agent that should keep working, or `None` if it may stop.
pub fn reason_to_continue() -> Result<Option<String>> {
    let messages = super::send_for_text(&AgentRequest::Messages)?;
    if !messages.is_empty() {
        return Ok(Some(messages));
    }
    let RunnerReply::Stopping(Some(StopHookPlan { owes_report, checks, mut remarks })) =
        super::send(&AgentRequest::Stopping)?
    else {
        return Ok(None);
    };
    if let Some(checks) = checks {
        let outcome = check::run_all(&checks);
        if !outcome.passed {
            remarks.push(format!("As the files are now, the run would be rejected:\n{}", outcome.summary));
        }
    }
    let instruction = if owes_report {
        "You have not reported. Finish what you can, and then run `checkrein agent report done --summary TEXT`, \
             or no-change, blocked or gave-up with --reason TEXT."
    } else if remarks.is_empty() {
        return Ok(None);
    } else {
        "Fix what you can. If your report is no longer true, report again."
    };
    remarks.push(instruction.into());
    let message = format!("checkrein: {} You will not be sent back again.", remarks.join("\n\n"));
    let message = text::abridge(&message, 16 * 1024);
    super::send(&AgentRequest::SentBack(message.clone()))?;
    Ok(Some(message))
}
