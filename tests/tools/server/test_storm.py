"""Concurrent requests meet cancellations, failed reads, a full disk and kill -9 during saves."""

import contextlib
import http.client
import json
import os
import random
import resource
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.program import BUILD, HANG_SECONDS
from support.serving import serving, wait_for
from support.small_model import Shape, write_small_model
from support.talking_models import write_random_v4

TEXT = "/v1/completions"
CLIENTS, KILLS = 6, int(os.environ.get("DS4P_STORM_KILLS", 2))
# These bits do not depend on the prefix that was reused, so any wrong state shows in the reply.
EXACT = (
    "--no-rounding",
    "-c",
    3000,
    "-b",
    64,
    "--vram-slots",
    4,
    "--ram-slots",
    4,
    "--io",
    "threads",
)


def family_of_prompts(rng):
    """They grow from one another, across a page's end."""
    prompts = [[rng.randrange(32, 127) for _ in range(length)] for length in (500, 3, 60)]
    for _ in range(11):
        parent = rng.choice(prompts)
        kept = rng.choice([len(parent), len(parent), rng.randint(1, len(parent))])
        prompts.append(parent[:kept] + [rng.randrange(32, 127) for _ in range(rng.randint(1, 40))])
    sampling = {"max_tokens": 10, "top_k": 0, "logprobs": 1, "ignore_eos": True}
    return [{"prompt": prompt, "seed": seed, **sampling} for seed, prompt in enumerate(prompts)]


class Storm:
    def __init__(self, bodies, expected):
        self.bodies, self.expected = bodies, expected
        self.outcomes, self.lock = Counter(), threading.Lock()

    def ask(self, server, rng):
        index = rng.randrange(len(self.bodies))
        if rng.random() < 0.2:
            novel = {"prompt": [*self.bodies[index]["prompt"], rng.randrange(32, 127)]}
            with contextlib.closing(
                server.send(TEXT, self.bodies[index] | novel | {"max_tokens": -1})
            ):
                time.sleep(rng.random() / 20)
            return "cancelled"
        with contextlib.closing(server.send(TEXT, self.bodies[index])) as connection:
            response = connection.getresponse()
            answer = json.load(response)
        if response.status != 200:
            assert "Input/output error" in answer["error"]["message"]
            return "failed"
        assert answer["choices"] == self.expected[index]
        return "finished"

    def keep_asking(self, server, seed):
        rng = random.Random(seed)
        with contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                outcome = self.ask(server, rng)
                with self.lock:
                    self.outcomes[outcome] += 1

    def await_more(self, outcome, count, clients):
        goal = self.outcomes[outcome] + count
        wait_for(lambda: self.outcomes[outcome] >= goal or any(each.done() for each in clients))


def kill_during_a_save(server, folder):
    def is_caught():
        if not any(folder.glob("[0-9a-f]*.tmp")):
            return False
        server.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
        caught = any(folder.glob("[0-9a-f]*.tmp"))
        server.process.send_signal(signal.SIGKILL if caught else signal.SIGCONT)
        return caught

    deadline = time.monotonic() + HANG_SECONDS
    while not is_caught():
        assert time.monotonic() < deadline
        time.sleep(0.0002)


@pytest.mark.sanitize
@pytest.mark.parametrize("family", ["v4", "qwen3"])
def test_every_finished_request_gets_its_own_text(tmp_path, monkeypatch, family):
    path, failing = tmp_path / "model.gguf", tmp_path / "failing"
    model = (
        write_random_v4(path)
        if family == "v4"
        else write_small_model(path, Shape(layers=1, experts=16))
    )
    folder, bodies = tmp_path / "cache/ds4-pager/conversations", family_of_prompts(random.Random(1))
    with serving(tmp_path / "alone", model, *EXACT, "--no-history") as server:
        storm = Storm(bodies, [server.ask(TEXT, body)["choices"] for body in bodies])

    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "libfailing_disk.so"))
    monkeypatch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0")
    monkeypatch.setenv("FAILING_DISK", str(failing))
    monkeypatch.setenv("FAILING_READS", "3")
    options = (*EXACT, "--cache-ram", "300K", "--cache-disk", "20M", "--wait-fill")
    for life in range(KILLS):
        with (
            ThreadPoolExecutor(CLIENTS) as pool,
            serving(tmp_path, model, *options, status=-9) as server,
        ):
            clients = [
                pool.submit(storm.keep_asking, server, life * CLIENTS + i) for i in range(CLIENTS)
            ]
            goal = storm.outcomes["failed"] + 2
            while storm.outcomes["failed"] < goal and not any(each.done() for each in clients):
                failing.touch()  # a read is tried three times, and may be only a prefetch
                wait_for(lambda: not failing.exists())
                storm.await_more("finished", 8, clients)
            _, most = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(
                server.process.pid, resource.RLIMIT_FSIZE, (server.log.stat().st_size + 4000, most)
            )
            storm.await_more("finished", 8, clients)
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
            storm.await_more("finished", 8, clients)
            kill_during_a_save(server, folder)
        for client in clients:
            client.result()
        assert "damaged" not in server.log.read_text()

    with serving(tmp_path, model, *options) as server:
        assert not list(folder.glob("*.tmp"))
        assert [server.ask(TEXT, body)["choices"] for body in bodies] == storm.expected
        assert server.stats()["prompt_cache"]["tokens_from_disk"] > 0
        assert "damaged" not in server.log.read_text()
    assert storm.outcomes["cancelled"] and storm.outcomes["failed"]
