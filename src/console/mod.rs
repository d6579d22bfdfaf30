//! The console. `state` and `update` decide, `view` draws, and neither does I/O: that is for the threads here.

mod actions;
mod block_reason;
mod board;
mod card;
mod commands;
mod event_loop;
mod form;
mod keymap;
mod modes;
mod reading;
mod replay;
mod review;
pub mod shell;
mod state;
mod theme;
mod tour;
mod tty;
mod ui_config;
mod update;
mod view;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::text;
use crate::engine::{Edited, Engine, Target};
use crate::error::{Error, ErrorContext, Result};
use state::{Errand, Message, State};
use ui_config::UiConfig;

pub enum Opening {
    /// New tasks are for this project, unless one of another is selected.
    Tasks(PathBuf),
    Demo {
        has_tour: bool,
        directory: PathBuf,
    },
    Attach(Box<Target>),
    Session(Box<Target>),
    Replay(Box<Target>),
}

pub fn require_terminal() -> Result<()> {
    match std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        true => Ok(()),
        false => Err(Error::usage("the console needs a terminal")
            .hint("in a script use `checkrein list`; `checkrein --help` has the rest")),
    }
}

/// Whether the theme and the keys that `settings` name are usable.
pub fn check(paths: &Paths, settings: &Settings) -> Result<()> {
    UiConfig::of(paths, &settings.console).map(drop)
}

pub fn open(paths: Paths, opening: Opening) -> Result<()> {
    require_terminal()?;
    if let Opening::Tasks(project) = &opening {
        Engine::open(paths.clone())?.follow_rename(project)?;
    }
    // The demo has a home of its own, and still looks as the developer likes.
    let own = Paths::named_by_environment().unwrap_or_else(|_| paths.clone());
    let mut state = State::new(&opening, UiConfig::load(&own)?, std::env::var("HOME").ok());
    loop {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the console")?;
        let Some(errand) = runtime.block_on(event_loop::run(&paths, &own, &mut state))? else { break };
        let engine = Engine::open(paths.clone())?;
        let outcome = match *errand {
            Errand::Shell(target) => match shell::open(&engine, &target.task, &target.run.unwrap_or_default()) {
                Ok(None) => break,
                ended => ended.map(|_| None),
            },
            Errand::Edit(target, path) => engine.edit(&target, &path).map(|edited| match edited {
                Edited::Not => Some(format!("{path} is as it was")),
                Edited::Live => Some(format!("wrote your edit of {path} beside the agent")),
                Edited::Checking(_) => None,
            }),
        };
        state.receive(Message::Outcome(outcome));
    }
    let active = state.board.tasks.iter().filter(|status| status.task.state.is_active()).count();
    let farewell = match (opening, active) {
        (Opening::Demo { .. }, _) => {
            "The demo's runs and files are removed.\nIn a project of your own: checkrein add --help".into()
        }
        (Opening::Attach(_) | Opening::Session(_) | Opening::Replay(_), _) | (_, 0) => return Ok(()),
        _ => format!("{} will go on without the console. `checkrein` opens it again.", text::count(active, "task")),
    };
    // The terminal may be gone, which is one way to leave.
    let _ = writeln!(std::io::stdout(), "{farewell}");
    Ok(())
}

#[cfg(test)]
mod tests;
