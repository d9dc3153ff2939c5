"""`stats` on saved runs."""

import json
import re

import pytest
from processes import only_error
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
    keys = [*MINIMAL, "run", "model", "device", "plan", "tiers", "heap", "copy", "read"]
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
