//! Tests of the HTTP proxy, with the test playing both the client and the server over loopback sockets.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr};

use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use super::*;
use crate::policy::hosts::rule::CanonicalHost;
use crate::proxy::dial::Dialer;
use crate::proxy::server::Client;
use crate::proxy::testing::{read_head, read_through, with_timeout};

/// Allows every host except `denied.test`.
struct DenyOneHost;

impl ConnectionAuthorizer for DenyOneHost {
    async fn authorize(&self, destination: &Destination, _: Client) -> Result<(), String> {
        if destination.host == CanonicalHost::Name("denied.test".into()) { Err("denied".into()) } else { Ok(()) }
    }

    async fn filter_addresses(
        &self,
        _: &Destination,
        addresses: Vec<IpAddr>,
        _: Client,
    ) -> Result<Vec<IpAddr>, String> {
        Ok(addresses)
    }
}

/// Sends `request` to a new proxy, and returns the client's socket and the server's listener. `PORT` in the request
/// stands for the server's port. The server is both `real.test` and the upstream proxy for other hosts.
async fn send(request: &str) -> (TcpStream, TcpListener) {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = server.local_addr().unwrap();
    let fixed = HashMap::from([(CanonicalHost::Name("real.test".into()), Ipv4Addr::LOCALHOST.into())]);
    let variables = BTreeMap::from([("http_proxy".to_owned(), format!("me:pw@{address}"))]);
    let proxy = Proxy { authorizer: DenyOneHost, dialer: Dialer::new(fixed, &variables) };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    tokio::spawn(async move { serve(&proxy, listener.accept().await.unwrap().0).await });
    write(&mut client, &request.replace("PORT", &address.port().to_string())).await;
    (client, server)
}

/// Like [`send`], but waits for the proxy to connect, and returns the client's socket and the server's.
async fn connect(request: &str) -> (TcpStream, TcpStream) {
    let (client, server) = send(request).await;
    (client, server.accept().await.unwrap().0)
}

async fn write(stream: &mut TcpStream, text: &str) {
    stream.write_all(text.as_bytes()).await.unwrap();
}

