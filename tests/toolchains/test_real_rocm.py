"""Builds a small module with the clang in $DS4P_ROCM_ROOT, laid out as users have it.

The variable takes what .ci/hip-toolchain.sh prints. `tests/run.sh hip` sets it and runs this file.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from mock_system import CMAKE, Project, System, link
from support.scripts import write, write_script

REAL = Path(os.environ["DS4P_ROCM_ROOT"])
# CMake examines a compiler with programs that use nothing of HIP's headers, which take 90% of the
# time to compile them.
QUICKLY = '$(case "$*" in *CMakeHIPCompiler*) echo -nogpuinc ;; esac)'


@pytest.fixture
def system(tmp_path):
    system = System(tmp_path)
    system.environment["PATH"] = f"{Path(shutil.which('ninja')).parent}:/usr/bin:/bin"
    return system


@pytest.fixture
def project(system):
    return Project(system)


def install(root, clang_options=QUICKLY):
    """Lays out the real toolchain as ROCm 10 does. Its compiler would take REAL's files unasked."""
    shutil.copytree(REAL / "include/hip", root / "include/hip")
    shutil.copytree(REAL / "share/hip", root / "share/hip")
    shutil.copytree(REAL / "lib/cmake", root / "lib/cmake")
    shutil.copytree(REAL / "amdgcn", root / "lib/llvm/amdgcn")
    for library in REAL.glob("lib/*.so*"):
        link(root / "lib" / library.name, library)
    (root / "bin").mkdir()
    clang = f'exec "{REAL}/llvm/bin/clang++" {clang_options} "$@"'
    write_script(root / "lib/llvm/bin/clang++", clang)
    return root


def runpath(system, module):
    return re.findall(r"\((\w*PATH)\) [^[]*\[(.*?)\]", system.run("readelf", "-d", module)[1])


def assert_built_from(project, root, **env):
    """Configures and builds, with a clang that names each file that it takes."""
    said = project.make("-DDS4P_CUDA=OFF", "-DCMAKE_HIP_FLAGS=-v -H -Wl,--trace", **env)
    built = said[said.index("Build files have been written") :]
    for part in (r'/clang\+\+"? -D', r"/hip_runtime\.h", r"/ocml\.bc", r"/libamdhip64\.so"):
        # Each path is cut at its last space, if it has one.
        folders = set(re.findall(rf"([^\s\"=]*){part}", built))
        assert folders, part
        assert all(str(root).split()[-1] in folder for folder in folders), (part, folders)
    assert runpath(project.system, project.module("hip")) == [("RUNPATH", f"{root}/lib")]


def test_every_part_comes_from_the_chosen_rocm(system, project):
    root = install(system / "my files/wheels")
    system.activate_wheels(f"echo '{root}'")
    other = install(system / "opt/rocm-6.2.0")
    # The last is searched where a distribution's /usr/include is.
    distractions = {
        "HIP_PATH": other,
        "HIP_DEVICE_LIB_PATH": other / "lib/llvm/amdgcn/bitcode",
        "CPLUS_INCLUDE_PATH": other / "include",
    }
    assert_built_from(project, root, **distractions)
    assert system.run(CMAKE, "--install", project.build, "--prefix", system / "installed")[0] == 0
    installed = system / "installed/lib/libds4pager-hip.so"
    assert runpath(system, installed) == [("RUNPATH", f"{root}/lib")]


def test_configuring_again_keeps_one_rocm_or_changes_all_of_it(system, project):
    first, second = install(system / "opt/rocm/core-10.0"), install(system / "home/second")
    assert_built_from(project, first)
    assert_built_from(project, second, ROCM_PATH=second)
    project.module("hip").unlink()
    compiles = f"-c {project.source}/gpu/small.hip"
    assert compiles not in project.make()
    assert runpath(system, project.module("hip")) == [("RUNPATH", f"{second}/lib")]
    shutil.rmtree(second)
    assert_built_from(project, first)

    # An upgrade in place, whose files are older than the objects.
    header = first / "include/hip/hip_version.h"
    header.write_text(re.sub(r"(define HIP_VERSION_PATCH) \d+", r"\1 1", header.read_text()))
    os.utime(header, (0, 0))
    assert compiles in project.make()


def test_a_newer_gcc_without_cxx_headers_does_no_harm(system, project):
    write(system / "usr/lib/gcc/x86_64-linux-gnu/99/crtbegin.o")
    root = install(system / "opt/rocm", f"--gcc-toolchain={system / 'usr'}")
    source = write(system / "uses.cpp", "#include <cmath>\n")
    _, said = system.run(root / "lib/llvm/bin/clang++", "-fsyntax-only", source)
    assert "'cmath' file not found" in said
    project.make("-DDS4P_CUDA=OFF")
    assert project.module("hip").exists()


def remove_runtime(root, _):
    for library in root.glob("lib/libamdhip64.so*"):
        library.unlink()


def put_other_headers_first(root, system):
    other = shutil.copytree(root / "include", system / "other") / "hip/hip_version.h"
    other.write_text(re.sub(r"(define HIP_VERSION_MINOR) \d+", r"\1 99", other.read_text()))
    system.environment["CPATH"] = str(system / "other")


BREAKAGES = {
    "ROCm device library": lambda root, _: shutil.rmtree(root / "lib/llvm/amdgcn"),
    "amd_hip_runtime.h": lambda root, _: (
        root / "include/hip/amd_detail/amd_hip_runtime.h"
    ).unlink(),
    "amdhip64": remove_runtime,
    "headers of another ROCm": put_other_headers_first,
}


@pytest.mark.parametrize("cause", BREAKAGES)
def test_auto_says_what_is_broken_and_builds_the_rest(system, project, cause):
    BREAKAGES[cause](install(system / "opt/rocm"), system)
    said = project.make("-DDS4P_CUDA=OFF")
    assert cause in said[said.index("DS4P_HIP is off because") :]
    assert cause in project.reason("hip")
    assert not project.module("hip").exists()


def test_a_card_that_the_compiler_does_not_know_is_named(system, project):
    install(system / "opt/rocm")
    options = ("-DDS4P_CUDA=OFF", "-DDS4P_HIP=ON", "-DCMAKE_HIP_ARCHITECTURES=gfx1100;gfx9999")
    status, said = project.configure(*options)
    assert status != 0
    assert re.search("DS4P_HIP is ON, but .*gfx9999", said)


def test_a_toolchain_that_breaks_later_takes_its_module_away_until_it_is_mended(system, project):
    bitcode = install(system / "opt/rocm") / "lib/llvm/amdgcn/bitcode/ocml.bc"
    project.make("-DDS4P_CUDA=OFF")
    sound = bitcode.read_bytes()
    bitcode.write_text("damaged")
    assert re.search(r"DS4P_HIP is off because .*ocml\.bc", project.make())
    assert not project.module("hip").exists()
    bitcode.write_bytes(sound)
    project.make()
    assert project.module("hip").exists()
    assert not (project.build / "why-no-hip.txt").exists()
