"""Drafters on a mock of the hub: which one -hf offers, and what -hfd fetches."""

import json
import re

import pytest
from gguf import GGMLQuantizationType as Type
from support.fetching import NAME, blobs, cached
from support.gguf_files import read_gguf, write_gguf
from support.mock_hub import REPOSITORY
from support.pairs import make_pair
from support.processes import only_error
from support.program import DEVICE
from support.qwen_mtp import QWEN, write_head

pytestmark = pytest.mark.sanitize

V4 = "DeepSeek-V4-Flash"
Q2 = "IQ2XXS-w2Q2K-AProjQ8-SExpQ8-OutQ8-chat-v2-imatrix"
MTP, DSPARK = f"{V4}-MTP-Q4K-Q8_0-F32.gguf", f"{V4}-DSpark-support.gguf"
DSPARK_0731 = f"{V4}-DSpark-support-0731.gguf"
V41 = "DeepSeek-V4.1-Flash"
QWEN36 = "Qwen3.6-35B-A3B"
HEAD = "mtp-m-Q8_0.gguf"


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mtp")
    trunk = make_pair(folder, QWEN, Type.Q8_0).path
    heads = [write_head(trunk, folder / f"{alone}.gguf", alone=alone) for alone in (True, False)]
    return dict(zip(("trunk", "head", "whole"), (trunk, *heads), strict=True))


@pytest.fixture
def qwen_hub(hub, qwen):
    hub.files = {NAME: qwen["trunk"].read_bytes(), HEAD: qwen["head"].read_bytes()}
    hub.files["m-Q8_0.gguf"] = hub.files[NAME] + bytes(32)
    return hub


def run(program, *options, quant="", **more):
    model = ("-hf", f"{REPOSITORY}:{quant}", "--device", DEVICE)
    stats = ("--stats-json", program.folder / "stats.json")
    return program("run", *model, "--tokens", 1, "-n", 2, *stats, *options, **more)


def drafter_of_run(program):
    return json.loads((program.folder / "stats.json").read_text())["plan"]["drafter"]


def offer_in(done):
    found = re.search(r"-hfd (\S+)$", done.stderr, re.MULTILINE)
    return found and found[1]


@pytest.mark.parametrize(
    ("model", "others", "offered"),
    [
        (f"{V4}-{Q2}-0731.gguf", [MTP, DSPARK, DSPARK_0731], DSPARK_0731),
        (f"{V4}-{Q2}.gguf", [MTP, DSPARK_0731, DSPARK], DSPARK),
        (f"{V4}-{Q2}.gguf", [DSPARK_0731, MTP], MTP),
        (f"{V4}-{Q2}-0731.gguf", [MTP, DSPARK], None),
        (f"DeepSeek-V4-Pro-{Q2}.gguf", [MTP, DSPARK], None),
        (f"{V4}-Vision-Exp-{Q2}.gguf", [DSPARK, f"{V4}-Vision-Exp-DSpark-support.gguf"], -1),
        (
            f"{V4}-0731-Q2_K.gguf",
            [f"dspark-{V4}-0731-{t}.gguf" for t in ("MXFP4", "BF16")][::-1],
            -1,
        ),
        (f"{V41}-Q2.gguf", [MTP, DSPARK], None),
        (f"{V4}-{Q2}.gguf", [f"dspark-{V41}-Q8_0.gguf"], None),
        (f"{V41}-Q2.gguf", [f"dspark-{V41}-1017-Q8_0.gguf", f"{V41}-Engram-IQ4_NL.gguf"], None),
        (
            f"UD-Q2_K_XL/{V41}-1017-UD-Q2_K_XL.gguf",
            [f"dspark/dspark-{V41}-1017-BF16.gguf", f"dspark-{V41}-1017-Q8_0.gguf"],
            -1,
        ),
        (f"{QWEN36}-Q8_0.gguf", [f"mtp-{QWEN36}-{t}.gguf" for t in ("BF16", "Q8_0", "Q4_0")], -1),
        (f"UD/{QWEN36}-UD-Q2_K_XL.gguf", [f"MTP/{QWEN36}-Q8_0.gguf"], -1),
        (f"{QWEN36}-Q8_0.gguf", [f"dflash-{QWEN36}-Q8_0.gguf", "mtp-Qwen3.5-35B-A3B.gguf"], None),
        ("gpt-oss-120b-MXFP4.gguf", ["eagle3-gpt-oss-120b-Q8_0.gguf"], None),
    ],
)
def test_the_head_that_is_named_for_the_model_is_offered(
    program, hub, qwen, model, others, offered
):
    """-1 is the last of the others, which is the smallest."""
    hub.files = {model: qwen["trunk"].read_bytes()}
    hub.files |= {name: bytes(2048 * (len(others) - i)) for i, name in enumerate(others)}
    offered = others[-1] if offered == -1 else offered
    done = run(program, quant=model)
    assert offer_in(done) == (offered and f"{REPOSITORY}:{offered}")
    assert ("(2.00 KiB)" in done.stderr) == bool(offered)
    assert list(cached(hub)) == [model]


