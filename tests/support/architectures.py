"""The architectures that the engine lists, and tiny quantised models of those that follow V4."""

import re
from pathlib import Path

from support import deepseek41_model as v41
from support import glm5_model as glm5
from support.deepseek4_model import TWO_BIT
from support.program import ROOT

AFTER_V4 = ("deepseek41", "glm5_next")


def listed_architectures() -> set[str]:
    header = (ROOT / "runtime/models/models.h").read_text()
    return set(re.findall(r"^ +X\((\w+)\)", header[: header.index("DECLARE_ARCHITECTURE")], re.M))


def write_after_v4(folder: Path, name: str) -> Path:
    path = folder / f"{name}.gguf"
    if name == "glm5_next":
        return glm5.write_glm5_model(path, glm5.Shape(attends=(False, True, False)), TWO_BIT)
    # Among fewer rows, one choice that FP4 tips would move the logits more than any other rounding.
    shape = v41.Shape(
        ratios=(2, 1, 1),
        sources=(0, 1),
        choosers=(0, 1, 2),
        engram_layers=(1, 2),
        candidates=(1, 7, 4),
        index_top_k=20,
        window=8,
    )
    return v41.write_v41_model(path, shape, TWO_BIT)
