"""A sequence's logits have the same bits alone and in any company, wherever its state has been."""

import random

import pytest
from gguf import GGMLQuantizationType as Type
from support import deepseek4_heads as heads
from support import deepseek41_model as v41
from support import glm5_model as glm5
from support.checkpoints import ALL_SETTINGS, QWEN38
from support.deepseek4_model import TWO_BIT, Shape, write_v4_model
from support.pairs import make_pair
from support.program import DEVICE, Program
from support.qwen38 import with_head
from support.qwen_mtp import QWEN, write_head, write_plain_model
from support.sequences import OFF, ON, decode, do, drive, read, text_of
from support.shim import use_shim

PAGED = {"vram_slots": 8, "ram_slots": 12}
INVALID, CONTEXT_FULL = 1, 9
PAUSES_ABOVE = 128  # tokens left


def conversations(rng, prompt_lengths, replies):
    """Each has a prompt, and a reply that repeats itself, so that lookup drafts."""
    return [(text_of(rng, n), (text_of(rng, 5) * replies)[:replies]) for n in prompt_lengths]


def states_alone(program, model, talks, drafter=None, **options):
    """By conversation and position."""
    steps, owners = [], []
    for index, (prompt, reply) in enumerate(talks):
        steps += [read(prompt, fresh=True), *(decode({0: token}) for token in reply)]
        owners += [index] * (1 + len(reply))
    run = drive(program, model, steps, drafter, **options)
    return {(owner, run.state(i)[0]): run.state(i)[1] for i, owner in enumerate(owners)}


