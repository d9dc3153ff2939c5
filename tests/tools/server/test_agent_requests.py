"""What agents and other servers' clients send: no history or list of tools is ever refused."""

import base64
import json
import re
from pathlib import Path

import anthropic
import openai
import pytest
from reciting_model import write_model
from support.clients import HI, Clients
from support.serving import events, serving
from support.talking_models import GREETING, THOUGHT, write_qwen3, write_random_v4

pytestmark = pytest.mark.sanitize

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
READ = {"name": "read", "description": "Reads.", "parameters": SCHEMA}
PICTURE = base64.b64encode(bytes(range(256)) * 20_000).decode()  # more than any text may be
IMAGE_NOTE = "[An image was left out here: you can read only text.]"
PATCH = '*** "é" \\ 😀\n+line'
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def call(name, **arguments):
    """As a model writes it, a few bytes to a token."""
    text = f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>\n"
    return [text[i : i + 12].encode() for i in range(0, len(text), 12)]


def server_of(pieces):
    @pytest.fixture(scope="module")
    def fixture(tmp_path_factory):
        folder = tmp_path_factory.mktemp("agents")
        model = write_qwen3(folder / "model.gguf", pieces)
        with serving(folder, model, "-c", 4096) as server:
            yield server

    return fixture


server = server_of(THOUGHT + GREETING)
caller = server_of(
    THOUGHT
    + call("docs__read", path="a/long/way/down")
    + call("patch", input=PATCH)
    + call("tool_search", query="x")
)


def prompt_of(server, **fields):
    return server.ask("/apply-template", {"messages": HI} | fields)["prompt"]


