"""A stand-in for Hugging Face on the loopback interface. Its file store has another address."""

import contextlib
import hashlib
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPOSITORY = "some-org/Some.Model-GGUF"
PAGE = 2


@dataclass
class Request:
    server: str  # "hub" or "store"
    path: str
    authorization: str | None
    range: str | None


class MockHub:
    def __init__(self):
        self.files = {}
        self.commit = "c0" * 20
        self.earlier = {}  # the files of other commits
        self.hashes = {}
        self.requests = []
        self.token = None  # if set, the hub demands it
        self.in_git = False  # files are served by the hub itself, under git's hash
        self.listed = {}  # overrides for the entries of a listing
        self.honours_ranges = True
        self.encode = str.encode  # of the answers in JSON
        self.faults = []  # each takes the place of the store's next `handler.reply(status, body)`
        self.intercept = lambda handler: False  # true if it has dealt with the request
        self.released = threading.Event()
        self.servers = [self.serve("hub", "127.0.0.1"), self.serve("store", "127.0.0.2")]
        self.url, self.store_url = (
            "http://{}:{}".format(*server.server_address) for server in self.servers
        )

    def serve(self, name, address):
        server = ThreadingHTTPServer((address, 0), Handler)
        server.hub, server.name = self, name
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def close(self):
        self.released.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def downloads(self):
        return [request for request in self.requests if request.server == "store"]

    def upload(self, files):
        """A new commit, which has only these."""
        self.earlier[self.commit] = self.files
        self.commit, self.files = f"{len(self.earlier):040x}", files

    def entry(self, path, data):
        entry = {"type": "file", "path": path, "size": len(data), "oid": "0" * 40}
        if self.in_git:
            entry["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
        else:
            if data not in self.hashes:
                self.hashes[data] = hashlib.sha256(data).hexdigest()
            entry["lfs"] = {"oid": self.hashes[data], "size": len(data), "pointerSize": 130}
            entry["xetHash"] = self.hashes[data][::-1]
        return entry | self.listed


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # the program hangs up once it has a header
            super().handle()

    def reply(self, status, body=b"", headers=None, length=None):
        """A header whose value is None is left out."""
        self.send_response(status)
        for key, value in {"Content-Length": length or len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        path, authorization = unquote(url.path), self.headers["Authorization"]
        hub.requests.append(Request(self.server.name, path, authorization, self.headers["Range"]))
        name = re.sub(f"^/{REPOSITORY}/resolve/({re.escape(hub.commit)}|main)/", "", path)
        commits = hub.earlier | {hub.commit: hub.files}
        tree = path.removeprefix(f"/api/models/{REPOSITORY}/tree/")
        if hub.intercept(self):
            pass
        elif self.server.name == "store":
            self.send_file(hub, hub.files[path[1:]])
        elif hub.token and authorization != f"Bearer {hub.token}":
            self.reply(401)
        elif path == f"/api/models/{REPOSITORY}/revision/main":
            self.reply(200, hub.encode(json.dumps({"id": REPOSITORY, "sha": hub.commit})))
        elif tree in commits:
            self.send_page(hub, url, commits[tree])
        elif name not in hub.files:
            self.reply(404)
        elif hub.in_git and self.command == "GET":
            self.send_file(hub, hub.files[name])
        else:
            self.send_place(hub, name)

    def do_HEAD(self):
        self.do_GET()

    def send_place(self, hub, name):
        entry = hub.entry(name, hub.files[name])
        headers = {"X-Repo-Commit": hub.commit, "X-Linked-Size": entry["size"]}
        headers["X-Linked-Etag"] = '"{}"'.format(entry.get("lfs", entry)["oid"])
        if hub.in_git:
            self.reply(200, hub.files[name], headers)
        else:
            self.reply(302, b"Found", headers | {"Location": f"{hub.store_url}/{quote(name)}"})

    def send_page(self, hub, url, files):
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        items = [None, *files.items()]
        folder = {"type": "directory", "path": "a.gguf", "oid": "0" * 40}
        entries = [hub.entry(*item) if item else folder for item in items[start:][:PAGE]]
        link = f'<{hub.url}{url.path}?recursive=true&cursor={start + PAGE}>; rel="next"'
        more = start + PAGE < len(items)
        self.reply(200, hub.encode(json.dumps(entries)), {"Link": link} if more else {})

    def send_file(self, hub, data):
        wanted = self.headers["Range"] if hub.honours_ranges else None
        first, _, last = (wanted or "0-").removeprefix("bytes=").partition("-")
        start, end = int(first), min(int(last or len(data)) + 1, len(data))
        status, body = 206 if wanted else 200, memoryview(data)[start:end]
        if hub.faults:
            hub.faults.pop(0)(self, status, bytes(body))
        else:
            place = f"bytes {start}-{end - 1}/{len(data)}" if wanted else None
            self.reply(status, body, {"Content-Range": place})


def answer(status, body=b"", headers=None):
    """A fault, or an `intercept`: this answer, in place of the right one."""

    def fault(handler, *_):
        handler.reply(status, body, headers)
        return True

    return fault


def stall(handler, *_):
    """A fault, or an `intercept`: no answer."""
    return handler.server.hub.released.wait()


def cut_after(count, hangs=False):
    """A fault: the connection delivers `count` bytes, then drops or hangs."""

    def fault(handler, status, body):
        handler.reply(status, body[:count], length=len(body))
        if hangs:
            stall(handler)

    return fault