async fn read_to_end(stream: &mut TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[test]
fn the_url_alone_says_where_a_request_goes() {
    with_timeout(async {
        let (mut client, mut server) = connect(
            "GET http://good.test:x@Real.Test.:PORT?q HTTP/1.1\r\nHost: other.test\r\nx-ODD: b\r\n\
             Proxy-Connection: keep-alive\r\nProxy-Authorization: mine\r\n\r\n",
        )
        .await;
        let port = server.local_addr().unwrap().port();
        let expected = format!("GET /?q HTTP/1.1\r\nHost: Real.Test.:{port}\r\nx-ODD: b\r\nConnection: close\r\n\r\n");
        assert_eq!(read_head(&mut server).await, expected);
        write(&mut server, "HTTP/1.1 200 Fine\r\ncontent-LENGTH: 2\r\n\r\nok").await;
        let expected = "HTTP/1.1 200 Fine\r\ncontent-LENGTH: 2\r\nConnection: close\r\n\r\nok";
        assert_eq!(read_to_end(&mut client).await, expected);
    });
}

#[test]
fn a_malformed_or_denied_request_gets_an_error_status() {
    with_timeout(async {
        let long_head = format!("GET http://denied.test/ HTTP/1.1\r\nA: {}", "a".repeat(2 * MAX_HEAD_BYTES));
        for (head, status) in [
            ("GET / HTTP/1.1", "400"),
            ("GET https://denied.test/ HTTP/1.1", "400"),
            ("CONNECT denied.test:0 HTTP/1.1", "400"),
            ("CONNECT 0x7f.1:PORT HTTP/1.1", "400"),
            ("GET http://0x7f.1:PORT/ HTTP/1.1", "400"),
            ("\x16\x03", "400"),
            ("GET http://denied.test/ HTTP/1.1\r\nHost: real.test", "403 denied"),
            ("CONNECT denied.test:443 HTTP/1.1", "403 denied"),
            (&long_head, "431"),
        ] {
            let (mut client, _server) = send(&format!("{head}\r\n\r\n")).await;
            let response = read_to_end(&mut client).await;
            assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{head:.50}: {response}");
        }
    });
}

#[test]
fn a_second_request_on_a_connection_never_reaches_the_upstream_proxy() {
    with_timeout(async {
        // The address is reserved for documentation. It is never dialed, because the upstream proxy answers for it.
        let (mut client, mut upstream) = connect(
            "POST http://203.0.113.7/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n\
             GET http://denied.test/ HTTP/1.1\r\n\r\n",
        )
        .await;
        let head = read_head(&mut upstream).await;
        assert!(head.starts_with("POST http://203.0.113.7/a HTTP/1.1\r\n"), "{head}");
        assert!(head.contains("Proxy-Authorization: Basic bWU6cHc=\r\n"), "{head}");
        assert_eq!(read_through(&mut upstream, "0\r\n\r\n").await, "1\r\nx\r\n0\r\n\r\n");
        write(&mut upstream, "HTTP/1.1 204 No Content\r\nConnection: keep-alive\r\n\r\n").await;
        assert_eq!(read_to_end(&mut client).await, "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
        drop(client);
        assert_eq!(read_to_end(&mut upstream).await, "");
    });
}

#[test]
fn bodies_are_streamed_in_both_directions() {
    with_timeout(async {
        let (mut client, mut server) =
            connect("POST http://real.test:PORT/ HTTP/1.1\r\nContent-Length: 6\r\n\r\none").await;
        assert!(read_through(&mut server, "one").await.ends_with("\r\n\r\none"));
        write(&mut server, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n").await;
        assert!(read_through(&mut client, "first\r\n").await.ends_with("first\r\n"));
        write(&mut client, "two").await;
        assert_eq!(read_through(&mut server, "two").await, "two");
        write(&mut server, "4\r\nlast\r\n0\r\n\r\n").await;
        assert_eq!(read_to_end(&mut client).await, "4\r\nlast\r\n0\r\n\r\n");
    });
}

#[test]
fn an_upgraded_connection_becomes_a_tunnel() {
    with_timeout(async {
        let (mut client, mut server) =
            connect("GET http://real.test:PORT/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n").await;
        assert!(read_head(&mut server).await.contains("Upgrade: websocket\r\n"));
        let response = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nearly";
        write(&mut server, response).await;
        assert_eq!(read_through(&mut client, "early").await, response);
        write(&mut client, "ping").await;
        assert_eq!(read_through(&mut server, "ping").await, "ping");
        write(&mut server, "pong").await;
        drop(server);
        assert_eq!(read_to_end(&mut client).await, "pong");
    });
}

#[test]
fn a_tunnel_carries_the_bytes_that_arrived_with_its_request() {
    with_timeout(async {
        for version in ["HTTP/1.0", "HTTP/1.1"] {
            let (mut client, mut server) = connect(&format!("CONNECT real.test:PORT {version}\r\n\r\nearly")).await;
            assert_eq!(read_head(&mut client).await, format!("{version} 200 Connection established\r\n\r\n"));
            client.shutdown().await.unwrap();
            assert_eq!(read_to_end(&mut server).await, "early");
            write(&mut server, "late").await;
            drop(server);
            assert_eq!(read_to_end(&mut client).await, "late");
        }
    });
}

#[test]
fn a_client_that_stops_sending_is_reported_to_the_server_and_still_gets_the_response() {
    with_timeout(async {
        let (mut client, mut server) = connect("GET http://real.test:PORT/ HTTP/1.0\r\n\r\n").await;
        client.shutdown().await.unwrap();
        assert!(read_to_end(&mut server).await.starts_with("GET / HTTP/1.0\r\n"));
        write(&mut server, "HTTP/1.0 200 OK\r\n\r\nok").await;
        drop(server);
        assert!(read_to_end(&mut client).await.ends_with("\r\n\r\nok"));
    });
}

#[test]
fn a_server_may_respond_without_reading_the_whole_request() {
    with_timeout(async {
        let (client, mut server) =
            connect("POST http://real.test:PORT/ HTTP/1.1\r\nContent-Length: 20000000\r\n\r\n").await;
        let (mut from_proxy, mut to_proxy) = client.into_split();
        tokio::spawn(async move { to_proxy.write_all(&vec![0; 20_000_000]).await });
        read_head(&mut server).await;
        server.read_u8().await.unwrap();
        write(&mut server, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").await;
        drop(server);
        let mut response = String::new();
        from_proxy.read_to_string(&mut response).await.unwrap();
        assert!(response.starts_with("HTTP/1.1 413 "), "{response}");
    });
}
