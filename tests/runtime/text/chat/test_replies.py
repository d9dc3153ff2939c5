"""Replies are parsed alike wherever they are cut."""

import json

import pytest
from support.text_models import ask
from tool_formats import CALL_WRITERS, FAMILIES, as_v4_1, driver_request

pytestmark = pytest.mark.sanitize

QUESTION = [{"role": "user", "content": "?"}]
NODE = {"properties": {"next": {"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]}}}
PARAMETERS = {
    "type": "object",
    "$defs": {"node": NODE | {"type": "object", "required": ["next"]}, "unit": {"enum": ["C", 7]}},
    "properties": {
        "text": {"type": "string"},
        "code": {"type": ["string", "null"], "minLength": 2, "maxLength": 3},
        "n": {"type": "integer", "minimum": -12, "exclusiveMaximum": 205},
        "unit": {"$ref": "#/$defs/unit"},
        "list": {"type": "array", "items": {"type": "number"}, "minItems": 1, "maxItems": 2},
        "node": {"$ref": "#/$defs/node"},
        "flag": {"type": "boolean"},
    },
    "required": ["n", "list"],
    "additionalProperties": False,
}
TOOLS = [{"name": "f", "parameters": PARAMETERS}, {"name": "now"}]
ARGUMENTS = {"text": '😀 "é"\n</tool_call> ', "code": "12", "n": 12, "list": [0.1], "flag": True}
AS_JSON = json.dumps(ARGUMENTS, ensure_ascii=False)


def dsml(key, value):
    is_text = isinstance(value, str)
    tag = f'<｜DSML｜parameter name="{key}" string="{str(is_text).lower()}">'
    return f"{tag}{value if is_text else json.dumps(value)}</｜DSML｜parameter>\n"


IN_TAGS = (
    f'\n<tool_call>\n{{"name": "f", "arguments": {AS_JSON}}}\n</tool_call>\n'
    '<tool_call>{"arguments":{},"name":"now"}</tool_call>\n'
)
TWO_CALLS = {
    "deepseek4": '\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name="f">\n'
    + "".join(dsml(*pair) for pair in ARGUMENTS.items())
    + '</｜DSML｜invoke>\n<｜DSML｜invoke name="now">\n\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>',
    "qwen3": IN_TAGS,
    "qwen3-thinking": IN_TAGS,
    "chatml": IN_TAGS,
    "qwen3-coder": "\n\n<tool_call>\n<function=f>\n"
    + "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in ARGUMENTS.items())
    + "</function>\n</tool_call>\n<tool_call>\n<function=now>\n</function>\n</tool_call>",
    "granite-3.1": f'<tool_call>[{{"name": "f", "arguments": {AS_JSON}}}, {{"name": "now"}}]',
}
TWO_CALLS["deepseek4.1"] = as_v4_1(TWO_CALLS["deepseek4"])
TWO_CALLS["qwen3.5"] = TWO_CALLS["qwen3-coder"]
TWO_CALLS |= {name: write(("f", ARGUMENTS), ("now", {})) for name, write in CALL_WRITERS.items()}


def parse(model, replies, tools=TOOLS):
    raw = [reply if isinstance(reply, bytes) else reply.encode() for reply in replies]
    answers = ask(model, [driver_request(QUESTION, tools, reply=list(each)) for each in raw])
    assert [len(answer["results"]) for answer in answers] == [1] * len(replies)
    return [answer["results"][0] for answer in answers]


@pytest.mark.parametrize("name", TWO_CALLS)
def test_parsing_does_not_depend_on_where_the_stream_is_cut(tmp_path, name):
    model, calls = FAMILIES[name].write(tmp_path), TWO_CALLS[name]
    thinking = FAMILIES[name].thinking.replace("R", "想 </thin <tool_call>")
    reasoning = [["reasoning", "想 </thin <tool_call>"]] if thinking else []
    parsed = [["f", AS_JSON], ["now", "{}"]]
    cases = {
        "Hé 😀 <tool <｜DS \n": [["text", "Hé 😀 <tool <｜DS \n"]],
        "Hé" + calls: [["text", "Hé"], *parsed],
        calls.lstrip(): parsed,
        calls.strip() + "\nDone": [*parsed, ["text", "\nDone"]],
    }
    assert parse(model, [thinking + text for text in cases]) == [
        reasoning + parts for parts in cases.values()
    ]
    broken = thinking.encode() + b"a\xff\xe4\xb8b\xed\xa0\x80\xf0\x9f"
    assert parse(model, [broken]) == [[*reasoning, ["text", "a\ufffd\ufffdb\ufffd\ufffd"]]]
