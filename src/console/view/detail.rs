//! Draws the selected task: its tabs, and below them a gate's card or the run's outcome.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::symbols::border;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Clear, Padding};
use unicode_width::UnicodeWidthStr;

use super::{Canvas, ClickTarget, activity, card, diff, key_and_label, key_hints, list, page, screen, wrap};
use crate::console::actions::ConsoleAction;
use crate::console::state::modes::ConsoleMode;
use crate::console::state::{ConsoleState, Tab};
use crate::console::update::can_resolve_conflicts;
use crate::describe::{forge, summary};
use crate::domain::agent::attention::AgentState;
use crate::domain::forge::PullRequestStatus;
use crate::domain::run::{Phase, PublishedPort, Run, Stage, verdict};
use crate::domain::text;
use crate::engine::{MergeForecast, TaskStatus, why_force_is_needed};

const MAX_REASON_LINES: usize = 4;
const MAX_OUTPUT_LINES: usize = 6;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>, status: &TaskStatus) {
    let Canvas { state, theme, .. } = *canvas;
    let whole = canvas.panes.detail;
    let page = page_area(state);
    let has_focus = state.is_task_open || matches!(state.mode, ConsoleMode::Typing(_));
    if !state.is_full_screen {
        canvas.draw_box(whole, &title(state, status), has_focus);
        draw_tabs(canvas);
    }
    let text_area = Rect { x: whole.x + 2, width: canvas.panes.text_width() as u16, ..page };
    match (state.tab, state.run()) {
        (Tab::Checks | Tab::Task | Tab::Group | Tab::PR, _) => page::draw(canvas, text_area),
        (_, None) => canvas.draw_placeholder(text_area, "It has not run."),
        (_, Some(run)) if run.is_pruned() => canvas.draw_placeholder(text_area, "Retention has removed this."),
        (Tab::Terminal, Some(run)) => draw_terminal(canvas, page, text_area, run),
        (Tab::Activity, _) => activity::draw(canvas, text_area),
        (Tab::Diff, Some(run)) => diff::draw(canvas, text_area, run),
    }
    let below = Rect { y: page.bottom(), height: whole.bottom().saturating_sub(page.bottom()), ..whole };
    match (status.gates.first(), outcome(state)) {
        _ if canvas.panes.body.is_empty() => {}
        (Some(gate), _) => card::draw(canvas, below, gate),
        (None, Some(outcome)) => {
            let border = if has_focus { theme.focus } else { theme.border };
            draw_outcome(canvas, below, status, outcome, border);
        }
        (None, None) => {}
    }
}

/// Draws the names of the tabs, and at the right the search and how far the terminal is scrolled back.
fn draw_tabs(canvas: &mut Canvas<'_, '_>) {
    let Canvas { state, theme, .. } = *canvas;
    let tabs = state.tabs().into_iter().map(|tab| {
        let style = if tab == state.tab { theme.selected } else { Style::new() };
        (Line::from(Span::styled(format!(" {tab:?} "), style)), Some(ClickTarget::Tab(tab)))
    });
    let rest = canvas.draw_inline(canvas.panes.tabs, tabs);
    let mut indicators = String::new();
    if !state.search.is_empty() {
        indicators += &format!("/{} ", text::escape_invisible(&state.search));
    }
    if state.tab == Tab::Terminal && state.scroll > 0 {
        indicators += &format!("↑{} ", state.scroll);
    }
    canvas.draw_lines(rest, [Line::styled(indicators, theme.faint).right_aligned()]);
}

fn draw_outcome(canvas: &mut Canvas<'_, '_>, area: Rect, status: &TaskStatus, outcome: OutcomeBox, border: Style) {
    let Canvas { state, theme, .. } = *canvas;
    let (symbol, style) = match state.run() {
        Some(run) if state.picked_run.is_some() => list::run_symbol(run, theme),
        _ => list::task_symbol(status, theme),
    };
    let heading = Span::styled(format!(" {symbol} {} ", text::escape_invisible(&outcome.heading)), style.not_dim());
    let by_force = state.run().is_some_and(|run| why_force_is_needed(&status.task, run).is_some());
    let keys = outcome.actions.iter().filter_map(|action| {
        let (key, label) = key_and_label(state, *action)?;
        Some((key, if *action == ConsoleAction::Apply && by_force { "apply by force" } else { label }))
    });
    let lines = outcome.lines.into_iter().map(Line::from).chain([key_hints(keys, theme)]);
    draw_lower_box(canvas, area, heading, border, lines);
}

