"""A random model in transformers, and the GGUF file that the converter makes of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import GGMLQuantizationType as Type

from support.checkpoints import (
    CHECKPOINT_SETTINGS,
    QWEN38,
    random_model,
    reference_logits,
    save_checkpoint,
)
from support.convert.converter import convert
from support.measure import relative_error
from support.program import Evaluation
from support.qwen38 import convert_qwen38


@dataclass(frozen=True)
class Pair:
    reference: Any
    path: Path

    def error(self, evaluation: Evaluation) -> float:
        expected = reference_logits(self.reference, evaluation.tokens)
        return relative_error(evaluation.logits, expected)


def make_pair(folder: Path, model_type: str, kind: Type = Type.F32, **changes: Any) -> Pair:
    """For the types of CHECKPOINT_SETTINGS, the path is the folder."""
    model = random_model(model_type, **changes)
    if model_type in CHECKPOINT_SETTINGS:
        return Pair(model, save_checkpoint(model, folder))
    if model_type == QWEN38:
        folder.mkdir(exist_ok=True)
        return Pair(model, convert_qwen38(model, folder / "model.gguf", kind))
    convert(str(save_checkpoint(model, folder)), folder / "model.gguf", kind)
    return Pair(model, folder / "model.gguf")
