"""-hf and the cache: sharing it with the hub's own client, and running what it holds."""

import fcntl
import os
import subprocess
import sys

import huggingface_hub
import pytest
from support.fetching import NAME, blobs, cached, checkpoint_files, fetch
from support.mock_hub import REPOSITORY, answer, cut_after, stall
from support.processes import only_error
from support.program import HANG_SECONDS

pytestmark = pytest.mark.sanitize

OFFLINE = {"HF_HUB_OFFLINE": "1"}
NO_LINKS = {"HF_HUB_DISABLE_SYMLINKS": "1"}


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


# ---- The hub's own client ----


def client(program, env, call=f"hf_hub_download({REPOSITORY!r}, {NAME!r})"):
    """Runs it in a process of its own, since it reads its variables once."""
    command = [
        sys.executable,
        "-c",
        f"import huggingface_hub as h, huggingface_hub.constants; print(h.{call})",
    ]
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    env = program.environment | quiet | env
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("env", [{}, NO_LINKS], ids=["links", "no links"])
def test_each_finds_what_the_other_fetched(program, hub, env):
    hub.files["m-Q8_0.gguf"] = hub.files[NAME] + bytes(32)
    theirs = client(program, env)
    fetch(program, "Q8_0", env=env)
    hub.requests.clear()
    assert fetch(program, "Q4_K_M").stderr == fetch(program, "Q4_K_M", env=OFFLINE).stderr == ""
    ours = client(program, env, f"hf_hub_download({REPOSITORY!r}, 'm-Q8_0.gguf')")
    assert hub.downloads() == []
    assert os.path.islink(ours) == os.path.islink(theirs) == (not env)
    assert len(blobs(hub)) == (0 if env else 2)


def test_a_checkpoint_that_the_client_fetched_is_used(program, hub):
    hub.files, hub.in_git = checkpoint_files(), True
    client(program, {}, f"snapshot_download({REPOSITORY!r})")
    hub.requests.clear()
    assert fetch(program).stderr == ""
    assert not any("/resolve/" in request.path for request in hub.requests)


@pytest.mark.parametrize(
    "env",
    [
        {"HF_HUB_CACHE": "~/elsewhere", "HUGGINGFACE_HUB_CACHE": "~/older"},
        {"HUGGINGFACE_HUB_CACHE": "$HOME/${DISK}1/$UNSET/a~b$"},
        {"HF_HOME": "~"},
        {"HF_HOME": None, "XDG_CACHE_HOME": "~/$DISK"},
    ],
    ids=lambda env: " ".join(env),
)
def test_the_cache_is_where_the_client_has_it(program, hub, tmp_path, env):
    settings = program.environment | {"HOME": str(tmp_path), "DISK": "nvme"} | env
    program.environment = {key: value for key, value in settings.items() if value is not None}
    hub.cache = client(program, {}, "constants.HF_HUB_CACHE")
    fetch(program)
    assert list(cached(hub)) == [NAME]


def test_the_older_names_of_variables_count(program, hub):
    assert "TRANSFORMERS_OFF" in fetch(program, status=1, env={"TRANSFORMERS_OFFLINE": "1"}).stderr
    hub.token = "hf_made_up"
    fetch(program, env={"HUGGING_FACE_HUB_TOKEN": hub.token})


def test_a_file_in_the_shared_store_is_not_fetched(program, hub):
    name = hub.entry(NAME, hub.files[NAME])["xetHash"]
    shared = hub.cache / "blobs" / name[:2] / name
    shared.parent.mkdir(parents=True)
    shared.write_bytes(hub.files[NAME])
    assert fetch(program).stderr == "" and hub.downloads() == []
    shared.unlink()
    fetch(program, env=OFFLINE)


def test_without_links_a_new_readme_is_no_update(program, hub):
    fetch(program, env=NO_LINKS)
    hub.upload(hub.files | {"README.md": b"new"})
    assert fetch(program, env=NO_LINKS).stderr == "" and len(hub.downloads()) == 1
    hub.upload({NAME: hub.files[NAME][:-1] + b"\1"})
    fetch(program, env=NO_LINKS)
    assert cached(hub) == hub.files


@pytest.mark.parametrize("env", [{}, NO_LINKS], ids=["links", "no links"])
def test_an_update_fetches_only_what_changed(program, hub, env):
    hub.files = checkpoint_files()
    fetch(program, env=env)
    hub.upload(hub.files | {"config.json": hub.files["config.json"] + b"\n"})
    hub.requests.clear()
    fetch(program, env=env)
    fetched = {each.path.rpartition("/")[2] for each in hub.downloads()}
    assert fetched - {"model.safetensors.index.json"} == {"config.json"}  # which names the rest


