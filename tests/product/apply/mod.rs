//! Tests applying, undoing, editing and committing a change.

pub mod automatic;
pub mod branches;
pub mod candidates;
pub mod concurrent_saves;
pub mod conflicts;
pub mod crashes;
pub mod edits;
pub mod history;
pub mod landing;
pub mod large;
pub mod merging;
pub mod operations;
pub mod properties;
pub mod shared_branches;
pub mod signing_and_hooks;
pub mod undo;
pub mod working_tree;
