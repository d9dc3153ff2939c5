"""A server that stays up: docs/server.md has the table."""

import contextlib
import fcntl
import json
import os
import re
import select
import socket

import pytest
from reciting_model import write_model
from support.pairs import make_pair
from support.processes import started
from support.program import BUILD, DEVICE, HANG_SECONDS
from support.serving import Client, events, serving, wait_for
from support.shim import use_shim
from support.small_model import write_small_model
from support.talking_models import GREETING

TEXT = "/v1/completions"
GREEDY = {"prompt": list(range(40, 80)), "max_tokens": 8, "temperature": 0, "ignore_eos": True}
ENDLESS = {"prompt": "Hi", "ignore_eos": True, "max_tokens": -1}
FEW_SLOTS = ("--vram-slots", 4, "--ram-slots", 4, "--wait-fill")


def reused(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def fail_reads_while_it_exists(monkeypatch, path):
    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "libfailing_disk.so"))
    monkeypatch.setenv("FAILING_DISK", str(path))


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

    fail_reads_while_it_exists(monkeypatch, failing)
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


def test_reads_that_keep_failing_have_the_model_loaded_again(tmp_path, small_model, monkeypatch):
    failing = tmp_path / "failing"
    fail_reads_while_it_exists(monkeypatch, failing)
    options = ("--vram-slots", 4, "--ram-slots", 4, "--io", "threads", "--no-cache-prompt")
    with serving(tmp_path, small_model, *options) as server:
        for failures, loads in [(2, 0), (2, 0), (3, 1)]:
            failing.touch()
            for _ in range(failures):
                assert_fails_for_now(server, GREEDY, "Input/output error")
            failing.unlink()
            server.ask(TEXT, GREEDY)
            assert server.log.read_text().count("is being loaded again") == loads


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
        serving(tmp_path, model, "-np", 1, "--queue", 1, "-c", 200_000) as server,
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


def touch(path):
    os.utime(path, (0, path.stat().st_mtime + 1))


def answer_of(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return response.status, json.load(response)


@pytest.mark.sanitize
def test_a_model_that_has_changed_is_loaded_again(tmp_path):
    model, trace = write_small_model(tmp_path / "model.gguf"), tmp_path / "trace"
    fresh = GREEDY | {"cache_prompt": False, "logprobs": 1}
    with serving(tmp_path, model, *FEW_SLOTS, "--trace-out", trace) as server:
        first = server.ask(TEXT, fresh)["choices"]
        traced = trace.read_text()
        touch(model)
        assert_fails_for_now(server, fresh, "has been written to")
        assert server.ask(TEXT, fresh)["choices"] == first

        original = model.read_bytes()
        for contents in (write_small_model(tmp_path / "other", seed=1).read_bytes(), original):
            model.write_bytes(contents)
            assert_fails_for_now(server, fresh, "has been written to")
            assert server.ask("/health") == server.ask("/v1/health") == {"status": "ok"}
            assert (server.ask(TEXT, fresh)["choices"] == first) == (contents == original)
        stats = server.stats()
        assert (stats["leases"], stats["server"]["requests"]["failed"]) == (0, 3)
    assert trace.read_text().startswith(traced)
    assert server.log.read_text().count(f"the trace {trace} ends here") == 1


@pytest.mark.sanitize
def test_a_fault_fails_the_queue_and_no_client_holds_up_the_loading(tmp_path):
    model = write_model(tmp_path / "model.gguf", GREETING)
    with (
        serving(tmp_path, model, "-np", 2, "-c", 200_000) as server,
        socket.create_connection(("127.0.0.1", server.port), HANG_SECONDS) as dawdler,
    ):
        dawdler.sendall(
            b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n"
            b"Expect: 100-continue\r\n\r\n"
        )
        assert b"100 Continue" in dawdler.recv(100)
        running = [server.send(TEXT, ENDLESS) for _ in range(2)]
        wait_for(lambda: server.stats()["sequences"]["shared_passes"])
        waiting = server.send(TEXT, GREEDY)
        server.wait_until(running=2, waiting=1)
        touch(model)
        assert [answer_of(each)[0] for each in running] == [500, 500]
        status, answer = answer_of(waiting)
        assert status == 503 and "being loaded again" in answer["error"]["message"]
        server.ask(TEXT, GREEDY)
        assert dawdler.recv(100) == b""


@pytest.mark.sanitize
def test_a_second_fault_in_a_row_ends_the_server(tmp_path):
    model = write_small_model(tmp_path / "model.gguf")
    with serving(tmp_path, model, *FEW_SLOTS, status=1) as server:
        for _ in range(2):
            server.ask("/health")
            touch(model)
            server.ask(TEXT, GREEDY, status=500)
        server.process.wait(HANG_SECONDS)
    assert "has failed again" in server.log.read_text()


def test_a_lost_card_ends_the_server(tmp_path, small_model, monkeypatch):
    use_shim(monkeypatch)
    monkeypatch.setenv("DS4P_SHIM_SCRIPT", "gfx1100 lifetime=100")
    with serving(tmp_path, small_model, "--device", "hip:0", "-c", 64, status=1) as server:
        assert_fails_for_now(server, GREEDY | {"prompt": [1]}, "GPU")
        server.process.wait(HANG_SECONDS)
    assert "could not be loaded again" in server.log.read_text()


@pytest.mark.sanitize
def test_while_loading_requests_wait_and_v1_health_tells_how_far(program, small_model):
    trace = program.folder / "trace"
    os.mkfifo(trace)  # opening it comes after the weights, and waits for a reader
    options = ("-m", small_model, "--device", DEVICE, "--port", 0, "-t", 1, "--trace-out", trace)
    with started(program, "serve", *options) as process, contextlib.ExitStack() as stack:
        server = Client(int(re.search(rb":(\d+),", process.stderr.readline())[1]))
        health, request = server.send("/health"), server.send(TEXT, GREEDY)

        def has_weights():
            progress = server.ask("/v1/health", status=503)
            assert (progress["status"], progress["stage"]) == ("loading", "weights")
            return progress["loaded_bytes"] == progress["total_bytes"] > 0

        wait_for(has_weights)
        assert select.select([health.sock, request.sock], [], [], 0)[0] == []
        stack.enter_context(open(os.open(trace, os.O_RDONLY | os.O_NONBLOCK)))
        assert answer_of(health) == (200, {"status": "ok"})
        assert answer_of(request)[0] == 200
        assert server.ask("/v1/health") == {"status": "ok"}
        process.terminate()
        assert process.wait(HANG_SECONDS) == 0
