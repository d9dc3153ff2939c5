"""Two servers behind SGLang's router, started with the commands of docs/server.md."""

import contextlib
import os
import random
import re
import shlex
import signal
import subprocess
import sys

from isolation import PACKAGES, need_sandbox, without_network
from reciting_model import write_model
from support.program import ROOT
from support.serving import Client, events, serving, wait_for
from support.talking_models import GREETING

CHAT = "/v1/chat/completions"
KEY = {"Authorization": "Bearer KEY", "Content-Type": "application/json"}
HI = [{"role": "user", "content": "Hi"}]
ENDLESS = {"model": "local", "messages": HI, "ignore_eos": True, "stream": True}
EACH, LATER_TURNS = 5, 3  # conversations on a server; and turns of each, after its first


def router_command(servers):
    text = (ROOT / "docs/server.md").read_text().replace("\\\n", "")
    line = re.search(r"^python (-m sglang_router.*)", text, re.MULTILINE)[1]
    for name, server in zip(("first", "second"), servers, strict=True):
        line = line.replace(f"http://{name}:8080", server.url)
    return [sys.executable, *shlex.split(line)]


def workers_of(router):
    return router.ask("/workers", headers=KEY)["workers"]


@contextlib.contextmanager
def routing(folder, servers):
    command, log = router_command(servers), folder / "router.log"
    router = Client(int(command[command.index("--port") + 1]))
    env = os.environ | {"PYTHONPATH": str(PACKAGES), "HOME": str(folder)}

    def has_both():
        assert process.poll() is None, log.read_text()
        # It calls a server healthy a moment before its policy knows of it.
        with contextlib.suppress(ConnectionRefusedError):
            return log.read_text().count("Workflow completed") == 2 and workers_of(router)

    with (
        log.open("wb") as output,
        subprocess.Popen(command, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            wait_for(has_both)
            yield router
        finally:
            process.kill()


class Conversation:
    def __init__(self, seed):
        self.random, self.messages, self.prompt_tokens = random.Random(seed), [], 0

    def take_turn(self, router):
        """Tells whether all of the turn before was reused."""
        self.messages.append({"role": "user", "content": self.random.randbytes(50).hex()})
        answer = router.ask(CHAT, {"model": "local", "messages": self.messages}, KEY)
        self.messages.append(answer["choices"][0]["message"])
        assert self.messages[-1]["content"] == b"".join(GREETING).decode()
        earlier, self.prompt_tokens = self.prompt_tokens, answer["usage"]["prompt_tokens"]
        return answer["usage"]["prompt_tokens_details"]["cached_tokens"] >= earlier


def queue_of(server):
    return server.ask("/stats", headers=KEY)["server"]


def begin_conversations(router, seeds):
    conversations = [Conversation(seed) for seed in seeds]
    for conversation in conversations:
        conversation.take_turn(router)
    return conversations


def converse(folder):
    model = write_model(folder / "model.gguf", GREETING)
    options = ("--api-key", "KEY", "--alias", "local", "-c", 200_000)
    with (
        serving(folder / "first", model, *options, status=-signal.SIGKILL) as first,
        serving(folder / "second", model, *options) as second,
        routing(folder, [first, second]) as router,
    ):
        assert {worker["model_id"] for worker in workers_of(router)} == {"local"}

        # Of idle servers the router always takes the same, so that one is then kept busy.
        conversations = begin_conversations(router, range(EACH))
        with contextlib.closing(router.send(CHAT, ENDLESS, KEY)) as connection:
            next(events(connection.getresponse()))
            conversations += begin_conversations(router, range(EACH, 2 * EACH))
        wait_for(lambda: queue_of(first)["running"] == queue_of(second)["running"] == 0)
        assert [queue_of(each)["requests"]["completed"] for each in (first, second)] == [EACH] * 2

        later = conversations * LATER_TURNS
        random.Random(0).shuffle(later)
        assert sum(conversation.take_turn(router) for conversation in later) >= 0.9 * len(later)
        assert "refused" not in first.log.read_text() + second.log.read_text()

        first.process.kill()
        first.process.wait()
        for conversation in conversations:
            conversation.take_turn(router)
        assert all(conversation.take_turn(router) for conversation in conversations)
        router.ask("/v1/completions", {"model": "local", "prompt": "Hi"}, KEY)
        router.ask("/v1/responses", {"model": "local", "input": "Hi"}, KEY)


def test_turns_find_their_prefix_and_outlive_a_server(tmp_path):
    need_sandbox()
    without_network(converse, tmp_path)
