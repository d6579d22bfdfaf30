//! A sandbox's access to the network: the proxy, its DNS server, the host's ports that it is granted, and its own ports that are
//! published.

mod authorizer;
mod direct;
pub mod published;

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedReceiver;

use self::authorizer::RoleAuthorizer;
use self::direct::DirectConnections;
use self::published::PublishedPorts;
use super::background::BackgroundRuntime;
use super::filter::Filter;
use super::local_sandbox::SandboxContext;
use crate::domain::event::Event;
use crate::domain::role::Decision;
use crate::domain::run::PublishedPort;
use crate::engine::evidence::event_writer::EventWriter;
use crate::error::{ErrorContext, Result};
use crate::gateway::Gateway;
use crate::os::thread::lock;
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
    pub background: BackgroundRuntime,
    pub sandbox_network: Arc<SandboxNetwork>,
    /// Limits the number of connections at once.
    connection_permits: Arc<Semaphore>,
    event_writer: EventWriter,
    /// The ports inside that lead out of the sandbox.
    forwarded_ports: Mutex<HashSet<u16>>,
    pub published: PublishedPorts,
}

impl NetworkServices {
    /// Starts the proxy and the DNS server.
    pub fn start(context: &SandboxContext<'_>, sandbox_network: SandboxNetwork, filter: Arc<Filter>) -> Result<Self> {
        let sandbox_network = Arc::new(sandbox_network);
        let direct_calls = filter.forward_direct_connections();
        let authorizer = RoleAuthorizer::new(context, sandbox_network.clone(), filter);
        let background = BackgroundRuntime::start().cannot("start the proxy")?;
        let connection_permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let network = Self {
            published: PublishedPorts::new(background.handle.clone(), connection_permits.clone()),
            background,
            sandbox_network,
            connection_permits,
            event_writer: context.event_writer.clone(),
            forwarded_ports: Mutex::default(),
        };

        let dialer = Dialer::new(context.fixed_addresses.clone(), &context.task.submitter.proxies);
        let proxy = Arc::new(Proxy { authorizer, dialer });
        let listener = network.listen(LOOPBACK[0], PROXY_PORT).cannot("start the proxy")?;
        network.background.handle.spawn(proxy.clone().serve(listener, network.connection_permits.clone()));
        network.serve_names(proxy, direct_calls).cannot("start the sandbox's DNS server")?;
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
        let event_writer = self.event_writer.clone();
        self.forward_port(port, move |client| {
            let connecting = connect_to_granted_port(&event_writer, port);
            async move { relay::relay_tcp(client, connecting.await?).await }
        })
    }

    /// Listens on `port` inside the sandbox, unless that is done already, and passes each client to `serve`.
    pub fn forward_port<Served: Future<Output = io::Result<()>> + Send + 'static>(
        &self,
        port: u16,
        serve: impl Fn(TcpStream) -> Served + Clone + Send + 'static,
    ) -> io::Result<()> {
        let mut forwarded = lock(&self.forwarded_ports);
        if forwarded.contains(&port) {
            return Ok(());
        }
        let mut listeners = vec![self.listen(LOOPBACK[0], port)?];
        // A host may have no IPv6.
        if let Ok(listener) = self.listen(LOOPBACK[1], port) {
            listeners.push(listener);
        }
        for listener in listeners {
            self.background.handle.spawn(relay::accept_loop(listener, self.connection_permits.clone(), serve.clone()));
        }
        forwarded.insert(port);
        Ok(())
    }

    /// Makes the sandbox's `port` reachable at `host_port` on the host's loopback. If that is 0, the kernel picks one.
    pub fn publish(&self, port: u16, host_port: u16) -> io::Result<PublishedPort> {
        let sandbox_network = self.sandbox_network.clone();
        self.published.publish(port, host_port, move |client| {
            let sandbox_network = sandbox_network.clone();
            async move { relay::relay_tcp(client, connect_inside(&sandbox_network, port).await?).await }
        })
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

/// Records a sandbox's connection to a granted `port` of this machine, and makes it.
pub fn connect_to_granted_port(
    event_writer: &EventWriter,
    port: u16,
) -> impl Future<Output = io::Result<TcpStream>> + use<> {
    let rule = format!("network.ports {port}");
    event_writer.record(Event::Connection { host: "localhost".into(), port, decision: Decision::Allow, rule });
    dial::connect_locally(&LOOPBACK, port)
}
