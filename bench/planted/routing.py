"""Routing to plant, recorded or synthetic: expert ids as (token, layer, choice)."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from planted import ModelError
from planted.recipe import DRIFTS, POPULARITY, WORD, WORDS
from planted.shape import Shape

Routes = NDArray[np.int32]


def drift(rng: np.random.Generator, size: tuple[int, ...], memory: float) -> NDArray[np.float32]:
    """Standard normal values, each resembling its predecessor along the first axis."""
    values, kept = rng.standard_normal(size, np.float32), np.exp(-1 / memory)
    for token in range(1, len(values)):
        values[token] = kept * values[token - 1] + np.sqrt(1 - kept**2) * values[token]
    return values


def synthetic_routes(shape: Shape, tokens: int) -> Routes:
    rng = np.random.default_rng(1)
    frequency = 1 / np.arange(1, WORDS + 1)
    words = rng.choice(WORDS, tokens, p=frequency / frequency.sum())
    size = (tokens, shape.layers, shape.experts)
    scores = WORD * rng.standard_normal((WORDS, *size[1:]), np.float32)[words]
    routed = scores[:, shape.hash_layers :]  # a hashed layer sees only the word
    routed += POPULARITY * rng.standard_normal(routed.shape[1:], np.float32)
    routed += shape.routing_noise * rng.standard_normal(routed.shape, np.float32)
    for weight, memory in DRIFTS:
        routed += weight * drift(rng, routed.shape, memory)
    return np.argsort(-scores)[..., : shape.top_k].astype(np.int32)


def read_trace(path: Path, shape: Shape, layers: int) -> Routes:
    """Checks that a moe-trace suits the shape, and has at least this many layers."""
    saved = path.read_bytes()
    head, *lines = saved.decode(json.detect_encoding(saved), "replace").splitlines() or [""]
    if not head.startswith("# moe-trace v1 "):
        raise ModelError(f"{path} is not a moe-trace of version 1")
    if not {f"experts={shape.experts}", f"topk={shape.top_k}"} <= set(head.split()):
        raise ModelError(f"{path} does not choose {shape.top_k} of {shape.experts} experts: {head}")
    rows = [line.split() for line in lines if line.strip() and not line.startswith("#")]
    try:
        routes = np.array(rows, np.int32).reshape(len(rows), -1, shape.top_k)
    except (ValueError, OverflowError) as error:
        raise ModelError(f"{path} does not hold equal lines of expert ids") from error
    repeats = (np.diff(np.sort(routes)) == 0).any()
    if repeats or routes.min() < 0 or routes.max() >= shape.experts:
        raise ModelError(f"{path} has an expert id that is repeated or out of range")
    if routes.shape[1] < layers:
        raise ModelError(f"{path} has {routes.shape[1]} layers, and {layers} are needed")
    return routes


def choose_routes(
    shape: Shape, traces: list[Path], hash_trace: Path | None, tokens: int | None
) -> tuple[Routes, str]:
    """The routes for every layer of the shape, and a label that says where they came from."""
    hashed, routed = shape.hash_layers, shape.layers - shape.hash_layers - shape.dense_layers
    if traces:
        recorded = np.vstack([read_trace(path, shape, routed)[:, -routed:] for path in traces])
        recorded = recorded[:tokens]
        routes = np.zeros((len(recorded), shape.layers, shape.top_k), np.int32)
        routes[:, -routed:] = recorded
        if not hash_trace:
            routes[:, :hashed] = synthetic_routes(shape, len(routes))[:, :hashed]
        label = "routing of " + " + ".join(path.stem for path in traces)
    else:
        routes, label = synthetic_routes(shape, tokens or shape.tokens), "synthetic routing"
    if hash_trace:
        table = read_trace(hash_trace, shape, shape.layers)[:, :hashed]
        routes[:, :hashed] = table[np.arange(len(routes)) % len(table)]
        label += f", hashed layers of {hash_trace.stem}"
    elif traces and hashed:
        label += ", synthetic hashed layers"
    return routes, label


def write_trace(path: Path, shape: Shape, routes: Routes) -> None:
    """A trace has only the layers with experts."""
    routes = routes[:, shape.dense_layers :]
    head = (
        f"moe-trace v1 model={shape.architecture} layers={routes.shape[1]} "
        f"experts={shape.experts} topk={shape.top_k}"
    )
    np.savetxt(path, routes.reshape(len(routes), -1), fmt="%d", header=head)
