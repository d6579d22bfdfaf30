//! What a key does. Each mode takes the keys for itself, so none meant for it can reach a card.

use std::time::Instant;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tui_input::backend::crossterm::EventHandler;
use tui_input::{Input, InputRequest};

use super::actions::Action;
use super::board::Group;
use super::card::REPEAT_GAP;
use super::details::Mark;
use super::orders::Order;
use super::state::{Effect, Mode, Question, State, Tab};
use super::view;
use crate::domain::account::Tone;
use crate::domain::gate::{Answer, Answerer, GateId, GateKind, Scope};
use crate::domain::run::Verdict;
use crate::domain::{outcome, text};
use crate::ops::apply::needs_force;
use crate::ops::retry::Wish;
use crate::ops::target::Target;
use crate::terminal::keys;

const KILL_WORD: &str = "kill";

pub fn input(state: &mut State, event: Event, now: Instant) -> Vec<Effect> {
    match event {
        Event::Key(key) if key.kind != KeyEventKind::Release => press(state, key, now),
        Event::Paste(pasted) => paste(state, &pasted),
        _ => None,
    }
    .into_iter()
    .collect()
}

fn paste(state: &mut State, pasted: &str) -> Option<Effect> {
    if let Mode::Reason { text, .. } | Mode::Reply { text, .. } | Mode::Retry { text, .. } = &mut state.mode {
        let characters =
            pasted.chars().take(2000).map(|character| if text::is_deceptive(character) { ' ' } else { character });
        characters.for_each(|character| _ = text.handle(InputRequest::InsertChar(character)));
    }
    typed(state, |modes| keys::paste(pasted, modes))
}

fn typed(state: &mut State, encode: impl FnOnce(crate::ipc::screen::InputModes) -> Vec<u8>) -> Option<Effect> {
    let Mode::Typing(run) = state.mode else { return None };
    state.run().filter(|current| current.key == run)?;
    state.scroll = 0;
    Some(Effect::Type(encode(state.shown_frame().map(|frame| frame.modes).unwrap_or_default())))
}

fn press(state: &mut State, key: KeyEvent, now: Instant) -> Option<Effect> {
    state.notice = None;
    let action = Action::for_key(key);
    let is_answer = action.is_some_and(|action| Action::ANSWERS.contains(&action));
    let repeats = std::mem::replace(&mut state.last_answer_key, is_answer.then_some((key.code, now)))
        .is_some_and(|(code, last)| code == key.code && now.saturating_duration_since(last) < REPEAT_GAP);
    let control = key.modifiers.contains(KeyModifiers::CONTROL);
    let cancels = key.code == KeyCode::Esc || (control && key.code == KeyCode::Char('c'));

    match std::mem::take(&mut state.mode) {
        // Without the kitty protocol Ctrl-] arrives as Ctrl-5.
        Mode::Typing(_) if control && matches!(key.code, KeyCode::Char(']' | '5')) => None,
        typing @ Mode::Typing(_) => {
            state.mode = typing;
            typed(state, |modes| keys::encode(key, modes))
        }
        Mode::KillSwitch(_) if cancels => Some(Effect::Freeze(false)),
        Mode::KillSwitch(mut word) => {
            // `K` may have been held, or pressed again in a hurry.
            if !(word.value().is_empty() && key.code == KeyCode::Char('K')) {
                word.handle_event(&Event::Key(key));
            }
            if word.value().to_lowercase().ends_with(KILL_WORD) {
                return Some(Effect::KillAll);
            }
            state.mode = Mode::KillSwitch(word);
            None
        }
        Mode::Reason { .. } | Mode::Reply { .. } | Mode::Retry { .. } if cancels => None,
        Mode::Retry { target, text, is_fresh } if key.code == KeyCode::Enter => {
            let message = Some(text.value().trim().to_owned()).filter(|message| !message.is_empty());
            order(Order::Retry(*target, Wish { message, is_fresh }))
        }
        Mode::Retry { target, mut text, is_fresh } => {
            text.handle_event(&Event::Key(key));
            state.mode = Mode::Retry { target, text, is_fresh: is_fresh != (key.code == KeyCode::Tab) };
            None
        }
        Mode::Reply { gate, text, .. } if key.code == KeyCode::Enter && !text.value().trim().is_empty() => {
            order(answer(gate, true, Scope::Once, Some(text.value().trim().to_owned())))
        }
        Mode::Reply { gate, question, mut text } => {
            text.handle_event(&Event::Key(key));
            state.mode = Mode::Reply { gate, question, text };
            None
        }
        Mode::Reason { gate, text, always, .. } if key.code == KeyCode::Enter => {
            let reason = Some(text.value().trim().to_owned()).filter(|reason| !reason.is_empty());
            order(answer(gate, false, if always { Scope::Always } else { Scope::Once }, reason))
        }
        Mode::Reason { gate, subject, mut text, always } => {
            text.handle_event(&Event::Key(key));
            state.mode = Mode::Reason { gate, subject, text, always: always != (key.code == KeyCode::Tab) };
            None
        }
        Mode::Resolve(act) if matches!(key.code, KeyCode::Char('H' | 'D')) => {
            order(Order::Resolve(act.id, key.code == KeyCode::Char('H')))
        }
        Mode::Confirm(_) | Mode::Resolve(_) | Mode::Help if action == Some(Action::KillSwitch) => {
            act(state, Action::KillSwitch)
        }
        Mode::Confirm(question) if key.code == KeyCode::Char(question.key) && !control => order(question.order),
        Mode::Confirm(_) | Mode::Resolve(_) if cancels || matches!(key.code, KeyCode::Char('n' | 'q')) => None,
        confirm @ (Mode::Confirm(_) | Mode::Resolve(_)) => {
            state.mode = confirm;
            None
        }
        Mode::Help => None,
        Mode::Browsing => {
            let action = action?;
            if let Some(why) = action.hindrance(state) {
                state.notice = Some((Tone::Doubt, why));
                return None;
            }
            if is_answer && (repeats || state.card.as_ref()?.time_to_arming(now).is_some()) {
                state.notice = Some((
                    Tone::Doubt,
                    "too soon to count as an answer: read the card, then press the key again".into(),
                ));
                return None;
            }
            if is_answer { answer_card(state, action) } else { act(state, action) }
        }
    }
}

