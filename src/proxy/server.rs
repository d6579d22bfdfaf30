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

    pub(super) async fn serve_client(self: Arc<Self>, client: TcpStream) -> io::Result<()> {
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
