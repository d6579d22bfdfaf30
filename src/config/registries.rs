//! Finds the package registries that a package manager's settings or lockfile name, for `checkrein init`.

use std::collections::BTreeSet;

use url::Url;

use crate::policy::hosts::rule::{CanonicalHost, Destination};
use crate::policy::mask::Masker;

/// Words that mark a line as being about a package registry. Other lines may have URLs too, such as a home page.
const REGISTRY_WORDS: [&str; 16] = [
    "<url>",
    "<add key",
    "source \"",
    "source '",
    "remote:",
    "repo:",
    "mirror",
    "channel",
    "registry",
    "index",
    "resolved",
    "tarball",
    "find-links",
    "goproxy",
    "url = ",
    "\"dl\"",
];
/// Words that suggest that a settings file holds a credential.
const CREDENTIAL_WORDS: [&str; 7] = ["token", "password", "_auth", "authident", "secret", "keyfile", "client-cert"];

/// The network location of a package registry.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum RegistryOrigin {
    /// A port on this machine's loopback interface.
    Port(u16),
    /// Any other host.
    Host(Destination),
}

/// Returns the origin of each URL on the lines of `settings` that are about a registry. Comments are skipped.
pub fn named_in(settings: &str) -> BTreeSet<RegistryOrigin> {
    let is_about_registry = |line: &&str| {
        let line = line.trim_start().to_lowercase();
        // A value may go on over several lines, each with one URL.
        let is_only_url = line.trim_start_matches('"').starts_with("http");
        !line.starts_with(['#', ';']) && (is_only_url || REGISTRY_WORDS.iter().any(|key| line.contains(key)))
    };
    settings.lines().filter(is_about_registry).flat_map(origins).collect()
}

/// Returns the origin of every HTTP or HTTPS URL in `text`. The URL of a git dependency, such as `git+https://…`, has
/// another scheme and is skipped.
pub fn origins(text: &str) -> Vec<RegistryOrigin> {
    let words = text.split(|c: char| c.is_whitespace() || "\"',|=(){}<>".contains(c));
    let origin = |word: &str| {
        let url = Url::parse(word.strip_prefix("sparse+").unwrap_or(word)).ok()?;
        let port = url.port_or_known_default().filter(|_| matches!(url.scheme(), "http" | "https"))?;
        Some(match CanonicalHost::parse(url.host_str()?).ok()? {
            CanonicalHost::Address(address) if address.is_loopback() => RegistryOrigin::Port(port),
            host => RegistryOrigin::Host(Destination { host, port }),
        })
    };
    words.filter_map(origin).collect()
}

/// Returns whether `settings` may contain a credential. When in doubt, the answer is `true`.
pub fn holds_credentials(settings: &str) -> bool {
    let has_user = |word: &str| {
        word.split_once("://")
            .is_some_and(|(_, rest)| rest.split('/').next().is_some_and(|authority| authority.contains('@')))
    };
    CREDENTIAL_WORDS.iter().any(|word| settings.to_lowercase().contains(word))
        || settings.split_whitespace().any(has_user)
        || !Masker::default().find(settings.as_bytes()).is_empty()
}

/// Returns the name of each variable that an `.npmrc` or a `.yarnrc.yml` refers to as `${NAME}`.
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
        let host = |rule: &str| RegistryOrigin::Host(Destination::parse(rule, 1).unwrap());
        assert_eq!(
            named_in(settings),
            [RegistryOrigin::Port(8080), host("10.0.0.7:80"), host("own.example:443")].into()
        );
    }

    #[test]
    fn settings_with_credentials_are_recognised() {
        assert!(holds_credentials("//own.example/:_authToken=abc"));
        assert!(holds_credentials("index-url = https://me:pw@own.example/simple"));
        assert!(!holds_credentials("@own:registry=https://own.example/@own/\naudit=false"));
    }
}
