"""DeepSeek V4.1 against nemo-automodel and llama.cpp. It is also one of the `stateful_model`s."""

import random
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from support import deepseek41_model as v41
from support.blocks import random_tensor
from support.deepseek4_heads import BLOCK
from support.deepseek4_model import TWO_BIT, Types, write_v4_model
from support.deepseek4_model import Shape as V4Shape
from support.deepseek41_reference import Reference
from support.drafters import assert_drafter_changes_nothing, proposals
from support.gguf_files import Tensor, renumber_type
from support.llama_cpp import recent_llama_blocks, recent_llama_logits
from support.measure import assert_same_bits, relative_error, row_errors
from support.newer_types import NewerType
from support.processes import only_error
from support.program import Program
from support.sequences import ON, decode, do, drive, read, text_of
from support.shim import use_shim

TOLERANCE = 1e-4
SHAPE = v41.Shape()
METADATA, TENSORS = v41.v41_metadata(SHAPE), v41.v41_tensors(SHAPE, Types())
# Rows are dropped from position 5 on, and groups of them from 12.
PROMPT = np.random.default_rng(0).integers(0, 288, 45).tolist()
PAGED = ("--vram-slots", 7, "--ram-slots", 9)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return v41.write_v41(tmp_path_factory.mktemp("v41") / "v41.gguf", METADATA, TENSORS)


@pytest.fixture(scope="module")
def reference():
    return Reference(SHAPE, TENSORS)


@pytest.fixture(scope="module")
def expected(reference):
    return reference.logits(PROMPT)


def changed(folder, settings=None, tensors=None, **sharding):
    metadata = METADATA | {f"deepseek41.{key}": value for key, value in (settings or {}).items()}
    return v41.write_v41(folder / "changed.gguf", metadata, TENSORS | (tensors or {}), **sharding)


@pytest.mark.sanitize
@pytest.mark.parametrize(("length", "batch", "generate"), [(45, 64, 3), (45, 7, 3), (1, 8, 40)])
def test_it_matches_nemo(program, model, reference, length, batch, generate):
    options = ("--no-rounding", "-b", batch, *PAGED)
    ours = program.evaluate(model, PROMPT[:length], *options, generate=generate)
    assert relative_error(ours.logits, reference.logits(ours.tokens)) < TOLERANCE


@pytest.mark.slow
def test_it_matches_llama_cpp(program, model):
    ours = program.evaluate(model, PROMPT[:30], "--no-rounding", generate=15)
    assert relative_error(ours.logits, recent_llama_logits(model, ours.tokens)) < TOLERANCE


def test_a_step_of_several_tiles_matches_too(program, model, reference):
    tokens = (PROMPT * 12)[:530]
    ours = program.evaluate(model, tokens, "--no-rounding", "-b", 1024)
    # Among so many choices of rows, a near tie may fall the other way.
    assert np.quantile(row_errors(ours.logits, reference.logits(tokens)), 0.9) < TOLERANCE


def test_rows_are_rounded_as_nemo_rounds_them(program, model, reference, expected):
    """One value that rounds the other way changes all that follows, so it is the first rows that
    tell."""
    ours = program.evaluate(model, PROMPT[:1], generate=14)
    rounded, plain = (reference.logits(ours.tokens, rounds) for rounds in (True, False))
    assert row_errors(ours.logits, rounded).max() < TOLERANCE
    assert row_errors(ours.logits, plain).min() > 100 * TOLERANCE


@pytest.mark.slow
def test_the_gpu_kernels_match_too(model, reference, tmp_path, monkeypatch):
    use_shim(monkeypatch)
    ours = Program(tmp_path).evaluate(model, PROMPT[:16], "--no-rounding", generate=3)
    assert relative_error(ours.logits, reference.logits(ours.tokens)) < TOLERANCE


def test_placement_batches_and_the_reader_change_no_bit(program, tmp_path):
    model = v41.write_v41_model(tmp_path / "v41.gguf", SHAPE, TWO_BIT)
    roomy = program.evaluate(model, PROMPT * 3, "--draft", "off", generate=12)
    for cpu, io, batch in (("on", "threads", 21), ("off", "auto", 64)):
        options = ("--cpu-experts", cpu, "--io", io, "-b", batch, "--draft", "on", *PAGED)
        paged = program.evaluate(model, PROMPT * 3, *options, generate=12)
        assert_same_bits(paged.logits, roomy.logits)


