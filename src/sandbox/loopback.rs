//! Sets up a sandbox's only network interface. This runs in init, while it still has its capabilities.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use rustix::net::{AddressFamily, SocketType, socket};

/// A resolver that is given `AI_ADDRCONFIG` finds no address of a family unless the machine has one besides the usual
/// loopback address. Both families get one, because with only one of them `localhost` would lose its other address.
const EXTRA_IPV4: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const EXTRA_IPV6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2);

/// The loopback interface is the first of every network namespace.
const INTERFACE_INDEX: libc::c_int = 1;

pub fn bring_up() -> io::Result<()> {
    let flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short;
    configure(libc::SIOCSIFFLAGS, b"lo", libc::__c_anonymous_ifr_ifru { ifru_flags: flags })?;
    // These are the bytes of a `sockaddr_in` after its family: the port, and then the address.
    let mut data = [0; 14];
    for (byte, octet) in data[2..].iter_mut().zip(EXTRA_IPV4.octets()) {
        *byte = octet as libc::c_char;
    }
    let address = libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data: data };
    configure(libc::SIOCSIFADDR, b"lo:1", libc::__c_anonymous_ifr_ifru { ifru_addr: address })?;
    // A host may have no IPv6.
    let _ = add_ipv6_address();
    Ok(())
}

fn configure(request: libc::c_ulong, interface: &[u8], value: libc::__c_anonymous_ifr_ifru) -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let name = std::array::from_fn(|index| interface.get(index).map_or(0, |byte| *byte as libc::c_char));
    let mut argument = libc::ifreq { ifr_name: name, ifr_ifru: value };
    // SAFETY: both requests that are made here take a pointer to one `ifreq`, and `argument` outlives the call.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &mut argument) })?;
    Ok(())
}

fn add_ipv6_address() -> io::Result<()> {
    let socket = socket(AddressFamily::INET6, SocketType::DGRAM, None)?;
    let address = libc::in6_addr { s6_addr: EXTRA_IPV6.octets() };
    let mut argument = libc::in6_ifreq { ifr6_addr: address, ifr6_prefixlen: 128, ifr6_ifindex: INTERFACE_INDEX };
    // SAFETY: on an IPv6 socket this request takes a pointer to one `in6_ifreq`, and `argument` outlives the call.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR as _, &mut argument) })?;
    Ok(())
}
