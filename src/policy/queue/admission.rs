//! Decides which queued tasks start now, and what each of the others waits for. This decision is called admission.
//!
//! The scheduler acts on the plan, and `checkrein list` explains the queue from the same plan.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::claims;
use crate::domain::gate::GateId;
use crate::domain::queue::{BlockReason, QueueEntry, SchedulingInfo};
use crate::domain::task::{TaskKey, TaskState};

/// The longest wait between two attempts of a task, unless the configured first wait is already longer.
const MAX_BACKOFF: Duration = Duration::from_secs(10 * 60);

/// The first words of the failure reason of a task that failed only because a task in its `after` list did.
pub const PREDECESSOR_FAILED_PREFIX: &str = "it comes after";

/// Whether queued tasks may start at all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum AdmissionState {
    #[default]
    Open,
    /// The user ran `pause --all`.
    Paused,
    /// The user ran `kill --all`.
    Stopped,
}

/// The limits on starting tasks, from the `[queue]` table of `config.toml`.
#[derive(Debug, Clone)]
pub struct QueueRules {
    /// The maximum number of tasks that run at once on this machine.
    pub slots: usize,
    /// The maximum number of tasks that run at once on each worker.
    pub workers: BTreeMap<String, usize>,
    /// The maximum number of tasks that run at once with each role.
    pub roles: BTreeMap<String, usize>,
    /// The maximum number of tasks that run at once with each agent.
    pub agents: BTreeMap<String, usize>,
    /// The maximum number of tasks that run at once with each model provider.
    pub providers: BTreeMap<String, usize>,
    /// The memory that must be free for a task to start, in bytes.
    pub free_memory: u64,
    /// The disk space that must be free for a task to start, in bytes.
    pub free_disk: u64,
    /// The dollars that may be spent in 24 hours before tasks that use a model are held back.
    pub daily_cost: Option<f64>,
    /// The wait before a task's second attempt. Each later wait is four times as long as the one before.
    pub backoff: Duration,
    /// How long a runner or the scheduler may go without renewing its lease before it counts as hung.
    pub lease: Duration,
    /// Why config.toml cannot be read, if it cannot. The real limits are then unknown, so nothing is admitted.
    pub config_error: Option<String>,
}

/// Everything that admission depends on, as it was at one moment.
#[derive(Debug, Clone, Default)]
pub struct QueueSnapshot {
    pub now: Timestamp,
    pub admission: AdmissionState,
    pub rules: QueueRules,
    /// The queued tasks, ordered by priority and then by age.
    pub queued: Vec<QueueEntry>,
    pub running: Vec<QueueEntry>,
    /// The tasks whose change is being applied. They take no slot. They keep their named claims, because an apply may
    /// run the checks again.
    pub applying: Vec<QueueEntry>,
    /// The id and the state of each task that a queued task names in `after`, or waits behind.
    pub predecessors: HashMap<TaskKey, (String, TaskState)>,
    /// The tasks whose API key the scheduler does not have, each with the name of the variable that should hold it.
    pub missing_keys: Vec<(TaskKey, String)>,
    /// The long tasks whose last round waits for the user's approval, each with its gate.
    pub awaiting_approval: HashMap<TaskKey, GateId>,
    pub free_memory: Option<u64>,
    pub free_disk: Option<u64>,
    /// The dollars spent on models in the last 24 hours.
    pub spent: f64,
}

/// What the scheduler should do with one queued task.
#[derive(Debug, Clone, PartialEq)]
pub enum AdmissionDecision {
    Start,
    /// The task is a template: it never runs itself, but queues a new task once in each `every` period. The next one is
    /// due.
    QueueFromTemplate,
    /// The task fails without running, for this reason.
    Fail(String),
    Wait(BlockReason),
}

impl Default for QueueRules {
    fn default() -> Self {
        Self {
            slots: 4,
            workers: BTreeMap::new(),
            roles: BTreeMap::new(),
            agents: BTreeMap::new(),
            providers: BTreeMap::new(),
            free_memory: 256 << 20,
            free_disk: 256 << 20,
            daily_cost: None,
            backoff: Duration::from_secs(2),
            lease: Duration::from_secs(30),
            config_error: None,
        }
    }
}

