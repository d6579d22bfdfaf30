//! Draws a gate's card, which shows the whole request, where it was made, the rule that holds it, and the keys that
//! answer.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::detail::draw_lower_box;
use super::{Canvas, key_and_label, key_hints, wrap};
use crate::console::actions::ConsoleAction;
use crate::console::state::ConsoleState;
use crate::console::state::modes::ConsoleMode;
use crate::domain::change::FileOp;
use crate::domain::gate::{Gate, GateKind, PermissionRequest};
use crate::domain::text;

const LABEL_WIDTH: usize = 5;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>, area: Rect, gate: &Gate) {
    let Canvas { state, theme, .. } = *canvas;
    let scroll = state.gate_card.as_ref().map_or(0, |card| card.scroll);
    let request_lines = wrapped_lines(state)
        .iter()
        .skip(scroll)
        .take(request_height(state))
        .map(|line| Line::styled(line, theme.heading));
    let facts = facts(state)
        .into_iter()
        .map(|(label, fact)| Line::from(vec![Span::styled(format!("{label:LABEL_WIDTH$}"), theme.faint), fact.into()]));
    let keys = match &state.gate_card {
        _ if matches!(state.mode, ConsoleMode::Typing(_)) => {
            key_hints([("Ctrl-]".to_owned(), "first, to answer")], theme)
        }
        Some(card) if !card.was_read_to_end => {
            let mut keys =
                vec![(state.ui_config.keymap.how_to_trigger(ConsoleAction::PageDown), "read the rest, to approve")];
            if let Some(deny) = key_and_label(state, ConsoleAction::Deny) {
                keys.push(deny);
            }
            key_hints(keys, theme)
        }
        Some(card) if card.answer_delay_left(state.instant()).is_none() => {
            key_hints(answers(state, gate.request.kind), theme)
        }
        _ => Line::default(),
    };
    let title = Span::styled(title(state, gate, scroll), theme.gate);
    draw_lower_box(canvas, area, title, theme.gate, request_lines.chain(facts).chain([keys]));
}

/// Returns the card's question, followed by the number of gates, the lines that are out of sight, and the time
/// left.
fn title(state: &ConsoleState, gate: &Gate, scroll: usize) -> String {
    let question = match (gate.request.kind, gate.request.file_op) {
        (GateKind::Command, _) => "Approve this command?",
        (GateKind::File, Some(FileOp::Write)) => "Let it write?",
        (GateKind::File, Some(FileOp::Delete)) => "Let it delete?",
        (GateKind::File, None) => "Accept this change?",
        (GateKind::Network, _) => "Let it connect?",
        (GateKind::Question, _) => "Question ·",
        (GateKind::Request, _) => "Grant this request?",
        (GateKind::Action, _) => "Run this action?",
        (GateKind::Lesson, _) => "Apply this patch?",
        (GateKind::Note, _) => "Keep this note?",
        (GateKind::Feature, _) => "Approve this round?",
        (GateKind::Proposal, _) => "Queue this task?",
    };
    let waiting = state.selected_task().map_or(1, |status| status.gates.len());
    let position = if waiting > 1 { format!(" 1 of {waiting} ·") } else { String::new() };
    let hidden = hidden_lines(state);
    let more =
        if hidden > scroll { format!(" {} below ·", text::count(hidden - scroll, "line")) } else { String::new() };
    let expiry =
        gate.expires_at.map(|at| format!(" Times out in {}", text::elapsed(state.now, at))).unwrap_or_default();
    format!(" {} ", format!("{question}{position}{more}{expiry}").trim_end_matches(" ·"))
}

