//! A property test of admission. It simulates a queue through random adds, finishes, crashes and changes of the clock.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::admission::{AdmissionDecision, AdmissionState, QueueRules, QueueSnapshot};
use super::guards::{AlarmInputs, AlarmThresholds};
use crate::domain::alarm::AlarmKind;
use crate::domain::queue::{QueueEntry, SchedulingInfo};
use crate::domain::run::RunEnd;
use crate::domain::run::tests::{ended, judged};
use crate::domain::run::{Ending, Run, Verdict};
use crate::domain::task::attempts::tests::spec;
use crate::domain::task::{TaskKey, TaskSpec, TaskState, attempts};

/// The claims that simulated tasks choose from. Each has a bit mask of the resources that it covers, so that the test
/// knows which claims overlap without using the code under test.
const CLAIMS: [(&str, u8); 6] =
    [("src/a/**", 1), ("src/b", 2), ("src/**", 3), ("docs/*.md", 4), ("**", 7), ("db:test", 8)];

/// One random event in the simulation. A `usize` picks a task or a claim by its index.
#[derive(Debug, Clone)]
enum SimulationStep {
    Add { priority: i8, is_careful: bool, claims: Vec<usize>, after: Vec<usize>, attempts: u32 },
    End(usize, Ending),
    AdvanceClock(i32),
    Pause(bool),
    Schedule,
}

struct SimulatedTask {
    entry: QueueEntry,
    priority: i8,
    /// The union of the bit masks of the task's claims.
    claim_mask: u8,
    spec: TaskSpec,
    runs: Vec<Run>,
}

#[derive(Default)]
struct QueueSimulation {
    tasks: Vec<SimulatedTask>,
    snapshot: QueueSnapshot,
}

impl SimulatedTask {
    fn state(&self) -> TaskState {
        attempts::task_state(&self.spec, &self.runs)
    }
}

impl QueueSimulation {
    fn tasks_in_state(&self, state: TaskState) -> impl Iterator<Item = &SimulatedTask> {
        self.tasks.iter().filter(move |task| task.state() == state)
    }

    fn apply(&mut self, step: SimulationStep) {
        let now = self.snapshot.now;
        let count = self.tasks.len();
        match step {
            SimulationStep::Add { priority, is_careful, claims, after, attempts } => {
                let scheduling = SchedulingInfo {
                    role: if is_careful { "careful" } else { "coder" }.into(),
                    claims: claims.iter().map(|index| CLAIMS[*index].0.into()).collect(),
                    after: after.iter().filter_map(|pick| Some(TaskKey(pick.checked_rem(count)? as i64))).collect(),
                    ..SchedulingInfo::default()
                };
                let entry =
                    QueueEntry { key: TaskKey(count as i64), id: count.to_string(), scheduling, since: now, tries: 0 };
                let covers = claims.iter().fold(0, |covers, index| covers | CLAIMS[*index].1);
                self.tasks.push(SimulatedTask {
                    entry,
                    priority,
                    claim_mask: covers,
                    spec: TaskSpec { attempts, ..spec() },
                    runs: Vec::new(),
                });
            }
            SimulationStep::End(pick, ending) => {
                let running: Vec<_> =
                    self.tasks_in_state(TaskState::Running).map(|task| task.entry.key.0 as usize).collect();
                let Some(task) = pick.checked_rem(running.len()).map(|at| &mut self.tasks[running[at]]) else { return };
                *task.runs.last_mut().unwrap() = if ending == Ending::Done {
                    judged(Verdict::Verified, false)
                } else {
                    ended(RunEnd::new(ending, None))
                };
                (task.entry.since, task.entry.tries) = (now, attempts::failures_in_a_row(&task.runs));
            }
            SimulationStep::AdvanceClock(seconds) => {
                self.snapshot.now = now.checked_add(SignedDuration::from_secs(seconds.into())).unwrap()
            }
            SimulationStep::Pause(paused) => {
                self.snapshot.admission = if paused { AdmissionState::Paused } else { AdmissionState::Open }
            }
            SimulationStep::Schedule => self.schedule(),
        }
    }

