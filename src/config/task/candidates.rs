//! Validates a request for best of N.

use super::{ParsedTaskFile, TaskFlags};
use crate::config::agent;
use crate::config::library::DefinitionLibrary;
use crate::domain::candidate::MAX_CANDIDATES;
use crate::domain::task::TaskSpec;
use crate::error::{Error, Result};

/// Returns one entry for each candidate, with its agent if that is not the spec's. Several agents take turns. The list
/// is empty for a single task.
pub(super) fn of(
    ParsedTaskFile { source, file }: &ParsedTaskFile,
    flags: &TaskFlags,
    spec: &TaskSpec,
    library: &DefinitionLibrary,
) -> Result<Vec<Option<String>>> {
    let mut agents = vec![None];
    for name in &flags.other_agents {
        let name = agent::resolve_alias(library, name);
        agent::load(library, name)?;
        agents.push(Some(name.to_owned()));
    }
    let from_file = source.convert_optional(&file.best_of, validate_count)?;
    let count = match flags.best_of.as_ref().map(validate_count).transpose()? {
        Some(count) if count < agents.len() => {
            return Err(Error::usage(format!("{} agents need more than {count} candidates", agents.len()))
                .hint("raise --best-of, or leave it out"));
        }
        Some(count) => count,
        None => validate_count(&(from_file.unwrap_or(1).max(agents.len()) as i64))?,
    };
    if count == 1 {
        return Ok(Vec::new());
    }
    let obstacles = [
        (spec.interactive, "is interactive"),
        (spec.every.is_some(), "repeats"),
        (spec.is_long(), "works through a list of features"),
        (!spec.actions.is_empty(), "must perform an action, which each candidate would do"),
    ];
    match obstacles.iter().find(|(applies, _)| *applies) {
        Some((_, obstacle)) => Err(Error::usage(format!("a task that {obstacle} cannot have several candidates"))
            .hint("leave out --best-of, and name one agent")),
        None => Ok(agents.into_iter().cycle().take(count).collect()),
    }
}

fn validate_count(count: &i64) -> Result<usize> {
    usize::try_from(*count).ok().filter(|count| (1..=MAX_CANDIDATES).contains(count)).ok_or_else(|| {
        Error::usage(format!("a task cannot have {count} candidates"))
            .hint(format!("give a number from 1 to {MAX_CANDIDATES}"))
    })
}
