"""A temporary folder that stands in for / with ROCm laid out in it, and CMake run against it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from support.program import HANG_SECONDS, ROOT
from support.scripts import write, write_script

CMAKE = shutil.which("cmake")
# What the build reads of the environment, and which the machine's own toolchains may have set.
INHERITED = re.compile("ROCM_|HIP|CUDA|CMAKE_|hip_|CPATH|CPLUS_")


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def mock_rocm(root, version="7.2.53211", lib="lib", llvm="lib/llvm"):
    """The files by which an installation is known. Returns its compiler, which cannot compile."""
    parts = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)
    write(
        root / "include/hip/hip_version.h",
        "".join(f"#define HIP_VERSION_{name} {number}\n" for name, number in parts),
    )
    write(root / lib / "libamdhip64.so")
    write(root / lib / "cmake/hip-lang/hip-lang-config.cmake")
    write(root / lib / "cmake/hip/hip-config.cmake")
    write(root / lib / "cmake/hip/hip-config-version.cmake", f"set(PACKAGE_VERSION {version})")
    return write_script(root / llvm / "bin/clang++", "exit 1")


class System:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {k: v for k, v in os.environ.items() if not INHERITED.match(k)}

    def __truediv__(self, path):
        return self.folder / path

    def run(self, *command, **env):
        """The status, and the output with CMake's wrapping of lines undone."""
        done = subprocess.run(
            list(map(str, command)),
            env=self.environment | {name: str(value) for name, value in env.items()},
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=HANG_SECONDS,
        )
        return done.returncode, " ".join(done.stdout.split())

    def cmake(self, *options, **env):
        mocks = (f"-DDS4P_SYSTEM_ROOT={self.folder}", "-DCMAKE_HIP_ARCHITECTURES=gfx1100")
        return self.run(CMAKE, *mocks, *options, **env)

    def activate_wheels(self, body):
        """Puts a Python environment on the PATH, with this as its rocm-sdk."""
        program = write_script(self / "venv/bin/rocm-sdk", body)
        self.environment["PATH"] = f"{program.parent}:{self.environment['PATH']}"


class Project:
    """The modules' own CMake code around one small kernel, with a program for the rest."""

    def __init__(self, system):
        self.system, self.source, self.build = system, system / "source", system / "build"
        for name in ("cmake", "platform"):
            link(self.source / name, ROOT / name)
        for name in ("CMakeLists.txt", "exports.map"):
            link(self.source / "gpu" / name, ROOT / "kernels/gpu" / name)
        write(self.source / "gpu/small.hip", (Path(__file__).parent / "small.hip").read_text())
        write(self.source / "rest.cpp", "int main() {}\n")
        write(
            self.source / "CMakeLists.txt",
            """
            cmake_minimum_required(VERSION 3.22)
            project(small C CXX)
            set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
            set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
            set(module_folder lib)
            add_subdirectory(gpu)
            add_executable(rest rest.cpp)
            """,
        )

    def configure(self, *options, **env):
        return self.system.cmake(
            "-G", "Ninja", "-S", self.source, "-B", self.build, *options, **env
        )

    def make(self, *options, **env):
        """Configures and builds, which must succeed, and returns what was said."""
        status, said = self.configure(*options, **env)
        assert status == 0, said
        status, built = self.system.run(CMAKE, "--build", self.build, "--verbose", **env)
        assert status == 0, built
        assert (self.build / "rest").exists()
        return f"{said} {built}"

    def module(self, name):
        return self.build / f"libds4pager-{name}.so"

    def reason(self, name):
        return (self.build / f"why-no-{name}.txt").read_text()
