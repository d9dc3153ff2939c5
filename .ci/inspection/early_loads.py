"""Whether a kernel sends for weights before its first barrier.

What it loads to fill shared memory, it uses before the barrier. So a load whose result is still
unused there is one for the work that follows."""

from inspection.listing import Instruction, follow_paths, registers

BARRIERS = ("s_barrier", "s_barrier_signal")

# The registers of each load that is unused so far, on every path.
Unused = frozenset[frozenset[str]]


def step(unused: Unused, instruction: Instruction) -> Unused | None:
    if instruction.mnemonic in BARRIERS:
        return None
    unused = frozenset(load for load in unused if load.isdisjoint(registers(instruction.text)))
    if instruction.mnemonic.startswith("global_load"):
        return unused | {frozenset(registers(instruction.operands()[0]))}
    return unused


def loads_across_first_barrier(code: list[Instruction]) -> bool:
    nothing: Unused = frozenset()
    before = follow_paths(code, nothing, step, lambda one, other: one & other)
    return all(unused for index, unused in before.items() if code[index].mnemonic in BARRIERS)
