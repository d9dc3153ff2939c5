"""`stats` on saved runs."""

import json
import re
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.processes import only_error
from support.program import BUILD, ROOT

pytestmark = pytest.mark.sanitize

# The least that a report has.
MINIMAL = {
    "schema": 1,
    "decode": {
        "tokens": 500,
        "tokens_per_s": 25.0,
        "uses": 4000,
        "vram_hits": 3000,
        "ram_hits": 900,
        "disk_reads": 100,
    },
    "prefill": {"tokens": 0, "tokens_per_s": 0.0},
    "first_token_s": 1.5,
    "bytes_copied": 3 << 30,
    "bytes_read": 5 << 20,
    "layers": [{"uses": 40, "vram_hits": 20, "ram_hits": 15, "disk_reads": 5}],
    "settings": {},
    "fallbacks": [],
}


def show(program, text, status=0):
    path = program.folder / "saved.json"
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return program("stats", path, status=status)


def keys_of(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_of, value.values()))
    return set().union(*map(keys_of, value)) if isinstance(value, list) else set()


def test_the_page_shows_the_reports_figures(program):
    page = show(program, MINIMAL).stdout
    assert "500 tokens in 20.0 s, 25.0 tokens/s" in page
    for row in (r"VRAM +3,000 +75.0%", r"RAM +900 +22.5%", r"Disk +100 +2.5%", "3.00 GiB"):
        assert re.search(row, page), page
    assert "#" * 20 + "+" * 15 + "." * 5 + "\n" in page


@pytest.mark.parametrize(("ceiling", "reached"), [(2e9, 1e9), (1e9, 2e9)])
def test_the_limit_takes_the_disk_at_its_best(program, ceiling, reached):
    """A token reads a fifth of an expert of 1 GB, and all else is instant."""
    model = {"layers": 4, "experts": 8, "top_k": 2, "expert_bytes": 32e9}
    ceilings = {f"{link}_bytes_per_s": 1e18 for link in ("vram", "copy", "ram")}
    ceilings["read_bytes_per_s"] = ceiling
    report = MINIMAL | {"model": model, "ceilings": ceilings, "read": {"bytes_per_s": reached}}
    assert "the limit is 10.0" in show(program, report).stdout


def test_a_loss_to_drafts_is_shown(program):
    report = MINIMAL | {"draft": {"proposed": 4, "kept": 1, "saved_s": -5.0}}
    report["decode"] = MINIMAL["decode"] | {"seconds": 20.0}
    assert "1 kept of 4 (25%), for about 0.75 times the speed" in show(program, report).stdout


def test_the_last_run_is_the_default_and_every_key_is_documented(program, small_model, tmp_path):
    program.run(small_model, "-p", "hi", "-n", 1)
    program.run(small_model, "-p", "hi", "-n", 4, "--ignore-eos", "--stats-json", tmp_path / "s")
    page, report = program("stats").stdout, json.loads((tmp_path / "s").read_text())
    assert page == program("stats", tmp_path / "s").stdout
    assert "Small random model" in page
    assert max(map(len, page.splitlines())) <= 80
    documented = set(re.findall(r"\w+", (ROOT / "docs/stats.md").read_text()))
    assert keys_of(MINIMAL) <= keys_of(report) <= documented


def test_the_heap_is_jemallocs_except_under_a_sanitizer(program, small_model):
    program.run(small_model, "--tokens", 1, "-n", 0)
    heap = json.loads(program("stats", "--json").stdout)["heap"]
    if "DS4P_SANITIZE:STRING=\n" in (BUILD / "CMakeCache.txt").read_text():
        assert heap["allocator"] == "jemalloc"
        assert 100_000 < heap["allocated_bytes"] <= heap["resident_bytes"]
    else:
        assert heap == {"allocator": "system"}


def test_text_in_a_report_is_wrapped_and_cannot_command_the_terminal(program):
    page = show(program, MINIMAL | {"fallbacks": ["\x1b[2J" + " word" * 40]}).stdout
    assert "\x1b" not in page
    assert page.count("word") == 40
    assert max(map(len, page.splitlines())) <= 80


@pytest.mark.parametrize("junk", [None, -1, 1e300, "x", [[], 1], {"uses": "x", "vram": 1}])
def test_values_of_the_wrong_type_read_as_nothing(program, junk):
    keys = [
        *MINIMAL,
        "run",
        "model",
        "device",
        "plan",
        "tiers",
        "heap",
        "copy",
        "read",
        "map",
        "live",
    ]
    report = dict.fromkeys(keys, junk) | {"schema": 1, "decode": MINIMAL["decode"]}
    assert "25.0 tokens/s" in show(program, report).stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL | {"schema": 2}, "has schema 2"),
        ("[1]", "is JSON, but not a report"),
        ('{"schema": 1, "deco', "is not a report: line 1"),
    ],
)
def test_what_is_no_report_of_ours_is_refused(program, text, message):
    assert message in only_error(show(program, text, status=1))


