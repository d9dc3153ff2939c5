"""Constrained replies fit their schemas."""

import json

import jsonschema
import pytest
from support.text_models import ask
from tool_formats import FAMILIES, driver_request

pytestmark = pytest.mark.sanitize

OFF, NONE, REQUIRED = 2, 1, 2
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


def babble(tmp_path, name, count=12, tools=(), **fields):
    """What a model that knows nothing says within the constraints, without its reasoning."""
    family = FAMILIES[name]
    urged = "</think></｜DSML｜parameter></parameter><tool_call><|tool_call|>"
    urged += "</arg_value><minimax:tool_call></｜DSML｜ parameter>"
    requests = [
        driver_request(QUESTION, tools, urged=urged, seed=i, **fields) for i in range(count)
    ]
    answers = ask(family.write(tmp_path), requests)
    assert [answer for answer in answers if "error" in answer] == []
    return [[part for part in answer["parts"] if part[0] != "reasoning"] for answer in answers]


@pytest.mark.parametrize("name", FAMILIES)
def test_tool_choice_is_enforced(tmp_path, name):
    strict = [tool | {"strict": 1} for tool in TOOLS]
    replies = babble(tmp_path, name, 24, strict, tool_choice=REQUIRED)
    assert all(replies)
    assert {tool for reply in replies for tool, _ in reply} == {"f", "now"}
    for arguments in (text for reply in replies for tool, text in reply if tool == "f"):
        jsonschema.validate(json.loads(arguments), PARAMETERS)

    for reply in babble(tmp_path, name, 8, TOOLS, tool_choice=REQUIRED, tool_name="f", one_call=1):
        assert [tool for tool, _ in reply] == ["f"]
    for reply in babble(tmp_path, name, 8, strict, tool_choice=NONE):
        for kind, text in reply:
            assert kind == "text"
            marks = ("｜DSML｜", "<tool_call>", "<|tool_call|>")
            assert not any(
                m in text for m in (["<minimax:tool_call>"] if name == "minimax-m2" else marks)
            )


@pytest.mark.parametrize(
    "schema",
    [
        PARAMETERS,
        {"type": "object"},
        {"type": "object", "additionalProperties": {"const": [1, "é"]}, "required": ["a\n"]},
        {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"type": "string"}]}, "maxItems": 2},
        {"allOf": [{"type": "string", "enum": ["a", 1, "ab"]}], "title": "x"},
        {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
    ],
)
def test_replies_fit_their_schema(tmp_path, schema):
    is_cyclic = {"$ref": "#"} in schema.get("anyOf", [])
    replies = babble(tmp_path, "deepseek4", 2 if is_cyclic else 30, schema=json.dumps(schema))
    for ((_, text),) in replies:
        jsonschema.validate(json.loads(text), {"type": "null"} if is_cyclic else schema)
    assert is_cyclic or len({text for ((_, text),) in replies}) > 1


@pytest.mark.parametrize(("low", "high"), [(-3, 2), (97, 102), (-1002, -998), (189, 201)])
def test_every_integer_in_a_range_can_be_written_and_no_other(tmp_path, low, high):
    schema = json.dumps({"type": "integer", "exclusiveMinimum": low - 1, "maximum": high + 0.5})
    replies = babble(tmp_path, "chatml", 300, schema=schema)
    assert {int(text) for ((_, text),) in replies} == set(range(low, high + 1))
