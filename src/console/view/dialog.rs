//! What lies over the screen and has the keys: a question, a text field, a list to pick from, the form, or the help.

use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Clear, Padding, Paragraph};
use tui_input::Input;

use super::{Canvas, Spot, columns, faint, hints, layout, wrap};
use crate::console::actions::{Action, TABLE};
use crate::console::form::{Field, Form};
use crate::console::modes::{Mode, Pick, Picker};
use crate::console::state::State;
use crate::console::theme::Theme;
use crate::domain::text;

const WIDTH: u16 = 66;
const HELP_COLUMN: usize = 38;
const PICKER_ROWS: usize = 12;
const SIGNS: [&str; 2] = [
    "? needs you   ± to review   ! went wrong    ● running   ‖ paused",
    "○ queued   ✓ verified   ~ not verified   ✗ failed   - cancelled",
];

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let (state, theme) = (canvas.state, canvas.theme);
    let width = usize::from(WIDTH.min(state.area.width).saturating_sub(4));
    let prose = |prose: &str| {
        wrap::words(prose, width).into_iter().map(Line::from).chain([Line::default()]).collect::<Vec<_>>()
    };
    match &state.mode {
        Mode::Browsing | Mode::Typing(_) | Mode::Filter(_) => {}
        Mode::Confirm(question) => {
            _ = window(
                canvas,
                WIDTH,
                question.title,
                theme.focus,
                prose(&question.text),
                &[(&question.key.to_string(), question.verb), ("Esc", "cancel")],
            )
        }
        Mode::Trust(question) => {
            let mut lines = prose(
                "The project's .checkrein/ files have changed since you trusted them. They decide what a task here may see and do.",
            );
            let room = usize::from(state.area.height).saturating_sub(lines.len() + 6).max(1);
            let rows = question.diff.iter().skip(question.top).flat_map(|line| {
                let style = match line.chars().next() {
                    Some('+') => theme.added,
                    Some('-') => theme.removed,
                    _ => theme.faint,
                };
                wrap::words(&text::visible(line), width).into_iter().map(move |row| Line::styled(row, style))
            });
            let mut rows: Vec<_> = rows.collect();
            let below = rows.split_off(room.min(rows.len())).len();
            lines.extend(rows);
            lines.push(Line::from(if below > 0 {
                format!("↓ {}", text::count(below, "more line"))
            } else {
                String::new()
            }));
            let keys = [("T", "trust and start"), ("L", "start as last trusted"), ("Esc", "cancel")];
            window(canvas, WIDTH, "Trust the changes?", theme.gate, lines, &keys);
        }
        Mode::Resolve(act) => {
            let about = text::visible(&format!(
                "{}. Its request id is {}. Look for yourself: did it happen?",
                act.in_words(),
                act.request_id
            ));
            window(
                canvas,
                WIDTH,
                "Settle",
                theme.gate,
                prose(&about),
                &[("H", "it happened"), ("D", "it did not"), ("Esc", "cancel")],
            );
        }
        Mode::Prompt(prompt) => {
            let (above, choices) = (prose(&prompt.about), prompt.choices.iter().enumerate());
            let choices: Line<'_> = choices
                .map(|(at, words)| {
                    if at == prompt.choice {
                        Span::styled(format!("(•) {words}  "), theme.heading)
                    } else {
                        Span::styled(format!("( ) {words}  "), theme.faint)
                    }
                })
                .collect();
            let keys: Vec<_> = [("Enter", prompt.verb)]
                .into_iter()
                .chain((!prompt.choices.is_empty()).then_some(("Tab", "choose")))
                .chain([("Esc", "cancel")])
                .collect();
            let (row, below) = (above.len(), vec![Line::default(), Line::default(), choices]);
            let inner = window(canvas, WIDTH, prompt.title, theme.focus, [above, below].concat(), &keys);
            field(canvas, line_of(inner, row), "> ", &prompt.text, true);
        }
        Mode::KillSwitch(word) => {
            let above = prose(
                "Every run is frozen. Type kill to end them all and stop admission. Their evidence and changes are kept.",
            );
            let row = above.len();
            let inner = window(
                canvas,
                WIDTH,
                "Kill switch",
                theme.bad,
                [above, vec![Line::default(); 2]].concat(),
                &[("Esc", "let them go on")],
            );
            field(canvas, line_of(inner, row), "> ", word, true);
        }
        Mode::Pick(picker) => pick(canvas, picker),
        Mode::Form(form) => new_task(canvas, form),
        Mode::Help(top) => {
            let (lines, palette) = (help(state, theme), state.look.keymap.name(Action::Palette));
            let shown = lines.len() - hidden_help_lines(state);
            let keys = [("↓ ↑", "more"), (&palette, "find an action"), ("Esc", "back")];
            window(
                canvas,
                (help_columns(state) * HELP_COLUMN + 4) as u16,
                "Keys",
                theme.focus,
                lines.into_iter().skip(*top).take(shown).collect(),
                &keys[usize::from(hidden_help_lines(state) == 0)..],
            );
        }
    }
}

