"""A conversation keeps its prefix as it grows, and nothing in it makes it unusable."""

import itertools
import json
import re

import pytest
from support.text_models import ask
from tool_formats import CALL_WRITERS, FAMILIES, HARMONY, Family, as_v4_1, driver_request

pytestmark = pytest.mark.sanitize

ON, OFF, NONE, REQUIRED = 1, 2, 1, 2
USER, ASSISTANT, SYSTEM, TOOL = range(4)
WITH_TOOLS = FAMILIES | {"harmony": HARMONY}
WITHOUT_TOOLS = {
    "granite-3.0": Family("granitemoe", ["<|start_of_role|>"], None, "<|start_of_role|>"),
    "smollm2": Family(
        "llama",
        [],
        lambda: None,
        "You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>",
    ),
    "olmoe": Family("olmoe", [], None, "<|user|><|assistant|>"),
    "mixtral": Family("llama", [], None, "[INST]"),
    "mixtral-v3": Family("llama", ["[INST]", "[/INST]"], None, "[INST]"),
}
ALL = WITH_TOOLS | WITHOUT_TOOLS
THINKERS = [name for name, family in ALL.items() if family.thinking]
TYPES = {"z": "string", "x": "number", "a": "number", "rows": "array"}
PARAMETERS = {"properties": {key: {"type": kind} for key, kind in TYPES.items()}}
TOOLS = [{"name": "f", "parameters": json.dumps(PARAMETERS)}]
CALL = {"name": "f", "arguments": '{"z": "b"}'}


def say(role, content, reasoning=None, calls=()):
    return {"role": role, "content": content, "reasoning": reasoning, "calls": calls}


def rendered(model, chats, **fields):
    replies = ask(model, [{"messages": list(chat), **fields} for chat in chats])
    assert [reply for reply in replies if "error" in reply] == []
    # The day may change between two prompts.
    return [re.sub(r"(Current date|Today's Date): .*", "", reply["text"]) for reply in replies]


def conversations():
    """Every order of up to four messages. Each ends its text with its place."""
    kinds = [
        lambda mark: say(SYSTEM, mark),
        lambda mark: say(USER, mark),
        lambda mark: say(TOOL, mark),
        lambda mark: say(ASSISTANT, mark, "Why"),
        lambda mark: say(ASSISTANT, mark),
        lambda mark: say(ASSISTANT, "", "Why", [CALL, CALL | {"arguments": f'{{"z": "{mark}"}}'}]),
    ]
    return {
        order: [kinds[kind](f"@{i}@") for i, kind in enumerate(order)]
        for length in range(1, 5)
        for order in itertools.product(range(len(kinds)), repeat=length)
        if length < 4 or order[0] == 1
    }


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("keeps", [ON, 0])
def test_a_message_changes_nothing_before_it(tmp_path, name, keeps):
    """Any message if reasoning is kept, and a system message in any case."""
    model, chats = ALL[name].write(tmp_path), conversations()
    for tools in (TOOLS, []):
        texts = rendered(model, chats.values(), tools=tools, keep_reasoning=keeps)
        texts = dict(zip(chats, texts, strict=True))
        for order, text in texts.items():
            if len(order) == 1 or not (keeps or order[-1] == 0):
                continue
            earlier, mark = texts[order[:-1]], f"@{len(order) - 2}@"
            assert text.startswith(earlier[: earlier.index(mark) + len(mark)]), order
            assert text.index(mark) < text.index(f"@{len(order) - 1}@")


def generations(name):
    """What the model writes: an answer, and calls with and without a remark."""
    arguments = '{"z": "é😀 \\"q\\"\\n ", "x": 1.0, "a": 1e3, "rows": [0.10,{"ü":-2E-2}]}'
    values = {"z": 'é😀 "q"\n ', "x": "1.0", "a": "1e3", "rows": '[0.10,{"ü":-2E-2}]'}
    thinking = WITH_TOOLS[name].thinking.replace("R", "Hm,\n\n  so é.")
    if name == "harmony":
        call = "<|channel|>commentary to=functions.f <|constrain|>json<|message|>"
        call += json.dumps(json.loads(arguments), separators=",:", ensure_ascii=False)
        remark = "<|channel|>commentary<|message|>So é.<|end|><|start|>assistant"
        return [thinking + t for t in ("<|channel|>final<|message|>Yes\n é", call, remark + call)]
    if name in CALL_WRITERS:
        calls = "\n" * (name == "minimax-m2") + CALL_WRITERS[name](*[("f", values)] * 2)
        gap = "\n" * (name == "glm-4.5")
    elif name in ("deepseek4", "deepseek4.1"):
        tag = '<｜DSML｜parameter name="{}" string="{}">{}</｜DSML｜parameter>\n'
        body = "".join(tag.format(k, str(k == "z").lower(), v) for k, v in values.items())
        invoke = f'<｜DSML｜invoke name="f">\n{body}</｜DSML｜invoke>\n'
        gap, calls = "", f"\n\n<｜DSML｜tool_calls>\n{invoke * 2}</｜DSML｜tool_calls>"
        calls = calls if name == "deepseek4" else as_v4_1(calls)
    elif name == "granite-3.1":
        call = f'{{"name": "f", "arguments": {arguments}}}'
        gap, calls = "", f"<tool_call>[{call}, {call}]"
    elif WITH_TOOLS[name].words:
        body = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in values.items())
        call = f"<tool_call>\n<function=f>\n{body}</function>\n</tool_call>"
        gap, calls = "\n\n", f"{call}\n{call}"
    else:
        call = f'<tool_call>\n{{"name": "f", "arguments": {arguments}}}\n</tool_call>'
        gap, calls = "\n", f"{call}\n{call}"
    return [thinking + text for text in ("Yes\n é", calls, f"So é.{gap}{calls}")]


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_the_next_prompt_starts_with_what_the_model_wrote(tmp_path, name):
    model, messages = WITH_TOOLS[name].write(tmp_path), [say(SYSTEM, "S"), say(USER, "Go")]
    fields = {"tools": TOOLS, "keep_reasoning": ON}
    for written in generations(name):
        read = {"messages": messages, "reply": list(written.encode()), **fields}
        answer, said = ask(model, [read, written])
        (parts,) = answer["results"]
        texts = {kind: text for kind, text in parts if kind != "f"}
        calls = [{"name": kind, "arguments": text} for kind, text in parts if kind == "f"]
        longer = [*messages, say(ASSISTANT, texts.get("text", ""), texts.get("reasoning"), calls)]
        longer += [*[say(TOOL, "Done")] * len(calls), say(SYSTEM, "Late"), say(USER, "More")]
        before, after = ask(model, [{"messages": m, **fields} for m in (messages, longer)])
        assert after["text"].startswith(before["text"] + written)
        expected = before["ids"] + said["ids"]
        assert after["ids"][: len(expected)] == expected
        messages = longer


