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
from run_cases import drop_from_page_cache, print_rows

FIRST_PLANTED, CONVERSATIONS, SCORED_TOKENS = 1000, 4, 32


@dataclass(frozen=True)
class Reply:
    choices: Any
    seconds: float


def fetch(port: int, path: str, body: dict[str, Any] | None = None) -> Any:
    data = json.dumps(body).encode() if body else None
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", data) as response:
        return json.load(response)


def ask(port: int, prompt: list[int], tokens: int = 1, scores: int | None = 1) -> Reply:
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    start = time.perf_counter()
    answer = fetch(port, "/v1/completions", body | {"logprobs": scores})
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
        self.program, self.model, self.tokens = arguments.program, arguments.model, arguments.n
        self.long_prompt, self.history = arguments.p, arguments.history
        context = max(self.long_prompt, self.history, CONVERSATIONS * self.tokens) + 2048
        self.options = ["-m", str(self.model), "-c", str(context), "--hot-list", "off"]
        self.options += ["--draft", "off", "--prefetch", "exact", *arguments.options]
        # The conversations go through different stretches of the planted text.
        self.prompts = [[FIRST_PLANTED + i * self.tokens] for i in range(CONVERSATIONS)]

    def serving(self, *options: str) -> AbstractContextManager[int]:
        return serving(self.program, [*self.options, *options])

    def converse(self, port: int, at_once: int) -> Reply:
        """Scores show every bit, but take time, so short replies after the timed ones have them."""
        with ThreadPoolExecutor(at_once) as pool:
            start = time.perf_counter()
            timed = list(pool.map(lambda ids: ask(port, ids, self.tokens, None), self.prompts))
            seconds = time.perf_counter() - start
            scored = pool.map(lambda ids: ask(port, ids, SCORED_TOKENS), self.prompts)
            return Reply([reply.choices for reply in [*timed, *scored]], seconds)

    def interrupting(self, port: int) -> Iterator[tuple[str, str]]:
        undisturbed = ask(port, noise(self.long_prompt, 1)).seconds
        with ThreadPoolExecutor() as pool:
            long = pool.submit(ask, port, noise(self.long_prompt, 2))
            time.sleep(undisturbed / 3)
            yield "A short request during a long prompt, s", f"{ask(port, noise(8, 3)).seconds:.2f}"
            yield "The long prompt's loss", f"{1 - undisturbed / long.result().seconds:.1%}"

    def measure(self) -> Iterator[tuple[str, str]]:
        """Alone and together have a server each, since the policy learns a text that it has met."""
        drop_from_page_cache(self.model)
        with self.serving("--wait-fill", "--no-history") as port:
            alone = self.converse(port, 1)
            yield "One conversation, tokens/s", f"{CONVERSATIONS * self.tokens / alone.seconds:.1f}"
            yield from self.interrupting(port)
        history = noise(self.history, 4)
        drop_from_page_cache(self.model)
        with self.serving("--wait-fill", "--sleep-idle-seconds", "2") as port:
            together = self.converse(port, CONVERSATIONS)
            check_same(together, alone, "company")
            yield "Four together, against one", f"{alone.seconds / together.seconds:.2f}"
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
    add("model", type=Path)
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
        print_rows([["Measure", "Result"], *map(list, trial.measure())])


if __name__ == "__main__":
    main()
