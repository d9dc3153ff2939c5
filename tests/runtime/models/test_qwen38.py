"""Qwen3.8 against transformers, and its table. It is also one of the `stateful_model`s."""

import json
import os
import subprocess

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from support.checkpoints import QWEN38, reference_logits
from support.drafters import assert_drafter_changes_nothing, proposals
from support.gguf_files import Tensor, read_gguf
from support.measure import assert_same_bits, row_errors
from support.newer_types import NewerType
from support.pairs import make_pair
from support.processes import only_error
from support.program import DEVICE, EXECUTABLE, HANG_SECONDS, Program
from support.qwen38 import TABLE, with_head, write_qwen38
from support.serving import serving
from support.shim import use_shim
from support.vocabulary import IM_END

TOLERANCE = 1e-4
# The indexer drops blocks from position 15 on. No n-gram looks past IM_END.
PROMPT = [*b"Past the indexer's", IM_END, *b"budget, with", IM_END, IM_END, *b"and without an end."]
PAGED = ("--vram-slots", 5, "--ram-slots", 9)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return make_pair(tmp_path_factory.mktemp("qwen38"), QWEN38)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("length", "batch", "generate"), [(52, 64, 3), (52, 7, 3), (52, 17, 3), (1, 8, 40)]
)
def test_it_matches_transformers(program, pair, length, batch, generate):
    ours = program.evaluate(
        pair.path, PROMPT[:length], "--no-rounding", "-b", batch, *PAGED, generate=generate
    )
    assert pair.error(ours) < TOLERANCE


@pytest.mark.parametrize(
    "changes",
    [
        {"hc_count": 2, "ple_layer_ids": [1], "indexer_compress_ratio": 3},
        {"ngram_size": 5, "heads_per_ngram": 1, "indexer_compress_ratio": 1},
    ],
)
def test_other_shapes_match_too(program, tmp_path, changes):
    pair = make_pair(tmp_path, QWEN38, **changes)
    assert (
        pair.error(program.evaluate(pair.path, PROMPT, "--no-rounding", "-b", 11, generate=9))
        < TOLERANCE
    )


@pytest.mark.slow
def test_the_gpu_kernels_match_too(pair, tmp_path, monkeypatch):
    use_shim(monkeypatch)
    program = Program(tmp_path)
    assert (
        pair.error(program.evaluate(pair.path, PROMPT[:22], "--no-rounding", generate=4))
        < TOLERANCE
    )
    ours = program.evaluate(pair.path, PROMPT[:22], generate=4)
    assert (
        np.median(row_errors(ours.logits, reference_logits(pair.reference, ours.tokens))[15:])
        < 1e-2
    )


def test_placement_batches_and_the_reader_change_no_bit(program, pair):
    roomy = program.evaluate(pair.path, PROMPT * 3, "--draft", "off", generate=20)
    for cpu, io, batch in (("on", "threads", 21), ("off", "auto", 64)):
        options = ("--cpu-experts", cpu, "--io", io, "-b", batch, "--draft", "on", *PAGED)
        assert_same_bits(
            program.evaluate(pair.path, PROMPT * 3, *options, generate=20).logits, roomy.logits
        )


@pytest.mark.parametrize(
    "name",
    [
        TABLE,
        *(f"output_hc_{part}.weight" for part in ("norm", "down", "up")),
        *(
            f"blk.1.hc_{sublayer}_{part}.weight"
            for sublayer in ("attn", "ffn")
            for part in ("norm", "inject")
        ),
        *(f"blk.1.indexer.{side}_{part}.weight" for side in "qk" for part in ("proj", "norm")),
        *(
            f"blk.2.ple_{part}.weight"
            for part in ("key", "value", "conv1d", "norm_key", "norm_query", "norm_conv")
        ),
    ],
)
def test_a_planted_error_fails_the_comparison(program, pair, tmp_path, name):
    metadata, tensors = read_gguf(pair.path)
    tensors[name] = Tensor.of(np.roll(tensors[name].values(), 1, axis=-1))
    damaged = write_qwen38(tmp_path / "damaged.gguf", metadata, tensors)
    assert pair.error(program.evaluate(damaged, PROMPT, "--no-rounding")) > 10 * TOLERANCE


