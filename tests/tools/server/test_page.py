"""The page at /, in headless Chromium. DS4P_SCREENSHOT=FILE saves a picture of it."""

import base64
import contextlib
import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.serving import serving, wait_for
from support.talking_models import GREETING, THOUGHT, write_qwen3

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


class Tab:
    """Speaks the DevTools protocol over Chromium's pipes."""

    def __init__(self, commands, answers):
        self.commands, self.answers, self.unread, self.events = commands, answers, b"", []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)

    def call(self, method, **params):
        command = {"id": 1, "method": method, "params": params, **self.session}
        os.write(self.commands, json.dumps(command).encode() + b"\0")
        while True:
            while b"\0" not in self.unread:
                more = os.read(self.answers, 1 << 16)
                assert more, "Chromium has ended"
                self.unread += more
            text, _, self.unread = self.unread.partition(b"\0")
            if "id" in (message := json.loads(text)):
                return message["result"]
            self.events.append(message)

    def value(self, script):
        return self.call("Runtime.evaluate", expression=script)["result"].get("value")

    def text(self, name):
        return self.value(f"document.getElementById('{name}')?.innerText") or ""

    def type(self, name, text):
        self.value(f"document.getElementById('{name}').focus()")
        self.call("Input.insertText", text=text)


@contextlib.contextmanager
def browser(folder):
    (their_commands, commands), (answers, their_answers) = os.pipe(), os.pipe()
    theirs = [fcntl.fcntl(fd, fcntl.F_DUPFD, 5) for fd in (their_commands, their_answers)]
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe"]
    options += [
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
    ]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    launcher = ["bash", "-c", f'exec "$@" 3<&{theirs[0]} 4>&{theirs[1]}', "-", CHROMIUM]
    command = [*launcher, *options, f"--user-data-dir={folder}"]
    with subprocess.Popen(command, pass_fds=theirs, stderr=subprocess.DEVNULL) as process:
        for fd in (*theirs, their_commands, their_answers):
            os.close(fd)
        try:
            yield Tab(commands, answers)
        finally:
            os.close(commands)
            os.close(answers)
            process.terminate()


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_shows_the_map_and_answers_a_prompt(tmp_path):
    model = write_qwen3(tmp_path / "model.gguf", THOUGHT + GREETING)
    options = ("--api-key", "k", "--vram-slots", 12, "--ram-slots", 16, "--wait-fill")
    with serving(tmp_path, model, *options) as server, browser(tmp_path / "profile") as tab:
        for domain in ("Runtime", "Network"):
            tab.call(f"{domain}.enable")
        tab.call(
            "Emulation.setDeviceMetricsOverride",
            width=1100,
            height=760,
            deviceScaleFactor=1,
            mobile=False,
        )
        tab.call("Page.navigate", url=server.url)
        wait_for(lambda: "API key" in tab.text("trouble"))
        tab.type("key", "k")
        tab.type("prompt", "Hello?")
        tab.call("Input.dispatchKeyEvent", type="keyDown", key="Enter")
        wait_for(lambda: "14 tokens" in tab.text("speed") and "13 tokens" in tab.text("counters"))

        assert (tab.text("reasoning"), tab.text("reply")) == (
            "Let me see.",
            "Hello wörld 😀 <b> END!",
        )
        assert tab.text("model") == "Generated reciting model"

        def map_is_current():
            tiers = "".join(server.ask("/stats", headers={"x-api-key": "k"})["map"]["tiers"])
            return all(tab.text(f"count-{tier}") == str(tiers.count(tier)) for tier in "vrd")

        wait_for(map_is_current)
        pixels = "document.getElementById('map').getContext('2d').getImageData(0, 0, 1000, 70).data"
        assert tab.value(f"new Set(new Uint32Array({pixels}.buffer)).size") > 3
        if picture := os.environ.get("DS4P_SCREENSHOT"):
            Path(picture).write_bytes(base64.b64decode(tab.call("Page.captureScreenshot")["data"]))

    assert [event for event in tab.events if event["method"] == "Runtime.exceptionThrown"] == []
    asked = [
        e["params"]["request"]["url"]
        for e in tab.events
        if e["method"] == "Network.requestWillBeSent"
    ]
    assert asked and all(url.startswith((server.url, "data:")) for url in asked)
