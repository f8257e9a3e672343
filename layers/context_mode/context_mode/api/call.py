"""One request as a route sees it, whichever function it came to, and what a route answers."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote

from context_mode.access.callers import Caller, as_written, caller_from
from context_mode.api.fields import read_json
from context_mode.api.headers import Headers
from context_mode.core.errors import ServiceError
from context_mode.core.prompt import Ask
from context_mode.core.replies import Delta
from context_mode.core.text import digest
from context_mode.core.turns import Address, Turn
from context_mode.observe import Trace
from context_mode.service.requests import Attempt, Item, Started, TurnEvent, TurnRequest
from context_mode.service.usage import log_names
from context_mode.service.wiring import Services

Json = dict[str, Any]

# Streams are ASCII: some clients also end a line at U+0085 or U+2028.
stream_json = json.JSONEncoder(separators=(",", ":")).encode
_canonical = json.JSONEncoder(sort_keys=True).encode
_TEMPORARY = "temporary:"


def attempt_at(action: str, body: Json, headers: Headers) -> Attempt:
    return Attempt(digest(action, _canonical(body)), headers.idempotency_key, headers.sdk_retry)


@dataclass
class Call:
    services: Services
    authorizer: Mapping[str, Any]
    headers: Headers
    query: Mapping[str, str]
    read_body: Callable[[], bytes]
    deadline: float
    trace: Trace
    unstored: Address | None = None
    """The last item that `find_items` found no stored turn for."""

    @cached_property
    def caller(self) -> Caller:
        caller = caller_from(self.authorizer, self.headers.user)
        self.trace.note(**log_names(caller))
        return caller

    @cached_property
    def body(self) -> Json:
        raw = self.read_body()
        self.trace.note(message_length=len(raw))
        return read_json(raw)

    def find_items(self, addresses: Sequence[Address]) -> Iterator[Item | None]:
        from context_mode.service import items  # Few turns refer to items.

        for address, item in zip(addresses, items.get(self.services, self.caller, addresses), strict=True):
            self.unstored = self.unstored if item else address
            yield item

    def turn_request(
        self, profile: str, ask: Ask, *, stateless: bool = False, echo: Mapping[str, Any] = {}, **fields: Any
    ) -> TurnRequest:
        """Adds what the headers say, which is the same in both chat protocols."""
        temporary = (fields.get("session_id") or "").startswith(_TEMPORARY) and self.headers.resends_history
        if not self.caller.trusted:
            ask = replace(
                ask, messages=tuple(replace(m, metadata=as_written(self.caller, m.metadata)) for m in ask.messages)
            )
        return TurnRequest(
            self.caller,
            profile,
            ask,
            self.deadline,
            stateless=stateless or temporary or self.headers.is_task,
            attempt=attempt_at("turn", self.body, self.headers),
            echo=as_written(self.caller, echo),
            **fields,
        )


class Writer(Protocol):
    """Writes a turn's events in one protocol: streamed, from `opening` to `closing` or `failure`, or `whole`."""

    def opening(self) -> str: ...

    def delta(self, delta: Delta) -> str: ...

    def closing(self, turn: Turn) -> str: ...

    def failure(self, error: ServiceError) -> str: ...

    def whole(self, turn: Turn) -> Json: ...


class TurnAnswer(NamedTuple):
    """The answer of a route that takes or follows a turn."""

    started: Started
    events: Iterator[TurnEvent]
    """Those after `started`. They must be read to their end."""
    writer: Writer
    streamed: bool

    @classmethod
    def of(cls, events: Iterator[TurnEvent], writer: Callable[[Started], Writer], *, streamed: bool) -> "TurnAnswer":
        started = next(events)
        assert isinstance(started, Started)
        return cls(started, events, writer(started), streamed)

    @classmethod
    def taking(cls, call: Call, request: TurnRequest, writer: Callable[[Started], Writer]) -> "TurnAnswer":
        from context_mode.service.turn import take_turn  # The sessions function has no use for the providers.

        length = len(request.ask.messages[-1].text) if request.ask.messages else 0
        call.trace.enter(session_id=request.session_id, message_length=length, streamed=request.streamed)
        return cls.of(take_turn(call.services, request, call.trace), writer, streamed=request.streamed)


class Route(NamedTuple):
    method: str
    path: str
    action: Callable[..., Json | TurnAnswer]
    """Takes the call, and the path's `{names}`."""
    query: tuple[str, ...] = ()
    """The parameters that it takes."""
    streams: bool = False
    """It is the chat function's, and so needs an entry in the template."""
    operation: str = ""
    """Its name in the logs, if that is not its action's."""

    def arguments(self, path: str) -> dict[str, str] | None:
        """None if the path is another route's."""
        names, given = self.path.split("/"), path.rstrip("/").split("/")
        pairs = list(zip(names, given, strict=False))
        if len(names) != len(given) or not all(value if "{" in name else value == name for name, value in pairs):
            return None
        return {name[1:-1]: unquote(value) for name, value in pairs if "{" in name}
