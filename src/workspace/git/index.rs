//! Parses git's index, in the format that gitformat-index(5) describes.
//!
//! git itself is not used for this. An index that a sandbox wrote is untrusted, and git does not promise to read such a
//! file safely.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};

use super::history::SUBMODULE_MODE;
use crate::domain::path::RelPath;
use crate::workspace::tree::{FileMetadata, FileTime};

pub const SHA1_BYTES: usize = 20;
pub const SHA256_BYTES: usize = 32;

const MAX_PATH_BYTES: usize = 4096;
const EXTENDED_FLAG: u16 = 0x4000;
const SKIP_WORKTREE_FLAG: u16 = 0x4000;
const DIRECTORY_MODE: u32 = 0o040_000;

/// The ten numbers with which each entry begins take this many bytes.
const STAT_BYTES: usize = 40;

pub type GitIndex = BTreeMap<RelPath, IndexEntry>;

/// The parts of an index entry that checkrein uses.
#[derive(Debug, Clone, Default)]
pub struct IndexEntry {
    /// The object id, in hex.
    pub id: String,
    /// Whether the skip-worktree flag is set, which means that git does not expect the file in the working tree.
    pub is_skipped: bool,
    /// Whether the entry stands for a whole directory that a sparse index leaves out. If so, `id` names a tree.
    pub is_directory: bool,
    /// Whether the entry is a submodule. If so, `id` names its commit.
    pub is_submodule: bool,
    size: u32,
    pub modified: FileTime,
}

impl IndexEntry {
    /// Returns the entry for a file in a directory that a sparse index leaves out.
    pub fn skipped(id: String) -> Self {
        Self { id, is_skipped: true, ..Self::default() }
    }

    /// Returns whether the file with `metadata` is unchanged since git last compared it with this entry.
    pub fn matches_metadata(&self, metadata: &FileMetadata) -> bool {
        // git keeps only the low 32 bits of a size.
        self.size == metadata.size as u32 && self.modified == metadata.modified
    }

    /// Returns whether the file has the same size as this entry, and a time that differs only in the fraction of a
    /// second. git on the host notices such an edit by the inode and the ctime, but git in a sandbox would miss it,
    /// because a copy does not keep those. Some tools record no fractions, and then this returns false.
    pub fn misses_edit(&self, metadata: &FileMetadata) -> bool {
        let (seconds, nanoseconds) = self.modified;
        self.size == metadata.size as u32
            && seconds == metadata.modified.0
            && nanoseconds != 0
            && nanoseconds != metadata.modified.1
    }
}

/// Returns the length in bytes of an object id, given the text of the `.git/config` that a sandbox gets.
pub fn id_bytes(config: &str) -> usize {
    if config.contains("objectformat = \"sha256\"") { SHA256_BYTES } else { SHA1_BYTES }
}

/// Reads only the entries that are `wanted`, so that memory use does not grow with the file. `wanted` sees an entry
/// before its id has been filled in.
pub fn read(file: impl Read, id_bytes: usize, wanted: impl Fn(&RelPath, &IndexEntry) -> bool) -> io::Result<GitIndex> {
    let mut file = BufReader::new(file);
    let signature: [u8; 4] = read_array(&mut file)?;
    let version = u32::from_be_bytes(read_array(&mut file)?);
    if signature != *b"DIRC" || !(2..=4).contains(&version) {
        return Err(invalid("its format is not known"));
    }
    let mut index = GitIndex::new();
    let mut name = Vec::new();
    for _ in 0..u32::from_be_bytes(read_array(&mut file)?) {
        let mut stat = [0; STAT_BYTES / 4];
        for number in &mut stat {
            *number = u32::from_be_bytes(read_array(&mut file)?);
        }
        let [_, _, seconds, nanoseconds, _, _, mode, _, _, size] = stat;
        let mut id = vec![0; id_bytes];
        file.read_exact(&mut id)?;
        let is_extended = u16::from_be_bytes(read_array(&mut file)?) & EXTENDED_FLAG != 0;
        let is_skipped = is_extended && u16::from_be_bytes(read_array(&mut file)?) & SKIP_WORKTREE_FLAG != 0;

        // Version 4 stores a name as the number of bytes to remove from the previous name, and the bytes to append.
        let cut = if version == 4 { read_varint(&mut file)? } else { name.len() };
        name.truncate(name.len().checked_sub(cut).ok_or_else(|| invalid("a name is damaged"))?);
        (&mut file).take(MAX_PATH_BYTES as u64).read_until(0, &mut name)?;
        if name.pop() != Some(0) || name.len() > MAX_PATH_BYTES {
            return Err(invalid("a name is too long"));
        }
        if name.is_empty() {
            return Err(invalid("it is split over two files"));
        }
        if version < 4 {
            // Before version 4, each entry is padded to a multiple of eight bytes.
            let length = STAT_BYTES + id_bytes + if is_extended { 4 } else { 2 } + name.len() + 1;
            file.read_exact(&mut [0; 8][..length.next_multiple_of(8) - length])?;
        }

        let path = RelPath::new(name.strip_suffix(b"/").unwrap_or(&name));
        let modified = (seconds.into(), nanoseconds);
        let entry = IndexEntry {
            id: String::new(),
            is_skipped,
            is_directory: mode == DIRECTORY_MODE,
            is_submodule: mode == SUBMODULE_MODE,
            size,
            modified,
        };
        if wanted(&path, &entry) {
            index.insert(path, IndexEntry { id: id.iter().map(|byte| format!("{byte:02x}")).collect(), ..entry });
        }
    }
    Ok(index)
}

fn read_varint(file: &mut impl Read) -> io::Result<usize> {
    let mut number = 0;
    loop {
        let [byte] = read_array(file)?;
        number += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Ok(number);
        }
        number = (number + 1) << 7;
        if number > MAX_PATH_BYTES {
            return Err(invalid("a name is damaged"));
        }
    }
}

fn read_array<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("git's index cannot be read: {reason}"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn every_version_that_git_writes_is_read_and_no_damage_panics() {
        for (format, id_bytes, version) in [("sha1", 20, 3), ("sha1", 20, 4), ("sha256", 32, 3), ("sha256", 32, 4)] {
            let directory = tempfile::tempdir().unwrap();
            let script = format!(
                "git init -q --object-format={format}; long=$(printf 'long%.0s' $(seq 50)); mkdir $long
                 echo a > $long/a; echo b > $long/bb; echo c > z; git add -A
                 git update-index --skip-worktree z; git update-index --index-version {version}; git ls-files -t -s"
            );
            let mut shell = Command::new("sh");
            shell
                .args(["-ec", &script])
                .env_clear()
                .env("PATH", "/usr/local/bin:/usr/bin:/bin")
                .current_dir(&directory);
            let expected = String::from_utf8(shell.output().unwrap().stdout).unwrap();
            let file = std::fs::read(directory.path().join(".git/index")).unwrap();

            let index = read(&file[..], id_bytes, |_, _| true).unwrap();
            let line = |(path, entry): (&RelPath, &IndexEntry)| {
                format!("{} 100644 {} 0\t{path}\n", if entry.is_skipped { 'S' } else { 'H' }, entry.id)
            };
            assert_eq!((index.len(), index.iter().map(line).collect::<String>()), (3, expected));

            assert!(read(&file[..100], id_bytes, |_, _| true).is_err());
            for offset in 0..file.len() {
                let mut damaged = file.clone();
                damaged[offset] ^= 0xff;
                assert!(read(&damaged[..], id_bytes, |_, _| true).map_or(0, |index| index.len()) <= 252);
            }
        }
    }
}
