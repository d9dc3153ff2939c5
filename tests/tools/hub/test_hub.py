"""-hf, against a mock of the hub: which files it fetches, and which it refuses."""

import functools
import json

import pytest
from gguf import GGMLQuantizationType as Type
from support.bare_checkpoint import BARE_CONFIG, tokenizer_files, write_bare_checkpoint
from support.fetching import NAME, blobs, cached, checkpoint_files, fetch
from support.gguf_files import Tensor, write_gguf
from support.mock_hub import REPOSITORY
from support.processes import only_error
from support.program import DEVICE
from support.small_model import small_metadata, small_tensors

pytestmark = pytest.mark.sanitize

made_once = functools.cache(small_tensors)


def test_all_shards_are_fetched_and_run(program, hub, small_model, tmp_path):
    (tmp_path / "split").mkdir()
    write_gguf(
        tmp_path / "split/é #1.gguf", small_metadata(), made_once().copy(), tensors_per_shard=15
    )
    shards = {f"big/Q8_0/{path.name}": path.read_bytes() for path in (tmp_path / "split").iterdir()}
    assert len(shards) == 3
    hub.files |= shards
    options = ("-p", "hi", "-n", 8, "--temp", 0)
    done = program("run", "-hf", f"{REPOSITORY}:q8_0", "--device", DEVICE, *options)
    assert done.stdout == program.run(small_model, *options).stdout
    assert cached(hub) == shards
    fetch(program, max(shards), env={"HF_HUB_OFFLINE": "1"})

    del hub.files[max(shards)]
    elsewhere = {"HF_HOME": str(tmp_path / "empty")}
    assert "only 2 of the 3 shards" in only_error(fetch(program, "Q8_0", status=1, env=elsewhere))


def offer_large_model(program, hub, folder, metadata, tensors):
    """Three shards, the last padded until the download counts as large."""
    folder.mkdir()
    write_gguf(folder / "m.gguf", metadata, tensors, tensors_per_shard=15)
    hub.files = {f"big/{path.name}": path.read_bytes() for path in folder.iterdir()}
    hub.files[max(hub.files)] += bytes(48 << 20)
    (folder / "tmp").mkdir()
    program.environment["TMPDIR"] = str(folder / "tmp")


@pytest.mark.parametrize(
    ("keys", "kind", "words"),
    [
        ({"general.architecture": "rwkv7moe"}, Type.Q8_0, ['"rwkv7moe"', "qwen35moe"]),
        ({"tokenizer.ggml.pre": "tekken"}, Type.Q8_0, ['"tekken"', "qwen2"]),
        ({}, Type.TQ2_0, ["blk.2.ffn_down_exps.weight", "TQ2_0", "Q4_K"]),
    ],
    ids=["architecture", "tokenizer", "type"],
)
def test_what_is_unsupported_is_named_before_a_large_download(
    program, hub, tmp_path, keys, kind, words
):
    tensors, last = made_once().copy(), "blk.2.ffn_down_exps.weight"
    tensors[last] = Tensor.of(tensors[last].values(), kind)
    offer_large_model(program, hub, tmp_path / "split", small_metadata() | keys, tensors)
    message = only_error(fetch(program, status=1))
    assert all(word in message for word in [*words, "m-00001-of-00003.gguf", "not downloaded"])
    assert str(tmp_path) not in message
    assert not hub.folder.exists() and not list((tmp_path / "split/tmp").iterdir())


def without(mapping, part):
    return {key: value for key, value in mapping.items() if part not in key}


@pytest.mark.parametrize("fault", ["key", "tensor", "shape", "shard", "page"])
def test_what_is_damaged_is_named_before_a_large_download(program, hub, tmp_path, fault):
    metadata, tensors = small_metadata(), made_once().copy()
    if fault == "key":
        metadata = without(metadata, "expert_used_count")
    elif fault == "tensor":
        tensors = without(tensors, "blk.2.attn_output")
    elif fault == "shape":
        tensors["blk.2.attn_output.weight"] = tensors["output_norm.weight"]
    offer_large_model(program, hub, tmp_path / "split", metadata, tensors)
    first, second, _ = sorted(hub.files)
    if fault in ("shard", "page"):
        hub.files[second] = hub.files[first] if fault == "shard" else b"<html>Sign in</html>"
    message = only_error(fetch(program, status=1))
    causes = {"key": "expert_used_count", "shard": "is really shard 1", "page": "an HTML page"}
    assert causes.get(fault, "blk.2.attn_output") in message and "not downloaded" in message
    assert "again" not in message and str(tmp_path) not in message
    assert not hub.folder.exists()


