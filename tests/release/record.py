#!/usr/bin/env python3
"""Records what a release offers and stores, for test_release.py to hold later ones to.

    export DS4P_BUILD=TREE/build PYTHONPATH=tests:TREE/python
    tests/release/record.py TREE tests/release/NAME

TREE is the release's source, built with DS4P_TESTS. A record is made once, and never edited.
"""

import argparse
import tempfile
from pathlib import Path

import c_interface
import program_interface
from python_interface import python_names
from support.program import Program
from support.small_model import write_small_model


def record_stored_files(program, model, folder):
    names = {
        "--hot-list": "hot-list.json",
        "--trace-out": "run.trace",
        "--stats-json": "stats.json",
    }
    outputs = [word for option, name in names.items() for word in (option, folder / name)]
    budget = ("--vram-slots", 8, "--ram-slots", 8, "--wait-fill", "-c", 64)
    program.run(
        model, "--tokens", "7,8,9", "-n", 24, "--temp", 0, "--ignore-eos", *budget, *outputs
    )
    replay = program("simulate", folder / "run.trace", "--policy", "lru", "--json").stdout
    (folder / "replay.jsonl").write_text(replay)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    args.folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        program, model = Program(Path(scratch)), write_small_model(Path(scratch) / "small.gguf")
        lists = {
            "structs": c_interface.struct_layouts(args.tree),
            "constants": c_interface.constants(args.tree),
            "functions": c_interface.prototypes(args.tree),
            "python": python_names(),
            "flags": program_interface.flags(program),
            "command-keys": program_interface.command_keys(program, model),
            "card-keys": program_interface.card_keys(program, model),
            "route-keys": program_interface.route_keys(program, model),
        }
        for name, lines in lists.items():
            (args.folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
        record_stored_files(program, model, args.folder)


if __name__ == "__main__":
    main()
