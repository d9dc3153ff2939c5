"""The Python module and its PyTorch example, over the library in the build folder."""

import ctypes
import gc
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tomllib
from safetensors.numpy import save_file
from support.program import BUILD, DEVICE, HANG_SECONDS, ROOT

import ds4pager
from ds4pager import Pager, Range, _dlpack, _native

LAYERS, EXPERTS = 2, 8

pytestmark = pytest.mark.filterwarnings("ignore::ds4pager.FallbackWarning")


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.setenv("DS4P_LIBRARY", str(BUILD / _native.SONAME))
    monkeypatch.setenv("DS4P_LIVE_DIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))


class Toy:
    """Weights in one file and scales in another, as the safetensors package writes them."""

    def __init__(self, folder):
        random, keys = np.random.default_rng(0), list(np.ndindex(LAYERS, EXPERTS))
        self.weights = {key: random.integers(0, 256, 1000, np.uint8) for key in keys}
        self.scales = {key: random.random(3, np.float32) for key in keys}
        self.paths = [folder / "weights.safetensors", folder / "scales.safetensors"]
        for path, tensors in zip(self.paths, (self.weights, self.scales), strict=True):
            save_file({f"{path.stem[0]}{key}": value for key, value in tensors.items()}, path)
        stored = ds4pager.read_safetensors(*self.paths)
        self.experts = [
            [[stored[f"{kind}{layer, id}"].range for kind in "ws"] for id in range(EXPERTS)]
            for layer in range(LAYERS)
        ]

    def open(self, **options):
        defaults = {"top_k": 2, "device": "cpu", "vram_slots": 5, "ram_slots": 6}
        return Pager(self.experts, **defaults | options)

    def use(self, pager, layer, ids):
        weights, scales = (np.from_dlpack(pager.bank(layer, bank)) for bank in range(2))
        seen = []
        with pager.acquire(layer, ids) as lease:
            for expert in lease:
                assert np.array_equal(weights[expert.slot], self.weights[layer, expert.id])
                assert np.array_equal(scales.view("f4")[expert.slot], self.scales[layer, expert.id])
                assert expert.addresses == (
                    weights[expert.slot].ctypes.data,
                    scales[expert.slot].ctypes.data,
                )
                seen.append(expert.id)
        assert sorted(seen) == sorted(ids)


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)


def is_open(path):
    return any(link.resolve() == path for link in Path("/proc/self/fd").iterdir())


def test_banks_hold_what_is_on_lease_in_the_callers_own_memory(toy):
    vram = np.zeros(8000, np.uint8)[1:]
    with toy.open(vram=vram) as pager:
        assert np.shares_memory(vram, np.from_dlpack(pager.bank(0, 1)))
        pager.fill(wait=True)
        assert pager.report()["tiers"]["ram"]["used_slots"] == 6
        for step in range(40):
            pager.hint(step % LAYERS, [(step + 1) % EXPERTS], guess=True)
            toy.use(pager, step % LAYERS, [step * 3 % EXPERTS, (step * 3 + 5) % EXPERTS])
        assert pager.report()["decode"]["uses"] == 80


def test_a_pruned_layer_has_fewer_experts(toy):
    del toy.experts[1][3:]
    with toy.open(vram_slots=99) as pager:
        toy.use(pager, 0, [7, 2])
        toy.use(pager, 1, [2, 0])
        assert pager.report()["settings"]["vram_slots"] == EXPERTS + 3
        with pytest.raises(ds4pager.Error, match="layer's 3"), pager.acquire(1, [3]):
            pass
    del toy.experts[1][1:]
    with pytest.raises(ds4pager.Error, match="layer 1 of the layout has 1 expert"):
        toy.open()


def test_a_tensor_keeps_the_pager_alive_and_no_longer(toy):
    with toy.open() as pager:
        rows = np.from_dlpack(pager.bank(0, 0))
        with pager.acquire(0, [3]) as lease:
            [expert] = lease
    with pytest.raises(ValueError, match="closed"):
        pager.report()
    gc.collect()
    assert is_open(toy.paths[0])
    assert np.array_equal(rows[expert.slot], toy.weights[0, 3])
    del rows
    assert not is_open(toy.paths[0])


def test_an_exception_releases_the_lease(toy):
    with toy.open() as pager:
        with pytest.raises(IndexError), pager.acquire(0, [1, 2]) as lease:
            assert pager.report()["leases"] == 1
            np.from_dlpack(pager.bank(0, 0))[99]
        assert pager.report()["leases"] == 0
        with pytest.raises(ValueError, match="released"):
            next(lease)


@pytest.mark.parametrize(
    ("name", "device"), [("cpu", (1, 0)), ("cuda:1", (2, 1)), ("hip:2", (10, 2))]
)
def test_a_bank_names_its_device_and_is_never_read(name, device):
    bank = ds4pager.Bank(4096, 3, 512, name, None)
    capsule = bank.__dlpack__(stream=1, max_version=(1, 0))
    tensor = _dlpack.tensor_in(capsule)
    assert (tensor.device_type, tensor.device_id) == bank.__dlpack_device__() == device
    assert (tensor.data, tensor.shape[:2], tensor.bits) == (4096, [3, 512], 8)
    with pytest.raises(BufferError):
        bank.__dlpack__(copy=True)


