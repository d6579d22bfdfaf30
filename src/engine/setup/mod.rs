//! Getting started: setting up a project, checking the host, and the demo.

pub mod demo;
pub mod doctor;
pub mod init;
