//! A sandbox's access to the network: the proxy, its DNS server, the host's ports that it is granted, and its own ports that are
//! published.

mod authorizer;
mod direct;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::AbortHandle;

use self::authorizer::RoleAuthorizer;
use self::direct::DirectConnections;
use super::background::BackgroundRuntime;
use super::filter::Filter;
use super::job::Job;
use crate::config::settings::Settings;
use crate::domain::event::Event;
use crate::domain::role::Decision;
use crate::domain::run::PublishedPort;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::evidence::event_writer::EventWriter;
use crate::error::{ErrorContext, Result};
use crate::gateway::Gateway;
use crate::proxy::dial::{self, Dialer};
use crate::proxy::names::{self, NameTable};
use crate::proxy::relay;
use crate::proxy::server::Proxy;
use crate::sandbox::network::{GATEWAY_PORT, PROXY_PORT, SandboxNetwork};
use crate::sandbox::syscalls::connect::ConnectCall;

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
    /// The task that accepts the host's connections for each published port of the sandbox.
    published_ports: RefCell<HashMap<u16, AbortHandle>>,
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
        let direct_calls = filter.forward_direct_connections();
        let authorizer = RoleAuthorizer::new(job, settings, sandbox_network.clone(), grants, filter, may_ask);
        let background = BackgroundRuntime::start().cannot("start the proxy")?;
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let network = Self {
            background,
            sandbox_network,
            connection_permits: slots,
            event_writer,
            granted_ports: RefCell::default(),
            published_ports: RefCell::default(),
        };

        let dialer = Dialer::new(settings.resolve.clone(), &job.task.submitter.proxies);
        let proxy = Arc::new(Proxy { authorizer, dialer });
        let listener = network.listen(LOOPBACK[0], PROXY_PORT).cannot("start the proxy")?;
        network.background.handle.spawn(proxy.clone().serve(listener, network.connection_permits.clone()));
        network.serve_names(proxy, direct_calls).cannot("start the sandbox's DNS server")?;
        let ports = grants.lock().permissions.ports();
        for port in ports {
            network.grant_port(port).cannot(format_args!("open the host's port {port} inside"))?;
        }
        Ok(network)
    }

    /// Starts the DNS server, and carries the connections to the addresses that it gives out.
    fn serve_names(&self, proxy: Arc<Proxy<RoleAuthorizer>>, calls: UnboundedReceiver<ConnectCall>) -> io::Result<()> {
        let runtime = &self.background.handle;
        let _entered = runtime.enter();
        let names = Arc::new(NameTable::default());
        runtime.spawn(names::serve(self.sandbox_network.dns_socket()?, names.clone(), proxy.authorizer.clone()));
        let direct = DirectConnections { proxy, names, sandbox_network: self.sandbox_network.clone() };
        runtime.spawn(direct.serve(calls, self.connection_permits.clone()));
        Ok(())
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

    /// Makes the sandbox's `port` reachable at `host_port` on the host's loopback. If that is 0, the kernel picks one.
    pub fn publish(&self, port: u16, host_port: u16) -> io::Result<PublishedPort> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, host_port))?;
        listener.set_nonblocking(true)?;
        let host_port = listener.local_addr()?.port();
        let sandbox_network = self.sandbox_network.clone();
        let _entered = self.background.handle.enter();
        let task = self.background.handle.spawn(relay::accept_loop(
            TcpListener::from_std(listener)?,
            self.connection_permits.clone(),
            move |client| {
                let sandbox_network = sandbox_network.clone();
                async move { relay::relay_tcp(client, connect_inside(&sandbox_network, port).await?).await }
            },
        ));
        self.published_ports.borrow_mut().insert(port, task.abort_handle());
        Ok(PublishedPort { port, host_port })
    }

    /// Stops accepting the host's connections for `port`. Returns false if it is not published.
    pub fn close_published(&self, port: u16) -> bool {
        self.published_ports.borrow_mut().remove(&port).inspect(AbortHandle::abort).is_some()
    }

    /// Listens on a port inside the sandbox.
    fn listen(&self, address: IpAddr, port: u16) -> io::Result<TcpListener> {
        let _entered = self.background.handle.enter();
        self.sandbox_network.listen(SocketAddr::new(address, port))
    }
}

/// Connects to `port` on the sandbox's own loopback.
pub async fn connect_inside(sandbox_network: &SandboxNetwork, port: u16) -> io::Result<TcpStream> {
    let [ipv4, ipv6] = LOOPBACK.map(|address| SocketAddr::new(address, port));
    match sandbox_network.socket_for(ipv4)?.connect(ipv4).await {
        Err(_) => sandbox_network.socket_for(ipv6)?.connect(ipv6).await,
        connected => connected,
    }
}
