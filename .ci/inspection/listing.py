"""A kernel's instructions as llvm-objdump prints them, and the paths through them."""

import heapq
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeVar

State = TypeVar("State")

INSTRUCTION = re.compile(r"^\t(\w+)([^/\n]*)// ([0-9A-F]+):", re.MULTILINE)
REGISTER = re.compile(r"\b([sv])(?:(\d+)\b|\[(\d+):(\d+)\])")
VCC = {"vcc": "s[106:107]", "vcc_lo": "s106", "vcc_hi": "s107"}
BRANCHES = ("s_branch", "s_cbranch")


class Instruction(NamedTuple):
    address: int
    mnemonic: str
    text: str  # the rest of the line

    def operands(self) -> list[str]:
        return [operand.strip() for operand in self.text.split(",")]

    def branch_target(self) -> int:
        words = int(self.text, 0)
        return self.address + 4 + 4 * (words - 0x10000 if words >= 0x8000 else words)


def parse(listing: str) -> list[Instruction]:
    return [
        Instruction(int(address, 16), mnemonic, text.strip())
        for mnemonic, text, address in INSTRUCTION.findall(listing)
    ]


@cache
def registers(text: str) -> tuple[str, ...]:
    """Those that the text names, one by one."""
    return tuple(
        f"{file}{number}"
        for file, only, first, last in REGISTER.findall(VCC.get(text, text))
        for number in range(int(only or first), int(only or last) + 1)
    )


def follow_paths(
    code: list[Instruction],
    start: State,
    step: Callable[[State, Instruction], State | None],
    join: Callable[[State, State], State],
) -> dict[int, State]:
    """What holds before each instruction that is reached, by its index, over all paths to it.

    `step` gives the state after an instruction, or None to leave the path there."""
    index_at = {instruction.address: index for index, instruction in enumerate(code)}
    branches = (each for each in code if each.mnemonic.startswith(BRANCHES))
    targets = {index_at[branch.branch_target()] for branch in branches}
    before = {0: start}
    waiting = [0]
    while waiting:
        index = heapq.heappop(waiting)
        instruction = code[index]
        state = step(before[index], instruction)
        if state is None or instruction.mnemonic == "s_endpgm":
            continue
        successors = [] if instruction.mnemonic == "s_branch" else [index + 1]
        if instruction.mnemonic.startswith(BRANCHES):
            successors.append(index_at[instruction.branch_target()])
        for successor in successors:
            known = before.get(successor)
            merged = join(known, state) if known is not None and successor in targets else state
            if merged != known:
                before[successor] = merged
                if successor not in waiting:
                    heapq.heappush(waiting, successor)
    return before
