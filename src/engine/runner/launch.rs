//! Turns an agent's definition into its HOME, its environment and its command line.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::briefing::Briefing;
use super::job::Job;
use super::session::SessionSandbox;
use crate::domain::agent::direct::LOGIN_DIRECTORY;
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
use crate::workspace::home::{SandboxHome, conversation, missing};

/// The time that an agent's command gets for its own work, in addition to the time that a gate may hold it.
const COMMAND_TIME: Duration = Duration::from_secs(10 * 60);

/// The longest time that a JavaScript timer can count. checkrein enforces the real limits itself.
const MAX_TIMER: Duration = Duration::from_millis(i32::MAX as u64 - 60_000);

/// The agent's timeout for a model call, which may be held for a gate, a provider's rate limit or a login.
const MODEL_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);

/// How many times the definition's `answer`, a line that replies to the agent's prompts, is repeated on its standard
/// input.
const ANSWER_REPEATS: usize = 10_000;

const PROMPT_AFTER_NEW_LOGIN: &str = "You were interrupted because your login had to be renewed. Go on with your task.";

/// The commands that start the agent.
pub struct LaunchCommands {
    /// The command that resumes the earlier conversation, if there is one.
    pub resume: Option<SandboxCommand>,
    /// The command that starts a new conversation.
    pub fresh: SandboxCommand,
    /// The command that continues this run's own conversation, for a headless agent with a shared login.
    pub after_new_login: Option<SandboxCommand>,
    /// What the model of a resumed conversation is told with the user's next prompt.
    pub message_on_resume: Option<String>,
}

/// Writes the agent's config into its HOME, and returns the commands that start it.
pub fn prepare(
    job: &Job,
    briefing: &Briefing,
    sandbox: &dyn SessionSandbox,
    credential: Option<&Credential>,
) -> Result<LaunchCommands> {
    let task = &job.task;
    let sandbox_env = &sandbox.facts().env;
    let url = format!("http://127.0.0.1:{GATEWAY_PORT}");
    let mut env = BTreeMap::new();
    if let Some(direct) = task.resolved_agent.direct() {
        env.extend(direct.env.clone());
        let secrets = job.secrets()?.iter().filter(|(name, _)| direct.secret_variables.contains(name));
        env.extend(secrets.map(|(name, secret)| (name.clone(), secret.0.clone())));
    }
    if let Some(api) = task.resolved_agent.gateway_endpoint().map(|endpoint| endpoint.api) {
        env.insert(api.url_variable().into(), if api == Api::OpenAi { format!("{url}/v1") } else { url.clone() });
        env.insert(api.key_variables()[0].into(), PLACEHOLDER_KEY.into());
        if let Some(model) = task.model() {
            env.insert("CHECKREIN_MODEL".into(), model.into());
        }
    }
    let Some(InstalledProgram { program, definition: agent, context, .. }) = &task.resolved_agent.agent else {
        if let Some(envrc) = missing::envrc(task, sandbox_env) {
            job.update(|run| run.observed.left_behind = vec![envrc])?;
        }
        let argv = task.spec.command.as_ref().map(TaskCommand::argv).unwrap_or_default();
        return Ok(LaunchCommands {
            resume: None,
            after_new_login: None,
            message_on_resume: None,
            fresh: SandboxCommand { argv, env, ..SandboxCommand::default() },
        });
    };
    let program = sandbox.remote().and_then(|remote| remote.agent_program.as_ref()).unwrap_or(program);
    let is_subscription = credential.is_some_and(|credential| credential.scheme == AuthScheme::Subscription);
    let defaults =
        LaunchVariant { api: None, model: agent.model.clone(), env: agent.env.clone(), files: agent.files.clone() };
    let mut variants: Vec<&LaunchVariant> = vec![&defaults];
    if let Some(endpoint) = &task.resolved_agent.endpoint {
        variants.extend(agent.variants(endpoint, is_subscription));
    }
    let model = task.model().or(variants.iter().rev().find_map(|variant| variant.model.as_deref()));
    let home = sandbox_env.get("HOME").map_or("/", String::as_str);
    let mut values = template_values(job, briefing, model, home, &url);
    values.0.extend(variants.iter().filter_map(|variant| Some(("api", variant.api.clone()?.into()))));
    for variant in &variants {
        env.extend(variant.env.iter().filter_map(|(name, value)| Some((name.clone(), values.fill_text(value)?))));
    }
    let mut whole_env = sandbox_env.clone();
    whole_env.extend(env.clone());
    whole_env.retain(|_, value| !value.is_empty());

    let home = SandboxHome::open(&job.paths.agent_workspace(job.key)).cannot("open the agent's HOME")?;
    let key = credential.map(|credential| &credential.secret);
    let importer = ConfigImporter {
        home: &home,
        agent,
        context,
        task,
        file_policy: &job.project.policy,
        env: &whole_env,
        values: &values,
        key,
    };
    let ImportedConfig { copied, skipped, .. } = importer.import();
    let mut restored = None;
    if let Some(earlier) = briefing.conversation.as_ref().filter(|_| !agent.resume.is_empty()) {
        match conversation::restore(&home, earlier.files, &job.blobs) {
            Ok(conversation) => {
                values.0.extend(conversation.id.map(|id| ("conversation_id", id.into())));
                restored = Some(earlier);
            }
            Err(error) => job.record_run_note(format!("the agent began a new conversation: {error}")),
        }
    }
    let resume_arguments = agent.resume_arguments(task.spec.interactive);
    let fingerprint = &briefing.brief.rules_fingerprint;
    let has_new_rules = restored.is_some_and(|earlier| earlier.rules_fingerprint.as_ref() != Some(fingerprint));
    job.update_with_events([Event::ConfigImported { imported: copied, left_behind: skipped.clone() }], |run| {
        run.observed.left_behind = skipped;
        run.observed.notices = restored.map(|earlier| earlier.notices.clone()).unwrap_or_default();
        run.observed.rules_fingerprint = (!has_new_rules).then(|| fingerprint.clone());
    })?;
    for variant in variants {
        for (path, content) in
            variant.files.iter().filter_map(|(path, content)| Some((path, values.fill_json(content)?)))
        {
            home.configure(path, &content).cannot(format_args!("write {path} for the agent"))?;
        }
    }

    let start = |values: &TemplateValues, resume: &[String]| {
        // A headless agent always gets its own standard input, because it may wait for input if it finds a terminal there.
        let mut input = String::new();
        if let Some(text) = agent.input.as_ref().and_then(|text| values.fill_text(text)) {
            input = text + "\n";
        }
        if let Some(answer) = &agent.answer {
            input += &format!("{answer}\n").repeat(ANSWER_REPEATS);
        }
        let mut arguments = values.fill_arguments(agent.arguments(task.spec.interactive).unwrap_or_default(), resume);
        let end_of_flags = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
        arguments.splice(end_of_flags..end_of_flags, task.spec.arguments.clone());
        let argv = [vec![program.to_string_lossy().into_owned()], arguments].concat();
        SandboxCommand {
            argv,
            env: env.clone(),
            input: (!task.spec.interactive).then(|| input.into()),
            directory: None,
        }
    };
    let fresh = start(&values, &[]);
    // An agent that cannot resume in this mode starts a new conversation, which gets the rules in the usual way.
    let mut message_on_resume = None;
    if has_new_rules && start(&values, resume_arguments).argv != fresh.argv {
        // A prompt would set the agent to work before the user who takes it over has said anything.
        if task.spec.taken_over.is_some() && task.resolved_agent.gateway_endpoint().is_some() {
            message_on_resume = Some(briefing.brief.new_rules());
        } else {
            values.0.insert("prompt", briefing.brief.for_launch().prompt_with_new_rules().into());
        }
    }
    let resume = restored.map(|_| start(&values, resume_arguments));
    let shares_login = task.resolved_agent.direct().is_some_and(|direct| direct.login.is_some());
    values.0.insert("prompt", PROMPT_AFTER_NEW_LOGIN.into());
    let can_continue = shares_login && !task.spec.interactive && !agent.resume.is_empty();
    Ok(LaunchCommands {
        resume,
        fresh,
        message_on_resume,
        after_new_login: can_continue.then(|| start(&values, &agent.resume)),
    })
}

