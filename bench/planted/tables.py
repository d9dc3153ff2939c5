"""The sizes of the n-gram tables, which are read from disk by hashed id."""

import math
from array import array
from dataclasses import replace
from itertools import accumulate, count, islice

from planted.shape import Keys, Shape, kept
from planted.tensor_types import (
    IQ4_NL,
)

TABLE_HEADS, TABLE_TYPE, TABLE_LAYER = 16, IQ4_NL, 1  # Qwen3.8's
ENGRAM_LAYERS, ENGRAM_HEADS, ENGRAM_WIDTH = (1, 14), 24, 256  # DeepSeek V4.1's


def is_prime(number: int) -> bool:
    return number > 1 and all(number % factor for factor in range(2, math.isqrt(number) + 1))


def table_heads(shape: Shape) -> tuple[int, int]:
    """How many there are in all, and the values in a row."""
    if shape.architecture == "deepseek41":
        return ENGRAM_HEADS * len(kept(shape, ENGRAM_LAYERS)), ENGRAM_WIDTH
    return TABLE_HEADS, shape.width // TABLE_HEADS


def table_head_sizes(shape: Shape) -> list[int]:
    return list(islice(filter(is_prime, count(shape.table_head_rows)), table_heads(shape)[0]))


def with_table_of(shape: Shape, size: float) -> Shape:
    """The shape with an n-gram table of about this many bytes."""
    rows = math.ceil(size / TABLE_TYPE.size(math.prod(table_heads(shape))))
    return replace(shape, table_head_rows=rows)


def table_keys(shape: Shape) -> Keys:
    sizes = table_head_sizes(shape)
    return {
        "embedding_length_per_layer_input": table_heads(shape)[1],
        "ple.head_vocab_sizes": array("Q", sizes),
        "ple.head_offsets": array("Q", accumulate(sizes[:-1], initial=0)),
    }
