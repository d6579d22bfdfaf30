//! Handles the actions that do something to a task or a gate. Anything that is hard to undo asks for confirmation
//! first.

use tui_input::Input;

use super::{landing, live, send_command, show_notice};
use crate::console::actions::ConsoleAction;
use crate::console::commands::EngineCommand;
use crate::console::pull_requests::pushed_branch;
use crate::console::state::conflicts::ConflictDialog;
use crate::console::state::form::NewTaskForm;
use crate::console::state::modes::{ConfirmDialog, ConsoleMode, Picker, PromptPurpose};
use crate::console::state::replay::ReplayState;
use crate::console::state::{ConsoleState, Effect, ExternalProgram, Tab, View};
use crate::domain::gate::{AnswerScope, Answerer, GateAnswer, GateId, GateKind};
use crate::domain::review::ChangeSelection;
use crate::domain::run::Verdict;
use crate::domain::task::{TaskState, attempts};
use crate::domain::text;
use crate::engine::{BranchOptions, RetryOptions, Target, require_appliable, unresolved_action, why_force_is_needed};

/// Handles an action, by opening its dialog or by returning its effect.
pub fn handle_action(state: &mut ConsoleState, action: ConsoleAction) -> Option<Effect> {
    state.mode = match action {
        ConsoleAction::New => {
            let project = state.project_for_new_task();
            ConsoleMode::Form(Box::new(NewTaskForm::new(project.clone(), state.short_path(&project.to_string_lossy()))))
        }
        ConsoleAction::OpenAgent => return open_agent(state, None),
        ConsoleAction::PickAgent => ConsoleMode::Pick(Picker {
            title: "Open an agent",
            text: Input::default(),
            cursor: 0,
            items: Vec::new(),
            agents_of: Some(state.project_for_new_task()),
        }),
        ConsoleAction::Branch => branch_prompt(state)?,
        ConsoleAction::Apply if belongs_on_branch(state) => branch_prompt(state)?,
        ConsoleAction::Feedback => {
            state.picked_run = None;
            let target = Target { is_exact: false, ..selected_target(state)? };
            show_notice(state, "reading the pull request…".into());
            return send_command(EngineCommand::Retry(
                target,
                RetryOptions { with_feedback: true, ..RetryOptions::default() },
            ));
        }
        ConsoleAction::Edit => {
            let diff_layout = state.diff_layout()?;
            let path = diff_layout.files[diff_layout.hunk_positions.get(state.cursor)?.file].change.path.clone();
            return Some(Effect::RunExternal(Box::new(ExternalProgram::Edit(selected_target(state)?, path))));
        }
        ConsoleAction::Quit => return Some(Effect::Quit),
        ConsoleAction::Land => return landing::land_dialog(state),
        ConsoleAction::MarkTask => {
            return state.edit_review(state.run()?.key, |review| review.is_marked = !review.is_marked);
        }
        ConsoleAction::Resolve
            if let Some(request) = state.selected_task().and_then(|it| unresolved_action(&it.task, &it.runs)) =>
        {
            ConsoleMode::Resolve(Box::new(request.clone()))
        }
        ConsoleAction::Resolve | ConsoleAction::Apply if can_resolve_conflicts(state, action) => {
            ConsoleMode::Conflicts(Box::new(ConflictDialog::new(selected_target(state)?, marked_part(state))))
        }
        ConsoleAction::Sync | ConsoleAction::AutoSync | ConsoleAction::Port | ConsoleAction::TakeOver => {
            return live::handle_action(state, action);
        }
        ConsoleAction::Type if let Some(prompt) = live::message_prompt(state, "") => prompt,
        ConsoleAction::Type => {
            let run = state.run()?.key;
            state.show_tab(Tab::Terminal);
            state.replay = ReplayState::default();
            state.is_task_open |= state.view == View::Tasks && state.panes().body.is_empty();
            ConsoleMode::Typing(run)
        }
        ConsoleAction::Apply
        | ConsoleAction::Force
        | ConsoleAction::Discard
        | ConsoleAction::Undo
        | ConsoleAction::Kill => ConsoleMode::Confirm(Box::new(confirmation(state, action)?)),
        ConsoleAction::Retry => {
            let target = selected_target(state)?;
            let comments = state.review().map_or(0, |review| review.comments.len());
            let comments = if comments > 0 {
                format!(" your {} on its hunks,", text::count(comments, "comment"))
            } else {
                String::new()
            };
            let about = format!(
                "Another run follows {}. The agent is told what checkrein found,{comments} and this:",
                target.name()
            );
            ConsoleMode::prompt(
                "Retry",
                about,
                "retry",
                &["go on from it", "start afresh"],
                "",
                PromptPurpose::Retry(target),
            )
        }
        ConsoleAction::Export => {
            let target = selected_target(state)?;
            let about = format!("The evidence of {} goes to this new directory:", target.name());
            let directory = format!("~/{}", target.name());
            ConsoleMode::prompt("Export", about, "export", &[], &directory, PromptPurpose::Export(target))
        }
        ConsoleAction::MarkHunk | ConsoleAction::MarkFile | ConsoleAction::Comment => {
            let diff_layout = state.diff_layout()?;
            let run = diff_layout.run;
            let position = diff_layout.hunk_positions.get(state.cursor)?;
            let file = diff_layout.files[position.file].clone();
            let hunk = position.hunk;
            if action != ConsoleAction::Comment {
                state.is_task_open = true;
                let hunk = (action == ConsoleAction::MarkHunk).then_some(hunk);
                return state.edit_review(run, |review| review.toggle_mark(&file, hunk));
            }
            let about = format!("On hunk {hunk} of {}. It goes to the agent when you retry:", file.change.path);
            ConsoleMode::prompt(
                "Comment",
                about,
                "keep",
                &[],
                state.review()?.comment(&file, hunk).unwrap_or_default(),
                PromptPurpose::Comment(run, file.clone(), hunk),
            )
        }
        ConsoleAction::KillSwitch => {
            state.mode = ConsoleMode::KillSwitch(Input::default());
            return Some(Effect::Freeze(true));
        }
        ConsoleAction::Pause => {
            return send_command(EngineCommand::SetPaused(selected_target(state)?, !state.selected_task()?.paused));
        }
        ConsoleAction::Shell => {
            return Some(Effect::RunExternal(Box::new(ExternalProgram::Shell(selected_target(state)?))));
        }
        ConsoleAction::Verify => {
            state.show_tab(Tab::Checks);
            return send_command(EngineCommand::Verify(selected_target(state)?));
        }
        ConsoleAction::Audit => return send_command(EngineCommand::Audit(selected_target(state)?)),
        ConsoleAction::PauseAll => return send_command(EngineCommand::PauseAll),
        ConsoleAction::ResumeAll => return send_command(EngineCommand::ResumeAll),
        ConsoleAction::Shutdown => return send_command(EngineCommand::Shutdown),
        _ => return None,
    };
    None
}

