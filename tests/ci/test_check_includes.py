"""The lint's check of includes can fail."""

import subprocess
import sys

import pytest
from support.program import ROOT
from support.scripts import write

SOUND = {"base/clock.h": [], "tools/a/a.c": ["base/clock.h", "tools/b/b.h"], "tools/b/b.h": []}


def check(folder, includes):
    for name, headers in includes.items():
        write(folder / name, "".join(f'#include "{header}"\n' for header in headers))
    command = [sys.executable, ROOT / ".ci/check_includes.py", *includes]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_includes_that_point_down_pass(tmp_path):
    done = check(tmp_path, SOUND)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "header"),
    [("base/clock.h", "runtime/engine.h"), ("tools/b/b.h", "offload/pager.h")],
    ids=["upward", "past the public headers"],
)
def test_a_forbidden_include_is_named(tmp_path, source, header):
    done = check(tmp_path, SOUND | {source: [header]})
    assert done.returncode == 1
    assert f"{source} may not include {header}" in done.stderr


def test_each_step_of_a_cycle_is_named(tmp_path):
    done = check(tmp_path, SOUND | {"tools/b/b.h": ["tools/c/c.h"], "tools/c/c.c": ["tools/a/a.h"]})
    assert done.returncode == 1
    for source, header in [("a/a.c", "b/b.h"), ("b/b.h", "c/c.h"), ("c/c.c", "a/a.h")]:
        assert f"tools/{source} includes tools/{header}" in done.stderr
