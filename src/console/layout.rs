//! Where each part of the screen is.

use ratatui::layout::{Constraint, Layout, Margin, Rect};

/// Below this width the list and the task take turns.
const NARROW: u16 = 60;

pub struct Panes {
    pub header: Rect,
    pub footer: Rect,
    pub list: Rect,
    /// The selected task, with its border.
    pub detail: Rect,
    pub tabs: Rect,
    /// A task's terminal has this size. Cards lie over it, so that a gate never resizes a program.
    pub body: Rect,
}

impl Panes {
    pub fn of(area: Rect, is_open: bool) -> Self {
        let [header, middle, footer] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)]).areas(area);
        let list_width = match area.width {
            _ if is_open => 0,
            ..NARROW => area.width,
            width => (width / 10 * 3).clamp(26, 48),
        };
        let [list, detail] = Layout::horizontal([Constraint::Length(list_width), Constraint::Fill(1)]).areas(middle);
        let [tabs, body] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(detail.inner(Margin::new(1, 1)));
        Self { header, footer, list, detail, tabs, body }
    }

    /// The columns for text, which keeps a space from each border.
    pub fn text_width(&self) -> usize {
        self.body.width.saturating_sub(2).into()
    }
}
