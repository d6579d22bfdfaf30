//! Handles the keys while a dialog, a picker, the search field or the help is open.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use tui_input::backend::crossterm::EventHandler;

use super::{browse, handle_action, landing, live, send_command, task_actions};
use crate::console::actions::{ConsoleAction, KeyContext};
use crate::console::commands::EngineCommand;
use crate::console::state::form::FormField;
use crate::console::state::modes::{ConsoleMode, Picker, PickerTarget, PromptDialog, PromptPurpose};
use crate::console::state::{ConsoleState, Effect, ExternalProgram};
use crate::domain::gate::AnswerScope;
use crate::engine::{BranchOptions, PushOptions, RetryOptions};

const KILL_WORD: &str = "kill";

/// Handles one key. `action` is what the key would mean outside the dialog.
pub fn press(state: &mut ConsoleState, key: KeyEvent, action: Option<ConsoleAction>) -> Option<Effect> {
    let control = key.modifiers.contains(KeyModifiers::CONTROL);
    let event = Event::Key(key);
    let is_cancel = key.code == KeyCode::Esc || (control && key.code == KeyCode::Char('c'));
    let is_enter = key.code == KeyCode::Enter;
    // The mode is taken out of the state, so an arm that returns early closes the dialog.
    state.mode = match std::mem::take(&mut state.mode) {
        ConsoleMode::KillSwitch(_) if is_cancel => return Some(Effect::Freeze(false)),
        ConsoleMode::KillSwitch(mut word) => {
            // Ignore a leading K. The key that opened this dialog may have been held down, or pressed again in a hurry.
            if !(word.value().is_empty() && key.code == KeyCode::Char('K')) {
                word.handle_event(&event);
            }
            if word.value().to_lowercase().ends_with(KILL_WORD) {
                state.has_just_killed = true;
                return Some(Effect::KillAll);
            }
            ConsoleMode::KillSwitch(word)
        }
        ConsoleMode::Filter(_) if is_cancel => {
            browse::set_filter(state, String::new());
            ConsoleMode::Browsing
        }
        ConsoleMode::Prompt(prompt) if is_cancel => prompt.purpose.mode_afterwards(),
        _ if is_cancel => ConsoleMode::Browsing,
        ConsoleMode::Confirm(_)
        | ConsoleMode::Land(_)
        | ConsoleMode::Resolve(_)
        | ConsoleMode::Trust(_)
        | ConsoleMode::Help(_)
            if action == Some(ConsoleAction::KillSwitch) =>
        {
            return handle_action(state, ConsoleAction::KillSwitch);
        }
        ConsoleMode::Confirm(dialog) if key.code == KeyCode::Char(dialog.key) && !control => {
            if let EngineCommand::Apply { target, .. } | EngineCommand::Discard(target) = &dialog.command {
                landing::expect_decision(state, target);
            }
            return send_command(dialog.command);
        }
        ConsoleMode::Land(dialog) if !control => return landing::press_in_land_dialog(state, dialog, key.code),
        ConsoleMode::Conflicts(dialog) if !control => {
            return landing::press_in_conflict_dialog(state, dialog, key.code, action);
        }
        // These keys are capitals, so that text typed ahead for an agent is unlikely to answer. T trusts the edits,
        // and L uses the files as they were last trusted.
        ConsoleMode::Trust(dialog) if matches!(key.code, KeyCode::Char('T' | 'L')) => {
            state.mode = dialog.came_from;
            return send_command(EngineCommand::AddAfterTrustDialog {
                task: dialog.task,
                trusts_edits: key.code == KeyCode::Char('T'),
            });
        }
        ConsoleMode::Trust(mut dialog) => {
            dialog.top = match action {
                Some(ConsoleAction::Down) => (dialog.top + 1).min(dialog.diff.len().saturating_sub(1)),
                Some(ConsoleAction::Up) => dialog.top.saturating_sub(1),
                _ => dialog.top,
            };
            ConsoleMode::Trust(dialog)
        }
        // H says that the action happened, and D that it did not.
        ConsoleMode::Resolve(request) if matches!(key.code, KeyCode::Char('H' | 'D')) => {
            return send_command(EngineCommand::Resolve(request.id, key.code == KeyCode::Char('H')));
        }
        ConsoleMode::Confirm(_) | ConsoleMode::Resolve(_) if matches!(key.code, KeyCode::Char('n' | 'q')) => {
            ConsoleMode::Browsing
        }
        ConsoleMode::Help(top) => match action {
            Some(ConsoleAction::Down) => ConsoleMode::Help(top + 1),
            Some(ConsoleAction::Up) => ConsoleMode::Help(top.saturating_sub(1)),
            Some(ConsoleAction::PageUp) => ConsoleMode::Help(top.saturating_sub(15)),
            _ if matches!(key.code, KeyCode::PageDown | KeyCode::Char(' ')) => ConsoleMode::Help(top + 15),
            Some(ConsoleAction::Palette) => return handle_action(state, ConsoleAction::Palette),
            _ => ConsoleMode::Browsing,
        },
        ConsoleMode::Prompt(prompt) if is_enter && can_submit(&prompt) => return submit(state, *prompt),
        ConsoleMode::Prompt(mut prompt) => {
            prompt.text.handle_event(&event);
            if key.code == KeyCode::Tab {
                prompt.choice = (prompt.choice + 1) % prompt.choices.len().max(1);
            }
            ConsoleMode::Prompt(prompt)
        }
        ConsoleMode::Filter(_) if is_enter => ConsoleMode::Browsing,
        ConsoleMode::Filter(mut text) => {
            match key.code {
                KeyCode::Up | KeyCode::Down if state.is_task_open && state.key_context() == KeyContext::Terminal => {
                    state.show_match(if key.code == KeyCode::Up {
                        state.cursor + 1
                    } else {
                        state.cursor.saturating_sub(1)
                    })
                }
                _ if text.handle_event(&event).is_some_and(|change| change.value) => {
                    browse::set_filter(state, text.value().into())
                }
                _ => {}
            }
            ConsoleMode::Filter(text)
        }
        ConsoleMode::Pick(picker) if is_enter => return pick(state, &picker, picker.cursor),
        ConsoleMode::Pick(mut picker) => {
            picker.cursor = match key.code {
                KeyCode::Down | KeyCode::Tab => (picker.cursor + 1).min(picker.matching().len().saturating_sub(1)),
                KeyCode::Up | KeyCode::BackTab => picker.cursor.saturating_sub(1),
                _ if picker.text.handle_event(&event).is_some() => 0,
                _ => picker.cursor,
            };
            ConsoleMode::Pick(picker)
        }
        ConsoleMode::Form(form) if !form.is_sent && control && key.code == KeyCode::Char('g') => {
            let goal = form.text(FormField::Goal).value().to_owned();
            state.mode = ConsoleMode::Form(form);
            return Some(Effect::RunExternal(Box::new(ExternalProgram::EditGoal(goal))));
        }
        ConsoleMode::Form(mut form) if !form.is_sent => {
            let is_enter = is_enter && !form.is_line_break(key);
            form.press(key, |path| state.full_path(path));
            form.error = if is_enter { form.validation_error() } else { None };
            form.is_sent = is_enter && form.offered.is_some() && form.error.is_none();
            if form.is_sent {
                let input = form.to_task_input();
                state.mode = ConsoleMode::Form(form);
                return send_command(EngineCommand::Add(Box::new(input)));
            }
            ConsoleMode::Form(form)
        }
        other => other,
    };
    None
}

