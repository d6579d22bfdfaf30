//! A task's terminal. It arrives as cells, so nothing in it can be an escape code.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use unicode_width::UnicodeWidthStr;

use crate::console::theme::Theme;
use crate::terminal::screen::{CellColour, CellSpan, CellStyle, ScreenFrame};

pub fn draw(
    frame: &mut ratatui::Frame<'_>,
    area: Rect,
    screen: &ScreenFrame,
    scroll: usize,
    shows_cursor: bool,
    theme: &Theme,
) {
    // Scrolling on past the history uncovers the rows that a card has pushed off the top.
    let skipped = rows_above(screen, area.height.into()).saturating_sub(scroll.saturating_sub(screen.history));
    for (row, y) in screen.rows.iter().skip(skipped).zip(area.top()..area.bottom()) {
        for span in row.iter().filter(|span| span.column < area.width) {
            let room = usize::from(area.width - span.column);
            frame.buffer_mut().set_stringn(area.x + span.column, y, &span.text, room, style(span.style, theme));
        }
    }
    if let Some((column, row)) = screen.cursor.filter(|_| shows_cursor)
        && let Some(row) =
            usize::from(row).checked_sub(skipped).filter(|row| *row < usize::from(area.height) && column < area.width)
    {
        frame.set_cursor_position((area.x + column, area.y + row as u16));
    }
}

/// How many rows must go off the top for the last that is in use to show, when a card has taken some of the pane.
pub fn rows_above(screen: &ScreenFrame, height: usize) -> usize {
    let written = screen.rows.iter().rposition(|row| !row.is_empty()).map_or(0, |last| last + 1);
    written.max(screen.cursor.map_or(0, |(_, row)| usize::from(row) + 1)).saturating_sub(height)
}

fn style(look: CellStyle, theme: &Theme) -> Style {
    let colour = |colour| match colour {
        CellColour::Indexed(index) if !theme.is_mono => Color::Indexed(index),
        CellColour::Rgb(red, green, blue) if !theme.is_mono => Color::Rgb(red, green, blue),
        _ => Color::Reset,
    };
    let modifiers = [
        (look.bold, Modifier::BOLD),
        (look.dim, Modifier::DIM),
        (look.italic, Modifier::ITALIC),
        (look.underline, Modifier::UNDERLINED),
        (look.inverse, Modifier::REVERSED),
        (look.strikethrough, Modifier::CROSSED_OUT),
    ];
    let modifiers = modifiers.into_iter().filter(|(is_on, _)| *is_on).map(|(_, modifier)| modifier).collect();
    Style::new().fg(colour(look.foreground)).bg(colour(look.background)).add_modifier(modifiers)
}

pub fn text(screen: &ScreenFrame) -> String {
    let line = |row: &Vec<CellSpan>| row.iter().map(|span| span.text.as_str()).collect::<String>();
    screen.rows.iter().map(line).collect::<Vec<_>>().join("\n").trim_end().to_owned()
}

/// Marks `sought` wherever it stands in `area`.
pub fn mark(buffer: &mut Buffer, area: Rect, sought: &str, style: Style) {
    let sought = sought.to_lowercase();
    for row in area.intersection(buffer.area).rows().filter(|_| !sought.is_empty()) {
        let (mut line, mut columns, mut x) = (String::new(), Vec::new(), row.x);
        while x < row.right() {
            let symbol = buffer[(x, row.y)].symbol();
            line += &symbol.to_lowercase();
            columns.resize(line.len(), x);
            x += symbol.width().max(1) as u16;
        }
        for (at, _) in line.match_indices(&sought) {
            columns[at..at + sought.len()].iter().for_each(|x| _ = buffer[(*x, row.y)].set_style(style));
        }
    }
}
