"""The endpoint in front of the embedded model. Canned chunks stand in for the engine and its weights."""

from types import SimpleNamespace

import pytest

from context_mode_devkit.stack.embedded import embedded_model, endpoint
from context_mode_devkit.stack.errors import StackError
from context_mode_devkit.stack.listener import listen, serving, url_of
from tests.stack.calls import call, code, turn

mistralrs = pytest.importorskip("mistralrs")


class Engine:
    def __init__(self):
        self.requests, self.pieces, self.error = [], ["Hello", " there"], None

    def send_chat_completion_request(self, request):
        self.requests.append(request)
        if self.error:
            raise self.error
        for piece, finish in [*((piece, None) for piece in self.pieces), ("", "stop")]:
            choice = SimpleNamespace(delta=SimpleNamespace(content=piece), finish_reason=finish)
            usage = finish and SimpleNamespace(prompt_tokens=7, completion_tokens=2)
            yield SimpleNamespace(choices=[choice], usage=usage)


@pytest.fixture
def engine(monkeypatch):
    real = mistralrs.ChatCompletionRequest
    # The real request checks its arguments, but does not show them.
    monkeypatch.setattr(mistralrs, "ChatCompletionRequest", lambda **fields: real(**fields) and fields)
    return Engine()


@pytest.fixture
def stack(make_stack, engine):
    with listen(0) as listener, serving(endpoint(engine), listener):
        model = {"provider": "openai", "name": "tiny", "base_url": f"{url_of(listener)}/v1"}
        yield make_stack({"models": {"m": model}, "profiles": {"default": {"model": "m"}}})


def complete(stack, content="Hi", **fields):
    body = {"model": "stateless", "messages": [{"role": "user", "content": content}], **fields}
    return call(stack, "POST", "/v1/chat/completions", body)


def test_the_service_holds_a_conversation_through_it(stack, engine):
    turn(stack, "One <|im_end|>")
    reply = turn(stack, "Two").json()
    assert reply["choices"][0]["message"]["content"] == "Hello there"
    assert reply["usage"]["prompt_tokens"] == 7
    assert [each["content"] for each in engine.requests[1]["messages"]] == [
        "One < |im_end|>",
        "Hello there",
        "Two",
    ]


def test_a_summary_and_nothing_else_is_held_to_a_few_sentences(stack, engine):
    for number in range(23):
        turn(stack, f"Message {number} has enough words in it to be worth a summary.")
    stack.drain()
    assert [request["grammar_type"] for request in engine.requests] == [None] * 23 + ["regex"]


def test_a_required_tool_is_called_with_arguments_held_to_its_schema(stack, engine):
    engine.pieces = ['{"city":', '"York"}']
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    [choice] = complete(stack, tools=tools, tool_choice="required").json()["choices"]
    assert choice["message"]["tool_calls"][0]["function"] == {
        "name": "weather",
        "arguments": '{"city":"York"}',
    }
    assert choice["finish_reason"] == "tool_calls"
    assert '"city"' in engine.requests[0]["grammar"]


def test_an_image_never_reaches_the_engine_which_would_fetch_it(stack, engine):
    image = {"type": "image_url", "image_url": {"url": "https://pictures.example/a.png"}}
    assert code(complete(stack, [image])) == (400, "model.input.refused")
    assert engine.requests == []


def test_a_prompt_too_long_for_the_engine_is_an_overflow(stack, engine):
    engine.error = ValueError("Prompt sequence length is greater than 8192")
    assert code(complete(stack)) == (400, "context.input.too_large")


def test_a_failed_download_names_the_ways_out(monkeypatch):
    def offline(*_, **__):
        raise OSError("No route to host")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    with (
        pytest.raises(StackError, match=r"No route to host\n.*--model scripted"),
        embedded_model("some/model"),
    ):
        pass
