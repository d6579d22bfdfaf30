//! A gate's card: the whole of what is held, where, by which rule, and the keys that answer.

use std::time::Instant;

use jiff::Timestamp;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::detail::lower_box;
use super::{hint, hints};
use crate::console::actions::Action;
use crate::console::card::without_padding;
use crate::console::state::{Mode, State};
use crate::console::theme::Theme;
use crate::console::wrap;
use crate::domain::change::Touch;
use crate::domain::gate::{Gate, GateKind, Wish};
use crate::domain::text;

const LABEL_WIDTH: usize = 5;

pub fn draw(frame: &mut Frame<'_>, area: Rect, state: &State, gate: &Gate, theme: &Theme) {
    let (room, hidden) = (command_height(state), hidden_lines(state));
    let scroll = state.card.as_ref().map_or(0, |card| card.scroll);
    let command = command(state).into_iter().skip(scroll).take(room).map(|line| Line::styled(line, theme.heading));
    let facts = facts(state)
        .into_iter()
        .map(|(label, fact)| Line::from(vec![Span::styled(format!("{label:LABEL_WIDTH$}"), theme.faint), fact.into()]));
    let keys = match &state.card {
        _ if matches!(state.mode, Mode::Typing(_)) => hints([("Ctrl-]".to_owned(), "first, to answer")], theme),
        Some(card) if !card.was_read_to_end => {
            hints([("PgDn".to_owned(), "read the rest, to approve")].into_iter().chain(hint(Action::Deny)), theme)
        }
        Some(card) if card.time_to_arming(Instant::now()).is_none() => hints(answers(gate.request.kind), theme),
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
        (GateKind::Proposal, _) => "Queue this task?",
    };
    let waiting = state.status().map_or(1, |status| status.gates.len());
    let place = if waiting > 1 { format!(" 1 of {waiting} ·") } else { String::new() };
    let more =
        if hidden > scroll { format!(" {} below ·", text::count(hidden - scroll, "line")) } else { String::new() };
    let expiry =
        gate.expires_at.map(|at| format!(" denied in {}", text::elapsed(Timestamp::now(), at))).unwrap_or_default();
    let title = format!(" {} ", format!("{question}{place}{more}{expiry}").trim_end_matches(" ·"));
    lower_box(frame, area, Span::styled(title, theme.gate), theme.gate, command.chain(facts).chain([keys]));
}

/// A host or a request is always settled for the whole run, and a question takes words.
fn answers(kind: GateKind) -> impl Iterator<Item = (String, &'static str)> {
    Action::ANSWERS.into_iter().filter_map(move |action| match (kind, action) {
        (GateKind::Proposal, Action::ApproveOnce) => hint(action).map(|(key, _)| (key, "queue it")),
        (GateKind::Proposal, Action::ApproveForRun) => hint(action).map(|(key, _)| (key, "queue all")),
        (GateKind::Proposal, Action::ApproveAlways) => None,
        (GateKind::Question, Action::ApproveOnce) => hint(action).map(|(key, _)| (key, "answer")),
        (GateKind::Question, Action::Deny) => hint(action).map(|(key, _)| (key, "decline")),
        (GateKind::Question, _) | (GateKind::Network | GateKind::Request, Action::ApproveForRun) => None,
        (GateKind::Network | GateKind::Request, Action::ApproveOnce) => hint(action).map(|(key, _)| (key, "this run")),
        _ => hint(action),
    })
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

/// An agent's own words can be long too, so they scroll with what it asks for.
fn command(state: &State) -> Vec<String> {
    let (Some(Gate { request, .. }), width) = (state.gate(), state.panes().text_width()) else { return Vec::new() };
    let subject = if request.kind == GateKind::Question { wrap::words } else { wrap::exactly };
    let why = request.why.iter().flat_map(|why| wrap::words(&format!("“{}”", without_padding(why)), width));
    let document = request.document.iter().flat_map(|document| document.lines()).filter(|line| !line.trim().is_empty());
    let document = document
        .flat_map(|line| wrap::exactly(&without_padding(line), width.saturating_sub(2).max(1)))
        .map(|line| format!("│ {line}"));
    let script =
        request.program.iter().filter(|_| request.kind == GateKind::Action).flat_map(|script| script.trim().lines());
    let script = script
        .flat_map(|line| wrap::exactly(&without_padding(line), width.saturating_sub(2).max(1)).into_iter().enumerate());
    let script = script.map(|(part, line)| format!("{} {line}", if part == 0 { '$' } else { ' ' }));
    subject(&without_padding(&request.subject), width).into_iter().chain(script).chain(why).chain(document).collect()
}

fn facts(state: &State) -> Vec<(&'static str, String)> {
    let Some(gate) = state.gate() else { return Vec::new() };
    let (request, width) = (&gate.request, state.panes().text_width().saturating_sub(LABEL_WIDTH).max(1));
    let chain: Vec<_> =
        request.from.iter().cloned().chain(request.program.iter().map(|program| state.short_path(program))).collect();
    let is_port = request.kind == GateKind::Request && matches!(Wish::parse(&request.covers), Some(Wish::Port(_)));
    let facts = [
        ("in", request.cwd.as_ref().map(|cwd| state.short_path(cwd))),
        (
            "rule",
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
