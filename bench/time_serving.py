#!/usr/bin/env python3
"""Time what `ds4-pager serve` does for several conversations, after a restart, and after sleeping.

The model is one of make_model.py's. Options after -- go to the server, as in -- --vram 22G.
The exit status is 1 if company, a restart or sleep changes a reply.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compare_server import serving
from run_cases import print_rows

FIRST_PLANTED, CONVERSATIONS = 1000, 4


@dataclass(frozen=True)
class Reply:
    choices: Any
    seconds: float


def fetch(port: int, path: str, body: dict[str, Any] | None = None) -> Any:
    data = json.dumps(body).encode() if body else None
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", data) as response:
        return json.load(response)


def ask(port: int, prompt: list[int], tokens: int = 1) -> Reply:
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    start = time.perf_counter()
    answer = fetch(port, "/v1/completions", body | {"logprobs": 1})
    return Reply(answer["choices"], time.perf_counter() - start)


def wait_for(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.02)


def noise(length: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(FIRST_PLANTED), k=length)


def check_same(ours: Reply, expected: Reply, cause: str) -> None:
    if ours.choices != expected.choices:
        sys.exit(f"{cause} changed a reply")


class Trial:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.program, self.tokens = arguments.program, arguments.n
        self.long_prompt, self.history = arguments.p, arguments.history
        context = 2 * max(self.long_prompt, self.history, CONVERSATIONS * self.tokens) + 1024
        self.options = ["-m", arguments.model, "-c", str(context), "--hot-list", "off"]
        self.options += ["--draft", "off", "--prefetch", "exact", *arguments.options]

    def serving(self, *options: str) -> AbstractContextManager[int]:
        return serving(self.program, [*self.options, *options])

    def company(self) -> Iterator[tuple[str, str]]:
        """The conversations go through different stretches of the planted text."""
        prompts = [[FIRST_PLANTED + i * self.tokens] for i in range(CONVERSATIONS)]
        with self.serving("--wait-fill", "--no-history") as port, ThreadPoolExecutor() as pool:
            alone = [ask(port, prompt, self.tokens) for prompt in prompts]
            start = time.perf_counter()
            together = list(pool.map(lambda prompt: ask(port, prompt, self.tokens), prompts))
            seconds, seconds_alone = time.perf_counter() - start, sum(r.seconds for r in alone)
            for ours, expected in zip(together, alone, strict=True):
                check_same(ours, expected, "company")
            yield "One conversation, tokens/s", f"{CONVERSATIONS * self.tokens / seconds_alone:.1f}"
            yield "Four together, against that", f"{seconds_alone / seconds:.2f}"

            undisturbed = ask(port, noise(self.long_prompt, 1)).seconds
            long = pool.submit(ask, port, noise(self.long_prompt, 2))
            time.sleep(undisturbed / 3)
            yield "A short request during a long prompt, s", f"{ask(port, noise(8, 3)).seconds:.2f}"
            yield "The long prompt's loss", f"{1 - undisturbed / long.result().seconds:.1%}"

    def remembering(self) -> Iterator[tuple[str, str]]:
        history = noise(self.history, 4)
        with self.serving("--sleep-idle-seconds", "2", "--wait-fill") as port:
            expected = ask(port, history)
            wait_for(lambda: fetch(port, "/props")["is_sleeping"])
            woken = ask(port, history)
            check_same(woken, expected, "sleep")
            yield "The first token after sleeping, s", f"{woken.seconds:.2f}"
        with self.serving() as port:
            resumed = ask(port, history)
            check_same(resumed, expected, "a restart")
        with self.serving() as port:
            delay = resumed.seconds - ask(port, noise(8, 5)).seconds
        yield "After a restart, later than a prompt of 8, s", f"{delay:.2f}"


@contextmanager
def own_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model")
    add("options", nargs="*", help="after --, options for the server")
    add("--program", type=Path, default=Path(__file__).parents[1] / "build/ds4-pager")
    add("-n", type=int, default=250, help="tokens in each reply; default: %(default)s")
    add("-p", type=int, default=32768, help="tokens in the long prompt; default: %(default)s")
    add("--history", type=int, default=60000, help="tokens to remember; default: %(default)s")
    arguments = parser.parse_intermixed_args()
    if min(arguments.n, arguments.p, arguments.history) < 1:
        parser.error("-n, -p and --history must be at least 1")
    trial = Trial(arguments)
    with own_cache():
        print_rows([["Measure", "Result"], *map(list, [*trial.company(), *trial.remembering()])])


if __name__ == "__main__":
    main()
