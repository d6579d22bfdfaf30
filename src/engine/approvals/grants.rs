//! The role and the developer's answers, as the runner's threads share them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::config::answers;
use crate::domain::change::Touch;
use crate::domain::gate::{GateAnswer, GateId, GateKind, GateRequest};
use crate::domain::path::RelPath;
use crate::domain::role::{Decision, Ruling};
use crate::engine::runner::job::Job;
use crate::error::Result;
use crate::policy::permissions::Permissions;

#[derive(Clone)]
pub struct SharedGrants(Arc<Mutex<Grants>>);

pub struct Grants {
    pub permissions: Permissions,
    /// Paths that need no more asking in this run, each with the rule that would ask.
    pub accepted: BTreeSet<(String, RelPath)>,
    /// Answers that nobody was there to take. Each goes to the next identical try.
    credits: Vec<(GateRequest, GateAnswer)>,
    /// Commands that were approved once for the agent, which holds for the checks.
    precedents: Vec<(GateRequest, GateAnswer)>,
}

impl SharedGrants {
    pub fn load(job: &Job) -> Result<Self> {
        Grants::load(job).map(|grants| Self(Arc::new(Mutex::new(grants))))
    }

    pub fn lock(&self) -> MutexGuard<'_, Grants> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Grants {
    /// From the answers that were saved for always, and those that this run has had.
    pub fn load(job: &Job) -> Result<Self> {
        let (permissions, accepted) =
            (Permissions::new(&job.task.role)?, job.run()?.observed.approved_paths.into_iter().collect());
        let mut grants = Self { permissions, accepted, credits: Vec::new(), precedents: Vec::new() };
        grants.read_saved(job);
        for gate in job.store.gates_of(job.key)? {
            let Some(answer) = gate.answer else { continue };
            grants.remember(gate.id, &gate.request, &answer);
            if answer.approved && gate.request.kind == GateKind::Command {
                grants.precedents.push((gate.request, answer));
            }
        }
        Ok(grants)
    }

    /// A file that cannot be read grants nothing, so the developer is asked.
    pub fn read_saved(&mut self, job: &Job) {
        match answers::load(&job.paths, &job.task.project, &job.task.role.name) {
            Ok(saved) => saved.into_iter().for_each(|answer| self.permissions.add_answer(answer)),
            Err(error) => job.note(format!("the saved answers were not used: {}", error.one_line())),
        }
    }

    /// To write a file takes several calls, so approving one approves that path for the run.
    pub fn remember(&mut self, gate: GateId, request: &GateRequest, answer: &GateAnswer) {
        request.standing(gate, answer).into_iter().for_each(|standing| self.permissions.add_answer(standing));
        if answer.approved {
            self.accepted.extend(request.paths.iter().map(|path| (request.rule.clone(), path.clone())));
        }
    }

    pub fn credit(&mut self, request: GateRequest, answer: GateAnswer) {
        self.credits.push((request, answer));
    }

    pub fn has_credit(&self, request: &GateRequest) -> bool {
        self.credits.iter().any(|(earlier, _)| earlier.is_same(request))
    }

    /// The answer that this very request already has, if any. A credit is used up by this.
    pub fn take_answer(&mut self, request: &GateRequest) -> Option<GateAnswer> {
        let credit =
            self.credits.iter().position(|(earlier, _)| earlier.is_same(request)).map(|at| self.credits.remove(at));
        credit
            .or_else(|| self.precedents.iter().find(|(earlier, _)| earlier.is_same(request)).cloned())
            .map(|(_, answer)| answer)
    }

    pub fn file(&self, path: &RelPath, touch: Touch) -> Ruling {
        let ruling = self.permissions.file(path, touch);
        match ruling.decision == Decision::Ask && self.accepted.contains(&(ruling.rule.clone(), path.clone())) {
            true => Ruling {
                decision: Decision::Allow,
                rule: format!("{}, approved", ruling.rule),
                by_answer: true,
                ..ruling
            },
            false => ruling,
        }
    }
}
