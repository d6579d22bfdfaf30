//! Merges one file as git does: with the driver that the user's attributes and config choose, or with git's own.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::GitRepository;
use crate::domain::change::markers::{BASE_LABEL, MINE_LABEL, THEIRS_LABEL};
use crate::domain::path::RelPath;
use crate::os::command;
use crate::workspace::project::Project;

const DRIVER_TIMEOUT: Duration = Duration::from_secs(300);

/// The exit status with which git rejects an option that it does not know.
const USAGE_STATUS: i32 = 129;

/// The contents of one file, in the order base, mine, theirs.
pub type MergeInputs = [Vec<u8>; 3];

/// How the user's attributes say that a file is merged.
#[derive(Clone)]
pub enum MergeDriver {
    Text,
    /// Conflicting lines are kept from both sides.
    Union,
    /// Any edit on both sides is a conflict.
    Binary,
    Custom(Box<CustomDriver>),
}

/// A `[merge "NAME"]` section of the user's git config, as it applies to one file.
#[derive(Clone)]
pub struct CustomDriver {
    pub name: String,
    command: String,
    repository: GitRepository,
    /// The file's path from the root of its repository.
    path: String,
}

/// What `git merge-file` is to do with conflicting lines.
#[derive(Clone, Copy)]
pub enum OnConflict {
    KeepBoth,
    Mark { marker_size: usize, shows_base: bool },
}

/// The output of a merge of lines.
pub struct MergedLines {
    pub content: Vec<u8>,
    pub has_conflicts: bool,
}

impl GitRepository {
    /// Returns the innermost repository around `path`, which is relative to the project's root.
    pub fn around(project: &Project, path: &RelPath) -> Option<Self> {
        let absolute = project.root.join(path.as_path());
        let found = absolute.ancestors().skip(1).find_map(|directory| Self::open(directory, &project.submitter));
        found.map(|repository| repository.with_cancel(&project.cancel))
    }

    /// Returns the value of a setting from all of the user's config files, or `None` if it is not set.
    pub fn setting(&self, key: &str) -> io::Result<Option<String>> {
        let mut git = self.command(None);
        git.args(["config", "-z", "--default", "", "--get", key]);
        let printed = self.output(git).map_err(io::Error::other)?;
        let value = String::from_utf8_lossy(&printed).trim_end_matches('\0').to_owned();
        Ok((!value.is_empty()).then_some(value))
    }

    /// Returns the value of one attribute of `path`, which is relative to the root of this repository.
    pub(super) fn attribute(&self, path: &Path, name: &str) -> io::Result<String> {
        let mut git = self.command(None);
        git.args(["check-attr", "-z", name, "--"]).arg(Path::new(".").join(path));
        // The output is the path, the attribute's name and its value, each followed by a NUL.
        let printed = self.output(git).map_err(io::Error::other)?;
        let value = printed.split(|byte| *byte == 0).nth(2).ok_or_else(|| io::Error::other("git gave no attribute"))?;
        Ok(String::from_utf8_lossy(value).into_owned())
    }
}

impl MergeDriver {
    /// Looks up the driver of `path` in the project's real tree, which a change that is being merged cannot affect.
    pub fn of(project: &Project, path: &RelPath) -> io::Result<Self> {
        let Some(repository) = GitRepository::around(project, path) else { return Ok(Self::Text) };
        let absolute = project.root.join(path.as_path());
        let in_repository = absolute.strip_prefix(&repository.work_tree).map_err(io::Error::other)?;
        let name = match &*repository.attribute(in_repository, "merge")? {
            "set" => return Ok(Self::Text),
            "unset" => return Ok(Self::Binary),
            "unspecified" => match repository.setting("merge.default")? {
                Some(name) => name,
                None => return Ok(Self::Text),
            },
            name => name.to_owned(),
        };
        Ok(match (repository.setting(&format!("merge.{name}.driver"))?, name.as_str()) {
            (Some(command), _) => {
                let path = in_repository.to_string_lossy().into_owned();
                Self::Custom(Box::new(CustomDriver { name, command, repository, path }))
            }
            (None, "union") => Self::Union,
            (None, "binary") => Self::Binary,
            (None, _) => Self::Text,
        })
    }
}

