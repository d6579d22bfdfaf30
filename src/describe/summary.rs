//! Describes a run for the command line and the console. What the agent reported is kept apart from what checkrein
//! found.

use std::time::Duration;

use super::proof;
use crate::domain::agent::attention::AgentState;
use crate::domain::change::Digest;
use crate::domain::operation::OperationRequest;
use crate::domain::run::{
    ChangePlace, CheckResult, Ending, ExitStatus, Findings, HIDDEN_CHECK_FAILED, Judgement, Overlap, Phase, Run, Stage,
    Verdict, verdict,
};
use crate::domain::{round, text};

/// The first words of the note on a change that `land --commit` has applied, and could not commit.
pub const NOT_COMMITTED: &str = "it is in the working tree, but was not committed";

/// Whether a line of a summary is good or bad news.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SummaryTone {
    Good,
    Bad,
    /// Neither good nor bad, such as a warning or something that was not checked.
    Uncertain,
}

/// One thing that checkrein found about a run.
#[derive(Debug, Clone)]
pub struct SummaryLine {
    pub tone: SummaryTone,
    pub text: String,
    /// The blob that holds the output, if the line is about a check or about tests.
    pub output: Option<Digest>,
    /// The place in the change that the line is about.
    pub place: Option<ChangePlace>,
    /// Whether the line is about a hidden check.
    pub is_hidden: bool,
}

impl SummaryLine {
    /// Returns a line that leads to no output and no place.
    pub fn new(tone: SummaryTone, text: impl Into<String>) -> Self {
        Self { tone, text: text.into(), output: None, place: None, is_hidden: false }
    }
}

impl SummaryTone {
    /// Returns the symbol for this tone, so that a reader does not depend on colour alone.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Good => "✓",
            Self::Bad => "✗",
            Self::Uncertain => "~",
        }
    }
}

/// Returns a few words on the run's state, without the reason for it.
pub fn headline(run: &Run) -> String {
    let mut headline = state_text(run);
    if let Some((passing, total)) = round::passing_and_total_features(run) {
        headline += &format!(", {passing}/{total} pass");
    }
    if let Some(action) = run.failed_action() {
        headline += &format!(", but the action {} failed", action.name);
    }
    headline
}

/// Returns the run's line in a list, which is its headline and reason. For a live run that writes the same files as
/// others, it names those runs instead.
pub fn status_line(run: &Run) -> String {
    if run.is_live() && !run.observed.overlaps.is_empty() {
        let other_runs: Vec<_> = run.observed.overlaps.iter().map(|overlap| &overlap.run).collect();
        return format!("same files as {}", text::short_list(&other_runs));
    }
    // A line is short, and the headline of a doubted change already says that it waits. So the line gives the doubt.
    let cause = if has_doubt(run) {
        reason(run).filter(|reason| Some(*reason) != run.auto_apply_hold_reason()).or(run.reason())
    } else {
        reason(run)
    };
    match cause.map(String::from).or_else(|| hold_or_proof(run)) {
        Some(detail) => format!("{}: {detail}", headline(run)),
        None => headline(run),
    }
}

/// Returns whether a finished change is held, or is unchecked although its checks passed.
fn has_doubt(run: &Run) -> bool {
    run.phase() == Phase::Finished && (is_held(run) || run.has_passed_without_proof())
}

/// Says why an accepted change is held, or else what its tests prove.
fn hold_or_proof(run: &Run) -> Option<String> {
    if run.phase() != Phase::Finished || !run.is_accepted() {
        return None;
    }
    match run.first_hold() {
        Some(hold) if is_held(run) => Some(hold.to_string()),
        _ => run.proof().all_tests().map(|tests| tests.describe()),
    }
}

/// Returns whether a change is verified, and waits for the user because of a hold.
pub fn is_held(run: &Run) -> bool {
    run.verdict() == Some(Verdict::Verified) && run.has_undecided_change() && run.first_hold().is_some()
}

