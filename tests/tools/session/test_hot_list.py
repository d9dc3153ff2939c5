"""--hot-list."""

import json
import os

import numpy as np
import pytest
from support.serving import serving, wait_for


def decode(program, model, *options, tokens=2):
    arguments = ("--vram-slots", 12, "--ram-slots", 4, "--wait-fill", *options)
    return program.evaluate(model, [7], *arguments, generate=tokens + 1)


@pytest.mark.sanitize
def test_the_default_list_warms_the_next_start(program, small_model):
    folder = program.folder / "state/ds4-pager/hot-lists"
    cold = decode(program, small_model, "--hot-list", "off")
    assert not folder.exists()
    decode(program, small_model)
    (path,) = folder.iterdir()
    first = json.loads(path.read_text())
    assert (first["version"], first["tokens"]) == (1, 2)
    assert [sum(layer) for layer in first["uses"]] == [4, 4, 4]

    warm = decode(program, small_model)
    assert warm.stats["decode"]["vram_hits"] > cold.stats["decode"]["vram_hits"]
    assert np.array_equal(warm.logits, cold.logits)
    second = json.loads(path.read_text())
    assert np.allclose(second["uses"], 2 * np.array(first["uses"]), rtol=1e-3)
    assert list(folder.iterdir()) == [path]


def test_a_file_that_is_not_ours_is_reported_and_kept(program, small_model, tmp_path):
    path = tmp_path / "hot list.json"
    path.touch()
    decode(program, small_model, "--hot-list", path)
    text = path.read_text()
    sound = json.loads(text)
    for contents, reason in [
        (text[:-20], "damaged"),
        ("My notes\n", "not a hot list"),
        (json.dumps(sound | {"version": 2}), "newer"),
        (json.dumps(sound | {"model": sound["model"] | {"name": "other"}}), "another model"),
        (json.dumps(sound | {"uses": sound["uses"][1:]}), "counts are damaged"),
        (json.dumps(sound | {"tokens": -1}), "counts are damaged"),
    ]:
        path.write_text(contents)
        errors = program.run(small_model, "--tokens", 7, "-n", 3, "--hot-list", path).stderr
        assert reason in errors
        assert errors.count(str(path)) == 1
        assert path.read_text() == contents

    same = ("--tokens", 7, "--hot-list", path, "--stats-json", path)
    assert "both name" in program.run(small_model, *same, status=2).stderr
    errors = program.run(
        small_model, "--tokens", 7, "-n", 3, "--ignore-eos", "--hot-list", path / "x"
    ).stderr
    assert "Not a directory" in errors


@pytest.mark.sanitize
def test_an_idle_server_saves_each_token_once(tmp_path, small_model):
    path = tmp_path / "hot.json"
    four_decoded = {"prompt": [7], "max_tokens": 5, "temperature": 0, "ignore_eos": True}

    def tokens_saved():
        return round(json.loads(path.read_text())["tokens"]) if path.exists() else 0

    with serving(tmp_path, small_model, "--hot-list", path) as server:
        server.ask("/v1/completions", four_decoded)
        assert wait_for(tokens_saved) == 4
        server.ask("/v1/completions", four_decoded)
    assert tokens_saved() == 8


def test_a_save_removes_what_killed_processes_left(program, small_model, tmp_path):
    gone = 2**22 + 1  # above any pid_max
    abandoned = tmp_path / f"hot.json.{gone}.tmp"
    others = [f"hot.json.{os.getpid()}.tmp", f"hot.json.{gone}.tmp.mine", f"notes.{gone}.tmp"]
    for path in (abandoned, *(tmp_path / name for name in others)):
        path.touch()
    decode(program, small_model, "--hot-list", tmp_path / "hot.json")
    assert {path.name for path in tmp_path.glob("*.tmp*")} == set(others)
