//! Handles what the user does beside a live agent: syncing, ports, taking over, messages, and pasted files.

use std::collections::BTreeMap;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use tui_input::Input;

use super::task_actions::selected_target;
use super::{send_command, send_to_run, show_notice};
use crate::console::actions::ConsoleAction;
use crate::console::commands::EngineCommand;
use crate::console::paste::{self, PasteCommand, PasteResult};
use crate::console::state::modes::{ConsoleMode, PendingPaste, Picker, PickerItem, PickerTarget, PromptPurpose};
use crate::console::state::{ConsoleState, Effect};
use crate::describe::summary::SummaryTone;
use crate::domain::run::Phase;
use crate::engine::{Target, syncs_automatically};
use crate::error::Result;
use crate::terminal::keys;

pub fn handle_action(state: &mut ConsoleState, action: ConsoleAction) -> Option<Effect> {
    let target = selected_target(state)?;
    match action {
        ConsoleAction::Sync => {
            show_notice(state, "syncing…".into());
            send_command(EngineCommand::Sync(target, Vec::new()))
        }
        ConsoleAction::AutoSync => {
            let is_on = !syncs_automatically(&target.task, target.run.as_ref()?);
            send_command(EngineCommand::SetAutoSync(target, is_on))
        }
        ConsoleAction::TakeOver => {
            // The next keys are meant for the agent, and must not act on the console.
            state.mode = ConsoleMode::Typing(Default::default());
            // The task is inactive for a moment, which must not close a console that was opened for it alone.
            state.is_single_task = false;
            state.replaced_run = state.selected_task()?.runs.last().map(|run| run.key);
            send_command(EngineCommand::TakeOver(target))
        }
        ConsoleAction::Port => choose_port(state),
        _ => None,
    }
}

/// Publishes the run's port if it has just one, and otherwise lets the user pick.
fn choose_port(state: &mut ConsoleState) -> Option<Effect> {
    let ports = state.ports();
    if let [(port, None)] = ports[..] {
        return toggle_port(state, port);
    }
    let item = |(port, host_port): (u16, Option<u16>)| PickerItem {
        label: host_port.map_or(port.to_string(), |host_port| format!("{port} is at http://127.0.0.1:{host_port}")),
        detail: if host_port.is_some() { "close" } else { "publish" }.into(),
        target: PickerTarget::Port(port),
    };
    let items = ports.into_iter().map(item).collect();
    state.mode =
        ConsoleMode::Pick(Picker { title: "Ports", text: Input::default(), cursor: 0, items, agents_of: None });
    None
}

pub fn toggle_port(state: &ConsoleState, port: u16) -> Option<Effect> {
    let is_published = state.run()?.published_ports().iter().any(|published| published.port == port);
    send_command(EngineCommand::SetPublished(selected_target(state)?, port, !is_published))
}

/// Returns the prompt for a message that begins with `text`, if the selected run has a headless agent at work.
pub fn message_prompt(state: &ConsoleState, text: &str) -> Option<ConsoleMode> {
    let target = live_target(state).filter(|target| target.task.is_headless_agent())?;
    let key = state.ui_config.keymap.how_to_trigger(ConsoleAction::TakeOver);
    let about = format!(
        "{} is headless, so it reads nothing from its terminal. In the console, {key} takes it over. It gets this \
         message with its next model call:",
        target.task.id
    );
    let typed_into = if let ConsoleMode::Typing(run) = state.mode { Some(run) } else { None };
    Some(ConsoleMode::prompt("Message", about, "send", &[], text, PromptPurpose::Say { target, typed_into }))
}

