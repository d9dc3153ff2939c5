"""--trace-out and simulate."""

import json

import pytest

EXACT = ("--policy", "lru", "--prefetch", "off", "--hot-list", "off")
COUNTERS = ("uses", "vram_hits", "ram_hits", "disk_reads")
TOY = "# moe-trace v1 model=toy\x1b layers=2 experts=5 topk=1\n0 0\n1 0\n2 0\n0 0\n1 0\n2 0\n"


def reports(program, *arguments):
    return [
        json.loads(line) for line in program("simulate", *arguments, "--json").stdout.splitlines()
    ]


def hits(report):
    return [[part[name] for name in COUNTERS] for part in (report["decode"], *report["layers"])]


@pytest.fixture
def toy(tmp_path):
    path = tmp_path / "toy.trace"
    path.write_text(TOY)
    return path


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("prompt", "slots", "options"),
    [
        (1, ("--vram-slots", 10), ()),
        (3, ("--vram-slots", 9, "--ram-slots", 8), ("--cpu-experts", "on")),
        (30, ("--vram-slots", 12, "--ram-slots", 6), ("-b", 16)),
        (12, ("--vram-slots", 14), ("--wait-fill",)),
    ],
)
def test_a_runs_own_trace_gives_its_hits(program, small_model, tmp_path, prompt, slots, options):
    trace = tmp_path / "own.trace"
    arguments = (*EXACT, *slots, *options, "--trace-out", trace)
    run = program.evaluate(
        small_model, range(prompt), *arguments, generate=25, env={"DS4P_JITTER": "1"}
    ).stats
    (replay,) = reports(program, trace, *slots, "--policy", "lru")
    assert hits(replay) == hits(run)
    assert 0 < run["decode"]["vram_hits"] < run["decode"]["uses"]
    assert (replay["prefill"]["tokens"], replay["decode"]["tokens"]) == (prompt, 24)

    lines = [line for line in trace.read_text().splitlines() if not line.startswith("# ds4p")]
    assert lines[0] == "# moe-trace v1 model=Small-random-model layers=3 experts=8 topk=2"
    assert lines.index("# decode") - lines.index("# prefill") == prompt + 1
    starts = reports(program, trace, "--vram-slots", f"{slots[1]},20")
    starts += reports(program, trace, "--cold")
    assert [report["settings"]["start"] for report in starts] == ["recorded", "cold", "cold"]


def test_a_token_is_recorded_alike_in_a_prompt_and_in_decoding(program, small_model, tmp_path):
    def routing(prompt, generate):
        trace = tmp_path / "trace"
        done = program.evaluate(small_model, prompt, "--trace-out", trace, generate=generate)
        rows = [line for line in trace.read_text().splitlines() if not line.startswith("#")]
        return done.tokens, rows

    tokens, decoded = routing([5], 6)
    assert routing(tokens, 0)[1] == decoded
    assert len(set(decoded)) > 1


@pytest.mark.sanitize
def test_lists_are_swept_and_belady_is_the_yardstick(program, toy):
    sweep = reports(program, toy, "--vram-slots", "3,40%", "--policy", "lru,belady")
    assert [
        (r["settings"]["vram_slots"], r["settings"]["policy"], r["decode"]["vram_hits"])
        for r in sweep
    ] == [(3, "lru", 5), (3, "belady", 7), (4, "lru", 8), (4, "belady", 8)]
    assert sweep[0]["belady"] == sweep[1]["decode"]
    assert reports(program, toy, toy, "--vram-slots", 4)[0]["decode"]["vram_hits"] == 20

    text = program("simulate", toy, "--vram-slots", 3, "--policy", "lru").stdout
    rows = [line.split() for line in text.splitlines() if "30%" in line]
    assert rows[0] == ["3", "30%", "10", "lru", "41.7%", "25.0%", "1.2", "1.2", "0.7", "1.40"]
    assert rows[1][3:5] == ["belady", "58.3%"]
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80


def test_mistakes_are_explained(program, small_model, toy):
    def error(*arguments, status=2):
        return program("simulate", *arguments, status=status).stderr

    assert "name a trace" in error("--vram-slots", 3)
    assert "Give --vram-slots" in error(toy)
    assert "not '101%'" in error(toy, "--vram-slots", "3,101%")
    assert "not '3,'" in error(toy, "--vram-slots", "3,")
    assert "belady" in error(toy, "--vram-slots", 3, "--policy", "mru")
    assert "line 1" in error(small_model, "--vram-slots", 3, status=1)
    toy.write_text(TOY + "0 x\n")
    assert "toy.trace, line 8" in error(toy, "--vram-slots", 3, status=1)

    run = ("--tokens", 1, "-n", 1, "--trace-out")
    assert "overwrite the model" in program.run(small_model, *run, small_model, status=2).stderr
    assert "No space left" in program.run(small_model, *run, "/dev/full", status=1).stderr
