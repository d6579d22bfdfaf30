//! `checkrein login`: signs an agent in for direct mode.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use super::{doctor, roles};
use crate::cli::arguments::LoginArguments;
use crate::cli::output;
use crate::config::agent;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::domain::agent::direct::COST;
use crate::engine::{self, AgentResolver, NotSignedIn, SignIn};
use crate::error::Result;

pub fn login(
    selected_project: Option<&Path>,
    LoginArguments { agent, remove, arguments }: LoginArguments,
) -> Result<()> {
    let (paths, library) = roles::open_library(selected_project)?;
    roles::warn_of_untrusted(&library);
    let resolver = AgentResolver { paths: &paths, library: &library, consent: &|_| false };
    let name = agent::resolve_alias(&library, &agent);
    if remove {
        let had_login = engine::remove_login(&resolver, name)?;
        return output::line(if had_login {
            format!("removed the login of {name}")
        } else {
            format!("{name} has no login")
        });
    }
    let sign_in = SignIn::prepare(&resolver, name)?;
    output::notice(format_args!("In direct mode, the agent and its commands can read this login, and {COST}."));
    run(&sign_in, &arguments)?;
    let setting =
        format!("login = \"agent\" under [providers.{}] in {}", sign_in.provider, paths.config_file().display());
    if sign_in.choose_direct_mode()? {
        output::line(format_args!("{} is signed in. Its tasks use direct mode, by {setting}", sign_in.title()))
    } else {
        output::line(format_args!("{} is signed in. To use that instead of your key, write {setting}", sign_in.title()))
    }
}

/// Runs `work`. If that fails because an agent is not signed in, and there is a terminal, this signs it in and tries again.
pub fn with_sign_in<T>(paths: &Paths, library: &DefinitionLibrary, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let error = match work() {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    let Some(NotSignedIn { agent }) = NotSignedIn::behind(&error).filter(|_| output::can_ask()) else {
        return Err(error);
    };
    let resolver = AgentResolver { paths, library, consent: &|_| false };
    let sign_in = SignIn::prepare(&resolver, agent)?;
    run(&sign_in, &[])?;
    sign_in.choose_direct_mode()?;
    work()
}

fn run(sign_in: &SignIn<'_>, arguments: &[String]) -> Result<()> {
    output::notice(format_args!(
        "{} signs in inside a sandbox, so open its link in your browser yourself.",
        sign_in.title()
    ));
    output::notice("");
    // The text is plain already, and may end in a prompt.
    let show = |text: &str| drop(io::stderr().write_all(text.as_bytes()));
    doctor::with_apparmor_fix(|| sign_in.run(arguments, io::stdin().as_fd(), show))
}
