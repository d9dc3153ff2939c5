"""Switches a test to the GPU kernels that are built for the host."""

import pytest

from . import program


def use_shim(monkeypatch: pytest.MonkeyPatch) -> None:
    """Runs the GPU kernels on the host for the rest of the test, or skips it."""
    modules = program.BUILD / "tests/gpu_shim"
    if not (modules / "libds4pager-hip.so").exists():
        pytest.skip("this build has no shim")
    monkeypatch.setattr(program, "DEVICE", "hip:0")
    monkeypatch.setenv("DS4P_MODULE_PATH", str(modules))
    monkeypatch.setenv("DS4P_KERNEL_CHECK", "off")