/// Returns whether `action` opens the conflicts of the selected change. Only the key for resolving also reopens those
/// whose resolution has failed the checks.
pub fn can_resolve_conflicts(state: &ConsoleState, action: ConsoleAction) -> bool {
    let Some((status, run)) = state.selected_task().zip(state.run()) else { return false };
    let has_failed_resolution = run.apply_refusal().is_some() && !run.resolutions().is_empty();
    (state.has_conflicts() || (action == ConsoleAction::Resolve && has_failed_resolution))
        && require_appliable(&status.task, Some(run)).is_ok()
        && why_force_is_needed(&status.task, run).is_none()
}

/// Opens an agent. The console switches to typing at once, because the next keys are meant for the agent and must not
/// act on the console.
pub fn open_agent(state: &mut ConsoleState, agent: Option<String>) -> Option<Effect> {
    state.mode = ConsoleMode::Typing(Default::default());
    send_command(EngineCommand::OpenAgent(state.project_for_new_task(), agent))
}

/// Returns the hunks that are marked in the selected run, or else its whole change.
fn marked_part(state: &ConsoleState) -> ChangeSelection {
    state.review().map(|review| review.selection(state.diff_layout())).unwrap_or_default()
}

/// Returns whether the selected change answers the feedback on a branch, and waits to go there.
fn belongs_on_branch(state: &ConsoleState) -> bool {
    let waiting = state.selected_task().zip(state.run().filter(|run| run.has_undecided_change()));
    waiting.is_some_and(|(status, run)| attempts::feedback_branch(run, &status.runs).is_some())
}

