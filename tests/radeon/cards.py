"""The project's programs on an interpreted Radeon."""

import os
import subprocess

import pytest
from interpreter import NEWEST_ROCM, environment, hip_build, reach_folder
from support.program import BUILD, HANG_SECONDS, Program


def recorded_environment(target, rocm=NEWEST_ROCM):
    """Runs under it count towards the reach that reach.py demands."""
    if rocm != NEWEST_ROCM and not (hip_build(rocm) / "libds4pager-hip.so").exists():
        pytest.skip(f"the module has not been built with ROCm {rocm}")
    folder = reach_folder(target, rocm)
    folder.mkdir(parents=True, exist_ok=True)
    return environment(target, rocm) | {"DS4P_RADEON_REACH": str(folder)}


class RadeonProgram(Program):
    def __init__(self, folder, variables):
        super().__init__(folder)
        self.environment |= variables

    def run(self, model, *options, status=0, env=None):
        only_the_card = ("--device", "hip:0", "--cpu-experts", "off")
        return self("run", "-m", model, *only_the_card, *options, status=status, env=env)


def run_suite(name, variables):
    """Runs tests/kernels/test_NAME.c. Its output is all in `stdout`."""
    return subprocess.run(
        [BUILD / f"kernels_{name}"],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=HANG_SECONDS,
        check=False,
    )
