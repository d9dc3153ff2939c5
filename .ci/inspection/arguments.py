"""Counts the round trips over PCIe that a kernel makes, one after another, for its arguments.

kernels/gpu/primitives/arguments.h says why. A trip begins with a scalar load from a line that has
not been asked for yet, and takes in all further loads until the next wait."""

import re
from typing import NamedTuple

from inspection.listing import Instruction, follow_paths, registers
from inspection.module import Kernel

LINE_BYTES = 64
MOST_COUNTED = 9  # a loop would count for ever

SCALAR_LOAD = re.compile(r"s_load_(?:[biu](?P<bits>\d+)|dword(?:x(?P<words>\d+))?)$")
SCALAR_WAIT = re.compile(r"s_waitcnt .*lgkmcnt\(0\)|s_wait_kmcnt 0x0")
NUMBER = re.compile(r"-?(0x[0-9a-f]+|\d+)$")
# The compiler adds with an "or" where the alignment allows.
ADDS_OR_MOVES = ("s_mov_", "s_add_", "s_addk_", "s_or_", "v_writelane", "v_readlane")
WRITES_NOTHING = ("s_cmp", "s_bitcmp")
WRITES_TWO = re.compile(r"v_(\w+_co_|addc_|subb|mad_[iu]64_|div_scale_)")

# Where the low half of an address within the arguments may be, and its offset if that is constant.
# A place is a scalar register, or the lane that it was spilled to.
Pointers = dict[str, int | None]


class Progress(NamedTuple):
    pointers: Pointers
    lines: frozenset[int] = frozenset()  # asked for, on every path
    trips: int = 0  # on the worst path
    under_way: bool = False


class Reads(NamedTuple):
    trips: int
    by_vector: list[Instruction]  # these miss the scalar cache


def place_of(operand: str) -> str:
    return next(iter(registers(operand)), "")


def constant(operand: str) -> int | None:
    return int(operand, 0) if NUMBER.match(operand) else 0 if operand == "null" else None


def total(*terms: int | None) -> int | None:
    return None if None in terms else sum(term or 0 for term in terms)


def pointers_after(pointers: Pointers, instruction: Instruction) -> Pointers:
    mnemonic = instruction.mnemonic
    if mnemonic.startswith(WRITES_NOTHING):
        return pointers
    first, *others = instruction.operands()
    written, sources = registers(first), [place_of(operand) for operand in others]
    if mnemonic == "v_writelane_b32":
        written, sources = (f"{first}[{others[1]}]",), sources[:1]
    elif mnemonic == "v_readlane_b32":
        sources = [f"{others[0]}[{others[1]}]"]
    elif not mnemonic.startswith("s_") or SCALAR_LOAD.match(mnemonic):
        written += registers(others[0]) if WRITES_TWO.match(mnemonic) else ()
        sources = []
    elif mnemonic.startswith("s_addk"):
        others, sources = [first, *others], [place_of(first), ""]

    after = {place: offset for place, offset in pointers.items() if place not in written}
    if written and any(source in pointers for source in sources):
        terms = [
            pointers[source] if source in pointers else constant(operand)
            for source, operand in zip(sources, others, strict=False)
        ]
        after[written[0]] = total(*terms) if mnemonic.startswith(ADDS_OR_MOVES) else None
    return after


def lines_read(pointers: Pointers, instruction: Instruction, all_lines: range) -> range:
    """Those of the arguments that the instruction may read."""
    load = SCALAR_LOAD.match(instruction.mnemonic)
    if not load:
        return range(0)
    _, base, offsets = instruction.operands()
    if place_of(base) not in pointers:
        return range(0)
    start = total(pointers[place_of(base)], *map(constant, offsets.replace("offset:", "").split()))
    if start is None:
        return all_lines
    size = int(load["bits"]) // 8 if load["bits"] else 4 * int(load["words"] or 1)
    return range(start // LINE_BYTES, (start + size - 1) // LINE_BYTES + 1)


def join(one: Progress, other: Progress) -> Progress:
    pointers = one.pointers | {
        place: offset if one.pointers.get(place, offset) == offset else None
        for place, offset in other.pointers.items()
    }
    trips = max(one.trips, other.trips)
    return Progress(pointers, one.lines & other.lines, trips, one.under_way and other.under_way)


def passes_to_vector(pointers: Pointers, instruction: Instruction) -> bool:
    if instruction.mnemonic.startswith(("s_", "v_writelane")):
        return False
    sources = instruction.operands()[2 if WRITES_TWO.match(instruction.mnemonic) else 1 :]
    return any(place_of(source) in pointers for source in sources)


def argument_reads(kernel: Kernel) -> Reads:
    all_lines = range(-(-kernel.argument_bytes // LINE_BYTES))
    most_trips = 0

    def step(state: Progress, instruction: Instruction) -> Progress | None:
        nonlocal most_trips
        lines = lines_read(state.pointers, instruction, all_lines)
        if not state.lines.issuperset(lines):
            trips = min(state.trips + (not state.under_way), MOST_COUNTED)
            most_trips = max(most_trips, trips)
            known = state.lines if lines is all_lines else state.lines.union(lines)
            state = Progress(state.pointers, known, trips, under_way=True)
        elif state.under_way and SCALAR_WAIT.match(f"{instruction.mnemonic} {instruction.text}"):
            state = state._replace(under_way=False)
        pointers = pointers_after(state.pointers, instruction)
        return Progress(pointers, *state[1:]) if pointers else None

    before = follow_paths(kernel.code, Progress({kernel.argument_register(): 0}), step, join)
    by_vector = [
        kernel.code[index]
        for index, state in before.items()
        if passes_to_vector(state.pointers, kernel.code[index])
    ]
    return Reads(most_trips, by_vector)
