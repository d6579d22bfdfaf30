//! A sandbox's doors to the network: the proxy, the host's ports that it is granted, and its own that are published.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::background::Background;
use super::filter::Filter;
use super::job::{Job, Signal};
use crate::config::settings::Settings;
use crate::domain::event::Event;
use crate::domain::gate::{GateKind, GateRequest};
use crate::domain::role::{Decision, Ruling};
use crate::domain::run::PublishedPort;
use crate::engine::approvals::denial::Refusal;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::approvals::pending;
use crate::engine::evidence::journal::Journal;
use crate::error::{ErrorContext, Result};
use crate::gateway::Gateway;
use crate::os::process::write_best_effort;
use crate::policy::hosts::rule::{Destination, HostRule};
use crate::proxy::dial::{self, Dialer};
use crate::proxy::relay;
use crate::proxy::server::{ConnectionAuthorizer, Proxy};
use crate::sandbox::network::{GATEWAY_PORT, PROXY_PORT, SandboxNetwork};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Each takes two of the runner's descriptors, of which it may have only 1,024.
const MOST_CONNECTIONS: usize = 384;

/// Dropping it closes every door.
pub struct Network {
    background: Background,
    inside: Arc<SandboxNetwork>,
    slots: Arc<Semaphore>,
    journal: Journal,
    granted: RefCell<HashSet<u16>>,
}

struct RoleJudge {
    grants: SharedGrants,
    journal: Journal,
    inside: Arc<SandboxNetwork>,
    /// Absent during the checks, where nobody is asked.
    gates: Option<Sender<Signal>>,
    filter: Arc<Filter>,
    /// What the agent calls for its own sake, and works without.
    own_hosts: Vec<HostRule>,
    /// The processes that have been told of a refusal, so that one which retries is not told each time.
    told: Arc<std::sync::Mutex<HashSet<(i32, String)>>>,
}

impl Network {
    pub fn start(
        job: &Job,
        settings: &Settings,
        inside: SandboxNetwork,
        grants: &SharedGrants,
        filter: Arc<Filter>,
        may_ask: bool,
    ) -> Result<Self> {
        let (inside, journal) = (Arc::new(inside), job.journal.clone());
        let gates = may_ask.then(|| job.post.clone());
        let judge = RoleJudge {
            grants: grants.clone(),
            journal: journal.clone(),
            inside: inside.clone(),
            gates,
            filter,
            own_hosts: job
                .task
                .resolved_agent
                .definition()
                .iter()
                .flat_map(|agent| &agent.own_hosts)
                .flat_map(|host| HostRule::parse(host))
                .collect(),
            told: Arc::default(),
        };
        let (background, slots) =
            (Background::start().cannot("start the proxy")?, Arc::new(Semaphore::new(MOST_CONNECTIONS)));
        let network = Self { background, inside, slots, journal, granted: RefCell::default() };

        let proxy =
            Proxy { authorizer: judge, dialer: Dialer::new(settings.resolve.clone(), &job.task.submitter.proxies) };
        let listener = network.listen(LOOPBACK[0], PROXY_PORT).cannot("start the proxy")?;
        network.background.runtime.spawn(proxy.serve(listener, network.slots.clone()));
        let ports = grants.lock().permissions.ports();
        ports
            .into_iter()
            .try_for_each(|port| network.grant_port(port).cannot(format_args!("open the host's port {port} inside")))?;
        Ok(network)
    }

    pub fn serve_gateway(&self, gateway: Arc<Gateway>) -> Result<()> {
        let listener = self.listen(LOOPBACK[0], GATEWAY_PORT).cannot("start the model gateway")?;
        self.background.runtime.spawn(gateway.serve(listener, self.slots.clone()));
        Ok(())
    }

    /// Makes the host's loopback `port` reachable inside, at the same number.
    pub fn grant_port(&self, port: u16) -> io::Result<()> {
        if self.granted.borrow().contains(&port) {
            return Ok(());
        }
        // A host may have no IPv6.
        for listener in [self.listen(LOOPBACK[0], port)?].into_iter().chain(self.listen(LOOPBACK[1], port).ok()) {
            let journal = self.journal.clone();
            self.background.runtime.spawn(relay::accept_loop(listener, self.slots.clone(), move |client| {
                journal.record(Event::Connection {
                    host: "localhost".into(),
                    port,
                    decision: Decision::Allow,
                    rule: format!("network.ports {port}"),
                });
                async move { relay::splice(client, dial::connect_locally(&LOOPBACK, port).await?).await }
            }));
        }
        self.granted.borrow_mut().insert(port);
        Ok(())
    }

