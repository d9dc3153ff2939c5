"""What the tests of -hf share. `hub` is the fixture in tools/hub/conftest.py."""

import json
import re

import huggingface_hub
import numpy as np
import safetensors.numpy

from support.bare_checkpoint import BARE_CONFIG, tokenizer_files
from support.mock_hub import REPOSITORY

NAME = "m-Q4_K_M.gguf"


def fetch(program, quant="", *more, **options):
    done = program("tokenize", "-hf", f"{REPOSITORY}:{quant}", "-p", "hi", *more, **options)
    assert done.stdout == ("104 105\n" if done.returncode == 0 else "")
    done.stderr = re.sub("Waiting for an answer.*\n", "", done.stderr)  # a busy machine's doing
    return done


def cached(hub):
    """The files that the hub's own client finds in the cache."""
    scan = huggingface_hub.scan_cache_dir(hub.cache)
    assert not scan.warnings
    snapshot = next(iter(scan.repos)).refs["main"]
    return {
        str(file.file_path.relative_to(snapshot.snapshot_path)): file.file_path.read_bytes()
        for file in snapshot.files
    }


def blobs(hub):
    return list(hub.folder.glob("blobs/*"))


def checkpoint_files():
    """A tiny Mixtral, whose shards are named as in Qwen's FP8 releases."""
    layer = {f"self_attn.{part}_proj": (32, 32) for part in "qkvo"}
    layer |= {"input_layernorm": 32, "post_attention_layernorm": 32}
    layer |= {"block_sparse_moe.gate": (2, 32)}
    layer |= {f"block_sparse_moe.experts.{e}.w{w}": (32, 32) for e in (0, 1) for w in (1, 2, 3)}
    shards = {
        "outside": {"model.embed_tokens": (288, 32), "model.norm": 32, "lm_head": (288, 32)},
        "layers-0": {f"model.layers.0.{name}": shape for name, shape in layer.items()},
        "mtp": {"mtp.norm": 32},
    }
    files, places = {}, {}
    for stem, shapes in shards.items():
        tensors = {f"{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}
        files[f"{stem}.safetensors"] = safetensors.numpy.save(tensors)
        places |= dict.fromkeys(tensors, f"{stem}.safetensors")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 288, "rms_norm_eps": 1e-5}
    texts = tokenizer_files() | {"config.json": json.dumps(BARE_CONFIG | sizes)}
    texts["model.safetensors.index.json"] = json.dumps({"weight_map": places})
    return files | {name: text.encode() for name, text in texts.items()}
