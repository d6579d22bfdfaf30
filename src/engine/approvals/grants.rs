//! What a run is allowed to do: its role and the user's answers, shared between the runner's threads.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::config::answers;
use crate::domain::change::FileOp;
use crate::domain::gate::RememberedAnswer;
use crate::domain::gate::{GateAnswer, GateId, GateKind, GateRequest};
use crate::domain::path::RelPath;
use crate::domain::role::Role;
use crate::domain::role::{Decision, Ruling};
use crate::engine::runner::job::Job;
use crate::error::Result;
use crate::policy::permissions::Permissions;

/// A run's grants, behind a lock.
#[derive(Clone)]
pub struct SharedGrants(Arc<Mutex<Grants>>);

/// A run's permissions, with the approvals that it has received.
pub struct Grants {
    pub permissions: Permissions,
    /// The paths that the user has approved for this run, each with the rule that would otherwise ask.
    pub approved_paths: BTreeSet<(String, RelPath)>,
    /// Approvals whose caller had stopped waiting. Each is used by the next identical request.
    unused_approvals: Vec<(GateRequest, GateAnswer)>,
    /// The commands that were approved once for the agent. Those approvals also apply to the checks.
    approved_commands: Vec<(GateRequest, GateAnswer)>,
}

/// What the user has decided so far, as it is sent to a worker.
#[derive(Serialize, Deserialize)]
pub struct GrantsUpdate {
    answers: Vec<RememberedAnswer>,
    approved_paths: BTreeSet<(String, RelPath)>,
    approved_commands: Vec<(GateRequest, GateAnswer)>,
}

impl SharedGrants {
    /// Returns the grants of `role` before any answer.
    pub fn of_role(role: &Role) -> Result<Self> {
        let grants = Grants {
            permissions: Permissions::new(role)?,
            approved_paths: BTreeSet::new(),
            unused_approvals: Vec::new(),
            approved_commands: Vec::new(),
        };
        Ok(Self(Arc::new(Mutex::new(grants))))
    }

    pub fn load(job: &Job) -> Result<Self> {
        Grants::load(job).map(|grants| Self(Arc::new(Mutex::new(grants))))
    }

    pub fn lock(&self) -> MutexGuard<'_, Grants> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Grants {
    /// Builds the grants from the role, the answers saved for always, and the answers that this run has received.
    pub fn load(job: &Job) -> Result<Self> {
        let permissions = Permissions::new(&job.task.role)?;
        let approved_paths = job.run()?.observed.approved_paths.into_iter().collect();
        let mut grants =
            Self { permissions, approved_paths, unused_approvals: Vec::new(), approved_commands: Vec::new() };
        grants.load_saved_answers(job);
        for gate in job.store.gates_of(job.key)? {
            let Some(answer) = gate.answer else { continue };
            grants.remember(gate.id, &gate.request, &answer);
            if answer.approved && gate.request.kind == GateKind::Command {
                grants.approved_commands.push((gate.request, answer));
            }
        }
        Ok(grants)
    }

    /// Adds the answers that were saved for always. A file that cannot be read grants nothing, so the user is asked
    /// again.
    pub fn load_saved_answers(&mut self, job: &Job) {
        match answers::load(&job.paths, &job.task.project, &job.task.role.name) {
            Ok(saved) => {
                for answer in saved {
                    self.permissions.add_answer(answer);
                }
            }
            Err(error) => job.record_run_note(format!("the saved answers were not used: {}", error.one_line())),
        }
    }

    /// Adds an answer to the grants. Writing a file takes several system calls, so approving one call approves its path
    /// for the whole run.
    pub fn remember(&mut self, gate: GateId, request: &GateRequest, answer: &GateAnswer) {
        if let Some(saved) = request.remembered_answer(gate, answer) {
            self.permissions.add_answer(saved);
        }
        if answer.approved {
            self.approved_paths.extend(request.paths.iter().map(|path| (request.rule.clone(), path.clone())));
        }
    }

    pub fn to_update(&self) -> GrantsUpdate {
        GrantsUpdate {
            answers: self.permissions.answers().cloned().collect(),
            approved_paths: self.approved_paths.clone(),
            approved_commands: self.approved_commands.clone(),
        }
    }

    pub fn apply_update(&mut self, update: GrantsUpdate) {
        update.answers.into_iter().for_each(|answer| self.permissions.add_answer(answer));
        self.approved_paths.extend(update.approved_paths);
        self.approved_commands = update.approved_commands;
    }

    /// Returns whether the user has approved each of the files that `request` is about.
    pub fn has_approved_all(&self, request: &GateRequest) -> bool {
        request.paths.iter().all(|path| self.approved_paths.contains(&(request.rule.clone(), path.clone())))
    }

    /// Keeps an approval whose caller has stopped waiting, for the next identical request.
    pub fn add_unused_approval(&mut self, request: GateRequest, answer: GateAnswer) {
        self.unused_approvals.push((request, answer));
    }

    pub fn has_unused_approval(&self, request: &GateRequest) -> bool {
        self.unused_approvals.iter().any(|(earlier, _)| earlier.is_same(request))
    }

    /// Returns the answer that an identical request has already received. An unused approval is consumed by this call.
    pub fn take_answer(&mut self, request: &GateRequest) -> Option<GateAnswer> {
        if let Some(index) = self.unused_approvals.iter().position(|(earlier, _)| earlier.is_same(request)) {
            let (_, answer) = self.unused_approvals.remove(index);
            return Some(answer);
        }
        self.approved_commands.iter().find(|(earlier, _)| earlier.is_same(request)).map(|(_, answer)| answer.clone())
    }

    /// Returns the ruling for writing or deleting a file, taking the approved paths into account.
    pub fn file(&self, path: &RelPath, file_op: FileOp) -> Ruling {
        let ruling = self.permissions.file(path, file_op);
        if ruling.decision == Decision::Ask && self.approved_paths.contains(&(ruling.rule.clone(), path.clone())) {
            Ruling { decision: Decision::Allow, rule: format!("{}, approved", ruling.rule), by_answer: true, ..ruling }
        } else {
            ruling
        }
    }
}
