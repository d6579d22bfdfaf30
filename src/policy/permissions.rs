//! Combines a role's rules with the answers that the user has given at gates.
//!
//! The seccomp filter, the proxy, the verdict and `checkrein explain` all get their decisions here, so they always
//! agree. Each decision is returned as a [`Ruling`], which also names the rule or the answer that made it.

use std::net::IpAddr;

use super::commands::CommandPolicy;
use super::commands::invocation::Invocation;
use super::commands::rule::{CommandRule, OnAmbiguity};
use super::files::patterns::{PatternList, specificity};
use super::files::{FilePolicy, is_about_deleting, pattern_error};
use super::hosts::HostPolicy;
use super::hosts::rule::{CanonicalHost, Destination, HostRule};
use crate::domain::change::FileOp;
use crate::domain::gate::{GateKind, PermissionRequest, RememberedAnswer};
use crate::domain::path::RelPath;
use crate::domain::role::{Decision, Role, Rule, Ruling};
use crate::error::Result;

/// What one run may do: its role's rules, as amended by the user's answers.
pub struct Permissions {
    pub commands: CommandPolicy,
    pub files: FilePolicy,
    hosts: HostPolicy,
    /// The host's loopback ports that the role opens.
    ports: Vec<u16>,
    /// The user's answers, oldest first. The latest answer that applies wins. An answer that approved an agent's
    /// request comes with that request in parsed form.
    answers: Vec<(RememberedAnswer, Option<GrantedRequest>)>,
}

/// An agent's request for a permission that the user approved, parsed for matching.
enum GrantedRequest {
    Command(CommandRule),
    /// A file pattern, as text and compiled.
    Write(String, PatternList),
    Host(HostRule),
    Port(u16),
    /// A tool needs no matching here. The code that runs tools looks up the answer with [`Permissions::latest_answer`].
    Tool,
}

impl Permissions {
    pub fn new(role: &Role) -> Result<Self> {
        Ok(Self {
            commands: CommandPolicy::new(role)?,
            files: FilePolicy::new(role)?,
            hosts: HostPolicy::new(role)?,
            ports: role.network.ports.clone(),
            answers: Vec::new(),
        })
    }

    /// Adds one of the user's answers, unless an identical answer is already there.
    pub fn add_answer(&mut self, answer: RememberedAnswer) {
        if self.answers.iter().any(|(known, _)| *known == answer) {
            return;
        }
        let mut granted = None;
        if answer.kind == GateKind::Request
            && answer.approved
            && let Some(request) = PermissionRequest::parse(&answer.covers)
        {
            granted = GrantedRequest::parse(&request).ok();
        }
        self.answers.push((answer, granted));
    }

    /// Returns the latest answer of this kind that was remembered under exactly the text `covers`, such as a rule or a
    /// request.
    pub fn latest_answer(&self, kind: GateKind, covers: &str) -> Option<&RememberedAnswer> {
        self.answers.iter().map(|(answer, _)| answer).rfind(|answer| answer.kind == kind && answer.covers == covers)
    }

    /// Decides whether the run may start a program.
    pub fn command(&self, invocation: &Invocation) -> Ruling {
        self.apply_answers(GateKind::Command, self.commands.decide(invocation), |granted, ruling| {
            let GrantedRequest::Command(rule) = granted else { return false };
            if !invocation.forms().iter().any(|form| rule.matches(form, OnAmbiguity::NoMatch)) {
                return false;
            }
            // A grant must be as specific as the rule that asks. A grant of `git` does not override a rule on `git
            // push`.
            match CommandRule::parse(&ruling.covers) {
                Ok(asking_rule) if !ruling.by_default => rule.specificity() >= asking_rule.specificity(),
                _ => true,
            }
        })
    }

    /// Decides whether the run may write or delete a path in the project.
    pub fn file(&self, path: &RelPath, operation: FileOp) -> Ruling {
        self.apply_answers(GateKind::File, self.files.decide(path, operation), |granted, ruling| match granted {
            GrantedRequest::Write(text, pattern) => {
                pattern.find(path, false).is_some()
                    && (ruling.by_default
                        || is_about_deleting(ruling)
                        || specificity(text) >= specificity(&ruling.covers))
            }
            _ => false,
        })
    }