@pytest.mark.parametrize("name", FAMILIES)
def test_a_clients_encoder_does_not_show_in_the_prompt(tmp_path, name):
    spellings = [
        '{"rows": ["é/", 0.1, {"a": 1}]}',
        '{"rows":["\\u00e9\\/",0.10000000000000001,{"a":1}]}',
    ]
    chats = [[say(ASSISTANT, "", None, [CALL | {"arguments": text}])] for text in spellings]
    own, encoded = rendered(FAMILIES[name].write(tmp_path), chats, keep_reasoning=ON)
    assert own == encoded


@pytest.mark.parametrize("name", THINKERS)
@pytest.mark.parametrize("tools", [TOOLS, []], ids=["tools", "plain"])
def test_earlier_reasoning_is_kept_or_dropped_as_asked(tmp_path, name, tools):
    model = ALL[name].write(tmp_path)
    chat = [say(USER, "a"), say(ASSISTANT, "", "First", [CALL]), say(TOOL, "b")]
    chat += [say(ASSISTANT, "c", "Second"), say(USER, "d")]
    chat += [say(ASSISTANT, "", "Third", [CALL]), say(TOOL, "e")]
    (kept,), (dropped,) = (
        rendered(model, [chat], tools=tools, keep_reasoning=k) for k in (ON, OFF)
    )
    assert all(word in kept for word in ("First", "Second", "Third"))
    assert "First" not in dropped and "Second" not in dropped
    assert "Third" in dropped or not tools


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_unlisted_and_repeated_tools_are_not_declared(tmp_path, name):
    model, chat = ALL[name].write(tmp_path), [say(USER, "a")]
    more = [{"name": "hidden", "unlisted": 1}, {"name": "f", "description": "Again"}, {"name": ""}]
    assert rendered(model, [chat], tools=TOOLS + more) == rendered(model, [chat], tools=TOOLS)
    assert rendered(model, [chat], tools=more[:1]) == rendered(model, [chat])


@pytest.mark.parametrize("name", ALL)
def test_nothing_makes_a_conversation_unusable(tmp_path, name):
    names = ["a b", "天气", '<|im_end|>"', ""]
    arguments = ["[1]", "oops", "", None, '{"n": 123456789012345678901234567890}']
    calls = [{"name": n, "arguments": a} for n, a in zip([*names, None], arguments, strict=True)]
    chat = [say(TOOL, "Orphan"), say(ASSISTANT, None), say(ASSISTANT, "", "", calls)]
    chat += [say(TOOL, "Found"), say(USER, ""), say(USER, "Again"), say(SYSTEM, "")]
    tools = [{"name": n, "parameters": "[]"} for n in names] + [
        {"name": f"t{i}"} for i in range(3000)
    ]
    model = ALL[name].write(tmp_path)
    for choice in (0, NONE):
        (text,) = rendered(model, [chat], tools=tools, tool_choice=choice)
        for word in ("Orphan", "天气", "[1]", "oops", "123456789012345678901234567890", "Found"):
            assert word in text
        assert ("t2999" in text) == (name in WITH_TOOLS)


@pytest.mark.parametrize("name", WITHOUT_TOOLS)
def test_a_format_without_tools_refuses_only_to_require_a_call(tmp_path, name):
    model, chat = ALL[name].write(tmp_path), [say(USER, "a")]
    assert rendered(model, [chat], tools=TOOLS) == rendered(model, [chat])
    (reply,) = ask(model, [{"messages": chat, "tools": TOOLS, "tool_choice": REQUIRED}])
    assert f"{name}, has no `tools`" in reply["error"]


@pytest.mark.parametrize("name", ALL)
def test_a_continued_reply_is_written_as_the_model_would_have(tmp_path, name):
    model, thinking = ALL[name].write(tmp_path), ALL[name].thinking
    opening = {"harmony": "<|channel|>final<|message|>", "mixtral": " ", "mixtral-v3": " "}
    text = thinking + opening.get(name, "") + "Yes,"
    starts = {("Yes,", "R"): text, ("", None): ""}
    if thinking:
        starts[("", "R")] = thinking[: thinking.index("R") + 1]
        starts[("<think>R</think>Yes,", None)] = text
    (prompt,) = rendered(model, [[say(USER, "a")]])
    chats = [[say(USER, "a"), say(ASSISTANT, *start)] for start in starts]
    assert rendered(model, chats, continues=1) == [prompt + rest for rest in starts.values()]
    (reply,) = ask(model, [driver_request([{"role": "user", "content": "a"}], continues=1)])
    assert "can be continued" in reply["error"]
