#!/usr/bin/env python3
"""Compare prefill and decode through `ds4-pager serve`, timed by its client, with `bench`.

Needs only the standard library. Options after -- go to both commands, as in -- --vram 22G.
"""

import argparse
import http.client
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

WARM_UP_TOKENS = 16  # as in `bench`


@dataclass(frozen=True)
class Work:
    prompt: int
    prompts: int
    reply: int


@dataclass(frozen=True)
class Speeds:
    prefill: float
    decode: float


def time_bench(program: Path, options: list[str], work: Work) -> Speeds:
    tests = ["-p", ",".join([str(work.prompt)] * work.prompts), "-n", str(work.reply), "-r", "1"]
    command = [str(program), "bench", *options, *tests, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    *prefills, decode = map(json.loads, done.stdout.splitlines())
    rates = [report["prefill"]["tokens_per_s"] for report in prefills]
    return Speeds(statistics.median(rates), decode["decode"]["tokens_per_s"])


def time_request(port: int, prompt: list[int], tokens: int) -> float:
    """From connecting to the end of the stream, with the prompt cache on as clients have it."""
    body = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "seed": 1, "stream": True}
    data = json.dumps(body | {"stream_options": {"include_usage": True}})
    start = time.perf_counter()
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/completions", data)
    lines = list(connection.getresponse())
    seconds = time.perf_counter() - start
    connection.close()
    events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    if not events or events[-1].get("usage", {}).get("completion_tokens") != tokens:
        sys.exit(f"the server did not give {tokens} tokens: {lines[-2:]!r}")
    return seconds


@contextmanager
def serving(program: Path, options: list[str]) -> Iterator[int]:
    """Yields the port."""
    command = [str(program), "serve", *options, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            log = ""
            while not (found := re.search(r"Listening on \S+:(\d+),", log)):
                if not (line := server.stderr.readline()):
                    sys.exit(log)
                log += line
            yield int(found[1])
        finally:
            server.terminate()
            server.communicate()


def time_server(program: Path, options: list[str], work: Work, vocabulary: int) -> Speeds:
    with serving(program, [*options, "--no-history"]) as port:
        rng = random.Random(1)
        time_request(port, [0] * WARM_UP_TOKENS, WARM_UP_TOKENS + 1)
        prompts = [rng.choices(range(vocabulary), k=work.prompt) for _ in range(work.prompts)]
        rates = [work.prompt / time_request(port, prompt, 1) for prompt in prompts]
        # Its one token of prompt is evaluated as the others are.
        return Speeds(statistics.median(rates), work.reply / time_request(port, [1], work.reply))


def vocabulary_of(program: Path, model: str) -> int:
    """`run` says how many tokens there are when it is given one that is not."""
    command = [str(program), "run", "-m", model, "--tokens", str(2**31)]
    complaint = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    if not (found := re.search(r"0 to (\d+)", complaint)):
        sys.exit(complaint)
    return int(found[1]) + 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("options", nargs="*", help="after --, options for both commands")
    parser.add_argument(
        "--program", type=Path, default=Path(__file__).parents[1] / "build/ds4-pager"
    )
    parser.add_argument("-p", type=int, default=4096, help="tokens in a prompt; default: 4096")
    parser.add_argument("--prompts", type=int, default=3, help="their median counts; default: 3")
    parser.add_argument("-n", type=int, default=500, help="tokens to decode; default: 500")
    parser.add_argument(
        "--within", type=float, default=5, help="fail if slower by more, in percent"
    )
    arguments = parser.parse_intermixed_args()
    work = Work(arguments.p, arguments.prompts, arguments.n)
    options = ["-m", arguments.model, "-c", str(max(work.prompt, work.reply) + 2 * WARM_UP_TOKENS)]
    options += ["--wait-fill", "--hot-list", "off", "--draft", "off", *arguments.options]

    vocabulary = vocabulary_of(arguments.program, arguments.model)
    bench = time_bench(arguments.program, options, work)
    served = time_server(arguments.program, options, work, vocabulary)
    rows = [("prefill", bench.prefill, served.prefill), ("decode", bench.decode, served.decode)]
    print("| tokens/s | bench | server | difference |\n|---|---|---|---|")
    for name, alone, through in rows:
        print(f"| {name} | {alone:.1f} | {through:.1f} | {through / alone - 1:+.1%} |")
    if any(through < alone * (1 - arguments.within / 100) for _, alone, through in rows):
        sys.exit(f"the server is more than {arguments.within:g}% slower")


if __name__ == "__main__":
    main()
