"""Which ROCm the build chooses, among mock folders. Nothing is compiled."""

import re
import shutil

import pytest
from mock_system import System, link, mock_rocm
from support.program import ROOT
from support.scripts import write, write_script

WHEELS = "venv/lib/python3.12/site-packages"
REPORT = f"""
cmake_minimum_required(VERSION 3.22)
include("{ROOT}/cmake/GpuToolchains.cmake")
ds4p_find_hip(missing)
message("<${{CMAKE_HIP_COMPILER_ROCM_ROOT}}> <${{CMAKE_HIP_COMPILER}}> <${{missing}}>")
"""


@pytest.fixture
def system(tmp_path):
    system = System(tmp_path / "a system")
    system.environment["PATH"] = str(system / "usr/bin")
    write(system / "report.cmake", REPORT)
    return system


def find(system, *options, **env):
    """The root, the compiler, what is missing, and all that was said."""
    status, said = system.cmake(*options, "-P", system / "report.cmake", **env)
    assert status == 0, said
    return *re.search("<(.*)> <(.*)> <(.*)>", said).groups(), said


def assert_chosen(system, root, compiler, *options, **env):
    *choice, said = find(system, *options, **env)
    assert choice == [str(root), str(compiler), ""], said
    return said


def amd_packages(system, version="6.2.0", hip="6.2.41133"):
    root = system / f"opt/rocm-{version}"
    mock_rocm(root, hip)
    return root, link(root / "llvm", "lib/llvm") / "bin/clang++"


def amd_packages_with_link(system):
    amd_packages(system, "6.4.0", "6.4.43482")
    root, compiler = amd_packages(system)
    link(system / "opt/rocm", root)
    return root, compiler


def newest_of_amd_packages(system):
    amd_packages(system, "6.9.0")
    return amd_packages(system, "6.10.0")


def arch(system):
    return system / "opt/rocm", mock_rocm(system / "opt/rocm")


def fedora(system):
    compiler = mock_rocm(system / "usr", lib="lib64", llvm="lib64/rocm/llvm")
    write_script(system / "usr/bin/hipconfig", f"printf '{compiler.parent}'")
    return system / "usr", compiler


def debian(system):
    write_script(system / "usr/lib/llvm-23/bin/clang++", "exit 1")
    write(system / "usr/lib/llvm-22/lib/clang/22/amdgcn/bitcode/ocml.bc")
    return system / "usr", mock_rocm(system / "usr", lib="lib/x86_64-linux-gnu", llvm="lib/llvm-22")


def rocm_10_with_only_hip(system):
    mock_rocm(system / "opt/rocm/core-7.14", "7.14.0")
    root = system / "opt/rocm/core-10.0"
    return root, mock_rocm(root, "7.15.0")


def rocm_10_with_links(system):
    root, _ = rocm_10_with_only_hip(system)
    mock_rocm(system / "opt/rocm/core-10.1", "7.16.0")
    link(root / "llvm", "lib/llvm")
    for name in ("core", "core-10"):
        link(system / "opt/rocm" / name, root)
    for name in ("bin", "include", "lib", "llvm"):
        link(system / "opt/rocm" / name, root / name)
    return root, root / "llvm/bin/clang++"


def rocm_10_with_core_link(system):
    root, compiler = rocm_10_with_only_hip(system)
    mock_rocm(system / "opt/rocm/core-10.1", "7.16.0")
    link(system / "opt/rocm/core", root)
    return root, compiler


def wheels(system):
    """The development wheel has the CMake packages, and links to the core wheel's files."""
    core, devel = (system / WHEELS / f"_rocm_sdk_{name}" for name in ("core", "devel"))
    mock_rocm(core, "7.15.0")
    (devel / "lib").mkdir(parents=True)
    (core / "lib/cmake").rename(devel / "lib/cmake")
    for file in [path for path in core.rglob("*") if path.is_file()]:
        link(devel / file.relative_to(core), file)
    return devel, devel / "lib/llvm/bin/clang++"


def active_wheels(system):
    root, compiler = wheels(system)
    system.activate_wheels(f"""[ "$*" = "path --root" ] && echo '{root}'""")
    return root, compiler


def a_prefix_for_each_package(system):
    root = system / "store/hip"
    mock_rocm(root).unlink()
    compiler = write_script(system / "store/clang/bin/clang++", "exit 1")
    write_script(root / "bin/hipconfig", f"printf '{compiler.parent}'")
    system.environment["PATH"] += f":{root}/bin"
    return root, compiler


def on_the_path(system):
    root = system / "home/rocm"
    system.environment["PATH"] += f":{root}/bin"
    return root, mock_rocm(root)