/// Returns the values for the placeholders in an agent's definition. Those named `patience` are timeouts.
fn template_values(
    job: &Job,
    briefing: &Briefing,
    model: Option<&str>,
    home: &str,
    gateway_url: &str,
) -> TemplateValues {
    let task = &job.task;
    let brief = briefing.brief.for_launch();
    let endpoint = task.resolved_agent.endpoint.as_ref();
    let direct = task.resolved_agent.direct();
    let url = match endpoint {
        // The definition adds the API's version where its agent wants one, as it does to the gateway's address.
        Some(endpoint) if direct.is_some() => endpoint.url.as_deref().map(|url| url.trim_end_matches("/v1")),
        endpoint => endpoint.map(|_| gateway_url),
    };
    let has_prompt = !brief.prompt.is_empty();
    let texts = [
        ("prompt", has_prompt.then_some(&*brief.prompt)),
        ("rules", Some(&brief.rules)),
        ("brief", Some(&brief.whole())),
        ("go", has_prompt.then_some("Do the task that checkrein has given you.")),
        ("model", model),
        ("role_model", if task.role.models.is_empty() { None } else { task.model() }),
        ("api", endpoint.map(|endpoint| endpoint.api.name())),
        ("url", url),
        ("key", task.resolved_agent.gateway_endpoint().map(|_| PLACEHOLDER_KEY)),
        ("login", direct.and_then(|direct| direct.login.as_ref()).map(|_| LOGIN_DIRECTORY)),
        ("project", task.project.to_str()),
        ("home", Some(home)),
        ("checkrein", Some(PROGRAM)),
    ]
    .map(|(name, text)| (name, text.map(Value::from)));
    let timeout = task.role.gate_timeout.saturating_add(COMMAND_TIME).min(MAX_TIMER).as_secs();
    let model_timeout = MODEL_TIMEOUT.as_secs().max(timeout);
    let times = [
        ("patience", timeout),
        ("patience_ms", timeout * 1000),
        ("model_patience", model_timeout),
        ("model_patience_ms", model_timeout * 1000),
    ];
    let texts = texts.into_iter().filter_map(|(name, value)| Some((name, value?)));
    TemplateValues(texts.chain(times.map(|(name, count)| (name, count.into()))).collect())
}