def test_a_header_is_read_to_its_end_however_long(program, hub, tmp_path):
    metadata = small_metadata() | {"general.description": "x" * (17 << 20)}
    offer_large_model(program, hub, tmp_path / "split", metadata, made_once().copy())
    assert "24 of 24 experts" in program("plan", "-hf", REPOSITORY, "--device", "cpu").stdout
    assert [request.range for request in hub.downloads()] == [None] * 3 + [f"bytes={16 << 20}-"]


def test_a_plan_fetches_only_the_headers_of_a_large_model(program, hub, tmp_path):
    offer_large_model(program, hub, tmp_path / "split", small_metadata(), made_once().copy())
    assert "24 of 24 experts" in program("plan", "-hf", REPOSITORY, "--device", "cpu").stdout
    assert not blobs(hub) and not list((tmp_path / "split/tmp").iterdir())


def test_a_supported_model_passes_that_check(program, hub, tmp_path):
    offer_large_model(program, hub, tmp_path / "split", small_metadata(), made_once().copy())
    assert "warning" not in fetch(program).stderr
    assert len(hub.downloads()) == 2 * len(hub.files) and cached(hub) == hub.files


@pytest.mark.parametrize(
    ("quant", "chosen"),
    [
        ("", NAME),
        ("f16", "m.F16.gguf"),
        ("Q4_K", "m-Q4_K.gguf"),
        ("m-Q2_K-v2.gguf", "old/m-Q2_K-v2.gguf"),
    ],
)
def test_quant_is_a_whole_word_or_a_file_name(program, hub, quant, chosen):
    others = ["m.F16.gguf", "m-BF16.gguf", "mmproj-F16.gguf", "m-Q4_K.gguf", "old/m-Q2_K-v2.gguf"]
    hub.files |= dict.fromkeys(others, hub.files[NAME])
    fetch(program, quant)
    assert list(cached(hub)) == [chosen]


def test_llama_cpps_options_name_a_file_and_go_offline(program, hub):
    hub.files["old/other.gguf"] = hub.files[NAME]
    model = ("-hfr", f"{REPOSITORY}:Q4_K_M", "--hf-file", "old/other.gguf", "--device", DEVICE)
    program("run", *model, "-p", "hi", "-n", 0)
    assert list(cached(hub)) == ["old/other.gguf"]
    hub.requests.clear()
    program("plan", *model, "--offline")
    assert not hub.requests


V4 = "V4-Flash-IQ2XXS-w2Q2K-AProjQ8-chat-v2"


@pytest.mark.parametrize(
    ("model", "companions", "quant"),
    [
        ("m-MXFP4.gguf", ["eagle3-m-BF16.gguf", "eagle3-m-Q8_0.gguf"], ""),
        ("m-MXFP4.gguf", ["dspark-m-MXFP4.gguf", "dflash-m-MXFP4.gguf"], "MXFP4"),
        ("m-Q8_0.gguf", ["mtp-m-Q8_0.gguf", "m.mmproj-Q8_0.gguf", "MTP/m-Q8_0.gguf"], "Q8_0"),
        ("m-Q2_K.gguf", ["imatrix_unsloth.gguf", "m-imatrix.gguf", "m-BF16.imatrix.gguf"], ""),
        (f"{V4}-imatrix.gguf", ["V4-Flash-MTP-Q4K-Q8_0.gguf", "V4-Flash-DSpark-support.gguf"], ""),
        ("m-MTP-Q4_K_M.gguf", ["mtp-m-Q4_K_M.gguf"], "Q4_K_M"),
    ],
)
def test_what_goes_with_a_model_is_not_taken_for_one(program, hub, model, companions, quant):
    hub.files = {model: hub.files[NAME]} | dict.fromkeys(companions, b"GGUF, but no model")
    fetch(program, quant)
    assert list(cached(hub)) == [model]
    assert companions[0] not in fetch(program, "Q9", status=1).stderr


def test_a_draft_head_is_fetched_only_by_its_name(program, hub):
    hub.files = dict.fromkeys(["mtp-m-Q4_0.gguf", "m.imatrix.gguf"], hub.files[NAME])
    assert "none is a model" in only_error(fetch(program, "Q4_0", status=1))
    assert hub.downloads() == []
    fetch(program, "mtp-m-Q4_0.gguf")


