//! Reviewers. A reviewer is an ordinary task that comes after the reviewed one, and uses the same agent under the
//! reviewer's role.

use jiff::Timestamp;

use crate::describe::summary;
use crate::domain::event::Event;
use crate::domain::queue::SchedulingInfo;
use crate::domain::review::{ReviewResult, Reviewer};
use crate::domain::role::Role;
use crate::domain::run::Run;
use crate::domain::task::{ApplyMode, Task, TaskKey, TaskSpec, TaskState};
use crate::domain::text;
use crate::engine::apply::changes;
use crate::engine::store::Store;
use crate::engine::tasks::add::unused_id;
use crate::engine::{evidence, runs};
use crate::error::{ErrorContext, Result};
use crate::policy::environment;
use crate::secrets::masker;
use crate::workspace::blobs::BlobStore;
use crate::workspace::patch;

/// The most bytes of the patch in a reviewer's goal, which must fit in one environment variable.
const MAX_PATCH_BYTES: usize = 60_000;
const MAX_FINDINGS: usize = 20;

/// Queues the reviewers of a run that has just finished with a change that is verified or unchecked.
pub fn queue(store: &Store, blobs: &BlobStore, task: &Task, run: &Run) -> Result<Vec<TaskKey>> {
    if task.spec.reviewers.is_empty()
        || !run.is_accepted()
        || !run.completes_task()
        || !run.has_undecided_change()
        || !run.reviews().is_empty()
    {
        return Ok(Vec::new());
    }
    let mut diff = Vec::new();
    for file in &changes::including_applied_steps(store, run, blobs)?.files {
        patch::write(file, blobs, patch::BinaryFiles::Named, &mut diff).cannot("read the change")?;
    }
    let findings = summary::finding_lines_for_agent(run).into_iter().take(MAX_FINDINGS);
    let findings: Vec<_> = findings.map(|finding| format!("- {}", text::shorten(&finding.text, 400))).collect();
    let goal = format!(
        "Review the change below, which is already in your working tree. Change nothing. If it does what it was for and you \
         would merge it, report `done` with a summary. If not, report `blocked`, with your objection as the reason.\n\n\
         Look for special-casing: code that recognises the inputs of a test, or that it is being tested, and does not solve \
         the problem in general. Look also for tests that were weakened, skipped or removed.\n\n\
         It was for: {}\n\ncheckrein found:\n{}\n\n```diff\n{}```",
        text::abridge(&task.spec.subject(), 20_000),
        findings.join("\n").replace('\0', ""),
        text::abridge(&masker().mask_text(&String::from_utf8_lossy(&diff)), MAX_PATCH_BYTES).replace('\0', "")
    );
    let mut keys = Vec::new();
    for Reviewer { name, role } in &task.spec.reviewers {
        let mut reviewer = reviewer_task(task, role, run, goal.clone());
        reviewer.id = unused_id(store, &task.project, &format!("review-{}", task.id), run.number)?;
        keys.push(store.insert_task(&reviewer)?);
        let review = ReviewResult { name: name.clone(), task: reviewer.id, approves: None, comment: None };
        runs::update(store, run.key, |run| run.record_review(review))?;
    }
    Ok(keys)
}

/// If the task that has just ended is a reviewer, records its result on the run that it reviewed.
pub fn pass_on_result(store: &Store, key: TaskKey, state: TaskState) -> Result<()> {
    let entry = store.queue_entry(key)?;
    let Some(reviewed) = entry.scheduling.reviews else { return Ok(()) };
    let reviewed_run = store.run(reviewed)?;
    let Some(pending) = reviewed_run.reviews().iter().find(|review| review.task == entry.id) else { return Ok(()) };

    // A reviewer that was cancelled in the queue has no run.
    let run = store.runs(key)?.pop().unwrap_or_default();
    let approves = state == TaskState::Done;
    let comment = match run.report() {
        Some(report) => report.reason.clone().or_else(|| report.summary.clone()),
        None if approves => None,
        None => Some(run.reason().map_or_else(|| format!("it is {state}"), String::from)),
    };
    let review = ReviewResult { approves: Some(approves), comment, ..pending.clone() };
    runs::update(store, reviewed, |run| run.record_review(review.clone()))?;
    evidence::record(store, reviewed, Event::Review { review })
}

/// Builds the task that reviews `run` under `role`.
fn reviewer_task(task: &Task, role: &Role, run: &Run, goal: String) -> Task {
    let spec = TaskSpec {
        goal: Some(goal),
        role: role.name.clone(),
        interactive: false,
        open: false,
        features: None,
        group: None,
        arguments: Vec::new(),
        model: if role.models.is_empty() { task.spec.model.clone() } else { None },
        after: vec![task.id.clone()],
        claims: Vec::new(),
        apply: ApplyMode::Never,
        budget: Default::default(),
        stop_when: None,
        deliver: Vec::new(),
        actions: Vec::new(),
        checks: Vec::new(),
        reviewers: Vec::new(),
        ..task.spec.clone()
    };
    let sandbox_variables =
        task.scheduling.sandbox_variables.iter().filter(|name| role.env.contains(name)).cloned().collect();
    let scheduling = SchedulingInfo {
        role: role.name.clone(),
        claims: Vec::new(),
        template: None,
        is_open: false,
        candidates: Vec::new(),
        behind: Vec::new(),
        after: vec![task.key],
        reviews: Some(run.key),
        sandbox_variables,
        ..task.scheduling.clone()
    };
    let mut submitter = task.submitter.clone();
    submitter.env.retain(|name, _| environment::survives_role_change(name, &task.role.env, &role.env));
    let role = Role { actions: Default::default(), ..role.clone() };
    Task {
        state: TaskState::Queued,
        added_at: Timestamp::now(),
        spec,
        role,
        submitter,
        scheduling,
        retry: None,
        ..task.clone()
    }
}