/// Says what the run is doing or, once it has finished, what has become of it.
fn state_text(run: &Run) -> String {
    let size = if run.size().files > 0 { format!(" {}", run.size()) } else { String::new() };
    match (run.phase(), run.stage(), run.verdict(), run.ending()) {
        (Phase::Admitted, ..) => "starting".into(),
        (Phase::Working, ..) if run.pending_operation().is_none() => run
            .activity()
            .map(String::from)
            .unwrap_or_else(|| run.agent_state().map_or("working", AgentState::name).into()),
        (_, _, Some(verdict), _) if run.is_comparing() => format!("{verdict}{size}, still comparing its tests"),
        (Phase::Checking, ..) => run.activity().map(String::from).unwrap_or_else(|| "checking".into()),
        (Phase::Working | Phase::Operating, ..) => {
            let verb = match run.pending_operation_request() {
                Some(OperationRequest::Undo) => return "undoing".into(),
                Some(OperationRequest::Recheck | OperationRequest::Verify) => {
                    return run.activity().map(String::from).unwrap_or_else(|| "checking".into());
                }
                Some(OperationRequest::CrossTest) => return "running the other candidates' tests".into(),
                Some(OperationRequest::Branch { .. }) => "branching",
                Some(OperationRequest::Land { .. }) => "landing",
                _ => "applying",
            };
            run.activity().map_or(verb.into(), |activity| format!("{verb}: {activity}"))
        }
        (_, Some(Stage::Confirmed), ..) if run.is_only_branched() => {
            let is_pushed = run.branch().is_some_and(|branch| branch.pushed_to.is_some());
            format!("{}{size}", if is_pushed { "pushed" } else { "on a branch" })
        }
        (_, Some(Stage::Undone), ..) => "undone".into(),
        (_, Some(Stage::Confirmed), ..) if run.is_partial() => "applied in part".into(),
        (_, Some(Stage::Confirmed), ..) if run.is_forced() => format!("applied by force{size}"),
        (_, Some(Stage::Confirmed), ..) => format!("applied{size}"),
        (_, Some(Stage::Discarded), ..) => match run.lost_to() {
            Some(winner) => format!("discarded for {winner}"),
            None => "discarded".into(),
        },
        _ if run.apply_refusal().is_some() && run.was_last_asked_to_verify() => "not verified again".into(),
        _ if run.apply_refusal().is_some() => "not applied".into(),
        (_, _, Some(Verdict::Rejected), _) => "rejected".into(),
        _ if is_held(run) => format!("verified but held{size}"),
        (_, None, Some(verdict), _) => format!("{verdict}, no change"),
        (_, _, Some(verdict), _) => format!("{verdict}{size}"),
        (_, _, None, ending) => ending.map_or("unknown", Ending::name).into(),
    }
}

/// Returns the reason that goes with the headline. Only a finished run has one.
pub fn reason(run: &Run) -> Option<&str> {
    if run.phase() != Phase::Finished {
        return None;
    }
    let action_failure = run.failed_action().and_then(|action| action.reason.as_deref());
    run.apply_refusal()
        .or(action_failure)
        .or(run.auto_apply_hold_reason())
        .or(run.round.as_ref().and_then(|round| round.stop_reason.as_deref()))
        .or(run.reason())
}

/// Names the branch that the run began on. While its change waits, this warns if `current` is another.
pub fn start_branch(run: &Run, current: Option<&str>) -> Option<String> {
    let branch = text::escape_invisible(run.start.branch.as_ref()?);
    Some(match branch_switch(run, current) {
        Some(_) if run.has_undecided_change() || run.is_live() => {
            format!("{branch}, but you are now {}", current_place(current))
        }
        _ => branch,
    })
}

/// Returns a warning if the user is no longer on the branch that the run began on.
pub fn branch_switch(run: &Run, current: Option<&str>) -> Option<String> {
    let branch = run.start.branch.as_deref().filter(|branch| Some(*branch) != current)?;
    Some(format!("it began on {}, but you are now {}", text::escape_invisible(branch), current_place(current)))
}

fn current_place(branch: Option<&str>) -> String {
    branch.map_or("on no branch".into(), |branch| format!("on {}", text::escape_invisible(branch)))
}

/// Returns what the agent reported: its ending, and then its summary, reason and next step.
pub fn report_lines(run: &Run) -> Vec<String> {
    let Some(report) = run.report() else {
        return vec![match run.exit() {
            _ if run.ending().is_none() => "nothing yet".into(),
            Some(ExitStatus::Code(0)) if run.ending() == Some(Ending::Done) => {
                "nothing; exit status 0 counts as done".into()
            }
            _ => "nothing".into(),
        }];
    };
    let parts = [("", &report.summary), ("reason: ", &report.reason), ("next: ", &report.next)];
    let parts = parts.into_iter().filter_map(|(label, text)| Some(format!("{label}{}", text.as_ref()?)));
    [report.ending.to_string()].into_iter().chain(parts).collect()
}

