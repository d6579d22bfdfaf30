//! A project's files on their way through a run: base, overlay, change, merge and apply.
//!
//! All that a sandbox wrote is hostile here. No link is followed, and no FIFO or device is opened.

pub mod apply;
pub mod base;
pub mod blobs;
pub mod carry;
pub mod collect;
mod copy;
pub mod diff;
pub mod export;
pub mod git;
pub mod home;
mod ignores;
pub mod merge;
pub mod overlay;
pub mod part;
pub mod patch;
pub mod project;
pub mod remove;
pub mod tree;
