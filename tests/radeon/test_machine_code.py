"""`doctor` and the kernel suites, on each Radeon's own machine code."""

import json

import pytest
from cards import RadeonProgram, recorded_environment, run_suite
from interpreter import TARGETS
from support.program import ROOT

pytestmark = pytest.mark.every_combination

SUITES = sorted(
    path.stem.removeprefix("test_")
    for path in (ROOT / "tests/kernels").glob("test_*.c")
    if path.stem != "test_cpu"
)


@pytest.mark.parametrize(
    ("target", "rocm"),
    [
        *((each, 6) for each in ("gfx1030", "gfx1151", "gfx1201")),
        *((each, 7) for each in TARGETS),
        pytest.param("gfx1030", 7, marks=pytest.mark.thorough),
        pytest.param("gfx1100", 6, marks=pytest.mark.thorough),
    ],
)
def test_doctor_finds_every_kernel_sound(tmp_path, target, rocm):
    program = RadeonProgram(tmp_path, recorded_environment(target, rocm))
    findings = json.loads(program("doctor", "--json").stdout)
    assert [gpu["architecture"] for gpu in findings["gpus"]] == [target]
    checks = {each["variant"]: each for each in findings["kernels"] if each["device"] == "hip:0"}
    assert set(checks) == {"fast", "portable"}
    for check in checks.values():
        assert check["cases"] > 200 and check["failures"] == []


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize(("target", "rocm"), [("gfx1100", 6), *((each, 7) for each in TARGETS)])
def test_kernel_suite(target, rocm, suite):
    # Only the other order shows a race through VRAM.
    order = {"DS4P_RADEON_BACKWARDS": "1"} if target == "gfx1151" else {}
    done = run_suite(suite, recorded_environment(target, rocm) | order)
    assert done.returncode == 0, done.stdout
    assert f"On hip:0, {target}" in done.stdout
