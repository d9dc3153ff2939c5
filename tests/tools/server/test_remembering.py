"""What a server keeps across a restart, and while it sleeps."""

import contextlib
import os
import resource
import stat

import pytest
from reciting_model import write_model
from support.program import DEVICE
from support.serving import serving, wait_for
from support.talking_models import GREETING, write_qwen3, write_random_v4

CHAT, TEXT, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
FIRST = [{"role": "user", "content": "Tell me all about it. " * 40}]
SAMPLED = {"seed": 1, "max_tokens": 12, "ignore_eos": True, "top_k": 0, "logprobs": True}
# As version 1 wrote it.
SAVED_RESPONSE = 'ds4-pager messages 1 1e79baddf34a02ee\n[{"role":"user","content":"Remember me"}]'


@pytest.fixture(scope="module")
def v4(tmp_path_factory):
    return write_random_v4(tmp_path_factory.mktemp("v4") / "model.gguf")


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    return write_qwen3(tmp_path_factory.mktemp("talker") / "model.gguf", GREETING)


def folder_in(tmp_path):
    return tmp_path / "cache/ds4-pager/conversations"


def first_turn(server, **fields):
    return server.ask(CHAT, {"messages": FIRST, **SAMPLED, **fields})["choices"][0]["message"]


def second_turn(server, reply):
    messages = [*FIRST, reply, {"role": "user", "content": "And then?"}]
    answer = server.ask(CHAT, {"messages": messages, **SAMPLED})
    return answer["choices"], answer["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, v4):
    with serving(tmp_path_factory.mktemp("unbroken"), v4, "--cache-disk", "off") as server:
        turn = second_turn(server, first_turn(server))
    assert turn[1] > 880
    return turn


@pytest.mark.sanitize
@pytest.mark.parametrize("end", ["stopped", "killed when idle"])
def test_a_restart_changes_no_reply(tmp_path, v4, unbroken, end):
    with serving(tmp_path, v4, status=0 if end == "stopped" else -9) as server:
        assert (
            f"up to 8.00 GiB of conversations, in {folder_in(tmp_path)}" in server.log.read_text()
        )
        reply = first_turn(server)
        if end != "stopped":
            wait_for(lambda: server.stats()["prompt_cache"]["saves"])
            server.process.kill()
    with serving(tmp_path, v4) as server:
        assert second_turn(server, reply) == unbroken
        assert server.stats()["prefill"]["tokens"] < 60 and "warning" not in server.log.read_text()


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        (("--no-history",), {}),
        (("--cache-disk", "off"), {}),
        (("--cache-ram", 0), {}),
        (("--cache-ram", "1K", "--sleep-idle-seconds", 1), {"store": False}),
    ],
)
def test_nothing_is_written_if_that_is_asked(tmp_path, talker, options, fields):
    with serving(tmp_path, talker, *options) as server:
        first_turn(server, **fields)
        server.ask(RESPONSES, {"input": "Hi", **fields})
    assert not list(folder_in(tmp_path).glob("*"))


@pytest.mark.sanitize
def test_a_response_can_be_continued_after_a_restart(tmp_path, talker):
    def continued(server, previous):
        body = {"input": "More", "previous_response_id": previous}
        return server.ask("/v1/responses/input_tokens", body)["input_tokens"]

    with serving(tmp_path, talker) as server:
        kept, damaged = (server.ask(RESPONSES, {"input": text})["id"] for text in ("Hi", "Ho"))
        expected = continued(server, kept)
    folder = folder_in(tmp_path)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]} == {
        0o700,
        0o600,
    }
    file = folder / f"{damaged}.messages"
    file.write_text(file.read_text().replace('"Ho"', '"Ha"'))
    (folder / "resp_old.messages").write_text(SAVED_RESPONSE)
    with serving(tmp_path, talker) as server:
        assert continued(server, kept) == expected
        assert continued(server, "resp_old") == continued(server, None) + len(
            "_user\nRemember me_\n"
        )
        server.ask(RESPONSES, {"input": "More", "previous_response_id": damaged}, status=400)
        assert f"{file} is passed over: it is damaged" in server.log.read_text()


