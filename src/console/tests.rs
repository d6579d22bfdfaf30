//! State, update and view together, with plain values in place of a store and a terminal.

use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, KeyEvent};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::board::Board;
use super::board::Capacity;
use super::details::Mark;
use super::orders::Order;
use super::state::{Effect, Message, State};
use super::theme::Theme;
use super::{update, view};
use crate::domain::alarm::AlarmKind;
use crate::domain::gate::{Gate, GateId, GateKind, Request};
use crate::domain::role::Role;
use crate::domain::run::{Ending, Phase, Run, Stage, Statement, Verdict};
use crate::domain::task::{ApplyMode, Contract, Launch, Reporting, Task, TaskState};
use crate::ipc::screen::Size;
use crate::ops::status::Status;
use crate::policy::admission::Admission;
use crate::policy::guards::alarm;
use crate::terminal::emulator::Emulator;

const AWKWARD: &str = "日本語 e\u{301} \x1b[2J\u{202e} 👩‍💻 a-word-that-is-much-longer-than-a-narrow-pane\n\t";

fn status(key: i64, state: TaskState, run: Option<Run>, gates: &[GateId]) -> Status {
    let contract = Contract {
        goal: Some(AWKWARD.into()),
        stop_when: None,
        inputs: Vec::new(),
        audience: None,
        command: Some(Launch::Shell("true".into())),
        agent: Some("claude".into()),
        interactive: false,
        provider: None,
        model: None,
        role: "coder".into(),
        report: Reporting::ExitCode,
        priority: 0,
        after: vec![],
        claims: vec![],
        every: None,
        reviewers: vec![],
        actions: vec![],
        setup: None,
        attempts: 1,
        apply: ApplyMode::Ask,
        budget: Default::default(),
        deliver: Vec::new(),
        checks: Vec::new(),
    };
    let (id, project, now) = (format!("task-{key}"), AWKWARD.into(), jiff::Timestamp::UNIX_EPOCH);
    let task = Task {
        key,
        id,
        project,
        state,
        added_at: now,
        contract,
        role: Role::default(),
        submitter: Default::default(),
        engine: Default::default(),
        retry: None,
        ticket: Default::default(),
    };
    let gate = |id: &GateId| {
        let (subject, rule, covers) = (AWKWARD.repeat(*id as usize), AWKWARD.into(), AWKWARD.into());
        let request = Request {
            cwd: Some(AWKWARD.into()),
            why: Some(AWKWARD.into()),
            ..Request::new(GateKind::Command, subject, rule, covers)
        };
        Gate {
            id: *id,
            run: key,
            request,
            opened_at: now,
            expires_at: Some(now),
            asker_gone: true,
            answer: None,
            answered_at: None,
        }
    };
    let runs = run.into_iter().map(|run| Run { key, ..run }).collect();
    Status {
        needs_developer: false,
        task,
        runs,
        gates: gates.iter().map(gate).collect(),
        paused: false,
        waiting_for: None,
    }
}

fn working(key: i64, gates: &[GateId]) -> Status {
    status(key, TaskState::Running, Some(Run { phase: Phase::Working, ..Run::default() }), gates)
}

fn show(state: &mut State, tasks: Vec<Status>) {
    let capacity = Some(Capacity { admission: Admission::Open, slots: 4, running: 1 });
    let alarms = vec![alarm(AlarmKind::Disk, "", None, None, "日本 \x1b[2J and more".repeat(20))];
    state.receive(Message::Board(Board { tasks, capacity, shut_down: false, alarms }));
}

fn answered(state: &mut State, key: char, now: Instant) -> Option<GateId> {
    match update::input(state, Event::Key(KeyEvent::from(KeyCode::Char(key))), now).pop()? {
        Effect::Order(order) => match *order {
            Order::Answer(gate, _) => Some(gate),
            _ => None,
        },
        _ => None,
    }
}

