//! Copies some of a repository's objects, and the Git LFS files that they point to, into a directory that a sandbox can
//! mount in place of the real object stores.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use super::{ALTERNATES, GitRepository, ObjectStore, objects};
use crate::os::process::memory_file;

/// The file in a subset's directory that lists the ids of the Git LFS files that its objects point to.
const LFS_IDS: &str = "lfs-ids";

/// Git LFS takes no larger blob for a pointer.
const MAX_POINTER_BYTES: u64 = 1024;

impl GitRepository {
    /// Packs the objects in `list` into the empty `directory`. Nothing is written to the real repository.
    pub fn write_subset(&self, list: File, directory: &Path) -> io::Result<()> {
        let real = self.common_dir.join("objects");
        let subset = directory.join("objects");
        let packs = subset.join("pack");
        fs::create_dir_all(&packs)?;
        fs::create_dir(subset.join("info"))?;

        // git writes its temporary files to its own object directory, so it is given the new one, which borrows from
        // the real one until the pack is complete.
        fs::write(subset.join(ALTERNATES), objects::quote(real.as_os_str().as_bytes()))?;
        let mut git = self.command_in(&subset);
        git.args(["pack-objects", "--quiet", "--delta-base-offset", "--non-empty"]).arg(packs.join("pack")).stdin(list);
        let names = self.output(git).map_err(io::Error::other)?;
        fs::remove_file(subset.join(ALTERNATES))?;

        // This marker tells git that the pack may refer to objects that a partial clone has not fetched.
        if !objects::promisor_packs(&real)?.is_empty() {
            for name in String::from_utf8_lossy(&names).lines() {
                fs::write(packs.join(format!("pack-{name}.promisor")), "")?;
            }
        }
        Ok(())
    }

    /// Gives the subset in `directory` each file that its objects point to and that one of `lfs_stores` has. A file
    /// that the subset already has is skipped, so this can be repeated after the user has fetched more.
    pub fn add_lfs_files(&self, lfs_stores: &[ObjectStore], directory: &Path) -> io::Result<()> {
        let stores: Vec<_> = lfs_stores.iter().filter(|store| store.host.is_dir()).collect();
        if stores.is_empty() {
            return Ok(());
        }
        let draft = directory.join("draft");
        if !directory.join(LFS_IDS).try_exists()? {
            fs::write(&draft, self.lfs_ids(&directory.join("objects"))?)?;
            fs::rename(&draft, directory.join(LFS_IDS))?;
        }
        for id in fs::read_to_string(directory.join(LFS_IDS))?.lines() {
            self.cancel.check()?;
            let (Some(first), Some(second)) = (id.get(..2), id.get(2..4)) else { continue };
            let name = Path::new(first).join(second).join(id);
            let Some(source) = stores.iter().map(|store| store.host.join(&name)).find(|path| path.is_file()) else {
                continue;
            };
            let parent = directory.join("lfs/objects").join(first).join(second);
            let target = parent.join(id);
            fs::create_dir_all(parent)?;
            // A hard link is not possible between two file systems.
            if !target.try_exists()? && fs::hard_link(&source, &target).is_err() {
                io::copy(&mut self.cancel.reader(File::open(source)?), &mut File::create(&draft)?)?;
                fs::rename(&draft, target)?;
            }
        }
        Ok(())
    }

    /// Returns the id in each Git LFS pointer in the object directory `subset`, one on each line.
    fn lfs_ids(&self, subset: &Path) -> io::Result<String> {
        let mut git = self.command_in(subset);
        git.args(["cat-file", "--batch-all-objects", "--batch-check=%(objecttype) %(objectsize) %(objectname)"]);
        let mut small_blobs = String::new();
        for line in BufReader::new(self.output_file(git, None).map_err(io::Error::other)?).lines() {
            if let Some((size, id)) = line?.strip_prefix("blob ").and_then(|rest| rest.split_once(' '))
                && size.parse().is_ok_and(|size: u64| size <= MAX_POINTER_BYTES)
            {
                small_blobs += &format!("{id}\n");
            }
        }

        let mut git = self.command_in(subset);
        git.args(["cat-file", "--batch"]).stdin(memory_file(small_blobs.as_bytes())?);
        let mut ids = String::new();
        let mut follows_version = false;
        for line in BufReader::new(self.output_file(git, None).map_err(io::Error::other)?).split(b'\n') {
            let line = line?;
            if let Some(id) = line.trim_ascii_end().strip_prefix(b"oid sha256:")
                && follows_version
                && id.len() == 64
                && id.iter().all(u8::is_ascii_hexdigit)
            {
                ids += &format!("{}\n", String::from_utf8_lossy(id));
            }
            follows_version = line.starts_with(b"version http") || (follows_version && line.starts_with(b"ext-"));
        }
        Ok(ids)
    }

    /// Returns a git command that uses the object directory `objects` instead of the real one.
    fn command_in(&self, objects: &Path) -> Command {
        let mut git = self.command(None);
        git.env("GIT_OBJECT_DIRECTORY", objects).env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_NO_LAZY_FETCH", "1");
        git
    }
}
