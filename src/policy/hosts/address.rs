//! Tells public internet addresses from those of this machine and of private networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::Ipv4Net;

/// The IPv4 ranges that are not public, as a first address and a prefix length. They cover this machine, private and
/// shared networks, link-local addresses (where clouds serve their credentials), Azure's host address, the ranges for
/// documentation and tests, and everything from multicast up.
const NOT_PUBLIC: [([u8; 4], u8); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// The addresses outside the link-local ranges at which clouds serve a machine's credentials.
const METADATA_SERVERS: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// What an address that a name resolves to leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddressKind {
    Public,
    /// Another machine on a private network, such as a company's mirror.
    Private,
    ThisMachine,
    /// A link-local address, a cloud's metadata server, or an address that no server has. The user is never asked about
    /// one.
    Restricted,
}

impl AddressKind {
    /// `is_own` says that the address is one of this machine's, which makes it local even if it looks public.
    pub fn of(address: IpAddr, is_own: bool) -> Self {
        let address = address.to_canonical();
        let is_restricted = match address {
            _ if METADATA_SERVERS.contains(&address) => true,
            _ if address.is_loopback() || is_public(address) => false,
            IpAddr::V4(address) => address.is_link_local() || matches!(address.octets()[0], 0 | 224..),
            IpAddr::V6(address) => !address.is_unique_local() || address.segments()[..2] == [0xfd00, 0xec2],
        };
        if is_restricted {
            Self::Restricted
        } else if is_own || address.is_loopback() {
            Self::ThisMachine
        } else if is_public(address) {
            Self::Public
        } else {
            Self::Private
        }
    }
}

/// Returns whether `address` belongs to the public internet.
pub fn is_public(address: IpAddr) -> bool {
    let is_public_ipv4 = |high: u16, low: u16| is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    match address.to_canonical() {
        IpAddr::V4(address) => {
            !NOT_PUBLIC.iter().any(|(start, bits)| Ipv4Net::new_assert((*start).into(), *bits).contains(&address))
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 addresses lead to the IPv4 address that is embedded in them.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => is_public_ipv4(high, low),
            // Teredo addresses hide an IPv4 address, and 2001:db8::/32 is reserved for documentation.
            [0x2001, 0 | 0xdb8, ..] => false,
            // Global unicast addresses are those in 2000::/3.
            [first, ..] => first >> 13 == 1,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_and_metadata_addresses_are_restricted_in_every_spelling() {
        let restricted = "169.254.169.254 ::ffff:169.254.0.1 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe:: fe80::1 fd00:ec2::254 \
                          100.100.100.200 168.63.129.16 0.0.0.0 :: 224.0.0.1";
        for (addresses, expected) in [
            (restricted, AddressKind::Restricted),
            ("10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 fd12::1 ::ffff:10.0.0.1", AddressKind::Private),
            ("127.0.0.2 ::1", AddressKind::ThisMachine),
            ("1.2.3.4 2a00:1::1", AddressKind::Public),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(AddressKind::of(address.parse().unwrap(), false), expected, "{address}");
            }
        }
    }

    #[test]
    fn only_internet_addresses_are_public() {
        let private = "127.0.0.1 127.255.0.9 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.100.100.200 \
                       224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::7f00:1 \
                       2002:c0a8:101:: 2001:0:1::1";
        let public =
            "1.2.3.4 172.15.255.255 172.32.0.0 100.128.0.0 169.253.0.1 2a00:1::1 ::ffff:1.2.3.4 64:ff9b::102:304";
        for (addresses, expected) in [(private, false), (public, true)] {
            for address in addresses.split(' ') {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
