use std::time::Duration;

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::scene::Stand;
use crate::console::commands::Order;
use crate::console::keymap::Keymap;
use crate::console::state::Effect;
use crate::console::{actions, update};
use crate::domain::gate::GateId;
use crate::domain::task::TaskKey;
use crate::domain::text::is_deceptive;

const AWKWARD: &str = "日本語 e\u{301} \x1b[2J\u{202e} 👩‍💻 a-word-that-is-much-longer-than-a-narrow-pane\n\t";

fn answered(stand: &mut Stand, key: KeyCode, after_millis: u64) -> Option<GateId> {
    match stand.press(key, Duration::from_millis(after_millis)).pop()? {
        Effect::Order(order) => {
            if let Order::Answer(gate, _) = *order {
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
    let (mut stand, [yes, no]) = (Stand::new(""), ['y', 'n'].map(KeyCode::Char));
    stand.draw(80, 24);
    assert_eq!((answered(&mut stand, yes, 299), answered(&mut stand, yes, 2000)), (None, Some(GateId(1))));

    // Another console answers, and the next gate takes the card's place just as a key is pressed.
    stand.show(vec![stand.held(1, &[2])]);
    assert_eq!(answered(&mut stand, yes, 2000), None);
    stand.draw(80, 24);
    assert_eq!((answered(&mut stand, no, 100), answered(&mut stand, no, 2000)), (None, Some(GateId(2))));
}

#[test]
fn a_new_gate_does_not_move_the_selection() {
    let mut stand = Stand::new("");
    stand.show(vec![stand.held(2, &[2]), stand.held(1, &[])]);
    stand.draw(80, 24);
    assert_eq!((stand.state.selected, answered(&mut stand, KeyCode::Char('y'), 1000)), (Some(TaskKey(1)), None));
}

#[test]
fn neither_the_palette_nor_another_view_answers() {
    for keys in [":approve\n", "2y", "5y", "?y"] {
        let mut stand = Stand::new("");
        for key in keys.chars() {
            stand.draw(80, 24);
            assert_eq!(
                answered(&mut stand, if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) }, 1000),
                None,
                "{keys}"
            );
        }
    }
}

#[test]
fn each_key_in_the_table_can_be_read() {
    actions::all().for_each(|binding| {
        assert_eq!(Keymap::default().key(binding.action).is_none(), binding.keys.is_empty(), "{}", binding.name)
    });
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
        let mut stand = Stand::new(AWKWARD);
        stand.state.select(TaskKey(if is_held { 1 } else { 2 }), None);
        stand.state.tour = is_held.then(Default::default);
        for (event, (columns, rows)) in steps {
            prop_assert!(
                !stand.draw(columns, rows).buffer().content.iter().any(|cell| cell.symbol().contains(is_deceptive))
            );
            stand.clock += Duration::from_secs(1);
            update::input(&mut stand.state, event, stand.clock);
        }
        Ok(())
    });
    outcome.unwrap();
}
