"""A byte-level vocabulary with a ChatML template. Token b below 256 is the byte b."""

from typing import Any

from gguf import TokenType

TWO_SPACES, END_OF_TEXT, IM_START, IM_END = range(256, 260)
CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for turn in messages %}"
    "{{ '<|im_start|>' + turn.role + '\\n' + turn.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def byte_alphabet() -> list[str]:
    """The printable character that byte-level BPE writes for each byte."""
    hidden = [*range(33), *range(127, 161), 173]
    return [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]


def byte_vocabulary(size: int = 288) -> dict[str, Any]:
    """The tokenizer's GGUF metadata. Token N from 260 up reads " wN"."""
    tokens = [*byte_alphabet(), "ĠĠ", *CONTROL]
    assert size >= len(tokens)
    tokens += [f"Ġw{token}" for token in range(len(tokens), size)]
    kinds = [TokenType.CONTROL if token in CONTROL else TokenType.NORMAL for token in tokens]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [int(kind) for kind in kinds],
        "tokenizer.ggml.merges": ["Ġ Ġ"],
        "tokenizer.ggml.bos_token_id": END_OF_TEXT,
        "tokenizer.ggml.eos_token_id": IM_END,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }
