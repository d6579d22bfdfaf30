//! Distinguishes the task's own program and its helpers from the commands that a model runs through it.
//!
//! An agent gives its model's commands to a shell, and starts its helpers directly.

use std::collections::{HashMap, HashSet};

use super::marks::insert_and_prune;
use crate::domain::task::{Task, TaskCommand};
use crate::os::process::{ProcessId, ProcessInfo};
use crate::policy::commands::invocation::{Invocation, is_shell};

/// What the filter knows about the task's own programs and their processes.
#[derive(Default)]
pub struct OwnPrograms {
    /// The command line that the user or the agent's definition specified.
    command: Vec<String>,
    /// The path of the agent's program, with links resolved.
    program: Option<String>,
    /// The names of the programs that the agent starts for its own purposes.
    helpers: Vec<String>,
    /// The beginnings of the shell scripts that the agent runs for its own purposes.
    scripts: Vec<String>,
    agent: Option<ProcessId>,
    /// The shells that run the model's commands.
    shells: HashMap<ProcessId, ()>,
    /// The command lines of the tools that the agent has called, and that have not started yet.
    tools: HashSet<String>,
}

/// The way in which a program belongs to the task itself.
#[derive(Clone, Copy)]
pub enum OwnProgramKind {
    Command,
    Agent,
    Helper,
}

impl OwnPrograms {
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

    pub fn expect_agent(&mut self, argv: &[String]) {
        self.command = argv.to_vec();
        self.agent = None;
    }

    pub fn expect_tool(&mut self, line: &str) {
        self.tools.insert(line.into());
    }

    /// Tracks the agent and its shells. Call this for every exec. Returns true for a shell that runs one of the role's
    /// tools, or one of the agent's own scripts.
    pub fn observe_exec(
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
            let lineage = lineage();
            let script = invocation.argv.last().map_or("", |script| script.trim_start());
            if self.belongs_to_agent(&lineage) && self.scripts.iter().any(|start| script.starts_with(start)) {
                return true;
            }
            if !self.is_wrapper(invocation, &lineage) {
                insert_and_prune(&mut self.shells, caller.id, ());
            }
        }
        false
    }

    /// Returns how the program belongs to the task itself, if it does. `lineage` is the caller followed by its
    /// ancestors.
    pub fn classify(&self, invocation: &Invocation, lineage: &[ProcessInfo]) -> Option<OwnProgramKind> {
        let is_itself = invocation.resolved.is_some() && invocation.resolved == self.program;
        if invocation.argv == self.command {
            return Some(OwnProgramKind::Command);
        }
        // Claude Code's shell runs the agent's own binary in place of grep and find.
        if is_itself || self.is_wrapper(invocation, lineage) {
            return Some(OwnProgramKind::Agent);
        }
        if !self.belongs_to_agent(lineage) {
            return None;
        }
        if invocation.path == "/proc/self/exe" {
            return Some(OwnProgramKind::Agent);
        }
        self.helpers.iter().any(|name| name == invocation.program()).then_some(OwnProgramKind::Helper)
    }

    /// Returns whether `lineage` descends from the agent without passing through one of its model's shells.
    pub fn belongs_to_agent(&self, lineage: &[ProcessInfo]) -> bool {
        lineage.last().is_some_and(|top| Some(top.id) == self.agent)
            && !lineage.iter().any(|process| self.shells.contains_key(&process.id))
    }

    /// Returns whether the program is a shim or an interpreter on the way to the agent. Such a program forwards the
    /// agent's arguments.
    fn is_wrapper(&self, invocation: &Invocation, lineage: &[ProcessInfo]) -> bool {
        let forwards_arguments = match self.command.get(1..).unwrap_or_default() {
            [] => invocation.argv.last() == self.command.first(),
            arguments => invocation.arguments().ends_with(arguments),
        };
        forwards_arguments && self.belongs_to_agent(lineage)
    }
}

impl OwnProgramKind {
    /// Returns the reason that the evidence gives for allowing such a program.
    pub fn reason_for_allowing(self) -> &'static str {
        match self {
            Self::Command => "the task's own command",
            Self::Agent => "the agent itself",
            Self::Helper => "a helper of the agent's own",
        }
    }
}
