//! How a run ended, and checkrein's verdict on its work.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{ComparisonProgress, FindingEffect, Findings, Inspection, Proof, Run};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(super) enum Outcome {
    /// The agent has not ended.
    #[default]
    Pending,
    /// The agent has ended and there is no verdict, either not yet or because this ending gets none.
    Ended {
        end: RunEnd,
        /// A change that the user edits is inspected even if its run gets no verdict.
        inspection: Option<Inspection>,
    },
    Judged {
        end: RunEnd,
        judgement: Judgement,
        inspection: Inspection,
        /// The verdict on the agent's own work, once the user has edited that work.
        first_verdict: Option<Verdict>,
    },
}

/// How the agent's part of a run ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    pub ending: Ending,
    pub reason: Option<String>,
    pub exit: Option<ExitStatus>,
    /// Whether a shared path, such as `node_modules`, was replaced on the host during the run. A failure is then not
    /// the run's own fault.
    pub was_disturbed: bool,
    /// Whether the next automatic run has to start where this one did. That is so when a command ran to its end but its
    /// run was lost, because running the command again on its own change would make the same edits twice.
    pub must_be_redone: bool,
}

/// A verdict together with its explanation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verdict", rename_all = "kebab-case")]
pub enum Judgement {
    Verified,
    Rejected {
        reason: String,
    },
    /// `why` is `None` when the task simply has nothing to check.
    Unchecked {
        why: Option<String>,
    },
}

named_enum!(Verdict { Verified = "verified", Rejected = "rejected", Unchecked = "unchecked" });

named_enum!(Ending {
    Done = "done",
    NoChange = "no-change",
    GaveUp = "gave-up",
    Blocked = "blocked",
    NoReport = "no-report",
    Crashed = "crashed",
    Killed = "killed",
    OverBudget = "over-budget",
    Idle = "idle",
    Looping = "looping",
    Lost = "lost",
    NotStarted = "not-started",
});

/// What the agent says about its own work. The report is shown to the user, and never proves anything.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentReport {
    pub ending: Ending,
    pub summary: Option<String>,
    pub reason: Option<String>,
    pub next: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
}

static NO_INSPECTION: LazyLock<Inspection> = LazyLock::new(Inspection::default);

impl Outcome {
    fn end(&self) -> Option<&RunEnd> {
        match self {
            Self::Pending => None,
            Self::Ended { end, .. } | Self::Judged { end, .. } => Some(end),
        }
    }

    /// Sets or replaces the end, and keeps any verdict.
    pub(super) fn set_end(&mut self, new_end: RunEnd) {
        match self {
            Self::Pending => *self = Self::Ended { end: new_end, inspection: None },
            Self::Ended { end, .. } | Self::Judged { end, .. } => *end = new_end,
        }
    }

    /// Sets or replaces the verdict. A run that has not ended cannot be judged, and stays as it is.
    pub(super) fn judge(&mut self, judgement: Judgement, inspection: Inspection) {
        let (end, first_verdict) = match self {
            Self::Pending => return,
            Self::Ended { end, .. } => (end.clone(), None),
            Self::Judged { end, first_verdict, .. } => (end.clone(), *first_verdict),
        };
        *self = Self::Judged { end, judgement, inspection, first_verdict };
    }

    /// Drops the check results after the user has edited the change. A verified change becomes unchecked.
    pub(super) fn invalidate(&mut self, why_unchecked: Option<String>) {
        match self {
            Self::Pending | Self::Ended { inspection: None, .. } => {}
            Self::Ended { inspection: Some(inspection), .. } => inspection.findings = Findings::default(),
            Self::Judged { judgement, inspection, first_verdict, .. } => {
                first_verdict.get_or_insert(judgement.verdict());
                inspection.findings = Findings::default();
                if judgement.verdict() != Verdict::Rejected {
                    *judgement = Judgement::Unchecked { why: why_unchecked };
                }
            }
        }
    }
}

impl Run {
    pub fn report(&self) -> Option<&AgentReport> {
        self.report.as_ref()
    }

    pub fn ending(&self) -> Option<Ending> {
        Some(self.outcome.end()?.ending)
    }

    pub fn exit(&self) -> Option<ExitStatus> {
        self.outcome.end()?.exit
    }

    /// Returns why the run was rejected or its checks proved nothing, or else why it ended as it did.
    pub fn reason(&self) -> Option<&str> {
        match self.judgement() {
            Some(Judgement::Rejected { reason }) => Some(reason),
            Some(Judgement::Unchecked { why: Some(why) }) if self.has_passed_without_proof() => Some(why),
            _ => self.outcome.end()?.reason.as_deref(),
        }
    }

    /// See [`RunEnd::was_disturbed`].
    pub fn was_disturbed(&self) -> bool {
        self.outcome.end().is_some_and(|end| end.was_disturbed)
    }

    /// See [`RunEnd::must_be_redone`].
    pub fn must_be_redone(&self) -> bool {
        self.outcome.end().is_some_and(|end| end.must_be_redone)
    }

    pub fn judgement(&self) -> Option<&Judgement> {
        match &self.outcome {
            Outcome::Judged { judgement, .. } => Some(judgement),
            _ => None,
        }
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.judgement().map(Judgement::verdict)
    }

    /// Returns the verdict on the agent's own work, before any edit by the user.
    pub fn verdict_before_edits(&self) -> Option<Verdict> {
        match &self.outcome {
            Outcome::Judged { first_verdict: Some(verdict), .. } => Some(*verdict),
            _ => self.verdict(),
        }
    }

    /// Returns whether the run has a verdict that lets its change be applied without `--force`.
    pub fn is_accepted(&self) -> bool {
        matches!(self.verdict(), Some(Verdict::Verified | Verdict::Unchecked))
    }

