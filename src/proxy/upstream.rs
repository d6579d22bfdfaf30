//! The upstream proxy: the HTTP proxy that the user's machine itself uses. It comes from `http_proxy` and `https_proxy`
//! in the shell that added the task.

use std::collections::BTreeMap;
use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

use super::dial::{DialPurpose, DialedConnection, connect, resolve};
use crate::policy::hosts::rule::{CanonicalHost, Destination, HostRule};

/// How much of the upstream proxy's response to CONNECT is read.
const MAX_RESPONSE_BYTES: usize = 16 * 1024;

/// The values of `http_proxy`, `https_proxy` and `no_proxy`.
pub struct UpstreamConfig {
    http_proxy: Option<String>,
    https_proxy: Option<String>,
    no_proxy: Vec<HostRule>,
}

/// The address and credentials of an upstream proxy.
#[derive(Debug, PartialEq)]
pub struct UpstreamProxy {
    address: Destination,
    /// The value for the `Proxy-Authorization` header, if the proxy's URL has credentials.
    pub authorization: Option<String>,
}

impl UpstreamConfig {
    pub fn from_variables(variables: &BTreeMap<String, String>) -> Self {
        let mut no_proxy = Vec::new();
        for entry in variables.get("no_proxy").map_or("", String::as_str).split([',', ' ']) {
            // In `no_proxy`, a name also covers its subdomains. An entry that is not a valid rule is ignored.
            let name = entry.trim_start_matches("*.").trim_start_matches('.');
            for pattern in [name, &format!("*.{name}")] {
                if let Ok(rule) = HostRule::parse(pattern) {
                    no_proxy.push(rule);
                }
            }
        }
        Self {
            http_proxy: variables.get("http_proxy").cloned(),
            https_proxy: variables.get("https_proxy").cloned(),
            no_proxy,
        }
    }

    /// Returns the proxy through which `destination` must be reached, or `None` for a direct connection.
    pub fn proxy_for(&self, destination: &Destination, purpose: DialPurpose) -> io::Result<Option<UpstreamProxy>> {
        let is_loopback = matches!(destination.host, CanonicalHost::Address(address) if address.is_loopback());
        if is_loopback || self.no_proxy.iter().any(|rule| rule.matches(destination)) {
            return Ok(None);
        }
        let url = match purpose {
            DialPurpose::PlainHttp => self.http_proxy.as_ref(),
            DialPurpose::Tunnel => self.https_proxy.as_ref().or(self.http_proxy.as_ref()),
        };
        let Some(url) = url else { return Ok(None) };
        match UpstreamProxy::parse(url) {
            Some(proxy) => Ok(Some(proxy)),
            None => Err(io::Error::other("the proxy in http_proxy or https_proxy is not an http:// URL")),
        }
    }
}

impl UpstreamProxy {
    /// Parses the value of a proxy variable, which has the form `[http://][user:password@]host[:port][/]`.
    fn parse(value: &str) -> Option<Self> {
        let value = if value.contains("://") { value.strip_prefix("http://")? } else { value };
        // People leave `/`, `?` and `#` unescaped in passwords, and a URL parser would take those for the end of the
        // host. So the credentials are split off first.
        let (credentials, address) = match value.rsplit_once('@') {
            Some((credentials, address)) => (Some(credentials), address),
            None => (None, value),
        };
        let url = Url::parse(&format!("http://{address}")).ok()?;
        let has_path = !url.path().trim_matches('/').is_empty();
        if has_path || url.query().is_some() || url.fragment().is_some() {
            return None;
        }
        let address = Destination::parse(url.authority(), 80).ok()?;
        let authorization = credentials.map(|credentials| {
            let decoded: Vec<u8> = percent_decode_str(credentials).collect();
            format!("Basic {}", BASE64.encode(decoded))
        });
        Some(Self { address, authorization })
    }

    /// Connects to this proxy and, for a tunnel, asks it to connect on to `destination`.
    pub async fn connect(self, destination: &Destination, purpose: DialPurpose) -> io::Result<DialedConnection> {
        let unreachable = |error| io::Error::other(format!("the host's upstream proxy is unreachable: {error}"));
        let addresses = resolve(&self.address).await.map_err(unreachable)?;
        let mut stream = connect(&addresses, self.address.port).await.map_err(unreachable)?;
        if purpose == DialPurpose::PlainHttp {
            return Ok(DialedConnection { stream, upstream: Some(self) });
        }
        let mut request = format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n");
        if let Some(authorization) = &self.authorization {
            request += &format!("Proxy-Authorization: {authorization}\r\n");
        }
        request += "\r\n";
        stream.write_all(request.as_bytes()).await?;
        // The response is read one byte at a time, because whatever follows it belongs to the tunnel.
        let mut response = Vec::new();
        while !response.ends_with(b"\r\n\r\n") && response.len() < MAX_RESPONSE_BYTES {
            response.push(stream.read_u8().await?);
        }
        let response = String::from_utf8_lossy(&response);
        let status_line = response.lines().next().unwrap_or_default();
        let is_success = status_line.split(' ').nth(1).is_some_and(|code| code.starts_with('2'));
        if !is_success {
            return Err(io::Error::other(format!("the host's upstream proxy responded with {status_line:.200}")));
        }
        Ok(DialedConnection { stream, upstream: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_in_no_proxy_and_loopback_are_reached_directly() {
        let variables = [("https_proxy", "http://me:p%40ss@gate.test:8080/"), ("no_proxy", ".corp.test, 10.0.0.0/8")];
        let config =
            UpstreamConfig::from_variables(&variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
        let proxy_for =
            |host: &str, purpose| config.proxy_for(&Destination::parse(host, 443).unwrap(), purpose).unwrap();
        assert_eq!(
            proxy_for("notcorp.test", DialPurpose::Tunnel).unwrap().authorization.unwrap(),
            "Basic bWU6cEBzcw=="
        );
        for host in ["corp.test", "a.corp.test", "10.1.1.1", "localhost"] {
            assert_eq!(proxy_for(host, DialPurpose::Tunnel), None, "{host}");
        }
        assert_eq!(proxy_for("example.test", DialPurpose::PlainHttp), None);
    }

    #[test]
    fn the_usual_forms_of_a_proxy_variable_are_parsed() {
        for (value, address, credentials) in [
            ("gate.test:3128", "gate.test:3128", None),
            ("gate.test", "gate.test:80", None),
            ("http://Gate_1.Test.:80//", "gate_1.test:80", None),
            ("localhost:3128/", "127.0.0.1:3128", None),
            ("http://[2001:db8::1]:8080/", "[2001:db8::1]:8080", None),
            ("[::1]", "[::1]:80", None),
            ("me:pw@192.0.2.1:8080", "192.0.2.1:8080", Some("me:pw")),
            ("http://CORP%5Cme:p%40%3a%zz%@gate.test", "gate.test:80", Some("CORP\\me:p@:%zz%")),
            ("http://me@corp:12/a?b#c@gate.test:1", "gate.test:1", Some("me@corp:12/a?b#c")),
            ("http://token:@gate.test", "gate.test:80", Some("token:")),
        ] {
            let proxy = UpstreamProxy::parse(value).expect(value);
            assert_eq!(proxy.address.to_string(), address);
            assert_eq!(proxy.authorization, credentials.map(|text| format!("Basic {}", BASE64.encode(text))));
        }
        for value in ["", "socks5://gate.test", "https://gate.test", "gate.test:0", "gate.test:x", "gate.test/a.pac"] {
            assert_eq!(UpstreamProxy::parse(value), None, "{value}");
        }
    }
}