@pytest.mark.parametrize("env", [{}, NO_LINKS], ids=["links", "no links"])
def test_a_cached_file_that_was_cut_short_is_fetched_again(program, hub, env):
    fetch(program, env=env)
    os.truncate(hub.folder / "snapshots" / hub.commit / NAME, 100)
    assert "update" not in fetch(program, env=env).stderr
    assert cached(hub) == {NAME: hub.files[NAME]}


def test_half_a_checkpoint_is_not_taken_for_a_model(program, hub):
    hub.files = checkpoint_files()
    hub.intercept = lambda handler: "outside" in handler.path and answer(403)(handler)
    fetch(program, status=1)
    assert "cannot get the rest" in only_error(fetch(program, status=1, env=OFFLINE))


# ---- A whole model always runs ----


@pytest.fixture
def old(program, hub):
    """What is cached, after which the hub has a newer upload."""
    fetch(program)
    files = {NAME: hub.files[NAME]}
    hub.upload({NAME: files[NAME] + bytes(32)})
    hub.requests.clear()
    return files


@pytest.mark.parametrize(
    "fault",
    [stall, answer(503), answer(429, headers={"Retry-After": 300}), answer(404), answer(200, b"<")],
    ids=["silent", "503", "429", "404", "page"],
)
def test_a_hub_in_trouble_is_asked_once(program, hub, old, fault):
    hub.intercept = fault
    said = fetch(program, env={"HF_HUB_ETAG_TIMEOUT": "1"} if fault is stall else {}).stderr
    assert "warning: using the cached copy" in said and "trying again" not in said
    assert len(hub.requests) <= 1


@pytest.mark.parametrize("names", [[], ["m-Q4_K_XL.gguf"], ["a-Q4_K_M.gguf", "b-Q4_K_M.gguf"]])
def test_a_file_that_is_withdrawn_still_runs(program, hub, old, names):
    hub.files = dict.fromkeys(names, b"other")
    assert "warning: using the cached copy" in fetch(program, "Q4_K_M").stderr
    assert hub.downloads() == []


def test_a_small_update_is_fetched(program, hub, old):
    assert "Downloading an update" in fetch(program).stderr
    assert cached(hub) == hub.files


def test_an_update_of_more_than_8_gib_is_begun_only_if_asked_for(program, hub, old):
    hub.listed = {"size": (8 << 30) + 1}
    assert "add --update" in fetch(program).stderr
    assert "add --update" in program("plan", "-hf", REPOSITORY, "--device", "cpu").stderr
    assert hub.downloads() == []
    hub.listed = {"size": 8 << 30}
    assert "add --update" not in fetch(program).stderr
    hub.listed = {"size": 900 << 50}
    said = fetch(program, "", "--update").stderr
    assert "needs 900 PiB" in said and "using the cached copy" in said
    assert cached(hub) == old
    assert "-hf REPO" in only_error(program("run", "-m", "x", "--update", "-p", "a", status=2))


def test_an_update_that_fails_is_resumed_and_waited_for_only_if_asked_for(program, hub, old):
    def header(handler, status, body):
        handler.reply(status, body)

    hub.faults = [header, cut_after(5000)]
    said = fetch(program).stderr
    assert "using the cached copy" in said and "trying again" not in said
    assert cached(hub) == old
    hub.faults = [header, answer(503)]
    assert "trying again" in fetch(program, "", "--update").stderr
    assert hub.downloads()[-1].range == "bytes=5000-" and cached(hub) == hub.files


@pytest.mark.parametrize("cause", ["rwkv7moe", "truncated on the hub"])
def test_an_update_that_would_be_refused_does_not_replace_the_model(program, hub, old, cause):
    data = old[NAME]
    hub.files[NAME] = data.replace(b"qwen3moe", b"rwkv7moe") if cause == "rwkv7moe" else data[:-99]
    said = fetch(program).stderr
    assert cause in said and "not downloaded" in said and "using the cached copy" in said
    assert cached(hub) == old


def test_an_update_that_another_program_is_fetching_is_not_waited_for(program, hub, old):
    name = hub.entry(NAME, hub.files[NAME])["lfs"]["oid"]
    with (hub.cache / ".locks" / hub.folder.name / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "using the cached copy" in fetch(program).stderr
