//! The selected task: its tabs, and below them a gate's card or the outcome.

use jiff::Timestamp;
use ratatui::Frame;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Clear, Padding};

use super::{card, checks, hint, hints, list, put, screen};
use crate::console::actions::Action;
use crate::console::details::Mark;
use crate::console::layout::Panes;
use crate::console::state::{Mode, State, Tab};
use crate::console::theme::Theme;
use crate::console::wrap;
use crate::domain::attention::AgentState;
use crate::domain::run::{Phase, Stage};
use crate::domain::{account, text};
use crate::ops::apply::needs_force;
use crate::ops::status::Status;

const MOST_REASON_LINES: usize = 4;

pub fn draw(frame: &mut Frame<'_>, panes: &Panes, state: &State, status: &Status, theme: &Theme) {
    let is_typing = matches!(state.mode, Mode::Typing(_));
    let block = Block::bordered().border_style(if is_typing { theme.focus } else { theme.border });
    frame.render_widget(block.title(Span::styled(title(state, status, panes), theme.heading.not_dim())), panes.detail);
    let tabs = Tab::ALL
        .map(|tab| Span::styled(format!(" {tab:?} "), if tab == state.tab { theme.selected } else { Style::new() }));
    frame.render_widget(Line::from_iter(tabs), panes.tabs);

    let page = Rect { height: page_height(state) as u16, ..panes.body };
    let text_area = page.inner(Margin::new(1, 0));
    let remark = |frame: &mut Frame<'_>, remark: &str| {
        put(
            frame,
            text_area,
            wrap::words(remark, panes.text_width()).into_iter().map(|line| Line::styled(line, theme.faint)),
        );
    };
    match (state.tab, status.runs.last(), state.shown_diff()) {
        (Tab::Checks, ..) => put(frame, text_area, checks::lines(state, theme).into_iter().skip(state.scroll)),
        (_, None, _) => remark(frame, "It has not run."),
        (Tab::Terminal, Some(run), _)
            if !is_typing
                && state.shown_frame().is_some_and(|it| it.history == 0 && it.rows.iter().all(Vec::is_empty)) =>
        {
            remark(frame, if run.is_live() { "It has printed nothing yet." } else { "It printed nothing." });
        }
        (Tab::Terminal, ..) => state
            .shown_frame()
            .iter()
            .for_each(|shown| screen::draw(frame, page, shown, state.scroll, is_typing, theme)),
        (Tab::Diff, _, None) => remark(frame, "Reading the change…"),
        (Tab::Diff, Some(run), Some([])) => {
            remark(frame, if run.is_live() { "Nothing has changed yet." } else { "Nothing changed." })
        }
        (Tab::Diff, _, Some(lines)) => {
            put(
                frame,
                text_area,
                lines
                    .iter()
                    .skip(state.scroll)
                    .map(|(mark, line)| Line::styled(line.as_str(), diff_style(*mark, theme))),
            );
        }
    }
    let limit = scroll_limit(state);
    let position = match state.tab {
        Tab::Terminal => (state.scroll > 0).then(|| format!("{} back ", text::count(state.scroll, "line"))),
        _ => (limit > 0).then(|| format!("{}% · PgDn ", state.scroll * 100 / limit)),
    };
    frame.render_widget(
        Line::styled(position.unwrap_or_default(), theme.faint).right_aligned(),
        Rect { x: panes.tabs.x + 25, width: panes.tabs.width.saturating_sub(25), ..panes.tabs },
    );

    let below = Rect { y: page.bottom(), height: panes.detail.bottom().saturating_sub(page.bottom()), ..panes.detail };
    match (status.gates.first(), outcome(state)) {
        _ if panes.body.is_empty() => {}
        (Some(gate), _) => card::draw(frame, below, state, gate, theme),
        (None, Some(outcome)) => {
            let (sign, style) = list::sign(status, theme);
            let heading = Span::styled(format!(" {sign} {} ", text::visible(&outcome.heading)), style.not_dim());
            let by_force = state.run().is_some_and(|run| needs_force(&status.task, run).is_some());
            let offers = outcome.offers.iter().filter_map(|action| match action {
                Action::Apply if by_force => hint(*action).map(|(key, _)| (key, "apply by force")),
                _ => hint(*action),
            });
            let offers = hints(offers, theme);
            let lines = outcome.lines.into_iter().map(Line::from).chain([offers]);
            lower_box(frame, below, heading, theme.border, lines);
        }
        (None, None) => {}
    }
}

/// A box that shares its sides and bottom with the pane above it.
pub fn lower_box<'a>(
    frame: &mut Frame<'_>,
    area: Rect,
    title: Span<'_>,
    border: Style,
    lines: impl IntoIterator<Item = Line<'a>>,
) {
    let joined = ratatui::symbols::border::Set { top_left: "├", top_right: "┤", ..ratatui::symbols::border::PLAIN };
    let block = Block::bordered().border_set(joined).border_style(border).title(title).padding(Padding::horizontal(1));
    frame.render_widget(Clear, area);
    put(frame, block.inner(area), lines);
    frame.render_widget(block, area);
}

