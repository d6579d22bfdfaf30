//! The History view: finished runs, and two of them side by side.

use std::collections::BTreeMap;

use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use super::{Canvas, Spot, columns, list, page};
use crate::console::reading::MOST_HISTORY;
use crate::console::reading::overview::Side;
use crate::console::state::State;
use crate::console::theme::Theme;
use crate::describe::summary;
use crate::domain::change::FileChange;
use crate::domain::run::Run;
use crate::domain::text;

const MOST_FILES: usize = 300;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let (state, theme, history, pasts) = (canvas.state, canvas.theme, &canvas.state.history, canvas.state.pasts());
    let count = match &history.found {
        Some((search, _)) if *search == history.search && pasts.len() >= MOST_HISTORY => {
            format!("the latest {MOST_HISTORY} runs")
        }
        Some((search, _)) if *search == history.search => text::count(pasts.len(), "run"),
        _ => "searching…".into(),
    };
    let search = if history.search.is_empty() { String::new() } else { format!(" · /{}", history.search) };
    let waits = if history.marked.is_empty() { "" } else { " · mark another, to compare" };
    let area =
        canvas.boxed(canvas.panes.main, &format!("History · {count}{search}{waits}"), false).inner(Margin::new(1, 0));
    if pasts.is_empty() && history.found.is_some() {
        return canvas.remark(
            area,
            if search.is_empty() {
                "No run has finished yet."
            } else {
                "No run has that in its name, outcome, goal, commands or paths."
            },
        );
    }
    let (width, wide) = (usize::from(area.width), |columns: usize| if area.width >= 110 { columns } else { 0 });
    let widths = [4, (width / 4).min(28), 20, 7, wide(14), wide(8), wide(9)];
    let widths = [
        widths[0],
        widths[1],
        widths[2],
        widths[3],
        widths[4],
        widths[5],
        widths[6],
        width.saturating_sub(widths.iter().sum()),
    ];
    let heading = columns(
        ["", "RUN", "OUTCOME", "AGO", "ROLE", "TOOK", "COST", "GOAL"].map(|name| (name.into(), theme.faint)),
        widths,
    );
    let selected = state.past_place();
    let rows = pasts.iter().enumerate().skip(history.top).map(|(place, past)| {
        let ((sign, style), run) = (list::run_sign(&past.run, theme), &past.run);
        let lead = if history.marked.contains(&run.key) {
            "◆"
        } else if place == selected {
            "▸"
        } else {
            " "
        };
        let ago = text::ago(run.ended_at().unwrap_or(state.now), state.now);
        let cells = [
            (format!("{lead}{sign}"), style),
            (past.id.clone(), Style::new()),
            (summary::headline(run), style),
            (ago, theme.faint),
            (past.role.clone(), theme.faint),
            (took(run), theme.faint),
            (cost(run), theme.faint),
            (past.subject.lines().next().unwrap_or_default().into(), Style::new()),
        ];
        (
            columns(cells.map(|(text, style)| (text, if place == selected { theme.selected } else { style })), widths),
            Some(Spot::Past(run.key)),
        )
    });
    canvas.rows(area, [(heading, None)].into_iter().chain(rows));
    page::scroll_bar(
        canvas,
        Rect { y: area.y + 1, height: area.height.saturating_sub(1), ..area },
        history.top,
        pasts.len(),
    );
}

fn took(run: &Run) -> String {
    text::elapsed(run.started_at, run.ended_at().unwrap_or(run.started_at))
}

fn cost(run: &Run) -> String {
    run.usage.and_then(|usage| usage.cost).map(text::dollars).unwrap_or_default()
}

/// `≠` stands by each line in which they differ.
pub fn comparison(state: &State, width: usize, theme: &Theme) -> Option<Vec<Line<'static>>> {
    let sides = &**state
        .known
        .comparison
        .as_ref()
        .filter(|sides| sides.iter().map(|side| &side.run.key).eq(&state.history.marked))?;
    let label = (width / 4).min(40);
    let widths = [2, label, width.saturating_sub(label + 2) / 2, width.saturating_sub(label + 2) / 2];
    let row = |label: &str, [a, b]: [String; 2], differs: bool| {
        let style = if differs { Style::new() } else { theme.faint };
        columns(
            [(if differs { "≠" } else { "" }.into(), theme.doubt), (label.into(), theme.faint), (a, style), (b, style)],
            widths,
        )
    };
    let fact = |label: &str, of: &dyn Fn(&Side) -> String| {
        let both = sides.each_ref().map(of);
        (both != ["", ""]).then(|| row(label, both.clone(), both[0] != both[1]))
    };
    let [a, b] = sides.each_ref().map(|side| (side.task.run_id(side.run.number), theme.heading));
    let facts = [
        fact("outcome", &|side| summary::headline(&side.run)),
        fact("reason", &|side| summary::reason(&side.run).unwrap_or_default().into()),
        fact("said", &|side| summary::said(&side.run).join("; ")),
        fact("goal", &|side| side.task.spec.subject()),
        fact("agent", &|side| {
            side.task.spec.agent.iter().map(String::as_str).chain(side.task.model()).collect::<Vec<_>>().join(", ")
        }),
        fact("role", &|side| side.task.role.name.clone()),
        fact("took", &|side| took(&side.run)),
        fact("used", &|side| {
            side.run
                .usage
                .map(|usage| format!("{} calls · {}", usage.model_calls, usage.in_short()))
                .unwrap_or_default()
        }),
        fact("denials", &|side| side.run.observed.denials.len().to_string()),
    ];
    let mut lines: Vec<_> = [columns([Default::default(), Default::default(), a, b], widths)]
        .into_iter()
        .chain(facts.into_iter().flatten())
        .collect();
    let (mut checks, mut files) = (BTreeMap::<_, [String; 2]>::new(), BTreeMap::<_, [Option<&FileChange>; 2]>::new());
    for (at, Side { run, change, .. }) in sides.iter().enumerate() {
        run.findings().checks.iter().for_each(|check| {
            checks.entry(&check.name).or_default()[at] = check.failure.clone().unwrap_or("passed".into())
        });
        change.files.iter().for_each(|file| files.entry(&file.path).or_default()[at] = Some(file));
    }
    lines.extend([Line::default(), Line::styled("Checks", theme.heading)].into_iter().filter(|_| !checks.is_empty()));
    lines.extend(checks.into_iter().map(|(name, both)| row(name, both.clone(), both[0] != both[1])));
    let mut files: Vec<_> = files
        .into_iter()
        .map(|(path, both)| (both[0].map(|it| it.new) == both[1].map(|it| it.new), path, both))
        .collect();
    files.sort_by_key(|(is_same, ..)| *is_same);
    lines.extend([
        Line::default(),
        Line::styled(
            format!("Files: {} of {} differ", files.iter().filter(|(is_same, ..)| !is_same).count(), files.len()),
            theme.heading,
        ),
    ]);
    lines.extend(files.into_iter().take(MOST_FILES).map(|(is_same, path, both)| {
        let mut words = both.map(|file| file.map_or("untouched".into(), |file| file.status().to_string()));
        words[1] += if !is_same && words[0] == words[1] { ", otherwise" } else { "" };
        row(&path.to_string(), words, !is_same)
    }));
    Some(lines)
}
