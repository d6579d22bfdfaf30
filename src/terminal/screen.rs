//! Terminal traffic between a runner and its viewers. Screens travel as cells, never as escape codes.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToRunner {
    /// Send such frames, and give the terminal this size.
    View(Viewing),
    Input(Vec<u8>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Viewing {
    pub size: Size,
    /// Lines back from the end.
    pub scroll: usize,
    /// Empty unless the viewer is searching.
    pub sought: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToViewer {
    /// The recording has grown. Sent to a viewer that has not asked for frames.
    Output,
    Frame(Frame),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub rows: Vec<Vec<Span>>,
    /// Column and row, when the cursor is shown.
    pub cursor: Option<(u16, u16)>,
    pub modes: InputModes,
    /// How many lines lie above the screen, and how far back this frame is.
    pub history: usize,
    pub scroll: usize,
    /// How many lines have ever gone off the top.
    pub passed: usize,
    /// The lines that hold what is sought, each by how far it is above the last. The nearest comes first.
    pub found: Vec<usize>,
}

/// Cells of one look. A span has only ASCII or only one cell, so no two width tables can disagree on where it starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub column: u16,
    pub text: String,
    pub look: CellStyle,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct CellStyle {
    pub foreground: Colour,
    pub background: Colour,
    pub bold: bool,
    pub dim: bool,
    pub italic: bool,
    pub underline: bool,
    pub inverse: bool,
    pub struck: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Colour {
    #[default]
    Default,
    Indexed(u8),
    Rgb(u8, u8, u8),
}

/// How the program has asked for keys to be encoded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct InputModes {
    pub application_cursor: bool,
    pub bracketed_paste: bool,
    pub kitty_flags: u8,
    pub clicks: bool,
    pub drags: bool,
    pub sgr_mouse: bool,
    pub alternate_screen: bool,
}

impl Size {
    /// What a terminal has until a console looks at it.
    pub const UNWATCHED: Self = Self { columns: 100, rows: 30 };

    /// Never empty, and never large enough to exhaust memory.
    pub fn clamped(self) -> Self {
        Self { columns: self.columns.clamp(2, 1000), rows: self.rows.clamp(1, 500) }
    }
}
