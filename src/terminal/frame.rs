//! Converts the emulator's grid of cells into a frame for a viewer.

use alacritty_terminal::grid::{Dimensions, Row};
use alacritty_terminal::index::Line;
use alacritty_terminal::term::cell::{Cell, Flags};
use alacritty_terminal::term::{Term, TermMode};
use alacritty_terminal::vte::ansi::Color;

use super::screen::{CellColour, CellSpan, CellStyle, InputModes, ScreenFrame};
use crate::domain::text::is_control_or_invisible;

/// How many combining characters are kept in one cell.
const MAX_COMBINING_MARKS: usize = 8;

/// Returns the screen of `term`, scrolled back by `scroll` lines, with the lines that contain `search`.
pub fn capture<T>(term: &Term<T>, scroll: usize, search: &str, kitty_flags: u8) -> ScreenFrame {
    let grid = term.grid();
    let mode = term.mode();
    let scroll = scroll.min(grid.history_size());
    let cursor = grid.cursor.point;
    ScreenFrame {
        rows: (0..grid.screen_lines()).map(|row| row_spans(&grid[Line(row as i32 - scroll as i32)])).collect(),
        cursor: (mode.contains(TermMode::SHOW_CURSOR) && scroll == 0)
            .then_some((cursor.column.0 as u16, cursor.line.0 as u16)),
        modes: InputModes {
            application_cursor: mode.contains(TermMode::APP_CURSOR),
            bracketed_paste: mode.contains(TermMode::BRACKETED_PASTE),
            kitty_flags,
            clicks: mode.intersects(TermMode::MOUSE_MODE),
            drags: mode.intersects(TermMode::MOUSE_DRAG | TermMode::MOUSE_MOTION),
            sgr_mouse: mode.contains(TermMode::SGR_MOUSE),
            alternate_screen: mode.contains(TermMode::ALT_SCREEN),
        },
        history: grid.history_size(),
        scroll,
        lines_scrolled_off: grid.history_size(),
        matches: if search.is_empty() { Vec::new() } else { find_matching_lines(term, &search.to_lowercase()) },
    }
}

/// Returns the distance above the last line of each line that contains `search`, which must be in lower case.
fn find_matching_lines<T>(term: &Term<T>, search: &str) -> Vec<usize> {
    let grid = term.grid();
    let is_match = |above: &usize| {
        let cells = grid[grid.bottommost_line() - *above][..]
            .iter()
            .filter(|cell| !cell.flags.contains(Flags::WIDE_CHAR_SPACER));
        cells.flat_map(|cell| cell.c.to_lowercase()).collect::<String>().contains(search)
    };
    (0..grid.total_lines()).filter(is_match).collect()
}

/// Groups a row's cells into spans. Trailing blanks are left out, and hidden or deceptive characters become spaces.
fn row_spans(row: &Row<Cell>) -> Vec<CellSpan> {
    let cells = &row[..];
    let length = cells
        .iter()
        .rposition(|cell| cell.c != ' ' || cell_style(cell) != CellStyle::default())
        .map_or(0, |last| last + 1);
    let mut spans: Vec<CellSpan> = Vec::new();
    for (column, cell) in
        cells[..length].iter().enumerate().filter(|(_, cell)| !cell.flags.contains(Flags::WIDE_CHAR_SPACER))
    {
        let shown = if is_control_or_invisible(cell.c) || cell.flags.contains(Flags::HIDDEN) { ' ' } else { cell.c };
        let marks = cell
            .zerowidth()
            .unwrap_or_default()
            .iter()
            .filter(|mark| !is_control_or_invisible(**mark))
            .take(MAX_COMBINING_MARKS);
        let text: String = [shown].iter().chain(marks).collect();
        let style = cell_style(cell);
        match spans.last_mut() {
            Some(last)
                if last.style == style
                    && text.is_ascii()
                    && last.text.is_ascii()
                    && usize::from(last.column) + last.text.len() == column =>
            {
                last.text += &text;
            }
            _ => spans.push(CellSpan { column: column as u16, text, style }),
        }
    }
    spans
}

fn cell_style(cell: &Cell) -> CellStyle {
    CellStyle {
        foreground: colour(cell.fg),
        background: colour(cell.bg),
        bold: cell.flags.contains(Flags::BOLD),
        dim: cell.flags.contains(Flags::DIM),
        italic: cell.flags.contains(Flags::ITALIC),
        underline: cell.flags.intersects(Flags::ALL_UNDERLINES),
        inverse: cell.flags.contains(Flags::INVERSE),
        strikethrough: cell.flags.contains(Flags::STRIKEOUT),
    }
}

fn colour(colour: Color) -> CellColour {
    match colour {
        Color::Named(named) => u8::try_from(named as usize).map_or(CellColour::Default, CellColour::Indexed),
        Color::Indexed(index) => CellColour::Indexed(index),
        Color::Spec(rgb) => CellColour::Rgb(rgb.r, rgb.g, rgb.b),
    }
}
