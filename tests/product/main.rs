//! checkrein as its users meet it: the real binary, kernel, PTY and SQLite. Only the agents are scripts.

#[macro_use]
#[path = "../support/mod.rs"]
pub mod support;

mod actions;
mod admission;
mod after;
mod agents;
mod alarms;
mod apply;
mod apply_crashes;
mod apply_properties;
mod audit;
mod bad_input;
mod branches;
mod brief;
mod budgets;
mod builtin;
mod console;
mod doctor;
mod edits;
mod endings;
mod evidence;
mod fallbacks;
mod files;
mod gates;
mod gateway;
mod init;
mod keys;
mod kill;
mod layers;
mod leases;
mod lessons;
mod limits;
mod network;
mod notes;
mod proposals;
mod queue;
mod recovery;
mod requests;
mod retention;
mod retry;
mod review;
mod role_tools;
mod roles;
mod rounds;
mod samples;
mod services;
mod sessions;
mod stats;
mod toy;
mod undo;
mod upgrade;
mod verdict;
mod walls;
mod watch;
mod workspace;
