//! Decides on a sandbox's connections and lookups by the role's network rules, asks the user where they say so, and
//! records each decision.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use crate::domain::event::Event;
use crate::domain::gate::{GateKind, GateRequest};
use crate::domain::role::{Decision, Ruling};
use crate::engine::approvals::denial::DenialNotice;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::approvals::pending;
use crate::engine::evidence::event_writer::EventWriter;
use crate::engine::runner::filter::Filter;
use crate::engine::runner::job::JobMessage;
use crate::engine::runner::local_sandbox::SandboxContext;
use crate::os::process::{ProcessInfo, write_best_effort};
use crate::policy::hosts::resolved::ResolvedDestination;
use crate::policy::hosts::rule::{CanonicalHost, Destination, HostRule};
use crate::proxy::dial;
use crate::proxy::names::LookupAuthorizer;
use crate::proxy::server::{Client, ConnectionAuthorizer};
use crate::sandbox::network::SandboxNetwork;

/// The most denied lookups that are recorded for one sandbox. A program can make them very quickly.
const MAX_DENIED_LOOKUPS: usize = 200;

#[derive(Clone)]
pub struct RoleAuthorizer {
    grants: SharedGrants,
    event_writer: EventWriter,
    sandbox_network: Arc<SandboxNetwork>,
    /// The channel for asking the user. It is `None` during the checks, when nobody is asked.
    gate_sender: Option<Sender<JobMessage>>,
    filter: Arc<Filter>,
    /// The hosts that the agent contacts for its own purposes, and that it works without.
    own_hosts: Vec<HostRule>,
    /// The names that `[network.resolve]` gives an address. No rule about addresses applies to them.
    fixed_hosts: HashSet<CanonicalHost>,
    /// The denial messages that each process has been sent, so that a process that retries is not told each time.
    reported_denials: Arc<Mutex<HashSet<(i32, String)>>>,
    denied_lookups: Arc<AtomicUsize>,
}

impl RoleAuthorizer {
    pub fn new(context: &SandboxContext<'_>, sandbox_network: Arc<SandboxNetwork>, filter: Arc<Filter>) -> Self {
        let own_hosts = match context.task.resolved_agent.definition() {
            Some(agent) => agent.own_hosts.iter().flat_map(|host| HostRule::parse(host)).collect(),
            None => Vec::new(),
        };
        Self {
            grants: context.grants.clone(),
            event_writer: context.event_writer.clone(),
            sandbox_network,
            gate_sender: context.may_ask.then(|| context.sender.clone()),
            filter,
            own_hosts,
            fixed_hosts: context.fixed_addresses.keys().cloned().collect(),
            reported_denials: Arc::default(),
            denied_lookups: Arc::default(),
        }
    }

    /// Carries out `ruling`, which may mean asking the user about `request`. Returns the rule that allowed the
    /// connection, or the message of its denial.
    async fn enforce(
        &self,
        destination: &Destination,
        ruling: &Ruling,
        request: GateRequest,
        client: Client,
    ) -> Result<String, String> {
        let reason = match (ruling.decision, &self.gate_sender) {
            (Decision::Allow, _) => return Ok(ruling.rule.clone()),
            (Decision::Deny, _) => None,
            (Decision::Ask, None) => Some("nobody is asked during the checks".into()),
            (Decision::Ask, Some(sender)) => match pending::ask(sender, request.clone()).await {
                answer if answer.approved => return Ok(format!("{}, approved", ruling.rule)),
                answer => Some(answer.explanation()),
            },
        };
        Err(self.deny(destination, &request, ruling, reason, client).await)
    }

    /// Sorts the addresses of a name into those that may be dialed, and the others with their rulings.
    fn rule_on_addresses(&self, destination: &Destination, addresses: Vec<IpAddr>) -> AddressRulings {
        let mut rulings = AddressRulings::default();
        for address in addresses {
            let is_own = dial::is_own_address(address);
            let ruling = self.grants.lock().permissions.resolved_address(destination, address, is_own);
            match ruling.decision {
                Decision::Allow => rulings.allowed.push(address),
                Decision::Ask => rulings.asked.push((address, ruling)),
                Decision::Deny => rulings.denied.push(ruling),
            }
        }
        rulings
    }

    /// Returns the request for a gate about a name that nobody has allowed yet.
    ///
    /// If the name is private, the user should be asked about it and its address at once. But a DNS query can carry data
    /// out, so this looks up only a name that the user's own files have. Any other gets a second gate for its address.
    async fn request_for_name(&self, destination: &Destination, ruling: &Ruling) -> GateRequest {
        let is_in = |text: &str| {
            let is_separator = |character: char| !character.is_ascii_alphanumeric() && !"-_.".contains(character);
            text.split(is_separator).any(|word| word.eq_ignore_ascii_case(&destination.host.to_string()))
        };
        // If the file cannot be read, the user is merely asked twice.
        let is_known = || {
            is_in(&self.sandbox_network.package_settings)
                || std::fs::read_to_string("/etc/hosts").is_ok_and(|text| is_in(&text))
        };
        if ruling.decision == Decision::Ask
            && self.gate_sender.is_some()
            && !self.fixed_hosts.contains(&destination.host)
            && is_known()
            && let Ok(addresses) = dial::resolve(destination).await
            && let Some((request, _)) = self.rule_on_addresses(destination, addresses).question(destination)
        {
            return request;
        }
        gate_request(destination, ruling)
    }

