//! The objects that `--json` prints. Programs rely on their fields: add new ones, but never rename or remove any.

use serde_json::{Value, json};

use crate::domain::candidate::Candidate;
use crate::domain::change::Change;
use crate::domain::gate::Gate;
use crate::domain::model::Usage;
use crate::domain::review::Branch;
use crate::domain::run::{CheckResult, DeliverableResult, ProofFinding, Run, TestSummary};
use crate::domain::task::Task;
use crate::engine::{Engine, MergeForecast, TaskStatus};
use crate::error::Result;

/// Returns a task as `list --json` prints it.
pub fn task_summary(status: &TaskStatus) -> Value {
    let task = &status.task;
    json!({
        "id": task.id,
        "project": task.project.to_string_lossy(),
        "state": task.state,
        "role": task.role.name,
        "waiting_for": status.waiting_for,
        "goal": task.spec.goal,
        "title": status.title(),
        "agent": task.spec.agent,
        "needs_you": status.needs_attention(),
        "added_at": task.added_at,
        "group": task.spec.group.as_ref().map(|group| &group.name),
        "issue": task.spec.issue,
        "rank": status.rank,
        "merge": null,
    })
}

/// Adds the forecast of a change's conflicts to the object of its task.
pub fn with_forecast(mut task: Value, forecast: Option<&MergeForecast>) -> Value {
    if let Some(MergeForecast { conflicts, collides_with }) = forecast {
        task["merge"] = json!({ "conflicts": conflicts, "collides_with": collides_with });
    }
    task
}

/// Returns the ranked candidates of a group, each with how it fares against the new tests of the others.
fn candidates(candidates: &[Candidate]) -> Value {
    let object = |(candidate, rank): (&Candidate, usize)| {
        let against = |other: &Candidate| json!({ "of": other.task.id, "passed": candidate.passed_tests_of(other), "total": other.new_test_count() });
        let new_tests = candidates.iter().filter(|other| other.new_test_count() > 0).map(against);
        json!({ "id": candidate.task.id, "rank": rank, "new_tests": new_tests.collect::<Value>() })
    };
    candidates.iter().zip(1..).map(object).collect()
}

/// Returns a task with its runs, as `show --json` prints it.
pub fn task_details(engine: &Engine, status: &TaskStatus) -> Result<Value> {
    let task = &status.task;
    let mut object = task_summary(status);
    object["command"] = json!(task.spec.command);
    object["dir"] = json!(task.spec.working_directory());
    object["provider"] = json!(task.resolved_agent.endpoint.as_ref().map(|endpoint| &endpoint.provider));
    object["direct"] = json!(task.resolved_agent.direct().is_some());
    object["features"] = match status.runs.iter().rfind(|run| run.round.is_some()) {
        Some(last_round) => json!(engine.features(task, last_round)?),
        None => Value::Null,
    };
    object["candidates"] = candidates(&engine.candidates(task)?);
    let mut runs = Vec::new();
    for run in &status.runs {
        runs.push(run_object(engine, task, run, &engine.shown_change(run)?));
    }
    object["runs"] = runs.into();
    Ok(object)
}

/// Returns a gate as `gates --json` prints it.
pub fn gate(gate: &Gate, task: &Task, run: &Run) -> Value {
    let request = &gate.request;
    json!({
        "id": gate.id,
        "task": task.id,
        "run": task.run_id(run.number),
        "project": task.project.to_string_lossy(),
        "kind": request.kind,
        "subject": request.subject,
        "rule": request.rule,
        "action": request.file_op,
        "reason": request.reason,
        "cwd": request.cwd,
        "program": request.program,
        "asker_gone": gate.asker_gone,
        "opened_at": gate.opened_at,
        "expires_at": gate.expires_at,
        "document": request.document,
    })
}