/// Handles a key while the user types into a run.
pub fn press_while_typing(state: &mut ConsoleState, key: KeyEvent) -> Option<Effect> {
    let is_plain = !key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT);
    if let Some(files) = state.pending_paste.as_mut().and_then(|paste| paste.offer.take()) {
        if is_plain && key.code == KeyCode::Char('y') {
            return send_command(EngineCommand::Paste(selected_target(state)?, PasteCommand::Show(files)));
        }
        // Any other key declines, so that a `y` in what the user types next cannot accept.
        let declines_only = key.code == KeyCode::Esc || (is_plain && key.code == KeyCode::Char('n'));
        if !declines_only {
            send_to_run(state, |modes| keys::encode(key, modes));
        }
        return state.receive_paste(Ok(PasteResult::Unchanged));
    }
    match key.code {
        KeyCode::Char(character) if is_plain && let Some(prompt) = message_prompt(state, &character.to_string()) => {
            state.mode = prompt;
            None
        }
        KeyCode::Char('v') if key.modifiers == KeyModifiers::CONTROL => {
            let effect = send_to_run(state, |modes| keys::encode(key, modes));
            hold_for(state, effect, PasteCommand::ReadClipboard)
        }
        _ => send_to_run(state, |modes| keys::encode(key, modes)),
    }
}

/// Handles a paste while the user types into a run.
pub fn paste_while_typing(state: &mut ConsoleState, pasted: &str) -> Option<Effect> {
    let effect = send_to_run(state, |modes| keys::encode_paste(pasted, modes));
    // A terminal pastes nothing if the clipboard holds an image.
    if pasted.is_empty() {
        return hold_for(state, effect, PasteCommand::ReadClipboard);
    }
    let readings = paste::readings_as_paths(pasted, |path| state.full_path(path));
    if readings.is_empty() { effect } else { hold_for(state, effect, PasteCommand::Inspect(readings)) }
}

/// Holds back the input in `effect` until `command` has shown what the agent gets instead.
fn hold_for(state: &mut ConsoleState, effect: Option<Effect>, command: PasteCommand) -> Option<Effect> {
    match (effect, live_target(state)) {
        (Some(Effect::Type(run, original)), Some(target)) => {
            state.pending_paste = Some(PendingPaste { run, original, typed_since: Vec::new(), offer: None });
            send_command(EngineCommand::Paste(target, command))
        }
        (effect, _) => effect,
    }
}

fn live_target(state: &ConsoleState) -> Option<Target> {
    selected_target(state).filter(|target| target.run.as_ref().is_some_and(|run| run.phase() == Phase::Working))
}

impl ConsoleState {
    /// Goes on with the pending paste. Returns the input for the run, unless the user is to be asked first.
    pub fn receive_paste(&mut self, result: Result<PasteResult>) -> Option<Effect> {
        let mut paste = self.pending_paste.take()?;
        let input = match result {
            Ok(PasteResult::Offer(files))
                if paste.typed_since.is_empty() && matches!(self.mode, ConsoleMode::Typing(_)) =>
            {
                paste.offer = Some(files);
                self.pending_paste = Some(paste);
                return None;
            }
            Ok(PasteResult::Offer(_)) => {
                self.notice =
                    Some((SummaryTone::Bad, "the agent cannot read that file: paste it again, and press y".into()));
                paste.original
            }
            Ok(PasteResult::Unchanged) => paste.original,
            Ok(PasteResult::Replaced(text)) => {
                keys::encode_paste(&text, self.frame().map(|frame| frame.modes).unwrap_or_default())
            }
            Err(error) => {
                self.notice = Some((SummaryTone::Bad, error.one_line()));
                paste.original
            }
        };
        Some(Effect::Type(paste.run, [input, paste.typed_since].concat()))
    }

    /// Returns each port that the selected run listens on or has published, with its port on the host.
    pub fn ports(&self) -> Vec<(u16, Option<u16>)> {
        let Some(run) = self.run().filter(|run| run.phase() == Phase::Working) else { return Vec::new() };
        let (read_for, listening) = &self.cache.listening_ports;
        let mut ports: BTreeMap<_, _> =
            listening.iter().filter(|_| *read_for == run.key).map(|port| (*port, None)).collect();
        ports.extend(run.published_ports().iter().map(|published| (published.port, Some(published.host_port))));
        ports.into_iter().collect()
    }
}
