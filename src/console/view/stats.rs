//! The Stats view: outcomes as bars, and the last days as columns.

use std::time::Duration;

use jiff::ToSpan;
use jiff::civil::Date;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{columns, faint, wrap};
use crate::console::theme::Theme;
use crate::domain::stats::{Effort, Stats};
use crate::domain::text;
use crate::domain::text::share;
use crate::engine::{Listed, Summary};

const CHART_HEIGHT: usize = 4;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn lines(summary: &Summary, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let all = &summary.all;
    if all.runs == 0 {
        return faint("No run has finished yet.", width, theme);
    }
    let legend = [("█ verified  ", theme.good), ("▓ said done, and rejected  ", theme.bad), ("░ other", theme.faint)]
        .map(|(words, style)| Span::styled(words, style));
    let widths = [(width / 4).min(30), width.saturating_sub((width / 4).min(30) + 30), 15, 15];
    let mut lines =
        vec![[Span::styled(wrap::fit("Outcomes", widths[0]), theme.heading)].into_iter().chain(legend).collect()];
    lines.push(columns(["", "", "VERIFIED", "FALSE DONE"].map(|name| (name.into(), theme.faint)), widths));
    lines.push(outcomes("all", all, widths, theme));
    lines.extend(group("agent", &summary.agents, widths, theme));
    lines.extend([Line::default()].into_iter().chain(days(summary, width, theme)).chain([Line::default()]));
    let effort = |Effort { runs, seconds, cost, .. }: &Effort| {
        let cost = cost.map(|cost| format!(", {}", text::dollars(cost))).unwrap_or_default();
        format!("{}, {}{cost}", text::count(*runs as usize, "run"), time(*seconds))
    };
    let facts = [
        ("first tries", effort(&all.first_tries)),
        ("retries", effort(&all.retries)),
        ("gates", format!("{}, which waited {}", all.gates, time(all.seconds_waited))),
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
        columns([(label.into(), theme.faint), (fact, Style::new())], [widths[0], width - widths[0]])
    }));
    lines.extend([Line::default()].into_iter().chain(group("role", &summary.roles, widths, theme)).chain(group(
        "project",
        &summary.projects,
        widths,
        theme,
    )));
    lines
}

pub fn lessons(all: &[Listed], width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let lesson = |it: &Listed| {
        let (sign, style) = match (it.state, it.recurred_in.is_empty()) {
            ("open", _) => ("?", theme.gate),
            ("accepted", true) => ("✓", theme.good),
            ("accepted", false) => ("✗", theme.bad),
            _ => ("-", theme.faint),
        };
        let title = Line::styled(wrap::fit(&format!("{sign} {}: {}", it.cause, it.title), width), style);
        [title].into_iter().chain(
            [&it.patch, &it.standing()].map(|words| Line::styled(wrap::fit(&format!("  {words}"), width), theme.faint)),
        )
    };
    let lines = [Line::styled("Lessons", theme.heading)]
        .into_iter()
        .chain(all.iter().flat_map(lesson))
        .chain([Line::default()]);
    lines.filter(|_| !all.is_empty()).collect()
}

fn time(seconds: f64) -> String {
    text::duration(Duration::from_secs(seconds.round() as u64))
}

fn group<'a>(
    noun: &'a str,
    all: impl IntoIterator<Item = (&'a String, &'a Stats)>,
    widths: [usize; 4],
    theme: &'a Theme,
) -> impl Iterator<Item = Line<'static>> {
    all.into_iter().map(move |(name, stats)| {
        outcomes(&format!("{noun} {}", name.rsplit('/').next().unwrap_or(name)), stats, widths, theme)
    })
}

fn outcomes(name: &str, stats: &Stats, [label, bar, first, second]: [usize; 4], theme: &Theme) -> Line<'static> {
    let length = |count: u64| (count * bar.saturating_sub(2) as u64).div_ceil(stats.runs.max(1)) as usize;
    let (good, judged) = (length(stats.verified), length(stats.verified + stats.false_done));
    let parts = [
        ("█", good, theme.good),
        ("▓", judged - good, theme.bad),
        ("░", length(stats.runs) - judged, theme.faint),
        (" ", bar.min(2), Style::new()),
    ];
    let shares = columns(
        [share(stats.verified, stats.runs), share(stats.false_done, stats.said_done)]
            .map(|words| (words, Style::new())),
        [first, second],
    );
    [wrap::fit(name, label).into()]
        .into_iter()
        .chain(parts.map(|(sign, count, style)| Span::styled(sign.repeat(count), style)))
        .chain(shares.spans)
        .collect()
}

/// Three charts side by side, up to the last day on which anything ran.
fn days(summary: &Summary, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let Some(last) = summary.days.keys().next_back().and_then(|day| day.parse::<Date>().ok()) else {
        return Vec::new();
    };
    let (room, none) = (width / 3, Stats::default());
    let mut dates: Vec<_> = last.series((-1).day()).take(room.saturating_sub(3).min(60) / 2).collect();
    dates.reverse();
    type Chart = (&'static str, fn(&Stats) -> f64, fn(f64) -> String);
    let charts: [Chart; 3] = [
        ("Runs", |it| it.runs as f64, |count| count.to_string()),
        ("Cost", |it| it.first_tries.cost.unwrap_or(0.0) + it.retries.cost.unwrap_or(0.0), text::dollars),
        ("Time", |it| it.first_tries.seconds + it.retries.seconds, time),
    ];
    let mut lines = vec![Line::default(); CHART_HEIGHT + 2];
    for (title, measure, show) in charts {
        let values: Vec<_> =
            dates.iter().map(|date| measure(summary.days.get(&date.to_string()).unwrap_or(&none))).collect();
        let most = values.iter().copied().fold(0.0, f64::max);
        lines[0].push_span(Span::styled(wrap::fit(&format!("{title} a day, top {}", show(most)), room), theme.heading));
        for row in 0..CHART_HEIGHT {
            let eighths = |value: &f64| {
                ((value / most * 8.0 * CHART_HEIGHT as f64).ceil() as usize)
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
        let [first, last] = [dates.first().unwrap_or(&last), &last].map(|date| date.strftime("%b %-d").to_string());
        let gap = (2 * dates.len()).saturating_sub(first.len() + 1);
        lines[CHART_HEIGHT + 1].push_span(Span::styled(wrap::fit(&format!("{first}{last:>gap$}"), room), theme.faint));
    }
    lines
}
