//! Ensures that only one host uses a state directory that is on a network file system.
//!
//! SQLite's write-ahead log is coordinated through shared memory, which two hosts do not share, so a second host would
//! corrupt the store. The directory therefore records which host uses it.

use std::fs::{self, File};
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::filesystem;
use super::paths::Paths;
use crate::error::{Error, ErrorContext, Result};

/// The identity of a host, as the `host` file in the state directory records it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct HostIdentity {
    name: String,
    machine_id: String,
    /// Whether the host reaches the directory over the network. This is `false` on the server that exports the
    /// directory.
    is_remote: bool,
}

/// Records this host as the directory's user, or refuses a directory that another host may be using.
pub fn register_this_host(paths: &Paths) -> Result<()> {
    let path = paths.state.join("host");
    let current = HostIdentity::current(paths).cannot("identify this host")?;
    let recorded = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(read.cannot(format_args!("read {}", path.display()))?),
    };
    let owner = match recorded.as_deref().map(serde_json::from_slice::<HostIdentity>) {
        Some(Ok(recorded)) if recorded == current => return Ok(()),
        Some(Ok(recorded)) if current.must_yield_to(&recorded) => Some(recorded.name),
        Some(Err(_)) if current.is_remote => Some("an unknown host".to_owned()),
        _ => None,
    };
    if let Some(owner) = owner {
        return Err(Error::host(format!(
            "the state directory {} is on a network file system and belongs to {owner}; two hosts would corrupt its store",
            paths.state.display()
        ))
        .hint("set CHECKREIN_HOME or XDG_STATE_HOME to a directory on this host's own disk")
        .hint(format!("if checkrein no longer runs on {owner}, remove {} to take the directory over", path.display())));
    }
    let write = || {
        let mut temporary = tempfile::NamedTempFile::new_in(&paths.state)?;
        temporary.write_all(&serde_json::to_vec(&current)?)?;
        let placed = if recorded.is_some() { temporary.persist(&path) } else { temporary.persist_noclobber(&path) };
        placed.map(drop).map_err(|failed| failed.error)
    };
    match write() {
        // Another process wrote the record first. That process may be on another host, so check again.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => register_this_host(paths),
        // On a local disk the record is only a precaution, and commands must go on working when that disk is full.
        Err(_) if !current.is_remote => Ok(()),
        written => written.cannot(format_args!("write {}", path.display())),
    }
}

impl HostIdentity {
    fn current(paths: &Paths) -> io::Result<Self> {
        Ok(Self {
            name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            // Containers often have no machine id, and then the name alone tells hosts apart.
            machine_id: fs::read_to_string("/etc/machine-id").unwrap_or_default().trim().to_owned(),
            is_remote: filesystem::may_be_shared(File::open(&paths.state)?)?,
        })
    }

    /// Returns whether this host must leave the directory to the `recorded` host.
    ///
    /// If both hosts see the directory as local, it is not shared: it was restored from a backup, or the machine was
    /// renamed. Machines that were made from one image may share a machine id, so the name has to match as well.
    fn must_yield_to(&self, recorded: &Self) -> bool {
        let is_same_machine = self.name == recorded.name && self.machine_id == recorded.machine_id;
        !is_same_machine && (self.is_remote || recorded.is_remote)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_machine_that_shares_the_directory_is_refused() {
        let host =
            |name: &str, id: &str, is_remote| HostIdentity { name: name.into(), machine_id: id.into(), is_remote };
        for (current, recorded, is_refused) in [
            (host("one", "1", true), host("one", "1", true), false),
            (host("two", "2", true), host("one", "1", true), true),
            (host("two", "1", true), host("one", "1", true), true),
            (host("one", "2", true), host("one", "1", true), true),
            (host("client", "2", true), host("server", "1", false), true),
            (host("server", "1", false), host("client", "2", true), true),
            (host("renamed", "1", false), host("one", "1", false), false),
        ] {
            assert_eq!(current.must_yield_to(&recorded), is_refused, "{current:?} after {recorded:?}");
        }
    }
}
