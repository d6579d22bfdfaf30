//! A sandbox's DNS server, for programs that ignore the proxy variables.
//!
//! It never asks another server, so a query cannot carry data out of the sandbox. It gives each name a *placeholder*
//! address instead. When a program connects to a placeholder, the runner knows which name was meant.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex, PoisonError};

use ipnet::Ipv4Net;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;

use crate::policy::hosts::rule::CanonicalHost;

/// The placeholders come from a range that is reserved for benchmarks. A sandbox has no route to it.
const PLACEHOLDERS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 16);
const MAX_NAMES: usize = 65_000;
const TIME_TO_LIVE_SECONDS: u32 = 60;
const MAX_QUERY_BYTES: usize = 1500;

/// The names that a sandbox has looked up, with their placeholders.
#[derive(Default)]
pub struct NameTable(Mutex<Names>);

#[derive(Default)]
struct Names {
    /// The names in the order of their placeholders.
    in_order: Vec<String>,
    placeholders: HashMap<String, Ipv4Addr>,
}

pub fn is_placeholder(address: IpAddr) -> bool {
    matches!(address.to_canonical(), IpAddr::V4(address) if PLACEHOLDERS.contains(&address))
}

impl NameTable {
    /// Returns the name that has the placeholder `address`.
    pub fn name_at(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address.to_canonical() else { return None };
        let index = address.to_bits().checked_sub(PLACEHOLDERS.network().to_bits() + 1)?;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).in_order.get(index as usize).cloned()
    }

    /// Returns the placeholder of `name`, or `None` if the table is full.
    fn placeholder_for(&self, name: &str) -> Option<Ipv4Addr> {
        let mut names = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !names.placeholders.contains_key(name) && names.in_order.len() < MAX_NAMES {
            names.in_order.push(name.into());
            let address = Ipv4Addr::from_bits(PLACEHOLDERS.network().to_bits() + names.in_order.len() as u32);
            names.placeholders.insert(name.into(), address);
        }
        names.placeholders.get(name).copied()
    }
}

/// Decides whether a name exists for a sandbox.
pub trait LookupAuthorizer: Send + Sync + 'static {
    /// Returns whether a connection to `name` is or could be allowed, on any port.
    fn may_reach(&self, name: &str) -> bool;

    /// Records that the lookup of `name` was denied. `client_port` is the UDP port of the process that asked.
    fn report_denied_lookup(&self, name: &str, client_port: u16) -> impl Future<Output = ()> + Send;
}

/// Answers the queries that arrive on `socket`, forever.
pub async fn serve(socket: UdpSocket, names: Arc<NameTable>, authorizer: impl LookupAuthorizer) {
    let mut query = [0; MAX_QUERY_BYTES];
    loop {
        // An error is about one datagram, and its sender asks again.
        let Ok((length, client)) = socket.recv_from(&mut query).await else { continue };
        let Some(answer) = answer(&query[..length], &names, |name| authorizer.may_reach(name)) else { continue };
        if let Some(name) = &answer.denied_name {
            authorizer.report_denied_lookup(name, client.port()).await;
        }
        let _ = socket.send_to(&answer.packet, client).await;
    }
}

pub(super) struct Answer {
    pub packet: Vec<u8>,
    /// The name, if its IPv4 address was asked for and denied. A resolver asks for both kinds of address, and that is
    /// one denial.
    denied_name: Option<String>,
}

/// Returns the answer to `query`, or `None` if it is not a query.
pub(super) fn answer(query: &[u8], names: &NameTable, may_reach: impl Fn(&str) -> bool) -> Option<Answer> {
    let query = Packet::parse(query).ok().filter(|packet| !packet.has_flags(PacketFlag::RESPONSE))?;
    let question = query.questions.first()?;
    let wants_address = question.qtype == QTYPE::TYPE(TYPE::A);
    let mut denied_name = None;
    let address = match CanonicalHost::parse(&question.qname.to_string()) {
        Ok(CanonicalHost::Name(name)) if name.ends_with(".localhost") => Some(Ipv4Addr::LOCALHOST),
        Ok(CanonicalHost::Name(name))
            if [".invalid", ".in-addr.arpa", ".ip6.arpa"].iter().any(|domain| name.ends_with(domain)) =>
        {
            None
        }
        Ok(CanonicalHost::Name(name)) if may_reach(&name) => names.placeholder_for(&name),
        Ok(CanonicalHost::Name(name)) => {
            denied_name = wants_address.then_some(name);
            None
        }
        _ => None,
    };

    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    match address {
        Some(address) if wants_address => {
            let data = RData::A(address.into());
            reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, TIME_TO_LIVE_SECONDS, data));
        }
        Some(_) => {}
        None => *reply.rcode_mut() = RCODE::NameError,
    }
    Some(Answer { packet: reply.build_bytes_vec().ok()?, denied_name })
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: &[u8] = b"\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01A\x07example\x00\x00\x01\x00\x01";

    #[test]
    fn a_name_keeps_its_placeholder_and_a_denied_name_does_not_exist() {
        let names = NameTable::default();
        for _ in 0..2 {
            assert!(answer(QUERY, &names, |_| true).unwrap().packet.ends_with(&[198, 18, 0, 1]));
        }
        assert_eq!(names.name_at("::ffff:198.18.0.1".parse().unwrap()).as_deref(), Some("a.example"));
        assert_eq!(names.name_at("198.18.0.2".parse().unwrap()), None);

        let denied = answer(QUERY, &names, |_| false).unwrap();
        assert_eq!(Packet::parse(&denied.packet).unwrap().rcode(), RCODE::NameError);
        assert_eq!(denied.denied_name.as_deref(), Some("a.example"));
    }
}
