"""All that is held of an end user, as one sequence that can be read on from any place."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from context_mode.access.callers import Caller, Owner
from context_mode.core.turns import Address, Fact, Summary, Turn
from context_mode.service import conversations, items, memories, rights, usage
from context_mode.service.conversations import Conversation
from context_mode.service.requests import Item
from context_mode.service.wiring import Services
from context_mode.store.heads import Head, partition_of
from context_mode.store.summaries import Summaries

_USER, _MEMORIES, _USAGE, _SESSIONS = range(4)
_ITSELF, _TURNS, _SUMMARIES = range(3)
_SESSIONS_AT_ONCE = 25


class Place(NamedTuple):
    """Entries come in this order. A place stays good when what stood there is deleted."""

    section: int = -1
    name: str = ""
    part: int = _ITSELF
    turn: int = 0
    position: int = -1
    slot: int = 0

    @property
    def in_session(self) -> bool:
        return self.section >= _SESSIONS


@dataclass(frozen=True, slots=True)
class HeldConversation:
    conversation: Conversation
    last_turn: int
    """Of the active branch."""


@dataclass(frozen=True, slots=True)
class HeldTurn:
    address: Address
    turn: Turn


Held = Owner | Fact | usage.Used | HeldConversation | HeldTurn | Item | Summary


def entries(services: Services, caller: Caller, after: Place) -> Iterator[tuple[Place, Held]]:
    """Read only as far as they are taken. Each conversation is followed by its turns, each with its items."""
    rights.require_user(caller)
    return (entry for entry in _from(services, caller, after) if entry[0] > after)


def _from(services: Services, caller: Caller, start: Place) -> Iterator[tuple[Place, Held]]:
    yield Place(_USER), caller.owner
    if start.section <= _MEMORIES:
        facts = {
            Place(_MEMORIES, f"{fact.created_at:012d}{fact.id}"): fact for fact in memories.browse(services, caller)
        }
        yield from sorted(facts.items())
    if start.section <= _USAGE:
        rows = {Place(_USAGE, f"{used.day:06d}{used.profile}"): used for used in usage.history(services, caller)}
        yield from sorted(rows.items())
    first = start.name if start.in_session else ""
    heads = services.sessions.heads.by_id(partition_of(caller.owner), first, page=_SESSIONS_AT_ONCE)
    for batch in conversations.stored(services, heads, _SESSIONS_AT_ONCE):
        for (head, hint, _), conversation in zip(batch, conversations.described(services, caller, batch), strict=True):
            here = Place(_SESSIONS, head.key.id)
            yield here, HeldConversation(conversation, hint.tip)
            yield from _inside(services, caller, head, max(here, start))


def _inside(services: Services, caller: Caller, head: Head, start: Place) -> Iterator[tuple[Place, Held]]:
    turns, here = services.sessions.turns(head), Place(_SESSIONS, head.key.id, _TURNS)
    for turn in turns.committed(max(start.turn, 1)) if start.part <= _TURNS else ():
        address = head.address(turn.number, turn.author)
        yield here._replace(turn=turn.number), HeldTurn(address, items.turn_as_seen(caller, turn))
        for item in items.seen_by(caller, items.items_of(address, turn)):
            place = here._replace(turn=turn.number, position=item.address.position, slot=item.address.slot)
            if place > start:
                yield place, items.loaded(turns, [item])[0]
    if caller.trusted:
        for summary in Summaries(services.table, head).made(start.turn if start.part == _SUMMARIES else 0):
            yield here._replace(part=_SUMMARIES, turn=summary.through), summary
