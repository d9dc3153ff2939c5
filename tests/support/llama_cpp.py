"""llama.cpp's programs, from $DS4P_LLAMA_BIN, the test script's cache or the PATH."""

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


def llama_path(tool: str) -> str:
    """Where llama-TOOL is. Skips the test if it is not installed."""
    executable = shutil.which(f"llama-{tool}", path=SEARCH_PATH)
    if executable is None:
        pytest.skip(f"llama-{tool} is not installed")
    return executable


def llama(tool: str, *arguments: object) -> str:
    done = subprocess.run(
        [llama_path(tool), *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=HANG_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def llama_knows(architecture: str) -> bool:
    """Looks in its binaries, because llama.cpp may exit before it has logged why it failed."""
    program = Path(llama_path("results")).resolve()
    folders = (program.parent, program.parents[1] / "lib")
    libraries = [path for folder in folders for path in folder.glob("libllama.so")]
    return any(f"{architecture}\0".encode() in path.read_bytes() for path in [program, *libraries])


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
