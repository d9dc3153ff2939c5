"""Reuse of prompts, and many clients at once, on a random DeepSeek V4."""

import contextlib
import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.serving import events, serving, wait_for
from support.small_model import Shape, write_small_model
from support.talking_models import write_random_v4

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
PARAMETERS = {"properties": {"n": {"type": "integer", "minimum": 0, "maximum": 999}}}
TOOL = {"name": "look", "parameters": PARAMETERS | {"required": ["n"]}}
# Its bits do not depend on how a prompt is split, so a wrong state shows as another answer.
EXACT = ("--no-rounding", "-c", 8192, "--vram-slots", 4)


@pytest.fixture(scope="module")
def v4(tmp_path_factory):
    return write_random_v4(tmp_path_factory.mktemp("v4") / "model.gguf")


def text_of(rng, length):
    return [rng.randrange(32, 127) for _ in range(length)]


def continuation(prompt, **fields):
    return {"prompt": prompt, "seed": 1, "max_tokens": 12, "ignore_eos": True, "top_k": 0} | fields


def reused(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("tools", [True, False], ids=["tools", "plain"])
def test_each_of_ten_turns_reads_only_what_is_new(tmp_path, v4, tools):
    """Side requests come between the turns, more of them than the engine holds conversations."""
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go"}]
    common = {"seed": 1, "thinking": {"type": "enabled", "budget_tokens": 5}}
    calling = {"tools": [{"type": "function", "function": TOOL}], "parallel_tool_calls": False}
    rng, last_prompt = random.Random(1), 1
    with serving(tmp_path, v4, "-c", 8192) as server:
        for turn in range(10):
            calls = tools and turn % 3 < 2
            fields = {"tool_choice": "required"} if calls else {"max_tokens": 20}
            before = server.stats()["prefill"]["tokens"]
            answer = server.ask(
                CHAT, {"messages": messages, **common, **fields, **(calling if tools else {})}
            )
            evaluated = server.stats()["prefill"]["tokens"] - before
            prompt = answer["usage"]["prompt_tokens"]
            # The last reply starts with the <think> that ended the last prompt.
            assert evaluated == prompt - reused(answer) <= prompt - (last_prompt - 1)
            last_prompt = prompt

            reply = answer["choices"][0]["message"]
            if turn % 2:  # some clients do not send reasoning back
                reply.pop("reasoning_content", None)
            messages.append(reply)
            if calls:
                (call,) = reply["tool_calls"]
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Found"})
            else:
                messages.append({"role": "user", "content": f"Turn {turn}"})
            for _ in range(20 if turn == 8 else turn % 2):
                server.ask(TEXT, continuation(text_of(rng, 8), max_tokens=1))


@pytest.mark.parametrize(
    ("family", "cache"), [("v4", "1G"), ("v4", "900K"), ("qwen3", "1G"), ("qwen3", "1500K")]
)
def test_reuse_never_changes_the_answer(tmp_path, v4, family, cache):
    """Prompts grow, shrink and branch at random. The small caches must forget some."""
    model = v4
    if family == "qwen3":
        model = write_small_model(tmp_path / "model.gguf", Shape(layers=1, experts=4))
    rng = random.Random(2)
    prompts = [text_of(rng, 530), text_of(rng, 140)]
    with (
        serving(tmp_path / "a", model, *EXACT, "--cache-ram", cache, "-b", 200) as server,
        serving(tmp_path / "b", model, *EXACT, "--cache-ram", 1) as forgetful,
    ):
        for _ in range(14):
            earlier = rng.choice(prompts)
            cut = rng.choice([0, 0, 1, 3, rng.randrange(len(earlier))])
            prompts.append(earlier[: len(earlier) - cut] + text_of(rng, rng.choice([0, 2, 21])))
            expected = forgetful.ask(TEXT, continuation(prompts[-1], cache_prompt=False))
            answer = server.ask(TEXT, continuation(prompts[-1]))
            assert (answer["choices"], reused(expected)) == (expected["choices"], 0)
            held = server.stats()["prompt_cache"]
            assert held["bytes"] <= held["budget"]
        assert held["reused_tokens"] > 1000 and held["conversations"] > 0


@pytest.mark.parametrize("family", ["v4", "qwen3"])
def test_the_same_request_gives_the_same_text(tmp_path, v4, family):
    """In the usual arithmetic, at once and after another conversation has displaced it."""
    model = v4
    if family == "qwen3":
        model = write_small_model(tmp_path / "model.gguf", Shape(layers=2, experts=4))
    rng = random.Random(5)
    with serving(tmp_path, model, "-c", 512) as server:
        for length in (2, 8, 9, 10, 70):
            request = continuation(text_of(rng, length), max_tokens=40)
            first, again = (server.ask(TEXT, request) for _ in range(2))
            server.ask(TEXT, continuation(text_of(rng, 30), max_tokens=1))
            later = server.ask(TEXT, request)
            assert first["choices"] == again["choices"] == later["choices"]
            assert reused(again) == reused(later) == length - 1


def test_a_shared_system_prompt_gets_a_snapshot(tmp_path, v4):
    rng = random.Random(3)
    system = text_of(rng, 300)
    with serving(tmp_path, v4, "-c", 512) as server:
        answers = [server.ask(TEXT, continuation([*system, i, 1, 2])) for i in range(3)]
    assert [reused(answer) for answer in answers] == [0, 0, 300]


def test_cache_prompt_false_reproduces_a_fresh_run(tmp_path, program, v4):
    prompt = text_of(random.Random(4), 60)
    options = ("--tokens", ",".join(map(str, prompt)), "--seed", 1, "--top-k", 0, "--ignore-eos")
    fresh = program.run(v4, *options, "-n", 200).stdout
    with serving(tmp_path, v4, "-c", 512) as server:
        for length in range(4, 60, 4):  # leaves the state of the other arithmetic
            server.ask(TEXT, continuation(prompt[:length], max_tokens=1))
        answer = server.ask(TEXT, continuation(prompt, max_tokens=200, cache_prompt=False))

    def letters(text):  # `run` replaces broken characters in its own way
        return [character for character in text if character.isascii() and character.isalnum()]

    assert reused(answer) == 0
    assert letters(answer["choices"][0]["text"]) == letters(fresh) != []


def test_penalties_and_biases_change_the_answer(tmp_path, v4):
    fond = {
        "logit_bias": {str(ord("a")): 100, str(ord("b")): 100},
        "temperature": 0,
        "max_tokens": 40,
    }
    with serving(tmp_path, v4, "-c", 512) as server:

        def longest_lead(**fields):
            text = server.ask(TEXT, continuation([1], **fond, **fields))["choices"][0]["text"]
            assert set(text) <= {"a", "b"}
            return abs(text.count("a") - text.count("b"))

        assert longest_lead(frequency_penalty=2) <= 4
        assert longest_lead(frequency_penalty=-2) >= 36


def test_a_cancelled_prompt_keeps_its_prefix_and_its_stream_stays_alive(tmp_path, v4):
    rng = random.Random(5)
    start, rest = text_of(rng, 100), text_of(rng, 100_000)
    options = (*EXACT, "-c", 200_000, "-b", 64, "--keep-alive", 0.01)
    with serving(tmp_path, v4, *options) as server:
        server.ask(TEXT, continuation(start))
        with contextlib.closing(
            server.send(TEXT, continuation(start + rest, stream=True))
        ) as client:
            assert next(events(client.getresponse()))["choices"][0]["text"] == ""
            wait_for(lambda: server.stats()["prefill"]["tokens"] > 800)
        read = server.wait_until(running=0)["prefill"]["tokens"]
        assert read < len(rest)
        prompt = (start + rest)[: read + 5]
        answer = server.ask(TEXT, continuation(prompt))
        assert reused(answer) > read - 512 - 64  # a snapshot ends the chunk after each 512 tokens
        assert (
            answer["choices"]
            == server.ask(TEXT, continuation(prompt, cache_prompt=False))["choices"]
        )


def streamed_text(event):
    """What an event of any of the protocols adds to the answer."""
    if "choices" in event:
        (choice,) = event["choices"]
        return choice.get("text") or choice.get("delta", {}).get("content") or ""
    if event["type"] == "response.output_text.delta":
        return event["delta"]
    return event.get("delta", {}).get("text", "") if event["type"] == "content_block_delta" else ""


def own_request(client):
    """Each client has a protocol, a prompt and a seed, and so an answer of its own."""
    question = f"No. {client}? " * (1 + client % 3)
    messages = [{"role": "user", "content": question}]
    path, fields = [
        (TEXT, {"prompt": question, "max_tokens": 8}),
        (CHAT, {"messages": messages, "max_tokens": 8}),
        ("/v1/responses", {"input": question, "max_output_tokens": 8}),
        ("/v1/messages", {"messages": messages, "max_tokens": 8}),
    ][client % 4]
    return path, fields | {"seed": client, "stream": True, "ignore_eos": True}


@pytest.mark.sanitize
def test_clients_that_come_and_go_get_their_own_answers(tmp_path, v4):
    """DS4P_STORM_SECONDS=60 makes it a long one."""
    seconds = float(os.environ.get("DS4P_STORM_SECONDS", 3))

    def visit(client, patience=None):
        with contextlib.closing(server.send(*own_request(client))) as connection:
            if patience == 0:
                return ""
            response = connection.getresponse()
            assert response.status == 200
            with response:
                heard = events(response)
                if patience is not None:
                    heard = (event for _, event in zip(range(patience), heard, strict=False))
                return "".join(map(streamed_text, heard))

    def storm(client):
        rng, end, whole = random.Random(client), time.monotonic() + seconds / 2, 0
        while time.monotonic() < end:
            patience = rng.choice([None, 0, 1, rng.randrange(2, 8)])
            text = visit(client, patience)
            assert (
                text == expected[client] if patience is None else expected[client].startswith(text)
            )
            whole += patience is None
        assert visit(client) == expected[client]
        return whole + 1

    def half():
        with ThreadPoolExecutor(32) as pool:
            answers = sum(pool.map(storm, range(32)))
        stats = server.wait_until(running=0)
        # Held prompts have a bound of their own.
        heap = stats["heap"].get("allocated_bytes", 0) - stats["prompt_cache"]["bytes"]
        return answers, heap, stats

    with serving(
        tmp_path, v4, *EXACT, "--think", "off", "--cache-ram", "4M", "--queue", 200
    ) as server:
        expected = [visit(client) for client in range(32)]
        assert len(set(expected)) == 32
        (first, earlier, _), (second, heap, stats) = half(), half()
    requests = stats["server"]["requests"]
    print(json.dumps({"answers": first + second, "heap": [earlier, heap], **requests}))
    assert (stats["leases"], requests["failed"]) == (0, 0)
    assert requests["cancelled"] > 0
    assert stats["heap"]["allocator"] != "jemalloc" or heap - earlier < 1 << 20
