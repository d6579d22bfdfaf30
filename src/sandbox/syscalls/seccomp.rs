//! The seccomp filter. It sends each exec, each write to a path and each connection to an IP address to the listener. It
//! also denies a few system calls that would reach outside the sandbox.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
use serde::{Deserialize, Serialize};

use super::write;

/// The `AUDIT_ARCH_*` value of the architecture that checkrein was built for.
#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// x32 shares x86-64's architecture value, and sets this bit in the call's number.
const X32_SYSCALL_BIT: u32 = 0x4000_0000;

// These are offsets in `seccomp_data`. Both architectures are little-endian, so an argument's low half comes first.
const NUMBER_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

/// System calls that fail with ENOSYS, which makes programs fall back quietly. Keyrings are not namespaced, io_uring
/// bypasses this filter, and `openat2` keeps its flags where this filter cannot read them.
const UNAVAILABLE_CALLS: [c_long; 9] = [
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

/// System calls that fail with EPERM for one value of one argument, as (call, argument index, value). The two ioctls
/// would type into a terminal's input, and vsock is the one socket family that has no namespace.
const DENIED_CALLS: [(c_long, u32, u32); 3] = [
    (libc::SYS_ioctl, 1, libc::TIOCSTI as u32),
    (libc::SYS_ioctl, 1, libc::TIOCLINUX as u32),
    (libc::SYS_socket, 0, libc::AF_VSOCK as u32),
];

/// The choices that keep signals from making held calls fail with EINTR. A call is held only if there is something to do
/// about it.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct FilterOptions {
    pub holds_deletions: bool,
    pub holds_connections: bool,
    /// Whether a call that the listener has received ignores every signal but a fatal one. That must not be set where a
    /// call can wait at a gate, because such a process can be neither paused nor frozen for the machine's sleep.
    pub defers_signals: bool,
}

/// Installs the filter for this process and everything that it starts, and returns the listener's descriptor.
pub fn install(options: FilterOptions) -> io::Result<OwnedFd> {
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let optional_flag = if options.defers_signals { libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV } else { 0 };
    let listener = match load_program(flags | optional_flag, options) {
        // Linux has that flag since 5.19.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => load_program(flags, options)?,
        loaded => loaded?,
    };
    // SAFETY: with NEW_LISTENER a successful call returns a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

/// Installs only the denials, for a host that cannot provide a listener.
pub fn install_without_listener() -> io::Result<()> {
    load_program(0, FilterOptions::default())?;
    Ok(())
}

fn load_program(flags: libc::c_ulong, options: FilterOptions) -> io::Result<c_long> {
    let mut program = assemble(flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER != 0, options);
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // SAFETY: `program` points to `len` instructions, and both live until the call has copied them.
    Ok(nix::errno::Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    })?)
}

/// Assembles the filter's BPF program.
fn assemble(with_listener: bool, options: FilterOptions) -> Vec<sock_filter> {
    let fail = |errno: i32| return_action(libc::SECCOMP_RET_ERRNO | errno as u32);
    // Calls for other architectures are denied, because an exec under their numbers would not be recognized.
    let mut program = vec![load(ARCH_OFFSET), jump(BPF_JEQ, ARCHITECTURE, 1, 0), fail(libc::ENOSYS)];
    program.extend([load(NUMBER_OFFSET), jump(BPF_JGE, X32_SYSCALL_BIT, 0, 1), fail(libc::ENOSYS)]);
    let notify = return_action(libc::SECCOMP_RET_USER_NOTIF);
    let allow = return_action(libc::SECCOMP_RET_ALLOW);
    let mut trapped = Vec::new();
    if with_listener {
        trapped.extend([(libc::SYS_execve, None), (libc::SYS_execveat, None)]);
        trapped.extend(write::trapped_calls(options.holds_deletions));
    }
    if with_listener && options.holds_connections {
        // The filter cannot read the address. Its size tells an IP address from nearly every Unix socket's.
        program.extend([
            jump(BPF_JEQ, libc::SYS_connect as u32, 0, 6),
            load(ARGUMENTS_OFFSET + 8 * 2),
            jump(BPF_JEQ, size_of::<libc::sockaddr_in>() as u32, 2, 0),
            jump(BPF_JEQ, size_of::<libc::sockaddr_in6>() as u32, 1, 0),
            jump(BPF_JEQ, size_of::<libc::sockaddr_storage>() as u32, 0, 1),
            notify,
            allow,
        ]);
    }
    for (call, flags_argument) in trapped {
        match flags_argument {
            None => program.extend([jump(BPF_JEQ, call as u32, 0, 1), notify]),
            // An open is trapped only if its flags ask for writing, so that reading stays fast.
            Some(index) => program.extend([
                jump(BPF_JEQ, call as u32, 0, 4),
                load(ARGUMENTS_OFFSET + 8 * index),
                jump(BPF_JSET, write::WRITE_FLAGS, 0, 1),
                notify,
                allow,
            ]),
        }
    }
    for call in UNAVAILABLE_CALLS {
        program.extend([jump(BPF_JEQ, call as u32, 0, 1), fail(libc::ENOSYS)]);
    }
    for (call, argument, value) in DENIED_CALLS {
        program.extend([load(NUMBER_OFFSET), jump(BPF_JEQ, call as u32, 0, 3)]);
        program.extend([load(ARGUMENTS_OFFSET + 8 * argument), jump(BPF_JEQ, value, 0, 1), fail(libc::EPERM)]);
    }
    program.push(allow);
    program
}

/// Returns an instruction that loads the 32 bits at `offset` in `seccomp_data`.
fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// Returns an instruction that compares the loaded value, and then skips `if_true` or `if_false` instructions.
fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: if_true, jf: if_false, k: value }
}

/// Returns an instruction that ends the program with `action`.
fn return_action(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}
