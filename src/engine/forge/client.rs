//! Runs the commands of a forge's definition, and reads what they print.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::config::forges;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::domain::forge::{ForgeCommand, ForgeDefinition, split_address};
use crate::domain::task::Submitter;
use crate::domain::text;
use crate::engine::agents::keys::secret_from_env;
use crate::engine::ipc::keys::Secrets;
use crate::engine::tasks::submitter;
use crate::error::{Error, ErrorContext, Result};
use crate::os::cancel::CancelToken;
use crate::os::command;
use crate::secrets::{add_to_masker, masker};
use crate::terminal::plain::PlainText;
use crate::workspace::git::GitRepository;
use crate::workspace::git::history::GitHistory;

const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_OUTPUT_BYTES: u64 = 64 << 20;

/// The exit status of a shell that has not found a program.
const NOT_FOUND: i32 = 127;

/// What comes before the name of a forge's secret among a task's secrets, so that nothing else takes it for its own.
const SECRET_PREFIX: &str = "forge:";

/// The forge of one project.
pub struct ForgeClient {
    definition: ForgeDefinition,
    project: PathBuf,
    /// The environment of the commands, or `None` for that of this process.
    env: Option<BTreeMap<String, String>>,
    cancel: CancelToken,
    pub host: String,
    /// The repository's path on that host, such as `owner/name`.
    pub repository: String,
}

#[derive(Deserialize)]
struct Repository {
    url: String,
}

/// Notes in `submitter` what the forge's commands need from this shell, so that a runner can run them for the agent.
/// Returns the secrets among that.
pub fn capture_environment(library: &DefinitionLibrary, submitter: &mut Submitter) -> Result<Secrets> {
    submitter.forge = None;
    if !GitRepository::open(&library.project, submitter).is_some_and(|repository| repository.has_remote()) {
        return Ok(Secrets::new());
    }
    let forges = forges::load_all(library)?;
    let names: Vec<_> = forges.iter().flat_map(|forge| &forge.variables).map(String::as_str).collect();
    submitter.forge = Some(submitter::variables(&names));
    let secrets = forges.iter().flat_map(|forge| &forge.secrets).filter_map(|name| secret_from_env(name));
    Ok(secrets.map(|(name, secret)| (format!("{SECRET_PREFIX}{name}"), secret)).collect())
}

impl ForgeClient {
    /// Opens the forge for a command or the console, whose own environment the forge's commands get.
    pub fn for_user(paths: &Paths, project: &Path) -> Result<Self> {
        Self::open(paths, project, &submitter::for_user(project)?, None, CancelToken::default())
    }

    /// Opens the forge for a runner, with what [`capture_environment`] has kept.
    pub fn for_runner(
        paths: &Paths,
        project: &Path,
        submitter: &Submitter,
        secrets: Secrets,
        cancel: CancelToken,
    ) -> Result<Self> {
        let own = [&submitter.env, &submitter.proxies, &submitter.desktop, &submitter.git.variables];
        let mut env: BTreeMap<_, _> = own.into_iter().chain(&submitter.forge).flat_map(Clone::clone).collect();
        for (name, secret) in secrets {
            env.extend(name.strip_prefix(SECRET_PREFIX).map(|name| (name.to_owned(), secret.0)));
        }
        Self::open(paths, project, submitter, Some(env), cancel)
    }

    fn open(
        paths: &Paths,
        project: &Path,
        submitter: &Submitter,
        env: Option<BTreeMap<String, String>>,
        cancel: CancelToken,
    ) -> Result<Self> {
        let mut addresses = Vec::new();
        // A project inside a repository has no history of its own, and gets the default forge.
        if let Ok(history) = GitHistory::open(project, submitter) {
            addresses.extend(history.remotes()?.iter().flat_map(|remote| history.addresses_of(remote)));
        }
        let hosts: Vec<_> = addresses.iter().filter_map(|address| Some(split_address(address)?.0)).collect();
        let definition = forges::for_hosts(&DefinitionLibrary::open(paths, project), &hosts)?;
        for name in &definition.secrets {
            let value = env.as_ref().map_or_else(|| std::env::var(name).ok(), |env| env.get(name).cloned());
            value.iter().for_each(|secret| add_to_masker(secret));
        }
        let mut client =
            Self { definition, project: project.into(), env, cancel, host: String::new(), repository: String::new() };
        let Repository { url } = client.read_one(ForgeCommand::Repository, &[])?;
        let (host, path) = split_address(&url)
            .ok_or_else(|| Error::host(format!("the forge gave \"{}\" as its address", text::shorten(&url, 200))))?;
        client.host = host.into();
        client.repository = path.into();
        Ok(client)
    }

