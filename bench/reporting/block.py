"""The block to paste: titled rows, each of which is scrubbed as it is added."""

import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reporting import Interrupted, StepFailed
from reporting.privacy import Scrubber

FORMAT = 1
COLUMNS, TITLE_COLUMNS = 100, 12
LONGEST_ROW = 700


def say(text: str) -> None:
    """For the user alone, so it may name paths."""
    with suppress(OSError):  # the terminal has gone
        print(text, file=sys.stderr, flush=True)


class Block:
    def __init__(self, scrub: Scrubber, copy: Path) -> None:
        self.scrub = scrub
        self.copy: Path | None = copy
        self.lines = [f"ds4-pager first report, format {FORMAT}"]
        self.said_once: set[str] = set()
        self.failures = 0

    def text(self) -> str:
        return "\n".join(["```", *self.lines, "```"])

    def add(self, title: str, text: str) -> None:
        self.lines += textwrap.wrap(
            textwrap.shorten(self.scrub(text), LONGEST_ROW, placeholder=" ..."),
            COLUMNS,
            initial_indent=title.ljust(TITLE_COLUMNS),
            subsequent_indent=" " * (TITLE_COLUMNS + 2),
            break_on_hyphens=False,
        )
        self.save()

    def add_once(self, title: str, text: str) -> None:
        if text not in self.said_once:
            self.said_once.add(text)
            self.add(title, text)

    def fail(self, title: str, text: str) -> None:
        self.failures += 1
        self.add(title, f"FAILED: {text}")

    def new_section(self) -> None:
        self.lines.append("")

    def save(self, *last_lines: str) -> None:
        """A driver can take the whole machine down, and the terminal with it."""
        if not self.copy:
            return
        try:
            with self.copy.open("w", encoding="utf-8") as file:
                print("```", *self.lines, *last_lines, "```", sep="\n", file=file, flush=True)
                os.fsync(file.fileno())
        except OSError as error:
            say(f"warning: no copy of the block is kept: {error}")
            self.copy = None

    @contextmanager
    def step(self, title: str, doing: str) -> Iterator[None]:
        """A failure within becomes a row, and ends only this step."""
        say(f"==> {doing}")
        self.save(self.scrub(f"Unfinished: {doing}"))
        try:
            yield
        except Interrupted:
            raise
        except StepFailed as failure:
            self.fail(title, str(failure))
        except Exception as error:  # such as a full disk, or output that this script cannot read
            self.fail(title, f"{type(error).__name__}: {error}")
        self.save()
