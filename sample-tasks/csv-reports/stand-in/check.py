"""python3 check.py FEATURE tries one feature of the running service, through its real upload and download."""

from __future__ import annotations

import json
import sys
import time
import uuid
from collections.abc import Callable
from http.client import HTTPConnection
from pathlib import Path


def call(path: str, body: bytes | None = None) -> tuple[int, str]:
    service = HTTPConnection("127.0.0.1", 8000, timeout=20)
    service.request("GET" if body is None else "POST", path, body)
    answer = service.getresponse()
    return answer.status, answer.read().decode()


def sales(form: str = "item,price\n{},1.10\ntea,2.20\n") -> bytes:
    """One that has never been uploaded."""
    return form.format(uuid.uuid4().hex).encode()


def upload(body: bytes, expected: int = 201) -> str:
    status, text = call("/reports", body)
    assert status == expected, (status, text)
    return str(json.loads(text)["id"])


def expect(answer: tuple[int, str], status: int, part: str) -> None:
    assert answer[0] == status and part in answer[1], answer


def expect_in_report(body: bytes, part: str) -> None:
    expect(call(f"/reports/{upload(body)}"), 200, part)


def smoke() -> None:
    for _ in range(400):
        try:
            return expect(call("/health"), 200, "ok")
        except OSError:
            time.sleep(0.05)
    sys.exit("the service does not answer")


def wrong_encoding() -> None:
    for encoding in ["latin-1", "utf-16"]:
        expect(call("/reports", "item\ncafé\n".encode(encoding)), 400, "UTF-8")


def repeated_upload() -> None:
    body = sales()
    assert upload(body) == upload(body, 200)


def listed() -> None:
    name = upload(sales())
    expect(call("/reports"), 200, name)


def crash() -> None:
    """Leaves the files as a crash between writing a report and recording it would."""
    body, index = sales(), Path("var/index.txt")
    name = upload(body)
    reports = sorted(Path("var").glob("*.report"))
    index.write_text(index.read_text().replace(f"{name}\n", ""))
    expect(call(f"/reports/{upload(body)}"), 200, "rows: 2")
    assert sorted(Path("var").glob("*.report")) == reports, "the report was made twice"


CHECKS: dict[str, Callable[[], object]] = {
    "smoke": smoke,
    "upload": lambda: upload(sales()),
    "download": lambda: expect_in_report(sales(), "rows: 2\ncolumns: item, price\n"),
    "totals": lambda: expect_in_report(sales(), "total of price: 3.30\n"),
    "empty-file": lambda: expect(call("/reports", b""), 400, "empty"),
    "wrong-encoding": wrong_encoding,
    "byte-order-mark": lambda: expect_in_report(
        sales("\ufeffitem,price\r\n{},1\r\n"), "columns: item, price\n"
    ),
    "semicolons": lambda: expect_in_report(
        sales("item;price\n{};4\n"), "total of price: 4\n"
    ),
    "ragged-row": lambda: expect(
        call("/reports", sales("item,price\n{},1\ntea\n")), 400, "row 3"
    ),
    "repeated-upload": repeated_upload,
    "crash": crash,
    "list": listed,
    "unknown-report": lambda: expect(
        call("/reports/../check.py"), 404, "no such report"
    ),
    "too-large": lambda: expect(
        call("/reports", sales() + b"tea,1\n" * 200_000), 413, "1 MiB"
    ),
    "show-page": lambda: print(call("/")[1], end=""),
}

CHECKS[sys.argv[1]]()
