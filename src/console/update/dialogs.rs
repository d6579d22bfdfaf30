//! The keys of whatever lies over the screen.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use tui_input::backend::crossterm::EventHandler;

use super::{act, browse, order, verbs};
use crate::console::actions::{Action, Place};
use crate::console::commands::Order;
use crate::console::modes::{Mode, Pick, Picker, Prompt, Purpose};
use crate::console::review::Review;
use crate::console::state::{Effect, State};
use crate::domain::gate::Scope;
use crate::engine::{BranchOptions, RetryOptions};

const KILL_WORD: &str = "kill";

pub fn press(state: &mut State, key: KeyEvent, action: Option<Action>) -> Option<Effect> {
    let (control, event) = (key.modifiers.contains(KeyModifiers::CONTROL), Event::Key(key));
    let (cancels, enters) =
        (key.code == KeyCode::Esc || (control && key.code == KeyCode::Char('c')), key.code == KeyCode::Enter);
    state.mode = match std::mem::take(&mut state.mode) {
        Mode::KillSwitch(_) if cancels => return Some(Effect::Freeze(false)),
        Mode::KillSwitch(mut word) => {
            // Its key may have been held, or pressed again in a hurry.
            if !(word.value().is_empty() && key.code == KeyCode::Char('K')) {
                word.handle_event(&event);
            }
            if word.value().to_lowercase().ends_with(KILL_WORD) {
                state.has_just_killed = true;
                return Some(Effect::KillAll);
            }
            Mode::KillSwitch(word)
        }
        Mode::Filter(_) if cancels => {
            browse::set_filter(state, String::new());
            Mode::Browsing
        }
        _ if cancels => Mode::Browsing,
        Mode::Confirm(_) | Mode::Resolve(_) | Mode::Trust(_) | Mode::Help(_) if action == Some(Action::KillSwitch) => {
            return act(state, Action::KillSwitch);
        }
        Mode::Confirm(question) if key.code == KeyCode::Char(question.key) && !control => {
            if let Order::Leave = question.order {
                return Some(Effect::Quit);
            }
            if let Order::Apply { target, .. } = &question.order {
                target.run.iter().for_each(|run| _ = state.reviews.entry(run.key).and_modify(Review::clear_marks));
            }
            return order(question.order);
        }
        // These are capitals, so that words typed ahead for an agent are unlikely to answer.
        Mode::Trust(question) if matches!(key.code, KeyCode::Char('T' | 'L')) => {
            state.mode = question.came_from;
            return order(Order::Start { task: question.task, trusts_edits: key.code == KeyCode::Char('T') });
        }
        Mode::Trust(mut question) => {
            question.top = match action {
                Some(Action::Down) => (question.top + 1).min(question.diff.len().saturating_sub(1)),
                Some(Action::Up) => question.top.saturating_sub(1),
                _ => question.top,
            };
            Mode::Trust(question)
        }
        Mode::Resolve(act) if matches!(key.code, KeyCode::Char('H' | 'D')) => {
            return order(Order::Resolve(act.id, key.code == KeyCode::Char('H')));
        }
        Mode::Confirm(_) | Mode::Resolve(_) if matches!(key.code, KeyCode::Char('n' | 'q')) => Mode::Browsing,
        Mode::Help(top) => match action {
            Some(Action::Down) => Mode::Help(top + 1),
            Some(Action::Up) => Mode::Help(top.saturating_sub(1)),
            Some(Action::PageUp) => Mode::Help(top.saturating_sub(15)),
            _ if matches!(key.code, KeyCode::PageDown | KeyCode::Char(' ')) => Mode::Help(top + 15),
            Some(Action::Palette) => return act(state, Action::Palette),
            _ => Mode::Browsing,
        },
        Mode::Prompt(prompt)
            if enters
                && !(matches!(prompt.purpose, Purpose::Reply(_) | Purpose::Export(_) | Purpose::Branch(..))
                    && prompt.text.value().trim().is_empty()) =>
        {
            return submit(state, *prompt);
        }
        Mode::Prompt(mut prompt) => {
            prompt.text.handle_event(&event);
            prompt.choice = (prompt.choice + usize::from(key.code == KeyCode::Tab)) % prompt.choices.len().max(1);
            Mode::Prompt(prompt)
        }
        Mode::Filter(_) if enters => Mode::Browsing,
        Mode::Filter(mut text) => {
            match key.code {
                KeyCode::Up | KeyCode::Down if state.is_open && state.place() == Place::Terminal => {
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
            Mode::Filter(text)
        }
        Mode::Pick(picker) if enters => return pick(state, &picker, picker.cursor),
        Mode::Pick(mut picker) => {
            picker.cursor = match key.code {
                KeyCode::Down | KeyCode::Tab => (picker.cursor + 1).min(picker.matching().len().saturating_sub(1)),
                KeyCode::Up | KeyCode::BackTab => picker.cursor.saturating_sub(1),
                _ => picker.text.handle_event(&event).map_or(picker.cursor, |_| 0),
            };
            Mode::Pick(picker)
        }
        Mode::Form(mut form) if !form.is_sent => {
            form.press(key, |path| state.full_path(path));
            form.error = form.lack().filter(|_| enters);
            form.is_sent = enters && form.offer.is_some() && form.error.is_none();
            let entry = form.is_sent.then(|| form.entry());
            state.mode = Mode::Form(form);
            return order(Order::Add(Box::new(entry?)));
        }
        other => other,
    };
    None
}

pub fn pick(state: &mut State, picker: &Picker, place: usize) -> Option<Effect> {
    match picker.matching().get(place)?.pick.clone() {
        Pick::Agent(name) => verbs::open_agent(state, Some(name)),
        Pick::Action(action) => act(state, action),
        Pick::File(file) => browse::show_file(state, file).and(None),
    }
}

fn submit(state: &mut State, Prompt { text, choice, purpose, .. }: Prompt) -> Option<Effect> {
    let words = Some(text.value().trim().to_owned()).filter(|words| !words.is_empty());
    match purpose {
        Purpose::Deny(gate) => {
            order(verbs::answer(gate, false, *[Scope::Once, Scope::Always, Scope::Run].get(choice)?, words))
        }
        Purpose::Reply(gate) => order(verbs::answer(gate, true, Scope::Once, words)),
        Purpose::Export(target) => order(Order::Export(target, state.full_path(&words?))),
        Purpose::Branch(target, wish) => {
            target.run.iter().for_each(|run| _ = state.reviews.entry(run.key).and_modify(Review::clear_marks));
            order(Order::Branch { target, wish: BranchOptions { name: words?, ..wish }, push: choice == 1 })
        }
        Purpose::Retry(target) => {
            let review = target.run.as_ref().and_then(|run| state.reviews.get(&run.key));
            let message = review.map_or(words.clone(), |review| review.message(words));
            state.picked_run = None;
            order(Order::Retry(target, RetryOptions { message, is_fresh: choice == 1 }))
        }
        Purpose::Comment(run, file, hunk) => {
            state.reviews.entry(run).or_default().set_comment(&file, hunk, words);
            None
        }
    }
}
