"""Conversations on disk give the bits that memory would have, and are never trusted blindly."""

import fcntl
import os
import random
import shutil
import stat
import struct
from itertools import cycle

import pytest
from support.sequences import decode, do, drive, read, text_of
from support.small_model import write_small_model

RNG = random.Random(1)
FIRST, MORE, OTHER = text_of(RNG, 1100), text_of(RNG, 40), text_of(RNG, 700)
REPLY = [5, 6, 7]
TURN = [read(FIRST), *(decode({0: token}) for token in REPLY)]
NEXT = read(FIRST + REPLY + MORE)


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def run(program, archive):
    # Snapshots are taken between batches, and a card's default would read each prompt in one.
    usual = {"archive": archive, "archive_bytes": 1 << 30, "batch": 512}
    return lambda model, *steps, **options: drive(program, model, steps, **usual | options)


def saved(archive):
    return sorted(archive.glob("*.conversation"))


def bytes_in(archive):
    files = {path.stat().st_ino: path.stat().st_blocks * 512 for path in archive.rglob("*")}
    return sum(files.values())


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "prompt",
    [NEXT, read(FIRST), read(FIRST[:800] + MORE)],
    ids=["continued", "repeated", "edited"],
)
def test_a_restart_changes_no_bit(run, stateful_model, prompt):
    unbroken = run(stateful_model, *TURN, prompt, archive=None)
    run(stateful_model, *TURN, do("save"))
    resumed = run(stateful_model, prompt, context=3000, vram_slots=8, batch=64)
    assert resumed.lines[0]["reused"] == unbroken.lines[-1]["reused"] > 0
    assert resumed.report["prompt_cache"]["tokens_from_disk"] == resumed.lines[0]["reused"]
    assert resumed.state(0) == unbroken.state(-1)
    assert not resumed.warnings


def test_earlier_snapshots_outlast_several_restarts(run, stateful_model):
    edited = read(FIRST[:800] + MORE)
    unbroken = run(stateful_model, *TURN, NEXT, edited, archive=None)
    run(stateful_model, *TURN, do("save"))
    run(stateful_model, NEXT, do("save"))
    resumed = run(stateful_model, edited)
    assert resumed.lines[0]["reused"] == unbroken.lines[-1]["reused"] > 0
    assert resumed.state(0) == unbroken.state(-1)


@pytest.mark.parametrize("case", ["a few tokens more", "once fresh", "continued in private"])
def test_the_disk_gives_the_prefix_that_memory_would(run, stateful_model, case):
    ours, sibling = read(FIRST + MORE[:20]), read(FIRST + MORE[20:])
    before, after = {
        "a few tokens more": ([ours, sibling], [sibling, ours]),
        "once fresh": ([ours | {"fresh": True}, do("save"), read(OTHER), ours], [ours]),
        "continued in private": ([ours, read(FIRST + MORE, private=True)], [ours]),
    }[case]
    unbroken = run(stateful_model, *before, *after, archive=None)
    run(stateful_model, *before, do("save"))
    resumed = run(stateful_model, *after)
    assert resumed.lines[-1]["reused"] == unbroken.lines[-1]["reused"] == len(FIRST) + 19
    assert resumed.state(-1) == unbroken.state(-1)


def test_an_unfinished_save_is_removed_unless_its_writer_lives(run, archive, small_model):
    abandoned, claimed = (archive / f"{name:016x}.tmp" for name in (1, 2))
    for folder in (abandoned, claimed):
        folder.mkdir(parents=True)
        (folder / "manifest").touch()
    claim = os.open(claimed, os.O_RDONLY)
    fcntl.flock(claim, fcntl.LOCK_EX)
    run(small_model, read(MORE))
    os.close(claim)
    assert list(archive.iterdir()) == [claimed]


def test_a_shorter_context_takes_a_prefix(run, small_model):
    run(small_model, *TURN, do("save"))
    steps = [read(OTHER[:50], 1), read(FIRST[:100]), decode({1: 3})]
    expected = run(small_model, *steps, archive=None, no_rounding=False)
    resumed = run(small_model, *steps, context=200)
    assert resumed.lines[1]["reused"] == 99
    assert resumed.state(-1, 1) == expected.state(-1, 1)


@pytest.mark.sanitize
@pytest.mark.parametrize("cache_bytes", [1, 300_000])
def test_what_leaves_memory_comes_back_from_disk(run, stateful_model, cache_bytes):
    others = [read(text_of(random.Random(seed), 30)) for seed in range(2, 20)]
    expected = run(stateful_model, *TURN, NEXT, archive=None, cache_bytes=cache_bytes)
    found = run(stateful_model, *TURN, read(OTHER), *others, NEXT, cache_bytes=cache_bytes)
    assert found.lines[-1]["reused"] == len(FIRST + REPLY)
    assert found.state(-1) == expected.state(-1)


def test_a_later_turn_writes_only_what_is_new(run, archive, small_model):
    run(small_model, *TURN, do("save"))
    before = {path.name: path.stat().st_ino for path in archive.rglob("*.state")}
    run(small_model, NEXT, do("save"), do("save"))
    after = {path.name: path.stat().st_ino for path in archive.rglob("*.state")}
    assert len(saved(archive)) == 1 and len(before) == len(after) == 3
    assert len(before.items() & after.items()) == 2
    assert run(small_model, NEXT).lines[0]["reused"] == len(NEXT["tokens"]) - 1


def test_only_its_owner_can_read_it(run, archive, small_model):
    run(small_model, *TURN, do("save"))
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [archive, *archive.rglob("*")]}
    assert modes == {0o700, 0o600}


