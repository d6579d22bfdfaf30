//! Draws the lines above and below the view: the header, a banner, the tour's hint and the footer.

use std::collections::BTreeSet;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Clear;
use tui_input::Input;

use super::{Canvas, ClickTarget, dialog, key_and_label, key_hints, wrap};
use crate::console::actions::{ConsoleAction, KeyContext};
use crate::console::state::modes::ConsoleMode;
use crate::console::state::{ConsoleState, Tab, View};
use crate::describe::summary::{self, SummaryTone};
use crate::domain::run::{Phase, RunKey};
use crate::domain::text;
use crate::engine::{self, TaskStatus};

const MAX_NOTICE_LINES: usize = 4;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let Canvas { state, theme, .. } = *canvas;
    let width = state.area.width.into();
    let banner = |text: &str| [Line::styled(wrap::fit(&format!(" {text}"), width), theme.banner)];
    match state.mode {
        ConsoleMode::KillSwitch(_) => {
            let runs = state.board.tasks.iter().filter_map(|status| status.runs.last());
            let cut_off = runs.filter(|run| run.worker_wait().is_some()).filter_map(|run| run.worker.as_deref());
            let workers = Vec::from_iter(cut_off.collect::<BTreeSet<_>>()).join(", ");
            let except = if workers.is_empty() { workers } else { format!(", except on {workers}: out of contact") };
            canvas.draw_lines(
                Rect { height: 1, ..state.area },
                banner(&format!("FROZEN  Every run is suspended{except}.")),
            )
        }
        _ => draw_header(canvas),
    }
    canvas.draw_lines(canvas.panes.banner, banner(&state.banner().unwrap_or_default()));
    if let Some((text, key)) = state.tour.map(|tour| tour.hint(state)) {
        let key = key.map(|key| format!(" {key} ")).unwrap_or_default();
        let text = wrap::fit(&format!(" {text}"), width.saturating_sub(key.len() + 1)).trim_end().to_owned() + " ";
        canvas.draw_lines(
            canvas.panes.tour,
            [Line::from(vec![Span::styled(text, theme.hint), Span::styled(key, theme.key)])],
        );
    }
    draw_footer(canvas);
}

/// Draws the names of the views, and at the right as many of the queue's figures as fit.
fn draw_header(canvas: &mut Canvas<'_, '_>) {
    let Canvas { state, theme, .. } = *canvas;
    let area = canvas.panes.header;
    let mut parts = Vec::new();
    if area.width >= 104 {
        let name = if state.is_demo { " checkrein demo " } else { " checkrein " };
        parts.push((Line::styled(name, theme.heading), None));
    }
    for view in View::ALL {
        let key = state.ui_config.keymap.key_name(ConsoleAction::Show(view)).map(|key| key + " ").unwrap_or_default();
        let style = |unselected: Style| if view == state.view { theme.selected } else { unselected };
        let mut label = Line::from(vec![
            Span::styled(format!(" {key}"), style(theme.faint)),
            Span::styled(format!("{view:?} "), style(Style::new())),
        ]);
        if view == View::Tasks && state.view != view && state.board.attention_count() > 0 {
            label.push_span(Span::styled(format!("({}) ", state.board.attention_count()), theme.gate));
        }
        parts.push((label, Some(ClickTarget::Action(ConsoleAction::Show(view)))));
    }
    let rest = canvas.draw_inline(area, parts);

    let Some(capacity) = state.board.capacity else { return };
    let slots = format!("{}/{}", capacity.running, capacity.slots);
    let queued = format!("  {} queued", capacity.queued);
    let cost = if capacity.spent > 0.0 { format!("  {}", text::dollars(capacity.spent)) } else { String::new() };
    let longest_first =
        [format!("{slots} running{queued}{cost} "), format!("{slots}{queued}{cost} "), format!("{slots}{cost} ")];
    let symbol = Span::styled("● ", if capacity.running > 0 { theme.busy } else { theme.faint });
    let figures = longest_first.into_iter().find(|text| text.len() + 2 <= usize::from(rest.width));
    canvas.draw_lines(rest, figures.map(|figures| Line::from(vec![symbol, figures.into()]).right_aligned()));
}

