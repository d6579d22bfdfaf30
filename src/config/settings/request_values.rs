//! Parses a provider's `headers` and `query`, whose values may refer to environment variables.

use std::collections::BTreeMap;

use hyper::header::{HeaderName, HeaderValue};

use crate::config::file::values;
use crate::error::{Error, Result};

/// The headers that describe the connection or the body, which only the gateway may set.
const RESERVED_HEADERS: [&str; 6] =
    ["host", "connection", "content-length", "content-encoding", "transfer-encoding", "accept-encoding"];

/// A text in which `${NAME}` stands for the value of a variable.
#[derive(Debug, Clone, PartialEq)]
pub struct ValueTemplate(Vec<TemplatePart>);

#[derive(Debug, Clone, PartialEq)]
enum TemplatePart {
    Text(String),
    Variable(String),
}

impl ValueTemplate {
    /// Parses `text`. An error never repeats it, because it may be a secret.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || Error::usage("a variable is not written correctly here").hint("write it as ${NAME}");
        // `$NAME` would otherwise be sent as it is, which nobody means.
        if text.split(' ').any(|word| word.strip_prefix('$').is_some_and(|name| values::variable_name(name).is_ok())) {
            return Err(invalid());
        }
        let mut pieces = text.split("${");
        let mut parts = vec![TemplatePart::Text(pieces.next().unwrap_or_default().into())];
        for piece in pieces {
            let (name, rest) = piece.split_once('}').ok_or_else(invalid)?;
            parts.push(TemplatePart::Variable(values::variable_name(name).map_err(|_| invalid())?));
            parts.push(TemplatePart::Text(rest.into()));
        }
        Ok(Self(parts))
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter_map(|part| if let TemplatePart::Variable(name) = part { Some(name.as_str()) } else { None })
    }

    /// Returns the text with each variable's value. The error is the name of a variable that has none.
    pub fn fill<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> std::result::Result<String, &str> {
        let mut filled = String::new();
        for part in &self.0 {
            match part {
                TemplatePart::Text(text) => filled += text,
                TemplatePart::Variable(name) => filled += value_of(name).ok_or(name.as_str())?.trim(),
            }
        }
        Ok(filled)
    }
}

pub fn header_name(name: &str) -> Result<String> {
    if HeaderName::try_from(name).is_err() {
        return Err(Error::usage("this cannot be the name of a header").hint("write a name such as \"api-key\""));
    }
    if RESERVED_HEADERS.contains(&name.to_lowercase().as_str()) {
        return Err(Error::usage(format!("checkrein sets the header {name} itself")).hint("remove it"));
    }
    Ok(name.into())
}

/// Parses a table of headers. The errors do not point into the file, because its line may hold a secret.
pub fn headers(table: &BTreeMap<String, String>) -> Result<BTreeMap<String, ValueTemplate>> {
    for (name, value) in table {
        header_name(name).map_err(|error| about("header", name, error))?;
        if HeaderValue::try_from(value.trim()).is_err() {
            return Err(about("header", name, Error::usage("its value has a control character").hint("remove that")));
        }
    }
    templates("header", table)
}

/// Parses the values of `table`. `noun` says what each entry is.
pub fn templates(noun: &str, table: &BTreeMap<String, String>) -> Result<BTreeMap<String, ValueTemplate>> {
    let parse = |name: &String, text: &String| ValueTemplate::parse(text).map_err(|error| about(noun, name, error));
    table.iter().map(|(name, text)| Ok((name.clone(), parse(name, text)?))).collect()
}

/// Splits lines of `Name: value`, as Claude Code takes its extra headers.
pub fn header_lines(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once(':')).map(|(name, value)| (name.trim(), value.trim()))
}

fn about(noun: &str, name: &str, error: Error) -> Error {
    Error { message: format!("the {noun} \"{name}\": {}", error.message), ..error }
}
