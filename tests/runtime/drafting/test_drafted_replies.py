"""Through the server: whatever steers the sampling, drafts change no word and no probability."""

import pytest
from support.serving import serving
from support.talking_models import write_random_v4

SCHEMA = {
    "type": "object",
    "properties": {"kind": {"enum": ["cat", "dog"]}, "names": {"type": "string", "maxLength": 20}},
    "required": ["kind", "names"],
}
PLAIN = {"thinking_budget": 0}
SETTINGS = [
    PLAIN | {"temperature": 0},
    PLAIN | {"temperature": 0.8, "top_k": 3},
    PLAIN | {"temperature": 0, "frequency_penalty": 0.3, "presence_penalty": 0.2},
    PLAIN | {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    PLAIN | {"temperature": 1, "stop": list("aeiou")},
    {"temperature": 0, "thinking_budget": 11},
]


def converse(server):
    """Each turn goes on from the one before, so that it resumes from within a pass."""
    messages, choices = [], []
    for seed, settings in enumerate(SETTINGS):
        messages.append({"role": "user", "content": f"Question {seed}?"})
        body = {"messages": messages, "seed": seed, "max_tokens": 60, "logprobs": True}
        reply = server.ask("/v1/chat/completions", body | settings)
        choices.append((reply["choices"][0], reply["usage"]))
        messages.append(reply["choices"][0]["message"])
    return choices


@pytest.mark.parametrize("drafter", ["lookup", "model"])
def test_a_conversation_is_the_same_with_drafts(tmp_path, monkeypatch, drafter):
    model = write_random_v4(tmp_path / "v4.gguf")
    with serving(tmp_path / "plain", model, "-c", 2048, "--draft", "off") as server:
        expected = converse(server)
    monkeypatch.setenv("DS4P_STAGGER", "on")
    named = ("-md", model) if drafter == "model" else ()
    with serving(tmp_path / "drafted", model, "-c", 2048, "--draft", "on", *named) as server:
        assert converse(server) == expected
        draft = server.stats()["draft"]
    assert draft["proposed"] > draft["kept"] > 0
    assert {choice["finish_reason"] for choice, _ in expected} == {"stop", "length"}
