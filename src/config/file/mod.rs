//! What every TOML file shares: reading it, parsing its values, and pointing to the place of an error.

pub mod parse_errors;
pub mod schema;
pub mod source;
pub mod spanned;
pub mod validate;
pub mod values;
