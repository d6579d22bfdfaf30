//! What a number of finished runs add up to.

use serde::Serialize;

use super::gate::Gate;
use super::run::{Ending, Run, Verdict};

#[derive(Debug, Clone, Default, Serialize)]
pub struct Stats {
    pub runs: u64,
    pub verified: u64,
    /// Those that ended `done` and got a verdict.
    pub said_done: u64,
    pub false_done: u64,
    /// Lost runs.
    pub recoveries: u64,
    /// Requests for an action that had taken effect already.
    pub repeats_prevented: u64,
    pub gates: u64,
    pub seconds_waited: f64,
    pub first_tries: Effort,
    pub retries: Effort,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Effort {
    pub runs: u64,
    pub seconds: f64,
    /// Of those whose cost is known.
    pub cost: Option<f64>,
    pub runs_of_unknown_cost: u64,
}

impl Stats {
    pub fn add(&mut self, run: &Run, gates: &[Gate]) {
        let verdict = run.verdict_before_edits();
        let said_done = run.ending() == Some(Ending::Done) && verdict.is_some();
        self.runs += 1;
        self.verified += u64::from(verdict == Some(Verdict::Verified));
        self.said_done += u64::from(said_done);
        self.false_done += u64::from(said_done && verdict == Some(Verdict::Rejected));
        self.recoveries += u64::from(run.ending() == Some(Ending::Lost));
        self.repeats_prevented += run.observed.repeats_prevented;
        self.gates += gates.len() as u64;
        let held = gates.iter().filter(|gate| gate.expires_at.is_some());
        self.seconds_waited += held
            .filter_map(|gate| Some(gate.answered_at?.duration_since(gate.opened_at).as_secs_f64().max(0.0)))
            .fold(0.0, |sum, it| sum + it);
        let effort = if run.number == 1 || (run.round.is_some() && run.retry.is_none()) {
            &mut self.first_tries
        } else {
            &mut self.retries
        };
        effort.runs += 1;
        effort.seconds +=
            run.ended_at().map_or(0.0, |ended| ended.duration_since(run.started_at).as_secs_f64().max(0.0));
        match run.usage.and_then(|usage| usage.cost) {
            Some(cost) => *effort.cost.get_or_insert(0.0) += cost,
            None => effort.runs_of_unknown_cost += 1,
        }
    }
}
