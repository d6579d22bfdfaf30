//! Shows an agent the instruction files in the directories above the project, and nothing else of those directories.

use std::fs;
use std::io;

use super::SandboxView;
use crate::sandbox::plan::{Mount, MountTable};
use crate::workspace::home::instructions::ParentInstructions;

/// Mounts a copy of each file read-only, so that the sandbox gets exactly the text that was checked for credentials.
pub fn add_mounts(mounts: &mut MountTable, view: &SandboxView<'_>) -> io::Result<()> {
    // Only an agent reads the files, so a sandbox for checks gets none.
    if view.agent_socket.is_none() {
        return Ok(());
    }
    let files = match view.users_machine {
        Some(machine) => machine.instructions.clone(),
        None => ParentInstructions::read(view.agent, view.submitter, view.project).files,
    };
    for (number, (path, content)) in files.into_iter().enumerate() {
        // The role may show the host's own file at this path already.
        if matches!(mounts.containing(&path), None | Some(Mount::Private(_) | Mount::Tmpfs)) {
            let copy = view.create_subdirectory("instructions")?.join(number.to_string());
            fs::write(&copy, content)?;
            mounts.add(path, Mount::ReadOnly(copy));
        }
    }
    Ok(())
}