    /// Returns whether the agent itself is contacting one of its own hosts, as for updates or telemetry. The user is
    /// not asked about those, but is asked if a model's command wants the same host.
    async fn is_agents_own_request(&self, destination: &Destination, client: Client) -> bool {
        let sandbox_network = self.sandbox_network.clone();
        let filter = self.filter.clone();
        let is_from_agent =
            move || process_of(&sandbox_network, client).is_none_or(|process| filter.belongs_to_agent(&process));
        self.own_hosts.iter().any(|rule| rule.matches(destination))
            && tokio::task::spawn_blocking(is_from_agent).await.unwrap_or(true)
    }

    fn record(&self, destination: &Destination, decision: Decision, rule: String) {
        self.event_writer.record(Event::Connection {
            host: destination.host.to_string(),
            port: destination.port,
            decision,
            rule,
        });
    }

    /// Records a denial and returns its message. Most clients show only the status of a refused tunnel, so the message
    /// is also written to their standard error.
    async fn deny(
        &self,
        destination: &Destination,
        request: &GateRequest,
        ruling: &Ruling,
        reason: Option<String>,
        client: Client,
    ) -> String {
        let DenialNotice { denial, line } = DenialNotice::of(request, ruling, reason);
        self.record(destination, Decision::Deny, ruling.rule.clone());
        self.filter.record_denial(denial);
        let sandbox_network = self.sandbox_network.clone();
        let reported_denials = self.reported_denials.clone();
        let message = format!("{line}\n");
        let report = move || {
            let process = process_of(&sandbox_network, client)?;
            let is_new = reported_denials.lock().ok()?.insert((process.id.pid, message.clone()));
            let stream = process.standard_error()?;
            if is_new {
                write_best_effort(&stream, &message);
            }
            Some(())
        };
        let _ = tokio::task::spawn_blocking(report).await;
        line
    }
}

/// The addresses of one name, by what the rules say about each.
#[derive(Default)]
struct AddressRulings {
    allowed: Vec<IpAddr>,
    asked: Vec<(IpAddr, Ruling)>,
    denied: Vec<Ruling>,
}

impl AddressRulings {
    /// Returns what to ask the user, if no address is allowed and some could be.
    fn question(&self, destination: &Destination) -> Option<(GateRequest, Ruling)> {
        let (_, ruling) = self.asked.first().filter(|_| self.allowed.is_empty())?;
        let addresses = self.asked.iter().map(|(address, _)| *address).collect();
        let subject = ResolvedDestination { destination: destination.clone(), addresses }.to_string();
        let ruling = Ruling { covers: subject.clone(), ..ruling.clone() };
        Some((GateRequest::held_by(&ruling, GateKind::Network, subject), ruling))
    }
}

impl ConnectionAuthorizer for RoleAuthorizer {
    async fn authorize(&self, destination: &Destination, client: Client) -> Result<(), String> {
        let ruling = self.grants.lock().permissions.host(destination);
        if ruling.by_default && self.is_agents_own_request(destination, client).await {
            self.record(destination, Decision::Deny, "the agent's own_hosts".into());
            return Err("checkrein: the agent's connections to its own hosts are turned off".into());
        }
        let request = self.request_for_name(destination, &ruling).await;
        let rule = self.enforce(destination, &ruling, request, client).await?;
        self.record(destination, Decision::Allow, rule);
        Ok(())
    }

    async fn filter_addresses(
        &self,
        destination: &Destination,
        addresses: Vec<IpAddr>,
        client: Client,
    ) -> Result<Vec<IpAddr>, String> {
        let rulings = self.rule_on_addresses(destination, addresses);
        if let Some((request, ruling)) = rulings.question(destination) {
            self.enforce(destination, &ruling, request, client).await?;
            return Ok(rulings.asked.into_iter().map(|(address, _)| address).collect());
        }
        match rulings.denied.first() {
            Some(ruling) if rulings.allowed.is_empty() => {
                Err(self.deny(destination, &gate_request(destination, ruling), ruling, None, client).await)
            }
            _ => Ok(rulings.allowed),
        }
    }
}

impl LookupAuthorizer for RoleAuthorizer {
    fn may_reach(&self, name: &str) -> bool {
        match self.grants.lock().permissions.host_on_any_port(name) {
            Decision::Allow => true,
            Decision::Ask => self.gate_sender.is_some(),
            Decision::Deny => false,
        }
    }

    async fn report_denied_lookup(&self, name: &str, client_port: u16) {
        if self.denied_lookups.fetch_add(1, Ordering::Relaxed) < MAX_DENIED_LOOKUPS {
            // The message goes to the process's standard error, because a DNS reply has no room for it.
            let _ = self.authorize(&Destination::without_port(name), Client::Lookup(client_port)).await;
        }
    }
}

fn process_of(sandbox_network: &SandboxNetwork, client: Client) -> Option<ProcessInfo> {
    match client {
        Client::Proxied(port) => sandbox_network.proxy_client_at(port),
        Client::Lookup(port) => sandbox_network.dns_client_at(port),
        Client::Process(pid) => ProcessInfo::read(pid),
    }
}

fn gate_request(destination: &Destination, ruling: &Ruling) -> GateRequest {
    GateRequest::held_by(ruling, GateKind::Network, destination.to_string())
}