fn help_columns(state: &State) -> usize {
    (usize::from(state.area.width.saturating_sub(4)) / HELP_COLUMN).clamp(1, 3)
}

pub fn hidden_help_lines(state: &State) -> usize {
    help(state, &Theme::default()).len().saturating_sub(state.area.height.saturating_sub(3).into())
}

fn help(state: &State, theme: &Theme) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for (title, bindings) in TABLE {
        let rows = bindings.len().div_ceil(help_columns(state));
        lines.push(Line::styled(title, theme.heading));
        lines.extend((0..rows).map(|row| {
            let cells = bindings.iter().skip(row).step_by(rows).map(|it| {
                let key = state.look.keymap.key(it.action).map_or(":".into(), |key| key.replace("Shift-", "S-"));
                columns([(key, theme.key), (it.help.into(), Style::new())], [7, HELP_COLUMN - 7])
            });
            cells.flat_map(|line| line.spans).collect()
        }));
    }
    lines.into_iter().chain([Line::styled("Signs", theme.heading)]).chain(SIGNS.map(Line::from)).collect()
}

fn pick(canvas: &mut Canvas<'_, '_>, picker: &Picker) {
    let (state, theme, items) = (canvas.state, canvas.theme, picker.matching());
    let block_reason = |pick: &Pick| if let Pick::Action(action) = pick { action.block_reason(state) } else { None };
    let rows = PICKER_ROWS.min(state.area.height.saturating_sub(6).into()).max(1);
    let inner = window(
        canvas,
        WIDTH,
        picker.title,
        theme.focus,
        vec![Line::default(); rows + 2],
        &[("Enter", "go"), ("↓ ↑", "choose"), ("Esc", "cancel")],
    );
    let width = usize::from(inner.width);
    let lines = items
        .iter()
        .enumerate()
        .skip(layout::window(0, picker.cursor..picker.cursor + 1, items.len(), rows))
        .take(rows)
        .map(|(place, item)| {
            let usual = if block_reason(&item.pick).is_some() { theme.faint } else { Style::new() };
            let (lead, styles) =
                if place == picker.cursor { ("▸", [theme.selected; 2]) } else { (" ", [usual, theme.key]) };
            (
                columns(
                    [(format!("{lead} {}", item.label), styles[0]), (format!("{:>9}", item.aside), styles[1])],
                    [width.saturating_sub(10), 10],
                ),
                Some(Spot::Choice(place)),
            )
        });
    canvas.rows(Rect { height: rows as u16, ..line_of(inner, 1) }.intersection(inner), lines);
    let none = if picker.items.is_empty() {
        "none is installed: see `checkrein agents`"
    } else {
        "nothing has that in its name"
    };
    let why = items.get(picker.cursor).map_or(Some(none.into()), |item| block_reason(&item.pick));
    canvas.put(line_of(inner, rows + 1), [Line::styled(wrap::fit(&why.unwrap_or_default(), width), theme.doubt)]);
    field(canvas, line_of(inner, 0), "> ", &picker.text, true);
}

