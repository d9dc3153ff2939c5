"""Under CI=true, pytest and ctest may skip only what support/skips.py lists."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support import skips
from support.program import BUILD, HANG_SECONDS, ROOT
from support.scripts import write

SKIPPING_TESTS = """
import pytest
from support import skips

skips.ALLOWED["*::test_listed"] = "a reason"

@pytest.fixture
def absent():
    pytest.skip("no such tool")

def test_passing(): pass
def test_listed(): pytest.skip()
def test_in_the_test(): pytest.skip()
def test_in_a_fixture(absent): pass

@pytest.mark.skipif(True, reason="never")
def test_marked(): pass

@pytest.mark.xfail
def test_expected_failure(): assert False
"""
SKIPPING_MODULE = "import pytest\npytest.importorskip('absent')\n"


def run(folder, ci, *command):
    environment = os.environ | {"CI": ci}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=HANG_SECONDS
    )


def run_pytest(folder, ci):
    write(folder / "test_skipping.py", SKIPPING_TESTS)
    write(folder / "test_module.py", SKIPPING_MODULE)
    options = ["-c", ROOT / "pyproject.toml", "--rootdir", folder, "-p", "support.skips"]
    return run(
        folder, ci, sys.executable, "-m", "pytest", *options, "--continue-on-collection-errors", "."
    )


def test_this_run_has_the_plugin(request):
    assert request.config.pluginmanager.is_registered(skips)


def test_pytest_fails_each_kind_of_unlisted_skip_in_ci(tmp_path):
    done = run_pytest(tmp_path, "true")
    assert done.returncode == 1
    assert "2 failed, 1 passed, 1 skipped, 3 errors" in done.stdout
    assert set(re.findall(r"CI may not skip (?:\S+::)?(\S+)\. Make", done.stdout)) == {
        "test_module.py",
        "test_in_the_test",
        "test_in_a_fixture",
        "test_marked",
        "test_expected_failure",
    }
    assert "no such tool" in done.stdout


def test_pytest_may_skip_elsewhere(tmp_path):
    done = run_pytest(tmp_path, "")
    assert done.returncode == 0
    assert "1 passed, 5 skipped, 1 xfailed" in done.stdout


def cmocka_skipping(case):
    """As cmocka prints it, after more output than ctest keeps by default."""
    lines = (case, "1 test(s), listed below:", case)
    return "; ".join(["seq 1000", *(f"echo '[  SKIPPED ] {line}'" for line in lines)])


@pytest.mark.parametrize(
    ("folder", "name", "script", "skipped", "is_listed"),
    [
        ("build-thread", "shim", "exit 77", "shim", True),
        ("build", "shim", "exit 77", "shim", False),
        ("build", "pager", cmocka_skipping("a_case"), "pager::a_case", False),
        (
            "build",
            "kernels_matmul",
            cmocka_skipping("this processor lacks avx512"),
            "kernels_matmul::this processor lacks avx512",
            True,
        ),
    ],
    ids=["listed program", "program", "case", "listed case"],
)
def test_ctests_skips_are_shown_and_unlisted_ones_fail_in_ci(
    tmp_path, folder, name, script, skipped, is_listed
):
    write(
        tmp_path / folder / "CTestTestfile.cmake",
        f'add_test(passing true)\nadd_test({name} sh -c "{script}")\n'
        f"set_tests_properties({name} PROPERTIES SKIP_RETURN_CODE 77)\n",
    )
    shutil.copy(BUILD / "CTestCustom.cmake", tmp_path / folder)

    def check(ci):
        return run(tmp_path, ci, sys.executable, skips.__file__, folder)

    options = ("--output-junit", "ctest.xml")
    assert run(tmp_path, "", "ctest", "--test-dir", folder, *options).returncode == 0
    elsewhere, in_ci = check(""), check("true")
    assert (elsewhere.returncode, elsewhere.stdout) == (0, f"SKIPPED {folder}/{skipped}\n")
    assert (in_ci.returncode == 0) == is_listed
    assert (f"CI may not skip {folder}/{skipped}." in in_ci.stderr) != is_listed
