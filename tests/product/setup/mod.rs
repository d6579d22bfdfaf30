//! Tests setting up a project and a host, and the handling of bad input.

pub mod bad_input;
pub mod doctor;
pub mod forges;
pub mod init;
pub mod projects;
pub mod samples;
mod trial;
