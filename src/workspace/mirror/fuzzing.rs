//! The fuzz target for the files that a worker sends back.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Component;

use super::{Entry, FileEntry, Incoming, Listing, OutgoingFile};
use crate::domain::change::{Digest, FileKind};
use crate::domain::path::RelPath;
use crate::fuzz::FuzzTarget;
use crate::os::message;

pub const WORKER_FILES: FuzzTarget =
    FuzzTarget { name: "worker_files", seeds: worker_files_seeds, check: check_worker_files };

fn worker_files_seeds() -> Vec<Vec<u8>> {
    let file = RelPath::new("src/a");
    let listing = Listing::from([
        (RelPath::new("gone"), Entry::Whiteout),
        (RelPath::new("src"), Entry::Directory { is_opaque: true }),
        (file.clone(), Entry::File(FileEntry { kind: FileKind::file(0o644), id: Digest::of(b"a"), is_source: false })),
    ]);
    // The receiver's answers are written in advance: the only bucket differs, and it wants the only file.
    let (sender, mut receiver) = UnixStream::pair().unwrap();
    message::write_reply(&receiver, &vec![0_usize]).unwrap();
    super::write_list(&receiver, [file].iter()).unwrap();
    super::send(&sender, &listing, |_, _| Ok(Some(OutgoingFile { content: Box::new(&b"text"[..]), modified: (1, 2) })))
        .unwrap();
    drop(sender);
    let mut sent = Vec::new();
    receiver.read_to_end(&mut sent).unwrap();
    vec![sent]
}

/// Whatever arrives, every path stays inside its directory.
fn check_worker_files(input: &[u8], _: usize) {
    let (mut sender, receiver) = UnixStream::pair().unwrap();
    sender.write_all(input).unwrap();
    sender.shutdown(Shutdown::Write).unwrap();
    let current = Listing::from([(RelPath::new("old"), Entry::Whiteout)]);
    let Ok(incoming) = Incoming::compare(&receiver, &current) else { return };
    for path in incoming.changed.keys() {
        assert!(!path.is_root() && path.as_path().components().all(|part| matches!(part, Component::Normal(_))));
    }
    assert!(incoming.removed.iter().all(|path| current.contains_key(path)));
    // Most inputs are refused here, which is fine.
    let _ = incoming.receive(|_, _| true, |_, _, _, content| io::copy(content, &mut io::sink()).map(drop));
}
