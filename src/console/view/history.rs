//! Draws the History view: the list of finished runs, or two of them side by side.

use std::collections::BTreeMap;

use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use super::{Canvas, ClickTarget, list, page, table_row, task_spec};
use crate::console::reading::MAX_HISTORY;
use crate::console::reading::overview::ComparedRun;
use crate::console::state::ConsoleState;
use crate::console::theme::Theme;
use crate::describe::summary;
use crate::domain::change::FileChange;
use crate::domain::run::Run;
use crate::domain::text;

const MAX_FILES: usize = 300;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let Canvas { state, theme, .. } = *canvas;
    let history = &state.history;
    let history_runs = state.history_runs();
    let count = match &history.results {
        Some((search, _)) if *search == history.search && history_runs.len() >= MAX_HISTORY => {
            format!("the latest {MAX_HISTORY} runs")
        }
        Some((search, _)) if *search == history.search => text::count(history_runs.len(), "run"),
        _ => "searching…".into(),
    };
    let search = if history.search.is_empty() { String::new() } else { format!(" · /{}", history.search) };
    let compare_hint = if history.marked.is_empty() { "" } else { " · mark another, to compare" };
    let area = canvas
        .draw_box(canvas.panes.main, &format!("History · {count}{search}{compare_hint}"), false)
        .inner(Margin::new(1, 0));
    if history_runs.is_empty() && history.results.is_some() {
        return canvas.draw_placeholder(
            area,
            if search.is_empty() {
                "No run has finished yet."
            } else {
                "No run has that in its name, outcome, goal, prompts, replies, commands or paths."
            },
        );
    }
    let width = usize::from(area.width);
    let if_wide = |columns: usize| if area.width >= 110 { columns } else { 0 };
    let mut widths = [4, (width / 5).min(28), (width / 7).min(18), 20, 7, if_wide(14), if_wide(8), if_wide(9), 0];
    // The goal, in the last column, takes the rest.
    widths[8] = width.saturating_sub(widths.iter().sum());
    let heading = table_row(
        ["", "RUN", "PROJECT", "OUTCOME", "AGO", "ROLE", "TOOK", "COST", "GOAL"].map(|name| (name.into(), theme.faint)),
        widths,
    );
    let selected = state.history_index();
    let rows = history_runs.iter().enumerate().skip(history.top).map(|(index, history_run)| {
        let run = &history_run.run;
        let (symbol, style) = list::run_symbol(run, theme);
        let marker = if history.marked.contains(&run.key) {
            "◆"
        } else if index == selected {
            "▸"
        } else {
            " "
        };
        let ago = text::ago(run.ended_at().unwrap_or(state.now), state.now);
        let cells = [
            (format!("{marker}{symbol}"), style),
            (history_run.id.clone(), Style::new()),
            (history_run.project.file_name().unwrap_or_default().to_string_lossy().into_owned(), theme.faint),
            (summary::headline(run), style),
            (ago, theme.faint),
            (history_run.role.clone(), theme.faint),
            (duration(run), theme.faint),
            (cost(run), theme.faint),
            (history_run.subject.lines().next().unwrap_or_default().into(), Style::new()),
        ];
        (
            table_row(
                cells.map(|(text, style)| (text, if index == selected { theme.selected } else { style })),
                widths,
            ),
            Some(ClickTarget::HistoryRun(run.key)),
        )
    });
    canvas.draw_rows(area, [(heading, None)].into_iter().chain(rows));
    page::draw_scroll_bar(
        canvas,
        Rect { y: area.y + 1, height: area.height.saturating_sub(1), ..area },
        history.top,
        history_runs.len(),
    );
}

fn duration(run: &Run) -> String {
    text::elapsed(run.started_at, run.ended_at().unwrap_or(run.started_at))
}

fn cost(run: &Run) -> String {
    run.usage.and_then(|usage| usage.cost).map(text::dollars).unwrap_or_default()
}

