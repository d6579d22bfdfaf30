//! Answers an agent's questions about the forge. They take a while, so a thread of their own answers them in turn.

use std::collections::BTreeMap;
use std::sync::mpsc::{Sender, channel};

use tokio::sync::oneshot;

use super::client::ForgeClient;
use super::{issues, pull_requests};
use crate::agent::protocol::RunnerReply;
use crate::describe::forge;
use crate::domain::event::Event;
use crate::domain::forge::{ForgeQuery, PullRequestStatus};
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::branches::tip;
use crate::engine::ipc::keys;
use crate::engine::runner::job::Job;
use crate::error::{Error, ErrorContext, Result};
use crate::os::thread;
use crate::secrets::masker;
use crate::workspace::git::history::GitHistory;

/// The most questions in one run, so that an agent cannot use up the user's rate limit.
const MAX_QUERIES: usize = 100;
const MAX_ANSWER_BYTES: usize = 400_000;

type Question = (ForgeQuery, oneshot::Sender<RunnerReply>);

#[derive(Default)]
pub struct AgentReads {
    questions: Option<Sender<Question>>,
    count: usize,
}

impl AgentReads {
    /// Records the question, and has it answered through `reply`.
    pub fn ask(&mut self, job: &Job, query: ForgeQuery, reply: oneshot::Sender<RunnerReply>) -> Result<()> {
        self.count += 1;
        let refusal = match job.task.can_read_forge() {
            false if job.task.spec.trial => Some("the task of a trial cannot read the forge".into()),
            false => Some("the project has no remote".into()),
            true => (self.count > MAX_QUERIES).then(|| format!("a run may read the forge only {MAX_QUERIES} times")),
        };
        if let Some(reason) = refusal {
            // Sending fails only if the agent has stopped waiting.
            let _ = reply.send(RunnerReply::Refused(reason));
            return Ok(());
        }
        job.update_with_events([event_of(query)], |run| run.observed.has_read_forge = true)?;
        let questions = match &self.questions {
            Some(questions) => questions,
            None => self.questions.insert(start(job)?),
        };
        // If the thread is gone, the reply is dropped, which tells the agent so.
        let _ = questions.send((query, reply));
        Ok(())
    }
}

fn start(job: &Job) -> Result<Sender<Question>> {
    let (sender, questions) = channel::<Question>();
    let paths = job.paths.clone();
    let task = job.task.clone();
    let cancel = job.project.cancel.clone();
    let runs = job.store.runs(task.key)?;
    let serve = move || {
        for (query, reply) in questions.into_iter().filter(|(_, reply)| !reply.is_closed()) {
            // A token from a variable is lost if the scheduler has been restarted. The forge then says so itself.
            let secrets = keys::fetch(&paths, task.key).unwrap_or_default();
            let forge = ForgeClient::for_runner(&paths, &task.project, &task.submitter, secrets, cancel.clone());
            let answer = forge.and_then(|forge| answer(&forge, &task, &runs, query));
            let _ = reply.send(match answer {
                Ok(text) => RunnerReply::Brief(masker().mask_known_only(&text::abridge(&text, MAX_ANSWER_BYTES))),
                Err(error) => RunnerReply::Refused(format!("on the developer's machine, {}", error.one_line())),
            });
        }
    };
    thread::spawn("forge", serve).cannot("read the forge")?;
    Ok(sender)
}

fn answer(forge: &ForgeClient, task: &Task, runs: &[Run], query: ForgeQuery) -> Result<String> {
    Ok(match query {
        ForgeQuery::Issue(number) => forge::issue(&issues::read(forge, number)?),
        ForgeQuery::PullRequest(number) => forge::pull_request(&status(forge, task, runs, number)?),
        ForgeQuery::FailedLogs(number) => {
            forge::failed_jobs(&pull_requests::failed_jobs(forge, &status(forge, task, runs, number)?))
        }
        ForgeQuery::JobLog(job) => forge::whole_log(&pull_requests::log(forge, job)?),
    })
}

/// Reads the pull request with `number`, or else that of the branch which the task has written or begun on.
fn status(forge: &ForgeClient, task: &Task, runs: &[Run], number: Option<u64>) -> Result<PullRequestStatus> {
    let found = match (number, runs.iter().rev().find_map(Run::branch)) {
        (Some(number), _) => Some(pull_requests::read(forge, number)?),
        (None, Some(branch)) => pull_requests::of_task(forge, task, branch)?,
        (None, None) => {
            let history = GitHistory::open(&task.project, &task.submitter)?;
            let name = tip::from_branch(&history, task)?.map(|branch| branch.name).or_else(|| history.current_branch());
            name.map(|name| pull_requests::of_branch(forge, task, &name)).transpose()?.flatten()
        }
    };
    let found = found.ok_or_else(|| Error::refused("this task's branch has no pull request").hint("give a number"))?;
    // The task's runs have answered comments only on its own pull request.
    pull_requests::status(forge, found, if number.is_none() { runs } else { &[] })
}

fn event_of(query: ForgeQuery) -> Event {
    let (name, argument, number) = match query {
        ForgeQuery::Issue(number) => ("issue", "number", Some(number)),
        ForgeQuery::PullRequest(number) => ("pr", "number", number),
        ForgeQuery::FailedLogs(number) => ("ci", "number", number),
        ForgeQuery::JobLog(job) => ("ci", "job", Some(job)),
    };
    Event::Tool { name: name.into(), args: BTreeMap::from_iter(number.map(|it| (argument.into(), it.to_string()))) }
}
