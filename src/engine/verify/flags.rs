//! Finds the flags of a change: warnings about files that deserve a closer look in review.

use crate::domain::change::Change;
use crate::domain::review::ChangeFlag;
use crate::error::{ErrorContext, Result};
use crate::policy::risks;
use crate::secrets;
use crate::workspace::blobs::BlobStore;
use crate::workspace::diff;

const MAX_FLAGS: usize = 200;

/// Returns the change's flags. Those that block an automatic apply come first.
pub fn for_change(change: &Change, blobs: &BlobStore) -> Result<Vec<ChangeFlag>> {
    let mut flags = Vec::new();
    for file in &change.files {
        let (old, new) = diff::contents(file, blobs).cannot("read the change")?;
        flags.extend(risks::flags(file, &old, &new, &secrets::masker()));
    }
    flags.sort_by_key(|flag| !flag.blocks_auto_apply);
    flags.truncate(MAX_FLAGS);
    Ok(flags)
}
