"""Options of `serve` that set what a request does unless it says otherwise."""

import pytest
from support.serving import serving
from support.talking_models import GREETING, THOUGHT, write_qwen3

CHAT = "/v1/chat/completions"
HELLO = {"messages": [{"role": "user", "content": "Hello?"}]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_qwen3(tmp_path_factory.mktemp("model") / "m.gguf", THOUGHT + GREETING)


def prompt(server, **fields):
    return server.ask("/apply-template", HELLO | fields)["prompt"]


@pytest.mark.parametrize(
    "options",
    [
        ("--reasoning", "off"),
        ("-rea", 0),
        ("--reasoning-budget", 0),
        ("--reasoning-effort", "none"),
        ("--chat-template-kwargs", '{"enable_thinking": false}'),
    ],
    ids=lambda options: options[0],
)
def test_each_switch_turns_thinking_off_until_a_request_turns_it_on(tmp_path, model, options):
    with serving(tmp_path, model, *options) as server:
        assert prompt(server).endswith("</think>\n\n")
        assert "</think>" not in prompt(server, chat_template_kwargs={"enable_thinking": True})


def test_a_budget_ends_thinking(tmp_path, model):
    with serving(tmp_path, model, "--reasoning-budget", 1, "-n", 20) as server:
        cut, whole = (
            server.ask(CHAT, HELLO | fields)["choices"][0]["message"].get("reasoning_content", "")
            for fields in ({}, {"reasoning_budget": -1})
        )
    assert whole == "Let me see." and len(cut) < len(whole)


def test_the_servers_own_switches(tmp_path, model):
    earlier = {"role": "assistant", "content": "Hi.", "reasoning_content": "Pondering."}
    messages = [*HELLO["messages"], earlier, *HELLO["messages"]]
    options = ("--keep-thinking", "--no-cache-prompt", "--no-webui", "-a", "local")
    with serving(tmp_path, model, *options) as server:
        assert "Pondering." in prompt(server, messages=messages)
        assert "Pondering." not in prompt(server, messages=messages, preserve_thinking=False)
        answers = [server.ask(CHAT, HELLO | more) for more in ({}, {}, {"cache_prompt": True})]
        assert [answer["timings"]["cache_n"] > 0 for answer in answers] == [False, False, True]
        assert server.ask(CHAT, HELLO | {"model": "other"})["model"] == "local"
        server.ask("/", status=404)


def test_its_penalties_count_the_prompt(tmp_path, model):
    body = {"prompt": "z" * 20, "max_tokens": 3, "temperature": 0}
    with serving(tmp_path, model, "--frequency-penalty", -100) as server:
        assert server.ask("/v1/completions", body)["choices"][0]["text"] == "zzz"
        unpenalised = server.ask("/v1/completions", body | {"frequency_penalty": 0})
        assert unpenalised["choices"][0]["text"] != "zzz"
