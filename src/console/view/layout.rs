//! Works out where each part of the screen is.

use std::ops::Range;

use ratatui::layout::{Constraint, Layout, Margin, Rect};

use crate::console::state::{ConsoleState, View};

/// Below this width, either the list or the task is shown, and not both.
const MIN_TWO_PANE_WIDTH: u16 = 60;
const MIN_CELL_WIDTH: u16 = 40;
const MIN_CELL_HEIGHT: u16 = 8;

/// From this width, a diff lists its files at the side instead of above.
const MIN_SIDE_LIST_WIDTH: u16 = 100;

/// The area of each part of the screen. A part that is not shown has an empty area.
pub struct Panes {
    pub header: Rect,
    pub banner: Rect,
    /// Everything between the bars at the top and the bottom.
    pub main: Rect,
    pub tour: Rect,
    pub footer: Rect,
    pub list: Rect,
    /// The selected task, with its border.
    pub detail: Rect,
    pub tabs: Rect,
    /// The area below the tabs, which is the size of a task's terminal. A gate's card is drawn over it, so that a gate
    /// never resizes a program.
    pub body: Rect,
}

impl Panes {
    pub fn of(state: &ConsoleState) -> Self {
        let area = state.area;
        let is_full_screen = state.is_full_screen && state.view == View::Tasks;
        let line = |is_shown: bool| Constraint::Length((is_shown && !is_full_screen).into());
        let rows = [
            line(true),
            line(state.banner().is_some()),
            Constraint::Fill(1),
            line(state.tour.is_some()),
            Constraint::Length(1),
        ];
        let [header, banner, main, tour, footer] = Layout::vertical(rows).areas(area);
        let list_width = match area.width {
            _ if is_full_screen || (state.is_task_open && state.selected_task().is_some()) => 0,
            ..MIN_TWO_PANE_WIDTH => area.width,
            width => (width / 10 * 3).clamp(26, 48),
        };
        let [list, detail] = Layout::horizontal([Constraint::Length(list_width), Constraint::Fill(1)])
            .areas(if is_full_screen { area } else { main });
        let [tabs, body] = Layout::vertical([line(true), Constraint::Fill(1)]).areas(if is_full_screen {
            main
        } else {
            detail.inner(Margin::new(1, 1))
        });
        Self { header, banner, main, tour, footer, list, detail, tabs, body }
    }

    /// Returns the width for text in the task's pane, which leaves a space beside each border.
    pub fn text_width(&self) -> usize {
        self.detail.width.saturating_sub(4).into()
    }

    /// Splits the top `height` lines of the body into a diff's file list and its hunks.
    pub fn diff_areas(&self, files: usize, height: u16) -> [Rect; 2] {
        let page = Rect { height, ..self.body };
        match files {
            ..2 => [Rect::default(), page],
            _ if page.width >= MIN_SIDE_LIST_WIDTH => {
                Layout::horizontal([Constraint::Length(page.width / 10 * 3), Constraint::Fill(1)]).areas(page)
            }
            _ => Layout::vertical([
                Constraint::Length(if height < 10 { 0 } else { (height / 5).min(files.min(6) as u16) + 1 }),
                Constraint::Fill(1),
            ])
            .areas(page),
        }
    }

    /// Returns the areas of up to `count` grid cells, with about as many columns as rows.
    pub fn grid_areas(&self, count: usize) -> Vec<Rect> {
        let max_across = (self.main.width / MIN_CELL_WIDTH).max(1);
        let max_down = (self.main.height / MIN_CELL_HEIGHT).max(1);
        let count = count.clamp(1, usize::from(max_across) * usize::from(max_down)) as u32;
        let across = (count - 1).isqrt().saturating_add(1).max(count.div_ceil(max_down.into())).min(max_across.into());
        let equal = |parts: u32| vec![Constraint::Ratio(1, parts); parts as usize];
        let rows = Layout::vertical(equal(count.div_ceil(across))).split(self.main);
        rows.iter()
            .flat_map(|row| Layout::horizontal(equal(across)).split(*row).to_vec())
            .take(count as usize)
            .collect()
    }
}

/// Returns the first line to show of `length` lines in a page of `height`. It moves from `top` only as far as it takes
/// to show the lines in `target`.
pub fn scroll_to_show(top: usize, target: Range<usize>, length: usize, height: usize) -> usize {
    top.max(target.end.saturating_sub(height)).min(target.start).min(length.saturating_sub(height))
}
