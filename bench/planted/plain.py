"""A planted model from the standard library alone, for a machine that has no numpy.

It follows the recipe of routing.py and weights.py, with other random numbers. A token's mark is
one dimension of its own, in place of a Hadamard row, so no matrix has to be multiplied: a row is a
few values in the marked dimensions, and noise or zeros in the rest.
"""

import math
import random
import struct
from collections.abc import Iterator, Mapping
from functools import cache

from planted.layout import ALIGNMENT, header, lay_out, round_up
from planted.recipe import (
    ANSWER_LOGIT,
    CHOICE_LOGITS,
    DRIFTS,
    EMBEDDING_RMS,
    POPULARITY,
    PROMPT_EMBEDDINGS,
    WORD,
    WORDS,
)
from planted.shape import Shape, Tensor
from planted.shapes import FIRST_TOKEN, metadata, tensors
from planted.tensor_types import F16, F32, Q8_0, Type

LayerRoutes = list[list[int]]  # each token's experts, the best first
POOL_BYTES = 16 << 20
FLOAT_CODES = {F32: "f", F16: "e"}


@cache
def normals() -> list[float]:
    """Drawn once, and used in stretches: a fresh draw for each use would take a minute."""
    rng = random.Random(1)
    return [rng.gauss(0, 1) for _ in range(1 << 18)]


def layer_routes(shape: Shape, layer: int) -> LayerRoutes:
    rng, experts = random.Random(layer), range(shape.experts)

    def draw() -> list[float]:
        start = rng.randrange(len(normals()) - shape.experts)
        return normals()[start : start + shape.experts]

    def blend(a: float, first: list[float], b: float, second: list[float]) -> list[float]:
        return [a * x + b * y for x, y in zip(first, second, strict=True)]

    frequency = [1 / rank for rank in range(1, WORDS + 1)]
    words = random.Random(1).choices(range(WORDS), frequency, k=shape.tokens)
    of_word, popularity = [draw() for _ in range(WORDS)], draw()
    drifts, routes = [draw() for _ in DRIFTS], []
    for word in words:
        scores = of_word[word]
        if layer >= shape.hash_layers:
            scores = blend(
                1, blend(WORD, scores, POPULARITY, popularity), shape.routing_noise, draw()
            )
            for i, (weight, memory) in enumerate(DRIFTS):
                kept = math.exp(-1 / memory)
                drifts[i] = blend(kept, drifts[i], math.sqrt(1 - kept**2), draw())
                scores = blend(1, scores, weight, drifts[i])
        routes.append(sorted(experts, key=scores.__getitem__, reverse=True)[: shape.top_k])
    return routes


