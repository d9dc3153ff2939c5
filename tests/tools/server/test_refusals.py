"""Bad requests, other sites, a full queue and a broken engine."""

import contextlib
import json
import os
import signal

import pytest
from reciting_model import write_model
from support.serving import events, serving, wait_for
from support.small_model import write_small_model
from support.talking_models import GREETING

pytestmark = pytest.mark.sanitize

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
HI = {"messages": [{"role": "user", "content": "Hi"}]}
SOUND = {CHAT: HI, TEXT: {"prompt": "Hi"}, RESPONSES: {"input": "Hi"}, MESSAGES: HI}
ENDLESS = {"prompt": "Hi", "ignore_eos": True, "max_tokens": -1}
FRIEND = "https://friend.example"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("greeting") / "model.gguf", GREETING)


@pytest.fixture(scope="module")
def server(model):
    options = ("-c", 512, "--allow-origin", f"http://other.example:81, {FRIEND}/")
    with serving(model.parent, model, *options) as server:
        yield server


def complaint(server, path, body, status=400, **options):
    """The message of an error, which must have that API's shape."""
    answer = server.ask(path, body, status=status, **options)
    if path.startswith(MESSAGES):
        assert (answer["type"], set(answer["error"])) == ("error", {"type", "message"})
    else:
        assert set(answer["error"]) == {"message", "type", "param", "code"}
    return answer["error"]["message"]


def user_says(content):
    return {"messages": [{"role": "user", "content": content}]}


def function(**fields):
    return {"tools": [{"type": "function", "function": {"name": "f", **fields}}]}


def schema(given):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": given}}}


UNENFORCED = {"properties": {"a": {"pattern": r"(x)\1"}}}
REFUSED = [
    (CHAT, {"messages": []}, "`messages`"),
    (CHAT, {"messages": ["Hi"]}, "`messages`"),
    (CHAT, {"messages": [{"role": "robot", "content": ""}]}, "`role`"),
    (CHAT, {"messages": [{"role": "user"}]}, "`content`"),
    (CHAT, user_says(7), "`content`"),
    (CHAT, {"temperature": "hot"}, "`temperature`"),
    (CHAT, {"top_p": 2}, "`top_p`"),
    (CHAT, {"max_tokens": 1.5}, "`max_tokens`"),
    (CHAT, {"stream": 1}, "`stream`"),
    (CHAT, {"stop": [1]}, "`stop`"),
    (CHAT, {"n": 129}, "`n`"),
    (CHAT, {"best_of": 2}, "`best_of`"),
    (CHAT, {"grammar": "root ::= x"}, "`grammar`"),
    (CHAT, {"dry_multiplier": 0.8}, "`dry_multiplier`"),
    (CHAT, {"reasoning_effort": "heroic"}, "`reasoning_effort`"),
    (CHAT, {"add_generation_prompt": False}, "`add_generation_prompt`"),
    (CHAT, {"structured_outputs": {"regex": "a"}}, "`structured_outputs`"),
    (RESPONSES, {"n": 2}, "`n`"),
    (RESPONSES, {"tool_choice": {"type": "web_search"}}, "`tool_choice`"),
    (TEXT, {"prompt": ["a"] * 2049}, "the limit is 2048"),
    (TEXT, {"prompt": ["a", "x" * 600]}, "maximum context length is 512"),
    (CHAT, {"mirostat": 2}, "`mirostat`"),
    (CHAT, {"system": "Be brief."}, "`system`"),
    (CHAT, {"logit_bias": {"99999": 1}}, "`logit_bias`"),
    (CHAT, {"tool_choice": "required"}, "`tool_choice`"),
    (CHAT, function() | {"tool_choice": {"type": "function", "name": "g"}}, "`tool_choice`"),
    (CHAT, function(strict=True, parameters=UNENFORCED), "`pattern`"),
    (CHAT, schema(UNENFORCED), "`pattern`"),
    (CHAT, schema(None), "`schema`"),
    (CHAT, user_says("x" * 600), "maximum context length is 512"),
    (TEXT, {"prompt": [1, 99999]}, "`prompt`"),
    (TEXT, {"prompt": ""}, "`prompt`"),
    (TEXT, {"suffix": "x"}, "`suffix`"),
    (TEXT, schema({}), "`response_format`"),
    (RESPONSES, {"input": []}, "`input`"),
    (RESPONSES, {"previous_response_id": "resp_1"}, "`previous_response_id`"),
    (MESSAGES, {"system": 1}, "`system`"),
    (MESSAGES, {"tool_choice": {"type": "tool"}}, "`name`"),
]


