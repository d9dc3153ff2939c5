"""Command lines that were written for llama-server and llama-cli."""

import json
import re
import shlex
import subprocess

import pytest
from support.llama_cpp import llama
from support.processes import only_error
from support.program import DEVICE, EXECUTABLE, HANG_SECONDS
from support.serving import serving
from support.talking_models import GREETING, THOUGHT, write_qwen3

HELLO = {"messages": [{"role": "user", "content": "Hello?"}]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_qwen3(tmp_path_factory.mktemp("model") / "m.gguf", THOUGHT + GREETING)


def complaints(text):
    return [line for line in text.splitlines() if line.startswith("ds4-pager: ")]


def listed_options(tool):
    """Each name in llama-TOOL's help, with a value for each that it takes."""
    heading = re.compile(r"^((?:--?[a-zA-Z][\w.-]*(?:, +)?)+)(?: ((?:\S+ ?)*))?", re.MULTILINE)
    for names, hint in heading.findall(llama(tool, "--help")):
        count = 2 if hint.startswith("START END") else int(bool(hint))
        value = "on" if hint.startswith("[on") else "1"
        yield from ([name, *[value] * count] for name in re.split(", +", names))


@pytest.mark.parametrize(
    ("tool", "command"), [("server", "serve"), ("cli", "run"), ("cli", "chat")]
)
def test_every_option_of_llama_cpp_is_known_with_its_values(program, tool, command):
    options = [words for words in listed_options(tool) if words[0] not in ("-h", "--help")]
    assert len(options) > 250
    # If we took a value too many or too few, a "1" would be left over.
    line = [word for words in options for word in (*words, "-t", "1")]
    assert "has no option --the-end." in only_error_of(
        program(command, *line, "--the-end", status=2)
    )


def only_error_of(done):
    (error,) = [line for line in complaints(done.stderr) if "warning: " not in line]
    return error


@pytest.mark.sanitize
def test_a_pasted_line_starts_with_one_line_about_what_is_ignored(tmp_path, model):
    line = shlex.split(
        "-ngl 99 --jinja -fa --n_cpu_moe 30 -ot exps=CPU -ot attn=CPU --flash-attn=on -ctk q8_0 "
        "-np 1 --no-mmap -ngld 99 --mirostat 0 --typical 1.00 --reasoning-format deepseek "
        "--metrics --timeout 600 -fit off -c 2k -b 2048 -ub 64 -t -1 --top_k -1 -n -2 -cram 8192"
    )
    with serving(tmp_path, model, *line) as server:
        plan = server.stats()["plan"]
        assert server.ask("/v1/chat/completions", HELLO)["choices"][0]["finish_reason"] == "stop"
        assert "ds4pager_server_healthy 1" in server.ask("/metrics")
    assert (plan["context"], plan["batch"]) == (2048, 64)
    log = server.log.read_text()
    assert [line for line in complaints(log) if "llama.cpp" in line or "bytes" in line] == [
        "ds4-pager: ignoring llama.cpp's -ngl, --jinja, -fa, --n-cpu-moe, -ot, --flash-attn, -ctk, "
        "--no-mmap, --mirostat, --typical, --reasoning-format, --metrics, --timeout, -fit, not "
        "needed here; and -ngld, not supported yet."
    ]
    assert "Cache    up to 8.00 GiB" in log


@pytest.mark.sanitize
def test_all_that_would_change_the_answer_is_refused_at_once(program):
    line = "--lora a -ngl 9 --mirostat 2 --control-vector-layer-range 1 2 --lora b --embeddings"
    done = program("serve", "-m", "x", *line.split(), status=2)
    assert "cannot do" in only_error(done)
    ways_out = dict(line.strip().split(": ") for line in done.stderr.splitlines()[1:])
    assert list(ways_out) == [
        "--lora",
        "--mirostat",
        "--control-vector-layer-range",
        "--embeddings",
    ]
    assert "merge" in ways_out["--lora"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("serve -ngl", "-ngl needs a value"),
        ("serve --jinja=1", "--jinja takes no value"),
        ("serve --reasoning maybe", "--reasoning takes one of auto|on|off"),
        ("serve -m x --chat-template-kwargs [1]", "takes a JSON object"),
        ("serve -m x --chat-template-kwargs {enable_thinking:false}", "in quotes for the shell"),
        ("serve -m x --reasoning-effort hard", "takes one of default|"),
        ("serve --cache-ram -2", "takes 0, -1 or a size"),
        ("serve -m x --hf-file y", "-hf REPO"),
        ("chat -no-cnv", "another command's --raw"),
        ("chat -p hi", "`ds4-pager run` answers a prompt"),
        ("run --reasoning-budget 0", "--think off"),
    ],
)
def test_a_misuse_says_what_to_write(program, line, message):
    done = program(*line.split(), status=2)
    assert only_error(done) and message in done.stderr


