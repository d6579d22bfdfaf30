//! A run's actions: those that its agent waits for, those that are put off until the verdict, and those that a crash
//! has left in doubt.

mod perform;
pub mod resolve;
pub mod tools;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Sender;

use tokio::sync::oneshot;

use super::ipc::keys::{self, Secrets};
use super::runner::job::{Job, Signal};
use super::store::Store;
use crate::agent::protocol::{NamedCall, RunnerReply};
use crate::domain::action::{ActionRequest, When};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::gate::{Answerer, GateAnswer, GateRequest};
use crate::domain::run::{Run, RunKey, Stage};
use crate::domain::task::{Task, TaskState};
use crate::domain::text;
use crate::engine::evidence;
use crate::engine::runs;
use crate::error::{Error, ErrorContext, Result};
use crate::os::thread;
use crate::workspace::base::Base;
use crate::workspace::remove::remove_tree;
use crate::workspace::{export, patch};
use perform::ActionExecutor;

const MOST_AT_ONCE: usize = 16;

/// Of one run.
const MOST: usize = 1000;

/// Where an agent's requests for actions go. Each has a thread, since it may wait for the developer or run for long.
#[derive(Clone)]
pub struct ActionDispatcher {
    performer: Arc<ActionExecutor>,
    post: Sender<Signal>,
    busy: Arc<AtomicUsize>,
}

impl ActionDispatcher {
    pub fn open(job: &Job) -> Result<Self> {
        Ok(Self {
            performer: Arc::new(performer(job, Some(job.secrets()?.clone()))),
            post: job.post.clone(),
            busy: Arc::default(),
        })
    }

    pub fn is_busy(&self) -> bool {
        self.busy.load(Ordering::SeqCst) > 0
    }

    /// It goes on even if the agent stops waiting, and the next identical request gets its result.
    pub fn start(&self, wanted: NamedCall, reply: oneshot::Sender<RunnerReply>) {
        if self.busy.load(Ordering::SeqCst) >= MOST_AT_ONCE {
            return drop(reply.send(RunnerReply::Refused(format!("{MOST_AT_ONCE} actions are under way already"))));
        }
        self.busy.fetch_add(1, Ordering::SeqCst);
        let desk = self.clone();
        let serve = move || {
            let _ = reply.send(desk.perform(wanted).unwrap_or_else(|error| RunnerReply::Refused(error.one_line())));
            desk.busy.fetch_sub(1, Ordering::SeqCst);
            let _ = desk.post.send(Signal::Wake);
        };
        if thread::spawn("action", serve).is_err() {
            self.busy.fetch_sub(1, Ordering::SeqCst);
        }
    }

    /// Returns once those that have begun are over. Whatever the others ask meanwhile is dropped, which is a no.
    pub fn close(&self, job: &Job) {
        self.performer.is_closed.store(true, Ordering::Relaxed);
        while self.is_busy() {
            job.next_signal(None);
        }
    }

    fn perform(&self, wanted: NamedCall) -> Result<RunnerReply> {
        let store = Store::open(&self.performer.paths)?;
        if store.run(self.performer.run)?.observed.action_ids.len() >= MOST {
            return Err(Error::refused(format!("a run may ask for {MOST} actions at most")));
        }
        let mut performance = self.performer.begin(&store, wanted)?;
        let is_repeat = performance.advance(|request| {
            let (reply, answer) = oneshot::channel();
            let _ = self.post.send(Signal::Asked(Box::new(request), reply));
            Ok(answer
                .blocking_recv()
                .unwrap_or_else(|_| GateAnswer::unanswered(Answerer::RunEnded, "the run ended first".into())))
        })?;
        let act = &performance.act;
        let advice = match act.stage {
            _ if is_repeat => "\nIt had been done before, and was not run again.",
            Stage::Unknown => "\nOnly the developer can settle that. Do not try to do it in another way.",
            _ => "",
        };
        let said = format!("{}{advice}\n{}", act.in_words(), act.output).trim_end().to_owned();
        Ok(if act.has_taken_effect() || act.stage == Stage::Candidate {
            RunnerReply::Approved(Some(said))
        } else {
            RunnerReply::Refused(said)
        })
    }
}

/// The actions that the task must deliver, less those that have been asked for and are put off until the verdict.
pub fn due_now(task: &Task, runs: &[Run]) -> Vec<String> {
    let is_put_off = |name: &String| runs.last().is_some_and(|run| put_off(task, run).any(|act| act.name == *name));
    task.spec.actions.iter().filter(|name| !is_put_off(name)).cloned().collect()
}

