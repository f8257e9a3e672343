"""Add, read and annotate a conversation's items, and read its branches and responses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, Literal

from context_mode.access.callers import SERVERS, Caller, as_seen, as_written
from context_mode.core import items as slots
from context_mode.core.errors import InvalidRequest, NotFound
from context_mode.core.messages import Message, Ref, Text
from context_mode.core.turns import Address, Turn
from context_mode.observe import Trace
from context_mode.service import importing, revising, rights
from context_mode.service.branches import branch_named, turn_at
from context_mode.service.requests import Attempt, Item, Page, Paging
from context_mode.service.wiring import Services
from context_mode.store.heads import Head, SessionKey
from context_mode.store.leases import is_turn_author
from context_mode.store.turns import Turns

_READ_TOGETHER = 100
_BY_SLOT = "by_slot"
"""In the metadata of a message with several items: what has been replaced for one of them alone."""


Session = Address | Head
"""Whatever names a session and its generation."""


def items_of(session: Session, turn: Turn) -> list[Item]:
    return [
        Item(Address(session.session_id, session.generation, turn.number, turn.author, *slot), message)
        for slot, message in slots.items(turn)
    ]


def seen_by(caller: Caller, items: Iterable[Item]) -> Iterator[Item]:
    """Those that the caller may read, with the metadata that it may read. No stored item reaches a caller otherwise."""
    for item in items:
        if caller.trusted or slots.is_visible(item.message):
            if not (kept := dict(item.message.metadata)):
                yield item
                continue
            kept |= kept.pop(_BY_SLOT, {}).get(str(item.address.slot), {})
            yield Item(item.address, replace(item.message, metadata=as_seen(caller, kept)))


def loaded(turns: Turns, items: Sequence[Item]) -> list[Item]:
    """With the bytes of their images and files, of which a stored turn holds only references."""
    messages = turns.loaded([item.message for item in items])
    return [Item(item.address, message) for item, message in zip(items, messages, strict=True)]


def settings_as_seen(caller: Caller, echo: Mapping[str, Any]) -> Mapping[str, Any]:
    return {name: value for name, value in as_seen(caller, echo).items() if caller.trusted or name == SERVERS}


def turn_as_seen(caller: Caller, turn: Turn) -> Turn:
    """With as much of its reply and its request's settings as the caller may read."""
    if not turn.outcome:
        return turn
    echo, reply = settings_as_seen(caller, turn.outcome.echo), turn.messages[-1]
    if not caller.trusted:
        reply = replace(reply, parts=tuple(part for part in reply.parts if isinstance(part, Text)))
    return replace(turn, messages=(*turn.messages[:-1], reply), outcome=replace(turn.outcome, echo=echo))


def add(
    services: Services,
    caller: Caller,
    session_id: str,
    messages: Sequence[Message],
    previous: Address | Literal["root"] | None,
    attempt: Attempt,
    deadline: float,
    trace: Trace,
) -> list[Item]:
    """At the end of the active branch, or after a `previous` item, which starts a branch unless it ends one."""
    if previous:
        rights.require_trust(caller, "choose where items go")
    after = _turn_ended_by(services, caller, previous) if isinstance(previous, Address) else 0 if previous else None
    head, new = importing.store(services, caller, session_id, messages, deadline, trace, after=after, attempt=attempt)
    added = [item for turn in new for item in seen_by(caller, items_of(head, turn))]
    return loaded(services.sessions.turns(head), added)


def _turn_ended_by(services: Services, caller: Caller, address: Address) -> int:
    _, turn, _ = located_item(services, caller, address)
    if items_of(address, turn)[-1].address != address:
        message = "A branch starts between turns. `previous_item_id` must name the last item with its `turn`."
        raise InvalidRequest(message, param="previous_item_id")
    return turn.number


def browse(
    services: Services,
    caller: Caller,
    session_id: str,
    paging: Paging,
    after: Address | None,
    branch: str | None = None,
) -> Page[Item]:
    """A branch's items, by default the active one's."""
    turns, tip = opened_at(services, caller, session_id, branch, after)
    page = items_page(caller, turns.head, along(turns, tip, after.turn if after else 0, paging), paging, after)
    return replace(page, entries=loaded(turns, page.entries))


def get_one(services: Services, caller: Caller, address: Address) -> Item:
    turns, _, item = located_item(services, caller, address)
    return loaded(turns, [item])[0]


def annotate(services: Services, caller: Caller, address: Address, sent: Mapping[str, Any]) -> Item:
    """Replace the metadata that is this caller's to replace."""
    turns, turn, _ = located_item(services, caller, address)
    alone = len(list(slots.items_in(turn.messages[address.position]))) == 1
    written, slot = as_written(caller, sent), str(address.slot)

    def changed(kept: Mapping[str, Any]) -> Mapping[str, Any]:
        if alone and _BY_SLOT not in kept:
            return {**kept, **written}
        by_slot = kept.get(_BY_SLOT, {})
        return {**kept, _BY_SLOT: {**by_slot, slot: {**by_slot.get(slot, {}), **written}}}

    revising.change_metadata(services, turns.head, Ref(address.turn, address.position), changed)
    return get_one(services, caller, address)


