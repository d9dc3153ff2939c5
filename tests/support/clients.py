"""OpenAI's and Anthropic's official clients, set to check the shape of every answer."""

import anthropic
import openai

HI = [{"role": "user", "content": "Hi"}]


class Clients:
    """Each method gives the final answer, which the client itself assembles from a stream."""

    def __init__(self, server):
        options = {"api_key": "secret", "max_retries": 0, "_strict_response_validation": True}
        self.openai = openai.OpenAI(base_url=f"{server.url}/v1", **options)
        self.anthropic = anthropic.Anthropic(base_url=server.url, **options)

    def chat(self, stream, messages=HI, **fields):
        completions = self.openai.chat.completions
        if not stream:
            return completions.create(model="any", messages=messages, **fields)
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in completions.create(model="any", messages=messages, **fields):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    def respond(self, stream, **fields):
        if not stream:
            return self.openai.responses.create(model="any", **fields)
        with self.openai.responses.stream(model="any", **fields) as answer:
            events = list(answer)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        done = [event.item for event in events if event.type == "response.output_item.done"]
        response = events[-1].response
        assert "".join(deltas) == response.output_text
        assert [item.id for item in done] == [item.id for item in response.output]
        return response

    def message(self, stream, messages=HI, **fields):
        fields = {"model": "any", "max_tokens": 2000, "messages": messages, **fields}
        if not stream:
            return self.anthropic.messages.create(**fields)
        with self.anthropic.messages.stream(**fields) as answer:
            return answer.get_final_message()
