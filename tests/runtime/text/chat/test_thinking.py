"""Thinking ends, and ends in an answer."""

import random

import pytest
from support.text_models import ask
from tool_formats import FAMILIES, HARMONY, driver_request

pytestmark = pytest.mark.sanitize

END = "<|im_end|>"
TOOLS = [{"name": "now"}]
THINKERS = {name: f for name, f in (FAMILIES | {"harmony": HARMONY}).items() if f.thinking}


class Model:
    """It tries to say a script, and would rather say " " or "!" than anything else."""

    def __init__(self, folder, name):
        self.path = THINKERS[name].write(folder)
        self.opening, self.closing = THINKERS[name].thinking.split("R")
        self.text_opening = "<|channel|>final<|message|>" * (name == "harmony")

    def says(self, script, messages=(), **fields):
        ids = ask(self.path, [script])[0]["ids"]
        chat = [{"role": "user", "content": "?"}, *messages]
        (answer,) = ask(self.path, [driver_request(chat, script=ids, **fields)])
        assert "error" not in answer
        return answer["parts"]


@pytest.fixture(params=THINKERS)
def model(request, tmp_path):
    return Model(tmp_path, request.param)


@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS, "one_call": 1}], ids=["free", "held"])
def test_the_end_token_closes_the_thinking(model, fields):
    parts = model.says(f"{model.opening}Hm{END}{model.text_opening}Yes", **fields)
    assert parts == [["reasoning", "Hm"], ["text", "Yes"]]


def test_thinking_never_ends_in_an_empty_reply(model):
    for ending in ("", model.closing, f"{model.closing}{model.text_opening}\n"):
        thought, (kind, text) = model.says(f"{model.opening}Hm{ending}")
        assert (thought, kind, text.strip()) == (["reasoning", "Hm"], "text", "!")


def test_a_reply_without_thinking_may_be_empty(tmp_path):
    assert Model(tmp_path, "deepseek4").says("", think=2) == []


@pytest.mark.parametrize(
    ("name", "end"),
    [("glm-4.7", "<|user|>"), ("glm-4.7", "<|observation|>"), ("minimax-m2", "[e~[")],
)
def test_a_familys_own_token_ends_the_reply(tmp_path, name, end):
    parts = Model(tmp_path, name).says(f"Hm</think>Yes{end}No")
    assert parts == [["reasoning", "Hm"], ["text", "Yes"]]


def test_glms_line_break_before_an_answer_is_no_text(tmp_path):
    assert Model(tmp_path, "glm-4.5").says("\nYes", think=2) == [["text", "Yes"]]


def test_a_call_in_the_thinking_may_end_the_reply(tmp_path):
    call = "<tool_call>\n<function=now>\n</function>\n</tool_call>"
    model, script = Model(tmp_path, "qwen3.6"), f"Hm\n{call}{END}No"
    for fields in ({}, {"one_call": 1}):
        assert model.says(script, tools=TOOLS, **fields) == [["reasoning", "Hm"], ["now", "{}"]]
    strict = [TOOLS[0] | {"strict": 1}]
    assert model.says(script, tools=strict) == [["reasoning", f"Hm\n{call}"], ["text", "No"]]


def test_thinking_that_was_closed_stays_closed(model):
    script = f"{model.opening}Hm{model.opening or '<think>'}Yes"
    assert model.says(script, thinking_budget=2 + model.opening.lstrip().count("\n")) == [
        ["reasoning", "Hm"],
        ["text", "Yes"],
    ]


def prose(length, seed=0):
    return "".join(random.Random(seed).choices("abcdefgh", k=length))


@pytest.mark.parametrize(("period", "closed_at"), [(1, 1024), (37, 1024), (900, 3600)])
def test_thinking_that_loops_is_closed(model, period, closed_at):
    looping = (prose(period) * closed_at)[:closed_at]
    parts = model.says(f"{model.opening}Hm:{looping}{model.text_opening}Yes")
    assert parts == [["reasoning", f"Hm:{looping}"], ["text", "Yes"]]


def test_long_thinking_that_repeats_itself_is_left_alone(tmp_path):
    table = "".join(f"row {n}: 0 0 0 0 0 0 0 0\n" for n in range(100))
    thought = "0" * 1000 + table + prose(1000) * 3 + "so" + prose(30) * 30
    parts = Model(tmp_path, "deepseek4").says(f"{thought}</think>{'Yes ' * 400}")
    assert parts == [["reasoning", thought], ["text", "Yes " * 400]]


@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS, "one_call": 1}], ids=["free", "held"])
def test_a_reply_is_continued_where_it_stopped(model, fields):
    def continued(script, content, reasoning):
        start = {"role": "assistant", "content": content, "reasoning_content": reasoning}
        return model.says(script, [start], continues=1, **fields)

    assert continued(" it is.", "Yes,", "Hm") == [["text", " it is."]]
    assert continued("", "Yes.", "Hm") == []
    rest = f" so{model.closing}{model.text_opening}Yes"
    assert continued(rest, "", "Hm") == [["reasoning", " so"], ["text", "Yes"]]
