//! checkrein as its users meet it: the real binary, kernel, PTY and SQLite. Only the agents are scripts.

#[macro_use]
mod support;

mod apply;
mod bad_input;
mod console;
mod endings;
mod gates;
mod kill;
mod layers;
mod queue;
mod recovery;
mod verdict;
mod walls;
mod workspace;
