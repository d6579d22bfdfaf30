//! Opens one conflict in the merge tool of the user's git config. `git mergetool` knows how to start each tool, and is
//! run in a temporary repository that holds only that conflict.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};

use super::GitRepository;
use super::merging::MergeInputs;
use super::settings;
use crate::os::process::memory_file;

/// The variables that would point git back at another repository.
const REPOSITORY_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"];

/// The user's settings for `git mergetool`.
pub struct MergeTool {
    pub name: String,
    settings: Vec<(String, String)>,
}

impl MergeTool {
    /// Returns the tool that `merge.tool` names, if it is set.
    pub fn of(repository: &GitRepository) -> io::Result<Option<Self>> {
        let Some(name) = repository.setting("merge.tool")? else { return Ok(None) };
        let mut git = repository.command(None);
        git.args(["config", "-z", "--list"]);
        let listed = String::from_utf8_lossy(&repository.output(git).map_err(io::Error::other)?).into_owned();
        let entries = listed.split('\0').map(settings::split_entry).filter(|(key, _)| key.starts_with("mergetool."));
        Ok(Some(Self { name, settings: entries.map(|(key, value)| (key.into(), value.into())).collect() }))
    }

    /// Lets the user resolve the conflict in `directory/name`, which has the text with markers. This needs the terminal.
    pub fn run(&self, directory: &Path, name: &OsStr, inputs: &MergeInputs) -> io::Result<ExitStatus> {
        let git = || {
            let mut git = Command::new("git");
            git.current_dir(directory).args(["-c", "core.hooksPath=/dev/null"]);
            for variable in REPOSITORY_VARIABLES {
                git.env_remove(variable);
            }
            git
        };
        let run_with_input = |arguments: &[&str], input: &[u8]| {
            let output = git().args(arguments).stdin(memory_file(input)?).output()?;
            if !output.status.success() {
                return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
            }
            Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
        };
        run_with_input(&["init", "--quiet", "--template="], b"")?;
        // The file may be a `.gitattributes`, which must not choose a filter or convert anything here.
        std::fs::create_dir_all(directory.join(".git/info"))?;
        std::fs::write(directory.join(".git/info/attributes"), "* -text -filter -ident !working-tree-encoding\n")?;
        let mut entries = Vec::new();
        for (content, stage) in inputs.iter().zip(1..) {
            let id = run_with_input(&["hash-object", "-w", "--no-filters", "--stdin"], content)?;
            entries.extend([format!("100644 {id} {stage}\t").as_bytes(), name.as_encoded_bytes(), b"\0"].concat());
        }
        run_with_input(&["update-index", "-z", "--index-info"], &entries)?;
        let mut mergetool = git();
        for (key, value) in &self.settings {
            mergetool.arg("-c").arg(format!("{key}={value}"));
        }
        mergetool.args(["mergetool", "--no-prompt", &format!("--tool={}", self.name)]).status()
    }
}
