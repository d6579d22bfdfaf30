"""Takes CSV files, and serves a report of each."""

import csv
import hashlib
import io
import json
import uuid
from decimal import Decimal, InvalidOperation
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

FOLDER = Path("var")
INDEX = FOLDER / "index.txt"
LARGEST = 1 << 20
Answer = tuple[int, str]


def refuse(status: int, why: str) -> Answer:
    return status, json.dumps({"error": why})


def recorded() -> list[str]:
    return INDEX.read_text().split() if INDEX.exists() else []


def report(rows: list[list[str]]) -> str:
    lines = [f"rows: {len(rows[1:])}", f"columns: {', '.join(rows[0] if rows else [])}"]
    # part: totals
    for name, *cells in zip(*rows):
        try:
            lines.append(f"total of {name}: {sum(Decimal(cell) for cell in cells)}")
        except InvalidOperation:
            continue
    # part: end
    return "\n".join(lines) + "\n"


def upload(body: bytes) -> Answer:
    # part: too-large
    if len(body) > LARGEST:
        return refuse(413, "the file is larger than 1 MiB")
    # part: empty-file
    if not body.strip():
        return refuse(400, "the file is empty")
    # part: end
    text = body.decode(errors="replace")
    # part: wrong-encoding
    if "\0" in text or text.encode() != body:
        return refuse(400, "the file is not UTF-8: save it as that")
    # part: byte-order-mark
    text = text.removeprefix("\ufeff")
    # part: end
    delimiter = ","
    # part: semicolons
    delimiter = max(",;", key=text.partition("\n")[0].count)
    # part: end
    rows = [row for row in csv.reader(io.StringIO(text), delimiter=delimiter) if row]
    # part: ragged-row
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            return refuse(400, f"row {number} does not have {len(rows[0])} cells")
    # part: end
    name = uuid.uuid4().hex
    digest = hashlib.sha256(body).hexdigest()
    # part: repeated-upload
    for known in recorded():
        if (FOLDER / f"{known}.source").read_text() == digest:
            return 200, json.dumps({"id": known})
    # part: crash
    # A report that was written and never recorded is then written over.
    name = digest[:32]
    # part: end
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.source").write_text(digest)
    (FOLDER / f"{name}.report").write_text(report(rows))
    with INDEX.open("a") as index:
        print(name, file=index)
    return 201, json.dumps({"id": name})


def route(method: str, path: str, body: bytes) -> Answer:
    name = path.removeprefix("/reports/")
    # part: upload
    if (method, path) == ("POST", "/reports"):
        return upload(body)
    # part: download
    if method == "GET" and name in recorded():
        return 200, (FOLDER / f"{name}.report").read_text()
    # part: unknown-report
    if method == "GET" and name != path:
        return refuse(404, "there is no such report")
    # part: list
    if (method, path) == ("GET", "/reports"):
        return 200, json.dumps(recorded())
    # part: page
    if (method, path) == ("GET", "/"):
        send = "fetch('/reports', {method: 'POST', body: this.files[0]})"
        show = ".then(r => r.json()).then(r => r.id ? location = '/reports/' + r.id : alert(r.error))"
        return (
            200,
            f'<!doctype html>\n<h1>CSV reports</h1>\n<input type="file" onchange="{send}{show}">\n',
        )
    # part: end
    return (200, "ok") if path == "/health" else refuse(501, "this is not built")


class Handler(BaseHTTPRequestHandler):
    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, text = route(self.command, self.path, body)
        self.send_response(status)
        self.send_header(
            "Content-Type",
            f"text/{'html' if self.path == '/' else 'plain'}; charset=utf-8",
        )
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = answer


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
