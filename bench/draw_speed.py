#!/usr/bin/env python3
"""Draw decode speed against VRAM, with a line for each size of RAM, as an SVG.

Measured points come from reports: the output of `ds4-pager bench --json`, or of --stats-json.
Estimated lines come from `ds4-pager plan`, which is given the options that follow --.
"""

import argparse
import json
import math
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from html import escape
from pathlib import Path
from statistics import mean
from typing import Any

GIB = 2**30
WIDTH, HEIGHT = 820, 470
LEFT, RIGHT, TOP, BOTTOM = 64, 590, 96, 410
COLOURS = ("#0969da", "#1a7f37", "#bc4c00", "#8250df", "#cf222e", "#57606a")
ALL_EXPERTS = math.inf


@dataclass(frozen=True)
class Point:
    vram: float  # GiB
    ram: float  # GiB, or ALL_EXPERTS
    speed: float
    measured: bool
    model: str
    machine: str


def point_of(report: dict[str, Any]) -> Point:
    plan, model, measured = report["plan"], report["model"], "estimate" not in report
    holds_all = plan["ram_slots"] == model.get("total_experts", model["layers"] * model["experts"])
    ceilings = report.get("ceilings", {})
    links = {"VRAM": "vram", "PCIe": "copy", "CPU": "cpu_expert", "disk": "read"}
    rates = [
        f"{name} {ceilings.get(f'{key}_bytes_per_s', 0) / 1e9:.4g}" for name, key in links.items()
    ]
    return Point(
        vram=round(plan["vram_bytes"] / GIB, 1),
        ram=ALL_EXPERTS if holds_all else round(plan["ram_slot_bytes"] / GIB, 1),
        speed=(report if measured else report["estimate"])["decode"]["tokens_per_s"],
        measured=measured,
        model=model["name"],
        machine=report["device"]["name"] if "device" in report else f"{', '.join(rates)} GB/s",
    )


def read_points(path: Path) -> list[Point]:
    try:
        saved = path.read_bytes()
        lines = saved.decode(json.detect_encoding(saved)).splitlines()
        points = [point_of(json.loads(line)) for line in lines if line.strip()]
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"{path} does not hold a report on each line: {error!r}")
    return [point for point in points if point.speed > 0]


