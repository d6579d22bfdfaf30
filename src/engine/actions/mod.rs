//! A run's actions: those that its agent waits for, those that are deferred until the verdict, and those whose result
//! is unknown after a crash.

mod perform;
pub mod resolve;
pub mod tools;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Sender;

use tokio::sync::oneshot;

use self::perform::ActionExecutor;
use super::ipc::keys::{self, Secrets};
use super::runner::job::{Job, JobMessage};
use super::store::Store;
use crate::agent::protocol::{NamedCall, RunnerReply};
use crate::domain::action::{ActionApproval, ActionRequest, ActionTiming};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::gate::{Answerer, GateAnswer, GateRequest};
use crate::domain::run::{Run, RunKey, Stage};
use crate::domain::task::{Task, TaskState};
use crate::domain::text;
use crate::engine::{evidence, runs};
use crate::error::{Error, ErrorContext, Result};
use crate::os::thread;
use crate::workspace::base::Base;
use crate::workspace::remove::remove_tree;
use crate::workspace::{export, patch};

const MAX_CONCURRENT_ACTIONS: usize = 16;

/// The most actions that one run may request.
const MAX_ACTIONS_PER_RUN: usize = 1000;

/// Serves an agent's requests for actions. Each request gets a thread, because it may wait for the user or run for
/// long.
#[derive(Clone)]
pub struct ActionDispatcher {
    executor: Arc<ActionExecutor>,
    sender: Sender<JobMessage>,
    active_count: Arc<AtomicUsize>,
}

impl ActionDispatcher {
    /// Creates the run's dispatcher. This waits for the task's secrets if the scheduler has lost them.
    pub fn open(job: &Job) -> Result<Self> {
        Ok(Self {
            executor: Arc::new(new_executor(job, Some(job.secrets()?.clone()))),
            sender: job.sender.clone(),
            active_count: Arc::default(),
        })
    }

    /// Returns whether any action is in progress or waiting for approval.
    pub fn is_busy(&self) -> bool {
        self.active_count.load(Ordering::SeqCst) > 0
    }

    /// Starts the action on a new thread. The action continues even if the agent stops waiting, and the next identical
    /// request gets its result.
    pub fn start(&self, call: NamedCall, reply: oneshot::Sender<RunnerReply>) {
        if self.active_count.load(Ordering::SeqCst) >= MAX_CONCURRENT_ACTIONS {
            // Sending fails only if the agent has stopped waiting.
            let _ = reply.send(RunnerReply::Refused(format!("{MAX_CONCURRENT_ACTIONS} actions are under way already")));
            return;
        }
        self.active_count.fetch_add(1, Ordering::SeqCst);
        let dispatcher = self.clone();
        let serve = move || {
            let _ = reply.send(dispatcher.perform(call).unwrap_or_else(|error| RunnerReply::Refused(error.one_line())));
            dispatcher.active_count.fetch_sub(1, Ordering::SeqCst);
            let _ = dispatcher.sender.send(JobMessage::Wake);
        };
        if thread::spawn("action", serve).is_err() {
            self.active_count.fetch_sub(1, Ordering::SeqCst);
        }
    }

    /// Refuses new actions, and waits until those that have started are over. Any request for approval that arrives
    /// meanwhile is dropped, which denies it.
    pub fn close(&self, job: &Job) {
        self.executor.is_closed.store(true, Ordering::Relaxed);
        while self.is_busy() {
            job.next_message(None);
        }
    }

    fn perform(&self, call: NamedCall) -> Result<RunnerReply> {
        let store = Store::open(&self.executor.paths)?;
        if store.run(self.executor.run)?.observed.action_ids.len() >= MAX_ACTIONS_PER_RUN {
            return Err(Error::refused(format!("a run may ask for {MAX_ACTIONS_PER_RUN} actions at most")));
        }
        let mut execution = self.executor.begin(&store, call)?;
        let is_repeat = execution.advance(|request| {
            let (reply, answer) = oneshot::channel();
            let _ = self.sender.send(JobMessage::ApprovalRequested(Box::new(request), reply));
            Ok(answer
                .blocking_recv()
                .unwrap_or_else(|_| GateAnswer::unanswered(Answerer::RunEnded, "the run ended first".into())))
        })?;
        let request = &execution.request;
        let advice = match request.stage {
            _ if is_repeat => "\nIt had been done before, and was not run again.",
            Stage::Unknown => "\nOnly the developer can settle that. Do not try to do it in another way.",
            _ => "",
        };
        let message = format!("{}{advice}\n{}", request.describe(), request.output).trim_end().to_owned();
        Ok(if request.has_taken_effect() || request.stage == Stage::Candidate {
            RunnerReply::Approved(Some(message))
        } else {
            RunnerReply::Refused(message)
        })
    }
}

/// Returns the actions that must be confirmed before the verdict. These are the ones that the task requires, except
/// those that the agent has requested and that run only after verification.
pub fn required_before_verdict(task: &Task, runs: &[Run]) -> Vec<String> {
    let is_deferred =
        |name: &String| runs.last().is_some_and(|run| deferred_actions(task, run).any(|request| request.name == *name));
    task.spec.actions.iter().filter(|name| !is_deferred(name)).cloned().collect()
}

/// Returns whether the run has put off any action until its work is verified.
pub fn has_deferred(task: &Task, run: &Run) -> bool {
    deferred_actions(task, run).next().is_some()
}

