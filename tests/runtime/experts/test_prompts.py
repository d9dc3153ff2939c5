"""How prompts are scheduled: what they move, what they borrow, and what they leave for decoding."""

import json
import math
import os

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from support import deepseek4_model as v4
from support.measure import assert_same_bits
from support.program import DEVICE, Program, run_built
from support.small_model import Shape, write_small_model

LAYERS, EXPERTS, TOP_K = 12, 64, 2
EVERY = LAYERS * EXPERTS
SIZES = {"width": 64, "heads": 1, "kv_heads": 1, "head_width": 32, "expert_width": 64}
SHAPE = Shape(LAYERS, experts=EXPERTS, top_k=TOP_K, expert_types=((Type.Q8_0, Type.Q8_0),), **SIZES)
SLOTS, LONG = 200, 256
OK, DEVICE_FAULT, CANCELLED = 0, 6, 7


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("prompts") / "model.gguf", SHAPE)


@pytest.fixture
def drive(program, model):
    """The reports of programs/schedule_driver.c: the filled engine's, and then each step's."""

    def run(*steps, jitter="", **options):
        script = {"vram_slots": SLOTS, "ram_slots": EVERY, "batch": LONG, **options, "steps": steps}
        env = {**program.environment, "DS4P_JITTER": jitter}
        output = run_built("schedule_driver", model, DEVICE, given=json.dumps(script), env=env)
        reports = [json.loads(line) for line in output.splitlines()]
        assert reports[0]["plan"]["borrowed_bytes"] > 0
        return reports

    return run


