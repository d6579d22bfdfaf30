//! Offers to let tasks reach a project's package registries. A mirror on a private network is offered together with its
//! address, because a role must name that too.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use super::{GrantOffer, RoleGrant};
use crate::config::registries::RegistryOrigin;
use crate::config::settings::Settings;
use crate::domain::text;
use crate::os::thread;
use crate::policy::hosts::address::AddressKind;
use crate::policy::hosts::rule::Destination;
use crate::proxy::dial;

/// How long `init` waits for a package manager or for DNS to answer.
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

/// A lockfile may name any number of hosts.
const MAX_REGISTRIES: usize = 50;

/// Where the mention of a registry was found.
pub struct RegistrySource {
    pub description: String,
    /// Whether the registry comes from the user's own settings, and not from a file of the project.
    pub is_users_own: bool,
}

pub fn offers(
    origins: BTreeMap<RegistryOrigin, RegistrySource>,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Vec<GrantOffer> {
    let mut origins: Vec<_> = origins.into_iter().collect();
    if origins.len() > MAX_REGISTRIES {
        warnings.push(format!("the project names {} registries, and only {MAX_REGISTRIES} are offered", origins.len()));
        origins.sort_by_key(|(_, source)| !source.is_users_own);
        origins.truncate(MAX_REGISTRIES);
    }
    let deadline = Instant::now() + LOOKUP_TIMEOUT;
    let lookups: Vec<_> = origins.iter().map(|(origin, _)| start_lookup(origin, settings)).collect();
    let mut offers = Vec::new();
    for ((origin, source), lookup) in origins.iter().zip(lookups) {
        let destination = match origin {
            RegistryOrigin::Port(port) => {
                offers.push(port_offer(*port, source));
                continue;
            }
            RegistryOrigin::Host(destination) => destination,
        };
        let found = lookup.map(|lookup| lookup.recv_timeout(deadline.saturating_duration_since(Instant::now())));
        if let Some(Err(_)) = found {
            warnings.push(format!(
                "looking up {} timed out after {}. If its address is private, a run will ask you about that",
                destination.host,
                text::duration(LOOKUP_TIMEOUT)
            ));
        }
        let addresses = found.and_then(Result::ok).unwrap_or_default();
        let kinds =
            addresses.into_iter().map(|address| (address, AddressKind::of(address, dial::is_own_address(address))));
        match host_offer(destination, &kinds.collect::<Vec<_>>(), source) {
            Ok(offer) => offers.push(offer),
            Err(warning) => warnings.push(warning),
        }
    }
    offers
}

/// Starts to look up a registry's addresses, unless the config gives it one.
fn start_lookup(origin: &RegistryOrigin, settings: &Settings) -> Option<Receiver<BTreeSet<IpAddr>>> {
    let RegistryOrigin::Host(destination) = origin else { return None };
    if settings.resolve.contains_key(&destination.host) {
        return None;
    }
    let (sender, receiver) = channel();
    let destination = destination.to_string();
    // If the thread cannot start, the receiver reports that no answer came.
    let _ = thread::spawn("lookup", move || {
        // Behind a company's proxy, often only that proxy can resolve a name.
        let addresses = destination.to_socket_addrs().into_iter().flatten();
        sender.send(addresses.map(|address| address.ip()).collect()).is_ok()
    });
    Some(receiver)
}

fn offer(what: &str, source: &RegistrySource, if_no: &str, is_safe: bool, grants: Vec<RoleGrant>) -> GrantOffer {
    GrantOffer {
        question: format!("Allow {what}, which {} gets packages from?", source.description),
        if_yes: "tasks and checks reach it without asking, and can send it anything".into(),
        if_no: if_no.into(),
        is_safe,
        grants,
    }
}

fn port_offer(port: u16, source: &RegistrySource) -> GrantOffer {
    let what = format!("port {port} of this machine");
    offer(&what, source, "installs from it fail", source.is_users_own, vec![RoleGrant::Port(port)])
}

/// Returns the offer for a registry that has these `addresses`, or else a warning that says why there is none.
fn host_offer(
    destination: &Destination,
    addresses: &[(IpAddr, AddressKind)],
    source: &RegistrySource,
) -> Result<GrantOffer, String> {
    let if_no = "a run asks you for it, and its checks cannot reach it otherwise";
    let mut grants = vec![RoleGrant::Host(destination.to_string())];
    if addresses.is_empty() || addresses.iter().any(|(_, kind)| *kind == AddressKind::Public) {
        return Ok(offer(&destination.to_string(), source, if_no, true, grants));
    }
    let private: Vec<_> =
        addresses.iter().filter(|(_, kind)| *kind != AddressKind::Restricted).map(|(address, _)| *address).collect();
    if private.is_empty() {
        return Err(format!(
            "{destination} is at the link-local or reserved address {}, so tasks reach it only if you add both to network.allow",
            addresses[0].0
        ));
    }
    grants
        .extend(private.iter().map(|address| RoleGrant::Host(SocketAddr::new(*address, destination.port).to_string())));
    let what = format!("{destination}, at the private address {}", text::short_list(&private));
    Ok(offer(&what, source, if_no, source.is_users_own, grants))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offered(address: &str, is_users_own: bool) -> Result<(Vec<String>, bool), String> {
        let address: IpAddr = address.parse().unwrap();
        let source = RegistrySource { description: String::new(), is_users_own };
        let destination = Destination::parse("mirror.example", 443).unwrap();
        let offer = host_offer(&destination, &[(address, AddressKind::of(address, false))], &source)?;
        Ok((offer.grants.iter().map(|grant| grant.entry().1.as_str().unwrap().into()).collect(), offer.is_safe))
    }

    #[test]
    fn a_private_address_is_taken_unasked_only_for_the_users_own_registry() {
        let both = vec!["mirror.example:443".to_owned(), "10.1.2.3:443".into()];
        assert_eq!(offered("10.1.2.3", true), Ok((both.clone(), true)));
        assert_eq!(offered("10.1.2.3", false), Ok((both, false)));
        assert_eq!(offered("fd12::1", true).unwrap().0[1], "[fd12::1]:443");
        assert_eq!(offered("1.2.3.4", false), Ok((vec!["mirror.example:443".into()], true)));
        assert!(offered("169.254.169.254", true).unwrap_err().contains("link-local"));
    }
}
