#!/usr/bin/env python3
"""Run benchmark cases on the models of make_model.py, and print a table.

Options after -- go to every `ds4-pager run`, and override the case's own. The exit status is 1 if
a run fails, prints the wrong text or exceeds its plan, or if logits differ between cases.
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from planted.dspark import drafter_path

Result = dict[str, Any]
SHORT_PROMPT = 4
TOKENS_AFTER_LONG_PROMPT = 16
COMMON = "--temp 0 --ignore-eos --wait-fill --prefetch exact --hot-list off"
PLAIN = f"{COMMON} --draft off"  # the planted text repeats itself, which would flatter lookup


@dataclass(frozen=True)
class Case:
    model: str
    options: str
    prompt_tokens: int = SHORT_PROMPT
    environment: dict[str, str] = field(default_factory=dict)
    most_tokens: int = sys.maxsize  # to decode, if its model's routing repeats sooner than most
    decodes_in_full: bool = False  # even after a long prompt
    drafter: str = ""  # which of the planted ones
    plain: str = ""  # the same case without it


CASES = {
    "qwen3-ram": Case("qwen3", "--vram 22G -c 8192"),
    "qwen3-ssd": Case("qwen3", "--vram 10G --ram 10G -c 8192 --strict"),
    "qwen3.6-ram": Case("qwen36", "--vram 22G -c 8192"),
    "qwen3.6-prefill": Case("qwen36", "--vram 22G -c 8192", prompt_tokens=4096),
    "qwen3.8-ram": Case("qwen38", "--vram 22G -c 8192"),
    "qwen3.8-prefill": Case("qwen38", "--vram 22G -c 8192", prompt_tokens=4096),
    "qwen3.8-long": Case(
        "qwen38", "--vram 22G -c 102400", prompt_tokens=100000, decodes_in_full=True
    ),
    "gpt-oss-ram": Case("gpt_oss", "--vram 22G -c 8192", most_tokens=399),
    "gpt-oss-prefill": Case("gpt_oss", "--vram 22G -c 8192", prompt_tokens=4096),
    "v4-ram": Case("deepseek4", "--vram 22G -c 8192"),
    "v4-ram-no-cpu": Case("deepseek4", "--vram 22G -c 8192 --cpu-experts off"),
    "v4-resident": Case("deepseek4", "--vram 88G --ram 2G -c 8192"),
    "v4-ssd": Case("deepseek4", "--vram 22G --ram 32G -c 8192 --strict"),
    "v4-ram-pair": Case("deepseek4", "--device {pair} --vram 22G,15G -c 8192"),
    "v4-ssd-pair": Case("deepseek4", "--device {pair} --vram 22G,15G --ram 32G -c 8192 --strict"),
    "v4-desktop": Case(
        "deepseek4",
        "--vram 22G --ram 48G -c 8192 --strict -t 8",
        environment={"DS4P_CPU_ISA": "avx2"},
    ),
    "v4-small": Case("deepseek4", "--vram 11G --ram 8G -c 8192 --strict"),
    "v4-prefill": Case("deepseek4", "--vram 22G -c 8192", prompt_tokens=4096),
    "v4-long": Case("deepseek4", "--vram 22G -c 33792", prompt_tokens=32768),
}
for prefix, model in (("glm5.3", "glm53"), ("v4.1", "deepseek41")):
    CASES |= {
        f"{prefix}-ram": Case(model, "--vram 22G -c 8192"),
        f"{prefix}-ssd": Case(model, "--vram 22G --ram 48G -c 8192 --strict"),
        f"{prefix}-prefill": Case(model, "--vram 22G -c 8192", prompt_tokens=4096),
        f"{prefix}-long": Case(
            model, "--vram 22G -c 102400", prompt_tokens=100000, decodes_in_full=True
        ),
    }
DRAFTED = {
    f"{plain}-planted-{drafter}": replace(CASES[plain], drafter=drafter, plain=plain)
    for plain, drafters in {
        "v4-ram": ("mixed", "code", "wrong"),
        "v4-resident": ("mixed", "wrong"),
        "v4-ssd": ("mixed", "wrong"),
    }.items()
    for drafter in drafters
}
CASES |= DRAFTED
ONLY_IF_NAMED = {
    *DRAFTED,
    "qwen3.8-long",
    "glm5.3-long",
    "v4.1-long",
    "v4-ram-no-cpu",
    "v4-resident",
    "v4-small",
    "v4-long",
    "v4-ram-pair",
    "v4-ssd-pair",
}


def vram_in_use() -> int | None:
    """Over all cards, by their drivers' own count; None if there are none."""
    amd = Path("/sys/class/drm").glob("card*/device/mem_info_vram_used")
    counts = []
    for path in {path.resolve() for path in amd}:
        with suppress(OSError):  # a card that is asleep, or being reset, refuses
            counts.append(int(path.read_text()))
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        mebibytes = subprocess.run(query, capture_output=True, text=True, check=False).stdout
        counts += [int(line) << 20 for line in mebibytes.splitlines() if line.isdigit()]
    return sum(counts) if counts else None


