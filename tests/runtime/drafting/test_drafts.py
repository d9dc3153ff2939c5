"""Drafts change no bit of a kept token, and those that are rejected leave nothing behind."""

import json

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from support import program as runner
from support.measure import assert_same_bits
from support.pairs import make_pair
from support.program import Program, run_built
from support.shim import use_shim

PAGED = ("--vram-slots", 8, "--ram-slots", 12)
REPEATING = [5, 9, 2, 7, 5, 9, 4, 1, 2, 7, 3] * 2
INVALID = 1
CANCELLED = 7


def drive(program, model, *steps, **options):
    script = json.dumps({"vram_slots": 8, "ram_slots": 12, **options, "steps": steps})
    output = run_built(
        "schedule_driver", model, runner.DEVICE, given=script, env=program.environment
    )
    return [json.loads(line) for line in output.splitlines()[1:]]


def planted_drafts(tokens, seed):
    """For each token, one to seven drafts, of which any number are right."""
    rng, lists = np.random.default_rng(seed), []
    for at in range(len(tokens)):
        drafts = (tokens[at + 1 :] + [0] * 7)[: rng.integers(1, 8)]
        right = rng.integers(0, len(drafts) + 1)
        lists.append(drafts[:right] + [(token + 1) % 256 for token in drafts[right:]])
    return lists


def assert_planted_drafts_change_nothing(program, model, length, seed, **options):
    tokens = np.random.default_rng(seed).integers(0, 256, length).tolist()
    plain = [{"tokens": [token], "decode": True} for token in tokens]
    drafted = [
        step | {"drafts": [drafts]}
        for step, drafts in zip(plain, planted_drafts(tokens, seed), strict=True)
    ]
    # A prompt in the middle of a pass must find the rest of it gone.
    prompt = {"tokens": tokens[:9]}
    expected = drive(program, model, *plain, prompt)
    actual = drive(program, model, *drafted, prompt, draft=1, **options)
    rows = [np.array([step["logits"] for step in run], np.float32) for run in (actual, expected)]
    assert_same_bits(*rows)
    assert 0 < actual[-1]["draft"]["kept"] < actual[-1]["draft"]["proposed"]
    for key in ("tokens", "uses"):
        assert actual[-1]["decode"][key] == expected[-1]["decode"][key]
    return actual[-1]


@pytest.mark.sanitize
@pytest.mark.parametrize("seed", [1, 2])
def test_any_drafts_may_be_kept_or_rejected(program, stateful_model, seed):
    assert_planted_drafts_change_nothing(program, stateful_model, 140 if seed == 1 else 40, seed)


def test_the_gpu_kernels_take_drafts_back(stateful_model, tmp_path, monkeypatch):
    use_shim(monkeypatch)
    assert_planted_drafts_change_nothing(Program(tmp_path), stateful_model, 12, seed=3)


@pytest.mark.sanitize
@pytest.mark.parametrize("cpu_experts", [0, 1], ids=["copied", "on_cpu"])
def test_staggered_passes_change_nothing(program, stateful_model, cpu_experts):
    program.environment |= {"DS4P_STAGGER": "on", "DS4P_JITTER": "1"}
    options = {"vram_slots": 40, "ram_slots": 40, "cpu_experts": cpu_experts}
    last = assert_planted_drafts_change_nothing(program, stateful_model, 40, 4, **options)
    assert last["draft"]["staggered"] > last["draft"]["passes"] / 2
    assert last["leases"] == 0


def test_the_gpu_kernels_take_turns(stateful_model, tmp_path, monkeypatch):
    use_shim(monkeypatch)
    monkeypatch.setenv("DS4P_STAGGER", "on")
    options = {"vram_slots": 40, "ram_slots": 40, "cpu_experts": 1}
    last = assert_planted_drafts_change_nothing(Program(tmp_path), stateful_model, 8, 5, **options)
    assert last["draft"]["staggered"] > 0


@pytest.mark.sanitize
def test_a_fault_anywhere_in_a_staggered_pass_leaves_no_lease(program, small_model):
    program.environment["DS4P_STAGGER"] = "on"
    step = {"tokens": [1, 2, 9], "drafts": [[2, 3, 4], [], []], "decode": True, "reset": True}
    # A card takes chains of operations whole, and the driver can fail only the single ones.
    reach = 70 if runner.DEVICE == "cpu" else 20
    steps = [step | {"fail_at": at} for at in range(1, reach, 3)]
    *failed, after = drive(program, small_model, *steps, step, draft=1, vram_slots=24, ram_slots=24)
    assert {(run["status"] != 0, run["leases"]) for run in failed} == {(True, 0)}
    assert after["draft"]["staggered"] > 0
    assert after["logits"] == drive(program, small_model, step)[0]["logits"]


