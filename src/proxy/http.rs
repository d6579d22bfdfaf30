//! The HTTP side of the proxy: CONNECT, and plain requests with a whole URL.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::{Purpose, Route};
use super::relay;
use super::server::{Failure, Judge, Proxy};
use crate::domain::text;
use crate::policy::hosts::rule::Destination;

const LONGEST_HEAD: usize = 128 * 1024;

/// How long a refused client may go on sending. Closing with its bytes unread would cost it the answer.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
struct Request {
    destination: Destination,
    /// Absent for CONNECT.
    plain: Option<Plain>,
    head_length: usize,
}

#[derive(Debug, PartialEq)]
struct Plain {
    method: String,
    authority: String,
    path: String,
    /// From the version to the end of the last header line.
    rest: Vec<u8>,
}

pub async fn serve(proxy: &Proxy<impl Judge>, mut client: TcpStream) -> io::Result<()> {
    let mut received = Vec::with_capacity(4096);
    let Request { destination, plain, head_length } = loop {
        if client.read_buf(&mut received).await? == 0 {
            return Ok(());
        }
        match parse(&received) {
            Ok(Some(request)) => break request,
            Ok(None) if received.len() < LONGEST_HEAD => {}
            Ok(None) => return refuse(client, 431, "checkrein: the request's head is too long").await,
            Err(why) => {
                return refuse(client, 400, &format!("checkrein: the proxy cannot take this request: {why}")).await;
            }
        }
    };
    let purpose = if plain.is_some() { Purpose::PlainHttp } else { Purpose::Tunnel };
    let Route { mut stream, through } = match proxy.open(&client, &destination, purpose).await? {
        Ok(route) => route,
        Err(Failure::Refused(line)) => return refuse(client, 403, &line).await,
        Err(Failure::Unreachable(line)) => return refuse(client, 502, &line).await,
    };
    let Some(Plain { method, authority, path, rest }) = plain else {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
        stream.write_all(&received[head_length..]).await?;
        return relay::join(client, stream).await;
    };
    let (origin, authorization) =
        through.as_ref().map_or((String::new(), ""), |it| (format!("http://{authority}"), &it.authorization));
    let head = [format!("{method} {origin}{path} ").as_bytes(), &rest, authorization.as_bytes(), b"\r\n"].concat();
    let early = received.split_off(head_length);
    stream.write_all(&head).await?;
    // A server can only answer for itself, but a proxy would take a second request for any host. It gets just the one.
    match through.and(body_length(&rest)) {
        Some(length) => relay::join_after(client, stream, &early, length).await,
        None => relay::join_after(client, stream, &early, u64::MAX).await,
    }
}

fn parse(received: &[u8]) -> Result<Option<Request>, String> {
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(head_length) = request.parse(received).map_err(|error| error.to_string())? else {
        return Ok(None);
    };
    let (method, target) = (request.method.unwrap_or_default(), request.path.unwrap_or_default());
    if method == "CONNECT" {
        return Ok(Some(Request { destination: Destination::parse(target, 443)?, plain: None, head_length }));
    }
    let url = target.get(..7).filter(|scheme| scheme.eq_ignore_ascii_case("http://")).and_then(|_| target.get(7..));
    let url = url.ok_or("it needs CONNECT, or a whole http:// URL")?;
    let (authority, path) = url.split_at(url.find(['/', '?', '#']).unwrap_or(url.len()));
    let authority = authority.rsplit('@').next().unwrap_or(authority);
    let destination = Destination::parse(authority, 80)?;

    // One request to a connection, since the next may be for another host.
    let upgrades = request.headers.iter().any(|header| header.name.eq_ignore_ascii_case("upgrade"));
    let connection = if upgrades { "upgrade, close" } else { "close" };
    let mut rest =
        format!("HTTP/1.{}\r\nHost: {authority}\r\nConnection: {connection}\r\n", request.version.unwrap_or(1))
            .into_bytes();
    let own = ["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"];
    for header in request.headers.iter().filter(|header| !own.iter().any(|name| header.name.eq_ignore_ascii_case(name)))
    {
        rest.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    let path = if path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
    Ok(Some(Request {
        destination,
        plain: Some(Plain { method: method.into(), authority: authority.into(), path, rest }),
        head_length,
    }))
}

/// `None` for a body in chunks, where only `Connection: close` keeps a second request out.
fn body_length(head: &[u8]) -> Option<u64> {
    let head = String::from_utf8_lossy(head).to_ascii_lowercase();
    let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name));
    header("transfer-encoding:")
        .is_none()
        .then(|| header("content-length:").and_then(|it| it.trim().parse().ok()).unwrap_or(0))
}

/// The line is the status text as well as the body, since many clients show only one of the two.
async fn refuse(mut client: TcpStream, status: u16, line: &str) -> io::Result<()> {
    let line = text::visible(line);
    let phrase: String = line.chars().map(|character| if character.is_ascii() { character } else { '?' }).collect();
    let head =
        format!("Content-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\nConnection: close", line.len() + 1);
    client.write_all(format!("HTTP/1.1 {status} {phrase}\r\n{head}\r\n\r\n{line}\n").as_bytes()).await?;
    client.shutdown().await?;
    tokio::time::timeout(LINGER, tokio::io::copy(&mut client, &mut tokio::io::sink())).await?.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_url_alone_says_where_a_request_goes() {
        let head = b"GET http://good.test:x@Real.Test.:81?q HTTP/1.1\r\nHost: other.test\r\nProxy-Connection: keep-alive\r\nA: b\r\n\r\nbody";
        let Request { destination, plain, head_length } = parse(head).unwrap().unwrap();
        let plain = plain.unwrap();
        assert_eq!(
            (destination.to_string().as_str(), plain.path.as_str(), &head[head_length..]),
            ("real.test:81", "/?q", &b"body"[..])
        );
        assert_eq!(plain.rest, b"HTTP/1.1\r\nHost: Real.Test.:81\r\nConnection: close\r\nA: b\r\n");
        assert_eq!(parse(&head[..40]), Ok(None));
        for line in [
            "GET / HTTP/1.1",
            "GET https://a.test/ HTTP/1.1",
            "CONNECT a.test:0 HTTP/1.1",
            "CONNECT 0x7f.1:80 HTTP/1.1",
            "\x16\x03",
        ] {
            assert!(parse(format!("{line}\r\n\r\n").as_bytes()).is_err(), "{line}");
        }
    }
}