/// Returns the lines that compare the two marked runs, once they have been read. `≠` marks each line in which they
/// differ.
pub fn comparison(state: &ConsoleState, width: usize, theme: &Theme) -> Option<Vec<Line<'static>>> {
    let sides = state.cache.comparison.as_deref()?;
    if !sides.iter().map(|side| &side.run.key).eq(&state.history.marked) {
        return None;
    }
    let label_width = (width / 4).min(40);
    let side_width = width.saturating_sub(label_width + 2) / 2;
    let table = ComparisonTable { sides, widths: [2, label_width, side_width, side_width], theme };
    Some([table.fact_lines(), table.check_lines(), table.file_lines()].concat())
}

struct ComparisonTable<'a> {
    sides: &'a [ComparedRun; 2],
    widths: [usize; 4],
    theme: &'a Theme,
}

impl ComparisonTable<'_> {
    fn row(&self, label: &str, [left, right]: [String; 2], differs: bool) -> Line<'static> {
        let theme = self.theme;
        let marker = if differs { "≠" } else { "" };
        let style = if differs { Style::new() } else { theme.faint };
        table_row(
            [(marker.into(), theme.doubt), (label.into(), theme.faint), (left, style), (right, style)],
            self.widths,
        )
    }

    /// Returns the names of the runs, and a row for each fact that at least one of them has.
    fn fact_lines(&self) -> Vec<Line<'static>> {
        let [left, right] = self.sides.each_ref().map(|side| (side.task.run_id(side.run.number), self.theme.heading));
        let mut lines = vec![table_row([Default::default(), Default::default(), left, right], self.widths)];
        let mut add = |label: &str, value_of: &dyn Fn(&ComparedRun) -> String| {
            let values = self.sides.each_ref().map(value_of);
            if values != ["", ""] {
                let differs = values[0] != values[1];
                lines.push(self.row(label, values, differs));
            }
        };
        add("outcome", &|side| summary::headline(&side.run));
        add("reason", &|side| summary::reason(&side.run).unwrap_or_default().into());
        add("said", &|side| summary::report_lines(&side.run).join("; "));
        add("goal", &|side| side.task.spec.subject());
        add("agent", &|side| task_spec::agent_and_model(&side.task));
        add("role", &|side| side.task.role.name.clone());
        add("took", &|side| duration(&side.run));
        add("used", &|side| {
            side.run
                .usage
                .map(|usage| format!("{} calls · {}", usage.model_calls, usage.short_text()))
                .unwrap_or_default()
        });
        add("denials", &|side| side.run.observed.denials.len().to_string());
        lines
    }

    fn check_lines(&self) -> Vec<Line<'static>> {
        let mut checks = BTreeMap::<_, [String; 2]>::new();
        for (index, side) in self.sides.iter().enumerate() {
            for check in &side.run.findings().checks {
                checks.entry(&check.name).or_default()[index] = check.failure.clone().unwrap_or("passed".into());
            }
        }
        if checks.is_empty() {
            return Vec::new();
        }
        let mut lines = vec![Line::default(), Line::styled("Checks", self.theme.heading)];
        for (name, results) in checks {
            let differs = results[0] != results[1];
            lines.push(self.row(name, results, differs));
        }
        lines
    }

    /// Returns a row for each file that either run changed, with those that differ first.
    fn file_lines(&self) -> Vec<Line<'static>> {
        let mut by_path = BTreeMap::<_, [Option<&FileChange>; 2]>::new();
        for (index, side) in self.sides.iter().enumerate() {
            for file in &side.change.files {
                by_path.entry(&file.path).or_default()[index] = Some(file);
            }
        }
        let differs =
            |[left, right]: &[Option<&FileChange>; 2]| left.map(|file| file.new) != right.map(|file| file.new);
        let mut files = Vec::from_iter(by_path);
        files.sort_by_key(|(_, changes)| !differs(changes));
        let differing = files.iter().filter(|(_, changes)| differs(changes)).count();
        let heading = format!("Files: {differing} of {} differ", files.len());
        let mut lines = vec![Line::default(), Line::styled(heading, self.theme.heading)];
        for (path, changes) in files.into_iter().take(MAX_FILES) {
            let mut statuses = changes.map(|file| file.map_or("untouched".into(), |file| file.status().to_string()));
            if differs(&changes) && statuses[0] == statuses[1] {
                statuses[1] += " differently";
            }
            lines.push(self.row(&path.to_string(), statuses, differs(&changes)));
        }
        lines
    }
}
