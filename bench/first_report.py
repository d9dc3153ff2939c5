#!/usr/bin/env python3
"""Check this machine, time a generated model of DeepSeek V4's shape on it, and print one block to
paste into a report. Nothing is downloaded, and the block holds nothing personal.

The exit status is 1 if the block says that anything failed. docs/first-report.md explains it.
"""

import argparse
import os
import re
import sys
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("first_report.py: this needs Python 3.10 or later.")
# ruff: noqa: E402
sys.dont_write_bytecode = True  # nothing is left behind

from reporting.block import Block, say
from reporting.models import Model, too_large
from reporting.privacy import Scrubber
from reporting.report import ROOT, announce, fill_block, room_on, workload_of
from reporting.runner import Runner, Signals
from reporting.scratch import (
    COPY,
    IN_RAM,
    Disk,
    choose_disk,
    examine_disk,
    is_writable,
    remove_leftovers,
    scratch_folder,
)

SPARE = Path("/var/tmp")


def size(text: str) -> int:
    """As ds4-pager reads one."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:([KMGT])(?:i?B)?)?", text, re.IGNORECASE)
    unit = 1024 ** (1 + "KMGT".index(match[2].upper())) if match and match[2] else 1
    if not match or float(match[1]) * unit < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 22G")
    return int(float(match[1]) * unit)


def seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def llama_folder(text: str) -> Path:
    given = Path(text).absolute()
    for folder in (
        (given.parent,) if given.is_file() else (given, given / "bin", given / "build/bin")
    ):
        if os.access(folder / "llama-completion", os.X_OK):
            return folder
    raise argparse.ArgumentTypeError(
        f"there is no llama-completion in {text}. Name the folder of llama.cpp's programs; a "
        "build that lacks this one is too old"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--llama-cpp", type=llama_folder, metavar="FOLDER", help="time this llama.cpp beside it")
    add("--llama-device", metavar="NAME", help="such as Vulkan1; default: the same card")
    add(
        "-m",
        "--model",
        type=Path,
        help="a real model, to question and to measure the perplexity of",
    )
    add("--folder", type=Path, help="where to write; best on the disk that is to hold your models")
    add("--disk", type=size, metavar="SIZE", help="the most to have written at a time")
    add("--device", default="auto", metavar="NAME", help="auto, cpu, hip:N or cuda:N")
    add("--vram", type=size, metavar="SIZE", help="default: what is free, less a reserve")
    add("--ram", type=size, metavar="SIZE", help="default: what is available, less a reserve")
    add("--limit", type=seconds, default=900, metavar="SECONDS", help="for one program (900)")
    add("--program", type=Path, default=ROOT / "build/ds4-pager", help="default: build/ds4-pager")
    add("--small", action="store_true", help="use tiny shapes, whose speeds mean nothing")
    add("--dry-run", action="store_true", help="only say what would be written")
    args = parser.parse_args()
    args.program = args.program.absolute()
    if not args.program.is_file() or not os.access(args.program, os.X_OK):
        parser.error(
            f"there is no program {args.program}. Build it with "
            "`tools/quickstart.sh --build-only`, or name it with --program"
        )
    if not re.fullmatch(r"auto|cpu|(hip|cuda)(:\d+)?", args.device):
        parser.error("--device takes one of auto, cpu, hip:N and cuda:N")
    args.model = args.model and args.model.absolute()
    if args.model and not os.access(args.model, os.R_OK):
        parser.error(f"cannot read {args.model}")
    if args.llama_device and not args.llama_cpp:
        parser.error("--llama-device needs --llama-cpp")
    if args.folder and not is_writable(args.folder):
        parser.error(f"{args.folder} is not a folder that you can write in")
    if args.folder and examine_disk(args.folder).file_system in IN_RAM:
        parser.error(f"{args.folder} is in RAM, which the experts need. Name a folder on a disk")
    return args


def find_disk(args: argparse.Namespace) -> Disk:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folders = [args.folder.absolute()] if args.folder else [cache, args.program.parent, SPARE]
    for folder, block in ({} if args.dry_run else remove_leftovers(folders)).items():
        say(f"Removed {folder}, which a run that was killed left. Its block was:\n{block}")
    work = workload_of(args)
    wanted = work.most_bytes(bool(args.llama_cpp))
    disk = examine_disk(folders[0]) if args.folder else choose_disk(folders, wanted)
    if not disk:
        sys.exit("first_report.py: found no local disk to write on. Name one with --folder.")
    smallest = Model.whole(work.shape).smallest()
    if smallest.size > room_on(disk, args):
        sys.exit(f"first_report.py: in {disk.folder}, {too_large(smallest, room_on(disk, args))}")
    return disk


def main() -> None:
    signals = Signals()
    args = parse_arguments()
    disk = find_disk(args)
    announce(args, disk)
    if args.dry_run:
        return
    scrub = Scrubber(filter(None, [ROOT, disk.folder, args.program, args.llama_cpp, args.model]))
    try:
        with scratch_folder(disk.folder) as folder:
            block = Block(scrub, folder / COPY)
            fill_block(args, block, Runner(folder, args.limit, signals), disk)
            say("\nPlease read this block, and paste it into your report:\n")
            print(block.text(), flush=True)
            if "HIP_FORCE_DEV_KERNARG" in block.text():
                say("\nRun `ds4-pager doctor` once, so that later runs have the better launch too.")
    except OSError as error:
        sys.exit(f"first_report.py: {error}")
    sys.exit(128 + signals.received if signals.received else int(block.failures > 0))


if __name__ == "__main__":
    main()
