"""`chat`, from a pipe and on a terminal."""

import fcntl
import os
import pty
import re
import signal
import stat
import termios
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import pytest
from support.processes import read_until, started, wait_until_asleep
from support.program import DEVICE, HANG_SECONDS
from support.serving import wait_for
from support.talking_models import GREETING, THOUGHT, write_qwen3

pytestmark = pytest.mark.sanitize

TEXT = "Hello wörld 😀 <b> END!"
TURN = len("_user\n_\n_assistant\n")  # a control token is one, like any byte


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_qwen3(tmp_path_factory.mktemp("chat") / "model.gguf", THOUGHT + GREETING)


def counts(text):
    """The tokens that each turn read, and reused."""
    return [
        tuple(map(int, pair))
        for pair in re.findall(r"\[(\d+) tokens? read .*?, (\d+) reused", text)
    ]


def test_a_conversation_from_a_pipe(program, model):
    script = (
        "Hi\n\na\\\nb\n/undo\n/nonsense\n/usr/bin\n"
        + "x" * 200
        + "\n/clear\nHo\n/stats\n/quit\nNo\n"
    )
    with started(
        program, "chat", "-m", model, "--device", DEVICE, "-c", 200, stdin=PIPE
    ) as process:
        out, err = (each.decode() for each in process.communicate(script.encode(), HANG_SECONDS))
    assert process.returncode == 0
    assert out.startswith(f"{TEXT}\n" * 4) and "Let me" not in out
    stats = [line.split()[0] for line in out.splitlines()[4:] if not line.startswith(" ")]
    assert stats == ["Start", "Prefill", "Decode", "Latency", "Experts", "More"]
    assert err.count("[thinking] Let me see.\n") == 4
    first, reply = TURN + 2, len(TEXT.encode()) + 2
    assert counts(err)[:2] == [(first, 0), (reply + TURN + 3, first)]
    assert [sum(turn) for turn in counts(err)[2:]] == [first + reply + TURN + 8, first]
    assert "no command /nonsense" in err and "the context holds 200" in err


@contextmanager
def chatting(program, model, *options, **streams):
    screen, terminal = pty.openpty()
    program.environment["TERM"] = "xterm"
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal) | streams
    with started(program, "chat", "-m", model, "--device", DEVICE, *options, **streams) as process:
        os.close(terminal)
        read_until(screen, b"> " if process.stderr else b"\x1b[?2004h> ")
        yield process, screen
    os.close(screen)


def wait_for_input(process, screen):
    """A key that comes before libedit reads meets the terminal's own line editing."""
    wait_for(lambda: not termios.tcgetattr(screen)[3] & termios.ICANON)
    wait_until_asleep(process)


def enter(process, screen, keys):
    wait_for_input(process, screen)
    os.write(screen, keys)
    return read_until(screen, b"\x1b[?2004h> ").decode()


def test_editing_history_and_pasting(program, model, tmp_path):
    with chatting(program, model) as (process, screen):
        shown = enter(process, screen, "éx\x7f\x01a\n".encode())
        assert counts(shown) == [(TURN + len("aé".encode()), 0)]
        assert "\x1b[2mLet me" in shown and TEXT in shown
        enter(process, screen, b"/clear\n")
        assert sum(*counts(enter(process, screen, b"\x1b[200~1\r2\r3\x1b[201~\n"))) == TURN + 5
        wait_for_input(process, screen)
        os.write(screen, b"\x04")
        assert process.wait(HANG_SECONDS) == 0
    assert stat.S_IMODE((tmp_path / "state/ds4-pager/chat-history").stat().st_mode) == 0o600
    with chatting(program, model, "--cache-disk", "off") as (process, screen):
        assert counts(enter(process, screen, b"\x10\x10\x10\n")) == [(TURN + 3, 0)]


def test_ctrl_c_stops_only_the_reply(program, small_model):
    """Greedy, this model never ends a reply."""
    with chatting(program, small_model, "--temp", 0, "-c", 100_000, "--no-history") as (
        process,
        screen,
    ):
        for _ in range(2):
            wait_for_input(process, screen)
            os.write(screen, b"Hi\n")
            seen = read_until(screen, b"\x1b[?2004l")
            while len(seen) < 80:
                seen += os.read(screen, 100)
            process.send_signal(signal.SIGINT)
            assert b"; stopped]" in read_until(screen, b"\x1b[?2004h> ")
        wait_for_input(process, screen)
        process.send_signal(signal.SIGINT)
        read_until(screen, b"\x1b[?2004h> ")
        wait_for_input(process, screen)
        process.send_signal(signal.SIGTERM)
        assert process.wait(HANG_SECONDS) == 128 + signal.SIGTERM


