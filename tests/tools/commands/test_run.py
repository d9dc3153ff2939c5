"""`run` and `tokenize`, from the prompt to the files that they leave."""

import json
import os
import shutil

import pytest
from reciting_model import write_model
from support.gguf_files import write_gguf
from support.processes import only_error, started_run
from support.small_model import Shape, small_metadata, small_tensors, write_small_model
from support.vocabulary import IM_END, IM_START

pytestmark = pytest.mark.sanitize


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("reciter") / "m.gguf", [b"One", b" two", b" three"])


def last_run(program):
    report = json.loads(program("stats", "--json").stdout)
    report.pop("verdict", None)  # `stats` adds it
    return report


def test_the_reply_alone_is_on_stdout_and_the_plan_on_stderr(program, reciter):
    done = program.run(reciter, "-p", "Count.", "--vram-slots", 6, "--ram-slots", 12)
    assert done.stdout == "One two three\n"
    assert "6 of 48 experts" in done.stderr
    assert "12 of 48 experts" in done.stderr
    assert done.stderr.index("Device") < done.stderr.index("tokens/s")


@pytest.mark.parametrize(
    ("options", "text", "stop", "evaluated"),
    [
        ((), "One two three\n", "end", 3),
        (("-n", -1), "One two three\n", "end", 3),
        (("-n", 0), "", "limit", 0),
        (("-n", 2), "One two\n", "limit", 1),
        (("-n", 6, "--ignore-eos"), "One two threeOne two\n", "limit", 5),
        (("-c", 3), "One two\n", "context", 1),
    ],
)
def test_a_reply_stops_for_the_reason_that_it_gives(
    program, reciter, tmp_path, options, text, stop, evaluated
):
    done = program.run(reciter, "--tokens", "1,2", "--logits-out", tmp_path / "logits", *options)
    report = last_run(program)
    assert (done.stdout, report["run"]["stop"]) == (text, stop)
    assert ("context of 3 tokens is full" in done.stderr) == (stop == "context")
    assert report["decode"]["tokens"] == evaluated
    assert (tmp_path / "logits").stat().st_size == (2 + evaluated) * 262 * 4


def test_text_is_whole_characters_as_python_decodes_it(program, tmp_path):
    pieces = [
        b"a\xf0\x9f",
        b"\x98\x80\xc3",
        b"\xa9\xff",
        b"\xed\xa0\x80",
        b"\xe2\x82z",
        b"\x1b\xe2",
    ]
    done = program.run(write_model(tmp_path / "m.gguf", pieces), "-p", "hi")
    assert done.stdout == b"".join(pieces).decode(errors="replace") + "\n"


def test_a_seed_repeats_a_reply_and_a_fresh_one_is_shown(program, small_model):
    def reply(*options):
        return program.run(
            small_model, "-p", "hi", "-n", 24, "--ignore-eos", "--temp", 1.5, *options
        )

    first = reply()
    seed = last_run(program)["run"]["sampling"]["seed"]
    assert f"--seed {seed}" in first.stderr
    assert reply("--seed", seed).stdout == first.stdout
    assert reply("--seed", seed + 1).stdout != first.stdout
    assert reply().stdout != first.stdout
    assert reply("--top-k", 1).stdout == reply("--temp", 0).stdout


def test_every_way_to_give_a_prompt_gives_the_same_logits(program, small_model, tmp_path):
    text, logits = "héllo\n", tmp_path / "les logits"
    folder = tmp_path / "modèles d'été"
    folder.mkdir()
    model = shutil.copy(small_model, folder / "a b.gguf")
    (folder / "é.txt").write_text(text)
    ids = program("tokenize", "-m", model, "-p", text, "--chat", "--system", "s").stdout
    rendered = program("tokenize", "-m", model, "-p", text, "--render", "--system", "s").stdout

    def evaluate(*options):
        with (
            (folder / "é.txt").open() as stdin,
            started_run(
                program, model, "-n", 0, "--logits-out", logits, *options, stdin=stdin
            ) as p,
        ):
            assert p.wait() == 0
        return logits.read_bytes()

    expected = evaluate("--tokens", ids)
    assert len(expected) == len(ids.split()) * Shape().vocabulary * 4
    (folder / "ids").write_text(ids)
    assert evaluate("--tokens", f"@{folder}/ids") == expected
    assert evaluate("-p", text, "--system", "s") == expected
    assert evaluate("-f", folder / "é.txt", "--system", "s") == expected
    assert evaluate("-f", "-", "--system", "s") == expected
    assert evaluate("-p", rendered, "--raw") == expected


def test_tokenize_prints_ids_plainly_or_as_json(program, small_model):
    def ids(text, *options):
        return program("tokenize", "-m", small_model, "-p", text, *options).stdout

    assert ids("<|im_start|>a<|im_end|>") == f"{IM_START} 97 {IM_END}\n"
    assert json.loads(ids("<|im_end|>", "--no-parse-special", "--json")) == list(b"<|im_end|>")
    assert json.loads(ids("", "--json")) == []


