"""Compiles the host side of a .hip file for Windows, around the machine code of Linux's object."""

import argparse
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hip_arguments import DisagreementError, Kernels, check_agreement

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
# HIP 6.0 to 6.2 know none later. An ELF header gives it less two.
CODE_OBJECT_VERSION = 5
ELF_ABI_VERSION_OFFSET = 8
# As MinGW's GCC, whose libraries it is linked with, keeps a thread's variables.
WINDOWS = ["--no-default-config", "--target=x86_64-w64-windows-gnu", "-femulated-tls", "-O2"]


def run(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def code_objects(bundle: bytes) -> Iterator[tuple[str, bytes]]:
    """Each target in a fat binary, with its ELF file."""
    if not bundle.startswith(BUNDLE_MAGIC):
        raise DisagreementError("its code is compressed. Build it without --offload-compress")
    (count,) = struct.unpack_from("<Q", bundle, len(BUNDLE_MAGIC))
    at = len(BUNDLE_MAGIC) + 8
    for _ in range(count):
        offset, size, name_size = struct.unpack_from("<3Q", bundle, at)
        at += 24 + name_size
        if size:
            yield bundle[at - name_size : at].decode().split("--")[1], bundle[offset:][:size]


def read_kernels(elf: bytes, llvm: Path, scratch: Path) -> Kernels:
    version = elf[ELF_ABI_VERSION_OFFSET] + 2
    if version != CODE_OBJECT_VERSION:
        raise DisagreementError(
            f"its code objects have version {version}, and HIP 6 and 7 both take "
            f"{CODE_OBJECT_VERSION}. Build it with ROCm 6"
        )
    (scratch / "code.elf").write_bytes(elf)
    notes = run(llvm / "llvm-readelf", "--notes", scratch / "code.elf")
    # The keys are sorted, so a kernel's arguments come before its symbol.
    return {
        name: tuple(map(int, re.findall(r"\.size: +(\d+)\s+\.value_kind: +(?!hidden_)\w", entry)))
        for entry, name in re.findall(r"(.*?)\.symbol: +(\S+)\.kd\n", notes, re.S)
    }


def translate_host_side(given: argparse.Namespace, *options: str | Path) -> None:
    host_only = ["-x", "hip", "--cuda-host-only", "-nogpulib", f"--rocm-path={given.rocm}"]
    described = ["-S", "-g", "-fstandalone-debug", "-Xclang", "-disable-llvm-passes"]
    clang = given.rocm / "llvm/bin/clang++"
    run(clang, *WINDOWS, *host_only, *described, *given.flags, given.source, *options)


def build(given: argparse.Namespace, scratch: Path) -> None:
    llvm = given.rocm / "llvm/bin"
    bundle, code = scratch / "bundle", scratch / "host.ll"
    run(llvm / "llvm-objcopy", "-Obinary", "-j.hip_fatbin", given.linux_object, bundle)

    # Each file defines a symbol that is named after this.
    options = ["-Xclang", f"-cuid={given.source.name}"]
    targets = {}
    if machine_code := bundle.read_bytes():
        options += ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", str(bundle)]
        targets = {
            name: read_kernels(elf, llvm, scratch) for name, elf in code_objects(machine_code)
        }
    translate_host_side(given, *options, "-emit-llvm", "-o", code)
    check_agreement(code.read_text(), targets)
    run(llvm / "clang++", *WINDOWS, "-c", code, "-o", given.output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--linux-object", type=Path, help="without it, a header is precompiled")
    for name in ("rocm", "source", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("flags", nargs="*", help="for clang, after --")
    given = parser.parse_args()
    try:
        if given.linux_object:
            with tempfile.TemporaryDirectory() as scratch:
                build(given, Path(scratch))
        else:
            translate_host_side(given, "-Xclang", "-emit-pch", "-o", given.output)
    except DisagreementError as error:
        sys.exit(f"{given.source} cannot use {given.linux_object} on Windows: {error}.")
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)


if __name__ == "__main__":
    main()