fn act(state: &mut State, action: Action) -> Option<Effect> {
    let page = view::page_height(state).saturating_sub(1).max(1) as isize;
    match action {
        Action::Down | Action::Up if state.is_open => scroll(state, if action == Action::Down { 1 } else { -1 }),
        Action::Down | Action::Up => {
            let place = state.board.tasks.iter().position(|status| Some(status.task.key) == state.selected)?;
            let next =
                state.board.tasks.get(place.checked_add_signed(if action == Action::Down { 1 } else { -1 })?)?;
            state.select(next.task.key);
        }
        Action::NextGroup | Action::PreviousGroup => {
            let (here, tasks) = (Group::of(state.status()?), &state.board.tasks);
            let mut groups = tasks.iter().map(Group::of);
            let group =
                if action == Action::NextGroup { groups.find(|it| *it > here) } else { groups.rfind(|it| *it < here) };
            state.select(tasks.iter().find(|status| Some(Group::of(status)) == group)?.task.key);
        }
        Action::NextTab | Action::PreviousTab => {
            let step = if action == Action::NextTab { 1 } else { Tab::ALL.len() - 1 };
            state.show_tab(Tab::ALL[(state.tab as usize + step) % Tab::ALL.len()]);
        }
        Action::Open | Action::Back => state.is_open = action == Action::Open,
        Action::PageDown => scroll(state, page),
        Action::PageUp => scroll(state, -page),
        Action::Top => scroll(state, -isize::MAX),
        Action::Bottom => scroll(state, isize::MAX),
        Action::NextFile | Action::PreviousFile => {
            let mut starts =
                state.shown_diff()?.iter().enumerate().filter(|(_, (mark, _))| *mark == Mark::File).map(|(at, _)| at);
            let start = if action == Action::NextFile {
                starts.find(|at| *at > state.scroll)
            } else {
                starts.rfind(|at| *at < state.scroll)
            };
            state.scroll = start?;
        }
        Action::NextNeed => {
            let next = state.next_need()?;
            let is_files = next.runs.last().is_some_and(|run| run.ending.is_some());
            state.select(next.task.key);
            state.show_tab(if is_files { Tab::Diff } else { Tab::Terminal });
        }
        Action::Type => {
            state.mode = Mode::Typing(state.run()?.key);
            state.show_tab(Tab::Terminal);
            state.is_open |= state.panes().body.is_empty();
        }
        Action::Apply | Action::Discard | Action::Undo | Action::Kill => {
            state.mode = Mode::Confirm(Box::new(question(state, action)?))
        }
        Action::Retry => {
            state.mode = Mode::Retry { target: Box::new(target(state)?), text: Input::default(), is_fresh: false }
        }
        Action::Resolve => {
            let act = outcome::unknown_acts(&state.status()?.runs).next()?.clone();
            state.mode = Mode::Resolve(Box::new(act));
        }
        Action::Pause => return order(Order::SetPaused(target(state)?, !state.status()?.paused)),
        Action::KillSwitch => {
            state.mode = Mode::KillSwitch(Input::default());
            return Some(Effect::Freeze(true));
        }
        Action::ResumeAll => return order(Order::ResumeAll),
        Action::Help => state.mode = Mode::Help,
        Action::Suspend => return Some(Effect::Suspend),
        Action::Quit => return Some(Effect::Quit),
        Action::ApproveOnce | Action::ApproveForRun | Action::ApproveAlways | Action::Deny | Action::DenyWithReason => {
        }
    }
    None
}

