"""Two builds of llama.cpp: its programs, from $DS4P_LLAMA_BIN, the test script's cache or the PATH;
and for architectures that those predate, the library that `tests/run.sh release` compiles."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
import pytest
from numpy.typing import NDArray

from support.program import CACHE, HANG_SECONDS

SEARCH_PATH = os.pathsep.join(
    filter(None, [os.environ.get("DS4P_LLAMA_BIN"), str(CACHE / "llama/bin"), os.environ["PATH"]])
)
LIBRARY_VENV = CACHE / "llama-cpp-python"
SOURCE = CACHE / "llama-cpp-source"


def llama_path(tool: str) -> str:
    """Where llama-TOOL is. Skips the test if it is not installed."""
    executable = shutil.which(f"llama-{tool}", path=SEARCH_PATH)
    if executable is None:
        pytest.skip(f"llama-{tool} is not installed")
    return executable


def _output_of(*command: object) -> str:
    done = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=HANG_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def llama(tool: str, *arguments: object) -> str:
    return _output_of(llama_path(tool), *arguments)


def llama_perplexity(model: Path, text: Path, *options: object) -> str:
    """Its log, on the CPU. It does not wait for its logging thread, so its exit is held up."""
    log = text.with_suffix(".log")
    lingering = ("strace", "-o", os.devnull, "-e", "inject=exit_group:delay_enter=1s")
    command = (llama_path("perplexity"), "-m", model, "-f", text, "--no-escape", "--device", "none")
    for _ in range(5):
        _output_of(*lingering, *command, "--log-file", log, *options)
        if "Final estimate" in log.read_text(errors="replace"):
            break
    return log.read_text(errors="replace")


def llama_logits(model: Path, text: str) -> tuple[list[int], NDArray[np.float32]]:
    """The text's tokens and the logits after each, on the CPU with a float KV cache."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "results.gguf"
        llama(
            "results",
            *("-m", model, "-p", text, "-o", output, "-c", 512, "-t", 1, "--device", "none"),
            *("-ctk", "f32", "-ctv", "f32", "-fa", "off"),
        )
        results = {t.name: np.array(t.data) for t in gguf.GGUFReader(output).tensors}
    tokens = results["tokens"].tolist()
    return tokens, results["logits"].reshape(len(tokens), -1)


def llama_source() -> Path:
    """The converter, gguf-py and templates of the llama.cpp in llama-cpp-python."""
    if not (SOURCE / "installed").exists():
        pytest.skip("llama.cpp's converter is not installed. `tests/run.sh converter` fetches it")
    return SOURCE


def _run_with_library(script: str, *arguments: object) -> None:
    if not (LIBRARY_VENV / "installed").exists():
        pytest.skip("llama-cpp-python is not installed. `tests/run.sh release` compiles it")
    # With -I, the script's `import llama_cpp` does not find this file.
    _output_of(LIBRARY_VENV / "bin/python", "-I", Path(__file__).with_name(script), *arguments)


def recent_llama_logits(model: Path, tokens: list[int]) -> NDArray[np.float32]:
    """The same from llama-cpp-python, which is unoptimised. Mark the test as slow."""
    with tempfile.NamedTemporaryFile() as output:
        _run_with_library("llama_cpp_logits.py", model, output.name, *tokens)
        return np.fromfile(output.name, "<f4").reshape(len(tokens), -1)


def recent_llama_drafts(
    model: Path,
    head: Path | None,
    tokens: list[int],
    prompt: int,
    drafts: list[list[int]],
    first: int = 0,
) -> NDArray[np.float32]:
    """An MTP head's logits, [position][draft][token], for each of tokens[prompt:] and the equally
    many drafts that are said to follow it. `head` is None if it is in the model's file."""
    script = json.dumps({"tokens": tokens, "prompt": prompt, "drafts": drafts, "first": first})
    with tempfile.NamedTemporaryFile() as output:
        _run_with_library("llama_cpp_drafts.py", model, head or model, output.name, script)
        return np.fromfile(output.name, "<f4").reshape(len(drafts), len(drafts[0]), -1)


def recent_llama_blocks(
    model: Path, head: Path, tokens: list[int], prompt: int, window: int, block: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """DSpark's logits and confidences, by position and row, for each of tokens[prompt:]."""
    script = json.dumps({"tokens": tokens, "prompt": prompt, "window": window})
    with tempfile.NamedTemporaryFile() as output:
        _run_with_library("llama_cpp_dspark.py", model, head, output.name, script)
        rows = np.fromfile(output.name, "<f4").reshape(len(tokens) - prompt, block, -1)
    return rows[..., :-1], rows[..., -1]


def recent_llama_quantise(model: Path, output: Path, mix: str) -> Path:
    """As llama-quantize --allow-requantize, from llama-cpp-python."""
    _run_with_library("llama_cpp_quantise.py", model, output, mix)
    return output