/// Draws the Terminal tab, with the timeline below it during a replay.
fn draw_terminal(canvas: &mut Canvas<'_, '_>, page: Rect, text_area: Rect, run: &Run) {
    let Canvas { state, theme, .. } = *canvas;
    let is_typing = matches!(state.mode, ConsoleMode::Typing(_));
    let above = Rect { height: page::height(state) as u16, ..page };
    match state.frame() {
        Some(frame)
            if is_typing
                || state.replay.position.is_some()
                || frame.history > 0
                || frame.rows.iter().any(|row| !row.is_empty()) =>
        {
            screen::draw(canvas.frame, above, frame, state.scroll, is_typing, theme);
            screen::highlight_matches(canvas.frame.buffer_mut(), above, &state.search, theme.found);
        }
        Some(_) => canvas.draw_placeholder(
            text_area,
            if run.is_live() { "It has printed nothing yet." } else { "It printed nothing." },
        ),
        None => canvas.draw_placeholder(text_area, if state.shows_recording() { "Reading the recording…" } else { "" }),
    }
    draw_timeline(canvas, Rect { y: above.bottom(), height: page.height - above.height, ..text_area });
}

/// Draws a replay's state, position and speed on one row. It draws nothing outside a replay.
fn draw_timeline(canvas: &mut Canvas<'_, '_>, row: Rect) {
    let Canvas { state, theme, .. } = *canvas;
    let replay = &state.replay;
    let Some(at) = replay.position.map(|at| at.min(replay.length())) else { return };
    let clock = |millis: u32| format!("{}:{:04.1}", millis / 60_000, f64::from(millis % 60_000 / 100) / 10.0);
    let play_state = if replay.is_playing {
        "▶ playing"
    } else if replay.has_ended() {
        "■ ended  "
    } else {
        "‖ paused "
    };
    let start = format!("{play_state} {} ", clock(at));
    let end = format!(" {} {}x", clock(replay.length()), 1 << replay.speed_doublings);
    let length = usize::from(row.width).saturating_sub(start.chars().count() + end.len());
    let done = (length.saturating_sub(1) * at as usize).checked_div(replay.length() as usize).unwrap_or(0);
    let bar = Line::from(vec![
        Span::styled("━".repeat(done) + "●", theme.focus),
        Span::styled("─".repeat(length.saturating_sub(done + 1)), theme.border),
    ]);
    canvas.draw_inline(
        row,
        [
            (start.into(), Some(ClickTarget::Action(ConsoleAction::Play))),
            (bar, Some(ClickTarget::Timeline)),
            (end.into(), None),
        ],
    );
}

/// Draws a box that shares its sides and its bottom with the pane above it.
pub(super) fn draw_lower_box<'a>(
    canvas: &mut Canvas<'_, '_>,
    area: Rect,
    title: Span<'_>,
    border: Style,
    lines: impl IntoIterator<Item = Line<'a>>,
) {
    let joined = border::Set { top_left: "├", top_right: "┤", ..border::PLAIN };
    let block = Block::bordered().border_set(joined).border_style(border).title(title).padding(Padding::horizontal(1));
    canvas.frame.render_widget(Clear, area);
    canvas.draw_lines(block.inner(area), lines);
    canvas.frame.render_widget(block, area);
}

/// Returns the area that is left for the tab, above the gate's card or the outcome.
pub fn page_area(state: &ConsoleState) -> Rect {
    let body = state.panes().body;
    let taken = if state.gate().is_some() {
        card::height(state)
    } else {
        outcome(state).map_or(0, |outcome| 1 + outcome.lines.len() + usize::from(!outcome.actions.is_empty()))
    };
    Rect { height: usize::from(body.height).saturating_sub(taken) as u16, ..body }
}

/// The box below the tabs, which says how the run is doing and offers the next actions.
struct OutcomeBox {
    heading: String,
    lines: Vec<String>,
    actions: Vec<ConsoleAction>,
}

