//! The users of a base, which are called its holders. The layers of a base are kept for as long as it has a holder.

use std::fmt;
use std::num::ParseIntError;
use std::path::PathBuf;
use std::str::FromStr;

use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::domain::task::TaskKey;

/// In file names a holder is one number. A task's number is its key plus this offset, which exceeds any run's key.
const TASK_OFFSET: i64 = 1 << 48;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BaseHolder {
    Run(RunKey),
    /// A long task keeps one base for all of its rounds. The first candidate of a group keeps one for all of them.
    Task(TaskKey),
    /// A process that needs a base only briefly. Retention releases the base if the process has died. In file names
    /// this is the negated pid.
    Process(i32),
}

impl BaseHolder {
    pub fn this_process() -> Self {
        Self::Process(rustix::process::getpid().as_raw_nonzero().get())
    }

    /// Returns the directory for the holder's temporary files. For a run, that is its workspace.
    pub fn workspace(self, paths: &Paths) -> PathBuf {
        paths.workspaces().join(self.to_string())
    }
}

impl fmt::Display for BaseHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(run) => write!(f, "{run}"),
            Self::Task(task) => write!(f, "{}", TASK_OFFSET + task.0),
            Self::Process(pid) => write!(f, "-{pid}"),
        }
    }
}

impl FromStr for BaseHolder {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(pid) = text.strip_prefix('-') {
            return pid.parse().map(Self::Process);
        }
        let number: i64 = text.parse()?;
        Ok(if number > TASK_OFFSET { Self::Task(TaskKey(number - TASK_OFFSET)) } else { Self::Run(RunKey(number)) })
    }
}
