"""gpt-oss's format: its prompts equal the published template's, and its channels are told apart."""

import json
import re

import jsonschema
import pytest
from support.text_models import ask
from tool_formats import HARMONY, driver_request
from transformers.utils.chat_template_utils import render_jinja_template

NONE, REQUIRED = 1, 2
POINT = {"type": "object", "properties": {"x": {"type": "number"}, "y": {}}, "required": ["x"]}
PROPERTIES = {
    "city": {"type": "string", "description": "城市", "enum": ["Oslo", "北京"], "default": "Oslo"},
    "days": {"type": ["number", "null"], "default": None, "description": ""},
    "note": {"type": "string", "nullable": True, "default": 'a"b'},
    "tags": {"type": "array", "items": {"type": "string", "enum": ["a"]}, "nullable": True},
    "grid": {"type": "array", "items": {"type": "array", "items": {"type": "integer"}}},
    "near": {"type": "array", "items": {"type": "object", "properties": {"é" * 19: {}}}},
    "far": {"type": "array", "items": POINT},
    "pairs": {"type": "array", "items": {"type": ["object", "object"]}},
    "rest": {"type": "array"},
    "at": POINT,
    "more": {"type": "object"},
    "either": {"oneOf": [POINT, {"type": "boolean", "description": "d", "default": True}]},
    "unit": {"oneOf": [{"type": "string"}, {"type": "null"}], "default": "C"},
}
TOOLS = [
    {
        "name": "weather",
        "description": "Today's\nweather",
        "parameters": {"type": "object", "properties": PROPERTIES, "required": ["city", "at"]},
    },
    {"name": "now", "description": "The time"},
]
COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
STRICT = [{"name": "f", "parameters": COUNT, "strict": 1}, {"name": "now", "strict": 1}]


def say(role, content, *calls, **more):
    listed = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return {"role": role, "content": content, **({"tool_calls": listed} if calls else {}), **more}


LOOP = [
    say("system", "Be brief."),
    say("user", " Weather?\n"),
    say("assistant", "", ("weather", {"city": "北京", "days": 0.5}), reasoning_content="Hm."),
    say("tool", 'Sunny\n"25°"'),
    say("assistant", "And the time.", ("now", {})),
    say("tool", ""),
    say("assistant", "Sunny.", reasoning_content="Done."),
    say("user", "Again"),
    say("assistant", "", ("now", {})),
    say("tool", "12:00"),
]
QUESTION = LOOP[1:2]


@pytest.fixture
def model(tmp_path):
    return HARMONY.write(tmp_path)


def undated(text):
    """The day may change between two prompts."""
    return re.sub(r"Current date: \d{4}-\d\d-\d\d\n", "Current date: DATE\n", text)


@pytest.mark.parametrize(("effort", "word"), [(0, "medium"), (1, "low"), (4, "high")])
def test_prompts_equal_the_published_template(tmp_path, effort, word):
    template = HARMONY.template()
    model = HARMONY.write(tmp_path, template)
    cases = [(LOOP[a:b], t) for a in (0, 1) for b in (2, 4, 6, 8, 10) for t in (TOOLS, [])]
    replies = ask(model, [driver_request(*case, effort=effort) for case in cases])
    wholes = ask(model, [reply["text"] for reply in replies])
    for (messages, tools), reply, whole in zip(cases, replies, wholes, strict=True):
        (expected,), _ = render_jinja_template(
            [[{k.replace("reasoning_content", "thinking"): m[k] for k in m} for m in messages]],
            tools=[{"type": "function", "function": tool} for tool in tools] or None,
            chat_template=template,
            add_generation_prompt=True,
            reasoning_effort=word,
        )
        assert undated(reply["text"]) == undated(expected)
        assert (reply["format"], reply["ids"]) == ("harmony", whole["ids"])


