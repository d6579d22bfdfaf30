//! Reads which paths a Jujutsu (jj) working copy has checked out.
//!
//! A sandbox may have written the file that says so. A generated protobuf decoder would allocate for every value in it,
//! so the two fields that matter are parsed here, with a limit on the number of values.

use std::io::{self, Read};

use crate::domain::path::RelPath;

/// This file is a protocol buffer, the message `TreeState` of Jujutsu's working-copy format.
pub(super) const TREE_STATE: &str = ".jj/working_copy/tree_state";

const SPARSE_PATTERNS_FIELD: u64 = 3;
const PREFIXES_FIELD: u64 = 1;
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Returns the files and directories that `jj sparse` has selected. The root stands for everything.
pub(super) fn checked_out(tree_state: impl Read) -> io::Result<Vec<RelPath>> {
    let mut message = Vec::new();
    tree_state.take(MAX_FILE_BYTES).read_to_end(&mut message)?;
    let read = || match fields(&message, SPARSE_PATTERNS_FIELD)?.last() {
        Some(patterns) => Some(fields(patterns, PREFIXES_FIELD)?.into_iter().map(RelPath::new).collect()),
        None => Some(vec![RelPath::root()]),
    };
    read().ok_or_else(|| io::Error::other("jj's record of its working copy cannot be read"))
}

/// Returns the values of the field number `wanted`, which must hold bytes or a message. Returns `None` if `message` is
/// damaged.
fn fields(mut message: &[u8], wanted: u64) -> Option<Vec<&[u8]>> {
    const MAX_VALUES: usize = 100_000;
    let mut values = Vec::new();
    while !message.is_empty() && values.len() < MAX_VALUES {
        let tag = read_varint(&mut message)?;
        // The low three bits of a tag are the wire type: 0 is a varint, and 2 is a length followed by bytes.
        match tag & 0b111 {
            0 => {
                read_varint(&mut message)?;
            }
            2 => {
                let length = usize::try_from(read_varint(&mut message)?).ok()?;
                let value = message.split_off(..length)?;
                if tag >> 3 == wanted {
                    values.push(value);
                }
            }
            _ => return None,
        }
    }
    message.is_empty().then_some(values)
}

/// Removes a varint from the start of `message`, and returns it.
fn read_varint(message: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = message.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}
