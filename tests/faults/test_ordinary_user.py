"""A user without privileges, in a sandbox that the kernel itself enforces."""

import ctypes
import errno
import json
import os
import platform
import resource
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.program import EXECUTABLE, HANG_SECONDS
from support.small_model import Shape, write_small_model

NOBODY = 65534
MEMLOCK = 8 << 20
# Classic BPF over struct seccomp_data, with the system call numbers of x86-64.
LOAD, IF_EQUAL, IF_SET, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, ERRNO = 0x7FFF0000, 0x50000
NUMBER, THIRD_ARGUMENT = (LOAD, 0, 0, 0), (LOAD, 0, 0, 32)
OPENAT, IO_URING_SETUP = 257, 425
NO_URING = [NUMBER, (IF_EQUAL, 0, 1, IO_URING_SETUP), (RETURN, 0, 0, ERRNO | errno.EPERM)]
NO_DIRECT = [NUMBER, (IF_EQUAL, 0, 3, OPENAT), THIRD_ARGUMENT, (IF_SET, 0, 1, os.O_DIRECT)]
NO_DIRECT += [(RETURN, 0, 0, ERRNO | errno.EINVAL)]

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the filters are x86-64's")


def confine(rules):
    memlock = min(MEMLOCK, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] % (1 << 63))
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (memlock, memlock))
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    rules = [*rules, (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(38, 1, 0, 0, 0) == 0  # PR_SET_NO_NEW_PRIVS
    assert prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0  # a filter


@pytest.fixture(scope="module")
def home():
    """A folder that the user can reach, with the program and a model larger than the memlock."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        shutil.copy(EXECUTABLE, folder)
        write_small_model(folder / "model.gguf", Shape(experts=32)).chmod(0o444)
        yield folder


def as_user(home, *arguments, rules=(), status=0):
    done = subprocess.run(
        [home / "ds4-pager", *map(str, arguments)],
        cwd=home,
        env={"HOME": str(home)},
        preexec_fn=lambda: confine(rules),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=HANG_SECONDS,
    )
    assert done.returncode == status, done.stderr
    return done


def generate(home, *options, **how):
    request = ("-m", "model.gguf", "--device", "cpu", "--tokens", "1,2,3", "-n", 6, "--temp", 0)
    outputs = ("--logits-out", "logits", "--stats-json", "stats")
    done = as_user(home, "run", *request, *outputs, "--vram-slots", 8, *options, **how)
    return done.stderr, (home / "logits").read_bytes(), json.loads((home / "stats").read_text())


def test_a_ram_tier_larger_than_the_memlock_limit_works(program, home):
    _, logits, stats = generate(home, "--wait-fill")
    assert stats["plan"]["ram_slot_bytes"] > MEMLOCK
    unconfined = program.folder / "logits"
    request = ("--tokens", "1,2,3", "-n", 6, "--temp", 0, "--logits-out", unconfined)
    program("run", "-m", home / "model.gguf", "--device", "cpu", *request)
    assert logits == unconfined.read_bytes()


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (NO_URING, "io_uring is not available (Operation not permitted)"),
        (NO_DIRECT, "direct reads of model.gguf are refused (Invalid argument)"),
    ],
    ids=["io_uring", "O_DIRECT"],
)
def test_what_a_sandbox_forbids_is_named_and_changes_no_bit(home, rules, cause):
    stderr, logits, stats = generate(home, "--ram-slots", 8, rules=rules)
    assert cause in stderr
    assert any(cause in fallback for fallback in stats["fallbacks"])
    assert logits == generate(home)[1]
    assert "--strict forbids" in generate(home, "--strict", rules=rules, status=1)[0]


def test_doctor_sees_the_sandbox(home):
    arguments = ("doctor", "--device", "cpu", "-m", "model.gguf", "--json")
    found = json.loads(as_user(home, *arguments, rules=NO_URING + NO_DIRECT).stdout)
    assert found["modes"] == {"io": "threads", "pinned": True, "direct_io": False}
    assert found["system"]["memlock_bytes"] <= MEMLOCK
    assert not found["system"]["root_user"]
    assert any("Allow io_uring" in advice["text"] for advice in found["advice"])


def test_a_model_that_the_user_may_not_read_is_named(home):
    (home / "private.gguf").touch(0)
    done = as_user(home, "run", "-m", "private.gguf", "-p", "hi", status=1)
    assert "Permission denied" in done.stderr
