#!/usr/bin/env python3
"""Print the README's table of what to run, with the estimates of `ds4-pager plan`.

Each model is a header alone, of the published shape and types, so nothing large is written.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from planted.layout import header, lay_out
from planted.shape import Shape
from planted.shapes import SHAPES, metadata, tensors
from planted.tensor_types import Q2_0


@dataclass(frozen=True)
class Model:
    name: str
    download: str  # as published
    repository: str
    shape: Shape


QWEN38 = "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF"
V4 = "DeepSeek-V4-Flash-IQ2XXS-w2Q2K-AProjQ8-SExpQ8-OutQ8-chat-v2-imatrix-0731.gguf"
MODELS = [
    Model(
        "Qwen3.8-Flash-Next, 2-bit",
        "66 GB",
        f"{QWEN38}:Q2_0",
        replace(SHAPES["qwen3.8"], expert_types=((Q2_0, Q2_0),)),
    ),
    Model("Qwen3.8-Flash-Next, 3-bit", "about 84 GB", f"{QWEN38}:IQ3_S", SHAPES["qwen3.8"]),
    Model(
        "DeepSeek V4 Flash, 2-bit", "87 GB", f"antirez/deepseek-v4-gguf:{V4}", SHAPES["deepseek4"]
    ),
    Model("GLM-5.3-Flash, 2-bit", "97 GB", "antirez/glm-5.3-flash-gguf:Q2", SHAPES["glm5.3"]),
    Model(
        "DeepSeek V4.1 Flash, 2-bit",
        "366 GB",
        "antirez/deepseek-v4.1-flash-gguf:DeepSeek-V4.1-Flash-1017-IQ2_XXS-Q2_K-imatrix.gguf",
        SHAPES["v4.1"],
    ),
]
CARDS = {16: 640, 24: 960}  # GB, and GB/s: an RX 9070 XT and an RX 7900 XTX
RAMS = (32, 64, 128)
OPTIONS = "--pcie-bandwidth 26 --ram-bandwidth 70 --disk-bandwidth 6 -t 8 -c 8192 --draft off"


def write_header(path: Path, shape: Shape) -> None:
    table = tensors(shape)
    path.write_bytes(header(metadata(shape, "no routing"), table, lay_out(table, shape.layers)[0]))


def estimate(program: Path, model: Path, card: int, ram: int) -> float:
    machine = f"--gpu-memory {card}G --vram-bandwidth {CARDS[card]} --system-memory {ram}G"
    command = [str(program.resolve()), "plan", "-m", str(model), "--json"]
    command += f"{machine} {OPTIONS} --cache-ram 2G --hot-list off".split()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"no plan for {machine}: {done.stderr}")
    return float(json.loads(done.stdout)["estimate"]["decode"]["tokens_per_s"])


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--program", type=Path, default=Path("build/ds4-pager"), help="default: %(default)s")
    program = parser.parse_args().program
    if not program.is_file():
        parser.error(f"{program} is not a program; name one with --program")
    rams = " / ".join(map(str, RAMS))
    cards = [f"{card} GB card, {rams} GB of RAM" for card in CARDS]
    print_row("Model", "Download", *cards, "Command")
    print("|---" * (3 + len(CARDS)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "header.gguf"
        for model in MODELS:
            write_header(path, model.shape)
            speeds = [
                " / ".join(f"{estimate(program, path, card, ram):.0f}" for ram in RAMS)
                for card in CARDS
            ]
            print_row(
                model.name, model.download, *speeds, f"`ds4-pager chat -hf {model.repository}`"
            )


if __name__ == "__main__":
    main()
