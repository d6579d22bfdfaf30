//! The command-line front end. It parses the arguments, calls the engine, and prints the result.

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
mod land;
mod lessons;
mod live;
mod notes;
mod output;
mod setup;
mod tasks;
mod verify;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::agent::is_inside_sandbox;
use crate::config::paths::Paths;
use crate::config::project;
use crate::console::{self, StartScreen};
use crate::domain::gate::AnswerScope;
use crate::engine::{Demo, Engine, RetryOptions, Target, require_evidence};
use crate::error::{Error, Result};
use crate::logging;
use arguments::{Arguments, Command, TargetOrAll};
use setup::{agents, doctor, generate, init, login, roles};
use tasks::{add, attach, claims, list, log, open, retry, run, show, stats, wait, watch};

/// Runs the program, prints any error, and returns the exit code.
pub fn main() -> ExitCode {
    let result = background::run_if_asked().unwrap_or_else(|| dispatch(Arguments::parse_or_exit()));
    result.unwrap_or_else(|error| {
        tracing::info!("the command failed: {}", error.chain());
        output::error(&error);
        error.kind.exit_code().into()
    })
}

/// What most commands need: the engine, and the project that the user selected.
pub struct CommandContext {
    engine: Engine,
    /// The project that `-C` names, if the flag was given.
    selected_project: Option<PathBuf>,
}

impl CommandContext {
    /// Opens the engine, and restarts the scheduler if it has died.
    fn open(selected_project: Option<PathBuf>) -> Result<Self> {
        let selected_project = selected_project.map(|directory| project::find(Some(&directory))).transpose()?;
        let engine = Engine::open(Paths::from_environment()?)?;
        if let Some(project) = &selected_project {
            engine.follow_rename(project)?;
        }
        engine.revive_scheduler();
        Ok(Self { engine, selected_project })
    }

    /// Returns the project that `-C` names, or else the project of the current directory.
    fn project(&self) -> Result<PathBuf> {
        project::find(self.selected_project.as_deref())
    }

    /// Finds a task or run like [`Self::target`], but fails if retention has removed the run's change and evidence.
    fn target_with_evidence(&self, name: &str) -> Result<Target> {
        let target = self.target(name)?;
        if let Some(run) = &target.run {
            require_evidence(&target.task, run)?;
        }
        Ok(target)
    }

    /// Returns whether a listing includes `project`. Without `-C`, it includes every project.
    fn includes_project(&self, project: &Path) -> bool {
        self.selected_project.as_deref().is_none_or(|selected| selected == project)
    }

    /// Finds the task or run that the user named as `TASK` or `TASK.N`.
    fn target(&self, name: &str) -> Result<Target> {
        self.engine.find(&self.project().unwrap_or_default(), self.selected_project.is_some(), name)
    }
}

