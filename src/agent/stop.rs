//! The stop hook, which sends a headless agent back to work once.

use super::check;
use super::protocol::{Reply, Request, Stop};
use crate::domain::text;
use crate::error::Result;

/// What to tell an agent that is about to stop, if anything.
pub fn objection() -> Result<Option<String>> {
    let Reply::Stopping(Some(Stop { owes_report, checks, mut remarks })) = super::send(&Request::Stopping)? else {
        return Ok(None);
    };
    let failed = checks.map(|checks| check::run_all(&checks)).filter(|checked| !checked.passed);
    remarks
        .extend(failed.map(|checked| format!("As the files are now, the run would be rejected:\n{}", checked.account)));
    remarks.push(match (owes_report, remarks.is_empty()) {
        (false, true) => return Ok(None),
        (false, false) => "Mend what you can. If your report no longer holds, report again.".into(),
        (true, _) => {
            "You have not reported. Finish what you can, and then run `checkrein agent report done --summary TEXT`, \
                      or no-change, blocked or gave-up with --reason TEXT."
                .into()
        }
    });
    let text =
        text::abridge(&format!("checkrein: {} You will not be sent back again.", remarks.join("\n\n")), 16 * 1024);
    super::send(&Request::SentBack(text.clone())).map(|_| Some(text))
}
