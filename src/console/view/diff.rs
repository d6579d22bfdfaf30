//! Draws the Diff tab: the list of files, and their hunks.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::layout::scroll_to_show;
use super::{Canvas, ClickTarget, detail, page, table_row, wrap};
use crate::console::reading::diff::{DiffLayout, DiffRow, FileDiff, LineSegment};
use crate::console::reading::syntax::SyntaxKind;
use crate::console::state::ConsoleState;
use crate::console::theme::Theme;
use crate::domain::review::DraftReview;
use crate::domain::run::Run;
use crate::domain::text;

/// Returns the areas of the file list and of the hunks.
pub fn panes(state: &ConsoleState) -> [Rect; 2] {
    let files = state
        .diff_layout()
        .map_or_else(|| state.run().map_or(0, |run| run.size().files), |diff_layout| diff_layout.files.len());
    state.panes().diff_areas(files, detail::page_area(state).height)
}

pub(super) fn draw(canvas: &mut Canvas<'_, '_>, text_area: Rect, run: &Run) {
    let Canvas { state, theme, .. } = *canvas;
    let Some(diff_layout) = state.diff_layout().filter(|diff_layout| !diff_layout.files.is_empty()) else {
        let remark = match (state.diff_layout(), state.cache.progress) {
            (Some(_), _) => if run.is_live() { "Nothing has changed yet." } else { "Nothing changed." }.into(),
            (None, Some((done, total))) => format!("Reading the change: {done} of {total} files…"),
            (None, None) => "Reading the change…".into(),
        };
        return canvas.draw_placeholder(text_area, &remark);
    };
    let [list, area] = panes(state);
    let no_review = DraftReview::default();
    let review = state.review().unwrap_or(&no_review);
    draw_file_list(canvas, list, diff_layout, review);
    let width = usize::from(area.width).saturating_sub(1);
    let row = |(row_index, row): (usize, &DiffRow)| {
        let index = diff_layout.position_at_row(row_index);
        let position = &diff_layout.hunk_positions[index];
        let file = &*diff_layout.files[position.file];
        let mark = |checkbox: &'static str| {
            Span::styled(format!("{checkbox} "), if checkbox == "[ ]" { theme.faint } else { theme.key })
        };
        let spans = match row {
            DiffRow::Gap => Vec::new(),
            DiffRow::Name(name) => vec![
                if row_index == position.rows.start { mark(review.checkbox(file)) } else { "    ".into() },
                Span::styled(name.clone(), theme.heading),
            ],
            DiffRow::Flag(flag) => vec![Span::styled(flag.clone(), theme.gate)],
            DiffRow::Remark(remark) => vec![Span::styled(remark.clone(), theme.doubt)],
            DiffRow::Heading => {
                let mut spans = Vec::new();
                if file.hunks.len() > 1 {
                    spans.push(mark(if review.is_hunk_marked(file, position.hunk) { "[x]" } else { "[ ]" }));
                }
                let (heading, _) = &file.hunks[position.hunk - 1];
                spans.push(Span::styled(heading.clone(), theme.hunk));
                if let Some(comment) = review.comment(file, position.hunk) {
                    spans.push(Span::styled(
                        format!("  ✎ {}", text::escape_invisible(&text::shorten(comment, width))),
                        theme.gate,
                    ));
                }
                spans
            }
            DiffRow::Unified(segment) => segment_spans(file, Some(segment), None, diff_layout.digits, width, theme),
            DiffRow::Split(sides) => {
                let [old, new] = [0, 1].map(|side| {
                    segment_spans(
                        file,
                        sides[side].as_ref(),
                        Some(side),
                        diff_layout.digits,
                        width.saturating_sub(1) / 2,
                        theme,
                    )
                });
                [old, vec![Span::styled("│", theme.border)], new].concat()
            }
        };
        let cursor = Span::styled(
            if index == state.cursor && state.is_task_open && !matches!(row, DiffRow::Gap) { "▌" } else { " " },
            theme.focus,
        );
        ([cursor].into_iter().chain(spans).collect::<Line<'_>>(), Some(ClickTarget::Row(index)))
    };
    canvas.draw_rows(area, diff_layout.rows.iter().enumerate().skip(state.scroll).map(row));
    page::draw_scroll_bar(canvas, area, state.scroll, diff_layout.rows.len());
}

