"""V4's draft heads: what they draft, that they change nothing, and whom they will not serve."""

from dataclasses import replace

import numpy as np
import pytest
from support import deepseek4_heads as heads
from support.deepseek4_model import TWO_BIT, Shape, Types, v4_metadata, v4_tensors, write_v4_model
from support.drafters import assert_drafter_changes_nothing, proposals
from support.gguf_files import Tensor, write_gguf
from support.llama_cpp import recent_llama_blocks, recent_llama_drafts
from support.measure import assert_same_bits, relative_error
from support.program import Program
from support.shim import use_shim

SHAPE = Shape(window=12, width=128, expert_width=32, index_top_k=32)
PAGED = Shape(window=12)
TOKENS = np.random.default_rng(1).integers(0, SHAPE.vocabulary, 78).tolist()
HEADS = ["dspark", "dflash", "mtp", "nextn"]
# From the start to beyond the window, and after chunks that are longer than it.
SCRIPTS = {"short": (TOKENS[:24], 1), "long": (TOKENS, 74)}
LAST_OF_SHORT = (TOKENS[:24], 23)


class Files:
    """A model with its heads, each in both dialects."""

    def __init__(self, folder, shape, types):
        self.tensors = v4_tensors(shape, types)
        metadata = v4_metadata(shape)
        metadata["deepseek4.embedding_length_out"] = shape.streams * shape.width
        self.model = write_gguf(folder / "v4.gguf", metadata, self.tensors)
        dspark, mtp = heads.dspark(shape, types), heads.mtp(shape, types)
        self.heads = {
            "dspark": dspark,
            "dflash": heads.dspark_for_llama_cpp(dspark, shape),
            "mtp": mtp,
            "nextn": heads.mtp_for_llama_cpp(mtp, shape, self.tensors),
        }
        self.paths = {name: h.write(folder / f"{name}.gguf") for name, h in self.heads.items()}


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("floats"), SHAPE, Types())


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("quantised"), PAGED, TWO_BIT)


def drafts_of(model, head, script, no_rounding=True, batch=40):
    """The tokens, confidences and logits, each by position and row."""
    lines = proposals(
        Program(model.parent), model, head, *script, batch=batch, no_rounding=no_rounding
    )
    return {
        "tokens": [line["tokens"] for line in lines],
        **{k: np.array([line[k] for line in lines], np.float32) for k in ("confidences", "logits")},
    }


# ---- Against llama.cpp ----


@pytest.fixture(scope="module")
def llama_blocks(floats):
    """llama.cpp slides the window along the block, and DeepSeek does not. So it is told of a wider
    one, and given only the states that belong in the true one."""
    wide = floats.heads["dflash"].changed({"dflash.attention.sliding_window": 64})
    path = wide.write(floats.model.with_name("wide.gguf"))
    return {
        name: recent_llama_blocks(floats.model, path, *script, SHAPE.window, heads.BLOCK)
        for name, script in SCRIPTS.items()
    }


def dspark_error(model, head, script, expected):
    """At the script's positions, which are the last of those expected."""
    ours = drafts_of(model, head, script)
    logits, confidences = (rows[-len(ours["tokens"]) :] for rows in expected)
    return max(relative_error(ours["logits"], logits), abs(ours["confidences"] - confidences).max())


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("dialect", ["dspark", "dflash"])
def test_dspark_matches_llama_cpp(floats, llama_blocks, dialect, script):
    assert llama_blocks[script][1].std() > 0.05
    head = floats.paths[dialect]
    assert dspark_error(floats.model, head, SCRIPTS[script], llama_blocks[script]) < 1e-4


def each_piece_spoilt(head):
    """The last layer stands for the others, since its errors are the faintest."""
    last = max(name.split(".")[1] for name in head.tensors)
    for name, tensor in head.tensors.items():
        if name.startswith(f"mtp.{last}.") or ".main_" in name:
            values = tensor.values()
            wrong = np.roll(values, 1) if values.size > 1 else 2 * values
            yield name, head.changed(tensors={name: Tensor.of(wrong)})


@pytest.mark.slow
def test_an_error_in_any_piece_of_dspark_is_noticed(floats, llama_blocks, tmp_path):
    head = floats.heads["dspark"]
    wrong = {
        "noise": head.changed({"dspark.noise_token_id": heads.NOISE + 1}),
        "targets": head.changed({"dspark.target_layer_ids": [0, 2, 3]}),
        **dict(each_piece_spoilt(head)),
    }
    for name, spoilt in (wrong | {"nothing": head}).items():
        path = spoilt.write(tmp_path / "wrong.gguf")
        error = dspark_error(floats.model, path, LAST_OF_SHORT, llama_blocks["short"])
        assert error < 1e-4 if name == "nothing" else error > 1e-3, name


@pytest.mark.slow
def test_a_window_of_one_row_fewer_is_noticed(floats, llama_blocks):
    wide, script = floats.model.with_name("wide.gguf"), LAST_OF_SHORT
    narrow = recent_llama_blocks(floats.model, wide, *script, SHAPE.window - 1, heads.BLOCK)
    assert dspark_error(floats.model, floats.paths["dspark"], script, narrow) > 1e-3


