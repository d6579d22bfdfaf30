"""`without_exchange PROGRAM ARGUMENT…` runs a program for which renameat2 refuses every flag, as it does on NFS."""

import ctypes
import os
import platform
import struct
import sys

LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, FAIL_WITH_EINVAL = 0x7FFF0000, 0x00050000 | 22
SET_NO_NEW_PRIVS, SET_SECCOMP, FILTER_MODE = 38, 22, 2
FIFTH_ARGUMENT = 48
renameat2 = {"x86_64": 316, "aarch64": 276}[platform.machine()]
steps = [
    (LOAD, 0, 0, 0),
    (JUMP_IF_EQUAL, 0, 3, renameat2),
    (LOAD, 0, 0, FIFTH_ARGUMENT),
    (JUMP_IF_EQUAL, 1, 0, 0),
    (RETURN, 0, 0, FAIL_WITH_EINVAL),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
libc = ctypes.CDLL(None, use_errno=True)
libc.prctl.argtypes = [ctypes.c_long] * 5
assert libc.prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert libc.prctl(SET_SECCOMP, FILTER_MODE, ctypes.addressof(program), 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
