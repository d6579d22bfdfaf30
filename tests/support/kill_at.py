"""`kill_at STEP STATE PROGRAM ARGUMENT…` runs an apply, an undo or a land, and sends SIGKILL to its runner at that step.

A step is a system call by which the runner changes the project, the journal or the store's write-ahead log.
Prints "killed", or "whole" if the runner ended first. No scheduler may be running.
"""

import ctypes
import fcntl
import glob
import os
import select
import subprocess
import sys
import time
from pathlib import Path

SET_CHILD_SUBREAPER, SEIZE, INTERRUPT, SYSCALL, TRACESYSGOOD, ALL_CHILDREN = 36, 0x4206, 0x4207, 24, 1, 0x40000000
libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = [ctypes.c_long] * 4
step, state, command = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
(applies,) = glob.glob(f"{state}/applies/*")
# A snapshot after every system call would be slow, so one is taken only when inotify has seen a write.
ANY_WRITE = 0x3C6
writes = libc.inotify_init1(os.O_CLOEXEC)


def snapshot():
    """Returns the inode, mode and size of each file that an apply can change."""
    paths = [f"{state}/checkrein.db-wal", f"{applies}/journal", f"{applies}/journal.new", ".git/index", ".git/refs/heads/main"]
    for directory, directories, names in os.walk("."):
        directories[:] = [name for name in directories if name != ".git"]
        paths += [f"{directory}/{name}" for name in directories + names]
    for directory in {os.path.dirname(path) for path in paths} | {path for path in paths if os.path.isdir(path)}:
        libc.inotify_add_watch(writes, os.fsencode(directory), ANY_WRITE)
    found = {path: os.lstat(path) for path in paths if os.path.lexists(path)}
    return {path: (about.st_ino, about.st_mode, about.st_size) for path, about in found.items()}


def waiting_runner(lock):
    """Waits until a process is blocked on `lock`, and returns its pid."""
    while True:
        for line in Path("/proc/locks").read_text().splitlines():
            fields = line.split()
            if fields[1] == "->" and fields[6].endswith(f":{os.fstat(lock.fileno()).st_ino}"):
                return int(fields[5])
        time.sleep(0.002)


# Yama lets only an ancestor trace a process. The scheduler detaches from its parent, so this process must adopt it.
libc.prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
with open(f"{applies}/lock") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    client = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    runner = waiting_runner(lock)
    assert libc.ptrace(SEIZE, runner, 0, TRACESYSGOOD) == 0, os.strerror(ctypes.get_errno())
    libc.ptrace(INTERRUPT, runner, 0, 0)
    seen = snapshot()
while os.WIFSTOPPED(os.waitpid(runner, ALL_CHILDREN)[1]):
    if select.select([writes], [], [], 0)[0]:
        os.read(writes, 1 << 20)
        now = snapshot()
        if now != seen:
            step -= 1
        seen = now
    if step == 0:
        os.kill(runner, 9)
    else:
        libc.ptrace(SYSCALL, runner, 0, 0)
client.wait()
print("killed" if step <= 0 else "whole")
