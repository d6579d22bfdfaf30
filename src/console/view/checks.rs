//! Draws the Checks tab, which shows what the agent reported beside what checkrein found.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{faint_lines, wrap};
use crate::console::state::ConsoleState;
use crate::console::theme::Theme;
use crate::describe::summary::{self, SummaryLine, SummaryTone};
use crate::domain::run::{Run, Stage, Verdict};
use crate::domain::task::TaskSpec;
use crate::domain::text;
use crate::engine::FeatureStatus;

pub fn lines(state: &ConsoleState, theme: &Theme) -> Vec<Line<'static>> {
    let Some(status) = state.selected_task() else { return Vec::new() };
    let spec = &status.task.spec;
    let width = state.panes().text_width();
    let goal = text::shorten(&spec.subject(), 300);
    let mut lines = faint_lines(&format!("Goal: {goal}"), width, theme);
    let run = state.run();
    if let Some(run) = run {
        if let Some(usage) = run.usage {
            lines.extend(faint_lines(&format!("Used: {usage}"), width, theme));
        }
        if !run.observed.left_behind.is_empty() {
            let left_out = text::short_list(&run.observed.left_behind);
            lines.extend(faint_lines(&format!("Left out of your agent config: {left_out}"), width, theme));
        }
    }
    lines.push(Line::default());

    let (features_run, feature_statuses) = &state.cache.features;
    if run.is_some_and(|run| run.key == *features_run) {
        lines.extend(features(feature_statuses, width, theme));
    }
    let mut findings = run.map(summary::finding_lines).unwrap_or_default();
    if run.is_none_or(|run| run.is_live() && run.verdict().is_none()) {
        findings.extend(pending_findings(spec));
    }
    lines.extend(side_by_side(&run.map(summary::report_lines).unwrap_or_default(), &findings, width, theme));
    if let Some(run) = run.filter(|run| run.stage().is_some()) {
        lines.extend([Line::default(), stage_line(run, theme)]);
    }
    for (finding, output) in
        findings.iter().filter_map(|finding| Some((finding, state.cache.outputs.get(&finding.output?)?)))
    {
        if !output.is_empty() {
            let heading = wrap::fit(&format!("{} {}", finding.tone.symbol(), finding.text), width);
            lines.extend([Line::default(), Line::styled(heading, theme.tone(finding.tone))]);
            lines.extend(output.iter().flat_map(|line| wrap::exactly(line, width)).map(Line::from));
        }
    }
    lines
}

/// Lists a long task's features. Below each one that passes is the reason why it counts as passing.
fn features(features: &[FeatureStatus], width: usize, theme: &Theme) -> Vec<Line<'static>> {
    if features.is_empty() {
        return Vec::new();
    }
    let passing = features.iter().filter(|feature| feature.passes).count();
    let mut lines = vec![Line::styled(format!("Features: {passing} of {} pass", features.len()), theme.heading)];
    for feature in features {
        let style = if feature.passes {
            theme.good
        } else if feature.active {
            theme.busy
        } else {
            theme.faint
        };
        let title = wrap::fit(&format!("{}: {}", feature.id, feature.description), width.saturating_sub(2));
        lines.push(Line::from(vec![Span::styled(format!("{} ", feature.symbol()), style), title.into()]));
        if let Some(proof) = &feature.proof {
            for line in wrap::words(proof, width.saturating_sub(4).max(1)) {
                lines.push(Line::styled(format!("    {line}"), theme.faint));
            }
        }
    }
    lines.push(Line::default());
    lines
}

/// Lists what checkrein will check once the run ends.
fn pending_findings(spec: &TaskSpec) -> impl Iterator<Item = SummaryLine> {
    let deliverables = spec.deliver.iter().map(|deliverable| format!("will look for {}", deliverable.path));
    let checks = spec.checks.iter().map(|check| format!("will run {}", check.name));
    let actions = spec.actions.iter().map(|name| format!("will want the action {name} confirmed"));
    deliverables.chain(actions).chain(checks).map(|text| SummaryLine {
        tone: SummaryTone::Uncertain,
        text,
        output: None,
    })
}

fn side_by_side(report: &[String], findings: &[SummaryLine], width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let left_width = width.saturating_sub(3) * 3 / 8;
    let right_width = width.saturating_sub(left_width + 5);
    let mut left = vec![("The agent said".to_owned(), theme.heading)];
    left.extend(report.iter().flat_map(|part| wrap::words(part, left_width)).map(|line| (line, Style::new())));
    let mut right = vec![vec![Span::styled("checkrein found", theme.heading)]];
    for finding in findings {
        for (index, line) in wrap::words(&finding.text, right_width).into_iter().enumerate() {
            let symbol = if index == 0 { finding.tone.symbol() } else { " " };
            right.push(vec![Span::styled(format!("{symbol} "), theme.tone(finding.tone)), line.into()]);
        }
    }
    let row = |index: usize| {
        let (text, style) = left.get(index).cloned().unwrap_or_default();
        let start = [Span::styled(wrap::fit(&text, left_width), style), Span::styled(" │ ", theme.border)];
        start.into_iter().chain(right.get(index).cloned().unwrap_or_default()).collect()
    };
    (0..left.len().max(right.len())).map(row).collect()
}

/// Returns the line that shows which stages the change has reached.
fn stage_line(run: &Run, theme: &Theme) -> Line<'static> {
    let reached = [
        (Stage::Candidate, true),
        (Stage::Verified, run.verdict() == Some(Verdict::Verified)),
        (Stage::Applied, matches!(run.stage(), Some(Stage::Applied | Stage::Confirmed))),
        (Stage::Confirmed, run.stage() == Some(Stage::Confirmed)),
    ];
    let span = |(stage, is_reached)| {
        if is_reached {
            Span::styled(format!("● {stage}  "), theme.good)
        } else {
            Span::styled(format!("○ {stage}  "), theme.faint)
        }
    };
    reached.into_iter().map(span).collect()
}
