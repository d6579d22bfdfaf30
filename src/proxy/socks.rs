//! The SOCKS 5 side of the proxy: CONNECT, with no login. It has no room for the words of a refusal.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::Purpose;
use super::relay;
use super::server::{Failure, Judge, Proxy};
use crate::policy::hosts::rule::{Destination, Host};

pub const VERSION: u8 = 5;

const NO_LOGIN: u8 = 0;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;

const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const UNREACHABLE: u8 = 4;
const UNKNOWN_COMMAND: u8 = 7;
const UNKNOWN_ADDRESS: u8 = 8;

pub async fn serve(proxy: &Proxy<impl Judge>, mut client: TcpStream) -> io::Result<()> {
    client.read_u8().await?;
    if !counted(&mut client).await?.contains(&NO_LOGIN) {
        return client.write_all(&[VERSION, NO_METHOD]).await;
    }
    client.write_all(&[VERSION, NO_LOGIN]).await?;

    let [_, command, _, form] = client.read_u32().await?.to_be_bytes();
    let host = match form {
        1 => Some(Host::Address(Ipv4Addr::from(client.read_u32().await?).into())),
        3 => Host::parse(&String::from_utf8_lossy(&counted(&mut client).await?)).ok(),
        4 => Some(Host::Address(IpAddr::from(Ipv6Addr::from(client.read_u128().await?)).to_canonical())),
        _ => None,
    };
    let port = client.read_u16().await?;
    let opened = match host.filter(|_| port != 0) {
        _ if command != CONNECT => Err(UNKNOWN_COMMAND),
        None => Err(UNKNOWN_ADDRESS),
        Some(host) => {
            proxy.open(&client, &Destination { host, port }, Purpose::Tunnel).await?.map_err(|failure| match failure {
                Failure::Refused(_) => NOT_ALLOWED,
                Failure::Unreachable(_) => UNREACHABLE,
            })
        }
    };
    let code = *opened.as_ref().err().unwrap_or(&SUCCEEDED);
    client.write_all(&[VERSION, code, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    match opened {
        Ok(route) => relay::join(client, route.stream).await,
        Err(_) => Ok(()),
    }
}

/// A length, and that many bytes.
async fn counted(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}
