"""`stats` on running processes."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from subprocess import DEVNULL
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.processes import ENDLESS, on_terminal, only_error, read_until, started, started_run
from support.program import EXECUTABLE, HANG_SECONDS
from support.small_model import DEFAULT_SHAPE as SHAPE

pytestmark = pytest.mark.sanitize

PAGED = (*ENDLESS, "-t", 1, "--vram-slots", 8, "--ram-slots", 8)
TIERS = ("vram_hits", "ram_hits", "disk_reads")
# In strace's words: the call that installs the handler, and an end for a watch that lost a Ctrl-C.
CATCHING = "rt_sigaction(SIGINT, {"
BACKSTOP = "clock_nanosleep:signal=SIGTERM:when=2"


def live_report(program, process, tokens=1):
    """Its report, once that shows so many decoded tokens."""
    deadline = time.monotonic() + HANG_SECONDS
    while True:
        with started(program, "stats", process.pid, "--json") as reader:
            text = reader.stdout.read()
        if text and json.loads(text)["decode"].get("tokens", 0) >= tokens:
            return json.loads(text)
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)


def assert_balanced(report):
    decode, layers = report["decode"], report["layers"]
    for counters in (decode, report["prefill"], *layers):
        assert counters["uses"] == sum(counters[tier] for tier in TIERS)
    for key in ("uses", *TIERS):
        assert decode[key] == sum(layer[key] for layer in layers)
    assert report["miss_curve"]["misses"][0] == decode["uses"]
    assert sum(decode["time_s"].values()) == pytest.approx(decode["seconds"], rel=1e-6)
    prefetches = dict(report["prefetches"])
    assert prefetches.pop("issued") == sum(prefetches.values())
    assert "".join(report["map"]["tiers"]).count("v") == report["tiers"]["vram"]["used_slots"]


@pytest.fixture
def running(program, small_model):
    with started_run(program, small_model, *PAGED, stdout=DEVNULL) as process:
        live_report(program, process)
        yield process


def test_counters_balance_while_running_and_at_the_end(program, running):
    first = live_report(program, running)
    later = live_report(program, running, first["decode"]["tokens"] + 1)
    assert later["live"]["pid"] == running.pid and later["live"]["running"]
    assert later["heap"]["allocator"] and later["ceilings"]["copy_bytes_per_s"] > 0
    assert re.search(rf"Process +{running.pid} \(ds4-pager\), ", program("stats").stdout)

    running.send_signal(signal.SIGINT)
    running.communicate(timeout=HANG_SECONDS)
    last = json.loads(program("stats", "--json").stdout)
    assert last["run"]["stop"] == "interrupted" and "live" not in last
    assert last["decode"]["uses"] == last["decode"]["tokens"] * SHAPE.layers * SHAPE.top_k
    assert first["decode"]["uses"] < later["decode"]["uses"] <= last["decode"]["uses"]
    for report in (first, later, last):
        assert_balanced(report)
    assert "shows no counters" in only_error(program("stats", running.pid, status=1))
    assert "needs a running process" in only_error(program("stats", "--watch", status=1))


def test_a_stopped_process_gives_the_same_figures_in_every_format(program, running, tmp_path):
    running.send_signal(signal.SIGSTOP)
    os.waitpid(running.pid, os.WUNTRACED)
    decode = live_report(program, running)["decode"]
    families = text_string_to_metric_families(program("stats", "--prometheus").stdout)
    samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert samples["ds4pager_tokens_total", "decode"] == decode["tokens"]
    assert samples["ds4pager_expert_uses_total", "decode", "disk"] == decode["disk_reads"]
    assert samples["ds4pager_running",] == 1
    assert f"{decode['vram_hits']:,}" in program("stats").stdout
    program("stats", "--svg", tmp_path / "map.svg")
    words = "".join(ElementTree.parse(tmp_path / "map.svg").getroot().itertext())
    assert f"{decode['tokens']:,} token" in words and "of the time" in words


def test_several_processes_are_listed_and_a_killed_one_is_marked(program, small_model, running):
    running.send_signal(signal.SIGSTOP)
    with started_run(program, small_model, *PAGED, stdout=DEVNULL) as other:
        live_report(program, other)
        listed = re.findall(r"Process +(\d+)", program("stats").stdout)
        assert sorted(map(int, listed)) == sorted([running.pid, other.pid])
        assert len(program("stats", "--json").stdout.splitlines()) == 2
        assert "name one" in only_error(program("stats", "--prometheus", status=2))
    assert "died after" in program("stats", other.pid).stdout
    assert json.loads(program("stats", "--json").stdout)["live"]["pid"] == running.pid


def test_watching_fits_the_terminal_and_gives_it_back(program, running):
    for columns, stop in ((80, signal.SIGINT), (200, None)):
        with on_terminal(program, "stats", "--watch", "--interval", 0.1, columns=columns) as (
            watcher,
            screen,
        ):
            seen = read_until(screen, b"from most used")
            (watcher if stop else running).send_signal(signal.SIGINT)
            seen += read_until(screen)
            assert watcher.wait(HANG_SECONDS) == 0
        frames, after = seen.decode().split("\x1b[?1049l")
        lines = re.findall(r"\x1b\[(\d+);(\d+)H((?:(?!\x1b\[\d+;\d+H).)*)", frames)
        for row, column, text in lines:
            shown = re.sub(r"\x1b\[[?\d;]*[a-zA-Z]", "", text)
            assert int(row) <= 24 and int(column) - 1 + len(shown) <= columns
        assert any(int(column) > 80 for _, column, _ in lines) == (columns == 200)
        assert ("has ended" in after) == (stop is None)


@pytest.fixture
def traced_watch(program, running, tmp_path):
    """Watches under strace, which sends signals at chosen system calls. Returns the trace."""
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    running.send_signal(signal.SIGSTOP)
    os.waitpid(running.pid, os.WUNTRACED)

    def watch(interval, *injections):
        trace = tmp_path / "trace"
        strace = ["strace", "-o", trace, *(f"--inject={each}" for each in injections)]
        done = subprocess.run(
            [*strace, EXECUTABLE, "stats", "--watch", "--interval", str(interval)],
            env=program.environment | {"LSAN_OPTIONS": "detect_leaks=0"},  # it needs ptrace too
            stdout=DEVNULL,
            timeout=HANG_SECONDS,
        )
        assert done.returncode == (0 if CATCHING in trace.read_text() else -signal.SIGINT)
        return trace.read_text()

    return watch


def calls_of_first_frame(traced_watch):
    """Each call from when Ctrl-C is caught: its name, and its number among calls of that name."""
    made, calls = Counter(), []
    for line in traced_watch(0.05, BACKSTOP).partition("clock_nanosleep(")[0].splitlines():
        name = line.partition("(")[0]
        made[name] += 1
        if calls or line.startswith(CATCHING):
            calls.append((name, made[name]))
    return calls


def test_ctrl_c_at_any_system_call_of_the_first_frame_ends_the_watch(traced_watch):
    sent = 0
    for name, number in calls_of_first_frame(traced_watch):
        trace = traced_watch(0.05, BACKSTOP, f"{name}:signal=SIGINT:when={number}")
        _, signalled, after = trace.partition("--- SIGINT")
        sent += bool(signalled)  # an allocator's calls may vary from run to run
        assert after.count("clock_nanosleep(") <= 1, f"lost at {name} {number}"
    assert sent >= 10


def test_ctrl_c_just_before_the_sleep_does_not_wait_for_the_next_frame(traced_watch):
    last_write = dict(calls_of_first_frame(traced_watch))["write"]
    assert "--- SIGINT" in traced_watch(3600, f"write:signal=SIGINT:when={last_write}")
