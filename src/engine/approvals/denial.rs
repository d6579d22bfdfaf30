//! A denial as the evidence keeps it, and as the agent is told it.

use crate::domain::gate::{GateKind, GateRequest, PermissionRequest};
use crate::domain::role::{Decision, Ruling};
use crate::domain::run::Denial;
use crate::domain::text;

/// How much of a command line the evidence keeps. A gate always has all of it.
pub const LONGEST_RECORDED: usize = 32 * 1024;

pub struct Refusal {
    pub denial: Denial,
    /// One line, with no line end: the rule, and what the agent can do about it.
    pub line: String,
}

impl Refusal {
    /// `reason` is given when the ruling only said to ask.
    pub fn of(request: &GateRequest, ruling: &Ruling, reason: Option<String>) -> Self {
        let subject = text::shorten(&request.subject, LONGEST_RECORDED);
        let denial =
            Denial { kind: request.kind, subject, rule: ruling.rule.clone(), reason: reason.or(ruling.reason.clone()) };
        let wish = match request.kind {
            GateKind::File => PermissionRequest::Write(ruling.covers.clone()),
            GateKind::Network => {
                let local_port = request
                    .subject
                    .rsplit(':')
                    .next()
                    .filter(|_| matches!(&*ruling.covers, "127.0.0.1" | "[::1]"))
                    .and_then(|port| port.parse().ok());
                local_port.map_or_else(|| PermissionRequest::Host(ruling.covers.clone()), PermissionRequest::Port)
            }
            _ => PermissionRequest::Command(ruling.covers.clone()),
        }
        .to_string();
        let advice = match wish.split_once(' ') {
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
            text::shorten(&text::visible(&denial.to_string()), 600),
            text::shorten(&text::visible(&advice), 300)
        );
        Self { denial, line }
    }
}