def test_mistakes_are_explained(toy, tmp_path):
    with pytest.raises(ds4pager.Error, match="at least 2") as raised:
        toy.open(vram_slots=1)
    assert raised.value.status is ds4pager.Status.NO_MEMORY
    for options, words in [
        ({"ram_slots": -1}, "ram_slots cannot be -1"),
        ({"bank_of_part": [0]}, "experts have 2"),
        ({"vram": np.zeros(20000, np.uint8)[::2]}, "contiguous"),
    ]:
        with pytest.raises(ValueError, match=words):
            toy.open(**options)
    with pytest.raises(ds4pager.Error, match="cannot open"):
        Pager(
            [[[Range(tmp_path / "absent", 0, 8)]]], top_k=1, device="cpu", vram_slots=1, ram_slots=1
        )
    with toy.open() as pager:
        with pytest.raises(ds4pager.Error, match="limit of 5"), pager.acquire(0, range(6)):
            pass
        with pytest.raises(ValueError, match="cannot be"), pager.acquire(0, [1 << 32]):
            pass
        with pytest.raises(ValueError, match="no streams"), pager.acquire(0, [1], stream=1):
            pass
        toy.use(pager, 0, [1])


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_truncated_safetensors_file_is_refused(toy, kept):
    toy.paths[0].write_bytes(toy.paths[0].read_bytes()[:kept])
    with pytest.raises(ValueError, match="not a whole safetensors file"):
        ds4pager.read_safetensors(toy.paths[0])


def test_the_structs_match_the_header(tmp_path):
    checks = ["#include <ds4pager/pager.h>"]
    for struct in _native.Struct.__subclasses__():
        for name, _ in struct._fields_:
            field = getattr(struct, name)
            checks.append(f"_Static_assert(offsetof({struct.__name__}, {name}) == {field.offset});")
            checks.append(
                f"_Static_assert(sizeof(({struct.__name__}){{0}}.{name}) == {field.size});"
            )
    checks += [
        f"_Static_assert(DS4P_{status.name} == {status.value});" for status in ds4pager.Status
    ]
    checks.append(f"_Static_assert(sizeof(ds4p_range) == {ctypes.sizeof(_native.ds4p_range)});")
    checks.append(f"_Static_assert(DS4P_VRAM_ALIGNMENT == {_native.VRAM_ALIGNMENT});")
    (tmp_path / "checks.c").write_text("\n".join(checks))
    subprocess.run(
        ["cc", "-fsyntax-only", "-I", ROOT / "include", tmp_path / "checks.c"], check=True
    )


def test_stats_sees_a_process_that_embeds_the_pager(toy, program):
    script = f"""
import sys, numpy, ds4pager
part = ds4pager.Range({str(toy.paths[0])!r}, 0, 100)
pager = ds4pager.Pager([[[part]] * 4], top_k=2, device="cpu", vram_slots=2, ram_slots=2)
rows = numpy.from_dlpack(pager.bank(0, 0))  # still here at exit
with pager.acquire(0, [0, 3]) as lease:
    print(len(list(lease)), flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        assert process.stdout.readline() == "2\n"
        deadline = time.monotonic() + HANG_SECONDS
        command = [BUILD / "ds4-pager", "stats", str(process.pid), "--json"]
        while '"uses": 2' not in (
            text := subprocess.run(command, capture_output=True, text=True).stdout
        ):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        report = json.loads(text)
        assert (report["live"]["pid"], report["decode"]["disk_reads"]) == (process.pid, 2)
        page = program("stats", process.pid).stdout
        assert re.search(r"^Disk +2 +100\.0%", page, re.MULTILINE), page
        assert "no tokens" not in page
    assert process.returncode == 0
    program("stats", process.pid, status=1)


def test_the_root_and_the_subdirectory_describe_one_package():
    root, own = (tomllib.loads((f / "pyproject.toml").read_text()) for f in (ROOT, ROOT / "python"))
    assert root["project"] == own["project"]


@pytest.mark.parametrize("subdirectory", ["python", ""])
def test_pip_installs_it(tmp_path, monkeypatch, subdirectory):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "python", source / "python")
    shutil.copy(ROOT / "pyproject.toml", source)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
    ]
    subprocess.run([*pip, "--target", tmp_path / "site", source / subdirectory], check=True)
    shutil.rmtree(source)
    assert (tmp_path / "site/ds4pager/py.typed").exists()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    script = "import ds4pager, importlib.metadata as pip\n"
    script += "assert pip.version('ds4pager') == ds4pager.library_version()"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_pytorch_example_is_bit_identical_through_evictions(monkeypatch, capsys):
    import paged_experts

    homes, arrivals = {}, Pager._arrivals

    def watch(pager, *arguments):
        for expert in arrivals(pager, *arguments):
            homes.setdefault(expert.id, set()).add(expert.slot)
            yield expert

    monkeypatch.setattr(Pager, "_arrivals", watch)
    assert paged_experts.main(["--device", DEVICE]) == 0
    line = r"0 values differ, 0 leases held; [1-9]\d* vram_hits, [1-9]\d* ram_hits, [1-9]\d* disk"
    assert len(re.findall(f"{DEVICE}: {line}", capsys.readouterr().out)) == 2
    assert len(homes) == 16
    assert all(len(slots) > 1 for slots in homes.values())


def test_the_pytorch_example_notices_a_changed_weight(tmp_path):
    import paged_experts
    import torch

    model = paged_experts.make_model(tmp_path, torch.device("cpu"))
    assert paged_experts.check(model, tmp_path, device="cpu")
    model.model.layers[1].mlp.experts.down_proj.data[5, 0, 0] += 1
    assert not paged_experts.check(model, tmp_path, device="cpu")
