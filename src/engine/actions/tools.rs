//! The tools that a run has: those of its role, and those from the user's config that it has been granted.

use std::collections::BTreeMap;

use crate::domain::action::ToolDefinition;
use crate::domain::gate::{AnswerScope, Answerer, GateAnswer, GateKind, GateRequest, PermissionRequest};
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::runner::job::Job;
use crate::error::{Error, Result};

/// The tools that a run can use or ask for, by name.
pub struct RunTools {
    pub available: BTreeMap<String, ToolDefinition>,
    /// The tools in the user's config that the run has not been granted.
    pub requestable: BTreeMap<String, ToolDefinition>,
}

/// Returns the run's tools, given what it has been granted so far.
pub fn for_run(job: &Job, grants: &SharedGrants) -> Result<RunTools> {
    let configured = job.settings()?.tools;
    let permissions = &grants.lock().permissions;
    let is_granted = |(name, _): &(String, ToolDefinition)| {
        permissions
            .latest_answer(GateKind::Request, &PermissionRequest::Tool(name.clone()).to_string())
            .is_some_and(|answer| answer.approved)
    };
    let (mut available, mut requestable): (BTreeMap<_, _>, BTreeMap<_, _>) =
        configured.into_iter().partition(is_granted);
    requestable.retain(|name, _| !job.task.role.tools.contains_key(name));
    available.extend(job.task.role.tools.clone());
    Ok(RunTools { available, requestable })
}

/// Prepares a request for a tool by attaching the command that the tool runs, for the user to see. Returns an answer if
/// there is nothing to ask, because the run has the tool already or no such tool exists.
pub fn prepare_request(job: &Job, grants: &SharedGrants, request: &mut GateRequest) -> Option<GateAnswer> {
    if request.kind != GateKind::Request {
        return None;
    }
    let PermissionRequest::Tool(name) = PermissionRequest::parse(&request.covers)? else { return None };
    let RunTools { available, requestable } = match for_run(job, grants) {
        Ok(tools) => tools,
        Err(error) => return Some(GateAnswer::unanswered(Answerer::Role, error.one_line())),
    };
    request.document = requestable.get(&name).map(|tool| format!("{}\n$ {}", tool.describe(&name), tool.run));
    if available.contains_key(&name) {
        let reason = Some("it has that tool already".into());
        return Some(GateAnswer { approved: true, scope: AnswerScope::Once, reason, by: Answerer::Role });
    }
    if request.document.is_some() {
        return None;
    }
    let error = Error::refused(format!("the developer's config has no tool \"{name}\""))
        .suggest(&name, &requestable.keys().collect::<Vec<_>>());
    Some(GateAnswer::unanswered(Answerer::Role, error.one_line()))
}
