"""`serve`: the official clients, clients that leave, and what outlasts a restart."""

import contextlib

import pytest
from support.clients import Clients
from support.processes import only_error
from support.serving import events, wait_for
from support.talking_models import GREETING, write_qwen3, write_random_v4

TEXT = "Hello wörld 😀 <b> END!"
CHAT = "/v1/chat/completions"


@pytest.fixture
def talker(windows):
    return write_qwen3(windows.folder / "说话.gguf", GREETING)


def test_the_official_clients_stream(windows, talker):
    with windows.serving(talker) as server:
        clients = Clients(server)
        for stream in (True, False):
            assert clients.chat(stream).choices[0].message.content == TEXT
            assert clients.respond(stream, input="你好").output_text == TEXT
            assert clients.message(stream).content[0].text == TEXT
        assert "<html" in server.ask("/")
        assert "ds4pager_tokens_total" in server.ask("/metrics")
        assert "\\" not in server.ask("/v1/models")["data"][0]["id"]
    assert b"\r" not in server.log.read_bytes()


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_ends_its_reply(windows, small_model, stream):
    endless = {"prompt": "Hi", "ignore_eos": True, "max_tokens": 90_000, "stream": stream}
    with windows.serving(small_model, "-c", 100_000) as server:
        with contextlib.closing(server.send("/v1/completions", endless)) as connection:
            if stream:
                with connection.getresponse() as response:
                    assert next(events(response))["choices"]
            server.wait_until(running=1)
        assert server.wait_until(running=0)["decode"]["tokens"] < 89_000


def test_a_port_that_is_taken_is_named(windows, talker):
    with windows.serving(talker) as server:
        done = windows("serve", "-m", talker, "--device", "cpu", "--port", server.port, status=1)
    assert str(server.port) in only_error(done) and "--port" in only_error(done)


def test_a_restart_changes_no_reply(windows):
    model = write_random_v4(windows.folder / "v4.gguf")
    sampled = {"seed": 1, "max_tokens": 12, "ignore_eos": True, "top_k": 0, "logprobs": True}
    first = [{"role": "user", "content": "Tell me all about it. " * 40}]

    def first_turn(server):
        return server.ask(CHAT, {"messages": first, **sampled})["choices"][0]["message"]

    def second_turn(server, reply):
        messages = [*first, reply, {"role": "user", "content": "And then?"}]
        answer = server.ask(CHAT, {"messages": messages, **sampled})
        return answer["choices"], answer["usage"]["prompt_tokens_details"]["cached_tokens"]

    with windows.serving(model, "--cache-disk", "off") as server:
        unbroken = second_turn(server, first_turn(server))
    with windows.serving(model) as server:
        reply = first_turn(server)
        wait_for(lambda: server.stats()["prompt_cache"]["saves"])
    with windows.serving(model) as server:
        assert second_turn(server, reply) == unbroken and unbroken[1] > 880
        assert server.stats()["prefill"]["tokens"] < 60
    assert "warning" not in server.log.read_text()