    /// The kernel picks the host's port, so any number of runs can publish the same one.
    pub fn publish(&self, port: u16) -> io::Result<PublishedPort> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (host_port, inside, _entered) =
            (listener.local_addr()?.port(), self.inside.clone(), self.background.runtime.enter());
        self.background.runtime.spawn(relay::accept_loop(
            TcpListener::from_std(listener)?,
            self.slots.clone(),
            move |client| {
                let inside = inside.clone();
                async move { relay::splice(client, connect_inside(&inside, port).await?).await }
            },
        ));
        Ok(PublishedPort { port, host_port })
    }

    fn listen(&self, address: IpAddr, port: u16) -> io::Result<TcpListener> {
        let (address, _entered) = (SocketAddr::new(address, port), self.background.runtime.enter());
        let socket = self.inside.socket_for(address)?;
        socket.bind(address)?;
        socket.listen(1024)
    }
}

async fn connect_inside(inside: &SandboxNetwork, port: u16) -> io::Result<TcpStream> {
    let [first, second] = LOOPBACK.map(|address| SocketAddr::new(address, port));
    match inside.socket_for(first)?.connect(first).await {
        Err(_) => inside.socket_for(second)?.connect(second).await,
        connected => connected,
    }
}

impl ConnectionAuthorizer for RoleJudge {
    async fn authorize(&self, destination: &Destination, client: u16) -> std::result::Result<(), String> {
        let ruling = self.grants.lock().permissions.host(destination);
        if ruling.by_default && self.is_side_request(destination, client).await {
            self.record(destination, Decision::Deny, "the agent's own_hosts".into());
            return Err("checkrein: the agent's own side requests are turned off".into());
        }
        let admitted = match (ruling.decision, &self.gates) {
            (Decision::Allow, _) => Ok(ruling.rule.clone()),
            (Decision::Deny, _) => Err(None),
            (Decision::Ask, None) => Err(Some("nobody is asked during the checks".into())),
            (Decision::Ask, Some(gates)) => match pending::ask(gates, request(destination, &ruling)).await {
                answer if answer.approved => Ok(format!("{}, approved", ruling.rule)),
                answer => Err(Some(answer.explanation())),
            },
        };
        match admitted {
            Ok(rule) => self.record(destination, Decision::Allow, rule),
            Err(reason) => return Err(self.refuse(destination, &ruling, reason, client).await),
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
        let (allowed, refused): (Vec<_>, Vec<_>) =
            addresses.into_iter().map(rule_on).partition(|(_, it)| it.decision == Decision::Allow);
        match refused.first().filter(|_| allowed.is_empty()) {
            Some((_, ruling)) => Err(self.refuse(destination, ruling, None, client).await),
            None => Ok(allowed.into_iter().map(|(address, _)| address).collect()),
        }
    }
}

impl RoleJudge {
    /// The developer is not asked about an agent's updates and telemetry. A model's command may want the same host.
    async fn is_side_request(&self, destination: &Destination, client: u16) -> bool {
        let (inside, filter) = (self.inside.clone(), self.filter.clone());
        let is_agents = move || inside.client_at(client).is_none_or(|process| filter.is_agents(&process));
        self.own_hosts.iter().any(|rule| rule.matches(destination))
            && tokio::task::spawn_blocking(is_agents).await.unwrap_or(true)
    }

    fn record(&self, destination: &Destination, decision: Decision, rule: String) {
        self.journal.record(Event::Connection {
            host: destination.host.to_string(),
            port: destination.port,
            decision,
            rule,
        });
    }

    /// Most clients show nothing of a refused tunnel but its status, so the line goes to their standard error too.
    async fn refuse(&self, destination: &Destination, ruling: &Ruling, reason: Option<String>, client: u16) -> String {
        let Refusal { denial, line } = Refusal::of(&request(destination, ruling), ruling, reason);
        self.record(destination, Decision::Deny, ruling.rule.clone());
        self.journal.record(Event::Denial { denial });
        let (inside, told, said) = (self.inside.clone(), self.told.clone(), format!("{line}\n"));
        let say = move || {
            let process = inside.client_at(client)?;
            let is_news = told.lock().ok()?.insert((process.id.pid, said.clone()));
            process.standard_error().filter(|_| is_news).map(|stream| write_best_effort(&stream, &said))
        };
        let _ = tokio::task::spawn_blocking(say).await;
        line
    }
}

fn request(destination: &Destination, ruling: &Ruling) -> GateRequest {
    GateRequest::held_by(ruling, GateKind::Network, destination.to_string())
}