/// A card that is too long for the screen scrolls before the tab behind it does.
fn scroll(state: &mut State, down: isize) {
    let (hidden, step) = (view::hidden_card_lines(state), view::card_command_height(state) as isize);
    match &mut state.card {
        Some(card) if hidden > 0 => card.scroll = card.scroll.saturating_add_signed(down.clamp(-step, step)),
        _ => state.scroll = state.scroll.saturating_add_signed(if state.tab == Tab::Terminal { -down } else { down }),
    }
}

/// Answers the gate whose card was drawn, whatever has opened since.
fn answer_card(state: &mut State, action: Action) -> Option<Effect> {
    let (status, id) = (state.status()?, state.card.as_ref()?.gate);
    let request = &status.gates.iter().find(|gate| gate.id == id)?.request;
    state.mode = match action {
        _ if request.kind == GateKind::Question && action != Action::Deny => {
            Mode::Reply { gate: id, question: request.subject.clone(), text: Input::default() }
        }
        Action::ApproveAlways if request.kind == GateKind::Proposal => return None,
        Action::ApproveForRun if request.kind == GateKind::Proposal => Mode::Confirm(Box::new(Question {
            title: "Queue all?",
            text: format!(
                "This queues {}.",
                status
                    .gates
                    .iter()
                    .filter(|gate| gate.request.kind == GateKind::Proposal)
                    .map(|gate| text::shorten(&gate.request.subject, 60))
                    .take(12)
                    .collect::<Vec<_>>()
                    .join("; ")
            ),
            key: 'y',
            verb: "queue them",
            order: answer(id, true, Scope::Run, None),
        })),
        Action::ApproveOnce => return order(answer(id, true, Scope::Once, None)),
        Action::ApproveForRun => return order(answer(id, true, Scope::Run, None)),
        Action::ApproveAlways => Mode::Confirm(Box::new(Question {
            title: "Approve always?",
            text: format!(
                "This saves a rule in your answers.toml:\n\nallow {}, for the role {} in {}",
                request.scope_in_words(),
                status.task.role.name,
                state.short_path(&status.task.project.to_string_lossy())
            ),
            key: 'y',
            verb: "save it",
            order: answer(id, true, Scope::Always, None),
        })),
        Action::DenyWithReason => {
            Mode::Reason { gate: id, subject: request.subject.clone(), text: Input::default(), always: false }
        }
        _ => return order(answer(id, false, Scope::Once, None)),
    };
    None
}

fn question(state: &State, action: Action) -> Option<Question> {
    let target = target(state)?;
    let (name, project) = (target.name(), state.short_path(&target.task.project.to_string_lossy()));
    let ask = |title, text, key, verb, order| Some(Question { title, text, key, verb, order });
    if action == Action::Kill {
        let text = match target.run.as_ref().filter(|_| target.is_exact) {
            Some(_) => {
                format!("This ends every process of {name}. Its evidence, and what it has changed so far, are kept.")
            }
            None => format!("{} is taken out of the queue.", target.task.id),
        };
        return ask("Kill?", text, 'y', "kill", Order::Kill(target));
    }
    let run = target.run.as_ref()?;
    let change = format!("{name} ({}, {})", text::count(run.size.files, "file"), run.size);
    let unchecked =
        if run.verdict == Some(Verdict::Unchecked) { "\n\nIt is unchecked: nothing says that it works." } else { "" };
    let flags: String = run
        .flags
        .iter()
        .take(3)
        .map(|flag| format!("\n\nFlagged: {}.", text::shorten(&flag.to_string(), 110)))
        .collect();
    match (action, needs_force(&target.task, run)) {
        (Action::Undo, _) => ask(
            "Undo?",
            format!("This takes {name} back out of {project}. Your later edits stay, or it refuses."),
            'y',
            "undo",
            Order::Undo(target),
        ),
        (Action::Discard, _) => ask(
            "Discard?",
            format!("{change} can then be read, but not applied."),
            'y',
            "discard",
            Order::Discard(target),
        ),
        (_, None) => ask(
            "Apply?",
            format!("This writes {change} to {project}.{unchecked}{flags}"),
            'y',
            "apply",
            Order::Apply { target, force: false },
        ),
        (_, Some(why)) => {
            let text = format!(
                "{change} is not ready: {}.\n\nForce writes it to {project} anyway, and is recorded.",
                text::shorten(&why, 300)
            );
            ask("Apply by force?", text, 'F', "force", Order::Apply { target, force: true })
        }
    }
}

/// The run on screen and no later one. A queued task is meant as a whole.
fn target(state: &State) -> Option<Target> {
    let status = state.status()?;
    let is_exact = status.task.state != crate::domain::task::TaskState::Queued;
    Some(Target { task: status.task.clone(), run: status.runs.last().cloned(), is_exact })
}

fn answer(gate: GateId, approved: bool, scope: Scope, reason: Option<String>) -> Order {
    Order::Answer(gate, Answer { approved, scope, reason, by: Answerer::Console })
}

fn order(order: Order) -> Option<Effect> {
    Some(Effect::Order(Box::new(order)))
}