/// Returns the prompt for a branch's name. It suggests the task's last branch, the one that it began on, or else the
/// task's name. It suggests a push if the branch has been pushed before.
fn branch_prompt(state: &ConsoleState) -> Option<ConsoleMode> {
    let target = selected_target(state)?;
    let selection = marked_part(state);
    let force_reason = why_force_is_needed(&target.task, target.run.as_ref()?);
    let last_branch = state.selected_task()?.runs.iter().rev().find_map(|run| run.branch());
    let began_on = target.run.as_ref()?.start.from_branch.as_ref().filter(|_| target.task.spec.issue.is_none());
    let name = last_branch.map(|branch| &branch.name).or(began_on).unwrap_or(&target.task.id).clone();
    let change = if selection.is_whole() {
        target.name()
    } else {
        format!("the {} of {}", text::count(selection.hunks.len(), "marked hunk"), target.name())
    };
    let warning = match &force_reason {
        Some(reason) => {
            format!("It is not ready: {}. This is by force, and is recorded.\n\n", text::shorten(reason, 200))
        }
        None => String::new(),
    };
    let about = format!("{warning}This commits {change} alone. Your working tree stays as it is. The branch:");
    let force = force_reason.is_some();
    let title = if force { "Branch by force" } else { "Branch" };
    let options = BranchOptions { selection, force, ..BranchOptions::default() };
    let choices = &["keep it here", "push it too", "and open a PR"];
    let mut mode = ConsoleMode::prompt(title, about, "commit", choices, &name, PromptPurpose::Branch(target, options));
    if let ConsoleMode::Prompt(prompt) = &mut mode {
        prompt.choice = pushed_branch(state.selected_task()?).is_some().into();
    }
    Some(mode)
}

/// Answers the gate whose card was drawn, even if another gate has opened since.
pub fn answer_card(state: &mut ConsoleState, action: ConsoleAction) -> Option<Effect> {
    let status = state.selected_task()?;
    let id = state.gate_card.as_ref()?.gate;
    let request = &status.gates.iter().find(|gate| gate.id == id)?.request;
    let confirm = |title, text, verb, scope| {
        ConsoleMode::Confirm(Box::new(ConfirmDialog {
            title,
            text,
            key: 'y',
            verb,
            command: answer_command(id, true, scope, None),
        }))
    };
    state.mode = match (action, request.kind) {
        (ConsoleAction::Deny, _) => return send_command(answer_command(id, false, AnswerScope::Once, None)),
        (ConsoleAction::DenyWithReason, kind) => {
            let about = format!(
                "Deny {}. The agent is told why:",
                text::escape_invisible(&text::shorten(&request.subject, 200))
            );
            let scopes: &[&str] = if kind == GateKind::Question || !kind.is_blocking() {
                &[]
            } else {
                &["this once", "always", "for this run"]
            };
            ConsoleMode::prompt("Deny", about, "deny", scopes, "", PromptPurpose::Deny(id))
        }
        (_, GateKind::Question) => ConsoleMode::prompt(
            "Answer",
            text::escape_invisible(&text::shorten(&request.subject, 400)),
            "send",
            &[],
            "",
            PromptPurpose::Reply(id),
        ),
        (
            ConsoleAction::ApproveAlways | ConsoleAction::ApproveForRun,
            kind @ (GateKind::Lesson | GateKind::Note | GateKind::Feature),
        ) => {
            return show_notice(
                state,
                format!(
                    "a {kind} is accepted only once, with {}",
                    state.ui_config.keymap.how_to_trigger(ConsoleAction::ApproveOnce)
                ),
            );
        }
        (ConsoleAction::ApproveAlways, GateKind::Proposal) => {
            return show_notice(state, "a proposal cannot be approved for always".into());
        }
        (ConsoleAction::ApproveForRun, GateKind::Proposal) => {
            let proposals = status
                .gates
                .iter()
                .filter(|gate| gate.request.kind == GateKind::Proposal)
                .map(|gate| text::shorten(&gate.request.subject, 60));
            confirm(
                "Queue all?",
                format!("This queues {}.", text::short_list(&proposals.collect::<Vec<_>>())),
                "queue them",
                AnswerScope::Run,
            )
        }
        (ConsoleAction::ApproveAlways, _) => {
            let role = &status.task.role.name;
            let project = state.short_path(&status.task.project.to_string_lossy());
            let text = format!(
                "This saves a rule in your answers.toml:\n\nallow {}, for the role {role} in {project}",
                request.describe_scope()
            );
            confirm("Approve always?", text, "save it", AnswerScope::Always)
        }
        (ConsoleAction::ApproveForRun, _) => return send_command(answer_command(id, true, AnswerScope::Run, None)),
        _ => return send_command(answer_command(id, true, AnswerScope::Once, None)),
    };
    None
}

/// Returns the command that answers a gate from the console.
pub fn answer_command(gate: GateId, approved: bool, scope: AnswerScope, reason: Option<String>) -> EngineCommand {
    EngineCommand::Answer(gate, GateAnswer { approved, scope, reason, by: Answerer::Console })
}

