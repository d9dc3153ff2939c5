"""The converter's own promises. tests/runtime checks that its output computes the right thing."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from gguf import TokenType

from support.checkpoints import random_model, save_checkpoint
from support.gguf_files import read_gguf
from support.program import ROOT
from support.vocabulary import CHAT_TEMPLATE, IM_END, byte_vocabulary


@pytest.fixture
def checkpoint(tmp_path):
    return save_checkpoint(random_model("mixtral", num_hidden_layers=1), tmp_path / "checkpoint")


def run_converter(source, output, *options, status=0):
    command = [sys.executable, "-m", "support.convert.converter", source, output, *options]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr


def test_bf16_shards_keep_their_values(tmp_path):
    model = random_model("qwen3_moe", num_hidden_layers=1).to(torch.bfloat16)
    folder = save_checkpoint(model, tmp_path / "checkpoint", max_shard_size="500KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    run_converter(folder, tmp_path / "out.gguf", "--type", "BF16")
    down = read_gguf(tmp_path / "out.gguf")[1]["blk.0.ffn_down_exps.weight"]
    expected = model.model.layers[0].mlp.experts.down_proj.detach().float().numpy()
    assert down.type == Type.BF16 and np.array_equal(down.values(), expected)


def test_norms_and_routers_stay_float_and_the_vocabulary_is_padded(checkpoint, tmp_path):
    run_converter(checkpoint, tmp_path / "out.gguf")
    metadata, tensors = read_gguf(tmp_path / "out.gguf")
    for name, tensor in tensors.items():
        assert tensor.type == (Type.F32 if "norm" in name or "gate_inp" in name else Type.Q8_0)
    known = byte_vocabulary(260)
    for key, padding in (("tokens", "[PAD260]"), ("token_type", TokenType.UNUSED)):
        assert metadata[f"tokenizer.ggml.{key}"][:261] == [*known[f"tokenizer.ggml.{key}"], padding]
    assert len(metadata["tokenizer.ggml.tokens"]) == 288
    assert metadata["tokenizer.ggml.eos_token_id"] == IM_END
    assert metadata["tokenizer.chat_template"] == CHAT_TEMPLATE


def test_a_sentencepiece_vocabulary_keeps_its_scores(checkpoint, tmp_path):
    sentencepiece = pytest.importorskip("sentencepiece")
    sentencepiece.SentencePieceTrainer.train(
        input=ROOT / "LICENSE",
        model_prefix=checkpoint / "tokenizer",
        model_type="bpe",
        vocab_size=280,
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(str(checkpoint / "tokenizer.model"))
    run_converter(checkpoint, tmp_path / "out.gguf")
    metadata = read_gguf(tmp_path / "out.gguf")[0]
    assert metadata["tokenizer.ggml.model"] == "llama"
    assert metadata["tokenizer.ggml.tokens"][:280] == [pieces.id_to_piece(i) for i in range(280)]
    assert metadata["tokenizer.ggml.scores"][:280] == [pieces.get_score(i) for i in range(280)]


def truncate(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1])


def configure(**changes):
    def change(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return change


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (truncate, "is truncated"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer.json"),
        (configure(model_type="gpt2"), "model_type is gpt2"),
        (configure(sliding_window=64), "sliding_window is 64"),
        (configure(num_local_experts=9), "experts.8."),
    ],
)
def test_a_bad_checkpoint_gets_one_line_and_spares_the_output(
    checkpoint, tmp_path, damage, message
):
    output = tmp_path / "out.gguf"
    output.write_text("earlier")
    damage(checkpoint)
    (line,) = run_converter(checkpoint, output, status=1).splitlines()
    assert message in line
    assert output.read_text() == "earlier" and list(tmp_path.glob("out.*")) == [output]
