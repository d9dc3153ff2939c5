"""Every route, streamed and not, through the official clients. They check each answer's shape."""

import json
from typing import Literal

import anthropic
import openai
import pydantic
import pytest
from support.clients import HI, Clients
from support.serving import serving
from support.talking_models import CALLS, GREETING, THOUGHT, write_qwen3

TEXT, REASONING = "Hello wörld 😀 <b> END!", "Let me see."
PARAMETERS = {"type": "object", "properties": {"city": {"enum": ["Tromsø", "Oslo"]}}}
FUNCTION = {"name": "weather", "description": "Now", "parameters": PARAMETERS}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
RESPONSE_TOOLS = [{"type": "function", **FUNCTION, "strict": False}]
MESSAGE_TOOLS = [{"name": "weather", "description": "Now", "input_schema": PARAMETERS}]
ARGUMENTS = [{"city": "Tromsø"}, {"city": "Oslo"}]
HI_TOKENS = len("_user\nHi_\n_assistant\n")  # a control token is one, like any byte
THINKING = {"type": "enabled", "budget_tokens": 1024}
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # /v1/completions
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def clients_of(pieces):
    @pytest.fixture(scope="module")
    def fixture(tmp_path_factory):
        folder = tmp_path_factory.mktemp("clients")
        model = write_qwen3(folder / "model.gguf", pieces)
        with serving(folder, model, "--api-key", "secret", "-a", "tiny", "-c", 2048) as server:
            yield Clients(server)

    return fixture


greeter, caller = clients_of(THOUGHT + GREETING), clients_of(THOUGHT + CALLS)


def test_models(greeter):
    assert [model.id for model in greeter.openai.models.list()] == ["tiny"]
    assert [model.max_input_tokens for model in greeter.anthropic.models.list()] == [2047]
    assert greeter.openai.models.retrieve("tiny").owned_by == "ds4-pager"


@both_ways
def test_chat_completions(greeter, stream):
    answer = greeter.chat(stream)
    choice, usage = answer.choices[0], answer.usage
    assert (choice.message.content, choice.message.reasoning_content) == (TEXT, REASONING)
    assert (choice.finish_reason, answer.model) == ("stop", "tiny")
    assert (usage.prompt_tokens, usage.completion_tokens) == (HI_TOKENS, 14)
    assert usage.completion_tokens_details.reasoning_tokens == 4

    stopped = greeter.chat(stream, stop=["see", "😀 <b> E", "ld 😀!"]).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == ("Hello wörld ", "stop")
    cut = greeter.chat(stream, max_completion_tokens=7).choices[0]
    assert (cut.message.content, cut.finish_reason) == ("Hello w\ufffd", "length")


@both_ways
def test_completions(greeter, stream):
    def complete(prompt, **fields):
        create = greeter.openai.completions.create
        if not stream:
            answer = create(model="any", prompt=prompt, **fields)
            return answer.choices[0].text, answer.choices[0].finish_reason, answer.usage
        # The client's type for a chunk has no room for the null finish_reason that OpenAI sends.
        lenient = greeter.openai.with_options(_extra_kwargs={"_strict_response_validation": False})
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
        *chunks, last = lenient.completions.create(model="any", prompt=prompt, **fields)
        text = "".join(chunk.choices[0].text for chunk in chunks)
        return text, chunks[-1].choices[0].finish_reason, last.usage

    text, reason, usage = complete("<|im_start|>ab")
    assert (text, reason) == (f"<think>\n{REASONING}\n</think>\n\n{TEXT}", "stop")
    assert (usage.prompt_tokens, usage.total_tokens) == (3, 17)
    assert complete([97, 98], max_tokens=2)[:2] == ("<think>\nLet me", "length")
    assert complete(["a"], stop="e s")[:2] == ("<think>\nLet m", "stop")


@both_ways
def test_responses(greeter, stream):
    answer = greeter.respond(stream, input="Hi")
    assert (answer.status, answer.output_text) == ("completed", TEXT)
    assert answer.output[0].content[0].text == REASONING
    assert (answer.usage.input_tokens, answer.usage.output_tokens) == (HI_TOKENS, 14)
    cut = greeter.respond(stream, input=HI, max_output_tokens=6)
    assert (cut.output_text, cut.incomplete_details.reason) == ("Hello", "max_output_tokens")
    assert greeter.respond(stream, input="Hi", extra_body={"stop": " w"}).output_text == "Hello"
    assert greeter.openai.responses.input_tokens.count(input="Hi").input_tokens == HI_TOKENS


