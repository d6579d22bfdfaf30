//! Checks a stack, and bisects it to find the first change that breaks it.
//!
//! Changes whose checks need the same kind of sandbox share one, in which identical checks run once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use serde_json::json;

use super::queue::QueuedChange;
use super::stack::Stack;
use crate::domain::change::{Change, Digest};
use crate::domain::run::{Findings, RunKey, verdict};
use crate::domain::task::{Check, KnownFailures};
use crate::domain::text;
use crate::engine::apply::recheck::{self, CheckedTree};
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::rounds;
use crate::engine::runner::hooks;
use crate::engine::runner::job::Job;
use crate::engine::verify::examination::Depth;
use crate::error::{ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::workspace::base::Base;

pub enum StackVerdict<'a> {
    /// The checks have just run, and passed.
    Passed,
    /// The checks had passed on exactly these files already, so none ran.
    PassedBefore,
    Failed {
        culprit: &'a QueuedChange,
        reason: String,
        findings: Option<Box<Findings>>,
    },
    /// The change whose sandbox ran the checks was killed.
    Interrupted,
}

/// The changes that share a sandbox for their checks.
struct CheckGroup<'a> {
    key: Digest,
    members: Vec<&'a QueuedChange>,
}

/// What one group's checks found on one tree.
#[derive(Clone)]
struct GroupResult {
    findings: Findings,
    failures: Vec<String>,
    /// The run whose events record the checks.
    recorded_by: String,
}

/// Why the checks of a group did not run to their end.
enum CheckError {
    /// The error concerns the job of this change, which is not the leader.
    OfMember(RunKey, String),
    Interrupted,
    OfLeader(crate::error::Error),
}

type CheckResult<T> = std::result::Result<T, CheckError>;

pub struct StackChecker<'a> {
    leader: &'a Job,
    depth: Depth,
    /// The jobs of the other changes whose sandboxes have been needed.
    member_jobs: HashMap<RunKey, Job>,
    /// The project as it is in this round, for each set of files that a role shows.
    bases: HashMap<String, Arc<Base>>,
    /// The results so far, by a hash of the tree and of the group's members.
    results: HashMap<Digest, GroupResult>,
    /// The result that goes with each change of the stack that was checked last.
    latest: HashMap<RunKey, GroupResult>,
    /// How many times checks have really run.
    runs: usize,
    /// Whether the last culprit was at the bottom of its stack. The project itself may then be what fails, and bisecting
    /// would waste several runs on each change.
    suspects_project: bool,
}

impl From<crate::error::Error> for CheckError {
    fn from(error: crate::error::Error) -> Self {
        Self::OfLeader(error)
    }
}

impl<'a> StackChecker<'a> {
    pub fn new(leader: &'a Job, batch_size: usize) -> Self {
        Self {
            leader,
            depth: if batch_size == 1 { Depth::FailuresOnly } else { Depth::FailuresOnce },
            member_jobs: HashMap::new(),
            bases: HashMap::new(),
            results: HashMap::new(),
            latest: HashMap::new(),
            runs: 0,
            suspects_project: false,
        }
    }

    /// Returns the checks' results for a change of the stack that has passed, and the run whose events record them.
    pub fn findings_for(&self, run: RunKey) -> Option<(&Findings, &str)> {
        self.latest.get(&run).map(|result| (&result.findings, result.recorded_by.as_str()))
    }

