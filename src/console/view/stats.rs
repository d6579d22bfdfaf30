//! Draws the Stats view: the lessons, the outcomes of runs as bars, and charts of the last days.

use std::time::Duration;

use jiff::ToSpan;
use jiff::civil::Date;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{faint_lines, table_row, wrap};
use crate::console::theme::Theme;
use crate::domain::stats::{RunTotals, Stats};
use crate::domain::text;
use crate::domain::text::share;
use crate::engine::{GroupedStats, LessonStatus};

const CHART_HEIGHT: usize = 4;
/// The block characters that fill 0 to 8 eighths of a cell.
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn lines(summary: &GroupedStats, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let all = &summary.all;
    if all.runs == 0 {
        return faint_lines("No run has finished yet.", width, theme);
    }
    let legend = [("█ verified  ", theme.good), ("▓ said done, and rejected  ", theme.bad), ("░ other", theme.faint)]
        .map(|(text, style)| Span::styled(text, style));
    let widths = [(width / 4).min(30), width.saturating_sub((width / 4).min(30) + 30), 15, 15];
    let mut heading = Line::from(Span::styled(wrap::fit("Outcomes", widths[0]), theme.heading));
    heading.spans.extend(legend);
    let mut lines = vec![heading];
    lines.push(table_row(["", "", "VERIFIED", "FALSE DONE"].map(|name| (name.into(), theme.faint)), widths));
    lines.push(outcome_row("all", all, widths, theme));
    lines.extend(group_rows("agent", &summary.agents, widths, theme));
    lines.push(Line::default());
    lines.extend(daily_charts(summary, width, theme));
    lines.push(Line::default());
    let effort = |RunTotals { runs, seconds, cost, .. }: &RunTotals| {
        let cost = cost.map(|cost| format!(", {}", text::dollars(cost))).unwrap_or_default();
        format!("{}, {}{cost}", text::count(*runs as usize, "run"), format_seconds(*seconds))
    };
    let facts = [
        ("first tries", effort(&all.first_tries)),
        ("retries", effort(&all.retries)),
        ("gates", format!("{}, which waited {}", all.gates, format_seconds(all.seconds_waited))),
        (
            "after faults",
            format!(
                "{} recovered, {} not repeated",
                text::count(all.recoveries as usize, "run"),
                text::count(all.repeats_prevented as usize, "action")
            ),
        ),
    ];
    lines.extend(facts.map(|(label, fact)| {
        table_row([(label.into(), theme.faint), (fact, Style::new())], [widths[0], width - widths[0]])
    }));
    lines.push(Line::default());
    lines.extend(group_rows("role", &summary.roles, widths, theme));
    lines.extend(group_rows("project", &summary.projects, widths, theme));
    lines
}

/// Lists each lesson with its patch and its state.
pub fn lessons(lessons: &[LessonStatus], width: usize, theme: &Theme) -> Vec<Line<'static>> {
    if lessons.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![Line::styled("Lessons", theme.heading)];
    for lesson in lessons {
        let (symbol, style) = match lesson.state {
            "open" => ("?", theme.gate),
            "accepted" if lesson.recurred_in.is_empty() => ("✓", theme.good),
            "accepted" => ("✗", theme.bad),
            _ => ("-", theme.faint),
        };
        lines.push(Line::styled(wrap::fit(&format!("{symbol} {}: {}", lesson.cause, lesson.title), width), style));
        for detail in [&lesson.patch, &lesson.describe_state()] {
            lines.push(Line::styled(wrap::fit(&format!("  {detail}"), width), theme.faint));
        }
    }
    lines.push(Line::default());
    lines
}

fn format_seconds(seconds: f64) -> String {
    text::duration(Duration::from_secs(seconds.round() as u64))
}