fn draw_footer(canvas: &mut Canvas<'_, '_>) {
    let Canvas { state, theme, .. } = *canvas;
    let whole = canvas.panes.footer;
    canvas.frame.render_widget(Clear, whole);
    let area = Rect { x: whole.x + whole.width.min(1), width: whole.width.saturating_sub(1), ..whole };
    match (&state.mode, &state.notice) {
        (ConsoleMode::Typing(run), _) => {
            let label = typing_label(state, *run);
            canvas.draw_lines(area, [key_hints([("Ctrl-]".to_owned(), label.as_str())], theme)]);
        }
        (ConsoleMode::Filter(input), _) => draw_filter_field(canvas, area, input),
        (_, Some((tone, notice))) => draw_notice(canvas, area, *tone, notice),
        (ConsoleMode::Browsing, None) => {
            let keys = footer_keys(state, area.width.into()).into_iter().map(|(action, key, label)| {
                let mut line = key_hints([(key, label)], theme);
                line.push_span("  ");
                (line, Some(ClickTarget::Action(action)))
            });
            canvas.draw_inline(area, keys);
        }
        _ => {}
    }
}

/// Returns the footer's text while the user types into a run: where Ctrl-] leads, and what the run is doing.
fn typing_label(state: &ConsoleState, typed_into: RunKey) -> String {
    let destination = if state.is_opened_agent {
        "the console, to apply or branch"
    } else if state.is_single_task && state.gate().is_none() {
        "leave"
    } else {
        "back to the console"
    };
    let is_headless = state.selected_task().is_some_and(|status| status.task.is_headless_agent());
    let status = match (state.selected_task().and_then(|status| status.waiting_for.as_ref()), state.run()) {
        (Some(blocker), _) if state.is_attaching => format!("It waits for {}", text::escape_invisible(blocker)),
        (_, Some(run)) if Some(run.key) == state.replaced_run && run.key != typed_into => {
            "The agent is starting".into()
        }
        (_, Some(run)) if run.key == typed_into && !matches!(run.phase(), Phase::Admitted | Phase::Working) => {
            "The run has ended".into()
        }
        (_, Some(run)) if run.phase() == Phase::Working && run.activity().is_some() => {
            format!("Now {}", text::escape_invisible(&summary::headline(run)))
        }
        _ if let Some((tone, notice)) = &state.notice
            && (*tone == SummaryTone::Bad || is_headless) =>
        {
            format!("{} {}", tone.symbol(), text::escape_invisible(notice))
        }
        (_, Some(run)) if let Some(reason) = &run.sync.refusal => {
            format!("Not synced: {}", text::escape_invisible(reason))
        }
        _ if is_headless => "Type to leave the agent a message".into(),
        _ => "Every other key goes to the task".into(),
    };
    format!("{destination}. {status}")
}

/// Draws the filter's text field. A search of a terminal also shows the number of matches.
fn draw_filter_field(canvas: &mut Canvas<'_, '_>, area: Rect, input: &Input) {
    let Canvas { state, theme, .. } = *canvas;
    let is_terminal_search =
        state.is_task_open && state.key_context() == KeyContext::Terminal && !state.search.is_empty();
    let matches = match state.frame() {
        Some(frame) if is_terminal_search && frame.matches.is_empty() => "not found   ".into(),
        Some(frame) if is_terminal_search => format!("{} of {}  ↑ ↓   ", state.cursor + 1, frame.matches.len()),
        _ => String::new(),
    };
    let mut keys = key_hints([("Enter".to_owned(), "keep"), ("Esc".to_owned(), "clear ")], theme);
    keys.spans.insert(0, matches.into());
    let field = Rect { width: area.width.saturating_sub(keys.width() as u16 + 1), ..area };
    canvas.draw_lines(area, [keys.right_aligned()]);
    dialog::draw_text_field(canvas, field, "/", input, true);
}

/// Draws a notice in the footer. A long one grows upwards, unless it would cover a gate's card.
fn draw_notice(canvas: &mut Canvas<'_, '_>, area: Rect, tone: SummaryTone, notice: &str) {
    let Canvas { state, theme, .. } = *canvas;
    let whole = canvas.panes.footer;
    let mut lines = wrap::words(&format!("{} {}", tone.symbol(), text::shorten(notice, 1000)), area.width.into());
    lines.truncate(if state.gate_card.is_some() { 1 } else { MAX_NOTICE_LINES });
    let above = (lines.len() as u16).saturating_sub(1).min(whole.y);
    canvas.frame.render_widget(Clear, Rect { y: whole.y - above, height: whole.height + above, ..whole });
    canvas.draw_lines(
        Rect { y: area.y - above, height: area.height + above, ..area },
        lines.into_iter().map(|line| Line::styled(line, theme.tone(tone))),
    );
}