impl CustomDriver {
    /// Runs the driver on the host, in the root of its repository. Returns `None` if it reports a conflict.
    pub fn run(&self, inputs: &MergeInputs) -> io::Result<Option<Vec<u8>>> {
        let directory = write_inputs(inputs)?;
        let repository = &self.repository;
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(self.command_line(directory.path())).current_dir(&repository.work_tree);
        shell.env_clear().envs(&repository.variables).env("PATH", &repository.search_path).stdin(Stdio::null());
        let failure = |cause: &dyn std::fmt::Display| {
            io::Error::other(format!("your merge driver \"{}\" did not finish: {cause}", self.name))
        };
        let output =
            command::run(&mut shell, Some(DRIVER_TIMEOUT), &repository.cancel).map_err(|error| failure(&error))?;
        match output.status.code() {
            Some(0) => fs::read(directory.path().join("mine")).map(Some),
            // The shell uses the higher numbers for a program that it cannot start, or that was killed.
            Some(1..=125) => Ok(None),
            _ => Err(failure(&format_args!("{}; {}", output.status, output.stderr))),
        }
    }

    /// Replaces the placeholders that git defines. Each value is quoted, because an agent chooses the file's name.
    fn command_line(&self, directory: &Path) -> String {
        let file = |name: &str| directory.join(name).to_string_lossy().into_owned();
        let mut line = String::new();
        let mut characters = self.command.chars().peekable();
        while let Some(character) = characters.next() {
            let placeholder = characters.next_if(|next| character == '%' && "OABLPSXY%".contains(*next));
            let value = match placeholder {
                Some('O') => file("base"),
                Some('A') => file("mine"),
                Some('B') => file("theirs"),
                Some('L') => "7".into(),
                Some('P') => self.path.clone(),
                Some('S') => BASE_LABEL.into(),
                Some('X') => MINE_LABEL.into(),
                Some('Y') => THEIRS_LABEL.into(),
                _ => {
                    line.push(character);
                    continue;
                }
            };
            line += &shell_words::quote(&value);
        }
        line
    }
}

/// Merges the lines of a text with git's own algorithm. The error is of the kind `NotFound` if git is not installed.
pub fn merge_lines(project: &Project, inputs: &MergeInputs, on_conflict: OnConflict) -> io::Result<MergedLines> {
    let directory = write_inputs(inputs)?;
    let run = |options: &[&str]| {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", project.submitter.path()).env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_DIR", "none");
        git.current_dir(directory.path()).stdin(Stdio::null()).args(["merge-file", "--stdout"]).args(options);
        match on_conflict {
            OnConflict::KeepBoth => git.arg("--union"),
            OnConflict::Mark { marker_size, shows_base } => {
                git.arg(format!("--marker-size={marker_size}")).args(shows_base.then_some("--diff3"))
            }
        };
        git.args(["-L", MINE_LABEL, "-L", BASE_LABEL, "-L", THEIRS_LABEL, "mine", "base", "theirs"]);
        command::run(&mut git, None, &project.cancel)
    };
    // `git merge` uses this algorithm, and `git merge-file` offers it from version 2.44.
    let mut output = run(&["--diff-algorithm=histogram"])?;
    if output.status.code() == Some(USAGE_STATUS) {
        output = run(&[])?;
    }
    // The exit status is the number of conflicts.
    let Some(conflicts @ 0..=127) = output.status.code() else {
        return Err(io::Error::other(format!("git merge-file failed: {}", output.stderr)));
    };
    let mut content = Vec::new();
    output.stdout.read_to_end(&mut content)?;
    Ok(MergedLines { content, has_conflicts: conflicts > 0 })
}

fn write_inputs(inputs: &MergeInputs) -> io::Result<tempfile::TempDir> {
    let directory = tempfile::Builder::new().prefix("checkrein-merge-").tempdir()?;
    for (name, content) in ["base", "mine", "theirs"].into_iter().zip(inputs) {
        fs::write(directory.path().join(name), content)?;
    }
    Ok(directory)
}
