//! Locates checkrein's config directory and state directory, and the files in them.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::domain::change::Digest;
use crate::domain::run::RunKey;
use crate::error::{Error, ErrorContext, Result};

/// The two directories that checkrein owns.
#[derive(Debug, Clone)]
pub struct Paths {
    /// The config directory, which holds the files that the user edits.
    pub config: PathBuf,
    /// The state directory, which holds the store, the evidence and the workspaces.
    pub state: PathBuf,
}

impl Paths {
    /// Finds both directories from the environment, and creates the state directory if it is missing.
    pub fn from_environment() -> Result<Self> {
        Self::named_by_environment().and_then(|paths| Self::create(&paths.config, &paths.state))
    }

    /// Finds both directories from `CHECKREIN_HOME` or the XDG variables, without creating anything.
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

    /// Uses `home` as if it were `CHECKREIN_HOME`, and creates the state directory if it is missing.
    pub fn under(home: &Path) -> Result<Self> {
        Self::create(&home.join("config"), &home.join("state"))
    }

    /// Creates the state directory so that only its owner can enter it, and makes both paths absolute.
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
        if paths.state.to_str().is_none() || paths.config.to_str().is_none() {
            return Err(Error::usage(format!("the path {} is not UTF-8", state.display()))
                .hint("set CHECKREIN_HOME to a path that is valid UTF-8"));
        }
        Ok(paths)
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn database(&self) -> PathBuf {
        self.state.join("checkrein.db")
    }

    /// Returns the directory of stored file contents and check output.
    pub fn blobs(&self) -> PathBuf {
        self.state.join("blobs")
    }

    /// Returns the directory of bases, which are the snapshots of projects that runs start from.
    pub fn bases(&self) -> PathBuf {
        self.state.join("bases")
    }

    /// Returns the directory that caches the results of checks on bases and other compared trees.
    pub fn test_cache(&self) -> PathBuf {
        self.state.join("test-cache")
    }

    /// Returns the directory that holds the login which the runs of `agent` share in direct mode.
    pub fn login(&self, agent: &str) -> PathBuf {
        self.state.join("logins").join(agent)
    }

    /// Returns the path of checkrein's own log file.
    pub fn log(&self) -> PathBuf {
        self.state.join("checkrein.log")
    }

    /// Returns the file that records the conditions under which a test sandbox last worked.
    pub fn probe_record(&self) -> PathBuf {
        self.state.join("probed")
    }

    /// Returns the file that holds the recording of a run's terminal.
    pub fn recording(&self, run: RunKey) -> PathBuf {
        self.state.join("recordings").join(run.to_string())
    }

    /// Returns the directory that holds the temporary files of every sandbox.
    pub fn workspaces(&self) -> PathBuf {
        self.state.join("workspaces")
    }

    /// Returns the directory that holds the workspaces of finished runs until they are deleted.
    pub fn trash(&self) -> PathBuf {
        self.state.join("trash")
    }

    /// Returns the directory that holds the temporary files of one run's sandboxes.
    pub fn workspace(&self, run: RunKey) -> PathBuf {
        self.workspaces().join(run.to_string())
    }

    /// Returns the directory that keeps the files that a run wrote, if they could not be stored as its change.
    pub fn kept_files(&self, run: RunKey) -> PathBuf {
        self.state.join("kept").join(run.to_string())
    }

    /// Returns the directory that the agent of a live run writes to.
    pub fn agent_workspace(&self, run: RunKey) -> PathBuf {
        self.workspace(run).join("agent")
    }

    /// Returns the directory that a run's checks write to.
    pub fn checks_workspace(&self, run: RunKey) -> PathBuf {
        self.workspace(run).join("checks")
    }

    /// Returns the directory that holds a project's apply lock and apply journal.
    pub fn applies(&self, project: &Path) -> PathBuf {
        self.state.join("applies").join(Digest::of(project.as_os_str().as_encoded_bytes()).short())
    }
}
