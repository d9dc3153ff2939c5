"""Further cards hold and compute experts, and never change the answer."""

import json

import pytest
from gguf import GGMLQuantizationType as Type
from support import deepseek4_model
from support.measure import assert_same_bits
from support.pairs import make_pair
from support.program import BUILD, DEVICE, Program, run_built
from support.small_model import Shape, write_small_model

SHAPE = Shape(
    layers=4, experts=12, top_k=3, expert_types=((Type.IQ2_XXS, Type.Q2_K), (Type.Q8_0, Type.MXFP4))
)
EVERY = SHAPE.layers * SHAPE.experts
LEAST = SHAPE.top_k * len(SHAPE.expert_types)
# Up to eight tokens are a pass of decoding, and more a sweep.
PROMPTS = {"short": list(b"Pager"), "long": list(b"Thirty-seven bytes make a long prompt")}
GENERATE = 16


def cards(*vram, ram):
    devices, slots = ",".join([DEVICE] * len(vram)), ",".join(map(str, vram))
    return ("--device", devices, "--vram-slots", slots, "--ram-slots", ram, "--vram", sizes(vram))


def sizes(vram):
    """On a real card, the first would take all that is free."""
    return ",".join(["2G" if DEVICE != "cpu" else "256M"] * len(vram))


def helper_uses(stats):
    return [card["decode"]["hits"] + card["decode"]["misses"] for card in stats["cards"][1:]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("helpers") / "model.gguf", SHAPE)


@pytest.fixture(scope="module", params=PROMPTS)
def alone(request, model):
    return Program(model.parent).evaluate(model, PROMPTS[request.param], generate=GENERATE)


@pytest.fixture
def same_bits(program, model, alone):
    """Repeats the run on one device under other settings, and returns its report."""

    def check(*options, jitter=""):
        run = program.evaluate(
            model, alone.prompt, *options, generate=GENERATE, env={"DS4P_JITTER": jitter}
        )
        assert_same_bits(run.logits, alone.logits)
        decode, parts = run.stats["decode"], [card["decode"] for card in run.stats["cards"]]
        assert sum(part["hits"] for part in parts) == decode["vram_hits"]
        misses = decode["uses"] - decode["vram_hits"]
        assert 0 <= misses - sum(part["misses"] for part in parts) <= decode["cpu_experts"]
        assert not any(card["dropped"] for card in run.stats["cards"])
        return run.stats

    return check


# ---- The answer ----


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "options",
    [
        ("--cpu-experts", "off"),
        ("--cpu-experts", "on", "--policy", "lru"),
        ("--cpu-experts", "auto", "--prefetch", "off", "-b", 8),
    ],
)
def test_two_cards_give_the_bits_of_one(same_bits, options):
    stats = same_bits(*cards(14, 12, ram=10), *options, "--wait-fill", jitter="3")
    assert all(card["decode"]["hits"] > 0 for card in stats["cards"])


@pytest.mark.sanitize
def test_three_cards_with_the_fewest_slots(same_bits):
    stats = same_bits(*cards(LEAST, LEAST, LEAST, ram=LEAST), "--cpu-experts", "off", jitter="7")
    assert min(helper_uses(stats)) > 0


@pytest.mark.parametrize("kind", ["gpt_oss", "deepseek4"])
def test_biases_hashed_routing_and_shared_experts(program, tmp_path, kind):
    if kind == "gpt_oss":
        path = make_pair(tmp_path, kind).path
    else:
        shape = deepseek4_model.Shape(ratios=(0, 4), window=8, index_top_k=3)
        path = deepseek4_model.write_v4_model(tmp_path / "v4.gguf", shape, deepseek4_model.TWO_BIT)
    expected = program.evaluate(path, PROMPTS["short"], generate=GENERATE)
    options = (*cards(8, 8, ram=8), "--cpu-experts", "off")
    actual = program.evaluate(path, PROMPTS["short"], *options, generate=GENERATE)
    assert_same_bits(actual.logits, expected.logits)
    assert min(helper_uses(actual.stats)) > 0


