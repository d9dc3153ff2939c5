"""The user's llama.cpp, of any backend and age, set to the card that ds4-pager uses."""

import re
from dataclasses import dataclass
from pathlib import Path

from reporting import Json, StepFailed
from reporting.block import Block
from reporting.runner import Finished, Runner

LISTED_DEVICE = re.compile(r"^ +(\w+): (.*) \((\d+) MiB, \d+ MiB free\)", re.MULTILINE)


@dataclass(frozen=True)
class Device:
    id: str  # such as ROCm0 or Vulkan1
    name: str
    size: int


@dataclass(frozen=True)
class Llama:
    runner: Runner
    folder: Path
    usage: str
    device: Device | None  # None is the CPU

    def __call__(self, tool: str, *options: object, watch_vram: bool = False) -> Finished:
        # Left alone, it would spread over every card, and move layers to fit them.
        placement = ["--device", self.device.id if self.device else "none", "-ngl", 999]
        placement += ["--fit", "off"] if "--fit " in self.usage else []
        command = [self.folder / f"llama-{tool}", *placement, *options]
        return self.runner(command, {"LC_ALL": "C"}, watch_vram=watch_vram)


def list_devices(listing: str) -> list[Device]:
    """BLAS, which has no memory, is no card."""
    found = LISTED_DEVICE.findall(listing)
    return [Device(id_, name, int(size) << 20) for id_, name, size in found if int(size)]


def match_device(devices: list[Device], gpu: Json) -> Device | None:
    """Backends number cards differently, and Vulkan adds the driver's name to the card's."""

    def distance(device: Device) -> tuple[bool, int]:
        return gpu["name"] not in device.name, abs(device.size - gpu["total_bytes"])

    return min(devices, key=distance, default=None)


def choose_device(devices: list[Device], named: str | None, found: Json) -> Device | None:
    if named:
        for device in devices:
            if device.id == named:
                return device
        known = ", ".join(device.id for device in devices) or "none"
        raise StepFailed(f"it has no device {named}. Give --llama-device one of: {known}.")
    if found.get("chosen") == "cpu":
        return None
    for gpu in found.get("gpus", []):
        if gpu["id"] == found.get("chosen"):
            return match_device(devices, gpu)
    return max(devices, key=lambda device: device.size, default=None)


def open_llama(block: Block, runner: Runner, folder: Path, named: str | None, found: Json) -> Llama:
    """`found` is doctor's."""
    program = folder / "llama-completion"
    usage = runner([program, "--help"]).checked().output
    about = runner([program, "--version"])
    version = re.search(r"^version: .*", about.log + about.output, re.MULTILINE)
    listing = runner([program, "--list-devices"]).checked().output
    device = choose_device(list_devices(listing), named, found)
    place = f"{device.id}, {device.name}" if device else "the CPU"
    block.add("llama.cpp", f"{version[0] if version else 'unknown version'}; on {place}")
    if "chosen" in found and (found["chosen"] == "cpu") != (device is None):
        block.add("", "Only one of the two uses a GPU, so their speeds are NOT COMPARABLE.")
    return Llama(runner, folder, usage, device)
