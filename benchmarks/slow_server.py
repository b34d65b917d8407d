"""Serves a folder on loopback, with byte ranges, and answers each request late."""

import re
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LATENCY_SECONDS = 0.02


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: "_Server"

    def log_message(self, *arguments: object) -> None:
        pass

    def do_GET(self) -> None:
        time.sleep(LATENCY_SECONDS)
        path, sizes = self.server.folder / self.path.lstrip("/"), self.server.sizes
        if not path.is_file():
            totals = {"Requests": len(sizes), "Bytes": sum(sizes)}
            if is_count := path.name == "taken":
                sizes.clear()
            return self._start(200 if is_count else 404, 0, totals)
        size, asked = path.stat().st_size, re.findall(r"\d+", self.headers.get("Range", ""))
        first, last = map(int, asked or (0, size - 1))
        headers = {"ETag": path.stat().st_mtime_ns, "Content-Range": f"bytes {first}-{last}/{size}"}
        sizes += [last + 1 - first] * (path.suffix == ".u8")
        with path.open("rb") as file, suppress(ConnectionError):
            self._start(206 if asked else 200, last + 1 - first, headers)
            self.connection.sendfile(file, first, last + 1 - first)
        return None

    def _start(self, status: int, length: int, headers: dict[str, object]) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.sizes = folder, []

    def handle_error(self, *arguments: object) -> None:
        """A client that has been cancelled hangs up."""


if __name__ == "__main__":
    _server = _Server(Path(sys.argv[1]))
    print(_server.server_port, flush=True)
    _server.serve_forever()
