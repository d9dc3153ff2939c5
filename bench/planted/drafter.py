"""Weights that make DSpark propose planted tokens and decoys, and take planted routes.

The drafts come from the Markov head alone. A token's row of `w1` holds the code of the token to
draft next, and the logit of the confidence. A token's row of `w2` is its own code.

The routes come through attention, since four of the five rows have the same embedding. A token's
row in a layer's window holds the router's logits for the token ROWS places on. The first head looks
exactly so far back, by RoPE, and writes what it finds into spare dimensions that the router reads.
"""

from collections.abc import Iterator

import numpy as np

from planted import ModelError
from planted.acceptance import verdicts
from planted.blocks import Bytes, encode, noise_pool
from planted.decoys import decoy_ids
from planted.dspark import LAYERS, MARKOV_RANK, ROWS
from planted.recipe import ANSWER_LOGIT, DECOYS
from planted.shape import Shape, Tensor
from planted.shapes import FIRST_TOKEN
from planted.weights import Floats, Piece, Weights

HEAD, ROTARY, ROPE_BASE = 512, 64, 10000
PAIRS = np.arange(8)  # of rotary dimensions: the quickest, which tell neighbours apart
REAL_PARTS = HEAD - ROTARY + 2 * PAIRS
KEY = 30.0  # so far above the router's logits that all keys are equally long
SHARPNESS = 8.0  # of the first head's attention
LOUDNESS = 30.0  # of what it writes, against noise of about 1
DIAGONAL = 64.0  # of `main_proj`, likewise
CONFIDENCE_VALUES = 32  # a block of Q8_0 to themselves
DRAFT_LOGIT = 5 * ANSWER_LOGIT  # outweighs the model's head, and the likeness of other codes


def check_room(shape: Shape, tokens: int) -> None:
    limit = min(
        shape.width - 1 - LAYERS * shape.experts, (shape.vocabulary - FIRST_TOKEN) // (1 + DECOYS)
    )
    if tokens > limit:
        raise ModelError(f"with drafters this shape can hold {limit} tokens. Use --tokens.")


def noise_rows(tensor: Tensor) -> Bytes:
    pool = noise_pool(tensor.type, tensor.dimensions[0])
    return np.resize(pool, (tensor.dimensions[1], tensor.type.size(tensor.dimensions[0])))


class Drafters:
    def __init__(self, model: Weights) -> None:
        self.model, self.shape, self.tokens = model, model.shape, len(model.routes)
        # Gives about 1 for every token.
        self.constant: Floats = (model.marks.sum(0) + model.start) / self.shape.width
        size = ((1 + DECOYS) * self.tokens, MARKOV_RANK - CONFIDENCE_VALUES)
        self.codes: Floats = model.rng.choice(np.array([-1, 1], np.float32), size)
        self.in_common: dict[str, list[Piece]] = {}

    def directions(self, layer: int) -> Floats:
        """One for each of the layer's experts."""
        return self.model.spare[layer * self.shape.experts :][: self.shape.experts]

    def keys(self, layer: int) -> Floats:
        rows = np.zeros((HEAD, self.shape.width), np.float32)
        ahead = np.roll(self.model.routes[:, layer - LAYERS], -ROWS, axis=0)
        rows[: self.shape.experts] = self.model.scorer(ahead) + self.model.noise_for_router()
        rows[REAL_PARTS] = KEY * self.constant
        return rows

    def key_norm(self) -> Floats:
        """Gives the router's logits their size back."""
        weights = np.full(HEAD, KEY * (len(PAIRS) / HEAD) ** 0.5, np.float32)
        weights[REAL_PARTS] = SHARPNESS
        return weights

    def first_query(self, latent: int) -> Floats:
        rows = np.zeros((HEAD, latent), np.float32)
        angles = -ROWS * ROPE_BASE ** (-2 * PAIRS / ROTARY)
        rows[REAL_PARTS, 0], rows[REAL_PARTS + 1, 0] = np.cos(angles), np.sin(angles)
        return rows

    def first_rows(self, name: str, layer: int, fan_in: int) -> Floats | None:
        """Those that are planted. Any others are as in the model."""
        if name == "attn_kv":
            return self.keys(layer)
        if name == "attn_kv_a_norm":
            return self.key_norm()
        if name == "attn_q_a":
            return 4 * self.constant
        if name == "attn_q_b":
            return self.first_query(fan_in)
        if name == "attn_output_a":
            return np.eye(self.shape.experts, fan_in, dtype=np.float32)
        if name == "ffn_gate_inp":
            return self.directions(layer) * (16 / self.shape.width)
        if name == "confidence_head.proj":
            return np.where(
                np.arange(fan_in) < fan_in - CONFIDENCE_VALUES, 0, 1 / CONFIDENCE_VALUES
            )
        return None

    def output(self, tensor: Tensor, layer: int) -> Bytes:
        rows, columns = noise_rows(tensor), encode(LOUDNESS * self.directions(layer).T, tensor.type)
        rows[:, : len(columns) // len(rows)] = columns.reshape(len(rows), -1)
        return rows.ravel()

    def main_projection(self, tensor: Tensor) -> Bytes:
        """Passes the first of its three inputs on."""
        kind, rows = tensor.type, np.arange(self.shape.width)
        blocks = noise_rows(tensor).reshape(len(rows), -1, kind.block_bytes)
        units = encode(DIAGONAL * np.eye(kind.block_values), kind).reshape(kind.block_values, -1)
        blocks[rows, rows // kind.block_values] = units[rows % kind.block_values]
        return blocks.ravel()

    def common_pieces(self, tensor: Tensor) -> Iterator[Piece]:
        kind, fan_in = tensor.type, tensor.dimensions[0]
        _, layer, name = tensor.name.removesuffix(".weight").split(".", 2)
        if name == "main_proj":
            yield Piece(0, self.main_projection(tensor))
        elif name == "attn_output_b":
            yield Piece(0, self.output(tensor, int(layer)))
        else:
            yield from self.model.filling(tensor)
        if (rows := self.first_rows(name, int(layer), fan_in)) is not None:
            yield Piece(0, encode(rows, kind))
        if name == "markov_head.markov_w2":
            rows = np.pad(self.codes, ((0, 0), (0, CONFIDENCE_VALUES))) / self.codes.shape[1]
            yield Piece(FIRST_TOKEN * kind.size(fan_in), encode(DRAFT_LOGIT * rows, kind))

    def successors(self, kind: str) -> Floats:
        """The rows of `w1` for the planted tokens and the decoys. A decoy leads to another."""
        is_right, logits = verdicts(kind, self.tokens)
        decoys = np.roll(decoy_ids(self.tokens) - FIRST_TOKEN, -1, axis=1)
        after_planted = np.where(is_right, np.roll(np.arange(self.tokens), -1), decoys[0])
        drafts = np.concatenate([after_planted, *np.roll(decoys, -1, axis=0)])
        confidences = np.tile(logits[:, None], (1 + DECOYS, CONFIDENCE_VALUES))
        return np.hstack([self.codes[drafts], confidences])

    def pieces(self, kind: str, tensor: Tensor) -> Iterator[Piece]:
        """The tensor's bytes in the drafter of that kind."""
        if tensor.name not in self.in_common:
            self.in_common[tensor.name] = list(self.common_pieces(tensor))
        yield from self.in_common[tensor.name]
        if "markov_w1" in tensor.name:
            offset = FIRST_TOKEN * tensor.type.size(MARKOV_RANK)
            yield Piece(offset, encode(self.successors(kind), tensor.type))
