//! From an agent's definition to its HOME, its variables and its command line.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::briefing::Briefing;
use super::job::Job;
use crate::domain::agent::template::TemplateValues;
use crate::domain::agent::{InstalledProgram, LaunchVariant};
use crate::domain::event::Event;
use crate::domain::model::Api;
use crate::domain::task::TaskCommand;
use crate::error::{ErrorContext, Result};
use crate::gateway::PLACEHOLDER_KEY;
use crate::gateway::key::{AuthScheme, Credential};
use crate::os::own_program::PROGRAM;
use crate::sandbox::SandboxCommand;
use crate::sandbox::network::GATEWAY_PORT;
use crate::workspace::home::import::{ConfigImporter, ImportedConfig};
use crate::workspace::home::{SandboxHome, conversation};

/// What a command gets for its own work, beyond the time that a gate may hold it.
const COMMAND_TIME: Duration = Duration::from_secs(10 * 60);

/// The longest that a JavaScript timer can count. checkrein keeps the real limits.
const LONGEST_TIMER: Duration = Duration::from_millis(i32::MAX as u64 - 60_000);

/// A model call may be held for a gate, a provider's limit or a login.
const MODEL_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);

/// How often an agent's `answer` can be given.
const ANSWERS: usize = 10_000;

pub struct Launches {
    /// Goes on with the earlier conversation.
    pub resuming: Option<SandboxCommand>,
    pub anew: SandboxCommand,
}

/// `home` is the path of HOME inside.
pub fn prepare(job: &Job, briefing: &Briefing, home: &str, credential: Option<&Credential>) -> Result<Launches> {
    let (task, url) = (&job.task, format!("http://127.0.0.1:{GATEWAY_PORT}"));
    let mut env = BTreeMap::new();
    if let Some(api) = task.resolved_agent.supply.as_ref().map(|supply| supply.api) {
        env.insert(api.url_variable().into(), if api == Api::OpenAi { format!("{url}/v1") } else { url.clone() });
        env.insert(api.key_variables()[0].into(), PLACEHOLDER_KEY.into());
        env.extend(task.model().map(|model| ("CHECKREIN_MODEL".into(), model.into())));
    }
    let Some(InstalledProgram { program, definition: agent, .. }) = &task.resolved_agent.agent else {
        let argv = task.spec.command.as_ref().map(TaskCommand::argv).unwrap_or_default();
        return Ok(Launches { resuming: None, anew: SandboxCommand { argv, env, input: None } });
    };
    let is_subscription = credential.is_some_and(|credential| credential.scheme == AuthScheme::Subscription);
    let own =
        LaunchVariant { api: None, model: agent.model.clone(), env: agent.env.clone(), files: agent.files.clone() };
    let variants: Vec<&LaunchVariant> = [&own]
        .into_iter()
        .chain(task.resolved_agent.supply.iter().flat_map(|it| agent.variants(it, is_subscription)))
        .collect();
    let model = task.model().or(variants.iter().rev().find_map(|variant| variant.model.as_deref()));
    let mut values = values(job, briefing, model, home, &url);
    values.0.extend(variants.iter().filter_map(|variant| Some(("api", variant.api.clone()?.into()))));

    let home = SandboxHome::open(&job.paths.agent_workspace(job.key)).cannot("open the agent's HOME")?;
    let key = credential.map(|credential| &credential.secret);
    let bringer = ConfigImporter { home: &home, agent, task, values: &values, key };
    let ImportedConfig { copied: brought, skipped: left_behind, .. } = bringer.import();
    job.commit([Event::Brought { brought, left_behind: left_behind.clone() }], |run| {
        run.observed.left_behind = left_behind
    })?;
    let earlier = briefing.conversation.filter(|_| !agent.resume.is_empty());
    let is_restored = earlier.is_some_and(|list| conversation::restore(&home, list, &job.blobs).is_ok());
    for variant in variants {
        env.extend(variant.env.iter().filter_map(|(name, value)| Some((name.clone(), values.text(value)?))));
        for (path, content) in variant.files.iter().filter_map(|(path, content)| Some((path, values.tree(content)?))) {
            home.configure(path, &content).cannot(format_args!("write {path} for the agent"))?;
        }
    }

    // One that finds a terminal there may wait for it.
    let input = agent.input.as_ref().and_then(|text| values.text(text)).map(|text| text + "\n").unwrap_or_default()
        + &agent.answer.as_ref().map(|answer| format!("{answer}\n").repeat(ANSWERS)).unwrap_or_default();
    let start = |resume: &[String]| {
        let mut arguments = values.arguments(agent.arguments(task.spec.interactive).unwrap_or_default(), resume);
        let end_of_flags = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
        arguments.splice(end_of_flags..end_of_flags, task.spec.arguments.clone());
        let argv = [vec![program.to_string_lossy().into_owned()], arguments].concat();
        SandboxCommand { argv, env: env.clone(), input: (!task.spec.interactive).then(|| input.clone().into()) }
    };
    Ok(Launches { resuming: is_restored.then(|| start(&agent.resume)), anew: start(&[]) })
}

fn values(job: &Job, briefing: &Briefing, model: Option<&str>, home: &str, url: &str) -> TemplateValues {
    let (task, brief) = (&job.task, briefing.brief.for_launch());
    let (supply, has_prompt) = (task.resolved_agent.supply.as_ref(), !brief.prompt.is_empty());
    let texts = [
        ("prompt", has_prompt.then_some(&*brief.prompt)),
        ("rules", Some(&brief.rules)),
        ("brief", Some(&brief.whole())),
        ("go", has_prompt.then_some("Do the task that checkrein has given you.")),
        ("model", model),
        ("role_model", task.model().filter(|_| !task.role.models.is_empty())),
        ("api", supply.map(|supply| supply.api.name())),
        ("url", supply.map(|_| url)),
        ("key", supply.map(|_| PLACEHOLDER_KEY)),
        ("project", task.project.to_str()),
        ("home", Some(home)),
        ("checkrein", Some(PROGRAM)),
    ]
    .map(|(name, text)| (name, text.map(Value::from)));
    let timeout = task.role.gate_timeout.saturating_add(COMMAND_TIME).min(LONGEST_TIMER).as_secs();
    let longer = MODEL_TIMEOUT.as_secs().max(timeout);
    let times = [
        ("patience", timeout),
        ("patience_ms", timeout * 1000),
        ("model_patience", longer),
        ("model_patience_ms", longer * 1000),
    ];
    let texts = texts.into_iter().filter_map(|(name, value)| Some((name, value?)));
    TemplateValues(texts.chain(times.map(|(name, count)| (name, count.into()))).collect())
}
