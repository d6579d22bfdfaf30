//! The proxy server, which speaks both HTTP and SOCKS 5 on one port.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::dial::{DialError, DialPurpose, DialedConnection, Dialer};
use super::{http, relay, socks};
use crate::policy::hosts::rule::Destination;

/// How long a connection is still opened for a client that has stopped sending.
const HALF_CLOSE_GRACE: Duration = Duration::from_secs(2);

/// Identifies the process that wants a connection.
#[derive(Clone, Copy)]
pub enum Client {
    /// The process whose connection to the proxy comes from this TCP port.
    Proxied(u16),
    /// The process whose DNS query comes from this UDP port.
    Lookup(u16),
    /// The process with this pid on the host.
    Process(i32),
}

/// Decides where a sandbox may connect. Each method returns a denial as the message for the client.
pub trait ConnectionAuthorizer: Send + Sync + 'static {
    /// Allows or denies `destination`, which may mean waiting for the user. This is called before the name is resolved,
    /// because a DNS query can leak data too.
    fn authorize(&self, destination: &Destination, client: Client) -> impl Future<Output = Result<(), String>> + Send;

    /// Returns the `addresses` that may be dialed, or a denial if there are none.
    fn filter_addresses(
        &self,
        destination: &Destination,
        addresses: Vec<IpAddr>,
        client: Client,
    ) -> impl Future<Output = Result<Vec<IpAddr>, String>> + Send;
}

/// A proxy for one sandbox.
pub struct Proxy<A> {
    pub authorizer: A,
    pub dialer: Dialer,
}

impl<A: ConnectionAuthorizer> Proxy<A> {
    /// Serves the clients of `listener` forever. Each connection takes one of the `permits`.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, permits: Arc<Semaphore>) {
        relay::accept_loop(listener, permits, move |client| self.clone().serve_client(client)).await;
    }

    async fn serve_client(self: Arc<Self>, client: TcpStream) -> io::Result<()> {
        let mut first_byte = [0];
        client.peek(&mut first_byte).await?;
        if first_byte == [socks::VERSION] {
            socks::serve(&self, client).await
        } else {
            http::serve(&self, client).await
        }
    }

    /// Authorizes a connection to `destination`, and then opens it. The outer error means that the client disconnected
    /// while the user was being asked.
    pub(super) async fn open(
        &self,
        client: &TcpStream,
        destination: &Destination,
        purpose: DialPurpose,
    ) -> io::Result<Result<DialedConnection, DialError>> {
        let id = Client::Proxied(client.peer_addr()?.port());
        unless_disconnected(client, self.open_for(id, destination, purpose)).await
    }

    /// Authorizes a connection to `destination`, and then opens it.
    pub async fn open_for(
        &self,
        client: Client,
        destination: &Destination,
        purpose: DialPurpose,
    ) -> Result<DialedConnection, DialError> {
        self.authorizer.authorize(destination, client).await.map_err(DialError::Denied)?;
        let filter = |addresses| self.authorizer.filter_addresses(destination, addresses, client);
        self.dialer.dial(destination, purpose, filter).await
    }
}

/// Waits for `work`, and gives up with an error if `client` has disconnected and the work takes long, as at a gate.
pub async fn unless_disconnected<T>(client: &TcpStream, work: impl Future<Output = T>) -> io::Result<T> {
    let disconnected = async {
        if client.peek(&mut [0]).await.is_ok_and(|length| length > 0) {
            std::future::pending::<()>().await;
        }
        // A client may have closed only its sending side, and still wait for the response.
        tokio::time::sleep(HALF_CLOSE_GRACE).await;
    };
    tokio::select! {
        biased;
        result = work => Ok(result),
        () = disconnected => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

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

    #[test]
    fn fuzzed_requests_get_at_most_one_well_formed_error_response() {
        let seeds: [&[u8]; 6] = [
            b"CONNECT a.example:443 HTTP/1.1\r\nHost: a.example\r\n\r\n",
            b"CONNECT [2001:db8::1]:22 HTTP/1.0\r\n\r\nhello",
            b"POST http://me:word@192.0.2.1:8080/a?b#c HTTP/1.1\r\nContent-Length: 2\r\nUpgrade: x\r\n\r\nab",
            b"\x05\x01\x00\x05\x01\x00\x03\x09a.example\x01\xbb",
            b"\x05\x02\x02\x00\x05\x01\x00\x01\xc0\x00\x02\x01\x00\x50",
            b"\x05\x01\x00\x05\x01\x00\x04\x20\x01\x0d\xb8abcdefghijkl\x00\x50",
        ];
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let proxy =
            Arc::new(Proxy { authorizer: DenyAll, dialer: Dialer::new(Default::default(), &Default::default()) });
        crate::fuzz::run(&seeds, |input, _| {
            let mut response = Vec::new();
            runtime.block_on(async {
                let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
                client.write_all(input).await.unwrap();
                client.shutdown().await.unwrap();
                let _ = proxy.clone().serve_client(listener.accept().await.unwrap().0).await;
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
        });
    }
}