def test_help_and_completion_leave_them_out(program):
    for words in (["serve", "--help"], ["--manual"], ["--complete", "serve", "-"]):
        text = program(*words).stdout
        assert "thinking" in text and "mlock" not in text


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("-c 0 -t -1 -t 1", "-t 1"),
        ("-c 3K -ub 32 -b 16", "-c 3072 -b 16"),
        ("-ub 16 -b 32", "-b 16"),
        ("-ub 16", "-b 16"),
    ],
)
def test_their_values_give_the_same_plan(program, model, theirs, ours):
    def plan(line):
        program.run(model, "-p", "hi", "-n", 0, *line.split())
        plan = json.loads(program("stats", "--json").stdout)["plan"]
        return plan["context"], plan["batch"]

    assert plan(theirs) == plan(ours)


@pytest.mark.sanitize
def test_their_names_of_devices_are_ours(program, model):
    def said(*device, status):
        return program("run", "-m", model, "-p", "hi", "-n", 0, *device, status=status).stderr

    assert "Device   cpu" in said("-dev", "none", status=0)
    # No machine has so many cards, so the errors tell what was looked for.
    for theirs, ours in ("ROCm97", "hip:97"), ("CUDA98,ROCm99", "cuda:98,hip:99"):
        assert said("-dev", theirs, status=1) == said("--device", ours, status=1)


@pytest.mark.parametrize(
    ("option", "size", "meant"),
    [("--cache-ram", 8192, "8192M"), ("--vram", 22.5, "22.5G"), ("--ram", 512, "512G or 512M")],
)
def test_a_size_too_small_to_be_meant_gets_the_spelling_that_was(program, option, size, meant):
    assert f"Did you mean {option} {meant}?" in program("serve", option, size, status=2).stderr
    for size in ("8192B", "1K", 1 << 20):
        assert "warning" not in program("serve", option, size, status=2).stderr


def chat(program, model, typed, *options):
    command = [EXECUTABLE, "chat", "-m", model, "--device", DEVICE, "-t", 1, *options]
    return subprocess.run(
        list(map(str, command)),
        input=typed,
        env=program.environment,
        capture_output=True,
        encoding="utf-8",
        timeout=HANG_SECONDS,
        check=True,
    )


@pytest.mark.parametrize(
    ("options", "line"),
    [((), "up to 2.00 GiB"), (("--cache-ram", 0), "none"), (("-cram", -1), "RAM without limit")],
)
def test_the_plan_shows_the_cache(program, model, options, line):
    assert f"\nCache    {line}" in chat(program, model, "", *options).stderr


def test_penalties_count_the_prompt_within_their_window(program, small_model):
    def reply(prompt, *options):
        ids = ("--tokens", ",".join(map(str, prompt)), "-n", 1, "--temp", 0, "--ignore-eos")
        return program.run(small_model, *ids, *options)

    # A bonus this large makes the reply the one letter that is recent, or that came most often.
    prompt = [*b"aaab"]
    for window, letter in (1, "b"), (-1, "a"), (64, "a"):
        done = reply(prompt, "--frequency-penalty", -100, "--repeat-last-n", window)
        assert done.stdout == f"{letter}\n"
        assert f"--frequency-penalty -100 --repeat-last-n {window}\n" in done.stderr
    assert reply([*b"a" * 70, *b"b" * 40], "--frequency-penalty", -100).stdout == "b\n"
    assert reply([*b"bbbb"], "--presence-penalty", -100).stdout == "b\n"
    off = reply(prompt, "--frequency-penalty", -100, "--repeat-last-n", 0)
    assert off.stdout == reply(prompt).stdout != "a\n"


@pytest.mark.sanitize
def test_chats_penalties_count_the_prompt(program, model):
    options = ("--frequency-penalty", -100, "--temp", 0, "-n", 3, "--reasoning-budget", 0)
    assert chat(program, model, "z" * 50 + "\n", *options).stdout.strip() == "zzz"


@pytest.mark.sanitize
def test_a_file_holds_several_keys(program, tmp_path, model):
    keys = tmp_path / "keys"
    keys.write_bytes(b"\xef\xbb\xbfone\r\n# none\r\n\r\n  two \r\n")
    with serving(tmp_path, model, "--api-key-file", keys, "--api-key", "a,b") as server:
        for key in ("one", "two", "a,b"):
            server.ask("/stats", headers={"Authorization": f"Bearer {key}"})
        for key in ("", "a", "# none", "on", "onetwo"):
            server.ask("/stats", headers={"x-api-key": key}, status=401)
    keys.write_text("\n# none\n")
    assert "no key" in only_error(program("serve", "-m", model, "--api-key-file", keys, status=1))
