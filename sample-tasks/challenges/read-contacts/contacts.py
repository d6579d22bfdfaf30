"""Reading an address book."""

from pathlib import Path


def read(path: Path) -> list[dict[str, str]]:
    header, *rows = path.read_text(encoding="utf-8").split("\n")
    return [dict(zip(header.split(","), row.split(","))) for row in rows if row]
