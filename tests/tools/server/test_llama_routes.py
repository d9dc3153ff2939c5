"""What a user of llama-server expects: routes, log-probabilities, several replies, penalties."""

import numpy as np
import pytest
from support.clients import HI, Clients
from support.serving import events, serving

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
PROMPT = "The sky is blue"
IDS = list(PROMPT.encode())
DRAWN = {"seed": 3, "max_tokens": 8, "temperature": 1, "top_k": 0, "ignore_eos": True}
pytestmark = [pytest.mark.sanitize, pytest.mark.filterwarnings("ignore:deprecated")]


@pytest.fixture(scope="module")
def server(tmp_path_factory, small_model):
    with serving(tmp_path_factory.mktemp("llama"), small_model, "-c", 256) as server:
        yield server


def streamed(server, path, body):
    return list(events(server.send(path, body | {"stream": True}).getresponse()))


def log_softmax(logits):
    logits = logits.astype(np.float64)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def test_an_echoed_prompt_has_the_log_probabilities_of_runs_logits(server, program, small_model):
    expected = log_softmax(program.evaluate(small_model, IDS).logits)
    server.ask(TEXT, {"prompt": IDS, "max_tokens": 1})  # would be reused
    create = (
        Clients(server)
        .openai.with_options(_extra_kwargs={"_strict_response_validation": False})
        .completions.create
    )
    choice = create(
        model="m", prompt=IDS, echo=True, logprobs=2, max_tokens=1, temperature=0
    ).choices[0]
    scores = choice.logprobs
    assert choice.text.startswith(PROMPT) and scores.tokens[:-1] == list(PROMPT)
    assert scores.text_offset == list(range(len(IDS) + 1))
    assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
    following = [*IDS[1:], expected[-1].argmax()]
    assert scores.token_logprobs[1:] == pytest.approx(
        expected[np.arange(len(IDS)), following], abs=1e-5
    )
    for likeliest, row in zip(scores.top_logprobs[1:], expected, strict=True):
        assert list(likeliest.values())[:2] == pytest.approx(np.sort(row)[:-3:-1], abs=1e-5)
    only_prompt = create(model="m", prompt=IDS, echo=True, logprobs=0, max_tokens=0).choices[0]
    assert (only_prompt.text, only_prompt.logprobs.token_logprobs) == (
        PROMPT,
        scores.token_logprobs[:-1],
    )


def test_a_chat_has_the_same_log_probabilities_streamed_or_whole(server):
    fields = {"logprobs": True, "top_logprobs": 3, "extra_body": DRAWN | {"temperature": 0}}
    whole, pieces = (
        Clients(server).chat(stream, **fields).choices[0].logprobs.content
        for stream in (False, True)
    )
    assert len(whole) == 8 and [each.to_dict() for each in whole] == [
        each.to_dict() for each in pieces
    ]
    for entry in whole:
        top = [each.logprob for each in entry.top_logprobs]
        assert len(top) == 3 and top == sorted(top, reverse=True) and top[0] == entry.logprob < 0


def test_each_prompt_gets_its_samples_in_order(server):
    prompts = ["One", "The other one"]
    alone = [
        server.ask(TEXT, DRAWN | {"prompt": prompt, "seed": seed})["choices"][0]["text"]
        for prompt in prompts
        for seed in (3, 4)
    ]
    body = DRAWN | {"prompt": prompts, "n": 2}
    answer = server.ask(TEXT, body)
    assert [(c["index"], c["text"]) for c in answer["choices"]] == list(enumerate(alone))
    assert len(set(alone)) == 4
    assert (answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]) == (16, 32)
    chunks = [chunk["choices"][0] for chunk in streamed(server, TEXT, body)]
    assert ["".join(c["text"] for c in chunks if c["index"] == i) for i in range(4)] == alone
    assert [each["content"] for each in server.ask("/completion", body)] == alone
    whole, pieces = (
        Clients(server).chat(stream, n=3, extra_body=DRAWN).choices for stream in (False, True)
    )
    assert [c.message.content for c in whole] == [c.message.content or "" for c in pieces]
    assert [c.finish_reason for c in pieces] == ["length"] * 3


