"""Delete an item, a response, a conversation or a user, with all that was derived from them.

An item takes along its copies on other branches, and the other half of a tool call.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from context_mode import tokenizer
from context_mode.access.callers import Caller
from context_mode.core import items as slots
from context_mode.core.errors import NotFound
from context_mode.core.messages import Message, Ref
from context_mode.core.prompt.exchanges import LATE_REPLIES
from context_mode.core.turns import Address, Turn
from context_mode.observe import Trace
from context_mode.service import enqueue, items, memories, rights, usage
from context_mode.service.revising import until_unopposed
from context_mode.service.wiring import Services
from context_mode.store.heads import SessionKey, partition_of, unknown_session
from context_mode.store.memories import drawn_from
from context_mode.store.turns import Turns


class Found(NamedTuple):
    """An item, without its content."""

    turn: int
    slot: slots.Slot
    origin: Ref
    """Where its message was first stored."""
    call: str
    """Its id, if it is a tool call."""
    answers: str
    """The call's id, if it is a tool result."""


Plan = tuple[Turns, Turn, Iterable[Found]]
"""The turn whose change makes the target unknown, and the items to delete."""


def conversation(services: Services, caller: Caller, session_id: str) -> None:
    """Invisible at once. The head's removal reaches cleanup through the table's stream."""
    head = services.sessions.heads.get(SessionKey.of(caller.owner, session_id))
    if head is None:
        raise unknown_session(session_id)
    services.sessions.heads.delete(head)
    if caller.owner.user:
        services.sessions.memories.forget(head.key.partition, drawn_from(head.generation))


def user(services: Services, caller: Caller) -> None:
    rights.require_user(caller)
    services.sessions.heads.delete_all(partition_of(caller.owner))
    memories.forget(services, caller)
    usage.forget(services, caller)


def item(services: Services, caller: Caller, address: Address, trace: Trace) -> None:
    def plan() -> Plan:
        turns, turn, _ = items.located_item(services, caller, address)
        return turns, turn, (each for each in found_in(turn) if each.slot == (address.position, address.slot))

    _erase(services, plan)
    enqueue.items_deleted(services, caller, address.session_id, trace)


def response(services: Services, caller: Caller, address: Address, trace: Trace) -> None:
    """Its reply, and the input that its request brought. Earlier history that an edit made it copy is not that."""

    def plan() -> Plan:
        turns, turn = items.located_response(services, caller, address)
        assert turn.outcome
        brought = (
            each
            for written in chain([turn], turns.written_with(turn))
            for each, (_, message) in zip(found_in(written), slots.items(written), strict=True)
            if caller.trusted or slots.is_visible(message)
            if not message.origin or (written is turn and not (message.added or message.instructs))
        )
        return turns, replace(turn, outcome=replace(turn.outcome, echo={}, erased=True)), brought

    _erase(services, plan)
    enqueue.items_deleted(services, caller, address.session_id, trace)


def _erase(services: Services, plan: Callable[[], Plan]) -> None:
    planned = [plan()]

    def attempt() -> bool:
        try:
            turns, last, targets = planned.pop() if planned else plan()
        except NotFound:
            # Another request deleted it, or this one did and the acknowledgement was lost.
            return True
        going = going_with(turns, targets)
        # The target goes last, so that a half-done deletion can be repeated.
        others = turns.each(sorted(going.keys() - {last.number}, reverse=True))
        erased = (slots.without(turn, going[turn.number], tokenizer.count) for turn in chain(others, [last]))
        return services.erasure.rewrite(turns, erased)

    until_unopposed(attempt)


def found_in(turn: Turn) -> Iterator[Found]:
    for slot, item in slots.items(turn):
        origin = item.origin or Ref(turn.number, slot[0])
        yield Found(turn.number, slot, origin, item.calls[0].id if slot[1] else "", item.call_id)


def going_with(turns: Turns, targets: Iterable[Found]) -> dict[int, set[slots.Slot]]:
    """The slots of the targets and of all that goes with them, by turn."""
    search, going = _Search(turns), set(targets)
    going |= set(search.calls_of(going))
    going |= search.copies_of(going)
    results = set(search.results_of(going)) - going
    by_turn = defaultdict(set)
    for each in going | results | search.copies_of(results):
        by_turn[each.turn].add(each.slot)
    return by_turn


