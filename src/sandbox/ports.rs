//! Lists the TCP ports on which something listens in a sandbox.

use std::collections::HashSet;
use std::path::PathBuf;
use std::{fs, io};

use crate::os::process::ProcessId;

/// The state of a listening socket in the kernel's tables.
const LISTEN: &str = "0A";

/// The ports of one sandbox, sorted.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct ListeningPorts {
    /// The ports of the sandbox's own programs.
    pub of_sandbox: Vec<u16>,
    /// The ports that this process serves inside, such as those of the proxy and the gateway.
    pub of_runner: Vec<u16>,
}

impl ListeningPorts {
    pub fn read(init: ProcessId) -> io::Result<Self> {
        let mut tables = fs::read_to_string(format!("/proc/{}/net/tcp", init.pid))?;
        match fs::read_to_string(format!("/proc/{}/net/tcp6", init.pid)) {
            // The host has no IPv6.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            table => tables += &table?,
        }
        // A descriptor whose link cannot be read has been closed meanwhile.
        let descriptors = fs::read_dir("/proc/self/fd")?.flatten();
        let own: HashSet<_> = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
        let mut ports = Self::default();
        for (port, inode) in tables.lines().filter_map(listening_socket) {
            let is_own = own.contains(&PathBuf::from(format!("socket:[{inode}]")));
            if is_own { &mut ports.of_runner } else { &mut ports.of_sandbox }.push(port);
        }
        for list in [&mut ports.of_sandbox, &mut ports.of_runner] {
            list.sort_unstable();
            list.dedup();
        }
        Ok(ports)
    }
}

/// Returns the port and the inode of the socket in one line of `/proc/net/tcp`, if that socket listens.
fn listening_socket(line: &str) -> Option<(u16, &str)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [_, address, _, LISTEN, _, _, _, _, _, inode, ..] = fields[..] else { return None };
    Some((u16::from_str_radix(address.split_once(':')?.1, 16).ok()?, inode))
}
