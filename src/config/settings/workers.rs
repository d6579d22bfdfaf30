//! Parses the `[workers]` tables of `config.toml`, which name the other machines that can run tasks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::queue::validate_count;
use crate::config::file::source::TomlSource;
use crate::config::file::spanned::Spanned;
use crate::config::file::values::{self, OneOrMany};
use crate::error::{Error, Result};

/// The name by which a task chooses this machine, whatever its project's default is.
pub const LOCAL: &str = "local";

const DEFAULT_SLOTS: usize = 4;
const DEFAULT_ABANDON_AFTER: Duration = Duration::from_secs(30 * 60);
const DEFAULT_DEADLINE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug, Clone)]
pub struct Worker {
    pub address: WorkerAddress,
    /// The directory for checkrein's files on the worker.
    pub dir: String,
    pub slots: usize,
    /// How long the worker keeps a run that it has frozen for lack of contact.
    pub abandon_after: Duration,
}

#[derive(Debug, Clone)]
pub enum WorkerAddress {
    /// The arguments of `ssh`, which include the destination.
    Ssh(Vec<String>),
    Kubernetes(Cluster),
}

#[derive(Debug, Clone)]
pub struct Cluster {
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub image: Option<String>,
    pub pod_template: Option<PathBuf>,
    /// The longest time for which a Job may exist.
    pub deadline: Duration,
}

/// Another machine that runs sandboxes. It has either `ssh` or `kubernetes`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WorkerTable {
    ssh: Option<Spanned<OneOrMany>>,
    kubernetes: Option<Spanned<ClusterTable>>,
    dir: Option<Spanned<String>>,
    slots: Option<Spanned<i64>>,
    abandon_after: Option<Spanned<String>>,
}

/// The cluster in which each run gets a Job.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct ClusterTable {
    context: Option<Spanned<String>>,
    namespace: Option<Spanned<String>>,
    image: Option<Spanned<String>>,
    pod_template: Option<Spanned<String>>,
    deadline: Option<Spanned<String>>,
}

impl WorkerTable {
    pub fn read(&self, name: &str, source: &TomlSource) -> Result<Worker> {
        if values::name("a worker's name", name)? == LOCAL {
            return Err(Error::usage("\"local\" stands for this machine").hint("give the worker another name"));
        }
        let (address, default_dir) = match (&self.ssh, &self.kubernetes) {
            (Some(ssh), None) => (WorkerAddress::Ssh(source.convert(ssh, ssh_arguments)?), "~/.cache/checkrein"),
            (None, Some(cluster)) => {
                (WorkerAddress::Kubernetes(source.convert(cluster, |it| it.read(source))?), "/checkrein")
            }
            _ => {
                return Err(
                    Error::usage("a worker has either `ssh` or `kubernetes`").hint("for example: ssh = \"devbox\"")
                );
            }
        };
        let dir = source.convert_optional(&self.dir, |dir| {
            let is_usable = dir.starts_with('/') || (dir.starts_with("~/") && self.ssh.is_some());
            if !is_usable || dir.trim_matches(['~', '/']).is_empty() {
                return Err(Error::usage(format!("\"{dir}\" cannot be the worker's directory"))
                    .hint(format!("give the full path of a directory of its own, such as \"{default_dir}\"")));
            }
            values::argument("dir", dir)
        })?;
        let abandon_after = source.convert_optional(&self.abandon_after, |text| values::duration(text))?;
        Ok(Worker {
            address,
            dir: dir.unwrap_or_else(|| default_dir.into()),
            slots: source
                .convert_optional(&self.slots, |count| validate_count(*count, 1, "slots"))?
                .unwrap_or(DEFAULT_SLOTS),
            abandon_after: abandon_after.unwrap_or(DEFAULT_ABANDON_AFTER),
        })
    }
}

fn ssh_arguments(given: &OneOrMany) -> Result<Vec<String>> {
    let is_usable = match given {
        OneOrMany::One(destination) => !destination.starts_with('-') && !destination.contains(char::is_whitespace),
        OneOrMany::Many(arguments) => arguments.iter().any(|argument| !argument.starts_with('-')),
    };
    if !is_usable {
        return Err(Error::usage("this is not a destination for ssh")
            .hint("write \"me@devbox\", or a list of arguments such as [\"-p\", \"2222\", \"me@devbox\"]"));
    }
    given.as_slice().iter().map(|argument| values::non_blank("an argument of ssh", argument)).collect()
}

impl ClusterTable {
    fn read(&self, source: &TomlSource) -> Result<Cluster> {
        let text =
            |key: &Option<Spanned<String>>| source.convert_optional(key, |text| values::non_blank("the value", text));
        if self.image.is_none() && self.pod_template.is_none() {
            return Err(Error::usage("the pods need an image").hint("set `image`, or a `pod_template` that names one"));
        }
        let beside_config = |path: String| match (path.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => Path::new(source.name()).with_file_name(path),
        };
        Ok(Cluster {
            context: text(&self.context)?,
            namespace: text(&self.namespace)?,
            image: text(&self.image)?,
            pod_template: text(&self.pod_template)?.map(beside_config),
            deadline: source
                .convert_optional(&self.deadline, |text| values::nonzero_duration(text))?
                .unwrap_or(DEFAULT_DEADLINE),
        })
    }
}