fn run_object(engine: &Engine, task: &Task, run: &Run, change: &Change) -> Value {
    let files = change.files.iter().map(|file| json!({ "path": file.path.to_string(), "status": file.status() }));
    let deliverables = run.findings().deliverables.iter();
    let check = |check: &CheckResult| {
        json!({
            "name": check.name,
            "passed": check.failure.is_none(),
            "exit_code": check.exit_code,
            "optional": check.optional,
            "hidden": check.hidden,
            "millis": check.millis,
            "tests": check.tests,
            "output": engine.check_output(check.output),
        })
    };
    let round = run.round.as_ref().map(|round| {
        json!({
            "feature": round.feature,
            "marked": round.marked,
            "checkpoint": run.is_checkpoint(),
            "stop": round.stop_reason,
        })
    });
    // The fields are built as two objects and joined, because so many exceed the recursion limit of `json!`.
    let outcome = json!({
        "id": task.run_id(run.number),
        "ending": run.ending(),
        "reason": run.reason(),
        "summary": run.report().and_then(|report| report.summary.as_ref()),
        "statement": run.report(),
        "exit_code": run.exit().map(|exit| exit.code()),
        "verdict": run.verdict(),
        "stage": run.stage(),
        "forced": run.is_forced(),
        "apply_refusal": run.apply_refusal(),
        "runner_pid": run.runner_pid(),
        "started_at": run.started_at,
        "ended_at": run.ended_at(),
        "files": files.collect::<Value>(),
        "deliverables": deliverables.map(deliverable).collect::<Value>(),
        "setup": run.findings().setup.as_ref().map(check),
        "checks": run.findings().checks.iter().map(check).collect::<Value>(),
        "rechecks": run.findings_before_write().map(|findings| findings.checks.iter().map(check).collect::<Value>()),
        "services": run.observed.services.iter().map(check).collect::<Value>(),
        "check_services": run.findings().services.iter().map(check).collect::<Value>(),
        "round": round,
        "commit": run.start.commit,
        "branch": run.branch().map(branch),
        "steps": run.steps().len(),
        "edited": run.edited(),
    });
    let details = json!({
        "start_branch": run.start.branch,
        "continued_branch": run.start.continued_branch,
        "merged": run.observed.history.merged.iter().map(|merged| &merged.id).collect::<Vec<_>>(),
        "commit_remarks": run.observed.commit_remarks,
        "worker": run.worker,
        "syncs": run.sync.count,
        "sync_refusal": run.sync.refusal,
        "landed_commit": run.landed_commit(),
        "tests": run.proof().all_tests().map(tests),
        "proof": run.proof().all_tests().map(|tests| tests.describe()),
        "findings": run.proof().findings.iter().map(finding).collect::<Value>(),
        "denials": run.observed.denials,
        "notes": run.observed.notes,
        "ports": run.published_ports(),
        "limited_by": run.observed.limited_by,
        "filtered": run.observed.limited_by.map(|_| !run.observed.is_unfiltered),
        "actions": run.actions,
        "flags": run.flags(),
        "reviews": run.reviews(),
        "partial": run.is_partial(),
        "held_back": run.auto_apply_hold_reason(),
        "pruned": run.is_pruned(),
        "built_on": run.start.built_on,
        "overlaps": run.observed.overlaps,
        "agent_state": run.agent_state(),
        "left_behind": run.observed.left_behind,
        "message": run.retry.as_ref().and_then(|retry| retry.message.as_ref()),
        "feedback": run.retry.as_ref().and_then(|retry| Some(&retry.feedback.as_ref()?.text)),
        "usage": run.usage.map_or_else(unknown_usage, |usage| json!(usage)),
    });
    [outcome, details].iter().filter_map(Value::as_object).flat_map(|part| part.clone()).collect()
}

/// Returns the usage of a run that had no gateway. Such a run may have called a model in another way, so each figure is
/// null instead of zero.
fn unknown_usage() -> Value {
    let Value::Object(fields) = json!(Usage::ZERO) else { return json!({}) };
    fields.into_iter().map(|(name, _)| (name, Value::Null)).collect()
}

fn tests(TestSummary { counts, fixed, added, broken, already_failing, flaky, .. }: TestSummary) -> Value {
    json!({
        "passed": counts.passed,
        "failed": counts.failed,
        "skipped": counts.skipped,
        "fixed": fixed,
        "added": added,
        "broken": broken,
        "already_failing": already_failing,
        "flaky": flaky,
    })
}

fn finding(ProofFinding { effect, text, is_hidden, place, .. }: &ProofFinding) -> Value {
    json!({
        "effect": effect,
        "text": text,
        "hidden": is_hidden,
        "path": place.as_ref().map(|place| &place.path),
        "line": place.as_ref().and_then(|place| place.line),
    })
}

fn deliverable(result: &DeliverableResult) -> Value {
    let met = result.problem.is_none();
    if result.is_action {
        json!({ "path": null, "action": result.path, "met": met })
    } else {
        json!({ "path": result.path, "action": null, "met": met })
    }
}

fn branch(Branch { name, commit, onto, pushed_to, pull_request, .. }: &Branch) -> Value {
    json!({ "name": name, "commit": commit, "onto": onto, "pushed_to": pushed_to, "pull_request": pull_request })
}
