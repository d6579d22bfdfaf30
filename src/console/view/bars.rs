//! The lines above and below the view.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Clear;

use super::{Canvas, Spot, dialog, hint, hints, wrap};
use crate::console::actions::{Action, Place};
use crate::console::modes::Mode;
use crate::console::state::{State, Tab, View};
use crate::describe::summary;
use crate::domain::run::Phase;
use crate::domain::text;

const MOST_NOTICE_LINES: usize = 4;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let (state, theme, width) = (canvas.state, canvas.theme, canvas.state.area.width.into());
    let banner = |words: &str| [Line::styled(wrap::fit(&format!(" {words}"), width), theme.banner)];
    match state.mode {
        Mode::KillSwitch(_) => canvas.put(Rect { height: 1, ..state.area }, banner("FROZEN  Every run stands still.")),
        _ => header(canvas),
    }
    canvas.put(canvas.panes.banner, banner(&state.banner().unwrap_or_default()));
    if let Some((words, key)) = state.tour.map(|tour| tour.hint(state)) {
        let key = key.map(|key| format!(" {key} ")).unwrap_or_default();
        let words = wrap::fit(&format!(" {words}"), width.saturating_sub(key.len() + 1)).trim_end().to_owned() + " ";
        canvas
            .put(canvas.panes.tour, [Line::from(vec![Span::styled(words, theme.hint), Span::styled(key, theme.key)])]);
    }
    footer(canvas);
}

fn header(canvas: &mut Canvas<'_, '_>) {
    let (state, theme, area) = (canvas.state, canvas.theme, canvas.panes.header);
    let name = if state.is_demo { " checkrein demo " } else { " checkrein " };
    let views = View::ALL.map(|view| {
        let (key, needs) =
            (state.look.keymap.key(Action::Show(view)).map(|key| key + " ").unwrap_or_default(), state.board.needs());
        let style = |usual: Style| if view == state.view { theme.selected } else { usual };
        let waiting = (view == View::Tasks && state.view != view && needs > 0)
            .then(|| Span::styled(format!("({needs}) "), theme.gate));
        let spans = [
            Span::styled(format!(" {key}"), style(theme.faint)),
            Span::styled(format!("{view:?} "), style(Style::new())),
        ];
        (spans.into_iter().chain(waiting).collect(), Some(Spot::Action(Action::Show(view))))
    });
    let rest = canvas
        .strip(area, (area.width >= 104).then(|| (Line::styled(name, theme.heading), None)).into_iter().chain(views));
    let Some(capacity) = state.board.capacity else { return };
    let (slots, queued) = (format!("{}/{}", capacity.running, capacity.slots), format!("  {} queued", capacity.queued));
    let cost = if capacity.spent > 0.0 { format!("  {}", text::dollars(capacity.spent)) } else { String::new() };
    let forms =
        [format!("{slots} running{queued}{cost} "), format!("{slots}{queued}{cost} "), format!("{slots}{cost} ")];
    let sign = Span::styled("● ", if capacity.running > 0 { theme.busy } else { theme.faint });
    let counts = forms.into_iter().find(|form| form.len() + 2 <= usize::from(rest.width));
    canvas.put(rest, counts.map(|counts| Line::from(vec![sign, counts.into()]).right_aligned()));
}

