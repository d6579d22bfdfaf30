//! The system call filter: each exec and each write of a path goes to the listener, and a few calls that reach past the walls are refused.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

use super::write;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// x32 shares x86-64's architecture value, and sets this bit in the call's number.
const X32: u32 = 0x4000_0000;

/// Offsets in `seccomp_data`. Both architectures are little-endian, so an argument's low half comes first.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

/// "Not implemented" makes programs fall back quietly. Keyrings are not namespaced, io_uring bypasses this filter,
/// and `openat2` keeps its flags where this filter cannot read them.
const ABSENT: [c_long; 9] = [
    libc::SYS_openat2,
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];

/// A call, an argument and its value: typing into a terminal's input, and the one socket family with no namespace.
const REFUSED: [(c_long, u32, u32); 3] = [
    (libc::SYS_ioctl, 1, libc::TIOCSTI as u32),
    (libc::SYS_ioctl, 1, libc::TIOCLINUX as u32),
    (libc::SYS_socket, 0, libc::AF_VSOCK as u32),
];

/// Filters this process and all that it starts, and gives the listener.
pub fn install() -> io::Result<OwnedFd> {
    let listener = load_program(true)?;
    // SAFETY: with NEW_LISTENER a successful call returns a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

/// The refusals alone, for a host that has no listener to give.
pub fn install_unheard() -> io::Result<()> {
    load_program(false).map(drop)
}

fn load_program(listens: bool) -> io::Result<c_long> {
    let mut program = program(listens);
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    let flags = if listens { libc::SECCOMP_FILTER_FLAG_NEW_LISTENER } else { 0 };
    // SAFETY: `program` points to `len` instructions, and both live until the call has copied them.
    Ok(nix::errno::Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    })?)
}

fn program(listens: bool) -> Vec<sock_filter> {
    let fail = |errno: i32| answer(libc::SECCOMP_RET_ERRNO | errno as u32);
    // Under another architecture's numbers an exec would pass unseen.
    let mut program = vec![load(ARCH), jump(BPF_JEQ, ARCHITECTURE, 1, 0), fail(libc::ENOSYS)];
    program.extend([load(NUMBER), jump(BPF_JGE, X32, 0, 1), fail(libc::ENOSYS)]);
    let (notify, allow) = (answer(libc::SECCOMP_RET_USER_NOTIF), answer(libc::SECCOMP_RET_ALLOW));
    let trapped = [(libc::SYS_execve, None), (libc::SYS_execveat, None)].into_iter().chain(write::trapped_calls());
    for (call, open_flags) in trapped.filter(|_| listens) {
        match open_flags {
            None => program.extend([jump(BPF_JEQ, call as u32, 0, 1), notify]),
            // Reads cost nothing.
            Some(at) => program.extend([
                jump(BPF_JEQ, call as u32, 0, 4),
                load(ARGUMENTS + 8 * at),
                jump(BPF_JSET, write::WRITING, 0, 1),
                notify,
                allow,
            ]),
        }
    }
    for call in ABSENT {
        program.extend([jump(BPF_JEQ, call as u32, 0, 1), fail(libc::ENOSYS)]);
    }
    for (call, argument, value) in REFUSED {
        program.extend([load(NUMBER), jump(BPF_JEQ, call as u32, 0, 3)]);
        program.extend([load(ARGUMENTS + 8 * argument), jump(BPF_JEQ, value, 0, 1), fail(libc::EPERM)]);
    }
    program.push(allow);
    program
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// Skips `if_true` or `if_false` instructions.
fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: if_true, jf: if_false, k: value }
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}
