"""The parts of first_report.py."""

from typing import Any

Json = dict[str, Any]


class StepFailed(Exception):
    """Says why, for the block. The next step still runs."""


class Interrupted(Exception):
    """The user has asked to stop. No further step runs."""


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
