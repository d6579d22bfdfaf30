//! Statistics over finished runs, as `checkrein stats` prints them.

use serde::Serialize;

use super::gate::Gate;
use super::run::{Ending, Run, Verdict};

#[derive(Debug, Clone, Default, Serialize)]
pub struct Stats {
    pub runs: u64,
    pub verified: u64,
    /// The number of runs that ended as `done` and got a verdict.
    pub said_done: u64,
    /// The number of runs that ended as `done` and were rejected, other than for tests that already failed on the
    /// base and were not the goal.
    pub false_done: u64,
    /// The number of runs that were lost with their runner.
    pub recoveries: u64,
    /// The number of requests for an action that had already taken effect.
    pub repeats_prevented: u64,
    pub gates: u64,
    /// The total time that requests were blocked at gates.
    pub seconds_waited: f64,
    pub first_tries: RunTotals,
    pub retries: RunTotals,
}

/// The time and money that some runs took.
#[derive(Debug, Clone, Default, Serialize)]
pub struct RunTotals {
    pub runs: u64,
    pub seconds: f64,
    /// The total cost in dollars of the runs whose cost is known.
    pub cost: Option<f64>,
    pub runs_of_unknown_cost: u64,
}

impl Stats {
    /// Adds one finished run and its gates.
    pub fn add(&mut self, run: &Run, gates: &[Gate]) {
        let verdict = run.verdict_before_edits();
        let said_done = run.ending() == Some(Ending::Done) && verdict.is_some();
        self.runs += 1;
        self.verified += u64::from(verdict == Some(Verdict::Verified));
        self.said_done += u64::from(said_done);
        self.false_done += u64::from(said_done && verdict == Some(Verdict::Rejected) && !run.is_blameless());
        self.recoveries += u64::from(run.ending() == Some(Ending::Lost));
        self.repeats_prevented += run.observed.repeats_prevented;
        self.gates += gates.len() as u64;
        for gate in gates {
            // Only a gate that blocks something has an expiry time.
            if gate.blocks_run()
                && let Some(answered_at) = gate.answered_at
            {
                self.seconds_waited += answered_at.duration_since(gate.opened_at).as_secs_f64().max(0.0);
            }
        }
        let totals = if run.number == 1 || (run.round.is_some() && run.retry.is_none()) {
            &mut self.first_tries
        } else {
            &mut self.retries
        };
        totals.runs += 1;
        totals.seconds +=
            run.ended_at().map_or(0.0, |ended| ended.duration_since(run.started_at).as_secs_f64().max(0.0));
        match run.usage.and_then(|usage| usage.cost) {
            Some(cost) => *totals.cost.get_or_insert(0.0) += cost,
            None => totals.runs_of_unknown_cost += 1,
        }
    }
}
