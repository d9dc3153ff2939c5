"""Keeps the clients from the network, and from all of this machine but its installed programs."""

import contextlib
import ctypes
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from support.program import CACHE

PACKAGES = CACHE / "agents"  # tests/run.sh installs requirements.txt there
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
# As a client sees them.
HOME, PROJECT = "/home/user", "/home/user/project"
MCP_SERVER = {"command": "python3", "args": ["/opt/mcp_server.py"]}


def need_packages():
    if not (PACKAGES / "installed").exists():
        pytest.skip("the clients are not installed: run tests/run.sh agents")


def need_sandbox():
    need_packages()
    if not shutil.which("bwrap") or not shutil.which("ip"):
        pytest.skip("the clients' sandbox needs bubblewrap and iproute2")
    probe = ["unshare", "-rn", "bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc"]
    done = subprocess.run([*probe, "true"], capture_output=True, text=True)
    if done.returncode != 0:
        pytest.skip(f"cannot make a network namespace: {done.stderr}")


def leave_the_network():
    maps = {"setgroups": "deny", "uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "unshare")
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def without_network(function, *arguments):
    """Calls it in a child process, which has a loopback of its own and no other interface."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), leave_the_network) as child:
        return child.submit(function, *arguments).result()


def sandboxed(home, environment, command):
    """The command line on which it can write only to `home`, and has only that environment."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "call it without_network()"
    bwrap = Path(shutil.which("bwrap")).resolve()
    line = [bwrap, "--unshare-all", "--share-net", "--die-with-parent"]
    line += ["--uid", 1000, "--gid", 1000, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for folder in ("/usr", "/etc/alternatives", "/etc/ssl/certs"):
        line += ["--ro-bind-try", folder, folder]
    for folder in ("/bin", "/lib", "/lib64"):
        line += ["--symlink", f"/usr{folder}", folder]
    # Codex's own sandbox can nest in ours only with the bubblewrap that it comes with.
    line += ["--ro-bind", os.devnull, bwrap]
    line += ["--ro-bind", Path(__file__).with_name("mcp_server.py"), *MCP_SERVER["args"]]
    line += ["--ro-bind", PACKAGES, "/opt/clients", "--bind", home, HOME, "--chdir", PROJECT]
    for name, value in (environment | {"HOME": HOME, "PATH": "/usr/bin:/bin"}).items():
        line += ["--setenv", name, value]
    return [*map(str, line), *command]


class JsonLines:
    """A client that is driven through its standard input and output."""

    def __init__(self, process, transcript):
        self.process, self.transcript = process, transcript

    def send(self, **message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def __iter__(self):
        for line in self.process.stdout:
            print(line, end="", file=self.transcript, flush=True)
            yield json.loads(line)
        raise AssertionError(f"the client has ended: see {self.transcript.name}")


@contextlib.contextmanager
def started_client(home, environment, command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    line = sandboxed(home, environment, command)
    with (
        home.with_name("client.log").open("a") as log,
        subprocess.Popen(line, env={}, stderr=log, **pipes) as process,
    ):
        try:
            yield JsonLines(process, log)
            process.communicate()  # it saves its session as its input ends
        finally:
            process.kill()
