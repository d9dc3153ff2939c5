"""The architectures other than DeepSeek V4, against transformers and llama.cpp."""

import numpy as np
import pytest
from support.checkpoints import SETTINGS, reference_logits
from support.gguf_files import Tensor, read_gguf, write_gguf
from support.llama_cpp import llama_logits
from support.measure import relative_error, row_errors
from support.pairs import make_pair

TOLERANCE = 1e-4
TEXT = "Seventy-one bytes: longer than two tiles of 32, and a multiple of none."
PROMPT = list(TEXT.encode())
PAGED = ("--vram-slots", 5, "--ram-slots", 9)


@pytest.fixture(scope="module", params=SETTINGS)
def pair(request, tmp_path_factory):
    return make_pair(tmp_path_factory.mktemp(request.param), request.param)


@pytest.mark.parametrize("batch", [128, 16, 7])
def test_prefill_matches_transformers(program, pair, batch):
    ours = program.evaluate(pair.path, PROMPT, "--no-rounding", "-b", batch, *PAGED, generate=3)
    assert pair.error(ours) < TOLERANCE


def test_decode_matches_transformers(program, pair):
    ours = program.evaluate(pair.path, PROMPT[:1], "--no-rounding", *PAGED, generate=70)
    assert pair.error(ours) < TOLERANCE


@pytest.mark.parametrize("batch", [63, 64, 65])
def test_the_checkpoint_itself_matches_transformers(program, pair, batch):
    folder = pair.path.parent
    ours = program.evaluate(folder, PROMPT, "--no-rounding", "-b", batch, *PAGED, generate=3)
    assert pair.error(ours) < TOLERANCE


def test_llama_cpp_reads_the_same_file_and_agrees(program, pair):
    tokens, theirs = llama_logits(pair.path, TEXT)
    assert tokens == PROMPT
    assert relative_error(theirs, reference_logits(pair.reference, PROMPT)) < TOLERANCE
    ours = program.evaluate(pair.path, PROMPT, "--no-rounding")
    assert relative_error(ours.logits, theirs) < TOLERANCE


@pytest.mark.parametrize(("prompt", "generate"), [(PROMPT, 0), (PROMPT[:1], 40)])
def test_the_fast_arithmetic_stays_close_to_transformers(program, pair, prompt, generate):
    """Halves round by 5e-4. A rounding may also change a row's experts, hence the median."""
    ours = program.evaluate(pair.path, prompt, *PAGED, generate=generate)
    errors = row_errors(ours.logits, reference_logits(pair.reference, ours.tokens))
    assert np.median(errors) < 1e-2


def swap_two_experts(values):
    return values[[1, 0, *range(2, len(values))]]


def swap_rotary_pairs(values):
    return values.reshape(-1, 2, values.shape[-1])[:, ::-1].reshape(values.shape)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("blk.2.ffn_down_exps.weight", swap_two_experts),
        ("blk.1.attn_k.weight", swap_rotary_pairs),
        ("blk.2.attn_norm.weight", lambda values: values * 1.01),
    ],
)
def test_a_planted_error_fails_the_comparison(program, pair, tmp_path, name, damage):
    metadata, tensors = read_gguf(pair.path)
    tensors[name] = Tensor.of(damage(tensors[name].values()))
    damaged = write_gguf(tmp_path / "damaged.gguf", metadata, tensors)
    assert pair.error(program.evaluate(damaged, PROMPT, "--no-rounding")) > 10 * TOLERANCE


def scaled_rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, "factor": 4.0, **more}}


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("olmoe", {"num_key_value_heads": 2}),
        ("qwen3_moe", scaled_rope("yarn", original_max_position_embeddings=128)),
        ("mixtral", scaled_rope("linear")),
        ("mixtral", {"num_experts_per_tok": 1}),
    ],
    ids=["olmoe-grouped-keys", "yarn", "linear-rope", "one-expert"],
)
def test_variants_match_transformers(program, tmp_path, model_type, changes):
    variant = make_pair(tmp_path, model_type, **changes)
    for path in (variant.path, tmp_path):
        ours = program.evaluate(path, PROMPT, "--no-rounding", *PAGED, generate=8)
        assert variant.error(ours) < TOLERANCE
