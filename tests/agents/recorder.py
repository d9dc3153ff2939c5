"""Stands on the manual's port, passes each request to the server unchanged, and keeps a record."""

import contextlib
import http.client
import json
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Exchange:
    method: str
    path: str
    body: dict
    status: int = 0
    events: list[dict] = field(default_factory=list)  # or the one answer, if it is no stream
    is_finished: bool = False
    was_abandoned: bool = False
    withheld: tuple[bytes, ...] = ()  # from now on, lines with any of these are not passed on

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def tokens(self):
        """How many the prompt has, and how many of those were read."""
        usages = [event.get("response", event).get("usage") for event in self.events]
        usage = [each for each in usages if each][-1]
        count = usage["input_tokens"]
        if "input_tokens_details" in usage:
            return count, count - usage["input_tokens_details"]["cached_tokens"]
        return count + usage["cache_read_input_tokens"], count


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        exchange = Exchange(self.command, self.path.partition("?")[0], json.loads(body or "{}"))
        self.server.exchanges.append(exchange)
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        upstream.request(self.command, self.path, body or None, dict(self.headers))
        threading.Thread(target=self.watch, args=(exchange, upstream.sock), daemon=True).start()
        with contextlib.closing(upstream), contextlib.suppress(OSError, http.client.HTTPException):
            self.pass_on(upstream.getresponse(), exchange)

    def pass_on(self, response, exchange):
        exchange.status = response.status
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name not in ("Transfer-Encoding", "Connection"):
                self.send_header(name, value)
        self.end_headers()
        for line in response:
            if line.startswith((b"data: {", b"{")):
                exchange.events.append(event := json.loads(line.removeprefix(b"data: ")))
                last = (None, "message", "error", "message_stop", "response.completed")
                exchange.is_finished |= event.get("type") in last
            if not any(word in line for word in exchange.withheld):
                self.wfile.write(line)

    def watch(self, exchange, upstream):
        """A client that hangs up is to cancel its request, as it would without us."""
        with contextlib.suppress(OSError):
            self.connection.recv(1)
        exchange.was_abandoned = not exchange.is_finished
        with contextlib.suppress(OSError):
            upstream.shutdown(socket.SHUT_RDWR)

    do_GET = do_HEAD = do_POST = relay


@contextlib.contextmanager
def recording(port, upstream_port):
    """Yields the list of exchanges, which grows."""
    with ThreadingHTTPServer(("127.0.0.1", port), Relay) as relay:
        relay.exchanges, relay.upstream_port = [], upstream_port
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay.exchanges
        finally:
            relay.shutdown()
