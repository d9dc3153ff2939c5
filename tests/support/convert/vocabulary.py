"""Writes a checkpoint's tokenizer and chat template as GGUF keys."""

from pathlib import Path
from typing import Any

import gguf
from gguf import TokenType

from support.convert import ConversionError
from support.convert.architectures import Architecture
from support.convert.checkpoint import read_json

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MARKED_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CASED_WORD = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]%s[\p{Ll}\p{Lm}\p{Lo}\p{M}]%s"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
)
CASED_WORDS = (
    CASED_WORD % ("*", "+")
    + CASED_WORD % ("+", "*")
    + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp's names for the steps that cut text into words.
PRE_TOKENIZERS = {
    (WORDS % r"\p{N}", "ByteLevel"): "qwen2",
    (WORDS % r"\p{N}{1,3}", "ByteLevel"): "llama-bpe",
    (MARKED_WORDS, "ByteLevel"): "qwen35",
    (CASED_WORDS, "ByteLevel"): "gpt-4o",
    ("Digits", "ByteLevel"): "starcoder",
}


def pre_tokenizer_name(description: dict[str, Any], architecture: Architecture) -> str:
    steps = tuple(
        step.get("pattern", {}).get("Regex", step.get("type"))
        for step in description.get("pretokenizers", [description])
    )
    if steps == ("ByteLevel",):
        return architecture.plain_pre_tokenizer
    if steps not in PRE_TOKENIZERS:
        raise ConversionError(f"tokenizer.json has an unknown pre-tokenizer: {steps}")
    return PRE_TOKENIZERS[steps]


def added_type(token: dict[str, Any]) -> TokenType:
    text = token["content"]
    marks_structure = token["special"] or (text.startswith("<|") and text.endswith("|>"))
    return TokenType.CONTROL if marks_structure else TokenType.USER_DEFINED


def add_tokens(writer: gguf.GGUFWriter, known: dict[int, tuple[str, int]], size: int) -> None:
    if max(known) >= size:
        raise ConversionError(f"the tokenizer has id {max(known)}, but vocab_size is {size}")
    tokens = [known.get(i, (f"[PAD{i}]", TokenType.UNUSED)) for i in range(size)]
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([int(kind) for _, kind in tokens])


def add_byte_level(
    writer: gguf.GGUFWriter, architecture: Architecture, folder: Path, size: int
) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer_name(tokenizer["pre_tokenizer"] or {}, architecture))
    known: dict[int, tuple[str, int]] = {
        i: (text, TokenType.NORMAL) for text, i in tokenizer["model"]["vocab"].items()
    }
    known |= {t["id"]: (t["content"], added_type(t)) for t in tokenizer["added_tokens"]}
    add_tokens(writer, known, size)


def add_sentencepiece(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    try:
        pieces = list(gguf.SentencePieceVocab(folder).all_tokens())
    except RuntimeError as error:
        raise ConversionError(f"cannot read {folder / 'tokenizer.model'}: {error}") from error
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    add_tokens(writer, {i: (text.decode(), kind) for i, (text, _, kind) in enumerate(pieces)}, size)
    writer.add_token_scores([score for _, score, _ in pieces] + [-10000.0] * (size - len(pieces)))


def add_vocabulary(
    writer: gguf.GGUFWriter, architecture: Architecture, folder: Path, size: int
) -> None:
    is_sentencepiece = (folder / "tokenizer.model").exists()
    if is_sentencepiece:
        add_sentencepiece(writer, folder, size)
    else:
        add_byte_level(writer, architecture, folder, size)
    special = gguf.SpecialVocab(folder, load_merges=not is_sentencepiece, n_vocab=size)
    special.add_to_gguf(writer, quiet=True)