class _Search:
    """Follows parents and links, so that it reads no more turns than hold what it looks for, or lie just beside."""

    def __init__(self, turns: Turns) -> None:
        self._turns = turns

    def calls_of(self, found: Iterable[Found]) -> Iterator[Found]:
        for number, wanted in _by_turn((each.turn, each.answers) for each in found).items():
            replies, own = 0, set[str]()
            for earlier in self._turns.ancestors(number, page=4):
                calls = [each for each in found_in(earlier) if each.call in wanted]
                if earlier.number == number:
                    own = {each.call for each in calls}
                    continue
                yield from calls
                wanted -= {each.call for each in calls}
                if _ends_wait(earlier):
                    replies, wanted = replies + 1, wanted - own
                if not wanted or replies > LATE_REPLIES:
                    break

    def results_of(self, found: Iterable[Found]) -> Iterator[Found]:
        waiting = [(number, calls, 0) for number, calls in _by_turn((e.turn, e.call) for e in found).items()]
        while waiting:
            number, calls, replies = waiting.pop()
            later = {number + 1, *self._turns.links.to([number]), *self._released_forks.get(number, ())}
            for child in (turn for turn in self._read(later) if turn.parent == number):
                results = [each for each in found_in(child) if each.answers in calls]
                yield from results
                if not _ends_wait(child):
                    waiting.append((child.number, calls, replies))
                elif replies < LATE_REPLIES and (left := calls - {e.call or e.answers for e in found_in(child)}):
                    waiting.append((child.number, left, replies + 1))

    def copies_of(self, found: set[Found]) -> set[Found]:
        found = found | self._linked(found)
        return found | self._linked(set(self._released_copies(found)) - found)

    def _linked(self, found: set[Found]) -> set[Found]:
        wanted = {(each.origin, each.call) for each in found}
        sources = {origin.turn for origin, _ in wanted}
        holding = self._read(sources | self._turns.links.to(sources))
        return {each for turn in holding for each in found_in(turn) if (each.origin, each.call) in wanted}

    def _read(self, numbers: set[int]) -> Iterator[Turn]:
        return self._turns.each(sorted(numbers))

    @cached_property
    def _released_forks(self) -> dict[int, list[int]]:
        """Release 0.1.0 wrote no links. By their parent, the turns with which it began a branch."""
        forks = defaultdict(list)
        if (first := next(self._turns.ascending(1, page=1), None)) and first.released:
            for start, _ in self._turns.runs():
                if start.released and start.number > 1:
                    forks[start.parent].append(start.number)
        return forks

    def _released_copies(self, found: set[Found]) -> Iterator[Found]:
        """Nor did it mark copies, so in a session that it forked they are looked for by their content."""
        sought: dict[str, list[Turn]] = defaultdict(list)
        replies: dict[int, list[Message]] = defaultdict(list)
        places = {(each.turn, each.slot) for each in found}
        for turn in self._read({each.turn for each in found}):
            for slot, item in slots.items(turn) if turn.released else ():
                if (turn.number, slot) in places:
                    sought[slots.key_of(item)].append(Turn(turn.number, turn.parent, (), lineage=turn.lineage))
                    replies[turn.parent] += [item] * (item.role == "assistant" and not item.calls)
        if not (sought and self._released_forks):
            return
        parents: dict[int, int] = {}
        alike: dict[str, list[tuple[Found, int]]] = defaultdict(list)
        for turn in self._turns.committed():
            if not turn.released:
                break
            parents[turn.number] = turn.parent
            for each, (_, item) in zip(found_in(turn), slots.items(turn), strict=True):
                if (key := slots.key_of(item)) in sought:
                    alike[key].append((each, turn.lineage.depth))
                elif any(_one_cut_short(item, reply) for reply in replies.get(turn.parent, ())):
                    yield each
        for key, holders in sought.items():
            # What is said twice on one branch is a phrase, and is a copy only at the same depth.
            depths = {turn.lineage.depth for turn in holders}
            numbers = {each.turn for each, _ in alike[key]}
            phrase = _on_one_branch(numbers, parents)
            yield from (each for each, depth in alike[key] if depth in depths or not phrase)


def _by_turn(pairs: Iterable[tuple[int, str]]) -> dict[int, set[str]]:
    ids = defaultdict(set)
    for number, call_id in pairs:
        if call_id:
            ids[number].add(call_id)
    return ids


def _ends_wait(turn: Turn) -> bool:
    """A reply makes earlier calls' results late. Calls that were added one request at a time are a single reply."""
    roles = {message.role for message in turn.messages}
    return "assistant" in roles and len(roles) > 1


def _one_cut_short(one: Message, other: Message) -> bool:
    short, long = sorted((one, other), key=lambda message: len(message.text))
    resent = short.source == "import" and short.text.strip()
    return one.role == other.role and bool(resent) and long.text.startswith(short.text)


def _on_one_branch(numbers: set[int], parents: dict[int, int]) -> bool:
    """Whether any of the turns follows another of them."""
    passed: set[int] = set()
    for number in numbers:
        while (number := parents.get(number, 0)) and number not in passed:
            passed.add(number)
    return bool(passed & numbers)
