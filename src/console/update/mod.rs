//! Updates the state for each key, paste and mouse event. Every mode handles its own keys, so a key that is meant for a
//! dialog or an agent can never answer a gate.

mod browse;
mod dialogs;
mod landing;
mod live;
mod mouse;
mod task_actions;

use std::time::Instant;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tui_input::InputRequest;

use super::actions::ConsoleAction;
use super::commands::EngineCommand;
use super::state::card::REPEAT_GAP;
use super::state::modes::ConsoleMode;
use super::state::{ConsoleState, Effect};
use crate::describe::summary::SummaryTone;
use crate::domain::run::Run;
use crate::domain::text;
use crate::terminal::screen::InputModes;

pub use task_actions::can_resolve_conflicts;

const MAX_PASTE_CHARS: usize = 20_000;

/// Handles one input event, and returns the effects to carry out.
pub fn input(state: &mut ConsoleState, event: Event, now: Instant) -> Vec<Effect> {
    if matches!(event, Event::Key(_) | Event::Mouse(_)) {
        state.place_to_show = None;
    }
    let effect = match event {
        Event::Key(key) if key.kind != KeyEventKind::Release => press(state, key, now),
        Event::Paste(pasted) => paste(state, &pasted),
        Event::Mouse(event) => mouse::handle(state, event),
        _ => None,
    };
    match effect {
        Some(effect) => vec![effect],
        None => Vec::new(),
    }
}

/// Inserts pasted text into the focused text field, or sends it to the run's terminal.
fn paste(state: &mut ConsoleState, pasted: &str) -> Option<Effect> {
    if matches!(state.mode, ConsoleMode::Typing(_)) {
        match live::message_prompt(state, "") {
            Some(prompt) => state.mode = prompt,
            None => return live::paste_while_typing(state, pasted),
        }
    }
    let keeps_lines = matches!(&state.mode, ConsoleMode::Form(form) if form.is_at_goal());
    if let Some(input) = state.mode.input() {
        let is_kept = |character| !text::is_control_or_invisible(character) || (keeps_lines && character == '\n');
        let plain: String = (pasted.replace("\r\n", "\n").replace('\r', "\n").chars())
            .take(MAX_PASTE_CHARS)
            .map(|character| if is_kept(character) { character } else { ' ' })
            .collect();
        let before: String = input.value().chars().take(input.cursor()).collect();
        let after: String = input.value().chars().skip(input.cursor()).collect();
        let cursor = input.cursor() + plain.chars().count();
        *input = [before, plain, after].concat().into();
        input.handle(InputRequest::SetCursor(cursor));
    }
    if let ConsoleMode::Filter(text) = &state.mode {
        browse::set_filter(state, text.value().to_owned());
    }
    None
}

/// Sends input to the run that the user is typing into, if there is one. `encode` makes the bytes for the terminal's
/// current modes.
fn send_to_run(state: &mut ConsoleState, encode: impl FnOnce(InputModes) -> Vec<u8>) -> Option<Effect> {
    let ConsoleMode::Typing(run) = state.mode else { return None };
    if state.run()?.key != run {
        return None;
    }
    let bytes = encode(state.frame().map(|frame| frame.modes).unwrap_or_default());
    if bytes.is_empty() {
        return None;
    }
    state.scroll = 0;
    if let Some(paste) = &mut state.pending_paste {
        paste.typed_since.extend(bytes);
        return None;
    }
    Some(Effect::Type(run, bytes))
}

fn press(state: &mut ConsoleState, key: KeyEvent, now: Instant) -> Option<Effect> {
    // A user who has just typed "kill" in the kill switch's dialog may well press Enter too. That key is ignored.
    let follows_kill = std::mem::take(&mut state.has_just_killed);
    let is_enter_after_kill = follows_kill && key.code == KeyCode::Enter;
    state.drag = None;
    if !is_enter_after_kill {
        state.notice = None;
    }
    let action = state.ui_config.keymap.action(key, state.key_context());
    let is_answer = action.is_some_and(|action| ConsoleAction::ANSWERS.contains(&action));
    let earlier = std::mem::replace(&mut state.last_answer_key, is_answer.then_some((key.code, now)));
    let is_key_repeat =
        earlier.is_some_and(|(code, last)| code == key.code && now.saturating_duration_since(last) < REPEAT_GAP);
    match state.mode {
        // Without the kitty protocol Ctrl-] arrives as Ctrl-5.
        ConsoleMode::Typing(_)
            if key.modifiers.contains(KeyModifiers::CONTROL) && matches!(key.code, KeyCode::Char(']' | '5')) =>
        {
            state.mode = ConsoleMode::Browsing;
            state.is_attaching = false;
            state.pending_paste.take_if(|paste| paste.offer.is_some());
            if std::mem::take(&mut state.is_opened_agent) {
                state.is_single_task = false;
                state.is_full_screen = false;
            }
            (state.is_single_task && state.is_full_screen && state.gate().is_none()).then_some(Effect::Quit)
        }
        ConsoleMode::Typing(_) => live::press_while_typing(state, key),
        ConsoleMode::Browsing if is_answer && action?.block_reason(state).is_none() => {
            if is_key_repeat || state.gate_card.as_ref()?.answer_delay_left(now).is_some() {
                return show_notice(
                    state,
                    "too soon to count as an answer: read the card, then press the key again".into(),
                );
            }
            task_actions::answer_card(state, action?)
        }
        ConsoleMode::Browsing if is_enter_after_kill => None,
        ConsoleMode::Browsing => handle_action(state, action?),
        _ => dialogs::press(state, key, action),
    }
}

/// Handles an action from a key, the palette or a click. It never answers a gate, which only the gate's own keys do.
fn handle_action(state: &mut ConsoleState, action: ConsoleAction) -> Option<Effect> {
    let shows_applied_change = state.shown_status().is_some() && state.run().is_some_and(Run::is_all_in_working_tree);
    match action.block_reason(state) {
        // Apply is not offered for a change that is already applied, but its key still works. The change may have
        // vanished from the real tree since, and the console cannot tell without reading it.
        Some(_) if action == ConsoleAction::Apply && shows_applied_change => task_actions::ask_to_apply_again(state),
        Some(reason) => show_notice(state, reason),
        None if ConsoleAction::ANSWERS.contains(&action) => show_notice(
            state,
            format!("a gate is answered only by its key: {}", state.ui_config.keymap.how_to_trigger(action)),
        ),
        None => browse::handle_action(state, action),
    }
}

/// Shows in the footer why nothing happened. It returns `None`, so that a handler can end with it.
fn show_notice(state: &mut ConsoleState, reason: String) -> Option<Effect> {
    state.notice = Some((SummaryTone::Uncertain, reason));
    None
}

fn send_command(command: EngineCommand) -> Option<Effect> {
    Some(Effect::Command(Box::new(command)))
}
