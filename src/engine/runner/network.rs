//! A sandbox's access to the network: the proxy, the host's ports that it is granted, and its own ports that are
//! published.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::background::BackgroundRuntime;
use super::filter::Filter;
use super::job::{Job, JobMessage};
use crate::config::settings::Settings;
use crate::domain::event::Event;
use crate::domain::gate::{GateKind, GateRequest};
use crate::domain::role::{Decision, Ruling};
use crate::domain::run::PublishedPort;
use crate::engine::approvals::denial::DenialNotice;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::approvals::pending;
use crate::engine::evidence::event_writer::EventWriter;
use crate::error::{ErrorContext, Result};
use crate::gateway::Gateway;
use crate::os::process::write_best_effort;
use crate::policy::hosts::rule::{Destination, HostRule};
use crate::proxy::dial::{self, Dialer};
use crate::proxy::relay;
use crate::proxy::server::{ConnectionAuthorizer, Proxy};
use crate::sandbox::network::{GATEWAY_PORT, PROXY_PORT, SandboxNetwork};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The most connections at once. Each takes two of the runner's file descriptors, of which it may have only 1,024.
const MAX_CONNECTIONS: usize = 384;

/// The listeners that serve one sandbox. Dropping this closes all of them, and their connections.
pub struct NetworkServices {
    background: BackgroundRuntime,
    sandbox_network: Arc<SandboxNetwork>,
    /// Limits the number of connections at once.
    connection_permits: Arc<Semaphore>,
    event_writer: EventWriter,
    granted_ports: RefCell<HashSet<u16>>,
}

/// Decides on each connection through the proxy, by the role's network rules.
struct RoleAuthorizer {
    grants: SharedGrants,
    event_writer: EventWriter,
    sandbox_network: Arc<SandboxNetwork>,
    /// The channel for asking the user. It is `None` during the checks, when nobody is asked.
    gate_sender: Option<Sender<JobMessage>>,
    filter: Arc<Filter>,
    /// The hosts that the agent contacts for its own purposes, and that it works without.
    own_hosts: Vec<HostRule>,
    /// The denial messages that each process has been sent, so that a process that retries is not told each time.
    reported_denials: Arc<std::sync::Mutex<HashSet<(i32, String)>>>,
}

impl NetworkServices {
    /// Starts the proxy, and opens the host's ports that the role grants.
    pub fn start(
        job: &Job,
        settings: &Settings,
        sandbox_network: SandboxNetwork,
        grants: &SharedGrants,
        filter: Arc<Filter>,
        may_ask: bool,
    ) -> Result<Self> {
        let sandbox_network = Arc::new(sandbox_network);
        let event_writer = job.event_writer.clone();
        let own_hosts = match job.task.resolved_agent.definition() {
            Some(agent) => agent.own_hosts.iter().flat_map(|host| HostRule::parse(host)).collect(),
            None => Vec::new(),
        };
        let authorizer = RoleAuthorizer {
            grants: grants.clone(),
            event_writer: event_writer.clone(),
            sandbox_network: sandbox_network.clone(),
            gate_sender: may_ask.then(|| job.sender.clone()),
            filter,
            own_hosts,
            reported_denials: Arc::default(),
        };
        let background = BackgroundRuntime::start().cannot("start the proxy")?;
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let network = Self {
            background,
            sandbox_network,
            connection_permits: slots,
            event_writer,
            granted_ports: RefCell::default(),
        };

        let proxy = Proxy { authorizer, dialer: Dialer::new(settings.resolve.clone(), &job.task.submitter.proxies) };
        let listener = network.listen(LOOPBACK[0], PROXY_PORT).cannot("start the proxy")?;
        network.background.handle.spawn(proxy.serve(listener, network.connection_permits.clone()));
        let ports = grants.lock().permissions.ports();
        for port in ports {
            network.grant_port(port).cannot(format_args!("open the host's port {port} inside"))?;
        }
        Ok(network)
    }

    /// Starts serving the model gateway inside the sandbox.
    pub fn serve_gateway(&self, gateway: Arc<Gateway>) -> Result<()> {
        let listener = self.listen(LOOPBACK[0], GATEWAY_PORT).cannot("start the model gateway")?;
        self.background.handle.spawn(gateway.serve(listener, self.connection_permits.clone()));
        Ok(())
    }

    /// Makes the host's loopback `port` reachable inside, at the same number.
    pub fn grant_port(&self, port: u16) -> io::Result<()> {
        if self.granted_ports.borrow().contains(&port) {
            return Ok(());
        }
        let mut listeners = vec![self.listen(LOOPBACK[0], port)?];
        // A host may have no IPv6.
        if let Ok(listener) = self.listen(LOOPBACK[1], port) {
            listeners.push(listener);
        }
        for listener in listeners {
            let event_writer = self.event_writer.clone();
            self.background.handle.spawn(relay::accept_loop(
                listener,
                self.connection_permits.clone(),
                move |client| {
                    event_writer.record(Event::Connection {
                        host: "localhost".into(),
                        port,
                        decision: Decision::Allow,
                        rule: format!("network.ports {port}"),
                    });
                    async move { relay::relay_tcp(client, dial::connect_locally(&LOOPBACK, port).await?).await }
                },
            ));
        }
        self.granted_ports.borrow_mut().insert(port);
        Ok(())
    }

