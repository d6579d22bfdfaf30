//! The Diff tab: the files, and their hunks.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders};
use unicode_width::UnicodeWidthStr;

use super::layout::window;
use super::{Canvas, Spot, columns, detail, page, wrap};
use crate::console::reading::diff::{FileDiff, Piece, Row, Sheet};
use crate::console::reading::syntax::Token;
use crate::console::review::Review;
use crate::console::state::State;
use crate::console::theme::Theme;
use crate::domain::run::Run;
use crate::domain::text;

pub fn panes(state: &State) -> [Rect; 2] {
    let files = state.sheet().map_or_else(|| state.run().map_or(0, |run| run.size().files), |sheet| sheet.files.len());
    state.panes().diff(files, detail::page(state).height)
}

pub(super) fn draw(canvas: &mut Canvas<'_, '_>, text_area: Rect, run: &Run) {
    let (state, theme, none) = (canvas.state, canvas.theme, Review::default());
    let Some(sheet) = state.sheet().filter(|sheet| !sheet.files.is_empty()) else {
        let words = match (state.sheet(), state.known.progress) {
            (Some(_), _) => if run.is_live() { "Nothing has changed yet." } else { "Nothing changed." }.into(),
            (None, Some((done, all))) => format!("Reading the change: {done} of {all} files…"),
            (None, None) => "Reading the change…".into(),
        };
        return canvas.remark(text_area, &words);
    };
    let ([list, area], review) = (panes(state), state.review().unwrap_or(&none));
    files(canvas, list, sheet, review);
    let width = usize::from(area.width).saturating_sub(1);
    let row = |(at, row): (usize, &Row)| {
        let place = sheet.stop_at(at);
        let (stop, file) = (&sheet.stops[place], &*sheet.files[sheet.stops[place].file]);
        let mark =
            |sign: &'static str| Span::styled(format!("{sign} "), if sign == "[ ]" { theme.faint } else { theme.key });
        let spans = match row {
            Row::Gap => Vec::new(),
            Row::Name(name) => vec![
                if at == stop.rows.start { mark(review.sign(file)) } else { "    ".into() },
                Span::styled(name.clone(), theme.heading),
            ],
            Row::Flag(flag) => vec![Span::styled(flag.clone(), theme.gate)],
            Row::Remark(remark) => vec![Span::styled(remark.clone(), theme.doubt)],
            Row::Heading => {
                let comment = review.comment(file, stop.hunk).map(|words| {
                    Span::styled(format!("  ✎ {}", text::visible(&text::shorten(words, width))), theme.gate)
                });
                let sign =
                    (file.hunks.len() > 1).then(|| mark(if review.is_marked(file, stop.hunk) { "[x]" } else { "[ ]" }));
                sign.into_iter()
                    .chain([Span::styled(file.hunks[stop.hunk - 1].0.clone(), theme.hunk)])
                    .chain(comment)
                    .collect()
            }
            Row::Unified(piece) => line(file, Some(piece), None, sheet.digits, width, theme),
            Row::Split(sides) => {
                let [old, new] = [0, 1].map(|side| {
                    line(file, sides[side].as_ref(), Some(side), sheet.digits, width.saturating_sub(1) / 2, theme)
                });
                [old, vec![Span::styled("│", theme.border)], new].concat()
            }
        };
        let cursor = Span::styled(
            if place == state.cursor && state.is_open && !matches!(row, Row::Gap) { "▌" } else { " " },
            theme.focus,
        );
        ([cursor].into_iter().chain(spans).collect::<Line<'_>>(), Some(Spot::Row(place)))
    };
    canvas.rows(area, sheet.rows.iter().enumerate().skip(state.scroll).map(row));
    page::scroll_bar(canvas, area, state.scroll, sheet.rows.len());
}

fn files(canvas: &mut Canvas<'_, '_>, area: Rect, sheet: &Sheet, review: &Review) {
    let (theme, current) = (canvas.theme, sheet.stops.get(canvas.state.cursor).map_or(0, |stop| stop.file));
    let is_beside = area.width < canvas.panes.body.width;
    let place = Line::styled(format!(" file {} of {} ", current + 1, sheet.files.len()), theme.faint).right_aligned();
    let block = Block::new().border_style(theme.border);
    let block =
        if is_beside { block.borders(Borders::RIGHT) } else { block.borders(Borders::BOTTOM).title_bottom(place) };
    let (inner, height) = (block.inner(area), usize::from(block.inner(area).height));
    canvas.frame.render_widget(block, area);
    let row = |place: usize| {
        let (file, style) = (&*sheet.files[place], |usual| if place == current { theme.selected } else { usual });
        let (added, removed) = (format!("+{}", file.count('+')), format!("-{}", file.count('-')));
        let widths = [
            5,
            usize::from(inner.width).saturating_sub(added.len() + removed.len() + 9),
            2,
            added.len() + 1,
            removed.len() + 1,
        ];
        // Of a long path the end says the most.
        let path = text::visible(&file.change.path.to_string());
        let cut = path.chars().count().saturating_sub(widths[1].saturating_sub(1));
        let path = if cut > 0 { format!("…{}", path.chars().skip(cut + 1).collect::<String>()) } else { path };
        let cells = [
            (format!(" {}", review.sign(file)), theme.faint),
            (path, Style::new()),
            (if file.flags.is_empty() { "" } else { "⚑" }.into(), theme.gate),
            (added, theme.good),
            (removed, theme.bad),
        ];
        (columns(cells.map(|(text, usual)| (text, style(usual))), widths), Some(Spot::File(place)))
    };
    canvas.rows(
        inner,
        (window(current.saturating_sub(height / 2), current..current + 1, sheet.files.len(), height)
            ..sheet.files.len())
            .map(row),
    );
}

/// Exactly `width` columns. With no `side`, a removed line has its old number and any other its new.
fn line(
    file: &FileDiff,
    piece: Option<&Piece>,
    side: Option<usize>,
    digits: usize,
    width: usize,
    theme: &Theme,
) -> Vec<Span<'static>> {
    let Some(Piece { line: at, bytes }) = piece else { return vec![" ".repeat(width).into()] };
    let line = &file.lines[*at];
    let (base, word, sign) = match line.sign {
        '+' => (theme.added, theme.added_word, theme.good),
        '-' => (theme.removed, theme.removed_word, theme.bad),
        _ => Default::default(),
    };
    let number = line.numbers[side.unwrap_or((line.sign != '-').into())];
    let (number, lead) =
        if bytes.start == 0 { (format!("{number:>digits$} "), line.sign) } else { (" ".repeat(digits + 1), '↪') };
    let mut spans = vec![Span::styled(number, theme.faint), Span::styled(lead.to_string(), base.patch(sign))];
    // With no background of its own, a removed line is known by its colour.
    let tokens =
        file.colours.get().filter(|_| line.sign != '-' || base.bg.is_some()).map_or(&[][..], |colours| &colours[*at]);
    let style_at = |byte: usize| {
        let token = tokens
            .iter()
            .find(|(range, _)| range.contains(&byte))
            .map_or(Style::new(), |(_, token)| colour(*token, theme));
        base.patch(token).patch(if line.words.iter().any(|range| range.contains(&byte)) { word } else { Style::new() })
    };
    let (text, room) = (&line.text[bytes.clone()], width.saturating_sub(digits + 2));
    let styled: Vec<_> =
        text.char_indices().map(|(offset, character)| (character, style_at(bytes.start + offset))).collect();
    spans.extend(
        styled
            .chunk_by(|a, b| a.1 == b.1)
            .map(|run| Span::styled(run.iter().map(|(character, _)| character).collect::<String>(), run[0].1)),
    );
    spans.push(Span::styled(wrap::fit("", room.saturating_sub(text.width())), base));
    spans
}

fn colour(token: Token, theme: &Theme) -> Style {
    match token {
        Token::Keyword => theme.keyword,
        Token::String => theme.string,
        Token::Comment => theme.comment,
        Token::Number => theme.number,
        Token::Name => theme.name,
    }
}
