"""The benchmark models do what was planted, and the benchmark notices when a run does not."""

import json
import subprocess
import sys
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest
from make_model import EXPERT_TYPES, make_model
from planted import ModelError
from planted.blocks import noise_pool
from planted.layout import lay_out
from planted.routing import choose_routes, read_trace, synthetic_routes, write_trace
from planted.shapes import (
    DEEPSEEK4,
    DEEPSEEK41,
    FIRST_TOKEN,
    GLM53,
    GPT_OSS,
    QWEN36,
    QWEN38,
    SHAPES,
    TINY,
    metadata,
    tensors,
)
from planted.tables import with_table_of
from planted.weights import hadamard
from support.gguf_files import Tensor, read_gguf
from support.llama_cpp import llama, llama_path, recent_llama_logits
from support.program import DEVICE, EXECUTABLE, ROOT

NARROW_DEEPSEEK4 = replace(DEEPSEEK4, layers=5, width=256, heads=8, experts=32, expert_width=256)
SMALL = {"layers": 4, "experts": 32, "vocabulary": 2048, "control_tokens": TINY.control_tokens}
NARROW_QWEN36 = replace(QWEN36, width=256, heads=2, expert_width=64, **SMALL)
MIXED_QWEN38 = replace(QWEN38, width=512, heads=6, expert_width=64, table_head_rows=5000, **SMALL)
# Experts of one size share one cache, and `gguf` cannot read a file that has Q2_0.
NARROW_QWEN38 = replace(MIXED_QWEN38, expert_types=QWEN38.expert_types[:1])
NARROW_GPT_OSS = replace(GPT_OSS, width=192, heads=8, expert_width=96, **SMALL)
NARROW = SMALL | {"width": 256, "heads": 8, "expert_width": 256}
NARROW_GLM53 = replace(GLM53, **NARROW | {"layers": 6})
NARROW_DEEPSEEK41 = replace(DEEPSEEK41, **NARROW, table_head_rows=500)
TOKENS = 40


def planted_text(count):
    return "".join(f" t{i % TOKENS}" for i in range(count))


def plant(path, shape, fold=None):
    routes, label = choose_routes(shape, [], None, TOKENS)
    make_model(path, shape, routes, label, fold)
    return routes


def lru_hits(routes, slots):
    cached, hits = OrderedDict(), 0
    for token in routes.tolist():
        for layer, experts in enumerate(token):
            hits += sum((layer, expert) in cached for expert in experts)
            for expert in experts:
                cached[layer, expert] = True
                cached.move_to_end((layer, expert))
            while len(cached) > slots:
                cached.popitem(last=False)
    return hits


