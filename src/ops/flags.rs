//! What in a change is worth a second look.

use crate::domain::change::Change;
use crate::domain::review::Flag;
use crate::error::{Attempt, Result};
use crate::policy::risks;
use crate::store::blobs::Blobs;
use crate::store::masking;
use crate::workspace::diff;

const MOST_FLAGS: usize = 200;

/// Those that hold an apply back come first.
pub fn of(change: &Change, blobs: &Blobs) -> Result<Vec<Flag>> {
    let mut flags = Vec::new();
    for file in &change.files {
        let (old, new) = diff::contents(file, blobs).cannot("read the change")?;
        flags.extend(risks::flags(file, &old, &new, &masking::masker()));
    }
    flags.sort_by_key(|flag| !flag.holds);
    flags.truncate(MOST_FLAGS);
    Ok(flags)
}
