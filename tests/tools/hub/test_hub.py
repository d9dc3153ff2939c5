"""-hf, against a mock of the hub."""

import json
import os
import signal
import subprocess
import time

import huggingface_hub
import pytest
from gguf import GGMLQuantizationType as Type
from support.bare_checkpoint import BARE_CONFIG, tokenizer_files, write_bare_checkpoint
from support.gguf_files import Tensor, write_gguf
from support.mock_hub import REPOSITORY, MockHub, cut_after
from support.processes import only_error, read_until, started
from support.program import DEVICE, EXECUTABLE, HANG_SECONDS
from support.small_model import small_metadata, small_tensors

pytestmark = pytest.mark.sanitize

NAME = "m-Q4_K_M.gguf"


@pytest.fixture
def hub(program, small_model, tmp_path):
    mock = MockHub()
    mock.files = {"README.md": b"hello", NAME: small_model.read_bytes()}
    mock.cache = tmp_path / "hf home/hub"
    mock.folder = mock.cache / f"models--{REPOSITORY.replace('/', '--')}"
    program.environment = {
        **{key: value for key, value in program.environment.items() if not key.startswith("HF_")},
        "HF_ENDPOINT": mock.url,
        "HF_HOME": str(mock.cache.parent),
        "no_proxy": "*",
    }
    yield mock
    mock.close()


def fetch(program, quant="", **options):
    done = program("tokenize", "-hf", f"{REPOSITORY}:{quant}", "-p", "hi", **options)
    assert done.stdout == ("104 105\n" if done.returncode == 0 else "")
    return done


def cached(hub):
    """The files that the hub's own client finds in the cache."""
    scan = huggingface_hub.scan_cache_dir(hub.cache)
    assert not scan.warnings
    snapshot = next(iter(scan.repos)).refs["main"]
    return {
        str(file.file_path.relative_to(snapshot.snapshot_path)): file.file_path.read_bytes()
        for file in snapshot.files
    }


def blobs(hub):
    return list(hub.folder.glob("blobs/*"))


def wait_for_partial(hub, size):
    deadline = time.monotonic() + HANG_SECONDS
    while [blob.stat().st_size for blob in blobs(hub)] != [size]:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("in_git", [False, True])
def test_a_download_happens_once_and_the_hubs_client_reads_it(program, hub, in_git):
    hub.in_git = in_git
    assert "Downloading" in fetch(program).stderr
    assert fetch(program).stderr == ""
    assert sum("/resolve/" in request.path for request in hub.requests) == 1
    assert cached(hub) == {NAME: hub.files[NAME]}
    path = huggingface_hub.hf_hub_download(
        REPOSITORY, NAME, cache_dir=hub.cache, local_files_only=True
    )
    assert os.path.samefile(path, blobs(hub)[0])


def test_all_shards_are_fetched_and_run(program, hub, small_model, tmp_path):
    (tmp_path / "split").mkdir()
    write_gguf(
        tmp_path / "split/é #1.gguf", small_metadata(), small_tensors(), tensors_per_shard=15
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
    assert "only 2 of the 3 shards" in only_error(fetch(program, "Q8_0", status=1))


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
        ({"general.architecture": "qwen4exp"}, Type.Q8_0, ['"qwen4exp"', "qwen35moe"]),
        ({"tokenizer.ggml.pre": "glm4"}, Type.Q8_0, ['"glm4"', "qwen2"]),
        ({}, Type.TQ2_0, ["blk.2.ffn_down_exps.weight", "TQ2_0", "Q4_K"]),
    ],
    ids=["architecture", "tokenizer", "type"],
)
def test_what_is_unsupported_is_named_before_a_large_download(
    program, hub, tmp_path, keys, kind, words
):
    tensors, last = small_tensors(), "blk.2.ffn_down_exps.weight"
    tensors[last] = Tensor.of(tensors[last].values(), kind)
    offer_large_model(program, hub, tmp_path / "split", small_metadata() | keys, tensors)
    message = only_error(fetch(program, status=1))
    assert all(word in message for word in [*words, "m-00001-of-00003.gguf", "not downloaded"])
    assert str(tmp_path) not in message
    assert not hub.folder.exists() and not list((tmp_path / "split/tmp").iterdir())


def test_a_plan_fetches_only_the_headers_of_a_large_model(program, hub, tmp_path):
    offer_large_model(program, hub, tmp_path / "split", small_metadata(), small_tensors())
    assert "24 of 24 experts" in program("plan", "-hf", REPOSITORY, "--device", "cpu").stdout
    assert not blobs(hub) and not list((tmp_path / "split/tmp").iterdir())


def test_a_supported_model_passes_that_check(program, hub, tmp_path):
    offer_large_model(program, hub, tmp_path / "split", small_metadata(), small_tensors())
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


