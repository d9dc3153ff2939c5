"""A model drafts for another that has its vocabulary."""

import json

import numpy as np
import pytest
from support.drafters import assert_drafter_changes_nothing, proposals
from support.program import Program
from support.shim import use_shim
from support.small_model import Shape, write_small_model


@pytest.mark.sanitize
@pytest.mark.parametrize("seed", range(6))
def test_a_model_that_drafts_for_itself_is_right_unless_sampled(program, stateful_model, seed):
    run = assert_drafter_changes_nothing(program, stateful_model, stateful_model, seed)
    draft = run.stats["draft"]
    assert draft["kept"] > (0 if seed % 2 else 0.8 * draft["proposed"])


def test_without_rounding_it_is_always_right(program, stateful_model):
    prompt = np.random.default_rng(0).integers(0, 200, 40)
    options = ("-md", stateful_model, "--draft", "on", "--no-rounding", "-c", 128)
    draft = program.evaluate(stateful_model, prompt, *options, generate=57).stats["draft"]
    assert draft["kept"] == draft["proposed"] == 49


def test_the_gpu_kernels_serve_two_engines(small_model, tmp_path, monkeypatch):
    use_shim(monkeypatch)
    assert_drafter_changes_nothing(Program(tmp_path), small_model, small_model, 1, generate=10)


def test_rejected_drafts_leave_nothing_in_the_drafter(program, stateful_model):
    tokens = np.random.default_rng(1).integers(0, 200, 30).tolist()
    drafts = proposals(program, stateful_model, stateful_model, tokens, prompt=4)
    logits = program.evaluate(stateful_model, tokens, "-b", 1, "--no-rounding").logits
    exact = proposals(program, stateful_model, stateful_model, tokens, prompt=4, no_rounding=True)
    assert [draft["tokens"][0] for draft in exact] == logits[4:].argmax(axis=1).tolist()
    assert {len(draft["tokens"]) for draft in drafts} == {7}


@pytest.mark.sanitize
@pytest.mark.parametrize("side_task", [False, True])
def test_it_reads_only_what_is_new_in_a_conversation(program, stateful_model, side_task):
    tokens = np.random.default_rng(1).integers(0, 200, 70).tolist()
    # The next turn drops the first prompt's end and its reply, as templates drop reasoning.
    earlier = [{"tokens": [*tokens[:40], 201, 202], "settled": 40, "reply": [5, 6, 7]}]
    if side_task:
        earlier.append({"tokens": [203] * 30, "reply": [8, 9]})
    arguments = (program, stateful_model, stateful_model, tokens, 66)
    _, *resumed = proposals(*arguments, no_rounding=True, earlier=earlier)
    assert resumed[0]["drafter_reused"] == 40
    fresh = proposals(*arguments, no_rounding=True)
    assert [draft["tokens"] for draft in resumed] == [draft["tokens"] for draft in fresh]


@pytest.mark.parametrize(("asked", "given"), [("1G", 256 << 20), ("0", 1), ("-1", 2**63 - 1)])
def test_its_cache_is_a_quarter_of_the_models(program, small_model, asked, given):
    planned = program("plan", "-m", small_model, "-md", small_model, "--cache-ram", asked, "--json")
    assert json.loads(planned.stdout)["plan"]["draft_model_cache_bytes"] == given


def test_the_plan_counts_the_drafter(program, small_model):
    budget = ("--vram", "64M", "--ram", "32M")
    stats = program.evaluate(small_model, [1, 2], "-md", small_model, *budget, generate=20).stats
    plan = stats["plan"]
    assert 0 < plan["draft_model_vram_bytes"] < plan["vram_bytes"] <= 64 << 20
    assert plan["vram_bytes"] * 0.9 < stats["device"]["peak_bytes"] <= plan["vram_bytes"]
    assert plan["ram_slot_bytes"] + plan["draft_model_ram_bytes"] <= 32 << 20
    planned = program("plan", "-m", small_model, "-md", small_model, *budget, "--json").stdout
    assert json.loads(planned)["plan"]["drafter"] == "model"


def test_another_vocabulary_is_refused_by_name(program, small_model, tmp_path):
    other = write_small_model(tmp_path / "other.gguf", Shape(vocabulary=1024))
    done = program.run(small_model, "--tokens", 1, "-md", other, status=1)
    assert f"{other} cannot draft for {small_model}" in done.stderr


def test_the_time_to_read_a_prompt_is_the_drafters(program, small_model):
    prompt = np.random.default_rng(1).integers(0, 200, 1500)
    stats = program.evaluate(small_model, prompt, "-md", small_model, "-c", 1600, generate=3).stats
    half = stats["decode"]["tokens"] / stats["decode"]["tokens_per_s"] / 2
    assert stats["draft"]["drafter_s"] > half
    assert stats["draft"]["saved_s"] < -half
    assert "none tried, for about 0." in program("stats", program.folder / "stats.json").stdout


def test_a_long_prompt_is_read_a_batch_for_each_pass(program, stateful_model):
    tokens = np.random.default_rng(1).integers(0, 200, 1010).tolist()
    drafts = proposals(program, stateful_model, stateful_model, tokens, 1000, no_rounding=True)
    waits = [draft["tokens"] for draft in drafts].count([])
    assert 2 <= waits <= 4
    logits = program.evaluate(stateful_model, tokens, "-c", 1024, "--no-rounding").logits
    firsts = [draft["tokens"][0] for draft in drafts[waits:]]
    assert firsts == logits[1000 + waits :].argmax(axis=1).tolist()


def test_it_reads_in_small_batches_if_its_third_is_tight(program, small_model):
    def plan(*options):
        options = ("-m", small_model, "--device", "cpu", "--draft", "on", "--json", *options)
        return json.loads(program("plan", "-c", 512, *options).stdout)["plan"]

    least = plan("-b", 32, "--vram-slots", 8)["vram_bytes"]
    budget = f"{3 * least // 1024 + 1}K"
    assert plan("-md", small_model, "-b", 256, "--vram", budget)["drafter"] == "model"
