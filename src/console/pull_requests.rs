//! Keeps the pull requests of the tasks on the board up to date, on a thread of its own. The forge announces nothing,
//! so it is asked at intervals.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::state::{ConsoleMessage, ConsoleState, MessageSender};
use crate::domain::forge::{PullRequestState, PullRequestStatus};
use crate::domain::review::Branch;
use crate::domain::run::Run;
use crate::domain::task::TaskKey;
use crate::engine::{Engine, TaskStatus};

const SELECTED_INTERVAL: Duration = Duration::from_secs(30);
const OTHERS_INTERVAL: Duration = Duration::from_secs(300);

/// The most tasks that are watched besides the selected one. Each look costs about eight of the user's API requests.
const MAX_WATCHED: usize = 20;

/// What the forge has last said about a task's branch: its pull request if it has one, or why that is not known.
pub type PullRequestAnswer = Result<Option<PullRequestStatus>, String>;

#[derive(Clone, PartialEq)]
pub struct WatchedBranch {
    task: TaskKey,
    /// The forge is asked again at once when this changes.
    branch: Branch,
    is_selected: bool,
}

/// Returns the task's branch as it was last pushed.
pub fn pushed_branch(status: &TaskStatus) -> Option<&Branch> {
    let has_been_pushed = |branch: &&Branch| branch.pushed_to.is_some() || branch.pull_request.is_some();
    status.runs.iter().rev().filter_map(Run::branch).find(has_been_pushed)
}

impl ConsoleState {
    /// Returns the branches to watch, with that of the selected task first.
    pub fn watched_branches(&self) -> Vec<WatchedBranch> {
        let watch = |status: &TaskStatus| {
            let task = status.task.key;
            Some(WatchedBranch {
                task,
                branch: pushed_branch(status)?.clone(),
                is_selected: Some(task) == self.selected,
            })
        };
        let mut watched: Vec<_> = self.board.tasks.iter().filter_map(watch).collect();
        watched.sort_by_key(|watched| std::cmp::Reverse((watched.is_selected, watched.branch.made_at)));
        watched.truncate(MAX_WATCHED + 1);
        watched
    }

    /// Returns the task's pull request, once it has been read.
    pub fn pull_request_of(&self, task: TaskKey) -> Option<&PullRequestStatus> {
        self.pull_requests.get(&task)?.as_ref().ok()?.as_ref()
    }
}

/// Watches the branches of the latest list that `lists` has delivered, until the console closes.
pub fn serve(engine: &Engine, lists: &Receiver<Vec<WatchedBranch>>, messages: &MessageSender) {
    let mut watched = Vec::<WatchedBranch>::new();
    // For each task: the branch that was asked about, when, and whether its pull request was merged by then.
    let mut looks = HashMap::<TaskKey, (Branch, Instant, bool)>::new();
    loop {
        let wait = |it: &WatchedBranch| match looks.get(&it.task).filter(|(branch, ..)| *branch == it.branch) {
            None => Duration::ZERO,
            Some((.., true)) => Duration::MAX,
            Some((_, at, _)) => {
                if it.is_selected { SELECTED_INTERVAL } else { OTHERS_INTERVAL }.saturating_sub(at.elapsed())
            }
        };
        let next = watched.iter().min_by_key(|it| wait(it)).cloned();
        match (lists.recv_timeout(next.as_ref().map_or(Duration::MAX, wait)), next) {
            (Ok(list), _) => watched = list,
            (Err(RecvTimeoutError::Timeout), Some(WatchedBranch { task, branch, .. })) => {
                let answer = engine.pull_request_status(task).map_err(|error| error.one_line());
                let is_merged = matches!(&answer, Ok(Some(it)) if it.pull_request.state == PullRequestState::Merged);
                looks.insert(task, (branch, Instant::now(), is_merged));
                // Sending fails only if the console has closed, which the next turn notices.
                let _ = messages.send(ConsoleMessage::PullRequest(task, Box::new(answer)));
            }
            (Err(_), _) => return,
        }
    }
}
