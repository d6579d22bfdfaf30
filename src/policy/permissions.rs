//! A role together with the developer's answers. The filter, the proxy, the verdict and `explain` all decide here.

use std::net::IpAddr;

use super::commands::CommandPolicy;
use super::commands::invocation::Invocation;
use super::commands::rule::{CommandRule, Doubt};
use super::files::patterns::{Patterns, specificity};
use super::files::{FilePolicy, is_about_deleting, pattern_flaw};
use super::hosts::HostPolicy;
use super::hosts::rule::{Destination, Host, HostRule};
use crate::domain::change::Touch;
use crate::domain::gate::{GateKind, GateStatus, PermissionRequest};
use crate::domain::path::RelPath;
use crate::domain::role::{Decision, Role, Rule, Ruling};
use crate::error::Result;

pub struct Permissions {
    pub commands: CommandPolicy,
    pub files: FilePolicy,
    hosts: HostPolicy,
    ports: Vec<u16>,
    /// Oldest first. The latest that applies counts.
    answers: Vec<(GateStatus, Option<Granted>)>,
}

/// An approved request, ready to be matched.
enum Granted {
    Command(CommandRule),
    Write(String, Patterns),
    Host(HostRule),
    Port(u16),
    /// Whoever serves the tools looks for the answer itself.
    Tool,
}

impl Permissions {
    pub fn new(role: &Role) -> Result<Self> {
        let (commands, files, hosts) = (CommandPolicy::new(role)?, FilePolicy::new(role)?, HostPolicy::new(role)?);
        Ok(Self { commands, files, hosts, ports: role.network.ports.clone(), answers: Vec::new() })
    }

    pub fn add(&mut self, answer: GateStatus) {
        if !self.answers.iter().any(|(known, _)| *known == answer) {
            let wish = Some(&answer)
                .filter(|it| it.kind == GateKind::Request && it.approved)
                .and_then(|it| PermissionRequest::parse(&it.covers));
            self.answers.push((answer, wish.and_then(|wish| Granted::of(&wish).ok())));
        }
    }

    pub fn standing(&self, kind: GateKind, covers: &str) -> Option<&GateStatus> {
        self.answers.iter().map(|(answer, _)| answer).rfind(|answer| answer.kind == kind && answer.covers == covers)
    }

    pub fn command(&self, invocation: &Invocation) -> Ruling {
        self.amend(GateKind::Command, self.commands.decide(invocation), |granted, ruling| match granted {
            // To have been granted `git` does not settle `git push`.
            Granted::Command(rule) => {
                invocation.readings().iter().any(|reading| rule.matches(reading, Doubt::Fails))
                    && CommandRule::parse(&ruling.covers)
                        .ok()
                        .is_none_or(|asking| ruling.by_default || rule.specificity() >= asking.specificity())
            }
            _ => false,
        })
    }

    pub fn file(&self, path: &RelPath, touch: Touch) -> Ruling {
        self.amend(GateKind::File, self.files.decide(path, touch), |granted, ruling| match granted {
            Granted::Write(text, pattern) => {
                pattern.find(path, false).is_some()
                    && (ruling.by_default
                        || is_about_deleting(ruling)
                        || specificity(text) >= specificity(&ruling.covers))
            }
            _ => false,
        })
    }

    /// Nobody is asked about an address that would be refused anyway.
    pub fn host(&self, destination: &Destination) -> Ruling {
        let ruling = self.hosts.decide(destination);
        if let Host::Address(address) = destination.host
            && (ruling.by_default || ruling.decision == Decision::Allow)
        {
            let by_address = self.address(address, destination.port, false);
            if by_address.decision == Decision::Deny || !by_address.by_default {
                return by_address;
            }
        }
        self.amend(
            GateKind::Network,
            ruling,
            |granted, _| matches!(granted, Granted::Host(rule) if rule.matches(destination)),
        )
    }

