//! The fuzz target for what a program prints on its terminal.

use super::emulator::Emulator;
use super::plain::PlainText;
use super::screen::TerminalSize;
use crate::fuzz::FuzzTarget;

pub const TERMINAL_OUTPUT: FuzzTarget =
    FuzzTarget { name: "terminal_output", seeds: terminal_output_seeds, check: check_terminal_output };

fn terminal_output_seeds() -> Vec<Vec<u8>> {
    let seeds: &[&[u8]] = &[
        b"\x1b[1;31mred\x1b[m\r\nplain\x08\t\x1b[2K\x1b[5G\x1b[3Cx\x1b[2;9H\x1b[4b",
        b"\x1b]0;title\x07\x1b]7501;?\x1b\\\x1b]52;c;eA==\x07\x1bPq#0\x1b\\a",
        b"\x1b[>1u\x1b[=1;2u\x1b[?u\x1b[<3u\x1bc\x1b[6n\x1b[c",
        b"\x1b[?1049h\x1b[?2026h\x1b[2;4r\x1b[3L\x1b[9@\x1b[2P\x1bM\x1b[?2026l\x1b[?1049l",
        "世界e\u{301}\u{202e}\x1b[1D\x1b[4hé\x1b7\x1b8\n".as_bytes(),
    ];
    seeds.iter().map(|seed| seed.to_vec()).collect()
}

/// Output is the same text however it is cut, and the emulator survives it.
fn check_terminal_output(input: &[u8], cut: usize) {
    let mut text = PlainText::default();
    let whole = PlainText::convert(input);
    assert!(!whole.contains(|c: char| c.is_control() && !"\n\t".contains(c)), "{whole:?}");
    let parts = text.feed(&input[..cut]) + &text.feed(&input[cut..]) + &text.finish();
    if std::str::from_utf8(input).is_ok() {
        assert_eq!(parts, whole);
    }

    let mut emulator = Emulator::new(TerminalSize { columns: 20, rows: 6 });
    let size = TerminalSize { columns: cut as u16 % 30, rows: cut as u16 % 7 };
    emulator.feed(&input[..cut]);
    emulator.resize(size);
    emulator.feed(&input[cut..]);
    emulator.end_synchronized_update();
    emulator.frame(cut % 3, "e");
    assert_eq!(emulator.size(), size.clamped());
}
