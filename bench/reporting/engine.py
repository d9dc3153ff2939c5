"""ds4-pager, as the steps use it."""

import json
from dataclasses import dataclass
from pathlib import Path

from reporting import Json
from reporting.runner import Finished, Runner


@dataclass(frozen=True)
class Engine:
    runner: Runner
    program: Path
    options: list[str]  # the device and the budgets

    def __call__(self, *arguments: object, watch_vram: bool = False) -> Finished:
        return self.runner([self.program, *arguments], watch_vram=watch_vram)

    def load(
        self, command: str, model: Path, *options: object, watch_vram: bool = False
    ) -> tuple[Finished, Json]:
        """With its counters, which are empty if it saved none."""
        stats = self.runner.folder / "stats.json"
        stats.unlink(missing_ok=True)
        arguments = [command, "-m", model, *self.options, *options, "--stats-json", stats]
        done = self(*arguments, watch_vram=watch_vram)
        return done, json.loads(stats.read_bytes()) if stats.exists() else {}