    /// `is_own` says that the address is one of this machine's, which makes it local whatever it looks like.
    pub fn address(&self, address: IpAddr, port: u16, is_own: bool) -> Ruling {
        let ruling = self.hosts.decide_address(address, port, is_own);
        if ruling.by_default && address.to_canonical().is_loopback() && self.ports().contains(&port) {
            return Ruling {
                decision: Decision::Allow,
                rule: format!("network.ports {port}"),
                by_default: false,
                reason: None,
                ..ruling
            };
        }
        let destination = Destination { host: Host::Address(address.to_canonical()), port };
        self.amend(
            GateKind::Network,
            ruling,
            |granted, _| matches!(granted, Granted::Host(rule) if rule.names_addresses() && rule.matches(&destination)),
        )
    }

    /// The host's loopback ports that are reachable inside.
    pub fn ports(&self) -> Vec<u16> {
        let granted = self
            .answers
            .iter()
            .filter_map(|(_, granted)| if let Some(Granted::Port(port)) = granted { Some(*port) } else { None });
        self.ports.iter().copied().chain(granted).collect()
    }

    /// What holds now for the thing that `wish` names, as far as one example of it can tell.
    pub fn on_wish(&self, wish: &PermissionRequest) -> Option<Ruling> {
        match wish {
            PermissionRequest::Command(words) => Some(self.command(&Invocation::of(shell_words::split(words).ok()?))),
            PermissionRequest::Write(pattern) => {
                Some(self.file(&RelPath::new(pattern.trim_matches('/')), Touch::Write))
            }
            PermissionRequest::Host(host) => Some(self.host(&HostRule::parse(host).ok()?.single()?)),
            PermissionRequest::Port(_) | PermissionRequest::Tool(_) => None,
        }
    }

    /// An answer settles what the role would ask. A granted request also lifts a default, and never a rule that denies.
    fn amend(&self, kind: GateKind, ruling: Ruling, grants: impl Fn(&Granted, &Ruling) -> bool) -> Ruling {
        let asks = ruling.decision == Decision::Ask;
        if !(asks || (ruling.decision == Decision::Deny && ruling.by_default)) {
            return ruling;
        }
        let found = self.answers.iter().rfind(|(answer, granted)| match granted {
            Some(granted) => grants(granted, &ruling),
            None => asks && answer.kind == kind && answer.covers == ruling.covers,
        });
        let Some((answer, _)) = found else { return ruling };
        Ruling {
            decision: if answer.approved { Decision::Allow } else { Decision::Deny },
            rule: format!("an answer {} to {}", if answer.always { "for always" } else { "for this run" }, ruling.rule),
            source: answer.source.clone(),
            reason: answer.explanation.clone(),
            by_default: false,
            by_answer: true,
            ..ruling
        }
    }
}

/// Why `wish` cannot be granted as it is written, if it cannot.
pub fn wish_flaw(wish: &PermissionRequest) -> Option<String> {
    Granted::of(wish).err()
}

impl Granted {
    fn of(wish: &PermissionRequest) -> std::result::Result<Self, String> {
        Ok(match wish {
            PermissionRequest::Command(text) => Self::Command(CommandRule::parse(text)?),
            PermissionRequest::Write(text) => {
                pattern_flaw(text).map_or(Ok(()), Err)?;
                let rule = Rule { text: text.clone(), source: "the request".into() };
                Self::Write(text.clone(), Patterns::new(&[rule]).map_err(|error| error.message)?)
            }
            PermissionRequest::Host(text) => match HostRule::parse(text)? {
                range if range.names_addresses() && range.single().is_none() => {
                    return Err("it is a whole range of addresses".into());
                }
                rule if rule
                    .single()
                    .is_some_and(|it| matches!(it.host, Host::Address(address) if address.is_loopback())) =>
                {
                    return Err("a server on the host itself is reached with --port".into());
                }
                rule => Self::Host(rule),
            },
            PermissionRequest::Tool(_) => Self::Tool,
            PermissionRequest::Port(0) => return Err("there is no port 0".into()),
            PermissionRequest::Port(port) => Self::Port(*port),
        })
    }
}
