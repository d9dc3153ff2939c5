#!/usr/bin/env python3
"""Checks on a card what CI cannot: a long run under a tight budget, and compute-sanitizer.

    DS4P_BUILD=build tests/soak.py --device cuda:0

It needs numpy and gguf, and a build with DS4P_TESTS. Exit status 1 means that a check failed.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from support.deepseek4_model import TWO_BIT, Shape, write_v4_model
from support.program import BUILD, EXECUTABLE
from support.small_model import write_small_model

SHAPE = Shape(ratios=(0, 4, 128), hashed_layers=1)
TIGHT = ("--vram-slots", 9, "--ram-slots", 9)
MIB = 1 << 20
# A leak of 64 bytes a token would exceed this.
GROWTH_ALLOWED = MIB


@dataclass
class Run:
    digest: str
    stats: dict
    samples: list[tuple[int, int]]  # tokens so far, and anonymous resident bytes


def command(model, device, *options):
    prompt = ",".join(map(str, range(20)))
    words = ["run", "-m", model, "--device", device, "--tokens", prompt, "--ignore-eos", *options]
    return [EXECUTABLE, *map(str, words)]


def anonymous_bytes(pid):
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) << 10 if found else 0


def generate(folder, model, device, tokens, context, *options):
    """The logits come through a pipe, so the program is alive whenever its memory is read."""
    reader, writer = os.pipe()
    sampling = ("-n", tokens, "-c", context, "--temp", 1, "--seed", 1, "--wait-fill")
    outputs = ("--logits-out", f"/dev/fd/{writer}", "--stats-json", folder / "stats.json")
    words = command(model, device, *sampling, *outputs, *options)
    digest, samples = hashlib.sha256(), []
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=log, pass_fds=[writer]) as run,
        open(reader, "rb") as logits,
    ):
        os.close(writer)
        while rows := logits.read(100 * SHAPE.vocabulary * 4):
            digest.update(rows)
            samples.append((100 * len(samples) + 100, anonymous_bytes(run.pid)))
    if run.returncode != 0:
        sys.exit((folder / "log").read_text())
    return Run(digest.hexdigest(), json.loads((folder / "stats.json").read_text()), samples)


def verdict(passed, text):
    print(f"{'ok  ' if passed else 'FAIL'} {text}", flush=True)
    return passed


def soak(folder, model, device, tokens):
    context = tokens + 64
    resident = generate(folder, model, device, tokens, context)
    short = generate(folder, model, device, 200, context, *TIGHT)
    tight = generate(folder, model, device, tokens, context, *TIGHT)
    decode = tight.stats["decode"]
    steady = [size for done, size in tight.samples if tokens / 10 <= done < tokens - 200]
    growth = max(steady) - steady[0]
    # The CPU's sequence state is host memory, and is touched as it fills.
    allowed = GROWTH_ALLOWED + (tight.stats["plan"]["state_bytes"] if device == "cpu" else 0)
    peaks = [run.stats["device"] for run in (short, tight)]
    taken = [peak.get("peak_driver_bytes", peak["peak_bytes"]) for peak in peaks]
    found = {tier: decode[tier] for tier in ("vram_hits", "ram_hits", "disk_reads")}
    return [
        verdict(
            decode["tokens"] >= tokens - 1 and all(found.values()),
            f"{decode['tokens']} tokens at {decode['tokens_per_s']:.0f}/s through {found}",
        ),
        verdict(
            tight.digest == resident.digest and resident.stats["decode"]["disk_reads"] == 0,
            f"logits hash to {tight.digest[:16]}, and resident to {resident.digest[:16]}",
        ),
        verdict(growth <= allowed, f"host memory grew by {growth} bytes from {steady[0]}"),
        verdict(
            taken[1] <= taken[0] and peaks[0]["peak_bytes"] == peaks[1]["peak_bytes"],
            f"device memory: {taken[0]} bytes after 200 tokens, {taken[1]} at the end",
        ),
    ]


def sanitize(sanitizer, tool, name, words, device, seconds):
    words = [sanitizer, "--tool", tool, "--error-exitcode", "99", "--print-limit", "5", *words]
    limited = ["timeout", "--kill-after=2", str(seconds), *words]
    environment = os.environ | {"DS4P_TEST_DEVICE": device}
    done = subprocess.run(limited, env=environment, capture_output=True, errors="replace")
    lines = [line for line in done.stdout.splitlines() if "=========" in line]
    summary = "out of time" if done.returncode in (124, 137) else "".join(lines[-1:]).strip("= ")
    if done.returncode != 0:
        print("\n".join(lines[:40] + done.stderr.splitlines()[-5:]))
    return verdict(done.returncode == 0, f"{tool} of {name}: {summary}")


def sanitize_all(folder, model, device, seconds):
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if not device.startswith("cuda") or not sanitizer:
        print("SKIPPED compute-sanitizer, which needs the CUDA toolkit and an NVIDIA card")
        return []
    other = write_small_model(folder / "qwen.gguf")
    cases = {"every kernel": [BUILD / "kernels_check"]}
    jobs = [(tool, "every kernel") for tool in ("memcheck", "racecheck", "synccheck")]
    for name, path in [("deepseek4", model), ("qwen3moe", other)]:
        cases[name] = command(path, device, "-n", 8, *TIGHT)
        jobs.append(("memcheck", name))
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda j: sanitize(sanitizer, *j, cases[j[1]], device, seconds), jobs))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", required=True)
    parser.add_argument("--tokens", type=int, default=20000, help="at least 1000")
    parser.add_argument("--sanitizer-seconds", type=int, default=25)
    parser.add_argument("--only", choices=["soak", "sanitizer"])
    args = parser.parse_args()
    start, results = time.monotonic(), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["XDG_STATE_HOME"] = name
        model = write_v4_model(folder / "v4.gguf", SHAPE, TWO_BIT)
        if args.only != "soak":
            results += sanitize_all(folder, model, args.device, args.sanitizer_seconds)
        if args.only != "sanitizer":
            results += soak(folder, model, args.device, max(args.tokens, 1000))
    print(f"{sum(results)} of {len(results)} checks passed in {time.monotonic() - start:.0f} s")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
