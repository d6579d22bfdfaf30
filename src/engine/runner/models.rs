//! A run's way to its model: getting the key, and putting what passes the gateway into the evidence and on the screen.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use super::job::{Job, Signal};
use crate::config::settings::providers;
use crate::domain::agent::{KeySource, ModelEndpoint};
use crate::domain::event::Event;
use crate::domain::model::{Secret, Usage, turn};
use crate::domain::text;
use crate::engine::evidence::journal::Journal;
use crate::error::{Error, Result};
use crate::gateway::Gateway;
use crate::gateway::holds::ModelHolds;
use crate::gateway::key::{Credential, GatewayKey};
use crate::gateway::ledger::{Ledger, LedgerObserver};
use crate::gateway::login::HostLogin;
use crate::proxy::dial::Dialer;
use crate::secrets;
use crate::terminal::live::LiveScreen;

const RESULT_LINES: usize = 4;

pub struct Access {
    supply: ModelEndpoint,
    key: GatewayKey,
    /// As it was when the run began.
    pub credential: Option<Credential>,
}

struct Recorder {
    journal: Journal,
    post: Sender<Signal>,
    /// For an agent that shows nothing of its work itself.
    narrated: Option<Arc<LiveScreen>>,
}

impl Access {
    /// `None` for a task that has no provider. An error has its fix in it.
    pub fn obtain(job: &Job) -> Result<Option<Self>> {
        let resolved_agent = &job.task.resolved_agent;
        let Some(supply) = resolved_agent.supply.clone() else { return Ok(None) };
        let unusable = |why: String| Error::host(format!("{why}, then run `checkrein retry {}`", job.task.id));
        let gone = || unusable(format!("config.toml no longer gives this key for {}; mend it", supply.provider));
        let key = match &supply.key {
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
                match job.settings()?.providers.remove(&supply.provider).and_then(|provider| provider.key) {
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
        job.write(|store| store.set_usage(job.key, Usage::NOTHING))?;
        let credential = key.read().map_err(unusable)?;
        credential.iter().for_each(|credential| secrets::learn(&credential.secret.0));
        Ok(Some(Self { credential, supply, key }))
    }

    pub fn gateway(self, job: &Job, screen: &Arc<LiveScreen>, holds: ModelHolds) -> Result<Arc<Gateway>> {
        let (task, settings) = (&job.task, job.settings()?);
        let is_narrated = !task.spec.interactive && task.resolved_agent.definition().is_some_and(|agent| agent.narrate);
        let recorder = Recorder {
            journal: job.journal.clone(),
            post: job.post.clone(),
            narrated: is_narrated.then(|| screen.clone()),
        };
        let prices = if self.supply.is_usual() { settings.prices.with_built_in() } else { settings.prices };
        let dialer = Dialer::new(settings.resolve, &task.submitter.proxies);
        let ledger = Ledger::new(task.budget(), prices, Box::new(recorder));
        Ok(Gateway::new(task, self.supply, self.key, dialer, holds, ledger))
    }
}

impl LedgerObserver for Recorder {
    fn record(&self, events: Vec<Event>) {
        if let Some(screen) = &self.narrated {
            // Its last message, which calls no tool, the agent prints itself.
            let is_last = !events.iter().any(|event| matches!(event, Event::ToolCall { .. }));
            events
                .iter()
                .filter_map(|event| narrate(event, is_last))
                .for_each(|lines| screen.write_output(lines.replace('\n', "\r\n").as_bytes()));
        }
        events.into_iter().for_each(|event| self.journal.record(event));
    }

    fn wake(&self) {
        let _ = self.post.send(Signal::Wake);
    }
}

fn narrate(event: &Event, is_last: bool) -> Option<String> {
    let brief = |line: &str| text::visible(&text::shorten(&line.replace('\t', "    "), 200));
    match event {
        Event::ModelCall { text, .. } if !is_last && !text.trim().is_empty() => {
            Some(text::visible_lines(text.trim()) + "\n")
        }
        Event::ToolCall { name, input, .. } => Some(format!("\x1b[1m● {}\x1b[0m\n", brief(&turn::gist(name, input)))),
        Event::ToolResult { text, .. } => {
            let more = text.lines().count().checked_sub(RESULT_LINES).filter(|more| *more > 0);
            let lines = text
                .lines()
                .take(RESULT_LINES)
                .map(brief)
                .chain(more.map(|more| format!("… {}", text::count(more, "more line"))));
            Some(lines.map(|line| format!("\x1b[2m  {line}\x1b[0m\n")).collect())
        }
        _ => None,
    }
}
