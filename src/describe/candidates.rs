//! Describes the candidates of a group as two tables: their results, and how each fares against the others' new tests.

use super::summary;
use crate::domain::candidate::Candidate;
use crate::domain::text;

pub const RESULT_HEADINGS: [&str; 9] = ["#", "TASK", "AGENT", "VERDICT", "FINDINGS", "FIXES", "SIZE", "COST", "TIME"];

/// Returns one row under [`RESULT_HEADINGS`] for each of the ranked candidates.
pub fn result_rows(candidates: &[Candidate]) -> Vec<[String; 9]> {
    let row = |(Candidate { task, run }, rank): (&Candidate, usize)| {
        let mut row = <[String; 9]>::default();
        row[0] = rank.to_string();
        row[1] = task.id.clone();
        row[2] = task.spec.agent.clone().unwrap_or("command".into());
        row[3] = task.state.to_string();
        let Some(run) = run.as_ref().filter(|_| !task.state.is_active()) else { return row };
        row[3] = match (run.verdict(), run.ending()) {
            (Some(_), _) if run.is_accepted() && run.first_hold().is_some() => "held".into(),
            (Some(verdict), _) => verdict.to_string(),
            (None, ending) => ending.map_or("unknown", |ending| ending.name()).into(),
        };
        row[4] = (run.proof().findings.len() + run.file_flags().len()).to_string();
        row[5] = run.proof().all_tests().map_or("-".into(), |tests| tests.fixed.len().to_string());
        row[6] = run.size().to_string();
        row[7] = run.usage.and_then(|usage| usage.cost).map_or("-".into(), text::dollars);
        row[8] = text::elapsed(run.started_at, run.ended_at().unwrap_or(run.started_at));
        row
    };
    candidates.iter().zip(1..).map(row).collect()
}

/// Returns one line for each candidate, which says why it is held or rejected, or what its tests prove.
pub fn reasons(candidates: &[Candidate]) -> Vec<String> {
    let reason = |Candidate { task, run }: &Candidate| {
        let run = run.as_ref().filter(|_| !task.state.is_active())?;
        let hold = run.first_hold().filter(|_| run.is_accepted()).map(|hold| hold.to_string());
        let tests = || run.proof().all_tests().map(|tests| tests.describe());
        let reason = hold.or(run.reason().map(String::from)).or_else(tests).unwrap_or_else(|| summary::headline(run));
        Some(format!("{}: {}", task.id, text::shorten(&reason, 200)))
    };
    candidates.iter().filter_map(reason).collect()
}

/// Returns the matrix of the new tests, with a heading row. A column is the candidate that added the tests, and a row
/// is the change that they ran on. It is empty if no candidate adds a test.
pub fn test_matrix(candidates: &[Candidate]) -> Vec<Vec<String>> {
    let columns: Vec<_> = candidates.iter().zip(1..).filter(|(other, _)| other.new_test_count() > 0).collect();
    if columns.is_empty() {
        return Vec::new();
    }
    let heading = columns.iter().map(|(_, rank)| format!("#{rank}"));
    let mut rows = vec![["NEW TESTS OF".to_owned()].into_iter().chain(heading).collect()];
    for (candidate, rank) in candidates.iter().zip(1..).filter(|(candidate, _)| candidate.judged_run().is_some()) {
        let cell = |(other, _): &(&Candidate, usize)| {
            let total = other.new_test_count();
            match candidate.passed_tests_of(other) {
                Some(passed) => format!("{} {passed}/{total}", if passed == total { "✓" } else { "✗" }),
                None => "not run".into(),
            }
        };
        rows.push([format!("on #{rank} {}", candidate.task.id)].into_iter().chain(columns.iter().map(cell)).collect());
    }
    rows
}
