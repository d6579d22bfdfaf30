//! Draws the Checks tab, which shows what the agent reported beside what checkrein found.

use std::collections::HashMap;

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

/// The lines of the tab, and the row at which the output of each finding starts, by the finding's index.
#[derive(Default)]
struct ChecksPage {
    lines: Vec<Line<'static>>,
    output_rows: HashMap<usize, usize>,
}

pub fn lines(state: &ConsoleState, theme: &Theme) -> Vec<Line<'static>> {
    page(state, theme).lines
}

/// Returns the row at which the output of the finding with this index starts.
pub fn row_of_finding_output(state: &ConsoleState, index: usize) -> Option<usize> {
    page(state, &state.ui_config.theme).output_rows.get(&index).copied()
}

fn page(state: &ConsoleState, theme: &Theme) -> ChecksPage {
    let Some(status) = state.selected_task() else { return ChecksPage::default() };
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
    let mut findings = state.findings();
    let selected = state.selected_finding(&findings);
    if run.is_none_or(|run| run.is_live() && run.verdict().is_none()) {
        findings.extend(pending_findings(spec));
    }
    lines.extend(side_by_side(&run.map(summary::report_lines).unwrap_or_default(), &findings, selected, width, theme));
    if let Some(run) = run.filter(|run| run.stage().is_some()) {
        lines.extend([Line::default(), stage_line(run, theme)]);
    }
    let mut output_rows = HashMap::new();
    for (index, finding) in findings.iter().enumerate() {
        let output = finding.output.and_then(|output| state.cache.outputs.get(&output));
        if let Some(output) = output.filter(|output| !output.is_empty()) {
            let heading = wrap::fit(&format!("{} {}", finding.tone.symbol(), finding.text), width);
            output_rows.insert(index, lines.len() + 1);
            lines.extend([Line::default(), Line::styled(heading, theme.tone(finding.tone))]);
            lines.extend(output.iter().flat_map(|line| wrap::exactly(line, width)).map(Line::from));
        }
    }
    ChecksPage { lines, output_rows }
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
    deliverables.chain(actions).chain(checks).map(|text| SummaryLine::new(SummaryTone::Uncertain, text))
}

fn side_by_side(
    report: &[String],
    findings: &[SummaryLine],
    selected: Option<usize>,
    width: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let left_width = width.saturating_sub(3) * 3 / 8;
    let right_width = width.saturating_sub(left_width + 5);
    let mut left = vec![("The agent said".to_owned(), theme.heading)];
    left.extend(report.iter().flat_map(|part| wrap::words(part, left_width)).map(|line| (line, Style::new())));
    let mut right = vec![vec![Span::styled("checkrein found", theme.heading)]];
    let mut selected_row = None;
    for (position, finding) in findings.iter().enumerate() {
        if selected == Some(position) {
            selected_row = Some(right.len());
        }
        for (index, line) in wrap::words(&finding.text, right_width).into_iter().enumerate() {
            let symbol = if index == 0 { finding.tone.symbol() } else { " " };
            right.push(vec![Span::styled(format!("{symbol} "), theme.tone(finding.tone)), line.into()]);
        }
    }
    let row = |index: usize| {
        let (text, style) = left.get(index).cloned().unwrap_or_default();
        let cursor = Span::styled(if selected_row == Some(index) { "›" } else { " " }, theme.key);
        let start = [Span::styled(wrap::fit(&text, left_width), style), Span::styled(" │", theme.border), cursor];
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
