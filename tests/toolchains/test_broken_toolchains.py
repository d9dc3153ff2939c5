"""A toolchain that is there but does not work: AUTO goes on without it, and ON stops."""

import re
import shutil

import pytest
from mock_system import Project, System, mock_rocm
from support.program import ROOT
from support.scripts import write, write_script

NO_LIBRARY = "error while loading shared libraries: libxml2.so.2"


def clang_cannot_start(system):
    write_script(mock_rocm(system / "opt/rocm"), f"echo '{NO_LIBRARY}' >&2; exit 127")
    return "HIP", NO_LIBRARY


def nvcc(system, body):
    system.environment["CUDA_PATH"] = str(system / "cuda")
    write_script(system / "cuda/bin/nvcc", body)


def nvcc_cannot_start(system):
    nvcc(system, f"echo '{NO_LIBRARY}' >&2; exit 127")
    return "CUDA", NO_LIBRARY


def nvcc_only_gives_its_version(system):
    nvcc(system, "[ $1 = --version ] && echo 'release 12.4'")
    return "CUDA", "cannot build a small kernel"


def nvcc_is_old(system):
    nvcc(system, "echo 'release 11.8'")
    return "CUDA", "11.8 is too old"


@pytest.mark.parametrize(
    "breakage", [clang_cannot_start, nvcc_cannot_start, nvcc_only_gives_its_version, nvcc_is_old]
)
def test_auto_builds_the_rest_and_on_stops_and_both_say_why(tmp_path, breakage):
    system = System(tmp_path)
    project = Project(system)
    system.environment["ROCM_PATH"] = str(system / "opt/rocm")
    language, cause = breakage(system)
    said = project.make("-DDS4P_HIP=OFF", "-DDS4P_CUDA=OFF", f"-DDS4P_{language}=AUTO")
    assert re.search(f"DS4P_{language} is off because .*{cause}", said)

    device = system / "pci/0000:03:00.0"
    write(device / "vendor", {"HIP": "0x1002", "CUDA": "0x10de"}[language])
    write(device / "class", "0x030000")
    advise = ("bash", "-euc", 'source "$0"; advise_on_cards "$@"', ROOT / "tools/setup.sh")
    status, advice = system.run(*advise, project.build, device.parent)
    assert status == 0
    assert cause in advice
    assert "not found" not in advice

    status, said = project.configure(f"-DDS4P_{language}=ON")
    assert status != 0
    assert re.search(f"DS4P_{language} is ON, but .*{cause}", said)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_nvcc_builds_once_it_has_a_host_compiler_that_it_accepts(tmp_path):
    system = System(tmp_path)
    project = Project(system)
    options = ("-DDS4P_HIP=OFF", "-DCMAKE_CUDA_ARCHITECTURES=80-real")
    too_new = write_script(system / "new/g++", 'exec g++ -U__GNUC__ -D__GNUC__=99 "$@"')
    project.make(*options, CUDAHOSTCXX=too_new)
    assert "unsupported GNU version" in project.reason("cuda")
    accepted = write_script(system / "old/g++", 'exec g++ "$@"')
    project.make(*options, CUDAHOSTCXX=accepted)
    assert project.module("cuda").exists()
    # Other flags have the compiler examined again, now without the variable.
    assert project.configure("-DCMAKE_CUDA_FLAGS=-lineinfo")[0] == 0
    assert str(accepted) in (project.build / "compile_commands.json").read_text()