@pytest.mark.parametrize("length", [4, 8, 9, 128, 129])
def test_a_helper_computes_what_it_holds_for_up_to_128_tokens(program, tmp_path, length):
    sizes = {"width": 64, "heads": 1, "kv_heads": 1, "head_width": 32, "expert_width": 64}
    shape = Shape(2, experts=160, top_k=8, expert_types=((Type.Q8_0, Type.Q8_0),), **sizes)
    path = write_small_model(tmp_path / "m.gguf", shape)
    expected = program.evaluate(path, range(length))
    actual = program.evaluate(path, range(length), *cards(240, 120, ram=240), "--wait-fill")
    assert_same_bits(actual.logits, expected.logits)
    assert (actual.stats["prefill"]["ram_hits"] > 0) == (length > 128)


def test_unrounded_arithmetic_stays_on_the_first_card(program, model):
    expected = program.evaluate(model, PROMPTS["short"], "--no-rounding", generate=4)
    options = ("--no-rounding", *cards(14, 12, ram=10), "--wait-fill")
    actual = program.evaluate(model, PROMPTS["short"], *options, generate=4)
    assert_same_bits(actual.logits, expected.logits)
    assert helper_uses(actual.stats) == [0]


# ---- The memory ----


def test_two_cards_and_ram_add_up_and_misses_use_both_links(program, model):
    def decode(*options):
        options += ("--cpu-experts", "off", "--wait-fill", "--prefetch", "off", "--hot-list", "off")
        # So long and varied that a link gets misses even if a busy machine makes it seem slow.
        return program.evaluate(model, [1], *options, "--temp", 9, "--seed", 1, generate=200).stats

    stats = decode(*cards(20, 20, ram=24))
    assert stats["decode"]["disk_reads"] == 0
    assert all(card["decode"]["misses"] > 0 for card in stats["cards"])
    assert stats["bytes_copied"] == sum(card["copy"]["bytes"] for card in stats["cards"])
    assert stats["tiers"]["vram"]["slots"] == 40
    assert decode(*cards(20, ram=24))["decode"]["disk_reads"] > 0


def test_a_long_prompt_takes_experts_from_the_helper_and_not_from_disk(program, model):
    options = (*cards(20, EVERY, ram=2 * LEAST), "--wait-fill")
    stats = program.evaluate(model, PROMPTS["long"], *options, generate=0).stats
    helper = stats["cards"][1]
    assert stats["bytes_written_back"] > 0 and helper["used_slots"] == EVERY - 20
    assert stats["prefill"]["disk_reads"] < stats["prefill"]["ram_hits"] / 2


def test_a_helper_that_is_not_needed_takes_next_to_nothing(same_bits):
    stats = same_bits("--device", f"{DEVICE},{DEVICE}", "--vram", sizes((0, 0)))
    assert stats["plan"]["helpers"][0]["vram_slots"] == LEAST
    assert helper_uses(stats) == [0]


@pytest.mark.sanitize
@pytest.mark.parametrize(("prompt", "options"), [(1, ()), (3, ("--cpu-experts", "on")), (30, ())])
def test_a_replay_gives_each_cards_hits(program, model, tmp_path, prompt, options):
    trace = tmp_path / "own.trace"
    exact = ("--policy", "lru", "--prefetch", "off", "--hot-list", "off", "--trace-out", trace)
    options = (*cards(12, 10, ram=10), "--cpu-experts", "off", *options, *exact)
    run = program.evaluate(model, range(prompt), *options, generate=25, env={"DS4P_JITTER": "2"})
    replay = json.loads(program("simulate", trace, "--policy", "lru", "--json").stdout)
    assert replay["layers"] == run.stats["layers"]
    for ours, theirs in zip(replay["cards"], run.stats["cards"], strict=True):
        assert (ours["slots"], ours["decode"]["hits"]) == (
            theirs["slots"],
            theirs["decode"]["hits"],
        )


# ---- Failing ----


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("helpers", "manner"), [("cpu", "once"), ("cpu,cpu", "for-good"), ("cpu", "silently")]
)
@pytest.mark.slow
def test_a_helper_may_fail_at_any_call(program, small_model, helpers, manner):
    stride = 1 if BUILD.name == "build" else 19
    arguments = (small_model, DEVICE, helpers, manner, stride)
    output = run_built("helper_faults", *arguments, env=program.environment)
    runs, drops = map(int, output.split())
    assert runs * stride > 50 and drops > runs / 4
