//! The SOCKS 5 side of the proxy (RFC 1928). It supports only CONNECT, without authentication. The protocol has no
//! field for the reason of a denial, so a client gets only a code.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::{DialError, DialPurpose};
use super::relay;
use super::server::{ConnectionAuthorizer, Proxy};
use crate::policy::hosts::rule::{CanonicalHost, Destination};

pub const VERSION: u8 = 5;

const NO_AUTHENTICATION: u8 = 0;
const NO_ACCEPTABLE_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;

const ADDRESS_IPV4: u8 = 1;
const ADDRESS_NAME: u8 = 3;
const ADDRESS_IPV6: u8 = 4;

const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const UNREACHABLE: u8 = 4;
const UNKNOWN_COMMAND: u8 = 7;
const UNKNOWN_ADDRESS: u8 = 8;

/// Performs the SOCKS handshake with `client`, and then relays the connection if it is allowed.
pub async fn serve(proxy: &Proxy<impl ConnectionAuthorizer>, mut client: TcpStream) -> io::Result<()> {
    let _version = client.read_u8().await?;
    if !read_length_prefixed(&mut client).await?.contains(&NO_AUTHENTICATION) {
        return client.write_all(&[VERSION, NO_ACCEPTABLE_METHOD]).await;
    }
    client.write_all(&[VERSION, NO_AUTHENTICATION]).await?;

    let [_version, command, _reserved, address_type] = client.read_u32().await?.to_be_bytes();
    let host = match address_type {
        ADDRESS_IPV4 => Some(CanonicalHost::Address(Ipv4Addr::from(client.read_u32().await?).into())),
        ADDRESS_NAME => CanonicalHost::parse(&String::from_utf8_lossy(&read_length_prefixed(&mut client).await?)).ok(),
        ADDRESS_IPV6 => {
            Some(CanonicalHost::Address(IpAddr::from(Ipv6Addr::from(client.read_u128().await?)).to_canonical()))
        }
        _ => None,
    };
    let port = client.read_u16().await?;
    let opened = if command != CONNECT {
        Err(UNKNOWN_COMMAND)
    } else if let Some(host) = host
        && port != 0
    {
        match proxy.open(&client, &Destination { host, port }, DialPurpose::Tunnel).await? {
            Ok(connection) => Ok(connection),
            Err(DialError::Denied(_)) => Err(NOT_ALLOWED),
            Err(DialError::Unreachable(_)) => Err(UNREACHABLE),
        }
    } else {
        Err(UNKNOWN_ADDRESS)
    };
    let code = match opened {
        Ok(_) => SUCCEEDED,
        Err(code) => code,
    };
    // The reply ends with the proxy's own address and port. Clients ignore those, so they are zero.
    client.write_all(&[VERSION, code, 0, ADDRESS_IPV4, 0, 0, 0, 0, 0, 0]).await?;
    match opened {
        Ok(connection) => relay::relay_tcp(client, connection.stream).await,
        Err(_) => Ok(()),
    }
}

/// Reads one byte that gives a length, and then that many bytes.
async fn read_length_prefixed(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