def test_what_cannot_be_honoured_is_refused_by_name(server):
    for path, fields, name in REFUSED:
        assert name in complaint(server, path, SOUND[path] | fields), fields


def test_a_schema_that_nothing_fits_is_the_clients_mistake(server):
    endless = {"$ref": "#"}
    assert "schema" in complaint(server, CHAT, HI | schema(endless))


def test_what_changes_nothing_is_accepted_and_the_unknown_is_logged(server):
    fields = {"n": 1.0, "logprobs": False, "stop": None, "user": "x", "tools": [], "new_fangled": 1}
    for _ in range(2):
        assert server.ask(CHAT, HI | fields)["choices"][0]["finish_reason"] == "stop"
    assert server.log.read_text().count("`new_fangled`, which is unknown") == 1
    assert "`user`" not in server.log.read_text() and "`n`, " not in server.log.read_text()


def test_escapes_that_are_no_characters_are_replaced(server):
    def count(text):
        return server.ask(f"{MESSAGES}/count_tokens", user_says(text))["input_tokens"]

    assert count("\0|\ud83d|\ude00|😀|\\u0000") == count("\ufffd|\ufffd|\ufffd|1234|123456")


@pytest.mark.parametrize("path", SOUND)
def test_malformed_and_oversized_bodies(server, path):
    for body in (b"", b'{"a": "\xff"}', b"[" * 100_000, b'{"a": "\\u12', b'"\\'):
        assert "not valid JSON" in complaint(server, path, body)
    assert "object" in complaint(server, path, b"[]")
    assert "POST" in complaint(server, path, None, 405)
    unsent = {"Content-Length": str(1 << 40)}
    assert "4.00 MiB" in complaint(server, path, b"", 413, headers=unsent)
    assert "4.00 MiB" in complaint(server, path, iter([b" " * (1 << 20)] * 5), 413)
    long_word = json.dumps(SOUND[path]).replace("Hi", "a" * (5 << 20)).encode()
    assert "4.00 MiB" in complaint(server, path, long_word, 413)


def test_a_client_that_writes_all_before_it_reads_hears_why(server):
    assert "128 MiB" in complaint(server, CHAT, b" " * (129 << 20), 413)


def test_each_refusal_is_one_line_of_the_log(server):
    complaint(server, CHAT, {"messages": [{"role": "a\nforged line", "content": ""}]})
    complaint(server, "/nowhere", None, 404)
    server.ask(TEXT, SOUND[TEXT] | {"odd\nforged line": 1})
    log = server.log.read_text()
    assert f'{CHAT}: refused with 400: `role` is "a\\x0aforged line"' in log
    assert "/nowhere: refused with 404" in log and "`odd\\x0aforged line`" in log


@pytest.mark.parametrize("bound", [2**63 - 1, 2**63, 2**64 - 1, 10**30])
def test_integers_beyond_64_bits_are_read_and_text_is_left_alone(server, bound):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": bound}}}
    request = user_says("Hi") | {"tools": [{"name": "f", "input_schema": schema}]}
    assert server.ask(f"{MESSAGES}/count_tokens", request)["input_tokens"] > 0
    name = f'\\" {bound}'
    assert str(bound) in complaint(server, CHAT, HI | {"messages": [{"role": name, "content": ""}]})


def test_a_message_of_very_many_blocks_is_refused_without_a_hang(server):
    blocks = [{"type": "text", "text": "a" * 20}] * 70_000
    assert "too long" in complaint(server, MESSAGES, user_says(blocks))


def test_an_unknown_route(server):
    assert "/v1" in complaint(server, "/chat/%ff/completions", HI, 404)