/// Returns everything that checkrein itself found about the run, starting with the verdict.
pub fn finding_lines(run: &Run) -> Vec<SummaryLine> {
    let mut lines = vec![verdict_line(run)];
    if let Some(worker) = &run.worker {
        let what = if run.verdict().is_some() {
            "this verdict was reached"
        } else if run.is_live() {
            "it runs"
        } else if !run.had_workspace() {
            "it was to run"
        } else {
            "it ran"
        };
        let tone = if lines[0].tone == SummaryTone::Good { SummaryTone::Good } else { SummaryTone::Uncertain };
        lines.push(SummaryLine::new(tone, format!("{what} on the worker {worker}")));
    }
    lines.extend(change_lines(run));
    lines.extend(run.observed.services.iter().map(|service| result_line(service, "beside the agent, ", "started")));
    lines.extend(check_and_deliverable_lines(run.findings(), ""));
    if let Some(recheck) = run.findings_before_write() {
        lines.extend(check_and_deliverable_lines(
            recheck,
            if run.was_last_asked_to_verify() { "so far, " } else { "at apply, " },
        ));
    }
    lines.extend(other_finding_lines(run));
    lines
}

/// Returns the output of the first setup or check that has failed, unless the change has been decided on since.
pub fn failed_output(run: &Run) -> Option<Digest> {
    let has_failed = run.verdict() == Some(Verdict::Rejected) || run.apply_refusal().is_some();
    if !has_failed || run.is_pruned() || run.decided_at().is_some() {
        return None;
    }
    finding_lines(run).into_iter().filter(|line| line.tone == SummaryTone::Bad).find_map(|line| line.output)
}

/// Returns the findings that an agent may read. Of the hidden checks, they say only that one failed.
pub fn finding_lines_for_agent(run: &Run) -> Vec<SummaryLine> {
    let (hidden, mut lines): (Vec<_>, Vec<_>) = finding_lines(run).into_iter().partition(|line| line.is_hidden);
    if hidden.iter().any(|line| line.tone == SummaryTone::Bad) {
        lines.insert(1, SummaryLine::new(SummaryTone::Bad, HIDDEN_CHECK_FAILED));
    }
    lines
}

fn verdict_line(run: &Run) -> SummaryLine {
    match (run.verdict(), run.ending()) {
        _ if is_held(run) && !run.is_comparing() => {
            SummaryLine::new(SummaryTone::Uncertain, "verified, but held for you to look at")
        }
        (Some(Verdict::Verified), _) => SummaryLine::new(SummaryTone::Good, "verified"),
        (Some(Verdict::Rejected), _) => SummaryLine::new(SummaryTone::Bad, "rejected"),
        (Some(Verdict::Unchecked), _) => {
            let reason = match run.judgement() {
                // The findings below say it in full.
                _ if run.has_passed_checks() => "the checks pass, but do not prove the change",
                Some(Judgement::Unchecked { why: Some(reason) }) => reason,
                _ => "the task has no deliverable or required check",
            };
            SummaryLine::new(SummaryTone::Uncertain, format!("unchecked: {reason}"))
        }
        _ if run.is_live() => SummaryLine::new(SummaryTone::Uncertain, "no verdict yet"),
        (None, Some(Ending::GaveUp | Ending::Blocked) | None) => {
            SummaryLine::new(SummaryTone::Uncertain, "nothing to verify")
        }
        (None, Some(ending)) => match run.reason() {
            Some(reason) => SummaryLine::new(SummaryTone::Bad, format!("{ending}: {reason}")),
            None => SummaryLine::new(SummaryTone::Bad, ending.name()),
        },
    }
}

/// Lists the objections to the change, why a long task stopped, and what the user has done with the change.
fn change_lines(run: &Run) -> Vec<SummaryLine> {
    let mut lines = Vec::new();
    for objection in run.objections() {
        lines.push(SummaryLine::new(SummaryTone::Bad, objection));
    }
    if let Some(round) = &run.round
        && let Some(reason) = &round.stop_reason
    {
        lines.push(SummaryLine::new(SummaryTone::Bad, format!("stopped: {reason}")));
    }
    if !run.edited().is_empty() {
        lines.push(SummaryLine::new(
            SummaryTone::Uncertain,
            format!("the developer edited {}", text::short_list(run.edited())),
        ));
    }
    if !run.steps().is_empty() {
        lines.push(SummaryLine::new(
            SummaryTone::Good,
            format!("applied while it was live: {}", text::count(run.steps().len(), "step")),
        ));
    }
    if let Some(commit) = run.landed_commit() {
        lines.push(SummaryLine::new(SummaryTone::Good, format!("landed as the commit {commit:.10}")));
    }
    if let Some(branch) = run.branch() {
        lines.push(SummaryLine::new(SummaryTone::Good, format!("on the branch {branch}")));
    }
    lines
}