    pub fn check<'s>(&mut self, stack: &Stack<'s>) -> Result<StackVerdict<'s>> {
        self.bases.clear();
        self.latest.clear();
        match self.find_culprit(stack) {
            Ok(verdict) => Ok(verdict),
            Err(CheckError::Interrupted) => Ok(StackVerdict::Interrupted),
            Err(CheckError::OfLeader(error)) => Err(error),
            Err(CheckError::OfMember(run, reason)) => {
                let layer = stack.layers.iter().find(|layer| layer.change.run.key == run);
                Ok(layer.map_or(StackVerdict::Interrupted, |layer| StackVerdict::Failed {
                    culprit: layer.change,
                    reason,
                    findings: None,
                }))
            }
        }
    }

    fn find_culprit<'s>(&mut self, stack: &Stack<'s>) -> CheckResult<StackVerdict<'s>> {
        let runs_before = self.runs;
        let full_height = stack.layers.len();
        // The stack passes up to the height `passing`, and fails at the height `failing`.
        let mut passing = 0;
        let mut failing = if self.suspects_project { full_height.min(1) } else { full_height };
        loop {
            if self.failure_at(stack, failing, false)?.is_none() {
                self.suspects_project = false;
                if failing == full_height {
                    return Ok(if self.runs == runs_before {
                        StackVerdict::PassedBefore
                    } else {
                        StackVerdict::Passed
                    });
                }
                passing = failing;
                failing = full_height;
                continue;
            }
            for height in passing + 1..failing {
                if self.is_known_to_pass(stack, height)? {
                    passing = height;
                }
            }
            while failing - passing > 1 {
                let middle = passing.midpoint(failing);
                match self.failure_at(stack, middle, false)? {
                    Some(_) => failing = middle,
                    None => passing = middle,
                }
            }
            // A flaky check must not cost a change its place, so the failure has to happen twice.
            let needs_second_try = self.depth == Depth::FailuresOnce;
            if let Some(result) = self.failure_at(stack, failing, needs_second_try)? {
                self.suspects_project = failing == 1;
                return Ok(failure_verdict(stack, failing, result));
            }
            self.leader
                .record_run_note("in the merge queue, a check failed once and then passed on the same files".into());
        }
    }

    /// Checks the lowest `height` layers, and returns the result of the first group that fails. With `retries_failure`,
    /// a failure that is known already is tried again.
    fn failure_at(
        &mut self,
        stack: &Stack<'_>,
        height: usize,
        retries_failure: bool,
    ) -> CheckResult<Option<GroupResult>> {
        let combined = stack.combined(height);
        for group in groups_of(stack, height) {
            let base = self.base_for(group.members[0])?;
            if self.is_as_verified(stack, height, &base) {
                continue;
            }
            let key = result_key(&group, &base, &combined);
            let known = self.results.get(&key).filter(|result| result.failures.is_empty() || !retries_failure);
            let result = match known {
                Some(result) => result.clone(),
                None => self.run_group(stack, height, &group, &base, &combined)?,
            };
            self.results.insert(key, result.clone());
            if !result.failures.is_empty() {
                return Ok(Some(result));
            }
            self.latest.extend(group.members.iter().map(|member| (member.run.key, result.clone())));
        }
        Ok(None)
    }

    fn is_known_to_pass(&mut self, stack: &Stack<'_>, height: usize) -> Result<bool> {
        let combined = stack.combined(height);
        for group in groups_of(stack, height) {
            let base = self.base_for(group.members[0])?;
            if self.results.get(&result_key(&group, &base, &combined)).is_none_or(|it| !it.failures.is_empty()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns whether the tree is exactly the one on which the lowest change got its verdict.
    fn is_as_verified(&self, stack: &Stack<'_>, height: usize, base: &Base) -> bool {
        let run = &stack.layers[0].change.run;
        height == 1 && run.has_passed_checks() && run.start.source == Some(base.source_digest())
    }

    fn base_for(&mut self, change: &QueuedChange) -> Result<Arc<Base>> {
        Ok(match self.bases.entry(change.project.policy.visibility_key().to_string()) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                entry.insert(Arc::new(Base::snapshot(&change.project, self.leader.holder)?.0)).clone()
            }
        })
    }

    /// Runs a group's checks in the leader's sandbox if that is of the right kind, and otherwise in its first member's.
    fn run_group(
        &mut self,
        stack: &Stack<'_>,
        height: usize,
        group: &CheckGroup<'_>,
        base: &Arc<Base>,
        combined: &Change,
    ) -> CheckResult<GroupResult> {
        self.runs += 1;
        let leader = self.leader;
        let first = group.members[0].run.key;
        if group.members.iter().any(|member| member.run.key == leader.key) {
            return Ok(examine_group(leader, stack, height, group, base, combined, self.depth)?);
        }
        // While this process has the run's lock, it is that run's runner.
        let live = LiveDirectory::of(&leader.paths, first);
        let lock =
            live.create().and_then(|()| FileLock::acquire_unless_cancelled(&live.lock_path(), &leader.project.cancel));
        let _lock = lock.cannot("take over a run in the merge queue")?;
        if !group.members[0].is_still_waiting(leader)? {
            return Err(CheckError::Interrupted);
        }
        let of_member = |error: crate::error::Error| CheckError::OfMember(first, error.one_line());
        let job = match self.member_jobs.entry(first) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Job::open(leader.paths.clone(), first).map_err(of_member)?),
        };
        job.end_leftover_sandbox();
        let result =
            hooks::recover(job).and_then(|()| examine_group(job, stack, height, group, base, combined, self.depth));
        job.record_progress([], |run| run.set_activity(None))?;
        match (result, job.kill_reason()) {
            (_, Some(_)) => Err(CheckError::Interrupted),
            (result, None) => result.map_err(of_member),
        }
    }
}

/// Sorts the lowest `height` layers into groups.
fn groups_of<'a>(stack: &Stack<'a>, height: usize) -> Vec<CheckGroup<'a>> {
    let mut groups = Vec::<CheckGroup<'a>>::new();
    for change in stack.layers[..height].iter().map(|layer| layer.change) {
        let key = sandbox_key(change);
        match groups.iter_mut().find(|group| group.key == key) {
            Some(group) => group.members.push(change),
            None => groups.push(CheckGroup { key, members: vec![change] }),
        }
    }
    groups
}

