//! Code that every kind of TOML file shares: reading the file, parsing its values, and pointing to the line of an
//! error.

pub mod parse_errors;
pub mod schema;
pub mod source;
pub mod spanned;
pub mod validate;
pub mod values;
