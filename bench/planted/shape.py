"""A model's sizes, and its tensors."""

import math
from dataclasses import dataclass

from planted.tensor_types import (
    Q8_0,
    Type,
)

Keys = dict[str, object]
Rows = list[tuple[str, list[int], Type]]


@dataclass(frozen=True)
class Tensor:
    name: str
    dimensions: list[int]
    type: Type

    @property
    def size(self) -> int:
        return self.type.size(math.prod(self.dimensions))


@dataclass(frozen=True)
class Shape:
    title: str
    architecture: str
    layers: int
    hash_layers: int  # the first layers route by token id
    width: int  # an order that `hadamard` can make
    heads: int
    experts: int
    top_k: int
    expert_width: int
    expert_types: tuple[tuple[Type, Type], ...]  # of `gate` and `up`, and of `down`; layers cycle
    vocabulary: int
    control_tokens: dict[int, str]  # the first two begin and end a text
    tokens: int  # of synthetic routing
    routing_noise: float  # gives synthetic routing 74% LRU hits with 17% of the experts cached
    dense_type: Type = Q8_0
    value_heads_per_key: int = 2  # in a delta net
    table_head_rows: int = 0  # each head of the n-gram table has a prime number, at least this
    dense_layers: int = 0  # the first layers have no experts


def plain_ends(shape: Shape) -> Rows:
    return [("token_embd", [shape.width, shape.vocabulary], shape.dense_type)]


def kept(shape: Shape, layers: tuple[int, ...]) -> list[int]:
    return [layer for layer in layers if layer < shape.layers]
