"""Ways to meet the program that `Program` lacks: in the background, and on a terminal."""

import contextlib
import fcntl
import os
import pty
import select
import struct
import termios
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import psutil

from support.program import DEVICE, HANG_SECONDS
from support.serving import wait_for

# A reply that outlasts any test.
ENDLESS = ("--tokens", 1, "--ignore-eos", "-c", 100_000)


@contextlib.contextmanager
def started(program, *arguments, **streams):
    streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE, **streams}
    command = program.command(*arguments)
    with Popen(command, env=program.environment, bufsize=0, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def started_run(program, model, *options, **streams):
    return started(program, "run", "-m", model, "--device", DEVICE, *options, **streams)


def wait_until_asleep(process):
    """Comes before a signal that is to interrupt a read. ThreadSanitizer runs a handler only as a
    call returns, so it would hold back a signal that came just before the read."""
    wait_for(lambda: ") S " in Path(f"/proc/{process.pid}/stat").read_text())


def read_until(fd, marker=None):
    """Reads until `marker` has come, or to the end if there is none."""
    seen = b""
    while marker is None or marker not in seen:
        assert select.select([fd], [], [], HANG_SECONDS)[0], seen
        try:
            chunk = os.read(fd, 4096)
        except OSError:  # how a terminal ends
            chunk = b""
        if not chunk:
            assert marker is None, seen
            break
        seen += chunk
    return seen


@contextlib.contextmanager
def on_terminal(program, *arguments, columns=80, **streams):
    """Yields the process and the descriptor that reads its screen."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    program.environment["TERM"] = "xterm"
    streams = {"stdout": terminal, "stderr": terminal, **streams}
    with started(program, *arguments, **streams) as process:
        os.close(terminal)
        yield process, screen
    os.close(screen)


def only_error(done):
    """The one message of a command that failed."""
    errors = [line for line in done.stderr.splitlines() if line.startswith("ds4-pager: ")]
    assert len(errors) == 1, done.stderr
    assert done.stdout == ""
    return errors[0]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