    /// Plans and starts tasks as the scheduler does, and checks each decision against an independent calculation. Like
    /// the real scheduler, this keeps no state between calls, so each call also stands for a scheduler that has just
    /// restarted.
    fn schedule(&mut self) {
        let mut queued: Vec<_> = self.tasks_in_state(TaskState::Queued).collect();
        queued.sort_by_key(|task| (-task.priority, task.entry.key));
        let snapshot = QueueSnapshot {
            queued: queued.iter().map(|task| task.entry.clone()).collect(),
            running: self.tasks_in_state(TaskState::Running).map(|task| task.entry.clone()).collect(),
            predecessors: self
                .tasks
                .iter()
                .map(|task| (task.entry.key, (task.entry.id.clone(), task.state())))
                .collect(),
            ..self.snapshot.clone()
        };
        let plan = snapshot.plan();
        // The claims of the tasks that were ready and could not start, which later tasks must not take.
        let mut passed_over = 0;
        assert_eq!(plan.len(), queued.len(), "each queued task gets a decision, even if that is to wait");
        for (entry, step) in &plan {
            let predecessor_states: Vec<_> =
                entry.scheduling.after.iter().map(|key| snapshot.predecessors[key].1).collect();
            let waited = snapshot.now.duration_since(entry.since);
            let is_backing_off = entry.tries > 0 && (0..2 * 4i64.pow(entry.tries - 1)).contains(&waited.as_secs());
            let is_ready = snapshot.admission == AdmissionState::Open
                && !is_backing_off
                && predecessor_states.iter().all(|state| *state == TaskState::Done);
            let (running, careful) = self.count_running();
            let taken =
                self.tasks_in_state(TaskState::Running).fold(passed_over, |taken, task| taken | task.claim_mask);
            let task = &mut self.tasks[entry.key.0 as usize];
            let fits = running < snapshot.rules.slots
                && (careful < 1 || entry.scheduling.role != "careful")
                && task.claim_mask & taken == 0;
            assert_eq!(*step == AdmissionDecision::Start, is_ready && fits, "{entry:?}: {step:?}");
            assert_eq!(
                matches!(step, AdmissionDecision::Fail(_)),
                predecessor_states.iter().any(|state| matches!(state, TaskState::Failed | TaskState::Cancelled))
            );
            match step {
                AdmissionDecision::Start => task.runs.push(Run::default()),
                AdmissionDecision::Fail(_) => task.runs.push(ended(RunEnd::new(Ending::NotStarted, None))),
                _ if is_ready => passed_over |= task.claim_mask,
                _ => {}
            }
        }
        if snapshot.admission == AdmissionState::Paused && snapshot.running.is_empty() && !plan.is_empty() {
            let facts = AlarmInputs { queue: snapshot.clone(), ..AlarmInputs::default() };
            let (active, next) = AlarmThresholds::default().alarms(&facts);
            assert!(
                active.iter().any(|alarm| alarm.kind == AlarmKind::Stalled) || next.is_some(),
                "a stall is never silent"
            );
        }
    }

    /// Returns how many tasks are running, and how many of those have the role `careful`. Also checks that no two
    /// running tasks share a claim.
    fn count_running(&self) -> (usize, usize) {
        let running: Vec<_> = self.tasks_in_state(TaskState::Running).collect();
        let union = running.iter().fold(0, |union, task| union | task.claim_mask);
        let sum: u32 = running.iter().map(|task| u32::from(task.claim_mask)).sum();
        assert_eq!(u32::from(union), sum, "two tasks run on one claim");
        (running.len(), running.iter().filter(|task| task.entry.scheduling.role == "careful").count())
    }
}

fn any_step() -> impl Strategy<Value = SimulationStep> {
    let claims = prop::collection::vec(0..CLAIMS.len(), 0..3);
    let after = prop::collection::vec(0..100usize, 0..2);
    let endings = vec![Ending::Done, Ending::Done, Ending::Crashed, Ending::Lost, Ending::Killed, Ending::GaveUp];
    prop_oneof![
        4 => (-1..2i8, any::<bool>(), claims, after, 1..4u32)
            .prop_map(|(priority, is_careful, claims, after, attempts)| SimulationStep::Add { priority, is_careful, claims, after, attempts }),
        4 => (0..100usize, prop::sample::select(endings)).prop_map(|(pick, ending)| SimulationStep::End(pick, ending)),
        2 => prop_oneof![0..10, -100_000..100_000].prop_map(SimulationStep::AdvanceClock),
        1 => prop::bool::weighted(0.3).prop_map(SimulationStep::Pause),
        5 => Just(SimulationStep::Schedule),
    ]
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        cases: 200,
        ..Config::default()
    })]

    #[test]
    fn the_queue_keeps_its_limits_and_drains(slots in 1..5usize, steps in prop::collection::vec(any_step(), 0..80)) {
        let rules = QueueRules {
            slots,
            roles: [("careful".into(), 1)].into(),
            backoff: Duration::from_secs(2),
            ..QueueRules::default()
        };
        let mut simulation = QueueSimulation {
            snapshot: QueueSnapshot { rules, now: Timestamp::from_second(1 << 30).unwrap(), ..QueueSnapshot::default() },
            ..QueueSimulation::default()
        };
        // After the random steps, these steps repeat until every task has had time to finish.
        let drain = [SimulationStep::Pause(false), SimulationStep::AdvanceClock(600), SimulationStep::Schedule, SimulationStep::End(0, Ending::Done)];
        for step in steps.into_iter().chain(drain.into_iter().cycle().take(4 * 60)) {
            simulation.apply(step);
            let (running, careful) = simulation.count_running();
            prop_assert!(running <= slots && careful <= 1);
        }
        for task in &simulation.tasks {
            let counted = |ending| task.runs.iter().filter(|run| run.ending() == Some(ending)).count();
            prop_assert!(!task.state().is_active() && !task.runs.is_empty(), "a task was lost or is stuck");
            prop_assert!(counted(Ending::Done) <= 1 && counted(Ending::Lost) <= 3);
            prop_assert!(counted(Ending::Crashed) <= task.spec.attempts as usize);
        }
    }
}
