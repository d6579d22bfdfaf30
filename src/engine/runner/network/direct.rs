//! Carries the connections of programs that ignore the proxy variables. Such a program gets a placeholder address from
//! the sandbox's DNS server, and the filter holds its `connect`. The proxy then treats it as a request for a tunnel.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedReceiver;

use super::MAX_CONNECTIONS;
use super::authorizer::RoleAuthorizer;
use crate::policy::hosts::rule::{CanonicalHost, Destination};
use crate::proxy::dial::{DialError, DialPurpose};
use crate::proxy::names::NameTable;
use crate::proxy::relay;
use crate::proxy::server::{self, Client, Proxy};
use crate::sandbox::network::SandboxNetwork;
use crate::sandbox::syscalls::connect::ConnectCall;

/// How long a `connect` is held in the hope that it can return the real result. A program expects a non-blocking
/// `connect` to return at once, so a longer wait, as at a gate, happens on the connected socket.
const MAX_HOLD: Duration = Duration::from_millis(500);

/// How long the caller's socket has to arrive at the listener that was opened for it.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct DirectConnections {
    pub proxy: Arc<Proxy<RoleAuthorizer>>,
    pub names: Arc<NameTable>,
    pub sandbox_network: Arc<SandboxNetwork>,
}

impl DirectConnections {
    /// Serves each of the `calls`. Each connection takes one of the `permits`.
    pub async fn serve(self, mut calls: UnboundedReceiver<ConnectCall>, permits: Arc<Semaphore>) {
        let connections = Arc::new(self);
        while let Some(call) = calls.recv().await {
            // Waiting for a permit could take for ever, if the caller's own thread is the one that closes connections.
            let Ok(permit) = permits.clone().try_acquire_owned() else {
                call.call.deny(format!("checkrein: a sandbox can have only {MAX_CONNECTIONS} connections open\n"));
                continue;
            };
            let connections = connections.clone();
            tokio::spawn(async move {
                let held = call.call.clone();
                if connections.carry(call).await.is_err() {
                    // This has no effect if the call has been answered. Its connection is then closed.
                    held.fail(Errno::ECONNABORTED);
                }
                drop(permit);
            });
        }
    }

    async fn carry(&self, connect: ConnectCall) -> io::Result<()> {
        let name = self.names.name_at(connect.address.ip()).filter(|_| connect.address.port() != 0);
        let (Some(name), Some(socket), Some(pid)) = (name, connect.unconnected_stream(), connect.call.process()) else {
            // The kernel knows the right answer, and has no route to a placeholder.
            connect.call.allow();
            return Ok(());
        };
        let destination = Destination { host: CanonicalHost::Name(name), port: connect.address.port() };
        let mut opening = pin!(self.proxy.open_for(Client::Process(pid), &destination, DialPurpose::Tunnel));
        let opened = match tokio::time::timeout(MAX_HOLD, &mut opening).await {
            Ok(Err(error)) => {
                let is_denied = matches!(error, DialError::Denied(_));
                connect.call.fail(if is_denied { Errno::EACCES } else { Errno::ECONNREFUSED });
                return Ok(());
            }
            Ok(Ok(connection)) => Some(connection),
            Err(_) => None,
        };
        let client = self.accept_redirected(connect, socket).await?;
        let opened = match opened {
            Some(connection) => Ok(connection),
            None => server::unless_disconnected(&client, opening).await?,
        };
        match opened {
            Ok(connection) => relay::relay_tcp(client, connection.stream).await,
            // This makes the close a reset, so that the program sees an error and not an empty response.
            Err(_) => Ok(rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO))?),
        }
    }

    /// Connects the caller's `socket` to a listener that exists only for it, and returns the runner's end. The listener
    /// is on a free port, so it never takes one that the task wants.
    async fn accept_redirected(&self, connect: ConnectCall, socket: std::os::fd::OwnedFd) -> io::Result<TcpStream> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let listener = self.sandbox_network.socket_for(address)?;
        listener.bind(address)?;
        let listener = listener.listen(8)?;
        let port = listener.local_addr()?.port();
        if !tokio::task::spawn_blocking(move || connect.redirect(&socket, port)).await? {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(tokio::time::timeout(ACCEPT_TIMEOUT, listener.accept()).await??.0)
    }
}
