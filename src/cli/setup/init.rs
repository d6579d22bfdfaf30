//! `checkrein init`: detects how a project is set up and tested, asks what tasks may use, and saves the answers.

use std::io::{self, Write};
use std::path::Path;

use crate::cli::output;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::project;
use crate::domain::text;
use crate::engine::init::{self, GrantOffer, ProjectSurvey};
use crate::error::{Error, ErrorContext, Result};

pub fn init(selected_project: Option<&Path>, yes: bool) -> Result<()> {
    let paths = Paths::from_environment()?;
    let mut library = DefinitionLibrary::open(&paths, &project::find(selected_project)?);
    // A user who has removed the project's files and runs `init` wants to start again without them.
    if library.project_files.files.is_empty() {
        library.project_files.assume_trusted()?;
    }
    let survey = init::survey(&paths, &library)?;
    if !yes && !output::can_ask() && !survey.offers.is_empty() {
        return Err(
            Error::usage("init has questions, and no terminal to ask them on").hint("--yes takes the safe choices")
        );
    }
    print_survey(&survey)?;
    let mut granted = Vec::new();
    for offer in &survey.offers {
        if ask_to_grant(offer, yes)? {
            granted.push(offer.grant.clone());
        }
    }
    let [defaults, role] = init::write(&paths, &library, &survey, &granted)?;
    let defaults = defaults.strip_prefix(&library.project).unwrap_or(&defaults).display();
    let role = role.strip_prefix(&library.project).unwrap_or(&role).display();
    output::line("")?;
    output::line(format_args!("Wrote {defaults} and {role}. Every task here inherits them."))?;
    output::line("Next: `checkrein open`, or `checkrein add --goal \"…\"`")
}

/// Prints the setup commands, checks and agents that were detected.
fn print_survey(ProjectSurvey { toolchains, agents, .. }: &ProjectSurvey) -> Result<()> {
    let commands = toolchains.iter().flat_map(|toolchain| [("set-up", &toolchain.setup), ("check", &toolchain.test)]);
    let mut rows: Vec<_> = commands.filter_map(|(label, command)| Some([label.into(), command.clone()?])).collect();
    if toolchains.iter().all(|toolchain| toolchain.test.is_none()) {
        rows.push(["check".into(), "none found, so nothing is verified until you add one".into()]);
    }
    let agent = match &agents[..] {
        [] => "none is installed; `checkrein agents` says how".into(),
        [only] => only.clone(),
        [first, others @ ..] => format!("{first}; also installed: {}", others.join(", ")),
    };
    output::table(rows.into_iter().chain([["agent".into(), agent]]))
}

/// Asks whether to grant one permission. An empty answer takes the safe choice, and `use_default` takes it without
/// asking.
fn ask_to_grant(GrantOffer { question, if_yes, if_no, is_safe, .. }: &GrantOffer, use_default: bool) -> Result<bool> {
    output::line("")?;
    if use_default {
        let (answer, consequence) = if *is_safe { ("Yes", if_yes) } else { ("No", if_no) };
        output::line(question)?;
        return output::line(format_args!("  {answer}: {consequence}.")).map(|()| *is_safe);
    }
    output::line(question)?;
    output::line(format_args!("  Yes: {if_yes}."))?;
    output::line(format_args!("  No: {if_no}."))?;
    loop {
        let _ = write!(io::stderr(), "  [{}] ", if *is_safe { "Y/n" } else { "y/N" });
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer).cannot("read the answer")? == 0 {
            return Err(Error::refused("no answer was given, so nothing was written"));
        }
        match &*answer.trim().to_lowercase() {
            "" => return Ok(*is_safe),
            "y" | "yes" => return Ok(true),
            "n" | "no" => return Ok(false),
            other => output::notice(format_args!("  \"{}\" is neither y nor n", text::shorten(other, 40))),
        }
    }
}
