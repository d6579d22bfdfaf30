//! The actions that do something to a task or a gate. What is hard to take back asks first.

use tui_input::Input;

use super::order;
use crate::console::actions::Action;
use crate::console::commands::Order;
use crate::console::form::Form;
use crate::console::modes::{Mode, Picker, Purpose, Question};
use crate::console::replay::Replay;
use crate::console::review::Review;
use crate::console::state::{Effect, Errand, State, Tab, View};
use crate::domain::gate::{Answerer, GateAnswer, GateId, GateKind, Scope};
use crate::domain::review::ChangeSelection;
use crate::domain::run::{Run, Verdict};
use crate::domain::task::TaskState;
use crate::domain::text;
use crate::engine::{BranchOptions, Target, needs_force, open_act};

pub fn act(state: &mut State, action: Action) -> Option<Effect> {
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
        Action::Branch => branch(state)?,
        Action::Edit => {
            let sheet = state.sheet()?;
            let path = sheet.files[sheet.stops.get(state.cursor)?.file].change.path.clone();
            return Some(Effect::StepOut(Box::new(Errand::Edit(target(state)?, path))));
        }
        Action::Quit => {
            let is_unsent = |run: &&Run| state.reviews.get(&run.key).is_some_and(|review| review.comments() > 0);
            let Some(status) = state.board.tasks.iter().find(|status| {
                status.runs.last().filter(is_unsent).is_some()
                    && !status.task.state.is_active()
                    && status.task.state != TaskState::Done
            }) else {
                return Some(Effect::Quit);
            };
            let text = format!(
                "Your comments on {} go to its agent only with a retry, and are lost when you leave.",
                status.task.id
            );
            Mode::Confirm(Box::new(Question { title: "Leave?", text, key: 'y', verb: "leave", order: Order::Leave }))
        }
        Action::Type => {
            let run = state.run()?.key;
            state.show_tab(Tab::Terminal);
            state.replay = Replay::default();
            state.is_open |= state.view == View::Tasks && state.panes().body.is_empty();
            Mode::Typing(run)
        }
        Action::Apply | Action::Force | Action::Discard | Action::Undo | Action::Kill => {
            Mode::Confirm(Box::new(question(state, action)?))
        }
        Action::Retry => {
            let (target, comments) = (target(state)?, state.review().map_or(0, Review::comments));
            let comments = if comments > 0 {
                format!(" your {} on its hunks,", text::count(comments, "comment"))
            } else {
                String::new()
            };
            let about = format!(
                "Another run follows {}. The agent is told what checkrein found,{comments} and this:",
                target.name()
            );
            Mode::prompt("Retry", about, "retry", &["go on from it", "start afresh"], "", Purpose::Retry(target))
        }
        Action::Export => {
            let target = target(state)?;
            let (about, directory) = (
                format!("The evidence of {} goes to this new directory:", target.name()),
                format!("~/{}", target.name()),
            );
            Mode::prompt("Export", about, "export", &[], &directory, Purpose::Export(target))
        }
        Action::MarkHunk | Action::MarkFile | Action::Comment => {
            let sheet = state.sheet()?;
            let (run, stop) = (sheet.run, sheet.stops.get(state.cursor)?);
            let (file, hunk) = (sheet.files[stop.file].clone(), stop.hunk);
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
                Purpose::Comment(run, file.clone(), hunk),
            )
        }
        Action::Resolve => {
            Mode::Resolve(Box::new(state.status().and_then(|status| open_act(&status.task, &status.runs))?.clone()))
        }
        Action::KillSwitch => {
            state.mode = Mode::KillSwitch(Input::default());
            return Some(Effect::Freeze(true));
        }
        Action::Pause => return order(Order::SetPaused(target(state)?, !state.status()?.paused)),
        Action::Shell => return Some(Effect::StepOut(Box::new(Errand::Shell(target(state)?)))),
        Action::Audit => return order(Order::Audit(target(state)?)),
        Action::PauseAll => return order(Order::PauseAll),
        Action::ResumeAll => return order(Order::ResumeAll),
        Action::Shutdown => return order(Order::Shutdown),
        _ => return None,
    };
    None
}

/// From this key on, what is typed is meant for the agent, and must not act on the console.
pub fn open_agent(state: &mut State, agent: Option<String>) -> Option<Effect> {
    state.mode = Mode::Typing(Default::default());
    order(Order::Open(state.project_for_new(), agent))
}

fn branch(state: &State) -> Option<Mode> {
    let (target, part) = (target(state)?, state.review().map(|review| review.part(state.sheet())).unwrap_or_default());
    let (runs, why_not) = (&state.status()?.runs, needs_force(&target.task, target.run.as_ref()?));
    let name = runs.iter().rev().find_map(|run| run.branch()).map_or(&target.task.id, |branch| &branch.name).clone();
    let what = if part.is_whole() {
        target.name()
    } else {
        format!("the {} of {}", text::count(part.hunks.len(), "marked hunk"), target.name())
    };
    let warning = why_not
        .as_ref()
        .map(|why| format!("It is not ready: {}. This is by force, and is recorded.\n\n", text::shorten(why, 200)));
    let about = format!(
        "{}This commits {what} alone. Your working tree stays as it is. The branch:",
        warning.unwrap_or_default()
    );
    let (title, wish) = (
        if why_not.is_some() { "Branch by force" } else { "Branch" },
        BranchOptions { part, force: why_not.is_some(), ..BranchOptions::default() },
    );
    Some(Mode::prompt(title, about, "commit", &["keep it here", "push it too"], &name, Purpose::Branch(target, wish)))
}

