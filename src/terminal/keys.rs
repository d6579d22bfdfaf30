//! Encodes keys, pastes and mouse events as the bytes that a terminal would send to a program.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};

use super::screen::InputModes;

/// Encodes a key press as xterm does, or in the kitty protocol if the program asked for that. An unknown key gives no
/// bytes.
pub fn encode(key: KeyEvent, modes: InputModes) -> Vec<u8> {
    let shift = key.modifiers.contains(KeyModifiers::SHIFT);
    let alt = key.modifiers.contains(KeyModifiers::ALT);
    let control = key.modifiers.contains(KeyModifiers::CONTROL);
    // This is xterm's modifier parameter: one plus a bit for each modifier.
    let modifiers = 1 + u8::from(shift || key.code == KeyCode::BackTab) + 2 * u8::from(alt) + 4 * u8::from(control);
    let letter = |letter: char, application: bool| match (modifiers, application) {
        (1, true) => format!("\x1bO{letter}"),
        (1, false) => format!("\x1b[{letter}"),
        _ => format!("\x1b[1;{modifiers}{letter}"),
    };
    let numbered = |number: u32, last: char| match modifiers {
        1 => format!("\x1b[{number}{last}"),
        _ => format!("\x1b[{number};{modifiers}{last}"),
    };
    let kitty = modes.kitty_flags != 0;
    let legacy = |character: char| if alt { format!("\x1b{character}") } else { character.to_string() };
    let special = |code: char| if kitty && modifiers > 1 { numbered(code.into(), 'u') } else { legacy(code) };
    let sequence = match key.code {
        KeyCode::Char(character) if kitty && (alt || control) => numbered(character.to_ascii_lowercase().into(), 'u'),
        KeyCode::Char(character) if control => legacy(control_code(character)),
        KeyCode::Char(character) => legacy(character),
        KeyCode::Esc if kitty => numbered(27, 'u'),
        KeyCode::Esc => legacy('\x1b'),
        KeyCode::Enter => special('\r'),
        KeyCode::BackTab if !kitty => "\x1b[Z".into(),
        KeyCode::Tab | KeyCode::BackTab => special('\t'),
        KeyCode::Backspace => special('\x7f'),
        KeyCode::Up => letter('A', modes.application_cursor),
        KeyCode::Down => letter('B', modes.application_cursor),
        KeyCode::Right => letter('C', modes.application_cursor),
        KeyCode::Left => letter('D', modes.application_cursor),
        KeyCode::End => letter('F', modes.application_cursor),
        KeyCode::Home => letter('H', modes.application_cursor),
        KeyCode::Insert => numbered(2, '~'),
        KeyCode::Delete => numbered(3, '~'),
        KeyCode::PageUp => numbered(5, '~'),
        KeyCode::PageDown => numbered(6, '~'),
        KeyCode::F(number @ 1..=4) => letter(char::from(b'O' + number), true),
        KeyCode::F(number @ 5..=12) => numbered([15, 17, 18, 19, 20, 21, 23, 24][usize::from(number - 5)], '~'),
        _ => String::new(),
    };
    sequence.into_bytes()
}

/// Encodes pasted text, with the markers of a bracketed paste if the program asked for them.
pub fn encode_paste(text: &str, modes: InputModes) -> Vec<u8> {
    // Escape characters are removed, because one could end the paste early and have the rest read as keys.
    let text = text.replace('\x1b', "").replace("\r\n", "\r").replace('\n', "\r");
    let pasted = if modes.bracketed_paste { format!("\x1b[200~{text}\x1b[201~") } else { text };
    pasted.into_bytes()
}

/// Encodes a mouse event, whose column and row are relative to the program's screen. Returns no bytes if the program
/// has not asked for such events.
pub fn encode_mouse(MouseEvent { kind, column, row, modifiers }: MouseEvent, modes: InputModes) -> Vec<u8> {
    let number = |button| match button {
        MouseButton::Left => 0,
        MouseButton::Middle => 1,
        MouseButton::Right => 2,
    };
    let mut code: u8 = match kind {
        // Terminals turn the wheel into arrow keys for a full-screen program that does not use the mouse, such as a
        // pager.
        MouseEventKind::ScrollUp | MouseEventKind::ScrollDown if !modes.clicks && modes.alternate_screen => {
            let arrow = if kind == MouseEventKind::ScrollUp { KeyCode::Up } else { KeyCode::Down };
            return encode(arrow.into(), modes).repeat(3);
        }
        _ if !modes.clicks => return Vec::new(),
        MouseEventKind::Up(_) if !modes.sgr_mouse => 3,
        MouseEventKind::Down(button) | MouseEventKind::Up(button) => number(button),
        MouseEventKind::Drag(button) if modes.drags => 32 + number(button),
        MouseEventKind::ScrollUp => 64,
        MouseEventKind::ScrollDown => 65,
        _ => return Vec::new(),
    };
    for (modifier, bit) in [(KeyModifiers::SHIFT, 4), (KeyModifiers::ALT, 8), (KeyModifiers::CONTROL, 16)] {
        if modifiers.contains(modifier) {
            code += bit;
        }
    }
    let column = u32::from(column) + 1;
    let row = u32::from(row) + 1;
    if modes.sgr_mouse {
        let suffix = if matches!(kind, MouseEventKind::Up(_)) { 'm' } else { 'M' };
        return format!("\x1b[<{code};{column};{row}{suffix}").into_bytes();
    }
    // The older encoding has one byte for each coordinate, so it cannot report a position that is far out.
    match (u8::try_from(column + 32), u8::try_from(row + 32)) {
        (Ok(column), Ok(row)) => vec![0x1b, b'[', b'M', code + 32, column, row],
        _ => Vec::new(),
    }
}

/// Returns the character that a terminal sends for Ctrl with `character`.
fn control_code(character: char) -> char {
    match character {
        ' ' | '2' => '\0',
        // Terminals send the same bytes for Ctrl with these digits as with [ \ ] ^ and _.
        '3'..='7' => char::from(character as u8 - b'3' + 0x1b),
        '/' => '\x1f',
        '?' | '8' => '\x7f',
        '@'..='~' => char::from(character as u8 & 0x1f),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_the_modes_that_the_program_asked_for() {
        let plain = InputModes::default();
        let kitty = InputModes { kitty_flags: 1, application_cursor: true, bracketed_paste: true, ..plain };
        for (code, modifiers, modes, expected) in [
            (KeyCode::Char('c'), KeyModifiers::CONTROL, plain, "\x03"),
            (KeyCode::Char('É'), KeyModifiers::SHIFT, kitty, "É"),
            (KeyCode::Enter, KeyModifiers::SHIFT, plain, "\r"),
            (KeyCode::Enter, KeyModifiers::SHIFT, kitty, "\x1b[13;2u"),
            (KeyCode::Up, KeyModifiers::NONE, kitty, "\x1bOA"),
            (KeyCode::Left, KeyModifiers::CONTROL, plain, "\x1b[1;5D"),
        ] {
            assert_eq!(encode(KeyEvent::new(code, modifiers), modes), expected.as_bytes(), "{code:?}");
        }
        assert_eq!(encode_paste("a\n\x1b[201~b", kitty), b"\x1b[200~a\r[201~b\x1b[201~");
    }
}
