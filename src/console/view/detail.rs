//! The selected task: its tabs, and below them a gate's card or the outcome.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Clear, Padding};

use super::{Canvas, Spot, activity, card, diff, hint, hints, list, page, screen, wrap};
use crate::console::actions::Action;
use crate::console::modes::Mode;
use crate::console::state::{State, Tab};
use crate::describe::summary;
use crate::domain::agent::attention::AgentState;
use crate::domain::run::{Phase, Run, Stage};
use crate::domain::text;
use crate::engine::{Status, needs_force};

const MOST_REASON_LINES: usize = 4;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>, status: &Status) {
    let (state, theme, whole, page) = (canvas.state, canvas.theme, canvas.panes.detail, page(canvas.state));
    let has_focus = state.is_open || matches!(state.mode, Mode::Typing(_));
    if !state.is_full {
        canvas.boxed(whole, &title(state, status), has_focus);
        let tabs = Tab::ALL.map(|tab| {
            (
                Line::from(Span::styled(
                    format!(" {tab:?} "),
                    if tab == state.tab { theme.selected } else { Style::new() },
                )),
                Some(Spot::Tab(tab)),
            )
        });
        let rest = canvas.strip(canvas.panes.tabs, tabs);
        let back = (state.tab == Tab::Terminal && state.scroll > 0).then(|| format!("↑{} ", state.scroll));
        let sought = (!state.sought.is_empty()).then(|| format!("/{} ", text::visible(&state.sought)));
        canvas
            .put(rest, [Line::styled(sought.into_iter().chain(back).collect::<String>(), theme.faint).right_aligned()]);
    }
    let text_area = Rect { x: whole.x + 2, width: canvas.panes.text_width() as u16, ..page };
    match (state.tab, state.run()) {
        (Tab::Checks | Tab::Contract, _) => page::draw(canvas, text_area),
        (_, None) => canvas.remark(text_area, "It has not run."),
        (_, Some(run)) if run.is_pruned() => canvas.remark(text_area, "Retention has removed this."),
        (Tab::Terminal, Some(run)) => terminal(canvas, page, text_area, run),
        (Tab::Activity, _) => activity::draw(canvas, text_area),
        (Tab::Diff, Some(run)) => diff::draw(canvas, text_area, run),
    }
    let below = Rect { y: page.bottom(), height: whole.bottom().saturating_sub(page.bottom()), ..whole };
    match (status.gates.first(), outcome(state)) {
        _ if canvas.panes.body.is_empty() => {}
        (Some(gate), _) => card::draw(canvas, below, gate),
        (None, Some(outcome)) => {
            let (sign, style) = state
                .run()
                .filter(|_| state.picked_run.is_some())
                .map_or_else(|| list::sign(status, theme), |run| list::run_sign(run, theme));
            let heading = Span::styled(format!(" {sign} {} ", text::visible(&outcome.heading)), style.not_dim());
            let by_force = state.run().is_some_and(|run| needs_force(&status.task, run).is_some());
            let offers = outcome.offers.iter().filter_map(|action| {
                hint(state, *action).map(|(key, label)| {
                    (key, if *action == Action::Apply && by_force { "apply by force" } else { label })
                })
            });
            lower_box(
                canvas,
                below,
                heading,
                if has_focus { theme.focus } else { theme.border },
                outcome.lines.into_iter().map(Line::from).chain([hints(offers, theme)]),
            );
        }
        (None, None) => {}
    }
}

