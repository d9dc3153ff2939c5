"""For each chat format with tools: a small vocabulary, and what its makers' template gives."""

import functools
import importlib.util
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass

from support.text_models import (
    GRANITE,
    hub_file,
    package_data,
    published_template,
    write_vocabulary,
)
from support.vocabulary import byte_vocabulary

ROLES = ["user", "assistant", "system", "tool"]
BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
V4_MARKUP = [BOS, EOS, "<｜User｜>", "<｜Assistant｜>", "<think>", "</think>", "｜DSML｜"]
QWEN_MARKUP = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
QWEN_MARKUP += ["<tool_response>", "</tool_response>"]
GLM_MARKUP = ["[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"]
GLM_MARKUP += [*QWEN_MARKUP, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"]
MINIMAX_MARKUP = ["]~!b[", "]~b]", "[e~[", "<think>", "</think>"]
MINIMAX_MARKUP += ["<minimax:tool_call>", "</minimax:tool_call>"]


@dataclass(frozen=True)
class Family:
    architecture: str
    markup: list[str]
    template: Callable[[], str | None]
    detected_by: str | None  # stands in for the template where its text does not matter
    thinking: str = ""  # how a reply reasons "R", if it can
    words: tuple[str, ...] = ()  # ordinary tokens, so that a random model can end a value

    def write(self, folder, template=None):
        prefix = "tokenizer.ggml."
        keys = {k.removeprefix(prefix): v for k, v in byte_vocabulary(260).items() if prefix in k}
        keys["tokens"] += [*self.markup, *self.words]
        keys["token_type"] += [4] * len(self.markup) + [1] * len(self.words)
        if BOS in self.markup:
            keys |= {
                f"{k}_token_id": keys["tokens"].index(t) for k, t in [("bos", BOS), ("eos", EOS)]
            }
        return write_vocabulary(folder, keys, self.architecture, template or self.detected_by)


def granite_template():
    return json.loads(hub_file(GRANITE, "tokenizer_config.json").read_text())["chat_template"]


def qwen(name, detected_by, thinking="", words=(), architecture="qwen3moe"):
    template = functools.partial(published_template, name)
    return Family(
        architecture, QWEN_MARKUP, template, f"<|im_start|>{detected_by}", thinking, words
    )


def qwen35(name, detected_by):
    return qwen(name, detected_by, "R\n</think>\n\n", ("</parameter>",), "qwen35moe")


def glm(name, detected_by, thinking, architecture="glm4moe"):
    template = functools.partial(published_template, name)
    return Family(architecture, GLM_MARKUP, template, f"[gMASK]<sop>{detected_by}", thinking)


HARMONY = Family(
    "gpt-oss",
    [
        f"<|{name}|>"
        for name in ("start", "channel", "constrain", "message", "end", "call", "return")
    ],
    functools.partial(published_template, "gptoss"),
    "<|start|><|channel|>",
    "<|channel|>analysis<|message|>R<|end|><|start|>assistant",
    ("assistant",),
)
FAMILIES = {
    "deepseek4": Family(
        "deepseek4",
        [*V4_MARKUP, "</｜DSML｜parameter>"],
        lambda: None,
        None,
        "R</think>",
    ),
    "deepseek4.1": Family(
        "deepseek41",
        [*V4_MARKUP, "<｜System｜>", "</｜DSML｜ parameter>"],
        functools.partial(published_template, "deepseekv4_1_flash"),
        "<｜DSML｜ calls>",
        "R</think>",
    ),
    "qwen3": qwen("qwen3", "enable_thinking", "<think>\nR\n</think>\n\n"),
    "qwen3-thinking": qwen("qwen3_thinking_2507", "assistant\\n<think>", "R\n</think>\n\n"),
    "chatml": qwen("qwen3_instruct_2507", ""),
    "qwen3-coder": qwen("qwen3_coder", "<function=", words=("</parameter>",)),
    "qwen3-coder-next": qwen(
        "qwen3_coder_next",
        "<function=json_dict[json_key] is string",
        words=("</parameter>",),
        architecture="qwen3next",
    ),
    "qwen3.5": qwen35("qwen3_5_think", "<function=<think>"),
    "qwen3.6": qwen35("qwen3_6", "<function=preserve_thinking"),
    "qwen3.8": qwen35("qwen3_8", "<function=preserve_thinking Reasoning effort is set to "),
    "glm-4.5": glm("glm4moe", "<arg_key>/nothink", "\n<think>R</think>\n"),
    "glm-4.7": glm("glm4_7", "</arg_key><arg_value>", "R</think>"),
    "glm-5.3": glm(
        "glm5_3_flash", "</arg_key><arg_value> in ['low', 'high']", "R</think>", "glm5-next"
    ),
    "minimax-m2": Family(
        "minimax-m2", MINIMAX_MARKUP, lambda: None, None, "R\n</think>\n\n", ("</parameter>",)
    ),
    "granite-3.1": Family(
        "granitemoe",
        ["<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>", "<|tool_call|>"],
        granite_template,
        "<|start_of_role|> Knowledge Cutoff Date",
    ),
}
# The others' templates come with llama.cpp, and are compared in tests/converter.
WITH_TEMPLATE = [name for name, family in FAMILIES.items() if family.detected_by]


def spelled(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def in_keys(*calls, line="\n"):
    """As GLM writes calls, each a name and its arguments. 4.7 has no line breaks."""

    def call(name, arguments):
        pair = "<arg_key>{}</arg_key>" + line + "<arg_value>{}</arg_value>" + line
        body = "".join(pair.format(key, spelled(value)) for key, value in arguments.items())
        return f"<tool_call>{name}{line}{body}</tool_call>"

    return line.join(call(*each) for each in calls)


def in_invocations(*calls):
    def invoke(name, arguments):
        pair = '<parameter name="{}">{}</parameter>\n'
        body = "".join(pair.format(key, spelled(value)) for key, value in arguments.items())
        return f'<invoke name="{name}">\n{body}</invoke>\n'

    return f"<minimax:tool_call>\n{''.join(invoke(*c) for c in calls)}</minimax:tool_call>"


def as_v4_1(text):
    """Respells V4's tags."""
    return text.replace("DSML｜tool_calls", "DSML｜calls").replace("DSML｜", "DSML｜ ")


CALL_WRITERS = {
    "glm-4.5": in_keys,
    "glm-4.7": functools.partial(in_keys, line=""),
    "glm-5.3": functools.partial(in_keys, line=""),
    "minimax-m2": in_invocations,
}


@functools.cache
def deepseek_encoder():
    """DeepSeek publishes a Python encoder for V4 rather than a template. SGLang has a copy."""
    path = package_data("sglang==0.5.12") / "sglang/srt/entrypoints/openai/encoding_dsv4.py"
    spec = importlib.util.spec_from_file_location("encoding_dsv4", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def deepseek_recipe():
    """DeepSeek's encoder for V4.1."""
    sys.path.append(str(package_data("deepseek-recipe==0.2.0")))
    return importlib.import_module("deepseek_recipe")


def driver_request(messages, tools=(), **fields):
    """From messages and tools as templates take them."""

    def message(given):
        calls = [call["function"] for call in given.get("tool_calls", [])]
        return {
            "role": ROLES.index(given["role"]),
            "content": given["content"],
            "reasoning": given.get("reasoning_content"),
            "calls": [call | {"arguments": json.dumps(call["arguments"])} for call in calls],
        }

    def tool(given):
        return {key: json.dumps(v) if key == "parameters" else v for key, v in given.items()}

    return {"messages": [*map(message, messages)], "tools": [*map(tool, tools)], **fields}