@pytest.mark.parametrize(
    "layout",
    [
        amd_packages,
        amd_packages_with_link,
        newest_of_amd_packages,
        arch,
        fedora,
        debian,
        rocm_10_with_only_hip,
        rocm_10_with_links,
        rocm_10_with_core_link,
        active_wheels,
        a_prefix_for_each_package,
        on_the_path,
    ],
)
def test_it_is_found_without_a_hint(system, layout):
    assert_chosen(system, *layout(system))


HINTS = [
    ("ROCM_PATH", ""),
    ("CMAKE_PREFIX_PATH", ""),
    ("CMAKE_PREFIX_PATH", "lib/cmake"),
    ("hip_ROOT", ""),
    ("hip_DIR", "lib/cmake/hip"),
]


@pytest.mark.parametrize("how", ["option", "environment"])
@pytest.mark.parametrize(("name", "below"), HINTS)
def test_named_wheels_are_not_mixed_with_an_old_rocm(system, how, name, below):
    amd_packages(system)
    root, compiler = wheels(system)
    if how == "option":
        assert_chosen(system, root, compiler, f"-D{name}={root / below}")
    else:
        assert_chosen(system, root, compiler, **{name: root / below})


@pytest.mark.parametrize(("name", "below"), [*HINTS, ("CMAKE_HIP_COMPILER_ROCM_ROOT", "")])
def test_an_option_comes_before_the_environment(system, name, below):
    other, _ = amd_packages(system)
    root, compiler = wheels(system)
    assert_chosen(system, root, compiler, f"-D{name}={root / below}", ROCM_PATH=other)


def test_active_wheels_come_before_the_systems_rocm(system):
    amd_packages_with_link(system)
    assert_chosen(system, *active_wheels(system))


def test_rocm_path_comes_before_active_wheels(system):
    active_wheels(system)
    assert_chosen(system, *rocm_10_with_only_hip(system), ROCM_PATH=system / "opt/rocm")


@pytest.mark.parametrize("layout", [amd_packages, wheels])
def test_a_named_compiler_brings_its_own_rocm(system, layout):
    other, _ = arch(system)
    root, compiler = layout(system)
    assert_chosen(system, root, compiler, f"-DCMAKE_HIP_COMPILER={compiler}", ROCM_PATH=other)
    assert find(system, HIPCXX=f"'{compiler}' -O2", ROCM_PATH=other)[0] == str(root)


def test_it_says_so_when_a_compiler_overrules_rocm_path(system):
    other, _ = arch(system)
    root, compiler = amd_packages(system)
    named = f"-DCMAKE_HIP_COMPILER={compiler}"
    advice = "-UCMAKE_HIP_COMPILER"
    assert advice in assert_chosen(system, root, compiler, named, f"-DROCM_PATH={other}")
    assert advice not in assert_chosen(system, root, compiler, named, f"-DROCM_PATH={root}")


def test_a_compiler_of_no_rocm_goes_with_the_one_found(system):
    root, own = arch(system)
    own.unlink()
    write_script(system / "usr/bin/clang++-19", "exit 1")
    assert_chosen(system, root, "clang++-19", "-DCMAKE_HIP_COMPILER=clang++-19")
    assert "there is no clang++-99" in find(system, "-DCMAKE_HIP_COMPILER=clang++-99")[2]


def test_another_rocms_compiler_is_never_borrowed(system):
    _, old = amd_packages(system)
    root = system / "home/rocm"
    mock_rocm(root).unlink()
    for folder in (root, system / "usr"):
        write_script(folder / "bin/hipconfig", f"printf '{old.parent}'")
    assert f"the ROCm in {root} has no clang++" in find(system, ROCM_PATH=root)[2]


FLAWS = {
    "but not its headers": lambda root: shutil.rmtree(root / "include"),
    "has no clang++": lambda root: shutil.rmtree(root / "lib/llvm"),
    "has no hip-lang-config.cmake": lambda root: shutil.rmtree(root / "lib/cmake"),
    "is too old": lambda root: mock_rocm(root, "5.7.31921"),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_an_unfit_rocm_is_named_and_passed_over_unless_it_was_asked_for(system, flaw):
    unfit, _ = arch(system)
    FLAWS[flaw](unfit)
    missing = find(system)[2]
    assert flaw in missing
    assert str(unfit) in missing
    assert flaw in assert_chosen(system, *amd_packages(system))
    assert flaw in find(system, ROCM_PATH=unfit)[2]


def test_leads_that_come_to_nothing_are_named(system):
    assert "ROCm was not found" in find(system)[2]
    system.activate_wheels("exit 1")
    stale = {"ROCM_PATH": system / "gone"}
    for said in (find(system, **stale)[2], assert_chosen(system, *arch(system), **stale)):
        assert "gone, which holds no ROCm" in said
        assert "rocm[devel]" in said
