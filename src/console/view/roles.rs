//! Draws the Roles view: a table of the roles, and below it each rule of the selected role, with its source and how
//! many requests it has decided.

use std::cmp::Reverse;
use std::collections::HashMap;

use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use super::layout::scroll_to_show;
use super::{Canvas, ClickTarget, page, table_row, wrap};
use crate::console::state::ConsoleState;
use crate::console::theme::Theme;
use crate::domain::gate::RememberedAnswer;
use crate::domain::role::{Decision, Role, Ruling};
use crate::engine::MAX_RUNS_FOR_RULE_COUNTS;

/// Returns the areas of the table of roles and of the rules.
pub fn panes(state: &ConsoleState) -> [Rect; 2] {
    let main = state.panes().main;
    let count = state.cache.roles.as_ref().map_or(0, |roles| roles.all.len());
    Layout::vertical([Constraint::Length((main.height / 2).min(count.min(1000) as u16 + 3)), Constraint::Fill(1)])
        .areas(main)
}

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let Canvas { state, theme, .. } = *canvas;
    let [above, below] = panes(state);
    let Some(roles) = &state.cache.roles else { return };
    let table = canvas
        .draw_box(above, &format!("Roles in {}", state.short_path(&roles.project.to_string_lossy())), false)
        .inner(Margin::new(1, 0));
    let width = usize::from(table.width);
    let widths = if width < 110 {
        [width / 6, width * 3 / 10, width / 3, width / 5, 0]
    } else {
        [width / 7, width * 2 / 7, width / 5, width / 7, width / 5]
    };
    let rows = roles.all.iter().enumerate().map(|(index, (name, loaded))| {
        let [writes, commands, network] =
            loaded.as_ref().map_or_else(|_| ["cannot be read", "", ""].map(String::from), |(role, _)| role.summary());
        let mut beyond_sandbox = Vec::new();
        if let Ok((role, _)) = loaded {
            beyond_sandbox.extend(role.actions.keys().map(String::as_str));
            if !role.propose.is_empty() {
                beyond_sandbox.push("proposes");
            }
        }
        let name = format!("{}{name}", if index == state.cursor { "▸" } else { " " });
        let style = if index == state.cursor { theme.selected } else { Style::new() };
        let cells = [name, writes, commands, network, beyond_sandbox.join(", ")].map(|text| (text, style));
        (table_row(cells, widths), Some(ClickTarget::Row(index)))
    });
    let heading = table_row(
        [" ROLE", "WRITES", "COMMANDS", "NETWORK", "BEYOND THE SANDBOX"].map(|name| (name.into(), theme.faint)),
        widths,
    );
    let top = scroll_to_show(0, state.cursor..state.cursor + 1, roles.all.len(), table.height.saturating_sub(1).into());
    canvas.draw_rows(table, [(heading, None)].into_iter().chain(rows.skip(top)));
    let name = roles.all.get(state.cursor).map_or("", |(name, _)| name);
    let inner = canvas.draw_box(
        below,
        &format!("The rules of {name}, as fired in the last {MAX_RUNS_FOR_RULE_COUNTS} runs here"),
        false,
    );
    page::draw(canvas, inner.inner(Margin::new(1, 0)));
}

/// Returns the table of the selected role's rules. The rules that have decided a request come first.
pub fn rules(state: &ConsoleState, width: usize, theme: &Theme) -> Option<Vec<Line<'static>>> {
    let roles = state.cache.roles.as_ref()?;
    let (role, answers) = match &roles.all.get(state.cursor)?.1 {
        Ok(loaded) => loaded,
        Err(error) => {
            return Some(
                wrap::words(&error.one_line(), width).into_iter().map(|line| Line::styled(line, theme.bad)).collect(),
            );
        }
    };
    let mut rows = rule_rows(role, answers, &roles.rule_counts);
    rows.sort_by_key(|row| (Reverse(row.times_fired.is_some_and(|count| count > 0)), row.times_fired.is_none()));
    let widths = [22, width.saturating_sub(29) / 2, 7, width.saturating_sub(29).div_ceil(2)];
    let mut lines = vec![table_row(["KEY", "RULE", "FIRED", "FROM"].map(|name| (name.into(), theme.faint)), widths)];
    for RuleRow { key, text, times_fired, source } in rows {
        let count = match times_fired {
            Some(count) => (format!("{count:>5}"), if count > 0 { theme.heading } else { theme.faint }),
            None => (String::new(), theme.faint),
        };
        let mut shown_source = state.short_path(&source);
        if shown_source.len() >= widths[3] {
            shown_source = source.rsplit('/').next().unwrap_or_default().replace(".toml", "");
        }
        lines.push(table_row([(key, Style::new()), (text, Style::new()), count, (shown_source, theme.faint)], widths));
    }
    Some(lines)
}

struct RuleRow {
    key: String,
    text: String,
    /// How many requests the rule has decided, or `None` for an entry that is not counted.
    times_fired: Option<u32>,
    source: String,
}

/// Lists a role's defaults, rules and actions, and then the user's saved answers.
fn rule_rows(role: &Role, answers: &[RememberedAnswer], rule_counts: &HashMap<String, u32>) -> Vec<RuleRow> {
    let count_firings = |name: &str| -> u32 {
        rule_counts.iter().filter(|(rule, _)| rule.contains(name)).map(|(_, count)| count).sum()
    };
    let mut rows = Vec::new();
    for (table, list, rules) in role.lists() {
        if list == "allow" {
            let default = if table == "commands" { role.commands.default } else { role.network.default };
            let decision = default.unwrap_or(Decision::Deny);
            let key = format!("{table}.default");
            let Ruling { rule, source, .. } = Ruling::by_default(role, &key, decision);
            rows.push(RuleRow { key, text: decision.to_string(), times_fired: Some(count_firings(&rule)), source });
        }
        // These lists only set up the sandbox, and decide nothing while a run works.
        let is_counted = !["read", "hide", "hide_untracked", "show", "host"].contains(&list);
        let key = format!("{table}.{list}");
        for rule in rules {
            let times_fired =
                is_counted.then(|| count_firings(&Ruling::by_rule(Decision::Allow, &key, rule, &role.name).rule));
            rows.push(RuleRow { key: key.clone(), text: rule.text.clone(), times_fired, source: rule.source.clone() });
        }
    }
    for (name, action) in &role.actions {
        rows.push(RuleRow {
            key: "actions".into(),
            text: name.clone(),
            times_fired: None,
            source: action.source.clone(),
        });
    }
    for answer in answers {
        let key = format!("always {}", if answer.approved { "allowed" } else { "denied" });
        rows.push(RuleRow { key, text: answer.covers.clone(), times_fired: None, source: answer.source.clone() });
    }
    rows
}
