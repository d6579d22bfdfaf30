//! Reads the address of a `connect` call that the filter holds, and makes such a call on the caller's behalf.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use rustix::net::{SocketType, getpeername, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::caller::CallingThread;
use super::listener::HeldSyscall;

/// A held call that connects to an IP address.
pub struct ConnectCall {
    pub call: HeldSyscall,
    pub address: SocketAddr,
}

impl ConnectCall {
    /// Returns the address that `call` connects to, or `None` if it is not an IP address or cannot be read.
    pub fn read_address(call: &HeldSyscall) -> Option<SocketAddr> {
        let mut caller = CallingThread::new(call);
        let pointer = call.data.args[1];
        // These are the layouts of `sockaddr_in` and `sockaddr_in6`.
        let start: [u8; 8] = caller.read_bytes(pointer).ok()?;
        let address: IpAddr = match i32::from(u16::from_ne_bytes([start[0], start[1]])) {
            libc::AF_INET => Ipv4Addr::new(start[4], start[5], start[6], start[7]).into(),
            libc::AF_INET6 => Ipv6Addr::from(caller.read_bytes::<16>(pointer.wrapping_add(8)).ok()?).into(),
            _ => return None,
        };
        Some(SocketAddr::new(address, u16::from_be_bytes([start[2], start[3]])))
    }

    /// Returns a duplicate of the caller's socket, if that is a stream socket which is not connected yet.
    pub fn unconnected_stream(&self) -> Option<OwnedFd> {
        let process = pidfd_open(Pid::from_raw(self.call.process()?)?, PidfdFlags::empty()).ok()?;
        let socket = pidfd_getfd(process, self.call.data.args[0] as i32, PidfdGetfdFlags::empty()).ok()?;
        let is_stream = sockopt::socket_type(&socket) == Ok(SocketType::STREAM);
        // If the call was cancelled meanwhile, the pid may have been reused, and the socket may be another process's.
        (is_stream && getpeername(&socket).is_err() && self.call.is_waiting()).then_some(socket)
    }

    /// Connects the caller's `socket` to `port` on the sandbox's loopback interface instead, and answers the call with
    /// the result. Returns whether the connection is made or under way.
    pub fn redirect(&self, socket: &OwnedFd, port: u16) -> bool {
        let loopback: IpAddr = match self.address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        };
        let result = rustix::net::connect(socket, &SocketAddr::new(loopback, port));
        match result {
            Ok(()) => self.call.succeed(),
            Err(error) => self.call.fail(Errno::from_raw(error.raw_os_error())),
        }
        matches!(result, Ok(()) | Err(rustix::io::Errno::INPROGRESS))
    }
}
