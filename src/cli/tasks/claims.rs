use jiff::Timestamp;

use crate::cli::{Here, output};
use crate::domain::text;
use crate::error::Result;

pub fn claims(here: &Here, json: bool) -> Result<()> {
    let mut claims = here.engine.claims()?;
    claims.retain(|claim| here.chosen.as_ref().is_none_or(|project| *project == claim.project));
    if json {
        return output::json(&claims);
    }
    if claims.is_empty() {
        output::aside("Nothing is claimed, since nothing runs.");
        return Ok(());
    }
    let rows = claims.into_iter().map(|claim| {
        let left = claim.expires_at.map(|until| text::elapsed(Timestamp::now(), until)).unwrap_or_default();
        [claim.resource, claim.run, left, text::some_of(&claim.waiting)]
    });
    output::table([["CLAIM", "HELD BY", "LEASE", "WAITING"].map(String::from)].into_iter().chain(rows))
}
