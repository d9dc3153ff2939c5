"""Real models: IBM's Granite 3.1 1B-A400M, with most of its 768 experts on the disk; SmolLM2."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from huggingface_hub import snapshot_download
from support.checkpoints import reference_logits
from support.convert.converter import convert
from support.granite import cached_granite, granite_checkpoint
from support.llama_cpp import llama_logits
from support.measure import relative_error
from support.serving import serving
from support.text_models import GRANITE
from transformers import AutoModelForCausalLM, AutoTokenizer

THREE_TIERS = ("--vram-slots", 256, "--ram-slots", 256, "-c", 512)
TEXT = "The pager keeps 3 kinds of memory: VRAM, RAM and the disk. When an expert is missing, it"

# Its first run downloads and converts gigabytes.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.fixture(scope="module")
def granite():
    return cached_granite("q8_0", lambda path: convert(GRANITE, path, Type.Q8_0))


def test_answers_a_question_through_all_three_tiers(program, granite, tmp_path):
    stats = tmp_path / "stats.json"
    question = (
        "-p",
        "What is the capital of France? Answer in one sentence.",
        "--temp",
        0,
        "-n",
        32,
    )
    answer = program.run(granite, *question, *THREE_TIERS, "--stats-json", stats).stdout
    assert "Paris" in answer and "<|" not in answer
    decode = json.loads(stats.read_text())["decode"]
    assert decode["tokens"] < 30, "the reply should have ended by itself"
    assert min(decode["vram_hits"], decode["ram_hits"], decode["disk_reads"]) > 0


def test_an_edit_is_drafted_from_the_file_and_keeps_its_words(program, granite, tmp_path):
    code = "def calc(items):\n    total = 0\n    for item in items:\n        total += item.price\n"
    request = f"```python\n{code}```\nRename `calc` to `total_value`, and write out the whole file."
    options = ("-p", request, "--temp", 0, "-n", 40, "--stats-json", tmp_path / "stats.json")
    plain = program.run(granite, *options, "--draft", "off").stdout
    assert program.run(granite, *options, "--draft", "on").stdout == plain
    assert "def total_value(items):" in plain
    assert json.loads((tmp_path / "stats.json").read_text())["draft"]["kept"] > 10


def test_answers_from_the_checkpoints_own_folder(program):
    question = ("-p", "What is the capital of France?", "--system", "Be brief.", "--temp", 0)
    answer = program.run(granite_checkpoint(), *question, "-n", 32, *THREE_TIERS).stdout
    assert "Paris" in answer and "<|" not in answer and len(answer) < 60


def log_probabilities(logits):
    return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=1, keepdims=True)


def test_predicts_as_llama_cpp_does(program, granite, tmp_path):
    """Each rounds its activations in its own way, so they agree as distributions, not to 1e-4."""
    tokens, logits = llama_logits(granite, TEXT)
    output = tmp_path / "logits.f32"
    program.run(granite, "--raw", "-p", TEXT, "-n", 0, *THREE_TIERS, "--logits-out", output)
    ours = log_probabilities(np.fromfile(output, "<f4").reshape(len(tokens), -1))
    theirs = log_probabilities(logits)
    divergence = (np.exp(theirs) * (theirs - ours)).sum(axis=1)
    assert divergence.mean() < 0.01


def test_calls_a_tool_and_uses_its_result(granite, tmp_path):
    parameters = {"properties": {"city": {"type": "string"}}, "required": ["city"]}
    tool = {"name": "get_weather", "description": "The weather now", "parameters": parameters}
    messages = [{"role": "user", "content": "What is the weather in Oslo?"}]
    body = {"messages": messages, "temperature": 0, "max_tokens": 40}
    body["tools"] = [{"type": "function", "function": tool}]
    with serving(tmp_path, granite, "-c", 512) as server:
        reply = server.ask("/v1/chat/completions", body)["choices"][0]["message"]
        (call,) = reply["tool_calls"]
        assert call["function"] == {"name": "get_weather", "arguments": '{"city": "Oslo"}'}
        messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "-17 C, snow"}]
        assert "17" in server.ask("/v1/chat/completions", body)["choices"][0]["message"]["content"]


def test_a_real_dense_model_matches_transformers(program):
    names = ["*.json", "*.safetensors", "merges.txt"]
    folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=names))
    reference = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompt = AutoTokenizer.from_pretrained(folder).encode(TEXT)
    paged = ("--vram-slots", 10, "--ram-slots", 10)
    ours = program.evaluate(folder, prompt, "--no-rounding", *paged, generate=6)
    assert relative_error(ours.logits, reference_logits(reference, ours.tokens)) < 1e-4
    question = ("-p", "What is the capital of France?", "--temp", 0, "-n", 32)
    answer = program.run(folder, *question).stdout
    assert "Paris" in answer and "<|" not in answer
