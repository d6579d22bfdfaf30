//! Tests applying, undoing, editing and committing a change.

pub mod automatic;
pub mod branches;
pub mod concurrent_saves;
pub mod crashes;
pub mod edits;
pub mod operations;
pub mod properties;
pub mod undo;
pub mod working_tree;