# ---- Each difference from V4 ----


def error_of(program, path, expected):
    return relative_error(program.evaluate(path, PROMPT, "--no-rounding").logits, expected)


@pytest.mark.parametrize(
    "name",
    [
        v41.TABLE,
        *(f"blk.{layer}.engram_{part}.weight" for layer in (1, 4) for part in ("kv", "gate")),
        *(f"blk.1.attn_compressor_{part}.weight" for part in ("kv", "gate", "norm")),
        "blk.3.attn_compressor_kv.weight",
        *(f"blk.3.indexer.{part}.weight" for part in ("attn_k", "k_norm")),
        *(f"blk.4.indexer.{part}.weight" for part in ("attn_q_b", "proj")),
    ],
)
def test_a_planted_error_fails_the_comparison(program, expected, tmp_path, name):
    wrong = {name: Tensor.of(np.roll(TENSORS[name].values(), 1, axis=-1))}
    assert error_of(program, changed(tmp_path, tensors=wrong), expected) > 10 * TOLERANCE


def test_the_head_takes_the_last_experts_pre(program, expected, tmp_path):
    """In V4 that gate would only feed those experts. Here, only the head."""
    name = "blk.5.hc_ffn_base.weight"
    base = TENSORS[name].values().copy()
    base[: SHAPE.streams] = base[: SHAPE.streams][::-1]
    damaged = changed(tmp_path, tensors={name: Tensor.of(base)})
    assert error_of(program, damaged, expected) > 10 * TOLERANCE


def test_queries_keep_their_lengths(program, expected, tmp_path):
    """V4 would give the same logits."""
    name = "blk.0.attn_q_b.weight"
    damaged = changed(tmp_path, tensors={name: Tensor.of(2 * TENSORS[name].values())})
    assert error_of(program, damaged, expected) > 10 * TOLERANCE


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attention.indexer.candidate_top_k_blocks", 99),
        ("attention.indexer.candidate_block_size", 3),
        ("attention.indexer.top_k", 6),
        ("attention.layer_norm_rms_epsilon", 1e-2),
        ("engram.pad_token_id", 3),
        ("engram.token_map", list(range(288))),
        ("ple.layer_multipliers", v41.multipliers(SHAPE)[:4] * 2),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_so_does_a_wrong_setting(program, expected, tmp_path, key, value):
    assert error_of(program, changed(tmp_path, {key: value}), expected) > 10 * TOLERANCE


# ---- Files ----


def logits_of(program, path):
    return program.evaluate(path, PROMPT, generate=3).logits


@pytest.mark.parametrize("kind", [Type.IQ4_NL, Type.Q8_0, Type.BF16, NewerType.MXFP8, 43, Type.I8])
def test_the_tables_may_have_each_published_type(program, tmp_path, kind):
    rng, rows = np.random.default_rng(1), sum(v41.table_rows(SHAPE))
    if kind in (NewerType.MXFP8, 43, Type.I8):
        codes = rng.integers(0, 127, (rows, v41.ROW)) | rng.integers(0, 2, (rows, v41.ROW)) << 7
        scales = rng.integers(119, 123, (rows, 1))
        table = Tensor(NewerType.MXFP8, np.hstack([scales, codes]).astype(np.uint8))
    else:
        table = random_tensor(rng, (rows, v41.ROW), kind, 1)
    expected = logits_of(program, changed(tmp_path, tensors={v41.TABLE: Tensor.of(table.values())}))
    path = changed(tmp_path, tensors={v41.TABLE: table})
    if kind == 43:
        renumber_type(path, TENSORS | {v41.TABLE: table}, NewerType.MXFP8, 43)
    if kind == Type.I8:
        v41.write_v41(path, *v41.as_ds4(SHAPE, TENSORS, np.roll(table.data, -1, axis=1)))
    assert_same_bits(logits_of(program, path), expected)


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.BF16])
@pytest.mark.parametrize("has_early_keys", [False, True])
def test_each_layer_may_have_a_table_of_its_own(program, tmp_path, kind, has_early_keys):
    rows = v41.table_rows(SHAPE)
    table = random_tensor(np.random.default_rng(3), (sum(rows), v41.ROW), kind, 1)
    expected = logits_of(program, changed(tmp_path, tensors={v41.TABLE: table}))
    tensors = {name: tensor for name, tensor in TENSORS.items() if name != v41.TABLE}
    for layer, part in zip(SHAPE.engram_layers, np.split(table.data, rows[:1]), strict=True):
        tensors[f"blk.{layer}.engram_embd.weight"] = Tensor(kind, part)
    metadata = METADATA
    if has_early_keys:
        metadata = {k: v for k, v in METADATA.items() if ".ple." not in k and "per_layer" not in k}
        metadata["deepseek41.engram.layers"] = list(SHAPE.engram_layers)
        metadata["deepseek41.engram.multipliers"] = v41.multipliers(SHAPE)
        metadata["deepseek41.engram.primes"] = v41.head_sizes(SHAPE)
    path = v41.write_v41(tmp_path / "own.gguf", metadata, tensors)
    assert_same_bits(logits_of(program, path), expected)


