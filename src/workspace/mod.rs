//! Everything that handles a project's files during a run: the base, the overlay, the change, and its merge and apply.
//!
//! Three terms are used throughout. The *real tree* is the user's own project directory on the host. *Source* is the
//! files that git tracks or does not ignore, and only those normally become part of a change. *Scratch* is the rest,
//! such as build output.
//!
//! Whatever a sandbox wrote is untrusted here. No symlink is followed, and no FIFO or device is opened.

pub mod apply;
pub mod base;
pub mod blobs;
pub mod collect;
mod copy;
pub mod diff;
pub mod export;
pub mod git;
pub mod home;
mod ignores;
pub mod merge;
pub mod mirror;
pub mod overlay;
pub mod patch;
pub mod project;
pub mod remove;
pub mod selection;
pub mod sync;
pub mod toolchains;
pub mod tree;