/// Lists what follows the check results: reviews, flags, actions, other runs that wrote the same files, denials, a
/// refused apply and the run's notes.
fn other_finding_lines(run: &Run) -> Vec<SummaryLine> {
    let mut lines = Vec::new();
    for review in run.reviews() {
        let tone = if review.approves == Some(false) { SummaryTone::Bad } else { SummaryTone::Uncertain };
        lines.push(SummaryLine::new(tone, review.to_string()));
    }
    for flag in run.file_flags() {
        let place = Some(ChangePlace { path: flag.path.clone(), line: None });
        lines.push(SummaryLine { place, ..SummaryLine::new(SummaryTone::Uncertain, format!("flagged: {flag}")) });
    }
    if let Some(reason) = run.auto_apply_hold_reason() {
        let is_said_above = run.proof().findings.iter().any(|finding| reason.contains(&finding.text));
        let reason = if is_said_above { "not applied automatically" } else { reason };
        lines.push(SummaryLine::new(SummaryTone::Uncertain, reason));
    }
    if run.is_pruned() {
        lines.push(SummaryLine::new(SummaryTone::Uncertain, "its change and evidence have been removed, by retention"));
    }
    for action in &run.actions {
        let tone = match action.stage {
            Stage::Confirmed => SummaryTone::Good,
            Stage::Failed | Stage::Discarded => SummaryTone::Bad,
            _ => SummaryTone::Uncertain,
        };
        lines.push(SummaryLine::new(tone, action.describe()));
    }
    for Overlap { run, paths } in &run.observed.overlaps {
        lines.push(SummaryLine::new(
            SummaryTone::Uncertain,
            format!("{run} changed {} at the same time", text::short_list(paths)),
        ));
    }
    for denial in &run.observed.denials {
        lines.push(SummaryLine::new(SummaryTone::Bad, format!("denied {denial}")));
    }
    if let Some(reason) = run.apply_refusal() {
        let label = if run.stage() == Some(Stage::Confirmed) || run.was_last_asked_to_verify() {
            "refused"
        } else {
            "not applied"
        };
        lines.push(SummaryLine::new(SummaryTone::Bad, format!("{label}: {reason}")));
    }
    for note in &run.observed.notes {
        lines.push(SummaryLine::new(SummaryTone::Uncertain, note));
    }
    lines
}

/// Lists the results of the deliverables, the setup, the services and the checks. Each line starts with `prefix`.
fn check_and_deliverable_lines(findings: &Findings, prefix: &str) -> Vec<SummaryLine> {
    let mut lines = Vec::new();
    for deliverable in &findings.deliverables {
        let tone = if deliverable.problem.is_some() { SummaryTone::Bad } else { SummaryTone::Good };
        lines.push(SummaryLine::new(tone, format!("{prefix}{}", deliverable.describe())));
    }
    if let Some(setup) = &findings.setup {
        lines.push(result_line(setup, prefix, "passed"));
    }
    lines.extend(findings.services.iter().map(|service| result_line(service, prefix, "started")));
    lines.extend(findings.checks.iter().map(|check| check_line(findings, check, prefix)));
    lines.extend(proof::lines(&findings.proof, prefix));
    lines
}

/// Describes a check's result, with the counts of its tests.
fn check_line(findings: &Findings, check: &CheckResult, prefix: &str) -> SummaryLine {
    let mut line = result_line(check, prefix, "passed");
    match check.tests {
        Some(tests) => line.text += &format!(", {tests}"),
        None => line.text += ", no test report",
    }
    let has_failed_test = check.tests.is_some_and(|tests| tests.failed > 0);
    if verdict::is_excused(findings, check) || (check.failure.is_none() && has_failed_test) {
        line.tone = SummaryTone::Uncertain;
    }
    line
}

/// Describes one result. `success` is the word to use if it did not fail.
fn result_line(result: &CheckResult, prefix: &str, success: &str) -> SummaryLine {
    let tone = match &result.failure {
        None => SummaryTone::Good,
        Some(_) if result.optional => SummaryTone::Uncertain,
        Some(_) => SummaryTone::Bad,
    };
    let text = format!(
        "{prefix}{}{}: {} ({})",
        result.name,
        if result.optional {
            " (optional)"
        } else if result.hidden {
            " (hidden)"
        } else {
            ""
        },
        result.failure.as_deref().unwrap_or(success),
        text::duration(Duration::from_millis(result.millis.max(1)))
    );
    SummaryLine { output: Some(result.output), is_hidden: result.hidden, ..SummaryLine::new(tone, text) }
}
