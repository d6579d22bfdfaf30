//! Draws the PR tab: the pull request of the task's branch, its CI jobs and its unresolved comments.

use ratatui::style::Style;
use ratatui::text::Line;

use super::wrap;
use crate::console::pull_requests::pushed_branch;
use crate::console::state::ConsoleState;
use crate::console::theme::Theme;
use crate::describe::forge;
use crate::domain::forge::JobState;
use crate::domain::text;

const MAX_COMMENT_CHARS: usize = 2000;

/// Returns the tab's lines, once the forge has answered.
pub fn lines(state: &ConsoleState, theme: &Theme) -> Option<Vec<Line<'static>>> {
    let selected = state.selected_task()?;
    let width = state.panes().text_width();
    let mut lines = Vec::new();
    let mut add = |margin: &str, text: &str, style: Style| {
        let rows = wrap::words(&text::escape_invisible(text), width.saturating_sub(margin.chars().count()).max(1));
        let rows = if rows.is_empty() { vec![String::new()] } else { rows };
        lines.extend(rows.into_iter().map(|row| Line::styled(format!("{margin}{row}"), style)));
    };
    let status = match state.pull_requests.get(&selected.task.key)? {
        Ok(Some(status)) => status,
        Ok(None) => {
            add("", &format!("The branch {} has no pull request.", pushed_branch(selected)?.name), Style::new());
            add("", &format!("`checkrein apply {} --pull-request` opens one.", selected.task.id), theme.faint);
            return Some(lines);
        }
        Err(cause) => {
            add("", cause, theme.bad);
            return Some(lines);
        }
    };
    add("", &forge::headline(status), theme.heading);
    add("", &status.pull_request.title, Style::new());
    add("", &status.pull_request.url, theme.faint);
    if !status.jobs.is_empty() {
        add("", "", Style::new());
    }
    let mut jobs: Vec<_> = status.jobs.iter().collect();
    jobs.sort_by_key(|job| job.state as usize);
    for job in jobs {
        let (symbol, style) = match job.state {
            JobState::Failed => ("✗", theme.bad),
            JobState::Pending => ("●", theme.busy),
            JobState::Cancelled => ("-", theme.faint),
            JobState::Passed => ("✓", theme.good),
        };
        add("", &format!("{symbol} {}: {}", job.name, job.state), style);
    }
    for thread in &status.threads {
        add("", "", Style::new());
        if let Some((first, place)) = thread.first().and_then(|first| Some((first, forge::place(first)?))) {
            add("", &format!("{place}{}", if first.is_outdated { " (outdated)" } else { "" }), theme.hunk);
        }
        for comment in thread {
            add("", comment.author.as_deref().unwrap_or("someone"), theme.key);
            for line in text::shorten(comment.body.as_deref().unwrap_or_default(), MAX_COMMENT_CHARS).lines() {
                add("│ ", &line.replace('\t', "    "), Style::new());
            }
        }
    }
    Some(lines)
}
