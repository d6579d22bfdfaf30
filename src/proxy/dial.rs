//! Connects to a host that has been allowed. A name is resolved once, so the address that is dialed is the address that
//! was checked.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::net::sockopt;
use tokio::net::TcpStream;

use super::upstream::{UpstreamConfig, UpstreamProxy};
use crate::policy::hosts::rule::{CanonicalHost, Destination};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// How long one address is tried alone before the next address is tried in parallel.
const HEAD_START: Duration = Duration::from_millis(250);

/// A connection that has been silent for this long is probed, and is dead after three probes without an answer.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// How many of a name's addresses are tried.
const MAX_ADDRESSES: u32 = 16;

/// Opens outgoing TCP connections, directly or through the host's upstream proxy.
pub struct Dialer {
    /// The addresses that `[network.resolve]` sets for names. These are dialed directly, without DNS or address rules.
    fixed: HashMap<CanonicalHost, IpAddr>,
    upstreams: UpstreamConfig,
}

/// What a connection will carry, which decides how an upstream proxy is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DialPurpose {
    Tunnel,
    PlainHttp,
}

/// An open connection that leads to a destination.
pub struct DialedConnection {
    pub stream: TcpStream,
    /// The upstream proxy at the other end of `stream`, if there is one and the connection is for plain HTTP. The
    /// request must then have an absolute URL.
    pub upstream: Option<UpstreamProxy>,
}

/// Why no connection was opened. Each variant holds the message for the client.
pub enum DialError {
    Denied(String),
    Unreachable(String),
}

impl Dialer {
    pub fn new(fixed: HashMap<CanonicalHost, IpAddr>, proxy_variables: &BTreeMap<String, String>) -> Self {
        Self { fixed, upstreams: UpstreamConfig::from_variables(proxy_variables) }
    }

    /// Connects to `destination`. `filter` gets the resolved addresses, and returns the allowed ones or a denial.
    pub async fn dial<Filtered: Future<Output = Result<Vec<IpAddr>, String>>>(
        &self,
        destination: &Destination,
        purpose: DialPurpose,
        filter: impl FnOnce(Vec<IpAddr>) -> Filtered,
    ) -> Result<DialedConnection, DialError> {
        let unreachable =
            |error: io::Error| DialError::Unreachable(format!("checkrein: cannot reach {destination}: {error}"));
        let direct = |stream| DialedConnection { stream, upstream: None };
        if let Some(address) = self.fixed.get(&destination.host) {
            return connect(&[*address], destination.port).await.map(direct).map_err(unreachable);
        }
        let upstream = self.upstreams.proxy_for(destination, purpose).map_err(unreachable)?;
        let addresses = match resolve(destination).await {
            Ok(addresses) => filter(addresses).await.map_err(DialError::Denied)?,
            // Behind an upstream proxy, often only that proxy can resolve public names.
            Err(_) if upstream.is_some() => Vec::new(),
            Err(error) => return Err(unreachable(error)),
        };
        let connection = match upstream {
            Some(upstream) => upstream.connect(destination, purpose).await,
            None => connect(&addresses, destination.port).await.map(direct),
        };
        connection.map_err(unreachable)
    }
}

/// Returns the addresses of `destination`, asking the system's resolver if it is a name.
pub async fn resolve(destination: &Destination) -> io::Result<Vec<IpAddr>> {
    match &destination.host {
        CanonicalHost::Address(address) => Ok(vec![*address]),
        CanonicalHost::Name(name) => {
            Ok(tokio::net::lookup_host((name.as_str(), destination.port)).await?.map(|found| found.ip()).collect())
        }
    }
}

/// Connects to the first of the loopback `addresses` that accepts. They are tried in order, because loopback refuses a
/// connection at once.
pub async fn connect_locally(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let addresses: Vec<_> = addresses.iter().map(|address| SocketAddr::new(*address, port)).collect();
    TcpStream::connect(addresses.as_slice()).await
}

/// Connects to whichever of `addresses` accepts first. The attempts overlap, so a broken IPv6 route causes a short
/// delay instead of a timeout.
pub async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let attempt = |(address, index): (&IpAddr, u32)| {
        let address = SocketAddr::new(*address, port);
        async move {
            if index > 0 {
                tokio::time::sleep(HEAD_START * index).await;
            }
            tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await?
        }
    };
    let mut attempts: FuturesUnordered<_> = addresses.iter().zip(0..MAX_ADDRESSES).map(attempt).collect();
    let mut first_error = None;
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(stream) => return enable_keepalive(&stream).map(|()| stream),
            Err(error) => {
                first_error.get_or_insert(error);
            }
        }
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address")))
}

/// Makes the kernel notice when a connection has died in silence, as it does while a laptop sleeps.
fn enable_keepalive(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_tcp_keepidle(stream, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(stream, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepcnt(stream, 3)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}

/// Returns whether `address` belongs to this machine. Connecting a UDP socket only picks a route, and sends nothing.
pub fn is_own_address(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source =
        UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((address, 9)).and_then(|()| socket.local_addr()));
    source.is_ok_and(|source| source.ip() == address)
}
