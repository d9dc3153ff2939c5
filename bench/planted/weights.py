"""Weights that make greedy decoding print " t0 t1 t2 ..." and follow given routes.

Each planted token's embedding is its own row of a Hadamard matrix, its mark. Marks are orthogonal,
so a router row that is a sum of marks scores exactly those tokens, and a row of the head that is a
mark answers exactly that token with the next. Embeddings are far larger than what the layers add,
so a mark survives them all.

Every other token carries one more mark, which the head answers with " t0", and noise in the
dimensions that no mark uses. The routers have noise there too, so prompts route uniformly.

Where gated streams replace the norms, the gates stay near 1/2 and the streams' norms are 2, so a
sublayer still sees the normalised mark.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from planted import ModelError
from planted.blocks import Bytes, encode, noise_pool
from planted.recipe import (
    ANSWER_LOGIT,
    CHOICE_LOGITS,
    EMBEDDING_RMS,
    PROMPT_EMBEDDINGS,
    STREAM_GATE_GAIN,
)
from planted.routing import Routes
from planted.shape import Shape, Tensor
from planted.shapes import FIRST_TOKEN
from planted.tables import is_prime
from planted.tensor_types import F32

Floats = NDArray[np.floating[Any]]

STREAM_GATES = ("hc_attn", "hc_ffn", "output_hc")


class Piece(NamedTuple):
    """Where pieces overlap, the later one counts."""

    offset: int
    data: Bytes


def hadamard(order: int) -> Floats:
    """The order is a power of two, perhaps times a multiple of four after a prime (Paley's)."""
    matrix = np.ones((1, 1), np.float32)
    if order & (order - 1):
        prime = order - 1
        while not is_prime(prime):
            prime //= 2
        numbers = np.arange(prime)
        signs = np.where(np.isin(numbers, numbers[1:] ** 2 % prime), 1, -1)
        matrix = np.ones((prime + 1, prime + 1), np.float32)
        matrix[1:, 1:] = signs[numbers[:, None] - numbers]
    while len(matrix) < order:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix


class Weights:
    def __init__(self, shape: Shape, routes: Routes) -> None:
        tokens, limit = len(routes), shape.width * 3 // 4
        if tokens > limit:
            raise ModelError(f"this shape can hold {limit} tokens, not {tokens}. Use --tokens.")
        self.shape, self.routes, self.rng = shape, routes, np.random.default_rng(1)
        basis = hadamard(shape.width) * self.rng.choice(np.array([-1, 1], np.float32), shape.width)
        self.marks: Floats = basis[:tokens]
        self.start: Floats = basis[tokens]
        self.spare: Floats = basis[tokens + 1 :]
        self.router_noise: dict[int, Floats] = {}

    def spare_noise(self, rows: int) -> Floats:
        """Rows with an RMS of 1 that no mark responds to."""
        weights = self.rng.standard_normal((rows, len(self.spare)), np.float32)
        return weights @ self.spare / np.float32(len(self.spare) ** 0.5)

    def scorer(self, choices: Routes) -> Floats:
        """A row for each expert, which scores the tokens that choose it."""
        logits = np.zeros((len(choices), self.shape.experts), np.float32)
        np.put_along_axis(logits, choices, np.linspace(*CHOICE_LOGITS, self.shape.top_k), axis=1)
        return logits.T @ self.marks / self.shape.width

    def noise_for_router(self) -> Floats:
        return self.spare_noise(self.shape.experts) / math.sqrt(self.shape.width)

    def router(self, layer: int) -> Floats:
        self.router_noise[layer] = self.noise_for_router()
        return self.scorer(self.routes[:, layer]) + self.router_noise[layer]

    def answers(self) -> Floats:
        """The head's rows for the planted tokens. The last token leads back to the first."""
        rows = np.roll(self.marks, 1, axis=0)
        rows[0] += self.start
        return rows * np.float32(ANSWER_LOGIT / self.shape.width)

    def windows(self, size: int, pool: Bytes, unit: int) -> Iterator[Piece]:
        """Covers `size` bytes with stretches of the pool, each from a random multiple of `unit`."""
        units = len(pool) // unit // 2
        for offset in range(0, size, units * unit):
            start = int(self.rng.integers(units)) * unit
            yield Piece(offset, pool[start : start + min(units * unit, size - offset)])

    def filling(self, tensor: Tensor) -> Iterator[Piece]:
        """The bytes of a tensor in which nothing is planted."""
        kind = tensor.type
        if kind == F32:
            is_factor = "norm" in tensor.name or "scale" in tensor.name
            yield Piece(0, encode(np.full(tensor.dimensions, is_factor), kind))
        else:
            pool = noise_pool(kind, tensor.dimensions[0])
            yield from self.windows(tensor.size, pool, kind.block_bytes)

    def pieces(self, tensor: Tensor) -> Iterator[Piece]:
        """The tensor's bytes."""
        name, kind, fan_in = tensor.name, tensor.type, tensor.dimensions[0]
        layer = int(name.split(".")[1]) if name.startswith("blk.") else -1
        row_bytes = kind.size(fan_in)
        if name == "token_embd.weight":
            others = (self.spare_noise(PROMPT_EMBEDDINGS) + self.start) * (EMBEDDING_RMS / 2**0.5)
            yield from self.windows(tensor.size, encode(others, kind), row_bytes)
            yield Piece(FIRST_TOKEN * row_bytes, encode(self.marks * EMBEDDING_RMS, kind))
        elif name.endswith("ffn_gate_inp.weight"):
            yield Piece(0, encode(self.router(layer), kind))
        elif name.endswith(tuple(f"{gate}_norm.weight" for gate in STREAM_GATES)):
            yield Piece(0, encode(np.full(tensor.dimensions, 2), kind))
        elif name.endswith(tuple(f"{gate}_up.weight" for gate in STREAM_GATES)):
            pool = noise_pool(kind, round(fan_in / STREAM_GATE_GAIN**2))
            yield from self.windows(tensor.size, pool, kind.block_bytes)
        elif "tid2eid" in name:
            lines = (np.arange(self.shape.vocabulary) - FIRST_TOKEN) % len(self.routes)
            yield Piece(0, encode(self.routes[lines, layer], kind))
        else:
            yield from self.filling(tensor)
            if name == "output.weight":
                yield Piece(FIRST_TOKEN * row_bytes, encode(self.answers(), kind))
