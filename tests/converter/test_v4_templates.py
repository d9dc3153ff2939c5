"""The chat templates that llama.cpp's converter puts in V4's files."""

import pytest
from support.llama_cpp import llama_source
from support.text_models import ask
from test_tool_prompts import CASES, MAX_EFFORT, OFF, ON, wrapped
from tool_formats import BOS, FAMILIES, driver_request
from transformers.utils.chat_template_utils import render_jinja_template

# In the others they differ from DeepSeek's encoder, which we follow.
AGREED = [
    (messages, tools)
    for messages, tools in CASES
    if (messages[0]["role"] == "system" if tools else len(messages) <= 2)
]


@pytest.mark.parametrize("release", ["V4", "V4-Flash-0731"])
@pytest.mark.parametrize(("think", "effort"), [(ON, 0), (ON, MAX_EFFORT), (OFF, 0)])
def test_prompts_equal_the_template(program, tmp_path, release, think, effort):
    template = (
        llama_source() / f"models/templates/deepseek-ai-DeepSeek-{release}.jinja"
    ).read_text()
    model = FAMILIES["deepseek4"].write(tmp_path, template)
    replies = ask(model, [driver_request(*case, think=think, effort=effort) for case in AGREED])
    for (messages, tools), reply in zip(AGREED, replies, strict=True):
        (expected,), _ = render_jinja_template(
            [messages],
            tools=wrapped(tools) or None,
            chat_template=template,
            add_generation_prompt=True,
            bos_token=BOS,
            enable_thinking=think == ON,
            reasoning_effort="max" if effort else None,
        )
        assert reply["text"] == expected
    assert program("tokenize", "-m", model, "--render", "-p", "Hi").stderr == ""
