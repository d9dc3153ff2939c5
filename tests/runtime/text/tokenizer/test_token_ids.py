"""Token ids equal those of `tokenizers` and `sentencepiece`."""

import json
import re

import pytest
import sentencepiece
import transformers
from support.bare_checkpoint import write_bare_checkpoint
from support.convert.vocabulary import PRE_TOKENIZERS
from support.gguf_files import write_gguf
from support.text_models import (
    DEEPSEEK,
    GRANITE,
    ask,
    byte_level_keys,
    hub_file,
    mistral_model,
    package_data,
    sentencepiece_keys,
    write_vocabulary,
)
from text_corpus import corpus
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers.convert_slow_tokenizer import TikTokenConverter

BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)


def assert_same_ids(model, texts, encode):
    for text, reply in zip(texts, ask(model, texts), strict=True):
        assert reply == {"ids": encode(text)}, ascii(text)


def encoder(tokenizer):
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def load(path):
    return Tokenizer.from_file(str(path))


@pytest.mark.parametrize(
    ("repository", "pre"),
    [
        (GRANITE, "refact"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"),
        ("openai-community/gpt2", "gpt-2"),
    ],
)
def test_published_tokenizers(tmp_path, repository, pre):
    tokenizer = load(hub_file(repository, "tokenizer.json"))
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    # `tokenizers` drops a byte that has no token, where we write U+FFFD.
    encode = encoder(tokenizer)
    texts = corpus(added[:4])
    lost = {c for c in set("".join(texts)) if tokenizer.decode(encode(c)) != c}
    texts = ["".join(c for c in text if c not in lost) for text in texts]
    assert_same_ids(write_vocabulary(tmp_path, byte_level_keys(tokenizer, pre)), texts, encode)
    assert_same_ids(write_bare_checkpoint(tmp_path / "hf", tokenizer.to_str()), texts, encode)


def test_deepseek_v4(tmp_path, program):
    tokenizer = load(DEEPSEEK)
    model = write_vocabulary(tmp_path, byte_level_keys(tokenizer, "joyai-llm"), "deepseek4")
    added = ["<｜User｜>", "<think>", "｜DSML｜", "<dsml:", "<｜end▁of▁sentence｜>"]
    assert_same_ids(model, corpus(added), encoder(tokenizer))
    for text, ids in {
        "Hello, world!": "19923 14 2058 3",
        "x =   12345;\n": "90 438 361 6895 1883 510",
        "a  你好": "67 262 30594",
    }.items():
        assert program("tokenize", "-m", model, "-p", text).stdout.strip() == ids


def test_antirezs_v4_1_calls_most_added_tokens_ordinary(tmp_path):
    tokenizer = load(DEEPSEEK)
    keys = byte_level_keys(tokenizer, "joyai-llm")
    keys["token_type"] = [kind if kind == 3 else 1 for kind in keys["token_type"]]
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    metadata |= {"general.architecture": "deepseek41", "deepseek41.engram.encoding": "e4m3"}
    added = ["<｜User｜>", "<think>", "｜DSML｜", "<dsml:", "<｜end▁of▁sentence｜>"]
    model = write_gguf(tmp_path / "v4.1.gguf", metadata, {})
    assert_same_ids(model, corpus(added), encoder(tokenizer))


@pytest.fixture(scope="module")
def trained():
    """A vocabulary whose merges cross every kind of boundary, so that a misplaced one shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = BYTES
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=6000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus(), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}


def qwen2(trained):
    return transformers.Qwen2Tokenizer(**trained).backend_tokenizer


def qwen35(trained):
    return transformers.Qwen3_5Tokenizer(**trained).backend_tokenizer


def olmo(trained):
    tokenizer = transformers.GPTNeoXTokenizer(**trained).backend_tokenizer
    tokenizer.add_tokens([" " * count for count in range(2, 25)])
    return tokenizer


def tiktoken(trained, pattern):
    # Without the last merges, some tokens can be reached only as whole words.
    tokenizer = Tokenizer(
        models.BPE(trained["vocab"], trained["merges"][:3000], ignore_merges=True)
    )
    words = pre_tokenizers.Split(Regex(pattern), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, BYTES])
    return tokenizer


def llama3(trained):
    return tiktoken(trained, TikTokenConverter().pattern)


def o200k_pattern():
    source = (package_data("tiktoken==0.14.0") / "tiktoken_ext/openai_public.py").read_text()
    definition = source.split("def o200k_base")[1].split("\ndef ")[0]
    return "|".join(re.findall(r'r"""(.*)"""', definition))


def gpt4o(trained):
    return tiktoken(trained, o200k_pattern())


def minimax(trained):
    tokenizer = gpt4o(trained)
    tokenizer.model.ignore_merges = False
    tokenizer.normalizer = normalizers.NFC()
    words = pre_tokenizers.Split(Regex(o200k_pattern()), "removed", invert=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, BYTES])
    return tokenizer


def starcoder(trained):
    tokenizer = Tokenizer(models.BPE(**trained))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    return tokenizer


def deepseek(trained):
    tokenizer = Tokenizer(models.BPE(**trained))
    tokenizer.pre_tokenizer = load(DEEPSEEK).pre_tokenizer
    return tokenizer


FAMILIES = {
    "qwen2": qwen2,
    "qwen35": qwen35,
    "gpt-4o": gpt4o,
    "olmo": olmo,
    "llama-bpe": llama3,
    "glm4": llama3,
    "glm5": llama3,
    "minimax-m2": minimax,
    "starcoder": starcoder,
    "deepseek-v3": deepseek,
}


@pytest.mark.parametrize("pre", FAMILIES)
def test_pre_tokenizers(tmp_path, trained, pre):
    tokenizer = FAMILIES[pre](trained)
    model = write_vocabulary(tmp_path, byte_level_keys(tokenizer, pre))
    assert_same_ids(model, corpus(["<|endoftext|>"]), encoder(tokenizer))
    if pre != "deepseek-v3":
        folder = write_bare_checkpoint(tmp_path / "hf", tokenizer.to_str())
        assert_same_ids(folder, corpus(["<|endoftext|>"]), encoder(tokenizer))


@pytest.mark.parametrize("pre", ["qwen2", "qwen35", "gpt-4o", "llama-bpe"])
def test_the_converter_knows_the_pattern(trained, pre):
    words = json.loads(FAMILIES[pre](trained).to_str())["pre_tokenizer"]["pretokenizers"][0]
    assert PRE_TOKENIZERS[words["pattern"]["Regex"], "ByteLevel"] == pre


@pytest.mark.parametrize(
    "name", ["tokenizer.model.v1", "mistral_instruct_tokenizer_240323.model.v3"]
)
def test_mixtral(tmp_path, program, name):
    path = mistral_model(name)
    reference = sentencepiece.SentencePieceProcessor(str(path))
    model = write_vocabulary(tmp_path, sentencepiece_keys(path))
    assert_same_ids(model, corpus(), reference.encode)

    text = "a <s> stays text"
    printed = program("tokenize", "-m", model, "-p", text, "--no-parse-special").stdout
    assert list(map(int, printed.split())) == reference.encode(text, add_bos=True)


def test_mixtral_from_tokenizer_json(tmp_path):
    path = tmp_path / "tokenizer.model"
    path.symlink_to(mistral_model("tokenizer.model.v1"))
    tokenizer = transformers.LlamaTokenizer.from_pretrained(tmp_path).backend_tokenizer
    folder = write_bare_checkpoint(tmp_path / "hf", tokenizer.to_str())
    # Before a leading space, `tokenizers` leaves out the one that SentencePiece adds.
    texts = [text for text in corpus() if not text.startswith((" ", "▁"))]
    assert_same_ids(folder, texts, encoder(tokenizer))
