//! Serves the connections that leave a sandbox on a worker for this machine: the agent's requests, its model calls, and
//! those to the ports that it is granted.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::incoming::SandboxState;
use crate::engine::runner::network::connect_to_granted_port;
use crate::engine::workers::connection::ServiceHandler;
use crate::engine::workers::protocol::RunnerService;
use crate::link;
use crate::os::socket;

pub fn handler(state: &Arc<SandboxState>, runtime: &Handle, agent_socket: Option<PathBuf>) -> ServiceHandler {
    let state = state.clone();
    let runtime = runtime.clone();
    Arc::new(move |service, stream| drop(runtime.spawn(serve(state.clone(), agent_socket.clone(), service, stream))))
}

/// Serves one connection. One to anything that the sandbox has not been given is closed.
async fn serve(
    state: Arc<SandboxState>,
    agent_socket: Option<PathBuf>,
    service: RunnerService,
    stream: UnixStream,
) -> io::Result<()> {
    let stream = link::into_async(stream)?;
    match service {
        RunnerService::AgentSocket => {
            let path = agent_socket.ok_or(io::ErrorKind::PermissionDenied)?;
            let runner = socket::with_short_path(&path, |path| UnixStream::connect(path))?;
            link::join_streams(stream, link::into_async(runner)?).await;
        }
        RunnerService::Gateway => {
            state.gateway.get().cloned().ok_or(io::ErrorKind::PermissionDenied)?.serve_client(stream).await?;
        }
        RunnerService::GrantedPort(port) => {
            if !state.grants.lock().permissions.ports().contains(&port) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            let server = connect_to_granted_port(&state.event_writer, port).await?;
            server.set_nodelay(true)?;
            link::join_streams(stream, server).await;
        }
    }
    Ok(())
}
