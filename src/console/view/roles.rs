//! The Roles view: roles against permissions, and below them each rule of one, with its source and how often it has decided.

use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use super::layout::window;
use super::{Canvas, Spot, columns, page, wrap};
use crate::console::state::State;
use crate::console::theme::Theme;
use crate::domain::role::{Decision, Ruling};
use crate::engine::COUNTED_RUNS;

pub fn panes(state: &State) -> [Rect; 2] {
    let (main, count) = (state.panes().main, state.known.roles.as_ref().map_or(0, |roles| roles.all.len()));
    Layout::vertical([Constraint::Length((main.height / 2).min(count.min(1000) as u16 + 3)), Constraint::Fill(1)])
        .areas(main)
}

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let (state, theme, [above, below]) = (canvas.state, canvas.theme, panes(canvas.state));
    let Some(roles) = &state.known.roles else { return };
    let table = canvas
        .boxed(above, &format!("Roles in {}", state.short_path(&roles.project.to_string_lossy())), false)
        .inner(Margin::new(1, 0));
    let width = usize::from(table.width);
    let widths = if width < 110 {
        [width / 6, width * 3 / 10, width / 3, width / 5, 0]
    } else {
        [width / 7, width * 2 / 7, width / 5, width / 7, width / 5]
    };
    let rows = roles.all.iter().enumerate().map(|(place, (name, loaded))| {
        let [writes, commands, network] =
            loaded.as_ref().map_or_else(|_| ["cannot be read", "", ""].map(String::from), |(role, _)| role.summary());
        let beyond = loaded.iter().flat_map(|(role, _)| {
            role.actions.keys().cloned().chain((!role.propose.is_empty()).then(|| "proposes".into()))
        });
        let name = format!("{}{name}", if place == state.cursor { "▸" } else { " " });
        let style = if place == state.cursor { theme.selected } else { Style::new() };
        (
            columns(
                [name, writes, commands, network, beyond.collect::<Vec<_>>().join(", ")].map(|text| (text, style)),
                widths,
            ),
            Some(Spot::Row(place)),
        )
    });
    let heading = columns(
        [" ROLE", "WRITES", "COMMANDS", "NETWORK", "BEYOND THE SANDBOX"].map(|name| (name.into(), theme.faint)),
        widths,
    );
    let top = window(0, state.cursor..state.cursor + 1, roles.all.len(), table.height.saturating_sub(1).into());
    canvas.rows(table, [(heading, None)].into_iter().chain(rows.skip(top)));
    let name = roles.all.get(state.cursor).map_or("", |(name, _)| name);
    let inner =
        canvas.boxed(below, &format!("The rules of {name}, as fired in the last {COUNTED_RUNS} runs here"), false);
    page::draw(canvas, inner.inner(Margin::new(1, 0)));
}

pub fn rules(state: &State, width: usize, theme: &Theme) -> Option<Vec<Line<'static>>> {
    let roles = state.known.roles.as_ref()?;
    let (role, answers) = match &roles.all.get(state.cursor)?.1 {
        Ok(loaded) => loaded,
        Err(error) => {
            return Some(
                wrap::words(&error.one_line(), width).into_iter().map(|line| Line::styled(line, theme.bad)).collect(),
            );
        }
    };
    let fired =
        |name: &str| roles.firings.iter().filter(|(rule, _)| rule.contains(name)).map(|(_, count)| count).sum::<u32>();
    let mut all: Vec<(String, String, Option<u32>, String)> = Vec::new();
    for (table, key, rules) in role.lists() {
        if key == "allow" {
            let decision = if table == "commands" { role.commands.default } else { role.network.default }
                .unwrap_or(Decision::Deny);
            let Ruling { rule, source, .. } = Ruling::by_default(role, &format!("{table}.default"), decision);
            all.push((format!("{table}.default"), decision.to_string(), Some(fired(&rule)), source));
        }
        // What is hidden or shown is so from the start, and nothing is decided later.
        let (decides, key) =
            (!["read", "hide", "hide_untracked", "show", "host"].contains(&key), format!("{table}.{key}"));
        all.extend(rules.iter().map(|rule| {
            (
                key.clone(),
                rule.text.clone(),
                decides.then(|| fired(&Ruling::by_rule(Decision::Allow, &key, rule, &role.name).rule)),
                rule.source.clone(),
            )
        }));
    }
    all.extend(role.actions.iter().map(|(name, action)| ("actions".into(), name.clone(), None, action.source.clone())));
    all.extend(answers.iter().map(|it| {
        (
            format!("always {}", if it.approved { "allowed" } else { "denied" }),
            it.covers.clone(),
            None,
            it.source.clone(),
        )
    }));
    all.sort_by_key(|(.., fired, _)| (std::cmp::Reverse(fired.is_some_and(|count| count > 0)), fired.is_none()));
    let widths = [22, width.saturating_sub(29) / 2, 7, width.saturating_sub(29).div_ceil(2)];
    let rows = all.into_iter().map(|(key, text, fired, source)| {
        let count = fired.map_or((String::new(), theme.faint), |count| {
            (format!("{count:>5}"), if count > 0 { theme.heading } else { theme.faint })
        });
        let source = Some(state.short_path(&source))
            .filter(|path| path.len() < widths[3])
            .unwrap_or_else(|| source.rsplit('/').next().unwrap_or_default().replace(".toml", ""));
        columns([(key, Style::new()), (text, Style::new()), count, (source, theme.faint)], widths)
    });
    Some(
        [columns(["KEY", "RULE", "FIRED", "FROM"].map(|name| (name.into(), theme.faint)), widths)]
            .into_iter()
            .chain(rows)
            .collect(),
    )
}
