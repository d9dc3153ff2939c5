"""No client hangs up on a slow server, though each does without the keep-alives."""

import contextlib
import fcntl
import os
import threading

import manual
import pytest
from clients import ClaudeCode, Codex, faketime
from isolation import PROJECT, without_network
from script import Script
from scripted_model import FORMATS, PIECE_LENGTH, THOUGHT, Call
from support.serving import wait_for

PIPE_BYTES = 4096
OTHERS_PROMPT = 1000  # tokens, whose trace is more than the pipe holds
# A token's trace takes 16 bytes or more, and the engine can be two pipefuls ahead of the brake.
LONG_TEXT = "A line of the file, with some words in it, and a little padding.\n" * 550
assert len(LONG_TEXT) / PIECE_LENGTH > 2 * PIPE_BYTES / 16
WRITES = {
    ClaudeCode: Call("Write", {"file_path": f"{PROJECT}/long.txt", "content": LONG_TEXT}),
    Codex: Call("exec_command", {"cmd": f"cat >long.txt <<END\n{LONG_TEXT}END"}),
}


@pytest.fixture(params=[ClaudeCode, Codex])
def client_type(request):
    if request.param is ClaudeCode:
        faketime()
    return request.param


class Brake:
    """The engine writes its trace, a line for each token, to a pipe. So it gets only as far as this
    has read, however fast or busy the machine is."""

    def __init__(self, path):
        os.mkfifo(path)
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(descriptor, True)
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self.trace, self.options = os.fdopen(descriptor, "rb", 64), ["--trace-out", path]

    def pass_tokens(self, count):
        while count:
            count -= next(self.trace)[:1].isdigit()

    def pass_prompt(self):
        assert b"# decode\n" in self.trace

    def release(self):
        threading.Thread(target=self.trace.read, daemon=True).start()


@contextlib.contextmanager
def waiting_client(project, model, client_type, message):
    """Yields once the client's request waits behind another, which the brake holds."""
    folder = project.parents[1]
    brake = Brake(folder / "trace")
    options = [*manual.server_options(), *brake.options, "-np", 1, "--keep-alive", 0.02]
    with manual.recorded_server(folder, model, options) as (server, exchanges):
        other = server.send("/v1/completions", {"prompt": [5] * OTHERS_PROMPT, "max_tokens": 1})
        brake.pass_tokens(1)
        with (
            contextlib.closing(other),
            client_type.started(project.parent, is_impatient=True) as client,
        ):
            client.allow_edits()
            client.say(message)
            exchange = wait_for(lambda: next((e for e in exchanges if e.events), None))
            yield client, exchange, brake


def has_begun_call(exchange):
    return any("A line of the file" in str(event) for event in exchange.events)


def outlast_timer(client, exchange):
    """Lets half as much again as the idle limit pass. With longer steps, Claude Code would count
    too few pings to tire of them."""
    for _ in range(90):
        count = len(exchange.events)
        client.pass_time(client.IDLE_SECONDS / 60)
        wait_for(lambda count=count: len(exchange.events) > count + 1 or exchange.was_abandoned)


def slow_session(project, model, client_type, turn):
    with waiting_client(project, model, client_type, turn[0]) as (client, exchange, brake):
        outlast_timer(client, exchange)
        brake.pass_tokens(2 * OTHERS_PROMPT)
        outlast_timer(client, exchange)
        assert not any(THOUGHT in str(event) for event in exchange.events)
        brake.pass_prompt()
        wait_for(lambda: has_begun_call(exchange) or exchange.was_abandoned)
        outlast_timer(client, exchange)
        assert not exchange.was_abandoned and not exchange.is_finished
        brake.release()
        assert client.answer() == turn[1]
        assert exchange.is_finished


@pytest.mark.parametrize("form", FORMATS)
def test_it_sits_out_a_wait_a_prompt_and_a_call(project, tmp_path, client_type, form):
    script = Script()
    turn = script.turn(WRITES[client_type])
    without_network(slow_session, project, script.write_model(tmp_path, form), client_type, turn)
    assert (project / "long.txt").read_text() == LONG_TEXT


def starved_session(project, model, client_type):
    with waiting_client(project, model, client_type, "Hello") as (client, exchange, brake):
        exchange.withheld = (b"message_delta", b"response.in_progress")
        outlast_timer(client, exchange)
        wait_for(lambda: exchange.was_abandoned)
        client.lines.process.kill()
        brake.release()


@pytest.mark.timeout(120)
def test_it_hangs_up_on_pings_or_silence(project, tmp_path, client_type):
    model = Script().write_model(tmp_path, FORMATS[0])
    without_network(starved_session, project, model, client_type)
