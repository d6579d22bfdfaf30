//! A sandbox's network namespace, which has only a loopback interface. The runner creates sockets in it, and
//! environment variables tell the sandbox's tools where the proxy is.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use super::protocol::receive_descriptor;
use crate::os::process::{ProcessId, ProcessInfo};

/// The proxy's port inside a sandbox. It is above the range of ephemeral ports, and no well-known server uses it.
pub const PROXY_PORT: u16 = 61080;
/// The model gateway's port inside a sandbox.
pub const GATEWAY_PORT: u16 = 61081;

/// The address of the DNS server inside a sandbox. Resolvers also use it if they find no `resolv.conf`.
pub(super) const DNS_SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);

/// The path of the script that Node preloads, so that `fetch` uses the proxy.
pub(super) const NODE_PRELOAD: &str = "/run/checkrein/node-proxy.cjs";
pub(super) const NODE_PRELOAD_TEXT: &str = include_str!("node-proxy.cjs");

/// The runner's access to a sandbox's network. Init creates sockets on request and passes them out, and a socket stays
/// in the namespace where it was created, whichever process holds it.
pub struct SandboxNetwork {
    /// The connection on which init is asked for sockets.
    pub(super) socket_requests: Mutex<UnixStream>,
    pub(super) init: ProcessId,
    /// The socket at [`DNS_SERVER`], which init bound while it still had the privilege.
    pub(super) dns_socket: UdpSocket,
    /// The text of the user's package settings and variables that the sandbox has. These name the user's registries.
    pub package_settings: String,
}

impl SandboxNetwork {
    /// Returns a new, unbound socket in the sandbox, of the same address family as `address`.
    pub fn socket_for(&self, address: SocketAddr) -> io::Result<tokio::net::TcpSocket> {
        let mut requests = self.socket_requests.lock().unwrap_or_else(PoisonError::into_inner);
        requests.write_all(&[u8::from(address.is_ipv6())])?;
        let socket: OwnedFd = receive_descriptor(&requests)?;
        Ok(tokio::net::TcpSocket::from_std_stream(socket.into()))
    }

    /// Listens at `address` inside the sandbox. Call this in a tokio runtime.
    pub fn listen(&self, address: SocketAddr) -> io::Result<tokio::net::TcpListener> {
        let socket = self.socket_for(address)?;
        socket.bind(address)?;
        socket.listen(1024)
    }

    /// Returns the socket on which the sandbox's DNS queries arrive. Call this in a tokio runtime.
    pub fn dns_socket(&self) -> io::Result<tokio::net::UdpSocket> {
        self.dns_socket.set_nonblocking(true)?;
        tokio::net::UdpSocket::from_std(self.dns_socket.try_clone()?)
    }

    /// Returns the process whose connection to the proxy comes from `port`. Its pid is the one that the host sees.
    pub fn proxy_client_at(&self, port: u16) -> Option<ProcessInfo> {
        self.owner_of_socket("tcp", port, Some(PROXY_PORT))
    }

    /// Returns the process that sends DNS queries from `port`.
    pub fn dns_client_at(&self, port: u16) -> Option<ProcessInfo> {
        self.owner_of_socket("udp", port, None)
    }

    fn owner_of_socket(&self, protocol: &str, port: u16, remote_port: Option<u16>) -> Option<ProcessInfo> {
        let table = |version: &str| {
            fs::read_to_string(format!("/proc/{}/net/{protocol}{version}", self.init.pid)).unwrap_or_default()
        };
        let local_port = format!(":{port:04X}");
        let remote_port = remote_port.map(|port| format!(":{port:04X}")).unwrap_or_default();
        let socket = (table("") + &table("6")).lines().find_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let [_, local, remote, _, _, _, _, _, _, inode, ..] = fields[..] else { return None };
            let is_the_connection = local.ends_with(&local_port) && remote.ends_with(&remote_port);
            is_the_connection.then(|| format!("socket:[{inode}]"))
        })?;
        let pids = fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut inside = pids
            .filter_map(ProcessInfo::read)
            .filter(|process| process.self_and_ancestors().any(|ancestor| ancestor.id == self.init));
        inside.find(|process| {
            let mut descriptors = fs::read_dir(format!("/proc/{}/fd", process.id.pid)).into_iter().flatten().flatten();
            descriptors.any(|descriptor| {
                fs::read_link(descriptor.path()).is_ok_and(|target| target.as_os_str() == socket.as_str())
            })
        })
    }
}

/// Adds the variables that send a sandbox's network traffic through the proxy.
pub(super) fn add_proxy_variables(env: &mut BTreeMap<String, String>) {
    let proxy = format!("http://127.0.0.1:{PROXY_PORT}");
    let local_hosts = "localhost,127.0.0.1,::1,0.0.0.0,sandbox";
    for (name, value) in
        [("http_proxy", &*proxy), ("https_proxy", &proxy), ("all_proxy", &proxy), ("no_proxy", local_hosts)]
    {
        env.insert(name.to_owned(), value.to_owned());
        env.insert(name.to_uppercase(), value.to_owned());
    }
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
    let options = env.entry("NODE_OPTIONS".into()).or_default();
    *options = format!("--require {NODE_PRELOAD} {options}").trim_end().to_owned();
}