#[test]
fn a_card_takes_no_answer_until_it_has_been_on_screen_for_a_while() {
    let (mut state, start) = (State::default(), Instant::now());
    let (area, at) = (ratatui::layout::Rect::new(0, 0, 80, 24), |millis| start + Duration::from_millis(millis));
    show(&mut state, vec![working(1, &[1])]);
    state.settle(area, at(0));
    assert_eq!(answered(&mut state, 'y', at(299)), None);
    assert_eq!(answered(&mut state, 'y', at(2000)), Some(1));

    // Another console answers, and the next gate takes the card's place just as a key is pressed.
    show(&mut state, vec![working(1, &[2])]);
    assert_eq!(answered(&mut state, 'y', at(4000)), None);
    state.settle(area, at(5000));
    assert_eq!(answered(&mut state, 'n', at(5100)), None);
    assert_eq!(answered(&mut state, 'n', at(7000)), Some(2));
}

#[test]
fn a_new_gate_does_not_move_the_selection() {
    let (mut state, now) = (State::default(), Instant::now());
    show(&mut state, vec![working(1, &[]), working(2, &[])]);
    show(&mut state, vec![working(2, &[1]), working(1, &[])]);
    state.settle(ratatui::layout::Rect::new(0, 0, 80, 24), now);
    assert_eq!((state.selected, answered(&mut state, 'y', now + Duration::from_secs(1))), (Some(1), None));
}

#[test]
fn no_keys_and_no_size_put_a_control_character_on_screen_or_panic() {
    let named = [
        KeyCode::Tab,
        KeyCode::Enter,
        KeyCode::Esc,
        KeyCode::Esc,
        KeyCode::PageDown,
        KeyCode::PageUp,
        KeyCode::Home,
        KeyCode::End,
    ];
    let keys: Vec<KeyCode> = "jjkgytAnNadpxKR?i[]日".chars().map(KeyCode::Char).chain(named).collect();
    let size = prop_oneof![(0..12_u16, 0..8_u16), (0..100_u16, 0..30_u16)];
    let steps = prop::collection::vec((prop::sample::select(keys), size), 1..20);
    let theme = Theme::load(false).unwrap();
    let statement = Statement { ending: Ending::Done, summary: Some(AWKWARD.into()), reason: None, next: None };
    let (statement, reason, stage, verdict) =
        (Some(statement), Some(AWKWARD.repeat(9)), Some(Stage::Candidate), Some(Verdict::Rejected));
    let rejected = Run { phase: Phase::Finished, statement, reason, stage, verdict, ..Run::default() };
    let mut emulator = Emulator::new(Size::UNWATCHED);
    emulator.feed(AWKWARD.repeat(40).as_bytes());

    let config =
        ProptestConfig { cases: 48, failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..Default::default() };
    let outcome = TestRunner::new(config).run(&steps, |steps| {
        let (mut state, mut now) = (State::default(), Instant::now());
        show(
            &mut state,
            vec![
                working(1, &[20, 1]),
                status(2, TaskState::Failed, Some(rejected.clone()), &[]),
                status(3, TaskState::Queued, None, &[]),
            ],
        );
        state.receive(Message::Frame(1, emulator.frame(0)));
        state.receive(Message::Diff(2, vec![(Mark::File, "日本語".into()); 50]));
        for (key, (columns, rows)) in steps {
            let mut terminal = Terminal::new(TestBackend::new(columns, rows)).unwrap();
            let drawn = terminal.draw(|frame| {
                state.settle(frame.area(), now);
                view::draw(frame, &state, &theme);
            });
            prop_assert!(
                !drawn
                    .unwrap()
                    .buffer
                    .content
                    .iter()
                    .any(|cell| cell.symbol().contains(crate::domain::text::is_deceptive))
            );
            now += Duration::from_secs(1);
            update::input(&mut state, Event::Key(key.into()), now);
        }
        Ok(())
    });
    outcome.unwrap();
}
