"""A loopback site that serves an image well, and in several bad ways."""

import gzip
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.images import blotches, encoded

IMAGE = blotches(0)


@dataclass
class Site:
    url: str = ""
    requests: list = field(default_factory=list)
    files: dict = field(default_factory=dict)  # More to serve, by path.
    busy: set = field(default_factory=lambda: {"/busy"})  # Paths that get a 503.
    closing: threading.Event = field(default_factory=threading.Event)
    three_at_once: threading.Barrier = field(default_factory=lambda: threading.Barrier(3))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append((self.path, self.headers))
        match self.path.partition("?")[0]:
            case "/image":
                self._answer(200, encoded(IMAGE))
            case "/moved":
                self._answer(302, location="/image?signature=a%2Fb+c")
            case "/loop":
                self._answer(302, location="/loop")
            case "/compressed":
                self._answer(200, gzip.compress(encoded(IMAGE)), **{"content-encoding": "gzip"})
            case "/inflates":
                self._answer(200, gzip.compress(bytes(10**5)), **{"content-encoding": "gzip"})
            case "/to-localhost":
                self._answer(302, location=site.url.replace("127.0.0.1", "localhost") + "/image")
            case path if path in site.busy:
                self._answer(503)
            case "/meets":
                site.three_at_once.wait(10)
                self._answer(200, encoded(IMAGE))
            case "/drips":
                self._pour(b"\xff", 0.02)
            case "/endless":
                self._pour(bytes(2**16), 0.001)
            case "/stalls":
                site.closing.wait(60)
            case path if path in site.files:
                self._answer(200, site.files[path])
            case _:
                self._answer(404)

    def _answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _pour(self, chunk, pause):
        self.send_response(200)
        self.end_headers()
        with suppress(ConnectionError):
            while not self.server.site.closing.wait(pause):
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


@contextmanager
def serving_images():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.site = Site(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.site
        finally:
            server.site.closing.set()
            server.shutdown()
