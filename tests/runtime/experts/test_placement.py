"""Placement never changes the answer: the logits keep their bits however a model is paged."""

import pytest
from gguf import GGMLQuantizationType as Type
from support import deepseek4_model
from support.gguf_files import read_gguf, share_bytes, write_gguf
from support.llama_cpp import llama
from support.measure import assert_same_bits
from support.program import Program
from support.small_model import Shape, small_metadata, small_tensors, write_small_model

# Four sizes of expert.
SHAPE = Shape(
    layers=5,
    experts=12,
    top_k=3,
    expert_types=(
        (Type.Q4_K, Type.Q6_K),
        (Type.IQ2_XXS, Type.Q2_K),
        (Type.Q8_0, Type.MXFP4),
        (Type.Q3_K, Type.Q5_K),
    ),
)
EVERY = SHAPE.layers * SHAPE.experts
LEAST = SHAPE.top_k * len(SHAPE.expert_types)  # slots of one size do not hold another
# Up to eight tokens are a pass of decoding, and more a sweep.
PROMPTS = {"short": list(b"Pager"), "long": list(b"Thirty-seven bytes make a long prompt")}
GENERATE = 12


def slots(vram, ram):
    return ("--vram-slots", vram, "--ram-slots", ram)


RESIDENT = (*slots(EVERY, EVERY), "--wait-fill")
FEWEST = slots(LEAST, LEAST)
THREE_TIERS = slots(24, 20)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("placement") / "model.gguf", SHAPE)


@pytest.fixture(scope="module", params=PROMPTS)
def resident(request, model):
    run = Program(model.parent).evaluate(
        model, PROMPTS[request.param], *RESIDENT, generate=GENERATE
    )
    decode = run.stats["decode"]
    assert decode["vram_hits"] == decode["uses"] > 0
    return run


@pytest.fixture
def same_bits(program, model, resident):
    """Repeats the resident run under other settings, and returns its decode counters."""

    def check(*options, path=model, env=None):
        run = program.evaluate(path, resident.prompt, *options, generate=GENERATE, env=env)
        assert_same_bits(run.logits, resident.logits)
        decode = run.stats["decode"]
        assert decode["uses"] == decode["tokens"] * SHAPE.layers * SHAPE.top_k
        assert decode["uses"] == decode["vram_hits"] + decode["ram_hits"] + decode["disk_reads"]
        return decode

    return check


@pytest.mark.sanitize
def test_the_fewest_slots(same_bits):
    decode = same_bits(*FEWEST)
    assert decode["disk_reads"] > 0


@pytest.mark.parametrize("budget", [slots(LEAST - 1, LEAST), slots(LEAST, LEAST - 1)])
def test_one_slot_fewer_is_refused(program, model, budget):
    assert f"at least {LEAST}" in program.run(model, "--tokens", 1, *budget, status=1).stderr


@pytest.mark.sanitize
@pytest.mark.parametrize("prompt", PROMPTS.values(), ids=PROMPTS)
def test_experts_of_one_size_need_only_top_k_slots(program, tmp_path, prompt):
    shape = Shape(expert_types=((Type.Q5_0, Type.Q4_0),))
    path, fewest = write_small_model(tmp_path / "m.gguf", shape), slots(shape.top_k, shape.top_k)
    expected = program.evaluate(path, prompt, "--wait-fill", generate=GENERATE)
    actual = program.evaluate(path, prompt, *fewest, generate=GENERATE, env={"DS4P_JITTER": "4"})
    assert_same_bits(actual.logits, expected.logits)
    assert expected.stats["decode"]["disk_reads"] == actual.stats["decode"]["vram_hits"] == 0


@pytest.mark.sanitize
def test_all_three_tiers(same_bits):
    decode = same_bits(*THREE_TIERS, "--wait-fill")
    assert min(decode["vram_hits"], decode["ram_hits"], decode["disk_reads"]) > 0


def test_every_expert_in_ram(same_bits):
    decode = same_bits(*slots(LEAST, EVERY), "--wait-fill")
    assert decode["disk_reads"] == 0 and decode["ram_hits"] > 0


@pytest.mark.parametrize(("vram", "ram"), [(13, 17), (EVERY - 1, LEAST), (30, 30), (EVERY, LEAST)])
def test_awkward_budgets(same_bits, vram, ram):
    same_bits(*slots(vram, ram))


def test_the_default_plan(same_bits):
    same_bits()


@pytest.mark.parametrize("batch", [1, 3, 8, 9, 32])
def test_any_chunk_size(same_bits, batch):
    same_bits(*THREE_TIERS, "-b", batch)


