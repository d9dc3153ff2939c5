"""The settings of docs/agents.md, which are the ones tested."""

import contextlib
import re
import shlex

from recorder import recording
from support.program import ROOT
from support.serving import serving

PORT = 8080  # the server's default, which the clients' settings name


def first_block(heading):
    text = (ROOT / "docs/agents.md").read_text()
    return re.search(rf"^#+ {heading}\n.*?^```\w+\n(.*?)^```", text, re.DOTALL | re.MULTILINE)[1]


def server_options():
    match shlex.split(first_block("Coding agents")):
        case ["ds4-pager", "serve", "-m", _, *options]:
            return options
    raise AssertionError("the manual no longer begins with the server's command line")


def claude_code_settings():
    """Its environment, and its options."""
    *exports, command = map(shlex.split, first_block("Claude Code").splitlines())
    assert {line[0] for line in exports} == {"export"} and command[0] == "claude"
    return dict(word.split("=", 1) for line in exports for word in line[1:]), command[1:]


def codex_config():
    return first_block("Codex")


@contextlib.contextmanager
def recorded_server(folder, model, options):
    with serving(folder, model, *options) as server, recording(PORT, server.port) as exchanges:
        yield server, exchanges
