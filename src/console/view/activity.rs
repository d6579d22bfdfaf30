//! Draws the Activity tab, which is the tree of what a run did.

use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::{Canvas, ClickTarget, page, table_row};
use crate::console::reading::activity::{ActivityEntry, ActivityKind};
use crate::domain::text;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>, area: Rect) {
    let Canvas { state, theme, .. } = *canvas;
    let (Some(entries @ [_, ..]), Some(run)) = (state.activity(), state.run()) else {
        return canvas
            .draw_placeholder(area, if state.activity().is_some() { "There is nothing to show." } else { "Reading…" });
    };
    let row = |(index, entry): (usize, &ActivityEntry)| {
        let (symbol, style) = match entry.kind {
            ActivityKind::Step => ("▪", theme.heading),
            ActivityKind::Command => ("$", Style::new()),
            ActivityKind::Write => ("✎", theme.busy),
            ActivityKind::Connection => ("⇄", theme.busy),
            ActivityKind::Model => ("◆", theme.keyword),
            ActivityKind::Gate => ("?", theme.gate),
            ActivityKind::Denial => ("✗", theme.bad),
            ActivityKind::Fold => (if state.is_unfolded { "▾" } else { "▸" }, theme.faint),
            ActivityKind::Other => ("·", Style::new()),
        };
        let (outcome, outcome_style) = match &entry.outcome {
            Some((tone, text)) => (format!("{} {text}", tone.symbol()).trim_end().to_owned(), theme.tone(*tone)),
            None => (String::new(), Style::new()),
        };
        let clock = text::elapsed(run.started_at, entry.at);
        let clock_width = if area.width < 60 { 0 } else { 7 };
        let outcome_width = outcome.width() + 1;
        let cells = [
            (format!("{clock:>5}"), theme.faint),
            (format!("{}{symbol} {}", "  ".repeat(entry.depth), entry.text), style),
            (outcome, outcome_style),
        ];
        let is_selected = state.is_task_open && index == state.cursor;
        let text_width = usize::from(area.width + 1).saturating_sub(clock_width + outcome_width);
        let cells = cells.map(|(text, style)| (text, if is_selected { theme.selected } else { style }));
        (table_row(cells, [clock_width, text_width, outcome_width]), Some(ClickTarget::Row(index)))
    };
    canvas.draw_rows(area, entries.iter().enumerate().skip(state.scroll).map(row));
    page::draw_scroll_bar(canvas, area, state.scroll, entries.len());
}