def test_a_models_name_stays_text_in_every_format(program):
    name = '<b>&"\\\n\x1b[2J\x9b\uffff'
    saved = program.folder / "saved.json"
    saved.write_text(json.dumps(MINIMAL | {"model": {"name": name}}))
    picture = ElementTree.fromstring(program("stats", saved, "--svg", "-").stdout)
    assert '<b>&"\\' in "".join(picture.itertext())
    info = next(text_string_to_metric_families(program("stats", saved, "--prometheus").stdout))
    assert info.samples[0].labels["model"] == '<b>&"\\  [2J \uffff'


def test_the_map_is_legible_in_80_columns_without_colour(program):
    tiers, heat = "d" * 128 + "r" * 64 + "v" * 64, "0" * 128 + "1" * 64 + "9" * 32 + "1" * 32
    page = show(program, MINIMAL | {"map": {"tiers": [tiers], "heat": [heat]}}).stdout
    assert f"    0 {'#' * 8}{'=' * 8}{'-' * 16}{'.' * 32}  50%  12%\n" in page
    by_id = program("stats", program.folder / "saved.json", "--by-id").stdout
    assert f"{'.' * 32}{'-' * 16}{'#' * 8}{'=' * 8}" in by_id


# 1,000 experts of 16 MiB. LRU misses fall in a line, and the policy has half as many.
BOUND_BY_COPIES = MINIMAL | {
    "decode": {
        **{"tokens": 1000, "seconds": 50.0, "tokens_per_s": 20.0},
        **{"uses": 40000, "vram_hits": 24000, "ram_hits": 16000, "disk_reads": 0},
        "time_s": {"device": 10.0, "copies": 40.0},
    },
    "model": {"layers": 10, "experts": 100, "top_k": 4, "expert_bytes": 16000 << 20},
    "settings": {"layers": 10, "experts": 100, "cpu_experts": "off"},
    "tiers": {"vram": {"slots": 200, "bytes": 3200 << 20}, "ram": {"slots": 1000}},
    "miss_curve": {"step_slots": 500, "misses": [40000, 20000, 0]},
    "ceilings": {f"{link}_bytes_per_s": 2e10 for link in ("vram", "copy", "ram", "read")},
}


def test_the_verdict_scales_the_runs_own_misses_and_waits(program):
    page = show(program, BOUND_BY_COPIES).stdout
    # 512 more slots leave 288 / 800 of the misses, so a token takes 10 + 14.4 ms.
    assert "The size of VRAM limits speed: 40.0% of uses" in page
    assert "8 GiB more VRAM would give about 41.0 tokens/s (+105%)." in page
    assert "more RAM" not in page and "twice as fast" not in page
    asked = program("stats", program.folder / "saved.json", "--more-ram", "32G").stdout
    assert "32 GiB more RAM would not help." in asked
    ample = program("stats", program.folder / "saved.json", "--more-vram", "100G").stdout
    assert "100 GiB more VRAM would give about 100 tokens/s" in ample


@pytest.mark.parametrize(
    ("vram_slots", "ram_slots", "helping"),
    [(1000, 8, []), (200, 800, ["vram"]), (200, 200, ["vram", "ram", "disk"])],
)
def test_the_verdict_advises_only_what_would_help(program, vram_slots, ram_slots, helping):
    """The disk is read in each, but in the first two only because the tiers were filling."""
    report = BOUND_BY_COPIES | {
        "decode": BOUND_BY_COPIES["decode"]
        | {
            "ram_hits": 8000,
            "disk_reads": 8000,
            "time_s": {"device": 10, "copies": 20, "disk": 20},
        },
        "tiers": {
            "vram": {"slots": vram_slots, "bytes": vram_slots << 24},
            "ram": {"slots": ram_slots},
        },
    }
    page, saved = show(program, report).stdout, program.folder / "saved.json"
    picture = program("stats", saved, "--svg", "-").stdout
    words = {"vram": "more VRAM", "ram": "more RAM", "disk": "twice as fast"}
    for text in (page, picture):
        assert [change for change in words if words[change] in text] == helping
    forecasts = json.loads(program("stats", saved, "--json").stdout)["verdict"]["forecasts"]
    assert {f["change"]: f["helps"] for f in forecasts} == {c: c in helping for c in words}


@pytest.mark.parametrize(
    ("budget", "shown"),
    [
        (600 << 20, "600M"),
        (512 << 20, "512M"),
        (12345 << 20, "12345M"),
        (22 << 30, "22G"),
        (45 << 29, "22.5G"),
        (int(0.3 * 2**30), "0.3G"),
        (23_456_789_012, "21.85G"),
    ],
)
def test_budgets_are_shown_as_they_are_typed(program, budget, shown):
    plan = {"vram_budget": budget, "ram_budget": budget, "helpers": [{"vram_budget": budget}]}
    assert (
        f"--vram {shown},{shown} --ram {shown} " in show(program, MINIMAL | {"plan": plan}).stdout
    )
