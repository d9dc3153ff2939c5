"""All that a release offered is still offered, and all that it stored still opens.

Each folder here is record.py's record of one release."""

import json
import shutil
from pathlib import Path

import c_interface
import numpy as np
import program_interface
import pytest
from python_interface import python_names
from support.program import ROOT

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/structs.txt"))
# The library hands these out by pointer, so they may grow though they have no `size`.
HANDED_OUT = {
    "ds4p_device_info",
    "ds4p_expert",
    "ds4p_model_info",
    "ds4p_reply_part",
    "ds4p_trace_info",
}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def recorded(release, name):
    lines = (release / f"{name}.txt").read_text().splitlines()
    assert lines
    return lines


def assert_still_offered(release, name, offered):
    assert sorted(set(recorded(release, name)) - set(offered)) == []


def test_there_is_a_release_to_keep():
    assert RELEASES


def layout_breaks(old, new):
    """A field in an old caller's padding would hold whatever that caller left there."""
    for name, (old_size, old_fields) in old.items():
        size, fields = new.get(name, (0, {}))
        if size != old_size and "size" not in old_fields and name not in HANDED_OUT:
            yield f"{name} is fixed at {old_size} bytes"
        yield from (f"{name}.{f} has moved" for f in old_fields if fields.get(f) != old_fields[f])
        for field in fields.keys() - old_fields.keys() - {"reserved"}:
            if fields[field][0] < old_size:
                yield f"{name}.{field} lies within the released {old_size} bytes"


@pytest.fixture(scope="module")
def layouts():
    return c_interface.read_layouts(c_interface.struct_layouts(ROOT))


def test_structs_keep_their_layouts(release, layouts):
    old = c_interface.read_layouts(recorded(release, "structs"))
    assert list(layout_breaks(old, layouts)) == []


@pytest.mark.parametrize(
    ("new", "breaks"),
    [
        (["s 24", "s.size 0 8", "s.a 8 4", "s.reserved 12 4", "s.b 16 8", "f 4", "f.a 0 4"], 0),
        (["s 16", "s.size 0 8", "s.a 8 4", "s.b 12 4", "f 4", "f.a 0 4"], 1),
        (["s 16", "s.size 0 8", "s.a 8 8", "f 4", "f.a 0 4"], 1),
        (["s 16", "s.size 0 8", "s.a 8 4", "f 8", "f.a 0 4", "f.b 4 4"], 1),
    ],
    ids=["grown", "field in the padding", "wider field", "fixed struct grown"],
)
def test_the_rule_of_growth(new, breaks):
    old = c_interface.read_layouts(["s 16", "s.size 0 8", "s.a 8 4", "f 4", "f.a 0 4"])
    assert len(list(layout_breaks(old, c_interface.read_layouts(new)))) == breaks


def test_no_struct_that_a_caller_sizes_ends_in_unnamed_padding(layouts):
    """A field put there would leave `size` as it was."""
    sized = {name: layout for name, layout in layouts.items() if "size" in layout[1]}
    assert [n for n, (size, fields) in sized.items() if max(map(sum, fields.values())) < size] == []


def test_constants_keep_their_values(release):
    assert_still_offered(release, "constants", c_interface.constants(ROOT))


def test_functions_keep_their_types(release):
    """test_install.py shows that the libraries export all that the headers declare."""
    old = recorded(release, "functions")
    uses = "".join(
        f"extern __typeof__({c_interface.declared_name(each)}) *kept_{i};\n"
        for i, each in enumerate(old)
    )
    c_interface.compile_c(ROOT, uses + "\n".join(old), "-fsyntax-only", "-Werror")


def test_python_keeps_its_names_and_parameters(release):
    assert_still_offered(release, "python", python_names())


def test_commands_keep_their_flags(release, program):
    assert_still_offered(release, "flags", program_interface.flags(program))


def test_commands_keep_their_json_keys(release, program, small_model):
    keys = program_interface.command_keys(program, small_model)
    assert_still_offered(release, "command-keys", keys)


@pytest.mark.skipif(
    not (program_interface.SHIM / "libds4pager-hip.so").exists(), reason="this build has no shim"
)
def test_cards_keep_their_json_keys(release, program, small_model):
    assert_still_offered(release, "card-keys", program_interface.card_keys(program, small_model))


def test_routes_keep_their_json_keys_and_metrics(release, program, small_model):
    assert_still_offered(release, "route-keys", program_interface.route_keys(program, small_model))


def assert_holds(whole, part):
    if isinstance(part, dict):
        for key, value in part.items():
            assert_holds(whole[key], value)
    elif isinstance(part, list):
        for mine, value in zip(whole, part, strict=True):
            assert_holds(mine, value)
    else:
        assert whole == part


def test_saved_stats_open_whole(release, program):
    saved = release / "stats.json"
    assert_holds(
        json.loads(program("stats", saved, "--json").stdout), json.loads(saved.read_text())
    )
    page = program("stats", saved)
    assert "Small random model" in page.stdout and "23 tokens" in page.stdout and not page.stderr


def test_a_trace_replays_as_it_did(release, program):
    replay = program("simulate", release / "run.trace", "--policy", "lru", "--json").stdout
    assert_holds(json.loads(replay), json.loads((release / "replay.jsonl").read_text()))


def test_a_hot_list_keeps_its_counts_and_gains_more(release, program, small_model, tmp_path):
    path = Path(shutil.copy(release / "hot-list.json", tmp_path))
    old = json.loads(path.read_text())
    program.evaluate(small_model, [7], "--hot-list", path, "--vram-slots", 8, generate=2)
    new = json.loads(path.read_text())
    assert new["tokens"] == pytest.approx(old["tokens"] + 1, abs=0.1)
    gained = np.array(new["uses"]) - np.array(old["uses"])
    assert np.allclose(np.sort(gained), [0] * 6 + [1] * 2, atol=0.1)
