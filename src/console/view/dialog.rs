//! Draws the dialog that lies over the screen: a confirmation, a prompt, a picker, the new-task form or the help.

use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Clear, Padding, Paragraph};
use tui_input::Input;

use super::{Canvas, ClickTarget, key_hints, landing, layout, table_row, wrap};
use crate::console::actions::{ACTION_TABLE, ConsoleAction};
use crate::console::paste::PastedFile;
use crate::console::state::ConsoleState;
use crate::console::state::modes::{ConsoleMode, PendingPaste, Picker, PickerTarget, PromptDialog, TrustDialog};
use crate::console::theme::Theme;
use crate::domain::text;

pub(super) const WIDTH: u16 = 66;
const HELP_COLUMN_WIDTH: usize = 38;
const PICKER_ROWS: usize = 12;
const SYMBOL_LEGEND: [&str; 2] = [
    "? needs you   ± to review   ! went wrong    ● running   ‖ paused",
    "○ queued   ✓ verified   ~ not verified   ✗ failed   - cancelled",
];

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let Canvas { state, theme, .. } = *canvas;
    match &state.mode {
        ConsoleMode::Typing(_) if let Some(PendingPaste { offer: Some(files), .. }) = &state.pending_paste => {
            draw_file_offer(canvas, files)
        }
        ConsoleMode::Browsing | ConsoleMode::Typing(_) | ConsoleMode::Filter(_) => {}
        ConsoleMode::Confirm(dialog) => {
            let keys = [(&*dialog.key.to_string(), dialog.verb), ("Esc", "cancel")];
            draw_window(canvas, WIDTH, dialog.title, theme.focus, paragraph(state, &dialog.text), &keys);
        }
        ConsoleMode::Conflicts(dialog) => landing::draw_conflict(canvas, dialog),
        ConsoleMode::Land(dialog) => landing::draw_land(canvas, dialog),
        ConsoleMode::Trust(dialog) => draw_trust(canvas, dialog),
        ConsoleMode::Resolve(request) => {
            let about = text::escape_invisible(&format!(
                "{}. Its request id is {}. Look for yourself: did it happen?",
                request.describe(),
                request.request_id
            ));
            let keys = [("H", "it happened"), ("D", "it did not"), ("Esc", "cancel")];
            draw_window(canvas, WIDTH, "Resolve", theme.gate, paragraph(state, &about), &keys);
        }
        ConsoleMode::Prompt(prompt) => draw_prompt(canvas, prompt),
        ConsoleMode::KillSwitch(input) => draw_kill_switch(canvas, input),
        ConsoleMode::Pick(picker) => draw_picker(canvas, picker),
        ConsoleMode::Form(form) => super::form::draw(canvas, form),
        ConsoleMode::Help(top) => draw_help(canvas, *top),
    }
}

/// Returns the width of the text inside a dialog.
fn text_width(state: &ConsoleState) -> usize {
    usize::from(WIDTH.min(state.area.width).saturating_sub(4))
}

/// Wraps text for a dialog, and ends it with an empty line.
pub(super) fn paragraph(state: &ConsoleState, text: &str) -> Vec<Line<'static>> {
    let mut lines: Vec<_> = wrap::words(text, text_width(state)).into_iter().map(Line::from).collect();
    lines.push(Line::default());
    lines
}

/// Asks whether to show the agent the files whose paths the user has pasted.
fn draw_file_offer(canvas: &mut Canvas<'_, '_>, files: &[PastedFile]) {
    let Canvas { state, theme, .. } = *canvas;
    let mut missing: Vec<_> = files.iter().filter_map(|file| file.missing.as_ref()).collect();
    // The files with a warning come first, so that a small screen cannot hide them.
    missing.sort_by_key(|file| file.warning.is_none());
    let mut lines = Vec::new();
    for file in &missing {
        let path = text::escape_invisible(&state.short_path(&file.path.to_string_lossy()));
        let style = if file.warning.is_some() { theme.bad } else { Style::new() };
        let text = format!("{path} is not in the sandbox.\n{}", file.describe());
        lines.extend(paragraph(state, &text).into_iter().map(|line| line.style(style)));
    }
    let title = if missing.len() == 1 { "Show this file?" } else { "Show these files?" };
    draw_window(canvas, WIDTH, title, theme.gate, lines, &[("y", "show it"), ("Esc", "paste only the text")]);
}

