"""Qwen's MTP head, as llama.cpp's converter writes it, against llama.cpp."""

import numpy as np
import pytest
from support.checkpoints import QWEN38
from support.drafters import proposals
from support.gguf_files import Tensor, read_gguf, write_gguf
from support.llama_cpp import recent_llama_drafts
from support.measure import relative_error
from support.program import Program
from support.qwen38 import mend_ratios
from support.qwen_mtp import QWEN, write_checkpoint
from support.shim import use_shim

TOLERANCE = 1e-4
TOKENS = np.random.default_rng(5).integers(0, 256, 32).tolist()
PROMPT = 27


def convert_all(convert, folder, family, **changes):
    write_checkpoint(
        folder,
        family,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        full_attention_interval=2,
        rms_norm_eps=1e-6,
        **changes,
    )
    options = {"whole": (), "trunk": ("--no-mtp",), "head": ("--mtp",)}
    return {"checkpoint": folder, None: None} | {
        name: mend_ratios(convert(folder, folder / f"{name}.gguf", "--outtype", "f32", *more))
        for name, more in options.items()
    }


@pytest.fixture(scope="module")
def files(tmp_path_factory, convert):
    return convert_all(convert, tmp_path_factory.mktemp("mtp"), QWEN)


def error_of(program, files, model, head, prompt=PROMPT, tokens=TOKENS, **options):
    """Of the worst row."""
    ours = proposals(program, model, head, tokens, prompt, no_rounding=True, **options)
    drafts = [draft["tokens"] for draft in ours]
    theirs = recent_llama_drafts(files["whole"], None, tokens, prompt, drafts)
    logits = np.array([draft["logits"] for draft in ours])
    assert logits.shape == (len(tokens) - prompt, 7, 288)
    assert drafts == logits.argmax(axis=2).tolist()
    shares = 1 / np.exp(logits - logits.max(axis=2, keepdims=True)).sum(axis=2)
    assert relative_error([draft["confidences"] for draft in ours], shares) < TOLERANCE
    return max(map(relative_error, logits.reshape(-1, 288), theirs.reshape(-1, 288)))


@pytest.mark.parametrize(
    ("model", "head", "prompt", "batch"),
    [
        ("whole", None, 1, 0),
        ("whole", None, PROMPT, 0),
        ("whole", None, PROMPT, 9),
        ("trunk", "head", PROMPT, 14),
        ("checkpoint", None, PROMPT, 0),
        ("checkpoint", "head", PROMPT, 0),
    ],
)
def test_every_draft_matches_llama_cpp(program, files, model, head, prompt, batch):
    tokens = TOKENS[: prompt + 10]
    assert (
        error_of(program, files, files[model], files[head], prompt, tokens, batch=batch) < TOLERANCE
    )


def test_every_draft_of_qwen38_matches_llama_cpp(program, tmp_path, convert):
    files = convert_all(convert, tmp_path / "qwen38", QWEN38, ple_layer_ids=[1], ple_embed_dim=192)
    assert error_of(program, files, files["whole"], None, 1, TOKENS[:20]) < TOLERANCE
    assert error_of(program, files, files["trunk"], files["head"], batch=14) < TOLERANCE


def test_the_gpu_kernels_match_it_too(files, tmp_path, monkeypatch):
    use_shim(monkeypatch)
    assert error_of(Program(tmp_path), files, files["whole"], None, 10, TOKENS[:12]) < TOLERANCE


@pytest.fixture(scope="module")
def first_draft(files):
    return recent_llama_drafts(files["trunk"], files["head"], TOKENS[:5], 4, [[0]])[0, 0]


@pytest.mark.parametrize(
    "name",
    [
        *(f"nextn.{part}" for part in ("eh_proj", "enorm", "hnorm", "shared_head_norm")),
        *(f"attn_{part}" for part in ("norm", "q", "k", "v", "output", "q_norm", "k_norm")),
        *(f"ffn_{part}" for part in ("gate_inp", "up_exps", "down_shexp", "gate_inp_shexp")),
        "post_attention_norm",
    ],
)
def test_a_planted_error_fails_the_comparison(program, files, first_draft, tmp_path, name):
    def error_with(head):
        (ours,) = proposals(program, files["trunk"], head, TOKENS[:5], 4, no_rounding=True)
        return relative_error(ours["logits"][0], first_draft)

    metadata, tensors = read_gguf(files["head"])
    name = f"blk.2.{name}.weight"
    tensors[name] = Tensor.of(np.roll(tensors[name].values(), 1, axis=-1))
    damaged = write_gguf(tmp_path / "damaged.gguf", metadata, tensors)
    assert error_with(files["head"]) < TOLERANCE < error_with(damaged) / 10
