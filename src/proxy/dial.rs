//! Reaching a host that has been admitted: the address that is dialled is the one that was checked.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;

use super::server::Failure;
use super::upstream::{Upstream, Upstreams};
use crate::policy::hosts::rule::{Destination, Host};

const TIMEOUT: Duration = Duration::from_secs(30);

/// How long one address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Dialer {
    fixed: HashMap<Host, IpAddr>,
    upstreams: Upstreams,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Tunnel,
    PlainHttp,
}

pub struct Route {
    pub stream: TcpStream,
    /// Set when the other end is the host's own proxy, and a plain request must be put to it as one.
    pub through: Option<Upstream>,
}

impl Dialer {
    pub fn new(fixed: HashMap<Host, IpAddr>, proxy_variables: &BTreeMap<String, String>) -> Self {
        Self { fixed, upstreams: Upstreams::of(proxy_variables) }
    }

    pub async fn dial<Sifted: Future<Output = Result<Vec<IpAddr>, String>>>(
        &self,
        destination: &Destination,
        purpose: Purpose,
        sift: impl FnOnce(Vec<IpAddr>) -> Sifted,
    ) -> Result<Route, Failure> {
        let unreachable =
            |error: io::Error| Failure::Unreachable(format!("checkrein: cannot reach {destination}: {error}"));
        let direct = |stream| Route { stream, through: None };
        if let Some(address) = self.fixed.get(&destination.host) {
            return connect(&[*address], destination.port).await.map(direct).map_err(unreachable);
        }
        let upstream = self.upstreams.leading_to(destination, purpose).map_err(unreachable)?;
        let addresses = match look_up(destination).await {
            Ok(addresses) => sift(addresses).await.map_err(Failure::Refused)?,
            // Behind a proxy, outside names often resolve only there.
            Err(_) if upstream.is_some() => Vec::new(),
            Err(error) => return Err(unreachable(error)),
        };
        match upstream {
            Some(upstream) => upstream.route(destination, purpose).await,
            None => connect(&addresses, destination.port).await.map(direct),
        }
        .map_err(unreachable)
    }
}

pub async fn look_up(destination: &Destination) -> io::Result<Vec<IpAddr>> {
    match &destination.host {
        Host::Address(address) => Ok(vec![*address]),
        Host::Name(name) => {
            Ok(tokio::net::lookup_host((name.as_str(), destination.port)).await?.map(|found| found.ip()).collect())
        }
    }
}

/// Loopback refuses at once, so there the addresses are simply tried in turn.
pub async fn connect_locally(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    TcpStream::connect(&addresses.iter().map(|address| SocketAddr::new(*address, port)).collect::<Vec<_>>()[..]).await
}

/// The first of `addresses` to answer, so that a broken IPv6 route costs a moment and not a time-out.
pub async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let attempt = |(address, place): (&IpAddr, u32)| {
        let address = SocketAddr::new(*address, port);
        async move {
            if place > 0 {
                tokio::time::sleep(HEAD_START * place).await;
            }
            tokio::time::timeout(TIMEOUT, TcpStream::connect(address)).await?
        }
    };
    let mut attempts: FuturesUnordered<_> = addresses.iter().zip(0..16).map(attempt).collect();
    let mut first_error = None;
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(stream) => return Ok(stream),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("it has no address")))
}

/// Whether `address` is one of this machine's. Connecting a UDP socket only picks a route, and sends nothing.
pub fn is_own(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source =
        UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((address, 9)).and_then(|()| socket.local_addr()));
    source.is_ok_and(|source| source.ip() == address)
}
