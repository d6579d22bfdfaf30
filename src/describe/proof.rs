//! Describes what a change's tests prove, and what the comparisons found.

use super::summary::{SummaryLine, SummaryTone};
use crate::domain::run::{CUT_SHORT, ComparisonProgress, FindingEffect, Proof, TestSummary};

/// Returns the lines about `proof`, with the weightiest findings first. Each line starts with `prefix`.
pub fn lines(proof: &Proof, prefix: &str) -> Vec<SummaryLine> {
    let mut lines = Vec::new();
    let findings = |effect, tone, label: &'static str| {
        proof.with_effect(effect).map(move |finding| SummaryLine {
            tone,
            text: format!("{prefix}{label}{}", finding.text),
            output: finding.output,
            place: finding.place.clone(),
            is_hidden: finding.is_hidden,
        })
    };
    lines.extend(findings(FindingEffect::Reject, SummaryTone::Bad, ""));
    lines.extend(findings(FindingEffect::Uncheck, SummaryTone::Uncertain, "not proved: "));
    lines.extend(findings(FindingEffect::Hold, SummaryTone::Uncertain, "held: "));
    if let Some(tests) = &proof.tests {
        lines.push(summary_line(tests, prefix));
    }
    if let Some(tests) = &proof.hidden_tests {
        lines.push(SummaryLine { is_hidden: true, ..summary_line(tests, &format!("{prefix}in hidden checks: ")) });
    }
    lines.extend(findings(FindingEffect::Show, SummaryTone::Uncertain, ""));
    match proof.progress {
        ComparisonProgress::Done => {}
        ComparisonProgress::Running => {
            lines.push(SummaryLine::new(SummaryTone::Uncertain, "still comparing its tests with the old ones"));
        }
        ComparisonProgress::CutShort => {
            lines.push(SummaryLine::new(SummaryTone::Uncertain, format!("held: {CUT_SHORT}")))
        }
    }
    lines
}

fn summary_line(tests: &TestSummary, prefix: &str) -> SummaryLine {
    let tone = if !tests.broken.is_empty() {
        SummaryTone::Bad
    } else if tests.needs_the_change == Some(true) {
        SummaryTone::Good
    } else {
        SummaryTone::Uncertain
    };
    SummaryLine::new(tone, format!("{prefix}{}", tests.describe()))
}