def test_a_drafter_can_be_stopped_while_it_reads_the_prompt(program, stateful_model):
    def run(**cancel):
        steps = [{"tokens": REPEATING * 3}, {"tokens": [1], **cancel}]
        steps += [{"tokens": REPEATING, "reset": True}, {"tokens": [1, 2, 3], "decode": True}]
        return drive(
            program, stateful_model, *steps, draft=1, drafter=str(stateful_model), batch=16
        )

    whole, stopped = run(), run(cancel_at=6)
    assert [step["status"] for step in stopped] == [0, CANCELLED, 0, 0]
    assert stopped[-1]["logits"] == whole[-1]["logits"]


def test_a_draft_that_is_no_token_is_refused(program, stateful_model):
    step = {"tokens": [1], "decode": True}
    refused, after = drive(program, stateful_model, step | {"drafts": [[2, 10**6]]}, step, draft=1)
    assert (refused["status"], after["status"], after["decode"]["tokens"]) == (INVALID, 0, 1)


@pytest.mark.parametrize(
    "sampling",
    [(), ("--temp", 0.7, "--top-k", 2, "--seed", 1, "--repeat-penalty", 1.05)],
    ids=["greedy", "sampled"],
)
def test_lookup_changes_no_word_nor_the_trace(program, stateful_model, tmp_path, sampling):
    def run(draft):
        trace = tmp_path / f"{draft}.trace"
        options = (*PAGED, *sampling, "--draft", draft, "--trace-out", trace, "-c", 220)
        done = program.evaluate(stateful_model, REPEATING, *options, generate=198)
        return done, [line for line in trace.read_text().splitlines() if line[:1].isdigit()]

    (plain, routing), (drafted, drafted_routing) = run("off"), run("on")
    assert_same_bits(drafted.logits, plain.logits)
    assert (drafted.text, drafted_routing) == (plain.text, routing)
    assert run("auto")[0].stats["draft"]["proposed"] == 0
    assert plain.stats["draft"]["proposed"] == 0 < drafted.stats["draft"]["proposed"]
    assert drafted.stats["map"]["heat"] == plain.stats["map"]["heat"]


def test_the_summary_shows_drafts_and_bench_leaves_them_out(program, small_model):
    saved = program.folder / "stats.json"
    kept = program.evaluate(small_model, REPEATING, "--draft", "on", generate=200).stats["draft"]
    assert f"{kept['kept']:,} kept of {kept['proposed']:,}" in program("stats", saved).stdout

    def settings(*options):
        test = ("-m", small_model, "--device", runner.DEVICE, "-p", 0, "-n", 2, "-r", 1, "--json")
        lines = program("bench", *test, *options).stdout.splitlines()
        return [json.loads(line)["settings"]["draft"] for line in lines]

    assert settings() == ["off"]
    assert settings("--draft", "off,on") == ["off", "on"]


def test_llama_cpps_count_of_drafts_is_still_passed_over(program, small_model):
    done = program.run(small_model, "--tokens", 1, "-n", 1, "--draft", 16)
    assert "ignoring llama.cpp's --draft" in done.stderr


def test_drafting_gives_way_to_a_model_that_just_fits(program, tmp_path):
    model = make_pair(tmp_path, "qwen3_5_moe_text", Type.Q8_0).path
    top_k = program.evaluate(model, [1]).stats["model"]["top_k"]
    sizes = ("-c", 64, "-b", 8)
    least = program.evaluate(model, [1], *sizes, "--vram-slots", top_k, "--draft", "off").stats
    options = ("--tokens", 1, "-n", 2, *sizes, "--vram", least["plan"]["vram_bytes"])
    assert "no tokens are drafted: memory is too short" in program.run(model, *options).stderr
    assert "needs at least" in program.run(model, *options, "--draft", "on", status=1).stderr


def test_staggering_gives_way_to_a_plan_that_just_fits(program, small_model):
    def plan(*options, **env):
        card = ("--gpu-memory", "24G", "--draft", "off", "-c", 64, "-b", 8, "--json")
        return json.loads(program("plan", "-m", small_model, *card, *options, env=env).stdout)

    fewest = ("--vram-slots", 2 * plan()["model"]["top_k"])  # it has experts of two sizes
    without = plan(*fewest, DS4P_STAGGER="off")["plan"]
    assert plan(*fewest)["plan"]["scratch_bytes"] > without["scratch_bytes"]
    tight = plan(*fewest, "--vram", without["vram_bytes"])["plan"]
    assert tight["scratch_bytes"] == without["scratch_bytes"]


def test_plan_estimates_drafts_and_knows_that_a_slow_disk_spoils_them(program, small_model):
    def estimate(*options):
        machine = ("--gpu-memory", "8G", "--system-memory", "16G", "--disk-bandwidth", 0.01)
        done = program("plan", "-m", small_model, *machine, "--json", *options)
        return json.loads(done.stdout)["estimate"]

    def gain(*options):
        made = estimate(*options)
        return made["draft"]["tokens_per_s"] / made["decode"]["tokens_per_s"]

    assert 1.5 < gain() < 2.5
    assert gain("--vram-slots", 8, "--ram-slots", 8) == pytest.approx(1)
    assert "draft" not in estimate("--draft", "off")
