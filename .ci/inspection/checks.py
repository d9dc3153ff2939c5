"""What makes a target's code unfit."""

import re
from collections.abc import Iterator

from inspection.arguments import MOST_COUNTED, argument_reads
from inspection.budgets import PLANNED_BLOCKS, flaws_of_occupancy
from inspection.early_loads import loads_across_first_barrier
from inspection.module import DISPATCH_POINTER, QUEUE_POINTER, Kernel

MOST_LDS_BYTES = 65536
MOST_ARGUMENT_BYTES = 4096
# Arguments up to this size are fetched whole. Larger ones hold a batch, of which a block finds its
# own part in one trip and fetches it in a second.
MOST_BYTES_IN_ONE_TRIP = 1024
SENDS_FOR_WEIGHTS_EARLY = "vector_kernel"
JUMPS = ("s_setpc", "s_swappc", "s_call")


def wanted_instructions(target: str) -> list[str]:
    """Patterns for those that the target's speed depends on."""
    if target.startswith(("gfx11", "gfx12")):
        return ["v_dot4_i32_iu8", "v_dot2.*_f32_f16", "v_wmma_f32_16x16x16_f16"]
    return ["v_dot4c?_i32_i8", "v_dot2c?_f32_f16"]


def flaws_of_resources(kernel: Kernel) -> Iterator[str]:
    if kernel.spilled_registers:
        yield f"spills {kernel.spilled_registers} registers"
    if kernel.scratch_bytes:
        yield f"uses {kernel.scratch_bytes} bytes of scratch memory"
    if kernel.dynamic_stack:
        yield "needs a dynamic stack"
    if "hidden_hostcall_buffer" in kernel.hidden_arguments:
        yield "needs a hostcall, and so PCIe atomics; remove any printf or assert"
    if kernel.lds_bytes > MOST_LDS_BYTES:
        yield f"uses {kernel.lds_bytes} bytes of LDS, of {MOST_LDS_BYTES}"
    if kernel.argument_bytes > MOST_ARGUMENT_BYTES:
        yield f"has {kernel.argument_bytes} bytes of arguments, of {MOST_ARGUMENT_BYTES}"


def flaws_of_arguments(kernel: Kernel) -> Iterator[str]:
    if kernel.hidden_arguments or kernel.properties & (DISPATCH_POINTER | QUEUE_POINTER):
        yield "reads hidden arguments; pass blockDim or gridDim as a constant or an argument"
    reads = argument_reads(kernel)
    allowed = 1 if kernel.argument_bytes <= MOST_BYTES_IN_ONE_TRIP else 2
    if reads.trips > allowed:
        count = f"{reads.trips}{' or more' if reads.trips == MOST_COUNTED else ''}"
        yield f"reads its arguments in {count} trips, not {allowed}; see primitives/arguments.h"
    if reads.by_vector:
        yield (
            f"reads arguments with a vector load, by way of {reads.by_vector[0].address:#x}; "
            "index them only by what all threads share, and read whole words"
        )


def flaws_of_code(kernel: Kernel) -> Iterator[str]:
    if flat := sum(each.mnemonic.startswith("flat_") for each in kernel.code):
        yield f"has {flat} flat accesses, which hold up reads of LDS; see vram_address"
    if any(each.mnemonic.startswith(JUMPS) for each in kernel.code):
        yield "makes a call or a far jump, which cannot be followed; inline it, or split the kernel"
        return
    yield from flaws_of_arguments(kernel)
    if SENDS_FOR_WEIGHTS_EARLY in kernel.name and not loads_across_first_barrier(kernel.code):
        yield "sends for no weights before its first barrier"


def flaws_of_kernel(target: str, kernel: Kernel) -> Iterator[str]:
    yield from flaws_of_resources(kernel)
    yield from flaws_of_code(kernel)
    yield from flaws_of_occupancy(target, kernel)


def flaws_of_target(target: str, kernels: list[Kernel]) -> list[str]:
    flaws = [f"{each.name} {flaw}" for each in kernels for flaw in flaws_of_kernel(target, each)]
    used = {instruction.mnemonic for kernel in kernels for instruction in kernel.code}
    for pattern in wanted_instructions(target):
        if not any(re.match(pattern, mnemonic) for mnemonic in used):
            flaws.append(f"no kernel uses {pattern}")
    # Or a kernel would escape its checks by being renamed.
    for name in dict.fromkeys([SENDS_FOR_WEIGHTS_EARLY, *PLANNED_BLOCKS]):
        if not any(name in kernel.name for kernel in kernels):
            flaws.append(f"no kernel is called {name}; give .ci/inspection/ its new name")
    return flaws
