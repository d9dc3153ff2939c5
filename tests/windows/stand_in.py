"""The build of tests/radeon/windows/: the interpreter, under the names of AMD's DLLs."""

import os
import re
from pathlib import Path

from wine import WINDOWS_BUILD

BUILD = Path(os.environ.get("DS4P_WINDOWS_INTERPRETER", WINDOWS_BUILD / "interpreter"))


def stand_in(major):
    return BUILD / f"amdhip64_{major}.dll"


def rocm_root(major):
    cache = (BUILD / "CMakeCache.txt").read_text()
    return Path(re.search(rf"^DS4P_ROCM_{major}:\w+=(.*)", cache, re.M)[1])