/// Returns a row of outcomes for each agent, role or project.
fn group_rows<'a>(
    noun: &'a str,
    all: impl IntoIterator<Item = (&'a String, &'a Stats)>,
    widths: [usize; 4],
    theme: &'a Theme,
) -> impl Iterator<Item = Line<'static>> {
    all.into_iter().map(move |(name, stats)| {
        outcome_row(&format!("{noun} {}", name.rsplit('/').next().unwrap_or(name)), stats, widths, theme)
    })
}

/// Renders one row: a name, a bar of the runs' outcomes, and the shares of verified and of falsely reported runs.
fn outcome_row(
    name: &str,
    stats: &Stats,
    [label_width, bar_width, verified_width, false_done_width]: [usize; 4],
    theme: &Theme,
) -> Line<'static> {
    let length = |count: u64| (count * bar_width.saturating_sub(2) as u64).div_ceil(stats.runs.max(1)) as usize;
    let verified_end = length(stats.verified);
    let false_done_end = length(stats.verified + stats.false_done);
    let parts = [
        ("█", verified_end, theme.good),
        ("▓", false_done_end - verified_end, theme.bad),
        ("░", length(stats.runs) - false_done_end, theme.faint),
        (" ", bar_width.min(2), Style::new()),
    ];
    let shares = table_row(
        [share(stats.verified, stats.runs), share(stats.false_done, stats.said_done)].map(|text| (text, Style::new())),
        [verified_width, false_done_width],
    );
    [wrap::fit(name, label_width).into()]
        .into_iter()
        .chain(parts.map(|(block, count, style)| Span::styled(block.repeat(count), style)))
        .chain(shares.spans)
        .collect()
}

/// A chart's title, the function that takes its value from one day's statistics, and the function that formats a value.
type DailyChart = (&'static str, fn(&Stats) -> f64, fn(f64) -> String);

/// Renders three charts side by side. They end at the last day on which anything ran.
fn daily_charts(summary: &GroupedStats, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let Some(last) = summary.days.keys().next_back().and_then(|day| day.parse::<Date>().ok()) else {
        return Vec::new();
    };
    let room = width / 3;
    let empty_day = Stats::default();
    let mut dates: Vec<_> = last.series((-1).day()).take(room.saturating_sub(3).min(60) / 2).collect();
    dates.reverse();
    let charts: [DailyChart; 3] = [
        ("Runs", |day| day.runs as f64, |count| count.to_string()),
        ("Cost", |day| day.first_tries.cost.unwrap_or(0.0) + day.retries.cost.unwrap_or(0.0), text::dollars),
        ("Time", |day| day.first_tries.seconds + day.retries.seconds, format_seconds),
    ];
    let mut lines = vec![Line::default(); CHART_HEIGHT + 2];
    for (title, measure, format_value) in charts {
        let values: Vec<_> =
            dates.iter().map(|date| measure(summary.days.get(&date.to_string()).unwrap_or(&empty_day))).collect();
        let highest = values.iter().copied().fold(0.0, f64::max);
        lines[0].push_span(Span::styled(
            wrap::fit(&format!("{title} a day, top {}", format_value(highest)), room),
            theme.heading,
        ));
        for row in 0..CHART_HEIGHT {
            let eighths = |value: &f64| {
                ((value / highest * 8.0 * CHART_HEIGHT as f64).ceil() as usize)
                    .saturating_sub(8 * (CHART_HEIGHT - 1 - row))
                    .min(8)
            };
            let bars: String = values
                .iter()
                .flat_map(|value| {
                    [if row + 1 == CHART_HEIGHT && *value == 0.0 { '·' } else { EIGHTHS[eighths(value)] }, ' ']
                })
                .collect();
            lines[row + 1].push_span(Span::styled(wrap::fit(&bars, room), theme.busy));
        }
        let first = dates.first().unwrap_or(&last).strftime("%b %-d").to_string();
        let last = last.strftime("%b %-d").to_string();
        let gap = (2 * dates.len()).saturating_sub(first.len() + 1);
        lines[CHART_HEIGHT + 1].push_span(Span::styled(wrap::fit(&format!("{first}{last:>gap$}"), room), theme.faint));
    }
    lines
}
