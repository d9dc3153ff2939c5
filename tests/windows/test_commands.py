"""The other commands, and text on its way in and out."""

import json
import os
import pty
import re
import signal
import termios
from contextlib import contextmanager
from subprocess import DEVNULL, PIPE

import pytest
from support.processes import ENDLESS, only_error, read_until, started, started_run
from support.program import HANG_SECONDS, ROOT
from support.serving import wait_for
from support.talking_models import GREETING, write_qwen3
from wine import windows_path

TEXT = "Hello wörld 😀 <b> END!"
CHINESE = '天空为什么是 "蓝色" 的？😀'
FORMAT = ("--chat-template", "qwen3")  # or it warns that it has guessed
PAGED = ("-t", 1, "--vram-slots", 8, "--ram-slots", 8)
TIERS = ("vram_hits", "ram_hits", "disk_reads")


@pytest.fixture
def talker(windows):
    return write_qwen3(windows.folder / "说话.gguf", GREETING)


def raw(program, *arguments, given=b""):
    """Its stdout and stderr as bytes, which no newline translation can mend."""
    with started(program, *arguments, stdin=PIPE) as process:
        out, err = process.communicate(given, HANG_SECONDS)
    assert process.returncode == 0, err
    return out, err


def test_every_command_has_the_help_that_it_has_on_linux(windows, program):
    commands = [path.stem for path in (ROOT / "tools/commands").glob("*.c")]
    for arguments in [["--help"], *([command, "--help"] for command in commands)]:
        assert raw(windows, *arguments) == raw(program, *arguments)


def test_a_reply_is_utf8_without_carriage_returns(windows, talker):
    out, err = raw(windows, "run", "-m", talker, "--device", "cpu", *FORMAT, "-p", CHINESE)
    assert out == f"{TEXT}\n".encode()
    assert b"tokens/s" in err and b"\r" not in err and b"warning" not in err


def test_chinese_arrives_whole_from_argv_stdin_and_files(windows, talker):
    def tokens(*options, given=b""):
        out, _ = raw(windows, "tokenize", "-m", talker, *options, given=given)
        return bytes(map(int, out.split())).decode()

    assert tokens("-p", CHINESE) == CHINESE
    # In text mode, Ctrl-Z would end the input.
    assert tokens("-f", "-", given=f"{CHINESE}\x1a!".encode()) == f"{CHINESE}\x1a!"
    for encoding in ("utf-8", "utf-16-le", "utf-32-be"):
        (windows.folder / "问题.txt").write_text(f"\ufeff{CHINESE}\r\n", encoding)
        assert tokens("-f", windows.folder / "问题.txt") == f"{CHINESE}\n"


def test_a_missing_file_is_named(windows):
    path = windows.folder / "没有.gguf"
    assert windows_path(path) in only_error(windows.run(path, "-p", "hi", status=1))


def test_an_output_never_overwrites_the_model_under_another_spelling(windows, talker):
    alias = windows_path(talker).upper().replace("\\", "/")
    done = windows.run(talker, "-p", "hi", "--logits-out", alias, status=2)
    assert "would overwrite" in only_error(done)


def test_a_chat_is_resumed_after_a_restart(windows, talker):
    def chat(script, *options):
        arguments = ("chat", "-m", talker, "--device", "cpu", *options)
        out, err = raw(windows, *arguments, given=script.encode())
        assert out == f"{TEXT}\n".encode() * script.count("\n")
        return re.findall(r"\[(\d+) tokens? read .*?, (\d+) reused", err.decode())

    unbroken = chat(f"{CHINESE}\nHe\nHo\n", "--no-history")
    assert chat(f"{CHINESE}\r\nHe\r\n") == unbroken[:2]
    assert chat("Ho\n", "--resume") == unbroken[2:] and int(unbroken[2][1]) > 0


