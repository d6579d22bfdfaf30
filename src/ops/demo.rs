//! The sample tasks, queued in a temporary home that goes away with the demo.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use include_dir::{Dir, include_dir};

use super::{Context, add, kill, scheduler, wait};
use crate::config::library::Library;
use crate::config::places::Places;
use crate::config::settings::{Filtering, Settings};
use crate::config::task::{self, Flags};
use crate::error::{Attempt, Error, Result};
use crate::ipc::live::LiveRun;
use crate::ipc::lock::Lock;
use crate::workspace::remove::remove_tree;

static SAMPLES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/sample-tasks");

pub struct Demo {
    pub places: Places,
    folder: PathBuf,
}

impl Demo {
    pub fn start() -> Result<Self> {
        for program in ["git", "python3"] {
            let missing = || {
                Error::host(format!("the demo's sample projects need {program}"))
                    .hint("install it, or put it on your PATH")
            };
            run(Command::new(program).arg("--version")).map_err(|_| missing())?;
        }
        let folder =
            tempfile::Builder::new().prefix("checkrein-demo-").tempdir().cannot("make a temporary folder")?.keep();
        let folder = folder.canonicalize().unwrap_or(folder);
        let demo = Self { places: Places::under(&folder.join("home"))?, folder };
        demo.queue_samples()?;
        Ok(demo)
    }

    fn queue_samples(&self) -> Result<()> {
        let config = &self.places.config;
        let is_sample = |folder: &&Dir<'_>| folder.contains(folder.path().join("task.toml"));
        let mut samples: Vec<_> = SAMPLES.dirs().filter(is_sample).map(|it| self.folder.join(it.path())).collect();
        samples.sort();
        // The developer's own choice on a host that has no listener holds here too.
        let own = Places::named_by_environment().and_then(|places| Settings::load(&places)).unwrap_or_default();
        let filter = if own.filter == Filtering::Optional { "optional" } else { "required" };
        let unpack = || {
            SAMPLES.extract(&self.folder)?;
            fs::create_dir_all(config)?;
            fs::rename(self.folder.join("roles"), config.join("roles"))?;
            fs::write(
                config.join("config.toml"),
                format!("[queue]\nslots = {}\n[sandbox]\nfilter = \"{filter}\"\n", samples.len()),
            )
        };
        unpack().cannot("unpack the samples")?;
        let context = Context::open(self.places.clone())?;
        for project in samples {
            commit_all(&project).cannot(format_args!("make a repository of {}", project.display()))?;
            let library = Library::open(&self.places, &project);
            let draft = task::from_file(&project.join("task.toml"), &Flags::default(), &library)?;
            add::add(&context, &library, &[draft], &|_| false)?;
        }
        Ok(())
    }

    /// Ends the runs, and waits until nothing is left that would write to the folder.
    fn stop(&self) -> Result<()> {
        kill::kill_all(&self.places)?;
        let context = Context::open(self.places.clone())?;
        let all_finished = |_: &_| Ok(context.store.unfinished_runs()?.is_empty().then_some(()));
        wait::until(&context, Some(Duration::from_secs(10)), all_finished)?;
        scheduler::shut_down(&self.places)?;
        LiveRun::all(&self.places).iter().for_each(|run| drop(Lock::wait(&run.lock())));
        Ok(())
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.stop();
        let _ = remove_tree(&self.folder);
    }
}

/// Uses none of the developer's git settings, which might sign or run hooks.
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
    match output.status.success() {
        true => Ok(()),
        false => Err(std::io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
    }
}