def script(name, *arguments, status=0):
    command = [sys.executable, ROOT / "bench" / name, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "tiny.gguf"
    script("make_model.py", path, "--shape", "tiny", "--tokens", TOKENS)
    return path


@pytest.fixture(scope="module")
def qwen38(tmp_path_factory):
    path = tmp_path_factory.mktemp("qwen38") / "model.gguf"
    plant(path, NARROW_QWEN38)
    yield path
    path.unlink()


@pytest.fixture(
    scope="module",
    params=[TINY, NARROW_DEEPSEEK4, NARROW_QWEN36, NARROW_QWEN38, NARROW_GPT_OSS],
    ids=lambda s: s.architecture,
)
def planted(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("planted") / "model.gguf"
    yield request.param, path, plant(path, request.param, fold=2)
    path.unlink()


def test_decoding_prints_the_planted_text_and_takes_the_planted_routes(program, planted):
    shape, path, routes = planted
    slots = shape.layers * shape.experts // 4
    options = ("--vram-slots", slots, "--policy", "lru", "--prefetch", "off", "--wait-fill")
    options += ("--hot-list", "off")  # or the second run would start warmer than the first
    options += ("--draft", "off")  # or the repeated text would be decoded several rows at a time
    once = program.evaluate(path, [500], *options, generate=TOKENS + 1)
    twice = program.evaluate(path, [500], *options, generate=2 * TOKENS + 1)
    assert twice.text.rstrip("\n") == planted_text(2 * TOKENS + 1)
    assert twice.stats["model"]["name"].endswith("synthetic routing")
    # The second pass does not depend on what the cache began with.
    hits = twice.stats["decode"]["vram_hits"] - once.stats["decode"]["vram_hits"]
    expected = lru_hits(np.vstack([routes, routes]), slots) - lru_hits(routes, slots)
    assert abs(hits - expected) < 0.01 * routes.size


def test_the_routers_rank_exactly_the_planted_experts_first(tiny):
    stored, routes = read_gguf(tiny)[1], synthetic_routes(TINY, TOKENS)
    embeddings = stored["token_embd.weight"].values()[FIRST_TOKEN : FIRST_TOKEN + TOKENS]
    for layer in range(TINY.layers):
        scores = embeddings @ stored[f"blk.{layer}.ffn_gate_inp.weight"].values().T
        assert np.array_equal(np.argsort(-scores)[:, : TINY.top_k], routes[:, layer])


def test_llama_cpp_prints_the_planted_text(tiny):
    assert planted_text(TOKENS + 3) in llama("simple", "-m", tiny, "-n", TOKENS + 3, "Hello")


@pytest.mark.parametrize("name", SHAPES)
def test_synthetic_routing_has_the_locality_of_a_real_model(name):
    shape = replace(SHAPES[name], layers=6, hash_layers=0)
    routes, total = synthetic_routes(shape, shape.tokens), shape.layers * shape.experts
    for share, low, high in ((0.10, 0.57, 0.66), (0.17, 0.70, 0.76), (0.30, 0.82, 0.89)):
        assert low < lru_hits(routes, round(share * total)) / routes.size < high


@pytest.mark.parametrize(
    ("name", "gibibytes"),
    [("deepseek4", 80.8), ("qwen3", 30.2), ("qwen3.6", 64.6), ("qwen3.8", 78.8), ("gpt-oss", 59.0)],
)
def test_the_shapes_have_the_published_sizes(name, gibibytes):
    assert round(sum(tensor.size for tensor in tensors(SHAPES[name])) / 2**30, 1) == gibibytes


def test_qwen38_has_the_published_tensors_and_table():
    table, keys = tensors(QWEN38), metadata(QWEN38, "")
    sizes = keys["qwen4exp.ple.head_vocab_sizes"]
    assert len(table) == 1224 and (sizes[0], sizes[-1]) == (20000003, 20000171)
    assert table[1].dimensions == [160, 320001536]
    assert round(sum(tensor.size for tensor in table if "_exps" in tensor.name) / 1e9) == 50
    assert tensors(with_table_of(QWEN38, 20e9))[1].size == pytest.approx(20e9, rel=1e-4)


def test_v4_1_and_glm_have_the_published_experts_and_tables():
    for shape, count, size in (DEEPSEEK41, 15360, 9953280), (GLM53, 12096, 7077888):
        assert sum(t.size for t in tensors(shape) if "_exps" in t.name) == count * size
    offsets = metadata(DEEPSEEK41, "")["deepseek41.ple.head_offsets"]
    assert (tensors(DEEPSEEK41)[1].dimensions, offsets[24]) == ([256, 768022850], 384006168)
    assert tensors(with_table_of(DEEPSEEK41, 12e9))[1].size == pytest.approx(12e9, rel=1e-3)


@pytest.mark.parametrize("fold", [1, 2, 8, 48])
def test_folded_experts_share_bytes_only_with_their_own_type(fold):
    table = tensors(QWEN38)
    offsets, owners, _ = lay_out(table, fold)
    owner_at = {offsets[tensor.name]: tensor for tensor in owners}
    for tensor in table:
        owner = owner_at[offsets[tensor.name]]
        assert (owner.type, owner.dimensions) == (tensor.type, tensor.dimensions)
    assert 3 * fold <= sum("_exps" in tensor.name for tensor in owners) <= 3 * fold + 7


@pytest.mark.parametrize("order", [64, 160, 192])
def test_marks_are_orthogonal(order):
    assert np.array_equal(hadamard(order) @ hadamard(order).T, order * np.eye(order))


@pytest.mark.parametrize(
    "shape", [MIXED_QWEN38, NARROW_GLM53, NARROW_DEEPSEEK41], ids=lambda s: s.architecture
)
def test_routing_survives_the_gated_streams(program, tmp_path, shape):
    path, trace = tmp_path / "model.gguf", tmp_path / "run.trace"
    routes = plant(path, shape, fold=1)[:, shape.dense_layers :]
    done = program.evaluate(path, [500], "--trace-out", trace, generate=TOKENS + 1)
    assert done.text.rstrip("\n") == planted_text(TOKENS + 1)
    taken = read_trace(trace, shape, routes.shape[1])[1 : TOKENS + 1]
    assert np.array_equal(np.sort(taken), np.sort(routes))
    path.unlink()


def test_every_row_of_the_table_differs_from_its_neighbour(qwen38):
    rows = read_gguf(qwen38)[1]["per_layer_token_embd.weight"].data
    assert (rows[1:] != rows[:-1]).any(axis=1).all()


def test_the_indexer_scatters_its_choices(qwen38):
    stored = read_gguf(qwen38)[1]
    x = stored["token_embd.weight"].values()
    q, k = (x @ stored[f"blk.3.indexer.{part}_proj.weight"].values().T for part in "qk")
    blocks = k.reshape(-1, 4, 128).mean(axis=1)
    scores = (
        (q[FIRST_TOKEN : FIRST_TOKEN + TOKENS].reshape(TOKENS, 4, 128) @ blocks.T).clip(0).sum(1)
    )
    chosen = np.argsort(-scores)[:, :32]
    assert (np.take_along_axis(scores, chosen, 1) > 0).all()
    assert len(np.unique(chosen)) > len(blocks) / 2


@pytest.mark.slow
def test_llama_cpp_follows_the_planted_text_through_gated_streams(qwen38):
    text = list(range(FIRST_TOKEN, FIRST_TOKEN + 8))
    assert recent_llama_logits(qwen38, [500, *text[:-1]]).argmax(axis=1).tolist() == text


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape", [NARROW_GLM53, replace(NARROW_DEEPSEEK41, layers=25)], ids=["glm5.3", "v4.1"]
)
def test_llama_cpp_follows_the_planted_text_of_the_newest_shapes(tmp_path, shape):
    plant(tmp_path / "model.gguf", shape)
    text = list(range(FIRST_TOKEN, FIRST_TOKEN + 4))
    logits = recent_llama_logits(tmp_path / "model.gguf", [500, *text[:-1]])
    assert logits.argmax(axis=1).tolist() == text
    (tmp_path / "model.gguf").unlink()


def test_the_benchmark_reports_the_wait_for_the_table(qwen38, tmp_path):
    table = script(
        "run_cases.py",
        *("qwen3.8-ram", "--program", EXECUTABLE, "--qwen38", qwen38, "-n", TOKENS),
        *("--json", tmp_path / "results.json", "--", "--device", DEVICE, "--vram", "2G"),
    )
    decode = json.loads((tmp_path / "results.json").read_text())["cases"][0]["report"]["decode"]
    head, _, row = ([cell.strip() for cell in line.split("|")] for line in table.splitlines()[:3])
    share = 100 * decode["table"]["wait_s"] / decode["seconds"]
    assert row[head.index("Table wait, %")] == f"{share:.1f}"
    assert decode["table"]["rows"] == 16 * decode["tokens"]


@pytest.mark.parametrize(
    "options",
    [
        "--shape qwen3.8 --layers 1",
        "--shape qwen3.8 --table-gb 0",
        "--shape qwen3.8 --expert-type q4_k",
        "--shape tiny --table-gb 1",
        "--shape glm5.3 --layers 3",
        "--shape v4.1 --layers 2",
    ],
)
def test_options_that_do_not_suit_the_shape_are_refused(tmp_path, options):
    script("make_model.py", tmp_path / "model.gguf", *options.split(), status=2)


@pytest.mark.parametrize("kind", sorted({*sum(QWEN38.expert_types, ())}, key=lambda kind: kind.id))
def test_qwen38s_expert_types_are_of_ordinary_scale(kind):
    blocks = noise_pool(kind, 2560).reshape(-1, kind.block_bytes)[:200]
    values = Tensor(kind.id, blocks).values()
    assert 0.9 < np.sqrt(np.mean(values**2) * 2560) < 1.1


@pytest.mark.parametrize("name", EXPERT_TYPES)
def test_random_experts_are_of_ordinary_scale(tmp_path, name):
    plant(
        tmp_path / "model.gguf",
        replace(TINY, layers=1, experts=8, expert_types=(EXPERT_TYPES[name],)),
    )
    stored = read_gguf(tmp_path / "model.gguf")[1]
    for part in ("up", "down"):
        values = stored[f"blk.0.ffn_{part}_exps.weight"].values()
        assert 0.7 < np.sqrt(np.mean(values**2) * values.shape[-1]) < 1.42


def test_a_recorded_trace_is_planted_and_named(tmp_path):
    recorded, planted = tmp_path / "chat-1.trace", tmp_path / "planted.trace"
    write_trace(recorded, TINY, synthetic_routes(TINY, 9)[::-1])
    model = tmp_path / "model.gguf"
    script("make_model.py", model, "--shape=tiny", "--trace", recorded, "--routing-out", planted)
    assert planted.read_text() == recorded.read_text()
    assert read_gguf(model)[0]["general.name"].endswith("routing of chat-1")


@pytest.mark.parametrize(
    ("lines", "message"),
    [("1 2 3 64", "out of range"), ("1 2 3 3", "repeated"), ("1 2 3", "equal"), ("", "equal")],
)
def test_a_bad_trace_is_refused(tmp_path, lines, message):
    path = tmp_path / "bad.trace"
    path.write_text(f"# moe-trace v1 model=bad layers=1 experts=64 topk=4\n{lines}\n")
    with pytest.raises(ModelError, match=message):
        read_trace(path, TINY, 1)


@pytest.mark.parametrize(("tokens", "problems"), [(TOKENS, []), (TOKENS + 1, ["wrong text"])])
def test_the_benchmark_checks_the_text(tiny, tmp_path, tokens, problems):
    table = script(
        "run_cases.py",
        *("qwen3-ram", "--program", EXECUTABLE, "--qwen3", tiny, "-n", tokens, "--hash-logits"),
        *("--json", tmp_path / "results.json", "--", "--device", DEVICE, "--vram", "2G"),
        status=len(problems),
    )
    (result,) = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert result["problems"] == problems
    assert result["logits_sha256"][:8] in table and "synthetic routing" in table


def test_a_pair_of_cards_is_checked_against_its_replay(tiny, tmp_path):
    script(
        "run_cases.py",
        *("v4-ram-pair", "--program", EXECUTABLE, "--deepseek4", tiny, "-n", TOKENS, "--simulate"),
        *("--pair", f"{DEVICE},{DEVICE}", "--json", tmp_path / "results.json", "--"),
        *("--vram", "2G,2G", "--vram-slots", "30,30", "--ram", "1G", "--ram-slots", 30),
    )
    (result,) = json.loads((tmp_path / "results.json").read_text())["cases"]
    reads = result["report"]["decode"]["disk_reads"]
    assert len(result["report"]["cards"]) == 2 and reads > 0
    assert result["replay"]["disk_reads"] == pytest.approx(reads, rel=0.1)


@pytest.mark.parametrize(("tokens", "status"), [(TOKENS, 0), (TOKENS + 1, 1)])
def test_the_comparison_needs_the_planted_text(tiny, tokens, status):
    arguments = (llama_path("completion"), tiny, "--program", EXECUTABLE, "--vram", "2G")
    table = script("compare_llama_cpp.py", *arguments, "-n", tokens, status=status)
    assert ("| llama.cpp | --n-cpu-moe 0 " in table) == (status == 0)


def test_serving_is_timed_in_company_after_sleep_and_after_a_restart(tiny):
    arguments = (tiny, "--program", EXECUTABLE, "-n", 3, "-p", 20, "--history", 20)
    table = script("time_serving.py", *arguments, "--", "--device", DEVICE, "--vram", "2G")
    figures = [float(line.split("|")[2].strip(" %")) for line in table.splitlines()[2:]]
    assert len(figures) == 6 and min(*figures[:2], *figures[3:5]) > 0


def test_the_cpu_comparison_has_a_row_for_prompts_and_for_decoding(tiny):
    arguments = (llama_path("bench"), tiny, "--program", EXECUTABLE, "-t", 1, "-r", 1)
    table = script("compare_cpu.py", *arguments, "-p", 9, "-n", 2)
    assert [line.split("|")[2].strip() for line in table.splitlines()[2:]] == ["Prompt", "Decode"]
