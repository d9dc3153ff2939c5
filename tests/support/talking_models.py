"""Tiny models with chat formats: ones that say what they are told to, and a random DeepSeek V4."""

from unittest import mock

import reciting_model
from gguf import TokenType

from support.deepseek4_model import Shape, Types, v4_metadata, v4_tensors
from support.gguf_files import write_gguf

# Some characters and some markup are split between tokens.
GREETING = [b"Hello", b" w\xc3", b"\xb6rld", b" \xf0\x9f", b"\x98\x80", b" <b>", b" END", b"!"]
THOUGHT = [b"<think>\n", b"Let me", b" see", b".\n</th", b"ink>\n\n"]
CALLS = [
    b"Checking.",
    b"\n<tool_",
    b'call>\n{"name": "weather", "arguments": {"city": "Troms\xc3',
    b'\xb8"}}\n</tool_call>',
    b'\n<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>',
]


def write_qwen3(path, pieces):
    with mock.patch.object(reciting_model, "CHAT_TEMPLATE", "<|im_start|> enable_thinking"):
        return reciting_model.write_model(path, pieces)


V4_CONTROL = ["<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>"]
V4_MARKUP = ["<think>", "</think>", "｜DSML｜"]
TINY_V4 = Shape(
    ratios=(4, 128),
    hashed_layers=1,
    width=128,
    heads=2,
    index_heads=2,
    experts=4,
    top_k=2,
    expert_width=32,
    vocabulary=260 + len(V4_CONTROL) + len(V4_MARKUP),
)


def write_random_v4(path):
    metadata = v4_metadata(TINY_V4)
    metadata["tokenizer.ggml.tokens"][260:] = V4_CONTROL + V4_MARKUP
    kinds = [TokenType.CONTROL] * len(V4_CONTROL) + [TokenType.USER_DEFINED] * len(V4_MARKUP)
    metadata["tokenizer.ggml.token_type"][260:] = map(int, kinds)
    metadata |= {"tokenizer.ggml.bos_token_id": 260, "tokenizer.ggml.eos_token_id": 261}
    del metadata["tokenizer.chat_template"]
    return write_gguf(path, metadata, v4_tensors(TINY_V4, Types()))
