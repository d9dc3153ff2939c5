"""A checkpoint that has a tokenizer and next to no weights, written without torch."""

import json
from functools import cache
from pathlib import Path

from support.vocabulary import CHAT_TEMPLATE, CONTROL, byte_alphabet

BARE_CONFIG = {
    "model_type": "mixtral",
    "num_hidden_layers": 1,
    "hidden_size": 8,
    "num_attention_heads": 1,
    "num_local_experts": 2,
    "num_experts_per_tok": 1,
    "max_position_embeddings": 64,
    "rope_theta": 10000,
}


@cache
def tokenizer_files() -> dict[str, str]:
    """The vocabulary of `support.vocabulary`, as a checkpoint keeps it."""
    vocabulary = {text: token for token, text in enumerate([*byte_alphabet(), "ĠĠ"])}
    added = [
        {"id": token, "content": text, "special": True}
        | dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        for token, text in enumerate(CONTROL, start=len(vocabulary))
    ]
    tokenizer = {
        "added_tokens": added,
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [["Ġ", "Ġ"]]},
    }
    settings = {"chat_template": CHAT_TEMPLATE, "add_bos_token": False}
    return {"tokenizer.json": json.dumps(tokenizer), "tokenizer_config.json": json.dumps(settings)}


def write_bare_checkpoint(folder: Path, tokenizer: str) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(BARE_CONFIG))
    (folder / "tokenizer.json").write_text(tokenizer)
    header = b'{"model.norm.weight": {"dtype": "F32", "shape": [8], "data_offsets": [0, 32]}}'
    shard = len(header).to_bytes(8, "little") + header + bytes(32)
    (folder / "model.safetensors").write_bytes(shard)
    return folder
