"""GLM-5.3 against transformers and llama.cpp. It is also one of the `stateful_model`s."""

from dataclasses import replace

import numpy as np
import pytest
from support import glm5_model as glm5
from support.deepseek4_model import TWO_BIT, Types
from support.drafters import assert_drafter_changes_nothing, proposals
from support.gguf_files import Tensor, write_gguf
from support.glm5_reference import glm5_logits, glm5_reference
from support.llama_cpp import recent_llama_drafts, recent_llama_logits
from support.measure import assert_same_bits, relative_error, row_errors
from support.processes import only_error
from support.program import Program
from support.shim import use_shim

TOLERANCE = 1e-4
SHAPE = glm5.Shape()
METADATA, TENSORS = glm5.glm5_metadata(SHAPE, True), glm5.glm5_tensors(SHAPE, Types(), True)
PROMPT = np.random.default_rng(0).integers(0, 288, 45).tolist()
PAGED = ("--vram-slots", 7, "--ram-slots", 9)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("glm5") / "glm5.gguf", METADATA, TENSORS)


@pytest.fixture(scope="module")
def reference():
    return glm5_reference(SHAPE, TENSORS)


@pytest.fixture(scope="module")
def expected(reference):
    return glm5_logits(reference, PROMPT)


def changed(folder, settings=None, tensors=None):
    metadata = METADATA | {f"glm5-next.{key}": value for key, value in (settings or {}).items()}
    return write_gguf(folder / "changed.gguf", metadata, TENSORS | (tensors or {}))


@pytest.mark.sanitize
@pytest.mark.parametrize(("length", "batch", "generate"), [(45, 64, 3), (45, 7, 3), (1, 8, 40)])
def test_it_matches_transformers(program, model, reference, length, batch, generate):
    options = ("--no-rounding", "-b", batch, *PAGED)
    ours = program.evaluate(model, PROMPT[:length], *options, generate=generate)
    assert relative_error(ours.logits, glm5_logits(reference, ours.tokens)) < TOLERANCE


@pytest.mark.slow
def test_it_matches_llama_cpp(program, model):
    ours = program.evaluate(model, PROMPT[:30], "--no-rounding", generate=15)
    assert relative_error(ours.logits, recent_llama_logits(model, ours.tokens)) < TOLERANCE


def test_other_shapes_match_too(program, tmp_path):
    shape = replace(SHAPE, attends=(True, False), dense_blocks=0, streams=2, pool=3, heads=3)
    path = glm5.write_glm5_model(tmp_path / "other.gguf", shape, Types())
    ours = program.evaluate(path, PROMPT, "--no-rounding", "-b", 11, generate=5)
    reference = glm5_reference(shape, glm5.glm5_tensors(shape, Types(), False))
    assert relative_error(ours.logits, glm5_logits(reference, ours.tokens)) < TOLERANCE


def test_a_step_of_several_tiles_matches_too(program, model, reference):
    tokens = np.random.default_rng(1).integers(0, 288, 530).tolist()
    ours = program.evaluate(model, tokens, "--no-rounding", "-b", 1024)
    assert relative_error(ours.logits, glm5_logits(reference, tokens)) < TOLERANCE


def test_rows_of_halves_stay_close(program, model, reference):
    ours = program.evaluate(model, PROMPT, generate=5)
    assert np.median(row_errors(ours.logits, glm5_logits(reference, ours.tokens))) < 1e-2


@pytest.mark.slow
def test_the_gpu_kernels_match_too(model, reference, tmp_path, monkeypatch):
    use_shim(monkeypatch)
    ours = Program(tmp_path).evaluate(model, PROMPT[:18], "--no-rounding", generate=3)
    assert relative_error(ours.logits, glm5_logits(reference, ours.tokens)) < TOLERANCE


def test_placement_and_batches_change_no_bit(program, tmp_path):
    model = glm5.write_glm5_model(tmp_path / "glm5.gguf", SHAPE, TWO_BIT)
    roomy = program.evaluate(model, PROMPT * 3, "--draft", "off", generate=12)
    for cpu, batch in (("on", 21), ("off", 64)):
        options = ("--cpu-experts", cpu, "-b", batch, "--draft", "on", *PAGED)
        paged = program.evaluate(model, PROMPT * 3, *options, generate=12)
        assert_same_bits(paged.logits, roomy.logits)


def error_of(program, path, expected):
    return relative_error(program.evaluate(path, PROMPT, "--no-rounding").logits, expected)


def rolled(name):
    return {name: Tensor.of(np.roll(TENSORS[name].values(), 1, axis=-1))}


