"""A stream is never silent: agents hang up on comments and pings."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clients import HI, Clients
from support.serving import events, serving, wait_for
from support.small_model import write_small_model
from support.talking_models import GREETING, THOUGHT, write_qwen3

ENDLESS = {"prompt": "Hi", "ignore_eos": True, "max_tokens": -1}
OFTEN = ("--keep-alive", 0.01)
TEXT = b"".join(GREETING).decode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("silence")
    model = write_qwen3(folder / "model.gguf", THOUGHT + GREETING)
    with serving(folder, model, *OFTEN, "-np", 1, "-c", 200_000) as server:
        yield server


@pytest.mark.sanitize
def test_waiting_streams_get_events_that_the_clients_take(server):
    clients, running = Clients(server), server.send("/v1/completions", ENDLESS)
    server.wait_until(running=1)
    with ThreadPoolExecutor() as pool:
        chat = pool.submit(clients.chat, True)
        message = pool.submit(clients.message, True, thinking={"type": "adaptive"})
        response = pool.submit(clients.respond, True, input="Hi")
        server.wait_until(running=1, waiting=3)
        bodies = {
            "chat/completions": {"messages": HI},
            "messages": {"messages": HI},
            "responses": {"input": "Hi"},
            "completions": {"prompt": "Hi"},
            "completion": {"prompt": "Hi"},
        }
        for path, body in bodies.items():
            connection = server.send(f"/v1/{path}", body | {"stream": True})
            real = (e for e in events(connection.getresponse()) if e.get("type") != "ping")
            assert len(list(itertools.islice(real, 5))) == 5
            connection.close()
        running.close()
    assert chat.result().choices[0].message.content == response.result().output_text == TEXT
    assert (message.result().content[-1].text, message.result().stop_reason) == (TEXT, "end_turn")


def test_a_response_in_progress_never_forgets_what_was_sent(tmp_path, small_model):
    """OpenAI's Node client takes that event for the whole response so far."""
    with serving(tmp_path, small_model, "--keep-alive", 1e-9, "-c", 256) as server:
        body = {"input": "Hi", "stream": True, "ignore_eos": True, "max_tokens": 20}
        items = 0
        for event in events(server.send("/v1/responses", body).getresponse()):
            items += event["type"] == "response.output_item.added"
            if event["type"] == "response.in_progress":
                assert len(event["response"]["output"]) == items
    assert items > 0


def test_a_long_prompt_shows_its_progress(tmp_path, program):
    model = write_small_model(tmp_path / "model.gguf")
    count = 100_000  # never read to its end
    body = {"prompt": [5] * count, "stream": True, "return_progress": True}
    with serving(tmp_path, model, *OFTEN, "-c", count + 8, "-b", 32) as server:
        connection = server.send("/completion", body)
        shown = (
            e["prompt_progress"] for e in events(connection.getresponse()) if "prompt_progress" in e
        )
        progress = next(each for each in shown if each["processed"] > 0)
        assert (progress["total"], progress["cache"]) == (count, 0)
        activity = server.stats()["activity"]
        assert (
            progress["processed"]
            <= activity["prompt_tokens_read"]
            < activity["prompt_tokens"]
            == count
        )
        assert server.ask("/slots")[0]["is_processing"]
        wait_for(lambda: server.stats()["counting"]["updates"] > 0)  # the live page is there
        wait_for(
            lambda: "of 100,000 new tokens read" in program("stats", server.process.pid).stdout
        )
        connection.close()
        assert server.wait_until(running=0)["activity"]["prompt_tokens"] == 0