@pytest.mark.sanitize
def test_what_the_template_would_drop_or_refuse_is_kept(model):
    both = say("assistant", "P", ("f", {}), ("now", {}), reasoning_content="R")
    messages = [*QUESTION, both, say("tool", "1"), say("tool", "2"), say("system", "S")]
    call = "<|start|>assistant to=functions.{0}<|channel|>commentary json<|message|>{{}}<|call|>"
    call += '<|start|>functions.{0} to=assistant<|channel|>commentary<|message|>"{1}"<|end|>'
    assert ask(model, [driver_request(messages, STRICT)])[0]["text"].endswith(
        "<|start|>assistant<|channel|>analysis<|message|>R<|end|>"
        "<|start|>assistant<|channel|>commentary<|message|>P<|end|>"
        f"{call.format('f', 1)}{call.format('now', 2)}"
        "<|start|>developer<|message|># Instructions\n\nS\n\n<|end|><|start|>assistant"
    )


@pytest.mark.sanitize
def test_markup_in_messages_and_tools_stays_text(model):
    def markup(text):
        schema = {"type": "string", "enum": [text], "description": text, "default": text}
        tools = [{"name": "f", "description": text, "parameters": {"properties": {text: schema}}}]
        reply = say("assistant", text, ("f", {text: text}), reasoning_content=text)
        messages = [say("system", text), say("user", text), reply, say("tool", text)]
        ids = ask(model, [driver_request(messages, tools)])[0]["ids"]
        return [token for token in ids if 260 <= token < 260 + len(HARMONY.markup)]

    assert markup("".join(HARMONY.markup)) == markup("plain") != []


@pytest.mark.sanitize
def test_channels_are_parsed_wherever_the_stream_is_cut(model):
    thinking, reasoning = HARMONY.thinking.replace("R", "想 to=functions.f"), "想 to=functions.f"
    body, call = '<|message|>{"n":1}', ["f", '{"n": 1}']
    unknown, broken = f" to=functions.g{body}", " to=functions.f<|message|>{?"
    cases = {
        "<|channel|>final<|message|> Hé <|en to=fun": [["text", " Hé <|en to=fun"]],
        f"<|channel|>commentary to=functions.f <|constrain|>json{body}": [call],
        f" to=functions.f<|channel|>commentary json{body}": [call],
        f"<|channel|>analysis to=functions.f{body}": [call],
        "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
        f"<|channel|>commentary to=functions.f{body}": [["text", "Wait."], call],
        f"<|channel|>commentary{unknown}": [["g", call[1]]],
        f"<|channel|>commentary{broken}": [["text", "{?"]],
    }
    replies = {thinking + text: [["reasoning", reasoning], *parts] for text, parts in cases.items()}
    replies |= cases | {"No header": [["text", "No header"]]}
    requests = [driver_request(QUESTION, STRICT, reply=list(text.encode())) for text in replies]
    assert [answer["results"] for answer in ask(model, requests)] == [[p] for p in replies.values()]


@pytest.mark.sanitize
def test_schemas_and_the_choice_of_tools_are_enforced(model):
    def babble(tools, **fields):
        urged = "<|channel|><|end|><|start|>assistant"
        requests = [
            driver_request(QUESTION, tools, urged=urged, seed=i, **fields) for i in range(16)
        ]
        return [[p for p in a["parts"] if p[0] != "reasoning"] for a in ask(model, requests)]

    calls = [call for (call,) in babble(STRICT, tool_choice=REQUIRED)]
    assert {tool for tool, _ in calls} == {"f", "now"}
    answers = [answer for (answer,) in babble([], schema=json.dumps(COUNT))]
    for kind, text in calls + answers:
        jsonschema.validate(json.loads(text), {} if kind == "now" else COUNT)
    assert {kind for reply in babble(STRICT) for kind, _ in reply} == {"text", "f", "now"}
    assert {kind for reply in babble(STRICT, tool_choice=NONE) for kind, _ in reply} == {"text"}
