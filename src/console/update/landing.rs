//! Handles the keys for resolving conflicts and for the merge queue, and moves on once a change has been decided.

use crossterm::event::KeyCode;

use super::{handle_action, send_command, show_notice, task_actions};
use crate::console::actions::ConsoleAction;
use crate::console::board::TaskGroup;
use crate::console::commands::EngineCommand;
use crate::console::reading::landing::Forecasts;
use crate::console::state::conflicts::{ConflictDialog, ConflictSide};
use crate::console::state::modes::{ConsoleMode, LandDialog};
use crate::console::state::{ConsoleState, Effect, ExternalProgram, PendingDecision, Tab, View};
use crate::describe::summary::{self, SummaryTone};
use crate::domain::run::{Phase, RunKey};
use crate::domain::task::TaskKey;
use crate::domain::task::attempts;
use crate::engine::{self, OpenConflict, RetryOptions, Target, TaskStatus};
use crate::error::Result;

const SCROLL_STEP: usize = 3;

/// Returns the dialog that lands the marked tasks, or else those of the current project that look ready.
pub fn land_dialog(state: &mut ConsoleState) -> Option<Effect> {
    let landable = || {
        state.board.tasks.iter().filter_map(|status| {
            Some((status, engine::require_landable(&status.task, engine::run_in_review(status)).ok()?))
        })
    };
    let mut chosen: Vec<_> = landable().filter(|(_, run)| state.review_of(run).is_marked).collect();
    let project = chosen.is_empty().then(|| state.current_project());
    if let Some(project) = &project {
        let is_in_the_lead = |status: &TaskStatus| status.rank.is_none_or(|rank| rank == 1);
        chosen.extend(landable().filter(|(status, run)| {
            status.task.project == *project
                && !summary::is_held(run)
                && is_in_the_lead(status)
                && attempts::feedback_branch(run, &status.runs).is_none()
        }));
    }
    chosen.sort_by_key(|(status, _)| status.task.key);
    let targets: Vec<_> = chosen
        .into_iter()
        .map(|(status, run)| Target { task: status.task.clone(), run: Some(run.clone()), is_exact: true })
        .collect();
    if targets.is_empty() {
        let key = state.ui_config.keymap.how_to_trigger(ConsoleAction::MarkTask);
        return show_notice(
            state,
            format!("nothing here is verified and free of holds; {key} marks a held change to land"),
        );
    }
    state.mode = ConsoleMode::Land(Box::new(LandDialog { targets, project, commit: false, retry: false }));
    None
}

pub fn press_in_land_dialog(state: &mut ConsoleState, mut dialog: Box<LandDialog>, key: KeyCode) -> Option<Effect> {
    match key {
        KeyCode::Char('y') => {
            for target in &dialog.targets {
                expect_decision(state, target);
            }
            return send_command(EngineCommand::Land(dialog));
        }
        KeyCode::Char('n' | 'q') => return None,
        KeyCode::Char('c') => dialog.commit = !dialog.commit,
        KeyCode::Char('r') => dialog.retry = !dialog.retry,
        _ => {}
    }
    state.mode = ConsoleMode::Land(dialog);
    None
}

pub fn press_in_conflict_dialog(
    state: &mut ConsoleState,
    mut dialog: Box<ConflictDialog>,
    key: KeyCode,
    action: Option<ConsoleAction>,
) -> Option<Effect> {
    let mut effect = None;
    match (key, action) {
        (KeyCode::Char('m'), _) => dialog.choose(ConflictSide::Mine),
        (KeyCode::Char('t'), _) => dialog.choose(ConflictSide::Theirs),
        (KeyCode::Char('b'), _) => dialog.choose(ConflictSide::Both),
        (KeyCode::Char('u'), _) => dialog.go_back(),
        (KeyCode::Char('e'), _) => {
            if let Some(OpenConflict { conflict, text: Some(text), .. }) = dialog.current() {
                let program =
                    ExternalProgram::EditConflict(dialog.target.clone(), Box::new(conflict.clone()), text.to_bytes());
                effect = Some(Effect::RunExternal(Box::new(program)));
            }
        }
        (KeyCode::Char('r'), _) if ConsoleAction::Retry.block_reason(state).is_none() => {
            state.picked_run = None;
            return send_command(EngineCommand::Retry(dialog.target, RetryOptions::default()));
        }
        (KeyCode::Char('q'), _) => return None,
        (_, Some(ConsoleAction::KillSwitch)) => return handle_action(state, ConsoleAction::KillSwitch),
        (_, Some(ConsoleAction::Down)) => dialog.top += SCROLL_STEP,
        (_, Some(ConsoleAction::Up)) => dialog.top = dialog.top.saturating_sub(SCROLL_STEP),
        _ => {}
    }
    continue_resolving(state, dialog).or(effect)
}

/// Keeps the dialog open, or applies the change once its last conflict is resolved.
fn continue_resolving(state: &mut ConsoleState, dialog: Box<ConflictDialog>) -> Option<Effect> {
    if !dialog.is_finished() {
        state.mode = ConsoleMode::Conflicts(dialog);
        return None;
    }
    if !dialog.is_for_sync {
        expect_decision(state, &dialog.target);
    }
    send_command(dialog.into_command())
}

