"""Each of .ci/inspect_kernels.py's checks fails on real machine code that has the flaw.

The code is samples.hip, compiled by the ROCm in $DS4P_ROCM_ROOT. .ci/hip-build.sh shows that the
project's own kernels pass."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.program import ROOT

TARGETS = ["gfx1030", "gfx1100", "gfx1201", "gfx942"]
each_target = pytest.mark.parametrize("target", TARGETS)


@pytest.fixture(scope="module")
def rocm():
    if not (root := os.environ.get("DS4P_ROCM_ROOT")):
        pytest.skip("set DS4P_ROCM_ROOT to what .ci/hip-toolchain.sh prints")
    return Path(root)


def compile_for(rocm, targets, source, output):
    flags = [f"--rocm-path={rocm}", f"--hip-path={rocm}", f"-isystem{rocm}/include", f"-I{ROOT}"]
    flags += [f"--offload-arch={target}" for target in targets]
    compiler = [rocm / "llvm/bin/clang++", "-std=c++17", "-O3", *flags]
    subprocess.run([*compiler, "-x", "hip", "-c", source, "-o", output], check=True)
    return output


def inspect(module, llvm, *targets):
    command = [sys.executable, ROOT / ".ci/inspect_kernels.py", module, *targets, "--llvm", llvm]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def flaws_by_target(module, rocm, *targets):
    done = inspect(module, rocm / "llvm/bin", *targets)
    assert done.returncode == 1, done.stdout
    _, *parts = re.split(r"^(\w+) is unfit:\n", done.stderr, flags=re.MULTILINE)
    assert parts, done.stderr
    return {
        target: [line.strip() for line in text.splitlines()]
        for target, text in zip(parts[::2], parts[1::2], strict=True)
    }


def said_of(kernel, flaws):
    return [flaw.removeprefix(f"{kernel} ") for flaw in flaws if flaw.startswith(f"{kernel} ")]


@pytest.fixture(scope="module")
def samples(rocm, tmp_path_factory):
    output = tmp_path_factory.mktemp("samples") / "samples.o"
    return compile_for(rocm, TARGETS, Path(__file__).with_name("samples.hip"), output)


@pytest.fixture(scope="module")
def flaws(samples, rocm):
    return flaws_by_target(samples, rocm)


@each_target
@pytest.mark.parametrize(
    ("kernel", "flaw"),
    [
        ("reads_lines_in_turn", "reads its arguments in 2 trips, not 1"),
        ("walks_its_arguments", "reads its arguments in 9 or more trips, not 2"),
        ("indexes_arguments_by_thread", "reads arguments with a vector load"),
        ("reads_block_size", "reads hidden arguments"),
        ("has_large_arguments", "has 4160 bytes of arguments, of 4096"),
        ("late::vector_kernel", "sends for no weights before its first barrier"),
        ("sometimes_late::vector_kernel", "sends for no weights before its first barrier"),
        ("loads_flat", "has 1 flat accesses"),
        ("spills", r"spills \d+ registers"),
        ("indexes_an_array", r"uses \d+ bytes of scratch memory"),
        ("recurses", "needs a dynamic stack"),
        ("recurses", "makes a call"),
        ("prints", "needs a hostcall"),
    ],
)
def test_a_flaw_is_named_with_its_kernel(flaws, target, kernel, flaw):
    assert any(re.match(flaw, said) for said in said_of(kernel, flaws[target])), flaws[target]


@each_target
def test_the_same_work_without_the_flaw_passes(flaws, samples, target):
    assert b"_ZN5sound13vector_kernel" in samples.read_bytes()
    assert [flaw for flaw in flaws[target] if flaw.startswith("sound::")] == []


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_the_vector_kernel_may_have_192_registers_and_no_more(flaws, target):
    assert said_of("with_192_registers::vector_kernel", flaws[target]) == []
    assert said_of("with_193_registers::vector_kernel", flaws[target]) == [
        "uses 193 registers, of 192 for 2 blocks to share a processor"
    ]


def test_lds_counts_against_the_blocks_that_share_a_processor(flaws):
    kernel = "with_all_lds::matrix_kernel"
    assert said_of(kernel, flaws["gfx1030"]) == []
    assert said_of(kernel, flaws["gfx1100"]) == [
        "uses 65536 bytes of LDS, of 43690 for 3 blocks to share a processor"
    ]


def test_more_lds_than_a_block_can_have_is_a_flaw(samples, rocm, tmp_path):
    def note(size):
        return b".group_segment_fixed_size\xce" + size.to_bytes(4, "big")

    module = tmp_path / "larger.o"
    module.write_bytes(samples.read_bytes().replace(note(65536), note(65540)))
    flaws = flaws_by_target(module, rocm, "gfx1100")["gfx1100"]
    assert "with_all_lds::matrix_kernel uses 65540 bytes of LDS, of 65536" in flaws


@each_target
def test_code_without_dot_products_or_matrix_units_is_unfit(flaws, target):
    missed = " ".join(flaw for flaw in flaws[target] if flaw.startswith("no kernel uses"))
    assert "v_dot4" in missed
    assert "v_dot2" in missed
    assert ("v_wmma" in missed) == (target in ("gfx1100", "gfx1201"))


def test_a_hot_kernel_cannot_escape_its_budget_by_another_name(flaws):
    absent = [flaw for flaw in flaws["gfx1100"] if flaw.startswith("no kernel is called")]
    assert any("tile_kernel" in flaw for flaw in absent)
    assert not any("vector_kernel" in flaw for flaw in absent)


def test_a_card_without_budgets_shows_as_skipped(rocm, tmp_path):
    source = tmp_path / "idle.hip"
    source.write_text("#include <hip/hip_runtime.h>\n__global__ void idle() {}\n")
    module = compile_for(rocm, ["gfx90a"], source, tmp_path / "idle.o")
    assert "SKIPPED gfx90a's budgets" in inspect(module, rocm / "llvm/bin").stdout


def test_a_target_that_was_not_built_is_refused(samples, rocm):
    done = inspect(samples, rocm / "llvm/bin", "gfx1100", "gfx1151")
    assert done.returncode == 1
    assert f"it has code for {' '.join(TARGETS)}, not gfx1151" in done.stderr


def test_a_folder_without_llvm_is_named(samples, tmp_path):
    done = inspect(samples, tmp_path)
    assert done.returncode == 1
    assert str(tmp_path / "llvm-readelf") in done.stderr
    assert "Traceback" not in done.stderr


def test_a_file_without_amd_code_is_refused(tmp_path):
    module = tmp_path / "module.so"
    module.write_bytes(b"\x7fELF")
    done = inspect(module, tmp_path)
    assert done.returncode == 1
    assert f"cannot inspect {module}: it holds no AMD code" in done.stderr