fn terminal(canvas: &mut Canvas<'_, '_>, page: Rect, text_area: Rect, run: &Run) {
    let (state, theme, is_typing) = (canvas.state, canvas.theme, matches!(canvas.state.mode, Mode::Typing(_)));
    let above = Rect { height: page::height(state) as u16, ..page };
    match state.frame() {
        Some(frame)
            if is_typing
                || state.replay.at.is_some()
                || frame.history > 0
                || frame.rows.iter().any(|row| !row.is_empty()) =>
        {
            screen::draw(canvas.frame, above, frame, state.scroll, is_typing, theme);
            screen::mark(canvas.frame.buffer_mut(), above, &state.sought, theme.found);
        }
        Some(_) => {
            canvas.remark(text_area, if run.is_live() { "It has printed nothing yet." } else { "It printed nothing." })
        }
        None => canvas.remark(text_area, if state.shows_tape() { "Reading the recording…" } else { "" }),
    }
    let (replay, row) = (&state.replay, Rect { y: above.bottom(), height: page.height - above.height, ..text_area });
    let Some(at) = replay.at.map(|at| at.min(replay.length())) else { return };
    let clock = |millis: u32| format!("{}:{:04.1}", millis / 60_000, f64::from(millis % 60_000 / 100) / 10.0);
    let going = if replay.is_playing {
        "▶ playing"
    } else if replay.has_ended() {
        "■ ended  "
    } else {
        "‖ paused "
    };
    let (lead, end) = (format!("{going} {} ", clock(at)), format!(" {} {}x", clock(replay.length()), 1 << replay.gear));
    let length = usize::from(row.width).saturating_sub(lead.chars().count() + end.len());
    let done = (length.saturating_sub(1) * at as usize).checked_div(replay.length() as usize).unwrap_or(0);
    let bar = Line::from(vec![
        Span::styled("━".repeat(done) + "●", theme.focus),
        Span::styled("─".repeat(length.saturating_sub(done + 1)), theme.border),
    ]);
    canvas
        .strip(row, [(lead.into(), Some(Spot::Action(Action::Play))), (bar, Some(Spot::Timeline)), (end.into(), None)]);
}

/// A box that shares its sides and bottom with the pane above it.
pub(super) fn lower_box<'a>(
    canvas: &mut Canvas<'_, '_>,
    area: Rect,
    title: Span<'_>,
    border: Style,
    lines: impl IntoIterator<Item = Line<'a>>,
) {
    let joined = ratatui::symbols::border::Set { top_left: "├", top_right: "┤", ..ratatui::symbols::border::PLAIN };
    let block = Block::bordered().border_set(joined).border_style(border).title(title).padding(Padding::horizontal(1));
    canvas.frame.render_widget(Clear, area);
    canvas.put(block.inner(area), lines);
    canvas.frame.render_widget(block, area);
}

/// What is left for the tab.
pub fn page(state: &State) -> Rect {
    let (body, outcome) = (state.panes().body, || {
        outcome(state).map_or(0, |outcome| 1 + outcome.lines.len() + usize::from(!outcome.offers.is_empty()))
    });
    let taken = if state.gate().is_some() { card::height(state) } else { outcome() };
    Rect { height: usize::from(body.height).saturating_sub(taken) as u16, ..body }
}

struct Outcome {
    heading: String,
    lines: Vec<String>,
    offers: Vec<Action>,
}

