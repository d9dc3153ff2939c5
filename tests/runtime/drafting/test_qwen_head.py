"""Qwen's MTP head in use. tests/converter/test_qwen_mtp.py compares its logits with llama.cpp's."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file, save_file
from support.drafters import assert_drafter_changes_nothing, proposals
from support.gguf_files import Tensor, read_gguf, write_gguf
from support.measure import assert_same_bits, relative_error
from support.pairs import make_pair
from support.processes import only_error
from support.program import DEVICE, EXECUTABLE, Program
from support.qwen_mtp import QWEN, write_checkpoint, write_head, write_plain_model
from support.serving import serving
from support.shim import use_shim

TOKENS = np.random.default_rng(7).integers(0, 200, 60).tolist()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The experts of the head that is alone are larger than the model's."""
    folder = tmp_path_factory.mktemp("mtp")
    trunk = write_plain_model(make_pair(folder, QWEN, Type.Q8_0).path, folder / "trunk.gguf")
    return {
        None: None,
        "trunk": trunk,
        "whole": write_head(trunk, folder / "whole.gguf", alone=False),
        "head": write_head(trunk, folder / "head.gguf", alone=True, kind=Type.F16),
        "checkpoint": write_checkpoint(folder / "checkpoint"),
    }


@pytest.mark.sanitize
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("model", "head"), [("whole", None), ("trunk", "head")])
def test_it_changes_nothing(program, files, model, head, seed):
    draft = assert_drafter_changes_nothing(program, files[model], files[head], seed).stats["draft"]
    assert 0 < draft["kept"] < draft["proposed"]


def test_it_changes_nothing_in_a_checkpoint(program, files):
    assert_drafter_changes_nothing(program, files["checkpoint"], None, seed=1, generate=12)


def test_it_changes_nothing_on_the_gpu_kernels(files, tmp_path, monkeypatch):
    use_shim(monkeypatch)
    assert_drafter_changes_nothing(Program(tmp_path), files["whole"], None, seed=1, generate=8)


@pytest.mark.parametrize("batch", [16, 256])
def test_it_is_used_unasked_and_leaves_a_long_prompt_as_it_was(program, files, batch):
    options = (TOKENS * 3, "-b", batch)
    ours = program.evaluate(files["whole"], *options, generate=20)
    plain = program.evaluate(files["trunk"], *options, "--draft", "off", generate=20)
    assert ours.stats["plan"]["drafter"] == "head"
    assert_same_bits(ours.logits, plain.logits)


@pytest.mark.parametrize("budget", [(), ("--vram-slots", 12)])
def test_a_trace_is_replayed_as_it_was_recorded(program, files, tmp_path, budget):
    trace = tmp_path / "run.trace"
    run = program.evaluate(files["whole"], TOKENS[:5], *budget, "--trace-out", trace, generate=9)
    replay = json.loads(program("simulate", trace, "--json").stdout)
    assert replay["settings"]["start"] == "recorded"
    assert replay["decode"]["uses"] == run.stats["decode"]["uses"]


# ---- Its state ----


def logits_of(drafts):
    return np.array([draft["logits"] for draft in drafts], np.float32)


@pytest.mark.sanitize
@pytest.mark.parametrize("length", [22, 27, 41])
@pytest.mark.parametrize("stagger", ["off", "on"])
def test_kept_and_rejected_drafts_leave_it_as_single_steps_do(program, files, stagger, length):
    program.environment |= {"DS4P_STAGGER": stagger, "DS4P_JITTER": "1"}
    text = program.evaluate(files["whole"], TOKENS[:3], generate=length).tokens
    text.insert(12, 5)
    (drafted,) = proposals(program, files["whole"], None, text, 3, shown_from=len(text) - 1)
    single = proposals(program, files["whole"], None, text, 3)[-1]
    assert drafted["kept"] > 0
    assert_same_bits(logits_of([drafted]), logits_of([single]))


def test_staggered_passes_change_nothing(program, files):
    program.environment |= {"DS4P_STAGGER": "on", "DS4P_JITTER": "1"}
    run = assert_drafter_changes_nothing(program, files["whole"], None, seed=2)
    assert run.stats["draft"]["staggered"] > 0