def test_several_matches_or_none_are_listed_and_nothing_is_fetched(program, hub):
    hub.files |= {"a-Q2_K.gguf": b"a" * 2048, "b-Q2_K.gguf": b"b"}
    several, none = (fetch(program, quant, status=1).stderr for quant in ("Q2_K", "Q9"))
    assert "2.00 KiB  a-Q2_K.gguf" in several
    assert ("b-Q2_K.gguf" in several, NAME in several, NAME in none) == (True, False, True)
    hub.files = {"model.safetensors": b"x"}
    assert "no GGUF files" in only_error(fetch(program, status=1))
    assert not hub.cache.exists()


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_dropped_connection_is_resumed(program, hub, honours_ranges):
    hub.honours_ranges = honours_ranges
    hub.faults = [cut_after(1000)]
    assert "trying again" in fetch(program).stderr
    assert [request.range for request in hub.downloads()] == [None, "bytes=1000-"]
    assert cached(hub) == {NAME: hub.files[NAME]}


def test_a_disk_that_fills_up_keeps_the_part_for_later(program, hub):
    limited = ["prlimit", "--fsize=5000", EXECUTABLE, "tokenize", "-hf", REPOSITORY, "-p", "hi"]
    done = subprocess.run(limited, env=program.environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "HF_HOME moves the cache" in only_error(done)
    assert [path.suffix for path in (hub.folder / "blobs").iterdir()] == [".incomplete"]
    fetch(program)
    assert [request.range for request in hub.downloads()] == [None, "bytes=5000-"]
    assert cached(hub) == {NAME: hub.files[NAME]}


def test_after_ctrl_c_a_waiting_program_takes_the_download_over(program, hub):
    hub.faults = [cut_after(5000, stall=True)]
    arguments = ("tokenize", "-hf", REPOSITORY, "-p", "hi")
    with started(program, *arguments) as first:
        wait_for_partial(hub, 5000)
        with started(program, *arguments) as second:
            read_until(second.stderr.fileno(), b"Waiting for another")
            first.send_signal(signal.SIGINT)
            assert (first.wait(HANG_SECONDS), second.wait(HANG_SECONDS)) == (130, 0)
    assert [request.range for request in hub.downloads()] == [None, "bytes=5000-"]
    assert cached(hub) == {NAME: hub.files[NAME]}


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b + b"x", lambda b: b"x" + b[1:]])
def test_damaged_bytes_never_enter_the_cache(program, hub, damage, in_git):
    hub.in_git = in_git
    hub.faults = [lambda handler, status, body: handler.reply(status, damage(body))]
    assert "arrived damaged" in only_error(fetch(program, status=1))
    assert blobs(hub) == []
    fetch(program)


def test_the_cache_serves_offline_and_when_the_hub_is_gone(program, hub):
    offline = {"HF_HUB_OFFLINE": "true"}
    assert "HF_HUB_OFFLINE" in only_error(fetch(program, status=1, env=offline))
    assert hub.requests == []
    fetch(program)
    hub.commit, hub.files["m-Q8_0.gguf"] = "d1" * 20, hub.files[NAME]
    fetch(program, "Q8_0")
    hub.requests.clear()
    assert fetch(program, "Q4_K_M", env=offline).stderr == ""
    assert "m-Q8_0.gguf" in fetch(program, "Q2_K", status=1, env=offline).stderr
    assert hub.requests == []
    hub.token = "revoked"
    assert "HTTP 401" in fetch(program, "Q8_0").stderr
    hub.servers[0].shutdown()
    hub.servers[0].server_close()
    assert "using the cached copy" in fetch(program, "Q8_0").stderr


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_and_not_to_its_store(program, hub, source):
    hub.token = "hf_made_up"
    assert "set HF_TOKEN" in only_error(fetch(program, status=1))
    if source == "file":
        hub.cache.parent.mkdir()
        (hub.cache.parent / "token").write_text(f"{hub.token}\n")
    fetch(program, env={"HF_TOKEN": hub.token} if source == "variable" else {})
    assert [request.authorization for request in hub.downloads()] == [None]


def test_a_checkpoint_comes_without_the_files_for_other_programs(program, hub, tmp_path):
    folder = write_bare_checkpoint(tmp_path / "checkpoint", tokenizer_files()["tokenizer.json"])
    wanted = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.files = wanted | {"original/model.safetensors": b"x", "consolidated.safetensors": b"x"}
    fetch(program)
    assert cached(hub) == wanted
    fetch(program, env={"HF_HUB_OFFLINE": "1"})
    assert "without :QUANT" in only_error(fetch(program, "Q8_0", status=1))


@pytest.mark.parametrize(
    ("change", "cause", "requests"),
    [({"model_type": "glm4_moe"}, 'the model_type "glm4_moe"', 1), ({}, 'the type "I32"', 4)],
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


def test_hf_hub_cache_moves_the_cache(program, hub, tmp_path):
    hub.cache = tmp_path / "elsewhere"
    fetch(program, env={"HF_HUB_CACHE": "~/elsewhere", "HOME": str(tmp_path)})
    assert list(cached(hub)) == [NAME]


def test_a_download_that_cannot_fit_does_not_start(program, hub):
    hub.listed = {"size": 900 << 50}
    assert "needs 900 PiB" in only_error(fetch(program, status=1))
    assert hub.downloads() == [] and not hub.folder.exists()


def test_a_download_that_the_store_refuses_leaves_no_folder(program, hub):
    hub.faults = [lambda handler, *_: handler.reply(403)]
    assert "cannot download" in only_error(fetch(program, status=1))
    assert not hub.folder.exists()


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
