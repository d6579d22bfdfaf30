//! A gate's card: the whole of what is held, where, by which rule, and the keys that answer.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::detail::lower_box;
use super::{Canvas, hint, hints, wrap};
use crate::console::actions::Action;
use crate::console::modes::Mode;
use crate::console::state::State;
use crate::domain::change::Touch;
use crate::domain::gate::{Gate, GateKind, PermissionRequest};
use crate::domain::text;

const LABEL_WIDTH: usize = 5;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>, area: Rect, gate: &Gate) {
    let (state, theme) = (canvas.state, canvas.theme);
    let (room, hidden, scroll) =
        (command_height(state), hidden_lines(state), state.card.as_ref().map_or(0, |card| card.scroll));
    let command = command(state).iter().skip(scroll).take(room).map(|line| Line::styled(line, theme.heading));
    let facts = facts(state)
        .into_iter()
        .map(|(label, fact)| Line::from(vec![Span::styled(format!("{label:LABEL_WIDTH$}"), theme.faint), fact.into()]));
    let keys = match &state.card {
        _ if matches!(state.mode, Mode::Typing(_)) => hints([("Ctrl-]".to_owned(), "first, to answer")], theme),
        Some(card) if !card.was_read_to_end => hints(
            [(state.look.keymap.name(Action::PageDown), "read the rest, to approve")]
                .into_iter()
                .chain(hint(state, Action::Deny)),
            theme,
        ),
        Some(card) if card.time_to_arming(state.instant()).is_none() => hints(answers(state, gate.request.kind), theme),
        _ => Line::default(),
    };
    let question = match (gate.request.kind, gate.request.touch) {
        (GateKind::Command, _) => "Approve?",
        (GateKind::File, Some(Touch::Write)) => "Let it write?",
        (GateKind::File, Some(Touch::Delete)) => "Let it delete?",
        (GateKind::File, None) => "Accept this change?",
        (GateKind::Network, _) => "Let it connect?",
        (GateKind::Question, _) => "Question ·",
        (GateKind::Request, _) => "Grant this request?",
        (GateKind::Action, _) => "Run this action?",
        (GateKind::Lesson, _) => "Make this patch?",
        (GateKind::Note, _) => "Keep this note?",
        (GateKind::Feature, _) => "Sign this off?",
        (GateKind::Proposal, _) => "Queue this task?",
    };
    let waiting = state.status().map_or(1, |status| status.gates.len());
    let place = if waiting > 1 { format!(" 1 of {waiting} ·") } else { String::new() };
    let more =
        if hidden > scroll { format!(" {} below ·", text::count(hidden - scroll, "line")) } else { String::new() };
    let expiry = gate.expires_at.map(|at| format!(" denied in {}", text::elapsed(state.now, at))).unwrap_or_default();
    let title = format!(" {} ", format!("{question}{place}{more}{expiry}").trim_end_matches(" ·"));
    lower_box(canvas, area, Span::styled(title, theme.gate), theme.gate, command.chain(facts).chain([keys]));
}

/// A host or a request is always settled for the whole run, and a question takes words.
fn answers(state: &State, kind: GateKind) -> impl Iterator<Item = (String, &'static str)> {
    Action::ANSWERS.into_iter().filter_map(move |action| {
        let (key, usual) = hint(state, action)?;
        let label = match (kind, action) {
            (GateKind::Proposal, Action::ApproveOnce) => "queue it",
            (GateKind::Proposal, Action::ApproveForRun) => "queue all",
            (GateKind::Lesson | GateKind::Note | GateKind::Feature, Action::ApproveOnce) => "accept",
            (GateKind::Lesson | GateKind::Note | GateKind::Feature, Action::ApproveForRun | Action::ApproveAlways) => {
                return None;
            }
            (GateKind::Question, Action::ApproveOnce) => "answer",
            (GateKind::Question, Action::Deny) => "decline",
            (GateKind::Network | GateKind::Request, Action::ApproveOnce) => "this run",
            (GateKind::Question, _)
            | (GateKind::Proposal, Action::ApproveAlways)
            | (GateKind::Network | GateKind::Request, Action::ApproveForRun) => return None,
            _ => usual,
        };
        Some((key, label))
    })
}

/// A card of which no line of the command shows cannot be answered.
pub fn has_room(state: &State) -> bool {
    state.panes().body.height >= 2 && state.panes().text_width() >= 4
}

/// With its top border.
pub fn height(state: &State) -> usize {
    command_height(state) + facts(state).len() + 2
}

pub fn command_height(state: &State) -> usize {
    command(state).len().min(usize::from(state.panes().body.height).saturating_sub(facts(state).len() + 2).max(1))
}

pub fn hidden_lines(state: &State) -> usize {
    command(state).len() - command_height(state)
}

fn command(state: &State) -> &[String] {
    if state.gate().is_some() { &state.gate_lines.1 } else { &[] }
}

fn facts(state: &State) -> Vec<(&'static str, String)> {
    let Some(gate) = state.gate() else { return Vec::new() };
    let (request, width) = (&gate.request, state.panes().text_width().saturating_sub(LABEL_WIDTH).max(1));
    let chain: Vec<_> =
        request.from.iter().cloned().chain(request.program.iter().map(|program| state.short_path(program))).collect();
    let is_port = request.kind == GateKind::Request
        && matches!(PermissionRequest::parse(&request.covers), Some(PermissionRequest::Port(_)));
    let facts = [
        ("in", request.cwd.as_ref().map(|cwd| state.short_path(cwd))),
        (
            match request.kind {
                GateKind::Lesson => "kind",
                GateKind::Note | GateKind::Feature => "note",
                _ => "rule",
            },
            Some(request.rule.clone()).filter(|_| !matches!(request.kind, GateKind::Question | GateKind::Request)),
        ),
        ("from", Some(chain.join(" › ")).filter(|chain| !chain.is_empty() && request.kind != GateKind::Action)),
        ("note", (request.kind == GateKind::Action).then(|| "It runs on your machine, as you.".into())),
        ("note", is_port.then(|| "This lets it reach that port on your own machine.".into())),
        ("note", (request.kind == GateKind::Network).then(|| "The answer holds for every port of this host.".into())),
        ("note", gate.asker_gone.then(|| "What asked has ended. Approval admits the next identical try.".into())),
    ];
    let mut lines = Vec::new();
    for (label, fact) in facts.into_iter().filter_map(|(label, fact)| Some((label, fact?))) {
        // Of a long path or chain, the end says the most.
        let mut wrapped = wrap::words(&text::visible(&fact), width);
        if wrapped.len() > 2 {
            wrapped.splice(..wrapped.len() - 2, ["…".to_owned()]);
        }
        lines.extend(wrapped.into_iter().enumerate().map(|(index, line)| (if index == 0 { label } else { "" }, line)));
    }
    lines
}