impl QueueSnapshot {
    /// Returns the decision for each queued task, in the queue's order.
    pub fn plan(&self) -> Vec<(&QueueEntry, AdmissionDecision)> {
        // The tasks that are running, or that this plan starts.
        let mut active: Vec<&QueueEntry> = self.running.iter().collect();
        // The tasks that are ready, and wait only for a slot, a claim or another resource.
        let mut waiting: Vec<&QueueEntry> = Vec::new();
        let mut plan = Vec::new();
        for entry in &self.queued {
            let decision = if let Some(decision) = self.decision_if_not_ready(entry) {
                // A task that is not ready reserves no claims, because it may be waiting for a task that needs them.
                decision
            } else if let Some(block_reason) = self.missing_resource(entry, &active, &waiting) {
                waiting.push(entry);
                AdmissionDecision::Wait(block_reason)
            } else {
                active.push(entry);
                AdmissionDecision::Start
            };
            plan.push((entry, decision));
        }
        plan
    }

    /// Returns the decision for a task that does not compete for slots and claims now, or `None` if the task is ready
    /// to compete.
    fn decision_if_not_ready(&self, entry: &QueueEntry) -> Option<AdmissionDecision> {
        for (id, state) in self.predecessors_of(entry) {
            let outcome = match state {
                TaskState::Failed => "has failed",
                TaskState::Cancelled => "was cancelled",
                _ => continue,
            };
            return Some(AdmissionDecision::Fail(format!(
                "{PREDECESSOR_FAILED_PREFIX} {id}, which {outcome}; retry that, and then this"
            )));
        }
        if let Some(period) = entry.scheduling.every {
            return Some(match self.template_block_reason(entry, period) {
                Some(block_reason) => AdmissionDecision::Wait(block_reason),
                None => AdmissionDecision::QueueFromTemplate,
            });
        }
        self.task_block_reason(entry).map(AdmissionDecision::Wait)
    }

    /// Returns why a template cannot queue its next task yet.
    fn template_block_reason(&self, template: &QueueEntry, period: Duration) -> Option<BlockReason> {
        if let Some(block_reason) = self.missing_api_key(template) {
            return Some(block_reason);
        }
        if let Some((until, left)) = self.time_left(template, period) {
            return Some(BlockReason::NextRepetition { until, left });
        }
        if let Some(block_reason) = self.closed_reason() {
            return Some(block_reason);
        }
        let mut unfinished = self.queued.iter().chain(&self.running);
        let previous = unfinished.find(|other| other.scheduling.template == Some(template.key))?;
        Some(BlockReason::PreviousRepetition(previous.id.clone()))
    }

    /// Returns why an ordinary task could not start even if a slot and its claims were free.
    fn task_block_reason(&self, entry: &QueueEntry) -> Option<BlockReason> {
        if let Some(block_reason) = self.closed_reason() {
            return Some(block_reason);
        }
        if let Some(gate) = self.awaiting_approval.get(&entry.key) {
            return Some(BlockReason::RoundApproval(*gate));
        }
        if let Some(block_reason) = self.missing_api_key(entry) {
            return Some(block_reason);
        }
        for (id, state) in self.predecessors_of(entry) {
            if !matches!(state, TaskState::Review | TaskState::Done) {
                return Some(BlockReason::Predecessor { id: id.clone(), state: *state });
            }
        }
        for key in &entry.scheduling.behind {
            if let Some((id, state)) = self.predecessors.get(key)
                && (state.is_active() || self.applying.iter().any(|applying| applying.key == *key))
            {
                return Some(BlockReason::EarlierRetry(id.clone()));
            }
        }
        if let Some((until, left)) = self.time_left(entry, self.backoff(entry.tries)) {
            return Some(BlockReason::BackOff { until, left });
        }
        let uses_model = entry.scheduling.provider.is_some();
        if uses_model
            && let Some(max_cost) = self.rules.daily_cost
            && self.spent >= max_cost
        {
            return Some(BlockReason::Cost { spent: self.spent, limit: max_cost });
        }
        None
    }

    /// Returns the id and the state of each task that `entry` comes after.
    fn predecessors_of(&self, entry: &QueueEntry) -> impl Iterator<Item = &(String, TaskState)> {
        entry.scheduling.after.iter().filter_map(|key| self.predecessors.get(key))
    }

    /// Returns why no task at all may start, if that is so.
    fn closed_reason(&self) -> Option<BlockReason> {
        match self.admission {
            AdmissionState::Open => self.rules.config_error.clone().map(BlockReason::Config),
            AdmissionState::Paused => Some(BlockReason::Paused),
            AdmissionState::Stopped => Some(BlockReason::Stopped),
        }
    }

