"""What people read, from every command at once."""

import re
from subprocess import PIPE

import pytest
from support.bare_checkpoint import write_bare_checkpoint
from support.gguf_files import write_gguf
from support.processes import on_terminal, only_error, read_until, started
from support.program import HANG_SECONDS, ROOT, Program
from support.serving import serving, wait_for
from support.small_model import Shape, small_metadata, small_tensors, write_small_model


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    """By command line. The device is the CPU, and all that can be 1 is."""
    folder = tmp_path_factory.mktemp("wording")
    program, said = Program(folder), {}
    model = write_small_model(folder / "one.gguf", Shape(layers=1, top_k=1))
    on_cpu = ("-m", model, "--device", "cpu", "-t", 1)
    tight = ("--vram-slots", 2, "--ram-slots", 2)

    def hear(*arguments, status=0):
        done = program(*arguments, status=status)
        said[arguments] = done.stdout + done.stderr

    for reply in (2, 30):
        trace = folder / "trace"
        hear(
            "run", *on_cpu, *tight, "--tokens", 1, "-n", reply, "--ignore-eos", "--trace-out", trace
        )
        hear("simulate", trace)
        hear("stats")
    for view in (["--prometheus"], ["--svg", "-"], ["--color", "on"]):
        hear("stats", *view)
    hear("run", *on_cpu, "--tokens", 1, "-c", 1, "--ignore-eos")
    for command in ("run", "plan"):
        for budget in (("--vram", "1K"), ("--ram", 1)):
            prompt = ("-p", "a") if command == "run" else ()
            hear(command, *on_cpu, *prompt, *budget, status=1)
    hear("plan", *on_cpu, *tight, "-c", 1)
    hear("plan", *on_cpu)
    hear("bench", *on_cpu, *tight, "-p", 1, "-n", 1, "-r", 1)
    hear("stats")
    hear("doctor", "--device", "cpu")
    (folder / "text").write_text("a")
    hear("perplexity", *on_cpu, "-f", folder / "text", status=1)
    with started(program, "chat", *on_cpu, "-n", 2, stdin=PIPE) as chat:
        said["chat"] = b"".join(chat.communicate(b"a\n/stats\n", HANG_SECONDS)).decode()
    with serving(folder, model, "--device", "cpu") as server:
        server.ask("/v1/completions", {"prompt": "a", "max_tokens": 2, "ignore_eos": True})
        wait_for(lambda: re.match(r"Process .*Verdict", program("stats").stdout, re.DOTALL))
        with on_terminal(program, "stats", "--watch", columns=160) as (_, screen):
            said["watch"] = read_until(screen, b"unused").decode(errors="replace")
    said["serve"] = server.log.read_text()
    return said


@pytest.mark.parametrize(
    "wrong",
    [
        "VRAM",
        r"\b[Ff]loor\b",
        r"(?<![\d.,-])\b1 (layer|expert|token|slot|byte|thread|core|chunk|card|misse)s\b(?!/)",
    ],
)
def test_no_command_on_the_cpu_says(said, wrong):
    assert not {command: text for command, text in said.items() if re.search(wrong, text)}


def test_they_say_these_instead(said):
    everything = " ".join(" ".join(said.values()).split())
    for words in ("from working memory", "more working memory", "the limit is", "1 layer of 8"):
        assert words in everything


def test_too_few_slots_are_refused_without_naming_vram(program, small_model):
    options = ("--device", "cpu", "--vram-slots", 1)
    message = only_error(program("plan", "-m", small_model, *options, status=1))
    assert "--vram-slots 1 is too few" in message and "VRAM" not in message


def test_a_described_card_has_vram(program, small_model):
    page = program(
        "plan", "-m", small_model, "--gpu-memory", "24G", "--system-memory", "64G"
    ).stdout
    assert "\nVRAM " in page and "working memory" not in page


def test_a_refusal_lists_the_models_as_the_manual_does(program, tmp_path):
    def listed(model):
        message = only_error(program.run(model, "-p", "a", status=1))
        return re.search(r"one of: (.*?)\.", message)[1].split(", ")

    manual = (ROOT / "docs/models.md").read_text()
    checkpoint = write_bare_checkpoint(tmp_path / "checkpoint", "{}")
    (checkpoint / "config.json").write_text('{"model_type": "other"}')
    types = re.search(r"`model_type` may be (.*?)\.", manual, re.DOTALL)[1]
    assert listed(checkpoint) == re.findall(r"`(\w+)`", types)
    metadata = small_metadata() | {"general.architecture": "other"}
    other = write_gguf(tmp_path / "other.gguf", metadata, small_tensors())
    table = manual.partition("## Architectures")[2].partition("###")[0]
    assert set(listed(other)) == set(re.findall(r"^\| `([\w-]+)`", table, re.MULTILINE))