def assert_reads_as(server, path, body, **chat):
    """The engine reuses all but the last token of a prompt that it has just read."""
    server.ask(path, body | {"max_tokens": 0})
    usage = server.ask(CHAT, chat | {"max_tokens": 0})["usage"]
    counted = server.ask(path + ("/count_tokens" if path == MESSAGES else "/input_tokens"), body)
    assert usage["prompt_tokens"] == counted["input_tokens"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1


def tool_loop(result, name="read", arguments="{}"):
    made = {"id": "1", "function": {"name": name, "arguments": arguments}}
    return [*HI, {"role": "assistant", "tool_calls": [made]}, {"role": "tool", "content": result}]


def anthropic_loop(*result):
    used = {"type": "tool_use", "id": "1", "name": "read", "input": {}}
    given = {"type": "tool_result", "tool_use_id": "1", "content": list(result)}
    turns = [{"role": "assistant", "content": [used]}, {"role": "user", "content": [given]}]
    return {"messages": [*HI, *turns], "thinking": {"type": "between_tools"}}


@pytest.mark.parametrize(
    ("part", "text"),
    [
        ({"type": "image", "source": {"type": "base64", "data": PICTURE}}, IMAGE_NOTE),
        ({"type": "document", "title": "T", "source": {"type": "text", "data": "D"}}, "T\n\nD"),
        ({"type": "document", "source": {"type": "content", "content": "C"}}, "C"),
        (
            {"type": "document", "source": {"type": "url"}},
            IMAGE_NOTE.replace("An image", "A document"),
        ),
        (
            {"type": "search_result", "source": "S", "title": "T", "content": [{"text": "C"}]},
            "T\n\nS\n\nC",
        ),
        ({"type": "tool_reference", "tool_name": "read"}, "The tool read is available."),
        ({"type": "weather", "degrees": 3}, '[{"type": "weather", "degrees": 3}]'),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_any_part_of_a_result_becomes_text(server, part, text):
    assert_reads_as(server, MESSAGES, anthropic_loop(part), messages=tool_loop(text))


def test_pictures_become_notes_in_every_api_with_one_warning(server):
    look = [{"role": "user", "content": f"Look\n\n{IMAGE_NOTE}"}]
    for _ in range(2):
        parts = ["Look", {"type": "image_url", "image_url": {"url": "data:,"}}]
        assert_reads_as(
            server, CHAT, {"messages": [{"role": "user", "content": parts}]}, messages=look
        )
    assert server.log.read_text().count("`image_url`") == 1
    ollama = {"role": "user", "content": "Look", "images": ["AAAA"]}
    assert_reads_as(server, CHAT, {"messages": [ollama]}, messages=look)
    items = [
        {"type": "function_call", "call_id": "1", "name": "read", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_image"}]},
    ]
    assert_reads_as(server, RESPONSES, {"input": [*HI, *items]}, messages=tool_loop(IMAGE_NOTE))


def test_a_chat_may_have_the_blocks_of_other_apis(server):
    expected = prompt_of(server, messages=tool_loop("R"))
    blocks = anthropic_loop({"type": "text", "text": "R"})["messages"]
    assert prompt_of(server, messages=blocks) == expected
    blocks[1] |= tool_loop("R")[1]  # LangChain sends the call in both forms
    assert prompt_of(server, messages=blocks) == expected


def test_an_odd_history_and_empty_fields_are_taken(server):
    odd = [{"role": "critic", "content": 7}, {"role": "user", "content": [{"type": "hologram"}]}]
    note = "[Something of the type hologram was left out here.]"
    plain = [{"role": "user", "content": text} for text in ("7", note)]
    empty = {"tools": [None], "tool_choice": "", "documents": [], "top_n_sigma": 0}
    assert prompt_of(server, messages=odd, **empty) == prompt_of(server, messages=plain)
    assert_reads_as(server, RESPONSES, {"input": odd, "previous_response_id": ""}, messages=plain)
    server.ask(MESSAGES, {"messages": [*HI, {"role": "assistant", "content": []}]})


def test_a_small_body_cannot_make_a_huge_prompt(server):
    tool = {"name": "late", "description": "x " * 50_000, "input_schema": {}, "defer_loading": True}
    body = anthropic_loop(*[{"type": "tool_reference", "tool_name": "late"}] * 100) | {
        "tools": [tool]
    }
    assert server.ask(f"{MESSAGES}/count_tokens", body)["input_tokens"] < 110_000
    many = [{"type": "function", "name": f"f{i}"} for i in range(5000)]
    space = {"type": "namespace", "name": "n", "description": tool["description"], "tools": many}
    server.ask(RESPONSES, {"input": "Hi", "tools": [space]}, status=413)


def test_an_effort_that_changes_late_keeps_the_prefix(tmp_path):
    turns = [*HI, {"role": "assistant", "content": "Yes"}, *HI]
    lates = {
        RESPONSES: ("input", {"type": "configuration_update", "reasoning": {"effort": "max"}}),
        MESSAGES: ("messages", {"role": "system", "output_config": {"effort": "max"}}),
    }
    with serving(
        tmp_path, write_random_v4(tmp_path / "v4.gguf"), "-c", 2048, "--think", "on"
    ) as server:
        for path, (key, late) in lates.items():
            server.ask(path, {key: turns[:1], "max_tokens": 0})
            before = server.stats()["server"]["tokens"]["reused"]
            server.ask(path, {key: [*turns, late], "max_tokens": 0})
            assert server.stats()["server"]["tokens"]["reused"] > before


def test_v4_1_takes_xhigh_for_high_and_any_number(tmp_path):
    model = write_random_v4(tmp_path / "v4.gguf")
    with serving(tmp_path, model, "-c", 2048, "--chat-template", "deepseek4.1") as server:
        for effort, number in ("xhigh", 75), ("max", 100), (1, 1), (37, 37), (100, 100):
            assert f"Effort: {number} " in prompt_of(server, reasoning_effort=effort)
        assert "Effort: 9 " in prompt_of(server, reasoning={"effort": 9})
        word = {"reasoning_effort": "low"}
        assert "Effort: 50 " in prompt_of(server, reasoning_effort=9, chat_template_kwargs=word)
        assert "Effort" not in prompt_of(server, reasoning_effort=0)


def test_a_numbered_effort_turns_another_models_thinking_on_with_a_warning(tmp_path):
    model = write_random_v4(tmp_path / "v4.gguf")
    with serving(tmp_path, model, "-c", 2048, "--chat-template", "qwen3.6") as server:
        assert prompt_of(server, reasoning_effort=50) == prompt_of(server, enable_thinking=True)
        assert "efforts are words" in server.log.read_text()


def test_glm_5_3_is_made_to_skip_thinking_with_one_warning(tmp_path):
    model = write_random_v4(tmp_path / "v4.gguf")
    with serving(tmp_path, model, "-c", 2048, "--chat-template", "glm-5.3") as server:
        assert prompt_of(server).endswith("<think>")
        assert "cannot turn thinking off" not in server.log.read_text()
        for fields in {"reasoning_effort": "none"}, {"enable_thinking": False}:
            assert prompt_of(server, **fields).endswith("<think></think>")
        assert server.log.read_text().count("cannot turn thinking off") == 1


def test_a_late_effort_limits_the_thinking(server):
    late = {"type": "configuration_update", "reasoning": {"effort": "none"}}
    answer = server.ask(RESPONSES, {"input": [*HI, late], "max_tokens": 12})
    assert answer["output"][0]["content"][0]["text"] == "Let me"


def test_a_result_may_be_any_json(server):
    assert '{"rows": [1]}' in prompt_of(server, messages=tool_loop({"rows": [1]}))
    assert "[1, 2]" in prompt_of(server, messages=tool_loop([1, 2]))
    assert prompt_of(server, messages=tool_loop(None)) == prompt_of(server, messages=tool_loop(""))


def types_in(package, pattern):
    """Every `type` that an SDK's parameters can have."""
    files = (Path(package.__file__).parent / "types").glob(pattern)
    found = {
        t for f in files for t in re.findall(r'type: Required\[Literal\["(\w+)"', f.read_text())
    }
    assert len(found) > 20
    return sorted(found)


def test_no_type_that_the_sdks_know_is_refused_in_a_history_or_among_tools(server):
    for kind in types_in(openai, "responses/*param*.py"):
        thing = {"type": kind, "role": "user"}
        server.ask(
            f"{RESPONSES}/input_tokens",
            {"input": [*HI, thing, {"role": "user", "content": [thing]}], "tools": [thing]},
        )
    for kind in types_in(anthropic, "beta/*param.py"):
        turns = [
            {"role": role, "content": [{"type": kind}]}
            for role in ("user", "assistant", "system", "user")
        ]
        server.ask(f"{MESSAGES}/count_tokens", {"messages": turns, "tools": [{"type": kind}]})


def test_hosted_tools_are_left_out_with_one_warning(server):
    tools = [{"type": "web_search_2099"}, {"type": "function", **READ}]
    for _ in range(2):
        assert_reads_as(
            server, RESPONSES, {"input": "Hi", "tools": tools}, messages=HI, tools=tools[1:]
        )
    assert server.log.read_text().count("`web_search_2099`") == 1


def test_allowed_tools_narrow_the_list(server):
    tools = [{"type": "function", "function": each} for each in (READ, {"name": "write"})]
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "read"}}]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    assert prompt_of(server, tools=tools, tool_choice=choice) == prompt_of(server, tools=tools[:1])


def announcement(tool):
    return f"This tool is now available, and is called like the others:\n{json.dumps(tool)}"


def test_a_tool_that_comes_late_stays_late(server):
    late = {"name": "late", "parameters": SCHEMA}
    listed = [{"type": "function", **READ}]
    body = anthropic_loop({"type": "tool_reference", "tool_name": "late"})
    body["tools"] = [
        {"name": "late", "input_schema": SCHEMA, "defer_loading": True},
        {"name": "read", "description": "Reads.", "input_schema": SCHEMA},
    ]
    assert_reads_as(server, MESSAGES, body, messages=tool_loop(announcement(late)), tools=listed)

    added = [{"type": "function", **late}]
    told = [*HI, {"role": "system", "content": announcement(late)}]
    for item in (
        {"type": "additional_tools", "role": "developer", "tools": added},
        {"type": "configuration_update", "tools": {"add": [{"definition": added[0]}]}},
    ):
        body = {"input": [*HI, item], "tools": listed}
        assert_reads_as(server, RESPONSES, body, messages=told, tools=listed)
    first = {"input": [{"type": "additional_tools", "tools": listed}, *HI]}
    assert_reads_as(server, RESPONSES, first, messages=HI, tools=listed)


CODEX_TOOLS = [
    {
        "type": "namespace",
        "name": "docs",
        "description": "Docs.",
        "tools": [{"type": "function", **READ}],
    },
    {"type": "custom", "name": "patch", "description": "Edits."},
    {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}},
]