fn dispatch(Arguments { project, command }: Arguments) -> Result<ExitCode> {
    if is_inside_sandbox() && !matches!(command, Some(Command::Agent(_))) {
        return Err(Error::usage("inside a sandbox checkrein offers only `checkrein agent`")
            .hint("see `checkrein agent --help`"));
    }
    // Without a state directory there is nowhere to log, and a command that needs one reports that itself.
    if !is_inside_sandbox()
        && let Ok(paths) = Paths::named_by_environment()
    {
        logging::start(paths.log());
        // An invalid log level is only a warning, because `kill --all` has to work whatever the environment holds.
        if let Err(error) = logging::check_requested_level() {
            output::warning(error.one_line());
        }
    }
    let open_context = || CommandContext::open(project.clone());
    let Some(command) = command else {
        // The console also works from a directory that is gone. It just cannot add tasks there.
        let start_screen = StartScreen::Tasks(project::find(project.as_deref()).unwrap_or_default());
        return console::open(Paths::from_environment()?, start_screen).map(|()| ExitCode::SUCCESS);
    };
    match command {
        Command::Run(task) => return run::run(&open_context()?, &task),
        Command::Wait { targets, timeout, json } => {
            return wait::wait(&open_context()?, &targets, timeout.as_deref(), json);
        }
        Command::Demo { samples } => {
            console::require_terminal()?;
            let demo = doctor::with_apparmor_fix(|| Demo::start(&samples))?;
            console::open(
                demo.paths.clone(),
                StartScreen::Demo { has_tour: samples.is_empty(), directory: demo.directory.clone() },
            )
        }
        Command::Add(task) => add::add(&open_context()?, &task),
        Command::List(arguments) => list::list(&open_context()?, &arguments),
        Command::Sync(arguments) => live::sync(&open_context()?, &arguments),
        Command::Say(arguments) => live::say(&open_context()?, &arguments),
        Command::Port(arguments) => live::port(&open_context()?, &arguments),
        Command::Show { target, json } => show::show(&open_context()?, &target, json),
        Command::Events { target, json } => events::events(&open_context()?, &target, json),
        Command::Log { target, follow, json } => log::log(&open_context()?, &target, follow, json),
        Command::Diff { target, other, json } => diff::diff(&open_context()?, &target, other.as_deref(), json),
        Command::Gates { json } => gates::list(&open_context()?, json),
        Command::Approve { id, run, always } => {
            gates::answer(&open_context()?, id, true, gates::answer_scope(run, always), None)
        }
        Command::Deny { id, run, always, reason } => {
            gates::answer(&open_context()?, id, false, gates::answer_scope(run, always), reason)
        }
        Command::Apply(arguments) => apply::apply(&open_context()?, arguments),
        Command::Land(arguments) => return land::land(&open_context()?, &arguments),
        Command::Edit { target, path } => return apply::edit(&open_context()?, &target, &path),
        Command::Verify(arguments) => return verify::verify(&open_context()?, &arguments),
        Command::Init(arguments) => init::init(project.as_deref(), arguments),
        Command::Open(arguments) => return open::open(&open_context()?, arguments),
        Command::Undo { target } => apply::undo(&open_context()?, &target),
        Command::Attach { target } => {
            let context = open_context()?;
            attach::attach(&context, context.target(&target)?)
        }
        Command::Replay { target } => evidence::replay(&open_context()?, &target),
        Command::Shell { target, command } => return evidence::shell(&open_context()?, &target, &command),
        Command::Export { target, directory } => evidence::export(&open_context()?, &target, &directory),
        Command::Audit { target, json } => return evidence::audit(open_context, target.as_deref(), json),
        Command::Gc { dry_run, json } => evidence::gc(&open_context()?, dry_run, json),
        Command::Stats { json } => stats::stats(&open_context()?, json),
        Command::Lessons { json } => lessons::lessons(&open_context()?, json),
        Command::Notes { forget, json } => notes::notes(&open_context()?, forget, json),
        Command::Trial(arguments) => stats::trial(&open_context()?, arguments),
        Command::Discard { target } => apply::discard(&open_context()?, &target),
        Command::Kill(TargetOrAll { target: Some(name), .. }) => control::kill(&open_context()?, &name),
        Command::Kill(_) => control::kill_all(),
        Command::Pause(TargetOrAll { target: Some(name), .. }) => control::set_paused(&open_context()?, &name, true),
        Command::Pause(_) => control::pause_all(),
        Command::Resume(TargetOrAll { target: Some(name), .. }) => control::set_paused(&open_context()?, &name, false),
        Command::Resume(_) => control::resume_all(),
        Command::Resolve { id, happened, .. } => {
            output::line(open_context()?.engine.resolve_action(&id, happened)?.describe())
        }
        Command::Claims { json } => claims::claims(&open_context()?, json),
        Command::Alarms { json } => alarms::alarms(&open_context()?, json),
        Command::Watch { issues: Some(label), every, json, .. } => {
            watch::watch_issues(&open_context()?, &label, &every, json)
        }
        Command::Watch { directory, json, .. } => watch::watch(&open_context()?, &directory.unwrap_or_default(), json),
        Command::Generate(command) => generate::generate(command),
        Command::Shutdown => control::shutdown(),
        Command::Answer { id, text } => {
            gates::answer(&open_context()?, id, true, AnswerScope::Once, Some(text.join(" ")))
        }
        Command::Roles { name, json } => roles::roles(project.as_deref(), name.as_deref(), json),
        Command::Explain(arguments) => roles::explain(project.as_deref(), arguments),
        Command::Trust { yes, revoke } => roles::trust(project.as_deref(), yes, revoke),
        Command::Validate { files, json } => return roles::validate(project.as_deref(), &files, json),
        Command::Doctor { fix, on, json } => return doctor::doctor(fix, on.as_deref(), json),
        Command::Agent(command) => return agent::run(command),
        Command::Agents { json } => agents::agents(project.as_deref(), json),
        Command::Login(arguments) => login::login(project.as_deref(), arguments),
        Command::Retry { target, message, fresh, feedback, on, json } => {
            let options = RetryOptions {
                message,
                is_fresh: fresh,
                with_feedback: feedback,
                on,
                may_prompt: output::can_ask(),
                ..RetryOptions::default()
            };
            retry::retry(&open_context()?, &target, options, json)
        }
    }
    .map(|()| ExitCode::SUCCESS)
}
