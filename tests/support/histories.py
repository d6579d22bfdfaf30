"""Makes a random project, or a random side of its history, in the current directory.

`histories base SEED` writes the project, `histories edit SEED` changes it, and `histories list` prints it.
"""

import hashlib
import random
import sys
from pathlib import Path

DIRECTORIES = [".", "src", "src/util", "docs", "lib"]
# Real files repeat lines, which is where diff algorithms disagree.
COMMON_LINES = ["}\n", "\n", "    return x;\n", "{\n"]


def files() -> list[Path]:
    return sorted(path for path in Path().rglob("*") if path.is_file() and path.parts[0] not in (".git", ".gitattributes"))


def new_lines(rng: random.Random, count: int) -> list[str]:
    return [rng.choice(COMMON_LINES) if rng.random() < 0.3 else f"line {rng.getrandbits(24)}\n" for _ in range(count)]


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def new_path(rng: random.Random, name: str = "") -> Path:
    return Path(rng.choice(DIRECTORIES)) / (name or f"file{rng.randrange(40)}.{rng.choice(['c', 'c', 'c', 'log'])}")


def edit_lines(rng: random.Random, path: Path, times: int) -> None:
    lines = path.read_text().splitlines(keepends=True)
    for _ in range(times):
        start = rng.randrange(len(lines) + 1)
        lines[start : start + rng.randrange(3)] = new_lines(rng, rng.randrange(3))
    write(path, "".join(lines))


def rename(old: Path, new: Path) -> bool:
    if new.exists():
        return False
    new.parent.mkdir(parents=True, exist_ok=True)
    old.rename(new)
    return True


def edit(rng: random.Random) -> None:
    for _ in range(rng.randrange(2, 5)):
        path = rng.choice(files())
        kind = rng.choices(["edit", "rename", "add", "delete", "chmod", "directory"], [10, 5, 2, 1, 1, 1])[0]
        if kind == "edit":
            edit_lines(rng, path, 1)
        elif kind == "rename":
            new = new_path(rng, rng.choice(["", path.name]))
            if rename(path, new):
                edit_lines(rng, new, rng.choice([0, 0, 1, 2, 12]))
        elif kind == "add":
            new = new_path(rng)
            if not new.exists():
                write(new, "".join(new_lines(rng, 12)))
        elif kind == "delete" and len(files()) > 2:
            path.unlink()
        elif kind == "chmod":
            path.chmod(0o755)
        elif kind == "directory" and path.parent != Path():
            rename(path.parent, Path(f"moved{rng.randrange(3)}"))
    write(Path(f"side{rng.getrandbits(32)}"), "".join(new_lines(rng, 4)))


def main() -> None:
    if sys.argv[1] == "list":
        for path in files():
            print(path, oct(path.stat().st_mode & 0o100), hashlib.sha1(path.read_bytes()).hexdigest())
        return
    rng = random.Random(sys.argv[2])
    if sys.argv[1] == "edit":
        edit(rng)
        return
    write(Path(".gitattributes"), "*.log merge=union\n")
    for _ in range(6):
        write(new_path(rng), "".join(new_lines(rng, rng.randrange(15, 40))))


main()
