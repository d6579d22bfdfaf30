//! Pairs the files that one side has deleted with those that it has added, by git's rules: first files with the same
//! content, then similar files with the same name, and then the most similar files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};

use super::listing::fingerprint;
use crate::domain::change::{Digest, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::os::cancel::CancelToken;
use crate::workspace::blobs::BlobStore;

/// The share of their bytes that two files must have in common.
const MIN_SIMILARITY: f64 = 0.5;
/// The share above which two files with the same name are paired without looking at any others.
const MIN_SIMILARITY_WITH_SAME_NAME: f64 = 0.75;
/// Beyond these limits, only files with the same content are paired.
const MAX_COMPARED_PAIRS: usize = 1_000_000;
const MAX_COMPARED_BYTES: u64 = 16 << 20;
const MAX_CHUNK_BYTES: usize = 64;

/// The new path of each renamed file, by its old path.
pub(super) type Renames = BTreeMap<RelPath, RelPath>;

pub(super) struct DeletedFile {
    pub path: RelPath,
    pub fingerprint: u64,
    /// This is set if the file matters to the merge, so that it is worth comparing with the added ones.
    pub version: Option<FileVersion>,
}

/// Finds the renames. `open_added` opens the content of one of the `added` files.
pub(super) fn detect(
    mut deleted: Vec<DeletedFile>,
    mut added: Vec<(RelPath, FileVersion)>,
    open_added: impl Fn(&RelPath, FileVersion) -> io::Result<Box<dyn Read>>,
    blobs: &BlobStore,
    cancel: &CancelToken,
) -> io::Result<Renames> {
    // One empty file is like any other, so it says nothing about where a file went.
    added.retain(|(_, version)| version.content != Digest::of(b""));
    let mut renames = pair_identical(&deleted, &added);
    let taken: HashSet<_> = renames.values().collect();
    added.retain(|(path, _)| !taken.contains(path));
    deleted.retain(|file| !renames.contains_key(&file.path));

    let is_file = |version: &FileVersion| version.kind != FileKind::Link;
    let compared = || deleted.iter().filter_map(|file| Some((&file.path, file.version.filter(is_file)?)));
    if !(1..=MAX_COMPARED_PAIRS).contains(&compared().count().saturating_mul(added.len())) {
        return Ok(renames);
    }
    let mut old_files = Vec::new();
    for (path, version) in compared() {
        old_files.push((path, ChunkCounts::read(blobs.open(version.content)?)?));
    }
    let old_names = count_names(deleted.iter().map(|file| &file.path));
    let new_names = count_names(added.iter().map(|(path, _)| path));
    let mut candidates = Vec::new();
    for (new_path, version) in added.iter().filter(|(_, version)| is_file(version)) {
        cancel.check()?;
        let new_chunks = ChunkCounts::read(open_added(new_path, *version)?)?;
        for (old_path, old_chunks) in &old_files {
            let similarity = old_chunks.similarity(&new_chunks);
            let name = new_path.name();
            let has_same_name = old_path.name() == name;
            let is_obvious = has_same_name
                && similarity >= MIN_SIMILARITY_WITH_SAME_NAME
                && [&old_names, &new_names].iter().all(|names| names.get(name) == Some(&1));
            if similarity >= MIN_SIMILARITY {
                candidates.push(((is_obvious, similarity, has_same_name), *old_path, new_path));
            }
        }
    }
    candidates.sort_by(|(a, ..), (b, ..)| b.partial_cmp(a).unwrap_or(std::cmp::Ordering::Equal));
    let mut taken = HashSet::new();
    for (_, old_path, new_path) in candidates {
        if !renames.contains_key(old_path) && taken.insert(new_path) {
            renames.insert(old_path.clone(), new_path.clone());
        }
    }
    Ok(renames)
}

/// Pairs each added file with a deleted one that has the same content, and if possible the same name.
fn pair_identical(deleted: &[DeletedFile], added: &[(RelPath, FileVersion)]) -> Renames {
    let mut by_content = HashMap::<u64, Vec<&RelPath>>::new();
    for file in deleted {
        by_content.entry(file.fingerprint).or_default().push(&file.path);
    }
    let mut renames = Renames::new();
    for (new_path, version) in added {
        if let Some(old_paths) = by_content.get_mut(&fingerprint(*version))
            && !old_paths.is_empty()
        {
            let index = old_paths.iter().position(|old_path| old_path.name() == new_path.name()).unwrap_or(0);
            renames.insert(old_paths.remove(index).clone(), new_path.clone());
        }
    }
    renames
}

fn count_names<'a>(paths: impl Iterator<Item = &'a RelPath>) -> HashMap<&'a OsStr, usize> {
    let mut counts = HashMap::new();
    for path in paths {
        *counts.entry(path.name()).or_default() += 1;
    }
    counts
}

/// Returns the directory to which most of the renamed files directly in `directory` went, unless there is a tie.
pub(super) fn new_name_of_directory(renames: &Renames, directory: &RelPath) -> Option<RelPath> {
    let mut votes = BTreeMap::<RelPath, usize>::new();
    for (_, new_path) in renames.range(directory.descendant_range()).filter(|(old, _)| old.parent() == *directory) {
        *votes.entry(new_path.parent()).or_default() += 1;
    }
    let most = votes.values().copied().max()?;
    votes.retain(|_, count| *count == most);
    if votes.len() == 1 { votes.into_keys().next() } else { None }
}

/// A file as a bag of chunks. A chunk is a line, or a part of a long one.
#[derive(Default)]
struct ChunkCounts {
    /// The number of bytes that the chunks with each hash have in all.
    bytes_by_hash: HashMap<u64, usize>,
    size: usize,
}

impl ChunkCounts {
    /// Reads a file. One that is too large to compare counts as empty, and so is similar to nothing.
    fn read(file: impl Read) -> io::Result<Self> {
        let mut content = Vec::new();
        if file.take(MAX_COMPARED_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_COMPARED_BYTES {
            return Ok(Self::default());
        }
        let mut counts = Self { size: content.len(), ..Self::default() };
        for line in content.split_inclusive(|byte| *byte == b'\n') {
            let without_return = line.strip_suffix(b"\r\n").map(|text| [text, b"\n"].concat());
            for chunk in without_return.as_deref().unwrap_or(line).chunks(MAX_CHUNK_BYTES) {
                let mut hasher = DefaultHasher::new();
                chunk.hash(&mut hasher);
                *counts.bytes_by_hash.entry(hasher.finish()).or_default() += chunk.len();
            }
        }
        Ok(counts)
    }

    /// Returns the share of the larger file's bytes that the other file has too.
    fn similarity(&self, other: &Self) -> f64 {
        let larger = self.size.max(other.size).max(1) as f64;
        if (self.size.min(other.size) as f64) < larger * MIN_SIMILARITY {
            return 0.0;
        }
        let in_both =
            |(hash, bytes): (&u64, &usize)| other.bytes_by_hash.get(hash).map_or(0, |other| *other.min(bytes));
        self.bytes_by_hash.iter().map(in_both).sum::<usize>() as f64 / larger
    }
}
