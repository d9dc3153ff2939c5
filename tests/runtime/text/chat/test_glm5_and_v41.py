"""GLM-5.3 and DeepSeek V4.1: each revision of their templates, their efforts, and their files."""

import json

import pytest
from support.gguf_files import read_gguf, write_gguf
from support.text_models import ask, published_template
from test_thinking import Model, prose
from test_tool_prompts import CASES, LOOP, OFF, ON, TOOLS, say, wrapped
from tool_formats import FAMILIES, deepseek_recipe, driver_request
from transformers.utils.chat_template_utils import render_jinja_template

EFFORTS = [None, "low", "medium", "high", "max"]
GLM, V41 = FAMILIES["glm-5.3"], FAMILIES["deepseek4.1"]
HI = [say("user", "Hi")]
SYSTEMS = [
    ([say("system", "s"), say("system", "t"), *HI], TOOLS),
    ([*HI, say("system", "Late"), *HI], []),
    ([*LOOP[:7], say("system", "Late")], TOOLS),
]
WITH_TAGS = [([*HI, say("assistant", "<think>\nHm\n</think>\n Yes "), *HI], [])]


def from_template(template, messages, tools, effort=0, **options):
    options |= {"reasoning_effort": EFFORTS[effort]} if effort else {}
    return render_jinja_template(
        [messages],
        tools=wrapped(tools) or None,
        chat_template=template,
        add_generation_prompt=True,
        **options,
    )[0][0]


def texts(model, cases, **fields):
    return [reply["text"] for reply in ask(model, [driver_request(*c, **fields) for c in cases])]


def with_keys(folder, family, keys, name="model.gguf"):
    """The family's file, without a template unless the keys have one."""
    metadata, _ = read_gguf(family.write(folder))
    del metadata["tokenizer.chat_template"]
    return write_gguf(folder / name, metadata | keys, {})


def render(program, model, *options):
    return program("tokenize", "-m", model, "--render", "-p", "Hi", *options)


@pytest.mark.parametrize("revision", ["", "_v2", "_v3"])
def test_glm_equals_each_template(tmp_path, program, revision):
    template, cases = published_template(f"glm5_3_flash{revision}"), CASES + SYSTEMS + WITH_TAGS
    model = GLM.write(tmp_path, template)
    for effort, keeps in enumerate([0, ON, OFF, 0, 0]):
        expected = [from_template(template, *c, effort, clear_thinking=keeps == OFF) for c in cases]
        assert texts(model, cases, effort=effort, keep_reasoning=keeps) == expected
    assert render(program, model).stderr == ""


def test_glm_skips_thinking_as_an_earlier_reply_does_and_says_so(tmp_path, program):
    model = GLM.write(tmp_path, GLM.template())
    done = render(program, model, "--think", "off")
    answered = from_template(GLM.template(), [*HI, say("assistant", "Yes")], [], effort=1)
    assert answered.startswith(done.stdout + "Yes")
    assert done.stderr.count("cannot turn thinking off") == 1
    assert Model(tmp_path, "glm-5.3").says("Yes", think=OFF) == [["text", "Yes"]]