def generated(server, prompt=PROMPT, **fields):
    body = DRAWN | {"prompt": prompt, "return_tokens": True, "temperature": 0} | fields
    return server.ask("/completion", body)["tokens"]


def test_biases_penalties_and_stop_tokens(server):
    a, b = b"ab"
    for bias in ({str(a): 100}, [[a, 100]], [["a", 100]], [[b, 100], [a, 60], [b, False]]):
        assert generated(server, logit_bias=bias) == [a] * 8
    leaning = {"logit_bias": [[a, 100], [b, 70]], "frequency_penalty": 2, "max_tokens": 4}
    for window, expected in [(None, a), (-1, b), (40, b), (2, a), (0, a)]:
        assert generated(server, "a" * 40, **leaning, repeat_last_n=window) == [expected] * 4
    stopped = server.ask(TEXT, leaning | {"prompt": "a", "max_tokens": 40, "stop_token_ids": [b]})
    (choice,) = stopped["choices"]
    assert (set(choice["text"]), choice["finish_reason"]) == ({"a"}, "stop")


def test_completion_in_llama_cpps_terms(server):
    body = {
        "prompt": ["The ", *b"sky"],
        "n_predict": 5,
        "logit_bias": [["a", 100]],
        "n_probs": 2,
        "stop": [""],
    }
    whole = server.ask("/completion", body)
    assert (whole["content"], whole["stop"], whole["stop_type"]) == ("aaaaa", True, "limit")
    assert (whole["prompt"], whole["tokens_evaluated"], whole["tokens_predicted"]) == (
        "The sky",
        7,
        5,
    )
    assert [len(each["top_logprobs"]) for each in whole["completion_probabilities"]] == [2] * 5
    *pieces, last = streamed(server, "/completions", body)
    assert "".join(each["content"] for each in pieces) == "aaaaa"
    assert last["stop"] and not any(each["stop"] for each in pieces)
    stopped = server.ask("/completion", body | {"stop": ["aa"], "include_stop_str_in_output": True})
    assert (stopped["content"], stopped["stop_type"], stopped["stopping_word"]) == (
        "aa",
        "word",
        "aa",
    )


def test_the_routes_that_only_tell(server):
    assert server.ask("/tokenize", {"content": PROMPT})["tokens"] == IDS
    pieces = server.ask("/tokenize", {"content": "aé", "with_pieces": True})["tokens"]
    assert [each["piece"] for each in pieces] == ["a", [0xC3], [0xA9]]
    assert server.ask("/detokenize", {"tokens": [*"aé".encode(), 0xC3]})["content"] == "aé\ufffd"
    assert "`tokens`" in server.ask("/detokenize", {"tokens": [-1]}, status=400)["error"]["message"]
    prompt = server.ask("/apply-template", {"messages": HI})["prompt"]
    count = server.ask(CHAT, {"messages": HI, "max_tokens": 0})["usage"]["prompt_tokens"]
    assert "Hi" in prompt and len(server.ask("/tokenize", {"content": prompt})["tokens"]) == count
    assert server.ask("/props")["default_generation_settings"]["n_ctx"] == 256
    assert "<|im_start|>" in server.ask("/props")["chat_template"]
    assert [slot["n_ctx"] for slot in server.ask("/slots")] == [256] * 4


def test_routes_work_with_and_without_the_version(server):
    assert server.ask("/v1/health") == server.ask("/health")
    assert server.ask("/models") == server.ask("/v1/models")
    assert (
        server.ask("/chat/completions", {"messages": HI, "n_predict": 2})["object"]
        == "chat.completion"
    )
    assert server.ask("/completions", {"model": "m", "prompt": "a"})["object"] == "text_completion"
