#!/usr/bin/env python3
"""Write a GGUF file of a published model's shape whose greedy decode follows planted routing.

Tensor names, shapes and types are the published file's, so any engine moves and multiplies the
same bytes per token as it would there. Any prompt continues " t0 t1 t2 ...". The file measures
speed, not correctness: a mistake inside attention or an expert would not change the text.
"""

import argparse
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from planted import ModelError, dspark
from planted.decoys import Decoys
from planted.drafter import Drafters, check_room
from planted.recipe import ACCEPTANCE
from planted.routing import Routes, choose_routes, write_trace
from planted.shape import Shape
from planted.shapes import SHAPES, fewest_layers, metadata, tensors
from planted.tables import with_table_of
from planted.tensor_types import BF16, IQ2_XXS, MXFP4, Q2_K, Q4_K, Q8_0
from planted.weights import Weights
from planted.writer import write_model

EXPERT_TYPES = {
    "iq2_xxs": (IQ2_XXS, Q2_K),
    "q4_k": (Q4_K, Q4_K),
    "mxfp4": (MXFP4, MXFP4),
    "q8_0": (Q8_0, Q8_0),
    "bf16": (BF16, BF16),
}
MOST_TABLE_GB = 100


def make_model(path: Path, shape: Shape, routes: Routes, label: str, fold: int | None) -> int:
    """Returns the size of the file."""
    contents = Weights(shape, routes).pieces
    distinct = shape.dense_layers + fold if fold else shape.layers
    return write_model(path, metadata(shape, label), tensors(shape), distinct, contents)


def make_drafted_model(
    path: Path, shape: Shape, routes: Routes, label: str, fold: int | None
) -> int:
    """The same with decoys, and every kind of drafter beside it."""
    check_room(shape, len(routes))
    weights, table = Weights(shape, routes), tensors(shape)
    contents = weights.pieces, Decoys(weights).pieces
    keys = metadata(shape, f"{label}, for planted drafters")
    size = write_model(path, keys, table, fold or shape.layers, *contents)
    drafters, table = Drafters(weights), dspark.tensors(shape)
    for kind in ACCEPTANCE:
        beside, keys = dspark.drafter_path(path, kind), dspark.metadata(shape, kind)
        distinct_layers = 1 if fold else dspark.LAYERS
        written = write_model(beside, keys, table, distinct_layers, partial(drafters.pieces, kind))
        print(f"{beside}: {written / 2**30:.2f} GiB, {keys['general.name']}")
    return size


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def gigabytes(text: str) -> float:
    if not 0 < float(text) <= MOST_TABLE_GB:
        raise argparse.ArgumentTypeError(f"must be above 0 and at most {MOST_TABLE_GB}")
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("output", type=Path)
    add("--shape", choices=SHAPES, default="deepseek4", help="default: %(default)s")
    add("--expert-type", type=str.lower, choices=EXPERT_TYPES, help="default: as published")
    add("--layers", type=count, metavar="N", help="keep only the first N layers")
    add("--fold", type=count, metavar="N", help="layer L reuses the expert bytes of layer L mod N")
    add("--table-gb", type=gigabytes, metavar="N", help="of the n-gram table; default: published")
    add("--tokens", type=count, metavar="N", help="how many tokens come before the text repeats")
    add("--trace", type=Path, nargs="+", default=[], help="moe-traces; default: synthetic routing")
    add("--hash-trace", type=Path, help="a moe-trace of all layers, for those routed by token id")
    add("--routing-out", type=Path, metavar="FILE", help="write the planted routing as a moe-trace")
    add("--drafters", action="store_true", help="write planted DSpark drafters beside the model")
    args = parser.parse_args()
    shape = SHAPES[args.shape]
    if args.drafters and shape.architecture != "deepseek4":
        parser.error(f"--drafters does not apply to {args.shape}: only DeepSeek V4's are planted")
    if args.drafters and (args.layers or shape.layers) < dspark.LAYERS:
        parser.error(f"--drafters needs at least {dspark.LAYERS} layers")
    fewest = fewest_layers(shape)
    if args.layers and not fewest <= args.layers <= shape.layers:
        parser.error(f"--layers must be from {fewest} to {shape.layers}")
    if args.table_gb and not shape.table_head_rows:
        parser.error(f"--table-gb does not apply to {args.shape}, which has no n-gram table")
    if args.expert_type:
        up, down = EXPERT_TYPES[args.expert_type]
        if shape.width % up.block_values or shape.expert_width % down.block_values:
            parser.error(f"blocks of {args.expert_type} do not divide the rows of {args.shape}")
    if args.hash_trace and not shape.hash_layers:
        parser.error(f"--hash-trace does not apply to {args.shape}, which has no hashed layers")
    return args


def main() -> None:
    args = parse_arguments()
    whole = SHAPES[args.shape]
    shape = replace(whole, layers=args.layers or whole.layers)
    if args.expert_type:
        shape = replace(shape, expert_types=(EXPERT_TYPES[args.expert_type],))
    if args.table_gb:
        shape = with_table_of(shape, args.table_gb * 1e9)
    try:
        routes, label = choose_routes(whole, args.trace, args.hash_trace, args.tokens)
        routes = routes[:, : shape.layers]
        if args.routing_out:
            write_trace(args.routing_out, shape, routes)
        make = make_drafted_model if args.drafters else make_model
        size = make(args.output, shape, routes, label, args.fold)
    except (ModelError, OSError) as error:
        sys.exit(f"make_model.py: {error}")
    print(f"{args.output}: {size / 2**30:.2f} GiB, {len(routes)} tokens, {label}")


if __name__ == "__main__":
    main()