    /// Returns whether the checks ran on the change as it is, and none of them rejected it.
    pub fn has_passed_checks(&self) -> bool {
        self.verdict() == Some(Verdict::Verified) || self.has_passed_without_proof()
    }

    /// Returns whether the change is unchecked because a finding shows that its passing checks prove nothing.
    pub fn has_passed_without_proof(&self) -> bool {
        self.verdict() == Some(Verdict::Unchecked) && self.proof().with_effect(FindingEffect::Uncheck).next().is_some()
    }

    /// Returns whether the only thing against the change is a failure that it did not cause.
    pub fn is_blameless(&self) -> bool {
        self.proof().has_only_unrelated_failures && self.objections().is_empty()
    }

    /// Returns what checkrein found in the change. This is empty until the change has been inspected.
    pub fn inspection(&self) -> &Inspection {
        match &self.outcome {
            Outcome::Ended { inspection: Some(inspection), .. } | Outcome::Judged { inspection, .. } => inspection,
            _ => &NO_INSPECTION,
        }
    }

    pub fn objections(&self) -> &[String] {
        &self.inspection().objections
    }

    pub fn findings(&self) -> &Findings {
        &self.inspection().findings
    }

    pub fn proof(&self) -> &Proof {
        &self.findings().proof
    }

    /// Returns whether the run has its verdict, and its runner is making the comparisons that can only hold the change.
    pub fn is_comparing(&self) -> bool {
        self.proof().progress == ComparisonProgress::Running
    }

    /// Records that the remaining comparisons will not be made. The change is then held.
    pub fn stop_comparing(&mut self) {
        if self.is_comparing() {
            self.record_proof(Proof { progress: ComparisonProgress::CutShort, ..self.proof().clone() });
        }
    }

    /// Replaces the proof that goes with the verdict, after more comparisons.
    pub fn record_proof(&mut self, proof: Proof) {
        if let Outcome::Judged { inspection, .. } = &mut self.outcome {
            inspection.findings.proof = proof;
        }
    }

    /// Records the agent's report. A later report replaces an earlier one.
    pub fn record_report(&mut self, report: AgentReport) {
        self.report = Some(report);
    }

    /// Ends the run with an ending that checkrein detected, such as a kill before the verdict. This replaces the ending
    /// that the agent reported.
    pub fn abort(&mut self, ending: Ending, reason: String) {
        let earlier = self.outcome.end().cloned().unwrap_or_else(|| RunEnd::new(ending, None));
        self.outcome.set_end(RunEnd { ending, reason: Some(reason), ..earlier });
    }

    /// Takes back an [`Self::abort`] that came only after the agent had ended as `ending`.
    pub fn restore_ending(&mut self, ending: Ending) {
        if let Some(end) = self.outcome.end().cloned() {
            self.outcome.set_end(RunEnd { ending, reason: None, must_be_redone: false, ..end });
        }
    }

    /// Sets whether the next run starts where this one did, rather than from this run's change.
    pub fn set_must_be_redone(&mut self, must_be_redone: bool) {
        if let Outcome::Ended { end, .. } | Outcome::Judged { end, .. } = &mut self.outcome {
            end.must_be_redone = must_be_redone;
        }
    }

    /// Records the inspection of an edited change whose run gets no verdict.
    pub fn record_inspection(&mut self, mut new_inspection: Inspection) {
        new_inspection.findings.proof.progress = ComparisonProgress::Done;
        if let Outcome::Ended { inspection, .. } = &mut self.outcome {
            *inspection = Some(new_inspection);
        }
    }
}

impl RunEnd {
    pub fn new(ending: Ending, reason: Option<String>) -> Self {
        Self { ending, reason, exit: None, was_disturbed: false, must_be_redone: false }
    }
}

impl Judgement {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Verified => Verdict::Verified,
            Self::Rejected { .. } => Verdict::Rejected,
            Self::Unchecked { .. } => Verdict::Unchecked,
        }
    }

    /// Returns the reason if the verdict is a rejection.
    pub fn rejection(&self) -> Option<&str> {
        match self {
            Self::Rejected { reason } => Some(reason),
            _ => None,
        }
    }
}

impl Ending {
    /// The endings that an agent may report. Only checkrein can find the others.
    pub const REPORTABLE: [Self; 4] = [Self::Done, Self::NoChange, Self::GaveUp, Self::Blocked];

    pub fn gets_verdict(self) -> bool {
        matches!(self, Self::Done | Self::NoChange)
    }
}

impl AgentReport {
    pub const MAX_TEXT_BYTES: usize = 16 * 1024;

    /// Returns why the report is invalid, if it is.
    pub fn validation_error(&self) -> Option<String> {
        let texts = [&self.summary, &self.reason, &self.next];
        if !Ending::REPORTABLE.contains(&self.ending) {
            Some(format!("\"{}\" is an ending that only checkrein can find", self.ending))
        } else if self.ending != Ending::Done && self.reason.as_deref().is_none_or(|reason| reason.trim().is_empty()) {
            Some(format!("\"{}\" needs a reason: add --reason TEXT", self.ending))
        } else if texts.into_iter().flatten().any(|text| text.len() > Self::MAX_TEXT_BYTES) {
            Some(format!("each text of a report holds at most {} bytes: shorten it", Self::MAX_TEXT_BYTES))
        } else {
            None
        }
    }
}

impl ExitStatus {
    /// Returns the status as a shell would report it, where a signal is 128 plus its number.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit status {code}"),
            Self::Signal(signal) => write!(f, "signal {signal}"),
        }
    }
}