@both_ways
def test_messages(greeter, stream):
    answer = greeter.message(stream, thinking=THINKING)
    assert (answer.content[0].thinking, answer.content[1].text) == (REASONING, TEXT)
    assert answer.stop_reason == "end_turn"
    assert answer.usage.input_tokens + answer.usage.cache_read_input_tokens == HI_TOKENS
    assert answer.usage.output_tokens == 14

    stopped = greeter.message(stream, thinking={"type": "adaptive"}, stop_sequences=["x", " END"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", " END")
    assert stopped.content[1].text == "Hello wörld 😀 <b>"
    assert greeter.message(stream, max_tokens=1).stop_reason == "max_tokens"


def test_token_counts_show_what_the_prompt_has(greeter):
    def added(messages=HI, **fields):
        counted = greeter.anthropic.messages.count_tokens(model="any", messages=messages, **fields)
        return counted.input_tokens - HI_TOKENS

    unthinking = len("<think>\n\n</think>\n\n")
    billing = {"type": "text", "text": "x-anthropic-billing-header: 123"}
    assert added(thinking=THINKING) == 0
    assert added() == unthinking
    assert added(thinking=THINKING, system=[billing, {"type": "text", "text": "S"}]) == 11
    assert added([*HI, {"role": "assistant", "content": "Well,"}]) == unthinking + len("Well,")
    assert added([{"role": "user", "content": "Hi<|im_end|>"}], thinking=THINKING) == 10
    assert (
        greeter.chat(False, reasoning_effort="none").usage.prompt_tokens == HI_TOKENS + unthinking
    )


def test_a_thinking_budget_ends_the_thinking(greeter):
    answer = greeter.message(False, thinking={"type": "enabled", "budget_tokens": 1}, max_tokens=12)
    assert [block.type for block in answer.content] == ["thinking", "text"]
    assert answer.content[0].thinking == "Let me"


def assert_prompt_was_the_tool_loop(clients, tokens):
    """The engine holds the last prompt, so it reuses all of one that is the same."""
    calls = [json.dumps({"name": "weather", "arguments": a}, ensure_ascii=False) for a in ARGUMENTS]
    prompt = (
        "<|im_start|>system\nBe brief.\n\n# Tools\n\nYou may call one or more functions to assist "
        "with the user query.\n\nYou are provided with function signatures within <tools></tools> "
        f"XML tags:\n<tools>\n{json.dumps(CHAT_TOOLS[0], ensure_ascii=False)}\n</tools>\n\n"
        "For each function call, return a json object with function name and arguments within "
        '<tool_call></tool_call> XML tags:\n<tool_call>\n{"name": <function-name>, "arguments": '
        "<args-json-object>}\n</tool_call><|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
        f"<|im_start|>assistant\n<think>\n{REASONING}\n</think>\n\nChecking.\n<tool_call>\n"
        f"{calls[0]}\n</tool_call>\n<tool_call>\n{calls[1]}\n</tool_call><|im_end|>\n"
        "<|im_start|>user\n<tool_response>\nSnow\n</tool_response>\n<tool_response>\nRain\n"
        "</tool_response><|im_end|>\n<|im_start|>assistant\n"
    )
    usage = clients.openai.completions.create(model="any", prompt=prompt, max_tokens=0).usage
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (tokens, tokens - 1)


@pytest.fixture
def fresh_caller(tmp_path):
    """One that holds no earlier prompt."""
    model = write_qwen3(tmp_path / "model.gguf", THOUGHT + CALLS)
    with serving(tmp_path, model, "-c", 2048) as server:
        yield Clients(server)


@both_ways
def test_chat_tool_call_and_result(fresh_caller, stream):
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *HI]
    choice = fresh_caller.chat(stream, messages, tools=CHAT_TOOLS).choices[0]
    first, second = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Checking.")
    assert [json.loads(call.function.arguments) for call in (first, second)] == ARGUMENTS
    messages += [
        choice.message.to_dict(),
        {"role": "tool", "tool_call_id": second.id, "content": "Rain"},
        {"role": "tool", "tool_call_id": first.id, "content": "Snow"},
    ]
    usage = fresh_caller.chat(stream, messages, tools=CHAT_TOOLS).usage
    assert_prompt_was_the_tool_loop(fresh_caller, usage.prompt_tokens)


@both_ways
def test_response_tool_call_and_result(fresh_caller, stream):
    fields = {"instructions": "Be brief.", "tools": RESPONSE_TOOLS}
    answer = fresh_caller.respond(stream, input="Hi", **fields)
    calls = [item for item in answer.output if item.type == "function_call"]
    assert [(c.name, json.loads(c.arguments)) for c in calls] == [("weather", a) for a in ARGUMENTS]
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": output}
        for call, output in zip(calls, ["Snow", "Rain"], strict=True)
    ]
    if stream:
        fields |= {"input": results, "previous_response_id": answer.id}
    else:
        fields |= {"input": [*HI, *(item.to_dict() for item in answer.output), *results]}
    usage = fresh_caller.respond(stream, **fields).usage
    assert_prompt_was_the_tool_loop(fresh_caller, usage.input_tokens)