/// Returns the action, key and label of as many available actions as fit in `width`. The kill switch, the help and quit
/// are always included.
fn footer_keys(state: &ConsoleState, width: usize) -> Vec<(ConsoleAction, String, &'static str)> {
    use ConsoleAction::*;
    let is_working = state.run().is_some_and(|run| run.phase() == Phase::Working);
    let relevant: &[ConsoleAction] = match (state.view, state.tab) {
        (View::Tasks, Tab::Terminal) if state.replay.position.is_some() => {
            &[Back, Play, Rewind, Forward, Faster, Slower]
        }
        (View::Tasks, _) if state.is_full_screen => &[Type, Back, Play, Filter],
        (View::Tasks, Tab::Diff) if state.is_task_open => {
            &[Back, MarkHunk, Comment, Edit, NextFile, Split, MarkFile, Filter, NextTab]
        }
        (View::Tasks, Tab::Activity) if state.is_task_open => &[Back, Open, Filter, NextTab, Copy],
        (View::Tasks, Tab::Terminal) if state.is_task_open => {
            &[Back, Type, Apply, Sync, Branch, TakeOver, Play, Filter, FullScreen, NextTab, NextNeedingUser]
        }
        (View::Tasks, Tab::Checks) if state.is_task_open => {
            &[Back, FollowFinding, NextFinding, Verify, NextTab, NextNeedingUser, Copy]
        }
        (View::Tasks, Tab::Checks) if !state.board.tasks.is_empty() => &[
            NextNeedingUser,
            FollowFinding,
            NextFinding,
            Type,
            Apply,
            Branch,
            NextTab,
            Verify,
            Open,
            OpenAgent,
            New,
            Kill,
            Palette,
        ],
        (View::Tasks, Tab::Group) if state.is_task_open => &[Back, NextCandidate, NextTab, NextNeedingUser, Copy],
        (View::Tasks, Tab::PR) if state.is_task_open => &[Back, Feedback, NextTab, NextNeedingUser, Copy],
        (View::Tasks, _) if state.is_task_open => &[Back, NextTab, NextNeedingUser, Copy],
        (View::Tasks, _) if state.board.tasks.is_empty() => &[OpenAgent, New, Palette],
        (View::Tasks, _) => &[
            NextNeedingUser,
            Land,
            MarkTask,
            Type,
            Apply,
            Sync,
            Branch,
            NextTab,
            Open,
            TakeOver,
            OpenAgent,
            New,
            Kill,
            Filter,
            Play,
            Pause,
            Palette,
        ],
        (View::Grid, _) => &[NextNeedingUser, Type, Open, Kill, Pause, Palette],
        (View::History, _) if state.history.marked.len() < 2 => &[Open, Filter, Compare, NextNeedingUser, Palette],
        _ => &[Back, NextNeedingUser, Copy, Palette],
    };
    // A single change is as quickly applied as landed. The candidates of a group count as one.
    let is_in_review = |status: &&TaskStatus| {
        status.rank.is_none_or(|rank| rank == 1)
            && status.task.project == state.current_project()
            && engine::require_landable(&status.task, engine::run_in_review(status)).is_ok()
    };
    let in_review = state.board.tasks.iter().filter(is_in_review).take(2).count();
    let footer_key = |action: &ConsoleAction| {
        let (key, label) = key_and_label(state, *action)?;
        let label = match action {
            Pause if state.selected_task()?.paused => "resume",
            Play if state.replay.is_playing => "pause",
            Play if state.replay.position.is_some() => "play",
            Open if state.is_task_open => "replay from here",
            Open if state.key_context() == KeyContext::Diff => "review",
            Filter if state.is_task_open || state.view == View::History => "search",
            Land | MarkTask if in_review < 2 => return None,
            Type | Apply | Branch if !is_working => return None,
            Type if state.selected_task()?.task.is_headless_agent() => "message",
            Sync if !state.selected_task()?.task.spec.interactive => return None,
            _ => label,
        };
        action.block_reason(state).is_none().then_some((*action, key, label))
    };
    let mut optional: Vec<_> = relevant.iter().filter_map(footer_key).collect();
    let required: Vec<_> = [KillSwitch, Help, Quit].iter().filter_map(footer_key).collect();
    let width_of = |keys: &[(ConsoleAction, String, &str)]| -> usize {
        keys.iter().map(|(_, key, label)| key.len() + label.len() + 3).sum()
    };
    // The last label needs no gap after it, which leaves two more columns.
    while !optional.is_empty() && width_of(&optional) + width_of(&required) > width + 2 {
        optional.pop();
    }
    [optional, required].concat()
}