/// Has `confirm` settle what an earlier runner left under way. This does not wait for lost variables.
pub fn recover(job: &Job) -> Result<()> {
    let in_doubt: Vec<_> = job.run()?.actions.into_iter().filter(|act| act.stage == Stage::Unknown).collect();
    if in_doubt.is_empty() {
        return Ok(());
    }
    let needs_secrets = job.task.role.actions.values().any(|action| !action.env.is_empty());
    let performer =
        performer(job, if needs_secrets { keys::fetch(&job.paths, job.task.key) } else { Some(Secrets::new()) });
    for act in &in_doubt {
        let Ok(mut performance) = performer.resume(&job.store, act) else { continue };
        let directory = job.paths.workspace(job.key);
        performance.verified = directory.join(FILES).is_dir().then(|| verified_paths(job));
        performance.settle()?;
    }
    Ok(())
}

/// Performs, in order, what was put off. One that does not take effect stops the rest. `ask` puts one to the developer.
pub fn perform_put_off(
    job: &Job,
    base: &Base,
    change: &Change,
    ask: impl Fn(&GateRequest) -> Result<GateAnswer>,
) -> Result<()> {
    let acts: Vec<_> = put_off(&job.task, &job.run()?).cloned().collect();
    if acts.is_empty() {
        return Ok(());
    }
    let (performer, directory) = (performer(job, Some(job.secrets()?.clone())), job.paths.workspace(job.key));
    let write = || {
        remove_tree(&directory.join(FILES))?;
        let links = export::write_files(base, change, &job.blobs, &directory.join(FILES), &job.project.cancel)?;
        let mut out = std::io::BufWriter::new(File::create(directory.join(PATCH))?);
        change.files.iter().try_for_each(|file| patch::write(file, &job.blobs, &mut out))?;
        std::io::Write::flush(&mut out).map(|()| links)
    };
    let links = write().cannot("write out the verified files")?;
    if !links.is_empty() {
        job.note(format!(
            "its actions were not given these links, which lead out of the project or nowhere: {}",
            text::some_of(&links)
        ));
    }
    for act in &acts {
        job.doing(format!("action: {}", act.name))?;
        let mut performance = performer.resume(&job.store, act)?;
        performance.verified = Some(verified_paths(job));
        if !performance.act.has_taken_effect() {
            performance.act.given = Some((job.id.clone(), change.digest()));
        }
        performance.advance(|request| ask(&request))?;
        if !performance.act.has_taken_effect() {
            break;
        }
    }
    Ok(())
}

/// Call when the run will perform no more.
pub fn discard_the_rest(job: &Job, why: &str) -> Result<()> {
    for mut act in job.run()?.actions.into_iter().filter(|act| act.stage == Stage::Candidate) {
        (act.stage, act.reason) = (Stage::Discarded, Some(why.into()));
        job.write(|store| match store.action(act.id)? {
            // Another run may have taken up the same request.
            Some(ActionRequest { stage: Stage::Candidate, .. }) => {
                save(store, job.key, &job.task.project, &mut act.clone(), false)
            }
            _ => Ok(()),
        })?;
    }
    Ok(())
}

/// Stores the request as it is now, and records that as an event of `run`. `is_repeat` means that the action had already
/// taken effect and was not run again.
fn save(store: &Store, run: RunKey, project: &Path, action: &mut ActionRequest, is_repeat: bool) -> Result<()> {
    store.transaction(|| {
        store.save_action(project, action)?;
        tracing::debug!("{}", action.in_words());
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

const FILES: &str = "verified";
const PATCH: &str = "verified.patch";

fn verified_paths(job: &Job) -> [(&'static str, String); 2] {
    let path = |name| job.paths.workspace(job.key).join(name).to_string_lossy().into_owned();
    [("CHECKREIN_FILES", path(FILES)), ("CHECKREIN_PATCH", path(PATCH))]
}

/// One that failed is tried again only if a crash had cut it short.
fn put_off<'a>(task: &'a Task, run: &'a Run) -> impl Iterator<Item = &'a ActionRequest> {
    let is_late =
        |act: &ActionRequest| task.role.actions.get(&act.name).is_some_and(|action| action.when == When::Verified);
    run.actions.iter().filter(move |act| {
        is_late(act) && (act.stage == Stage::Candidate || (act.stage == Stage::Failed && run.runner_starts() > 1))
    })
}

fn performer(job: &Job, secrets: Option<Secrets>) -> ActionExecutor {
    let (paths, task, run_id) = (job.paths.clone(), job.task.clone(), job.id.clone());
    ActionExecutor {
        paths,
        task,
        run: job.key,
        run_id,
        secrets,
        turn: Default::default(),
        is_closed: Default::default(),
    }
}
