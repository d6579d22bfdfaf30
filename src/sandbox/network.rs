//! A sandbox's network namespace, which has loopback only, as the runner reaches into it and as tools are told of it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use super::protocol::receive_descriptor;
use crate::os::process::{Process, ProcessId};

/// Above the range from which the kernel picks a port, and no well-known server's.
pub const PROXY_PORT: u16 = 61080;
pub const GATEWAY_PORT: u16 = 61081;

pub(super) const NODE_PRELOAD: &str = "/run/checkrein/node-proxy.cjs";
pub(super) const NODE_PRELOAD_TEXT: &str = include_str!("node-proxy.cjs");

/// A socket stays in the namespace that it was made in, whoever holds it. Init makes them on request.
pub struct Inside {
    pub(super) maker: Mutex<UnixStream>,
    pub(super) init: ProcessId,
}

impl Inside {
    pub fn socket_for(&self, address: SocketAddr) -> io::Result<tokio::net::TcpSocket> {
        let mut maker = self.maker.lock().unwrap_or_else(PoisonError::into_inner);
        maker.write_all(&[u8::from(address.is_ipv6())])?;
        let socket: OwnedFd = receive_descriptor(&maker)?;
        Ok(tokio::net::TcpSocket::from_std_stream(socket.into()))
    }

    /// The process whose connection to the proxy comes from `port`, as the host numbers it.
    pub fn client_at(&self, port: u16) -> Option<Process> {
        let table = |name: &str| fs::read_to_string(format!("/proc/{}/net/{name}", self.init.pid)).unwrap_or_default();
        let ends = (format!(":{port:04X}"), format!(":{PROXY_PORT:04X}"));
        let socket = (table("tcp") + &table("tcp6")).lines().find_map(|line| {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [_, local, remote, _, _, _, _, _, _, inode, ..]
                    if local.ends_with(&ends.0) && remote.ends_with(&ends.1) =>
                {
                    Some(format!("socket:[{inode}]"))
                }
                _ => None,
            }
        })?;
        let pids = fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut inside =
            pids.filter_map(Process::read).filter(|process| process.lineage().any(|it| it.id == self.init));
        inside.find(|process| {
            let mut descriptors = fs::read_dir(format!("/proc/{}/fd", process.id.pid)).into_iter().flatten().flatten();
            descriptors.any(|descriptor| {
                fs::read_link(descriptor.path()).is_ok_and(|target| target.as_os_str() == socket.as_str())
            })
        })
    }
}

pub(super) fn add_variables(env: &mut BTreeMap<String, String>) {
    let (proxy, own) = (format!("http://127.0.0.1:{PROXY_PORT}"), "localhost,127.0.0.1,::1,0.0.0.0,sandbox");
    for (name, value) in [("http_proxy", &*proxy), ("https_proxy", &proxy), ("all_proxy", &proxy), ("no_proxy", own)] {
        env.extend([(name.to_owned(), value.to_owned()), (name.to_uppercase(), value.to_owned())]);
    }
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
    let options = env.entry("NODE_OPTIONS".into()).or_default();
    *options = format!("--require {NODE_PRELOAD} {options}").trim_end().to_owned();
}
