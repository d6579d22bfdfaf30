//! The ports on this machine's loopback that lead into a sandbox.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use crate::domain::run::PublishedPort;
use crate::os::thread::lock;
use crate::proxy::relay;

pub struct PublishedPorts {
    runtime: Handle,
    connection_permits: Arc<Semaphore>,
    /// The task that accepts the connections for each port of the sandbox.
    tasks: Mutex<HashMap<u16, AbortHandle>>,
}

impl PublishedPorts {
    pub fn new(runtime: Handle, connection_permits: Arc<Semaphore>) -> Self {
        Self { runtime, connection_permits, tasks: Mutex::default() }
    }

    /// Listens at `host_port`, or at any port if that is 0. `serve` takes each client to the sandbox's `port`.
    pub fn publish<Served: Future<Output = io::Result<()>> + Send + 'static>(
        &self,
        port: u16,
        host_port: u16,
        serve: impl Fn(TcpStream) -> Served + Send + 'static,
    ) -> io::Result<PublishedPort> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, host_port))?;
        listener.set_nonblocking(true)?;
        let host_port = listener.local_addr()?.port();
        let _entered = self.runtime.enter();
        let accept = relay::accept_loop(TcpListener::from_std(listener)?, self.connection_permits.clone(), serve);
        lock(&self.tasks).insert(port, self.runtime.spawn(accept).abort_handle());
        Ok(PublishedPort { port, host_port })
    }

    /// Stops accepting connections for `port`. Returns false if it is not published.
    pub fn close(&self, port: u16) -> bool {
        lock(&self.tasks).remove(&port).inspect(AbortHandle::abort).is_some()
    }
}
