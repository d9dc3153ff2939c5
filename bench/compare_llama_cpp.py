#!/usr/bin/env python3
"""Decode one benchmark model with ds4-pager and with llama.cpp, in the same VRAM.

llama.cpp gets as many bytes of experts in VRAM as ds4-pager's plan has, and is run once for each
setting. Both decode greedily, so both follow the planted routing; llama-bench would not.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from run_cases import (
    PLAIN,
    drop_from_page_cache,
    is_planted_text,
    print_rows,
    run_watching_vram,
    table_wait,
    tier_shares,
)

PROMPT = "Go"
CONTEXT = "8192"
# Without mmap the experts are in pinned memory, which its copies need to reach full speed.
CACHE = "--cpu-moe --load-mode none --moe-cache-mib {mebibytes}"
GREEDY = "--temp 0 --ignore-eos -no-cnv --no-display-prompt"
DECODE_TIME = re.compile(r" eval time = +([\d.]+) ms / +(\d+) runs")
SETTINGS = {
    "layers": "--n-cpu-moe {cpu_layers}",
    "layers-unmapped": "--n-cpu-moe {cpu_layers} --load-mode none",
    "layers-no-mmap": "--n-cpu-moe {cpu_layers} --no-mmap",  # the same, in older builds
    "cache": CACHE,
    "cache+cpu": CACHE + " --moe-cache-cpu-share 0.2",
}


@dataclass(frozen=True)
class Outcome:
    engine: str
    options: list[str]
    tokens_per_s: float
    peak_vram_bytes: int | None


def run(command: list[object], tokens: int, log: Path) -> int | None:
    """Returns the peak VRAM. Exits unless the run prints the planted text."""
    words = [str(word) for word in command]
    print("==", shlex.join(words), file=sys.stderr, flush=True)
    with log.open("wb") as errors:
        status, text, peak = run_watching_vram(words, {"XDG_STATE_HOME": str(log.parent)}, errors)
    if status != 0 or not is_planted_text(text, tokens):
        print(log.read_text(errors="replace")[-2000:], file=sys.stderr)
        sys.exit(f"{words[0]} ended with status {status}, having printed {text[:60]!r}")
    return peak


def has_table(args: argparse.Namespace) -> bool:
    plan = subprocess.check_output([args.program, "plan", "-m", args.model, "--json"])
    return bool(json.loads(plan)["model"].get("table_bytes"))


def run_ours(args: argparse.Namespace, folder: Path) -> tuple[Outcome, dict[str, Any]]:
    options, stats = ["--vram", args.vram], folder / "stats.json"
    command = [args.program, "run", "-m", args.model, "--raw", "-p", PROMPT, "-c", CONTEXT]
    command += ["-n", args.tokens, *PLAIN.split(), *options, "--stats-json", stats]
    if has_table(args):
        drop_from_page_cache(args.model)
    peak = run(command, args.tokens, folder / "log")
    report = json.loads(stats.read_text())
    return Outcome("ds4-pager", options, report["decode"]["tokens_per_s"], peak), report


def run_theirs(args: argparse.Namespace, options: list[str], folder: Path) -> Outcome:
    command = [args.llama_completion, "-m", args.model, "-p", PROMPT, "-c", CONTEXT]
    command += ["-n", args.tokens, *GREEDY.split()]
    peak = run([*command, "-ngl", 999, "--fit", "off", *options], args.tokens, folder / "log")
    log = (folder / "log").read_text(errors="replace")
    timing = DECODE_TIME.search(log)
    if not timing:
        sys.exit(f"{args.llama_completion} printed no decode time")
    return Outcome("llama.cpp", options, 1000 * int(timing[2]) / float(timing[1]), peak)


def supported_settings(program: Path) -> list[str]:
    return settings_in(subprocess.check_output([program, "--help"], text=True))


def settings_in(usage: str) -> list[str]:
    return [
        name
        for name, options in SETTINGS.items()
        if all(word in usage for word in options.split() if word.startswith("--"))
    ]


def fill_in(setting: str, report: dict[str, Any]) -> list[str]:
    model, room = report["model"], report["plan"]["vram_slot_bytes"]
    cpu_layers = max(model["layers"] - round(model["layers"] * room / model["expert_bytes"]), 0)
    options = SETTINGS.get(setting, setting)
    return shlex.split(options.format(mebibytes=room >> 20, cpu_layers=cpu_layers))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("llama_completion", type=Path, help="llama.cpp's llama-completion")
    add("model", type=Path, help="from make_model.py; llama.cpp refuses a folded one")
    add("--program", type=Path, default=Path("build/ds4-pager"), help="default: %(default)s")
    add("--vram", default="22G", help="default: %(default)s")
    add("-n", "--tokens", type=int, default=1000, help="to decode (default: %(default)s)")
    add(
        "--setting",
        action="append",
        help=f"one of {', '.join(SETTINGS)}, or llama.cpp's own options; default: all that it has",
    )
    args = parser.parse_args()
    for path in (args.llama_completion, args.model, args.program):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    args.llama_completion, args.program = args.llama_completion.resolve(), args.program.resolve()
    return args


def main() -> None:
    args = parse_arguments()
    settings = args.setting or supported_settings(args.llama_completion)
    with tempfile.TemporaryDirectory() as folder:
        ours, report = run_ours(args, Path(folder))
        outcomes = [ours]
        print(f"   {ours.tokens_per_s:.1f} tokens/s", file=sys.stderr)
        for setting in settings:
            outcomes.append(run_theirs(args, fill_in(setting, report), Path(folder)))
            print(f"   {outcomes[-1].tokens_per_s:.1f} tokens/s", file=sys.stderr)
    rows = [["Engine", "Options", "Decode, tok/s", "Peak VRAM, GiB"]]
    for outcome in outcomes:
        peak = f"{outcome.peak_vram_bytes / 2**30:.2f}" if outcome.peak_vram_bytes else ""
        rows.append(
            [outcome.engine, " ".join(outcome.options), f"{outcome.tokens_per_s:.1f}", peak]
        )
    print_rows(rows)
    print(f"\n{report['model']['name']!r} on {report['device']['name']!r}")
    print(f"ds4-pager's device / RAM / disk, %: {tier_shares({'report': report}, 'decode')}")
    if wait := table_wait({"report": report}):
        print(f"Its wait for the table, %: {wait}")


if __name__ == "__main__":
    main()