def test_all_of_it_stays_within_the_budget(tmp_path, talker):
    with serving(tmp_path, talker, "--cache-disk", "400K", "--cache-ram", "1K") as server:
        ids = [server.ask(RESPONSES, {"input": f"{i} " * 3})["id"] for i in range(40)]
    folder = folder_in(tmp_path)
    sizes = {path.stat().st_ino: path.stat().st_blocks * 512 for path in folder.rglob("*")}
    assert 200 << 10 < sum(sizes.values()) <= 400 << 10
    assert (folder / f"{ids[-1]}.messages").exists() and not (
        folder / f"{ids[0]}.messages"
    ).exists()


def test_a_full_disk_gets_one_warning_and_another_try(tmp_path, v4, unbroken):
    with serving(tmp_path, v4) as server:
        _, most = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (8192, most))
        reply = first_turn(server)
        wait_for(lambda: "a conversation could not be saved" in server.log.read_text())
        assert not list(folder_in(tmp_path).iterdir())
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
    with serving(tmp_path, v4) as server:
        assert second_turn(server, reply) == unbroken


def test_a_cache_folder_that_cannot_be_made_gets_a_warning(tmp_path, talker):
    (tmp_path / "cache").touch()
    with serving(tmp_path, talker) as server:
        server.ask(RESPONSES, {"input": "Hi"})
        assert server.log.read_text().count("conversations will not outlast this run") == 1
        assert "could not be saved" not in server.log.read_text()


# ---- Sleeping ----


def wait_until_asleep(server):
    wait_for(lambda: server.ask("/props")["is_sleeping"])


@pytest.mark.sanitize
def test_sleeping_changes_no_reply(tmp_path, v4, unbroken):
    options = ("--sleep-idle-seconds", 1, "--cache-disk", "off", "--vram-slots", 4, "--wait-fill")
    with serving(tmp_path, v4, *options) as server:
        reply = first_turn(server)
        awake = server.stats()
        wait_until_asleep(server)
        asleep = server.stats()
        assert server.ask("/health") == {"status": "ok"} and asleep["sleep"]["is_asleep"]
        assert asleep["tiers"]["vram"]["used_slots"] == 0
        assert asleep["tiers"]["ram"] == awake["tiers"]["ram"]
        assert second_turn(server, reply) == unbroken
        assert server.stats()["bytes_read"] == awake["bytes_read"]
        wait_until_asleep(server)


@pytest.mark.skipif(DEVICE != "cpu", reason="a limit on memory stands for a card that is taken")
def test_a_card_that_is_taken_meanwhile_costs_only_that_request(tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_CONF", "retain:false,dirty_decay_ms:0,muzzy_decay_ms:0")
    model, body = write_model(tmp_path / "model.gguf", GREETING), {"prompt": "Hi", "seed": 1}
    with serving(tmp_path, model, "--sleep-idle-seconds", 1, "-c", 400_000) as server:
        expected = server.ask(TEXT, body)["choices"]
        state_bytes = server.stats()["plan"]["state_bytes"]
        wait_until_asleep(server)
        with open(f"/proc/{server.process.pid}/statm") as sizes:
            in_use = int(sizes.read().split()[0]) * os.sysconf("SC_PAGESIZE")
        _, most = resource.prlimit(server.process.pid, resource.RLIMIT_AS)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (in_use + state_bytes // 2, most))
        with contextlib.closing(server.send(TEXT, body)) as connection:
            response = connection.getresponse()
            assert response.status == 503 and "Close other programs" in response.read().decode()
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (most, most))
        assert server.ask(TEXT, body)["choices"] == expected
        assert "loaded again" not in server.log.read_text()
