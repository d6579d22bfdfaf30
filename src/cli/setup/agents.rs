//! `checkrein agents`: lists each agent, where it is installed, and which API key it would use.

use std::path::Path;

use serde_json::json;

use super::roles;
use crate::cli::output;
use crate::config::agent;
use crate::domain::agent::{KeySource, ModelEndpoint};
use crate::engine::{AgentResolver, plain_submitter};
use crate::error::{Error, Result};

pub fn agents(selected_project: Option<&Path>, json: bool) -> Result<()> {
    let (paths, library) = roles::open_library(selected_project)?;
    roles::warn_of_untrusted(&library);
    let resolver = AgentResolver { paths: &paths, library: &library, consent: &|_| false };
    let submitter = plain_submitter();
    // Each row below shows its own error, so one broken definition does not hide the rest.
    let default = resolver.default_agent(&submitter).ok();
    let mut rows = vec![["AGENT", "PROGRAM", ""].map(String::from)];
    let mut objects = Vec::new();
    for name in library.names(&agent::AGENTS) {
        let definition = agent::load(&library, &name).ok();
        let installed = resolver.installed(&name, &submitter);
        let endpoint = installed.clone().and_then(|agent| resolver.default_endpoint(&agent, &submitter));
        let program = installed.ok().map(|agent| agent.program.display().to_string());
        let is_default = default.as_ref() == Some(&name);
        let install_command = definition.as_ref().and_then(|(agent, _)| agent.install.as_ref());
        let status = match (&endpoint, install_command) {
            (_, Some(command)) if program.is_none() => format!("to install it: {command}"),
            (Ok(Some(endpoint)), _) => format!("ready: {}", describe_endpoint(endpoint)),
            (Ok(None), _) => "ready".to_owned(),
            (Err(error), _) => error.one_line(),
        };
        rows.push([
            format!("{name}{}", if is_default { " (default)" } else { "" }),
            program.clone().unwrap_or("-".into()),
            status,
        ]);
        objects.push(json!({
            "name": name,
            "source": definition.map(|(_, source)| source),
            "program": program,
            "default": is_default,
            "provider": endpoint.as_ref().ok().and_then(|endpoint| Some(&endpoint.as_ref()?.provider)),
            "problem": endpoint.as_ref().err().map(Error::one_line),
        }));
    }
    if json { output::json(&objects) } else { output::table(rows) }
}

/// Names the endpoint's provider and where its API key comes from.
fn describe_endpoint(endpoint: &ModelEndpoint) -> String {
    let key = match &endpoint.key {
        KeySource::None => "no key".into(),
        KeySource::Variable(name) => name.clone(),
        KeySource::Command => "key_command".into(),
        KeySource::File(path) => path.display().to_string(),
        KeySource::Login => "its own login".into(),
        KeySource::Direct(access) => format!("{} in direct mode", access.service.as_deref().unwrap_or("its own login")),
    };
    format!("{}, with {key}", endpoint.provider)
}