def run_watching_vram(
    command: list[str], environment: dict[str, str], errors: IO[bytes] | None = None
) -> tuple[int, str, int | None]:
    """The exit status, the output, and the most that VRAM use rose, sampled every second."""
    before = vram_in_use()
    peak = before or 0
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=errors, env=os.environ | environment
    ) as process:
        while True:
            try:
                text = process.communicate(timeout=1)[0].decode(errors="replace")
                return process.returncode, text, None if before is None else peak - before
            except subprocess.TimeoutExpired:
                peak = max(peak, vram_in_use() or 0)


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.hexdigest()


def drop_from_page_cache(path: Path) -> None:
    """Every run reads the same rows of an n-gram table, which the last one would leave cached."""
    with suppress(OSError), path.open("rb") as file:  # the run will name the fault
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def prompt_ids(count: int, vocabulary: int = 128000) -> str:
    """A long prompt is uniform over ordinary ids. A short one suits the tiny model too."""
    is_small = count == SHORT_PROMPT or vocabulary < 128000
    rng, ids = random.Random(1), range(300, 1000) if is_small else range(3000, 128000)
    return ",".join(str(rng.choice(ids)) for _ in range(count))


def is_planted_text(text: str, tokens: int) -> bool:
    return text.split() == [f"t{i}" for i in range(tokens)]


def planned_vram(report: dict[str, Any]) -> int:
    plan = report["plan"]
    return sum(card["vram_bytes"] for card in [plan, *plan["helpers"]])


def replay(program: Path, trace: Path, report: dict[str, Any]) -> Any:
    """What `simulate` makes of a run's routing and of the tiers that it began with."""
    settings = ["--policy", report["settings"]["policy"], "--json"]
    command = [str(program.resolve()), "simulate", str(trace), *settings]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["decode"]


def common_options(program: Path, model: Path, drafter: str) -> list[str]:
    if drafter:
        return [*COMMON.split(), "-md", str(drafter_path(model, drafter)), "--draft", "auto"]
    usage = subprocess.run([program.resolve(), "run", "--help"], capture_output=True, check=False)
    return (PLAIN if b"--draft" in usage.stdout else COMMON).split()  # older ones never draft


def run_case(name: str, args: argparse.Namespace, folder: Path) -> Result:
    case, model = CASES[name], getattr(args, CASES[name].model)
    is_short = case.prompt_tokens == SHORT_PROMPT
    decodes = is_short or case.decodes_in_full
    tokens = min(args.tokens, case.most_tokens) if decodes else TOKENS_AFTER_LONG_PROMPT
    hashes = args.hash_logits and is_short
    options = common_options(args.program, model, case.drafter)
    options += case.options.format(pair=args.pair).split()
    options += ["-n", str(tokens), *args.run_options]
    # Writing a trace stops drafts.
    trace = folder / "run.trace" if args.simulate and not case.drafter else None
    stats, logits, prompt = folder / "stats.json", folder / "logits.f32", folder / "prompt.txt"
    prompt.write_text(prompt_ids(case.prompt_tokens))
    command = [args.program.resolve(), "run", "-m", model, "--tokens", f"@{prompt}", *options]
    command += ["--stats-json", stats, *(["--logits-out", logits] if hashes else [])]
    command += ["--trace-out", trace] if trace else []

    print(f"== {name}: {' '.join(options)}", file=sys.stderr, flush=True)
    if case.model in ("qwen38", "deepseek41"):
        drop_from_page_cache(model)
    start = time.monotonic()
    # Leaves the user's last run alone.
    environment = case.environment | {"XDG_STATE_HOME": str(folder)}
    status, text, sampled = run_watching_vram([str(word) for word in command], environment)
    result: Result = {"case": name, "options": options, "wall_s": time.monotonic() - start}
    if status != 0:
        return result | {"problems": [f"exit status {status}"]}

    report = json.loads(stats.read_text())
    device = report["device"]
    peak = max(device.get("peak_bytes", 0), device.get("peak_driver_bytes", 0), sampled or 0)
    checks = {
        "wrong text": not is_planted_text(text, tokens),
        "over the plan": peak > planned_vram(report),
    }
    return result | {
        "problems": [problem for problem, found in checks.items() if found],
        "logits_sha256": sha256(logits) if hashes else None,
        "peak_vram_bytes": peak,
        "sampled_vram_bytes": sampled,
        "report": report,
        "replay": replay(args.program, trace, report) if trace else None,
    }


