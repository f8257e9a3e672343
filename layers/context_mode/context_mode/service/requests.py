"""What the use cases take from a protocol, and give back to it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from context_mode.access.callers import Caller
from context_mode.core.errors import IdempotencyConflict, NotFound
from context_mode.core.messages import Attachment, Message, Text, ToolCall
from context_mode.core.prompt import Ask
from context_mode.core.replies import Delta
from context_mode.core.text import digest
from context_mode.core.turns import Address, Turn

Entry = TypeVar("Entry")

KEYED_TURNS = 8


class Attempt(NamedTuple):
    """What tells a request that is sent again from a new one."""

    fingerprint: str = ""
    """Digest of the request's body."""
    idempotency_key: str = ""
    sdk_retry: int | None = None
    """The value of `x-stainless-retry-count`."""

    @property
    def turns_needed(self) -> int:
        """How many of the newest turns `answered_in` looks at."""
        return KEYED_TURNS if self.idempotency_key else 1

    @property
    def mark(self) -> str:
        """What a running turn says of its request."""
        return f"{digest(self.idempotency_key) if self.idempotency_key else ''}:{self.fingerprint}"

    def marking(self, turn: Turn) -> Turn:
        return replace(turn, fingerprint=self.fingerprint, idempotency_key=self.idempotency_key)

    def is_running(self, mark: str) -> bool:
        """Whether the turn with this mark is the request's first try."""
        if self.idempotency_key and mark != self.mark and mark.startswith(self.mark.partition(":")[0]):
            raise _conflict()
        return mark == self.mark and bool(self.idempotency_key or self.sdk_retry)

    def answered_in(self, newest_first: Iterable[Turn]) -> Turn | None:
        """Only a key can tell: an SDK's retry of a refused "continue" looks like one of the "continue" before it."""
        for turn in islice(newest_first, KEYED_TURNS) if self.idempotency_key else ():
            if turn.idempotency_key == self.idempotency_key:
                if turn.fingerprint != self.fingerprint:
                    raise _conflict()
                if turn.outcome and (turn.outcome.erased or (turn.messages[-1].erased and not turn.messages[-1].calls)):
                    message = "This request was answered, and its reply has been deleted. Use a new key to ask again."
                    raise NotFound(message, code="response.deleted", param="Idempotency-Key")
                return turn
        return None


def _conflict() -> IdempotencyConflict:
    return IdempotencyConflict("This Idempotency-Key was used with another body.", param="Idempotency-Key")


@dataclass(frozen=True, slots=True)
class TurnRequest:
    caller: Caller
    profile: str
    ask: Ask
    deadline: float
    """Epoch seconds at which the function is stopped."""
    session_id: str | None = None
    """With a stateful profile, None is `session.id.missing`."""
    create: bool = True
    """An unknown session starts empty. Otherwise it is `NotFound`."""
    after: Address | None = None
    """The turn to continue from, in place of the newest."""
    resent: Literal["maybe", "always", "echo"] = "maybe"
    """How history in the input is read. `always`: it is the whole conversation. `echo`: it never starts a
    branch; what does not repeat the latest turns is appended."""
    stateless: bool = False
    """Read and store nothing, whatever the profile's mode."""
    store: bool = True
    """False reads the session, if there is one, and writes nothing."""
    streamed: bool = False
    resumable: bool = False
    """Its stream can be taken up again at any event."""
    attempt: Attempt = field(default_factory=Attempt)
    echo: Mapping[str, Any] = field(default_factory=dict)
    unstored: Address | None = None
    """The last item that the input refers to, and that was left out since its turn was not stored."""
    read_again: "Callable[[], TurnRequest] | None" = None

    @property
    def sameness(self) -> str:
        """What, beside its input, a regenerate has in common with the turn that it replaces."""
        return f"{self.profile} {self.after and self.after.turn}"


@dataclass(frozen=True, slots=True)
class Started:
    """The first event of a turn, before the model is called."""

    address: Address | None
    """Of the reply. None where nothing will be stored."""
    depth: int
    """The turn's place on its branch, from 1."""
    created_at: int
    profile: str
    echo: Mapping[str, Any] = field(default_factory=dict)
    at_once: bool = False
    """Its stream begins now, and not with the first delta: whoever reads it may want to stop or resume it."""


class Finished(NamedTuple):
    """The last event of a turn, after its commit. The turn has an outcome, and ends with the reply."""

    turn: Turn


TurnEvent = Started | Delta | Finished


@dataclass(frozen=True, slots=True)
class Item:
    """A message's text and images (slot 0), or one of its tool calls, which is then the message's only part."""

    address: Address
    message: Message

    @property
    def size(self) -> int:
        """The characters of its text, images, files and arguments."""
        parts = (part for part in self.message.parts if isinstance(part, Text | Attachment | ToolCall))
        return sum(
            len(p.text if isinstance(p, Text) else p.arguments if isinstance(p, ToolCall) else p.url) for p in parts
        )


FindItems = Callable[[Sequence[Address]], Iterator[Item | None]]
"""Yields the items in order: None for one of a turn that was never stored. Raises `NotFound` for any other."""


class Paging(NamedTuple):
    limit: int = 20
    newest_first: bool = True
    max_size: float = math.inf
    """Reading stops once a page's entries hold more characters."""


@dataclass(frozen=True)
class Page(Generic[Entry]):
    entries: list[Entry]
    has_more: bool