def test_a_table_in_k_blocks_is_read_as_its_values(program, tmp_path):
    rng = np.random.default_rng(2)
    table = random_tensor(rng, (sum(v41.table_rows(SHAPE)), 256), Type.Q6_K, 1)
    shape = (5 * SHAPE.width, v41.HEADS * 256)
    wider = {f"blk.{n}.engram_kv.weight": random_tensor(rng, shape, Type.F16) for n in (1, 4)}
    settings = {"embedding_length_per_layer_input": 256}
    runs = [
        logits_of(program, changed(tmp_path, settings, wider | {v41.TABLE: form}))
        for form in (table, Tensor.of(table.values()))
    ]
    assert_same_bits(*runs)


def test_the_grouped_output_may_have_three_dimensions(program, model, tmp_path):
    name = "blk.2.attn_output_a.weight"
    planes = Tensor.of(TENSORS[name].values().reshape(SHAPE.groups, SHAPE.group_size, -1))
    path = changed(tmp_path, tensors={name: planes})
    assert_same_bits(logits_of(program, path), logits_of(program, model))


def test_both_tables_are_counted_and_never_loaded(program, model):
    stats = program.evaluate(model, PROMPT, "--draft", "off", generate=3).stats
    assert stats["model"]["table_bytes"] == TENSORS[v41.TABLE].data.nbytes
    assert stats["prefill"]["table"]["rows"] == len(PROMPT) * 2 * v41.HEADS


@pytest.mark.parametrize(
    ("settings", "tensors", "words"),
    [
        ({}, {"blk.1.engram_wkv.weight": TENSORS["output_norm.weight"]}, "ISTA's four shards"),
        ({"engram.encoding": "bf16"}, {}, 'engram.encoding is "bf16"'),
        ({"attention.kv_source_layers": [3]}, {}, "layer 1 has a ratio of 2"),
        ({"attention.indexer.source_layers": [1, 4]}, {}, "layer 3 has a ratio of 1"),
        ({"attention.indexer.candidate_source_layer": 5}, {}, "its candidates must"),
        ({"attention.indexer.candidate_top_k_blocks": 1}, {}, "its candidates must"),
        ({"engram.token_map": [0, 1]}, {}, "is not a list of 288"),
        ({"engram.pad_token_id": 288}, {}, "not one of its 288 tokens"),
        ({"ple.layers": [4, 1]}, {}, "out of order"),
        ({"ple.head_offsets": [10**6] * 12}, {}, "ends at row"),
    ],
)
def test_what_cannot_run_is_refused_by_name(program, tmp_path, settings, tensors, words):
    done = program.run(changed(tmp_path, settings, tensors), "--tokens", 1, status=1)
    assert words in only_error(done)


# ---- Skipping the deep layers ----

LONG = text_of(random.Random(1), 400)
REPLY = [decode({0: token}) for token in LONG[:10]]
REACH = 2 * (SHAPE.window - 1) + 1


def states(run):
    return [run.state(step) for step in range(len(run.lines))]