def compare_logits(result: Result, earlier: list[Result]) -> None:
    for other in earlier:
        hashes = {result.get("logits_sha256"), other.get("logits_sha256")} - {None}
        if CASES[other["case"]].model == CASES[result["case"]].model and len(hashes) > 1:
            result["problems"].append(f"logits differ from {other['case']}")


def compare_speed(result: Result, earlier: list[Result]) -> None:
    for other in earlier:
        if (
            other["case"] == CASES[result["case"]].plain
            and "report" in other
            and "report" in result
        ):
            drafted, plain = (each["report"]["decode"]["tokens_per_s"] for each in (result, other))
            if plain:
                result |= {"plain_tokens_per_s": plain, "speed_ratio": drafted / plain}


def tokens_per_pass(result: Result) -> str:
    tokens, kept = result["report"]["decode"]["tokens"], result["report"]["draft"]["kept"]
    return f"{tokens / (tokens - kept):.2f}"


def tier_shares(result: Result, phase: str) -> str:
    counters = result["report"][phase]
    counts = (counters[tier] for tier in ("vram_hits", "ram_hits", "disk_reads"))
    return " / ".join(f"{100 * count / max(counters['uses'], 1):.1f}" for count in counts)


def table_wait(result: Result) -> str:
    decode = result["report"]["decode"]
    table = decode.get("table", {})  # older programs report none
    return f"{100 * table['wait_s'] / decode['seconds']:.1f}" if table.get("rows") else ""


def busy_rate(result: Result, link: str) -> str:
    report = result["report"]
    rate, ceiling = report[link]["bytes_per_s"], report["ceilings"].get(f"{link}_bytes_per_s")
    return f"{rate / 1e9:.2f}" + (
        f" ({rate / ceiling:.0%} of {ceiling / 1e9:.2f})" if ceiling else ""
    )


def vram_against_plan(result: Result) -> str:
    planned = planned_vram(result["report"])
    return f"{result['peak_vram_bytes'] / 2**30:.2f} / {planned / 2**30:.2f}"


def reads_per_token(result: Result) -> str:
    counts = [decode for decode in (result["report"]["decode"], result["replay"]) if decode]
    return " / ".join(f"{count['disk_reads'] / max(count['tokens'], 1):.2f}" for count in counts)


COLUMNS: dict[str, Callable[[Result], str]] = {
    "Decode, tok/s": lambda result: f"{result['report']['decode']['tokens_per_s']:.1f}",
    "Device / RAM / disk, %": lambda result: tier_shares(result, "decode"),
    "Table wait, %": table_wait,
    "Prefill, tok/s": lambda result: f"{result['report']['prefill']['tokens_per_s']:.0f}",
    "Its device / RAM / disk, %": lambda result: tier_shares(result, "prefill"),
    "Reads a token / replayed": reads_per_token,
    "Peak / plan, GiB": vram_against_plan,
    "Copies, GB/s": lambda result: busy_rate(result, "copy"),
    "Reads, GB/s": lambda result: busy_rate(result, "read"),
    "Logits": lambda result: (result["logits_sha256"] or "")[:8],
}


DRAFT_COLUMNS: dict[str, Callable[[Result], str]] = {
    "Case": lambda result: result["case"],
    "Drafter": lambda result: result["report"]["model"]["drafter"]["name"],
    "Plain, tok/s": lambda result: f"{result['plain_tokens_per_s']:.1f}",
    "Drafted, tok/s": COLUMNS["Decode, tok/s"],
    "Ratio": lambda result: f"{result['speed_ratio']:.2f}",
    "Tokens a pass": tokens_per_pass,
    "Drafts kept / tried": lambda result: "{kept} / {proposed}".format(**result["report"]["draft"]),
}