def estimate(program: Path, options: list[str], vram: str, ram: str) -> Point:
    command = [str(program.resolve()), "plan", *options, "--vram", vram, "--ram", ram, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        sys.exit(f"no plan for --vram {vram} --ram {ram}")
    return point_of(json.loads(done.stdout))


def ticks(largest: float) -> list[float]:
    """Round numbers from zero to the first that is no less than `largest`."""
    unit = 10.0 ** math.floor(math.log10(largest / 8))
    step = next(unit * factor for factor in (1, 2, 4, 5, 10) if 8 * unit * factor >= largest)
    return [step * i for i in range(math.ceil(largest / step) + 1)]


def text(x: float, y: float, words: str, style: str = "") -> str:
    shown = "".join(character if character.isprintable() else "?" for character in words)
    return f"<text x='{x:.1f}' y='{y:.1f}' {style}>{escape(shown)}</text>"


def shortened(words: str, length: int) -> str:
    return words if len(words) <= length else words[: length - 3] + "..."


def line(places: list[tuple[float, float]], colour: str, measured: bool) -> list[str]:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    dashes = "" if measured else " stroke-dasharray='6 4'"
    parts = [f"<polyline points='{path}' fill='none' stroke='{colour}' stroke-width='2'{dashes}/>"]
    dots = [f"<circle cx='{x:.1f}' cy='{y:.1f}' r='4' fill='{colour}'/>" for x, y in places]
    return parts + (dots if measured else [])


def draw_heading(points: list[Point]) -> list[str]:
    models = " / ".join(sorted({point.model for point in points}))
    parts = [text(24, 32, shortened(models, 76), "font-size='16' font-weight='600'")]
    for measured, words in ((True, "Measured on"), (False, "Estimated, not measured, for")):
        if machines := sorted({p.machine for p in points if p.measured == measured}):
            caption = shortened(f"{words} {' / '.join(machines)}", 115)
            parts.append(text(24, 34 + 18 * len(parts), caption, "fill='#57606a'"))
    return parts


def draw(points: list[Point]) -> str:
    across, up = ticks(max(max(p.vram for p in points), 0.1)), ticks(max(p.speed for p in points))

    def place(vram: float, speed: float) -> tuple[float, float]:
        return LEFT + (RIGHT - LEFT) * vram / across[-1], BOTTOM - (BOTTOM - TOP) * speed / up[-1]

    parts = draw_heading(points)
    for speed in up:
        y = place(0, speed)[1]
        parts.append(f"<path d='M{LEFT} {y:.1f}H{RIGHT}' stroke='#d8dee4'/>")
        parts.append(text(LEFT - 8, y + 4, f"{speed:g}", "text-anchor='end'"))
    middle = "text-anchor='middle'"
    parts += [text(place(vram, 0)[0], BOTTOM + 20, f"{vram:g}", middle) for vram in across]
    parts.append(text((LEFT + RIGHT) / 2, BOTTOM + 42, "VRAM, GiB", middle))
    parts.append(
        text(-(TOP + BOTTOM) / 2, 24, "Decode, tokens/s", f"{middle} transform='rotate(-90)'")
    )

    series: dict[tuple[float, bool], dict[float, list[float]]] = defaultdict(dict)
    for point in points:
        series[point.ram, point.measured].setdefault(point.vram, []).append(point.speed)
    rams = sorted({point.ram for point in points}, reverse=True)
    for index, (ram, measured) in enumerate(sorted(series, reverse=True)):
        colour, y = COLOURS[rams.index(ram) % len(COLOURS)], TOP + 22 * index
        speeds = sorted(series[ram, measured].items())
        parts += line([place(vram, mean(each)) for vram, each in speeds], colour, measured)
        parts += line([(RIGHT + 20, y), (RIGHT + 44, y)], colour, measured)
        size = "All in RAM" if ram == ALL_EXPERTS else f"{ram:g} GiB RAM"
        parts.append(text(RIGHT + 54, y + 4, f"{size}, {'measured' if measured else 'estimated'}"))

    frame = f"width='{WIDTH}' height='{HEIGHT}' viewBox='0 0 {WIDTH} {HEIGHT}'"
    font = "font-family='system-ui, Helvetica, Arial, sans-serif' font-size='13' fill='#1f2328'"
    return "\n".join(
        [
            f"<svg xmlns='http://www.w3.org/2000/svg' {frame} {font}>",
            "<rect width='100%' height='100%' rx='8' fill='#fff'/>",
            *parts,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("reports", nargs="*", type=Path, metavar="FILE", help="with a report on each line")
    add("-o", "--output", type=Path, required=True, metavar="SVG")
    add("--vram", default="10G,12G,16G,20G,24G,32G,48G", help="to estimate (default: %(default)s)")
    add("--ram", default="16G,32G,48G,96G", help="to estimate (default: %(default)s)")
    add("--program", type=Path, default=Path("build/ds4-pager"), help="default: %(default)s")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, plan_options = parser.parse_intermixed_args(sys.argv[1:split]), sys.argv[split + 1 :]
    if args.output.suffix != ".svg":
        parser.error("the output's name must end in .svg")
    if plan_options and not args.program.is_file():
        parser.error(f"{args.program} is not a program; name one with --program")

    points = [point for path in args.reports for point in read_points(path)]
    if plan_options:
        budgets = [(vram, ram) for vram in args.vram.split(",") for ram in args.ram.split(",")]
        points += [estimate(args.program, plan_options, *budget) for budget in budgets]
    if not points:
        parser.error("name reports of decoding, or give options for `plan` after --")
    args.output.write_text(draw(points), encoding="utf-8")


if __name__ == "__main__":
    main()