def get(services: Services, caller: Caller, addresses: Sequence[Address]) -> Iterator[Item | None]:
    """Items of whatever sessions, as `FindItems` describes."""
    for start in range(0, len(addresses), _READ_TOGETHER):
        batch = [(SessionKey.of(caller.owner, at.session_id), at) for at in addresses[start : start + _READ_TOGETHER]]
        opened = services.sessions.holding([(key, address.turn) for key, address in batch])
        for key, address in batch:
            turn = turn_at(opened[key], address) if key in opened else None
            if not turn and is_turn_author(key, address.author):
                yield None
            else:
                item = _item_at(caller, turn, address)
                yield loaded(opened[key], [item])[0]


def get_turn(services: Services, caller: Caller, address: Address) -> Turn:
    return turn_as_seen(caller, located_response(services, caller, address)[1])


def inputs(services: Services, caller: Caller, address: Address, paging: Paging, after: Address | None) -> Page[Item]:
    """What the response's request brought."""
    turns, turn = located_response(services, caller, address)
    if paging.newest_first:
        start = min(after.turn, turn.number) if after else turn.number
        written: Iterable[Turn] = takewhile(lambda each: each.author == turn.author, turns.ancestors(start, page=2))
    else:
        start = max(turns.written_from(turn), after.turn if after else 0)
        following = turns.branch_ascending(turn, start, page=paging.limit + 2)
        written = (each for each in following if each.author == turn.author)
    brought = (replace(turn, messages=turn.messages[:-1]) if each.number == turn.number else each for each in written)
    page = items_page(caller, address, brought, paging, after)
    return replace(page, entries=loaded(turns, page.entries))


def located_item(services: Services, caller: Caller, address: Address) -> tuple[Turns, Turn, Item]:
    turns, turn = _located(services, caller, address)
    if not (turns and turn):
        raise _unknown_item()
    return turns, turn, _item_at(caller, turn, address)


def located_response(services: Services, caller: Caller, address: Address) -> tuple[Turns, Turn]:
    turns, turn = _located(services, caller, address)
    if turns and turn and turn.outcome and not turn.outcome.erased:
        return turns, turn
    raise NotFound("There is no such response.", code="response.not_found")


def _located(services: Services, caller: Caller, address: Address) -> tuple[Turns | None, Turn | None]:
    head = services.sessions.heads.get(SessionKey.of(caller.owner, address.session_id))
    turns = services.sessions.turns(head) if head else None
    return turns, turn_at(turns, address) if turns else None


def _item_at(caller: Caller, turn: Turn | None, address: Address) -> Item:
    if turn:
        # A turn may hold thousands of messages.
        alone = replace(turn, messages=turn.messages[address.position : address.position + 1])
        found = (Item(address, message) for (_, slot), message in slots.items(alone) if slot == address.slot)
        if item := next(seen_by(caller, found), None):
            return item
    raise _unknown_item()


def _unknown_item() -> NotFound:
    return NotFound("There is no such item.", code="item.not_found")


def opened_at(
    services: Services, caller: Caller, session_id: str, branch: str | None, after: Address | None
) -> tuple[Turns, int]:
    """The session, and the last turn of the branch, or 0."""
    turns = services.sessions.open(SessionKey.of(caller.owner, session_id))
    if after and (after.session_id != session_id or not turn_at(turns, after)):
        raise NotFound("`after` names no item of this conversation.", code="item.not_found", param="after")
    tip = branch_named(turns, branch).tip if branch else turns.newest()
    return turns, tip.number if tip else 0


def along(turns: Turns, tip: int, start: int, paging: Paging) -> Iterator[Turn]:
    """The branch in the page's order, from the turn `start` on, or with 0 all of it."""
    if paging.newest_first:
        return turns.ancestors(start or tip, page=paging.limit + 2)
    last = turns.get(tip) if tip else None
    return turns.branch_ascending(last, start or 1, page=paging.limit + 2) if last else iter(())


def items_page(
    caller: Caller, session: Session, turns: Iterable[Turn], paging: Paging, after: Address | None
) -> Page[Item]:
    step = -1 if paging.newest_first else 1
    listed = (
        item
        for turn in turns
        for item in seen_by(caller, items_of(session, turn)[::step])
        if not (after and _not_past(item.address, after, step))
    )
    found: list[Item] = []
    size = 0
    for item in listed:
        # A page is cut before its images and files are loaded.
        size += item.size + sum(slots.length_of(part) - len(part.url) for part in slots.attachments(item.message))
        if len(found) == paging.limit or (found and size > paging.max_size):
            return Page(found, has_more=True)
        found.append(item)
    return Page(found, has_more=False)


def _not_past(address: Address, after: Address, step: int) -> bool:
    here, there = ((step * at.turn, step * at.position, step * at.slot) for at in (address, after))
    return here <= there
