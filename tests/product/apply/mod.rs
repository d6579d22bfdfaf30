//! Tests applying, undoing, editing and committing a change.

pub mod automatic;
pub mod branches;
pub mod candidates;
pub mod concurrent_saves;
pub mod conflicts;
pub mod crashes;
pub mod edits;
pub mod landing;
pub mod merging;
pub mod operations;
pub mod properties;
pub mod undo;
pub mod working_tree;
