//! The commands that set up and inspect a project, its roles and the host.

pub mod agents;
pub mod doctor;
pub mod generate;
pub mod init;
pub mod login;
pub mod role_text;
pub mod roles;