fn draw_trust(canvas: &mut Canvas<'_, '_>, dialog: &TrustDialog) {
    let Canvas { state, theme, .. } = *canvas;
    let mut lines = paragraph(
        state,
        "The project's .checkrein/ files have changed since you trusted them. They decide what a task here may see and do.",
    );
    let mut diff_rows = Vec::new();
    for line in dialog.diff.iter().skip(dialog.top) {
        let style = match line.chars().next() {
            Some('+') => theme.added,
            Some('-') => theme.removed,
            _ => theme.faint,
        };
        diff_rows.extend(
            wrap::words(&text::escape_invisible(line), text_width(state))
                .into_iter()
                .map(|row| Line::styled(row, style)),
        );
    }
    let room = usize::from(state.area.height).saturating_sub(lines.len() + 6).max(1);
    let hidden = diff_rows.len().saturating_sub(room);
    lines.extend(diff_rows.into_iter().take(room));
    lines.push(Line::from(if hidden > 0 {
        format!("↓ {}", text::count(hidden, "more line"))
    } else {
        String::new()
    }));
    let keys = [("T", "trust and start"), ("L", "start as last trusted"), ("Esc", "cancel")];
    draw_window(canvas, WIDTH, "Trust the changes?", theme.gate, lines, &keys);
}

fn draw_prompt(canvas: &mut Canvas<'_, '_>, prompt: &PromptDialog) {
    let Canvas { state, theme, .. } = *canvas;
    let mut choices = Line::default();
    for (index, choice) in prompt.choices.iter().enumerate() {
        choices.push_span(if index == prompt.choice {
            Span::styled(format!("(•) {choice}  "), theme.heading)
        } else {
            Span::styled(format!("( ) {choice}  "), theme.faint)
        });
    }
    let mut keys = vec![("Enter", prompt.verb)];
    if !prompt.choices.is_empty() {
        keys.push(("Tab", "choose"));
    }
    keys.push(("Esc", "cancel"));
    let mut lines = paragraph(state, &prompt.about);
    let field_row = lines.len();
    lines.extend([Line::default(), Line::default(), choices]);
    let inner = draw_window(canvas, WIDTH, prompt.title, theme.focus, lines, &keys);
    draw_text_field(canvas, row_of(inner, field_row), "> ", &prompt.text, true);
}

fn draw_kill_switch(canvas: &mut Canvas<'_, '_>, input: &Input) {
    let Canvas { state, theme, .. } = *canvas;
    let mut lines = paragraph(
        state,
        "Every run is frozen. Type kill to end them all and stop the queue. Their evidence and changes are kept.",
    );
    let field_row = lines.len();
    lines.extend([Line::default(), Line::default()]);
    let inner = draw_window(canvas, WIDTH, "Kill switch", theme.bad, lines, &[("Esc", "let them continue")]);
    draw_text_field(canvas, row_of(inner, field_row), "> ", input, true);
}

/// Draws the help, scrolled down by `top` lines.
fn draw_help(canvas: &mut Canvas<'_, '_>, top: usize) {
    let Canvas { state, theme, .. } = *canvas;
    let lines = help(state, theme);
    let hidden = hidden_help_lines(state);
    let shown = lines.len() - hidden;
    let palette_key = state.ui_config.keymap.how_to_trigger(ConsoleAction::Palette);
    let mut keys = vec![(palette_key.as_str(), "find an action"), ("Esc", "back")];
    if hidden > 0 {
        keys.insert(0, ("↓ ↑", "more"));
    }
    let width = (help_columns(state) * HELP_COLUMN_WIDTH + 4) as u16;
    draw_window(canvas, width, "Keys", theme.focus, lines.into_iter().skip(top).take(shown).collect(), &keys);
}

fn help_columns(state: &ConsoleState) -> usize {
    (usize::from(state.area.width.saturating_sub(4)) / HELP_COLUMN_WIDTH).clamp(1, 3)
}

/// Returns how many lines of the help do not fit on screen.
pub fn hidden_help_lines(state: &ConsoleState) -> usize {
    help(state, &Theme::default()).len().saturating_sub(state.area.height.saturating_sub(3).into())
}

