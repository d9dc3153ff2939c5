"""Writes a GGUF file from all cores at the speed of its disk."""

import errno
import mmap
import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np

from planted import ModelError
from planted.layout import header, lay_out, round_up
from planted.shape import Keys, Tensor
from planted.weights import Piece

CHUNK = 16 << 20
WRITERS = 16


def cut_into_chunks(pieces: Iterable[Piece], size: int) -> list[list[Piece]]:
    chunks: list[list[Piece]] = [[] for _ in range(0, size, CHUNK)]
    for offset, data in pieces:
        while len(data):
            index, within = divmod(offset, CHUNK)
            chunks[index].append(Piece(within, data[: CHUNK - within]))
            offset, data = (index + 1) * CHUNK, data[CHUNK - within :]
    return chunks


def paint(buffer: mmap.mmap, pieces: list[Piece]) -> None:
    """numpy lets other threads run while it copies."""
    target, end = np.frombuffer(buffer, np.uint8), 0
    for offset, data in pieces:
        target[end:offset] = 0
        target[offset : offset + len(data)] = data
        end = max(end, offset + len(data))
    target[end:] = 0


def open_direct(path: Path) -> int | None:
    """None where mapping the file is quicker (in RAM) or is the only way."""
    shm = Path("/dev/shm")
    if shm.exists() and shm.stat().st_dev == path.stat().st_dev:
        return None
    try:
        return os.open(path, os.O_WRONLY | os.O_DIRECT)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return None


def write_direct(file: int, chunks: list[list[Piece]], indices: range) -> None:
    """Direct writes run in parallel, and leave no dirty pages to disturb a benchmark."""
    with mmap.mmap(-1, CHUNK, mmap.MAP_PRIVATE) as buffer:
        for index in indices:
            paint(buffer, chunks[index])
            if os.pwrite(file, buffer, index * CHUNK) != CHUNK:
                raise ModelError("a write was cut short; the disk may be full")


def write_mapped(file: int, chunks: list[list[Piece]], indices: range) -> None:
    for index in indices:
        with mmap.mmap(file, CHUNK, offset=index * CHUNK) as buffer:
            paint(buffer, chunks[index])


def write_chunks(path: Path, chunks: list[list[Piece]], size: int) -> None:
    with path.open("w+b") as file, ThreadPoolExecutor(WRITERS) as pool:
        file.truncate(len(chunks) * CHUNK)
        direct = open_direct(path)
        write, target = (write_mapped, file.fileno()) if direct is None else (write_direct, direct)
        if direct is not None:
            os.posix_fallocate(direct, 0, len(chunks) * CHUNK)
        shares = [range(first, len(chunks), WRITERS) for first in range(WRITERS)]
        list(pool.map(lambda share: write(target, chunks, share), shares))
        if direct is not None:
            os.close(direct)
        file.truncate(size)
        os.fsync(file.fileno())


def write_model(
    path: Path,
    keys: Keys,
    table: list[Tensor],
    fold: int,
    *contents: Callable[[Tensor], Iterable[Piece]],
) -> int:
    """Returns the size of the file, which appears whole or not at all. Each of `contents` is asked
    for every tensor before the next is, whose pieces lie over its own."""
    offsets, owners, data_size = lay_out(table, fold)
    head = header(keys, table, offsets)
    size, free = len(head) + data_size, shutil.disk_usage(path.parent).free
    if round_up(size, CHUNK) > free:
        raise ModelError(
            f"{path} needs {size / 2**30:.1f} GiB, but {free / 2**30:.1f} GiB are free. "
            "Use --fold or --layers, or --table-gb if it has an n-gram table."
        )
    pieces = [Piece(0, np.frombuffer(head, np.uint8))]
    for source, tensor in product(contents, owners):
        start = len(head) + offsets[tensor.name]
        pieces += [Piece(start + offset, data) for offset, data in source(tensor)]
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        write_chunks(partial, cut_into_chunks(pieces, size), size)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return size
