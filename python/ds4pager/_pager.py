import ctypes
import json
import os
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_char_p, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from . import _dlpack
from . import _native as native
from ._native import call, library, unsigned

StrPath = str | os.PathLike[str]

_IO = ("auto", "uring", "threads")


class FallbackWarning(RuntimeWarning):
    """The pager is working in a slower way than it could."""


class Range(NamedTuple):
    path: StrPath
    offset: int
    bytes: int


class Expert(NamedTuple):
    id: int
    slot: int  # its row in each of the layer's banks
    addresses: tuple[int, ...]  # of its parts, on the device


class _Handles:
    """The library's device and pager, which close when nothing refers to this any more."""

    def __init__(self) -> None:
        self.device, self.pager = c_void_p(), c_void_p()
        self.borrowed: list[object] = []  # must outlive the pager
        weakref.finalize(self, self._close, os.getpid(), self.device, self.pager, self.borrowed)

    @staticmethod
    def _close(pid: int, device: c_void_p, pager: c_void_p, borrowed: list[object]) -> None:
        if os.getpid() == pid and device:  # a forked child has none of the pager's threads
            library().ds4p_pager_close(pager)
            library().ds4p_device_close(device)
            pager.value = device.value = None
        borrowed.clear()


@dataclass(frozen=True)
class Bank:
    """A matrix of bytes on the device, with a row for each slot, for any `from_dlpack()`.

    Read a row only while its expert is on lease, and never write one.
    """

    address: int
    slots: int
    row_bytes: int
    device: str
    _owner: object = field(repr=False, compare=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_of(self.device)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """`stream` has nothing to wait for here: each lease orders its own rows."""
        device = self.__dlpack_device__()
        if copy or dl_device not in (None, device):
            raise BufferError(f"a bank can only be used in place, on {self.device}")
        return _dlpack.export(self.address, (self.slots, self.row_bytes), device, self._owner)


def _array(kind: Any, values: Sequence[Any]) -> Any:
    return (kind * len(values))(*values)


def _layout(
    experts: Sequence[Sequence[Sequence[Range]]], top_k: int, banks: Sequence[int] | None
) -> native.ds4p_layout:
    counts = [len(layer) for layer in experts]
    parts = {len(expert) for layer in experts for expert in layer}
    if len(parts) != 1 or not all(counts):
        raise ValueError("every layer needs experts, and every expert the same number of parts")
    count, [part_count] = max(counts), parts
    if banks is None:
        banks = range(part_count)
    if len(banks) != part_count:
        raise ValueError(f"bank_of_part names {len(banks)} parts, but experts have {part_count}")
    files: dict[bytes, int] = {}
    ranges = [
        native.ds4p_range(
            file=files.setdefault(os.fsencode(path), len(files)), offset=offset, bytes=size
        )
        for layer in experts
        for expert in [*layer, *[layer[0]] * (count - len(layer))]  # the padding is not read
        for path, offset, size in expert
    ]
    return native.ds4p_layout(
        paths=_array(c_char_p, list(files)),
        file_count=len(files),
        layers=len(experts),
        experts=count,
        top_k=top_k,
        parts=part_count,
        ranges=_array(native.ds4p_range, ranges),
        bank_of_part=_array(c_uint32, [unsigned(bank, "a bank") for bank in banks]),
        experts_of_layer=_array(c_uint32, counts),
    )


def _request(layer: int, ids: Sequence[int], **fields: int) -> native.ds4p_request:
    array = _array(c_uint32, [unsigned(expert, "an id") for expert in ids])
    return native.ds4p_request(layer=layer, ids=array, count=len(array), **fields)


class Pager:
    """Pages `experts[layer][id]`, each a list of parts. One thread at a time may use it.

    `bank_of_part` joins parts into banks; by default each part has its own. Each tier needs a
    budget, in bytes or in slots. `vram` is an idle tensor of the caller's to hold the slots.
    """

    def __init__(
        self,
        experts: Sequence[Sequence[Sequence[Range]]],
        *,
        top_k: int,
        bank_of_part: Sequence[int] | None = None,
        device: str = "auto",
        vram: _dlpack.Exporter | None = None,
        vram_bytes: int = 0,
        vram_slots: int = 0,
        ram_bytes: int = 0,
        ram_slots: int = 0,
        policy: str = "auto",
        io: Literal["auto", "uring", "threads"] = "auto",
        strict: bool = False,
    ) -> None:
        if io not in _IO:
            raise ValueError(f"io must be one of {', '.join(_IO)}")
        layout = _layout(experts, top_k, bank_of_part)
        options = native.ds4p_pager_options(
            vram_bytes=vram_bytes,
            vram_slots=vram_slots,
            ram_bytes=ram_bytes,
            ram_slots=ram_slots,
            policy=policy.encode(),
            io=_IO.index(io),
            strict=strict,
        )
        handles = _Handles()
        # One thread is enough, since the caller does the computing.
        call(
            "ds4p_device_open",
            native.ds4p_device_options(name=device.encode(), threads=1),
            handles.device,
        )
        self.device: str = library().ds4p_device_describe(handles.device).contents.id.decode()
        if vram is not None:
            capsule = vram.__dlpack__()
            handles.borrowed.append(capsule)
            address, size = _dlpack.extent(capsule, _dlpack.device_of(self.device))
            skipped = min(-address % native.VRAM_ALIGNMENT, size - 1)
            options.vram = address + skipped
            options.vram_bytes = min(size - skipped, vram_bytes or size)
        call("ds4p_pager_open", handles.device, layout, options, handles.pager)
        self._handles: _Handles | None = handles
        self._parts: int = layout.parts
        self._warned: set[str] = set()
        self._warn_of_fallbacks()

    def __enter__(self) -> "Pager":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the memory and the threads, as soon as no lease, bank or tensor of one is left."""
        if self._handles:
            self._warn_of_fallbacks()
        self._handles = None

    def _open_handles(self) -> _Handles:
        if not self._handles or not self._handles.pager:
            raise ValueError("the pager is closed")
        return self._handles

    def _warn_of_fallbacks(self) -> None:
        if not self._handles or not self._handles.pager:
            return
        for message in self.report()["fallbacks"]:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, FallbackWarning, stacklevel=3)

    def bank(self, layer: int, index: int) -> Bank:
        handles, bank = self._open_handles(), native.ds4p_bank()
        call(
            "ds4p_pager_bank",
            handles.pager,
            unsigned(layer, "layer"),
            unsigned(index, "index"),
            bank,
        )
        return Bank(bank.memory, bank.slots, bank.row_bytes, self.device, handles)

    def lease_limit(self, layer: int) -> int:
        """How many of a layer's experts can be on lease at once."""
        pager = self._open_handles().pager
        return int(library().ds4p_pager_lease_limit(pager, unsigned(layer, "layer")))

    @contextmanager
    def acquire(
        self, layer: int, ids: Sequence[int], *, stream: int = 0, prefill: bool = False
    ) -> Iterator[Iterator[Expert]]:
        """Gives the experts as they arrive, for work that is queued on `stream` within the block.

        `stream` is a hipStream_t or cudaStream_t. `prefill` chooses the counters.
        """
        handles, lease = self._open_handles(), c_void_p()
        if stream and self.device == "cpu":
            raise ValueError("the CPU has no streams")
        call("ds4p_pager_acquire", handles.pager, _request(layer, ids, phase=prefill), lease)
        try:
            yield self._arrivals(lease, stream)
        finally:
            held, lease.value = lease.value, None
            call("ds4p_lease_release", held, stream)

    def _arrivals(self, lease: c_void_p, stream: int) -> Iterator[Expert]:
        group, count = native.ExpertGroup(), c_uint32()
        ready: list[Expert] = []
        while lease:
            if not ready:
                call("ds4p_lease_next", lease, stream, group, count)
                experts = (group[i].contents for i in range(count.value))
                ready = [Expert(e.id, e.slot, tuple(e.parts[: self._parts])) for e in experts]
            if not ready:
                return
            yield ready.pop(0)
        raise ValueError("the lease has been released")

    def hint(self, layer: int, ids: Sequence[int], *, guess: bool = False) -> None:
        """Says that these experts will be acquired soon or, with `guess`, that they may be."""
        call("ds4p_pager_hint", self._open_handles().pager, _request(layer, ids, is_guess=guess))

    def fill(self, *, wait: bool = False) -> None:
        """Fills the free slots from disk, in the background unless `wait` is set."""
        pager, done, total = self._open_handles().pager, c_uint64(), c_uint64(1)
        library().ds4p_pager_start_fill(pager)
        while wait and done.value < total.value:
            call("ds4p_pager_wait_fill", pager, 0.1, done, total)  # briefly, so that Ctrl-C works

    def report(self) -> dict[str, Any]:
        """The counters of docs/stats.md."""
        text = c_char_p()
        call("ds4p_pager_report", self._open_handles().pager, text)
        try:
            return dict(json.loads(ctypes.string_at(text)))
        finally:
            library().ds4p_free(text)
