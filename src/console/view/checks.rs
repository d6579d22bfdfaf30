//! The Checks tab: what the agent said, beside what checkrein found.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::wrap;
use crate::console::state::State;
use crate::console::theme::Theme;
use crate::describe::summary::{self, SummaryLine, Tone};
use crate::domain::run::{Run, Stage, Verdict};
use crate::domain::task::TaskSpec;
use crate::domain::text;
use crate::engine::Known;

pub fn lines(state: &State, theme: &Theme) -> Vec<Line<'static>> {
    let Some(status) = state.status() else { return Vec::new() };
    let (spec, width) = (&status.task.spec, state.panes().text_width());
    let goal = text::shorten(&spec.subject(), 300);
    let mut lines: Vec<Line<'_>> =
        wrap::words(&format!("Goal: {goal}"), width).into_iter().map(|line| Line::styled(line, theme.faint)).collect();
    let run = state.run();
    let used = run.and_then(|run| run.usage).map(|usage| format!("Used: {usage}"));
    let left = run
        .filter(|run| !run.observed.left_behind.is_empty())
        .map(|run| format!("Left out of your set-up: {}", text::some_of(&run.observed.left_behind)));
    lines.extend(
        used.iter().chain(&left).flat_map(|it| wrap::words(it, width)).map(|line| Line::styled(line, theme.faint)),
    );
    lines.push(Line::default());

    if run.is_some_and(|run| run.key == state.known.features.0) {
        lines.extend(features(&state.known.features.1, width, theme));
    }
    let mut found = run.map(summary::found).unwrap_or_default();
    if run.is_none_or(|run| run.is_live() && run.verdict().is_none()) {
        found.extend(pending(spec));
    }
    lines.extend(side_by_side(&run.map(summary::said).unwrap_or_default(), &found, width, theme));
    if let Some(run) = run.filter(|run| run.stage().is_some()) {
        lines.extend([Line::default(), stages(run, theme)]);
    }
    for (finding, output) in
        found.iter().filter_map(|finding| Some((finding, state.known.outputs.get(&finding.output?)?)))
    {
        if !output.is_empty() {
            let heading = wrap::fit(&format!("{} {}", finding.tone.sign(), finding.text), width);
            lines.extend([Line::default(), Line::styled(heading, theme.tone(finding.tone))]);
            lines.extend(output.iter().flat_map(|line| wrap::exactly(line, width)).map(Line::from));
        }
    }
    lines
}

/// Below each that passes is what checkrein has for that.
fn features(all: &[Known], width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let feature = |it: &Known| {
        let style = if it.passes {
            theme.good
        } else if it.active {
            theme.busy
        } else {
            theme.faint
        };
        let title = wrap::fit(&format!("{}: {}", it.id, it.description), width.saturating_sub(2));
        let proof = it.proof.iter().flat_map(|proof| wrap::words(proof, width.saturating_sub(4).max(1)));
        let proof: Vec<_> = proof.map(|line| Line::styled(format!("    {line}"), theme.faint)).collect();
        [Line::from(vec![Span::styled(format!("{} ", it.sign()), style), title.into()])].into_iter().chain(proof)
    };
    let heading = Line::styled(
        format!("Features: {} of {} pass", all.iter().filter(|it| it.passes).count(), all.len()),
        theme.heading,
    );
    [heading]
        .into_iter()
        .chain(all.iter().flat_map(feature))
        .chain([Line::default()])
        .filter(|_| !all.is_empty())
        .collect()
}

fn pending(spec: &TaskSpec) -> impl Iterator<Item = SummaryLine> {
    let deliverables = spec.deliver.iter().map(|it| format!("will look for {}", it.path));
    let checks = spec.checks.iter().map(|it| format!("will run {}", it.name));
    let actions = spec.actions.iter().map(|name| format!("will want the action {name} confirmed"));
    deliverables.chain(actions).chain(checks).map(|text| SummaryLine { tone: Tone::Doubt, text, output: None })
}

fn side_by_side(said: &[String], found: &[SummaryLine], width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let left_width = width.saturating_sub(3) * 3 / 8;
    let right_width = width.saturating_sub(left_width + 5);
    let mut left = vec![("The agent said".to_owned(), theme.heading)];
    left.extend(said.iter().flat_map(|part| wrap::words(part, left_width)).map(|line| (line, Style::new())));
    let mut right = vec![vec![Span::styled("checkrein found", theme.heading)]];
    for finding in found {
        for (index, line) in wrap::words(&finding.text, right_width).into_iter().enumerate() {
            let sign = if index == 0 { finding.tone.sign() } else { " " };
            right.push(vec![Span::styled(format!("{sign} "), theme.tone(finding.tone)), line.into()]);
        }
    }
    let row = |index: usize| {
        let (text, style) = left.get(index).cloned().unwrap_or_default();
        let start = [Span::styled(wrap::fit(&text, left_width), style), Span::styled(" │ ", theme.border)];
        start.into_iter().chain(right.get(index).cloned().unwrap_or_default()).collect()
    };
    (0..left.len().max(right.len())).map(row).collect()
}

fn stages(run: &Run, theme: &Theme) -> Line<'static> {
    let reached = [
        (Stage::Candidate, true),
        (Stage::Verified, run.verdict() == Some(Verdict::Verified)),
        (Stage::Applied, matches!(run.stage(), Some(Stage::Applied | Stage::Confirmed))),
        (Stage::Confirmed, run.stage() == Some(Stage::Confirmed)),
    ];
    let span = |(stage, is_reached)| match is_reached {
        true => Span::styled(format!("● {stage}  "), theme.good),
        false => Span::styled(format!("○ {stage}  "), theme.faint),
    };
    reached.into_iter().map(span).collect()
}
