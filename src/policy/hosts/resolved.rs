//! A name together with the private addresses that it resolves to, which the user approves as one.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use super::rule::Destination;

/// Its text, such as `mirror.example:443 at 10.1.2.3`, is both the subject of a gate and the key of the answer.
#[derive(Debug, Clone, PartialEq)]
pub struct ResolvedDestination {
    pub destination: Destination,
    pub addresses: BTreeSet<IpAddr>,
}

impl ResolvedDestination {
    /// Parses the text that `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (destination, addresses) = text.split_once(" at ")?;
        Some(Self {
            destination: Destination::parse(destination, 443).ok()?,
            addresses: addresses.split(", ").map(|address| address.parse().ok()).collect::<Option<_>>()?,
        })
    }
}

impl fmt::Display for ResolvedDestination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses: Vec<_> = self.addresses.iter().map(IpAddr::to_string).collect();
        write!(f, "{} at {}", self.destination, addresses.join(", "))
    }
}
