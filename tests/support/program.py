"""Runs the ds4-pager in $DS4P_BUILD on $DS4P_TEST_DEVICE."""

import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DS4P_BUILD", ROOT / "build")).resolve()
EXECUTABLE = BUILD / "ds4-pager"
DEVICE = os.environ.get("DS4P_TEST_DEVICE", "cpu")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ds4-pager"
HANG_SECONDS = 600


def run_built(
    name: str, *arguments: object, given: str | None = None, env: Mapping[str, str] | None = None
) -> str:
    """The output of one of the build's test programs, which must succeed."""
    done = subprocess.run(
        [BUILD / name, *map(str, arguments)],
        input=given,
        env=env,
        capture_output=True,
        encoding="utf-8",
        timeout=HANG_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@dataclass(frozen=True)
class Evaluation:
    logits: NDArray[np.float32]  # a row for each token evaluated
    stats: dict[str, Any]
    text: str
    prompt: list[int]

    @property
    def tokens(self) -> list[int]:
        """The token behind each row of logits: the prompt, then the greedy choices."""
        return self.prompt + [int(row.argmax()) for row in self.logits[len(self.prompt) - 1 : -1]]


class Program:
    """Keeps the program's saved state and output files in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.environment = {
            **os.environ,
            "XDG_STATE_HOME": str(folder / "state"),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "DS4P_LIVE_DIR": str(folder),
        }

    def command(self, *arguments: object) -> list[str]:
        return [str(EXECUTABLE), *map(str, arguments)]

    def __call__(
        self, *arguments: object, status: int = 0, env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Runs any command, and checks its exit status."""
        done = subprocess.run(
            self.command(*arguments),
            env={**self.environment, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=HANG_SECONDS,
            check=False,
        )
        assert done.returncode == status, f"{done.args}: status {done.returncode}\n{done.stderr}"
        return done

    def run(
        self, model: Path, *options: object, status: int = 0, env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        return self("run", "-m", model, "--device", DEVICE, *options, status=status, env=env)

    def evaluate(
        self,
        model: Path,
        prompt: Iterable[int],
        *options: object,
        generate: int = 0,
        env: Mapping[str, str] | None = None,
    ) -> Evaluation:
        """Evaluates the prompt, then generates greedily, past any end of text."""
        ids = [int(token) for token in prompt]
        logits, stats = self.folder / "logits.f32", self.folder / "stats.json"
        done = self.run(
            model,
            *("--tokens", ",".join(map(str, ids)), "-n", generate, "--temp", 0, "--ignore-eos"),
            *("--logits-out", logits, "--stats-json", stats, *options),
            env=env,
        )
        report = json.loads(stats.read_text())
        assert report["prefill"]["tokens"] == len(ids)
        assert report["decode"]["tokens"] >= generate - 1
        rows = len(ids) + report["decode"]["tokens"]
        return Evaluation(np.fromfile(logits, "<f4").reshape(rows, -1), report, done.stdout, ids)
