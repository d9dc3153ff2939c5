"""Prompts and models as users really save, name and replace them."""

import os
import re
import shutil
import struct
import subprocess

import gguf
import pytest
from support.gguf_files import write_gguf
from support.measure import assert_same_bits
from support.program import DEVICE, EXECUTABLE, HANG_SECONDS
from support.small_model import small_metadata, small_tensors, write_small_model

TEXT = "Où est\n\n  日本語 🙂?\n" * 300


@pytest.fixture
def read(program, small_model, tmp_path):
    """The bytes that the tokenizer is given, or the message of a refusal."""

    def read(content, *options, status=0):
        (tmp_path / "prompt").write_bytes(content)
        arguments = ("tokenize", "-m", small_model, "-f", tmp_path / "prompt", *options)
        done = program(*arguments, status=status)
        ids = map(int, done.stdout.split())
        return done.stderr if status else b"".join(b"  " if i == 256 else bytes([i]) for i in ids)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.sanitize
def test_a_prompt_reads_the_same_in_any_marked_encoding(read, encoding):
    for line_end in ["\n", "\r\n", "\r", "\r\r\n"]:
        assert read(("\ufeff" + TEXT.replace("\n", line_end)).encode(encoding)) == TEXT.encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a\nb\ncafé noir".encode("cp1252"), "not valid UTF-8: line 3 has the byte 0xE9"),
        ("a\n🙂".encode()[:-1], "not valid UTF-8: line 2 has the byte 0xF0"),
        (b"\xf4\x90\x80\x80", "not valid UTF-8: line 1"),
        ("🙂".encode("utf-16")[:-2], "not valid UTF-16LE"),
        ("hello".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
    ],
)
@pytest.mark.sanitize
def test_an_ambiguous_prompt_is_refused_by_line(read, content, cause):
    message = read(content, status=1)
    assert cause in message
    assert "--binary" in message


def test_binary_takes_any_bytes(read):
    assert read(b"\xff\xfea\r\n\0", "--binary") == b"\xff\xfea\r\n\0"


def test_shards_are_found_through_links(program, small_model, tmp_path):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    first = write_gguf(folder / "é b.gguf", small_metadata(), small_tensors(), 20, True)
    (tmp_path / "current.gguf").symlink_to(first)
    (tmp_path / "linked folder").symlink_to(folder)
    expected = program.evaluate(small_model, [1, 2]).logits
    for path in [tmp_path / "current.gguf", tmp_path / "linked folder" / first.name]:
        assert_same_bits(program.evaluate(path, [1, 2]).logits, expected)


def test_a_model_replaced_after_its_header_was_read_is_refused(program, small_model, tmp_path):
    """The program waits at the plan until its full stderr is read."""
    model = shutil.copy(small_model, tmp_path / "model.gguf")
    other = write_small_model(tmp_path / "other.gguf", seed=1)
    reader, writer = os.pipe2(os.O_NONBLOCK)
    os.write(writer, bytes(1 << 20))
    os.set_blocking(reader, True)
    os.set_blocking(writer, True)
    command = [EXECUTABLE, "run", "-m", model, "--device", DEVICE, "--tokens", "1", "-n", "1"]
    with subprocess.Popen(command, stderr=writer, env=program.environment) as process:
        os.close(writer)
        while process.poll() is None and not holds_open(process.pid, model):
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.01)
        other.rename(model)
        with open(reader, "rb") as stderr:
            assert b"has been replaced since it was opened" in stderr.read()
        assert process.wait(HANG_SECONDS) == 1


def holds_open(pid, path):
    folder = f"/proc/{pid}/fd"
    return any(os.path.realpath(f"{folder}/{fd}") == str(path) for fd in os.listdir(folder))


def test_a_model_overwritten_in_use_stops_the_reply(program, small_model, tmp_path):
    model = shutil.copy2(small_model, tmp_path / "model.gguf")
    endless = ["--tokens", "1", "--ignore-eos", "-c", "100000"]
    command = [EXECUTABLE, "run", "-m", model, "--device", DEVICE, *endless]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=program.environment, **pipes) as process:
        assert process.stdout.read(1)
        with open(model, "r+b") as file:
            file.write(b"GGUF")
        assert b"has been written to" in process.communicate(timeout=HANG_SECONDS)[1]
        assert process.returncode == 1


def test_an_expert_at_an_odd_offset_is_refused(program, small_model, tmp_path):
    tensors = gguf.GGUFReader(shutil.copy(small_model, tmp_path / "odd.gguf"), "r+").tensors
    next(t for t in tensors if t.name == "blk.0.ffn_up_exps.weight").field.parts[-1][0] += 1
    done = program.run(tmp_path / "odd.gguf", "-p", "hi", status=1)
    assert "ffn_up_exps.weight does not start at a multiple of 4" in done.stderr


def key(name, kind):
    return struct.pack("<Q", len(name)) + name + struct.pack("<I", kind)


@pytest.mark.parametrize(
    "header",
    [
        struct.pack("<QQ", 1 << 31, 0),
        struct.pack("<QQ", 0, 1 << 31),
        struct.pack("<QQQ", 0, 1, 1 << 35),
        struct.pack("<QQ", 0, 1) + key(b"text", 8) + struct.pack("<Q", 1 << 35),
        struct.pack("<QQ", 0, 1) + key(b"list", 9) + struct.pack("<IQ", 8, 1 << 32),
    ],
    ids=["tensors", "keys", "key", "string", "array"],
)
def test_an_absurd_count_in_a_large_file_is_refused_in_little_memory(tmp_path, header):
    with (tmp_path / "large.gguf").open("wb") as file:
        file.write(b"GGUF\3\0\0\0" + header)
        file.truncate(1 << 36)
    command = ["prlimit", f"--data={64 << 20}", EXECUTABLE, "run", "-m", file.name, "-p", "hi"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search("may take (256 MiB|65535)", done.stderr)
