//! Parses the destination of a connection and a role's network rules, and matches one against the other.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

/// The host and port that a task wants to connect to.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Destination {
    pub host: CanonicalHost,
    /// This is 0 for a name that was only looked up.
    pub port: u16,
}

/// A host name or an IP address, in canonical form. The same form is used to match rules and for the DNS lookup, so
/// that another spelling cannot get past a rule.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CanonicalHost {
    Name(String),
    Address(IpAddr),
}

/// One entry of a role's `network.allow` or `network.deny`, such as `*.example.com:443`.
#[derive(Debug, Clone, PartialEq)]
pub struct HostRule {
    hosts: HostPattern,
    /// The only port that the rule matches. `None` matches every port.
    port: Option<u16>,
}

/// The host part of a [`HostRule`].
#[derive(Debug, Clone, PartialEq)]
enum HostPattern {
    Any,
    Name(String),
    /// Any name below a domain. The string starts with a dot, as in `.example.com`.
    Subdomains(String),
    /// A range of IP addresses. A single address is a range of one.
    Range(IpNet),
}

impl CanonicalHost {
    /// Parses a host name or an IP address. `localhost` becomes 127.0.0.1.
    pub fn parse(text: &str) -> Result<Self, String> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..64).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // A name must not end in a number, because a resolver would read 2130706433 and 0x7f.1 as IP addresses.
        let is_number = |label: &str| label.bytes().all(|byte| byte.is_ascii_digit()) || label.starts_with("0x");
        if name == "localhost" {
            Ok(Self::Address(Ipv4Addr::LOCALHOST.into()))
        } else if name.len() <= 253 && name.split('.').all(is_label) && !name.rsplit('.').next().is_some_and(is_number)
        {
            Ok(Self::Name(name))
        } else {
            Err("it is neither a host's name, in ASCII, nor an address".into())
        }
    }
}

impl Destination {
    /// Returns the destination of a lookup. Only a rule that names no port matches it.
    pub fn without_port(name: &str) -> Self {
        Self { host: CanonicalHost::Name(name.into()), port: 0 }
    }

    /// Parses `host` or `host:port`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        let (host, port) = split_port(text)?;
        Ok(Self { host: CanonicalHost::parse(host)?, port: port.unwrap_or(default_port) })
    }
}

impl HostRule {
    /// Parses a rule, or returns the reason why it is not valid.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            return Err("it is a URL, and a rule names only the host".into());
        }
        if let Ok(range) = text.parse::<IpNet>() {
            return Ok(Self { hosts: HostPattern::Range(range), port: None });
        }
        let (host, port) = split_port(text)?;
        let hosts = match (host, host.strip_prefix("*.").map(CanonicalHost::parse)) {
            ("*", _) => HostPattern::Any,
            (_, Some(Ok(CanonicalHost::Name(parent)))) => HostPattern::Subdomains(format!(".{parent}")),
            _ if host.contains('*') => {
                return Err("a wildcard can only stand for all that is before a dot and a name".into());
            }
            _ => match CanonicalHost::parse(host)? {
                CanonicalHost::Name(name) => HostPattern::Name(name),
                CanonicalHost::Address(address) => HostPattern::Range(address.into()),
            },
        };
        Ok(Self { hosts, port })
    }

    pub fn matches(&self, destination: &Destination) -> bool {
        self.port.is_none_or(|port| port == destination.port)
            && match (&self.hosts, &destination.host) {
                (HostPattern::Any, _) => true,
                (HostPattern::Name(expected), CanonicalHost::Name(name)) => expected == name,
                (HostPattern::Subdomains(parent), CanonicalHost::Name(name)) => name.ends_with(parent),
                (HostPattern::Range(range), CanonicalHost::Address(address)) => range.contains(address),
                _ => false,
            }
    }

    /// Returns the only port that the rule matches, if it names one.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// Returns whether the rule is about IP addresses and not about names.
    pub fn names_addresses(&self) -> bool {
        matches!(self.hosts, HostPattern::Range(_))
    }

    /// Returns a destination that the rule matches, if the rule is about a single host. The port defaults to 443.
    pub fn single_destination(&self) -> Option<Destination> {
        let host = match &self.hosts {
            HostPattern::Name(name) => CanonicalHost::Name(name.clone()),
            HostPattern::Range(range) if range.prefix_len() == range.max_prefix_len() => {
                CanonicalHost::Address(range.addr())
            }
            _ => return None,
        };
        Some(Destination { host, port: self.port.unwrap_or(443) })
    }
}

/// Splits `host:port`. A bare IPv6 address has colons too, so it takes a port only if it is in brackets.
fn split_port(text: &str) -> Result<(&str, Option<u16>), String> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => match port.parse::<u16>() {
            Ok(number) if number > 0 && !port.starts_with('+') => Ok((host, Some(number))),
            _ => Err("its port is not a number from 1 to 65535".into()),
        },
        _ => Ok((text, None)),
    }
}

impl fmt::Display for CanonicalHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.port == 0 { self.host.fmt(f) } else { write!(f, "{}:{}", self.host, self.port) }
    }
}
