//! Tests that keys cannot answer a gate by accident, and that no input breaks the screen.

use std::time::Duration;

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::fixture::TestConsole;
use crate::console::commands::EngineCommand;
use crate::console::keymap::Keymap;
use crate::console::state::Effect;
use crate::console::{actions, update};
use crate::domain::gate::GateId;
use crate::domain::task::TaskKey;
use crate::domain::text::is_control_or_invisible;

/// Text with wide, combining and control characters, and a very long word.
const AWKWARD: &str = "日本語 e\u{301} \x1b[2J\u{202e} 👩‍💻 a-word-that-is-much-longer-than-a-narrow-pane\n\t";

/// Presses `key` after a delay, and returns the gate that it answered, if any.
fn answered(console: &mut TestConsole, key: KeyCode, after_millis: u64) -> Option<GateId> {
    match console.press(key, Duration::from_millis(after_millis)).pop()? {
        Effect::Command(command) => {
            if let EngineCommand::Answer(gate, _) = *command {
                Some(gate)
            } else {
                None
            }
        }
        _ => None,
    }
}

#[test]
fn a_card_takes_no_answer_until_it_has_been_on_screen_for_a_while() {
    let mut console = TestConsole::new("");
    let yes = KeyCode::Char('y');
    let no = KeyCode::Char('n');
    console.draw(80, 24);
    assert_eq!(answered(&mut console, yes, 299), None);
    assert_eq!(answered(&mut console, yes, 2000), Some(GateId(1)));

    // Another console answers, and the next gate takes the card's place just as a key is pressed.
    console.show(vec![console.held(1, &[2])]);
    assert_eq!(answered(&mut console, yes, 2000), None);
    console.draw(80, 24);
    assert_eq!(answered(&mut console, no, 100), None);
    assert_eq!(answered(&mut console, no, 2000), Some(GateId(2)));
}

#[test]
fn a_new_gate_does_not_move_the_selection() {
    let mut console = TestConsole::new("");
    console.show(vec![console.held(2, &[2]), console.held(1, &[])]);
    console.draw(80, 24);
    assert_eq!(console.state.selected, Some(TaskKey(1)));
    assert_eq!(answered(&mut console, KeyCode::Char('y'), 1000), None);
}

#[test]
fn neither_the_palette_nor_another_view_answers_a_gate() {
    for keys in [":approve\n", "2y", "5y", "?y"] {
        let mut console = TestConsole::new("");
        for key in keys.chars() {
            console.draw(80, 24);
            assert_eq!(
                answered(&mut console, if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) }, 1000),
                None,
                "{keys}"
            );
        }
    }
}

#[test]
fn each_key_in_the_table_can_be_parsed() {
    for binding in actions::all() {
        assert_eq!(Keymap::default().key_name(binding.action).is_none(), binding.keys.is_empty(), "{}", binding.name);
    }
}

#[test]
fn no_keys_clicks_or_size_put_a_control_character_on_screen_or_panic() {
    use KeyCode::*;
    let named = [
        Tab,
        Tab,
        Tab,
        BackTab,
        Enter,
        Enter,
        Enter,
        Esc,
        Esc,
        Esc,
        Esc,
        PageDown,
        PageUp,
        Home,
        End,
        Left,
        Down,
        Char(' '),
        Char('j'),
        Char('日'),
    ];
    let letters = actions::all().filter_map(|binding| binding.keys.split(' ').next()?.parse().ok()).map(Char);
    let keys = prop::sample::select(letters.chain(named).collect::<Vec<_>>()).prop_map(|key| Event::Key(key.into()));
    let kinds = [MouseEventKind::Down, MouseEventKind::Up, MouseEventKind::Drag]
        .map(|kind| kind(MouseButton::Left))
        .into_iter()
        .chain([MouseEventKind::ScrollUp, MouseEventKind::ScrollDown]);
    let mouse = (prop::sample::select(kinds.collect::<Vec<_>>()), 0..90_u16, 0..26_u16)
        .prop_map(|(kind, column, row)| Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }));
    let size = prop_oneof![(1..14_u16, 1..9_u16), (1..130_u16, 1..32_u16)];
    let steps = prop::collection::vec(
        (prop_oneof![12 => keys, 3 => mouse, 1 => Just(Event::Paste(AWKWARD.into()))], size),
        1..40,
    );
    let cases = std::env::var("CHECKREIN_TEST_CASES").map_or(96, |cases| cases.parse().unwrap());
    let config = ProptestConfig { cases, failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..Default::default() };
    let outcome = TestRunner::new(config).run(&(any::<bool>(), steps), |(is_held, steps)| {
        let mut console = TestConsole::new(AWKWARD);
        console.state.select(TaskKey(if is_held { 1 } else { 2 }), None);
        console.state.tour = is_held.then(Default::default);
        for (event, (columns, rows)) in steps {
            prop_assert!(
                !console
                    .draw(columns, rows)
                    .buffer()
                    .content
                    .iter()
                    .any(|cell| cell.symbol().contains(is_control_or_invisible))
            );
            console.clock += Duration::from_secs(1);
            update::input(&mut console.state, event, console.clock);
        }
        Ok(())
    });
    outcome.unwrap();
}