@pytest.mark.parametrize(
    ("earlier", "reused"),
    [
        ([{"tokens": TOKENS[:37]}], 37),
        ([{"tokens": TOKENS[:37] + TOKENS[:13], "settled": 37}], 37),
        ([{"tokens": TOKENS[:37]}, {"tokens": TOKENS[5:]}], 37),
    ],
    ids=["continued", "rewound", "restored"],
)
def test_a_reused_prefix_drafts_as_a_fresh_one(program, files, earlier, reused):
    arguments = (program, files["checkpoint"], None, TOKENS, 38)
    told, *resumed = proposals(*arguments, no_rounding=True, earlier=earlier)
    fresh = proposals(*arguments, no_rounding=True)
    assert told == {"reused": reused}
    assert relative_error(logits_of(resumed)[:, :2], logits_of(fresh)[:, :2]) < 1e-4


def test_the_server_drafts_as_well_from_its_cache(files, tmp_path):
    def ask(server, prompt, tokens):
        before = server.stats()["draft"]
        request = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        answer = server.ask("/v1/completions", request)
        counts = {key: server.stats()["draft"][key] - before[key] for key in ("proposed", "kept")}
        cached = answer["usage"]["prompt_tokens_details"]["cached_tokens"]
        return cached, answer["choices"][0]["text"], counts

    options = (files["whole"], "--draft", "on", "--no-rounding")
    with serving(tmp_path, *options) as server:
        fresh = ask(server, TOKENS[:41], 40)
    with serving(tmp_path, *options) as server:
        ask(server, TOKENS[:40], 1)
        ask(server, TOKENS[7:], 9)
        resumed = ask(server, TOKENS[:41], 40)
    assert fresh[0] == 0 and resumed[0] >= 39
    assert resumed[1:] == fresh[1:] and fresh[2]["kept"] > 0


# ---- Doing without it ----


@pytest.mark.parametrize("flaw", ["missing", "shape", "type"])
def test_a_model_runs_without_a_head_that_is_flawed(program, files, tmp_path, flaw):
    metadata, tensors = read_gguf(files["whole"])
    name = "blk.3.ffn_up_shexp.weight"
    rows = tensors.pop(name).values()
    if flaw == "shape":
        tensors[name] = Tensor.of(rows[1:])
    elif flaw == "type":
        tensors[name] = Tensor.of(rows, Type.Q8_0)
        tensors[name.replace(".weight", ".scale")] = Tensor.of(np.ones(1))
    path = write_gguf(tmp_path / "flawed.gguf", metadata, tensors)
    ours, plain = (program.evaluate(p, TOKENS[:5], generate=5) for p in (path, files["trunk"]))
    assert_same_bits(ours.logits, plain.logits)
    assert ours.stats["plan"]["drafter"] == "lookup"
    told = program.run(path, "--tokens", 1, "-n", 1).stderr
    assert "draft head is left out" in told and name in told


@pytest.mark.sanitize
@pytest.mark.parametrize("flaw", ["absent", "cut", "incomplete", "foreign", "type"])
def test_a_checkpoint_runs_without_a_head_that_is_flawed(program, files, tmp_path, flaw):
    folder = shutil.copytree(files["checkpoint"], tmp_path / "flawed")
    shard = folder / "model-00002-of-00002.safetensors"
    tensors = {name: values.clone() for name, values in load_file(shard).items()}
    if flaw == "absent":
        shard.unlink()
    elif flaw == "cut":
        shard.write_bytes(shard.read_bytes()[:-100])
    elif flaw == "incomplete":
        save_file({k: v for k, v in tensors.items() if k != "mtp.fc.weight"}, shard)
    else:
        kind = torch.int32 if flaw == "type" else torch.float32
        save_file(tensors | {"mtp.layers.0.more": torch.ones(2, dtype=kind)}, shard)
    ours, whole = (program.evaluate(p, [1, 2], generate=3) for p in (folder, files["checkpoint"]))
    assert_same_bits(ours.logits, whole.logits)
    assert [run.stats["plan"]["drafter"] for run in (ours, whole)] == ["lookup", "head"]