/// Absent while the agent simply works.
fn outcome(state: &State) -> Option<Outcome> {
    let (status, width) = (
        state.status().filter(|_| !state.is_full && (state.replay.at.is_none() || state.tab != Tab::Terminal))?,
        state.panes().text_width(),
    );
    let project = state.short_path(&status.task.project.to_string_lossy());
    let (heading, detail) = match (status.waiting_for.as_ref().filter(|_| state.picked_run.is_none()), state.run()) {
        (Some(_), _) if status.paused => ("paused".into(), "Its processes stand still until you resume it.".into()),
        (_, Some(run))
            if run.phase() == Phase::Working
                && !matches!(state.mode, Mode::Typing(_))
                && status.gates.is_empty()
                && let Some(news) = live_order(run, &project) =>
        {
            news
        }
        // A box would cover the very prompt that waits.
        (_, Some(run))
            if run.agent_state() == Some(AgentState::Waiting)
                && run.wait().is_none()
                && (run.report().is_none() || matches!(state.mode, Mode::Typing(_))) =>
        {
            return None;
        }
        (Some(what), _) => ("waiting".into(), format!("It waits for {what}.")),
        (_, None) => (status.task.state.to_string(), "It never ran.".into()),
        (_, Some(run)) if !run.published().is_empty() => {
            ("published".into(), run.published().iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
        }
        (_, Some(run)) if run.phase() == Phase::Working && run.activity().is_none() => return None,
        (_, Some(run)) if run.stage() == Some(Stage::Confirmed) => {
            (summary::headline(run), run.apply_refusal().map(String::from).unwrap_or_else(|| written(run, &project)))
        }
        (_, Some(run)) => {
            let flags = run.flags().iter().filter(|_| run.has_open_change()).map(|flag| format!("Flagged: {flag}."));
            let objections = run.reviews().iter().filter(|it| it.approves == Some(false)).map(ToString::to_string);
            let doubts = objections.chain(flags).collect::<Vec<_>>().join("\n");
            (summary::headline(run), summary::reason(run).map_or(doubts, str::to_owned))
        }
    };
    let notes = state
        .review()
        .map(|review| [(review.marks(), "marked hunk", "to apply"), (review.comments(), "comment", "for a retry")]);
    let notes: Vec<_> = notes
        .into_iter()
        .flatten()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, noun, end)| format!("{} {end}", text::count(count, noun)))
        .collect();
    // The Checks tab says all of it anyway, and a diff has its flags.
    let is_said = status.waiting_for.is_none()
        && (state.tab == Tab::Checks
            || (state.tab == Tab::Diff && state.run().is_some_and(|run| summary::reason(run).is_none())));
    let detail = if is_said || !notes.is_empty() { notes.join(", ") } else { detail };
    let mut lines = wrap::words(&text::shorten(&detail, 2000), width);
    if lines.len() > MOST_REASON_LINES {
        lines.truncate(MOST_REASON_LINES - 1);
        lines.push("… the Checks tab has all of it".into());
    }
    let offers = [Action::Resolve, Action::Apply, Action::Branch, Action::Discard, Action::Undo, Action::Retry]
        .into_iter()
        .filter(|action| {
            action.block_reason(state).is_none()
                && (*action != Action::Branch || state.run().is_some_and(Run::is_accepted))
        })
        .collect();
    Some(Outcome { heading, lines, offers })
}

/// How the last order on a live run stands.
fn live_order(run: &Run, project: &str) -> Option<(String, String)> {
    match run.apply_refusal() {
        _ if run.pending_request().is_some() => Some((summary::headline(run), String::new())),
        Some(why) => Some(("not applied".into(), why.into())),
        None if run.steps().is_empty() && run.branch().is_none() => None,
        None => Some((
            if run.steps().is_empty() {
                "on a branch".into()
            } else {
                format!("{} applied", text::count(run.steps().len(), "step"))
            },
            written(run, project),
        )),
    }
}

fn written(run: &Run, project: &str) -> String {
    let part = if run.is_partial() { " The Diff tab shows which hunks." } else { "" };
    let in_tree = run.is_in_tree().then(|| format!("Written to {project}, and read back.{part}"));
    in_tree
        .into_iter()
        .chain(run.branch().iter().map(|branch| format!("On the branch {branch}")))
        .collect::<Vec<_>>()
        .join("\n")
}

fn title(state: &State, Status { task, runs, .. }: &Status) -> String {
    let (run, width) = (state.run(), state.panes().text_width());
    let parts = [
        Some(run.map_or_else(
            || task.id.clone(),
            |run| task.run_id(run.number) + &if runs.len() > 1 { format!(" of {}", runs.len()) } else { String::new() },
        )),
        task.spec.agent.clone(),
        Some(task.role.name.clone()),
        run.map(|run| text::elapsed(run.started_at, run.ended_at().unwrap_or(state.now))),
        run.and_then(|run| run.usage).map(|usage| usage.in_short()),
    ];
    let mut parts: Vec<_> = parts.into_iter().flatten().collect();
    let (project, room) = (
        state.short_path(&task.project.to_string_lossy()),
        width.saturating_sub(parts.join(" · ").chars().count() + 3),
    );
    let name = task.project.file_name().unwrap_or_default().to_string_lossy().into_owned();
    parts.extend([project, name].into_iter().find(|it| it.chars().count() <= room && *it != task.id && !state.is_demo));
    parts.join(" · ")
}
