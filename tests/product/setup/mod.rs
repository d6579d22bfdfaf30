//! Setting up a project and a host, and bad input on the way.

pub mod bad_input;
pub mod doctor;
pub mod init;
pub mod projects;
pub mod samples;
