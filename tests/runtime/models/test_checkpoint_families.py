"""Qwen3-Next, GLM-4, MiniMax-M2 and the dense models, against transformers. Their GGUF files are in
tests/converter/."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import CHECKPOINT_SETTINGS, reference_logits
from support.drafters import assert_drafter_changes_nothing
from support.measure import assert_same_bits, row_errors
from support.pairs import make_pair
from support.program import Program
from support.shim import use_shim

TOLERANCE = 1e-4
PROMPT = list(b"Seventy-one bytes: longer than two tiles of 32, and a multiple of none.")


@pytest.fixture(scope="module", params=CHECKPOINT_SETTINGS)
def pair(request, tmp_path_factory):
    return make_pair(tmp_path_factory.mktemp(request.param), request.param)


def fewest_slots(pair):
    is_dense = not any("experts" in name for name, _ in pair.reference.named_parameters())
    return (
        ("--vram-slots", 1, "--ram-slots", 1) if is_dense else ("--vram-slots", 5, "--ram-slots", 9)
    )


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("prompt", "generate"), [(PROMPT, 3), (PROMPT[:1], 40)], ids=["prefill", "decode"]
)
def test_it_matches_transformers(program, pair, prompt, generate):
    ours = program.evaluate(
        pair.path, prompt, "--no-rounding", "-b", 16, *fewest_slots(pair), generate=generate
    )
    assert pair.error(ours) < TOLERANCE


def test_placement_and_drafts_change_no_bit(program, pair):
    roomy = program.evaluate(pair.path, PROMPT * 2, "--draft", "off", generate=20)
    assert (
        np.median(row_errors(roomy.logits, reference_logits(pair.reference, roomy.tokens))) < 1e-2
    )
    for cpu in ("on", "off"):
        options = ("--cpu-experts", cpu, "--draft", "on", "-b", 24, *fewest_slots(pair))
        assert_same_bits(
            program.evaluate(pair.path, PROMPT * 2, *options, generate=20).logits, roomy.logits
        )


@pytest.mark.slow
def test_the_gpu_kernels_match_too(pair, tmp_path, monkeypatch):
    use_shim(monkeypatch)
    ours = Program(tmp_path).evaluate(pair.path, PROMPT[:10], "--wait-fill", generate=3)
    assert np.median(row_errors(ours.logits, reference_logits(pair.reference, ours.tokens))) < 1e-2


def change_weights(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("qwen3_next", "model.layers.2.linear_attn.in_proj_ba.weight"),
        ("qwen3_next", "model.layers.2.linear_attn.in_proj_qkvz.weight"),
        ("glm4_moe", "model.layers.0.mlp.up_proj.weight"),
        ("glm4_moe", "model.layers.2.mlp.gate.e_score_correction_bias"),
        ("minimax_m2", "model.layers.2.block_sparse_moe.e_score_correction_bias"),
        ("llama", "model.layers.2.mlp.down_proj.weight"),
    ],
)
def test_a_planted_error_fails_the_comparison(program, tmp_path, family, name):
    pair = make_pair(tmp_path, family)
    change_weights(tmp_path, lambda tensors: tensors.update({name: tensors[name].roll(1, 0)}))
    assert pair.error(program.evaluate(tmp_path, PROMPT, "--no-rounding")) > 10 * TOLERANCE


@pytest.mark.parametrize(
    "changes",
    [
        {"first_k_dense_replace": 2, "use_qk_norm": False},
        {"first_k_dense_replace": 0, "attention_bias": False, "norm_topk_prob": False},
    ],
)
def test_glms_variants_match_and_layers_are_those_with_experts(program, tmp_path, changes):
    pair = make_pair(tmp_path, "glm4_moe", **changes)
    change_weights(
        tmp_path,
        lambda tensors: tensors.update({"model.layers.3.eh_proj.weight": torch.ones(8, 8)}),
    )
    ours = program.evaluate(tmp_path, PROMPT, "--no-rounding", generate=3)
    assert pair.error(ours) < TOLERANCE
    layers = 3 - changes["first_k_dense_replace"]
    assert (ours.stats["model"]["blocks"], ours.stats["model"]["layers"]) == (3, layers)
    assert ours.stats["decode"]["uses"] == ours.stats["decode"]["tokens"] * layers * 3


def test_routing_within_groups_is_refused(program, tmp_path):
    make_pair(tmp_path, "glm4_moe", n_group=5, topk_group=2)
    assert "some of 5 groups of experts" in program.run(tmp_path, "-p", "Hi", status=1).stderr


def test_a_dense_model_drafts_for_one_with_experts(program, tmp_path):
    model = make_pair(tmp_path / "model", "qwen3_moe").path.parent
    drafter = make_pair(tmp_path / "drafter", "qwen3").path
    assert_drafter_changes_nothing(program, model, drafter, seed=1, generate=20)


def test_plan_and_stats_take_a_dense_model(program, tmp_path):
    model = make_pair(tmp_path, "llama").path
    planned = json.loads(program("plan", "-m", model, "--device", "cpu", "--json").stdout)
    assert planned["plan"]["vram_slots"] == 3 and planned["estimate"]["decode"]["tokens_per_s"] > 0
    program.evaluate(model, PROMPT, generate=3)
    assert "Verdict" in program("stats", tmp_path / "stats.json").stdout
