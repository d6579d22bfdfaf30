//! Removes a directory that a sandbox filled, whatever the modes inside it and however deep it goes.

use std::io;
use std::path::Path;

use super::tree::{EntryKind, FileTree};
use crate::domain::path::RelPath;

/// The depth to which one pass descends. Even with names of 255 bytes, a path this deep fits the kernel's limit.
const MAX_DEPTH: usize = 14;

/// Removes `path` and everything in it. It is not an error if `path` does not exist.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    remove_tree_while(path, &mut || true)
}

/// Does the same as [`remove_tree`], but fails as soon as `may_go_on` returns false. That is called for each entry.
pub fn remove_tree_while(path: &Path, may_go_on: &mut dyn FnMut() -> bool) -> io::Result<()> {
    let tree = match FileTree::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    while remove_contents(&tree, &RelPath::root(), 0, may_go_on)? {}
    std::fs::remove_dir(path)
}

/// Removes the contents of `directory`. A subdirectory that is too deep is moved up to the root instead. Returns
/// whether any was moved, in which case another pass is needed.
fn remove_contents(
    tree: &FileTree,
    directory: &RelPath,
    depth: usize,
    may_go_on: &mut dyn FnMut() -> bool,
) -> io::Result<bool> {
    let mut moved = false;
    for (path, metadata) in tree.entries(directory)? {
        if !may_go_on() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if metadata.kind != EntryKind::Directory {
            tree.remove_file(&path)?;
            continue;
        }
        if metadata.mode & 0o700 != 0o700 {
            tree.set_mode(&path, 0o700)?;
        }
        if depth < MAX_DEPTH {
            moved |= remove_contents(tree, &path, depth + 1, may_go_on)?;
            tree.remove_empty_directory(&path)?;
        } else {
            tree.rename(&path, &RelPath::new(format!(".deep-{}", metadata.inode)))?;
            moved = true;
        }
    }
    Ok(moved)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn deep_and_unreadable_directories_are_removed_but_a_symlinks_target_is_not() {
        let directory = tempfile::tempdir().unwrap();
        let doomed = directory.path().join("doomed");
        let kept = directory.path().join("kept");
        fs::create_dir_all(doomed.join("d/".repeat(200))).unwrap();
        fs::create_dir(&kept).unwrap();
        fs::write(kept.join("canary"), "alive").unwrap();
        std::os::unix::fs::symlink(&kept, doomed.join("link")).unwrap();
        FileTree::open(&doomed).unwrap().set_mode(&RelPath::new("d/d"), 0).unwrap();

        remove_tree(&doomed).unwrap();

        assert!(!doomed.exists());
        assert_eq!(fs::read_to_string(kept.join("canary")).unwrap(), "alive");
    }
}
