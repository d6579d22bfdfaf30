//! A run in words, for the command line and the console alike. What the agent said is kept apart from what was found.

use std::time::Duration;

use crate::domain::agent::attention::AgentState;
use crate::domain::change::Digest;
use crate::domain::operation::OperationRequest;
use crate::domain::run::{CheckResult, Ending, ExitStatus, Findings, Judgement, Overlap, Phase, Run, Stage, Verdict};
use crate::domain::{round, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Bad,
    /// Neither established nor refuted.
    Doubt,
}

#[derive(Debug, Clone)]
pub struct SummaryLine {
    pub tone: Tone,
    pub text: String,
    /// A check's output.
    pub output: Option<Digest>,
}

impl Tone {
    /// No state is told by colour alone.
    pub fn sign(self) -> &'static str {
        match self {
            Self::Good => "✓",
            Self::Bad => "✗",
            Self::Doubt => "~",
        }
    }
}

/// A few words on where the run stands, without its reason.
pub fn headline(run: &Run) -> String {
    let outcome =
        round::score(run).iter().fold(outcome(run), |it, (passing, total)| format!("{it}, {passing}/{total} pass"));
    run.failed_action().iter().fold(outcome, |outcome, act| format!("{outcome}, but the action {} failed", act.name))
}

/// The headline with its reason, or what else a list should say of the run.
pub fn standing(run: &Run) -> String {
    match &run.observed.overlaps[..] {
        others @ [_, ..] if run.is_live() => {
            format!("same files as {}", text::some_of(&others.iter().map(|it| &it.run).collect::<Vec<_>>()))
        }
        _ => reason(run).iter().fold(headline(run), |it, why| format!("{it}: {why}")),
    }
}

fn outcome(run: &Run) -> String {
    let size = if run.size().files > 0 { format!(" {}", run.size()) } else { String::new() };
    match (run.phase(), run.stage(), run.verdict(), run.ending()) {
        (Phase::Admitted, ..) => "starting".into(),
        (Phase::Working, ..) if run.pending_request().is_none() => run
            .activity()
            .map(String::from)
            .unwrap_or_else(|| run.agent_state().map_or("working", AgentState::name).into()),
        (Phase::Checking, ..) => run.activity().map(String::from).unwrap_or_else(|| "checking".into()),
        (Phase::Working | Phase::Operating, ..) => {
            let verb = match run.pending_request() {
                Some(OperationRequest::Undo) => return "undoing".into(),
                Some(OperationRequest::Recheck) => {
                    return run.activity().map(String::from).unwrap_or_else(|| "checking".into());
                }
                Some(OperationRequest::Branch { .. }) => "branching",
                _ => "applying",
            };
            run.activity().map_or(verb.into(), |doing| format!("{verb}: {doing}"))
        }
        (_, Some(Stage::Confirmed), ..) if run.is_only_branched() => {
            let is_pushed = run.branch().is_some_and(|branch| branch.pushed_to.is_some());
            format!("{}{size}", if is_pushed { "pushed" } else { "on a branch" })
        }
        (_, Some(Stage::Undone), ..) => "undone".into(),
        (_, Some(Stage::Confirmed), ..) if run.is_partial() => "applied in part".into(),
        (_, Some(Stage::Confirmed), ..) if run.is_forced() => format!("applied by force{size}"),
        (_, Some(Stage::Confirmed), ..) => format!("applied{size}"),
        (_, Some(Stage::Discarded), ..) => "discarded".into(),
        _ if run.apply_refusal().is_some() => "not applied".into(),
        (_, _, Some(Verdict::Rejected), _) => "rejected".into(),
        (_, None, Some(verdict), _) => format!("{verdict}, no change"),
        (_, _, Some(verdict), _) => format!("{verdict}{size}"),
        (_, _, None, ending) => ending.map_or("unknown", Ending::name).into(),
    }
}

/// The reason that goes with the headline.
pub fn reason(run: &Run) -> Option<&str> {
    let of_action = run.failed_action().and_then(|act| act.reason.as_deref());
    run.apply_refusal()
        .or(of_action)
        .or(run.held_back())
        .or(run.round.as_ref().and_then(|round| round.stop.as_deref()))
        .or(run.reason())
        .filter(|_| run.phase() == Phase::Finished)
}

pub fn said(run: &Run) -> Vec<String> {
    let Some(statement) = run.report() else {
        return vec![match run.exit() {
            _ if run.ending().is_none() => "nothing yet".into(),
            Some(ExitStatus::Code(0)) if run.ending() == Some(Ending::Done) => {
                "nothing; exit status 0 counts as done".into()
            }
            _ => "nothing".into(),
        }];
    };
    let parts = [("", &statement.summary), ("reason: ", &statement.reason), ("next: ", &statement.next)];
    let parts = parts.into_iter().filter_map(|(label, text)| Some(format!("{label}{}", text.as_ref()?)));
    [statement.ending.to_string()].into_iter().chain(parts).collect()
}

