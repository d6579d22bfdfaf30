//! What a key does. Each mode takes the keys for itself, so none meant for it can reach a card.

mod browse;
mod dialogs;
mod mouse;
mod verbs;

use std::time::Instant;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tui_input::InputRequest;

use super::actions::Action;
use super::card::REPEAT_GAP;
use super::commands::Order;
use super::modes::Mode;
use super::state::{Effect, State};
use crate::describe::summary::Tone;
use crate::domain::run::Run;
use crate::domain::text;
use crate::terminal::keys;
use crate::terminal::screen::InputModes;

const LONGEST_PASTE: usize = 20_000;

pub fn input(state: &mut State, event: Event, now: Instant) -> Vec<Effect> {
    let effect = match event {
        Event::Key(key) if key.kind != KeyEventKind::Release => press(state, key, now),
        Event::Paste(pasted) => paste(state, &pasted),
        Event::Mouse(event) => mouse::take(state, event),
        _ => None,
    };
    effect.into_iter().collect()
}

fn paste(state: &mut State, pasted: &str) -> Option<Effect> {
    if let Some(input) = state.mode.input() {
        let plain: String = pasted
            .chars()
            .take(LONGEST_PASTE)
            .map(|character| if text::is_deceptive(character) { ' ' } else { character })
            .collect();
        let (before, after): (String, String) = (
            input.value().chars().take(input.cursor()).collect(),
            input.value().chars().skip(input.cursor()).collect(),
        );
        let cursor = input.cursor() + plain.chars().count();
        *input = [before, plain, after].concat().into();
        input.handle(InputRequest::SetCursor(cursor));
    }
    if let Mode::Filter(text) = &state.mode {
        browse::set_filter(state, text.value().to_owned());
    }
    typed(state, |modes| keys::encode_paste(pasted, modes))
}

fn typed(state: &mut State, encode: impl FnOnce(InputModes) -> Vec<u8>) -> Option<Effect> {
    let Mode::Typing(run) = state.mode else { return None };
    state.run().filter(|current| current.key == run)?;
    let bytes =
        Some(encode(state.frame().map(|frame| frame.modes).unwrap_or_default())).filter(|bytes| !bytes.is_empty())?;
    state.scroll = 0;
    Some(Effect::Type(run, bytes))
}

fn press(state: &mut State, key: KeyEvent, now: Instant) -> Option<Effect> {
    let follows_kill = std::mem::take(&mut state.has_just_killed);
    state.drag = None;
    state.notice.take_if(|_| !(follows_kill && key.code == KeyCode::Enter));
    let action = state.look.keymap.action(key, state.place());
    let is_answer = action.is_some_and(|action| Action::ANSWERS.contains(&action));
    let earlier = std::mem::replace(&mut state.last_answer_key, is_answer.then_some((key.code, now)));
    let repeats =
        earlier.is_some_and(|(code, last)| code == key.code && now.saturating_duration_since(last) < REPEAT_GAP);
    match state.mode {
        // Without the kitty protocol Ctrl-] arrives as Ctrl-5.
        Mode::Typing(_)
            if key.modifiers.contains(KeyModifiers::CONTROL) && matches!(key.code, KeyCode::Char(']' | '5')) =>
        {
            (state.mode, state.is_attaching) = (Mode::Browsing, false);
            if std::mem::take(&mut state.is_session) {
                (state.is_single, state.is_full) = (false, false);
            }
            (state.is_single && state.is_full && state.gate().is_none()).then_some(Effect::Quit)
        }
        Mode::Typing(_) => typed(state, |modes| keys::encode(key, modes)),
        Mode::Browsing if is_answer && action?.block_reason(state).is_none() => {
            if repeats || state.card.as_ref()?.time_to_arming(now).is_some() {
                return say(state, "too soon to count as an answer: read the card, then press the key again".into());
            }
            verbs::answer_card(state, action?)
        }
        // The word is all that the kill switch needs, and whoever has typed it may well go on to Enter.
        Mode::Browsing if key.code == KeyCode::Enter && follows_kill => None,
        Mode::Browsing => act(state, action?),
        _ => dialogs::press(state, key, action),
    }
}

/// For a key, the palette or a click. A gate is answered only by its own keys.
fn act(state: &mut State, action: Action) -> Option<Effect> {
    match action.block_reason(state) {
        // Only reading the project tells whether an applied change has vanished, so this works without being offered.
        Some(_) if action == Action::Apply && state.run().is_some_and(Run::is_all_in_tree) => {
            verbs::ask_to_apply_again(state)
        }
        Some(why) => say(state, why),
        None if Action::ANSWERS.contains(&action) => {
            say(state, format!("a gate is answered only by its key: {}", state.look.keymap.name(action)))
        }
        None => browse::act(state, action),
    }
}

fn say(state: &mut State, why: String) -> Option<Effect> {
    state.notice = Some((Tone::Doubt, why));
    None
}

fn order(order: Order) -> Option<Effect> {
    Some(Effect::Order(Box::new(order)))
}
