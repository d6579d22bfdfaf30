//! Decides whether a role may connect to a host, and to the IP address that the host's name resolves to.

pub mod address;
pub mod resolved;
pub mod rule;

use std::net::IpAddr;

use crate::domain::role::{Decision, Role, Rule, Ruling};
use crate::error::{Error, Result};
use address::is_public;
use rule::{CanonicalHost, Destination, HostRule};

/// The source of the rules that direct mode adds.
const PROVIDER_SOURCE: &str = "direct mode";

/// A role's `[network]` rules, parsed for matching.
pub struct HostPolicy {
    /// The role's name, for messages.
    role: String,
    /// The ruling, which is a decision together with the rule that made it, for a host that no rule matches.
    default: Ruling,
    /// Each rule's decision, written form and parsed form. The deny rules come first, so that they win.
    rules: Vec<(Decision, Rule, HostRule)>,
}

impl HostPolicy {
    pub fn new(role: &Role) -> Result<Self> {
        let network = &role.network;
        let mut rules = Vec::new();
        for (decision, list) in [(Decision::Deny, &network.deny), (Decision::Allow, &network.allow)] {
            for rule in list {
                let parsed =
                    HostRule::parse(&rule.text).map_err(|why| Error::usage(format!("{}: {why}", rule.source)))?;
                rules.push((decision, rule.clone(), parsed));
            }
        }
        let default = Ruling::by_default(role, "network.default", network.default.unwrap_or(Decision::Deny));
        Ok(Self { role: role.name.clone(), default, rules })
    }

    /// Allows a host of the agent's provider in direct mode. A rule of the role that denies it still wins.
    pub fn allow_provider(&mut self, host: &str) {
        // The host was validated when the task was added.
        if let Ok(parsed) = HostRule::parse(host) {
            self.rules.push((Decision::Allow, Rule { text: host.into(), source: PROVIDER_SOURCE.into() }, parsed));
        }
    }

    /// Decides on a destination as the task named it, before any DNS lookup.
    pub fn decide(&self, destination: &Destination) -> Ruling {
        self.first_matching_rule(|rule| rule.matches(destination))
            .unwrap_or_else(|| Ruling { covers: destination.host.to_string(), ..self.default.clone() })
    }

    /// Decides on the IP address that a name resolved to, because an allowed name can point to a private address.
    ///
    /// Only rules that name addresses apply here. Without such a rule, the address must be public and must not be one
    /// of this machine's own. `is_own` says whether it is one of those.
    pub fn decide_address(&self, address: IpAddr, port: u16, is_own: bool) -> Ruling {
        let destination = Destination { host: CanonicalHost::Address(address.to_canonical()), port };
        self.first_matching_rule(|rule| rule.names_addresses() && rule.matches(&destination)).unwrap_or_else(|| {
            Ruling {
                decision: if is_public(address) && !is_own { Decision::Allow } else { Decision::Deny },
                rule: "the rule against local and private addresses (every role)".into(),
                source: "built in".into(),
                covers: destination.host.to_string(),
                reason: Some(format!("{} is such an address, and network.allow does not name it", destination.host)),
                ..self.default.clone()
            }
        })
    }

    /// Returns whether the role denies every host that no rule allows, without asking.
    pub fn denies_by_default(&self) -> bool {
        self.default.decision == Decision::Deny
    }

    pub fn allows_any(&self) -> bool {
        self.default.decision == Decision::Allow || self.rules.iter().any(|(decision, ..)| *decision == Decision::Allow)
    }

    /// Returns the ports that the rules name.
    pub fn named_ports(&self) -> impl Iterator<Item = u16> {
        self.rules.iter().filter_map(|(.., rule)| rule.port())
    }

    /// Returns the ruling of the first rule for which `applies` is true.
    fn first_matching_rule(&self, applies: impl Fn(&HostRule) -> bool) -> Option<Ruling> {
        let (decision, rule, _) = self.rules.iter().find(|(.., parsed)| applies(parsed))?;
        if rule.source == PROVIDER_SOURCE {
            return Some(Ruling::by_rule(*decision, "the provider's host", rule, PROVIDER_SOURCE));
        }
        Some(Ruling::by_rule(*decision, &format!("network.{decision}"), rule, &self.role))
    }
}