@both_ways
def test_calls_come_back_in_the_form_of_their_tools(caller, stream):
    answer = Clients(caller).respond(stream, input="Hi", tools=CODEX_TOOLS)
    _, read, patch, search = answer.output
    assert (read.type, read.namespace, read.name) == ("function_call", "docs", "read")
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", PATCH)
    assert (search.type, search.arguments) == ("tool_search_call", {"query": "x"})

    found = {"type": "tool_search_output", "call_id": search.call_id, "tools": []}
    results = [
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "Patched"},
        {"type": "function_call_output", "call_id": read.call_id, "output": "Read"},
    ]
    items = [*HI, *(item.to_dict() for item in answer.output), found, *results]
    made = [
        ("docs__read", read.arguments),
        ("patch", {"input": PATCH}),
        ("tool_search", {"query": "x"}),
    ]
    calls = [{"function": {"name": name, "arguments": given}} for name, given in made]
    reply = {"role": "assistant", "reasoning_content": "Let me see.", "tool_calls": calls}
    messages = [
        *HI,
        reply,
        *({"role": "tool", "content": text} for text in ("Read", "Patched", "")),
    ]
    assert_reads_as(
        caller,
        RESPONSES,
        {"input": items, "tools": CODEX_TOOLS},
        messages=messages,
        tools=CODEX_TOOLS,
    )


