//! Inspects the file system that a path is on: whether other machines may share it, and whether it is full.

use std::os::fd::AsFd;
use std::path::Path;

/// The `statfs` magic numbers of NFS, SMB, CIFS, SMB2, Ceph, AFS, kAFS, Lustre, GPFS, BeeGFS, GFS2, OCFS2 and 9p.
const NETWORK_TYPES: [u32; 13] = [
    0x6969,
    0x517B,
    0xFF53_4D42,
    0xFE53_4D42,
    0x00C3_6400,
    0x5346_414F,
    0x6B41_4653,
    0x0BD0_0BD0,
    0x4750_4653,
    0x1983_0326,
    0x0116_1970,
    0x7461_636F,
    0x0102_1997,
];

/// The magic number of FUSE. A FUSE mount counts as shared, because it does not say what is behind it, and that is
/// often sshfs or a cloud drive.
const FUSE_TYPE: u32 = 0x6573_5546;

/// Returns whether other machines may have mounted the file system that `file` is on.
pub fn may_be_shared(file: impl AsFd) -> std::io::Result<bool> {
    // The field is signed on some architectures, and every magic number fits in its low 32 bits.
    let kind = rustix::fs::fstatfs(file)?.f_type as u32;
    Ok(kind == FUSE_TYPE || NETWORK_TYPES.contains(&kind))
}

/// Returns whether the file system that holds `directory` has almost no free space, or no free inodes.
///
/// Returns `false` if the file system cannot be queried, so that the caller reports the error of its failed write
/// unchanged.
pub fn is_full(directory: &Path) -> bool {
    const MIN_FREE_BYTES: u64 = 256 << 10;
    rustix::fs::statvfs(directory).is_ok_and(|disk| {
        // A file system with no fixed number of blocks or inodes reports zero for the total.
        (disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < MIN_FREE_BYTES)
            || (disk.f_files > 0 && disk.f_favail == 0)
    })
}
