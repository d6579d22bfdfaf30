//! Tests how a run ends, its verdict, and the runs that follow it.

pub mod again;
pub mod comparisons;
pub mod endings;
pub mod feature_lists;
pub mod hidden;
pub mod holds;
pub mod python;
pub mod reports;
pub mod retry;
pub mod review;
pub mod rounds;
pub mod verdict;