def test_a_custom_tools_input_is_streamed_as_text(caller):
    body = {"input": "Hi", "tools": CODEX_TOOLS, "stream": True}
    stream = events(caller.send(RESPONSES, body).getresponse())
    assert (
        "".join(e["delta"] for e in stream if e["type"] == "response.custom_tool_call_input.delta")
        == PATCH
    )


@both_ways
def test_the_older_form_of_a_call(caller, stream):
    choice = Clients(caller).chat(stream, functions=[READ | {"name": "docs__read"}]).choices[0]
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    assert json.loads(choice.message.function_call.arguments) == {"path": "a/long/way/down"}
    older = [
        *HI,
        {"role": "assistant", "function_call": {"name": "read"}},
        {"role": "function", "content": "R"},
    ]
    assert prompt_of(caller, messages=older) == prompt_of(caller, messages=tool_loop("R"))


@both_ways
def test_a_cut_call_is_no_call(caller, stream):
    clients, cut = Clients(caller), len(THOUGHT) + 6
    tools = [{"type": "function", "function": READ}]
    choice = clients.chat(stream, tools=tools, max_tokens=cut).choices[0]
    assert choice.finish_reason == "length" and not choice.message.content
    assert bool(choice.message.tool_calls) == stream
    response = clients.respond(stream, input="Hi", tools=CODEX_TOOLS, max_output_tokens=cut)
    assert [item.status for item in response.output] == ["completed", "incomplete"][: 1 + stream]
    tools = [{"name": "read", "input_schema": SCHEMA}]
    assert clients.message(stream, tools=tools, max_tokens=cut).stop_reason == "max_tokens"


def test_stored_items_are_found_and_lost_ones_left_out(server):
    first = server.ask(RESPONSES, {"input": "Hi", "max_output_tokens": 6})
    assert [item["status"] for item in first["output"]] == ["completed", "incomplete"]
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    reply = {"role": "assistant", "content": "Hello", "reasoning_content": "Let me see."}
    keep = {"preserve_thinking": True}
    body = {"input": [*HI, *references, {"id": "msg_lost"}, *HI]} | keep
    assert_reads_as(server, RESPONSES, body, messages=[*HI, reply, *HI], **keep)


