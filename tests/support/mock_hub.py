"""A stand-in for Hugging Face on the loopback interface. Its file store has another address."""

import hashlib
import json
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
        self.requests = []
        self.token = None  # if set, the hub demands it
        self.in_git = False  # files are served by the hub itself, under git's hash
        self.listed = {}  # overrides for the entries of a listing
        self.honours_ranges = True
        self.encode = str.encode  # of the answers in JSON
        self.faults = []  # each takes the place of the store's next `handler.reply(status, body)`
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

    def entry(self, path):
        data = self.files[path]
        git_hash = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
        entry = {"type": "file", "path": path, "size": len(data), "oid": git_hash}
        if not self.in_git:
            entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}
        return entry | self.listed


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, length=None):
        self.send_response(status)
        for key, value in {"Content-Length": length or len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        path, authorization = unquote(url.path), self.headers["Authorization"]
        hub.requests.append(Request(self.server.name, path, authorization, self.headers["Range"]))
        name = path.removeprefix(f"/{REPOSITORY}/resolve/{hub.commit}/")
        if self.server.name == "store":
            self.send_file(hub, hub.files[path[1:]])
        elif hub.token and authorization != f"Bearer {hub.token}":
            self.reply(401)
        elif path == f"/api/models/{REPOSITORY}/revision/main":
            self.reply(200, hub.encode(json.dumps({"sha": hub.commit})))
        elif path == f"/api/models/{REPOSITORY}/tree/{hub.commit}":
            self.send_page(hub, url)
        elif name not in hub.files:
            self.reply(404)
        elif hub.in_git:
            self.send_file(hub, hub.files[name])
        else:
            self.reply(302, b"Found", {"Location": f"{hub.store_url}/{quote(name)}"})

    def send_page(self, hub, url):
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        entries = [{"type": "directory", "path": "a.gguf"}, *map(hub.entry, hub.files)]
        link = f'<{hub.url}{url.path}?recursive=true&cursor={start + PAGE}>; rel="next"'
        more = start + PAGE < len(entries)
        page = hub.encode(json.dumps(entries[start:][:PAGE]))
        self.reply(200, page, {"Link": link} if more else {})

    def send_file(self, hub, data):
        wanted = self.headers["Range"] if hub.honours_ranges else None
        start = int(wanted.removeprefix("bytes=").removesuffix("-")) if wanted else 0
        send = hub.faults.pop(0) if hub.faults else Handler.reply
        send(self, 206 if wanted else 200, data[start:])


def cut_after(count, stall=False):
    """A fault: the connection delivers `count` bytes, then drops or hangs."""

    def fault(handler, status, body):
        handler.reply(status, body[:count], length=len(body))
        if stall:
            handler.server.hub.released.wait()

    return fault
