//! Draws the form for a new task.

use ratatui::layout::Rect;
use ratatui::text::Line;
use tui_input::Input;

use super::dialog::{WIDTH, draw_text_field, draw_window, row_of};
use super::{Canvas, ClickTarget, faint_lines, wrap};
use crate::console::state::form::{FormField, NewTaskForm};
use crate::domain::text;

const MAX_GOAL_ROWS: usize = 10;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>, form: &NewTaskForm) {
    let theme = canvas.theme;
    let width = usize::from((WIDTH + 10).min(canvas.state.area.width).saturating_sub(4));
    let inherited =
        form.offered.as_ref().map(|form_options| form_options.inherited_checks.join("; ")).unwrap_or_default();
    let about = match FormField::ALL[form.focus] {
        FormField::Goal if form.is_command() => "A shell command to run in a sandbox.".into(),
        FormField::Goal => {
            "What the agent is to do. Ctrl-J or Alt-Enter starts a new line, and Ctrl-G opens your editor.".into()
        }
        FormField::Agent => "One of the installed agents. ← → choose.".into(),
        FormField::Check if !inherited.is_empty() => format!("Left empty, it is the project's own: {inherited}"),
        FormField::Check => {
            "A shell command that must pass in a fresh sandbox. With none, the result is unchecked.".into()
        }
        FormField::Role => "What the task may write, run and connect to. ← → choose.".into(),
        FormField::Apply => "Whether a verified change waits for you. ← → choose.".into(),
        FormField::Project => "The directory that the task works on.".into(),
        FormField::More => "Any keys of a task file: id = \"tidy\", after = [\"build\"], attempts = 2".to_owned(),
    };
    let mut below = match &form.error {
        Some(error) => wrap::words(&text::shorten(error, 400), width)
            .into_iter()
            .map(|line| Line::styled(line, theme.bad))
            .collect(),
        None => faint_lines(if form.is_sent { "Queueing…" } else { &about }, width, theme),
    };
    below.resize(below.len().max(3), Line::default());
    let room = usize::from(canvas.state.area.height).saturating_sub(FormField::ALL.len() + below.len() + 3);
    let goal_rows = form.text(FormField::Goal).value().split('\n').count().min(room).clamp(1, MAX_GOAL_ROWS);
    let inner = draw_window(
        canvas,
        WIDTH + 10,
        "New task",
        theme.focus,
        [vec![Line::default(); FormField::ALL.len() + goal_rows], below].concat(),
        &[("Enter", "queue it"), ("Tab", "next field"), ("Esc", "cancel")],
    );
    for (index, form_field) in FormField::ALL.into_iter().enumerate() {
        let has_focus = index == form.focus;
        let label = if form_field == FormField::Goal && form.is_command() {
            "Command".into()
        } else {
            format!("{form_field:?}")
        };
        let label = Line::styled(
            format!("{}{label:9}", if has_focus { "▸" } else { " " }),
            if has_focus { theme.key } else { theme.faint },
        );
        let row = row_of(inner, if index == 0 { 0 } else { index + goal_rows - 1 });
        let rest = canvas.draw_inline(row, [(label, None)]);
        canvas.click_targets.push((row, ClickTarget::Choice(index)));
        match form.choice(form_field) {
            Some(choice) => canvas.draw_lines(rest, [Line::from(format!("‹ {} ›", text::escape_invisible(&choice)))]),
            None if form_field == FormField::Goal => {
                draw_goal(canvas, Rect { height: goal_rows as u16, ..rest }.intersection(inner), form)
            }
            None => draw_text_field(canvas, rest, "", form.text(form_field), has_focus),
        }
    }
}

/// Draws those lines of the goal that fit in `area`, which include the one with the cursor.
fn draw_goal(canvas: &mut Canvas<'_, '_>, area: Rect, form: &NewTaskForm) {
    let (cursor_line, column) = form.goal_cursor();
    let rows = usize::from(area.height);
    let lines = form.text(FormField::Goal).value().split('\n').enumerate().skip((cursor_line + 1).saturating_sub(rows));
    for (row, (index, line)) in lines.take(rows).enumerate() {
        let input = Input::new(line.replace('\t', " ")).with_cursor(column);
        draw_text_field(canvas, row_of(area, row), "", &input, form.is_at_goal() && index == cursor_line);
    }
}
