//! Drawing the state. Nothing here does I/O.

mod activity;
mod bars;
mod card;
mod checks;
mod claims;
mod detail;
mod dialog;
mod diff;
mod grid;
mod history;
pub mod layout;
mod list;
mod page;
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

use super::actions::Action;
use super::state::{State, Tab, View};
use super::theme::Theme;
use crate::domain::run::RunKey;
use crate::domain::task::TaskKey;
pub use card::{
    command_height as card_command_height, has_room as has_room_for_card, hidden_lines as hidden_card_lines,
};
pub use diff::panes as diff_panes;
use layout::Panes;
pub use page::{copied, height as page_height, keep_in_sight};

/// What the mouse needs to know of the last frame.
#[derive(Default)]
pub struct Drawn {
    /// The later lie over the earlier.
    pub spots: Vec<(Rect, Spot)>,
    pub dragged: String,
}

#[derive(Clone, Copy)]
pub enum Spot {
    Action(Action),
    Task(TaskKey),
    Tab(Tab),
    /// A place for the cursor.
    Row(usize),
    File(usize),
    Past(RunKey),
    Timeline,
    /// Of a picker or the form.
    Choice(usize),
}

struct Canvas<'a, 'b> {
    frame: &'a mut Frame<'b>,
    state: &'a State,
    theme: &'a Theme,
    panes: Panes,
    spots: Vec<(Rect, Spot)>,
}

pub fn draw(frame: &mut Frame<'_>, state: &State) -> Drawn {
    let mut canvas = Canvas { frame, state, theme: &state.look.theme, panes: state.panes(), spots: Vec::new() };
    match (state.view, state.status()) {
        (View::Tasks, Some(status)) => {
            list::draw(&mut canvas);
            detail::draw(&mut canvas, status);
        }
        (View::Tasks, None) if state.board.capacity.is_some() && state.selected.is_none() => list::empty(&mut canvas),
        (View::Tasks, None) => {}
        (View::Grid, _) => grid::draw(&mut canvas),
        (View::Roles, _) => roles::draw(&mut canvas),
        (View::History, _) if state.history.marked.len() < 2 => history::draw(&mut canvas),
        (view, _) => {
            let inner = canvas.boxed(
                canvas.panes.main,
                &if view == View::History { "Two runs".into() } else { format!("{view:?}") },
                false,
            );
            page::draw(&mut canvas, inner.inner(Margin::new(1, 0)));
        }
    }
    bars::draw(&mut canvas);
    dialog::draw(&mut canvas);
    let Canvas { frame, panes, spots, theme, .. } = canvas;
    let dragged = state
        .drag
        .filter(|[start, end]| start != end)
        .map(|ends| drag(frame.buffer_mut(), &panes, state, ends))
        .unwrap_or_default();
    for cell in &mut frame.buffer_mut().content {
        cell.fg = theme.base.fg.filter(|_| cell.fg == Color::Reset).unwrap_or(cell.fg);
        cell.bg = theme.base.bg.filter(|_| cell.bg == Color::Reset).unwrap_or(cell.bg);
    }
    Drawn { spots, dragged }
}

/// Marks what lies between `ends`, within the pane in which the drag began, and gives its text.
fn drag(buffer: &mut Buffer, panes: &Panes, state: &State, ends: [Position; 2]) -> String {
    let inner = |area: Rect| area.inner(Margin::new(1, 1));
    let panes = if state.view == View::Tasks { [panes.body, inner(panes.list)] } else { [inner(panes.main); 2] };
    let pane = panes.into_iter().find(|pane| pane.contains(ends[0])).unwrap_or(buffer.area).intersection(buffer.area);
    let [start, end] = ends.map(|at| (at.y, at.x));
    let mut lines = Vec::new();
    for row in pane.rows().filter(|row| (start.0.min(end.0)..=start.0.max(end.0)).contains(&row.y)) {
        let (mut line, mut covered) = (String::new(), 0);
        for at in row.positions().filter(|at| (start.min(end)..=start.max(end)).contains(&(at.y, at.x))) {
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
    fn put<'a>(&mut self, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
        let area = area.intersection(self.frame.area());
        self.frame.render_widget(Paragraph::new(lines.into_iter().take(area.height.into()).collect::<Vec<_>>()), area);
    }

    /// One line each, which a click picks.
    fn rows<'a>(&mut self, area: Rect, rows: impl IntoIterator<Item = (Line<'a>, Option<Spot>)>) {
        for (row, (line, spot)) in area.rows().zip(rows) {
            self.put(row, [line]);
            self.spots.extend(spot.map(|spot| (row, spot)));
        }
    }

    /// Side by side on one line, each of which a click picks. Gives the room that is left.
    fn strip<'a>(&mut self, mut area: Rect, parts: impl IntoIterator<Item = (Line<'a>, Option<Spot>)>) -> Rect {
        for (line, spot) in parts {
            let width = area.width.min(line.width().try_into().unwrap_or(u16::MAX));
            self.rows(Rect { width, ..area }, [(line, spot)]);
            area = Rect { x: area.x + width, width: area.width - width, ..area };
        }
        area
    }

    fn remark(&mut self, area: Rect, remark: &str) {
        self.put(area, faint(remark, area.width.into(), self.theme));
    }

    /// Gives its inside.
    fn boxed(&mut self, area: Rect, title: &str, has_focus: bool) -> Rect {
        let title = Span::styled(
            format!(" {} ", wrap::fit(title, area.width.saturating_sub(4).into()).trim_end()),
            self.theme.heading.not_dim(),
        );
        let block = Block::bordered().border_style(if has_focus { self.theme.focus } else { self.theme.border });
        self.frame.render_widget(block.title(title), area);
        area.inner(Margin::new(1, 1))
    }
}

fn faint(prose: &str, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    wrap::words(prose, width).into_iter().map(|line| Line::styled(line, theme.faint)).collect()
}

/// `y once  n deny`
fn hints<'a>(hints: impl IntoIterator<Item = (String, &'a str)>, theme: &Theme) -> Line<'a> {
    let spans = hints
        .into_iter()
        .flat_map(|(key, label)| [Span::raw("  "), Span::styled(key, theme.key), Span::raw(format!(" {label}"))]);
    spans.skip(1).collect()
}

fn hint(state: &State, action: Action) -> Option<(String, &'static str)> {
    Some((state.look.keymap.key(action)?, action.binding()?.label))
}

/// A table's row. A width of 0 leaves the column out.
fn columns<const N: usize>(cells: [(String, Style); N], widths: [usize; N]) -> Line<'static> {
    cells
        .into_iter()
        .zip(widths)
        .filter(|(_, width)| *width > 0)
        .map(|((text, style), width)| Span::styled(wrap::fit(&text, width - 1) + " ", style))
        .collect()
}

/// `label  ████░░░░  words`. With no share there is no bar.
fn gauge(label: &str, share: Option<f64>, words: &str, width: usize, theme: &Theme) -> Line<'static> {
    let length = (width / 4).min(30);
    let full = share.map_or(0, |share| (share.clamp(0.0, 1.0) * length as f64).ceil() as usize);
    let (bar, rest) = ("█".repeat(full), if share.is_some() { "░" } else { " " }.repeat(length - full));
    let style = if share >= Some(0.9) { theme.doubt } else { theme.busy };
    Line::from(vec![
        wrap::fit(label, (width / 4).min(22)).into(),
        Span::styled(bar, style),
        Span::styled(rest, theme.border),
        format!(" {words}").into(),
    ])
}
