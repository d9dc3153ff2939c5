"""What lets one module, with Linux's machine code, serve HIP 6 and 7 on Windows."""

import subprocess
import sys

import pytest
from stand_in import rocm_root
from support.program import ROOT

# Enough of HIP for a kernel and its launch. The real headers would take seconds for each case.
SAMPLE = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, __SIZE_TYPE__, void *);
struct part { MEMBERS; };
struct work { part *first; part second; };
template <typename... Parameters>
int start_kernel(void (*kernel)(Parameters...)) {
    return hipLaunchKernel((const void *)kernel, {}, {}, nullptr, 0, nullptr);
}
__attribute__((global)) void sample(work, COUNT) {}
int launch() { return start_kernel(sample); }
"""
SOUND = ("-DMEMBERS=__UINT64_TYPE__ bytes", "-DCOUNT=unsigned")


def build_sample(folder, linux_flags, windows_flags):
    rocm, source, linux = rocm_root(6), folder / "sample.hip", folder / "linux.o"
    source.write_text(SAMPLE)
    common = ["-w", "-nogpuinc", *SOUND]
    compiler = [rocm / "llvm/bin/clang++", "--offload-arch=gfx1100", "-nogpulib", "-O1"]
    subprocess.run([*compiler, *common, *linux_flags, "-c", source, "-o", linux], check=True)
    script = [sys.executable, ROOT / "packaging/windows/hip_object.py", "--linux-object", linux]
    command = [*script, rocm, source, folder / "windows.obj", "--", *common, *windows_flags]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


def test_sound_arguments_are_accepted(tmp_path):
    done = build_sample(tmp_path, [], [])
    assert done.returncode == 0, done.stderr
    assert b"amdgcn-amd-amdhsa--gfx1100" in (tmp_path / "windows.obj").read_bytes()


@pytest.mark.parametrize(
    ("flag", "on_windows_too", "cause"),
    [
        ("-DMEMBERS=long bytes; void *next", True, "work.first.bytes is of type long"),
        ("-DMEMBERS=int kind : 3", True, "work.first.kind is a bit field"),
        ("-DCOUNT=__SIZE_TYPE__", True, "for gfx1100 has _Z6sample4workm"),
        ("-DMEMBERS=double more[2]", False, "[(16, 4)] bytes"),
        ("-mcode-object-version=4", False, "have version 4"),
    ],
)
def test_a_disagreement_stops_the_build(tmp_path, flag, on_windows_too, cause):
    done = build_sample(tmp_path, [flag], [flag] if on_windows_too else [])
    assert done.returncode == 1 and cause in done.stderr
    assert not (tmp_path / "windows.obj").exists()


def host_assembly(major, source, folder):
    rocm, headers = rocm_root(major), folder / "headers"
    command = [
        *(rocm_root(6) / "llvm/bin/clang++", "--cuda-host-only", "-nogpulib", "-O1", "-S"),
        *(f"--rocm-path={rocm}", f"-isystem{rocm}/include", f"-I{ROOT}", '-DDS4P_GPU_TARGETS=""'),
        *("-w", "-MD", "-MF", headers, ROOT / "kernels/gpu" / source, "-o", "-"),
    ]
    assembly = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    assert f"{rocm}/include/hip/hip_runtime_api.h" in headers.read_text()
    return assembly


@pytest.mark.parametrize("source", ["backend.hip", "gate.hip"], ids=["calls", "a launch"])
def test_the_headers_of_hip_6_and_7_give_the_same_host_code(tmp_path, source):
    """So they agree on every struct, constant and function that it uses."""
    assert host_assembly(6, source, tmp_path) == host_assembly(7, source, tmp_path)
