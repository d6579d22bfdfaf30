//! The messages that wait for an agent: what the user has said, and which files a sync has changed. The gateway adds
//! them to the next model call, and an agent can also take them with `checkrein agent messages`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::lock;
use crate::domain::change::{Change, FileStatus};
use crate::domain::path::RelPath;
use crate::domain::text;
use crate::error::{Error, Result};

const MAX_WAITING_MESSAGES: usize = 100;
const MAX_LISTED_FILES: usize = 100;

/// A shared handle to one run's waiting messages.
#[derive(Clone, Default)]
pub struct AgentMessages(Arc<Mutex<WaitingMessages>>);

#[derive(Default)]
struct WaitingMessages {
    from_checkrein: Vec<String>,
    from_user: Vec<String>,
    /// The files of all syncs since the agent was last told.
    synced_files: BTreeMap<RelPath, FileStatus>,
}

impl AgentMessages {
    pub fn add_from_user(&self, text: &str) -> Result<()> {
        let mut waiting = lock(&self.0);
        if waiting.from_user.len() >= MAX_WAITING_MESSAGES {
            return Err(Error::refused(format!("{MAX_WAITING_MESSAGES} messages already wait for the agent")));
        }
        waiting.from_user.push(text.into());
        Ok(())
    }

    pub fn add_from_checkrein(&self, text: String) {
        lock(&self.0).from_checkrein.push(text);
    }

    pub fn add_synced_files(&self, change: &Change) {
        lock(&self.0).synced_files.extend(change.files.iter().map(|file| (file.path.clone(), file.status())));
    }

    /// Returns what the user has said and the agent has not got yet.
    pub fn unread_from_user(&self) -> Vec<String> {
        lock(&self.0).from_user.clone()
    }

    /// Returns the messages, which then no longer wait.
    pub fn take(&self) -> Vec<String> {
        let WaitingMessages { from_checkrein, from_user, synced_files } = std::mem::take(&mut *lock(&self.0));
        let from_user = from_user.iter().map(|text| format!("checkrein: a message from the developer:\n{text}"));
        from_checkrein.into_iter().chain(describe_sync(&synced_files)).chain(from_user).collect()
    }
}

fn describe_sync(files: &BTreeMap<RelPath, FileStatus>) -> Option<String> {
    if files.is_empty() {
        return None;
    }
    let mut message = "checkrein: the developer's own changes to these files have been merged into your working tree. \
        They are not your work, so do not revert them. Read a file again before you edit it."
        .to_owned();
    for (path, status) in files.iter().take(MAX_LISTED_FILES) {
        message += &format!("\n- {} ({status})", text::escape_invisible(&path.to_string()));
    }
    if files.len() > MAX_LISTED_FILES {
        message += &format!("\n- and {} more", files.len() - MAX_LISTED_FILES);
    }
    Some(message)
}