@pytest.fixture(scope="module")
def llama_mtp(floats):
    """llama.cpp makes a row of the first token and zeros, and DeepSeek none. It is left out."""
    model, head, logits = floats.model, floats.paths["nextn"], {}
    for name, script in SCRIPTS.items():
        drafts = drafts_of(model, head, script)["tokens"]
        logits[name] = recent_llama_drafts(model, head, *script, drafts, first=1)
    return logits


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("dialect", ["mtp", "nextn"])
def test_mtp_matches_llama_cpp(floats, llama_mtp, dialect, script):
    ours = drafts_of(floats.model, floats.paths[dialect], SCRIPTS[script])
    assert ours["tokens"] == llama_mtp[script].argmax(-1).tolist()
    assert relative_error(ours["logits"], llama_mtp[script]) < 1e-4


@pytest.mark.slow
def test_an_error_in_any_piece_of_mtp_is_noticed(floats, llama_mtp, tmp_path):
    head = floats.heads["mtp"]
    for name, spoilt in [*each_piece_spoilt(head), ("nothing", head)]:
        ours = drafts_of(floats.model, spoilt.write(tmp_path / "wrong.gguf"), LAST_OF_SHORT)
        error = relative_error(ours["logits"][0, 0], llama_mtp["short"][-1, 0])
        assert error < 1e-4 if name == "nothing" else error > 1e-3, name


# ---- Against themselves ----


@pytest.mark.parametrize("dialects", [("dspark", "dflash"), ("mtp", "nextn")], ids="-".join)
def test_both_dialects_draft_alike(quantised, dialects):
    one, other = (drafts_of(quantised.model, quantised.paths[d], SCRIPTS["long"]) for d in dialects)
    assert one["tokens"] == other["tokens"]
    assert relative_error(one["logits"], other["logits"]) < 1e-5


def test_copies_of_the_models_tables_are_left_out(floats, tmp_path):
    copies = {name: floats.tensors[name] for name in ("token_embd.weight", "output.weight")}
    fuller = floats.heads["dflash"].changed(tensors=copies).write(tmp_path / "head.gguf")
    ours, plain = (
        drafts_of(floats.model, path, SCRIPTS["long"]) for path in (fuller, floats.paths["dflash"])
    )
    assert_same_bits(ours["logits"], plain["logits"])


def test_mtp_in_the_models_own_file_drafts_as_from_another(floats, tmp_path):
    """It then shares the model's last connection, as in llama.cpp."""
    both = floats.heads["nextn"].changed(tensors=floats.tensors)
    kept = {name: both.tensors[name] for name in floats.heads["nextn"].tensors}
    apart = heads.Head(both.metadata, kept).write(tmp_path / "apart.gguf")
    own = drafts_of(both.write(tmp_path / "both.gguf"), None, SCRIPTS["long"])
    assert_same_bits(own["logits"], drafts_of(floats.model, apart, SCRIPTS["long"])["logits"])


@pytest.mark.parametrize("head", ["dspark", "mtp"])
@pytest.mark.parametrize("stagger", ["off", "on"])
def test_kept_drafts_leave_what_single_steps_would(quantised, monkeypatch, head, stagger):
    monkeypatch.setenv("DS4P_STAGGER", stagger)

    def last_of(text, **options):
        files = quantised.model, quantised.paths[head]
        return proposals(Program(files[0].parent), *files, text, 3, **options)[-1]

    text = TOKENS[:4]
    for kept in (5, 2, 0, 4):
        text = text + last_of(text, shown_from=len(text) - 1)["tokens"][:kept] + [TOKENS[len(text)]]
    assert last_of(text, shown_from=len(text) - 1) == last_of(text) | {"kept": 11}


@pytest.mark.parametrize("head", ["dspark", "mtp"])
def test_a_rewound_prompt_drafts_as_a_fresh_one(program, floats, head):
    arguments = (program, floats.model, floats.paths[head], TOKENS[:51], 50)
    earlier = [{"tokens": TOKENS[:37] + TOKENS[:20], "settled": 37}]
    told, resumed = proposals(*arguments, no_rounding=True, earlier=earlier)
    (fresh,) = proposals(*arguments, no_rounding=True)
    assert told == {"reused": 37}
    assert relative_error(resumed["logits"], fresh["logits"]) < 1e-5


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.sanitize), 2, 3])
@pytest.mark.parametrize("head", ["dspark", "mtp"])
def test_a_head_changes_nothing(program, quantised, head, seed):
    assert_drafter_changes_nothing(program, quantised.model, quantised.paths[head], seed, 30)


@pytest.mark.parametrize("head", ["dspark", "mtp"])
def test_a_head_changes_nothing_on_the_gpu_shim(tmp_path, quantised, monkeypatch, head):
    use_shim(monkeypatch)
    program = Program(tmp_path)
    assert_drafter_changes_nothing(program, quantised.model, quantised.paths[head], 1, 5)


