use std::path::Path;

use serde_json::json;

use super::roles;
use crate::cli::output;
use crate::config::agent;
use crate::domain::agent::{KeySource, ModelEndpoint};
use crate::engine::{AgentResolver, plain_submitter};
use crate::error::{Error, Result};

pub fn agents(chosen: Option<&Path>, json: bool) -> Result<()> {
    let (paths, library) = roles::open(chosen)?;
    roles::warn_of_untrusted(&library);
    let (finder, submitter) =
        (AgentResolver { paths: &paths, library: &library, consent: &|_| false }, plain_submitter());
    // Each row below shows its own error, so one broken definition does not hide the rest.
    let default = finder.default_agent(&submitter).ok();
    let (mut rows, mut objects) = (vec![["AGENT", "PROGRAM", ""].map(String::from)], Vec::new());
    for name in library.names(&agent::AGENTS) {
        let (definition, installed) = (agent::load(&library, &name).ok(), finder.installed(&name, &submitter));
        let supply = installed.clone().and_then(|agent| finder.supply_unasked(&agent, &submitter));
        let (program, is_default) =
            (installed.ok().map(|agent| agent.program.display().to_string()), default.as_ref() == Some(&name));
        let install = definition.as_ref().and_then(|(agent, _)| agent.install.as_ref()).filter(|_| program.is_none());
        let standing = match (&supply, install) {
            (_, Some(line)) => format!("to install it: {line}"),
            (Ok(supply), _) => format!("ready{}", supply.as_ref().map(in_words).unwrap_or_default()),
            (Err(error), _) => error.one_line(),
        };
        rows.push([
            format!("{name}{}", if is_default { " (default)" } else { "" }),
            program.clone().unwrap_or("-".into()),
            standing,
        ]);
        objects.push(json!({
            "name": name,
            "source": definition.map(|(_, source)| source),
            "program": program,
            "default": is_default,
            "provider": supply.as_ref().ok().and_then(|supply| Some(&supply.as_ref()?.provider)),
            "problem": supply.as_ref().err().map(Error::one_line),
        }));
    }
    if json { output::json(&objects) } else { output::table(rows) }
}

fn in_words(supply: &ModelEndpoint) -> String {
    let key = match &supply.key {
        KeySource::None => "no key".into(),
        KeySource::Variable(name) => name.clone(),
        KeySource::Command => "key_command".into(),
        KeySource::File(path) => path.display().to_string(),
        KeySource::Login => "its own login".into(),
    };
    format!(": {}, with {key}", supply.provider)
}
