"""`bench`."""

import csv
import json
import random
import statistics

import pytest
from support.processes import only_error
from support.program import DEVICE
from support.small_model import DEFAULT_SHAPE as SHAPE


def bench(program, model, *options, status=0):
    return program("bench", "-m", model, "--device", DEVICE, "-t", 1, *options, status=status)


def reports(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def write_trace(path, tokens, layers=SHAPE.layers, experts=SHAPE.experts):
    lines = [f"# moe-trace v1 model=test layers={layers} experts={experts} topk={SHAPE.top_k}"]
    path.write_text("\n".join(lines + [" ".join(map(str, ids)) for ids in tokens]) + "\n")
    return path


@pytest.mark.sanitize
def test_a_sweep_counts_each_test_alone_and_loads_only_when_it_must(program, small_model):
    lists = ("--cpu-experts", "on,off", "--vram-slots", "6,12", "-p", "0,9", "-n", 3, "-d", "0,5")
    done = bench(program, small_model, *lists, "-r", 2, "--json")
    rows = reports(done)
    assert [(*r["bench"]["options"].values(), r["bench"]["test"]) for r in rows] == [
        (slots, mode, test)
        for slots in ("6", "12")
        for mode in ("on", "off")
        for test in ("pp9", "tg3", "pp9 @ d5", "tg3 @ d5")
    ]
    assert done.stderr.count("Model ") == 2
    for report in rows:
        result, decode, settings = report["bench"], report["decode"], report["settings"]
        tokens = (0, 6) if result["test"].startswith("tg") else (18, 0)
        assert (report["prefill"]["tokens"], decode["tokens"]) == tokens
        assert decode["uses"] == decode["tokens"] * SHAPE.layers * SHAPE.top_k
        assert list(result["options"].values()) == [
            str(settings["vram_slots"]),
            settings["cpu_experts"],
        ]
        assert result["tokens_per_s"] == pytest.approx(statistics.mean(result["samples"]))
        assert result["stddev"] == pytest.approx(statistics.stdev(result["samples"]))
        assert result["floor_tokens_per_s"] > 0
    on_cpu = {"on": 0, "off": 0}
    for report in rows:
        on_cpu[report["settings"]["cpu_experts"]] += report["decode"]["cpu_experts"]
    assert on_cpu["on"] > 0 == on_cpu["off"]


def test_the_table_and_the_csv_name_the_machine_and_the_settings(program, small_model):
    options = ("-p", 0, "-n", "1,2", "-r", 1, "--prefetch", "exact,off")
    table = bench(program, small_model, *options).stdout
    assert all(word in table for word in ("Small random model", "Ceilings", "-t 1", "Limit"))
    cells = [line.split("|")[1:3] for line in table.splitlines() if "±" in line]
    expected = [[mode, test] for mode in ("exact", "off") for test in ("tg1", "tg2")]
    assert [[cell.strip() for cell in row] for row in cells] == expected
    rows = list(
        csv.DictReader(bench(program, small_model, *options, "-o", "csv").stdout.splitlines())
    )
    assert [[row["settings.prefetch"], row["bench.test"]] for row in rows] == expected
    assert rows[0]["model.name"] == "Small random model"


def test_a_trace_forces_the_routing(program, small_model, tmp_path):
    trace = write_trace(tmp_path / "t", [[1, 6] * SHAPE.layers, [1, 7] * SHAPE.layers])
    stats = tmp_path / "stats.json"
    options = ("-p", 0, "-n", 8, "-r", 1, "--no-warmup", "--stats-json", stats)
    bench(program, small_model, *options, "--trace", trace)
    assert json.loads(stats.read_text())["map"]["heat"] == ["04000033"] * SHAPE.layers


def test_the_forecast_of_hits_comes_true_with_more_vram(program, small_model, tmp_path):
    rng = random.Random(1)
    skewed = [2.0**-rank for rank in range(SHAPE.experts)]

    def choice():
        ids = set()
        while len(ids) < SHAPE.top_k:
            ids.update(rng.choices(range(SHAPE.experts), skewed))
        return ids

    tokens = [[id for _ in range(SHAPE.layers) for id in choice()] for _ in range(300)]
    options = ("-p", 0, "-n", 300, "-r", 1, "--prefetch", "off", "--cpu-experts", "off", "--json")
    trace = write_trace(tmp_path / "t", tokens)
    done = bench(program, small_model, *options, "--trace", trace, "--vram-slots", "9,15")
    small, large = reports(done)
    (tmp_path / "small.json").write_text(json.dumps(small))
    more = large["tiers"]["vram"]["bytes"] - small["tiers"]["vram"]["bytes"]
    verdict = program("stats", tmp_path / "small.json", "--json", "--more-vram", more).stdout
    more_vram = json.loads(verdict)["verdict"]["forecasts"][0]
    assert isinstance(more_vram["more_bytes"], int)
    forecast = more_vram["vram_hit_share"]
    before, after = (r["decode"]["vram_hits"] / r["decode"]["uses"] for r in (small, large))
    assert after > before + 0.15 and forecast == pytest.approx(after, abs=0.03)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("-p", 0, "-n", 0), "nothing to time"),
        (("--vram", "1G,,2G"), "takes a size"),
        (("--prefetch", "off,soon"), "not 'soon'"),
        (("-r", "1,2"), "one value"),
        (("-c", 16, "-p", 10, "-n", 0, "-d", 10), "too small for a test of 20"),
    ],
)
def test_misuse_is_named(program, small_model, options, words):
    assert words in only_error(bench(program, small_model, *options, status=2))


def test_a_trace_of_another_shape_is_refused(program, small_model, tmp_path):
    trace = write_trace(tmp_path / "t", [[0, 1]], layers=1, experts=99)
    assert "2 of 99 experts" in only_error(bench(program, small_model, "--trace", trace, status=1))