/// Returns the key and label of each answer that a gate of this kind accepts. An approval of a host or a permission
/// lasts for at least the whole run, and a question is answered with text.
fn answers(state: &ConsoleState, kind: GateKind) -> impl Iterator<Item = (String, &'static str)> {
    ConsoleAction::ANSWERS.into_iter().filter_map(move |action| {
        let (key, default_label) = key_and_label(state, action)?;
        let label = match (kind, action) {
            (GateKind::Proposal, ConsoleAction::ApproveOnce) => "queue it",
            (GateKind::Proposal, ConsoleAction::ApproveForRun) => "queue all",
            (GateKind::Lesson | GateKind::Note | GateKind::Feature, ConsoleAction::ApproveOnce) => "accept",
            (
                GateKind::Lesson | GateKind::Note | GateKind::Feature,
                ConsoleAction::ApproveForRun | ConsoleAction::ApproveAlways,
            ) => {
                return None;
            }
            (GateKind::Question, ConsoleAction::ApproveOnce) => "answer",
            (GateKind::Question, ConsoleAction::Deny) => "decline",
            (GateKind::Network | GateKind::Request, ConsoleAction::ApproveOnce) => "this run",
            (GateKind::Question, _)
            | (GateKind::Proposal, ConsoleAction::ApproveAlways)
            | (GateKind::Network | GateKind::Request, ConsoleAction::ApproveForRun) => return None,
            _ => default_label,
        };
        Some((key, label))
    })
}

/// Returns whether at least one line of the request fits on screen. Otherwise the gate cannot be answered.
pub fn has_room(state: &ConsoleState) -> bool {
    state.panes().body.height >= 2 && state.panes().text_width() >= 4
}

/// Returns the card's height, including its top border and its line of keys.
pub fn height(state: &ConsoleState) -> usize {
    request_height(state) + facts(state).len() + 2
}

/// Returns how many lines of the request are shown.
pub fn request_height(state: &ConsoleState) -> usize {
    wrapped_lines(state).len().min(usize::from(state.panes().body.height).saturating_sub(facts(state).len() + 2).max(1))
}

/// Returns how many lines of the request do not fit.
pub fn hidden_lines(state: &ConsoleState) -> usize {
    wrapped_lines(state).len() - request_height(state)
}

/// Returns the wrapped lines of the request.
fn wrapped_lines(state: &ConsoleState) -> &[String] {
    if state.gate().is_some() { &state.wrapped_request.lines } else { &[] }
}

/// Returns the lines below the request, each with its label: the directory, the rule, the calling programs and any
/// notes.
fn facts(state: &ConsoleState) -> Vec<(&'static str, String)> {
    let Some(gate) = state.gate() else { return Vec::new() };
    let request = &gate.request;
    let mut facts = Vec::new();
    if let Some(cwd) = &request.cwd {
        facts.push(("in", state.short_path(cwd)));
    }
    match request.kind {
        GateKind::Question | GateKind::Request => {}
        GateKind::Lesson => facts.push(("kind", request.rule.clone())),
        GateKind::Note | GateKind::Feature => facts.push(("note", request.rule.clone())),
        _ => facts.push(("rule", request.rule.clone())),
    }
    let mut programs = request.from.clone();
    if let Some(program) = &request.program {
        programs.push(state.short_path(program));
    }
    let chain = programs.join(" › ");
    if !chain.is_empty() && request.kind != GateKind::Action {
        facts.push(("from", chain));
    }
    match request.kind {
        GateKind::Action => facts.push(("note", "It runs on your machine, as you.".into())),
        GateKind::Request if matches!(PermissionRequest::parse(&request.covers), Some(PermissionRequest::Port(_))) => {
            facts.push(("note", "This lets it reach that port on your own machine.".into()));
        }
        GateKind::Network if request.is_about_private_address() => {
            facts.push((
                "note",
                "This address is on your own network or machine. The answer holds for this port only.".into(),
            ));
        }
        GateKind::Network => facts.push(("note", "The answer holds for every port of this host.".into())),
        _ => {}
    }
    if gate.asker_gone {
        facts.push(("note", "The process that asked has ended. Approval allows the next identical attempt.".into()));
    }

    let width = state.panes().text_width().saturating_sub(LABEL_WIDTH).max(1);
    let mut lines = Vec::new();
    for (label, fact) in facts {
        // A long path or chain keeps its end, which is the most informative part.
        let mut wrapped = wrap::words(&text::escape_invisible(&fact), width);
        if wrapped.len() > 2 {
            wrapped.splice(..wrapped.len() - 2, ["…".to_owned()]);
        }
        lines.extend(wrapped.into_iter().enumerate().map(|(index, line)| (if index == 0 { label } else { "" }, line)));
    }
    lines
}
