"""A folder on a real disk for the generated models, and how much of that disk they may take."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

PREFIX = "ds4-pager-report-"
LOCK = "in-use-by-first-report"
COPY = "block.txt"  # as far as it has got
IN_RAM = {"tmpfs", "ramfs", "devtmpfs"}
REMOTE = {"nfs", "nfs4", "cifs", "smb3", "9p", "virtiofs", "fuse.sshfs"}
RESERVE = 8 << 30


@dataclass(frozen=True)
class Disk:
    folder: Path
    file_system: str
    free: int

    @property
    def room(self) -> int:
        """Leaves a tenth of what is free, and at least the reserve, or half on a small disk."""
        return self.free - max(self.free // 10, min(RESERVE, self.free // 2))


def examine_disk(folder: Path) -> Disk:
    command = ["df", "--output=fstype", str(folder)]
    names = subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()
    return Disk(folder, names[-1] if names else "unknown", shutil.disk_usage(folder).free)


def is_writable(folder: Path) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def choose_disk(folders: list[Path], wanted: int) -> Disk | None:
    """The first that has the room wanted, or else the one with the most."""
    disks = [examine_disk(folder) for folder in folders if is_writable(folder)]
    local = [disk for disk in disks if disk.file_system not in IN_RAM | REMOTE]
    return max(local, key=lambda disk: min(disk.room, wanted), default=None)


def remove_leftovers(folders: list[Path]) -> dict[Path, str]:
    """Of this user's runs that were killed, or whose machine went down. Returns their blocks."""
    removed = {}
    for lock in [lock for folder in folders for lock in folder.glob(f"{PREFIX}*/{LOCK}")]:
        left, copy = lock.parent, lock.parent / COPY
        with suppress(OSError):
            if left.lstat().st_uid == os.getuid():
                with lock.open("r+") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    block = copy.read_text("utf-8", "replace") if copy.exists() else ""
                    shutil.rmtree(left)
                removed[left] = block
    return removed


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent) as name,
        Path(name, LOCK).open("w") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield Path(name)
