"""Takes the kernels out of a module."""

import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from inspection.listing import Instruction, parse

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"

# Bits of a kernel descriptor's properties. Each puts something in the first scalar registers.
SCRATCH_BUFFER, DISPATCH_POINTER, QUEUE_POINTER = 1, 2, 4


class UnreadableError(Exception):
    pass


@dataclass
class Kernel:
    name: str
    code: list[Instruction]
    threads: int  # in a block, at most
    wave_size: int = 32
    registers: int = 0
    lds_bytes: int = 0
    argument_bytes: int = 0
    scratch_bytes: int = 0
    spilled_registers: int = 0
    dynamic_stack: bool = False
    hidden_arguments: list[str] = field(default_factory=list)
    properties: int = 0

    def argument_register(self) -> str:
        """Holds the low half of the arguments' address at the start."""
        sizes = {SCRATCH_BUFFER: 4, DISPATCH_POINTER: 2, QUEUE_POINTER: 2}
        return f"s{sum(size for bit, size in sizes.items() if self.properties & bit)}"


def code_objects(module: bytes) -> dict[str, list[bytes]]:
    """By target. The module holds a bundle for each source file, with an object for each target."""
    objects: dict[str, list[bytes]] = {}
    for bundle in re.finditer(BUNDLE_MAGIC, module):
        (entries,) = struct.unpack_from("<Q", module, bundle.end())
        at = bundle.end() + 8
        for _ in range(entries):
            offset, size, id_size = struct.unpack_from("<3Q", module, at)
            at += 24 + id_size
            if target := re.search(rb"gfx[^:]+", module[at - id_size : at]):
                start = bundle.start() + offset
                objects.setdefault(target[0].decode(), []).append(module[start : start + size])
    if not objects:
        raise UnreadableError("it holds no AMD code, or was built with --offload-compress")
    return objects


def run(program: Path, *arguments: str | Path) -> str:
    done = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise UnreadableError(f"{program} failed: {done.stderr.strip()}")
    return done.stdout


def kernels_of(code_object: bytes, description: str, listing: str) -> list[Kernel]:
    """From what llvm-readelf says of an object's notes and symbols, and its disassembly."""
    _, *parts = re.split(r"^[0-9a-f]+ <(\w+)>:$", listing, flags=re.MULTILINE)
    listings = dict(zip(parts[::2], parts[1::2], strict=True))
    kernels = []
    for entry in re.split(r"^  - (?=\.)", description, flags=re.MULTILINE)[1:]:
        notes = dict(re.findall(r"^(?:    )?\.(\w+): +(\S+)$", entry, re.MULTILINE))
        name = notes["name"]
        # Descriptors lie in the first segment, where an address is an offset in the file.
        address = re.findall(rf": ([0-9a-f]{{16}}) .* {name}\.kd$", description, re.MULTILINE)[0]
        argument_bytes, properties = struct.unpack_from("<8xI44xH", code_object, int(address, 16))
        if argument_bytes != int(notes["kernarg_segment_size"]):
            raise UnreadableError(f"the descriptor of {name} disagrees with its notes")
        kernels.append(
            Kernel(
                name=name,
                code=parse(listings[name]),
                threads=int(notes["max_flat_workgroup_size"]),
                wave_size=int(notes["wavefront_size"]),
                registers=int(notes["vgpr_count"]),
                lds_bytes=int(notes["group_segment_fixed_size"]),
                argument_bytes=argument_bytes,
                scratch_bytes=int(notes["private_segment_fixed_size"]),
                spilled_registers=int(notes["vgpr_spill_count"]),
                dynamic_stack=notes["uses_dynamic_stack"] == "true",
                hidden_arguments=re.findall(r"\.value_kind: +(hidden_\w+)", entry),
                properties=properties,
            )
        )
    return kernels


def read_kernels(objects: list[bytes], llvm: Path) -> list[Kernel]:
    kernels = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "code")
        for code_object in objects:
            path.write_bytes(code_object)
            description = run(llvm / "llvm-readelf", "--notes", "--dyn-syms", path)
            kernels += kernels_of(code_object, description, run(llvm / "llvm-objdump", "-d", path))
    if kernels:
        names = run(llvm / "llvm-cxxfilt", "--no-params", *(kernel.name for kernel in kernels))
        for kernel, name in zip(kernels, names.splitlines(), strict=True):
            kernel.name = name.replace("(anonymous namespace)::", "")
    return kernels
