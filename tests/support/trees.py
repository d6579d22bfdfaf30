"""Awkward trees: `edit SEED` makes random edits in the current directory, and `list` prints what is in it."""

import hashlib
import os
import random
import shutil
import sys
from pathlib import Path

NAMES = [b"a", b"b.txt", b"c", b"A", b"with space", b"-dash", b"caf\xc3\xa9", b"caf\xe9", b'q"uote\\', b"tab\tbed", b"new\nline", b"*"]
LINES = [b"", b"one", b"two", b"  three\t", b"-- a/x", b"@@ -1 +1 @@", b"\\ No newline", b"\xff\xfe", b"lone\rreturn"]


def files(directory=b"."):
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from [] if entry.name == b".git" else files(entry.path)
        else:
            yield entry.path


def read(path):
    return os.readlink(path) if os.path.islink(path) else open(path, "rb").read()


def content(dice):
    end = dice.choice([b"\n", b"\n", b"\r\n"])
    text = end.join(dice.choices(LINES, k=dice.randrange(40))) + dice.choice([end, end, b""])
    return dice.choice([text, text, text, b"", b"\0" + dice.randbytes(dice.randrange(300))])


def clear(path):
    """Makes room for a file at `path`, whatever stands there or above it."""
    parts = path.split(b"/")
    for above in (b"/".join(parts[:count]) for count in range(2, len(parts))):
        if os.path.islink(above) or os.path.isfile(above):
            os.remove(above)
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path


def edit(dice):
    new = b"/".join([b"."] + dice.choices(NAMES, k=dice.choice([1, 1, 2, 3])))
    old = dice.choice(list(files()) or [new])
    kind = dice.choice(["add", "add", "add", "link", "delete", "rename", "mode", "lines", "lines", "to-directory", "to-file"])
    is_file = os.path.isfile(old) and not os.path.islink(old)
    if kind == "link":
        link = clear(dice.choice([old, new]))
        os.symlink(dice.choice(NAMES + [b"../a", b"/nowhere"]), link)
        # git cannot put a directory in the place of a link that leads round in a circle.
        if os.path.islink(os.path.realpath(link)):
            os.remove(link)
    elif kind == "delete":
        clear(old)
    elif kind == "rename" and is_file and not (old + b"/").startswith(new + b"/") and not new.startswith(old + b"/"):
        os.rename(old, clear(new))
    elif kind == "mode" and is_file:
        os.chmod(old, dice.choice([0o755, 0o600, 0o644, 0o750]))
    elif kind == "lines" and is_file:
        lines = read(old).splitlines(keepends=True)
        for at in dice.choices(range(len(lines) + 1), k=2):
            lines[at : at + dice.randrange(3)] = [dice.choice(LINES) + dice.choice([b"\n", b"\r\n", b""])]
        Path(os.fsdecode(old)).write_bytes(b"".join(lines))
    else:
        above = os.path.dirname(old)
        path = {"to-directory": old + new[1:], "to-file": above if above != b"." else old}.get(kind, new)
        Path(os.fsdecode(clear(path))).write_bytes(content(dice))


os.umask(0o022)
if sys.argv[1] == "edit":
    dice = random.Random(sys.argv[2])
    for _ in range(25):
        edit(dice)
else:
    for path in files():
        mode = os.lstat(path).st_mode
        # git keeps no more of a mode than this.
        print(path, oct(mode if sys.argv[1] == "list" else mode & 0o170100), hashlib.sha1(read(path)).hexdigest())
