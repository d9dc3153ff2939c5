#!/usr/bin/env python3
"""Time a small edit of a 50-line file by a real model, with and without drafts, in turn.

Options after -- go to every `ds4-pager run`. The exit status is 1 if the replies differ.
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

REQUEST = """```python
import csv
from dataclasses import dataclass

TAX_RATE = 0.2


@dataclass
class Item:
    name: str
    price: float
    quantity: int


def read_items(path):
    with open(path, newline="") as file:
        rows = csv.DictReader(file)
        return [Item(r["name"], float(r["price"]), int(r["quantity"])) for r in rows]


def calc(items):
    total = 0.0
    for item in items:
        total += item.price * item.quantity
    return total


def with_tax(items):
    return round(calc(items) * (1 + TAX_RATE), 2)


def running_low(items, threshold=5):
    low = [item for item in items if item.quantity < threshold]
    return sorted(low, key=lambda item: item.quantity)


def report(items):
    lines = [f"{len(items)} items, worth {calc(items):.2f}"]
    lines.append(f"With tax: {with_tax(items):.2f}")
    for item in running_low(items):
        lines.append(f"Order more {item.name}: only {item.quantity} left")
    return lines


def main():
    for line in report(read_items("stock.csv")):
        print(line)


if __name__ == "__main__":
    main()
```
Rename the function `calc` to `total_value` everywhere, and write out the whole file."""


def run(args: argparse.Namespace, draft: str) -> tuple[bytes, Any]:
    with tempfile.TemporaryDirectory() as folder:
        stats = Path(folder) / "stats.json"
        command = [args.program, "run", "-m", args.model, "-p", REQUEST, "-n", args.tokens]
        command += ["--temp", 0, "--wait-fill", "--hot-list", "off", "--draft", draft]
        command += ["--stats-json", stats, *args.run_options]
        done = subprocess.run(
            [str(word) for word in command],
            env=os.environ | {"XDG_STATE_HOME": folder},
            capture_output=True,
            check=False,
        )
        if done.returncode != 0:
            sys.exit(done.stderr.decode(errors="replace"))
        return done.stdout, json.loads(stats.read_text())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--program", type=Path, default=Path("build/ds4-pager"))
    parser.add_argument("-n", "--tokens", type=int, default=700, help="of a reply, at most")
    parser.add_argument("-r", "--repetitions", type=int, default=3)
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:split])
    args.run_options = sys.argv[split + 1 :]
    return args


def main() -> None:
    args = parse_arguments()
    rows, ratios = [], []
    for _ in range(args.repetitions):
        (expected, plain), (text, drafted) = run(args, "off"), run(args, "auto")
        if text != expected:
            sys.exit("Drafts changed the reply.")
        speeds = [report["decode"]["tokens_per_s"] for report in (plain, drafted)]
        ratios.append(speeds[1] / speeds[0])
        counts = drafted["decode"]["tokens"], drafted["draft"]["proposed"], drafted["draft"]["kept"]
        rows.append([*map(str, counts), *(f"{speed:.1f}" for speed in speeds), f"{ratios[-1]:.2f}"])
    print(text.decode(errors="replace"))
    print_rows([["Tokens", "Drafts", "Kept", "Plain", "Drafted", "Ratio"], *rows])
    print(f"Median ratio: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
