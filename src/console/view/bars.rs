//! The first line and the last.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{hint, hints};
use crate::console::actions::Action;
use crate::console::state::{Mode, State, Tab};
use crate::console::theme::Theme;
use crate::console::wrap;
use crate::domain::run::Phase;
use crate::domain::task::TaskState;
use crate::policy::admission::Admission;

pub fn header(frame: &mut Frame<'_>, area: Rect, state: &State, theme: &Theme) {
    let board = &state.board;
    let banner = match board.capacity.map(|capacity| capacity.admission) {
        _ if matches!(state.mode, Mode::KillSwitch(_)) => Some(" FROZEN  Every run stands still."),
        Some(Admission::Stopped) => Some(" STOPPED by the kill switch. Nothing starts until you press R."),
        Some(Admission::Paused) => Some(" PAUSED  Nothing starts until you press R."),
        _ if board.tasks.iter().flat_map(|status| &status.runs).any(|run| run.unfiltered && run.is_live()) => {
            Some(" NO FILTER  Commands are not held or denied on this host. The walls stand.")
        }
        _ => board.shut_down.then_some(" The scheduler is shut down. Nothing starts until you press R."),
    };
    if let Some(banner) = banner {
        return frame.render_widget(Span::styled(wrap::fit(banner, area.width.into()), theme.banner), area);
    }
    let title = if state.is_demo { "  demo: scripted agents, real sandboxes" } else { "  Tasks" };
    frame.render_widget(
        Line::from(vec![Span::styled(" checkrein", theme.heading), Span::styled(title, theme.faint)]),
        area,
    );
    if let Some(capacity) = board.capacity.filter(|_| area.width >= 76 || !state.is_demo && area.width >= 44) {
        let queued = board.tasks.iter().filter(|status| status.task.state == TaskState::Queued).count();
        let sign = Span::styled("● ", if capacity.running > 0 { theme.busy } else { theme.faint });
        let counts = format!("{}/{} running  {queued} queued ", capacity.running, capacity.slots);
        frame.render_widget(Line::from(vec![sign, counts.into()]).right_aligned(), area);
    }
}

pub fn footer(frame: &mut Frame<'_>, area: Rect, state: &State, theme: &Theme) {
    let width = usize::from(area.width);
    let mut line = match (&state.mode, &state.notice) {
        (Mode::Typing(typed_into), _) => {
            let is_live = state.run().is_some_and(|run| run.key == *typed_into && run.phase == Phase::Working);
            let label = if is_live {
                "back to the console. Every other key goes to the task"
            } else {
                "back to the console. The run has ended"
            };
            hints([("Ctrl-]".to_owned(), label)], theme)
        }
        (
            Mode::Confirm(_)
            | Mode::Reason { .. }
            | Mode::Reply { .. }
            | Mode::Retry { .. }
            | Mode::Resolve(_)
            | Mode::KillSwitch(_),
            None,
        ) => Line::default(),
        (Mode::Help, _) => hints([("Esc".to_owned(), "back")], theme),
        (_, Some((tone, notice))) => {
            Line::styled(wrap::fit(&format!("{} {notice}", tone.sign()), width.saturating_sub(1)), theme.tone(*tone))
        }
        _ => offers(state, width, theme),
    };
    line.spans.insert(0, " ".into());
    frame.render_widget(line, area);
}

/// As many of the keys that would do something now as there is room for. The last three always stay.
fn offers(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    let whole = if state.is_open { Action::Back } else { Action::Open };
    let mut actions =
        vec![Action::NextNeed, Action::ResumeAll, Action::NextTab, Action::Type, Action::Kill, whole, Action::Pause];
    actions.extend((state.tab == Tab::Diff).then_some(Action::NextFile));
    let is_working = state.run().is_some_and(|run| run.phase == Phase::Working);
    actions.retain(|action| is_working || *action != Action::Type);
    actions.retain(|action| action.hindrance(state).is_none() && state.status().is_some());
    loop {
        let all =
            actions.iter().chain(&[Action::KillSwitch, Action::Help, Action::Quit]).filter_map(|action| match action {
                Action::Pause if state.status().is_some_and(|status| status.paused) => {
                    hint(*action).map(|(key, _)| (key, "resume"))
                }
                _ => hint(*action),
            });
        let line = hints(all, theme);
        if line.width() < width || actions.pop().is_none() {
            return line;
        }
    }
}