/// Answers the gate whose card was drawn, whatever has opened since.
pub fn answer_card(state: &mut State, action: Action) -> Option<Effect> {
    let (status, id) = (state.status()?, state.card.as_ref()?.gate);
    let request = &status.gates.iter().find(|gate| gate.id == id)?.request;
    let confirm = |title, text, verb, scope| {
        Mode::Confirm(Box::new(Question { title, text, key: 'y', verb, order: answer(id, true, scope, None) }))
    };
    state.mode = match (action, request.kind) {
        (Action::Deny, _) => return order(answer(id, false, Scope::Once, None)),
        (Action::DenyWithReason, kind) => {
            let about =
                format!("Deny {}. The agent is told why:", text::visible(&text::shorten(&request.subject, 200)));
            let lengths: &[&str] = if kind == GateKind::Question || !kind.holds() {
                &[]
            } else {
                &["this once", "always", "for this run"]
            };
            Mode::prompt("Deny", about, "deny", lengths, "", Purpose::Deny(id))
        }
        (_, GateKind::Question) => Mode::prompt(
            "Answer",
            text::visible(&text::shorten(&request.subject, 400)),
            "send",
            &[],
            "",
            Purpose::Reply(id),
        ),
        (
            Action::ApproveAlways | Action::ApproveForRun,
            kind @ (GateKind::Lesson | GateKind::Note | GateKind::Feature),
        ) => {
            return super::say(
                state,
                format!("a {kind} is accepted only once, with {}", state.look.keymap.name(Action::ApproveOnce)),
            );
        }
        (Action::ApproveAlways, GateKind::Proposal) => {
            return super::say(state, "a proposal cannot be approved for always".into());
        }
        (Action::ApproveForRun, GateKind::Proposal) => {
            let all = status
                .gates
                .iter()
                .filter(|gate| gate.request.kind == GateKind::Proposal)
                .map(|gate| text::shorten(&gate.request.subject, 60));
            confirm(
                "Queue all?",
                format!("This queues {}.", text::some_of(&all.collect::<Vec<_>>())),
                "queue them",
                Scope::Run,
            )
        }
        (Action::ApproveAlways, _) => {
            let (role, project) = (&status.task.role.name, state.short_path(&status.task.project.to_string_lossy()));
            let text = format!(
                "This saves a rule in your answers.toml:\n\nallow {}, for the role {role} in {project}",
                request.scope_in_words()
            );
            confirm("Approve always?", text, "save it", Scope::Always)
        }
        (Action::ApproveForRun, _) => return order(answer(id, true, Scope::Run, None)),
        _ => return order(answer(id, true, Scope::Once, None)),
    };
    None
}

pub fn answer(gate: GateId, approved: bool, scope: Scope, reason: Option<String>) -> Order {
    Order::Answer(gate, GateAnswer { approved, scope, reason, by: Answerer::Console })
}

pub fn ask_to_apply_again(state: &mut State) -> Option<Effect> {
    let target = target(state)?;
    let text = format!(
        "{} has been applied already. If some of it has vanished from {} since, this writes that part back.",
        target.name(),
        state.short_path(&target.task.project.to_string_lossy())
    );
    let order = Order::Apply { target, force: false, part: ChangeSelection::default() };
    state.mode = Mode::Confirm(Box::new(Question { title: "Apply again?", text, key: 'y', verb: "apply", order }));
    None
}

fn question(state: &State, action: Action) -> Option<Question> {
    let target = target(state)?;
    let (name, project) = (target.name(), state.short_path(&target.task.project.to_string_lossy()));
    let ask = |title, text, key, verb, order| Some(Question { title, text, key, verb, order });
    if action == Action::Kill {
        let text = match target.run.as_ref().filter(|_| target.is_exact) {
            Some(_) => {
                format!("This ends every process of {name}. Its evidence, and what it has changed so far, are kept.")
            }
            None => format!("{} is taken out of the queue.", target.task.id),
        };
        return ask("Kill?", text, 'y', "kill", Order::Kill(target));
    }
    let (run, part) =
        (target.run.as_ref()?, state.review().map(|review| review.part(state.sheet())).unwrap_or_default());
    let whole = match run.is_live() {
        true => format!("what is new in {name}"),
        false => format!("{name} ({}, {})", text::count(run.size().files, "file"), run.size()),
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
    remarks += if is_unchecked { "\n\nIt is unchecked: nothing says that it works." } else { "" };
    let first = if run.is_live() && !is_unchecked { "runs the checks on a snapshot, and " } else { "" };
    match (action, needs_force(&target.task, run)) {
        (Action::Undo, _) => ask(
            "Undo?",
            format!("This takes the last apply of {name} back out of {project}. Your later edits stay, or it refuses."),
            'y',
            "undo",
            Order::Undo(target),
        ),
        (Action::Discard, _) => ask(
            "Discard?",
            format!("{whole} can then be read, but not applied."),
            'y',
            "discard",
            Order::Discard(target),
        ),
        (Action::Apply, None) => ask(
            "Apply?",
            format!("This {first}writes {change} to {project}.{remarks}"),
            'y',
            "apply",
            Order::Apply { target, force: false, part },
        ),
        (_, why) => {
            let why =
                why.map(|why| format!("{name} is not ready: {}.\n\n", text::shorten(&why, 300))).unwrap_or_default();
            let text =
                format!("{why}Force writes {change} to {project} with no further check, and is recorded.{remarks}");
            ask("Apply by force?", text, 'F', "force", Order::Apply { target, force: true, part })
        }
    }
}

/// The run on screen and no later one. A queued task is meant as a whole.
fn target(state: &State) -> Option<Target> {
    let status = state.status()?;
    Some(Target {
        task: status.task.clone(),
        run: state.run().cloned(),
        is_exact: status.task.state != TaskState::Queued,
    })
}
