//! Finishes a job: cleans up its workspace, marks the run as finished, and starts whatever follows from that.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Job;
use crate::domain::event::Event;
use crate::domain::run::{Run, Stage};
use crate::engine::apply::automatic;
use crate::engine::ipc::keys;
use crate::engine::store::Store;
use crate::engine::verify::{comparisons, review};
use crate::engine::{agents, candidates, evidence, lessons, rounds, runs};
use crate::error::{ErrorContext, Result};
use crate::workspace::base::{Base, BaseHolder};
use crate::workspace::overlay;
use crate::workspace::remove::{remove_tree, remove_tree_while};

const TRASH_POLL_INTERVAL: Duration = Duration::from_millis(10);

impl Job {
    /// Moves the files that the agent wrote out of the workspace, if some of them could not be stored as its change.
    pub fn keep_unstored_files(&self) -> Result<()> {
        let written = overlay::upper(&self.paths.agent_workspace(self.key));
        if !written.exists() || !self.store.run(self.key)?.has_kept_files() {
            return Ok(());
        }
        let kept = self.paths.kept_files(self.key);
        self.retry_while_disk_is_full(|| {
            std::fs::create_dir_all(kept.parent().unwrap_or(&kept))
                .and_then(|()| std::fs::rename(&written, &kept))
                .cannot(format_args!("move {} to {}", written.display(), kept.display()))
        })
    }

    /// Removes the run's workspace and releases its base, then applies `update` and marks the run as finished.
    pub fn finish(
        &self,
        events: impl IntoIterator<Item = Event> + Clone,
        update: impl FnOnce(&mut Run) + Clone,
    ) -> Result<()> {
        comparisons::stop_all(self);
        self.keep_unstored_files()?;
        self.discard_workspace();
        self.withdraw_gates()?;
        // The next attempt needs the keys, and the scheduler may have been restarted since it supplied them. If this
        // offer or the one below fails, the task waits and names the missing variable.
        let secrets = self.secrets.get().filter(|secrets| !secrets.is_empty());
        if let Some(secrets) = secrets {
            let _ = keys::offer(&self.paths, vec![(self.task.key, secrets.clone())]);
        }
        let conclude = |store: &Store| {
            for event in events {
                evidence::record(store, self.key, event)?;
            }
            let run = runs::update(store, self.key, |run| {
                update(run);
                run.finish(Timestamp::now());
            })?;
            // A change that was rejected at first has had no review yet.
            let has_new_verdict = !self.is_operation || run.was_last_asked_to_verify();
            let reviewers = if has_new_verdict {
                review::queue(store, &self.blobs, &store.task(self.task.key)?, &run)?
            } else {
                Vec::new()
            };
            if !self.is_operation || run.stage() == Some(Stage::Undone) {
                lessons::suggest_lesson(&self.paths, store, &self.task, &run)?;
            }
            automatic::start_due_applies(&self.paths, store, &self.task)?;
            Ok(reviewers)
        };
        // Until the reviewers have the task's key, no command may offer them its own.
        let has_reviewers = !self.task.spec.reviewers.is_empty();
        let _offer_lock = has_reviewers.then(|| agents::keys::block_key_offers(&self.paths));
        let reviewers = self.write(conclude)?;
        rounds::release_base_if_done(self)?;
        candidates::base::release_if_done(self)?;
        if let Some(secrets) = secrets
            && !reviewers.is_empty()
        {
            let reviewer_keys = reviewers.into_iter().map(|task| (task, secrets.clone())).collect();
            let _ = keys::offer(&self.paths, reviewer_keys);
        }
        Ok(())
    }

    /// Deletes the run's old workspace. An operation such as an apply has to wait for this runner to exit, so once one
    /// has been requested, the rest is left to that operation's runner.
    pub fn empty_trash(&self) {
        let mut last_look = Instant::now();
        let mut may_go_on = || {
            if last_look.elapsed() < TRASH_POLL_INTERVAL {
                return true;
            }
            last_look = Instant::now();
            !self.store.is_unfinished(self.key).is_ok_and(|is_unfinished| is_unfinished)
        };
        // The scheduler removes whatever is left once the run is finished.
        let _ = remove_tree_while(&self.paths.trash().join(self.key.to_string()), &mut may_go_on);
    }

    /// Moves the workspace to the trash and releases the base. Deleting files is slow, so the runner empties the
    /// trash only after it has recorded the result.
    fn discard_workspace(&self) {
        let workspace = self.paths.workspace(self.key);
        let trash = self.paths.trash();
        let moved = std::fs::create_dir_all(&trash)
            .and_then(|()| std::fs::rename(&workspace, trash.join(self.key.to_string())));
        let removed = moved.or_else(|_| remove_tree(&workspace));
        if let Err(error) = removed.and_then(|()| Base::release(&self.project, BaseHolder::Run(self.key))) {
            self.record_run_note(format!("{} could not be removed: {error}", workspace.display()));
        }
    }
}