fn footer(canvas: &mut Canvas<'_, '_>) {
    let (state, theme, whole) = (canvas.state, canvas.theme, canvas.panes.footer);
    canvas.frame.render_widget(Clear, whole);
    let area = Rect { x: whole.x + whole.width.min(1), width: whole.width.saturating_sub(1), ..whole };
    match (&state.mode, &state.notice) {
        (Mode::Typing(typed_into), _) => {
            let way = match state.is_single && state.gate().is_none() {
                _ if state.is_session => "the console, to apply or branch",
                true => "leave",
                false => "back to the console",
            };
            let standing = match (state.status().and_then(|status| status.waiting_for.as_ref()), state.run()) {
                (Some(what), _) if state.is_attaching => format!("It waits for {}", text::visible(what)),
                (_, Some(run))
                    if run.key == *typed_into && !matches!(run.phase(), Phase::Admitted | Phase::Working) =>
                {
                    "The run has ended".into()
                }
                (_, Some(run)) if run.phase() == Phase::Working && run.activity().is_some() => {
                    format!("Now {}", text::visible(&summary::headline(run)))
                }
                _ => "Every other key goes to the task".into(),
            };
            canvas.put(area, [hints([("Ctrl-]".to_owned(), &*format!("{way}. {standing}"))], theme)]);
        }
        (Mode::Filter(input), _) => {
            let found = state
                .frame()
                .filter(|_| state.is_open && state.place() == Place::Terminal && !state.sought.is_empty())
                .map(|frame| frame.matches.len());
            let count = found.map(|count| {
                if count == 0 { "not found   ".into() } else { format!("{} of {count}  ↑ ↓   ", state.cursor + 1) }
            });
            let mut keys = hints([("Enter".to_owned(), "keep"), ("Esc".to_owned(), "clear ")], theme);
            keys.spans.insert(0, count.unwrap_or_default().into());
            let field = Rect { width: area.width.saturating_sub(keys.width() as u16 + 1), ..area };
            canvas.put(area, [keys.right_aligned()]);
            dialog::field(canvas, field, "/", input, true);
        }
        (_, Some((tone, notice))) => {
            let mut lines = wrap::words(&format!("{} {}", tone.sign(), text::shorten(notice, 1000)), area.width.into());
            lines.truncate(if state.card.is_some() { 1 } else { MOST_NOTICE_LINES });
            let above = (lines.len() as u16).saturating_sub(1).min(whole.y);
            canvas.frame.render_widget(Clear, Rect { y: whole.y - above, height: whole.height + above, ..whole });
            canvas.put(
                Rect { y: area.y - above, height: area.height + above, ..area },
                lines.into_iter().map(|line| Line::styled(line, theme.tone(*tone))),
            );
        }
        (Mode::Browsing, None) => {
            let offered = offers(state, area.width.into()).into_iter().map(|(action, key, label)| {
                let mut line = hints([(key, label)], theme);
                line.push_span("  ");
                (line, Some(Spot::Action(action)))
            });
            canvas.strip(area, offered);
        }
        _ => {}
    }
}

/// As many of the keys that would do something now as there is room for. The last three always stay.
fn offers(state: &State, width: usize) -> Vec<(Action, String, &'static str)> {
    use Action::*;
    let is_working = state.run().is_some_and(|run| run.phase() == Phase::Working);
    let wanted: &[Action] = match (state.view, state.tab) {
        (View::Tasks, Tab::Terminal) if state.replay.at.is_some() => &[Back, Play, Rewind, Forward, Faster, Slower],
        (View::Tasks, _) if state.is_full => &[Type, Back, Play, Filter],
        (View::Tasks, Tab::Diff) if state.is_open => {
            &[Back, MarkHunk, Comment, Edit, NextFile, Split, MarkFile, Filter, NextTab]
        }
        (View::Tasks, Tab::Activity) if state.is_open => &[Back, Open, Filter, NextTab, Copy],
        (View::Tasks, Tab::Terminal) if state.is_open => {
            &[Back, Type, Apply, Branch, Play, Filter, FullScreen, NextTab, NextNeed]
        }
        (View::Tasks, _) if state.is_open => &[Back, NextTab, NextNeed, Copy],
        (View::Tasks, _) if state.board.tasks.is_empty() => &[OpenAgent, New, Palette],
        (View::Tasks, _) => {
            &[NextNeed, Type, Apply, Branch, NextTab, Open, OpenAgent, New, Kill, Filter, Play, Pause, Palette]
        }
        (View::Grid, _) => &[NextNeed, Type, Open, Kill, Pause, Palette],
        (View::History, _) if state.history.marked.len() < 2 => &[Open, Filter, Compare, NextNeed, Palette],
        _ => &[Back, NextNeed, Copy, Palette],
    };
    let offer = |action: &Action| {
        let (key, label) = hint(state, *action)?;
        let label = match action {
            Pause if state.status()?.paused => "resume",
            Play if state.replay.is_playing => "pause",
            Play if state.replay.at.is_some() => "play",
            Open if state.is_open => "replay from here",
            Open if state.place() == Place::Diff => "review",
            Filter if state.is_open || state.view == View::History => "search",
            Type | Apply | Branch if !is_working => return None,
            _ => label,
        };
        action.block_reason(state).is_none().then_some((*action, key, label))
    };
    let (mut some, always): (Vec<_>, Vec<_>) =
        (wanted.iter().filter_map(offer).collect(), [KillSwitch, Help, Quit].iter().filter_map(offer).collect());
    while some.iter().chain(&always).map(|(_, key, label)| key.len() + label.len() + 3).sum::<usize>() > width + 2
        && some.pop().is_some()
    {}
    [some, always].concat()
}
