//! Connects a run to its model: gets the API key, and copies what passes the gateway into the evidence and onto the
//! screen.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use super::job::{Job, JobMessage};
use crate::config::settings::{providers, request_values};
use crate::domain::agent::{KeySource, ModelEndpoint};
use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::model::transcript::PlacedNotice;
use crate::domain::model::{HEADERS_VARIABLE, Secret, Usage, transcript};
use crate::domain::text;
use crate::engine::agents::{direct, terms};
use crate::engine::evidence::event_writer::EventWriter;
use crate::error::{Error, Result};
use crate::gateway::Gateway;
use crate::gateway::additions::RequestAdditions;
use crate::gateway::holds::ModelHolds;
use crate::gateway::key::{AuthScheme, Credential, GatewayKey};
use crate::gateway::ledger::{Ledger, LedgerObserver};
use crate::gateway::login::HostLogin;
use crate::proxy::dial::Dialer;
use crate::secrets;
use crate::terminal::live::LiveScreen;

/// How many lines of a tool's result are shown on the screen.
const RESULT_LINES: usize = 4;

/// A run's model endpoint, with the source of its key.
pub struct ModelAccess {
    endpoint: ModelEndpoint,
    key: GatewayKey,
    additions: RequestAdditions,
    /// The key as it was when the run started.
    pub credential: Option<Credential>,
}

/// Receives the gateway's events.
struct ModelCallRecorder {
    event_writer: EventWriter,
    sender: Sender<JobMessage>,
    /// The screen on which to describe the agent's work, if the agent shows nothing itself.
    narration_screen: Option<Arc<LiveScreen>>,
}

impl ModelAccess {
    /// Reads the task's key. Returns `None` for a task that has no gateway. An error says how to fix the problem.
    pub fn obtain(job: &Job) -> Result<Option<Self>> {
        let resolved_agent = &job.task.resolved_agent;
        let Some(endpoint) = resolved_agent.endpoint.clone() else { return Ok(None) };
        let unusable = |why: String| Error::host(format!("{why}, then run `checkrein retry {}`", job.task.id));
        let gone = || unusable(format!("config.toml no longer gives this key for {}; fix it", endpoint.provider));
        let key = match &endpoint.key {
            KeySource::Direct(access) => {
                check_direct_login(job)?;
                job.record_run_note(access.cost());
                return Ok(None);
            }
            KeySource::None => GatewayKey::None,
            KeySource::Variable(name) => {
                let secret = Secret::parse(job.secrets()?.get(name).map_or("", |secret| &secret.0));
                GatewayKey::Variable {
                    name: name.clone(),
                    secret: secret.map_err(|why| unusable(format!("{name} {why}; export it again")))?,
                }
            }
            KeySource::File(path) => GatewayKey::File(path.clone()),
            KeySource::Login => GatewayKey::Login(Box::new(
                HostLogin::for_agent(resolved_agent, &job.task.submitter, &job.paths).ok_or_else(gone)?,
            )),
            KeySource::Command => {
                match job.settings()?.providers.remove(&endpoint.provider).and_then(|provider| provider.key) {
                    Some(providers::ConfiguredKey::Command(line)) => GatewayKey::Command {
                        line,
                        env: resolved_agent.host_env.clone(),
                        last: Mutex::default(),
                        cancel: job.project.cancel.clone(),
                    },
                    _ => return Err(gone()),
                }
            }
        };
        let additions = request_additions(job, &endpoint, unusable)?;
        job.write(|store| store.set_usage(job.key, Usage::ZERO))?;
        let credential = key.read().map_err(unusable)?;
        if let Some(credential) = &credential {
            secrets::add_to_masker(&credential.secret.0);
            // What a key command prints is not known when the task is added.
            if credential.scheme == AuthScheme::Subscription
                && !endpoint.is_subscription
                && let Some(notice) = terms::take_notice(&job.paths, &endpoint)
            {
                job.record_run_note(notice);
            }
        }
        Ok(Some(Self { credential, endpoint, key, additions }))
    }

