"""Under CI=true, a skip that is not listed here is a failure.

This is a pytest plugin, and a program that checks the ctest.xml in the build folder given.
"""

import os
import re
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

import pytest

# A Python test goes by its node id, and a C test by BUILD_FOLDER/CTEST_NAME::CMOCKA_CASE.
ALLOWED = {
    "build-thread/shim": "TSan cannot follow the shim's fibers",
    "*/shim??_experts::decode_matches_the_reference_at_a_real_size": "too slow on an emulated GPU",
    "*/shim??_matmul::matrix_arithmetic_has_the_same_bits_on_every_cpu": "the shim is not a CPU",
    "*/kernels_*::this processor lacks avx512": "CI does not choose its processor",
}
# cmocka ends with a count of its skips, and their names again.
CMOCKA_SKIP = re.compile(r"^\[  SKIPPED \] (?!.*test\(s\), listed below)(.+)$", re.MULTILINE)


def is_forbidden(name):
    return os.environ.get("CI") == "true" and not any(fnmatchcase(name, each) for each in ALLOWED)


def complaint(name):
    return f"CI may not skip {name}. Make it run, or give the reason in tests/support/skips.py."


def failed_if_forbidden(report):
    """An expected failure checks no more than a skip does, and pytest counts it as one."""
    if report.skipped and is_forbidden(report.nodeid):
        reason = vars(report).pop("wasxfail", None)
        reason = report.longrepr[2] if reason is None else f"Expected to fail: {reason}"
        report.outcome, report.longrepr = "failed", f"{complaint(report.nodeid)} {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return failed_if_forbidden((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return failed_if_forbidden((yield))


def ctest_skips(build):
    """ctest knows of whole programs that were skipped. Single cases show only in their output."""
    for test in ElementTree.parse(build / "ctest.xml").iter("testcase"):
        name = f"{build.name}/{test.get('name')}"
        if test.get("status") in ("notrun", "disabled"):
            yield name
        cases = CMOCKA_SKIP.findall(test.findtext("system-out", ""))
        yield from (f"{name}::{case}" for case in dict.fromkeys(cases))


if __name__ == "__main__":
    skips = list(ctest_skips(Path(sys.argv[1]).resolve()))
    for skip in skips:
        print("SKIPPED", skip)
    if forbidden := list(filter(is_forbidden, skips)):
        sys.exit("\n".join(map(complaint, forbidden)))
