"""Checks that host code for Windows gives kernels what Linux's machine code expects.

The runtime finds a kernel by its name, and copies as many bytes of each argument as the code object
says. Within an argument, the two systems lay out alike all but the types that are refused here. The
host's types are read from the debug information of its LLVM assembly.
"""

import re
from collections.abc import Iterator

# The sizes of each kernel's arguments, by its mangled name.
Kernels = dict[str, tuple[int, ...]]

# As they are named on Windows, where int64_t and size_t are `long long`.
UNPORTABLE = re.compile(r"(unsigned )?long|wchar_t|u?int_fast\d+_t")


class DisagreementError(Exception):
    pass


class Types:
    """The debug information. A node is known by its number, such as "!12"."""

    def __init__(self, assembly: str) -> None:
        self.nodes: dict[str, str] = dict(re.findall(r"^(!\d+) = (.*)", assembly, re.M))

    def field(self, node: str, key: str) -> str:
        found = re.search(rf'[( ]{key}: (?:"([^"]*)"|([^,)]*))', self.nodes.get(node, ""))
        return (found[1] or found[2] or "") if found else ""

    def items(self, node: str, key: str) -> list[str]:
        return re.findall(r"!\d+", self.nodes.get(self.field(node, key), ""))

    def size(self, node: str) -> int:
        bits = self.field(node, "size")
        return int(bits) // 8 if bits else self.size(self.field(node, "baseType"))

    def launches(self) -> Iterator[list[str]]:
        """The parameters of each instance of start_kernel(), by which every kernel is launched."""
        for node, text in self.nodes.items():
            if text.startswith('distinct !DISubprogram(name: "start_kernel<'):
                (pack,) = self.items(node, "templateParams")
                yield [self.field(parameter, "type") for parameter in self.items(pack, "value")]

    def check_portable(self, node: str, path: str, seen: set[str]) -> None:
        """Follows pointers too, since the host fills what they lead to."""
        if node in seen or node not in self.nodes:
            return
        seen.add(node)
        name, flags = self.field(node, "name"), self.field(node, "flags")
        if self.field(node, "tag") == "DW_TAG_member":
            path += f".{name}"
        if UNPORTABLE.fullmatch(name) or "DIFlagBitField" in flags:
            kind = "a bit field" if "DIFlagBitField" in flags else f"of type {name}"
            raise DisagreementError(
                f"{path} is {kind}, which the systems lay out differently. Use uint32_t or its like"
            )
        if "DIFlagStaticMember" not in flags:
            for part in (self.field(node, "baseType"), *self.items(node, "elements")):
                self.check_portable(part, path, seen)


def registered_names(assembly: str) -> set[str]:
    texts = dict(re.findall(r'^(@\d+) = .* c"(\w+)\\00"', assembly, re.M))
    calls = re.findall(r"call i32 @__hipRegisterFunction\(ptr \S+, ptr \S+, ptr (@\d+)", assembly)
    return {texts[name] for name in calls}


def check_agreement(assembly: str, targets: dict[str, Kernels]) -> None:
    types = Types(assembly)
    launches = list(types.launches())
    seen: set[str] = set()
    for parameters in launches:
        for parameter in parameters:
            types.check_portable(parameter, types.field(parameter, "name") or "an argument", seen)

    names = registered_names(assembly)
    sizes = {tuple(map(types.size, parameters)) for parameters in launches}
    for target, kernels in (targets or {"any card": {}}).items():
        if strays := names ^ set(kernels):
            raise DisagreementError(
                f"only one of the host and the code for {target} has {min(strays)}. Build for "
                "Linux again, and pass a 64-bit integer in a struct: alone, it changes the name"
            )
        if sizes != set(kernels.values()):
            raise DisagreementError(
                f"the host's arguments have {sorted(sizes)} bytes, and those of the code for "
                f"{target} have {sorted(set(kernels.values()))}. Build for Linux again"
            )
