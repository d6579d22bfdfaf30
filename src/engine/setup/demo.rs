//! The demo: queues the sample tasks in a temporary config and state directory, which is removed afterwards.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use include_dir::{Dir, include_dir};

use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::settings::{FilterMode, Settings};
use crate::config::task::{self, TaskFlags};
use crate::engine::control::{kill, scheduler};
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::tasks::add;
use crate::engine::{Engine, Subscription};
use crate::error::{Error, ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::workspace::remove::remove_tree;

static SAMPLES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/sample-tasks");

/// A running demo. Dropping it kills its runs and removes its directory.
pub struct Demo {
    pub paths: Paths,
    pub directory: PathBuf,
}

impl Demo {
    /// Queues the `chosen` samples. If none is chosen, this queues every sample that is a single task.
    pub fn start(chosen: &[String]) -> Result<Self> {
        let has = |directory: &Dir<'_>, name: &str| directory.contains(directory.path().join(name));
        let name = |directory: &Dir<'_>| directory.path().to_string_lossy().into_owned();
        let known: Vec<_> =
            SAMPLES.dirs().filter(|sample| has(sample, "task.toml") || has(sample, "tasks")).map(name).collect();
        if let Some(unknown) = chosen.iter().find(|name| !known.contains(name)) {
            return Err(Error::usage(format!("no sample \"{unknown}\"")).suggest(unknown, &known));
        }
        let defaults = SAMPLES.dirs().filter(|sample| chosen.is_empty() && has(sample, "task.toml")).map(name);
        let samples: BTreeSet<_> = defaults.chain(chosen.iter().cloned()).collect();
        for program in ["git", "python3"] {
            let missing = || {
                Error::host(format!("the demo's sample projects need {program}"))
                    .hint("install it, or put it on your PATH")
            };
            run(Command::new(program).arg("--version")).map_err(|_| missing())?;
        }
        let directory =
            tempfile::Builder::new().prefix("checkrein-demo-").tempdir().cannot("make a temporary directory")?.keep();
        let directory = directory.canonicalize().unwrap_or(directory);
        let demo = Self { paths: Paths::under(&directory.join("home"))?, directory };
        demo.queue(&samples)?;
        Ok(demo)
    }

    fn queue(&self, samples: &BTreeSet<String>) -> Result<()> {
        let config = &self.paths.config;
        // The user's own choice about running without the filter applies here too. If that cannot be read, the default
        // is the stricter choice.
        let user_settings = Paths::named_by_environment().and_then(|paths| Settings::load(&paths)).unwrap_or_default();
        let filter = if user_settings.filter == FilterMode::Optional { "optional" } else { "required" };
        let unpack = || {
            SAMPLES.extract(&self.directory)?;
            fs::create_dir_all(config)?;
            fs::rename(self.directory.join("roles"), config.join("roles"))?;
            fs::write(
                config.join("config.toml"),
                format!("[queue]\nslots = {}\n[sandbox]\nfilter = \"{filter}\"\n", samples.len().max(4)),
            )
        };
        unpack().cannot("unpack the samples")?;
        let engine = Engine::open(self.paths.clone())?;
        for project in samples.iter().map(|name| self.directory.join(name)) {
            commit_all(&project).cannot(format_args!("make a repository of {}", project.display()))?;
            let library = DefinitionLibrary::open(&self.paths, &project);
            let mut files: Vec<_> =
                fs::read_dir(project.join("tasks")).into_iter().flatten().flatten().map(|file| file.path()).collect();
            let single_task = project.join("task.toml");
            if single_task.exists() {
                files.push(single_task);
            }
            files.sort();
            let drafts = files
                .iter()
                .map(|file| task::from_file(file, &TaskFlags::default(), &library))
                .collect::<Result<Vec<_>>>()?;
            add::add(&engine, &library, &drafts, &|_| false)?;
        }
        Ok(())
    }

    /// Ends the runs, and waits until nothing is left that would write to the directory.
    fn stop(&self) -> Result<()> {
        kill::kill_all(&self.paths)?;
        let engine = Engine::open(self.paths.clone())?;
        let all_finished = |_: &_| Ok(engine.store.unfinished_runs()?.is_empty().then_some(()));
        engine.wait_on(&Subscription::ignoring_progress(&self.paths)?, Some(Duration::from_secs(10)), all_finished)?;
        scheduler::shut_down(&self.paths)?;
        for run in LiveDirectory::all(&self.paths) {
            // Taking the lock waits for the runner to exit.
            drop(FileLock::acquire(&run.lock_path()));
        }
        Ok(())
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        // A failure here leaves only a temporary directory behind.
        let _ = self.stop();
        let _ = remove_tree(&self.directory);
    }
}

/// Makes `project` a git repository with one commit. This ignores the user's git settings, which might sign or run
/// hooks.
fn commit_all(project: &Path) -> std::io::Result<()> {
    let identity = ["-c", "user.name=checkrein demo", "-c", "user.email=demo@localhost"];
    for arguments in [&["init", "-q"][..], &["add", "-A"], &["commit", "-q", "-m", "Add the sample project"]] {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("GIT_CONFIG_NOSYSTEM", "1");
        run(git.args(identity).args(arguments).current_dir(project))?;
    }
    Ok(())
}

fn run(command: &mut Command) -> std::io::Result<()> {
    let output = command.stdin(Stdio::null()).output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(std::io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
    }
}
