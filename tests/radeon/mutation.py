"""Builds the AMD module again with one of its sources changed."""

import shlex
import shutil
import subprocess
from dataclasses import dataclass

from interpreter import ROOT, hip_build


@dataclass(frozen=True)
class Mutation:
    source: str  # what to compile again, in kernels/gpu/
    changed: str  # that file, or a header of it
    old: str
    new: str


def build_mutant(mutation, target, folder):
    """Leaves the module in `folder`. The changed source has code for `target` alone."""
    kernels = shutil.copytree(ROOT / "kernels", folder / "kernels") / "gpu"
    text = (kernels / mutation.changed).read_text()
    assert text.count(mutation.old) == 1, f"{mutation.changed} has changed: plant this fault anew"
    (kernels / mutation.changed).write_text(text.replace(mutation.old, mutation.new))

    listing = ["ninja", "-C", hip_build(), "-t", "commands", "ds4pager-hip"]
    *compiles, link = map(shlex.split, subprocess.check_output(listing, text=True).splitlines())
    (command,) = (words for words in compiles if words[-1].endswith(f"/{mutation.source}"))
    command = command[1:] if command[0] == "ccache" else command
    original, mutant = command[command.index("-o") + 1], str(folder / "mutant.o")
    flags = [word for word in command[1 : command.index("-MD")] if "--offload-arch" not in word]
    compiler = [command[0], f"-I{folder}", *flags, f"--offload-arch={target}", "-w", "-x", "hip"]
    subprocess.run([*compiler, "-c", kernels / mutation.source, "-o", mutant], check=True)

    link = [mutant if word == original else word for word in link if word not in (":", "&&")]
    link[link.index("-o") + 1] = str(folder / "libds4pager-hip.so")
    subprocess.run(link, cwd=hip_build(), check=True)