    pub fn has(&self, command: ForgeCommand) -> bool {
        self.definition.commands.contains_key(&command)
    }

    /// Runs a command that prints one JSON object.
    pub fn read_one<T: DeserializeOwned>(&self, command: ForgeCommand, variables: &[(&str, String)]) -> Result<T> {
        let first = self.read_all(command, variables)?.into_iter().next();
        first.ok_or_else(|| {
            Error::host(format!("the command {command} of the forge {} printed nothing", self.definition.name))
        })
    }

    /// Runs a command that prints any number of JSON objects, one after another.
    pub fn read_all<T: DeserializeOwned>(&self, command: ForgeCommand, variables: &[(&str, String)]) -> Result<Vec<T>> {
        let printed = self.run(command, variables)?;
        let objects = serde_json::Deserializer::from_slice(&printed).into_iter().collect::<serde_json::Result<_>>();
        objects.cannot(format_args!("read what the command {command} of the forge {} printed", self.definition.name))
    }

    /// Runs a command, and returns its output. A value reaches the shell only as a variable, and so stays text.
    pub fn run(&self, command: ForgeCommand, variables: &[(&str, String)]) -> Result<Vec<u8>> {
        let ForgeDefinition { name, commands, env, .. } = &self.definition;
        let line = commands.get(&command).ok_or_else(|| {
            Error::usage(format!("the forge {name} has no command {command}"))
                .hint(format!("add it to forges/{name}.toml"))
        })?;
        let mut shell = Command::new("/bin/sh");
        if let Some(own_env) = &self.env {
            shell.env_clear().envs(own_env);
        }
        shell
            .args(["-c", line])
            .current_dir(&self.project)
            .stdin(Stdio::null())
            .envs(env)
            .envs(variables.iter().cloned());
        shell.env("CHECKREIN_HOST", &self.host).env("CHECKREIN_REPOSITORY", &self.repository);
        let mut finished =
            match command::run_with_output_limit(&mut shell, Some(TIMEOUT), MAX_OUTPUT_BYTES, &self.cancel) {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                    return Err(Error::host(format!(
                        "the forge {name} did not answer within {}",
                        text::duration(TIMEOUT)
                    )));
                }
                finished => finished.cannot(format_args!("run the command {command} of the forge {name}"))?,
            };
        if !finished.status.success() {
            return Err(self.explain(finished.status.code(), &finished.stderr));
        }
        let mut printed = Vec::new();
        finished.stdout.read_to_end(&mut printed).cannot("read the forge's answer")?;
        Ok(printed)
    }

    /// Turns a command's failure into one line, with the fix if the definition knows it.
    fn explain(&self, exit_code: Option<i32>, stderr: &str) -> Error {
        let ForgeDefinition { name, program, install, sign_in, signed_out, .. } = &self.definition;
        let program = program.as_ref().unwrap_or(name);
        let with_fix = |problem: &str, fix: &Option<String>| {
            Error::host(
                fix.as_ref().map_or(format!("{program} {problem}"), |fix| format!("{program} {problem}: {fix}")),
            )
        };
        if exit_code == Some(NOT_FOUND) && stderr.contains(program.as_str()) {
            return with_fix("is not installed", install);
        }
        let plain = masker().mask_text(&PlainText::convert(stderr.as_bytes()));
        // A repository that is not on the forge at all gets advice about signing in too.
        if signed_out.iter().any(|words| plain.contains(words)) && !plain.contains("remote") {
            return with_fix("is not signed in", sign_in);
        }
        let cause = plain.split_whitespace().collect::<Vec<_>>().join(" ");
        let cause = cause.strip_prefix(&format!("{program}: ")).unwrap_or(&cause);
        Error::refused(format!("{program} failed: {}", text::shorten(cause, 400)))
    }
}