/// Acts on the matching item with this index.
pub fn pick(state: &mut ConsoleState, picker: &Picker, index: usize) -> Option<Effect> {
    match picker.matching().get(index)?.target.clone() {
        PickerTarget::Agent(name) => task_actions::open_agent(state, Some(name)),
        PickerTarget::Action(action) => handle_action(state, action),
        PickerTarget::Port(port) => live::toggle_port(state, port),
        PickerTarget::File(file) => {
            browse::show_file(state, file);
            None
        }
    }
}

/// Returns false while a prompt that needs a text is still empty.
fn can_submit(prompt: &PromptDialog) -> bool {
    let needs_text =
        matches!(prompt.purpose, PromptPurpose::Reply(_) | PromptPurpose::Export(_) | PromptPurpose::Branch(..));
    !needs_text || !prompt.text.value().trim().is_empty()
}

/// Acts on a finished prompt. `choice` is an index into the prompt's `choices`, so the numbers here must match the
/// order in which `task_actions` lists them.
fn submit(state: &mut ConsoleState, PromptDialog { text, choice, purpose, .. }: PromptDialog) -> Option<Effect> {
    let input = Some(text.value().trim().to_owned()).filter(|input| !input.is_empty());
    state.mode = purpose.mode_afterwards();
    match purpose {
        PromptPurpose::Say { target, .. } => send_command(EngineCommand::Say(target, input?)),
        PromptPurpose::Deny(gate) => send_command(task_actions::answer_command(
            gate,
            false,
            *[AnswerScope::Once, AnswerScope::Always, AnswerScope::Run].get(choice)?,
            input,
        )),
        PromptPurpose::Reply(gate) => send_command(task_actions::answer_command(gate, true, AnswerScope::Once, input)),
        PromptPurpose::Export(target) => send_command(EngineCommand::Export(target, state.full_path(&input?))),
        PromptPurpose::Branch(target, options) => {
            landing::expect_decision(state, &target);
            let push = (choice > 0).then_some(PushOptions { may_prompt: false, opens_pull_request: choice == 2 });
            send_command(EngineCommand::Branch(target, BranchOptions { name: input?, push, ..options }))
        }
        PromptPurpose::Retry(target) => {
            state.picked_run = None;
            send_command(EngineCommand::Retry(
                target,
                RetryOptions { message: input, is_fresh: choice == 1, ..RetryOptions::default() },
            ))
        }
        PromptPurpose::Comment(run, file, hunk) => {
            state.edit_review(run, |review| review.set_comment(&file, hunk, input))
        }
    }
}
