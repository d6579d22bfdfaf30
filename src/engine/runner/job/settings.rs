//! Gives a job its settings and its secrets, and waits for them while they are not available.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Job;
use crate::config::library::DefinitionLibrary;
use crate::config::settings::Settings;
use crate::config::toolchains;
use crate::domain::agent::attention::WaitReason;
use crate::domain::queue::BlockReason;
use crate::domain::toolchain::Toolchain;
use crate::engine::ipc::keys::{self, Secrets};
use crate::error::{Error, Result};
use crate::secrets;

/// How often a run that waits for config.toml to be fixed reads the file again.
const CONFIG_POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Job {
    /// Returns the current settings, or the last ones that this runner read if config.toml has been broken since. The
    /// defaults are never used instead, because they lack the user's prices and addresses. If the runner has never read
    /// valid settings, a run waits until the file is fixed, and an operation is refused.
    pub fn settings(&self) -> Result<Settings> {
        let mut is_waiting = false;
        loop {
            let error = match Settings::load(&self.paths) {
                Ok(settings) => {
                    if is_waiting {
                        self.update(|run| run.set_wait(None))?;
                    }
                    self.last_settings.replace(Some(settings.clone()));
                    return Ok(settings);
                }
                Err(error) => error,
            };
            if let Some(settings) = self.last_settings.borrow().clone() {
                self.record_run_note(format!(
                    "config.toml cannot be read, so the run keeps its earlier settings: {}",
                    error.one_line()
                ));
                return Ok(settings);
            }
            if self.is_operation || self.kill_reason().is_some() {
                return Err(error);
            }
            if !is_waiting {
                is_waiting = true;
                let wait =
                    WaitReason { description: BlockReason::Config(error.one_line()).to_string(), needs_user: true };
                self.update(|run| run.set_wait(Some(wait)))?;
            }
            std::thread::sleep(CONFIG_POLL_INTERVAL);
        }
    }

    /// Returns the definitions of the toolchains, as they were when the job first needed them.
    pub fn toolchains(&self) -> Result<&[Toolchain]> {
        if let Some(loaded) = self.toolchains.get() {
            return Ok(loaded);
        }
        let loaded = toolchains::load_all(&DefinitionLibrary::open(&self.paths, &self.task.project))?;
        Ok(self.toolchains.get_or_init(|| loaded))
    }

    /// Returns the values of the task's secret variables. A scheduler that was restarted after it admitted the run has
    /// lost them, so this waits until a command supplies them again.
    pub fn secrets(&self) -> Result<&Secrets> {
        let names =
            if self.is_operation { &self.task.scheduling.sandbox_variables } else { &self.task.scheduling.variables };
        loop {
            if let Some(secrets) = self.secrets.get() {
                return Ok(secrets);
            }
            let fetched = if names.is_empty() { Some(Secrets::new()) } else { keys::fetch(&self.paths, self.task.key) };
            let wait = fetched.is_none().then(|| WaitReason {
                description: BlockReason::Variable(names.join(" and ")).to_string(),
                needs_user: true,
            });
            if !names.is_empty() && self.run()?.recorded_wait() != wait.as_ref() {
                self.update(|run| run.set_wait(wait))?;
            }
            match (fetched, self.kill_reason()) {
                (Some(secrets), _) => {
                    for secret in secrets.values() {
                        secrets::add_to_masker(&secret.0);
                    }
                    // The cell is empty, as the top of the loop has just checked.
                    let _ = self.secrets.set(secrets);
                }
                (None, Some(reason)) => return Err(Error::refused(reason)),
                (None, None) => drop(self.next_message(None)),
            }
        }
    }

    /// Returns the secrets that the role's `env` passes into the sandbox.
    pub fn role_env_secrets(&self) -> Result<BTreeMap<String, String>> {
        let mut passed = BTreeMap::new();
        for name in &self.task.scheduling.sandbox_variables {
            if let Some(secret) = self.secrets()?.get(name) {
                passed.insert(name.clone(), secret.0.clone());
            }
        }
        Ok(passed)
    }
}
