//! The provider's real API key: where it is read from, and how it is added to a request.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};

use super::lock;
use super::login::HostLogin;
use crate::domain::model::{Api, BEARER_VARIABLE, SUBSCRIPTION_VARIABLE, Secret};
use crate::domain::text;
use crate::os::cancel::CancelToken;
use crate::os::command;

/// How long a key command or a login refresh may take. This is long enough to unlock a password manager.
const TIMEOUT: Duration = Duration::from_secs(120);

/// The `anthropic-beta` value that must accompany a subscription's token.
const SUBSCRIPTION_BETA: &str = "oauth-2025-04-20";

/// Where the gateway gets its key.
pub enum GatewayKey {
    /// The provider needs no key.
    None,
    /// The value of an environment variable.
    Variable { name: String, secret: Secret },
    /// The output of the shell command in `key_command`. `last` caches that output.
    Command { line: String, env: BTreeMap<String, String>, last: Mutex<Option<Secret>>, cancel: CancelToken },
    /// The contents of `key_file`.
    File(PathBuf),
    /// The login that the agent's own program keeps on the host.
    Login(Box<HostLogin>),
}

/// A key or token, ready to be sent.
#[derive(Clone, PartialEq)]
pub struct Credential {
    pub secret: Secret,
    pub scheme: AuthScheme,
    /// Other headers to send with the secret, such as an account id.
    pub headers: Vec<(String, String)>,
}

/// The kind of a secret, which decides the header that carries it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AuthScheme {
    ApiKey,
    Bearer,
    Subscription,
}

impl GatewayKey {
    /// Returns the current credential, even if that is an expired login. This may block. An error message includes the
    /// fix.
    pub fn read(&self) -> Result<Option<Credential>, String> {
        let secret = match self {
            Self::None => return Ok(None),
            Self::Login(login) => return login.read().map(|(credential, _)| Some(credential)),
            Self::Variable { secret, .. } => secret.clone(),
            Self::File(path) => from_file(path)
                .map_err(|reason| format!("{} {reason}; put the key there, or change key_file", path.display()))?,
            Self::Command { line, env, last, cancel } => {
                let mut last = lock(last);
                let secret = match last.take() {
                    Some(cached) => cached,
                    None => from_command(line, env, cancel)
                        .map_err(|reason| format!("key_command {reason}; fix it in config.toml"))?,
                };
                last.insert(secret).clone()
            }
        };
        let scheme = match self {
            _ if secret.is_subscription_token() => AuthScheme::Subscription,
            Self::Variable { name, .. } if name == SUBSCRIPTION_VARIABLE => AuthScheme::Subscription,
            Self::Variable { name, .. } if name == BEARER_VARIABLE => AuthScheme::Bearer,
            _ => AuthScheme::ApiKey,
        };
        Ok(Some(Credential { secret, scheme, headers: Vec::new() }))
    }

    /// Clears the cached output of a key command. This is done after the provider refuses the key, because a command
    /// may print keys that expire.
    pub(super) fn clear_cache(&self) {
        if let Self::Command { last, .. } = self {
            lock(last).take();
        }
    }

    /// Returns a description of this key and the advice to give when the provider refuses it.
    pub(super) fn description_and_fix(&self, provider: &str) -> (String, String) {
        match self {
            Self::None => {
                ("a call without a key".into(), format!("set key_env under [providers.{provider}] in config.toml"))
            }
            Self::Variable { name, .. } => (format!("the key in {name}"), "export a valid one".into()),
            Self::Command { .. } => ("the key from key_command".into(), "have it print a valid one".into()),
            Self::File(path) => (format!("the key in {}", path.display()), "put a valid one there".into()),
            Self::Login(login) => (login.name(), login.sign_in_advice()),
        }
    }
}

impl Credential {
    /// Adds the headers that authenticate a request to `api`. `key_header` replaces the API's usual header.
    pub(super) fn add_to_headers(&self, api: Api, key_header: Option<&str>, headers: &mut HeaderMap) {
        let secret = &self.secret.0;
        let mut added = self.headers.clone();
        let name = key_header.unwrap_or(match (api, self.scheme) {
            (Api::Anthropic, AuthScheme::ApiKey) => "x-api-key",
            (Api::Gemini, AuthScheme::ApiKey) => "x-goog-api-key",
            _ => "authorization",
        });
        let is_bearer = name.to_lowercase().ends_with("authorization");
        added.push((name.into(), if is_bearer { format!("Bearer {secret}") } else { secret.clone() }));
        if (api, self.scheme) == (Api::Anthropic, AuthScheme::Subscription) {
            let given = headers.get_all("anthropic-beta").iter().filter_map(|value| value.to_str().ok());
            let others = given.flat_map(|list| list.split(',')).filter(|beta| beta.trim() != SUBSCRIPTION_BETA);
            added.push(("anthropic-beta".into(), others.chain([SUBSCRIPTION_BETA]).collect::<Vec<_>>().join(",")));
        }
        for (name, value) in added {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
                headers.insert(name, value);
            }
        }
    }

    /// Removes the secret from `text`, because providers quote a key that they refuse. A very short key is left alone,
    /// since it would match ordinary words.
    pub(super) fn mask(&self, text: &str) -> String {
        if self.secret.0.len() < 8 { text.to_owned() } else { text.replace(&self.secret.0, "[the key]") }
    }
}

fn from_file(path: &Path) -> Result<Secret, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(1 << 16).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot be read: {error}"))?;
    Secret::parse(&String::from_utf8_lossy(&bytes)).map_err(Into::into)
}

fn from_command(line: &str, env: &BTreeMap<String, String>, cancel: &CancelToken) -> Result<Secret, String> {
    Secret::parse(&run_on_host(Command::new("/bin/sh").args(["-c", line]), env, cancel)?)
        .map_err(|reason| format!("printed output that {reason}"))
}

/// Runs `command` on the host, outside any project, and returns its standard output.
pub(super) fn run_on_host(
    command: &mut Command,
    env: &BTreeMap<String, String>,
    cancel: &CancelToken,
) -> Result<String, String> {
    command.env_clear().envs(env).current_dir("/").stdin(Stdio::null());
    let finished = command::run(command, Some(TIMEOUT), cancel).map_err(|error| match error.kind() {
        std::io::ErrorKind::TimedOut => format!("did not finish within {}", text::duration(TIMEOUT)),
        _ => format!("cannot be run: {error}"),
    })?;
    if !finished.status.success() {
        return Err(format!("failed with {} ({})", finished.status, text::last_lines(&finished.stderr, 1)));
    }
    let mut printed = Vec::new();
    finished.stdout.take(1 << 16).read_to_end(&mut printed).map_err(|error| format!("cannot be read: {error}"))?;
    Ok(String::from_utf8_lossy(&printed).into_owned())
}