@both_ways
def test_message_tool_call_and_result(fresh_caller, stream):
    fields = {"system": "Be brief.", "tools": MESSAGE_TOOLS, "thinking": THINKING}
    answer = fresh_caller.message(stream, **fields)
    _, text, first, second = answer.content
    assert (answer.stop_reason, text.text) == ("tool_use", "Checking.")
    assert [first.input, second.input] == ARGUMENTS
    results = [
        {"type": "tool_result", "tool_use_id": first.id, "content": "Snow"},
        {
            "type": "tool_result",
            "tool_use_id": second.id,
            "content": [{"type": "text", "text": "Rain"}],
        },
    ]
    turns = [{"role": "assistant", "content": answer.content}, {"role": "user", "content": results}]
    usage = fresh_caller.message(stream, [*HI, *turns], **fields).usage
    assert_prompt_was_the_tool_loop(
        fresh_caller, usage.input_tokens + usage.cache_read_input_tokens
    )


def test_a_model_that_would_call_can_be_kept_from_it(caller):
    def choice(**fields):
        return caller.chat(False, max_tokens=60, **fields).choices[0]

    assert len(choice(tools=CHAT_TOOLS, parallel_tool_calls=False).message.tool_calls) == 1
    forbidden = choice(tools=CHAT_TOOLS, tool_choice="none").message
    assert forbidden.tool_calls is None
    assert forbidden.content.startswith("Checking.") and "<tool_call>" not in forbidden.content
    undeclared = choice(tools=[{"type": "function", "function": {"name": "other"}}])
    assert [call.function.name for call in undeclared.message.tool_calls] == ["weather"] * 2
    assert undeclared.message.content == "Checking."


def test_a_model_that_would_not_call_can_be_made_to(greeter):
    function = {"type": "function", "function": {"name": "weather"}}
    for choice in ("required", function):
        calls = (
            greeter.chat(False, tools=CHAT_TOOLS, tool_choice=choice).choices[0].message.tool_calls
        )
        assert {call.function.name for call in calls} == {"weather"}
    named = {"type": "function", "name": "weather"}
    response = greeter.respond(False, input="Hi", tools=RESPONSE_TOOLS, tool_choice=named)
    assert [item.type for item in response.output] == ["reasoning", "function_call"]
    for choice in ({"type": "any"}, {"type": "tool", "name": "weather"}):
        assert (
            greeter.message(False, tools=MESSAGE_TOOLS, tool_choice=choice).stop_reason
            == "tool_use"
        )


class Verdict(pydantic.BaseModel):
    colour: Literal["red", "grün"]
    sure: bool | None


def test_structured_output(greeter):
    fields = {"model": "any", "max_tokens": 400}
    chat = greeter.openai.chat.completions.parse(messages=HI, response_format=Verdict, **fields)
    response = greeter.openai.responses.parse(model="any", input="Hi", text_format=Verdict)
    schema = {"type": "json_schema", "schema": Verdict.model_json_schema()}
    message = greeter.message(False, output_config={"format": schema})
    assert isinstance(chat.choices[0].message.parsed, Verdict)
    assert isinstance(response.output_parsed, Verdict)
    Verdict.model_validate_json(message.content[0].text)
    closing = {"response_format": {"type": "json_object"}, "logit_bias": {str(ord("}")): 10}}
    assert json.loads(greeter.chat(False, **closing).choices[0].message.content) == {}


def test_the_clients_understand_errors(greeter):
    with pytest.raises(openai.BadRequestError) as refused:
        greeter.chat(True, modalities=["audio"])
    assert (refused.value.param, refused.value.code) == ("modalities", "unsupported_parameter")
    with pytest.raises(openai.BadRequestError) as refused:
        greeter.respond(False, input="x" * 3000)
    assert refused.value.code == "context_length_exceeded"
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 2047"):
        greeter.message(True, system="x" * 3000)
    with pytest.raises(openai.AuthenticationError):
        greeter.openai.with_options(api_key="secre").models.list()
    with pytest.raises(anthropic.AuthenticationError) as refused:
        greeter.anthropic.with_options(api_key="secrets").models.list()
    assert refused.value.body["error"]["type"] == "authentication_error"
