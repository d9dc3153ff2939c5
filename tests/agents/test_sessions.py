"""A long session of each real client: nothing is refused, and little is read twice."""

import struct
import zlib

import manual
import pytest
from clients import ClaudeCode, Codex
from isolation import PROJECT, without_network
from script import Script, take
from scripted_model import FORMATS, TITLE, Call, first_cue

MOST_READ_AGAIN = 64
USER_TURNS = 32
PATCH = "*** Begin Patch\n*** Add File: {}\n+patched\n*** End Patch"


def png():
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">2I5B", 8, 8, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\x80" * 8) * 8)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))


@pytest.fixture
def project(project):
    (project / "shot.png").write_bytes(png())
    (project / "notes.txt").write_text("".join(f"note {i} of many\n" for i in range(USER_TURNS)))
    return project


def record(project, model, options, session, *arguments):
    """Returns the exchanges and the server's log."""
    folder = project.parents[1]
    with manual.recorded_server(folder, model, options) as (server, exchanges):
        session(project.parent, *arguments)
    return exchanges, server.log.read_text()


def conversations(exchanges):
    """Each is known by its first cue. A request for a title has that too, but no tools."""
    found = {}
    for exchange in exchanges:
        if exchange.path in ("/v1/messages", "/v1/responses") and exchange.body.get("tools"):
            found.setdefault(first_cue(exchange.text), []).append(exchange)
    return [found[number] for number in sorted(found)]


def read_beyond_new(conversation):
    """What is new is by how much the prompt has grown since the conversation's last request: the
    model's reply and all that the client added. That does not depend on what the server reused."""
    lengths, read = zip(*(exchange.tokens for exchange in conversation), strict=True)
    return [read[i] - (lengths[i] - lengths[i - 1]) for i in range(1, len(conversation))]


def check_session(exchanges, log):
    """Returns the side agent's last request, and the main agent's."""
    assert "refused" not in log
    assert {(e.status, e.is_finished) for e in exchanges if e.method == "POST"} == {(200, True)}
    side, main = conversations(exchanges)
    assert len(side) == 2 and len(main) > 2 * USER_TURNS - 2
    beyond = read_beyond_new(side) + read_beyond_new(main)
    print(f"{len(main)} requests of {main[0].tokens[0]} to {main[-1].tokens[0]} tokens;", end=" ")
    print(f"at most {max(beyond)} read beyond what was new")
    assert max(beyond) <= MOST_READ_AGAIN, beyond
    return side[-1], main[-1]


# ---- Claude Code ----


def claude_code_session(home, turns):
    with ClaudeCode.started(home) as claude:
        assert claude.title(turns["picture"][0]) == TITLE
        for name in ("picture", "mcp", "asks"):
            take(claude, turns[name])
        asked = claude.approvals
        claude.allow_edits()
        take(claude, turns["edits"])
        assert claude.approvals == asked > 0
        take(claude, turns["agent"])
        claude.await_side_agent()
        claude.plan()
        for turn in turns["many"]:
            take(claude, turn)
    with ClaudeCode.started(home, resumes=True) as claude:
        take(claude, turns["resumed"])


@pytest.mark.parametrize("form", FORMATS)
def test_claude_code(project, tmp_path, form):
    def on_file(tool, name, **arguments):
        return Call(tool, {"file_path": f"{PROJECT}/{name}", **arguments})

    script = Script()
    task, report = script.turn(Call("Bash", {"command": "expr 1234 + 4321"}))
    turns = {
        "picture": script.turn(on_file("Read", "shot.png")),
        "mcp": script.turn(
            Call("ToolSearch", {"query": "select:mcp__crier__shout"}),
            Call("mcp__crier__shout", {"text": "hear ye"}),
        ),
        "asks": script.turn(on_file("Write", "plan.txt", content="first <b>\n\tdraft\n")),
        "edits": script.turn(on_file("Edit", "plan.txt", old_string="first", new_string="last")),
        "agent": script.turn(Call("Agent", {"description": "Add", "prompt": task})),
        "many": [
            script.turn(on_file("Read", "notes.txt", offset=line, limit=1))
            for line in range(1, USER_TURNS - 5)
        ],
        "resumed": script.turn(Call("Bash", {"command": "wc -l notes.txt"})),
    }
    model, options = script.write_model(tmp_path, form), manual.server_options()
    recorded = without_network(record, project, model, options, claude_code_session, turns)
    side, main = check_session(*recorded)
    assert "5555" in side.text and report in main.text
    assert (project / "plan.txt").read_text() == "last <b>\n\tdraft\n"
    for sign in ("image/png", "tool_reference", "HEAR YE", "Plan mode is active", "note 25 of"):
        assert sign in main.text
    assert f"{USER_TURNS} notes.txt" in main.text


# ---- Codex ----


def command(line):
    return Call("exec_command", {"cmd": line})


def codex_session(home, turns):
    with Codex.started(home) as codex:
        for name in ("picture", "mcp", "agent"):
            take(codex, turns[name])
        codex.await_side_agent()
        take(codex, turns["denied"])
        codex.allow_edits()
        for turn in (turns["edits"], *turns["many"]):
            take(codex, turn)
    with Codex.started(home, resumes=True) as codex:
        take(codex, turns["resumed"])


@pytest.mark.parametrize("form", FORMATS)
def test_codex(project, tmp_path, form):
    script = Script()
    task, report = script.turn(command("expr 1234 + 4321"))
    turns = {
        "picture": script.turn(Call("view_image", {"path": "shot.png"})),
        "mcp": script.turn(Call("mcp__crier__shout", {"text": "hear ye"})),
        "agent": script.turn(Call("multi_agent_v1__spawn_agent", {"message": task})),
        "denied": script.turn(command("touch early.txt")),
        # Its prompt speaks of apply_patch, which for our model's name is only a command.
        "edits": script.turn(
            Call("apply_patch", {"input": PATCH.format("direct.txt")}),
            command(f"apply_patch <<'END'\n{PATCH.format('plan.txt')}\nEND"),
        ),
        "many": [
            script.turn(command(f"sed -n {line}p notes.txt")) for line in range(1, USER_TURNS - 5)
        ],
        "resumed": script.turn(command("wc -l notes.txt")),
    }
    model, options = script.write_model(tmp_path, form), manual.server_options()
    recorded = without_network(record, project, model, options, codex_session, turns)
    side, main = check_session(*recorded)
    assert "5555" in side.text and report in main.text
    assert (project / "plan.txt").read_text() == "patched\n"
    assert not (project / "early.txt").exists()
    for sign in ("image/png", "HEAR YE", "Read-only file", "is `workspace-write`", "note 25 of"):
        assert sign in main.text
    assert f"{USER_TURNS} notes.txt" in main.text


def short_session(home, turns):
    with Codex.started(home) as codex:
        for turn in turns:
            take(codex, turn)


def test_without_kept_thinking_the_last_turn_is_read_again(project, tmp_path):
    script = Script()
    turns = [script.turn(command("cat notes.txt")), script.turn()]
    model, options = script.write_model(tmp_path, "qwen3.6"), manual.server_options()
    options.remove("--keep-thinking")
    exchanges, _ = without_network(record, project, model, options, short_session, turns)
    (conversation,) = conversations(exchanges)
    after_call, after_user = read_beyond_new(conversation)
    assert after_call <= MOST_READ_AGAIN < after_user