/// Runs `confirm` for each action that an earlier runner left with an unknown result. This does not wait for secrets
/// that the scheduler has lost.
pub fn recover(job: &Job) -> Result<()> {
    let unknown: Vec<_> = job.run()?.actions.into_iter().filter(|request| request.stage == Stage::Unknown).collect();
    if unknown.is_empty() {
        return Ok(());
    }
    let needs_secrets = job.task.role.actions.values().any(|action| !action.env.is_empty());
    let secrets = if needs_secrets { keys::fetch(&job.paths, job.task.key) } else { Some(Secrets::new()) };
    let executor = new_executor(job, secrets);
    for request in &unknown {
        let Ok(mut execution) = executor.resume(&job.store, request) else { continue };
        let directory = job.paths.workspace(job.key);
        execution.verified_env = directory.join(VERIFIED_FILES).is_dir().then(|| verified_env(job));
        execution.confirm_earlier_attempt()?;
    }
    Ok(())
}

/// Performs the deferred actions in order, and stops at the first that does not take effect. `ask` requests the user's
/// approval. If the change `is_held`, this also stops at an action that would run without asking, and then returns
/// false.
pub fn perform_deferred(
    job: &Job,
    base: &Base,
    change: &Change,
    is_held: bool,
    ask: impl Fn(&GateRequest) -> Result<GateAnswer>,
) -> Result<bool> {
    let deferred: Vec<_> = deferred_actions(&job.task, &job.run()?).cloned().collect();
    if deferred.is_empty() {
        return Ok(true);
    }
    let executor = new_executor(job, Some(job.secrets()?.clone()));
    let directory = job.paths.workspace(job.key);
    let write = || {
        remove_tree(&directory.join(VERIFIED_FILES))?;
        let links =
            export::write_files(base, change, &job.blobs, &directory.join(VERIFIED_FILES), &job.project.cancel)?;
        let mut out = std::io::BufWriter::new(File::create(directory.join(VERIFIED_PATCH))?);
        for file in &change.files {
            patch::write(file, &job.blobs, patch::BinaryFiles::Whole, &mut out)?;
        }
        out.flush()?;
        std::io::Result::Ok(links)
    };
    let links = write().cannot("write out the verified files")?;
    if !links.is_empty() {
        job.record_run_note(format!(
            "its actions were not given these links, which lead out of the project or nowhere: {}",
            text::short_list(&links)
        ));
    }
    for request in &deferred {
        let asks =
            job.task.role.actions.get(&request.name).is_some_and(|action| action.approval == ActionApproval::Ask);
        if is_held && !asks {
            return Ok(false);
        }
        job.set_activity(format!("action: {}", request.name))?;
        let mut execution = executor.resume(&job.store, request)?;
        execution.verified_env = Some(verified_env(job));
        if !execution.request.has_taken_effect() {
            execution.request.input_change = Some((job.id.clone(), change.digest()));
        }
        execution.advance(|request| ask(&request))?;
        if !execution.request.has_taken_effect() {
            break;
        }
    }
    Ok(true)
}

/// Discards the actions that are still deferred. Call this when the run will perform no more actions.
pub fn discard_deferred(job: &Job, reason: &str) -> Result<()> {
    for mut request in job.run()?.actions.into_iter().filter(|request| request.stage == Stage::Candidate) {
        request.stage = Stage::Discarded;
        request.reason = Some(reason.into());
        job.write(|store| match store.action(request.id)? {
            // Another run may have taken up the same request.
            Some(ActionRequest { stage: Stage::Candidate, .. }) => {
                save(store, job.key, &job.task.project, &mut request.clone(), false)
            }
            _ => Ok(()),
        })?;
    }
    Ok(())
}

/// Stores the request as it is now, and records that as an event of `run`. `is_repeat` means that the action had
/// already taken effect and was not run again.
fn save(store: &Store, run: RunKey, project: &Path, action: &mut ActionRequest, is_repeat: bool) -> Result<()> {
    store.transaction(|| {
        store.save_action(project, action)?;
        tracing::debug!("{}", action.describe());
        runs::update(store, run, |run| {
            if !run.observed.action_ids.contains(&action.id) {
                run.observed.action_ids.push(action.id);
            }
            run.observed.repeats_prevented += u64::from(is_repeat);
        })?;
        evidence::record(store, run, Event::Action { action: Box::new(action.clone()), is_repeat })?;
        // Any task may have been waiting to learn whether this action happened.
        for task in store.task_keys(TaskState::Unknown)? {
            runs::refresh_task_state(store, task)?;
        }
        Ok(())
    })
}

/// The names, in the workspace, of the verified files and of their patch. Deferred actions can read both.
const VERIFIED_FILES: &str = "verified";
const VERIFIED_PATCH: &str = "verified.patch";

/// Returns the environment variables that tell an action where the verified files and the patch are.
fn verified_env(job: &Job) -> [(&'static str, String); 2] {
    let path = |name| job.paths.workspace(job.key).join(name).to_string_lossy().into_owned();
    [("CHECKREIN_FILES", path(VERIFIED_FILES)), ("CHECKREIN_PATCH", path(VERIFIED_PATCH))]
}

/// Returns the actions that the run has put off until its work is verified. A failed one is included only if an earlier
/// runner died, since that may be why it failed.
fn deferred_actions<'a>(task: &'a Task, run: &'a Run) -> impl Iterator<Item = &'a ActionRequest> {
    let runs_after_verdict = |request: &ActionRequest| {
        task.role.actions.get(&request.name).is_some_and(|action| action.when == ActionTiming::Verified)
    };
    run.actions.iter().filter(move |request| {
        runs_after_verdict(request)
            && (request.stage == Stage::Candidate || (request.stage == Stage::Failed && run.runner_starts() > 1))
    })
}

fn new_executor(job: &Job, secrets: Option<Secrets>) -> ActionExecutor {
    ActionExecutor {
        paths: job.paths.clone(),
        task: job.task.clone(),
        run: job.key,
        run_id: job.id.clone(),
        secrets,
        command_lock: Default::default(),
        is_closed: Default::default(),
    }
}
