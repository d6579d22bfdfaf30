//! Ranks the candidates of a group by their evidence.

use std::cmp::Reverse;

use crate::domain::candidate::Candidate;
use crate::domain::run::{Run, Stage, Verdict};

/// How far a candidate's verdict can be trusted, from best to worst. Nothing else can lift one above a better class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum VerdictClass {
    Clean,
    /// The change is verified, but it is held, or a reviewer has not approved it.
    Held,
    Unchecked,
    Unfinished,
    Failed,
    /// The user has turned the change down.
    Declined,
}

/// Sorts the candidates so that the best comes first. Those that tie stay in their order.
pub fn rank(candidates: &mut [Candidate]) {
    // A test from a change that is not to be trusted may demand the wrong behaviour, so it counts for nothing.
    let judges: Vec<_> = candidates.iter().filter(|other| class(other) == VerdictClass::Clean).cloned().collect();
    candidates.sort_by_cached_key(|candidate| {
        let run = candidate.run.clone().unwrap_or_default();
        let tests = run.proof().all_tests().unwrap_or_default();
        let passes_tests_of = |other: &&Candidate| {
            other.new_test_count() > 0 && candidate.passed_tests_of(other) == Some(other.new_test_count())
        };
        (
            class(candidate),
            Reverse(tests.fixed.len()),
            Reverse(judges.iter().filter(passes_tests_of).count()),
            Reverse(tests.needs_the_change == Some(true)),
            Reverse(tests.added_failing_without > 0),
            run.proof().findings.len(),
            run.size().lines_added + run.size().lines_removed,
            cost_in_cents(&run),
            candidate.task.key,
        )
    });
}

fn class(candidate: &Candidate) -> VerdictClass {
    let run = match &candidate.run {
        _ if candidate.task.state.is_active() => return VerdictClass::Unfinished,
        Some(run) if run.stage().is_some() => run,
        _ => return VerdictClass::Failed,
    };
    let is_approved = run.reviews().iter().all(|review| review.approves == Some(true));
    match run.verdict() {
        _ if matches!(run.stage(), Some(Stage::Discarded | Stage::Undone)) && run.lost_to().is_none() => {
            VerdictClass::Declined
        }
        Some(Verdict::Verified) if run.first_hold().is_none() && is_approved => VerdictClass::Clean,
        Some(Verdict::Verified) => VerdictClass::Held,
        Some(Verdict::Unchecked) => VerdictClass::Unchecked,
        Some(Verdict::Rejected) | None => VerdictClass::Failed,
    }
}

fn cost_in_cents(run: &Run) -> u64 {
    run.usage.and_then(|usage| usage.cost).map_or(0, |dollars| (dollars * 100.0) as u64)
}
