"""Starts `ds4-pager serve` on a free loopback port, and talks to it."""

import contextlib
import http.client
import json
import re
import signal
import subprocess
import time

from support.program import DEVICE, HANG_SECONDS, Program


def wait_for(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


class Client:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    def send(self, path, body=None, headers=None, method=None):
        """Returns the connection, with the answer yet to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=HANG_SECONDS)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def ask(self, path, body=None, headers=None, method=None, status=200):
        with contextlib.closing(self.send(path, body, headers, method)) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        assert response.status == status, text
        return json.loads(text) if response.headers["Content-Type"] == "application/json" else text

    def stats(self):
        return self.ask("/stats")

    def wait_until(self, running, waiting=0):
        """Returns the stats once the queue is in this state."""

        def reached():
            stats = self.stats()
            queue = stats["server"]
            return (queue["running"], queue["waiting"]) == (running, waiting) and stats

        return wait_for(reached)


class Server(Client):
    def __init__(self, process, log):
        self.process, self.log = process, log

        def port():
            assert process.poll() is None, log.read_text()
            return re.search(r"Listening on http://127\.0\.0\.1:(\d+),", log.read_text())

        super().__init__(int(wait_for(port)[1]))


@contextlib.contextmanager
def serving(folder, model, *options, status=0, program=None, stop=signal.SIGTERM):
    """Afterwards, checks that the server stops cleanly."""
    folder.mkdir(exist_ok=True)
    log = folder / "server.log"
    program = program or Program(folder)
    arguments = ("serve", "-m", model, "--device", DEVICE, "--port", 0, "-t", 1, *options)
    with (
        log.open("wb") as output,
        subprocess.Popen(
            program.command(*arguments), env=program.environment, stdout=output, stderr=output
        ) as process,
    ):
        try:
            yield Server(process, log)
            process.send_signal(stop)
            assert process.wait(HANG_SECONDS) == status, log.read_text()
        finally:
            process.kill()


def events(response):
    """The JSON of each server-sent event, as it arrives."""
    return (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))
