"""The chat function, for routes that may stream: an ASGI app behind Lambda Web Adapter."""

import json
import time
import uuid
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from context_mode import api
from context_mode.api import ids, limits
from context_mode.api.call import Call, TurnAnswer
from context_mode.api.errors import as_service_error, envelope, error_headers
from context_mode.api.headers import Headers, response_headers
from context_mode.core.replies import Delta
from context_mode.core.text import json_bytes
from context_mode.handlers.relay import Ending, Event, Relay, Send
from context_mode.service.requests import Finished, Started
from context_mode.service.wiring import Services

Receive = Callable[[], Awaitable[Event]]

_SECONDS_WITHOUT_ADAPTER = 120


class _Invocation(NamedTuple):
    method: str
    path: str
    query: dict[str, str]
    headers: Headers
    body: bytes
    request_id: str
    deadline: float
    authorizer: dict[str, Any]


def prepare(services: Services) -> None:
    """Load what every turn needs. Call it while Lambda starts the function, when its CPU is not yet rationed."""
    for module in ("api.chat", "service.turn"):
        import_module(f"context_mode.{module}")
    _ = services.config, services.models, services.leases


def create_app(
    services: Services, *, keep_alive_seconds: float = 15
) -> Callable[[Event, Receive, Send], Awaitable[None]]:
    async def app(scope: Event, receive: Receive, send: Send) -> None:
        if scope["path"] == "/ready":
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": b"ready"})
        elif (body := await _body(receive)) is not None:
            invocation = _invocation(scope, body)
            headers = response_headers(services.settings, invocation.headers, invocation.request_id)
            relay = Relay(send, headers, keep_alive_seconds)
            await relay.run(lambda: _answer(services, invocation, relay))

    return app


def _answer(services: Services, it: _Invocation, relay: Relay) -> Ending:
    """Never raises. The exit line is logged before the response ends, since the sandbox may freeze then."""
    answer = None
    try:
        match = api.match(services.settings, it.method, it.path, streams=True)
        with match.traced(services.settings, it.request_id) as trace:
            answer = match.answer(
                Call(services, it.authorizer, it.headers, it.query, lambda: it.body, it.deadline, trace)
            )
            return _written(answer, relay) if isinstance(answer, TurnAnswer) else Ending(200, {}, json_bytes(answer))
    except Exception as failure:
        error = as_service_error(failure)
        events = answer.writer.failure(error) if isinstance(answer, TurnAnswer) else ""
        return Ending(error.status, error_headers(error), json_bytes(envelope(error)), events)


def _written(answer: TurnAnswer, relay: Relay) -> Ending:
    writer, headers = answer.writer, _turn_headers(answer.started)
    if answer.streamed:
        relay.offer(headers, writer.opening(), at_once=answer.started.at_once)
    for event in answer.events:
        if isinstance(event, Finished):
            turn = event.turn
        elif answer.streamed and isinstance(event, Delta):
            relay.write(writer.delta(event))
    if answer.streamed:
        return Ending(200, headers, events=writer.closing(turn))
    return Ending(200, headers, json_bytes(writer.whole(turn)))


def _turn_headers(started: Started) -> dict[str, str]:
    if (address := started.address) is None:
        return {}
    return {
        "X-Session-Id": address.session_id,
        "X-Session-Turn": str(started.depth),
        "X-Response-Id": ids.response_id(address),
    }


async def _body(receive: Receive) -> bytes | None:
    """None if the client has gone. Past the limit, only enough is kept to refuse it."""
    chunks, size = [], 0
    while (event := await receive())["type"] == "http.request":
        if size <= limits.BODY_BYTES:
            chunks.append(event.get("body", b""))
            size += len(chunks[-1])
        if not event.get("more_body"):
            return b"".join(chunks)
    return None


def _invocation(scope: Event, body: bytes) -> _Invocation:
    # As UTF-8, like a proxy event's, so that a user's id is the same in both functions.
    headers = Headers((name.decode("latin-1"), value.decode(errors="replace")) for name, value in scope["headers"])
    # The adapter overwrites both headers, and nothing else can reach this port.
    gateway: dict[str, Any] = json.loads(headers.get("x-amzn-request-context") or "{}")
    function: dict[str, Any] = json.loads(headers.get("x-amzn-lambda-context") or "{}")
    return _Invocation(
        method=scope["method"],
        path=scope["raw_path"].decode("latin-1"),
        query=dict(parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)),
        headers=headers,
        body=body,
        request_id=gateway.get("requestId") or function.get("request_id") or str(uuid.uuid4()),
        deadline=function.get("deadline", 0) / 1000 or time.time() + _SECONDS_WITHOUT_ADAPTER,
        authorizer=gateway.get("authorizer") or {},
    )
