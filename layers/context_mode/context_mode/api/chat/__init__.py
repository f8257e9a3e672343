"""Chat Completions: its route."""

from functools import partial

from context_mode.api.call import Call, Route, TurnAnswer
from context_mode.api.chat.parse import ChatRequest, read
from context_mode.api.chat.write import ChatWriter
from context_mode.api.fields import parse


def create_completion(call: Call) -> TurnAnswer:
    trusted = call.caller.trusted  # Reasoning can quote the system prompt, which a JWT may not read.
    body = parse(ChatRequest, call.body)
    with_usage = bool((body.stream_options or {}).get("include_usage"))
    return TurnAnswer.taking(call, read(call, body), partial(ChatWriter, with_usage=with_usage, with_reasoning=trusted))


ROUTES = (Route("POST", "/v1/chat/completions", create_completion, streams=True, operation="chat.completions"),)
