"""How many blocks of each hot kernel must fit on a processor, and so its budget of registers.

One register too many costs a whole block. Nothing else would show that, short of timing a card."""

from collections.abc import Iterator
from typing import NamedTuple

from inspection.module import Kernel

SIMDS = 4  # in a processor, which on RDNA is a pair of compute units


class Processor(NamedTuple):
    registers: int  # that a SIMD has for each lane, to share among its waves
    granule: int  # a wave takes a multiple of this many
    lds_bytes: int


LARGE_RDNA = Processor(1536, 24, 128 * 1024)
SMALL_RDNA = Processor(1024, 16, 128 * 1024)
CDNA3 = Processor(512, 8, 64 * 1024)

PROCESSORS = {
    "gfx1030": SMALL_RDNA,
    "gfx1100": LARGE_RDNA,
    "gfx1101": LARGE_RDNA,
    "gfx1102": SMALL_RDNA,
    "gfx1151": LARGE_RDNA,
    "gfx1200": LARGE_RDNA,
    "gfx1201": LARGE_RDNA,
    "gfx942": CDNA3,
}

# By a part of the kernel's name. Kernels and processors that are left out have room for their
# blocks with any code that does not spill.
PLANNED_BLOCKS = {
    "vector_kernel": {LARGE_RDNA: 2},
    "fused_kernel": {LARGE_RDNA: 2},
    "rows_kernel": {LARGE_RDNA: 2},
    "matrix_kernel": {LARGE_RDNA: 3},
    "tile_kernel": {LARGE_RDNA: 4, CDNA3: 2},
    "split_attention::attend_kernel": {LARGE_RDNA: 6, SMALL_RDNA: 5, CDNA3: 3},
    "matrix_attention::attend_kernel<windowed": {LARGE_RDNA: 3},  # DeepSeek V4's
}


def register_budget(processor: Processor, kernel: Kernel, blocks: int) -> int:
    waves = -(-blocks * kernel.threads // (kernel.wave_size * SIMDS))
    return processor.registers // waves // processor.granule * processor.granule


def flaws_of_occupancy(target: str, kernel: Kernel) -> Iterator[str]:
    processor = PROCESSORS.get(target)
    for name, plans in PLANNED_BLOCKS.items():
        if name not in kernel.name or processor is None or processor not in plans:
            continue
        blocks = plans[processor]
        reason = f"for {blocks} blocks to share a processor"
        if kernel.registers > (most := register_budget(processor, kernel, blocks)):
            yield f"uses {kernel.registers} registers, of {most} {reason}"
        if kernel.lds_bytes > (most := processor.lds_bytes // blocks):
            yield f"uses {kernel.lds_bytes} bytes of LDS, of {most} {reason}"