@contextmanager
def on_console(windows, *arguments, **streams):
    """Wine makes a console of the terminal, and redraws on it what the program writes."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (50, 200))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal) | streams
    with started(windows, *arguments, "--device", "cpu", *FORMAT, **streams) as process:
        os.close(terminal)
        yield screen
        read_until(screen)
        assert process.wait(HANG_SECONDS) == 0
    os.close(screen)


def type_keys(screen, keys):
    wait_for(lambda: not termios.tcgetattr(screen)[3] & termios.ICANON)  # Wine reads keys
    os.write(screen, keys.encode())


@pytest.mark.parametrize("goodbye", ["/quit\r", "\4"], ids=["/quit", "Ctrl-D"])
def test_chat_on_a_console_takes_chinese(windows, talker, goodbye):
    with on_console(windows, "chat", "-m", talker) as screen:
        read_until(screen, b"quits.")
        type_keys(screen, "你好\r")
        shown = read_until(screen, b"reused").decode()
        tokens = len("_user\n你好_\n_assistant\n".encode())
        assert "örld" in shown and re.search(rf"\[{tokens}\b", shown)
        type_keys(screen, goodbye)


def test_so_does_chat_whose_output_goes_to_a_file(windows, talker, tmp_path):
    with (
        (tmp_path / "log").open("w") as log,
        on_console(windows, "chat", "-m", talker, stdout=log) as screen,
    ):
        type_keys(screen, "你好\r")
        tokens = len("_user\n你好_\n_assistant\n".encode())
        assert re.search(rf"\[{tokens}\b", read_until(screen, b"reused").decode())
        type_keys(screen, "/quit\r")


def test_state_goes_under_the_users_profile_by_default(windows, wine, talker):
    for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME", "DS4P_LIVE_DIR"):
        del windows.environment[name]
    assert "warning" not in windows.run(talker, *FORMAT, "-p", "hi").stderr
    assert json.loads(windows("stats", "--json").stdout)["decode"]["tokens"] == len(GREETING)
    assert list(wine.prefix.glob("drive_c/users/*/**/ds4-pager/*.json"))


def test_stats_attaches_to_a_live_run_that_ctrl_c_then_stops(windows, small_model):
    def report_past(tokens):
        assert process.poll() is None
        with started(windows, "stats", "--json") as reader:
            report = json.loads(reader.stdout.read() or "{}")
        return report.get("decode", {}).get("tokens", 0) > tokens and report

    with started_run(windows, small_model, *ENDLESS, *PAGED, stdout=DEVNULL) as process:
        first = wait_for(lambda: report_past(0))
        later = wait_for(lambda: report_past(first["decode"]["tokens"]))
        pid = later["live"]["pid"]
        assert later["live"]["running"]
        assert later["decode"]["uses"] == sum(later["decode"][tier] for tier in TIERS)
        assert re.search(rf"Process +{pid} \(ds4-pager", windows("stats", pid).stdout)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=HANG_SECONDS)
        assert process.returncode == 130
    last = json.loads(windows("stats", "--json").stdout)
    assert last["run"]["stop"] == "interrupted" and "live" not in last
    assert last["decode"]["tokens"] >= later["decode"]["tokens"]


def test_a_closed_pipe_ends_the_run_quietly(windows, small_model):
    with started_run(windows, small_model, *ENDLESS, "-t", 1) as process:
        assert process.stdout.read(1)
        process.stdout.close()
        assert b"ds4-pager: " not in process.stderr.read()
        assert process.wait(HANG_SECONDS) == 0
    assert json.loads(windows("stats", "--json").stdout)["run"]["stop"] == "closed"


def test_plan_is_linuxs_for_the_same_budgets(windows, program, small_model):
    options = ("-m", small_model, "--device", "cpu", "--vram", "6M", "--ram", "2M", "-c", 256)
    ours, linux = (json.loads(p("plan", *options, "--json").stdout) for p in (windows, program))
    assert ours["plan"] == linux["plan"]
    assert ours["ceiling_sources"]["ram_bytes_per_s"] == "measured"


def test_simulate_replays_a_runs_own_trace(windows, small_model):
    trace, exact = windows.folder / "路线.trace", ("--prefetch", "off", "--hot-list", "off")
    slots = ("--policy", "lru", "--vram-slots", 12, "--ram-slots", 6)
    ran = windows.evaluate(small_model, range(9), *exact, *slots, "--trace-out", trace, generate=25)
    replay = json.loads(windows("simulate", trace, *slots, "--json").stdout)
    assert [replay["decode"][t] for t in TIERS] == [ran.stats["decode"][t] for t in TIERS]
    assert b"\r" not in trace.read_bytes()


def test_bench_runs_each_test(windows, small_model):
    options = ("--device", "cpu", *PAGED, "-p", 9, "-n", 3, "-r", 1, "--json")
    lines = windows("bench", "-m", small_model, *options).stdout.splitlines()
    results = [json.loads(line)["bench"] for line in lines]
    assert [result["test"] for result in results] == ["pp9", "tg3"]
    assert min(result["tokens_per_s"] for result in results) > 0


def test_perplexity_is_linuxs(windows, program, small_model):
    text = windows.folder / "文本.txt"
    text.write_text(CHINESE * 3)
    options = ("-m", small_model, "-f", text, "--device", "cpu", "-c", 32, "--no-rounding")
    ours, linux = (
        float(re.search(r"PPL = (\S+)", each("perplexity", *options).stdout)[1])
        for each in (windows, program)
    )
    assert ours == pytest.approx(linux, rel=1e-5)


def test_doctor_checks_the_cpu_and_the_models_disk(windows, small_model):
    page = windows("doctor", "--device", "cpu", "-m", small_model).stdout
    assert "Windows" in page and re.search(r"Kernels .*: (\d+) of \1 cases match", page)
