//! Where each part of the screen is.

use ratatui::layout::{Constraint, Layout, Margin, Rect};

use crate::console::state::{State, View};

/// Below this width the list and the task take turns.
const NARROW: u16 = 60;
const SMALLEST_CELL: (u16, u16) = (40, 8);

/// From this width a diff has its files at its side.
const WIDE_DIFF: u16 = 100;

pub struct Panes {
    pub header: Rect,
    pub banner: Rect,
    /// All between the bars.
    pub main: Rect,
    pub tour: Rect,
    pub footer: Rect,
    pub list: Rect,
    /// The selected task, with its border.
    pub detail: Rect,
    pub tabs: Rect,
    /// A task's terminal has this size. Cards lie over it, so that a gate never resizes a program.
    pub body: Rect,
}

impl Panes {
    pub fn of(state: &State) -> Self {
        let (area, is_full) = (state.area, state.is_full && state.view == View::Tasks);
        let line = |is_there: bool| Constraint::Length((is_there && !is_full).into());
        let rows = [
            line(true),
            line(state.banner().is_some()),
            Constraint::Fill(1),
            line(state.tour.is_some()),
            Constraint::Length(1),
        ];
        let [header, banner, main, tour, footer] = Layout::vertical(rows).areas(area);
        let list_width = match area.width {
            _ if is_full || (state.is_open && state.status().is_some()) => 0,
            ..NARROW => area.width,
            width => (width / 10 * 3).clamp(26, 48),
        };
        let [list, detail] = Layout::horizontal([Constraint::Length(list_width), Constraint::Fill(1)])
            .areas(if is_full { area } else { main });
        let [tabs, body] = Layout::vertical([line(true), Constraint::Fill(1)]).areas(if is_full {
            main
        } else {
            detail.inner(Margin::new(1, 1))
        });
        Self { header, banner, main, tour, footer, list, detail, tabs, body }
    }

    /// The columns for text, which keeps a space from each border.
    pub fn text_width(&self) -> usize {
        self.detail.width.saturating_sub(4).into()
    }

    /// The list of a diff's files, and its hunks, in the top `height` lines of the body.
    pub fn diff(&self, files: usize, height: u16) -> [Rect; 2] {
        let page = Rect { height, ..self.body };
        match files {
            ..2 => [Rect::default(), page],
            _ if page.width >= WIDE_DIFF => {
                Layout::horizontal([Constraint::Length(page.width / 10 * 3), Constraint::Fill(1)]).areas(page)
            }
            _ => Layout::vertical([
                Constraint::Length(if height < 10 { 0 } else { (height / 5).min(files.min(6) as u16) + 1 }),
                Constraint::Fill(1),
            ])
            .areas(page),
        }
    }

    /// As many of `count` cells as fit, as near to square in number as they can be.
    pub fn cells(&self, count: usize) -> Vec<Rect> {
        let (most_across, most_down) =
            ((self.main.width / SMALLEST_CELL.0).max(1), (self.main.height / SMALLEST_CELL.1).max(1));
        let count = count.clamp(1, usize::from(most_across) * usize::from(most_down)) as u32;
        let across =
            (count - 1).isqrt().saturating_add(1).max(count.div_ceil(most_down.into())).min(most_across.into());
        let equal = |parts: u32| vec![Constraint::Ratio(1, parts); parts as usize];
        let rows = Layout::vertical(equal(count.div_ceil(across))).split(self.main);
        rows.iter()
            .flat_map(|row| Layout::horizontal(equal(across)).split(*row).to_vec())
            .take(count as usize)
            .collect()
    }
}

/// The first line to show of `length`, moved from `top` no further than it takes to show `wanted`.
pub fn window(top: usize, wanted: std::ops::Range<usize>, length: usize, height: usize) -> usize {
    top.max(wanted.end.saturating_sub(height)).min(wanted.start).min(length.saturating_sub(height))
}