pub fn found(run: &Run) -> Vec<SummaryLine> {
    let mut found = Vec::new();
    let mut add = |tone, text| found.push(SummaryLine { tone, text, output: None });
    match (run.verdict(), run.ending()) {
        (Some(Verdict::Verified), _) => add(Tone::Good, "verified".into()),
        (Some(Verdict::Rejected), _) => add(Tone::Bad, "rejected".into()),
        (Some(Verdict::Unchecked), _) => {
            let why = match run.judgement() {
                Some(Judgement::Unchecked { why: Some(why) }) => why,
                _ => "the task has no deliverable or required check",
            };
            add(Tone::Doubt, format!("unchecked: {why}"))
        }
        _ if run.is_live() => add(Tone::Doubt, "no verdict yet".into()),
        (None, Some(Ending::GaveUp | Ending::Blocked) | None) => add(Tone::Doubt, "nothing to verify".into()),
        (None, Some(ending)) => {
            add(Tone::Bad, run.reason().iter().fold(ending.to_string(), |it, why| format!("{it}: {why}")))
        }
    }
    run.objections().iter().for_each(|objection| add(Tone::Bad, objection.clone()));
    run.round.iter().flat_map(|round| &round.stop).for_each(|why| add(Tone::Bad, format!("stopped: {why}")));
    if !run.edited().is_empty() {
        add(Tone::Doubt, format!("the developer edited {}", text::some_of(run.edited())));
    }
    if !run.steps().is_empty() {
        add(Tone::Good, format!("applied while it was live: {}", text::count(run.steps().len(), "step")));
    }
    run.branch().iter().for_each(|branch| add(Tone::Good, format!("on the branch {branch}")));
    found.extend(run.observed.services.iter().map(|it| result(it, "beside the agent, ", "started")));
    found.extend(results(run.findings(), ""));
    found.extend(run.recheck().iter().flat_map(|findings| results(findings, "at apply, ")));
    let mut add = |tone, text| found.push(SummaryLine { tone, text, output: None });
    run.reviews().iter().for_each(|review| {
        add(if review.approves == Some(false) { Tone::Bad } else { Tone::Doubt }, review.to_string())
    });
    run.flags().iter().for_each(|flag| add(Tone::Doubt, format!("flagged: {flag}")));
    if let Some(why) = run.held_back() {
        add(Tone::Doubt, why.into());
    }
    if run.is_pruned() {
        add(Tone::Doubt, "its change and evidence have been removed, by retention".into());
    }
    for act in &run.actions {
        add(
            match act.stage {
                Stage::Confirmed => Tone::Good,
                Stage::Failed | Stage::Discarded => Tone::Bad,
                _ => Tone::Doubt,
            },
            act.in_words(),
        );
    }
    for Overlap { run, paths } in &run.observed.overlaps {
        add(Tone::Doubt, format!("{run} changed {} at the same time", text::some_of(paths)));
    }
    run.observed.denials.iter().for_each(|denial| add(Tone::Bad, format!("denied {denial}")));
    run.apply_refusal().iter().for_each(|why| {
        add(
            Tone::Bad,
            if run.stage() == Some(Stage::Confirmed) {
                format!("refused: {why}")
            } else {
                format!("not applied: {why}")
            },
        )
    });
    run.observed.notes.iter().for_each(|note| add(Tone::Doubt, note.clone()));
    found
}

fn results(findings: &Findings, lead: &str) -> Vec<SummaryLine> {
    let deliverables = findings.deliverables.iter().map(|it| SummaryLine {
        tone: if it.problem.is_some() { Tone::Bad } else { Tone::Good },
        text: format!("{lead}{}", it.in_words()),
        output: None,
    });
    let setup = findings.setup.iter().map(|it| result(it, lead, "passed"));
    let services = findings.services.iter().map(|it| result(it, lead, "started"));
    deliverables
        .chain(setup)
        .chain(services)
        .chain(findings.checks.iter().map(|it| result(it, lead, "passed")))
        .collect()
}

fn result(it: &CheckResult, lead: &str, success: &str) -> SummaryLine {
    let tone = match &it.failure {
        None => Tone::Good,
        Some(_) if it.optional => Tone::Doubt,
        Some(_) => Tone::Bad,
    };
    let text = format!(
        "{lead}{}{}: {} ({})",
        it.name,
        if it.optional { " (optional)" } else { "" },
        it.failure.as_deref().unwrap_or(success),
        text::duration(Duration::from_millis(it.millis.max(1)))
    );
    SummaryLine { tone, text, output: Some(it.output) }
}
