//! Draws a task's terminal. The terminal arrives as screen cells, so it cannot hold an escape sequence.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use unicode_width::UnicodeWidthStr;

use crate::console::theme::Theme;
use crate::terminal::screen::{CellColour, CellSpan, CellStyle, ScreenFrame};

/// Draws `screen` in `area`. `scroll` is how many lines the user has scrolled back.
pub fn draw(
    frame: &mut ratatui::Frame<'_>,
    area: Rect,
    screen: &ScreenFrame,
    scroll: usize,
    shows_cursor: bool,
    theme: &Theme,
) {
    // Scrolling back past the start of the scrollback uncovers the rows that a gate's card has pushed off the top.
    let skipped = rows_above(screen, area.height.into()).saturating_sub(scroll.saturating_sub(screen.history));
    for (row, y) in screen.rows.iter().skip(skipped).zip(area.top()..area.bottom()) {
        for span in row.iter().filter(|span| span.column < area.width) {
            let room = usize::from(area.width - span.column);
            frame.buffer_mut().set_stringn(area.x + span.column, y, &span.text, room, style(span.style, theme));
        }
    }
    if shows_cursor
        && let Some((column, row)) = screen.cursor
        && let Some(row) = usize::from(row).checked_sub(skipped)
        && row < usize::from(area.height)
        && column < area.width
    {
        frame.set_cursor_position((area.x + column, area.y + row as u16));
    }
}

/// Returns how many rows must go off the top for the last used row to fit in `height`. That happens when a gate's card
/// covers part of the pane.
pub fn rows_above(screen: &ScreenFrame, height: usize) -> usize {
    let written = screen.rows.iter().rposition(|row| !row.is_empty()).map_or(0, |last| last + 1);
    written.max(screen.cursor.map_or(0, |(_, row)| usize::from(row) + 1)).saturating_sub(height)
}

fn style(cell: CellStyle, theme: &Theme) -> Style {
    let colour = |colour| match colour {
        CellColour::Indexed(index) if !theme.is_mono => Color::Indexed(index),
        CellColour::Rgb(red, green, blue) if !theme.is_mono => Color::Rgb(red, green, blue),
        _ => Color::Reset,
    };
    let modifiers = [
        (cell.bold, Modifier::BOLD),
        (cell.dim, Modifier::DIM),
        (cell.italic, Modifier::ITALIC),
        (cell.underline, Modifier::UNDERLINED),
        (cell.inverse, Modifier::REVERSED),
        (cell.strikethrough, Modifier::CROSSED_OUT),
    ];
    let modifiers = modifiers.into_iter().filter(|(is_on, _)| *is_on).map(|(_, modifier)| modifier).collect();
    Style::new().fg(colour(cell.foreground)).bg(colour(cell.background)).add_modifier(modifiers)
}

/// Returns the screen as plain text.
pub fn text(screen: &ScreenFrame) -> String {
    let line = |row: &Vec<CellSpan>| row.iter().map(|span| span.text.as_str()).collect::<String>();
    screen.rows.iter().map(line).collect::<Vec<_>>().join("\n").trim_end().to_owned()
}

/// Highlights every occurrence of `search` in `area`, ignoring case.
pub fn highlight_matches(buffer: &mut Buffer, area: Rect, search: &str, style: Style) {
    if search.is_empty() {
        return;
    }
    let search = search.to_lowercase();
    for row in area.intersection(buffer.area).rows() {
        let mut line = String::new();
        // This holds the screen column of each byte of `line`.
        let mut columns = Vec::new();
        let mut x = row.x;
        while x < row.right() {
            let symbol = buffer[(x, row.y)].symbol();
            line += &symbol.to_lowercase();
            columns.resize(line.len(), x);
            x += symbol.width().max(1) as u16;
        }
        for (at, _) in line.match_indices(&search) {
            for x in &columns[at..at + search.len()] {
                buffer[(*x, row.y)].set_style(style);
            }
        }
    }
}
