#!/usr/bin/env python3
"""Time prompts and decoding on the CPU alone, with ds4-pager and llama.cpp in turn.

Alternating short runs exposes both to the same disturbances. Build llama.cpp for this processor:
a packaged one may be several times slower.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from run_cases import print_rows

TESTS = ("Prompt", "Decode")


def reports_of(command: list[object], model: Path, args: argparse.Namespace) -> list[Any]:
    """A report for each of TESTS. Both programs spell these options alike."""
    command = [*command, "-m", model, "-t", args.threads, "-p", args.prompt, "-n", args.tokens]
    with tempfile.TemporaryDirectory() as state:
        result = subprocess.run(
            [str(word) for word in [*command, "-r", 1, "-o", "jsonl"]],
            env=os.environ | {"XDG_STATE_HOME": state},
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    if result.returncode != 0:
        sys.exit(f"{result.stderr[-2000:]}{command[0]} ended with status {result.returncode}")
    return [json.loads(line) for line in result.stdout.splitlines()]


def compare(model: Path, args: argparse.Namespace) -> list[list[str]]:
    ours, theirs = [], []
    for _ in range(args.repetitions):
        command = [args.program, "bench", "--device", "cpu", "--hot-list", "off"]
        ours.append(
            [report["bench"]["tokens_per_s"] for report in reports_of(command, model, args)]
        )
        command = [args.llama_bench, "-ngl", 0]
        theirs.append([report["avg_ts"] for report in reports_of(command, model, args)])
    rows = []
    for index, test in enumerate(TESTS):
        speeds = [[run[index] for run in runs] for runs in (ours, theirs)]
        ratios = [our / their for our, their in zip(*speeds, strict=True)]
        medians = [f"{statistics.median(runs):.1f}" for runs in speeds]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        rows.append([model.name, test, *medians, ratio])
    return rows


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("llama_bench", type=Path, help="llama.cpp's llama-bench")
    add("models", type=Path, nargs="+", metavar="model")
    add("--program", type=Path, default=Path("build/ds4-pager"), help="default: %(default)s")
    add("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all")
    add("-p", "--prompt", type=int, default=256, help="its tokens (default: %(default)s)")
    add("-n", "--tokens", type=int, default=64, help="to decode (default: %(default)s)")
    add("-r", "--repetitions", type=int, default=5, help="default: %(default)s")
    args = parser.parse_args()
    for path in (args.llama_bench, args.program, *args.models):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    if min(args.threads, args.prompt, args.tokens, args.repetitions) < 1:
        parser.error("-t, -p, -n and -r must be at least 1")
    args.llama_bench, args.program = args.llama_bench.resolve(), args.program.resolve()
    return args


def main() -> None:
    args = parse_arguments()
    rows = [["Model", "Test", "ds4-pager, tok/s", "llama.cpp", "Ratio, and its range"]]
    for model in args.models:
        rows += compare(model, args)
    print_rows(rows)


if __name__ == "__main__":
    main()