def uniform(tokens):
    """Routing, [tokens][layers][top_k], that uses all the experts equally, in random order."""
    rounds = -(-tokens * TOP_K // EXPERTS)
    ids = np.random.default_rng(0).random((LAYERS, rounds, EXPERTS)).argsort()
    return ids.reshape(LAYERS, -1, TOP_K)[:, :tokens].swapaxes(0, 1)


def skewed(tokens, topic):
    """Routing in which each topic has favourites of its own."""
    rng = np.random.default_rng(topic)
    popularity = rng.permuted(np.tile(-1.6 * np.log(np.arange(EXPERTS) + 1), (LAYERS, 1)), axis=1)
    return np.argsort(-popularity - rng.gumbel(size=(tokens, LAYERS, EXPERTS)))[..., :TOP_K]


def routed(routing, **settings):
    tokens = [index % SHAPE.vocabulary for index in range(len(routing))]
    return {"tokens": tokens, "routing": routing.ravel().tolist(), **settings}


def experts_moved(before, after, key):
    return (after[key] - before[key]) * EVERY / after["model"]["expert_bytes"]


def gained(before, after, phase, key):
    return after[phase][key] - before[phase][key]


def hit_rate(before, after):
    return gained(before, after, "decode", "vram_hits") / gained(before, after, "decode", "uses")


def borrowed_slots(report):
    plan = report["plan"]
    return math.ceil(plan["borrowed_bytes"] * plan["vram_slots"] / plan["vram_slot_bytes"])


# ---- What is moved ----


def test_a_long_prompt_copies_each_missing_expert_once(drive):
    filled, read = drive(routed(uniform(LONG)))
    copied = experts_moved(filled, read, "bytes_copied")
    assert read["prefill"]["uses"] == EVERY
    assert copied == EVERY - read["prefill"]["vram_hits"]
    # The scratch and the window, a quarter of the rest, are all that it displaces.
    assert read["prefill"]["vram_hits"] >= (SLOTS - borrowed_slots(read)) * 3 // 4
    assert read["bytes_read"] == filled["bytes_read"]


@pytest.mark.parametrize("chunks", [1, 2])
def test_each_chunk_costs_one_pass_over_the_disk(drive, chunks):
    ram = 400
    filled, read = drive(routed(uniform(chunks * LONG)), ram_slots=ram)
    on_disk = EVERY - filled["tiers"]["vram"]["used_slots"] - ram
    displaced = borrowed_slots(read) + 2 * EXPERTS
    assert on_disk <= experts_moved(filled, read, "bytes_read") / chunks <= on_disk + displaced


def test_a_layer_is_asked_for_before_its_router_runs_even_in_the_next_chunk(drive):
    _, read = drive(routed(uniform(2 * LONG)), vram_slots=400)
    assert read["leased"][:-1] == [EXPERTS * (layer + 1) for layer in range(2 * LAYERS)]
    assert read["prefill"]["uses"] == 2 * EVERY


def test_streaming_stops_when_most_experts_go_unused(drive):
    _, read = drive(routed(np.broadcast_to([3, 40], (LONG, LAYERS, TOP_K))))
    assert read["prefill"]["uses"] <= EXPERTS + TOP_K * (LAYERS - 1)


@pytest.mark.parametrize("tokens", [9, 32, 60])
def test_an_addition_fetches_only_what_it_needs_once(drive, tokens):
    routing = skewed(tokens, topic=1)
    _, before, after = drive(routed(skewed(40, topic=2), decode=True), routed(routing))
    needed = sum(len(np.unique(routing[:, layer])) for layer in range(LAYERS))
    assert gained(before, after, "prefill", "uses") == needed
    missing = gained(before, after, "prefill", "ram_hits")
    assert 0 < missing == experts_moved(before, after, "bytes_copied") < needed


# ---- What is left for decoding ----


@pytest.mark.parametrize("policy", ["auto", "lru"])
@pytest.mark.parametrize("each", [2, 4, 8])
def test_passes_of_a_few_tokens_miss_no_more_than_single_steps(drive, policy, each):
    routing = np.concatenate([skewed(80, topic) for topic in (4, 5, 4)])
    _, singly = drive(routed(routing, decode=True), policy=policy, vram_slots=150)
    _, together = drive(routed(routing, each=each), policy=policy, vram_slots=150)
    assert 0 < together["prefill"]["ram_hits"] <= 1.02 * singly["decode"]["ram_hits"]


@pytest.mark.parametrize(("policy", "ram"), [("auto", EVERY), ("auto", 300), ("lru", EVERY)])
def test_the_last_tokens_of_a_prompt_seed_the_cache(drive, policy, ram):
    lead_in, first, rest = np.split(skewed(250, topic=3), [150, 154])

    def hit_rates(step):
        """Any cache has caught up after a hundred tokens, so the first few are counted too."""
        sample = routed(first, decode=True), routed(rest, decode=True)
        _, before, early, late = drive(step, *sample, policy=policy, ram_slots=ram)
        return hit_rate(before, early), hit_rate(before, late)

    decoded = hit_rates(routed(lead_in, decode=True))
    seeded = hit_rates(routed(np.concatenate([uniform(362), lead_in])))
    unseeded = hit_rates(routed(uniform(LONG)))
    assert seeded[1] >= decoded[1] - 0.05
    assert seeded[0] > (decoded[0] + unseeded[0]) / 2 > unseeded[0]


@pytest.mark.parametrize("tokens", [32, LONG])
def test_a_prompt_that_touches_every_expert_does_not_flush_the_favourites(drive, tokens):
    text = skewed(205, topic=4)
    warm_up, sample = routed(text[:200], decode=True), routed(text[200:], decode=True)
    undisturbed = drive(warm_up, sample)
    disturbed = drive(warm_up, routed(uniform(tokens)), sample)
    assert hit_rate(*disturbed[2:]) >= hit_rate(*undisturbed[1:]) - 0.15


# ---- What is borrowed ----

PROMPT = {"tokens": list(range(60)), "reset": True}


@pytest.mark.parametrize(
    ("trouble", "status"),
    [
        ({}, OK),
        pytest.param({"cancel_at": 3}, CANCELLED, marks=pytest.mark.sanitize),
        ({"fail_move_at": 2}, DEVICE_FAULT),
        ({"fail_at": 1}, DEVICE_FAULT),
        ({"fail_at": 50}, DEVICE_FAULT),
    ],
)
def test_slots_come_back_however_a_prompt_ends(drive, trouble, status):
    warm_up = {"tokens": list(range(12)), "decode": True}
    long = {"tokens": list(range(LONG)), "reset": True, **trouble}
    everything = routed(uniform(8), decode=True)
    _, expected, _, ended, retried, decoded = drive(
        PROMPT, warm_up, long, PROMPT, everything, ram_slots=150, jitter="1", policy="lru"
    )
    assert ended["status"] == status
    assert ended["tiers"]["vram"]["lent_slots"] == 0
    assert retried["status"] == OK and retried["logits"] == expected["logits"] != []
    assert decoded["tiers"]["vram"]["used_slots"] >= SLOTS - TOP_K
    assert decoded["device"]["peak_bytes"] <= decoded["plan"]["vram_bytes"]


def test_decoding_has_the_same_slots_whatever_the_batch(program, model):
    plans = [
        program.evaluate(model, [1], "--device", "cpu", "--vram", "12M", "-c", 512, "-b", batch)
        for batch in (32, 512)
    ]
    small, large = (run.stats["plan"] for run in plans)
    assert small["vram_slots"] == large["vram_slots"] < EVERY
    assert small["borrowed_bytes"] == 0 < large["borrowed_bytes"]


# ---- The answer ----

V4_SHAPE = v4.Shape(experts=48, top_k=6)
V4_PROMPT = np.random.default_rng(0).integers(256, size=150)


@pytest.fixture(scope="module")
def v4_resident(tmp_path_factory):
    folder = tmp_path_factory.mktemp("v4")
    path = v4.write_v4_model(folder / "v4.gguf", V4_SHAPE, v4.TWO_BIT)
    run = Program(folder).evaluate(path, V4_PROMPT, "--wait-fill", generate=3)
    assert run.stats["plan"]["borrowed_bytes"] == 0
    return path, run.logits


@pytest.mark.parametrize(
    ("vram", "ram", "batch", "options"),
    [
        (180, 192, 80, ("--wait-fill",)),
        (180, 20, 75, ()),
        (120, 60, 40, ("--wait-fill", "--policy", "lru")),
        (170, 6, 64, ("--prefetch", "off", "--io", "threads")),
    ],
)
def test_borrowing_and_streaming_keep_every_bit(program, v4_resident, vram, ram, batch, options):
    path, expected = v4_resident
    budget = ("--vram-slots", vram, "--ram-slots", ram, "-b", batch)
    jitter = {"DS4P_JITTER": str(batch)}
    run = program.evaluate(path, V4_PROMPT, *budget, *options, generate=3, env=jitter)
    assert run.stats["plan"]["borrowed_bytes"] > 0
    assert_same_bits(run.logits, expected)


def test_weights_read_round_the_page_cache_keep_every_bit(program, tmp_path):
    path = write_small_model(tmp_path / "wide.gguf", Shape(layers=1, experts=2, vocabulary=20000))
    cached = program.evaluate(path, [1, 2, 3])
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert_same_bits(program.evaluate(path, [1, 2, 3]).logits, cached.logits)