    /// Decides whether the run may connect to a destination, before any DNS lookup.
    ///
    /// A destination that is an IP address is checked as an address first, so that the user is not asked about an
    /// address that would be denied anyway.
    pub fn host(&self, destination: &Destination) -> Ruling {
        let ruling = self.hosts.decide(destination);
        if let CanonicalHost::Address(address) = destination.host
            && (ruling.by_default || ruling.decision == Decision::Allow)
        {
            let by_address = self.address(address, destination.port, false);
            if by_address.decision == Decision::Deny || !by_address.by_default {
                return by_address;
            }
        }
        self.apply_answers(
            GateKind::Network,
            ruling,
            |granted, _| matches!(granted, GrantedRequest::Host(rule) if rule.matches(destination)),
        )
    }

    /// Decides whether the run may connect to an IP address. `is_own` says that the address is one of this machine's,
    /// which makes it local even if it looks public.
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
        let destination = Destination { host: CanonicalHost::Address(address.to_canonical()), port };
        self.apply_answers(
            GateKind::Network,
            ruling,
            |granted, _| matches!(granted, GrantedRequest::Host(rule) if rule.names_addresses() && rule.matches(&destination)),
        )
    }

    /// Returns the host's loopback ports that the sandbox can reach: those of the role, and those that the user
    /// granted.
    pub fn ports(&self) -> Vec<u16> {
        let mut ports = self.ports.clone();
        for (_, granted) in &self.answers {
            if let Some(GrantedRequest::Port(port)) = granted {
                ports.push(*port);
            }
        }
        ports
    }

    /// Returns the current ruling on what `request` asks for, by deciding on one example of it. Returns `None` if no
    /// example can be made, as for a port, a tool or a wildcard host.
    pub fn ruling_for_request(&self, request: &PermissionRequest) -> Option<Ruling> {
        match request {
            PermissionRequest::Command(words) => {
                Some(self.command(&Invocation::from_argv(shell_words::split(words).ok()?)))
            }
            PermissionRequest::Write(pattern) => {
                Some(self.file(&RelPath::new(pattern.trim_matches('/')), FileOp::Write))
            }
            PermissionRequest::Host(host) => Some(self.host(&HostRule::parse(host).ok()?.single_destination()?)),
            PermissionRequest::Port(_) | PermissionRequest::Tool(_) => None,
        }
    }

    /// Applies the user's answers to the role's `ruling`. `grants` says whether an approved request covers the command,
    /// write or connection that is being decided.
    ///
    /// An answer replaces a ruling of "ask". An approved request also overrides a default of "deny", but never a deny
    /// rule.
    fn apply_answers(
        &self,
        kind: GateKind,
        ruling: Ruling,
        grants: impl Fn(&GrantedRequest, &Ruling) -> bool,
    ) -> Ruling {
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

/// Returns the reason why `request` is not valid, or `None` if the user could approve it.
pub fn request_error(request: &PermissionRequest) -> Option<String> {
    GrantedRequest::parse(request).err()
}

impl GrantedRequest {
    fn parse(request: &PermissionRequest) -> std::result::Result<Self, String> {
        Ok(match request {
            PermissionRequest::Command(text) => Self::Command(CommandRule::parse(text)?),
            PermissionRequest::Write(text) => {
                if let Some(why) = pattern_error(text) {
                    return Err(why);
                }
                let rule = Rule { text: text.clone(), source: "the request".into() };
                Self::Write(text.clone(), PatternList::new(&[rule]).map_err(|error| error.message)?)
            }
            PermissionRequest::Host(text) => {
                let rule = HostRule::parse(text)?;
                match rule.single_destination() {
                    None if rule.names_addresses() => return Err("it is a whole range of addresses".into()),
                    Some(Destination { host: CanonicalHost::Address(address), .. }) if address.is_loopback() => {
                        return Err("a server on the host itself is reached with --port".into());
                    }
                    _ => Self::Host(rule),
                }
            }
            PermissionRequest::Tool(_) => Self::Tool,
            PermissionRequest::Port(0) => return Err("there is no port 0".into()),
            PermissionRequest::Port(port) => Self::Port(*port),
        })
    }
}
