"""Makes and lists file trees with awkward names and contents, in the current directory.

`edit SEED` makes random edits. `list` prints each file, and `as-git` does so with only the mode bits that git keeps.
"""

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


def content(rng):
    end = rng.choice([b"\n", b"\n", b"\r\n"])
    text = end.join(rng.choices(LINES, k=rng.randrange(40))) + rng.choice([end, end, b""])
    return rng.choice([text, text, text, b"", b"\0" + rng.randbytes(rng.randrange(300))])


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


def edit(rng):
    new = b"/".join([b"."] + rng.choices(NAMES, k=rng.choice([1, 1, 2, 3])))
    old = rng.choice(list(files()) or [new])
    kind = rng.choice(["add", "add", "add", "link", "delete", "rename", "mode", "lines", "lines", "to-directory", "to-file"])
    is_file = os.path.isfile(old) and not os.path.islink(old)
    if kind == "link":
        link = clear(rng.choice([old, new]))
        os.symlink(rng.choice(NAMES + [b"../a", b"/nowhere"]), link)
        # git cannot put a directory in the place of a link that leads round in a circle.
        if os.path.islink(os.path.realpath(link)):
            os.remove(link)
    elif kind == "delete":
        clear(old)
    elif kind == "rename" and is_file and not (old + b"/").startswith(new + b"/") and not new.startswith(old + b"/"):
        os.rename(old, clear(new))
    elif kind == "mode" and is_file:
        os.chmod(old, rng.choice([0o755, 0o600, 0o644, 0o750]))
    elif kind == "lines" and is_file:
        lines = read(old).splitlines(keepends=True)
        for at in rng.choices(range(len(lines) + 1), k=2):
            lines[at : at + rng.randrange(3)] = [rng.choice(LINES) + rng.choice([b"\n", b"\r\n", b""])]
        Path(os.fsdecode(old)).write_bytes(b"".join(lines))
    else:
        above = os.path.dirname(old)
        path = {"to-directory": old + new[1:], "to-file": above if above != b"." else old}.get(kind, new)
        Path(os.fsdecode(clear(path))).write_bytes(content(rng))


os.umask(0o022)
if sys.argv[1] == "edit":
    rng = random.Random(sys.argv[2])
    for _ in range(25):
        edit(rng)
else:
    for path in files():
        mode = os.lstat(path).st_mode
        # git keeps only a file's type and its owner's execute bit.
        print(path, oct(mode if sys.argv[1] == "list" else mode & 0o170100), hashlib.sha1(read(path)).hexdigest())