    /// Makes the sandbox's `port` reachable from the host. The kernel picks the host's port, so any number of runs can
    /// publish the same one.
    pub fn publish(&self, port: u16) -> io::Result<PublishedPort> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let host_port = listener.local_addr()?.port();
        let sandbox_network = self.sandbox_network.clone();
        let _entered = self.background.handle.enter();
        self.background.handle.spawn(relay::accept_loop(
            TcpListener::from_std(listener)?,
            self.connection_permits.clone(),
            move |client| {
                let sandbox_network = sandbox_network.clone();
                async move { relay::relay_tcp(client, connect_inside(&sandbox_network, port).await?).await }
            },
        ));
        Ok(PublishedPort { port, host_port })
    }

    /// Listens on a port inside the sandbox.
    fn listen(&self, address: IpAddr, port: u16) -> io::Result<TcpListener> {
        let address = SocketAddr::new(address, port);
        let _entered = self.background.handle.enter();
        let socket = self.sandbox_network.socket_for(address)?;
        socket.bind(address)?;
        socket.listen(1024)
    }
}

async fn connect_inside(sandbox_network: &SandboxNetwork, port: u16) -> io::Result<TcpStream> {
    let [ipv4, ipv6] = LOOPBACK.map(|address| SocketAddr::new(address, port));
    match sandbox_network.socket_for(ipv4)?.connect(ipv4).await {
        Err(_) => sandbox_network.socket_for(ipv6)?.connect(ipv6).await,
        connected => connected,
    }
}

impl ConnectionAuthorizer for RoleAuthorizer {
    async fn authorize(&self, destination: &Destination, client: u16) -> std::result::Result<(), String> {
        let ruling = self.grants.lock().permissions.host(destination);
        if ruling.by_default && self.is_agents_own_request(destination, client).await {
            self.record(destination, Decision::Deny, "the agent's own_hosts".into());
            return Err("checkrein: the agent's connections to its own hosts are turned off".into());
        }
        let decision = match (ruling.decision, &self.gate_sender) {
            (Decision::Allow, _) => Ok(ruling.rule.clone()),
            (Decision::Deny, _) => Err(None),
            (Decision::Ask, None) => Err(Some("nobody is asked during the checks".into())),
            (Decision::Ask, Some(sender)) => match pending::ask(sender, gate_request(destination, &ruling)).await {
                answer if answer.approved => Ok(format!("{}, approved", ruling.rule)),
                answer => Err(Some(answer.explanation())),
            },
        };
        match decision {
            Ok(rule) => self.record(destination, Decision::Allow, rule),
            Err(reason) => return Err(self.deny(destination, &ruling, reason, client).await),
        }
        Ok(())
    }

    async fn filter_addresses(
        &self,
        destination: &Destination,
        addresses: Vec<IpAddr>,
        client: u16,
    ) -> std::result::Result<Vec<IpAddr>, String> {
        let rule_on = |address| {
            (address, self.grants.lock().permissions.address(address, destination.port, dial::is_own_address(address)))
        };
        let (allowed, denied): (Vec<_>, Vec<_>) =
            addresses.into_iter().map(rule_on).partition(|(_, ruling)| ruling.decision == Decision::Allow);
        match denied.first() {
            Some((_, ruling)) if allowed.is_empty() => Err(self.deny(destination, ruling, None, client).await),
            _ => Ok(allowed.into_iter().map(|(address, _)| address).collect()),
        }
    }
}

impl RoleAuthorizer {
    /// Returns whether the agent itself is contacting one of its own hosts, as for updates or telemetry. The user is
    /// not asked about those, but is asked if a model's command wants the same host. `client` is the source port of the
    /// connection inside the sandbox.
    async fn is_agents_own_request(&self, destination: &Destination, client: u16) -> bool {
        let sandbox_network = self.sandbox_network.clone();
        let filter = self.filter.clone();
        let is_from_agent =
            move || sandbox_network.client_at(client).is_none_or(|process| filter.belongs_to_agent(&process));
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
    async fn deny(&self, destination: &Destination, ruling: &Ruling, reason: Option<String>, client: u16) -> String {
        let DenialNotice { denial, line } = DenialNotice::of(&gate_request(destination, ruling), ruling, reason);
        self.record(destination, Decision::Deny, ruling.rule.clone());
        self.filter.record_denial(denial);
        let sandbox_network = self.sandbox_network.clone();
        let reported_denials = self.reported_denials.clone();
        let message = format!("{line}\n");
        let report = move || {
            let process = sandbox_network.client_at(client)?;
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

fn gate_request(destination: &Destination, ruling: &Ruling) -> GateRequest {
    GateRequest::held_by(ruling, GateKind::Network, destination.to_string())
}