@cache
def noise_pool(kind: Type, rms: float) -> bytes:
    count = POOL_BYTES // kind.block_bytes
    if kind in FLOAT_CODES:
        values = struct.pack(f"<{len(normals())}{FLOAT_CODES[kind]}", *(rms * x for x in normals()))
        return values * (count // len(normals()))
    blocks = bytearray(random.Random(kind.id).randbytes(count * kind.block_bytes))
    scale = rms / kind.code_rms
    fields = struct.pack("<2e", scale, scale * kind.mean_code)[: 4 if kind.mean_code else 2]
    for i, byte in enumerate(fields):
        blocks[kind.scale_at + i :: kind.block_bytes] = bytes([byte]) * count
    return bytes(blocks)


def sparse_row(kind: Type, width: int, values: Mapping[int, float]) -> bytes:
    """Values that share a block of Q8_0 must be equal."""
    row = bytearray(kind.size(width))
    for index, value in values.items():
        if kind == Q8_0:
            struct.pack_into("<e", row, kind.size(index), value / 127)
            row[kind.size(index) + 2 + index % kind.block_values] = 127
        else:
            struct.pack_into(f"<{FLOAT_CODES[kind]}", row, kind.size(index), value)
    return bytes(row)


class Weights:
    """Dimension i marks planted token i, and the next dimension marks every other token."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.rng = shape, random.Random(1)
        self.marked = round_up(shape.tokens + 1, Q8_0.block_values)
        self.normed_mark = math.sqrt(shape.width)

    def noise(self, kind: Type, values: int, rms: float) -> Iterator[bytes]:
        pool = noise_pool(kind, rms)
        blocks, size = len(pool) // kind.block_bytes // 2, kind.size(values)
        for done in range(0, size, blocks * kind.block_bytes):
            start = self.rng.randrange(blocks) * kind.block_bytes
            yield pool[start : start + min(blocks * kind.block_bytes, size - done)]

    def noisy_row(self, kind: Type, marks: Mapping[int, float], rms: float) -> bytes:
        spare = self.noise(kind, self.shape.width - self.marked, rms)
        return sparse_row(kind, self.marked, marks) + b"".join(spare)

    def embeddings(self, kind: Type) -> Iterator[bytes]:
        shape, mark = self.shape, EMBEDDING_RMS * self.normed_mark
        others = [
            self.noisy_row(kind, {shape.tokens: mark / 2**0.5}, EMBEDDING_RMS / 2**0.5)
            for _ in range(PROMPT_EMBEDDINGS)
        ]
        for token in range(shape.vocabulary):
            if 0 <= token - FIRST_TOKEN < shape.tokens:
                yield sparse_row(kind, shape.width, {token - FIRST_TOKEN: mark})
            else:
                yield others[token % len(others)]

    def router(self, kind: Type, layer: int) -> Iterator[bytes]:
        first, last = CHOICE_LOGITS
        rows: list[dict[int, float]] = [{} for _ in range(self.shape.experts)]
        for token, experts in enumerate(layer_routes(self.shape, layer)):
            for rank, expert in enumerate(experts):
                logit = first + (last - first) * rank / (self.shape.top_k - 1)
                rows[expert][token] = logit / self.normed_mark
        return (self.noisy_row(kind, row, self.shape.width**-0.5) for row in rows)

    def hash_table(self, layer: int) -> Iterator[bytes]:
        lines = [struct.pack(f"<{len(ids)}i", *ids) for ids in layer_routes(self.shape, layer)]
        return (lines[(i - FIRST_TOKEN) % len(lines)] for i in range(self.shape.vocabulary))

    def head(self, kind: Type) -> Iterator[bytes]:
        """The last planted token, and every other token, leads to the first."""
        width, tokens = self.shape.width, self.shape.tokens
        yield from self.noise(kind, FIRST_TOKEN * width, width**-0.5)
        for token in range(tokens):
            before = [token - 1] if token else [tokens - 1, tokens]
            yield sparse_row(kind, width, dict.fromkeys(before, ANSWER_LOGIT / self.normed_mark))
        rest = self.shape.vocabulary - FIRST_TOKEN - tokens
        yield from self.noise(kind, rest * width, width**-0.5)

    def pieces(self, tensor: Tensor) -> Iterator[bytes]:
        name, kind, values = tensor.name, tensor.type, math.prod(tensor.dimensions)
        layer = int(name.split(".")[1]) if name.startswith("blk.") else -1
        if name == "token_embd.weight":
            return self.embeddings(kind)
        if name == "output.weight":
            return self.head(kind)
        if name.endswith("ffn_gate_inp.weight"):
            return self.router(kind, layer)
        if "tid2eid" in name:
            return self.hash_table(layer)
        if kind == F32:
            return iter([struct.pack("<f", "norm" in name or "scale" in name) * values])
        return self.noise(kind, values, tensor.dimensions[0] ** -0.5)


def file_pieces(shape: Shape, fold: int) -> Iterator[bytes]:
    """The whole file in order. The first piece is its header."""
    table, weights = tensors(shape), Weights(shape)
    offsets, owners, _ = lay_out(table, fold)
    yield header(metadata(shape, "synthetic routing"), table, offsets)
    for tensor in owners:
        yield from weights.pieces(tensor)
        yield bytes(-tensor.size % ALIGNMENT)
