//! The fuzz target for what an agent sends to its runner.

use std::time::Duration;

use super::protocol::{AgentRequest, NamedCall};
use crate::domain::gate::PermissionRequest;
use crate::fuzz::FuzzTarget;

pub const AGENT_REQUESTS: FuzzTarget =
    FuzzTarget { name: "agent_requests", seeds: agent_requests_seeds, check: check_agent_requests };

fn agent_requests_seeds() -> Vec<Vec<u8>> {
    let permissions = [
        PermissionRequest::Write("src/{a,b}/**".into()),
        PermissionRequest::Command("git 'push' -f".into()),
        PermissionRequest::Host("*.a.example:443".into()),
        PermissionRequest::Host("[2001:db8::1]:22".into()),
        PermissionRequest::Port(8080),
    ];
    let others = [
        AgentRequest::Brief,
        AgentRequest::Remember { text: "a".into(), lasts: Some(Duration::from_secs(9)) },
        AgentRequest::Act(NamedCall { name: "a".into(), request_id: None, args: [("b".into(), "c".into())].into() }),
    ];
    let all = permissions
        .map(|permission| AgentRequest::Permission { permission, reason: "why".into() })
        .into_iter()
        .chain(others);
    let mut seeds: Vec<_> = all.map(|request| serde_json::to_vec(&request).unwrap()).collect();
    seeds.push(br#"{"report":{"ending":"gave-up","reason":"a","next":"b"}}"#.into());
    seeds
}

/// A request is refused with a reason, or survives a round trip.
fn check_agent_requests(input: &[u8], _: usize) {
    match AgentRequest::parse(input) {
        // A grant is stored as this text, and parsed from it later.
        Ok(AgentRequest::Permission { permission, .. }) => {
            assert_eq!(PermissionRequest::parse(&permission.to_string()), Some(permission))
        }
        Ok(AgentRequest::Remember { lasts: Some(lasts), .. }) => {
            assert!(!crate::domain::text::duration(lasts).is_empty())
        }
        Ok(request) => assert!(AgentRequest::parse(&serde_json::to_vec(&request).unwrap()).is_ok()),
        Err(reason) => assert!(!reason.is_empty()),
    }
}
