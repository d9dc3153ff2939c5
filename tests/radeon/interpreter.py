#!/usr/bin/env python3
"""Runs a command on an interpreted Radeon. `tests/run.sh radeon` builds what it needs.

For example: tests/radeon/interpreter.py gfx1100 build/ds4-pager doctor
"""

import argparse
import os
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DS4P_BUILD", ROOT / "build")).resolve()
LIBRARY = BUILD / "tests/radeon/libradeon_interpreter.so"
NEWEST_ROCM = 7
# Those that every test runs on: RDNA3, RDNA3.5 and RDNA4.
TARGETS = ["gfx1100", "gfx1151", "gfx1201"]
FAULT_STATUS = 86


def hip_build(rocm: int = NEWEST_ROCM) -> Path:
    """Where .ci/hip-build.sh leaves the module."""
    return ROOT / f"build-hip{rocm}"


def reach_folder(target: str, rocm: int = NEWEST_ROCM) -> Path:
    """Where the tests record which instructions they reached."""
    return hip_build(rocm) / "reach" / target


def environment(target: str, rocm: int = NEWEST_ROCM) -> dict[str, str]:
    """The variables under which the unchanged programs find one such Radeon, as hip:0."""
    modules = hip_build(rocm)
    for needed in (LIBRARY, modules / "libds4pager-hip.so"):
        if not needed.exists():
            raise FileNotFoundError(f"{needed} is missing. Run tests/run.sh radeon first.")
    (root,) = re.findall(r"^ROCM_PATH:\w+=(.*)", (modules / "CMakeCache.txt").read_text(), re.M)
    return {
        "LD_LIBRARY_PATH": str(LIBRARY.parent),
        "DS4P_MODULE_PATH": str(modules),
        "DS4P_TEST_DEVICE": "hip:0",
        "DS4P_RADEON_TARGET": target,
        "DS4P_RADEON_LLVM": f"{root}/llvm/bin",
        "DS4P_RADEON_CACHE": str(modules / "disassembly"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rocm", type=int, default=NEWEST_ROCM, help="whose compiler's code")
    parser.add_argument("target", help="such as gfx1100")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    try:
        # What `doctor` learns of this card must not be saved for a real one.
        state = {"XDG_STATE_HOME": str(hip_build(given.rocm) / "state")}
        variables = os.environ | environment(given.target, given.rocm) | state
        os.execvpe(given.program, [given.program, *given.arguments], variables)
    except OSError as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
