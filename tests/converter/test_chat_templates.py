"""The chat templates that llama.cpp has a copy of, and TRL does not."""

import pytest
from support.llama_cpp import llama_source
from support.text_models import ask
from test_chat_formats import ALTERNATING, IRREGULAR, WITH_TAGS, apply_template, assert_prompts
from test_tool_prompts import CASES, wrapped
from tool_formats import FAMILIES, driver_request
from transformers.utils.chat_template_utils import render_jinja_template


@pytest.mark.parametrize(("source", "name"), [("GLM-4.6", "glm-4.5"), ("MiniMax-M2", "minimax-m2")])
def test_prompts_equal_the_template(program, tmp_path, source, name):
    template = (llama_source() / f"models/templates/{source}.jinja").read_text()
    model = FAMILIES[name].write(tmp_path, template)
    replies = ask(model, [driver_request(*case) for case in CASES])
    wholes = ask(model, [reply["text"] for reply in replies])
    for (messages, tools), reply, whole in zip(CASES, replies, wholes, strict=True):
        (expected,), _ = render_jinja_template(
            [messages],
            tools=wrapped(tools) or None,
            chat_template=template,
            add_generation_prompt=True,
        )
        assert reply == {"format": name, "text": expected, "ids": whole["ids"]}
    # MiniMax's template drops a late system message.
    chats = ALTERNATING + IRREGULAR[:1] + IRREGULAR[2:] + WITH_TAGS
    assert_prompts(model, name, chats, [apply_template(template, chat) for chat in chats])
    assert program("tokenize", "-m", model, "--render", "-p", "Hi").stderr == ""
