//! Sends a base to a worker. The worker keeps bases of its own, and adds a layer with whatever its latest one lacks.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use super::manifest::{BaseFile, BaseManifest};
use super::shared::SharedPath;
use super::{Base, BaseHolder, MAX_LAYERS, hold_path, lock_bases, new_layer, remove_if_present};
use crate::domain::change::{Digest, FileVersion};
use crate::domain::path::RelPath;
use crate::os::message;
use crate::os::process::boot_id;
use crate::workspace::blobs::copy_hashing;
use crate::workspace::mirror::{self, Entry, FileEntry, Incoming, Listing, OutgoingFile};
use crate::workspace::project::Project;
use crate::workspace::tree::{FileTime, FileTree};

impl Base {
    /// Sends this base's files. Its shared paths are only named.
    pub fn send(&self, stream: &UnixStream) -> io::Result<()> {
        message::write(stream, &self.manifest.shared)?;
        mirror::send(stream, &self.listing(), |path, _| {
            let file = self.manifest.files.get(path).ok_or(io::ErrorKind::NotFound)?;
            Ok(Some(OutgoingFile { content: self.content(path, file)?, modified: self.time_in_layer(path, file)? }))
        })
    }

    /// Receives a base, which is kept until `holder` is released.
    pub fn receive(stream: &UnixStream, project: &Project, holder: BaseHolder) -> io::Result<Self> {
        let shared: Vec<SharedPath> = message::read(stream)?;
        let _lock = lock_bases(project)?;
        let latest = project.bases.join("latest");
        let with_manifest = |manifest| Self { directory: project.bases.clone(), manifest, source: OnceLock::new() };
        // The latest base is only a cache, so without a usable one everything is sent.
        let previous = BaseManifest::read(&latest).map(with_manifest);
        let previous = previous.filter(|base| base.layers().all(|layer| layer.is_dir()) && base.is_intact());
        let previous = previous.unwrap_or_else(|| with_manifest(BaseManifest::default()));
        let incoming = Incoming::compare(stream, &previous.listing())?;
        let is_same = incoming.changed.is_empty() && incoming.removed.is_empty();
        let mut manifest = if is_same && previous.manifest.boot_id == boot_id() {
            incoming.receive(|_, _| false, |_, _, _, _| Ok(()))?;
            previous.manifest
        } else {
            let manifest = previous.with_new_layer(project, &incoming)?;
            remove_if_present(&latest)?;
            manifest.write(&latest)?;
            manifest
        };
        remove_if_present(&hold_path(project, holder))?;
        fs::hard_link(&latest, hold_path(project, holder))?;
        fs::File::open(&latest)?.set_modified(std::time::SystemTime::now())?;
        manifest.shared = shared;
        Ok(with_manifest(manifest))
    }

    fn listing(&self) -> Listing {
        let directories =
            self.manifest.directories.iter().map(|path| (path.clone(), Entry::Directory { is_opaque: false }));
        let files = self.manifest.files.iter().map(|(path, file)| (path.clone(), Entry::File(entry_of(file))));
        directories.chain(files).collect()
    }

    /// Returns the time that a sandbox sees on a file. For git's index, that may be earlier than in the project.
    pub(super) fn time_in_layer(&self, path: &RelPath, file: &BaseFile) -> io::Result<FileTime> {
        Ok(self.layer_of(file)?.metadata(path)?.ok_or(io::ErrorKind::NotFound)?.modified)
    }

    /// Writes what `incoming` changes into a new layer, and returns the manifest of the result. If this base has too
    /// many layers, or is from before a reboot, the new layer gets every file.
    fn with_new_layer(&self, project: &Project, incoming: &Incoming<'_>) -> io::Result<BaseManifest> {
        let old = &self.manifest;
        let starts_afresh = old.layers.len() >= MAX_LAYERS || old.boot_id != boot_id();
        let mut manifest = BaseManifest { boot_id: boot_id(), ..old.clone() };
        for path in incoming.removed.iter().chain(incoming.changed.keys()) {
            manifest.files.remove(path);
            manifest.directories.remove(path);
        }
        let is_directory = |(_, entry): &(&RelPath, &Entry)| matches!(entry, Entry::Directory { .. });
        let added: BTreeSet<_> = incoming.changed.iter().filter(is_directory).map(|(path, _)| path.clone()).collect();
        manifest.directories.extend(added.iter().cloned());
        if starts_afresh {
            manifest.layers.clear();
        }

        let directory = new_layer(project)?;
        let layer = ReceivedLayer { tree: FileTree::open(&directory)?, index: manifest.layers.len() };
        for path in if starts_afresh { &manifest.directories } else { &added } {
            layer.tree.create_dir_all(path)?;
        }
        let copy = |path: &RelPath, entry: &FileEntry, (old_path, old_file): (&RelPath, &BaseFile), modified| {
            layer.write(path, entry, modified, &mut self.content(old_path, old_file)?)
        };
        if starts_afresh {
            for (path, file) in &mut manifest.files {
                *file = copy(path, &entry_of(file), (path, file), self.time_in_layer(path, file)?)?;
            }
        } else {
            let is_outermost =
                |path: &&RelPath| path.parent().is_root() || manifest.directories.contains(&path.parent());
            incoming.removed.iter().filter(is_outermost).try_for_each(|path| layer.tree.white_out(path))?;
        }

        let by_content: HashMap<Digest, _> = old.files.iter().map(|known| (known.1.version.content, known)).collect();
        for (path, entry) in incoming.changed_files() {
            if let Some(known) = by_content.get(&entry.id) {
                let now = (jiff::Timestamp::now().as_second(), 0);
                // An index that looks newer than it is would make git miss an edit.
                let modified = if entry.is_source { now } else { self.time_in_layer(known.0, known.1)? };
                manifest.files.insert(path.clone(), copy(path, entry, *known, modified)?);
            }
        }
        incoming.receive(
            |_, entry| !by_content.contains_key(&entry.id),
            |path, entry, modified, content| {
                manifest.files.insert(path.clone(), layer.write(path, entry, modified, content)?);
                Ok(())
            },
        )?;
        manifest.layers.push(directory.file_name().unwrap_or_default().to_string_lossy().into_owned());
        Ok(manifest)
    }
}

fn entry_of(file: &BaseFile) -> FileEntry {
    FileEntry { kind: file.version.kind, id: file.version.content, is_source: file.is_source }
}

struct ReceivedLayer {
    tree: FileTree,
    /// The layer's place in the manifest's list.
    index: usize,
}

impl ReceivedLayer {
    fn write(
        &self,
        path: &RelPath,
        entry: &FileEntry,
        modified: FileTime,
        content: &mut dyn Read,
    ) -> io::Result<BaseFile> {
        self.tree.create_dir_all(&path.parent())?;
        let (content, _) = self.tree.create(path, entry.kind, |out| copy_hashing(content, out))?;
        if content != entry.id {
            return Err(io::Error::other(format!("a stored copy of {path} is damaged")));
        }
        self.tree.set_modified(path, modified)?;
        Ok(BaseFile {
            version: FileVersion { kind: entry.kind, content },
            metadata: self.tree.metadata(path)?.ok_or(io::ErrorKind::NotFound)?,
            is_settled: false,
            is_source: entry.is_source,
            layer: self.index,
        })
    }
}
