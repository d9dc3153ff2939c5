"""The tensors and metadata of DSpark, DeepSeek V4's drafter, as antirez/ds4 publishes it."""

from dataclasses import replace
from pathlib import Path

from planted.recipe import ACCEPTANCE
from planted.shape import Keys, Rows, Shape, Tensor
from planted.shapes import FIRST_TOKEN, layer_rows, tensors_of
from planted.tensor_types import F16, F32, Q8_0

LAYERS, ROWS, MARKOV_RANK = 3, 5, 256
NOISE_TOKEN = 128799


def drafter_path(model: Path, kind: str) -> Path:
    return model.with_suffix(f".planted-{kind}.gguf")


def noise_token(shape: Shape) -> int:
    return NOISE_TOKEN if shape.vocabulary > NOISE_TOKEN else FIRST_TOKEN - 1


def tensors(shape: Shape) -> list[Tensor]:
    """The types are inferred from the published file's size."""
    width = shape.width
    uncompressed = [
        (name, sizes, Q8_0 if name == "ffn_gate_inp" else kind)
        for name, sizes, kind in layer_rows(replace(shape, hash_layers=0), 0)
    ]
    first: Rows = [("main_proj", [LAYERS * width, width], Q8_0), ("main_norm", [width], F32)]
    last: Rows = [
        ("norm", [width], F32),
        ("hc_head_fn", [4 * width, 4], F16),
        ("hc_head_base", [4], F32),
        ("hc_head_scale", [1], F32),
        ("markov_head.markov_w1", [MARKOV_RANK, shape.vocabulary], Q8_0),
        ("markov_head.markov_w2", [MARKOV_RANK, shape.vocabulary], Q8_0),
        ("confidence_head.proj", [width + MARKOV_RANK, 1], Q8_0),
    ]
    return tensors_of(
        [
            (f"mtp.{layer}.{name}", sizes, kind)
            for layer, own in enumerate([first, [], last])
            for name, sizes, kind in uncompressed + own
        ]
    )


def metadata(shape: Shape, kind: str) -> Keys:
    chances = " ".join(f"{chance:.2f}" for chance in ACCEPTANCE[kind])
    return {
        "general.architecture": "deepseek4-dspark",
        "general.name": f"planted, {kind}, acceptance {chances}",
        "dspark.block_size": ROWS,
        "dspark.markov_rank": MARKOV_RANK,
        "dspark.noise_token_id": noise_token(shape),
        "dspark.target_layer_ids": tuple(range(shape.layers - LAYERS, shape.layers)),
        "dspark.stage_count": LAYERS,
        "dspark.n_layers": LAYERS,
    }
