//! The scheduler's core: which queued tasks start now, and what each of the others waits for.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::claims;
use crate::domain::gate::GateId;
use crate::domain::queue::{BlockReason, QueueEntry, SchedulingInfo};
use crate::domain::task::{TaskId, TaskState};

const LONGEST_BACK_OFF: Duration = Duration::from_secs(10 * 60);

/// How the reason begins of a task that failed only because another did.
pub const CAME_AFTER: &str = "it comes after";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Admission {
    #[default]
    Open,
    Paused,
    Stopped,
}

/// `[queue]` in config.
#[derive(Debug, Clone)]
pub struct QueueRules {
    pub slots: usize,
    pub roles: BTreeMap<String, usize>,
    pub agents: BTreeMap<String, usize>,
    pub providers: BTreeMap<String, usize>,
    pub free_memory: u64,
    pub free_disk: u64,
    pub daily_cost: Option<f64>,
    pub backoff: Duration,
    pub lease: Duration,
    /// Why config.toml cannot be read, if it cannot. The real limits are then unknown, so nothing is admitted.
    pub config_error: Option<String>,
}

/// The world at one moment.
#[derive(Debug, Clone, Default)]
pub struct QueueSnapshot {
    pub now: Timestamp,
    pub admission: Admission,
    pub rules: QueueRules,
    /// By priority, then by age.
    pub queued: Vec<QueueEntry>,
    pub running: Vec<QueueEntry>,
    /// They take no slot, but may run their checks again, so their named claims are held.
    pub applying: Vec<QueueEntry>,
    pub predecessors: HashMap<TaskId, (String, TaskState)>,
    /// Each with a variable whose value the scheduler lacks.
    pub keyless: Vec<(TaskId, String)>,
    /// The long tasks whose last round waits for a yes.
    pub unsigned: HashMap<TaskId, GateId>,
    pub free_memory: Option<u64>,
    pub free_disk: Option<u64>,
    /// In the last 24 hours.
    pub spent: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum AdmissionStep {
    Start,
    /// A template queues a task.
    TakeTurn,
    Fail(String),
    Wait(BlockReason),
}

impl Default for QueueRules {
    fn default() -> Self {
        Self {
            slots: 4,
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
    /// A step for each queued task, in the queue's order.
    pub fn plan(&self) -> Vec<(&QueueEntry, AdmissionStep)> {
        let (mut active, mut ahead): (Vec<&QueueEntry>, Vec<&QueueEntry>) = (self.running.iter().collect(), Vec::new());
        let mut plan = Vec::new();
        for entry in &self.queued {
            // One that could not start anyway keeps nobody from its claims: it might be waiting for them.
            let step = self.unready(entry).unwrap_or_else(|| {
                let block_reason = self.contention(entry, &active, &ahead);
                if block_reason.is_some() { &mut ahead } else { &mut active }.push(entry);
                block_reason.map_or(AdmissionStep::Start, AdmissionStep::Wait)
            });
            plan.push((entry, step));
        }
        plan
    }

    /// The step, unless the task is ready to compete for slots and claims.
    fn unready(&self, entry: &QueueEntry) -> Option<AdmissionStep> {
        let scheduling = &entry.scheduling;
        let mut before = scheduling.after.iter().filter_map(|key| self.predecessors.get(key));
        if let Some((id, state)) =
            before.clone().find(|(_, state)| matches!(state, TaskState::Failed | TaskState::Cancelled))
        {
            let how = if *state == TaskState::Failed { "has failed" } else { "was cancelled" };
            return Some(AdmissionStep::Fail(format!("{CAME_AFTER} {id}, which {how}; retry that, and then this")));
        }
        let closed = match self.admission {
            Admission::Open => self.rules.config_error.clone().map(BlockReason::Config),
            Admission::Paused => Some(BlockReason::Paused),
            Admission::Stopped => Some(BlockReason::Stopped),
        };
        let keyless =
            self.keyless.iter().find(|(key, _)| *key == entry.key).map(|(_, name)| BlockReason::Variable(name.clone()));
        if let Some(every) = scheduling.every {
            let turn = self.time_left(entry, every).map(|(until, left)| BlockReason::Turn { until, left });
            let last =
                self.queued.iter().chain(&self.running).find(|other| other.scheduling.template == Some(entry.key));
            let block_reason = keyless.or(turn).or(closed).or(last.map(|last| BlockReason::LastTurn(last.id.clone())));
            return Some(block_reason.map_or(AdmissionStep::TakeTurn, AdmissionStep::Wait));
        }
        let unfinished = before.find(|(_, state)| !matches!(state, TaskState::Review | TaskState::Done));
        let unfinished = unfinished.map(|(id, state)| BlockReason::Predecessor { id: id.clone(), state: *state });
        let pause = self.rules.backoff.saturating_mul(4u32.saturating_pow(entry.tries.saturating_sub(1)));
        let pause = self.time_left(entry, pause.min(LONGEST_BACK_OFF.max(self.rules.backoff)));
        let cost = self.rules.daily_cost.filter(|most| scheduling.provider.is_some() && self.spent >= *most);
        let cost = cost.map(|most| BlockReason::Cost { spent: self.spent, most });
        closed
            .or(self.unsigned.get(&entry.key).copied().map(BlockReason::SignOff))
            .or(keyless)
            .or(unfinished)
            .or(pause.map(|(until, left)| BlockReason::BackOff { until, left }))
            .or(cost)
            .map(AdmissionStep::Wait)
    }

    /// Of a pause after the entry's last try. One that began in the future, by a clock since put back, is over.
    fn time_left(&self, entry: &QueueEntry, pause: Duration) -> Option<(Timestamp, Duration)> {
        let passed = Duration::try_from(self.now.duration_since(entry.since)).ok().filter(|_| entry.tries > 0)?;
        Some((entry.since.checked_add(pause).ok()?, pause.checked_sub(passed).filter(|left| !left.is_zero())?))
    }

    /// `ahead` are further up the queue and wait. Going round them would let narrow claims starve a wide one.
    fn contention(&self, entry: &QueueEntry, active: &[&QueueEntry], ahead: &[&QueueEntry]) -> Option<BlockReason> {
        let (scheduling, rules) = (&entry.scheduling, &self.rules);
        let conflict = |other: &QueueEntry, only_named| {
            Some((claims::conflict(scheduling, &other.scheduling, only_named)?.to_owned(), other.id.clone()))
        };
        let mut holders =
            active.iter().map(|other| (*other, false)).chain(self.applying.iter().map(|other| (other, true)));
        let held = holders.find_map(|(other, only_named)| conflict(other, only_named));

        let slotted = || active.iter().filter(|other| !other.scheduling.is_open);
        let full = |of: String, used: usize, most: usize| {
            (used >= most && !scheduling.is_open).then_some(BlockReason::Slot { of, used, most })
        };
        let share = |noun: &str, limits: &BTreeMap<String, usize>, name_of: fn(&SchedulingInfo) -> Option<&String>| {
            let (name, most) = limits.get_key_value(name_of(scheduling)?)?;
            full(
                format!(" for the {noun} {name}"),
                slotted().filter(|it| name_of(&it.scheduling) == Some(name)).count(),
                *most,
            )
        };
        let short = |free: Option<u64>, least: u64| free.filter(|free| *free < least).map(|free| (free, least));
        (held.map(|(claim, holder)| BlockReason::Claim { claim, holder }))
            .or_else(|| full(String::new(), slotted().count(), rules.slots))
            .or_else(|| share("role", &rules.roles, |it| Some(&it.role)))
            .or_else(|| share("agent", &rules.agents, |it| it.agent.as_ref()))
            .or_else(|| share("provider", &rules.providers, |it| it.provider.as_ref()))
            .or_else(|| {
                short(self.free_memory, rules.free_memory).map(|(free, least)| BlockReason::Memory { free, least })
            })
            .or_else(|| short(self.free_disk, rules.free_disk).map(|(free, least)| BlockReason::Disk { free, least }))
            .or_else(|| {
                ahead
                    .iter()
                    .find_map(|other| conflict(other, false))
                    .map(|(claim, task)| BlockReason::Behind { claim, task })
            })
    }
}