fn new_task(canvas: &mut Canvas<'_, '_>, form: &Form) {
    let (theme, width) = (canvas.theme, usize::from((WIDTH + 10).min(canvas.state.area.width).saturating_sub(4)));
    let inherited = form.offer.as_ref().map(|offer| offer.inherited.join("; ")).unwrap_or_default();
    let about = match Field::ALL[form.focus] {
        Field::Goal if form.is_command() => "A shell line, to run in a sandbox.".into(),
        Field::Goal => "What the agent is to do.".into(),
        Field::Agent => "Those that are installed. ← → choose.".into(),
        Field::Check if !inherited.is_empty() => format!("Left empty, it is the project's own: {inherited}"),
        Field::Check => "A shell line that must pass in a fresh sandbox. With none, the result is unchecked.".into(),
        Field::Role => "What it may write, run and reach. ← → choose.".into(),
        Field::Apply => "Whether a verified change waits for you. ← → choose.".into(),
        Field::Project => "The directory that it works on.".into(),
        Field::More => "Any keys of a task file: id = \"tidy\", after = [\"build\"], attempts = 2".to_owned(),
    };
    let mut below = match &form.error {
        Some(error) => wrap::words(&text::shorten(error, 400), width)
            .into_iter()
            .map(|line| Line::styled(line, theme.bad))
            .collect(),
        None => faint(if form.is_sent { "Queueing…" } else { &about }, width, theme),
    };
    below.resize(below.len().max(3), Line::default());
    let inner = window(
        canvas,
        WIDTH + 10,
        "New task",
        theme.focus,
        [vec![Line::default(); Field::ALL.len() + 1], below].concat(),
        &[("Enter", "queue it"), ("Tab", "next field"), ("Esc", "cancel")],
    );
    for (place, name) in Field::ALL.into_iter().enumerate() {
        let (has_focus, label) = (
            place == form.focus,
            if name == Field::Goal && form.is_command() { "Command".into() } else { format!("{name:?}") },
        );
        let label = Line::styled(
            format!("{}{label:9}", if has_focus { "▸" } else { " " }),
            if has_focus { theme.key } else { theme.faint },
        );
        let rest = canvas.strip(line_of(inner, place), [(label, None)]);
        canvas.spots.push((line_of(inner, place), Spot::Choice(place)));
        match form.choice(name) {
            Some(choice) => canvas.put(rest, [Line::from(format!("‹ {} ›", text::visible(&choice)))]),
            None => field(canvas, rest, "", form.text(name), has_focus),
        }
    }
}

fn line_of(area: Rect, row: usize) -> Rect {
    Rect { y: area.y.saturating_add(row.min(1000) as u16), height: 1, ..area }.intersection(area)
}

pub(super) fn field(canvas: &mut Canvas<'_, '_>, area: Rect, lead: &'static str, input: &Input, has_cursor: bool) {
    let area = canvas.strip(area, [(lead.into(), None)]);
    if !area.is_empty() {
        let scroll = if has_cursor { input.visual_scroll(usize::from(area.width) - 1) } else { 0 };
        canvas
            .frame
            .render_widget(Paragraph::new(text::visible(input.value())).scroll((0, scroll.min(60_000) as u16)), area);
        if has_cursor {
            canvas.frame.set_cursor_position((
                area.x + input.visual_cursor().saturating_sub(scroll).min(usize::from(area.width) - 1) as u16,
                area.y,
            ));
        }
    }
}

/// Gives the area of its lines. Its keys show however little room there is for those.
fn window(
    canvas: &mut Canvas<'_, '_>,
    width: u16,
    title: &str,
    border: Style,
    lines: Vec<Line<'_>>,
    keys: &[(&str, &'static str)],
) -> Rect {
    let area =
        canvas.frame.area().centered(Constraint::Length(width), Constraint::Length(lines.len().min(1000) as u16 + 3));
    let block = Block::bordered().border_style(border).title(format!(" {title} ")).padding(Padding::horizontal(1));
    let (whole, theme) = (block.inner(area), canvas.theme);
    let inner = Rect { height: whole.height.saturating_sub(1), ..whole };
    canvas.frame.render_widget(Clear, area);
    canvas.frame.render_widget(block, area);
    canvas.put(inner, lines);
    canvas.put(
        line_of(whole, inner.height.into()),
        [hints(keys.iter().map(|(key, label)| ((*key).to_owned(), *label)), theme)],
    );
    inner
}
