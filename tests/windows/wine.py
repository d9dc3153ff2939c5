"""Runs Windows programs under Wine, as a user would: with Windows' own form of paths."""

import os
import signal
import subprocess
from pathlib import Path, PureWindowsPath
from subprocess import DEVNULL

from support.program import HANG_SECONDS, ROOT, Program
from support.serving import serving

WINDOWS_BUILD = Path(os.environ.get("DS4P_WINDOWS_BUILD", ROOT / "build-windows")).resolve()
AWKWARD = "我的 模型 (é)"
# The tests' own settings, which would point the program at Linux's paths or at the real hub.
NOT_INHERITED = ("XDG_", "TMPDIR", "DS4P_", "HF_", "HUGGING", "TRANSFORMERS_", "WINE", "DISPLAY")


def windows_path(path):
    """Wine shows this machine's files as drive Z."""
    return str(PureWindowsPath("Z:", Path(path).absolute()))


class Wine:
    """A Windows of its own, in `prefix`."""

    def __init__(self, prefix):
        self.prefix = prefix
        self.environment = {
            **{
                key: value for key, value in os.environ.items() if not key.startswith(NOT_INHERITED)
            },
            "WINEPREFIX": str(prefix),
            "WINEDEBUG": "-all",
            # No .NET, browser or menu entries; and a crash ends the program, with no debugger.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
            "LC_ALL": "C.UTF-8",
        }

    def control(self, *command, check=True):
        """What this starts outlives it, and so must hold no pipe of a test's."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), DEVNULL)
        subprocess.run(command, env=self.environment, timeout=HANG_SECONDS, check=check, **streams)

    def __enter__(self):
        self.control("wineserver", f"--persistent={HANG_SECONDS}")
        self.control("wine", "wineboot")
        self.control("wine", "winecfg", "-v", "win10")
        return self

    def __exit__(self, *_):
        self.control("wineserver", "--kill", check=False)  # a test's deadline may have done so


class WindowsProgram(Program):
    """An argument that is a `Path` reaches the program in Windows' form."""

    def __init__(self, folder, wine, executable):
        super().__init__(folder)
        self.executable = executable
        self.environment = wine.environment | {
            name: windows_path(self.environment[name])
            for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME", "DS4P_LIVE_DIR")
        }

    def command(self, *arguments):
        words = (self.executable, *arguments)
        return ["wine", *(windows_path(w) if isinstance(w, Path) else str(w) for w in words)]

    def serving(self, model, *options, **more):
        """Wine turns SIGINT into Ctrl-C."""
        return serving(self.folder, model, *options, program=self, stop=signal.SIGINT, **more)
