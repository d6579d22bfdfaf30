//! The command line.

mod agent;
mod alarms;
mod apply;
mod arguments;
mod background;
mod control;
mod diff;
mod events;
mod evidence;
mod gates;
mod json;
mod lessons;
mod notes;
mod output;
mod setup;
mod tasks;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::config::paths::Paths;
use crate::config::project;
use crate::console::{self, Opening};
use crate::domain::gate::Scope;
use crate::engine::{Demo, Engine, RetryOptions, Target, still_kept};
use crate::error::{Error, Result};
use crate::logging;
use arguments::{Arguments, Command};
use setup::{agents, doctor, generate, init, roles};
use tasks::{add, attach, claims, list, log, open, retry, run, show, stats, wait, watch};

pub fn main() -> ExitCode {
    let result = background::run_if_asked().unwrap_or_else(|| dispatch(Arguments::parse()));
    result.unwrap_or_else(|error| {
        tracing::info!("the command failed: {}", error.chain());
        output::error(&error);
        error.kind.exit_code().into()
    })
}

/// Where a command was given.
pub struct Here {
    engine: Engine,
    chosen: Option<PathBuf>,
}

impl Here {
    fn open(chosen: Option<PathBuf>) -> Result<Self> {
        let chosen = chosen.map(|directory| project::find(Some(&directory))).transpose()?;
        let engine = Engine::open(Paths::from_environment()?)?;
        if let Some(project) = &chosen {
            engine.follow_rename(project)?;
        }
        engine.revive_scheduler();
        Ok(Self { engine, chosen })
    }

    fn project(&self) -> Result<PathBuf> {
        project::find(self.chosen.as_deref())
    }

    /// For a command that reads a run's change or evidence.
    fn kept_target(&self, name: &str) -> Result<Target> {
        let target = self.target(name)?;
        target.run.iter().try_for_each(|run| still_kept(&target.task, run)).map(|()| target.clone())
    }

    fn target(&self, name: &str) -> Result<Target> {
        self.engine.find(&self.project().unwrap_or_default(), self.chosen.is_some(), name)
    }
}

fn dispatch(Arguments { project, command }: Arguments) -> Result<ExitCode> {
    if crate::agent::is_inside_sandbox() && !matches!(command, Some(Command::Agent(_))) {
        return Err(Error::usage("inside a sandbox checkrein offers only `checkrein agent`")
            .hint("see `checkrein agent --help`"));
    }
    // Without a state directory there is nowhere to log, and a command that needs one reports that itself.
    if !crate::agent::is_inside_sandbox()
        && let Ok(paths) = Paths::named_by_environment()
    {
        logging::start(paths.log());
        // This is only a warning, because the kill switch has to work whatever the environment holds.
        if let Err(error) = logging::check_requested_level() {
            output::aside(format_args!("warning: {}", error.one_line()));
        }
    }
    let here = || Here::open(project.clone());
    let Some(command) = command else {
        // The console also works from a directory that is gone. It then only cannot add tasks there.
        let opening = Opening::Tasks(project::find(project.as_deref()).unwrap_or_default());
        return console::open(Paths::from_environment()?, opening).map(|()| ExitCode::SUCCESS);
    };
    match command {
        Command::Run(task) => return run::run(&here()?, &task),
        Command::Wait { targets, timeout, json } => return wait::wait(&here()?, &targets, timeout.as_deref(), json),
        Command::Demo { samples } => {
            console::require_terminal()?;
            let demo = doctor::offering_fix(|| Demo::start(&samples))?;
            console::open(
                demo.paths.clone(),
                Opening::Demo { has_tour: samples.is_empty(), directory: demo.directory.clone() },
            )
        }
        Command::Add(task) => add::add(&here()?, &task),
        Command::List { json } => list::list(&here()?, json),
        Command::Show { target, json } => show::show(&here()?, &target, json),
        Command::Events { target, json } => events::events(&here()?, &target, json),
        Command::Log { target, follow, json } => log::log(&here()?, &target, follow, json),
        Command::Diff { target, json } => diff::diff(&here()?, &target, json),
        Command::Gates { json } => gates::list(&here()?, json),
        Command::Approve { id, run, always } => gates::answer(&here()?, id, true, gates::scope(run, always), None),
        Command::Deny { id, run, always, reason } => {
            gates::answer(&here()?, id, false, gates::scope(run, always), reason)
        }
        Command::Apply(arguments) => apply::apply(&here()?, arguments),
        Command::Edit { target, path } => return apply::edit(&here()?, &target, &path),
        Command::Init { yes } => init::init(project.as_deref(), yes),
        Command::Open(arguments) => return open::open(&here()?, arguments),
        Command::Undo { target } => apply::undo(&here()?, &target),
        Command::Attach { target } => here().and_then(|here| attach::attach(&here, here.target(&target)?)),
        Command::Replay { target } => evidence::replay(&here()?, &target),
        Command::Shell { target, command } => return evidence::shell(&here()?, &target, &command),
        Command::Export { target, directory } => evidence::export(&here()?, &target, &directory),
        Command::Audit { target, json } => return evidence::audit(here, target.as_deref(), json),
        Command::Gc { dry_run, json } => evidence::gc(&here()?, dry_run, json),
        Command::Stats { json } => stats::stats(&here()?, json),
        Command::Lessons { json } => lessons::lessons(&here()?, json),
        Command::Notes { forget, json } => notes::notes(&here()?, forget, json),
        Command::Trial(arguments) => stats::trial(&here()?, arguments),
        Command::Discard { target } => apply::discard(&here()?, &target),
        Command::Kill(which) => which.target.map_or_else(control::kill_all, |name| control::kill(&here()?, &name)),
        Command::Pause(which) => {
            which.target.map_or_else(control::pause_all, |name| control::pause(&here()?, &name, true))
        }
        Command::Resume(which) => {
            which.target.map_or_else(control::resume_all, |name| control::pause(&here()?, &name, false))
        }
        Command::Resolve { id, happened, .. } => output::line(here()?.engine.resolve_action(&id, happened)?.in_words()),
        Command::Claims { json } => claims::claims(&here()?, json),
        Command::Alarms { json } => alarms::alarms(&here()?, json),
        Command::Watch { directory, json } => watch::watch(&here()?, &directory, json),
        Command::Generate(wanted) => generate::generate(wanted),
        Command::Shutdown => control::shutdown(),
        Command::Answer { id, text } => gates::answer(&here()?, id, true, Scope::Once, Some(text.join(" "))),
        Command::Roles { name, json } => roles::roles(project.as_deref(), name.as_deref(), json),
        Command::Explain(arguments) => roles::explain(project.as_deref(), arguments),
        Command::Trust { yes, revoke } => roles::trust(project.as_deref(), yes, revoke),
        Command::Validate { files, json } => return roles::validate(project.as_deref(), &files, json),
        Command::Doctor { fix, json } => return doctor::doctor(fix, json),
        Command::Agent(command) => return agent::run(command),
        Command::Agents { json } => agents::agents(project.as_deref(), json),
        Command::Retry { target, message, fresh, json } => {
            retry::retry(&here()?, &target, RetryOptions { message, is_fresh: fresh }, json)
        }
    }
    .map(|()| ExitCode::SUCCESS)
}
