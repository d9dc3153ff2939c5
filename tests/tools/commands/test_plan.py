"""`plan`, and the cost model behind it."""

import json
import re

import pytest
from gguf import GGUFReader
from support.processes import only_error
from support.program import DEVICE
from support.serving import serving
from support.small_model import DEFAULT_SHAPE as SHAPE
from support.small_model import Shape, write_small_model

DESKTOP = ("--gpu-memory", "24G", "--system-memory", "64G")
# Slow enough for a small model's bytes to take all the time.
LINKS = ("--vram-bandwidth", 0.1, "--pcie-bandwidth", 0.01, "--cpu-bandwidth", 0.03)


def plan(program, model, *options):
    return json.loads(program("plan", "-m", model, "--json", *options).stdout)


def test_the_plan_is_the_one_that_run_follows(program, small_model):
    options = ("--vram", "6M", "--ram", "2M", "-c", 256)
    planned = plan(program, small_model, "--device", "cpu", *options)
    ran = program.evaluate(small_model, [1, 2], *options, "--device", "cpu", generate=2).stats
    assert planned["plan"] == ran["plan"] and planned["model"] == ran["model"]
    assert ran["device"]["peak_bytes"] == planned["plan"]["vram_bytes"]
    assert planned["ceiling_sources"]["ram_bytes_per_s"] == "measured"


def test_it_tells_the_context_that_serve_takes(program, tmp_path):
    model = write_small_model(tmp_path / "long.gguf", Shape(layers=1, context=1 << 18))
    options = ("--device", "cpu", "--vram", "300M")
    planned = plan(program, model, *options)
    with serving(tmp_path / "server", model, *options) as server:
        served = server.stats()["plan"]
    assert (planned["plan"]["context"], served["context"]) == (8192, 65536)
    assert planned["conversation"].items() <= served.items()
    assert plan(program, model, *options, "-c", 65536)["plan"] == served
    page = " ".join(program("plan", "-m", model, *DESKTOP).stdout.split())
    assert "`chat` and `serve` take 131,072 tokens" in page and "add -c 131072" in page


def test_the_ram_tier_leaves_room_for_the_cache_of_those_that_keep_one(program, small_model):
    def budgets(*options):
        report = plan(program, small_model, *DESKTOP, "--vram-slots", 4, *options)
        return report["plan"]["ram_budget"], report["conversation"]["ram_budget"]

    whole, usual = budgets()
    assert usual == whole - (2 << 30) and budgets("-c", 64) == (whole, usual)
    assert budgets("--cache-ram", "10G") == (whole - (10 << 30),) * 2
    assert budgets("--cache-ram", "500G")[0] == pytest.approx(whole / 4)
    assert budgets("--cache-ram", -1) == (whole, whole)
    assert budgets("--cache-ram", "10G", "--ram", "60G") == (60 << 30,) * 2


def test_the_cache_gives_way_to_the_model(program, small_model):
    """Half of the RAM is spare, and holds the slots only if the cache takes none of it."""
    options = ("--gpu-memory", "24G", "--system-memory", "20M", "--ram-slots", 24)
    assert plan(program, small_model, *options)["conversation"]["ram_slots"] == 24
    page = " ".join(
        program("plan", "-m", small_model, *options[:4], "--vram-slots", 4).stdout.split()
    )
    assert "keep up to 2.00 GiB" in page and "For their plan, add --cache-ram 2G." in page


def test_a_cache_that_cannot_fit_gets_a_warning_and_is_not_advised(program, small_model):
    def said(size):
        return program("plan", "-m", small_model, *DESKTOP, "--cache-ram", size)

    assert "warning: --cache-ram is 100 GiB" in said("100G").stderr
    assert "warning" not in said("30G").stderr and "--cache-ram" not in said("30G").stdout


