//! The proxy that the host itself goes through, as the submitter's variables name it.

use std::collections::BTreeMap;
use std::io;

use base64::Engine;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::dial::{Purpose, Route, connect, look_up};
use crate::policy::hosts::rule::{Destination, Host, HostRule};

const LONGEST_ANSWER: usize = 16 * 1024;

pub struct Upstreams {
    plain: Option<String>,
    tunnel: Option<String>,
    exceptions: Vec<HostRule>,
}

#[derive(Debug, PartialEq)]
pub struct Upstream {
    at: Destination,
    /// A whole header line, or nothing.
    pub authorization: String,
}

impl Upstreams {
    pub fn of(variables: &BTreeMap<String, String>) -> Self {
        let listed = variables.get("no_proxy").into_iter().flat_map(|list| list.split([',', ' ']));
        // There a name stands for the names below it too.
        let rules = listed
            .map(|entry| entry.trim_start_matches("*.").trim_start_matches('.'))
            .flat_map(|it| [it.to_owned(), format!("*.{it}")]);
        let exceptions = rules.filter_map(|rule| HostRule::parse(&rule).ok()).collect();
        Self { plain: variables.get("http_proxy").cloned(), tunnel: variables.get("https_proxy").cloned(), exceptions }
    }

    pub fn leading_to(&self, destination: &Destination, purpose: Purpose) -> io::Result<Option<Upstream>> {
        let is_local = matches!(destination.host, Host::Address(address) if address.is_loopback());
        let url = match purpose {
            _ if is_local || self.exceptions.iter().any(|rule| rule.matches(destination)) => None,
            Purpose::PlainHttp => self.plain.as_ref(),
            Purpose::Tunnel => self.tunnel.as_ref().or(self.plain.as_ref()),
        };
        url.map(|url| {
            Upstream::parse(url).ok_or_else(|| io::Error::other("the host's own proxy is not an http:// URL"))
        })
        .transpose()
    }
}

impl Upstream {
    fn parse(url: &str) -> Option<Self> {
        let rest = if url.contains("://") { url.strip_prefix("http://")? } else { url }.trim_end_matches('/');
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        let encoded = login.map(|login| base64::engine::general_purpose::STANDARD.encode(unescape(login)));
        let authorization = encoded.map(|login| format!("Proxy-Authorization: Basic {login}\r\n")).unwrap_or_default();
        Some(Self { at: Destination::parse(place, 80).ok()?, authorization })
    }

    pub async fn route(self, destination: &Destination, purpose: Purpose) -> io::Result<Route> {
        let reach = async { connect(&look_up(&self.at).await?, self.at.port).await };
        let mut stream =
            reach.await.map_err(|error| io::Error::other(format!("the host's own proxy does not answer: {error}")))?;
        if purpose == Purpose::PlainHttp {
            return Ok(Route { stream, through: Some(self) });
        }
        stream
            .write_all(
                format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{}\r\n", self.authorization)
                    .as_bytes(),
            )
            .await?;
        // Byte by byte, since what follows belongs to the client.
        let mut answer = Vec::new();
        while !answer.ends_with(b"\r\n\r\n") && answer.len() < LONGEST_ANSWER {
            answer.push(stream.read_u8().await?);
        }
        let answer = String::from_utf8_lossy(&answer);
        let status = answer.lines().next().unwrap_or_default();
        match status.split(' ').nth(1).is_some_and(|code| code.starts_with('2')) {
            true => Ok(Route { stream, through: None }),
            false => Err(io::Error::other(format!("the host's own proxy said {status:.200}"))),
        }
    }
}

fn unescape(text: &str) -> Vec<u8> {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.split_at_checked(2).and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            None => bytes.extend([b'%'].into_iter().chain(part.bytes())),
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_and_loopback_go_direct() {
        let variables = [("https_proxy", "http://me:p%40ss@gate.test:8080/"), ("no_proxy", ".corp.test, 10.0.0.0/8")];
        let upstreams = Upstreams::of(&variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
        let to = |host: &str, purpose| upstreams.leading_to(&Destination::parse(host, 443).unwrap(), purpose).unwrap();
        assert_eq!(
            to("notcorp.test", Purpose::Tunnel).unwrap().authorization,
            "Proxy-Authorization: Basic bWU6cEBzcw==\r\n"
        );
        for host in ["corp.test", "a.corp.test", "10.1.1.1", "localhost"] {
            assert_eq!(to(host, Purpose::Tunnel), None, "{host}");
        }
        assert_eq!(to("example.test", Purpose::PlainHttp), None);
    }
}
