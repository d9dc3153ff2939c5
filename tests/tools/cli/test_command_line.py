"""Help, and the mistakes that people make when typing."""

import json
import re

import pytest
from support.processes import only_error
from support.program import ROOT

pytestmark = pytest.mark.sanitize


def commands(program):
    return re.findall(r"^  (\w+)  ", program("--help").stdout, re.MULTILINE)


def test_version_is_the_projects(program):
    header = (ROOT / "include/ds4pager/pager.h").read_text()
    major, minor, patch = re.findall(r"#define DS4P_VERSION_\w+ (\d+)", header)
    assert program("--version").stdout == f"ds4-pager {major}.{minor}.{patch}\n"


def test_no_command_is_a_misuse_that_lists_the_commands(program):
    assert program(status=2).stderr == program("--help").stdout
    assert {"run", "stats", "tokenize", "perplexity"} <= set(commands(program))


def test_help_fits_80_columns_and_the_manual_has_every_option(program):
    manual = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", (ROOT / "docs/usage.md").read_text()))
    for command in commands(program):
        text = program(command, "--help").stdout
        assert text == program("help", command).stdout
        assert max(map(len, text.splitlines())) <= 80
        options = re.findall(r"^  (-[a-z-]+)(?:, (-[a-z-]+))?", text, re.MULTILINE)
        assert options
        assert {name for names in options for name in names if name} <= manual


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu", "Did you mean run?"),
        ("tokenise", "Did you mean tokenize?"),
        ("frobnicate", "See `ds4-pager --help`"),
        ("-m x.gguf", "a command comes first"),
        ("run --varm 1G", "Did you mean --vram?"),
        ("run -vram 1G", "Did you mean --vram?"),
        ("run --topk=3", "Did you mean --top-k?"),
        ("run --zzz", "See `ds4-pager run --help`"),
        ("run -m x -p two words", "unexpected argument 'words'"),
        ("serve model.gguf", "Name a model with -m"),
        ("run -m", "-m needs a value"),
        ("run --raw=1", "--raw takes no value"),
        ("run -p hi", "name one model"),
        ("run -m x -hf a/b -p hi", "name one model"),
        ("run -m x", "give one prompt"),
        ("run -m x -p hi --tokens 1", "give one prompt"),
        ("run -m x -p hi --raw --system s", "which --raw skips"),
        ("run -n 1.5", "-n takes a whole number"),
        ("run -n 99999999999999999999", "-n takes a whole number"),
        ("run -t -2", "from 1 to 1024"),
        ("run --temp nan", "--temp takes a number"),
        ("run --top-p 1.1", "from 0 to 1"),
        ("run --io mmap", "auto|uring|threads"),
        ("run --think o", "auto|on|off"),
        ("tokenize -m x", "give one text"),
        ("tokenize -m x -p hi --system s", "Add --chat"),
        ("perplexity -m x", "-f FILE"),
        ("perplexity -m x -f y -c 2", "at least 4"),
        ("stats -ngl 99", "stats has no option -ngl"),
        ("run -c 1m", "-c takes a whole number"),
        ("run -c 2097152k", "-c takes a whole number"),
        ("stats a b", "unexpected argument 'b'"),
    ],
)
def test_a_misuse_gets_one_message_and_status_2(program, line, message):
    assert message in only_error(program(*line.split(), status=2))


@pytest.mark.parametrize("size", ["", "G", "0", "-1G", "1e3", "0x10", "inf", "1.2.3", "2Gi", "9X"])
def test_a_bad_size_is_refused(program, size):
    assert "such as 22G" in only_error(program("run", "--vram", size, status=2))


@pytest.mark.parametrize("size", ["0.5G", "0.5gb", "512M", "512MiB", "524288k", "536870912"])
def test_sizes_are_binary_however_spelled(program, small_model, size):
    program.run(small_model, "--tokens", 1, "-n", 0, f"--ram={size}")
    assert json.loads(program("stats", "--json").stdout)["plan"]["ram_budget"] == 512 << 20


@pytest.mark.parametrize("option", ["--device", "--policy"])
def test_a_name_that_the_library_refuses_is_a_misuse(program, small_model, option):
    assert "bogus" in only_error(program.run(small_model, "-p", "hi", option, "bogus", status=2))


def test_messages_never_pass_on_an_escape(program):
    assert "'\\x1b[2J'" in only_error(program("\x1b[2J", status=2))
