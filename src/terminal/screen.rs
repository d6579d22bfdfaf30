//! The messages between a runner and the viewers of its terminal. A screen is sent as cells, never as escape codes.

use serde::{Deserialize, Serialize};

/// A message from a viewer to the runner.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToRunner {
    /// Asks for frames of this view, and resizes the terminal to match.
    View(Viewport),
    /// Bytes for the program's input, such as encoded keys.
    Input(Vec<u8>),
}

/// The part of a terminal that a viewer wants to see.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Viewport {
    pub size: TerminalSize,
    /// How many lines the view is scrolled back from the end.
    pub scroll: usize,
    /// The text that the viewer is searching for, or an empty string.
    pub search: String,
}

/// A message from the runner to a viewer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToViewer {
    /// Says that the recording has grown. This is sent to a viewer that has not asked for frames.
    Output,
    Frame(ScreenFrame),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

/// The contents of a terminal's screen at one moment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ScreenFrame {
    pub rows: Vec<Vec<CellSpan>>,
    /// The cursor's column and row, if it is visible.
    pub cursor: Option<(u16, u16)>,
    pub modes: InputModes,
    /// How many lines of scrollback are above the screen.
    pub history: usize,
    /// How many lines this frame is scrolled back.
    pub scroll: usize,
    /// How many lines have ever scrolled off the top, including those that the scrollback no longer holds.
    pub lines_scrolled_off: usize,
    /// The lines that contain the search text, each as its distance above the last line. The nearest comes first.
    pub matches: Vec<usize>,
}

/// Adjacent cells with one style. A span is either all ASCII or a single cell, so programs with different Unicode width
/// tables still agree on the column of every character.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CellSpan {
    pub column: u16,
    pub text: String,
    pub style: CellStyle,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct CellStyle {
    pub foreground: CellColour,
    pub background: CellColour,
    pub bold: bool,
    pub dim: bool,
    pub italic: bool,
    pub underline: bool,
    pub inverse: bool,
    pub strikethrough: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum CellColour {
    #[default]
    Default,
    Indexed(u8),
    Rgb(u8, u8, u8),
}

/// The terminal modes that decide how keys, pastes and mouse events are encoded for the program.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct InputModes {
    pub application_cursor: bool,
    pub bracketed_paste: bool,
    /// The active flags of the kitty keyboard protocol.
    pub kitty_flags: u8,
    /// Whether the program wants mouse clicks reported.
    pub clicks: bool,
    /// Whether the program wants mouse drags reported.
    pub drags: bool,
    pub sgr_mouse: bool,
    pub alternate_screen: bool,
}

impl TerminalSize {
    /// The size that a terminal has until a viewer sets one.
    pub const DEFAULT: Self = Self { columns: 100, rows: 30 };

    /// Returns this size, limited so that it is never empty and never large enough to exhaust memory.
    pub fn clamped(self) -> Self {
        Self { columns: self.columns.clamp(2, 1000), rows: self.rows.clamp(1, 500) }
    }
}
