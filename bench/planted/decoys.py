"""The tokens that a planted drafter proposes when it is wrong. Each has routing of its own.

There are too many to give each a mark. A decoy's embedding is instead fitted to the noise that the
routers have already, so the routers, and the routes of all other tokens, stay as they are.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from planted.blocks import encode
from planted.dspark import noise_token
from planted.recipe import DECOYS, EMBEDDING_RMS, SHARED_EXPERTS
from planted.routing import Routes
from planted.shape import Tensor
from planted.shapes import FIRST_TOKEN
from planted.weights import Floats, Piece, Weights

NEIGHBOURS = 6  # how many places up or down the order of warmth a substitute may be
REFITS = 2


def decoy_ids(tokens: int) -> NDArray[np.int64]:
    """As (decoy, place in the text). They follow the planted tokens."""
    return FIRST_TOKEN + tokens + np.arange(DECOYS * tokens).reshape(DECOYS, tokens)


def warmth(routes: Routes, experts: int) -> Floats:
    """As (token, layer, expert): the uses before that token, each divided by its age."""
    uses = np.zeros((*routes.shape[:2], experts), np.float32)
    np.put_along_axis(uses, routes, 1, axis=2)
    ages = np.arange(len(routes))[:, None] - np.arange(len(routes))
    weights = np.tril(1 / np.maximum(ages, 1), -1).astype(np.float32)
    return np.tensordot(weights, uses, 1)


def decoy_routes(routes: Routes, experts: int) -> Routes:
    """As (decoy, place, layer, choice). Each of the right token's experts stays, or gives way to
    one about as warm, which a cache of any size is likely to hold in the same tier."""
    rng, top_k = np.random.default_rng(1), routes.shape[2]
    heat = warmth(routes, experts)
    heat += 1e-6 * rng.random(heat.shape, np.float32)  # orders those never used
    order = np.argsort(-heat)
    is_own = np.zeros(order.shape, bool)
    np.put_along_axis(is_own, routes, True, axis=2)
    is_own = np.take_along_axis(is_own, order, axis=2)
    own, others = (order[mask].reshape(*routes.shape[:2], -1) for mask in (is_own, ~is_own))
    steps, size = np.arange(top_k), (DECOYS, *routes.shape)
    places = np.nonzero(is_own)[2].reshape(routes.shape) - steps
    places = np.sort(places + rng.integers(-NEIGHBOURS, NEIGHBOURS + 1, size))
    places = np.maximum.accumulate(places - steps, axis=3).clip(0, experts - 2 * top_k) + steps
    substitutes = np.take_along_axis(others[None], places, axis=3)
    return np.where(rng.random(size) < SHARED_EXPERTS, own, substitutes).astype(np.int32)


def fit(routers: Floats, routes: Routes) -> Floats:
    """Rows with an RMS of 1, for which random routers, as (layer, expert, width), take `routes`.
    Each is the sum of its experts' rows, corrected for any that then score too little or much."""
    is_chosen = np.zeros((len(routes), *routers.shape[:2]), bool)
    np.put_along_axis(is_chosen, routes, True, axis=2)
    is_chosen, rows = is_chosen.reshape(len(routes), -1), routers.reshape(-1, routers.shape[2])
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    fitted: Floats = is_chosen.astype(np.float32) @ rows
    for _ in range(REFITS):
        scores = fitted @ rows.T
        fitted += np.where(is_chosen, np.maximum(1 - scores, 0), np.minimum(0.4 - scores, 0)) @ rows
    fitted /= np.sqrt(np.mean(fitted**2, axis=1, keepdims=True))
    return fitted


class Decoys:
    def __init__(self, model: Weights) -> None:
        self.model = model
        self.routes = np.concatenate(decoy_routes(model.routes, model.shape.experts))

    def pieces(self, tensor: Tensor) -> Iterator[Piece]:
        """What to lay over the model's pieces, once all of those have been made."""
        model, shape, kind = self.model, self.model.shape, tensor.type
        row_bytes = kind.size(tensor.dimensions[0])
        offset = int(decoy_ids(len(model.routes))[0, 0]) * row_bytes
        if tensor.name == "token_embd.weight":
            routed = range(shape.hash_layers, shape.layers)
            routers = np.stack([model.router_noise[layer] for layer in routed])
            rows = fit(routers, self.routes[:, shape.hash_layers :]) + model.start
            yield Piece(offset, encode(rows * (EMBEDDING_RMS / 2**0.5), kind))
            # The drafter's blank rows must leave the spare dimensions to its routing.
            yield Piece(noise_token(shape) * row_bytes, encode(model.start * EMBEDDING_RMS, kind))
        elif "tid2eid" in tensor.name:
            yield Piece(offset, encode(self.routes[:, int(tensor.name.split(".")[1])], kind))