@pytest.mark.parametrize(
    ("key", "value"), [("ple.eos_token_id", 0), ("attention.indexer.top_k", 16)]
)
def test_so_does_a_wrong_setting(program, pair, tmp_path, key, value):
    metadata, tensors = read_gguf(pair.path)
    changed = write_qwen38(
        tmp_path / "changed.gguf", metadata | {f"qwen4exp.{key}": value}, tensors
    )
    assert pair.error(program.evaluate(changed, PROMPT, "--no-rounding")) > 10 * TOLERANCE


# ---- The table ----


def test_the_table_may_have_a_shard_and_a_scale_of_its_own(program, pair, tmp_path):
    metadata, tensors = read_gguf(pair.path)
    metadata["qwen4exp.attention.compress_ratios"] = [0, 0, 0]
    tensors["per_layer_token_embd.scale"] = Tensor.of(np.array([0.25]))
    tensors[TABLE] = Tensor.of(tensors.pop(TABLE).values() * 4)
    split = write_qwen38(
        tmp_path / "split.gguf", metadata, tensors, tensors_per_shard=len(tensors) - 1
    )
    assert_same_bits(
        *(program.evaluate(path, PROMPT, generate=3).logits for path in (split, pair.path))
    )


def test_the_table_may_be_in_fp8(program, pair, tmp_path):
    metadata, tensors = read_gguf(pair.path)
    rows = torch.from_numpy(tensors[TABLE].values()).to(torch.float8_e4m3fn)
    forms = (
        Tensor(NewerType.F8_E4M3, rows.view(torch.uint8).numpy()),
        Tensor.of(rows.float().numpy()),
    )
    paths = [
        write_qwen38(tmp_path / f"{i}.gguf", metadata, tensors | {TABLE: form})
        for i, form in enumerate(forms)
    ]
    assert_same_bits(*(program.evaluate(path, PROMPT).logits for path in paths))


def test_the_table_is_counted_and_never_loaded(program, pair, tmp_path):
    metadata, tensors = read_gguf(pair.path)
    tensors[TABLE] = Tensor.of(np.resize(tensors[TABLE].values(), (100_000, 32)), Type.Q8_0)
    large = write_qwen38(tmp_path / "large.gguf", metadata, tensors)
    small, stats = (
        program.evaluate(path, PROMPT, "--draft", "off", generate=6).stats
        for path in (pair.path, large)
    )
    assert stats["model"]["table_bytes"] == 3_400_000
    assert stats["plan"]["vram_bytes"] == small["plan"]["vram_bytes"]
    for phase in (stats["prefill"], stats["decode"]):
        assert phase["table"]["rows"] == 4 * phase["tokens"] > 0
        assert 0 < phase["table"]["wait_s"] < phase["seconds"]
    assert "n-gram table" in program("stats", tmp_path / "stats.json").stdout
    assert "n-gram table" in program("plan", "-m", large, "--device", DEVICE).stdout


@pytest.mark.sanitize
def test_only_later_batches_rows_are_asked_for_early(program, pair):
    prompt = list(PROMPT) * 5
    whole, batched = (
        program.evaluate(pair.path, prompt, "-b", batch).stats["prefill"]["table"]
        for batch in (len(prompt), 16)
    )
    assert whole["rows_ahead"] == 0 < batched["rows_ahead"] < batched["rows"] == whole["rows"]


@pytest.mark.sanitize
@pytest.mark.parametrize("io", ["auto", "threads"])
def test_a_table_that_is_cut_while_in_use_is_an_error(pair, tmp_path, io):
    metadata, tensors = read_gguf(pair.path)
    tensors[TABLE] = tensors.pop(TABLE)
    first = write_qwen38(
        tmp_path / "split.gguf", metadata, tensors, tensors_per_shard=len(tensors) - 1
    )
    last = first.with_name(first.name.replace("00001-of", "00002-of"))
    request = {"prompt": PROMPT, "max_tokens": 2}
    with serving(tmp_path, first, "--io", io, status=1) as server:
        server.ask("/v1/completions", request)
        os.truncate(last, 200)
        assert last.name in json.dumps(
            server.ask("/v1/completions", request | {"prompt": PROMPT[3:]}, status=500)
        )
        server.process.wait(HANG_SECONDS)