/// Returns a hash that is equal for two changes whose checks can share a sandbox.
fn sandbox_key(QueuedChange { task, .. }: &QueuedChange) -> Digest {
    let spec = &task.spec;
    let mut commands = spec.checks.iter().map(|check| &check.run).chain(&spec.setup);
    let depends_on_task = spec.is_long() || commands.any(|line| line.contains("CHECKREIN_"));
    // Known failures are allowed only in the checks of the task that has the sandbox.
    let excused_checks = (spec.known_failures == KnownFailures::Allow).then_some(&spec.checks);
    let own_key = depends_on_task.then_some(task.key);
    let key =
        json!([task.role, task.submitter.env, spec.on, spec.dir, spec.setup, spec.services, excused_checks, own_key]);
    Digest::of(key.to_string().as_bytes())
}

fn result_key(group: &CheckGroup<'_>, base: &Base, combined: &Change) -> Digest {
    let members: Vec<_> = group.members.iter().map(|member| member.run.key).collect();
    Digest::of(json!([members, base.source_digest(), combined.digest()]).to_string().as_bytes())
}

/// Runs the required checks of a group's members in the sandbox of `job`. The first group also runs the checks of the
/// changes that have been applied since the stack's runs began.
fn examine_group(
    job: &Job,
    stack: &Stack<'_>,
    height: usize,
    group: &CheckGroup<'_>,
    base: &Arc<Base>,
    combined: &Change,
    depth: Depth,
) -> Result<GroupResult> {
    let mut checks = Vec::<Check>::new();
    for member in &group.members {
        let own =
            if member.run.key == job.key { rounds::checks(job, &member.run)? } else { member.task.spec.checks.clone() };
        let earlier = checks.len();
        for check in own.into_iter().filter(|check| !check.optional) {
            if !checks[..earlier].iter().any(|known| is_same_check(known, &check)) {
                let is_name_taken = checks.iter().any(|known| known.name == check.name);
                let name =
                    if is_name_taken { format!("{} (of {})", check.name, member.task.id) } else { check.name.clone() };
                checks.push(Check { name, ..check });
            }
        }
    }
    let layers = &stack.layers[..height];
    let mut other_checks = Vec::new();
    if layers[0].change.run.key == group.members[0].run.key {
        for QueuedChange { task, run, .. } in layers.iter().map(|layer| layer.change) {
            let in_stack = layers.iter().flat_map(|layer| &layer.change.task.spec.checks);
            let known: Vec<_> = in_stack.chain(&other_checks).cloned().collect();
            other_checks.extend(recheck::checks_applied_since(&job.store, task, run, &known)?);
        }
    }
    // Another role's change may have a file that this role hides.
    let mut visible = combined.clone();
    visible.files.retain(|file| {
        base.is_source(&file.path)
            || !job.project.policy.hides(&file.path, false, false)
            || group.members.iter().any(|member| member.change.file(&file.path).is_some())
    });
    let tree = CheckedTree { base, merged: &visible, without_change: None };
    let mut findings = recheck::examine_merged(job, tree, &Change::default(), checks, &other_checks, depth)?;
    findings.deliverables.clear();
    job.record_progress(recheck::proof_event(&findings), |_| {})?;

    let mut failures = verdict::failures(&findings);
    failures.extend(recheck::doubts(&findings));
    if group.members.iter().any(|member| member.operation.request.is_automatic()) {
        failures.extend(findings.proof.holds().iter().map(ToString::to_string));
    }
    if failures.is_empty() {
        failures.extend(lost_fixes(group, &findings));
    }
    Ok(GroupResult { findings, failures, recorded_by: job.id.clone() })
}

fn is_same_check(one: &Check, other: &Check) -> bool {
    one.run == other.run && one.report == other.report && one.files == other.files && one.hidden == other.hidden
}

/// Describes the tests that a member had fixed and that fail in the stack. They fail on the base too, so they would
/// otherwise pass as known failures.
fn lost_fixes(group: &CheckGroup<'_>, findings: &Findings) -> Option<String> {
    let failing = &findings.proof.tests.as_ref()?.already_failing;
    group.members.iter().find_map(|member| {
        let lost: Vec<_> = member.run.proof().tests.as_ref()?.fixed.iter().filter(|id| failing.contains(id)).collect();
        (!lost.is_empty())
            .then(|| format!("{}, which {} had fixed, fails again", text::short_list(&lost), member.task.id))
    })
}

/// Blames the layer at `height` for a failure.
fn failure_verdict<'a>(stack: &Stack<'a>, height: usize, result: GroupResult) -> StackVerdict<'a> {
    let culprit = stack.layers[height - 1].change;
    let below: Vec<_> = stack.layers[..height - 1].iter().map(|layer| &layer.change.task.id).collect();
    let what = if below.is_empty() {
        "the project has changed since the run began, and the merged result fails".into()
    } else {
        format!("on top of {} it fails", text::short_list(&below))
    };
    let reason = format!("{what}: {}; {}", result.failures.join("; "), recheck::failure_hint(&culprit.run));
    StackVerdict::Failed { culprit, reason, findings: Some(Box::new(result.findings)) }
}
