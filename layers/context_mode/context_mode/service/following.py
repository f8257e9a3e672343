"""A response as any instance finds it, running or stored: read it, follow it, stop it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from context_mode.access.callers import Caller
from context_mode.core.errors import InvalidRequest, ModelUnavailable, NotFound, SessionBusy
from context_mode.core.replies import Delta, Restart, TextDelta, deltas_of, from_plain
from context_mode.core.turns import Address, Turn
from context_mode.service import items
from context_mode.service.requests import Finished, Item, Page, Paging, Started, TurnEvent
from context_mode.service.wiring import Services
from context_mode.store import codec
from context_mode.store.heads import Head, SessionKey, unknown_session
from context_mode.store.leases import MAX_FOLLOWERS, POLL_SECONDS, STALL_SECONDS, Holder, holder_of
from context_mode.store.running import EVENTS, INPUT, Log

_LAST_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Running:
    address: Address
    started_at: int


def running_in(head: Head, tip: int) -> Running | None:
    """`tip` is the session's newest turn, which may be the holder's own if its release was lost."""
    holder = holder_of(head)
    return Running(holder.address(head), holder.since) if holder and holder.profile and holder.turn > tip else None


def read(services: Services, caller: Caller, address: Address) -> Started | Turn:
    """A running turn by its first event, or else the stored one."""
    found = _Onlooker(services, caller, address)
    for entry in found.entries(EVENTS, until=time.time() + STALL_SECONDS):
        return found.started(entry)
    if holder := found.holder():
        # It does not answer, and may have crashed. Until its deadline nobody can tell.
        return Started(address, 0, holder.since, holder.profile)
    return items.get_turn(services, caller, address)


def inputs(services: Services, caller: Caller, address: Address, paging: Paging, after: Address | None) -> Page[Item]:
    """What the response's request brought."""
    found = _Onlooker(services, caller, address)
    for entry in found.entries(INPUT, until=time.time() + STALL_SECONDS):
        turns = [codec.load(Turn, turn) for turn in entry]
        return items.items_page(caller, address, turns[::-1] if paging.newest_first else turns, paging, after)
    if found.holder():
        raise SessionBusy("This turn is running, and has not shown its input yet. Try again.")
    return items.inputs(services, caller, address, paging, after)


def follow(
    services: Services, caller: Caller, address: Address, deadline: float, *, resuming: bool = False
) -> Iterator[TurnEvent]:
    """The turn's events from its start, and then as they happen. `resuming` needs the first stream's numbers."""
    found, given = _Onlooker(services, caller, address), None
    if (holder := found.holder()) and not services.leases.follow(found.key, holder):
        raise SessionBusy(f"A turn takes {MAX_FOLLOWERS} followers. Read the response when it has ended.")
    for entry in found.entries(EVENTS, until=deadline - _LAST_SECONDS, ask=False):
        if given is None:
            given = 0
            yield replace(found.started(entry), at_once=True)
        else:
            given += len(entry)
            yield from _seen_by(caller, [from_plain(delta) for delta in entry])
    if found.holder():
        raise SessionBusy("This turn is still running. Follow it again.")
    try:
        turn = items.get_turn(services, caller, address)
    except NotFound:
        if holder is None:
            raise
        raise _broke_off() from None
    assert turn.outcome
    if resuming and turn.outcome.streamed and not turn.outcome.pieces:
        message = (
            "Only a response that was made with `background: true` can be resumed. Follow this one from its start."
        )
        raise InvalidRequest(message, param="starting_after")
    yield from replay(caller, address, turn, given)


def replay(caller: Caller, address: Address, turn: Turn, given: int | None = None) -> Iterator[TurnEvent]:
    """A stored turn's events. If some deltas have been `given`, the rest."""
    assert turn.outcome
    if given is None:
        reply = replace(address, turn=turn.number, author=turn.author, position=len(turn.messages) - 1)
        yield Started(reply, turn.lineage.depth, turn.created_at, turn.outcome.profile, turn.outcome.echo)
    deltas = deltas_of(turn.reply, turn.outcome.pieces)
    yield from _seen_by(caller, deltas[given:])
    yield Finished(turn)


def cancel(services: Services, caller: Caller, address: Address) -> None:
    """Stop the turn if it runs, and wait a little for it to be stored."""
    found = _Onlooker(services, caller, address)
    if holder := found.holder():
        services.leases.stop(found.key, holder)
        for _ in found.moments(until=time.time() + STALL_SECONDS):
            pass


def cancel_in(services: Services, caller: Caller, session_id: str) -> None:
    """Stop whichever turn of the session runs."""
    if (head := services.sessions.heads.get(SessionKey.of(caller.owner, session_id))) is None:
        raise unknown_session(session_id)
    if holder := holder_of(head):
        cancel(services, caller, holder.address(head))


class _Onlooker:
    def __init__(self, services: Services, caller: Caller, address: Address) -> None:
        self.key = SessionKey.of(caller.owner, address.session_id)
        self._services = services
        self._caller = caller
        self._address = address
        self._holder = self._find(surely=True)

    def holder(self) -> Holder | None:
        """The turn, if it was running when last looked for."""
        return self._holder

    def moments(self, until: float) -> Iterator[None]:
        """Yields a few times a second, while the turn runs."""
        for looks in count(1):
            if not self._holder or time.time() > until:
                return
            yield
            time.sleep(POLL_SECONDS)
            self._holder = self._find(surely=looks % 5 == 0)

    def entries(self, what: int, until: float, *, ask: bool = True) -> Iterator[Any]:
        if self._holder and ask:
            self._services.leases.show(self.key, self._holder, what)
        log = Log(self._services.table, self._address, what)
        for _ in self.moments(until):
            yield from log.news()

    def started(self, entry: Any) -> Started:
        started = codec.load(Started, entry)
        return replace(started, echo=items.settings_as_seen(self._caller, started.echo))

    def _find(self, *, surely: bool) -> Holder | None:
        """It takes one more read to be sure that the turn has not committed, and then lost its release."""
        head, address = self._services.sessions.heads.get(self.key), self._address
        holder = holder_of(head) if head and head.generation == address.generation else None
        if not (head and holder and holder.profile and holder.author == address.author):
            return None
        return self._services.leases.at_work(head) if surely else holder


def _seen_by(caller: Caller, deltas: Sequence[Delta | Restart]) -> Iterator[Delta]:
    for delta in deltas:
        if isinstance(delta, Restart):
            raise _broke_off()
        if caller.trusted or isinstance(delta, TextDelta):
            yield delta


def _broke_off() -> ModelUnavailable:
    return ModelUnavailable("The turn broke off before its reply was stored.")
