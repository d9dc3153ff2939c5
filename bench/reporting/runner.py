"""Runs the programs under test, any of which may crash or hang."""

import json
import os
import re
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from run_cases import vram_in_use

from reporting import Interrupted, Json, StepFailed

GRACE_SECONDS = 10  # for ds4-pager to save its counters
POLL_SECONDS = 0.5
KEPT_BYTES = 4 << 20
WHERE_PROGRAMS_WRITE = ("XDG_STATE_HOME", "XDG_CACHE_HOME", "CUDA_CACHE_PATH", "TMPDIR")
COMPLAINT = re.compile(
    r"^ds4-pager: (?!warning|fallback|interrupted)|error|\bfail(ed|ure)|\bfault\b|assert|abort"
    r"|exception|out of memory",
    re.IGNORECASE,
)
LOG_PREFIX = re.compile(r"^\d+(\.\d+){3} [A-Z] ", re.MULTILINE)  # llama.cpp's time and level
# These lines quote a model's own description of itself.
MODEL_DETAIL = re.compile(r"^Model  |general\.|- kv +\d")


@dataclass(frozen=True)
class Finished:
    status: int | None  # None if it ran out of time
    limit: float
    output: str
    log: str
    peak_vram: int | None  # the most that VRAM in use rose, if that was watched

    def why(self) -> str:
        """How it ended, with its first complaints, or else its last words."""
        if self.status is None:
            ending = f"stopped after {self.limit:g} s"
        elif self.status < 0:
            ending = f"died ({signal.strsignal(-self.status)})"
        else:
            ending = f"exit status {self.status}"
        log = LOG_PREFIX.sub("", self.log)
        lines = [line.strip() for line in log.splitlines() if not MODEL_DETAIL.search(line)]
        complaints = [line for line in dict.fromkeys(lines) if COMPLAINT.search(line)]
        said = complaints[:3] or [line for line in lines if line][-1:]
        return f"{ending}: {' | '.join(said)}" if said else ending

    def checked(self) -> "Finished":
        if self.status != 0:
            raise StepFailed(self.why())
        return self

    def json(self) -> Json:
        """`doctor` prints its findings even when it fails."""
        try:
            document: Json = json.loads(self.output)
        except ValueError:
            raise StepFailed(self.why()) from None
        return document


def read_end(file: IO[bytes]) -> str:
    file.seek(max(os.fstat(file.fileno()).st_size - KEPT_BYTES, 0))
    return file.read(KEPT_BYTES).decode(errors="replace")


def end(process: subprocess.Popen[bytes]) -> None:
    """Ends its children too. One that is stuck in a driver is left behind."""
    for request in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, request)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)


class Signals:
    """They only leave a note, so that none can land in the middle of cleaning up."""

    def __init__(self) -> None:
        self.received = 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda received, _: setattr(self, "received", received))


class Runner:
    def __init__(self, folder: Path, limit: float, signals: Signals) -> None:
        self.folder, self.limit, self.signals = folder, limit, signals
        # llama.cpp takes any option from such variables, a download among them.
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("LLAMA_ARG_")}
        self.environment |= dict.fromkeys(WHERE_PROGRAMS_WRITE, str(folder))
        self.environment["DS4P_LIVE_DIR"] = "off"
        # A crash would dump all of the RAM tier on the disk.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def stop_if_asked(self) -> None:
        if self.signals.received:
            raise Interrupted

    def wait(self, process: subprocess.Popen[bytes], idle_vram: int | None) -> int:
        """Until it ends or must be ended. Returns the most that VRAM in use rose."""
        deadline, peak = time.monotonic() + self.limit, 0
        while process.poll() is None and not self.signals.received and time.monotonic() < deadline:
            if idle_vram is not None:
                peak = max(peak, (vram_in_use() or 0) - idle_vram)
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
        return peak

    def __call__(
        self,
        command: Sequence[object],
        environment: Mapping[str, str] | None = None,
        watch_vram: bool = False,
    ) -> Finished:
        self.stop_if_asked()
        idle_vram = vram_in_use() if watch_vram else None
        with (
            tempfile.TemporaryFile(dir=self.folder) as output,
            tempfile.TemporaryFile(dir=self.folder) as log,
        ):
            process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                env={**self.environment, **(environment or {})},
                start_new_session=True,
            )
            try:
                peak = self.wait(process, idle_vram)
                status = process.poll()
            finally:
                if process.poll() is None:
                    end(process)
            self.stop_if_asked()
            return Finished(status, self.limit, read_end(output), read_end(log), peak or None)
