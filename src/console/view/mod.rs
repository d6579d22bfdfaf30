//! Draws the console's state. Nothing here does I/O.

mod activity;
mod bars;
mod card;
mod checks;
mod claims;
mod detail;
mod dialog;
mod diff;
mod form;
mod grid;
mod group;
mod history;
mod landing;
pub mod layout;
mod list;
mod page;
mod pull_request;
mod roles;
pub mod screen;
mod stats;
mod task_spec;
pub mod wrap;

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph};
use unicode_width::UnicodeWidthStr;

pub use self::checks::row_of_finding_output;
use super::actions::ConsoleAction;
use super::state::{ConsoleState, Tab, View};
use super::theme::Theme;
use crate::domain::run::RunKey;
use crate::domain::task::TaskKey;
pub use card::{
    has_room as has_room_for_card, hidden_lines as hidden_card_lines, request_height as card_request_height,
};
pub use diff::panes as diff_panes;
use layout::Panes;
pub use page::{clamp_scroll, height as page_height, text_to_copy};

/// What the mouse handling needs to know about the last frame.
#[derive(Default)]
pub struct DrawnFrame {
    /// The clickable areas. A later one lies over an earlier one.
    pub click_targets: Vec<(Rect, ClickTarget)>,
    /// The text that the current drag has selected.
    pub dragged: String,
}

/// What a click on an area selects or does.
#[derive(Clone, Copy)]
pub enum ClickTarget {
    Action(ConsoleAction),
    Task(TaskKey),
    Tab(Tab),
    /// A position for the cursor in the Activity tab, the Diff tab or the Roles view.
    Row(usize),
    File(usize),
    HistoryRun(RunKey),
    /// The bar that shows the position of a replay.
    Timeline,
    /// An item of a picker, or a field of the form.
    Choice(usize),
}

/// The frame that is being drawn, with everything that the drawing functions need.
struct Canvas<'a, 'b> {
    frame: &'a mut Frame<'b>,
    state: &'a ConsoleState,
    theme: &'a Theme,
    panes: Panes,
    click_targets: Vec<(Rect, ClickTarget)>,
}

/// Draws the whole screen.
pub fn draw(frame: &mut Frame<'_>, state: &ConsoleState) -> DrawnFrame {
    let mut canvas =
        Canvas { frame, state, theme: &state.ui_config.theme, panes: state.panes(), click_targets: Vec::new() };
    match (state.view, state.selected_task()) {
        (View::Tasks, Some(status)) => {
            list::draw(&mut canvas);
            detail::draw(&mut canvas, status);
        }
        (View::Tasks, None) if state.board.capacity.is_some() && state.selected.is_none() => {
            list::draw_empty(&mut canvas)
        }
        (View::Tasks, None) => {}
        (View::Grid, _) => grid::draw(&mut canvas),
        (View::Roles, _) => roles::draw(&mut canvas),
        (View::History, _) if state.history.marked.len() < 2 => history::draw(&mut canvas),
        (view, _) => {
            let title = if view == View::History { "Two runs".into() } else { format!("{view:?}") };
            let inner = canvas.draw_box(canvas.panes.main, &title, false);
            page::draw(&mut canvas, inner.inner(Margin::new(1, 0)));
        }
    }
    bars::draw(&mut canvas);
    dialog::draw(&mut canvas);
    let Canvas { frame, panes, click_targets, theme, .. } = canvas;
    let dragged = match state.drag {
        Some([start, end]) if start != end => highlight_drag(frame.buffer_mut(), &panes, state, start, end),
        _ => String::new(),
    };
    // Whatever has no colour of its own gets the theme's base colours.
    for cell in &mut frame.buffer_mut().content {
        if cell.fg == Color::Reset
            && let Some(colour) = theme.base.fg
        {
            cell.fg = colour;
        }
        if cell.bg == Color::Reset
            && let Some(colour) = theme.base.bg
        {
            cell.bg = colour;
        }
    }
    DrawnFrame { click_targets, dragged }
}

/// Highlights the cells between `start` and `end`, within the pane in which the drag began, and returns their text.
fn highlight_drag(buffer: &mut Buffer, panes: &Panes, state: &ConsoleState, start: Position, end: Position) -> String {
    let inner = |area: Rect| area.inner(Margin::new(1, 1));
    let panes = if state.view == View::Tasks { [panes.body, inner(panes.list)] } else { [inner(panes.main); 2] };
    let pane = panes.into_iter().find(|pane| pane.contains(start)).unwrap_or(buffer.area).intersection(buffer.area);
    // Positions compare in reading order when they are written as (row, column).
    let first = (start.y, start.x).min((end.y, end.x));
    let last = (start.y, start.x).max((end.y, end.x));
    let mut lines = Vec::new();
    for row in pane.rows().filter(|row| (first.0..=last.0).contains(&row.y)) {
        let mut line = String::new();
        // A wide character also covers the next cell, whose content is skipped.
        let mut covered = 0;
        for at in row.positions().filter(|at| (first..=last).contains(&(at.y, at.x))) {
            buffer[at].modifier.toggle(Modifier::REVERSED);
            if at.x >= covered {
                line += buffer[at].symbol();
                covered = at.x + buffer[at].symbol().width() as u16;
            }
        }
        lines.push(line.trim_end().to_owned());
    }
    lines.join("\n")
}

