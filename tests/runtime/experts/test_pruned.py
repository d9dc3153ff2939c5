"""Pruned models, whose layers keep different numbers of experts."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import deepseek4_model as v4
from support.checkpoints import random_model, reference_logits, save_checkpoint
from support.deepseek4_reference import Reference
from support.gguf_files import Tensor, read_gguf, write_gguf
from support.measure import assert_same_bits, relative_error
from support.pairs import make_pair
from support.processes import only_error
from support.program import DEVICE

SHAPE = v4.Shape(ratios=(0, 4, 0), hashed_layers=1)
KEPT = [8, 5, 3]
TOTAL = sum(KEPT)
REAP = {"reap.enabled": True, "reap.layout": "ds4-compact-v1", "reap.layer.keep_count": KEPT}
PROMPT = list(b"Long enough for a prompt to stream every layer of the model whole.")
PER_EXPERT = re.compile(r"blk\.(\d+)\.(ffn_\w+_exps|ffn_gate_inp\.|exp_probs_b)")
ONLY_EXPERTS = re.compile(r"blk\.(\d+)\.ffn_\w+_exps")
TIGHT = ("--vram-slots", 6, "--ram-slots", 4)


def prune(tensors, kept, pattern=PER_EXPERT):
    def cut(name, tensor):
        found = pattern.match(name)
        if not found:
            return tensor
        count = kept[int(found[1])]
        return Tensor(tensor.type, tensor.data[: count * (4 if tensor.data.ndim == 1 else 1)])

    return {name: cut(name, tensor) for name, tensor in tensors.items()}


@pytest.fixture(scope="module")
def whole():
    """The experts that pruning removes can never be chosen."""
    tensors = v4.v4_tensors(SHAPE, v4.Types())
    for layer in (1, 2):
        bias = tensors[f"blk.{layer}.exp_probs_b.bias"].values()
        bias[KEPT[layer] :] = -1e30
        tensors[f"blk.{layer}.exp_probs_b.bias"] = Tensor.of(bias)
    return tensors


@pytest.fixture(scope="module")
def model(tmp_path_factory, whole):
    path = tmp_path_factory.mktemp("pruned") / "pruned.gguf"
    return write_gguf(path, v4.v4_metadata(SHAPE) | REAP, prune(whole, KEPT))


def test_v4_matches_transformers(program, model, whole):
    ours = program.evaluate(model, PROMPT, "--no-rounding", *TIGHT, generate=8)
    assert relative_error(ours.logits, Reference(SHAPE, whole).logits(ours.tokens)) < 1e-4


@pytest.mark.parametrize("form", ["padded router", "listed counts"])
def test_other_forms_have_the_same_bits(program, model, whole, tmp_path, form):
    metadata, tensors = v4.v4_metadata(SHAPE), prune(whole, KEPT)
    if form == "padded router":
        metadata |= REAP
        tensors = prune(whole, KEPT, ONLY_EXPERTS)
    else:
        metadata["deepseek4.expert_count"] = KEPT
    other = write_gguf(tmp_path / "other.gguf", metadata, tensors)
    runs = [program.evaluate(path, PROMPT[:12], generate=4).logits for path in (other, model)]
    assert_same_bits(*runs)


@pytest.mark.parametrize(
    "options",
    [
        ("--vram-slots", 3, "--ram-slots", 3),
        (*TIGHT, "--cpu-experts", "on", "-b", 16),
        (*TIGHT, "--prefetch", "auto", "--policy", "lru"),
        ("--device", f"{DEVICE},{DEVICE}", "--vram-slots", "4,4", "--ram-slots", 4),
    ],
    ids=str,
)
@pytest.mark.sanitize
def test_placement_changes_no_bit(program, model, options):
    resident = program.evaluate(model, PROMPT, "--wait-fill", generate=10)
    degraded = {"DS4P_DEGRADE_GUESSES": "1,1"}
    paged = program.evaluate(model, PROMPT, *options, generate=10, env=degraded)
    assert_same_bits(paged.logits, resident.logits)


def without_last_experts(block, router, kept):
    router.num_experts = block.experts.num_experts = kept
    for parameter in (*router.parameters(), *block.experts.parameters()):
        parameter.data = parameter.data[:kept].clone()


@pytest.mark.parametrize("model_type", ["qwen3_moe", "gpt_oss"])
def test_other_architectures_match_transformers(program, tmp_path, model_type):
    pair, kept = make_pair(tmp_path, model_type), [7, 9, 4]  # of 10
    metadata, tensors = read_gguf(pair.path)
    path = write_gguf(tmp_path / "pruned.gguf", metadata, prune(tensors, kept))
    for layer, count in zip(pair.reference.model.layers, kept, strict=True):
        without_last_experts(layer.mlp, getattr(layer.mlp, "gate", None) or layer.mlp.router, count)
    helped = ("--device", f"{DEVICE},{DEVICE}", "--vram-slots", "4,4", "--ram-slots", 4)
    ours = program.evaluate(path, PROMPT, "--no-rounding", *helped, generate=8)
    assert pair.error(ours) < 1e-4
    assert (ours.stats["model"]["experts"], ours.stats["model"]["total_experts"]) == (9, 20)


def test_a_pruned_checkpoint_matches_transformers(program, tmp_path):
    reference = random_model("qwen3_moe")
    shard = save_checkpoint(reference, tmp_path) / "model.safetensors"
    tensors = {
        k: v for k, v in load_file(shard).items() if not re.search(r"1\.mlp\.experts\.[6-9]", k)
    }
    tensors["model.layers.1.mlp.gate.weight"] = torch.clone(
        tensors["model.layers.1.mlp.gate.weight"][:6]
    )
    save_file(tensors, shard)
    block = reference.model.layers[1].mlp
    without_last_experts(block, block.gate, 6)
    ours = program.evaluate(tmp_path, PROMPT, "--no-rounding", *TIGHT, generate=4)
    assert relative_error(ours.logits, reference_logits(reference, ours.tokens)) < 1e-4


def test_the_plan_and_the_fill_count_only_what_is_there(program, model):
    expert_bytes = 3 * SHAPE.width * SHAPE.expert_width * 4
    plan = json.loads(program("plan", "-m", model, "--device", DEVICE, "--json").stdout)
    assert plan["model"]["expert_bytes"] == TOTAL * expert_bytes
    assert plan["plan"]["vram_slots"] == plan["model"]["total_experts"] == TOTAL
    assert "3 layers of up to 8 experts" in program("plan", "-m", model, "--device", DEVICE).stdout
    stats = program.evaluate(model, [5], "--wait-fill", generate=9).stats
    assert stats["bytes_read"] == TOTAL * expert_bytes
    assert stats["decode"]["vram_hits"] == stats["decode"]["uses"]
    assert stats["miss_curve"]["misses"][TOTAL] == 0


@pytest.mark.sanitize
def test_stats_leave_a_gap_where_experts_were(program, model, tmp_path):
    stats = program.evaluate(model, [5], *TIGHT, generate=9).stats
    assert [[*map(len, rows)] for rows in stats["map"].values()] == [KEPT, KEPT]
    rows = re.findall(r"^ +\d ([-=#+.!]+) ", program("stats").stdout, re.MULTILINE)
    assert [len(row) * KEPT[0] // len(rows[0]) for row in rows] == KEPT
    program("stats", "--svg", tmp_path / "map.svg")
    paths = ElementTree.parse(tmp_path / "map.svg").iterfind(".//{*}g/{*}path")
    assert sum(int(run) for path in paths for run in re.findall(r"h(\d+)", path.get("d"))) == TOTAL


@pytest.mark.sanitize
def test_a_trace_replays_with_the_runs_own_hits(program, model, tmp_path):
    trace, exact = tmp_path / "trace", ("--policy", "lru", "--prefetch", "off", "--hot-list", "off")
    run = program.evaluate(model, PROMPT[:20], *TIGHT, *exact, "--trace-out", trace, generate=20)

    def simulate(*options):
        return json.loads(program("simulate", trace, *options, "--json").stdout.splitlines()[0])

    assert simulate("--policy", "lru")["layers"] == run.stats["layers"]
    assert simulate("--vram-slots", "50%")["settings"]["vram_slots"] == TOTAL // 2
    program("bench", "-m", model, "--device", DEVICE, "-p", 4, "-n", 4, "--trace", trace)

    text = trace.read_text()
    trace.write_text(text + "0 1 2 0 1 2 0 1 3\n")
    assert "from 0 to 2" in only_error(program("simulate", trace, status=1))
    trace.write_text(text + "# ds4p vram 23\n")
    assert "does not fit" in only_error(program("simulate", trace, status=1))
    trace.write_text("# moe-trace v1 model=whole layers=3 experts=8 topk=3\n" + "5 6 7 " * 3)
    done = program("bench", "-m", model, "--device", DEVICE, "--trace", trace, status=1)
    assert "expert 5, but layer 1 has 5" in done.stderr


def test_the_hot_list_is_not_the_whole_models(program, model, whole, tmp_path):
    unpruned = write_gguf(tmp_path / "whole.gguf", v4.v4_metadata(SHAPE), whole)
    options = ("--vram-slots", 11, "--ram-slots", 3, "--wait-fill", "--cpu-experts", "on")
    runs = [program.evaluate(path, [7], *options, generate=2) for path in (unpruned, model, model)]
    cold, warm = (run.stats["decode"]["vram_hits"] for run in runs[1:])
    assert cold < warm
    lists = [json.loads(p.read_text()) for p in (tmp_path / "state/ds4-pager/hot-lists").iterdir()]
    tokens = {each["model"].get("total_experts"): np.round(each["tokens"]) for each in lists}
    assert tokens == {None: 1, TOTAL: 2}


def test_a_router_that_could_choose_a_pruned_expert_is_refused(program, tmp_path):
    tensors = prune(v4.v4_tensors(SHAPE, v4.Types()), KEPT, ONLY_EXPERTS)
    path = write_gguf(tmp_path / "live.gguf", v4.v4_metadata(SHAPE) | REAP, tensors)
    assert "blk.1.ffn_gate_inp" in only_error(program.run(path, "--tokens", 1, status=1))


def test_a_layer_with_fewer_experts_than_a_token_uses_is_refused(program, whole, tmp_path):
    path = write_gguf(tmp_path / "few.gguf", v4.v4_metadata(SHAPE), prune(whole, [8, 5, 2]))
    assert "layer 2 keeps 2 experts" in only_error(program.run(path, "--tokens", 1, status=1))
