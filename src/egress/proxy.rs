//! One port that speaks both HTTP and SOCKS 5.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::dial::{Dialer, Purpose, Route};
use super::{http, relay, socks};
use crate::policy::host_rule::Destination;

/// Whoever says where a sandbox may connect. A refusal is the line to tell the client, whose port is `client`.
pub trait Judge: Send + Sync + 'static {
    /// May wait for the developer. The name is not looked up before this, since a look-up carries data too.
    fn admit(&self, destination: &Destination, client: u16) -> impl Future<Output = Result<(), String>> + Send;

    /// Gives those of `addresses` that may be dialled, and refuses if that is none.
    fn sift(
        &self,
        destination: &Destination,
        addresses: Vec<IpAddr>,
        client: u16,
    ) -> impl Future<Output = Result<Vec<IpAddr>, String>> + Send;
}

pub struct Proxy<J> {
    pub judge: J,
    pub dialer: Dialer,
}

pub enum Failure {
    Refused(String),
    Unreachable(String),
}

impl<J: Judge> Proxy<J> {
    pub async fn serve(self, listener: TcpListener, places: Arc<Semaphore>) {
        let proxy = Arc::new(self);
        relay::each_client(listener, places, move |client| proxy.clone().serve_client(client)).await;
    }

    async fn serve_client(self: Arc<Self>, client: TcpStream) -> io::Result<()> {
        let mut first = [0];
        client.peek(&mut first).await?;
        if first == [socks::VERSION] { socks::serve(&self, client).await } else { http::serve(&self, client).await }
    }

    /// An error means that the client did not wait for the developer's answer.
    pub(super) async fn open(
        &self,
        client: &TcpStream,
        destination: &Destination,
        purpose: Purpose,
    ) -> io::Result<Result<Route, Failure>> {
        let port = client.peer_addr()?.port();
        let gave_up = async {
            if client.peek(&mut [0]).await.is_ok_and(|length| length > 0) {
                std::future::pending::<()>().await;
            }
        };
        let admitted = tokio::select! {
            biased;
            admitted = self.judge.admit(destination, port) => admitted,
            () = gave_up => return Err(io::ErrorKind::ConnectionAborted.into()),
        };
        Ok(match admitted {
            Ok(()) => {
                self.dialer.dial(destination, purpose, |addresses| self.judge.sift(destination, addresses, port)).await
            }
            Err(line) => Err(Failure::Refused(line)),
        })
    }
}