/// Returns the box's heading and text, or `None` while the agent is simply working.
fn outcome_text(state: &ConsoleState, status: &TaskStatus) -> Option<(String, String)> {
    let project = state.short_path(&status.task.project.to_string_lossy());
    // `waiting_for` describes the task as it is now, so it is not shown while an earlier run is selected.
    let waiting_for = if state.picked_run.is_none() { status.waiting_for.as_ref() } else { None };
    Some(match (waiting_for, state.run()) {
        (Some(_), _) if status.paused => ("paused".into(), "Its processes are suspended until you resume it.".into()),
        (_, Some(run))
            if run.phase() == Phase::Working
                && !matches!(state.mode, ConsoleMode::Typing(_))
                && status.gates.is_empty()
                && let Some(text) = live_text(state, run, &project) =>
        {
            text
        }
        // The agent waits for input at its prompt, and the box would cover that prompt.
        (_, Some(run))
            if run.agent_state() == Some(AgentState::Waiting)
                && run.recorded_wait().is_none()
                && (run.report().is_none() || matches!(state.mode, ConsoleMode::Typing(_))) =>
        {
            return None;
        }
        (Some(blocker), _) => ("waiting".into(), format!("It waits for {blocker}.")),
        (_, None) => (status.task.state.to_string(), "It never ran.".into()),
        (_, Some(run)) if !run.published_ports().is_empty() => {
            ("published".into(), run.published_ports().iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
        }
        (_, Some(run)) if run.phase() == Phase::Working && run.activity().is_none() => return None,
        (_, Some(run)) if run.stage() == Some(Stage::Confirmed) => (
            summary::headline(run),
            run.apply_refusal().map(String::from).unwrap_or_else(|| written_text(run, &project)),
        ),
        (_, Some(run)) => {
            let objections = run.reviews().iter().filter(|review| review.approves == Some(false));
            let mut warnings: Vec<_> = objections.map(ToString::to_string).collect();
            if run.has_undecided_change() {
                let forecast = state.forecasts.by_run.get(&run.key).and_then(MergeForecast::describe);
                warnings.extend(forecast.map(|forecast| format!("It {forecast}.")));
                warnings.extend(run.proof().holds().iter().map(|hold| format!("Held: {hold}")));
                warnings.extend(run.file_flags().iter().map(|flag| format!("Flagged: {flag}.")));
                warnings.extend(run.proof().all_tests().map(|tests| format!("Tests: {}.", tests.describe())));
            }
            (summary::headline(run), summary::reason(run).map_or(warnings.join("\n"), str::to_owned))
        }
    })
}

/// Returns the box for the selected task, or `None` if it has none or the terminal needs the room.
fn outcome(state: &ConsoleState) -> Option<OutcomeBox> {
    let is_replaying = state.replay.position.is_some() && state.tab == Tab::Terminal;
    if state.is_full_screen || is_replaying {
        return None;
    }
    let status = state.selected_task()?;
    let (heading, detail) = outcome_text(state, status)?;
    let mut review_counts = Vec::new();
    if let Some(review) = state.review() {
        if !review.marked_hunks.is_empty() {
            review_counts.push(format!("{} to apply", text::count(review.marked_hunks.len(), "marked hunk")));
        }
        if !review.comments.is_empty() {
            review_counts.push(format!("{} for a retry", text::count(review.comments.len(), "comment")));
        }
    }
    // The Checks tab already shows the whole detail, and the Diff tab shows the flags.
    let is_shown_in_tab = status.waiting_for.is_none()
        && (state.tab == Tab::Checks
            || (state.tab == Tab::Diff && state.run().is_some_and(|run| summary::reason(run).is_none())));
    let detail = if is_shown_in_tab || !review_counts.is_empty() { review_counts.join(", ") } else { detail };
    let pull_request = state.pull_request_of(status.task.key).filter(|_| state.tab != Tab::PR);
    let is_waiting = |run: &Run| run.has_undecided_change() || run.phase() != Phase::Finished;
    let detail = match pull_request.filter(|_| !state.run().is_some_and(is_waiting)) {
        Some(pull_request) => format!("{}.\n{detail}", forge::headline(pull_request)),
        None => detail,
    };
    let mut lines = wrap::words(&text::shorten(&detail, 2000), state.panes().text_width());
    if lines.len() > MAX_REASON_LINES {
        lines.truncate(MAX_REASON_LINES - 1);
        lines.push("… the Checks tab has all of it".into());
    }
    lines.extend(end_of_failed_output(state));
    let has_feedback = state.pull_request_of(status.task.key).is_some_and(PullRequestStatus::has_feedback)
        && !state.run().is_some_and(is_waiting);
    let actions = [
        ConsoleAction::Sync,
        ConsoleAction::Port,
        ConsoleAction::Feedback,
        ConsoleAction::Resolve,
        ConsoleAction::Apply,
        ConsoleAction::Branch,
        ConsoleAction::Discard,
        ConsoleAction::Undo,
        ConsoleAction::Retry,
    ]
    .into_iter()
    .filter(|action| {
        // With a conflict, the key for applying does the same as the one for resolving.
        let is_same_as_resolve = *action == ConsoleAction::Apply && can_resolve_conflicts(state, *action);
        action.block_reason(state).is_none()
            && !is_same_as_resolve
            && (*action != ConsoleAction::Sync || state.run().is_some_and(|run| run.sync.refusal.is_some()))
            && (*action != ConsoleAction::Feedback || has_feedback)
            && (*action != ConsoleAction::Branch || state.run().is_some_and(Run::is_accepted))
    })
    .collect();
    Some(OutcomeBox { heading, lines, actions })
}

/// Returns the last lines that a failed setup or check has printed. The Checks tab shows those of a check itself.
fn end_of_failed_output(state: &ConsoleState) -> Vec<String> {
    let Some(run) = state.run() else { return Vec::new() };
    let of_check = summary::failed_output(run).filter(|_| state.tab != Tab::Checks);
    let mut lines: Vec<_> = match &run.observed.failed_setup_output {
        Some(output) => output.lines().collect(),
        None => of_check
            .and_then(|output| state.cache.outputs.get(&output))
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect(),
    };
    lines.retain(|line| !line.trim().is_empty());
    let room = MAX_OUTPUT_LINES.min(usize::from(state.panes().body.height) / 4);
    let fit = |line: &&str| wrap::fit(&format!("│ {}", line.replace('\t', "    ")), state.panes().text_width());
    lines[lines.len().saturating_sub(room)..].iter().map(fit).collect()
}

/// Returns the heading and text for a live run that has a failed sync, an operation, or ports.
fn live_text(state: &ConsoleState, run: &Run, project: &str) -> Option<(String, String)> {
    let refusal = run.sync.refusal.clone().filter(|_| run.pending_operation().is_none());
    let text = refusal.map(|reason| ("not synced".into(), reason)).or_else(|| live_operation_text(run, project));
    let ports = state.ports();
    if ports.is_empty() || (text.is_none() && run.recorded_wait().is_some()) {
        return text;
    }
    let describe = |&(port, host_port): &(u16, Option<u16>)| match host_port {
        Some(host_port) => PublishedPort { port, host_port }.to_string(),
        None => format!("it listens on port {port}"),
    };
    let heading = if run.published_ports().is_empty() { "listening" } else { "published" };
    let (heading, text) = text.map_or((heading.into(), None), |(heading, text)| (heading, Some(text)));
    Some((heading, text.into_iter().chain(ports.iter().map(describe)).collect::<Vec<_>>().join("\n")))
}

/// Returns the heading and text for the last operation on a live run, if there has been one.
fn live_operation_text(run: &Run, project: &str) -> Option<(String, String)> {
    if run.pending_operation().is_some() {
        return Some((summary::headline(run), String::new()));
    }
    if let Some(reason) = run.apply_refusal() {
        return Some(("not applied".into(), reason.into()));
    }
    if let Some(findings) = run.findings_before_write()
        && run.was_last_asked_to_verify()
    {
        let failures = verdict::failures(findings);
        let heading = if failures.is_empty() { "the checks pass so far" } else { "the checks fail so far" };
        return Some((heading.into(), failures.join("; ")));
    }
    let heading = if !run.steps().is_empty() {
        format!("{} applied", text::count(run.steps().len(), "step"))
    } else if run.branch().is_some() {
        "on a branch".into()
    } else {
        return None;
    };
    Some((heading, written_text(run, project)))
}

/// Says where the run's change has been written.
fn written_text(run: &Run, project: &str) -> String {
    let part = if run.is_partial() { " The Diff tab shows which hunks." } else { "" };
    let mut lines = Vec::new();
    if run.is_in_working_tree() {
        lines.push(format!("Written to {project}, and read back.{part}"));
        lines.extend(run.observed.install_advice.as_ref().map(|advice| format!("{advice}.")));
    }
    if let Some(branch) = run.branch() {
        lines.push(format!("On the branch {branch}"));
    }
    lines.extend(run.observed.commit_remarks.iter().map(|remark| format!("Note: {remark}.")));
    lines.join("\n")
}

/// Returns the pane's title: the run, its agent and role, its time and usage, and its project if that fits.
fn title(state: &ConsoleState, TaskStatus { task, runs, .. }: &TaskStatus) -> String {
    let run = state.run();
    let mut parts = vec![match run {
        Some(run) if runs.len() > 1 => format!("{} of {}", task.run_id(run.number), runs.len()),
        Some(run) => task.run_id(run.number),
        None => task.id.clone(),
    }];
    if let Some(agent) = &task.spec.agent {
        parts.push(agent.clone());
    }
    parts.push(task.role.name.clone());
    parts.extend(run.map_or(&task.spec.on, |run| &run.worker).iter().map(|worker| format!("on {worker}")));
    if let Some(run) = run {
        parts.push(text::elapsed(run.started_at, run.ended_at().unwrap_or(state.now)));
        if let Some(usage) = run.usage {
            parts.push(usage.short_text());
        }
    }
    let room = state.panes().text_width().saturating_sub(parts.join(" · ").width() + 3);
    let path = state.short_path(&task.project.to_string_lossy());
    let name = task.project.file_name().unwrap_or_default().to_string_lossy().into_owned();
    if !state.is_demo
        && let Some(project) = [path, name].into_iter().find(|text| text.width() <= room && *text != task.id)
    {
        parts.push(project);
    }
    parts.join(" · ")
}