def test_several_matches_or_none_are_listed_and_nothing_is_fetched(program, hub):
    hub.files |= {"a-Q2_K.gguf": b"a" * 2048, "b-Q2_K.gguf": b"b"}
    several, none = (fetch(program, quant, status=1).stderr for quant in ("Q2_K", "Q9"))
    assert "2.00 KiB  a-Q2_K.gguf" in several
    assert ("b-Q2_K.gguf" in several, NAME in several, NAME in none) == (True, False, True)
    hub.files = {"model.safetensors": b"x"}
    assert "no GGUF files" in only_error(fetch(program, status=1))
    assert not hub.cache.exists()


def test_a_checkpoint_comes_without_the_files_for_other_programs(program, hub, tmp_path):
    folder = write_bare_checkpoint(tmp_path / "checkpoint", tokenizer_files()["tokenizer.json"])
    wanted = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.files = wanted | {"original/model.safetensors": b"x", "consolidated.safetensors": b"x"}
    fetch(program)
    assert cached(hub) == wanted
    fetch(program, env={"HF_HUB_OFFLINE": "1"})
    assert "without :QUANT" in only_error(fetch(program, "Q8_0", status=1))


def test_a_checkpoints_index_names_its_shards(program, hub):
    wanted = checkpoint_files()
    hub.files = wanted | dict.fromkeys(["model.safetensors", "mmproj-F16.gguf"], b"x")
    fetch(program)
    assert cached(hub) == wanted
    hub.requests.clear()
    assert fetch(program).stderr == "" and hub.downloads() == []


def test_a_checkpoint_is_planned_under_its_own_name(program, hub):
    hub.files = checkpoint_files()
    hub.files["outside.safetensors"] += bytes(48 << 20)
    planned = json.loads(program("plan", "-hf", REPOSITORY, "--device", "cpu", "--json").stdout)
    assert planned["model"]["name"] == REPOSITORY.split("/")[1] and not hub.folder.exists()


@pytest.mark.parametrize("missing", ["layers-0.safetensors", "tokenizer.json"])
def test_a_checkpoint_that_lacks_a_file_is_not_downloaded(program, hub, missing):
    hub.files = without(checkpoint_files(), missing)
    message = only_error(fetch(program, status=1))
    assert missing in message and "not downloaded" in message and not hub.folder.exists()


@pytest.mark.parametrize(
    ("change", "cause", "requests"),
    [({"model_type": "jamba"}, 'the model_type "jamba"', 1), ({}, 'the type "I32"', 4)],
)
def test_an_unsupported_checkpoint_is_not_downloaded(program, hub, change, cause, requests):
    header = b'{"qweight": {"dtype": "I32", "shape": [1], "data_offsets": [0, 4]}}'
    hub.files = {
        "config.json": json.dumps(BARE_CONFIG | change).encode(),
        "model.safetensors": len(header).to_bytes(8, "little") + header + bytes(50 << 20),
        "tokenizer.json": b"{}",
        "tokenizer_config.json": b"{ }",
    }
    message = only_error(fetch(program, status=1))
    assert f"{REPOSITORY}: " in message and cause in message and "not downloaded" in message
    assert len(hub.downloads()) == requests and not hub.folder.exists()


def test_a_download_that_cannot_fit_does_not_start(program, hub):
    hub.listed = {"size": 900 << 50}
    assert "needs 900 PiB" in only_error(fetch(program, status=1))
    assert hub.downloads() == [] and not hub.folder.exists()


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ({"path": "../../../x.gguf"}, "unsafe name"),
        ({"path": "a/../../x.gguf"}, "unsafe name"),
        ({"path": "/x.gguf"}, "unsafe name"),
        ({"path": "\x1b[2J.gguf"}, "unsafe name"),
        ({"lfs": {"oid": "../" * 21 + "x"}}, "withholds the checksum"),
        ({"size": -1}, "did not answer as a hub does"),
    ],
)
def test_a_listing_cannot_lead_out_of_the_cache(program, hub, tmp_path, listed, message):
    hub.listed = listed
    assert message in only_error(fetch(program, status=1))
    assert list(tmp_path.iterdir()) == []


def test_a_commit_cannot_lead_out_of_the_cache(program, hub):
    hub.commit = "../" * 13 + "x"
    assert "did not answer as a hub does" in only_error(fetch(program, status=1))


@pytest.mark.parametrize("name", ["plain", "a/b/c", "../b", "a/..", "a/b?x", "/b", "a/", ""])
def test_a_malformed_repository_name_is_a_misuse(program, hub, name):
    assert "OWNER/NAME" in only_error(program("tokenize", "-hf", name, "-p", "hi", status=2))
    assert hub.requests == []


def test_an_unknown_repository_is_named(program, hub):
    message = only_error(program("tokenize", "-hf", "no/such", "-p", "hi", status=1))
    assert "no/such" in message
    assert "404" in message