/// The lines that are left for the tab.
pub fn page_height(state: &State) -> usize {
    let body = usize::from(state.panes().body.height);
    match (state.gate(), outcome(state)) {
        (Some(_), _) => body.saturating_sub(card::height(state)),
        (None, Some(outcome)) => body.saturating_sub(1 + outcome.lines.len() + usize::from(!outcome.offers.is_empty())),
        (None, None) => body,
    }
}

pub fn scroll_limit(state: &State) -> usize {
    match state.tab {
        Tab::Terminal => {
            state.shown_frame().map_or(0, |frame| frame.history + screen::rows_above(frame, page_height(state)))
        }
        Tab::Diff => state.shown_diff().map_or(0, <[_]>::len).saturating_sub(page_height(state)),
        Tab::Checks => checks::lines(state, &Theme::default()).len().saturating_sub(page_height(state)),
    }
}

struct Outcome {
    heading: String,
    lines: Vec<String>,
    offers: Vec<Action>,
}

/// Absent while the agent simply works.
fn outcome(state: &State) -> Option<Outcome> {
    let (status, width) = (state.status()?, state.panes().text_width());
    let project = state.short_path(&status.task.project.to_string_lossy());
    let (heading, detail) = match (&status.waiting_for, status.runs.last()) {
        (Some(_), _) if status.paused => ("paused".into(), "Its processes stand still until you resume it.".into()),
        // A box would cover the very prompt that waits.
        (_, Some(run))
            if run.agent_state == Some(AgentState::Waiting)
                && run.wait.is_none()
                && (run.statement.is_none() || matches!(state.mode, Mode::Typing(_))) =>
        {
            return None;
        }
        (Some(what), _) => ("waiting".into(), format!("It waits for {what}.")),
        (_, None) => (status.task.state.to_string(), "It never ran.".into()),
        (_, Some(run)) if !run.published.is_empty() => {
            ("published".into(), run.published.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
        }
        (_, Some(run)) if run.phase == Phase::Working && run.activity.is_none() => return None,
        (_, Some(run)) if run.stage == Some(Stage::Confirmed) => (
            account::headline(run),
            run.apply_refusal.clone().unwrap_or_else(|| format!("Written to {project}, and read back.")),
        ),
        (_, Some(run)) => {
            let flags = run.flags.iter().filter(|_| run.has_open_change()).map(|flag| format!("Flagged: {flag}."));
            let objections = run.reviews.iter().filter(|it| it.approves == Some(false)).map(ToString::to_string);
            let doubts = objections.chain(flags).collect::<Vec<_>>().join("\n");
            (account::headline(run), account::reason(run).map_or(doubts, str::to_owned))
        }
    };
    let mut lines = wrap::words(&text::shorten(&detail, 2000), width);
    if lines.len() > MOST_REASON_LINES {
        lines.truncate(MOST_REASON_LINES - 1);
        lines.push("… the Checks tab has all of it".into());
    }
    let offers = [Action::Resolve, Action::Apply, Action::Discard, Action::Undo, Action::Retry]
        .into_iter()
        .filter(|action| action.hindrance(state).is_none())
        .collect();
    Some(Outcome { heading, lines, offers })
}

fn title(state: &State, status: &Status, panes: &Panes) -> String {
    let task = &status.task;
    let run = status.runs.last();
    let parts = [
        Some(run.map_or_else(|| task.id.clone(), |run| task.run_id(run.number))),
        task.contract.agent.clone(),
        Some(task.role.name.clone()),
        run.map(|run| text::elapsed(run.started_at, run.ended_at.unwrap_or_else(Timestamp::now))),
        run.and_then(|run| run.usage).map(|usage| usage.in_short()),
    ];
    let mut parts: Vec<_> = parts.into_iter().flatten().collect();
    let project = state.short_path(&task.project.to_string_lossy());
    let room = panes.text_width().saturating_sub(parts.join(" · ").chars().count() + 3);
    let name = task.project.file_name().unwrap_or_default().to_string_lossy().into_owned();
    parts.extend([project, name].into_iter().find(|it| it.chars().count() <= room && *it != task.id));
    format!(" {} ", wrap::fit(&parts.join(" · "), panes.text_width()).trim_end())
}

fn diff_style(mark: Mark, theme: &Theme) -> Style {
    match mark {
        Mark::File => theme.heading,
        Mark::Hunk => theme.hunk,
        Mark::Added => theme.added,
        Mark::Removed => theme.removed,
        Mark::Same => Style::new(),
        Mark::Remark => theme.doubt,
    }
}
