//! Shows an agent in direct mode its shared login, or the files with its cloud credentials.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;

use super::{SandboxView, is_kernel_path, resolve_and_mirror_symlinks};
use crate::domain::agent::direct::{DirectAccess, LOGIN_DIRECTORY};
use crate::sandbox::plan::{Mount, MountTable};
use crate::workspace::home;

pub fn direct_access<'a>(view: &SandboxView<'a>) -> Option<&'a DirectAccess> {
    view.agent.direct().filter(|_| view.has_agents_credentials)
}

pub fn add_mounts(mounts: &mut MountTable, view: &SandboxView<'_>) -> io::Result<()> {
    let Some(access) = direct_access(view) else { return Ok(()) };
    if let Some(login) = &access.login {
        let directory = view.paths.login(&login.agent);
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        mounts.add(LOGIN_DIRECTORY, Mount::Private(directory));
        if let Some(link) = login.link.as_ref().and_then(|link| link.strip_prefix("~/")) {
            let link = view.sandbox_dir.join(home::DIRECTORY).join(link);
            fs::create_dir_all(link.parent().unwrap_or(&link))?;
            symlink(Path::new(LOGIN_DIRECTORY).join(&login.file), link)?;
        }
    }
    for file in &access.files {
        if let Some(real) = resolve_and_mirror_symlinks(mounts, file)
            && !is_kernel_path(&real)
            && !view.is_own_directory(&real)
            && !mounts.exposes_host_path(&real)
        {
            mounts.add(real, Mount::ReadOnlyOverlay);
        }
    }
    Ok(())
}
