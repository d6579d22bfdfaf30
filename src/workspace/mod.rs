//! A project's files on their way through a run: base, overlay, change, merge and apply.
//!
//! All that a sandbox wrote is hostile here. No link is followed, and no FIFO or device is opened.

pub mod apply;
pub mod base;
pub mod carry;
pub mod collect;
mod copy;
pub mod diff;
pub mod export;
pub mod git;
pub mod history;
pub mod home;
mod ignores;
mod layer;
pub mod loosen;
mod manifest;
mod mask;
pub mod merge;
pub mod overlay;
pub mod part;
pub mod patch;
pub mod project;
pub mod remove;
mod rewind;
pub mod shared;
pub mod sorter;
mod survey;
pub mod tree;