@pytest.mark.sanitize
@pytest.mark.parametrize("batch", [1 + REACH // 2, REACH, 57])
def test_a_long_prompt_skips_layers_with_the_same_logits(program, model, batch):
    steps = [read(LONG[: 14 * REACH], fresh=True), *REPLY]
    whole, skipping = (drive(program, model, steps, batch=size) for size in (512, batch))
    assert states(skipping) == states(whole)


def test_it_reads_fewer_experts_for_that(program, model):
    report = drive(program, model, [read(LONG, fresh=True)], batch=40).report
    assert report["prefill"]["uses"] <= SHAPE.experts * (8 * 3 + 2 * 6)


def test_a_pause_waits_until_the_state_is_whole(program, model):
    """The paused prompt is dropped, and its start is used again by a short one."""
    paused = read(LONG, pauses=True, refusals=3)
    position, _ = drive(program, model, [paused], batch=8).state(0)
    assert 3 * 8 + REACH <= position < 3 * 8 + REACH + 8
    ending = [read([*LONG[:position], 5]), *REPLY]
    resumed = drive(program, model, [paused, *ending], batch=8, no_rounding=True)
    alone = drive(program, model, ending, no_rounding=True)
    assert states(resumed)[1:] == states(alone)


@pytest.mark.parametrize(("branch", "reused"), [(600, 0), (1200, 1200), (1800, 1200)])
def test_a_branch_resumes_only_where_the_state_was_whole(program, model, branch, reused):
    """Batches of 600 are cut short and read whole by turns."""
    long = text_of(random.Random(2), 2400)
    other, options = read([*long[:branch], 201]), {"context": 2500, "no_rounding": True}
    after = drive(program, model, [read(long), other], batch=600, **options)
    assert after.lines[1]["reused"] == reused
    assert after.state(1) == drive(program, model, [other], **options).state(0)


def test_a_trace_still_has_every_token(program, model, tmp_path):
    trace = tmp_path / "run.trace"
    program.run(
        model, "--tokens", ",".join(map(str, LONG)), "-n", 0, "-b", 40, "--trace-out", trace
    )
    assert sum(line[0].isdigit() for line in trace.read_text().splitlines()) >= len(LONG)


# ---- DSpark ----


@pytest.mark.slow
def test_dspark_matches_llama_cpp(program, model, tmp_path):
    """llama.cpp is told of a wider window, as for V4."""
    head = v41.v41_dspark(SHAPE, Types())
    wide = head.changed({"dflash.attention.sliding_window": 64}).write(tmp_path / "wide.gguf")
    logits, confidences = recent_llama_blocks(model, wide, PROMPT[:23], 20, SHAPE.window, BLOCK)

    def error_with(head):
        path = head.write(tmp_path / "head.gguf")
        ours = proposals(program, model, path, PROMPT[:23], 20, no_rounding=True)
        gap = abs(np.array([each["confidences"] for each in ours]) - confidences).max()
        return max(gap, relative_error(np.array([each["logits"] for each in ours]), logits))

    assert error_with(head) < TOLERANCE
    assert error_with(head.changed({"dflash.expert_used_count": SHAPE.top_k})) > 10 * TOLERANCE
    assert error_with(head.changed({"dflash.target_layers": [2, 4, 5]})) > 10 * TOLERANCE


@pytest.mark.sanitize
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_dspark_changes_nothing(program, tmp_path, seed):
    model = v41.write_v41_model(tmp_path / "v41.gguf", SHAPE, TWO_BIT)
    head = v41.v41_dspark(SHAPE, TWO_BIT).write(tmp_path / "head.gguf")
    assert_drafter_changes_nothing(program, model, head, seed, generate=20)


def test_skipping_changes_no_draft(program, model, tmp_path):
    head = v41.v41_dspark(SHAPE, Types()).write(tmp_path / "head.gguf")
    steps = [read(LONG[:200], fresh=True), do("propose", tokens=[7])]
    runs = [drive(program, model, steps, head, draft=ON, batch=size) for size in (512, 8)]
    assert runs[0].lines[-1]["drafts"] == runs[1].lines[-1]["drafts"] != []


def test_dspark_drafts_for_ds4s_file_and_not_for_v4(program, tmp_path):
    head = v41.v41_dspark(SHAPE, Types()).write(tmp_path / "head.gguf")
    rows = np.full((sum(v41.table_rows(SHAPE)), v41.ROW + 1), 120, np.uint8)
    ds4 = v41.write_v41(tmp_path / "ds4.gguf", *v41.as_ds4(SHAPE, TENSORS, rows))
    assert_drafter_changes_nothing(program, ds4, head, seed=0, generate=5)
    older = write_v4_model(tmp_path / "v4.gguf", replace(V4Shape(), ratios=(0, 4)), TWO_BIT)
    done = program.run(older, "-md", head, "--tokens", 1, status=1)
    assert "for deepseek41 models" in only_error(done)