impl Canvas<'_, '_> {
    /// Draws as many of `lines` as fit in `area`.
    fn draw_lines<'a>(&mut self, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
        let area = area.intersection(self.frame.area());
        self.frame.render_widget(Paragraph::new(lines.into_iter().take(area.height.into()).collect::<Vec<_>>()), area);
    }

    /// Draws one line on each row of `area`, and registers its click target.
    fn draw_rows<'a>(&mut self, area: Rect, rows: impl IntoIterator<Item = (Line<'a>, Option<ClickTarget>)>) {
        for (row, (line, target)) in area.rows().zip(rows) {
            self.draw_lines(row, [line]);
            if let Some(target) = target {
                self.click_targets.push((row, target));
            }
        }
    }

    /// Draws `parts` side by side on one line, and registers their click targets. Returns the area that is left.
    fn draw_inline<'a>(
        &mut self,
        mut area: Rect,
        parts: impl IntoIterator<Item = (Line<'a>, Option<ClickTarget>)>,
    ) -> Rect {
        for (line, target) in parts {
            let width = area.width.min(line.width().try_into().unwrap_or(u16::MAX));
            self.draw_rows(Rect { width, ..area }, [(line, target)]);
            area = Rect { x: area.x + width, width: area.width - width, ..area };
        }
        area
    }

    /// Draws a faint message, such as why there is nothing to show.
    fn draw_placeholder(&mut self, area: Rect, remark: &str) {
        self.draw_lines(area, faint_lines(remark, area.width.into(), self.theme));
    }

    /// Draws a box with a title, and returns the area inside it.
    fn draw_box(&mut self, area: Rect, title: &str, has_focus: bool) -> Rect {
        let title = Span::styled(
            format!(" {} ", wrap::fit(title, area.width.saturating_sub(4).into()).trim_end()),
            self.theme.heading.not_dim(),
        );
        let block = Block::bordered().border_style(if has_focus { self.theme.focus } else { self.theme.border });
        self.frame.render_widget(block.title(title), area);
        area.inner(Margin::new(1, 1))
    }
}

/// Wraps text into lines in the faint style.
fn faint_lines(prose: &str, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    wrap::words(prose, width).into_iter().map(|line| Line::styled(line, theme.faint)).collect()
}

/// Renders keys with their labels, such as `y once  n deny`.
fn key_hints<'a>(hints: impl IntoIterator<Item = (String, &'a str)>, theme: &Theme) -> Line<'a> {
    let spans = hints
        .into_iter()
        .flat_map(|(key, label)| [Span::raw("  "), Span::styled(key, theme.key), Span::raw(format!(" {label}"))]);
    spans.skip(1).collect()
}

/// Returns an action's key and label, if it has a key.
fn key_and_label(state: &ConsoleState, action: ConsoleAction) -> Option<(String, &'static str)> {
    Some((state.ui_config.keymap.key_name(action)?, action.binding()?.label))
}

/// Renders one row of a table. A width of 0 leaves the column out.
fn table_row<const N: usize>(cells: [(String, Style); N], widths: [usize; N]) -> Line<'static> {
    cells
        .into_iter()
        .zip(widths)
        .filter(|(_, width)| *width > 0)
        .map(|((text, style), width)| Span::styled(wrap::fit(&text, width - 1) + " ", style))
        .collect()
}

/// Renders a gauge such as `label  ████░░░░  caption`. `share` is the filled fraction, from 0 to 1. Without it, the bar
/// is blank.
fn gauge(label: &str, share: Option<f64>, caption: &str, width: usize, theme: &Theme) -> Line<'static> {
    let length = (width / 4).min(30);
    let full = share.map_or(0, |share| (share.clamp(0.0, 1.0) * length as f64).ceil() as usize);
    let bar = "█".repeat(full);
    let rest = if share.is_some() { "░" } else { " " }.repeat(length - full);
    let style = if share >= Some(0.9) { theme.doubt } else { theme.busy };
    Line::from(vec![
        wrap::fit(label, (width / 4).min(22)).into(),
        Span::styled(bar, style),
        Span::styled(rest, theme.border),
        format!(" {caption}").into(),
    ])
}
