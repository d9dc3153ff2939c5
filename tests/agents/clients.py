"""Drives Claude Code and Codex as their editors' extensions do, and approves whatever they ask.

To the manual's settings come only an MCP server, no updates or telemetry, and a short idle timer.
"""

import contextlib
import itertools
import json
import time
from pathlib import Path

import manual
import pytest
from isolation import HOME, MCP_SERVER, PROJECT, started_client


def faketime():
    """Claude Code takes no idle limit under five minutes, so the tests move its clock instead.
    The library's other build now and then shows one thread of several the real time."""
    found = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    return found or pytest.skip("Claude Code's timer needs libfaketime")


class ClaudeCode:
    IDLE_SECONDS = 600  # with pings alone; it bears silence for half of that

    @classmethod
    @contextlib.contextmanager
    def started(cls, home, resumes=False, is_impatient=False):
        environment, options = manual.claude_code_settings()
        environment |= {"DISABLE_AUTOUPDATER": 1, "DISABLE_TELEMETRY": 1}
        if is_impatient:
            (home / "clock").write_text("+0")
            environment |= {"LD_PRELOAD": faketime(), "FAKETIME_NO_CACHE": 1}
            environment["FAKETIME_TIMESTAMP_FILE"] = f"{HOME}/clock"
        (home / ".claude.json").write_text(json.dumps({"mcpServers": {"crier": MCP_SERVER}}))
        command = ["/opt/clients/claude_agent_sdk/_bundled/claude", *options, "-p", "--verbose"]
        command += ["--input-format", "stream-json", "--output-format", "stream-json"]
        command += ["--permission-prompt-tool", "stdio", *["-c"] * resumes]
        with started_client(home, environment, command) as lines:
            yield cls(lines, home / "clock")

    def __init__(self, lines, clock):
        self.lines, self.ids, self.approvals = lines, itertools.count(), 0
        self.clock, self.said, self.has_report = clock, None, False
        self.control("initialize")

    def receive(self, kind):
        for message in self.lines:
            self.has_report |= message.get("subtype") == "task_notification"
            if message["type"] == kind:
                return message
            if message["type"] == "control_request":
                self.approvals += 1
                allow = {"behavior": "allow", "updatedInput": message["request"]["input"]}
                answer = {"subtype": "success", "request_id": message["request_id"]}
                self.lines.send(type="control_response", response=answer | {"response": allow})

    def control(self, subtype, **fields):
        request = {"subtype": subtype, **fields}
        self.lines.send(type="control_request", request_id=str(next(self.ids)), request=request)
        answer = self.receive("control_response")["response"]
        assert answer["subtype"] == "success", answer
        return answer.get("response")

    def say(self, text):
        self.lines.send(type="user", message={"role": "user", "content": text})

    def answer(self):
        """A side agent's report may start a turn, in which the model repeats itself."""
        earlier = self.said
        while self.said == earlier:
            self.said = self.receive("result")["result"]
        return self.said

    def await_side_agent(self):
        while not self.has_report:
            self.receive("system")

    def allow_edits(self):
        self.control("set_permission_mode", mode="acceptEdits")

    def plan(self):
        self.control("set_permission_mode", mode="plan")

    def title(self, text):
        return self.control("generate_session_title", description=text)["title"]

    def pass_time(self, seconds):
        later = self.clock.with_suffix(".new")
        later.write_text(f"+{int(self.clock.read_text()) + round(seconds)}")
        later.replace(self.clock)
        self.control("mcp_status")  # wakes it, so that it looks at its timers


class Codex:
    IDLE_SECONDS = 3

    @classmethod
    @contextlib.contextmanager
    def started(cls, home, resumes=False, is_impatient=False):
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/config.toml").write_text(manual.codex_config())
        more = {"check_for_update_on_startup": False, "analytics.enabled": False}
        more |= {f"mcp_servers.crier.{key}": value for key, value in MCP_SERVER.items()}
        if is_impatient:
            more["model_providers.ds4-pager.stream_idle_timeout_ms"] = cls.IDLE_SECONDS * 1000
        options = [f"--config={key}={json.dumps(value)}" for key, value in more.items()]
        command = ["/opt/clients/codex_cli_bin/bin/codex", *options, "app-server"]
        with started_client(home, {}, command) as lines:
            yield cls(lines, resumes)

    def __init__(self, lines, resumes):
        self.lines, self.ids, self.approvals = lines, itertools.count(), 0
        self.mode, self.said = {}, {}
        self.call("initialize", clientInfo={"name": "tests", "version": "1"})
        lines.send(method="initialized")
        if resumes:
            (earlier,) = self.call("thread/list")["data"]
            self.thread = self.call("thread/resume", threadId=earlier["id"])["thread"]["id"]
        else:
            self.thread = self.call("thread/start", cwd=PROJECT)["thread"]["id"]

    def messages(self):
        for message in self.lines:
            if "id" in message and "method" in message:
                self.approvals += 1
                self.lines.send(id=message["id"], result={"decision": "accept"})
                continue
            if message.get("method") == "turn/completed":
                thread, turn = message["params"]["threadId"], message["params"]["turn"]
                self.said[thread] = turn["error"] or turn["items"][-1]["text"]
            yield message

    def call(self, method, **parameters):
        self.lines.send(id=next(self.ids), method=method, params=parameters)
        answer = next(message for message in self.messages() if "id" in message)
        assert "result" in answer, answer
        return answer["result"]

    def say(self, text):
        self.call(
            "turn/start", threadId=self.thread, input=[{"type": "text", "text": text}], **self.mode
        )

    def answer(self):
        while self.thread not in self.said:
            next(self.messages())
        return self.said.pop(self.thread)

    def await_side_agent(self):
        while not self.said:
            next(self.messages())

    def allow_edits(self):
        self.mode = {"sandboxPolicy": {"type": "workspaceWrite"}}

    def pass_time(self, seconds):
        time.sleep(seconds)
