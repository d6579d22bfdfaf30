//! Tests the verdict on faked and on honest changes, with each real test runner.
//!
//! Every language has the same small project. It has the functions `total`, `discount` and `shipping`, and one test of
//! each. On a red base `discount` is wrong, and its test fails.

mod go;
mod harness;
mod javascript;
mod python;
mod rust;
