//! The Activity tab.

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::{Canvas, Spot, columns, page};
use crate::console::reading::activity::{Entry, Kind};
use crate::domain::text;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>, area: Rect) {
    let (state, theme) = (canvas.state, canvas.theme);
    let (Some(entries @ [_, ..]), Some(run)) = (state.activity(), state.run()) else {
        return canvas.remark(area, if state.activity().is_some() { "There is nothing to show." } else { "Reading…" });
    };
    let row = |(place, entry): (usize, &Entry)| {
        let (sign, style) = match entry.kind {
            Kind::Step => ("▪", theme.heading),
            Kind::Command => ("$", Style::new()),
            Kind::Write => ("✎", theme.busy),
            Kind::Connection => ("⇄", theme.busy),
            Kind::Model => ("◆", theme.keyword),
            Kind::Gate => ("?", theme.gate),
            Kind::Denial => ("✗", theme.bad),
            Kind::Fold => (if state.is_unfolded { "▾" } else { "▸" }, theme.faint),
            Kind::Other => ("·", Style::new()),
        };
        let outcome = entry
            .outcome
            .as_ref()
            .map(|(tone, words)| (format!("{} {words}", tone.sign()).trim_end().to_owned(), theme.tone(*tone)))
            .unwrap_or_default();
        let (clock, end) = (text::elapsed(run.started_at, entry.at), outcome.0.chars().count() + 1);
        let cells = [
            (format!("{clock:>5}"), theme.faint),
            (format!("{}{sign} {}", "  ".repeat(entry.depth), entry.text), style),
            outcome,
        ];
        let is_selected = state.is_open && place == state.cursor;
        let widths = [
            if area.width < 60 { 0 } else { 7 },
            usize::from(area.width + 1).saturating_sub(end + if area.width < 60 { 0 } else { 7 }),
            end,
        ];
        (
            columns(cells.map(|(text, style)| (text, if is_selected { theme.selected } else { style })), widths),
            Some(Spot::Row(place)),
        )
    };
    canvas.rows(area, entries.iter().enumerate().skip(state.scroll).map(row));
    page::scroll_bar(canvas, area, state.scroll, entries.len());
}
