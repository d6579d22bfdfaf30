//! A role's decision on a host, and on the address that its name leads to.

pub mod address;
pub mod rule;

use std::net::IpAddr;

use crate::domain::role::{Decision, Role, Rule, Ruling};
use crate::error::{Error, Result};
use address::is_public;
use rule::{Destination, Host, HostRule};

pub struct HostPolicy {
    role: String,
    default: Ruling,
    /// Those that deny come first.
    rules: Vec<(Decision, Rule, HostRule)>,
}

impl HostPolicy {
    pub fn new(role: &Role) -> Result<Self> {
        let network = &role.network;
        let listed = network
            .deny
            .iter()
            .map(|rule| (Decision::Deny, rule))
            .chain(network.allow.iter().map(|rule| (Decision::Allow, rule)));
        let parse = |(decision, rule): (Decision, &Rule)| match HostRule::parse(&rule.text) {
            Ok(parsed) => Ok((decision, rule.clone(), parsed)),
            Err(why) => Err(Error::usage(format!("{}: {why}", rule.source))),
        };
        let default = Ruling::by_default(role, "network.default", network.default.unwrap_or(Decision::Deny));
        Ok(Self { role: role.name.clone(), default, rules: listed.map(parse).collect::<Result<_>>()? })
    }

    pub fn decide(&self, destination: &Destination) -> Ruling {
        self.by_rule(|rule| rule.matches(destination))
            .unwrap_or_else(|| Ruling { covers: destination.host.to_string(), ..self.default.clone() })
    }

    /// A name that is allowed may still lead somewhere that is not. Only a rule with addresses in it counts here.
    pub fn decide_address(&self, address: IpAddr, port: u16, is_own: bool) -> Ruling {
        let destination = Destination { host: Host::Address(address.to_canonical()), port };
        self.by_rule(|rule| rule.names_addresses() && rule.matches(&destination)).unwrap_or_else(|| Ruling {
            decision: if is_public(address) && !is_own { Decision::Allow } else { Decision::Deny },
            rule: "the rule against local and private addresses (every role)".into(),
            source: "built in".into(),
            covers: destination.host.to_string(),
            reason: Some(format!("{} is one, and network.allow does not name it", destination.host)),
            ..self.default.clone()
        })
    }

    fn by_rule(&self, applies: impl Fn(&HostRule) -> bool) -> Option<Ruling> {
        let (decision, rule, _) = self.rules.iter().find(|(.., parsed)| applies(parsed))?;
        Some(Ruling::by_rule(*decision, &format!("network.{decision}"), rule, &self.role))
    }
}
