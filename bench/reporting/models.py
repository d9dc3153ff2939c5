"""Generated models that suit this card and disk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from planted.layout import lay_out
from planted.plain import file_pieces
from planted.shape import Shape
from planted.shapes import SHAPES, tensors

from reporting import Json, StepFailed, size_text
from reporting.block import say
from reporting.engine import Engine
from reporting.runner import Runner

CONTEXT = 8192
MOST_FOLD = 8  # as for the published figures; more would only take longer to write
HEADER_ROOM = 4 << 20
SYNC_BYTES = 512 << 20


@dataclass(frozen=True)
class Model:
    name: str  # in SHAPES
    layers: int
    fold: int  # layers that have expert bytes of their own

    @staticmethod
    def whole(name: str) -> "Model":
        return Model(name, SHAPES[name].layers, SHAPES[name].layers)

    @property
    def shape(self) -> Shape:
        return replace(SHAPES[self.name], layers=self.layers)

    @property
    def fewest_layers(self) -> int:
        return self.shape.hash_layers + 1

    @property
    def size(self) -> int:
        return lay_out(tensors(self.shape), self.fold)[2] + HEADER_ROOM

    @property
    def expert_bytes(self) -> int:
        return sum(tensor.size for tensor in tensors(self.shape) if "_exps" in tensor.name)

    def smallest(self) -> "Model":
        return Model(self.name, self.fewest_layers, 1)

    def cut(self, layers: int) -> "Model":
        return Model(self.name, layers, min(self.fold, layers))

    def label(self) -> str:
        shape, whole = self.shape, SHAPES[self.name].layers
        text = f"GENERATED: {shape.title}, random weights, SYNTHETIC routing. "
        if self.layers < whole:
            text += f"CUT to {self.layers} of {whole} layers, so quicker than the whole. "
        else:
            text += f"All {whole} layers. "
        if self.fold == self.layers:
            return text + f"Not folded: {size_text(self.expert_bytes)} of experts."
        return text + (
            f"FOLDED: {size_text(self.expert_bytes)} of experts are paged, from the bytes of "
            f"{self.fold} layer{'s' * (self.fold > 1)} in a file of {size_text(self.size)}."
        )


def fit_card(engine: Engine, model: Model) -> tuple[Model, Json]:
    """Cuts layers until `plan`, which needs only a header, finds room. Returns that plan too."""
    path = engine.runner.folder / "header.gguf"
    while True:
        path.write_bytes(next(file_pieces(model.shape, model.fold)))
        done = engine("plan", "-m", path, "-c", CONTEXT, *engine.options, "--json")
        if done.status != 1 or "needs at least" not in done.log:
            return model, done.checked().json()
        if model.layers == model.fewest_layers:
            raise StepFailed(
                f"it does not fit even with {model.layers} of its layers: {done.why()}"
            )
        model = model.cut(max(model.layers * 3 // 4, model.fewest_layers))


def too_large(model: Model, room: int) -> StepFailed:
    return StepFailed(
        f"the smallest model takes {size_text(model.size)}, and there is room for "
        f"{size_text(room)}. Name another disk with --folder, or raise --disk."
    )


def fold_to_fit(model: Model, room: int) -> Model:
    """Folding costs no realism in the pager, so layers are cut only after it."""
    folded = [replace(model, fold=fold) for fold in range(min(MOST_FOLD, model.layers), 0, -1)]
    cut = [folded[-1].cut(n) for n in range(model.layers - 1, model.fewest_layers - 1, -1)]
    for candidate in folded + cut:
        if candidate.size <= room:
            return candidate
    raise too_large(candidate, room)


def cut_to_fit(model: Model, room: int, expert_room: float) -> Model:
    """Unfolded, since llama.cpp refuses tensors that overlap."""
    for layers in range(model.layers, model.fewest_layers - 1, -1):
        candidate = model.cut(layers)
        if candidate.size <= room and candidate.expert_bytes <= expert_room:
            return candidate
    if candidate.size > room:
        raise too_large(candidate, room)
    raise StepFailed(
        f"the smallest model has {size_text(candidate.expert_bytes)} of experts, and RAM has room "
        f"for {size_text(max(expert_room, 0))}."
    )


def drop_from_cache(file: BinaryIO) -> None:
    """Dirty pages would disturb the timing, and clean ones would flatter the disk."""
    file.flush()
    os.fdatasync(file.fileno())
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write(runner: Runner, model: Model, path: Path) -> None:
    with path.open("wb") as file:
        unsynced = 0
        for piece in file_pieces(model.shape, model.fold):
            runner.stop_if_asked()
            unsynced += file.write(piece)
            if unsynced >= SYNC_BYTES:
                drop_from_cache(file)
                unsynced = 0
        drop_from_cache(file)


@contextmanager
def written(runner: Runner, model: Model) -> Iterator[Path]:
    path = runner.folder / "model.gguf"
    say(f"    Writing {size_text(model.size)}")
    try:
        write(runner, model, path)
        yield path
    finally:
        path.unlink(missing_ok=True)
