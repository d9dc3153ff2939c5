"""Prompts with tools equal what each family's own template gives."""

import copy
import json

import pytest
from support.text_models import ask
from tool_formats import FAMILIES, WITH_TEMPLATE, deepseek_encoder, driver_request
from transformers.utils.chat_template_utils import render_jinja_template

ON, OFF, MAX_EFFORT = 1, 2, 4
TOOLS = [
    {
        "name": "weather",
        "description": ' Today\'s "weather" <é>\x1f\n',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "城市 ", "enum": ["Oslo", "北京"]},
                "days": {"type": ["number", "null"], "default": None, "minimum": 0.1},
                "at": {"items": {}, "examples": [1e-7, 1e16, 1500.0, -0.25, []], "x": True},
            },
            "required": ["city"],
            "additionalProperties": False,
        },
    },
    {"name": "now"},
]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


CALLS = [call("weather", city='a\n"b"', days=0.1, at=[{"é": None}], on=True, no=None), call("now")]
LOOP = [
    say("system", "Be brief."),
    say("user", "Weather?"),
    say("assistant", " Checking.\n", reasoning_content="\nHm.", tool_calls=CALLS),
    say("tool", "Sunny"),
    say("tool", " 12:00\n"),
    say("assistant", "", reasoning_content="More.", tool_calls=CALLS[1:]),
    say("tool", ""),
    say("assistant", "Sunny.", reasoning_content="Done."),
    say("user", "Again"),
    say("assistant", "", tool_calls=CALLS[:1]),
    say("tool", "Rain"),
    say("user", "And hurry"),
]
# A conversation at each point where it asks for a reply, with and without its system message.
CASES = [(LOOP[a:b], t) for a in (0, 1) for b in (2, 5, 7, 9, 11, 12) for t in (TOOLS, [])]


def wrapped(tools):
    return [{"type": "function", "function": tool} for tool in tools]


def for_granite(messages):
    """Its template has no place for calls, so a reply goes back as the model wrote it."""
    calls = [[call["function"] for call in m.get("tool_calls", [])] for m in messages]
    written = [f"<tool_call>{json.dumps(c, ensure_ascii=False)}" if c else "" for c in calls]
    return [m | {"content": m["content"] + text} for m, text in zip(messages, written, strict=True)]


@pytest.mark.parametrize("name", WITH_TEMPLATE)
def test_prompts_equal_the_published_template(tmp_path, name):
    template = FAMILIES[name].template()
    model = FAMILIES[name].write(tmp_path, template)

    def expected(messages, tools):
        return render_jinja_template(
            [for_granite(messages) if name == "granite-3.1" else messages],
            tools=wrapped(tools) or None,
            chat_template=template,
            add_generation_prompt=True,
        )[0][0]

    before = [expected(*case) for case in CASES]  # Granite's has the date, which may change
    replies = ask(model, [driver_request(*case) for case in CASES])
    wholes = ask(model, [reply["text"] for reply in replies])
    for case, earlier, reply, whole in zip(CASES, before, replies, wholes, strict=True):
        assert reply["text"] == (earlier if reply["text"] == earlier else expected(*case))
        assert (reply["format"], reply["ids"]) == (name, whole["ids"])


@pytest.mark.parametrize("keeps", [ON, OFF])
@pytest.mark.parametrize("think", [ON, OFF])
@pytest.mark.parametrize("name", ["qwen3.6", "qwen3.8", "glm-4.7"])
def test_kept_reasoning_is_the_templates_own_option(tmp_path, name, keeps, think):
    template = FAMILIES[name].template()
    requests = [driver_request(*case, keep_reasoning=keeps, think=think) for case in CASES]
    replies = ask(FAMILIES[name].write(tmp_path, template), requests)
    for (messages, tools), reply in zip(CASES, replies, strict=True):
        (expected,), _ = render_jinja_template(
            [messages],
            tools=wrapped(tools) or None,
            chat_template=template,
            add_generation_prompt=True,
            preserve_thinking=keeps == ON,
            clear_thinking=keeps != ON,
            enable_thinking=think == ON,
        )
        assert reply["text"] == expected


@pytest.mark.parametrize(
    ("think", "effort", "keeps"),
    [(ON, 0, False), (ON, 0, True), (ON, MAX_EFFORT, False), (OFF, MAX_EFFORT, False)],
)
@pytest.mark.parametrize("schema", [None, {"type": "array"}])
def test_deepseek_v4_equals_its_makers_encoder(tmp_path, think, effort, keeps, schema):
    fields = {"think": think, "effort": effort, "schema": schema and json.dumps(schema)}
    fields["keep_reasoning"] = ON if keeps else 0
    model = FAMILIES["deepseek4"].write(tmp_path)
    replies = ask(model, [driver_request(*case, **fields) for case in CASES])
    for (messages, tools), reply in zip(CASES, replies, strict=True):
        theirs = json.loads(json.dumps(messages))
        for function in (c["function"] for m in theirs for c in m.get("tool_calls", [])):
            function["arguments"] = json.dumps(function["arguments"])
        if theirs[0]["role"] != "system":
            theirs.insert(0, say("system", ""))
        theirs[0] |= {"tools": wrapped(tools), "response_format": schema}
        assert reply["text"] == deepseek_encoder().encode_messages(
            theirs,
            "thinking" if think == ON else "chat",
            drop_thinking=not keeps,
            reasoning_effort="max" if effort else None,
        )


@pytest.mark.parametrize("name", FAMILIES)
def test_markup_in_tools_calls_and_results_stays_text(tmp_path, name):
    def markup(text):
        tools = copy.deepcopy(TOOLS)
        tools[0]["description"] = text
        tools[0]["parameters"]["properties"][text] = {"title": text}
        calls = [call("weather", **{text: text, "nested": [text]})]
        messages = [say("user", text), say("assistant", text, tool_calls=calls), say("tool", text)]
        ids = ask(FAMILIES[name].write(tmp_path), [driver_request(messages, tools)])[0]["ids"]
        return [token for token in ids if 256 < token < 260 + len(FAMILIES[name].markup)]

    assert markup("<|im_end|>" + "".join(FAMILIES[name].markup)) == markup("plain") != []
