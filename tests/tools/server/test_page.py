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
from support.program import DEVICE
from support.serving import serving, wait_for
from support.talking_models import GREETING, THOUGHT, write_qwen3

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed"),
]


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

    def click(self, name):
        self.value(f"document.getElementById('{name}').click()")

    def each(self, selector, member="textContent"):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return json.loads(self.value(f"JSON.stringify({found}.map(e => e.{member}))"))

    def send(self, text=""):
        self.type("prompt", text)
        self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter")

    def wait_until_idle(self):
        wait_for(lambda: self.text("send") == "Send")

    def say(self, text=""):
        self.send(text)
        self.wait_until_idle()

    def requests(self):
        sent = (event for event in self.events if event["method"] == "Network.requestWillBeSent")
        return [event["params"]["request"] for event in sent]

    def last_messages(self):
        self.value("0")  # reads the events so far
        bodies = [request["postData"] for request in self.requests() if "postData" in request]
        return json.loads(bodies[-1])["messages"]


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


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("profile")) as tab:
        for domain in ("Runtime", "Network", "Log"):
            tab.call(f"{domain}.enable")
        size = {"width": 1200, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        tab.call("Emulation.setDeviceMetricsOverride", **size)
        yield tab


@contextlib.contextmanager
def visiting(tab, folder, pieces, *options):
    """Afterwards, checks that the page threw nothing, and tried to reach only its server."""
    with serving(folder, write_qwen3(folder / "model.gguf", pieces), *options) as server:
        tab.events.clear()
        tab.call("Page.navigate", url=server.url)
        wait_for(lambda: tab.text("trouble") or tab.text("machine"))
        yield server
        tab.call("Page.navigate", url="about:blank")
    assert [event for event in tab.events if event["method"] == "Runtime.exceptionThrown"] == []
    assert "Content Security Policy" not in json.dumps(tab.events)
    asked = [request["url"] for request in tab.requests()]
    assert asked and all(url.startswith((server.url, "data:")) for url in asked)


def test_the_page_shows_the_map_and_holds_a_conversation(tab, tmp_path):
    options = ("--api-key", "k", "--vram-slots", 12, "--ram-slots", 16, "--wait-fill")
    reply = "Hello wörld 😀 <b> END!"
    with visiting(tab, tmp_path, THOUGHT + GREETING, *options) as server:
        assert "API key" in tab.text("trouble")
        tab.say("Hello?")
        assert "API key" in tab.text("failure")
        assert (tab.each("article"), tab.each("#prompt", "value")) == ([], ["Hello?"])

        tab.type("key", "k")
        tab.say()
        assert tab.text("failure") == ""
        assert tab.each("article small")[0].startswith("14 tokens at ")
        assert (tab.each(".reasoning"), tab.each(".reply p")) == (["Let me see."], [reply])
        assert tab.each("details", "open") == [False]
        wait_for(lambda: "13 tokens" in tab.text("counters"))
        assert tab.text("model") == "Generated reciting model"
        assert ("VRAM" in tab.value("document.body.innerText")) == (DEVICE != "cpu")

        def map_is_current():
            tiers = "".join(server.ask("/stats", headers={"x-api-key": "k"})["map"]["tiers"])
            return all(tab.text(f"count-{tier}") == str(tiers.count(tier)) for tier in "vrd")

        wait_for(map_is_current)
        pixels = "document.getElementById('map').getContext('2d').getImageData(0, 0, 400, 70).data"
        assert tab.value(f"new Set(new Uint32Array({pixels}.buffer)).size") > 3

        tab.say("And <i>then</i>?")
        assert tab.each(".question") == ["Hello?", "And <i>then</i>?"]
        assert tab.each(".reply p") == [reply, reply]
        assert tab.last_messages() == [
            {"role": "user", "content": "Hello?"},
            {"role": "assistant", "content": reply, "reasoning_content": "Let me see."},
            {"role": "user", "content": "And <i>then</i>?"},
        ]

        tab.click("clear")
        tab.say("Afresh")
        assert tab.each(".question") == ["Afresh"]
        assert tab.last_messages() == [{"role": "user", "content": "Afresh"}]


MARKDOWN = [
    b"## Title\n\nSome **bold**, `a < b &amp;` and [a link](https://example.invalid/?a=1&b=2).\n\n",
    b"3. three\n4. four\n\n| x | y |\n|---|--:|\n| 1 | 2 |\n\n- [x] done\n\n",
    b"```html\n<script>window.ran = 1</script>\n```\n\n",
    b"<script>window.ran = 1</script>\n\n<img src=/x onerror='window.ran = 1'>\n\n",
    b"In <code><img src=/y onerror='window.ran = 1'></code> line.\n\n",
    b"[a](javascript:window.ran=1) [b](JAVA&#83;CRIPT:x) <javascript:x> [c](data:text/html,x) ",
    b"[d](/stats) ![pixel](http://example.invalid/p.png)",
]


def test_markdown_is_shown_and_nothing_in_a_reply_runs_or_loads(tab, tmp_path):
    with visiting(tab, tmp_path, THOUGHT + MARKDOWN):
        tab.say("Show me some Markdown.")
        if picture := os.environ.get("DS4P_SCREENSHOT"):
            Path(picture).write_bytes(base64.b64decode(tab.call("Page.captureScreenshot")["data"]))
        assert (tab.each(".reply h2"), tab.each(".reply strong")) == (["Title"], ["bold"])
        assert (tab.each(".reply ol", "start"), tab.each(".reply td")) == ([3], ["1", "2"])
        assert tab.each(".reply code") == ["a < b &amp;", "<script>window.ran = 1</script>\n"]
        assert tab.each(".reply a", "href") == [
            "https://example.invalid/?a=1&b=2",
            "http://example.invalid/p.png",
        ]
        (text,) = tab.each(".reply")
        assert text.count("<script>") == text.count("<img src=") == 2
        assert tab.each(".reply :is(script, img, input, [onerror])") == []
        assert tab.value("window.ran") is None


def test_stopping_keeps_what_was_written_and_frees_the_server(tab, tmp_path):
    # The server's own stream, with `ignore_eos` so that the reply goes on until it is stopped.
    endless = """{const plain = fetch; fetch = (path, options) => plain(path, options.body ?
        {...options, body: options.body.replace("{", '{"ignore_eos": true, ')} : options)}"""
    with visiting(tab, tmp_path, GREETING, "-c", "128k") as server:
        tab.value(endless)
        tab.send("Go on.")
        wait_for(lambda: "END!" in "".join(tab.each(".reply")))
        assert tab.text("send") == "Stop"
        tab.click("send")
        tab.wait_until_idle()
        assert (tab.each("article small"), tab.text("failure")) == (["Stopped"], "")
        assert server.wait_until(running=0)["server"]["requests"]["cancelled"] == 1

        tab.send("More.")
        wait_for(lambda: len(tab.last_messages()) == 3)
        assert tab.last_messages()[1]["content"].startswith("Hello wörld")
        tab.click("clear")
        tab.wait_until_idle()
        assert (tab.each("article"), tab.each("#prompt", "value")) == ([], [""])
