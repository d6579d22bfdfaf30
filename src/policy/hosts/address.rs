//! Tells public internet addresses from those of this machine and of private networks.

use std::net::{IpAddr, Ipv4Addr};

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
