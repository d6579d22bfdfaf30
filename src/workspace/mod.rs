//! A project's files on their way through a run: base, overlay, change, merge and apply.
//!
//! All that a sandbox wrote is hostile here. No link is followed, and no FIFO or device is opened.

pub mod apply;
pub mod base;
pub mod collect;
pub mod diff;
pub mod git;
mod ignores;
mod layer;
mod manifest;
pub mod merge;
pub mod overlay;
pub mod patch;
pub mod project;
pub mod remove;
pub mod shared;
mod survey;
pub mod tree;
