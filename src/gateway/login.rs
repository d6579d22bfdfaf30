//! Reads the login that an agent's own program keeps on the host. checkrein never refreshes a login itself, because a
//! refresh token works only once and the agent's program would lose its copy.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine as _;
use jiff::Timestamp;
use serde_json::Value;

use super::key::{self, AuthScheme, Credential};
use crate::config::paths::Paths;
use crate::domain::agent::{InstalledProgram, LoginDefinition, ResolvedAgent};
use crate::domain::change::Digest;
use crate::domain::model::Secret;
use crate::domain::task::Submitter;
use crate::domain::text;
use crate::os::cancel::CancelToken;
use crate::os::lock::FileLock;

/// A token counts as expired this long before it really expires. An agent's program refreshes a token that has only a
/// few minutes left, so it is sure to refresh one that has this little.
const EXPIRY_MARGIN_SECONDS: i64 = 30;

/// An agent's login file on the host, and the means to have the agent's program refresh it.
pub struct HostLogin {
    agent: InstalledProgram,
    pub(super) definition: LoginDefinition,
    file: PathBuf,
    env: BTreeMap<String, String>,
    /// The lock file that all runs share, so that only one of them refreshes the login at a time.
    lock_path: PathBuf,
}

impl HostLogin {
    /// Returns the login of the `resolved` agent, or `None` if the agent's definition does not say where its login is.
    pub fn for_agent(resolved: &ResolvedAgent, submitter: &Submitter, paths: &Paths) -> Option<Self> {
        let agent = resolved.agent.clone()?;
        let login = agent.definition.login.clone()?;
        let file = agent.definition.host_path(&login.file, submitter, &resolved.host_env);
        let lock = paths.state.join(format!("login-{}.lock", Digest::of(file.as_os_str().as_encoded_bytes()).short()));
        let mut env = resolved.host_env.clone();
        env.insert("PATH".into(), resolved.search_path(submitter));
        Some(Self { agent, definition: login, file, env, lock_path: lock })
    }

    /// Returns the credential in the login file, and whether it has expired.
    pub fn read(&self) -> Result<(Credential, bool), String> {
        let bytes = match std::fs::read(&self.file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|error| format!("{} cannot be read: {error}", self.file.display()))?,
        };
        // A file that is missing or not JSON has no login in it, which is reported below.
        let login: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let field = |pointer: &str| login.pointer(pointer)?.as_str();
        let secret = |pointer: &str| Secret::parse(field(pointer)?).ok();
        let Some(token) = secret(&self.definition.token) else {
            // Instead of a token, the file may hold an API key, which does not expire.
            return match self.definition.key.as_deref().and_then(secret) {
                Some(secret) => Ok((Credential { secret, scheme: AuthScheme::ApiKey, headers: Vec::new() }, false)),
                None => Err(format!(
                    "{} has no login in {}; {}",
                    self.agent.definition.title,
                    self.file.display(),
                    self.sign_in_advice()
                )),
            };
        };
        let expires = match &self.definition.expires {
            Some(pointer) => login.pointer(pointer).and_then(Value::as_f64).map(|millis| (millis / 1000.0) as i64),
            None => expiry_of_jwt(&token.0),
        };
        let headers =
            self.definition.headers.iter().filter_map(|(name, pointer)| Some((name.clone(), field(pointer)?.into())));
        let has_expired =
            expires.is_some_and(|expires| expires <= Timestamp::now().as_second() + EXPIRY_MARGIN_SECONDS);
        Ok((Credential { secret: token, scheme: AuthScheme::Subscription, headers: headers.collect() }, has_expired))
    }

    /// Returns the credential, unless it has expired or is the one that the provider has just `refused`.
    pub(super) fn usable_credential(&self, refused: Option<&Credential>) -> Option<Credential> {
        let (credential, has_expired) = self.read().ok()?;
        (!has_expired && Some(&credential) != refused).then_some(credential)
    }

    /// Runs the agent's own program to refresh the login, unless another run has just done so. This blocks.
    pub(super) fn refresh(&self, refused: Option<&Credential>) -> Option<Credential> {
        let _lock = FileLock::acquire(&self.lock_path).ok()?;
        if let Some(credential) = self.usable_credential(refused) {
            return Some(credential);
        }
        if self.definition.refresh.is_empty() {
            return None;
        }
        // The result is ignored, because the login file shows whether the refresh worked.
        let _ = key::run_on_host(
            Command::new(&self.agent.program).args(&self.definition.refresh),
            &self.env,
            &CancelToken::default(),
        );
        self.usable_credential(refused)
    }

    pub(super) fn name(&self) -> String {
        format!("the login of {}", self.agent.definition.title)
    }

    /// Returns advice that tells the user how to sign in.
    pub fn sign_in_advice(&self) -> String {
        let words = [std::slice::from_ref(&self.agent.definition.program), &self.definition.sign_in].concat();
        format!("run `{}`", text::command_line(&words))
    }
}

fn expiry_of_jwt(token: &str) -> Option<i64> {
    let claims =
        base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64().map(|seconds| seconds as i64)
}
