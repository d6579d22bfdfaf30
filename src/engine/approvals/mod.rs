//! Approvals: the gates that hold a command, write, connection or request until the user answers, and the answers.

pub mod answer;
pub mod asker;
pub mod denial;
pub mod explain;
pub mod gates;
pub mod grants;
pub mod pending;