    fn missing_api_key(&self, entry: &QueueEntry) -> Option<BlockReason> {
        let (_, variable) = self.missing_keys.iter().find(|(task, _)| *task == entry.key)?;
        Some(BlockReason::Variable(variable.clone()))
    }

    /// Returns how long a task waits after it has failed `failures` times in a row.
    fn backoff(&self, failures: u32) -> Duration {
        let factor = 4u32.saturating_pow(failures.saturating_sub(1));
        let max_backoff = MAX_BACKOFF.max(self.rules.backoff);
        self.rules.backoff.saturating_mul(factor).min(max_backoff)
    }

    /// Returns when a `delay` after the entry's last try ends, and how much of it is left. Returns `None` if the delay
    /// is over, or if there has been no try.
    fn time_left(&self, entry: &QueueEntry, delay: Duration) -> Option<(Timestamp, Duration)> {
        if entry.tries == 0 {
            return None;
        }
        // If the clock was set back, the delay seems to begin in the future. It then counts as over.
        let elapsed = Duration::try_from(self.now.duration_since(entry.since)).ok()?;
        if elapsed >= delay {
            return None;
        }
        let until = entry.since.checked_add(delay).ok()?;
        Some((until, delay - elapsed))
    }

    /// Returns the claim, slot, memory or disk space that a ready task lacks.
    ///
    /// `waiting` holds the ready tasks further up the queue that could not start. A task may not take a claim that one
    /// of them needs, because many narrow claims could otherwise starve a wide one.
    fn missing_resource(
        &self,
        entry: &QueueEntry,
        active: &[&QueueEntry],
        waiting: &[&QueueEntry],
    ) -> Option<BlockReason> {
        let conflict =
            |other: &QueueEntry, only_named| claims::conflict(&entry.scheduling, &other.scheduling, only_named);
        for holder in active {
            if let Some(claim) = conflict(holder, false) {
                return Some(BlockReason::Claim { claim: claim.into(), holder: holder.id.clone() });
            }
        }
        for holder in &self.applying {
            if let Some(claim) = conflict(holder, true) {
                return Some(BlockReason::Claim { claim: claim.into(), holder: holder.id.clone() });
            }
        }
        if let Some(block_reason) = self.missing_slot(&entry.scheduling, active) {
            return Some(block_reason);
        }
        if let Some(free) = self.free_memory
            && free < self.rules.free_memory
        {
            return Some(BlockReason::Memory { free, required: self.rules.free_memory });
        }
        if let Some(free) = self.free_disk
            && free < self.rules.free_disk
        {
            return Some(BlockReason::Disk { free, required: self.rules.free_disk });
        }
        for earlier in waiting {
            if let Some(claim) = conflict(earlier, false) {
                return Some(BlockReason::Behind { claim: claim.into(), task: earlier.id.clone() });
            }
        }
        None
    }

    /// Returns the first full set of slots that the task needs: those of its machine, or those of its role, agent or
    /// provider. An agent that the user started with `checkrein open` takes no slot.
    fn missing_slot(&self, scheduling: &SchedulingInfo, active: &[&QueueEntry]) -> Option<BlockReason> {
        if scheduling.is_open {
            return None;
        }
        let slot_holders = || active.iter().map(|other| &other.scheduling).filter(|other| !other.is_open);
        let used = slot_holders().filter(|other| other.worker.is_none()).count();
        if scheduling.worker.is_none() && used >= self.rules.slots {
            return Some(BlockReason::Slot { scope: String::new(), used, limit: self.rules.slots });
        }
        let check_limit =
            |noun: &str, limits: &BTreeMap<String, usize>, name_of: fn(&SchedulingInfo) -> Option<&String>| {
                let name = name_of(scheduling)?;
                let limit = *limits.get(name)?;
                let used = slot_holders().filter(|other| name_of(other) == Some(name)).count();
                (used >= limit).then(|| BlockReason::Slot { scope: format!(" for the {noun} {name}"), used, limit })
            };
        check_limit("worker", &self.rules.workers, |task| task.worker.as_ref())
            .or_else(|| check_limit("role", &self.rules.roles, |task| Some(&task.role)))
            .or_else(|| check_limit("agent", &self.rules.agents, |task| task.agent.as_ref()))
            .or_else(|| check_limit("provider", &self.rules.providers, |task| task.provider.as_ref()))
    }
}