/// Returns the lines of the help: each group of the action table in columns, and then the meaning of the symbols.
fn help(state: &ConsoleState, theme: &Theme) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for (title, bindings) in ACTION_TABLE {
        let rows = bindings.len().div_ceil(help_columns(state));
        lines.push(Line::styled(title, theme.heading));
        lines.extend((0..rows).map(|row| {
            let cells = bindings.iter().skip(row).step_by(rows).map(|binding| {
                let key = state
                    .ui_config
                    .keymap
                    .key_name(binding.action)
                    .map_or(":".into(), |key| key.replace("Shift-", "S-"));
                table_row([(key, theme.key), (binding.help.into(), Style::new())], [7, HELP_COLUMN_WIDTH - 7])
            });
            cells.flat_map(|line| line.spans).collect()
        }));
    }
    lines.push(Line::styled("Symbols", theme.heading));
    lines.extend(SYMBOL_LEGEND.map(Line::from));
    lines
}

fn draw_picker(canvas: &mut Canvas<'_, '_>, picker: &Picker) {
    let Canvas { state, theme, .. } = *canvas;
    let items = picker.matching();
    let block_reason =
        |pick: &PickerTarget| if let PickerTarget::Action(action) = pick { action.block_reason(state) } else { None };
    let rows = PICKER_ROWS.min(state.area.height.saturating_sub(6).into()).max(1);
    let inner = draw_window(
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
        .skip(layout::scroll_to_show(0, picker.cursor..picker.cursor + 1, items.len(), rows))
        .take(rows)
        .map(|(index, item)| {
            let is_selected = index == picker.cursor;
            let label_style = if block_reason(&item.target).is_some() { theme.faint } else { Style::new() };
            let style = |unselected| if is_selected { theme.selected } else { unselected };
            let cells = [
                (format!("{} {}", if is_selected { "▸" } else { " " }, item.label), style(label_style)),
                (format!("{:>9}", item.detail), style(theme.key)),
            ];
            (table_row(cells, [width.saturating_sub(10), 10]), Some(ClickTarget::Choice(index)))
        });
    canvas.draw_rows(Rect { height: rows as u16, ..row_of(inner, 1) }.intersection(inner), lines);
    let empty_message = if picker.items.is_empty() {
        "none is installed: see `checkrein agents`"
    } else {
        "nothing has that in its name"
    };
    let remark = items.get(picker.cursor).map_or(Some(empty_message.into()), |item| block_reason(&item.target));
    canvas.draw_lines(
        row_of(inner, rows + 1),
        [Line::styled(wrap::fit(&remark.unwrap_or_default(), width), theme.doubt)],
    );
    draw_text_field(canvas, row_of(inner, 0), "> ", &picker.text, true);
}

/// Returns one row of `area`, which is empty if the area has no such row.
pub(super) fn row_of(area: Rect, row: usize) -> Rect {
    Rect { y: area.y.saturating_add(row.min(1000) as u16), height: 1, ..area }.intersection(area)
}

/// Draws a one-line text field after `prefix`. If the field has the cursor, its text scrolls sideways to keep the
/// cursor in view.
pub(super) fn draw_text_field(
    canvas: &mut Canvas<'_, '_>,
    area: Rect,
    prefix: &'static str,
    input: &Input,
    has_cursor: bool,
) {
    let area = canvas.draw_inline(area, [(prefix.into(), None)]);
    if !area.is_empty() {
        let scroll = if has_cursor { input.visual_scroll(usize::from(area.width) - 1) } else { 0 };
        canvas.frame.render_widget(
            Paragraph::new(text::escape_invisible(input.value())).scroll((0, scroll.min(60_000) as u16)),
            area,
        );
        if has_cursor {
            canvas.frame.set_cursor_position((
                area.x + input.visual_cursor().saturating_sub(scroll).min(usize::from(area.width) - 1) as u16,
                area.y,
            ));
        }
    }
}

/// Draws a centred box with `lines` and a row of `keys`, and returns the area of the lines. The keys are shown even if
/// the lines do not fit.
pub(super) fn draw_window(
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
    let whole = block.inner(area);
    let theme = canvas.theme;
    let inner = Rect { height: whole.height.saturating_sub(1), ..whole };
    canvas.frame.render_widget(Clear, area);
    canvas.frame.render_widget(block, area);
    canvas.draw_lines(inner, lines);
    canvas.draw_lines(
        row_of(whole, inner.height.into()),
        [key_hints(keys.iter().map(|(key, label)| ((*key).to_owned(), *label)), theme)],
    );
    inner
}
