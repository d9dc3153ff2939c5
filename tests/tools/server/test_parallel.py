"""Several requests at once: each gets what it would have got alone."""

import contextlib
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.serving import events, serving
from support.small_model import Shape, write_small_model
from support.talking_models import write_random_v4

TEXT = "/v1/completions"
ENDLESS = {"prompt": "Hi", "ignore_eos": True, "max_tokens": -1}


@pytest.fixture(scope="module", params=["v4", "qwen3"])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("parallel") / "model.gguf"
    return (
        write_random_v4(path) if request.param == "v4" else write_small_model(path, Shape(layers=1))
    )


def request_for(seed, length, tokens=40, **fields):
    rng = random.Random(seed)
    prompt = [32 + seed] + [rng.randrange(32, 127) for _ in range(length - 1)]
    sampling = {"seed": seed, "top_k": 0, "logprobs": 1, "ignore_eos": True}
    return {"prompt": prompt, "max_tokens": tokens, **sampling, **fields}


def ask_all(server, bodies, at_once):
    with ThreadPoolExecutor(at_once) as pool:
        return [
            answer["choices"] for answer in pool.map(lambda body: server.ask(TEXT, body), bodies)
        ]


@contextlib.contextmanager
def beside_an_endless_one(server):
    with contextlib.closing(server.send(TEXT, ENDLESS | {"stream": True})) as connection:
        next(events(connection.getresponse()))
        yield


@pytest.mark.sanitize
def test_company_changes_no_reply(tmp_path, model):
    lengths = [300, 2, 9, 140, 31, 220]
    bodies = [request_for(seed, length, n=1 + seed % 2) for seed, length in enumerate(lengths)]
    options = ("-c", 100_000, "-b", 64, "--vram-slots", 8)
    with serving(tmp_path / "alone", model, *options, "-np", 1) as server:
        expected = ask_all(server, bodies, 6)
        assert server.stats()["sequences"]["shared_passes"] == 0
    with serving(tmp_path, model, *options) as server, beside_an_endless_one(server):
        assert ask_all(server, bodies, 6) == expected
        assert server.stats()["sequences"]["shared_passes"] >= 39


@pytest.mark.sanitize
def test_when_the_context_is_full_requests_wait(tmp_path, model):
    """Each grows to nearly all of it."""
    bodies = [request_for(seed, 5 + 30 * seed, 500 - 30 * seed) for seed in range(4)]
    with serving(tmp_path / "alone", model, "-c", 512, "-np", 1) as server:
        expected = ask_all(server, bodies, 1)
    with serving(tmp_path, model, "-c", 512) as server:
        assert ask_all(server, bodies, 4) == expected
        assert server.stats()["server"]["requests"]["completed"] == 4


def test_a_short_request_does_not_wait_for_a_long_prompt(tmp_path, model):
    with serving(tmp_path, model, "-c", 400_000, "-b", 32) as server:
        expected = server.ask(TEXT, request_for(1, 20, cache_prompt=False))["choices"]
        with contextlib.closing(server.send(TEXT, request_for(2, 300_000))):
            server.wait_until(running=1)
            assert server.ask(TEXT, request_for(1, 20, cache_prompt=False))["choices"] == expected
            (long,) = [slot for slot in server.ask("/slots") if slot["is_processing"]]
            assert 0 < long["n_prompt_tokens_processed"] < long["n_prompt_tokens"]
        assert server.wait_until(running=0)["server"]["requests"]["cancelled"] == 1


def test_short_requests_do_not_starve_a_long_prompt(tmp_path, model):
    with (
        serving(tmp_path, model, "-c", 100_000, "-b", 128) as server,
        ThreadPoolExecutor(7) as pool,
    ):
        long = pool.submit(server.ask, TEXT, request_for(1, 1500, 1))

        def pester(seed):
            for count in itertools.count():
                if long.done() or count == 500:
                    return count
                server.ask(TEXT, request_for(seed, 60, 1, cache_prompt=False))

        assert max(pool.map(pester, range(2, 8))) < 500


def test_prompts_that_begin_alike_are_read_once(tmp_path, model):
    common = request_for(1, 3000)["prompt"]
    bodies = [request_for(seed, 10) for seed in range(3)]
    bodies = [body | {"prompt": common + body["prompt"]} for body in bodies]
    with serving(tmp_path, model, "-c", 100_000, "-b", 64) as server:
        ask_all(server, bodies, 3)
        assert server.stats()["prefill"]["tokens"] < 3000 + 2 * 1100


@pytest.mark.sanitize
def test_slots_and_the_queue_are_counted_apart(tmp_path, small_model):
    with (
        serving(tmp_path, small_model, "-np", 2, "--queue", 1, "-c", 400_000) as server,
        contextlib.ExitStack() as stack,
    ):
        assert server.ask("/props")["total_slots"] == 2
        sent = []
        for state in [(1, 0), (2, 0), (2, 1)]:
            sent.append(stack.enter_context(contextlib.closing(server.send(TEXT, ENDLESS))))
            server.wait_until(*state)
        assert [(slot["id"], slot["is_processing"]) for slot in server.ask("/slots")] == [
            (0, True),
            (1, True),
        ]
        server.ask(TEXT, ENDLESS, status=429)
        sent[0].close()
        assert server.wait_until(running=2)["server"]["requests"]["cancelled"] == 1
