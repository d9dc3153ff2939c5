"""A test that hangs fails, and leaves no process behind."""

import re
import shutil
import subprocess
import sys

from support import deadline
from support.processes import has_ended
from support.program import BUILD, HANG_SECONDS, ROOT
from support.serving import wait_for

HANGING_TESTS = """
import ctypes, subprocess, threading
import pytest
from support import deadline

SLEEPER = "sh -c 'echo $$ >>pids; exec sleep 3600'"
pytestmark = pytest.mark.timeout(2)

@pytest.fixture
def never_ready():
    threading.Event().wait()

@pytest.fixture
def never_gone():
    yield
    threading.Event().wait()

def test_child():
    with subprocess.Popen(SLEEPER, shell=True) as child:
        child.wait()

def test_orphan_with_our_pipe():
    subprocess.run(SLEEPER + " &", shell=True, capture_output=True)

def test_setup(never_ready):
    pass

@pytest.mark.timeout(5)  # which must also cover pytest's report of the failure
def test_teardown_after_a_failure(never_gone):
    assert False

@pytest.mark.timeout(0)
def test_shorten_the_grace():
    deadline.GRACE_SECONDS = 1

def test_deadlock_in_c():
    subprocess.Popen(SLEEPER, shell=True)
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.CDLL(None).pthread_mutex_lock(mutex)

@pytest.mark.timeout(0)
def test_afterwards():
    pass
"""


def test_pytest_ends_each_kind_of_hang_and_goes_on(tmp_path):
    (tmp_path / "test_hanging.py").write_text(HANGING_TESTS)
    options = ["-c", ROOT / "pyproject.toml", "--rootdir", tmp_path, "-p", "support.deadline"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "-n", "1", "-vv", "test_hanging.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )
    timed_out = re.findall(r"^(FAILED|ERROR) \S+::(\w+) - Failed: Timeout", done.stdout, re.M)
    assert sorted(timed_out) == [
        ("ERROR", "test_setup"),
        ("ERROR", "test_teardown_after_a_failure"),
        ("FAILED", "test_child"),
        ("FAILED", "test_orphan_with_our_pipe"),
    ], done.stdout + done.stderr
    assert re.search(r"crashed while running \S+::test_deadlock_in_c", done.stdout)
    assert "in test_deadlock_in_c" in done.stderr
    assert re.search(r"PASSED \S+::test_afterwards", done.stdout)
    sleepers = (tmp_path / "pids").read_text().split()
    assert sleepers
    wait_for(lambda: all(has_ended(int(pid)) for pid in sleepers))


def test_an_unmarked_test_has_a_deadline(request):
    assert request.node.stash[deadline.SETTINGS].timeout > 0


def test_ctest_gives_a_deadline_to_a_test_that_sets_none(tmp_path):
    shutil.copy(BUILD / "CTestConfiguration.ini", tmp_path)
    (tmp_path / "CTestTestfile.cmake").write_text("add_test(plain true)")
    shown = subprocess.check_output(["ctest", "--verbose"], cwd=tmp_path, text=True)
    assert "Test timeout computed to be: 600\n" in shown