@pytest.mark.parametrize("head", ["dspark", "nextn"])
def test_the_gpu_shim_drafts_as_the_cpu_does(floats, monkeypatch, head):
    script = (TOKENS[:16], 15)
    cpu = drafts_of(floats.model, floats.paths[head], script)
    use_shim(monkeypatch)
    gpu = drafts_of(floats.model, floats.paths[head], script)
    assert relative_error(gpu["logits"], cpu["logits"]) < 1e-4
    assert abs(gpu["confidences"] - cpu["confidences"]).max() < 1e-4


# ---- Refusals ----

WAY_OUT = "Choose the drafter that was made for this model."
OLD_TEMPLATE = {"tokenizer.chat_template": "｜DSML｜ Absolute maximum"}
NEW_TEMPLATE = {"tokenizer.chat_template": "｜DSML｜ Beyond maximum"}


def refusal(program, model, head):
    message = program.run(model, "-md", head, "--tokens", "1", "-n", 1, status=1).stderr
    assert message.startswith(f"ds4-pager: {head}")
    return message


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("head", "key", "value", "message"),
    [
        ("dspark", "dspark.target_layer_ids", [2, 3, 4], "it reads layer 4, but the last of"),
        ("dflash", "dflash.target_layers", [3, 4, 5], "it reads layer 4, but the last of"),
        ("dflash", "dflash.target_layers", [0, 1, 2], "is not a rising list"),
        ("dspark", "dspark.target_layer_ids", [1, 1, 2], "is not a rising list"),
        ("dspark", "dspark.target_layer_ids", [1, 2], "main_proj.weight has the shape"),
        ("dspark", "dspark.noise_token_id", 288, "is not one of the model's 288 tokens"),
        ("dspark", "dspark.block_size", 8, "is 8, and we support at most 7"),
        ("dspark", "dspark.stage_count", 5, "is 5, and we support at most 4"),
        ("dflash", "dflash.sample_from_anchor", False, "not laid out as DeepSeek's"),
        ("dflash", "dflash.expert_used_count", 2, "its expert_used_count is 2, but 3 in"),
        ("nextn", "deepseek4.rope.freq_base", 500.0, "its rope.freq_base is 500, but 10000 in"),
    ],
)
def test_other_settings_are_refused(program, floats, tmp_path, head, key, value, message):
    path = floats.heads[head].changed({key: value}).write(tmp_path / "head.gguf")
    assert message in refusal(program, floats.model, path)


@pytest.mark.parametrize(
    ("changes", "refused", "way_out"),
    [
        ({"width": 64}, HEADS, WAY_OUT),
        ({"ratios": (0, 4)}, ["dspark", "dflash", "nextn"], WAY_OUT),
        ({"experts": 6}, HEADS, "has only 6, as if pruned. Use it with the whole model"),
    ],
    ids=["narrower", "shallower", "pruned"],
)
def test_another_model_is_refused(program, floats, tmp_path, changes, refused, way_out):
    model = write_v4_model(tmp_path / "other.gguf", replace(SHAPE, **changes), Types())
    for head in refused:
        assert way_out in refusal(program, model, floats.paths[head])


@pytest.mark.parametrize(
    ("model_name", "head", "head_name", "head_keys", "refused"),
    [
        ("v4-0731", "dspark", "DeepSeek-V4-Flash-DSpark-support", {}, True),
        ("v4", "dspark", "DeepSeek-V4-Flash-DSpark-support-0731", {}, True),
        ("v4-0731", "dflash", "head", OLD_TEMPLATE, True),
        ("v4", "dflash", "head", NEW_TEMPLATE, True),
        ("v4-0731", "mtp", "head", {}, True),
        ("v4-0731", "nextn", "head", OLD_TEMPLATE, True),
        ("v4-0731", "dspark", "DeepSeek-V4-Flash-DSpark-support-0731", {}, False),
        ("v4", "dspark", "DeepSeek-V4-Flash-DSpark-support", {}, False),
        ("v4-0731", "dspark", "head", {}, False),
        ("v4-0731", "dflash", "head", NEW_TEMPLATE, False),
        ("v4", "mtp", "head", {}, False),
    ],
)
def test_releases_must_agree(
    program, floats, tmp_path, model_name, head, head_name, head_keys, refused
):
    metadata = v4_metadata(SHAPE) | OLD_TEMPLATE
    model = write_gguf(tmp_path / f"{model_name}.gguf", metadata, floats.tensors)
    path = floats.heads[head].changed(head_keys).write(tmp_path / f"{head_name}.gguf")
    message = program.run(model, "-md", path, "--tokens", "1", "-n", 1, status=int(refused)).stderr
    assert refused == ("April's preview" in message and WAY_OUT in message)


@pytest.mark.parametrize("head", HEADS)
def test_a_head_is_no_model(program, floats, head):
    message = program.run(floats.paths[head], "--tokens", "1", status=1).stderr
    assert "is a draft head" in message and "-md" in message
