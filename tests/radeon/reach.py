#!/usr/bin/env python3
"""Fails unless the recorded runs launched every kernel and reached most instructions.

Each folder holds what $DS4P_RADEON_REACH recorded for one target. By default, the tests' own.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

from interpreter import TARGETS, reach_folder

LEAST_SHARE = 0.9
NEVER_LAUNCHED = "-"


@dataclass
class Kernel:
    name: str
    instructions: int = 0  # 0 until it is launched
    reached_bits: int = 0

    @property
    def reached(self) -> int:
        return self.reached_bits.bit_count()


def read_records(folder: Path) -> list[Kernel]:
    """Two source files may each hold a kernel of one name, so its object's number tells which."""
    kernels: dict[tuple[str, str], Kernel] = {}
    for record in folder.iterdir():
        for line in record.read_text().splitlines():
            number, name, marks = line.split("\t")
            short = name.replace("(anonymous namespace)::", "").removeprefix("void ")
            kernel = kernels.setdefault((number, name), Kernel(short.partition("(")[0]))
            if marks != NEVER_LAUNCHED:
                kernel.instructions = len(marks)
                kernel.reached_bits |= int(marks, 2)
    return list(kernels.values())


def share_reached(kernels: list[Kernel]) -> float:
    return sum(k.reached for k in kernels) / max(sum(k.instructions for k in kernels), 1)


def shortfalls(kernels: list[Kernel]) -> list[str]:
    found = [f"never launched: {k.name}" for k in kernels if k.instructions == 0]
    if share_reached(kernels) < LEAST_SHARE:
        found.append(f"less than {LEAST_SHARE:.0%} was reached. The most is missed in:")
        for k in sorted(kernels, key=lambda k: k.reached - k.instructions)[:10]:
            found.append(f"  {k.instructions - k.reached} of {k.instructions}: {k.name}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[*map(reach_folder, TARGETS)])
    failed = False
    for folder in parser.parse_args().folders:
        kernels = read_records(folder)
        print(
            f"{folder.name}: {sum(k.instructions > 0 for k in kernels)} of {len(kernels)} kernels "
            f"launched, and {share_reached(kernels):.1%} of their "
            f"{sum(k.instructions for k in kernels)} instructions reached"
        )
        for line in shortfalls(kernels):
            print(f"  {line}")
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
