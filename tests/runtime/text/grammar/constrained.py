"""Asks programs/schema_driver.c what models say within a schema."""

import dataclasses
import json

import jsonschema
from support.program import run_built
from tool_formats import CALL_WRITERS, FAMILIES

AUTO, REQUIRED = 0, 2
# Tokens that cross from one value into the next, as real ones do and further.
WORDS = ('":', '","', '"}', '":"', '"]', "},", '":1,"":', '","a","', "10", "00", ".5", "\\u", "ab")
URGED = '"]},</｜DSML｜parameter></parameter></arg_value>\n'
SYNTAXES = ["chatml", "deepseek4", "qwen3-coder", "minimax-m2", "glm-4.7"]


def write_model(folder, name="chatml"):
    family = FAMILIES[name]
    return dataclasses.replace(family, words=family.words + WORDS).write(folder)


def ask(model, requests):
    return json.loads(run_built("schema_driver", model, given=json.dumps(requests)))


def for_reply(schema, **fields):
    return {"schema": json.dumps(schema), "urged": URGED, **fields}


def for_tool(schema, strict=True, **fields):
    request = {"parameters": json.dumps(schema), "strict": strict, "tool_choice": REQUIRED}
    return request | {"urged": URGED} | fields


def without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key is repeated in {pairs}"
    return dict(pairs)


def values_of(answer):
    """The value of each reply, or the arguments of its call."""
    assert "error" not in answer, answer["error"]
    values = []
    for reply in answer["replies"]:
        assert "error" not in reply, reply
        assert not reply["refused"], reply["raw"]
        (text,) = reply["calls"] or [reply["text"]]
        values.append(json.loads(text, object_pairs_hook=without_repeats))
    return values


def verdicts_of(answer):
    """Whether each text was let through."""
    assert "error" not in answer, answer["error"]
    assert [reply for reply in answer["replies"] if "error" in reply] == []
    return [not reply["refused"] for reply in answer["replies"]]


def validator(schema):
    kind = jsonschema.validators.validator_for(schema)
    return kind(schema, format_checker=kind.FORMAT_CHECKER)


def shuffled(value, rng):
    if isinstance(value, list):
        return [shuffled(item, rng) for item in value]
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return value


def call(name, arguments):
    """As the model's template writes it."""

    def json_text(value):
        return json.dumps(value, ensure_ascii=False)

    def dsml(key, value):
        is_text = isinstance(value, str)
        tag = f'<｜DSML｜parameter name="{key}" string="{json_text(is_text)}">'
        return f"{tag}{value if is_text else json_text(value)}</｜DSML｜parameter>\n"

    def qwen(key, value):
        text = json_text(value) if isinstance(value, list | dict) else value
        return f"<parameter={key}>\n{text}\n</parameter>\n"

    if name in CALL_WRITERS:
        thinking = "</think>\n\n\n" * (name == "minimax-m2")  # which it cannot skip
        return thinking + CALL_WRITERS[name](("f", arguments))
    if name == "deepseek4":
        lines = "".join(dsml(*pair) for pair in arguments.items())
        invoke = f'<｜DSML｜invoke name="f">\n{lines}</｜DSML｜invoke>'
        return f"<｜DSML｜tool_calls>\n{invoke}\n</｜DSML｜tool_calls>"
    if name == "qwen3-coder":
        lines = "".join(qwen(*pair) for pair in arguments.items())
        return f"<tool_call>\n<function=f>\n{lines}</function>\n</tool_call>"
    return f'<tool_call>\n{{"name": "f", "arguments": {json_text(arguments)}}}\n</tool_call>'
