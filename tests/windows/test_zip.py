"""What the zip holds, and what it needs."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from support.program import BUILD, ROOT
from wine import WindowsProgram

# In every Windows 10 and 11.
WINDOWS_DLLS = {
    *("advapi32.dll", "api-ms-win-core-synch-l1-2-0.dll", "bcrypt.dll", "crypt32.dll"),
    *("iphlpapi.dll", "kernel32.dll", "msvcrt.dll", "winmm.dll", "ws2_32.dll"),
}
# Each folder of licences, and words from it.
LICENCES = {
    "bsd-queue": "Regents of the University of California",
    "curl": "Daniel Stenberg",
    "gcc-runtime": "GCC RUNTIME LIBRARY EXCEPTION",
    "hip": "Permission is hereby granted",
    "hwloc": "Redistribution and use",
    "jansson": "Petri Lehtinen",
    "libmd": "Aaron D. Gifford",
    "libmicrohttpd": "eCos",
    "marked": "Christopher Jeffrey",
    "mingw-w64": "ZPL-2.1",
    "pcre2": "Zoltan Herczeg",
    "rocm-device-libs": "NCSA",
    "utf8proc": "Unicode",
    "winpthreads": "Lockless",
    "xxhash": "Yann Collet",
}


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def headers_of(binary):
    return output_of("x86_64-w64-mingw32-objdump", "-p", binary)


def test_every_dll_that_is_imported_is_in_the_zip_or_is_windows_own(unpacked):
    binaries = {path.name for path in unpacked.iterdir() if path.suffix in (".exe", ".dll")}
    libraries = {f"libds4pager{part}.dll" for part in ("", "-engine", "-hip")}
    assert binaries == {"ds4-pager.exe", *libraries}
    for name in binaries:
        imported = set(re.findall(r"DLL Name: (\S+)", headers_of(unpacked / name).lower(), re.I))
        assert "kernel32.dll" in imported and imported - binaries - WINDOWS_DLLS == set(), name


def test_all_that_is_linked_in_has_its_licence(unpacked):
    assert (unpacked / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    texts = {
        re.sub(r"-[\d.]+$", "", folder.name): "".join(map(Path.read_text, folder.iterdir()))
        for folder in (unpacked / "licences").glob("*/")
    }
    assert texts.keys() == LICENCES.keys()
    assert [name for name, words in LICENCES.items() if words not in texts[name]] == []


@pytest.mark.parametrize("library", ["libds4pager", "libds4pager-engine"])
def test_a_library_exports_what_it_does_on_linux(unpacked, library):
    table = headers_of(unpacked / f"{library}.dll").partition("[Ordinal/Name Pointer] Table")[2]
    exported = re.findall(r"\] (\w+)$", table.partition("\n\n")[0], re.M)
    on_linux = output_of("nm", "-D", "--defined-only", "-j", BUILD / f"{library}.so").split()
    assert sorted(exported) == sorted(on_linux) != []


def test_the_example_builds_against_the_zip_and_pages(wine, unpacked, tmp_path):
    toolchain = ROOT / "packaging/windows/toolchain.cmake"
    package = f"-Dds4pager_DIR={unpacked}/lib/cmake/ds4pager"
    source, build = unpacked / "example", tmp_path / "build"
    output_of("cmake", "-S", source, "-B", build, "-G", "Ninja", "--toolchain", toolchain, package)
    output_of("cmake", "--build", build)
    (build / "libds4pager.dll").symlink_to(unpacked / "libds4pager.dll")
    done = WindowsProgram(tmp_path, wine, build / "toy_moe.exe")(tmp_path / "toy.bin")
    assert done.stderr == "100 tokens, 0 outputs differ\n"
    decode = json.loads(done.stdout)["decode"]
    assert min(decode[key] for key in ("vram_hits", "ram_hits", "disk_reads")) > 0