def pieces_of(length, batch):
    """How often a fresh prompt that always pauses has to be read on."""
    pauses = 0
    while length > batch:
        length -= -(-length // -(-length // batch))
        if length <= PAUSES_ABOVE:
            break
        pauses += 1
    return pauses


def interleave(rng, talks, batch, extras=()):
    """Prompts arrive at random, in pieces, while random companies decode."""
    readings = {
        i: [read(prompt, i, fresh=True, pauses=True)]
        + [do("read_on", i)] * pieces_of(len(prompt), batch)
        for i, (prompt, _) in enumerate(talks)
    }
    replies, steps = {i: list(reply) for i, (_, reply) in enumerate(talks)}, []
    while any(replies.values()):
        ready = [i for i in replies if replies[i] and not readings[i]]
        unread = [i for i in readings if readings[i]]
        if unread and (not ready or rng.random() < 0.4):
            steps.append(readings[rng.choice(unread)].pop(0))
        else:
            company = rng.sample(ready, rng.choice([1, len(ready), rng.randint(1, len(ready))]))
            for _ in range(min(rng.choice([1, 3]), *(len(replies[i]) for i in company))):
                steps.append(decode({i: replies[i].pop(0) for i in company}))
        if extras and rng.random() < 0.15:
            steps.append(rng.choice(extras))
    return steps


def assert_company_changes_nothing(
    program, model, seed, lengths, replies=24, extras=(), drafter=None, **options
):
    rng = random.Random(seed)
    talks = conversations(rng, lengths, replies)
    expected = states_alone(program, model, talks, context=options.get("context", 2048))
    options = {"batch": 48, **PAGED, **options}
    run = drive(
        program, model, interleave(rng, talks, options["batch"], extras), drafter, **options
    )
    # Every line has every sequence, so logits must outlast the others' passes too.
    seen = {
        ((index, position), logits)
        for line in run.lines
        for index, (position, logits) in enumerate(line["sequences"])
        if logits is not None
    }
    assert seen == set(expected.items())
    decoded, shape = run.report["decode"], run.report["model"]
    assert decoded["tokens"] == len(lengths) * replies
    assert decoded["uses"] == decoded["tokens"] * shape["layers"] * shape["top_k"]
    return run


@pytest.mark.sanitize
@pytest.mark.parametrize("seed", [1, 2])
def test_company_changes_no_bit(program, stateful_model, seed):
    run = assert_company_changes_nothing(
        program, stateful_model, seed, [230, 3, 60, 126], draft=ON, context=8192
    )
    assert run.report["sequences"]["shared_passes"] > 0 < run.report["draft"]["proposed"]
    assert run.report["sequences"]["parked"] == 0
    assert any(
        position and logits is None for line in run.lines for position, logits in line["sequences"]
    )


@pytest.mark.parametrize("family", ALL_SETTINGS)
def test_that_holds_for_every_architecture(program, tmp_path, family):
    model = make_pair(tmp_path, family, Type.Q8_0).path
    run = assert_company_changes_nothing(program, model, 3, [1, 20, 9], replies=12)
    assert run.report["sequences"]["shared_passes"] > 0


@pytest.mark.sanitize
@pytest.mark.parametrize("context", [210, 330, 600])
def test_a_full_pool_fails_nothing(program, stateful_model, context):
    lengths = [180, 100, 5, 150, 40]
    run = assert_company_changes_nothing(
        program, stateful_model, context, lengths, context=context, draft=ON, batch=16
    )
    assert run.report["sequences"]["parked"] > 0 or context == 600


def test_more_sequences_than_a_pass_holds(program, stateful_model):
    run = assert_company_changes_nothing(program, stateful_model, 4, [2] * 11, 30, context=30_000)
    assert run.report["sequences"]["shared_tokens"] > 3 * run.report["sequences"]["shared_passes"]


@pytest.mark.parametrize("draft", [ON, OFF], ids=["drafting", "plain"])
def test_a_company_may_be_staggered(tmp_path, stateful_model, monkeypatch, draft):
    monkeypatch.setenv("DS4P_STAGGER", "on")
    options = {"draft": draft, "vram_slots": 32, "ram_slots": 32, "context": 8192}
    run = assert_company_changes_nothing(
        Program(tmp_path), stateful_model, 5, [30, 3, 9, 14], extras=[do("sleep")], **options
    )
    assert run.report["sequences"]["staggered_passes"] > 0


@pytest.mark.slow
def test_the_gpu_kernels_keep_company_too(tmp_path, stateful_model, monkeypatch):
    use_shim(monkeypatch)
    run = assert_company_changes_nothing(
        Program(tmp_path), stateful_model, 6, [15, 2, 6], 5, [do("sleep")], context=8192
    )
    assert run.report["sequences"]["shared_passes"] > 0


def test_sequences_take_no_more_vram(program, stateful_model):
    steps = [read([i] * 20, i) for i in range(6)] + [decode(dict.fromkeys(range(6), 1))]
    run = drive(program, stateful_model, [do("fill"), *steps], **PAGED)
    assert len({line["allocated"] for line in run.lines}) == 1


@pytest.fixture(scope="module", params=["qwen", "qwen38", "dspark", "mtp", "v41", "glm5"])
def model_and_head(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("head")
    if request.param == "qwen":
        trunk = write_plain_model(make_pair(folder, QWEN, Type.Q8_0).path, folder / "trunk.gguf")
        return trunk, write_head(trunk, folder / "head.gguf", alone=True)
    if request.param == "qwen38":
        return with_head(
            make_pair(folder, QWEN38, Type.Q8_0).path, folder / "whole.gguf", alone=False
        ), None
    if request.param == "glm5":
        return glm5.write_glm5_model(folder / "glm.gguf", glm5.Shape(), TWO_BIT, True), None
    if request.param == "v41":
        head = v41.v41_dspark(v41.Shape(), TWO_BIT).write(folder / "head.gguf")
        return v41.write_v41_model(folder / "v41.gguf", v41.Shape(), TWO_BIT), head
    shape = Shape(window=12)
    head = getattr(heads, request.param)(shape, TWO_BIT)
    return write_v4_model(folder / "v4.gguf", shape, TWO_BIT), head.write(folder / "head.gguf")


def test_a_draft_head_follows_each_sequence(program, model_and_head):
    model, head = model_and_head
    talks = conversations(random.Random(1), [20, 3, 11], 9)
    prompts = [read(prompt, i, fresh=True) for i, (prompt, _) in enumerate(talks)]
    passes = [decode({i: reply[at] for i, (_, reply) in enumerate(talks)}) for at in range(9)]
    proposals = [do("propose", i, tokens=[7]) for i in range(3)]
    options = {"draft": ON, "context": 8192}
    together = drive(program, model, [*prompts, *passes, *proposals], head, **options)
    assert together.report["sequences"]["shared_passes"] == 9
    for line, (prompt, reply) in zip(together.lines[-3:], talks, strict=True):
        steps = [read(prompt, fresh=True), *(decode({0: token}) for token in reply), proposals[0]]
        assert (
            line["drafts"]
            == drive(program, model, steps, head, **options).lines[-1]["drafts"]
            != []
        )


def test_a_draft_head_changes_nothing_in_company_or_asleep(program, model_and_head):
    model, head = model_and_head
    options = {"draft": ON, "vram_slots": 16, "ram_slots": 24, "context": 400}
    assert_company_changes_nothing(
        program, model, 7, [70, 30, 5], 16, [do("sleep")], head, **options
    )


@pytest.mark.sanitize
@pytest.mark.parametrize("between", ["fill", "sleep"])
def test_a_prompt_reuses_what_another_sequence_has(program, stateful_model, between):
    rng = random.Random(1)
    first = text_of(rng, 600)
    second, third = first + text_of(rng, 30), first[:599] + text_of(rng, 9)
    alone = drive(program, stateful_model, [read(first), read(second), read(third)])
    steps = [read(first), do(between), read(second, 1), read(third, 2), decode({0: 5})]
    shared = drive(program, stateful_model, steps, context=1000 if between == "sleep" else 4096)
    assert [line["reused"] for line in shared.lines[2:4]] == [600, 599]
    assert [shared.state(3, i) for i in range(3)] == [alone.state(i) for i in range(3)]
    assert shared.state(4) == drive(program, stateful_model, [read(first), decode({0: 5})]).state(1)


@pytest.mark.sanitize
def test_what_is_put_away_is_reused_and_what_is_closed_is_not(program, stateful_model):
    first, second = (text_of(random.Random(seed), 40) for seed in (1, 2))
    steps = [read(first, 1), read(second, 2), do("put_away", 1), do("close", 2), do("close", 0)]
    run = drive(program, stateful_model, [*steps, read(first, 3), read(second, 2)])
    assert [line["reused"] for line in run.lines[-2:]] == [39, 0]
    assert run.state(2, 1) == (0, None)
    assert (run.state(-1, 3), run.state(-1, 2)) == (run.state(0, 1), run.state(1, 2))


@pytest.mark.parametrize(
    ("step", "status"),
    [
        ({"do": "decode", "on": [0, 1, 0], "tokens": [1, 2, 3]}, INVALID),
        (decode({0: 1, 1: 10**6}), INVALID),
        (decode({}), INVALID),
        (do("read_on"), INVALID),
        (decode({0: 1, 2: 1}), CONTEXT_FULL),
    ],
)
def test_a_refusal_leaves_all_as_they_were(program, small_model, step, status):
    steps = [read([1, 2, 3]), read([4, 5], 1), read([6] * 64, 2), step]
    run = drive(program, small_model, steps, context=64, status=status)
    assert run.lines[-1]["sequences"] == run.lines[-2]["sequences"]


# ---- Sleeping ----


@pytest.mark.sanitize
@pytest.mark.parametrize("cards", [1, 2])
def test_sleeping_frees_all_and_changes_no_bit(program, stateful_model, cards):
    device = ",".join([DEVICE] * cards)
    options = {"device": device, "draft": ON, "context": 8192}
    run = assert_company_changes_nothing(
        program, stateful_model, 8, [200, 7, 30], extras=[do("sleep")], **options
    )
    allocated = {line["allocated"] for line in run.lines}
    assert len(allocated) == 2 and 0 in allocated and run.report["sleep"]["count"] > 1


def test_a_smaller_model_that_drafts_sleeps_too(program, stateful_model):
    options = {"drafter": stateful_model, "draft": ON}
    run = assert_company_changes_nothing(
        program, stateful_model, 9, [20, 7], extras=[do("sleep")], **options
    )
    assert min(line["allocated"] for line in run.lines) == 0 < run.report["draft"]["proposed"]


def test_waking_reads_no_expert_from_disk(program, small_model):
    awake = drive(program, small_model, [do("fill")], vram_slots=8).report
    woken = drive(program, small_model, [do("fill"), do("sleep"), do("fill")], vram_slots=8).report
    assert woken["bytes_read"] == awake["bytes_read"] > 0
    assert woken["tiers"]["vram"]["used_slots"] == awake["tiers"]["vram"]["used_slots"] == 8
