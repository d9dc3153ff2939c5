#!/usr/bin/env python3
"""Checks the AMD module's machine code for what would stop or slow it on a card."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

from inspection.budgets import PROCESSORS
from inspection.checks import flaws_of_target
from inspection.module import UnreadableError, code_objects, read_kernels


def inspect(target: str, objects: list[bytes], llvm: Path) -> tuple[bool, str]:
    """Whether the target's code is fit, and what to say of it."""
    kernels = read_kernels(objects, llvm)
    if target not in PROCESSORS:
        print(f"SKIPPED {target}'s budgets: add it to .ci/inspection/budgets.py", flush=True)
    if flaws := flaws_of_target(target, kernels):
        return False, "\n  ".join([f"{target} is unfit:", *flaws])
    return True, (
        f"{target}: {len(kernels)} kernels are fit, with at most "
        f"{max(kernel.registers for kernel in kernels)} registers and "
        f"{max(kernel.lds_bytes for kernel in kernels)} bytes of LDS"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path, metavar="MODULE", help="libds4pager-hip.so")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="by default, all in MODULE")
    parser.add_argument(
        "--llvm",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="holds llvm-objdump, llvm-readelf and llvm-cxxfilt",
    )
    options = parser.parse_args()
    try:
        objects = code_objects(options.module.read_bytes())
        targets = options.targets or list(objects)
        if absent := [target for target in targets if target not in objects]:
            raise UnreadableError(f"it has code for {' '.join(objects)}, not {' '.join(absent)}")
        with ProcessPoolExecutor() as pool:
            chosen = [objects[target] for target in targets]
            verdicts = list(pool.map(inspect, targets, chosen, repeat(options.llvm)))
    except (OSError, UnreadableError) as error:
        sys.exit(f"inspect_kernels: cannot inspect {options.module}: {error}")
    for fit, text in verdicts:
        print(text, file=sys.stdout if fit else sys.stderr, flush=True)
    return 0 if all(fit for fit, _ in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
