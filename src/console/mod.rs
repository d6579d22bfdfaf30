//! The console, which is checkrein's full-screen terminal interface.
//!
//! `update` changes the one `ConsoleState`, and `view` draws it. Neither does I/O. That is left to `event_loop` and
//! to the threads in `board`, `commands` and `reading`.

mod actions;
mod block_reason;
mod board;
mod commands;
mod event_loop;
mod keymap;
mod paste;
mod pull_requests;
mod reading;
pub mod shell;
mod state;
mod theme;
mod tty;
mod ui_config;
mod update;
mod view;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::text;
use crate::engine::{EditResult, Engine, Target, edit_text};
use crate::error::{Error, ErrorContext, Result};
use state::modes::ConsoleMode;
use state::{ConsoleMessage, ConsoleState, ExternalProgram};
use ui_config::UiConfig;

/// The screen that the console opens on.
pub enum StartScreen {
    /// The task list. New tasks are for this project.
    Tasks(PathBuf),
    Demo {
        has_tour: bool,
        directory: PathBuf,
    },
    /// The terminal of a running task.
    Attach(Box<Target>),
    /// The terminal of an agent that `checkrein open` has just started.
    OpenedAgent(Box<Target>),
    Replay(Box<Target>),
}

/// Returns an error unless both standard input and standard output are a terminal.
pub fn require_terminal() -> Result<()> {
    if std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        return Ok(());
    }
    Err(Error::usage("the console needs a terminal")
        .hint("in a script use `checkrein list`; `checkrein --help` has the rest"))
}

/// Checks that the theme and the keys in `settings` are valid.
pub fn validate_ui_config(paths: &Paths, settings: &Settings) -> Result<()> {
    UiConfig::of(paths, &settings.console).map(drop)
}

/// Runs the console until the user quits.
pub fn open(paths: Paths, start_screen: StartScreen) -> Result<()> {
    require_terminal()?;
    if let StartScreen::Tasks(project) = &start_screen {
        Engine::open(paths.clone())?.follow_rename(project)?;
    }
    // The demo has its own config directory, but still uses the user's theme and keys.
    let user_paths = Paths::named_by_environment().unwrap_or_else(|_| paths.clone());
    let mut state = ConsoleState::new(&start_screen, UiConfig::load(&user_paths)?, std::env::var("HOME").ok());
    loop {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the console")?;
        let Some(program) = runtime.block_on(event_loop::run(&paths, &user_paths, &mut state))? else { break };
        let engine = Engine::open(paths.clone())?;
        let outcome = match *program {
            ExternalProgram::Shell(target) => match shell::open(&engine, &target.task, &target.run.unwrap_or_default())
            {
                Ok(None) => break,
                result => result.map(|_| None),
            },
            ExternalProgram::EditConflict(target, conflict, text) => {
                engine.edit_conflict(&target, &conflict, Some(text), false).map(|edited| {
                    state.deferred_effect = state.receive_edited_conflict(edited);
                    None
                })
            }
            ExternalProgram::EditGoal(goal) => edit_text("goal.md", &goal).map(|edited| {
                if let ConsoleMode::Form(form) = &mut state.mode {
                    form.set_goal(&edited);
                }
                None
            }),
            ExternalProgram::Edit(target, path) => engine.edit(&target, &path).map(|edited| match edited {
                EditResult::Unchanged => Some(format!("{path} is unchanged")),
                EditResult::Live => Some(format!("wrote your edit of {path} into the running agent's workspace")),
                EditResult::Checking(_) => None,
            }),
        };
        state.receive(ConsoleMessage::Outcome(outcome));
    }
    let active = state.board.tasks.iter().filter(|status| status.task.state.is_active()).count();
    let farewell = match (start_screen, active) {
        (StartScreen::Demo { .. }, _) => {
            "The demo's runs and files are removed.\nIn a project of your own: checkrein init".into()
        }
        (StartScreen::Attach(_) | StartScreen::OpenedAgent(_) | StartScreen::Replay(_), _) | (_, 0) => return Ok(()),
        _ => format!(
            "{} will keep running without the console. `checkrein` opens it again.",
            text::count(active, "task")
        ),
    };
    // The console also ends when its terminal is closed, and then this write fails.
    let _ = writeln!(std::io::stdout(), "{farewell}");
    Ok(())
}

#[cfg(test)]
mod tests;