@pytest.mark.parametrize(
    "name",
    [
        *(f"blk.2.ssm_{part}.weight" for part in ("conv1d_k", "conv1d_v", "f_a", "g_b", "norm")),
        *("blk.2.ssm_a", "blk.2.ssm_dt.bias", "blk.0.ffn_up.weight", "blk.1.exp_probs_b.bias"),
        *(f"blk.1.attn_{part}.weight" for part in ("k_b", "v_b", "kv_a_norm")),
        *(
            f"blk.1.indexer{part}.weight"
            for part in (".proj", "_compressor_gate", "_compressor_ape")
        ),
        *(f"blk.1.indexer.k_norm.{part}" for part in ("weight", "bias")),
    ],
)
def test_a_planted_error_fails_the_comparison(program, expected, tmp_path, name):
    assert error_of(program, changed(tmp_path, tensors=rolled(name)), expected) > 10 * TOLERANCE


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("kda.gate_lower_bound", -4.0),
        ("attention.indexer.top_k", 16),
        ("swiglu_clamp_shexp", [0.0, *[SHAPE.limit] * 4]),  # the dense block's
    ],
    ids=["floor", "top_k", "clamp"],
)
def test_so_does_a_wrong_setting(program, expected, tmp_path, key, value):
    assert error_of(program, changed(tmp_path, {key: value}), expected) > 10 * TOLERANCE


@pytest.mark.parametrize("dialect", [glm5.as_early, glm5.as_ds4])
def test_the_other_dialects_match_and_draft(program, expected, tmp_path, dialect):
    path = write_gguf(tmp_path / "dialect.gguf", *dialect(METADATA, TENSORS))
    assert error_of(program, path, expected) < TOLERANCE
    assert_drafter_changes_nothing(program, path, None, seed=0, generate=5)


@pytest.mark.parametrize(
    ("settings", "tensors", "words"),
    [
        ({}, {"blk.0.ffn_gate.weight_scale_inv": TENSORS["output_norm.weight"]}, "FP8 layout"),
        ({"attention.indexer.types": [True, True, True, False]}, {}, "layer 3 takes an earlier"),
        ({"attention.indexer.kpool_select_tail": False}, {}, "kpool_select_tail is 0"),
        ({"attention.indexer.top_k": 13}, {}, "multiples of 4"),
        ({"rope.dimension_count": 64}, {}, "rope.dimension_count is 64"),
        ({"kda.gate_lower_bound": 0.0}, {}, "must be negative"),
        ({"expert_gating_func": 1}, {}, "expert_gating_func is 1"),
    ],
)
def test_what_cannot_run_is_refused_by_name(program, tmp_path, settings, tensors, words):
    done = program.run(changed(tmp_path, settings, tensors), "--tokens", 1, status=1)
    assert words in only_error(done)


# ---- The draft head ----


@pytest.mark.slow
def test_every_draft_matches_llama_cpp(program, model, tmp_path):
    def logits_of(path):
        ours = proposals(program, path, None, PROMPT[:23], 20, no_rounding=True, batch=9)
        return np.array([draft["logits"] for draft in ours])

    ours = logits_of(model)
    theirs = recent_llama_drafts(model, None, PROMPT[:23], 20, ours.argmax(-1).tolist())
    assert relative_error(ours, theirs) < TOLERANCE
    for part in ("nextn.eh_proj", "nextn.hnorm", "attn_v_b", "indexer.proj", "ffn_up_exps"):
        wrong = logits_of(changed(tmp_path, tensors=rolled(f"blk.4.{part}.weight")))
        assert relative_error(wrong[:, 0], theirs[:, 0]) > 10 * TOLERANCE, part


@pytest.mark.sanitize
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_head_changes_nothing(program, tmp_path, seed):
    model = glm5.write_glm5_model(tmp_path / "glm5.gguf", SHAPE, TWO_BIT, with_head=True)
    assert_drafter_changes_nothing(program, model, None, seed, generate=20)


def test_the_head_may_have_a_file_of_its_own(program, model, tmp_path):
    is_head = {name: name.startswith("blk.4.") for name in TENSORS}
    trunk = {name: tensor for name, tensor in TENSORS.items() if not is_head[name]}
    head = {name: t for name, t in TENSORS.items() if is_head[name] or not name.startswith("blk.")}
    paths = (
        write_gguf(tmp_path / "trunk.gguf", glm5.glm5_metadata(SHAPE, False), trunk),
        write_gguf(tmp_path / "head.gguf", METADATA, head),
    )
    apart, together = (proposals(program, *pair, PROMPT[:9], 8) for pair in (paths, (model, None)))
    assert apart == together
