//! An agent's own login on the host. It is only ever read here: a refresh token is good once, and is the agent's to spend.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine as _;
use jiff::Timestamp;
use serde_json::Value;

use super::key::{self, Credential, Scheme};
use crate::config::paths::Paths;
use crate::domain::agent::{InstalledProgram, LoginDefinition, ResolvedAgent};
use crate::domain::change::Digest;
use crate::domain::model::Secret;
use crate::domain::task::Submitter;
use crate::domain::text;
use crate::os::cancel::Cancel;
use crate::os::lock::Lock;

/// Agents refresh a few minutes early, so one that is asked this late will do it.
const MARGIN_SECONDS: i64 = 30;

pub struct HostLogin {
    agent: InstalledProgram,
    pub(super) shape: LoginDefinition,
    file: PathBuf,
    env: BTreeMap<String, String>,
    /// Shared by all runs.
    lock: PathBuf,
}

impl HostLogin {
    /// `None` for an agent whose definition does not say where its login is.
    pub fn of(engine: &ResolvedAgent, submitter: &Submitter, slots: &Paths) -> Option<Self> {
        let agent = engine.agent.clone()?;
        let shape = agent.definition.login.clone()?;
        let file = agent.definition.on_host(&shape.file, submitter, &engine.host_env);
        let lock = slots.state.join(format!("login-{}.lock", Digest::of(file.as_os_str().as_encoded_bytes()).short()));
        let mut env = engine.host_env.clone();
        env.insert("PATH".into(), engine.search_path(submitter));
        Some(Self { agent, shape, file, env, lock })
    }

    /// Says too whether it has expired.
    pub fn read(&self) -> Result<(Credential, bool), String> {
        let bytes = match std::fs::read(&self.file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|error| format!("{} cannot be read: {error}", self.file.display()))?,
        };
        // A file that is missing or not JSON has no login in it, which is reported below.
        let login: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let field = |pointer: &str| login.pointer(pointer)?.as_str();
        let secret = |pointer: &str| Secret::parse(field(pointer)?).ok();
        let Some(token) = secret(&self.shape.token) else {
            let key = self.shape.key.as_deref().and_then(secret);
            let key = key.map(|secret| (Credential { secret, scheme: Scheme::Key, headers: Vec::new() }, false));
            return key.ok_or_else(|| {
                format!("{} has no login in {}; {}", self.agent.definition.title, self.file.display(), self.fix())
            });
        };
        let expires = match &self.shape.expires {
            Some(pointer) => login.pointer(pointer).and_then(Value::as_f64).map(|millis| (millis / 1000.0) as i64),
            None => expiry_of_jwt(&token.0),
        };
        let headers =
            self.shape.headers.iter().filter_map(|(name, pointer)| Some((name.clone(), field(pointer)?.into())));
        let has_expired = expires.is_some_and(|expires| expires <= Timestamp::now().as_second() + MARGIN_SECONDS);
        Ok((Credential { secret: token, scheme: Scheme::Subscription, headers: headers.collect() }, has_expired))
    }

    /// One that is fit to send, and is not the one that has just been `refused`.
    pub(super) fn usable(&self, refused: Option<&Credential>) -> Option<Credential> {
        let (credential, has_expired) = self.read().ok()?;
        (!has_expired && Some(&credential) != refused).then_some(credential)
    }

    /// Has the agent's own program refresh it, unless another run has had that done meanwhile. This blocks.
    pub(super) fn refresh(&self, refused: Option<&Credential>) -> Option<Credential> {
        let _turn = Lock::wait(&self.lock).ok()?;
        self.usable(refused).or_else(|| {
            let words = Some(&self.shape.refresh).filter(|words| !words.is_empty())?;
            // Whether it worked is for the file to say.
            let _ = key::on_host(Command::new(&self.agent.program).args(words), &self.env, &Cancel::default());
            self.usable(refused)
        })
    }

    pub(super) fn name(&self) -> String {
        format!("the login of {}", self.agent.definition.title)
    }

    pub fn fix(&self) -> String {
        let words = [std::slice::from_ref(&self.agent.definition.program), &self.shape.sign_in].concat();
        format!("run `{}`", text::command_line(&words))
    }
}

fn expiry_of_jwt(token: &str) -> Option<i64> {
    let claims =
        base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64().map(|seconds| seconds as i64)
}
