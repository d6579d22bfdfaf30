//! `checkrein claims`: lists what live runs have claimed, and the tasks that wait for those claims.

use jiff::Timestamp;

use crate::cli::{CommandContext, output};
use crate::domain::text;
use crate::error::Result;

pub fn claims(context: &CommandContext, json: bool) -> Result<()> {
    let mut claims = context.engine.claims()?;
    claims.retain(|claim| context.includes_project(&claim.project));
    if json {
        return output::json(&claims);
    }
    if claims.is_empty() {
        output::notice("No run holds a claim.");
        return Ok(());
    }
    let rows = claims.into_iter().map(|claim| {
        let lease_left = claim.expires_at.map(|until| text::elapsed(Timestamp::now(), until)).unwrap_or_default();
        [claim.resource, claim.run, lease_left, text::short_list(&claim.waiting)]
    });
    output::table([["CLAIM", "HELD BY", "LEASE", "WAITING"].map(String::from)].into_iter().chain(rows))
}
