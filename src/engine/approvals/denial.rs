//! Builds the two forms of a denial: the record in the evidence, and the message to the agent.

use crate::domain::gate::{GateKind, GateRequest, PermissionRequest};
use crate::domain::role::{Decision, Ruling};
use crate::domain::run::Denial;
use crate::domain::text;

/// How much of a command line the evidence keeps. A gate always holds the whole line.
pub const MAX_RECORDED_COMMAND: usize = 32 * 1024;

/// A denial, with the message that tells the agent about it.
pub struct DenialNotice {
    pub denial: Denial,
    /// The message, without a line end. It names the rule, and what the agent can do about it.
    pub line: String,
}

impl DenialNotice {
    /// Builds the notice. `reason` says why the request was denied when the ruling itself only said to ask the user.
    pub fn of(request: &GateRequest, ruling: &Ruling, reason: Option<String>) -> Self {
        let subject = text::shorten(&request.subject, MAX_RECORDED_COMMAND);
        let denial =
            Denial { kind: request.kind, subject, rule: ruling.rule.clone(), reason: reason.or(ruling.reason.clone()) };
        let permission = permission_to_request(request, ruling).to_string();
        let advice = match permission.split_once(' ') {
            Some((flag, value)) if ruling.decision == Decision::Deny && ruling.by_default => {
                format!("To ask for it: checkrein agent request --{flag} {} --reason TEXT", text::command_line(&[value]))
            }
            _ if ruling.decision == Decision::Deny && !ruling.by_answer => {
                "`checkrein agent request` cannot lift this rule. If the task needs it: checkrein agent report blocked --reason TEXT".into()
            }
            _ => "If the task needs it: checkrein agent report blocked --reason TEXT".into(),
        };
        let line = format!(
            "checkrein: denied {}. {}",
            text::shorten(&text::escape_invisible(&denial.to_string()), 600),
            text::shorten(&text::escape_invisible(&advice), 300)
        );
        Self { denial, line }
    }
}

/// Returns the permission that the agent would have to request for the denied command, write or connection to be
/// allowed.
fn permission_to_request(request: &GateRequest, ruling: &Ruling) -> PermissionRequest {
    match request.kind {
        GateKind::File => PermissionRequest::Write(ruling.covers.clone()),
        GateKind::Network => {
            let is_loopback = matches!(&*ruling.covers, "127.0.0.1" | "[::1]");
            let port = request.subject.rsplit(':').next().and_then(|port| port.parse().ok());
            match port {
                Some(port) if is_loopback => PermissionRequest::Port(port),
                _ => PermissionRequest::Host(ruling.covers.clone()),
            }
        }
        _ => PermissionRequest::Command(ruling.covers.clone()),
    }
}