def test_a_private_conversation_leaves_nothing(run, archive, stateful_model):
    """Not even in the rows of a ring that a shorter one has yet to overwrite."""
    contents = []
    for secret in (FIRST, OTHER):
        steps = [read(secret, private=True), do("save"), read([201, 202]), do("save")]
        run(stateful_model, *steps, cache_bytes=1)
        (only,) = saved(archive)
        contents.append(sorted(path.read_bytes()[:-8] for path in only.glob("*.state")))
        shutil.rmtree(archive)
    assert contents[0] == contents[1]


def test_the_least_recently_used_give_way(run, archive, small_model):
    rng = random.Random(2)
    texts = [text_of(rng, 600) for _ in range(4)]
    run(small_model, read(texts[0]), do("save"))
    budget = bytes_in(archive) * 7 // 2
    for steps in ([read(texts[1]), do("save")], [read(texts[2]), do("save")], [read(texts[0])]):
        run(small_model, *steps, archive_bytes=budget)
    run(small_model, read(texts[3]), do("save"), archive_bytes=budget)
    assert bytes_in(archive) <= budget
    assert [run(small_model, read(text)).lines[0]["reused"] for text in texts] == [599, 0, 599, 599]

    kept = saved(archive)
    refused = run(small_model, read(text_of(rng, 2000)), do("save"), archive_bytes=budget // 2)
    assert "2,000 tokens is not saved" in refused.warnings[0] and saved(archive) == kept


def flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


DAMAGE = {
    "flipped": flip_a_bit,
    "cut": lambda path: os.truncate(path, path.stat().st_size - 1),
    "emptied": lambda path: os.truncate(path, 0),
    "gone": lambda path: path.unlink(),
}


@pytest.mark.sanitize
def test_damage_to_any_file_is_passed_over(run, archive, tmp_path, stateful_model):
    turn, following = [read(FIRST[:530]), decode({0: 5})], read([*FIRST[:530], 5, *MORE])
    options = {"no_rounding": True, "cache_bytes": 1}  # so any prefix gives the same bits
    expected = run(stateful_model, following, archive=None, **options)
    run(stateful_model, *turn, do("save"), **options)
    sound = shutil.copytree(archive, tmp_path / "sound")
    files = sorted(sound.glob("*/*"))
    for file, damage in [*zip(files, cycle(DAMAGE)), *((files[-1], damage) for damage in DAMAGE)]:
        DAMAGE[damage](archive / file.relative_to(sound))
        resumed = run(stateful_model, following, **options)
        assert resumed.state(0) == expected.state(0) and resumed.lines[0]["reused"] < 531
        (warning,) = resumed.warnings
        assert file.parent.name in warning and "damaged" in warning and not saved(archive)
        shutil.copytree(sound, archive, dirs_exist_ok=True)


def test_parts_cannot_change_places(run, archive, small_model):
    run(small_model, *TURN, do("save"))
    *_, first, second = sorted(archive.rglob("*.state"), key=lambda path: path.stat().st_size)
    contents = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(contents)
    resumed = run(small_model, NEXT)
    assert resumed.lines[0]["reused"] == 0 and "checksum" in resumed.warnings[0]


@pytest.mark.parametrize(
    ("at", "change", "reason"),
    [(0, b"GGUF", "not of ds4-pager's format"), (12, struct.pack("<I", 2), "of version 2")],
)
def test_a_foreign_file_is_left_alone(run, archive, small_model, at, change, reason):
    run(small_model, *TURN, do("save"))
    with (saved(archive)[0] / "manifest").open("r+b") as manifest:
        manifest.seek(at)
        manifest.write(change)
    (archive / "notes.txt").write_text("mine")
    resumed = run(small_model, NEXT)
    assert resumed.lines[0]["reused"] == 0 and reason in resumed.warnings[0]
    assert len(saved(archive)) == 1 and (archive / "notes.txt").exists()


def test_the_manifest_is_as_the_manual_says(run, archive, small_model):
    run(small_model, *TURN, do("save"))
    contents = (saved(archive)[0] / "manifest").read_bytes()
    magic, version, _, length, settled, pages, snapshots = struct.unpack_from("<12sIQ4I", contents)
    assert (magic, version, length, settled, pages, snapshots) == (
        b"ds4-pager cv",
        1,
        1103,
        1099,
        3,
        0,
    )
    parts = list(struct.iter_unpack("<QII", contents[40:88]))
    assert [part[1:] for part in parts] == [(512, 0), (1024, 0), (1103, 0)]
    assert {f"{part[0]:016x}.state" for part in parts} == {p.name for p in archive.rglob("*.state")}
    assert list(struct.unpack(f"<{length}i", contents[88:-8])) == FIRST + REPLY


@pytest.mark.parametrize("change", ["weights", "arithmetic"])
def test_stale_state_is_computed_again(run, tmp_path, change):
    model = write_small_model(tmp_path / "model.gguf")
    run(model, *TURN, do("save"))
    if change == "weights":
        times = model.stat()
        model.write_bytes(write_small_model(tmp_path / "other.gguf", seed=1).read_bytes())
        os.utime(model, ns=(times.st_atime_ns, times.st_mtime_ns))
    options = {"no_rounding": change == "arithmetic"}
    resumed = run(model, NEXT, **options)
    assert resumed.lines[0]["reused"] == 0 and "made with other weights" in resumed.warnings[0]
    assert resumed.state(0) == run(model, NEXT, archive=None, **options).state(0)