def print_rows(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def print_table(results: list[Result]) -> None:
    rows = [["Case", *COLUMNS, "Checks"]]
    for result in results:
        cells = [cell(result) if "report" in result else "" for cell in COLUMNS.values()]
        rows.append([result["case"], *cells, ", ".join(result["problems"]) or "ok"])
    print_rows(rows)
    if drafted := [result for result in results if "speed_ratio" in result]:
        print()
        rows = [[cell(result) for cell in DRAFT_COLUMNS.values()] for result in drafted]
        print_rows([list(DRAFT_COLUMNS), *rows])
    reports = [result["report"] for result in results if "report" in result]
    for model, device in sorted({(r["model"]["name"], r["device"]["name"]) for r in reports}):
        print(f"\n{model!r} on {device!r}")


def with_plain_cases(names: list[str]) -> list[str]:
    """Each drafted case needs its plain one to have run before it."""
    cases: list[str] = []
    for name in names:
        if CASES[name].plain and CASES[name].plain not in cases:
            cases.append(CASES[name].plain)
        cases.append(name)
    return cases


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", help=f"of {', '.join(CASES)}; default: the main ones of each model")
    add("--drafted", action="store_true", help="run all the cases with planted drafters")
    add("--program", type=Path, default=Path("build/ds4-pager"), help="default: %(default)s")
    add("--deepseek4", type=Path, metavar="FILE", help="the model for the v4 cases")
    add("--deepseek41", type=Path, metavar="FILE", help="the model for the v4.1 cases")
    add("--glm53", type=Path, metavar="FILE", help="the model for the glm5.3 cases")
    add("--qwen3", type=Path, metavar="FILE", help="the model for the qwen3 cases")
    add("--qwen36", type=Path, metavar="FILE", help="the model for the qwen3.6 cases")
    add("--qwen38", type=Path, metavar="FILE", help="the model for the qwen3.8 cases")
    add("--gpt-oss", type=Path, metavar="FILE", help="the model for the gpt-oss cases")
    add("-n", "--tokens", type=int, default=1000, help="to decode (default: %(default)s)")
    add("--hash-logits", action="store_true", help="compare the decode cases' logits")
    add("--simulate", action="store_true", help="replay each run's trace, to compare disk reads")
    add("--pair", metavar="DEVICES", help="for the cases with two cards, such as hip:0,cuda:0")
    add("--json", type=Path, metavar="FILE", help="write every figure, after each case")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_intermixed_args(sys.argv[1:split])
    args.run_options = sys.argv[split + 1 :]
    args.cases += DRAFTED if args.drafted else []
    possible = [name for name, case in CASES.items() if getattr(args, case.model)]
    if not possible:
        parser.error(
            "name a model with --deepseek4, --deepseek41, --glm53, --qwen3, --qwen36, --qwen38 "
            "or --gpt-oss"
        )
    if impossible := set(args.cases) - set(possible):
        parser.error(f"cannot run {min(impossible)}; these models allow {', '.join(possible)}")
    if not args.pair and any("{pair}" in CASES[name].options for name in args.cases):
        parser.error("name the two cards with --pair, such as --pair hip:0,cuda:0")
    if not os.access(args.program, os.X_OK):
        parser.error(f"{args.program} is not a program; name one with --program")
    for drafter in (CASES[name].drafter for name in args.cases):
        if drafter and not (path := drafter_path(args.deepseek4, drafter)).exists():
            parser.error(f"there is no {path}; make the model with make_model.py --drafters")
    main_cases = [name for name in possible if name not in ONLY_IF_NAMED]
    args.cases = with_plain_cases(args.cases or main_cases)
    return args


def main() -> None:
    args = parse_arguments()
    results = []
    for name in args.cases:
        # In RAM, so that writing logits takes nothing from the disk being measured.
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            results.append(run_case(name, args, Path(folder)))
        compare_logits(results[-1], results[:-1])
        compare_speed(results[-1], results[:-1])
        if args.json:
            args.json.write_text(json.dumps({"schema": 1, "cases": results}, indent=1) + "\n")
    print_table(results)
    sys.exit(any(result["problems"] for result in results))


if __name__ == "__main__":
    main()