fn draw_file_list(canvas: &mut Canvas<'_, '_>, area: Rect, diff_layout: &DiffLayout, review: &DraftReview) {
    let theme = canvas.theme;
    let current = diff_layout.hunk_positions.get(canvas.state.cursor).map_or(0, |position| position.file);
    let is_beside = area.width < canvas.panes.body.width;
    let counter =
        Line::styled(format!(" file {} of {} ", current + 1, diff_layout.files.len()), theme.faint).right_aligned();
    let block = Block::new().border_style(theme.border);
    let block =
        if is_beside { block.borders(Borders::RIGHT) } else { block.borders(Borders::BOTTOM).title_bottom(counter) };
    let inner = block.inner(area);
    let height = usize::from(inner.height);
    canvas.frame.render_widget(block, area);
    let row = |index: usize| {
        let file = &*diff_layout.files[index];
        let style = |unselected| if index == current { theme.selected } else { unselected };
        let added = format!("+{}", file.count_lines('+'));
        let removed = format!("-{}", file.count_lines('-'));
        let widths = [
            5,
            usize::from(inner.width).saturating_sub(added.len() + removed.len() + 9),
            2,
            added.len() + 1,
            removed.len() + 1,
        ];
        // A long path keeps its end, which is the most informative part.
        let path = wrap::keep_end(&file.change.path.to_string(), widths[1].saturating_sub(1));
        let cells = [
            (format!(" {}", review.checkbox(file)), theme.faint),
            (path, Style::new()),
            (if file.flags.is_empty() { "" } else { "⚑" }.into(), theme.gate),
            (added, theme.good),
            (removed, theme.bad),
        ];
        (table_row(cells.map(|(text, unselected)| (text, style(unselected))), widths), Some(ClickTarget::File(index)))
    };
    let top = scroll_to_show(current.saturating_sub(height / 2), current..current + 1, diff_layout.files.len(), height);
    canvas.draw_rows(inner, (top..diff_layout.files.len()).map(row));
}

/// Renders a segment of a diff line in exactly `width` columns. `side` is 0 for the old side and 1 for the new. Without
/// one, a removed line shows its old number and any other line its new number.
fn segment_spans(
    file: &FileDiff,
    segment: Option<&LineSegment>,
    side: Option<usize>,
    digits: usize,
    width: usize,
    theme: &Theme,
) -> Vec<Span<'static>> {
    let Some(LineSegment { line: line_index, bytes }) = segment else { return vec![" ".repeat(width).into()] };
    let line = &file.lines[*line_index];
    let (line_style, word_style, sign_style) = match line.sign {
        '+' => (theme.added, theme.added_word, theme.good),
        '-' => (theme.removed, theme.removed_word, theme.bad),
        _ => Default::default(),
    };
    let number = line.numbers[side.unwrap_or((line.sign != '-').into())];
    let (number, marker) =
        if bytes.start == 0 { (format!("{number:>digits$} "), line.sign) } else { (" ".repeat(digits + 1), '↪') };
    let mut spans =
        vec![Span::styled(number, theme.faint), Span::styled(marker.to_string(), line_style.patch(sign_style))];
    // If the theme gives a removed line no background, its text colour is all that shows that it was removed. Syntax
    // highlighting would hide that colour, so it is left out.
    let tokens = match file.colours.get() {
        Some(colours) if line.sign != '-' || line_style.bg.is_some() => &colours[*line_index][..],
        _ => &[],
    };
    let style_at = |byte: usize| {
        let token = tokens
            .iter()
            .find(|(range, _)| range.contains(&byte))
            .map_or(Style::new(), |(_, token)| token_style(*token, theme));
        line_style.patch(token).patch(if line.changed_words.iter().any(|range| range.contains(&byte)) {
            word_style
        } else {
            Style::new()
        })
    };
    let text = &line.text[bytes.clone()];
    let room = width.saturating_sub(digits + 2);
    // A grapheme takes the style of its first byte, so that no span starts in the middle of one.
    let graphemes: Vec<_> =
        text.grapheme_indices(true).map(|(offset, grapheme)| (grapheme, style_at(bytes.start + offset))).collect();
    for same_style in graphemes.chunk_by(|(_, a), (_, b)| a == b) {
        let (_, style) = same_style[0];
        spans.push(Span::styled(same_style.iter().map(|(grapheme, _)| *grapheme).collect::<String>(), style));
    }
    spans.push(Span::styled(wrap::fit("", room.saturating_sub(text.width())), line_style));
    spans
}

fn token_style(token: SyntaxKind, theme: &Theme) -> Style {
    match token {
        SyntaxKind::Keyword => theme.keyword,
        SyntaxKind::String => theme.string,
        SyntaxKind::Comment => theme.comment,
        SyntaxKind::Number => theme.number,
        SyntaxKind::Name => theme.name,
    }
}
