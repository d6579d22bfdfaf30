"""The shop's API."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

ANSWERS: dict[str, object] = {
    "/health": {"ok": True},
    "/items": ["tea", "rice"],
    "/items/tea": {"name": "tea", "cents": 220},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path in ANSWERS else 404)
        self.end_headers()
        self.wfile.write(
            json.dumps(ANSWERS.get(self.path, {"error": "not found"})).encode()
        )


HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
