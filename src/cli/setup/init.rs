use std::io::{self, Write};
use std::path::Path;

use crate::cli::output;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::project;
use crate::domain::text;
use crate::engine::init::{self, Found, Offer};
use crate::error::{Error, ErrorContext, Result};

pub fn init(chosen: Option<&Path>, yes: bool) -> Result<()> {
    let paths = Paths::from_environment()?;
    let mut library = DefinitionLibrary::open(&paths, &project::find(chosen)?);
    // Whoever has removed the project's files and runs `init` wants to start again without them.
    if library.project_files.files.is_empty() {
        library.project_files.assume_trusted()?;
    }
    let found = init::survey(&paths, &library)?;
    if !yes && !output::can_ask() && !found.offers.is_empty() {
        return Err(
            Error::usage("init has questions, and no terminal to ask them on").hint("--yes takes the safe choices")
        );
    }
    tell(&found)?;
    let mut granted = Vec::new();
    for offer in &found.offers {
        granted.extend(ask(offer, yes)?.then(|| offer.grant.clone()));
    }
    let [defaults, role] = init::write(&paths, &library, &found, &granted)?;
    let [defaults, role] = [&defaults, &role].map(|path| path.strip_prefix(&library.project).unwrap_or(path).display());
    output::line("")?;
    output::line(format_args!("Wrote {defaults} and {role}. Every task here inherits them."))?;
    output::line("Next: `checkrein open`, or `checkrein add --goal \"…\"`")
}

fn tell(Found { habits, agents, .. }: &Found) -> Result<()> {
    let lines = habits.iter().flat_map(|habit| [("set-up", &habit.setup), ("check", &habit.test)]);
    let mut rows: Vec<_> = lines.filter_map(|(label, line)| Some([label.into(), line.clone()?])).collect();
    if habits.iter().all(|habit| habit.test.is_none()) {
        rows.push(["check".into(), "none found, so nothing is verified until you add one".into()]);
    }
    let agent = match &agents[..] {
        [] => "none is installed; `checkrein agents` says how".into(),
        [only] => only.clone(),
        [first, others @ ..] => format!("{first}; also installed: {}", others.join(", ")),
    };
    output::table(rows.into_iter().chain([["agent".into(), agent]]))
}

/// Enter takes the safe choice.
fn ask(Offer { question, if_yes, if_no, is_safe, .. }: &Offer, is_unasked: bool) -> Result<bool> {
    output::line("")?;
    if is_unasked {
        let (answer, consequence) = if *is_safe { ("Yes", if_yes) } else { ("No", if_no) };
        output::line(question)?;
        return output::line(format_args!("  {answer}: {consequence}.")).map(|()| *is_safe);
    }
    [question.clone(), format!("  Yes: {if_yes}."), format!("  No: {if_no}.")].iter().try_for_each(output::line)?;
    loop {
        let (mut answer, _) = (String::new(), write!(io::stderr(), "  [{}] ", if *is_safe { "Y/n" } else { "y/N" }));
        if io::stdin().read_line(&mut answer).cannot("read the answer")? == 0 {
            return Err(Error::refused("no answer was given, so nothing was written"));
        }
        match &*answer.trim().to_lowercase() {
            "" => return Ok(*is_safe),
            "y" | "yes" => return Ok(true),
            "n" | "no" => return Ok(false),
            other => output::aside(format_args!("  \"{}\" is neither y nor n", text::shorten(other, 40))),
        }
    }
}
