"""V4's draft heads: what they draft, that they change nothing, and whom they will not serve."""

import numpy as np
import pytest
from support import deepseek4_heads as heads
from support.deepseek4_model import TWO_BIT, Shape, Types, v4_metadata, v4_tensors
from support.drafters import assert_drafter_changes_nothing, proposals
from support.gguf_files import write_gguf
from support.llama_cpp import recent_llama_blocks
from support.measure import relative_error
from support.program import Program

SHAPE = Shape(window=12, width=128, expert_width=32, index_top_k=32)
PAGED = Shape(window=12)
TOKENS = np.random.default_rng(1).integers(0, SHAPE.vocabulary, 78).tolist()
# From the start to beyond the window, and after chunks that are longer than it.
SCRIPTS = {"short": (TOKENS[:24], 1), "long": (TOKENS, 70)}


class Files:
    """A model with its heads, each in both dialects."""

    def __init__(self, folder, shape, types):
        self.tensors = v4_tensors(shape, types)
        metadata = v4_metadata(shape)
        metadata["deepseek4.embedding_length_out"] = shape.streams * shape.width
        self.model = write_gguf(folder / "v4.gguf", metadata, self.tensors)
        dspark, mtp = heads.dspark(shape, types), heads.mtp(shape, types)
        self.heads = {
            "dspark": dspark,
            "dflash": heads.dspark_for_llama_cpp(dspark, shape),
            "mtp": mtp,
            "nextn": heads.mtp_for_llama_cpp(mtp, shape, self.tensors),
        }
        self.paths = {name: h.write(folder / f"{name}.gguf") for name, h in self.heads.items()}


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("floats"), SHAPE, Types())


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("quantised"), PAGED, TWO_BIT)


def drafts_of(model, head, script, no_rounding=True, batch=40):
    """The tokens, confidences and logits, each by position and row."""
    lines = proposals(
        Program(model.parent), model, head, *script, batch=batch, no_rounding=no_rounding
    )
    return {
        "tokens": [line["tokens"] for line in lines],
        **{k: np.array([line[k] for line in lines], np.float32) for k in ("confidences", "logits")},
    }


# ---- Against llama.cpp ----


@pytest.fixture(scope="module")
def llama_blocks(floats):
    """llama.cpp slides the window along the block, and DeepSeek does not. So it is told of a wider
    one, and given only the states that belong in the true one."""
    wide = floats.heads["dflash"].changed({"dflash.attention.sliding_window": 64})
    path = wide.write(floats.model.with_name("wide.gguf"))
    return {
        name: recent_llama_blocks(floats.model, path, *script, SHAPE.window, heads.BLOCK)
        for name, script in SCRIPTS.items()
    }


def dspark_error(model, head, llama_blocks, script):
    ours, (logits, confidences) = drafts_of(model, head, SCRIPTS[script]), llama_blocks[script]
    return max(relative_error(ours["logits"], logits), abs(ours["confidences"] - confidences).max())


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("dialect", ["dspark", "dflash"])
def test_dspark_matches_llama_cpp(floats, llama_blocks, dialect, script):
    assert llama_blocks[script][1].std() > 0.05
    assert dspark_error(floats.model, floats.paths[dialect], llama_blocks, script) < 1e-4


# ---- Against themselves ----


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("head", ["dspark"])
def test_a_head_changes_nothing(program, quantised, head, seed):
    assert_drafter_changes_nothing(program, quantised.model, quantised.paths[head], seed, 30)
