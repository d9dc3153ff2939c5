"""A server that stays up: docs/server.md has the table."""

import contextlib
import fcntl
import os
import re
import socket

import pytest
from reciting_model import write_model
from support.pairs import make_pair
from support.processes import started
from support.program import BUILD, DEVICE, HANG_SECONDS
from support.serving import Client, events, serving
from support.talking_models import GREETING

TEXT = "/v1/completions"
GREEDY = {"prompt": list(range(40, 80)), "max_tokens": 8, "temperature": 0, "ignore_eos": True}
ENDLESS = {"prompt": "Hi", "ignore_eos": True, "max_tokens": -1}
FEW_SLOTS = ("--vram-slots", 4, "--ram-slots", 4, "--wait-fill")


def reused(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def assert_fails_for_now(server, body, cause):
    with contextlib.closing(server.send(TEXT, body)) as connection:
        response = connection.getresponse()
        assert response.status == 500 and cause in response.read().decode()
        assert response.headers["X-Should-Retry"] != "false"


@pytest.mark.parametrize("name", ["qwen3_moe", "qwen3_5_moe_text"], ids=["growing", "rolling"])
def test_a_failed_read_costs_one_request_and_not_its_prefix(tmp_path, monkeypatch, name):
    model, failing = make_pair(tmp_path, name).path, tmp_path / "failing"
    longer = GREEDY | {"prompt": list(range(40, 120)), "logprobs": 1}
    options = (*FEW_SLOTS, "--io", "threads")
    with serving(tmp_path / "sound", model, *options) as server:
        server.ask(TEXT, GREEDY | {"max_tokens": 1})
        expected = server.ask(TEXT, longer)

    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "libfailing_disk.so"))
    monkeypatch.setenv("FAILING_DISK", str(failing))
    with serving(tmp_path, model, *options) as server:
        server.ask(TEXT, GREEDY | {"max_tokens": 1})
        failing.touch()
        for _ in range(2):
            assert_fails_for_now(server, longer, "Input/output error")
        assert server.ask("/health") == {"status": "ok"}
        failing.unlink()
        answer = server.ask(TEXT, longer)
        assert answer["choices"] == expected["choices"]
        assert reused(answer) == reused(expected) == len(GREEDY["prompt"])
        assert server.stats()["leases"] == 0


@pytest.mark.sanitize
def test_a_trace_that_stops_is_reported_at_once(tmp_path, small_model):
    trace = tmp_path / "trace"
    os.mkfifo(trace)
    with (
        open(os.open(trace, os.O_RDONLY | os.O_NONBLOCK)) as reader,
        serving(tmp_path, small_model, "--trace-out", trace, status=1) as server,
    ):
        reader.close()
        for _ in range(2):
            server.ask(TEXT, GREEDY)
            assert server.log.read_text().count(f"the trace {trace} has stopped (Broken pipe)") == 1
        assert any("has stopped" in message for message in server.stats()["fallbacks"])


@pytest.mark.sanitize
def test_a_log_that_nobody_reads_stops_nothing(program, small_model):
    options = ("-m", small_model, "--device", DEVICE, "--port", 0, "-t", 1)
    with started(program, "serve", *options) as process:
        listening = next(line for line in process.stderr if line.startswith(b"Listening"))
        server = Client(int(re.search(rb":(\d+),", listening)[1]))
        room = fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 16384)
        refusals = room // 100  # each is a line of over 200 bytes
        for _ in range(refusals):
            server.ask("/" + "x" * 100, status=404)
        assert server.ask(TEXT, GREEDY)["usage"]["completion_tokens"] == 8
        assert server.ask("/health") == {"status": "ok"}

        kept = os.read(process.stderr.fileno(), room)
        server.ask("/last", status=404)
        process.terminate()
        log = (kept + process.stderr.read()).decode()
        assert process.wait(HANG_SECONDS) == 0
    lost = int(re.search(r"the log has lost (\d+) lines.*\n.*/last: refused", log)[1])
    assert lost + log.count("xx: refused") >= refusals


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "sent",
    [b"", b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"],
    ids=["nothing", "half a request"],
)
def test_idle_connections_make_room(tmp_path, sent):
    model = write_model(tmp_path / "model.gguf", GREETING)
    with (
        serving(tmp_path, model, "--queue", 1, "-c", 200_000) as server,
        contextlib.ExitStack() as stack,
    ):
        # These two are the oldest, but await answers.
        running = stack.enter_context(contextlib.closing(server.send(TEXT, ENDLESS)))
        server.wait_until(running=1)
        waiting = events(server.send(TEXT, GREEDY | {"stream": True}).getresponse())
        for _ in range(300):
            idle = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            idle.sendall(sent)
        assert server.ask("/health") == {"status": "ok"}
        assert "257 connections are open, which is the limit" in server.log.read_text()
        assert server.stats()["server"]["requests"]["cancelled"] == 0
        running.close()
        assert list(waiting)[-1]["choices"][0]["finish_reason"] == "length"
