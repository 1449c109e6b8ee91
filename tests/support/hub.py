"""A model hub on loopback, with the few routes that a download uses."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "c0" * 20
ROUTE = re.compile(r"/(?:api/models/)?([^/]+/[^/]+)(?:/(\w+)/\w+/?(.*))?")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, route, file = ROUTE.fullmatch(urlsplit(self.path).path).groups()
        self.server.requests.append(self.path)
        files = self.server.repositories.get(name, 404)
        if isinstance(files, int):
            self._reply(files, b"", {"X-Error-Code": "GatedRepo"} if files == 401 else {})
        elif route == "resolve":
            self._reply(200, files[file], {"ETag": _digest(files[file]), "X-Repo-Commit": COMMIT})
        else:
            tree = [
                {"type": "file", "path": path, "size": len(content), "oid": _digest(content)}
                for path, content in files.items()
            ]
            body = tree if route == "tree" else {"id": name, "sha": COMMIT}
            self._reply(200, json.dumps(body).encode(), {})

    def do_HEAD(self):
        self.do_GET()

    def _reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _digest(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def serving_hub(repositories):
    """Each repository is a mapping from paths to contents, or the status that refuses it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.repositories, server.requests = repositories, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