def test_no_head_is_offered_that_would_be_refused(program, hub):
    hub.files[HEAD] = bytes(2048)
    assert not offer_in(run(program))


def test_the_offer_can_be_taken_and_then_needs_no_hub(program, qwen_hub):
    offer = offer_in(run(program))
    assert drafter_of_run(program) == "lookup"
    assert not offer_in(run(program, "-hfd", offer))
    assert drafter_of_run(program) == "head" and set(cached(qwen_hub)) == {NAME, HEAD}
    qwen_hub.requests.clear()
    for name in (offer, REPOSITORY, f"{REPOSITORY}:q8_0"):
        run(program, "-hfrd", name, env={"HF_HUB_OFFLINE": "1"})
        assert drafter_of_run(program) == "head"
    assert not qwen_hub.requests


def test_nothing_is_offered_to_one_who_has_chosen(program, qwen_hub, qwen):
    assert offer_in(program("plan", "-hf", REPOSITORY, "--device", DEVICE))
    assert not offer_in(run(program, "--draft", "off"))
    assert not offer_in(run(program, "-md", qwen["head"]))
    qwen_hub.upload(qwen_hub.files | {NAME: qwen["whole"].read_bytes()})
    assert not offer_in(run(program))
    assert drafter_of_run(program) == "head"


@pytest.mark.parametrize("quant", ["", ":Q8_0"])
def test_a_head_is_chosen_before_the_model_of_that_type(program, qwen_hub, qwen, quant):
    program.run(qwen["trunk"], "--tokens", 1, "-n", 1, "--hf-repo-draft", REPOSITORY + quant)
    assert list(cached(qwen_hub)) == [HEAD]


def test_a_cached_model_is_not_taken_for_its_own_drafter(program, qwen_hub):
    run(program)
    message = only_error(run(program, "-hfd", REPOSITORY, env={"HF_HUB_OFFLINE": "1"}, status=1))
    assert "HF_HUB_OFFLINE" in message


def test_a_smaller_model_is_fetched_from_a_repository_without_heads(program, hub, small_model):
    stats = program.evaluate(small_model, [1], "-hfd", REPOSITORY, generate=2).stats
    assert stats["plan"]["drafter"] == "model"
    assert "no MTP or DSpark head" in run(program, "-hfd", REPOSITORY, status=1).stderr


def test_a_head_for_another_release_must_be_named(program, qwen_hub):
    qwen_hub.files["mtp-m-0731.gguf"] = qwen_hub.files.pop(HEAD)
    told = run(program, "-hfd", REPOSITORY, status=1).stderr
    assert f"-hfd {REPOSITORY}:FILE" in told and "mtp-m-0731.gguf" in told
    assert list(cached(qwen_hub)) == [NAME]


@pytest.mark.parametrize("is_local", [True, False])
def test_a_plan_fetches_only_headers(program, qwen_hub, qwen, tmp_path, is_local):
    metadata, tensors = read_gguf(qwen["head"])
    metadata["general.description"] = "x" * (17 << 20)
    qwen_hub.files[HEAD] = write_gguf(tmp_path / "long.gguf", metadata, tensors).read_bytes()
    qwen_hub.files = {name: qwen_hub.files[name] + bytes(48 << 20) for name in (NAME, HEAD)}
    model = ("-m", qwen["trunk"]) if is_local else ("-hf", REPOSITORY)
    done = program("plan", *model, "-hfd", REPOSITORY, "--device", DEVICE, "--json")
    assert json.loads(done.stdout)["plan"]["drafter"] == "head"
    assert not blobs(qwen_hub)


def test_a_large_head_is_checked_before_its_download(program, qwen_hub, qwen, small_model):
    qwen_hub.files[HEAD] += bytes(48 << 20)
    options = ("--tokens", 1, "-n", 1, "-hfd", f"{REPOSITORY}:{HEAD}")
    message = only_error(program.run(small_model, *options, status=1))
    assert (
        f": {HEAD} is a draft head (MTP) for qwen35moe" in message and "not downloaded" in message
    )
    assert not blobs(qwen_hub)
    program.run(qwen["trunk"], *options)
    assert list(cached(qwen_hub)) == [HEAD]


def test_two_drafters_are_one_too_many(program, small_model):
    done = program.run(small_model, "--tokens", 1, "-md", "a", "-hfd", "b/c", status=2)
    assert "name one drafter" in only_error(done)
