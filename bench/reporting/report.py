"""What is said before the steps, and the steps in their order."""

import argparse
import shutil
from dataclasses import dataclass
from pathlib import Path

from reporting import Interrupted, size_text
from reporting.block import Block, say
from reporting.engine import Engine
from reporting.llama import Llama, open_llama
from reporting.machine import examine_machine, lacks_gpu
from reporting.models import MOST_FOLD, Model
from reporting.real_model import try_real_model
from reporting.runner import Runner
from reporting.scratch import Disk
from reporting.side_by_side import compare_speeds
from reporting.speed import time_generated

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Workload:
    shape: str
    stand_in: str  # for a llama.cpp that does not know V4
    tokens: int
    prompt_tokens: int
    side_by_side: tuple[int, int]  # the prompt's tokens, one batch of llama.cpp's; the reply's

    def most_bytes(self, with_llama: bool) -> int:
        whole = Model.whole(self.shape)
        folded = Model(whole.name, whole.layers, min(MOST_FOLD, whole.layers))
        return max(whole.size, Model.whole(self.stand_in).size) if with_llama else folded.size


FULL = Workload("deepseek4", "qwen3", 1000, 4096, (512, 300))
SMALL = Workload("tiny-deepseek4", "tiny", 24, 32, (16, 8))


def workload_of(args: argparse.Namespace) -> Workload:
    return SMALL if args.small else FULL


def room_on(disk: Disk, args: argparse.Namespace) -> int:
    return min(disk.room, args.disk or disk.room)


def announce(args: argparse.Namespace, disk: Disk) -> None:
    most = min(workload_of(args).most_bytes(bool(args.llama_cpp)), room_on(disk, args))
    say(
        f"This writes generated models, at most {size_text(most)} at a time, under {disk.folder}\n"
        f"({disk.file_system}, {size_text(disk.free)} free), and removes them at the end or on "
        "Ctrl-C.\n"
        "It uses most of the free memory, so close other programs.\n"
        "Nothing is downloaded or sent.\n"
    )


def add_version(block: Block, runner: Runner, program: Path) -> None:
    with block.step("Version", "Starting ds4-pager"):
        version = runner([program, "--version"]).checked().output.strip()
        if shutil.which("git") and (ROOT / ".git").exists():
            commit = runner(["git", "-C", ROOT, "rev-parse", "--short=8", "HEAD"])
            version += f", in a clone at {commit.output.strip()}" if commit.status == 0 else ""
        block.add("Version", version)


def run_steps(args: argparse.Namespace, block: Block, runner: Runner, disk: Disk) -> None:
    work, room = workload_of(args), room_on(disk, args)
    options = ["--device", args.device]
    options += ["--vram", str(args.vram)] if args.vram else []
    options += ["--ram", str(args.ram)] if args.ram else []
    engine = Engine(runner, args.program, options)

    add_version(block, runner, args.program)
    found = examine_machine(block, runner, args.program, args.device)
    if lacks_gpu(found, args.device):
        block.fail(
            "GPU",
            "there is none that ds4-pager can use, so nothing was timed. See the advice above and "
            "rocm.md in the manual, or give --device cpu to time the CPU.",
        )
        return
    block.add("Disk", f"{disk.file_system}, with room for {size_text(room)}")
    for name, budget in (("--vram", args.vram), ("--ram", args.ram)):
        if budget:
            block.add("Limit", f"{name} {size_text(budget)}")
    time_generated(block, engine, work.shape, room, work.tokens, work.prompt_tokens)

    llama: Llama | None = None
    if args.llama_cpp:
        block.new_section()
        with block.step("Beside it", "Trying your llama.cpp, and making a model for both"):
            llama = open_llama(block, runner, args.llama_cpp, args.llama_device, found)
            shapes = (work.shape, work.stand_in)
            compare_speeds(block, engine, llama, shapes, room, found, work.side_by_side)
    if args.model:
        try_real_model(block, engine, llama, args.model)


def fill_block(args: argparse.Namespace, block: Block, runner: Runner, disk: Disk) -> None:
    try:
        run_steps(args, block, runner, disk)
        ending = f"{block.failures} FAILED" if block.failures else "Nothing failed."
    except Interrupted:
        ending = "INTERRUPTED, so the rest is missing."
    block.new_section()
    block.add("Result", ending)