def test_reasoning_comes_back_in_any_clients_field(server):
    def prompt(**reply):
        turns = [*HI, {"role": "assistant", "content": "A"} | reply, *HI]
        return prompt_of(server, messages=turns, chat_template_kwargs={"preserve_thinking": True})

    expected = prompt(reasoning_content="Why")
    assert "Why" in expected
    assert prompt(reasoning="Why") == prompt(thinking="Why") == expected
    assert prompt(reasoning_details=[{"type": "reasoning.text", "text": "Why"}]) == expected
    for kind, key in [("thinking", "thinking"), ("reasoning", "reasoning"), ("reasoning", "text")]:
        assert prompt(content=[{"type": kind, key: "Why"}, {"text": "A"}]) == expected

    body = {"input": "Hi", "store": False, "include": ["reasoning.encrypted_content"]}
    sealed = {
        "type": "reasoning",
        "encrypted_content": server.ask(RESPONSES, body)["output"][0]["encrypted_content"],
    }
    body = {
        "input": [*HI, sealed, {"role": "assistant", "content": "A"}, *HI],
        "clear_thinking": False,
    }
    reply = {"role": "assistant", "content": "A", "reasoning": "Let me see."}
    assert_reads_as(server, RESPONSES, body, messages=[*HI, reply, *HI], preserve_thinking=True)


def test_claude_codes_way_to_keep_thinking(server):
    blocks = [{"type": "thinking", "thinking": "Why"}, {"type": "text", "text": "A"}]
    body = {"messages": [*HI, {"role": "assistant", "content": blocks}, *HI]}

    def count(keep):
        edits = {"edits": [{"type": "clear_thinking_20251015", "keep": keep}]}
        answer = server.ask(f"{MESSAGES}/count_tokens", body | {"context_management": edits})
        return answer["input_tokens"]

    assert count("all") == count({"type": "all"}) > count({"type": "thinking_turns", "value": 1})


def test_claude_codes_greeting_is_not_refused(server):
    connection = server.send("/api/hello", method="HEAD")
    assert connection.getresponse().status == 200
    connection.close()


THINKING_OFF = [
    {"reasoning_effort": "none"},
    {"reasoning": {"enabled": False}},
    {"reasoning": {"effort": "none"}},
    {"thinking": {"type": "disabled"}, "reasoning_effort": "high"},
    {"thinking": False},
    {"think": False},
    {"think": 0},
    {"thinking_budget": "0"},
    {"enable_thinking": False},
    {"thinking_budget_tokens": 0},
    {"chat_template_kwargs": {"enable_thinking": False, "persona": 1}},
    {"chat_template_kwargs": {"thinking_mode": "chat"}},
]
THINKING_ON = [
    {"reasoning_effort": "high"},
    {"reasoning": {"max_tokens": 100}},
    {"reasoning": {"enabled": True}},
    {"thinking": {"type": "enabled", "budget_tokens": 1024}},
    {"think": "high"},
    {"think": True},
    {"enable_thinking": True, "thinking_token_budget": -1},
    {"chat_template_kwargs": {"thinking": True}},
]


def test_every_spelling_of_the_thinking_switch(server):
    thinking = server.ask(f"{CHAT}/input_tokens", {"messages": HI})["input_tokens"]
    assert {prompt_of(server, **fields) for fields in THINKING_OFF} == {
        prompt_of(server) + "<think>\n\n</think>\n\n"
    }
    for fields in THINKING_ON:  # this API does not think by default
        assert (
            server.ask(f"{MESSAGES}/count_tokens", {"messages": HI} | fields)["input_tokens"]
            == thinking
        )
    hidden = server.ask(CHAT, {"messages": HI, "reasoning": {"exclude": True}})["choices"][0][
        "message"
    ]
    assert "reasoning_content" not in hidden and hidden["content"].startswith("Hello")


def test_a_model_that_cannot_think_answers_without_and_warns_once(tmp_path):
    with serving(tmp_path, write_model(tmp_path / "model.gguf", GREETING), "-c", 512) as server:
        assert {prompt_of(server, **fields) for fields in THINKING_ON + THINKING_OFF} == {
            prompt_of(server)
        }
        assert server.log.read_text().count("has no thinking mode") == 1


def test_a_reply_is_continued_when_asked(server):
    begun = [*HI, {"role": "assistant", "content": "Well,"}]
    assert prompt_of(
        server, messages=begun, continue_final_message=True, add_generation_prompt=False
    ).endswith("Well,")
    assert prompt_of(server, messages=begun).endswith("assistant\n")


@both_ways
def test_an_answer_carries_the_name_that_was_asked_for(server, stream):
    clients = Clients(server)
    answers = clients.chat(stream), clients.respond(stream, input="Hi"), clients.message(stream)
    assert {answer.model for answer in answers} == {"any"}
