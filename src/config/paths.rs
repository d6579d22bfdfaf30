//! Where configuration and state live.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::domain::change::Digest;
use crate::domain::run::RunId;
use crate::error::{Error, ErrorContext, Result};

#[derive(Debug, Clone)]
pub struct Paths {
    pub config: PathBuf,
    pub state: PathBuf,
}

impl Paths {
    pub fn from_environment() -> Result<Self> {
        Self::named_by_environment().and_then(|paths| Self::create(&paths.config, &paths.state))
    }

    /// Makes no directory.
    pub fn named_by_environment() -> Result<Self> {
        if let Some(home) = std::env::var_os("CHECKREIN_HOME").filter(|home| !home.is_empty()).map(PathBuf::from) {
            return Ok(Self { config: home.join("config"), state: home.join("state") });
        }
        let no_home = || Error::host("cannot find your home directory").hint("set HOME or CHECKREIN_HOME");
        let xdg = etcetera::base_strategy::Xdg::new().map_err(|_| no_home())?;
        Ok(Self {
            config: xdg.config_dir().join("checkrein"),
            state: xdg.state_dir().ok_or_else(no_home)?.join("checkrein"),
        })
    }

    pub fn under(home: &Path) -> Result<Self> {
        Self::create(&home.join("config"), &home.join("state"))
    }

    fn create(config: &Path, state: &Path) -> Result<Self> {
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(state)?;
            if fs::metadata(state)?.permissions().mode() & 0o077 != 0 {
                fs::set_permissions(state, Permissions::from_mode(0o700))?;
            }
            let config = fs::canonicalize(config).or_else(|_| std::path::absolute(config))?;
            std::io::Result::Ok(Self { config, state: fs::canonicalize(state)? })
        };
        let paths = make()
            .cannot(format_args!("make the state directory {}", state.display()))
            .map_err(|error| error.hint("set CHECKREIN_HOME to a directory that you can write"))?;
        match paths.state.to_str().and(paths.config.to_str()) {
            Some(_) => Ok(paths),
            None => Err(Error::usage(format!("the path {} is not UTF-8", state.display()))
                .hint("set CHECKREIN_HOME to one that is")),
        }
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn database(&self) -> PathBuf {
        self.state.join("checkrein.db")
    }

    pub fn blobs(&self) -> PathBuf {
        self.state.join("blobs")
    }

    pub fn bases(&self) -> PathBuf {
        self.state.join("bases")
    }

    /// Where the background processes say what they could not record.
    pub fn log(&self) -> PathBuf {
        self.state.join("checkrein.log")
    }

    /// Says in what circumstances a sandbox has been tried, and has worked.
    pub fn probed(&self) -> PathBuf {
        self.state.join("probed")
    }

    pub fn recording(&self, run: RunId) -> PathBuf {
        self.state.join("recordings").join(run.to_string())
    }

    /// Holds the throwaway files of every sandbox.
    pub fn workspaces(&self) -> PathBuf {
        self.state.join("workspaces")
    }

    /// Holds the workspace of a finished run, until it has been removed.
    pub fn trash(&self) -> PathBuf {
        self.state.join("trash")
    }

    pub fn workspace(&self, run: RunId) -> PathBuf {
        self.workspaces().join(run.to_string())
    }

    /// Holds the files that a run wrote, if they could not be stored as its change.
    pub fn kept_files(&self, run: RunId) -> PathBuf {
        self.state.join("kept").join(run.to_string())
    }

    /// The directory that the agent of a live run writes to.
    pub fn agent_workspace(&self, run: RunId) -> PathBuf {
        self.workspace(run).join("agent")
    }

    pub fn checks_workspace(&self, run: RunId) -> PathBuf {
        self.workspace(run).join("checks")
    }

    /// Holds a project's apply lock and journal.
    pub fn applies(&self, project: &Path) -> PathBuf {
        self.state.join("applies").join(Digest::of(project.as_os_str().as_encoded_bytes()).short())
    }
}
