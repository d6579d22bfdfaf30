//! Tests how a run ends, its verdict, and the runs that follow it.

pub mod endings;
pub mod retry;
pub mod review;
pub mod rounds;
pub mod verdict;
