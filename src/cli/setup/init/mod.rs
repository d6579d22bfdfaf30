//! `checkrein init`: detects how a project is set up and tested, asks what tasks may use, saves the answers, and tries them.

mod trial;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::cli::arguments::InitArguments;
use crate::cli::output;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::{project, task};
use crate::domain::text;
use crate::engine::ImportableRoute;
use crate::engine::init::trial::TrialResult;
use crate::engine::init::{self, GrantOffer, ProjectSetup, ProjectSurvey, RoleGrant};
use crate::error::{Error, ErrorContext, Result};

/// One run of `init`, with what has been decided so far.
struct InitSession {
    paths: Paths,
    library: DefinitionLibrary,
    survey: ProjectSurvey,
    setup: ProjectSetup,
    declined: Vec<RoleGrant>,
    /// Whether each question gets its safe answer without being asked.
    takes_defaults: bool,
    /// The result of the last fallback that worked.
    last_fallback: Option<TrialResult>,
}

pub fn init(selected_project: Option<&Path>, InitArguments { yes, no_try, dir }: InitArguments) -> Result<()> {
    let paths = Paths::from_environment()?;
    let mut library = DefinitionLibrary::open(&paths, &project::find(selected_project)?);
    // A user who has removed the project's files and runs `init` wants to start again without them.
    if library.project_files.files.is_empty() {
        library.project_files.assume_trusted()?;
    }
    let mut survey = init::survey(&paths, &library, dir.as_deref().map(task::validate_dir).transpose()?)?;
    let offers = std::mem::take(&mut survey.offers);
    let routes = std::mem::take(&mut survey.routes);
    if !yes && !output::can_ask() && !offers.is_empty() {
        return Err(
            Error::usage("init has questions, and no terminal to ask them on").hint("--yes takes the safe choices")
        );
    }
    let setup = ProjectSetup::new(&survey);
    print_commands(&setup, Some(&survey))?;
    for warning in &survey.warnings {
        output::warning(warning);
    }
    let takes_defaults = yes || !output::can_ask();
    let mut session =
        InitSession { paths, library, survey, setup, declined: Vec::new(), takes_defaults, last_fallback: None };
    for offer in &offers {
        session.offer(offer)?;
    }
    for route in &routes {
        session.offer_route(route, yes)?;
    }
    session.offer_commit_hooks()?;
    let [defaults, role] = session.write()?;
    output::line("")?;
    output::line(format_args!("Wrote {} and {}. Every task here inherits them.", defaults.display(), role.display()))?;

    let has_commands =
        session.setup.toolchains.iter().any(|toolchain| toolchain.setup.is_some() || toolchain.test.is_some());
    if has_commands && !no_try {
        // The files are written, so a trial that cannot run is not a failure of the command.
        let is_proved = session.prove().unwrap_or_else(|error| {
            output::warning(format_args!("the trial did not finish: {}", error.one_line()));
            false
        });
        output::line("")?;
        if !is_proved {
            return output::line("Until that is fixed, no task here is verified. `checkrein run -- true` tries again.");
        }
    }
    output::line("Next: `checkrein open`, or `checkrein add --goal \"…\"`")
}

impl InitSession {
    /// Asks about one offer, and returns whether it was taken.
    fn offer(&mut self, offer: &GrantOffer) -> Result<bool> {
        let is_taken = ask(offer, self.takes_defaults)?;
        let list = if is_taken { &mut self.setup.grants } else { &mut self.declined };
        list.extend(offer.grants.iter().cloned());
        Ok(is_taken)
    }

    fn offer_commit_hooks(&mut self) -> Result<()> {
        if !self.survey.commit_hooks.is_empty() {
            let offer = GrantOffer {
                question: format!(
                    "Run your commit hooks ({}) when checkrein commits?",
                    self.survey.commit_hooks.join(", ")
                ),
                if_yes: "they run in a sandbox, and one that fails stops the commit".into(),
                if_no: "they are skipped, and each commit says so".into(),
                is_safe: true,
                grants: Vec::new(),
            };
            self.setup.runs_commit_hooks = ask(&offer, self.takes_defaults)?;
        }
        Ok(())
    }

    /// Asks whether to write an agent's route to `config.toml`. That file is for every project, so without a terminal it is
    /// changed only if `is_confirmed`.
    fn offer_route(&self, route: &ImportableRoute, is_confirmed: bool) -> Result<()> {
        let offer = GrantOffer {
            question: route.question.clone(),
            if_yes: route.consequence.clone(),
            if_no: format!(
                "that agent's tasks are refused until you set [providers.{}] in config.toml",
                route.provider
            ),
            is_safe: route.is_safe && (is_confirmed || !self.takes_defaults),
            grants: Vec::new(),
        };
        if !ask(&offer, self.takes_defaults)? {
            return Ok(());
        }
        match route.save(&self.paths) {
            Ok(()) => output::line(format_args!(
                "  Wrote [providers.{}] in {}.",
                route.provider,
                self.paths.config_file().display()
            )),
            // The project's own files are still worth writing.
            Err(error) => {
                output::warning(format_args!("the route was not imported: {}", error.one_line()));
                Ok(())
            }
        }
    }

    /// Writes what has been decided, and returns the files' paths from the project's root.
    fn write(&mut self) -> Result<[PathBuf; 2]> {
        let written = init::write(&self.paths, &self.library, &self.survey, &mut self.setup)?;
        Ok(written.map(|path| path.strip_prefix(&self.library.project).unwrap_or(&path).to_owned()))
    }
}

/// Prints the setup commands and the checks. With a `survey`, this also prints its directory and its agents.
fn print_commands(setup: &ProjectSetup, survey: Option<&ProjectSurvey>) -> Result<()> {
    let mut rows = Vec::new();
    rows.extend(survey.filter(|survey| !survey.dir.is_empty()).map(|survey| ["dir".into(), survey.dir.clone()]));
    for toolchain in &setup.toolchains {
        for (label, command) in [("set-up", &toolchain.setup), ("check", &toolchain.test)] {
            rows.extend(command.as_ref().map(|command| [label.into(), toolchain.line(command)]));
        }
        rows.extend(
            toolchain.missing_program.as_ref().map(|program| ["missing".into(), format!("{program} is not installed")]),
        );
    }
    if setup.toolchains.iter().all(|toolchain| toolchain.test.is_none()) {
        rows.push(["check".into(), "none found, so nothing is verified until you add one".into()]);
    }
    if let Some(survey) = survey {
        let agent = match &survey.agents[..] {
            [] => "none is installed; `checkrein agents` says how".into(),
            [only] => only.clone(),
            [first, others @ ..] => format!("{first}; also installed: {}", others.join(", ")),
        };
        rows.push(["agent".into(), agent]);
    }
    output::table(rows)
}

/// Asks whether to grant one permission. An empty answer takes the safe choice, and `use_default` takes it without
/// asking.
fn ask(GrantOffer { question, if_yes, if_no, is_safe, .. }: &GrantOffer, use_default: bool) -> Result<bool> {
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
            return Err(Error::refused("no answer was given, so nothing more was written"));
        }
        match &*answer.trim().to_lowercase() {
            "" => return Ok(*is_safe),
            "y" | "yes" => return Ok(true),
            "n" | "no" => return Ok(false),
            other => output::notice(format_args!("  \"{}\" is neither y nor n", text::shorten(other, 40))),
        }
    }
}
