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
use super::hosts::address::AddressKind;
use super::hosts::resolved::ResolvedDestination;
use super::hosts::rule::{CanonicalHost, Destination, HostRule};
use crate::domain::agent::direct::DirectAccess;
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
    /// request, or that is about a name and its addresses, comes with its subject in parsed form.
    answers: Vec<(RememberedAnswer, Option<GrantedRequest>)>,
}

/// What an answer is about, parsed for matching.
enum GrantedRequest {
    Command(CommandRule),
    /// A file pattern, as text and compiled.
    Write(String, PatternList),
    Host(HostRule),
    /// A name together with its private addresses.
    ResolvedHost(ResolvedDestination),
    Port(u16),
    /// A tool needs no matching here. The code that runs tools looks up the answer with [`Permissions::latest_answer`].
    Tool,
    Read,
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

    /// Lets an agent in direct mode reach its provider.
    pub fn allow_provider(&mut self, access: &DirectAccess) {
        for host in &access.hosts {
            self.hosts.allow_provider(host);
        }
        self.ports.extend(&access.ports);
    }

    /// Returns the user's answers, oldest first.
    pub fn answers(&self) -> impl Iterator<Item = &RememberedAnswer> {
        self.answers.iter().map(|(answer, _)| answer)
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
        if answer.kind == GateKind::Network {
            granted = ResolvedDestination::parse(&answer.covers).map(GrantedRequest::ResolvedHost);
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
        self.apply_answers(GateKind::Network, ruling, |granted, _| match granted {
            GrantedRequest::Host(rule) => rule.matches(destination),
            GrantedRequest::ResolvedHost(resolved) => resolved.destination == *destination,
            _ => false,
        })
    }

    /// Returns whether a rule, the default or an answer may allow some host without a gate.
    pub fn allows_any_host(&self) -> bool {
        let is_about_host = |(answer, granted): &(RememberedAnswer, _)| {
            answer.approved && (answer.kind == GateKind::Network || matches!(granted, Some(GrantedRequest::Host(_))))
        };
        self.hosts.allows_any() || self.answers.iter().any(is_about_host)
    }

    /// Returns the most permissive decision that a connection to the host `name` gets on any port.
    pub fn host_on_any_port(&self, name: &str) -> Decision {
        let granted_ports = self.answers.iter().filter_map(|(_, granted)| match granted.as_ref()? {
            GrantedRequest::Host(rule) => rule.port(),
            GrantedRequest::ResolvedHost(resolved) => Some(resolved.destination.port),
            _ => None,
        });
        let lookup = Destination::without_port(name);
        let ports = self.hosts.named_ports().chain(granted_ports).chain([lookup.port]);
        let decisions: Vec<_> = ports.map(|port| self.host(&Destination { port, ..lookup.clone() }).decision).collect();
        [Decision::Allow, Decision::Ask].into_iter().find(|wanted| decisions.contains(wanted)).unwrap_or(Decision::Deny)
    }

    /// Decides on one `address` of a destination whose name has not been denied.
    ///
    /// If no rule names the address, the user is asked about a private one, unless the role denies by default. An
    /// address of this machine is asked about only if the name is too, because a role that allows a name does not mean
    /// this machine by it.
    pub fn resolved_address(&self, destination: &Destination, address: IpAddr, is_own: bool) -> Ruling {
        let ruling = self.address(address, destination.port, is_own);
        let kind = AddressKind::of(address, is_own);
        let is_name = matches!(destination.host, CanonicalHost::Name(_));
        if ruling.decision != Decision::Deny || !ruling.by_default || !is_name || kind == AddressKind::Restricted {
            return ruling;
        }
        let for_name = self.host(destination);
        let is_name_asked = for_name.decision == Decision::Ask || for_name.by_answer;
        if !is_name_asked && (kind == AddressKind::ThisMachine || self.hosts.denies_by_default()) {
            return ruling;
        }
        // An answer about the name alone must not count here, so `covers` is one that no answer has.
        let question = Ruling { decision: Decision::Ask, covers: String::new(), reason: None, ..ruling };
        self.apply_answers(GateKind::Network, question, |granted, _| {
            matches!(granted, GrantedRequest::ResolvedHost(resolved)
                if resolved.destination == *destination && resolved.addresses.contains(&address))
        })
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
            PermissionRequest::Port(_) | PermissionRequest::Tool(_) | PermissionRequest::Read(_) => None,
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
            PermissionRequest::Read(path) if !path.starts_with('/') => return Err("give its absolute path".into()),
            PermissionRequest::Read(_) => Self::Read,
            PermissionRequest::Port(0) => return Err("there is no port 0".into()),
            PermissionRequest::Port(port) => Self::Port(*port),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::role::{NetworkRules, rules};

    fn permissions(default: Decision, allow: &[&str], deny: &[&str]) -> Permissions {
        let network =
            NetworkRules { default: Some(default), allow: rules(allow), deny: rules(deny), ..NetworkRules::default() };
        Permissions::new(&Role { network, ..Role::default() }).unwrap()
    }

    fn approve(permissions: &mut Permissions, covers: &str) {
        permissions.add_answer(RememberedAnswer {
            kind: GateKind::Network,
            covers: covers.into(),
            approved: true,
            always: false,
            explanation: None,
            source: String::new(),
        });
    }

    fn decide(permissions: &Permissions, destination: &str, address: &str) -> Decision {
        let destination = Destination::parse(destination, 443).unwrap();
        permissions.resolved_address(&destination, address.parse().unwrap(), false).decision
    }

    #[test]
    fn a_private_address_is_asked_about_and_a_link_local_one_must_be_named() {
        let asking = permissions(Decision::Ask, &["mirror.example"], &["10.9.0.0/16"]);
        assert_eq!(decide(&asking, "mirror.example", "10.1.2.3"), Decision::Ask);
        assert_eq!(decide(&asking, "mirror.example", "1.2.3.4"), Decision::Allow);
        for address in ["169.254.169.254", "fe80::1", "10.9.0.1", "127.0.0.1"] {
            assert_eq!(decide(&asking, "mirror.example", address), Decision::Deny, "{address}");
        }
        assert_eq!(decide(&asking, "other.example", "127.0.0.1"), Decision::Ask);
        assert_eq!(decide(&asking, "10.1.2.3", "10.1.2.3"), Decision::Deny);

        let strict = permissions(Decision::Deny, &["mirror.example", "169.254.0.7"], &[]);
        assert_eq!(decide(&strict, "mirror.example", "10.1.2.3"), Decision::Deny);
        assert_eq!(decide(&strict, "mirror.example", "169.254.0.7"), Decision::Allow);
    }

    #[test]
    fn an_approval_covers_only_its_name_port_and_addresses() {
        let mut permissions = permissions(Decision::Ask, &[], &[]);
        approve(&mut permissions, "other.example");
        approve(&mut permissions, "mirror.example:443 at 10.1.2.3, 169.254.169.254");
        assert_eq!(permissions.host_on_any_port("mirror.example"), Decision::Allow);
        assert_eq!(decide(&permissions, "mirror.example", "10.1.2.3"), Decision::Allow);
        assert_eq!(decide(&permissions, "mirror.example", "169.254.169.254"), Decision::Deny);
        for (destination, address) in
            [("mirror.example:22", "10.1.2.3"), ("mirror.example", "10.1.2.4"), ("other.example", "10.1.2.3")]
        {
            assert_eq!(decide(&permissions, destination, address), Decision::Ask, "{destination} {address}");
        }
    }

    #[test]
    fn a_name_exists_if_any_of_its_ports_is_allowed() {
        let permissions = permissions(Decision::Deny, &["db.example:5432"], &[]);
        assert_eq!(permissions.host_on_any_port("db.example"), Decision::Allow);
        assert_eq!(permissions.host_on_any_port("secret.db.example"), Decision::Deny);
    }
}
