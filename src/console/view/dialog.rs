//! What lies over the screen and has the keys: a question, a text field, or the help.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Clear, Padding};
use tui_input::Input;

use super::{hints, put};
use crate::console::actions::TABLE;
use crate::console::state::{Mode, State};
use crate::console::theme::Theme;
use crate::console::wrap;
use crate::domain::text;

const WIDTH: u16 = 64;
const HELP_WIDTH: u16 = 78;

pub fn draw(frame: &mut Frame<'_>, state: &State, theme: &Theme) {
    let width = usize::from(WIDTH.min(state.area.width).saturating_sub(4));
    let prose = |prose: &str| {
        wrap::words(prose, width).into_iter().map(Line::from).chain([Line::default()]).collect::<Vec<_>>()
    };
    let keys =
        |keys: &[(&str, &'static str)]| hints(keys.iter().map(|(key, label)| ((*key).to_owned(), *label)), theme);
    match &state.mode {
        Mode::Browsing | Mode::Typing(_) => {}
        Mode::Confirm(question) => {
            let lines =
                [prose(&question.text), vec![keys(&[(&question.key.to_string(), question.verb), ("Esc", "cancel")])]]
                    .concat();
            window(frame, WIDTH, question.title, theme.focus, lines);
        }
        Mode::Reason { subject, text, always, .. } => {
            let above = prose(&format!("Deny {}. The agent is told why:", text::shorten(subject, 200)));
            let saving = Line::from(format!("[{}] save this denial for always", if *always { 'x' } else { ' ' }));
            let below = vec![saving, keys(&[("Enter", "deny"), ("Tab", "always"), ("Esc", "cancel")])];
            with_field(frame, "Deny", theme.gate, above, text, below);
        }
        Mode::Reply { question, text, .. } => {
            let below = vec![keys(&[("Enter", "send"), ("Esc", "cancel")])];
            with_field(frame, "Answer", theme.gate, prose(&text::shorten(&text::visible(question), 400)), text, below);
        }
        Mode::Retry { target, text, is_fresh } => {
            let above = prose(&format!(
                "Another run goes on from {}. The agent is told what checkrein found, and this:",
                target.name()
            ));
            let fresh = Line::from(format!(
                "[{}] start afresh, without its change and conversation",
                if *is_fresh { 'x' } else { ' ' }
            ));
            let below = vec![fresh, keys(&[("Enter", "retry"), ("Tab", "afresh"), ("Esc", "cancel")])];
            with_field(frame, "Retry", theme.focus, above, text, below);
        }
        Mode::Resolve(act) => {
            let about = prose(&text::visible(&format!(
                "{}. Its request id is {}. Look for yourself: did it happen?",
                act.in_words(),
                act.request_id
            )));
            window(
                frame,
                WIDTH,
                "Settle",
                theme.gate,
                [about, vec![keys(&[("H", "it happened"), ("D", "it did not"), ("Esc", "cancel")])]].concat(),
            );
        }
        Mode::KillSwitch(word) => {
            let above = prose(
                "Every run is frozen. Type kill to end them all and stop admission. Their evidence and changes are kept.",
            );
            with_field(frame, "Kill switch", theme.bad, above, word, vec![keys(&[("Esc", "let them go on")])]);
        }
        Mode::Help => {
            let entry = |binding: &crate::console::actions::Binding| {
                [Span::styled(format!("{:7}", binding.key_name()), theme.key), format!("{:30}", binding.help).into()]
            };
            let (left, right) = TABLE.split_at(TABLE.len().div_ceil(2));
            let rows = left.iter().enumerate().map(|(row, binding)| {
                entry(binding).into_iter().chain(right.get(row).into_iter().flat_map(entry)).collect()
            });
            let signs = [
                "? needs you   ± to review   ! went wrong    ● running   ‖ paused",
                "○ queued   ✓ verified   ~ not verified   ✗ failed   - cancelled",
            ];
            let signs = signs.map(|line| Line::styled(line, theme.faint));
            window(frame, HELP_WIDTH, "Keys", theme.focus, rows.chain([Line::default()]).chain(signs).collect());
        }
    }
}

fn with_field(
    frame: &mut Frame<'_>,
    title: &str,
    border: Style,
    above: Vec<Line<'_>>,
    input: &Input,
    below: Vec<Line<'_>>,
) {
    let row = above.len() as u16;
    let inner = window(frame, WIDTH, title, border, [above, vec![Line::from("> "), Line::default()], below].concat());
    let field =
        Rect { x: inner.x + 2, y: inner.y + row, width: inner.width.saturating_sub(2), height: 1 }.intersection(inner);
    if !field.is_empty() {
        let scroll = input.visual_scroll(usize::from(field.width) - 1);
        frame.render_widget(
            ratatui::widgets::Paragraph::new(text::visible(input.value())).scroll((0, scroll as u16)),
            field,
        );
        frame.set_cursor_position((
            field.x + (input.visual_cursor().saturating_sub(scroll) as u16).min(field.width - 1),
            field.y,
        ));
    }
}

/// Gives the area of its lines.
fn window(frame: &mut Frame<'_>, width: u16, title: &str, border: Style, lines: Vec<Line<'_>>) -> Rect {
    let area = frame.area().centered(Constraint::Length(width), Constraint::Length(lines.len().min(1000) as u16 + 2));
    let block = Block::bordered().border_style(border).title(format!(" {title} ")).padding(Padding::horizontal(1));
    let inner = block.inner(area);
    frame.render_widget(Clear, area);
    frame.render_widget(block, area);
    put(frame, inner, lines);
    inner
}
