"""Ctrl-C, closed pipes, and what a terminal is shown."""

import json
import re
import signal
from subprocess import DEVNULL, PIPE

import pytest
from reciting_model import write_model
from support.processes import ENDLESS, on_terminal, read_until, started_run, wait_until_asleep
from support.program import DEVICE, HANG_SECONDS

pytestmark = pytest.mark.sanitize

# A prompt that outlasts any test.
LONG_PROMPT = ("--raw", "-p", "x" * 100_000, "-b", 8)


def stop(process, stats, number=signal.SIGINT):
    """Signals the process, checks that it stops cleanly, and returns its report."""
    process.send_signal(number)
    process.communicate(timeout=HANG_SECONDS)
    assert process.returncode == 128 + number
    report = json.loads(stats.read_text())
    assert report["run"]["stop"] == "interrupted"
    return report


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_reply_and_the_stats_are_written(program, small_model, tmp_path, number):
    stats = tmp_path / "stats.json"
    with started_run(program, small_model, *ENDLESS, "--stats-json", stats) as process:
        assert process.stdout.read(1)
        assert stop(process, stats, number)["run"]["generated_tokens"] > 0


def test_ctrl_c_stops_a_wait_for_the_prompt(program, small_model, tmp_path):
    stats = tmp_path / "stats.json"
    with started_run(program, small_model, "-f", "-", "--stats-json", stats, stdin=PIPE) as process:
        process.stdin.write(b"x" * (1 << 20))  # more than a pipe holds, so it is being read
        wait_until_asleep(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(HANG_SECONDS) == 130
    assert json.loads(stats.read_text())["decode"]["tokens"] == 0
    assert "interrupted" in program("stats").stdout


def test_ctrl_c_stops_a_run_that_has_just_printed_its_plan(program, small_model, tmp_path):
    stats = tmp_path / "stats.json"
    options = (*LONG_PROMPT, "--wait-fill", "--stats-json", stats)
    with started_run(program, small_model, *options) as process:
        read_until(process.stderr.fileno(), b"Model")
        assert stop(process, stats)["decode"]["tokens"] == 0


def test_a_closed_pipe_ends_the_run_quietly(program, small_model, tmp_path):
    stats = tmp_path / "stats.json"
    with started_run(program, small_model, *ENDLESS, "--stats-json", stats) as process:
        assert process.stdout.read(1)
        process.stdout.close()
        messages = read_until(process.stderr.fileno())
        assert process.wait() == 0
    assert b"pipe" not in messages
    assert b"\r" not in messages
    assert json.loads(stats.read_text())["run"]["stop"] == "closed"


@pytest.mark.parametrize("columns", [40, 100])
def test_a_long_prompt_shows_a_bar_that_fits_and_is_erased(program, small_model, columns):
    arguments = ("run", "-m", small_model, "--device", DEVICE, *LONG_PROMPT)
    with on_terminal(program, *arguments, columns=columns, stdout=DEVNULL) as (process, screen):
        shown = read_until(screen, b"Reading prompt [")
        process.send_signal(signal.SIGINT)
        shown += read_until(screen)
        assert process.wait() == 130
    bars = re.findall(rb"(Reading prompt \[[#-]+\] +\d+% [^\r]*)(\r..?.?)", shown, re.DOTALL)
    assert bars
    assert all(len(bar) < columns and after == b"\r\x1b[K" for bar, after in bars)


def test_a_model_cannot_command_the_terminal(program, tmp_path):
    pieces = [b"a\x1b", b"]0;title\x07", b"b\xc2", b"\x9b2J\r\x7f", b"\t\xc3\xa9"]
    arguments = ("run", "-m", write_model(tmp_path / "m.gguf", pieces), "--device", DEVICE)
    with on_terminal(program, *arguments, "-p", "hi", stderr=DEVNULL) as (process, screen):
        assert read_until(screen).decode() == "a\\x1b]0;title\\x07b\\x9b2J\\x0d\\x7f\té\r\n"
        assert process.wait() == 0