def test_other_sites_are_refused_unless_allowed(server):
    for origin in ("https://stranger.example", "null", f"{FRIEND}.example", "http://127.0.0.1:1"):
        assert "--allow-origin" in complaint(server, CHAT, HI, 403, headers={"Origin": origin})
    rebound = {"Host": "stranger.example", "Origin": "http://stranger.example"}
    assert "stranger.example" in complaint(server, "/stats", None, 403, headers=rebound)
    server.ask(CHAT, HI, {"Origin": server.url})
    server.ask("/health", headers={"Host": f"localhost:{server.port}"})
    server.ask("/health", headers={"Host": "other.example:81"})

    asked = {"Origin": FRIEND, "Access-Control-Request-Headers": "x-api-key"}
    with contextlib.closing(server.send(CHAT, headers=asked, method="OPTIONS")) as connection:
        headers = connection.getresponse().headers
    assert headers["Access-Control-Allow-Origin"] == FRIEND
    assert headers["Access-Control-Allow-Headers"] == "x-api-key"


def test_the_key_guards_all_but_the_page_and_health(tmp_path, model, monkeypatch):
    monkeypatch.setenv("DS4P_API_KEY", "k")
    with serving(tmp_path, model, "-c", 512) as server:
        for path in ("/stats", "/metrics", "/v1/models", *SOUND):
            assert "API key" in complaint(server, path, SOUND.get(path), 401)
            server.ask(path, SOUND.get(path), {"Authorization": "bearer k"})
        assert "<canvas" in server.ask("/")
        assert server.ask("/health") == {"status": "ok"}


def test_metrics_count_requests(tmp_path, model):
    with serving(tmp_path, model, "-n", 3) as server:
        server.ask(TEXT, {"prompt": "Hi", "max_tokens": 100})
        lines = [line for line in server.ask("/metrics").splitlines() if line[0] != "#"]
        assert "Context  32,768 tokens" in server.log.read_text()
    metrics = {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}
    assert metrics['ds4pager_server_requests_total{outcome="completed"}'] == 1
    assert metrics['ds4pager_server_tokens_total{kind="generated"}'] == 3
    assert metrics["ds4pager_server_healthy"] == 1
    assert metrics['ds4pager_tokens_total{phase="decode"}'] == 2
    assert all(name.startswith("ds4pager_") for name in metrics)


def test_a_busy_port_is_reported(program, server, model):
    assert "--port" in program("serve", "-m", model, "--port", server.port, status=1).stderr


def test_requests_queue_up_to_a_limit_and_a_hang_up_cancels(tmp_path, model):
    with serving(
        tmp_path, model, "-np", 1, "--queue", 2, "--keep-alive", 0.01, "-c", 200_000
    ) as server:
        first = server.send(TEXT, ENDLESS)
        server.wait_until(running=1)
        second = server.send(TEXT, ENDLESS)
        server.wait_until(running=1, waiting=1)
        third = server.send(MESSAGES, HI | {"stream": True})
        waiting = events(third.getresponse())
        assert [next(waiting)["type"] for _ in range(3)] == [
            "message_start",
            "ping",
            "message_delta",
        ]
        assert server.stats()["activity"]["requests_waiting"] == 2
        assert f"{MESSAGES}: waits behind 2 requests" in server.log.read_text()
        assert "--queue" in complaint(server, CHAT, HI, 429)
        second.close()
        server.wait_until(running=1, waiting=1)
        first.close()
        assert list(waiting)[-1]["type"] == "message_stop"
        requests = server.wait_until(running=0)["server"]["requests"]
        assert requests == {"completed": 1, "cancelled": 2, "failed": 0, "turned_away": 1}


def test_stopping_tells_clients_why(tmp_path, model):
    with serving(tmp_path, model, "-c", 200_000) as server:
        stream = events(server.send(TEXT, ENDLESS | {"stream": True}).getresponse())
        next(stream)
        server.process.send_signal(signal.SIGINT)
        assert "stopping" in list(stream)[-1]["error"]["message"]
        wait_for(lambda: server.process.poll() is not None)


def test_after_an_engine_fault_that_loading_cannot_mend_the_server_exits(tmp_path):
    model = write_small_model(tmp_path / "model.gguf")
    with serving(tmp_path, model, "--vram-slots", 4, "--ram-slots", 4, status=1) as server:
        server.ask(TEXT, SOUND[TEXT])
        os.truncate(model, 4096)
        stream = events(server.send(RESPONSES, {"input": "x", "stream": True}).getresponse())
        assert "model.gguf" in list(stream)[-1]["response"]["error"]["message"]
        wait_for(lambda: server.process.poll() is not None)
    assert "could not be loaded again" in server.log.read_text()
