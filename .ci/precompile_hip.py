#!/usr/bin/env python3
"""Precompiles HIP's headers with a build's own flags, for the host and for each of its targets.

clang reads them again for each source and each target, which is most of a build for eight targets.
Given the folder by -include-pch, it takes the file that suits, and makes the same machine code.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HEADERS = "#include <hip/hip_fp16.h>\n#include <hip/hip_runtime.h>\n"
TARGET = "--offload-arch="


def compiler_and_flags(build: Path) -> list[str]:
    entries = json.loads((build / "compile_commands.json").read_text())
    words = shlex.split(next(e["command"] for e in entries if e["file"].endswith(".hip")))
    return words[: words.index("-o")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("output", type=Path, help="the folder to make anew")
    given = parser.parse_args()
    shutil.rmtree(given.output, ignore_errors=True)
    given.output.mkdir()
    # It is among each object's inputs, so a new date would have them all compiled again.
    source = given.build / "hip_headers.hip"
    if not source.exists() or source.read_text() != HEADERS:
        source.write_text(HEADERS)

    command = compiler_and_flags(given.build)
    common = [word for word in command if not word.startswith(TARGET)]
    sides = {"host": [*command, "--offload-host-only", "-Qunused-arguments"]}
    for word in set(command) - set(common):
        sides[word.removeprefix(TARGET)] = [*common, word, "--offload-device-only"]

    def precompile(name: str) -> None:
        files = ["-x", "hip", str(source.resolve()), "-o", str(given.output / name)]
        subprocess.run([*sides[name], "-S", "-Xclang", "-emit-pch", *files], check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(precompile, sides))


if __name__ == "__main__":
    main()