/// Notes that the change of `target` is about to be decided, so that the selection can move on from it afterwards.
pub fn expect_decision(state: &mut ConsoleState, target: &Target) {
    let Some(run) = &target.run else { return };
    // The request clears the marks in the store.
    state.unsaved_reviews.remove(&run.key);
    if state.selected == Some(target.task.key) && run.has_undecided_change() {
        state.pending_decision = Some(PendingDecision { run: run.key, next: task_after(state, target.task.key) });
    }
}

/// Returns the task to select after `selected`. The changes that the merge queue has refused return to review in any order,
/// so a refused change counts even if its runner has not finished yet.
fn task_after(state: &ConsoleState, selected: TaskKey) -> Option<TaskKey> {
    let waiting = state.next_task_needing_user();
    if let Some(gated) = waiting.filter(|status| !status.gates.is_empty()) {
        return Some(gated.task.key);
    }
    let is_returning_to_review = |status: &&TaskStatus| {
        status.runs.last().is_some_and(|run| run.phase() == Phase::Operating && run.apply_refusal().is_some())
    };
    let tasks = state.board.tasks.iter().filter(is_returning_to_review).chain(waiting);
    // The list has the oldest task first, and the selection wraps around at its end.
    tasks.map(|status| status.task.key).min_by_key(|key| (key.0 <= selected.0, key.0))
}

impl ConsoleState {
    /// Shows the conflicts that have been read for `run`. If there are none after all, it asks about an ordinary apply.
    pub fn receive_conflicts(&mut self, run: RunKey, files: Result<Vec<OpenConflict>>) {
        let ConsoleMode::Conflicts(dialog) = &mut self.mode else { return };
        if dialog.files.is_some() || dialog.target.run.as_ref().is_none_or(|shown| shown.key != run) {
            return;
        }
        match files {
            Ok(files) if !files.is_empty() => dialog.set_files(files),
            Ok(_) if dialog.is_for_sync => self.mode = ConsoleMode::Browsing,
            Ok(_) => {
                let confirmation = task_actions::confirmation(self, ConsoleAction::Apply);
                self.mode = confirmation.map_or(ConsoleMode::Browsing, |dialog| ConsoleMode::Confirm(Box::new(dialog)));
            }
            Err(error) => {
                self.mode = ConsoleMode::Browsing;
                self.notice = Some((SummaryTone::Bad, error.one_line()));
            }
        }
    }

    /// Takes new forecasts. An open question about an apply is worded again, because the user may have switched branches.
    pub fn receive_forecasts(&mut self, forecasts: Forecasts) {
        self.forecasts = forecasts;
        let reworded = task_actions::confirmation(self, ConsoleAction::Apply);
        if let (ConsoleMode::Confirm(dialog), Some(reworded)) = (&mut self.mode, reworded)
            && let (EngineCommand::Apply { target, .. }, EngineCommand::Apply { target: selected, .. }) =
                (&dialog.command, &reworded.command)
            && dialog.title == reworded.title
            && target.name() == selected.name()
        {
            dialog.text = reworded.text;
        }
    }

    /// Goes on with the text that the user's editor has left of the conflicting file.
    pub fn receive_edited_conflict(&mut self, text: Vec<u8>) -> Option<Effect> {
        let ConsoleMode::Conflicts(mut dialog) = std::mem::take(&mut self.mode) else { return None };
        dialog.accept_edit(text);
        continue_resolving(self, dialog)
    }

    /// Selects the next thing that needs the user, once the selected change has been applied or discarded. It stays
    /// put if the user has started on something else in the meantime.
    pub fn move_on_after_decision(&mut self) {
        let Some(pending) = self.pending_decision else { return };
        let Some((status, run)) = self.selected_task().zip(self.run()).filter(|(_, run)| run.key == pending.run) else {
            self.pending_decision = None;
            return;
        };
        if run.phase() != Phase::Finished || run.has_undecided_change() {
            return;
        }
        let mut done = format!("{}: {}", status.task.id, summary::headline(run));
        done.extend(run.observed.install_advice.as_ref().map(|advice| format!("; {advice}")));
        let is_free = matches!(self.mode, ConsoleMode::Browsing) && self.view == View::Tasks && !run.is_partial();
        let needs_user = |status: &&TaskStatus| TaskGroup::of(status) == TaskGroup::NeedsYou;
        let planned = self.board.tasks.iter().filter(needs_user).find(|status| Some(status.task.key) == pending.next);
        let next = planned.or(self.next_task_needing_user()).filter(|_| is_free);
        // The changes that the merge queue has left come back to the user a moment after the others have landed.
        let is_coming_back = |status: &TaskStatus| {
            Some(status.task.key) == pending.next
                && status.runs.last().is_some_and(|run| run.phase() == Phase::Operating)
        };
        if is_free && self.board.tasks.iter().any(is_coming_back) {
            return;
        }
        if let Some((task, has_ended)) =
            next.map(|next| (next.task.key, next.runs.last().is_some_and(|run| run.ending().is_some())))
        {
            self.select(task, None);
            if !has_ended {
                self.show_tab(Tab::Terminal);
            }
            self.notice = Some((SummaryTone::Good, done));
        }
        self.pending_decision = None;
    }
}