def test_ctrl_c_drops_a_line_whose_paste_has_not_ended(program, model):
    """The signal ends only the paste, and libedit goes on to wait for the next key."""
    with chatting(program, model, "--no-history") as (process, screen):
        wait_for_input(process, screen)
        os.write(screen, b"dropped\x1b[200~")
        read_until(screen, b"dropped")
        wait_for_input(process, screen)
        process.send_signal(signal.SIGINT)
        read_until(screen, b"\x1b[?2004h> ")
        assert counts(enter(process, screen, b"Hi\n")) == [(TURN + 2, 0)]


def test_ctrl_c_between_two_prompts_does_not_end_the_chat(program, model):
    """The program waits there to complain, since its stderr is full."""
    with chatting(program, model, "--no-history", stderr=PIPE) as (process, screen):
        read_until(process.stderr.fileno(), b"Ctrl-D quits.\n\n")
        room = fcntl.fcntl(process.stderr, fcntl.F_GETPIPE_SZ)
        with open(f"/proc/self/fd/{process.stderr.fileno()}", "wb") as stderr:
            stderr.write(bytes(room))
        wait_for_input(process, screen)
        os.write(screen, b"/nonsense\n")
        wait_for(lambda: termios.tcgetattr(screen)[3] & termios.ICANON)
        wait_until_asleep(process)
        process.send_signal(signal.SIGINT)
        read_until(process.stderr.fileno(), bytes(room))
        read_until(screen, b"> ")
        wait_for_input(process, screen)
        os.write(screen, b"\x04")
        assert process.wait(HANG_SECONDS) == 0


def waits_on_stdout(process):
    """The second word is the first argument of the system call."""
    return Path(f"/proc/{process.pid}/syscall").read_text().split()[1:2] == ["0x1"]


def test_a_reply_that_is_stopped_in_a_write_leaves_the_next_unharmed(program, small_model):
    options = ("--temp", 0, "-c", 100_000, "--no-history")
    with chatting(program, small_model, *options, stderr=PIPE) as (process, screen):
        for _ in range(2):
            wait_for_input(process, screen)
            os.write(screen, b"Hi\n")
            seen = b""
            while len(seen) < 80:
                seen += os.read(screen, 100)
            terminal = os.open(f"/proc/{process.pid}/fd/1", os.O_WRONLY | os.O_NOCTTY)
            termios.tcflow(terminal, termios.TCOOFF)  # as Ctrl-S does
            wait_for(lambda: waits_on_stdout(process))
            process.send_signal(signal.SIGINT)
            termios.tcflow(terminal, termios.TCOON)
            os.close(terminal)
            assert b"; stopped]" in read_until(process.stderr.fileno(), b"]\n")
            read_until(screen, b"> ")


def chat_from_pipe(program, model, script, *options):
    with started(program, "chat", "-m", model, "--device", DEVICE, *options, stdin=PIPE) as process:
        err = process.communicate(script.encode(), HANG_SECONDS)[1].decode()
    assert process.returncode == 0
    return err


@pytest.mark.parametrize(("script", "options"), [("Ho\n", ["--resume"]), ("/resume\nHo\n", [])])
def test_the_last_conversation_can_be_resumed(program, model, script, options):
    system = ("-sys", "Be brief.")
    unbroken = chat_from_pipe(program, model, "Hi\nHe\nHo\n", *system, "--no-history")
    assert not (program.folder / "cache").exists()
    assert "no saved conversation" in chat_from_pipe(program, model, "", "--resume")
    chat_from_pipe(program, model, "Hi\nHe\n", *system)
    resumed = chat_from_pipe(program, model, script, *options)
    assert "Resumed a conversation of 4 messages" in resumed
    assert counts(resumed) == counts(unbroken)[2:]


def test_what_is_undone_is_not_resumed(program, model):
    chat_from_pipe(program, model, "Hi\nHe\n/undo\n")
    assert "of 2 messages" in chat_from_pipe(program, model, "", "--resume")
