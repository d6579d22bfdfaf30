//! Where packages come from, as the settings and lockfiles of package managers name it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use url::{Host, Url};

use crate::policy::hosts::address;
use crate::policy::mask::Masker;

/// The words on a line that make the addresses in it those of packages, and not of a home page.
const KEYS: [&str; 8] = ["registry", "index", "resolved", "tarball", "find-links", "goproxy", "url = ", "\"dl\""];
const CREDENTIALS: [&str; 7] = ["token", "password", "_auth", "authident", "secret", "keyfile", "client-cert"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// On this machine's loopback.
    Port(u16),
    /// As a network rule has it.
    Host { rule: String, is_public: bool },
}

/// Of each line that is about a registry.
pub fn named_in(settings: &str) -> BTreeSet<Origin> {
    let is_about = |line: &&str| {
        !line.trim_start().starts_with(['#', ';']) && KEYS.iter().any(|key| line.to_lowercase().contains(key))
    };
    settings.lines().filter(is_about).flat_map(origins).collect()
}

/// Of every HTTP address in `text`, but those of git repositories.
pub fn origins(text: &str) -> Vec<Origin> {
    let words = text.split(|c: char| c.is_whitespace() || "\"',|=(){}".contains(c));
    let origin = |word: &str| {
        let url = Url::parse(word.strip_prefix("sparse+").unwrap_or(word)).ok()?;
        let port = url.port_or_known_default().filter(|_| matches!(url.scheme(), "http" | "https"))?;
        let address = match url.host()? {
            Host::Domain("localhost") => return Some(Origin::Port(port)),
            Host::Domain(_) => None,
            Host::Ipv4(address) => Some(IpAddr::from(address)),
            Host::Ipv6(address) => Some(address.into()),
        };
        Some(match address {
            Some(address) if address.is_loopback() => Origin::Port(port),
            _ => Origin::Host {
                rule: format!("{}:{port}", url.host_str()?),
                is_public: address.is_none_or(address::is_public),
            },
        })
    };
    words.filter_map(origin).collect()
}

/// It errs towards yes.
pub fn holds_credentials(settings: &str) -> bool {
    let has_user = |word: &str| {
        word.split_once("://").is_some_and(|(_, rest)| rest.split('/').next().is_some_and(|it| it.contains('@')))
    };
    CREDENTIALS.iter().any(|word| settings.to_lowercase().contains(word))
        || settings.split_whitespace().any(has_user)
        || !Masker::default().find(settings.as_bytes()).is_empty()
}

/// The variables that `${NAME}` stands for in an `.npmrc` or a `.yarnrc.yml`.
pub fn variables_in(settings: &str) -> impl Iterator<Item = &str> {
    let names = settings
        .split("${")
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next());
    names.filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_about_packages_name_hosts() {
        let settings = "homepage = \"https://home.example\"\n# registry=https://old.example\n@own:registry=https://me:pw@own.example/npm/\n\
            index = 'sparse+http://localhost:8080/'\nGOPROXY=http://10.0.0.7,direct\n\"resolved\": \"git+ssh://git@code.example/a\"";
        let host = |rule: &str, is_public| Origin::Host { rule: rule.into(), is_public };
        assert_eq!(
            named_in(settings),
            [Origin::Port(8080), host("10.0.0.7:80", false), host("own.example:443", true)].into()
        );
    }

    #[test]
    fn credentials_are_told_from_plain_settings() {
        ["//own.example/:_authToken=abc", "index-url = https://me:pw@own.example/simple"]
            .iter()
            .for_each(|it| assert!(holds_credentials(it)));
        assert!(!holds_credentials("@own:registry=https://own.example/@own/\naudit=false"));
    }
}
