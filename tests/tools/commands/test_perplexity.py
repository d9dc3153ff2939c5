"""`perplexity` against its definition, and against llama-perplexity."""

import json
import re

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from support.gguf_files import write_gguf
from support.llama_cpp import llama_perplexity
from support.processes import only_error
from support.program import DEVICE
from support.small_model import Shape, small_metadata, small_tensors
from support.vocabulary import END_OF_TEXT

CHUNK = 32
TEXT = "A pager keeps what is wanted near, and what is not, far. <|im_end|> Voilà tout. " * 2
FLOATS = Shape(layers=2, dense_type=Type.F32, expert_types=((Type.F32, Type.F32),))


@pytest.fixture(params=[False, True], ids=["plain", "bos"])
def bos(request):
    return request.param


@pytest.fixture
def model(tmp_path, bos):
    metadata = small_metadata(FLOATS) | {"tokenizer.ggml.add_bos_token": bos}
    return write_gguf(tmp_path / "floats.gguf", metadata, small_tensors(FLOATS))


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text").write_text(TEXT + "\n")
    return tmp_path / "text"


def perplexity(program, model, text, *options, status=0):
    common = ("--device", DEVICE, "-c", CHUNK, "--no-rounding")
    return program("perplexity", "-m", model, "-f", text, *common, *options, status=status)


def final_estimate(output):
    return [float(x) for x in re.search(r"Final estimate: PPL = (\S+) \+/- (\S+)", output).groups()]


@pytest.mark.sanitize
def test_it_scores_the_second_half_of_each_chunk(program, model, text, bos):
    ids = [END_OF_TEXT] * bos + list(TEXT.encode())
    surprises = []
    for chunk in np.reshape(ids[: 2 * CHUNK], (2, CHUNK)):
        chunk[0] = END_OF_TEXT if bos else chunk[0]
        logits = program.evaluate(model, chunk, "--no-rounding").logits.astype(np.float64)
        scores = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        surprises += [-scores[i, chunk[i + 1]] for i in range(CHUNK // 2, CHUNK - 1)]
    estimate = np.exp(np.mean(surprises))
    expected = [estimate, estimate * np.std(surprises) / np.sqrt(len(surprises) - 1)]

    output = perplexity(program, model, text, "--chunks", 2).stdout
    assert final_estimate(output) == pytest.approx(expected, rel=1e-6)
    saved = json.loads(program("stats", "--json").stdout)["run"]["perplexity"]
    assert [saved["estimate"], saved["error"]] == pytest.approx(expected, rel=1e-6)
    assert saved["scored_tokens"] == len(surprises)


def test_it_agrees_with_llama_perplexity(program, model, text):
    floats = ("-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1)
    theirs = final_estimate(llama_perplexity(model, text, "-c", CHUNK, "-b", CHUNK, *floats))
    assert final_estimate(perplexity(program, model, text).stdout) == pytest.approx(
        theirs, rel=1e-4
    )


def test_a_text_shorter_than_a_chunk_is_refused_with_the_numbers(program, small_model, text):
    message = only_error(perplexity(program, small_model, text, "-c", 512, status=1))
    assert f"{len(TEXT.encode())} tokens, and one chunk takes 512" in message