@pytest.mark.parametrize("architecture", ["glm5-next", "glm5next"])
@pytest.mark.parametrize(
    "keys", [{}, {"tokenizer.chat_template": "</arg_key><arg_value>[gMASK]<sop>"}]
)
def test_each_dialect_of_glm_has_its_format_and_its_stops(tmp_path, architecture, keys):
    glm = Model(tmp_path, "glm-5.3")
    metadata, _ = read_gguf(glm.path)
    tokens, types = (metadata[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type"))
    more = {
        "tokenizer.ggml.tokens": [*tokens, "<|endoftext|>"],
        "tokenizer.ggml.token_type": [*types, 3],
    }
    glm.path = with_keys(tmp_path, GLM, {"general.architecture": architecture} | more | keys)
    assert ask(glm.path, [driver_request(HI)])[0]["format"] == "glm-5.3"
    for end in ("<|endoftext|>", "<|user|>", "<|observation|>"):
        assert glm.says(f"Hm</think>Yes{end}No") == [["reasoning", "Hm"], ["text", "Yes"]]


@pytest.mark.parametrize("release", ["", "_1017"])
def test_v4_1_equals_each_template(tmp_path, program, release):
    template, cases = published_template(f"deepseekv4_1_flash{release}"), CASES + SYSTEMS
    model = V41.write(tmp_path, template)
    for effort, (think, keeps) in enumerate(
        [(ON, 0), (ON, ON), (ON, 0), (ON, 0), (ON, 0), (OFF, 0)]
    ):
        options = {"enable_thinking": think == ON, "drop_thinking": keeps != ON}
        expected = [from_template(template, *case, effort % 5, **options) for case in cases]
        assert texts(model, cases, effort=effort % 5, think=think, keep_reasoning=keeps) == expected
    assert render(program, model).stderr == ""


def from_encoder(messages, tools, effort, think, schema):
    recipe, theirs = deepseek_recipe(), json.loads(json.dumps(messages))
    for message in theirs:
        if message["role"] == "assistant":
            ids = [f"call{i}" for i in range(len(message.get("tool_calls", [])))]
            for call, name in zip(message.get("tool_calls", []), ids, strict=True):
                call["id"] = name
                call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
        if message["role"] == "tool":
            message["tool_call_id"] = ids.pop(0)
    body = {"model": "DeepSeek-V4.1-Flash", "messages": theirs, "tools": wrapped(tools) or None}
    body["thinking"] = {"type": "enabled" if think == ON else "disabled"}
    body["reasoning_effort"] = EFFORTS[effort]
    if schema:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "x", "schema": schema},
        }
    converted = recipe.ChatCompletionRequest(body).convert(recipe.ConversionOptions())
    return recipe.DeepseekV41Encoding().render_conversation(converted.conversation).prompt


@pytest.mark.parametrize("is_1017", [False, True])
def test_v4_1_equals_its_makers_encoder(tmp_path, is_1017):
    """But where a release's template differs from it: in the original's `medium`, and in 1017's
    reasoning before a result when no tool is declared."""
    model = with_keys(tmp_path, V41, {"general.name": "DeepSeek V4.1 Flash" + " 1017" * is_1017})
    empty = say("system", "")
    odd = [[empty, *HI], [empty, *LOOP[:2]], [*HI, empty, *HI], LOOP[:1], [LOOP[0], LOOP[7], *HI]]
    cases = [(m, t[:1]) for m, t in CASES + SYSTEMS if t or not is_1017 or m[-1]["role"] != "tool"]
    cases += [(messages, []) for messages in odd]
    for effort, think, schema in [
        (0, ON, None),
        (1, ON, {"type": "array"}),
        (3 - is_1017, ON, None),
        (4, ON, None),
        (0, OFF, None),
        (0, OFF, {"type": "array"}),
    ]:
        ours = texts(model, cases, effort=effort, think=think, schema=schema and json.dumps(schema))
        assert ours == [from_encoder(*case, effort, think, schema) for case in cases]


@pytest.mark.parametrize(
    ("name", "keys", "medium"),
    [
        ("DeepSeek-V4.1-Flash-Q2.gguf", {"general.name": "DeepSeek V4.1 Flash"}, 62),
        ("DeepSeek-V4.1-Flash-1017-Q2.gguf", {}, 75),
        ("v4-0731.gguf", {"tokenizer.chat_template": "｜DSML｜ Beyond maximum"}, 62),
    ],
)
def test_a_file_of_v4_1_never_gets_v4s_format(tmp_path, name, keys, medium):
    (reply,) = ask(with_keys(tmp_path, V41, keys, name), [driver_request(HI, effort=2)])
    assert reply["format"] == "deepseek4.1" and f"Effort: {medium} " in reply["text"]


@pytest.mark.parametrize(
    ("name", "effort", "is_capped"),
    [
        ("glm-5.3", 1, False),
        ("glm-5.3", 2, True),
        ("deepseek4.1", 1, False),
        ("deepseek4.1", 2, False),
    ],
)
def test_an_effort_that_the_prompt_cannot_state_is_a_budget(tmp_path, name, effort, is_capped):
    length = {1: 1024, 2: 8192}[effort]
    (_, thought), _ = Model(tmp_path, name).says(f"{prose(length + 2)}</think>Yes", effort=effort)
    assert len(thought) == length + 2 * (not is_capped)