def least_vram(program, model, *options):
    """In KiB."""
    low, high = 0, 1 << 16
    while high - low > 16:
        middle = (low + high) // 2
        command = [EXECUTABLE, "plan", "-m", model, "--device", DEVICE, "--vram", f"{middle}K"]
        done = subprocess.run(
            [*command, *options], env=program.environment, capture_output=True, check=False
        )
        low, high = (low, middle) if done.returncode == 0 else (middle, high)
    return high


def test_the_head_gives_way_when_memory_is_short(program, files):
    budget = ("-c", "64", "--vram", f"{least_vram(program, files['trunk'], '-c', '64')}K")
    ours, plain = (
        program.evaluate(files[name], TOKENS[:5], *budget, generate=5)
        for name in ("whole", "trunk")
    )
    assert_same_bits(ours.logits, plain.logits)
    assert ours.stats["plan"]["drafter"] != "head"
    assert (
        "memory is too short" in program.run(files["whole"], "--tokens", 1, "-n", 1, *budget).stderr
    )
    program.run(files["whole"], "--tokens", 1, *budget, "--draft", "on", status=1)


def test_a_context_of_a_few_tokens_does_without_it(program, files):
    run = program.evaluate(files["whole"], [1, 2], "-c", 5, generate=3)
    assert run.stats["plan"]["drafter"] == "lookup"


def test_a_head_that_is_left_out_is_not_credited(program, files):
    run = program.evaluate(files["whole"], [1, 2] * 9, "-b", 4, generate=1)
    run.stats["draft"] |= {"proposed": 2, "kept": 1}
    saved = program.folder / "stats.json"
    saved.write_text(json.dumps(run.stats))
    assert "with MTP" not in " ".join(program("stats", saved).stdout.split())
    for batch, is_left_out in ((4, True), (8, False)):
        plan = program("plan", "-m", files["whole"], "--device", DEVICE, "-b", batch).stdout
        assert ("which the plan leaves out" in plan) == is_left_out


def test_no_gain_is_claimed_if_no_single_pass_was_timed(program, files):
    program.evaluate(files["whole"], [1, 2], "--draft", "on", generate=9)
    shown = " ".join(program("stats", program.folder / "stats.json").stdout.split())
    assert "with MTP" in shown
    assert "times the speed" not in shown


def test_the_cache_is_charged_nothing_for_it(program, files, tmp_path):
    """What the cache has room for decides what a prompt reuses, and so its bits."""

    def cached(*options):
        options = ("-c", 1024, "--chat-template", "chatml", "--cache-ram", "8M", *options)
        with serving(tmp_path / str(len(options)), files["whole"], *options) as server:
            for prompt in TOKENS * 10, TOKENS[::-1], TOKENS:
                server.ask("/completion", {"prompt": prompt, "n_predict": 4, "temperature": 0})
            return server.stats()

    plain, drafted = cached("--draft", "off"), cached()
    assert drafted["prompt_cache"] == plain["prompt_cache"] and plain["prompt_cache"]["bytes"] > 0
    beside = [stats["plan"]["draft_model_cache_bytes"] for stats in (plain, drafted)]
    assert 0 == beside[0] < beside[1] <= 8 << 20


# ---- Files that do not belong together ----


def test_a_head_is_no_model(program, files):
    message = only_error(program.run(files["head"], "--tokens", 1, status=1))
    assert "is a draft head" in message and "-md" in message


@pytest.mark.parametrize("change", ["layers", "vocabulary", "architecture"])
def test_the_head_of_another_model_is_refused_by_name(
    program, files, small_model, tmp_path, change
):
    metadata, tensors = read_gguf(files["head"])
    if change == "layers":
        tensors = {name.replace("blk.3.", "blk.5."): tensor for name, tensor in tensors.items()}
    elif change == "vocabulary":
        tensors["token_embd.weight"] = Tensor.of(tensors["token_embd.weight"].values()[1:])
    other = write_gguf(tmp_path / "other.gguf", metadata, tensors)
    model = small_model if change == "architecture" else files["trunk"]
    message = only_error(program.run(model, "--tokens", 1, "-md", other, status=1))
    assert str(other) in message and "made for this model" in message
