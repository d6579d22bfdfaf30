//! What the developer's answers, and earlier decisions, mean for the next request.

use std::collections::HashMap;

use super::job::Job;
use crate::config::answers;
use crate::domain::gate::{Answer, Answerer, GateKind, Request, Scope};
use crate::error::Result;
use crate::ipc::process::{Process, ProcessId};

/// Past this many remembered processes, those that have ended are forgotten.
const CROWD: usize = 4096;

#[derive(Default)]
pub struct Grants {
    /// Answers for the run or for always, by the rule that each covers.
    standing: HashMap<(GateKind, String), Answer>,
    /// Approvals that no call was there to use. Each admits the next identical try.
    credits: Vec<Request>,
    /// What was approved once for the agent, which holds for the checks.
    precedents: Vec<Request>,
    marks: HashMap<ProcessId, Mark>,
}

/// What has been decided about one process.
pub enum Mark {
    /// It was allowed by a rule, so what it starts passes unless a rule names it.
    Trusted,
    /// The same, and a shim or wrapper may start the approved command again under another name.
    Approved { covers: String, arguments: Vec<String> },
    /// A search of the PATH goes on after a denial. `untold` is the line, if a pause kept it from the caller.
    Refused { request: Request, untold: Option<String> },
}

impl Grants {
    /// From the answers that were saved for always, and those that this run has had.
    pub fn load(job: &Job) -> Result<Self> {
        let mut grants = Self::default();
        grants.read_saved(job);
        for gate in job.store.gates_of(job.key)? {
            let Some(answer) = gate.answer else { continue };
            grants.remember(&gate.request, &answer);
            grants.precedents.extend(answer.approved.then_some(gate.request));
        }
        Ok(grants)
    }

    /// A file that cannot be read grants nothing, so the developer is asked.
    pub fn read_saved(&mut self, job: &Job) {
        match answers::load(&job.places, &job.task.project, &job.task.role.name) {
            Ok(saved) => self.standing.extend(saved.into_iter().map(|saved| {
                let answer = Answer {
                    approved: saved.approved,
                    scope: Scope::Always,
                    reason: saved.reason,
                    by: Answerer::CommandLine,
                };
                ((saved.kind, saved.rule), answer)
            })),
            Err(error) => job.note(format!("the saved answers were not used: {}", error.one_line())),
        }
    }

    pub fn remember(&mut self, request: &Request, answer: &Answer) {
        if answer.scope != Scope::Once {
            self.standing.insert((request.kind, request.covers.clone()), answer.clone());
        }
    }

    pub fn credit(&mut self, request: Request) {
        self.credits.push(request);
    }

    /// The answer that `request` already has, if any. A credit is used up by this.
    pub fn answer(&mut self, request: &Request) -> Option<Answer> {
        let standing = self.standing.get(&(request.kind, request.covers.clone())).cloned();
        standing.or_else(|| {
            let credit =
                self.credits.iter().position(|credit| credit.is_same(request)).map(|at| self.credits.remove(at));
            let approved = credit.is_some() || self.precedents.iter().any(|earlier| earlier.is_same(request));
            approved.then_some(Answer { approved, scope: Scope::Once, reason: None, by: Answerer::CommandLine })
        })
    }

    pub fn mark(&mut self, process: ProcessId, mark: Mark) {
        if self.marks.len() % CROWD == CROWD - 1 {
            self.marks.retain(|id, _| Process::read(id.pid).is_some_and(|process| process.id == *id));
        }
        self.marks.insert(process, mark);
    }

    pub fn mark_of(&mut self, process: ProcessId) -> Option<&mut Mark> {
        self.marks.get_mut(&process)
    }
}
