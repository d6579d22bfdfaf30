//! Telling the task's own program and its helpers from the commands that a model runs through it.
//!
//! An agent gives its model's commands to a shell, and starts its helpers directly.

use std::collections::{HashMap, HashSet};

use super::marks::insert;
use crate::domain::task::{Task, TaskCommand};
use crate::os::process::{ProcessId, ProcessInfo};
use crate::policy::commands::invocation::{Invocation, is_shell};

#[derive(Default)]
pub struct Own {
    /// The words that the developer or the agent's definition wrote.
    command: Vec<String>,
    /// The agent's file, with links followed.
    program: Option<String>,
    helpers: Vec<String>,
    scripts: Vec<String>,
    agent: Option<ProcessId>,
    shells: HashMap<ProcessId, ()>,
    /// The lines of the tools that the agent has called, and that have not started yet.
    tools: HashSet<String>,
}

#[derive(Clone, Copy)]
pub enum Part {
    Command,
    Agent,
    Helper,
}

impl Own {
    pub fn of(task: &Task) -> Self {
        let line = task.spec.command.as_ref().map(TaskCommand::line).unwrap_or_default();
        let agent = task.resolved_agent.agent.as_ref();
        Self {
            command: shell_words::split(&line).unwrap_or_default(),
            program: agent.and_then(|agent| {
                agent.program.canonicalize().unwrap_or(agent.program.clone()).into_os_string().into_string().ok()
            }),
            helpers: agent.map(|agent| agent.definition.helpers.clone()).unwrap_or_default(),
            scripts: agent.map(|agent| agent.definition.helper_scripts.clone()).unwrap_or_default(),
            ..Self::default()
        }
    }

    pub fn expect(&mut self, argv: &[String]) {
        (self.command, self.agent) = (argv.to_vec(), None);
    }

    pub fn expect_tool(&mut self, line: &str) {
        self.tools.insert(line.into());
    }

    /// Call for every exec. True for a shell that runs a tool of the role's, or a script of the agent's own.
    pub fn notice(
        &mut self,
        invocation: &Invocation,
        caller: &ProcessInfo,
        lineage: impl FnOnce() -> Vec<ProcessInfo>,
    ) -> bool {
        if matches!(&invocation.argv[..], [shell, _, line] if shell == "/bin/sh" && self.tools.remove(line)) {
            return true;
        }
        if self.program.is_some() && self.agent.is_none() && invocation.argv == self.command {
            self.agent = Some(caller.id);
        } else if self.program.is_some() && is_shell(invocation.program()) {
            let (lineage, script) = (lineage(), invocation.argv.last().map_or("", |script| script.trim_start()));
            if self.is_agents(&lineage) && self.scripts.iter().any(|start| script.starts_with(start)) {
                return true;
            }
            if !self.is_wrapper(invocation, &lineage) {
                insert(&mut self.shells, caller.id, ());
            }
        }
        false
    }

    /// `lineage` starts with the caller.
    pub fn part(&self, invocation: &Invocation, lineage: &[ProcessInfo]) -> Option<Part> {
        let is_itself = invocation.resolved.is_some() && invocation.resolved == self.program;
        match () {
            () if invocation.argv == self.command => Some(Part::Command),
            // Claude Code's shell has the agent itself stand in for grep and find.
            () if is_itself || self.is_wrapper(invocation, lineage) => Some(Part::Agent),
            () if !self.is_agents(lineage) => None,
            () if invocation.path == "/proc/self/exe" => Some(Part::Agent),
            () => self.helpers.iter().any(|name| name == invocation.program()).then_some(Part::Helper),
        }
    }

    pub fn is_agents(&self, lineage: &[ProcessInfo]) -> bool {
        lineage.last().is_some_and(|top| Some(top.id) == self.agent)
            && !lineage.iter().any(|it| self.shells.contains_key(&it.id))
    }

    /// A shim or an interpreter on the way to the agent passes its arguments on.
    fn is_wrapper(&self, invocation: &Invocation, lineage: &[ProcessInfo]) -> bool {
        let passes_on = match self.command.get(1..).unwrap_or_default() {
            [] => invocation.argv.last() == self.command.first(),
            arguments => invocation.arguments().ends_with(arguments),
        };
        passes_on && self.is_agents(lineage)
    }
}

impl Part {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Command => "the task's own command",
            Self::Agent => "the agent itself",
            Self::Helper => "a helper of the agent's own",
        }
    }
}