def test_the_table_does_without_a_ring_that_cannot_be_used(program, pair):
    fault = ("strace", "-f", "-o", os.devnull, "-e", "inject=io_uring_enter:error=EPERM")
    run = (
        EXECUTABLE,
        "run",
        "-m",
        pair.path,
        "--device",
        DEVICE,
        "--tokens",
        1,
        "-n",
        9,
        "--ignore-eos",
    )
    done = subprocess.run(
        list(map(str, (*fault, *run))),
        env=program.environment,
        capture_output=True,
        timeout=HANG_SECONDS,
        check=False,
    )
    assert done.returncode == 0 and b"io_uring is not available" in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"ple.head_offsets": [0, 60, 120, 250]}, "ends at row"),
        ({"ple.head_vocab_sizes": [53, 0, 61, 67]}, "head_vocab_sizes is not a list of 4"),
        ({"ple.layer_multipliers": [3, 5]}, "layer_multipliers is not a list of 3"),
        ({"ple.ngram_size": 1}, "n-grams of 2 to"),
        ({"ple.layers": [3]}, "for layer 3 of 3"),
        ({"ple.layers": [1, 2]}, "ple.layers is not one"),
        ({"attention.compress_ratios": [0, 8, 0]}, "blocks of 8"),
        ({"hyper_connection.count": 99}, "99 residual streams"),
        (None, "side file"),
        ("ple_ngram_embd.0.weight", "table in pieces"),
    ],
)
def test_what_it_cannot_run_is_refused_by_name(program, pair, tmp_path, change, told):
    metadata, tensors = read_gguf(pair.path)
    if isinstance(change, dict):
        metadata |= {f"qwen4exp.{key}": value for key, value in change.items()}
    else:
        table = tensors.pop(TABLE)
        tensors |= {change: table} if change else {}
    path = write_qwen38(tmp_path / "changed.gguf", metadata, tensors)
    assert told in only_error(program.run(path, "--tokens", 1, status=1))


# ---- The draft head. tests/converter/test_qwen_mtp.py compares its logits with llama.cpp's. ----


@pytest.fixture(scope="module")
def whole(pair):
    return with_head(pair.path, pair.path.with_name("whole.gguf"), alone=False)


@pytest.mark.sanitize
@pytest.mark.parametrize("seed", range(4))
def test_its_head_changes_nothing(program, pair, whole, tmp_path, seed):
    program.environment |= {"DS4P_STAGGER": "on" if seed < 2 else "off", "DS4P_JITTER": "1"}
    head = with_head(pair.path, tmp_path / "head.gguf", alone=True) if seed % 2 else None
    draft = assert_drafter_changes_nothing(program, whole, head, seed).stats["draft"]
    assert 0 < draft["kept"] < draft["proposed"]


@pytest.mark.parametrize("stagger", ["off", "on"])
def test_kept_and_rejected_drafts_leave_the_head_as_single_steps_do(program, whole, stagger):
    program.environment |= {"DS4P_STAGGER": stagger}
    text = program.evaluate(whole, PROMPT[:3], generate=45).tokens
    text.insert(22, 5)
    (drafted,) = proposals(program, whole, None, text, 3, shown_from=len(text) - 1)
    single = proposals(program, whole, None, text, 3)[-1]
    assert drafted["kept"] > 0
    assert drafted["logits"] == single["logits"]


def test_a_whole_model_with_a_head_drafts_as_a_model(program, pair, whole):
    run = assert_drafter_changes_nothing(program, pair.path, whole, seed=3, generate=24)
    assert run.stats["plan"]["drafter"] == "model"


def test_a_head_that_is_counted_and_absent_is_no_layer(program, pair, tmp_path):
    metadata, tensors = read_gguf(pair.path)
    counts = {"qwen4exp.block_count": 4, "qwen4exp.nextn_predict_layers": 1}
    path = write_qwen38(tmp_path / "counted.gguf", metadata | counts, tensors)
    assert_same_bits(*(program.evaluate(each, PROMPT).logits for each in (path, pair.path)))


@pytest.mark.parametrize("told", ["early forks", "kind that is not supported"])
def test_other_heads_are_refused_by_name(program, pair, tmp_path, told):
    metadata, tensors = read_gguf(with_head(pair.path, tmp_path / "head.gguf", alone=True))
    if told == "early forks":
        tensors["blk.3.nextn.shared_head_norm.weight"] = tensors.pop(
            "blk.3.nextn.hc_head_norm.weight"
        )
    else:
        metadata["general.architecture"] = "glm4moe"
    other = write_qwen38(tmp_path / "other.gguf", metadata, tensors)
    assert told in only_error(program.run(pair.path, "--tokens", 1, "-md", other, status=1))
