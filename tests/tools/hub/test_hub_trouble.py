"""-hf, when nothing is cached and the hub or the network misbehaves."""

import email.utils
import re
import signal
import subprocess
import time

import pytest
from support.fetching import NAME, blobs, cached, fetch
from support.mock_hub import REPOSITORY, answer, cut_after, stall
from support.processes import only_error, read_until, started
from support.program import EXECUTABLE, HANG_SECONDS

pytestmark = pytest.mark.sanitize

PAGE = b"<html>Sign in</html>"
UNSTATED = {"Content-Length": None}


def wait_for_partial(hub, size):
    deadline = time.monotonic() + HANG_SECONDS
    while [blob.stat().st_size for blob in blobs(hub)] != [size]:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_dropped_connection_is_resumed(program, hub, honours_ranges):
    hub.honours_ranges = honours_ranges
    hub.faults = [cut_after(1000)]
    assert "trying again" in fetch(program).stderr
    assert [request.range for request in hub.downloads()] == [None, "bytes=1000-"]
    assert cached(hub) == {NAME: hub.files[NAME]}


def test_a_disk_that_fills_up_keeps_the_part_for_later(program, hub):
    limited = ["prlimit", "--fsize=5000", EXECUTABLE, "tokenize", "-hf", REPOSITORY, "-p", "hi"]
    done = subprocess.run(limited, env=program.environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "HF_HOME moves the cache" in only_error(done)
    assert [path.suffix for path in (hub.folder / "blobs").iterdir()] == [".incomplete"]
    fetch(program)
    assert [request.range for request in hub.downloads()] == [None, "bytes=5000-"]
    assert cached(hub) == {NAME: hub.files[NAME]}


def test_after_ctrl_c_a_waiting_program_takes_the_download_over(program, hub):
    hub.faults = [cut_after(5000, hangs=True)]
    arguments = ("tokenize", "-hf", REPOSITORY, "-p", "hi")
    with started(program, *arguments) as first:
        wait_for_partial(hub, 5000)
        with started(program, *arguments) as second:
            read_until(second.stderr.fileno(), b"Waiting for another")
            first.send_signal(signal.SIGINT)
            assert (first.wait(HANG_SECONDS), second.wait(HANG_SECONDS)) == (130, 0)
    assert [request.range for request in hub.downloads()] == [None, "bytes=5000-"]
    assert cached(hub) == {NAME: hub.files[NAME]}


@pytest.mark.parametrize("in_git", [False, True])
def test_damaged_bytes_never_enter_the_cache(program, hub, in_git):
    hub.in_git = in_git
    hub.faults = [lambda handler, status, body: handler.reply(status, b"x" + body[1:])]
    assert "arrived damaged" in only_error(fetch(program, status=1))
    assert blobs(hub) == []
    fetch(program)


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_and_not_to_its_store(program, hub, source):
    hub.token = "hf_made_up"
    assert "set HF_TOKEN" in only_error(fetch(program, status=1))
    if source == "file":
        hub.cache.parent.mkdir()
        (hub.cache.parent / "token").write_text(f"{hub.token}\n")
    fetch(program, env={"HF_TOKEN": hub.token} if source == "variable" else {})
    assert [request.authorization for request in hub.downloads()] == [None]


def test_a_download_that_the_store_refuses_leaves_no_folder(program, hub):
    hub.faults = [lambda handler, *_: handler.reply(403)]
    assert "cannot download" in only_error(fetch(program, status=1))
    assert not hub.folder.exists()


def first_answers(hub, part, faults):
    """These take the first requests that have `part` in their paths."""
    hub.intercept = lambda handler: part in handler.path and faults and faults.pop()(handler)


@pytest.mark.parametrize(
    "wrong",
    [
        answer(200, PAGE),
        answer(200, PAGE, UNSTATED),
        answer(206, PAGE),
        answer(200),
        answer(206, PAGE, {"Content-Range": "bytes 5-24/25"}),
        lambda handler, status, body: handler.reply(status, body[:-1]),
        lambda handler, status, body: handler.reply(status, body + b"x"),
    ],
    ids=["page", "unmeasured", "part", "empty", "range", "short", "long"],
)
def test_an_answer_that_is_not_the_file_costs_nothing_that_had_arrived(program, hub, wrong):
    hub.faults = [wrong, cut_after(10), wrong, cut_after(40000), wrong]
    assert fetch(program).stderr.count("something other than the file") == 3
    ranges = [request.range for request in hub.downloads()]
    assert ranges == [None] * 2 + ["bytes=10-"] * 2 + ["bytes=40010-"] * 2
    assert cached(hub) == {NAME: hub.files[NAME]}


def test_a_server_that_starts_again_does_not_shorten_the_part(program, hub):
    hub.honours_ranges = False
    hub.faults = [cut_after(40000), cut_after(100), answer(403)]
    assert "cannot resume" in fetch(program, status=1).stderr
    assert [blob.stat().st_size for blob in blobs(hub)] == [40000]


def test_a_file_of_unstated_length_is_taken(program, hub):
    def unmeasured(count):
        return lambda handler, status, body: handler.reply(status, body[:count], UNSTATED)

    hub.faults = [unmeasured(300_000), unmeasured(None)]
    fetch(program)
    assert [request.range for request in hub.downloads()] == [None, "bytes=300000-"]


@pytest.mark.parametrize("part", ["/revision/", "/tree/", "/resolve/"])
def test_trouble_is_waited_out_for_as_long_as_patience_lasts(program, hub, part):
    """The pauses are 1, 2, 4, 8, 16 and then 30 six-hundredths of it: 24 in all."""
    first_answers(hub, part, [answer(503)] * 25)
    done = fetch(program, status=1)
    assert "HTTP 503" in only_error(done) and done.stderr.count("trying again") == 24
    first_answers(hub, part, [answer(502)] * 24)
    fetch(program)


def test_progress_renews_the_patience(program, hub):
    hub.faults = ([answer(500)] * 15 + [cut_after(1000)]) * 2
    assert fetch(program).stderr.count("trying again") == 32


def test_a_silent_store_is_told_of_and_tried_again(program, hub):
    hub.faults = [stall]
    waits = {"HF_HUB_DOWNLOAD_TIMEOUT": "1", "HF_HUB_ETAG_TIMEOUT": "0.1"}
    said = program("tokenize", "-hf", REPOSITORY, "-p", "hi", env=waits).stderr
    assert "Waiting for an answer" in said and "trying again" in said


def test_a_hub_that_has_never_answered_is_soon_given_up(program, hub):
    hub.close()
    done = fetch(program, status=1)
    assert "Check the network" in only_error(done) and done.stderr.count("trying again") == 3


@pytest.mark.parametrize(
    ("part", "headers"),
    [("/tree/", {"Retry-After": 1}), ("/resolve/", {"RateLimit": '"a";r=7;t=99, "b";r=0;t=1'})],
)
def test_the_wait_that_the_hub_names_is_obeyed(program, hub, part, headers):
    times = []

    def limit(handler):
        if part in handler.path:
            times.append(time.monotonic())
            return len(times) == 1 and answer(429, b"{}", headers)(handler)

    hub.intercept = limit
    assert "trying again in 1.0 s" in fetch(program).stderr
    assert times[1] - times[0] >= 1


def test_a_wait_can_be_interrupted_and_one_of_hours_is_not_begun(program, hub):
    hub.faults = [cut_after(5000), answer(429, headers={"Retry-After": 3000})]
    with started(program, "tokenize", "-hf", REPOSITORY, "-p", "hi") as process:
        read_until(process.stderr.fileno(), b"trying again in 50 min")
        process.send_signal(signal.SIGINT)
        assert process.wait(HANG_SECONDS) == 130
    later = email.utils.formatdate(time.time() + 5.5 * 3600, usegmt=True)
    hub.faults = [answer(503, headers={"Retry-After": later})]
    assert "asks for a wait of 5 h" in only_error(fetch(program, status=1))
    assert [blob.stat().st_size for blob in blobs(hub)] == [5000]


@pytest.mark.parametrize(("longest", "requests"), [(1 << 40, 1), (300_000, None)])
def test_a_store_that_takes_only_bounded_ranges_is_read(program, hub, longest, requests):
    taken = []

    def refuse_the_rest(handler):
        if handler.server.name != "store":
            return False
        bounds = re.fullmatch(r"bytes=(\d+)-(\d+)", handler.headers["Range"] or "")
        if not bounds or int(bounds[2]) - int(bounds[1]) >= longest:
            return answer(400, b"<h1>400</h1>")(handler)
        taken.append(bounds)

    hub.intercept = refuse_the_rest
    assert "trying again" not in fetch(program).stderr
    assert len(taken) == (requests or -(-len(hub.files[NAME]) // (1 << 18)))
    assert cached(hub) == {NAME: hub.files[NAME]}


def test_an_expired_token_does_not_block_a_public_model(program, hub):
    refuse = answer(401, b"{}", {"X-Error-Message": "Invalid credentials"})
    hub.intercept = lambda handler: handler.headers["Authorization"] and refuse(handler)
    hub.token, expired = "hf_new", {"HF_TOKEN": "hf_old"}
    message = only_error(fetch(program, status=1, env=expired))
    assert "(Invalid credentials)" in message and "may have expired" in message
    hub.token = None
    assert fetch(program, env=expired).stderr.count("without your token") == 1


def test_a_wait_that_is_no_number_is_a_misuse(program, hub):
    message = only_error(fetch(program, status=2, env={"DS4P_HUB_PATIENCE": "long"}))
    assert "DS4P_HUB_PATIENCE takes a number of seconds" in message
