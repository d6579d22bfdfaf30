//! Handles the actions that do something to a task or a gate. Anything that is hard to undo asks for confirmation
//! first.

use tui_input::Input;

use super::{send_command, show_notice};
use crate::console::actions::Action;
use crate::console::commands::EngineCommand;
use crate::console::state::form::Form;
use crate::console::state::modes::{ConfirmDialog, Mode, Picker, PromptPurpose};
use crate::console::state::replay::Replay;
use crate::console::state::review::Review;
use crate::console::state::{Effect, ExternalProgram, State, Tab, View};
use crate::domain::gate::{Answerer, GateAnswer, GateId, GateKind, Scope};
use crate::domain::review::ChangeSelection;
use crate::domain::run::{Run, Verdict};
use crate::domain::task::TaskState;
use crate::domain::text;
use crate::engine::{BranchOptions, Status, Target, needs_force, open_act};

/// Handles an action, by opening its dialog or by returning its effect.
pub fn handle_action(state: &mut State, action: Action) -> Option<Effect> {
    state.mode = match action {
        Action::New => {
            let project = state.project_for_new();
            Mode::Form(Box::new(Form::new(project.clone(), state.short_path(&project.to_string_lossy()))))
        }
        Action::OpenAgent => return open_agent(state, None),
        Action::PickAgent => Mode::Pick(Picker {
            title: "Open an agent",
            text: Input::default(),
            cursor: 0,
            items: Vec::new(),
            agents_of: Some(state.project_for_new()),
        }),
        Action::Branch => branch_prompt(state)?,
        Action::Edit => {
            let diff_layout = state.diff_layout()?;
            let path = diff_layout.files[diff_layout.hunk_positions.get(state.cursor)?.file].change.path.clone();
            return Some(Effect::RunExternal(Box::new(ExternalProgram::Edit(target(state)?, path))));
        }
        Action::Quit => {
            let Some(status) = task_with_unsent_comments(state) else { return Some(Effect::Quit) };
            let text = format!(
                "Your comments on {} go to its agent only with a retry, and are lost when you leave.",
                status.task.id
            );
            Mode::Confirm(Box::new(ConfirmDialog {
                title: "Leave?",
                text,
                key: 'y',
                verb: "leave",
                command: EngineCommand::Leave,
            }))
        }
        Action::Type => {
            let run = state.run()?.key;
            state.show_tab(Tab::Terminal);
            state.replay = Replay::default();
            state.is_open |= state.view == View::Tasks && state.panes().body.is_empty();
            Mode::Typing(run)
        }
        Action::Apply | Action::Force | Action::Discard | Action::Undo | Action::Kill => {
            Mode::Confirm(Box::new(confirmation(state, action)?))
        }
        Action::Retry => {
            let target = target(state)?;
            let comments = state.review().map_or(0, Review::comments);
            let comments = if comments > 0 {
                format!(" your {} on its hunks,", text::count(comments, "comment"))
            } else {
                String::new()
            };
            let about = format!(
                "Another run follows {}. The agent is told what checkrein found,{comments} and this:",
                target.name()
            );
            Mode::prompt("Retry", about, "retry", &["go on from it", "start afresh"], "", PromptPurpose::Retry(target))
        }
        Action::Export => {
            let target = target(state)?;
            let about = format!("The evidence of {} goes to this new directory:", target.name());
            let directory = format!("~/{}", target.name());
            Mode::prompt("Export", about, "export", &[], &directory, PromptPurpose::Export(target))
        }
        Action::MarkHunk | Action::MarkFile | Action::Comment => {
            let diff_layout = state.diff_layout()?;
            let run = diff_layout.run;
            let position = diff_layout.hunk_positions.get(state.cursor)?;
            let file = diff_layout.files[position.file].clone();
            let hunk = position.hunk;
            let review = state.reviews.entry(run).or_default();
            if action != Action::Comment {
                review.toggle(&file, (action == Action::MarkHunk).then_some(hunk));
                state.is_open = true;
                return None;
            }
            let about = format!("On hunk {hunk} of {}. It goes to the agent when you retry:", file.change.path);
            Mode::prompt(
                "Comment",
                about,
                "keep",
                &[],
                review.comment(&file, hunk).unwrap_or_default(),
                PromptPurpose::Comment(run, file.clone(), hunk),
            )
        }
        Action::Resolve => {
            Mode::Resolve(Box::new(state.status().and_then(|status| open_act(&status.task, &status.runs))?.clone()))
        }
        Action::KillSwitch => {
            state.mode = Mode::KillSwitch(Input::default());
            return Some(Effect::Freeze(true));
        }
        Action::Pause => return send_command(EngineCommand::SetPaused(target(state)?, !state.status()?.paused)),
        Action::Shell => return Some(Effect::RunExternal(Box::new(ExternalProgram::Shell(target(state)?)))),
        Action::Audit => return send_command(EngineCommand::Audit(target(state)?)),
        Action::PauseAll => return send_command(EngineCommand::PauseAll),
        Action::ResumeAll => return send_command(EngineCommand::ResumeAll),
        Action::Shutdown => return send_command(EngineCommand::Shutdown),
        _ => return None,
    };
    None
}

