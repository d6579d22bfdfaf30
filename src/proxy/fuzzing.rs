//! The fuzz targets for what a sandbox sends to the DNS server and to the proxy.

use std::net::IpAddr;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::dial::Dialer;
use super::names::{self, NameTable};
use super::server::{Client, ConnectionAuthorizer, Proxy};
use super::socks;
use crate::fuzz::FuzzTarget;
use crate::policy::hosts::rule::Destination;

pub const DNS: FuzzTarget = FuzzTarget { name: "dns", seeds: dns_seeds, check: check_dns };

fn dns_seeds() -> Vec<Vec<u8>> {
    vec![b"\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01A\x07example\x00\x00\x01\x00\x01".into()]
}

/// A query gets no reply, or a well-formed one with the same id.
fn check_dns(input: &[u8], _: usize) {
    for is_allowed in [true, false] {
        let Some(answer) = names::answer(input, &NameTable::default(), |_| is_allowed) else { continue };
        assert_eq!(answer.packet[..2], input[..2]);
        let reply = simple_dns::Packet::parse(&answer.packet).unwrap();
        assert!(is_allowed || reply.answers.is_empty());
    }
}

pub const PROXY_REQUESTS: FuzzTarget =
    FuzzTarget { name: "proxy_requests", seeds: proxy_requests_seeds, check: check_proxy_requests };

fn proxy_requests_seeds() -> Vec<Vec<u8>> {
    let seeds: &[&[u8]] = &[
        b"CONNECT a.example:443 HTTP/1.1\r\nHost: a.example\r\n\r\n",
        b"CONNECT [2001:db8::1]:22 HTTP/1.0\r\n\r\nhello",
        b"POST http://me:word@192.0.2.1:8080/a?b#c HTTP/1.1\r\nContent-Length: 2\r\nUpgrade: x\r\n\r\nab",
        b"\x05\x01\x00\x05\x01\x00\x03\x09a.example\x01\xbb",
        b"\x05\x02\x02\x00\x05\x01\x00\x01\xc0\x00\x02\x01\x00\x50",
        b"\x05\x01\x00\x05\x01\x00\x04\x20\x01\x0d\xb8abcdefghijkl\x00\x50",
    ];
    seeds.iter().map(|seed| seed.to_vec()).collect()
}

/// A request gets at most one well-formed error response.
fn check_proxy_requests(input: &[u8], _: usize) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let proxy = Arc::new(Proxy { authorizer: DenyAll, dialer: Dialer::new(Default::default(), &Default::default()) });
    let mut response = Vec::new();
    runtime.block_on(async {
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        // The side that closes first must wait before its port is free again. A reset spares it that.
        client.set_zero_linger().unwrap();
        client.write_all(input).await.unwrap();
        client.shutdown().await.unwrap();
        let _ = proxy.serve_client(listener.accept().await.unwrap().0).await;
        let _ = client.read_to_end(&mut response).await;
    });
    if response.first() == Some(&socks::VERSION) {
        assert_ne!(response.get(3), Some(&0));
    } else if !response.is_empty() {
        let response = String::from_utf8(response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        let lines: Vec<_> = head.split('\n').collect();
        assert!(lines[0].starts_with("HTTP/1.1 4") || lines[0].starts_with("HTTP/1.0 4"), "{head}");
        assert!(
            lines[1..].iter().all(|line| line.starts_with("Content-") || line.starts_with("Connection:")),
            "{head}"
        );
        assert!(lines.len() <= 4 && body.lines().count() <= 1, "{response}");
    }
}

/// Denies everything, so that no name is ever resolved and no address is dialed.
struct DenyAll;

impl ConnectionAuthorizer for DenyAll {
    async fn authorize(&self, destination: &Destination, _: Client) -> Result<(), String> {
        assert!(
            Destination::parse(&destination.to_string(), 1)
                .is_ok_and(|read| read.to_string() == destination.to_string()),
            "{destination}"
        );
        Err(format!("refused {destination}"))
    }

    async fn filter_addresses(&self, _: &Destination, _: Vec<IpAddr>, _: Client) -> Result<Vec<IpAddr>, String> {
        unreachable!("the destination was denied")
    }
}
