"""--brief leaves out combinations, but no test and no value."""

import re
import subprocess
import sys

from support.program import HANG_SECONDS, ROOT

TESTS = """
import pytest
each = pytest.mark.parametrize

@pytest.fixture(params="xyz")
def stateful_model(): pass

def test_plain(): pass

@each("letter", "abc")
@each("digit", [1, 2, pytest.param(3, marks=pytest.mark.thorough)])
def test_crossed(letter, digit): pass

@pytest.mark.every_combination
@each("letter", "ab")
@each("digit", [1, 2])
def test_whole(letter, digit): pass

def test_one(stateful_model): pass

def test_other(stateful_model): pass
"""


def collected(folder, *options):
    (folder / "test_cases.py").write_text(TESTS)
    options += ("-c", ROOT / "pyproject.toml", "--rootdir", folder, "-p", "support.brief")
    command = [sys.executable, "-m", "pytest", *options, "-q", "--collect-only", "test_cases.py"]
    listing = subprocess.check_output(command, cwd=folder, text=True, timeout=HANG_SECONDS)
    return re.findall(r"::test_(\S+)", listing)


def test_each_value_is_kept_once(tmp_path):
    assert collected(tmp_path, "--brief") == [
        "plain",
        *("crossed[1-a]", "crossed[1-c]", "crossed[2-b]"),
        *("whole[1-a]", "whole[1-b]", "whole[2-a]", "whole[2-b]"),
        *("one[x]", "one[z]", "other[y]"),
    ]


def test_without_it_all_are_kept(tmp_path):
    assert len(collected(tmp_path)) == 1 + 9 + 4 + 3 + 3
