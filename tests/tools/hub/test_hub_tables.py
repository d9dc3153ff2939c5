"""ISTA's files of DeepSeek V4.1, whose sixth shard is published once, under a name of its own."""

import json
from dataclasses import replace

import numpy as np
import pytest
from planted.layout import header, lay_out
from planted.shapes import DEEPSEEK41, metadata, tensors
from support.fetching import blobs, cached, fetch
from support.gguf_files import Tensor, write_gguf
from support.mock_hub import REPOSITORY
from support.processes import only_error
from support.program import DEVICE
from support.small_model import small_metadata

pytestmark = pytest.mark.sanitize

TABLE = "DeepSeek-V4.1-Flash-Engram-IQ4_NL.gguf"


def shards_of(folder, quant):
    """The files by their published paths. Only the tokenizer is ever opened."""
    (folder / quant).mkdir(parents=True)
    keys = small_metadata() | {"general.architecture": "deepseek41"}
    stored = {f"t{i}": Tensor.of(np.ones((1, 32))) for i in range(6)}
    first = folder / quant / f"DeepSeek-V4.1-Flash-1017-GSQ-RCO-{quant}.gguf"
    write_gguf(first, keys, stored, tensors_per_shard=1)
    max((folder / quant).iterdir()).replace(folder / TABLE)
    paths = [*sorted((folder / quant).iterdir()), folder / TABLE]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def ista(hub, tmp_path):
    hub.files = shards_of(tmp_path / "ista", "IQ2_XS") | shards_of(tmp_path / "ista", "IQ2_XXS")
    return hub


def test_the_table_comes_with_each_model_and_only_once(program, ista):
    fetch(program, "IQ2_XXS")
    assert cached(ista) == {k: v for k, v in ista.files.items() if "IQ2_XS" not in k}
    fetch(program, "IQ2_XXS", env={"HF_HUB_OFFLINE": "1"})
    ista.requests.clear()
    fetch(program, "IQ2_XS")
    assert TABLE not in str(ista.requests)
    assert cached(ista) == ista.files


def test_a_cached_model_without_its_table_is_not_whole(program, ista):
    fetch(program, "IQ2_XXS")
    next(ista.folder.glob(f"snapshots/*/{TABLE}")).unlink()
    told = fetch(program, "IQ2_XXS", env={"HF_HUB_OFFLINE": "1"}, status=1).stderr
    assert "only 5 of the 6 shards" in told
    fetch(program, "IQ2_XXS")


@pytest.mark.parametrize("quant", ["", "IQ4_NL", TABLE])
def test_the_table_is_no_model(program, ista, quant):
    listed = fetch(program, quant, status=1).stderr.splitlines()[1:]
    assert [line.split()[-1] for line in listed] == [k for k in ista.files if "00001-of" in k]
    assert not blobs(ista)


def test_the_table_is_no_drafter(program, hub, small_model):
    hub.files = {TABLE: small_model.read_bytes()}
    done = program.run(small_model, "--tokens", 1, "-hfd", REPOSITORY, status=1)
    assert "no MTP or DSpark head" in only_error(done) and not blobs(hub)


def test_the_table_stands_for_no_other_shard(program, ista):
    del ista.files[next(k for k in ista.files if "IQ2_XXS-00003" in k)]
    assert "only 4 of the 6 shards" in only_error(fetch(program, "IQ2_XXS", status=1))


def test_a_local_table_is_found_above_the_shards_or_beside_them(program, tmp_path):
    first = tmp_path / next(iter(shards_of(tmp_path, "IQ1_M")))

    def tokenize(path, status=0):
        return program("tokenize", "-m", path, "-p", "hi", status=status)

    tokenize(first)
    beside = (tmp_path / TABLE).rename(first.with_name(TABLE))
    tokenize(first)
    assert "holds only Engram tables" in only_error(tokenize(beside, 1))
    beside.unlink()
    assert all(word in only_error(tokenize(first, 1)) for word in ("00006-of-00006", TABLE))


def test_a_large_model_is_judged_with_its_table_before_the_download(program, hub):
    small = {"layers": 3, "width": 256, "heads": 8, "experts": 8, "expert_width": 256}
    shape = replace(DEEPSEEK41, **small, vocabulary=2048, table_head_rows=15000)
    table = tensors(shape)
    engram = table.pop(1)
    hub.files = {}
    for i, part in enumerate([[], *(table[first::4] for first in range(4)), [engram]]):
        keys = {"split.no": i, "split.count": 6, "split.tensors.count": len(table) + 1}
        keys |= metadata(shape, "") if i == 0 else {}
        offsets, _, size = lay_out(part, shape.layers)
        name = TABLE if i == 5 else f"IQ2_XXS/v-IQ2_XXS-0000{i + 1}-of-00006.gguf"
        hub.files[name] = header(keys, part, offsets) + bytes(size)
    done = program("plan", "-hf", REPOSITORY, "--device", DEVICE, "--json")
    assert json.loads(done.stdout)["model"]["architecture"] == "deepseek41"
    hub.upload(hub.files | {TABLE: hub.files[TABLE][: 48 << 20]})
    assert "truncated on the hub" in only_error(fetch(program, status=1))
    assert not blobs(hub)