def test_serve_leaves_that_room_and_warns_if_it_cannot(program, small_model, tmp_path):
    options = ("--device", "cpu", "--vram", "64M", "--vram-slots", 4, "--cache-ram", "9000G")
    with serving(tmp_path / "server", small_model, *options) as server:
        served = server.stats()["plan"]["ram_budget"]
        assert "warning: --cache-ram is 8.79 TiB" in server.log.read_text()
    # Available RAM drifts, but not from a quarter to a half.
    assert served < plan(program, small_model, *options[:-2])["plan"]["ram_budget"] / 2


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (("--gpu-memory", "24G", "--vram", "8M"), r"Give --vram \d+M or more"),
        (
            ("--gpu-memory", "24G", "--vram", "1G", "-c", 1 << 20),
            r"Give --vram \d+M or more, or lower --ctx",
        ),
        (
            ("--gpu-memory", "2G", "-c", 1 << 22),
            "Use a smaller model or more memory, or lower --ctx",
        ),
        (("--gpu-memory", "8M"), "Use a smaller model or more memory"),
    ],
)
def test_a_refusal_advises_only_what_would_help(program, small_model, options, advice):
    done = program("plan", "-m", small_model, "--system-memory", "64G", *options, status=1)
    assert re.search(rf"\. {advice}\.$", only_error(done))


@pytest.mark.sanitize
def test_the_header_is_enough_to_plan_but_not_to_run(program, small_model, tmp_path):
    reader = GGUFReader(small_model)
    header = tmp_path / "header.gguf"
    header.write_bytes(small_model.read_bytes()[: reader.data_offset])
    planned = plan(program, header, *DESKTOP)
    assert planned == plan(program, small_model, *DESKTOP)
    experts = [tensor for tensor in reader.tensors if "_exps" in tensor.name]
    assert planned["model"]["expert_parameters"] == sum(tensor.n_elements for tensor in experts)
    here = plan(program, header, "--device", DEVICE)
    assert here["ceiling_sources"]["read_bytes_per_s"] == "assumed"
    assert "truncated" in only_error(program.run(header, "-p", "hi", status=1))


@pytest.mark.parametrize(("mode", "miss_rate"), [("off", 1e7), ("on", 3e7), ("auto", 4e7)])
def test_the_limit_adds_the_times_of_the_links(program, small_model, mode, miss_rate):
    slots = ("--vram-slots", 6, "--ram-slots", 6, "--disk-bandwidth", 0.002)
    report = plan(program, small_model, *DESKTOP, *LINKS, *slots, "--cpu-experts", mode)
    model, decode = report["model"], report["estimate"]["decode"]
    used = model["expert_bytes"] * SHAPE.top_k / SHAPE.experts
    seconds = (model["dense_bytes"] + used) / 1e8
    seconds += used * (1 - decode["vram_hit_share"]) / miss_rate
    seconds += used * decode["disk_read_share"] / 2e6
    assert decode["disk_read_share"] > 0
    assert decode["floor_tokens_per_s"] == pytest.approx(1 / seconds)
    assert 0.5 / seconds < decode["tokens_per_s"] < 1.1 / seconds


def test_each_upgrade_raises_the_estimate(program, small_model):
    def estimate(*upgrade):
        base = (*DESKTOP, *LINKS, "--vram-slots", 6, "--ram-slots", 6, "--disk-bandwidth", 0.002)
        return plan(program, small_model, *base, *upgrade)["estimate"]["decode"]["tokens_per_s"]

    upgrades = {"--vram-slots": 12, "--ram-slots": 12}
    upgrades |= {f"--{link}-bandwidth": 1 for link in ("vram", "pcie", "cpu", "disk")}
    before = estimate()
    assert all(estimate(*upgrade) > before for upgrade in upgrades.items())


def test_an_estimate_and_its_assumptions_are_labelled(program, small_model):
    page = program("plan", "-m", small_model, *DESKTOP, "--vram-bandwidth", 960).stdout
    assert "This is not a measurement." in page and "as described" in page
    assert "960 GB/s  given" in page and page.count("assumed") == 4
    assert max(map(len, page.splitlines())) <= 80


def test_budgets_beyond_this_machine_describe_another(program, small_model):
    report = plan(program, small_model, "--vram", "100T", "--ram", "200T")
    assert report["described"] == {"vram_bytes": 100 << 40, "ram_bytes": 200 << 40}


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (("--disk-bandwidth", 0), 2, "above zero"),
        (("--device", "cpu", "--system-memory", "64G"), 2, "--gpu-memory"),
        (("--gpu-memory", "1M", "--system-memory", "64G"), 1, "needs at least"),
    ],
)
def test_a_machine_that_makes_no_sense_is_refused(program, small_model, options, status, words):
    assert words in only_error(program("plan", "-m", small_model, *options, status=status))


@pytest.mark.parametrize("option", ["--gpu-memory", "--system-memory"])
def test_a_machines_memory_needs_a_unit(program, small_model, option):
    assert "24G" in only_error(program("plan", "-m", small_model, *DESKTOP, option, 24, status=2))