    /// Builds the run's gateway. `notices` are the messages that were added to the conversation which the run resumes.
    pub fn into_gateway(
        self,
        job: &Job,
        screen: &Arc<LiveScreen>,
        holds: ModelHolds,
        notices: Vec<PlacedNotice>,
    ) -> Result<Arc<Gateway>> {
        let task = &job.task;
        let settings = job.settings()?;
        let is_narrated = !task.spec.interactive && task.resolved_agent.definition().is_some_and(|agent| agent.narrate);
        let recorder = ModelCallRecorder {
            event_writer: job.event_writer.clone(),
            sender: job.sender.clone(),
            narration_screen: is_narrated.then(|| screen.clone()),
        };
        let prices = if self.endpoint.is_first_party() { settings.prices.with_built_in() } else { settings.prices };
        let dialer = Dialer::new(settings.resolve, &task.submitter.proxies);
        let ledger = Ledger::new(task.budget(), prices, notices, Box::new(recorder));
        Ok(Gateway::new(task, self.endpoint, self.key, self.additions, dialer, holds, ledger))
    }
}

/// Returns a digest of the agent's shared login, if the run uses one. Its tokens are masked from now on. Fails if the agent is
/// not signed in.
pub fn check_direct_login(job: &Job) -> Result<Option<Digest>> {
    let resolved_agent = &job.task.resolved_agent;
    let login = resolved_agent.direct().and_then(|access| access.login.as_ref()).zip(resolved_agent.definition());
    login.map(|(login, agent)| direct::require_login(&job.paths, login, &agent.title)).transpose()
}

/// Reads the provider's headers and query from the config. They are not stored with the task, because they may hold secrets.
fn request_additions(
    job: &Job,
    endpoint: &ModelEndpoint,
    unusable: impl Fn(String) -> Error,
) -> Result<RequestAdditions> {
    let name = &endpoint.provider;
    let secrets = job.secrets()?;
    let mut additions = RequestAdditions::default();
    let mut add_header = |header: &str, value: &str| {
        additions.add_header(header, value).map_err(|why| unusable(format!("{why}; fix it")))
    };
    let provider = job.settings()?.providers.remove(name);
    if let Some(lines) =
        secrets.get(HEADERS_VARIABLE).filter(|_| provider.as_ref().is_some_and(|provider| provider.url.is_none()))
    {
        for (header, value) in request_values::header_lines(&lines.0) {
            add_header(header, value)?;
        }
    }
    let Some(provider) = provider.filter(providers::Provider::changes_requests) else { return Ok(additions) };
    if provider.url.is_some() && provider.url != endpoint.url {
        return Err(unusable(format!(
            "the address of {name} has changed, and its headers must not go to the old one; check config.toml"
        )));
    }
    let fill = |template: &request_values::ValueTemplate| {
        let filled = template.fill(|variable| secrets.get(variable).map(|secret| secret.0.as_str()));
        filled.map_err(|variable| unusable(format!("the provider {name} now needs {variable}; export it")))
    };
    for (header, template) in &provider.headers {
        add_header(header, &fill(template)?)?;
    }
    for (parameter, template) in &provider.query {
        additions.add_query_parameter(parameter, &fill(template)?);
    }
    additions.key_header = provider.key_header;
    Ok(additions)
}

impl LedgerObserver for ModelCallRecorder {
    fn record(&self, events: Vec<Event>) {
        if let Some(screen) = &self.narration_screen {
            // The agent prints its last message itself. That is the one that calls no tool.
            let is_last = !events.iter().any(|event| matches!(event, Event::ToolCall { .. }));
            for lines in events.iter().filter_map(|event| narrate(event, is_last)) {
                screen.write_output(lines.replace('\n', "\r\n").as_bytes());
            }
        }
        for event in events {
            self.event_writer.record(event);
        }
    }

    fn wake(&self) {
        let _ = self.sender.send(JobMessage::Wake);
    }
}

/// Returns the lines that describe `event` on the screen, if it is shown at all.
fn narrate(event: &Event, is_last: bool) -> Option<String> {
    let shorten = |line: &str| text::escape_invisible(&text::shorten(&line.replace('\t', "    "), 200));
    match event {
        Event::ModelCall { text, .. } if !is_last && !text.trim().is_empty() => {
            Some(text::escape_invisible_multiline(text.trim()) + "\n")
        }
        Event::ToolCall { name, input, .. } => {
            Some(format!("\x1b[1m● {}\x1b[0m\n", shorten(&transcript::summarize_call(name, input))))
        }
        Event::ToolResult { text, .. } => {
            let mut lines: Vec<_> = text.lines().take(RESULT_LINES).map(shorten).collect();
            let omitted = text.lines().count().saturating_sub(RESULT_LINES);
            if omitted > 0 {
                lines.push(format!("… {}", text::count(omitted, "more line")));
            }
            Some(lines.iter().map(|line| format!("\x1b[2m  {line}\x1b[0m\n")).collect())
        }
        _ => None,
    }
}