/// Returns a task whose latest run has comments that a retry could still send to its agent.
fn task_with_unsent_comments(state: &State) -> Option<&Status> {
    let has_comments = |run: &Run| state.reviews.get(&run.key).is_some_and(|review| review.comments() > 0);
    state.board.tasks.iter().find(|status| {
        status.runs.last().is_some_and(has_comments)
            && !status.task.state.is_active()
            && status.task.state != TaskState::Done
    })
}

/// Opens an agent. The console switches to typing at once, because the next keys are meant for the agent and must not
/// act on the console.
pub fn open_agent(state: &mut State, agent: Option<String>) -> Option<Effect> {
    state.mode = Mode::Typing(Default::default());
    send_command(EngineCommand::Open(state.project_for_new(), agent))
}

/// Returns the hunks that are marked in the selected run, or else its whole change.
fn marked_part(state: &State) -> ChangeSelection {
    state.review().map(|review| review.part(state.diff_layout())).unwrap_or_default()
}

/// Returns the prompt for a branch's name. It suggests the task's last branch, or else the task's name.
fn branch_prompt(state: &State) -> Option<Mode> {
    let target = target(state)?;
    let part = marked_part(state);
    let force_reason = needs_force(&target.task, target.run.as_ref()?);
    let last_branch = state.status()?.runs.iter().rev().find_map(|run| run.branch());
    let name = last_branch.map_or(&target.task.id, |branch| &branch.name).clone();
    let change = if part.is_whole() {
        target.name()
    } else {
        format!("the {} of {}", text::count(part.hunks.len(), "marked hunk"), target.name())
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
    let options = BranchOptions { part, force, ..BranchOptions::default() };
    Some(Mode::prompt(
        title,
        about,
        "commit",
        &["keep it here", "push it too"],
        &name,
        PromptPurpose::Branch(target, options),
    ))
}

/// Answers the gate whose card was drawn, even if another gate has opened since.
pub fn answer_card(state: &mut State, action: Action) -> Option<Effect> {
    let status = state.status()?;
    let id = state.card.as_ref()?.gate;
    let request = &status.gates.iter().find(|gate| gate.id == id)?.request;
    let confirm = |title, text, verb, scope| {
        Mode::Confirm(Box::new(ConfirmDialog { title, text, key: 'y', verb, command: answer(id, true, scope, None) }))
    };
    state.mode = match (action, request.kind) {
        (Action::Deny, _) => return send_command(answer(id, false, Scope::Once, None)),
        (Action::DenyWithReason, kind) => {
            let about =
                format!("Deny {}. The agent is told why:", text::visible(&text::shorten(&request.subject, 200)));
            let scopes: &[&str] = if kind == GateKind::Question || !kind.holds() {
                &[]
            } else {
                &["this once", "always", "for this run"]
            };
            Mode::prompt("Deny", about, "deny", scopes, "", PromptPurpose::Deny(id))
        }
        (_, GateKind::Question) => Mode::prompt(
            "Answer",
            text::visible(&text::shorten(&request.subject, 400)),
            "send",
            &[],
            "",
            PromptPurpose::Reply(id),
        ),
        (
            Action::ApproveAlways | Action::ApproveForRun,
            kind @ (GateKind::Lesson | GateKind::Note | GateKind::Feature),
        ) => {
            return show_notice(
                state,
                format!("a {kind} is accepted only once, with {}", state.ui_config.keymap.name(Action::ApproveOnce)),
            );
        }
        (Action::ApproveAlways, GateKind::Proposal) => {
            return show_notice(state, "a proposal cannot be approved for always".into());
        }
        (Action::ApproveForRun, GateKind::Proposal) => {
            let proposals = status
                .gates
                .iter()
                .filter(|gate| gate.request.kind == GateKind::Proposal)
                .map(|gate| text::shorten(&gate.request.subject, 60));
            confirm(
                "Queue all?",
                format!("This queues {}.", text::some_of(&proposals.collect::<Vec<_>>())),
                "queue them",
                Scope::Run,
            )
        }
        (Action::ApproveAlways, _) => {
            let role = &status.task.role.name;
            let project = state.short_path(&status.task.project.to_string_lossy());
            let text = format!(
                "This saves a rule in your answers.toml:\n\nallow {}, for the role {role} in {project}",
                request.scope_in_words()
            );
            confirm("Approve always?", text, "save it", Scope::Always)
        }
        (Action::ApproveForRun, _) => return send_command(answer(id, true, Scope::Run, None)),
        _ => return send_command(answer(id, true, Scope::Once, None)),
    };
    None
}

/// Returns the command that answers a gate from the console.
pub fn answer(gate: GateId, approved: bool, scope: Scope, reason: Option<String>) -> EngineCommand {
    EngineCommand::Answer(gate, GateAnswer { approved, scope, reason, by: Answerer::Console })
}

/// Asks whether to write back the parts of an applied change that have vanished from the project.
pub fn ask_to_apply_again(state: &mut State) -> Option<Effect> {
    let target = target(state)?;
    let text = format!(
        "{} has been applied already. If some of it has vanished from {} since, this writes that part back.",
        target.name(),
        state.short_path(&target.task.project.to_string_lossy())
    );
    let command = EngineCommand::Apply { target, force: false, part: ChangeSelection::default() };
    state.mode =
        Mode::Confirm(Box::new(ConfirmDialog { title: "Apply again?", text, key: 'y', verb: "apply", command }));
    None
}

/// Returns the dialog that confirms a kill, an undo, a discard or an apply.
fn confirmation(state: &State, action: Action) -> Option<ConfirmDialog> {
    let target = target(state)?;
    let name = target.name();
    let project = state.short_path(&target.task.project.to_string_lossy());
    let ask = |title, text, key, verb, command| Some(ConfirmDialog { title, text, key, verb, command });
    if action == Action::Kill {
        let text = if target.is_exact && target.run.is_some() {
            format!("This ends every process of {name}. Its evidence, and what it has changed so far, are kept.")
        } else {
            format!("{} is taken out of the queue.", target.task.id)
        };
        return ask("Kill?", text, 'y', "kill", EngineCommand::Kill(target));
    }
    let run = target.run.as_ref()?;
    let part = marked_part(state);
    let whole = if run.is_live() {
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
    let is_unchecked = run.verdict() == Some(Verdict::Unchecked) || (run.is_live() && !target.task.spec.is_checked());
    if is_unchecked {
        remarks += "\n\nIt is unchecked: no check shows that it works.";
    }
    let checks_first = if run.is_live() && !is_unchecked { "runs the checks on a snapshot, and " } else { "" };
    match (action, needs_force(&target.task, run)) {
        (Action::Undo, _) => ask(
            "Undo?",
            format!("This takes the last apply of {name} back out of {project}. Your later edits stay, or it refuses."),
            'y',
            "undo",
            EngineCommand::Undo(target),
        ),
        (Action::Discard, _) => ask(
            "Discard?",
            format!("{whole} can then be read, but not applied."),
            'y',
            "discard",
            EngineCommand::Discard(target),
        ),
        (Action::Apply, None) => ask(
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
fn target(state: &State) -> Option<Target> {
    let status = state.status()?;
    Some(Target {
        task: status.task.clone(),
        run: state.run().cloned(),
        is_exact: status.task.state != TaskState::Queued,
    })
}
