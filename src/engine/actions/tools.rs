//! The tools that a run has: its role's, and those of the developer's config that it has been granted.

use std::collections::BTreeMap;

use crate::domain::action::ToolDefinition;
use crate::domain::gate::{Answerer, GateAnswer, GateKind, GateRequest, PermissionRequest, Scope};
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::runner::job::Job;
use crate::error::{Error, Result};

/// Those that it has, and those that it could request.
pub fn of(job: &Job, grants: &SharedGrants) -> Result<[BTreeMap<String, ToolDefinition>; 2]> {
    let configured = job.settings()?.tools;
    let permissions = &grants.lock().permissions;
    let is_granted = |(name, _): &(String, ToolDefinition)| {
        permissions
            .latest_answer(GateKind::Request, &PermissionRequest::Tool(name.clone()).to_string())
            .is_some_and(|answer| answer.approved)
    };
    let (mut own, mut spare): (BTreeMap<_, _>, BTreeMap<_, _>) = configured.into_iter().partition(is_granted);
    spare.retain(|name, _| !job.task.role.tools.contains_key(name));
    own.extend(job.task.role.tools.clone());
    Ok([own, spare])
}

/// For a request of a tool: shows the developer what it runs, or gives the answer where there is nothing to ask.
pub fn explain(job: &Job, grants: &SharedGrants, request: &mut GateRequest) -> Option<GateAnswer> {
    let PermissionRequest::Tool(name) =
        PermissionRequest::parse(&request.covers).filter(|_| request.kind == GateKind::Request)?
    else {
        return None;
    };
    let [own, spare] = match of(job, grants) {
        Ok(tools) => tools,
        Err(error) => return Some(GateAnswer::unanswered(Answerer::Role, error.one_line())),
    };
    request.document = spare.get(&name).map(|tool| format!("{}\n$ {}", tool.in_words(&name), tool.run));
    let unknown = || {
        Error::refused(format!("the developer's config has no tool \"{name}\""))
            .suggest(&name, &spare.keys().collect::<Vec<_>>())
    };
    match own.contains_key(&name) {
        true => Some(GateAnswer {
            approved: true,
            scope: Scope::Once,
            reason: Some("it has that tool already".into()),
            by: Answerer::Role,
        }),
        false => request.document.is_none().then(|| GateAnswer::unanswered(Answerer::Role, unknown().one_line())),
    }
}