@pytest.mark.parametrize("options", [FEWEST, (*THREE_TIERS, "-b", 50)], ids=["fewest", "chunks"])
def test_a_prompt_whose_experts_take_the_matrix_arithmetic(program, model, options):
    expected = program.evaluate(model, range(130), *RESIDENT)
    assert_same_bits(program.evaluate(model, range(130), *options).logits, expected.logits)


@pytest.mark.parametrize("io", ["auto", "threads"])
def test_any_way_of_reading(same_bits, io):
    same_bits(*THREE_TIERS, "--io", io)


@pytest.mark.sanitize
@pytest.mark.parametrize("prefetch", ["auto", "exact", "off"])
@pytest.mark.parametrize("policy", ["auto", "lru"])
@pytest.mark.parametrize("mode", ["on", "off", "auto"])
def test_whoever_computes_a_miss(same_bits, mode, policy, prefetch):
    options = ("--cpu-experts", mode, "--policy", policy, "--prefetch", prefetch)
    decode = same_bits(*THREE_TIERS, *options, "--wait-fill", env={"DS4P_JITTER": "5"})
    if mode != "auto":
        assert (decode["cpu_experts"] > 0) == (mode == "on")


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_any_thread_count(same_bits, threads):
    same_bits(*THREE_TIERS, "-t", threads)


@pytest.mark.parametrize("isa", ["scalar", "avx2"])
def test_any_instruction_set(same_bits, isa):
    same_bits(*THREE_TIERS, "--cpu-experts", "on", env={"DS4P_CPU_ISA": isa})


@pytest.mark.sanitize
@pytest.mark.parametrize("io", ["auto", "threads"])
@pytest.mark.parametrize(("seed", "budget"), [(1, FEWEST), (2, slots(15, 13)), (3, THREE_TIERS)])
def test_reads_and_copies_delayed_at_random(same_bits, seed, budget, io):
    same_bits(*budget, "--io", io, "-b", 16, env={"DS4P_JITTER": str(seed)})


@pytest.mark.sanitize
def test_shards_that_part_a_layers_experts(same_bits, model, tmp_path):
    first = write_gguf(tmp_path / "split.gguf", *read_gguf(model), tensors_per_shard=7)
    same_bits(*THREE_TIERS, path=first)


@pytest.mark.parametrize(
    "options", [(), ("--no-tensor-first-split",)], ids=["plain", "empty-first"]
)
def test_shards_from_llama_cpp_opened_by_the_last(same_bits, model, tmp_path, options):
    llama("gguf-split", "--split-max-tensors", 25, *options, model, tmp_path / "split")
    shards = sorted(tmp_path.glob("split-*.gguf"))
    assert len(shards) >= 3
    same_bits(*THREE_TIERS, path=shards[-1])


def test_experts_that_the_token_fixes_are_fetched_ahead(program, tmp_path):
    model = deepseek4_model.write_v4_model(
        tmp_path / "hashed.gguf", deepseek4_model.Shape(), deepseek4_model.TWO_BIT
    )
    options = (*slots(12, 32), "--wait-fill", "--cpu-experts", "off", "--hot-list", "off")
    on, off = (
        program.evaluate(model, [7], *options, "--prefetch", mode, generate=GENERATE)
        for mode in ("exact", "off")
    )
    assert_same_bits(on.logits, off.logits)
    assert off.stats["prefetches"]["issued"] == 0
    assert on.stats["prefetches"]["useful"] + on.stats["prefetches"]["late"] > 0


def test_tensors_that_share_bytes_act_as_copies_would(program, tmp_path):
    owners = {f"blk.4.ffn_{p}_exps.weight": f"blk.0.ffn_{p}_exps.weight" for p in ("gate", "down")}
    owners["blk.1.ffn_up_exps.weight"] = "blk.1.ffn_gate_exps.weight"
    owners["output.weight"] = "token_embd.weight"
    tensors = small_tensors(SHAPE)
    copied = tensors | {name: tensors[owner] for name, owner in owners.items()}
    copies = write_gguf(tmp_path / "copies.gguf", small_metadata(SHAPE), copied)
    shared = write_small_model(tmp_path / "shared.gguf", SHAPE)
    share_bytes(shared, owners)

    expected = program.evaluate(copies, PROMPTS["long"], *RESIDENT, generate=GENERATE)
    actual = program.evaluate(shared, PROMPTS["long"], *THREE_TIERS, generate=GENERATE)
    assert_same_bits(actual.logits, expected.logits)