/// Asks whether to write back the parts of an applied change that have vanished from the project.
pub fn ask_to_apply_again(state: &mut ConsoleState) -> Option<Effect> {
    let target = selected_target(state)?;
    let text = format!(
        "{} has been applied already. If some of it has vanished from {} since, this writes that part back.",
        target.name(),
        state.short_path(&target.task.project.to_string_lossy())
    );
    let command = EngineCommand::Apply { target, force: false, part: ChangeSelection::default() };
    state.mode =
        ConsoleMode::Confirm(Box::new(ConfirmDialog { title: "Apply again?", text, key: 'y', verb: "apply", command }));
    None
}

/// Returns the dialog that confirms a kill, an undo, a discard or an apply.
pub fn confirmation(state: &ConsoleState, action: ConsoleAction) -> Option<ConfirmDialog> {
    let target = selected_target(state)?;
    let name = target.name();
    let project = state.short_path(&target.task.project.to_string_lossy());
    let ask = |title, text, key, verb, command| Some(ConfirmDialog { title, text, key, verb, command });
    if action == ConsoleAction::Kill {
        let text = if target.is_exact && target.run.is_some() {
            format!("This ends every process of {name}. Its evidence, and what it has changed so far, are kept.")
        } else {
            format!("{} is taken out of the queue.", target.task.id)
        };
        return ask("Kill?", text, 'y', "kill", EngineCommand::Kill(target));
    }
    let run = target.run.as_ref()?;
    let part = marked_part(state);
    let is_snapshot = run.is_live() && !run.is_comparing();
    let whole = if is_snapshot {
        format!("what is new in {name}")
    } else {
        format!("{name} ({}, {})", text::count(run.size().files, "file"), run.size())
    };
    let change = if part.is_whole() {
        whole.clone()
    } else {
        format!("the {} of {name}", text::count(part.hunks.len(), "marked hunk"))
    };
    let mut remarks: String = run
        .flags()
        .iter()
        .take(3)
        .map(|flag| format!("\n\nFlagged: {}.", text::shorten(&flag.to_string(), 110)))
        .collect();
    let is_unchecked = run.verdict() == Some(Verdict::Unchecked) || (is_snapshot && !target.task.spec.is_checked());
    if is_unchecked {
        remarks += "\n\nIt is unchecked: no check shows that it works.";
    }
    if let Some(warning) = state.branch_switch(&target.task, run) {
        remarks += &format!("\n\nWarning: {warning}.");
    } else if let Some(branch) = &run.start.branch {
        remarks += &format!("\n\nIt began on the branch {}.", text::escape_invisible(branch));
    }
    if target.task.spec.group.is_some() && part.is_whole() {
        remarks += "\n\nThe other candidates are then discarded.";
    }
    let checks_first = if is_snapshot && !is_unchecked { "runs the checks on a snapshot, and " } else { "" };
    match (action, why_force_is_needed(&target.task, run)) {
        (ConsoleAction::Undo, _) => ask(
            "Undo?",
            format!("This takes the last apply of {name} back out of {project}. Your later edits stay, or it refuses."),
            'y',
            "undo",
            EngineCommand::Undo(target),
        ),
        (ConsoleAction::Discard, _) => ask(
            "Discard?",
            format!("{whole} can then be read, but not applied."),
            'y',
            "discard",
            EngineCommand::Discard(target),
        ),
        (ConsoleAction::Apply, None) => ask(
            "Apply?",
            format!("This {checks_first}writes {change} to {project}.{remarks}"),
            'y',
            "apply",
            EngineCommand::Apply { target, force: false, part },
        ),
        (_, force_reason) => {
            let warning = match force_reason {
                Some(reason) => format!("{name} is not ready: {}.\n\n", text::shorten(&reason, 300)),
                None => String::new(),
            };
            let text =
                format!("{warning}Force writes {change} to {project} with no further check, and is recorded.{remarks}");
            ask("Apply by force?", text, 'F', "force", EngineCommand::Apply { target, force: true, part })
        }
    }
}

/// Returns the target of an action. It is exactly the run on screen, even if a later one starts. For a queued task, it
/// is the task as a whole.
pub(super) fn selected_target(state: &ConsoleState) -> Option<Target> {
    let status = state.selected_task()?;
    Some(Target {
        task: status.task.clone(),
        run: state.run().cloned(),
        is_exact: status.task.state != TaskState::Queued,
    })
}
