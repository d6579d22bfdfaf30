//! Approvals: the gates that hold an operation until the user answers, and the answers.

pub mod answer;
pub mod denial;
pub mod explain;
pub mod gates;
pub mod grants;
pub mod pending;