def test_the_default_context_grows_to_fit_but_a_given_one_does_not(program, tmp_path):
    model = write_small_model(tmp_path / "m.gguf", Shape(layers=1, context=16))
    prompt = ("-p", "x" * 20, "--raw", "-n", 4, "--ignore-eos")
    assert "trained on 16" in program.run(model, *prompt).stderr
    report = last_run(program)
    assert (report["plan"]["context"], report["run"]["stop"]) == (24, "limit")
    assert "20 tokens and -c is 19" in only_error(program.run(model, *prompt, "-c", 19, status=1))


def test_a_model_without_a_chat_format_points_to_raw(program, tmp_path):
    metadata = small_metadata() | {"tokenizer.chat_template": "{{ messages[0].content }}"}
    model = write_gguf(tmp_path / "base.gguf", metadata, small_tensors())
    assert "--raw" in only_error(program.run(model, "-p", "hi", status=1))
    program.run(model, "-p", "hi", "--raw", "-n", 1)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (("--tokens", "1,288"), 2, "0 to 287"),
        (("--tokens", "1,-2"), 2, "'-2'"),
        (("--tokens", ","), 2, "the prompt is empty"),
        (("-p", "", "--raw"), 2, "the prompt is empty"),
        (("-f", "/"), 1, "Is a directory"),
        (("-p", "hi", "--vram", "100K"), 1, "100 KiB"),
        (("-p", "hi", "--vram-slots", 1), 1, "slots"),
    ],
)
def test_a_bad_prompt_or_budget_fails_before_loading(
    program, small_model, options, status, message
):
    assert message in only_error(program.run(small_model, *options, status=status))
    assert "no run has been saved" in only_error(program("stats", status=1))


def test_a_bad_model_file_gets_one_message(program, small_model, tmp_path):
    def error(path):
        return only_error(program.run(path, "-p", "hi", status=1))

    assert "absent.gguf" in error(tmp_path / "absent.gguf")
    (tmp_path / "cut.gguf").write_bytes(small_model.read_bytes()[:-5000])
    assert "truncated" in error(tmp_path / "cut.gguf")
    metadata = small_metadata() | {"general.architecture": "mamba"}
    unsupported = error(write_gguf(tmp_path / "other.gguf", metadata, small_tensors()))
    assert "mamba" in unsupported
    assert "qwen3moe" in unsupported


@pytest.mark.parametrize("option", ["--stats-json", "--logits-out"])
def test_an_output_never_overwrites_an_input(program, tmp_path, option):
    folder = tmp_path / "inputs"
    folder.mkdir()
    write_gguf(folder / "m.gguf", small_metadata(), small_tensors(), tensors_per_shard=30)
    first, second = sorted(folder.iterdir())
    (folder / "prompt").write_text("hi")
    (folder / "link").symlink_to("prompt")
    os.link(first, folder / "alias")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for path in before:
        done = program.run(first, "-f", folder / "prompt", option, path, status=2)
        assert "would overwrite" in only_error(done)
    assert second in before
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_outputs_are_checked_before_the_model_is_touched(program, tmp_path):
    def error(*options, status):
        return only_error(program.run(tmp_path / "absent", "-p", "hi", *options, status=status))

    assert "cannot write" in error("--stats-json", tmp_path / "no/such.json", status=1)
    assert "Is a directory" in error("--logits-out", tmp_path, status=1)
    same = ("--logits-out", tmp_path / "out", "--stats-json", f"{tmp_path}/./out")
    assert "both name" in error(*same, status=2)
    assert list(tmp_path.iterdir()) == []


def test_stats_replace_the_file_behind_a_link_whole(program, reciter, tmp_path):
    target, link = tmp_path / "stats.json", tmp_path / "link.json"
    target.write_text("old")
    link.symlink_to(target)
    with target.open() as reader:
        program.run(reciter, "-p", "hi", "--stats-json", link)
        assert reader.read() == "old"
    assert link.is_symlink()
    assert json.loads(target.read_text()) == last_run(program)


def test_stats_can_follow_the_reply_on_stdout(program, reciter):
    text, report = program.run(
        reciter, "-p", "hi", "--stats-json", "/dev/stdout"
    ).stdout.splitlines()
    assert (text, json.loads(report)) == ("One two three", last_run(program))


def test_a_full_disk_is_a_failure(program, reciter):
    done = program.run(reciter, "-p", "hi", "--logits-out", "/dev/full", status=1)
    assert "No space left" in done.stderr
    assert last_run(program)["run"]["stop"] == "error"
    with (
        open("/dev/full", "w") as full,
        started_run(program, reciter, "-p", "hi", stdout=full) as p,
    ):
        assert p.stderr.read().count(b"No space left") == 1
        assert p.wait() == 1


def test_an_unwritable_state_folder_is_only_a_warning(program, reciter):
    done = program.run(reciter, "-p", "hi", env={"XDG_STATE_HOME": str(reciter)})
    assert "cannot keep this run" in done.stderr


def test_wait_fill_starts_with_every_expert_in_place(program, reciter):
    program.run(reciter, "-p", "hi", "--wait-fill")
    report = last_run(program)
    assert report["prefill"]["vram_hits"] == report["prefill"]["uses"] > 0
    assert report["tiers"]["vram"]["used_slots"] == 48
