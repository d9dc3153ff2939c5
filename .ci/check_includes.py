#!/usr/bin/env python3
"""Check that no folders include each other in a circle, and that each layer looks only downward.

Takes the paths of C, C++ and HIP files, relative to the project's root.
"""

import re
import sys
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

# What each layer may include, besides itself and platform/. docs/architecture.md gives the reasons.
BELOW = {
    "platform": set(),
    "base": {"ds4pager/pager.h"},
    "kernels": set(),
    "machine": {"base", "kernels", "ds4pager/pager.h"},
    "offload": {"base", "kernels", "machine", "ds4pager/pager.h"},
    "runtime": {"base", "kernels", "machine", "ds4pager", "offload/engine_side.h"},
    "tools": {"base", "ds4pager"},
}
INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+/[^"]+)"', re.MULTILINE)

Include = tuple[Path, Path]  # a file, and a header that it names


def read_includes(sources: Iterable[Path]) -> list[Include]:
    return [(s, Path(header)) for s in sources for header in INCLUDE.findall(s.read_text())]


def is_allowed(source: Path, header: Path) -> bool:
    layer = source.parts[0]
    return layer not in BELOW or any(map(header.is_relative_to, BELOW[layer] | {layer, "platform"}))


def find_cycle(includes: list[Include]) -> list[Include]:
    """An include for each step around a circle of folders, if there is one."""
    steps = {(s.parent, h.parent): (s, h) for s, h in includes if s.parent != h.parent}
    folders: TopologicalSorter[Path] = TopologicalSorter()
    for including, included in steps:
        folders.add(included, including)
    try:
        folders.prepare()
    except CycleError as error:
        return [steps[step] for step in pairwise(error.args[1])]
    return []


def main() -> None:
    includes = read_includes(map(Path, sys.argv[1:]))
    problems = [f"{s} may not include {h}" for s, h in includes if not is_allowed(s, h)]
    if cycle := find_cycle(includes):
        problems.append("a cycle of folders: " + "; ".join(f"{s} includes {h}" for s, h in cycle))
    if problems:
        sys.exit("\n".join([*problems, "See the layout in docs/architecture.md."]))


if __name__ == "__main__":
    main()
