"""A session's branches, and where on them a request goes on."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice, takewhile
from typing import NamedTuple

from context_mode.access.callers import Caller
from context_mode.core import resending
from context_mode.core.alignment import How
from context_mode.core.errors import NotFound
from context_mode.core.history import Continuation
from context_mode.core.matching import Match, appended, match
from context_mode.core.messages import Entry, Ref
from context_mode.core.readings import Outline, Sent
from context_mode.core.turns import Address, Turn
from context_mode.service.requests import Page, Paging, TurnRequest
from context_mode.service.wiring import Services
from context_mode.store.heads import SessionKey
from context_mode.store.turns import Turns

_ECHO_SLACK = 32
_BRANCH_ID = re.compile(r"branch_[0-9a-f]{12}([0-9]{1,8})")


class Branch(NamedTuple):
    """A turn's first child goes on with its branch, and each later child begins another."""

    first: Turn
    """Its first turn of its own, which names it."""
    tip: Turn
    active: bool

    @property
    def id(self) -> str:
        return f"branch_{self.first.author}{self.first.number}"


def browse(services: Services, caller: Caller, session_id: str, paging: Paging, after: str | None) -> Page[Branch]:
    """Newest first, it reads further back only until the page is sure. Any later fork may extend the oldest."""
    turns = services.sessions.open(SessionKey.of(caller.owner, session_id))
    tip, span = turns.tip(), 2 * paging.limit
    while True:
        since, span = max(tip - span, 1) if paging.newest_first else 1, 2 * span
        found = _branches(turns, since)[:: -1 if paging.newest_first else 1]
        names = [branch.id for branch in found]
        rest = found if not after else found[names.index(after) + 1 :] if after in names else None
        # The first that was seen to leave an older turn may yet turn out to go on with that turn's branch.
        doubtful = {b.first.parent: b.id for b in found if 0 < b.first.parent < since}.values()
        sure = rest and len(rest) > paging.limit and not any(b.id in doubtful for b in rest[: paging.limit + 1])
        if rest is not None and (sure or since == 1):
            return Page(rest[: paging.limit], len(rest) > paging.limit)
        if since == 1:
            raise _unknown_branch("after")


def branch_named(turns: Turns, name: str) -> Branch:
    """It reads the forks that were made since the branch began, and no older one."""
    named = _BRANCH_ID.fullmatch(name)
    if named and (found := next((b for b in _branches(turns, int(named[1])) if b.id == name), None)):
        return found
    raise _unknown_branch("branch")


def _branches(turns: Turns, since: int) -> list[Branch]:
    """Of the turns from `since` on, in the order in which they began. Their turns are without messages."""
    newer = takewhile(lambda run: run[1].number >= since, turns.runs())
    runs = [[replace(turn, messages=(), outcome=None) for turn in run] for run in newer]
    by_tip: dict[int, Branch] = {}
    for first, last in reversed(runs):
        extended = by_tip.pop(first.parent, None)
        by_tip[last.number] = Branch(extended.first if extended else first, last, last is runs[0][1])
    return sorted(by_tip.values(), key=lambda branch: branch.first.number)


def _unknown_branch(param: str) -> NotFound:
    return NotFound(f"`{param}` names no branch of this conversation.", code="branch.not_found", param=param)


def turn_at(turns: Turns, address: Address) -> Turn | None:
    """None also where the id is from an earlier life of the session, or from a turn that failed."""
    same_life = address.generation == turns.head.generation
    turn = turns.get(address.turn) if same_life else None
    return turn if turn and turn.author == address.author else None


def resumed(turns: Turns, tip: Turn | None, request: TurnRequest) -> Continuation:
    """Raises `Forbidden` where an end user sends anything but user messages that the session does not hold."""
    start = turn_at(turns, request.after) if request.after else tip
    if request.after and (start is None or (start.outcome and start.outcome.erased)):
        raise NotFound("There is no such response.", code="response.not_found", param="previous_response_id")
    echo = request.resent == "echo" or bool(request.after)
    sent = Sent(request.ask.messages, request.resent == "always", echo, request.caller.trusted)

    deleted = cache(turns.links.deleted) if turns.head.epoch else set
    found = _matched(sent, turns, start, deleted) if start else appended(sent, 0)
    parent = turns.get(found.parent) if found.parent else None
    stored = dict(turns.messages(sorted({step.held.ref for step in found.steps if step.held})))
    # An end user can't go back to before the newest system message.
    system = _system(sent, turns, start if sent.trusted else tip, found, deleted)
    return resending.continuation(sent, found, parent, stored, system)


def _matched(sent: Sent, turns: Turns, start: Turn, deleted: Callable[[], set[str]]) -> Match:
    """Reads on, newest first and in growing steps, until the match is sure."""
    source: Iterable[Turn] = turns.descending()
    if sent.echo and sent.history:
        source = islice(turns.ancestors(start.number, page=4), len(sent.said) + _ECHO_SLACK)
    elif not (sent.history or sent.full or (source := _asked_before(sent, turns, start))):
        return appended(sent, start.number)
    outlines, seen, found = _outlines(sent, source), list[Outline](), None
    while found is None:
        wanted = 3 * len(seen) or (1 if sent.history or sent.full else len(sent.said))
        seen += (more := list(islice(outlines, wanted)))
        found = match(sent, seen, complete=(complete := len(more) < wanted))
    if turns.head.epoch and any(step.how >= How.EDITED for step in found.steps[:-1]):
        return match(sent, seen, deleted(), complete=complete) or found
    return found


def _asked_before(sent: Sent, turns: Turns, tip: Turn) -> list[Turn]:
    """The newest turns, if the request has their questions again but not a word of their replies.

    So it is after an early Stop, and after a reply that was blank, filtered or deleted.
    """
    earlier = {said.key for said in sent.said[:-1] if said.kind == "user"}
    if sent.echo or not earlier:
        return []

    def is_repeated(turn: Turn) -> bool:
        asked = [held.key for held in sent.outline(turn).held if held.kind == "user"]
        return bool(asked) and asked[-1] in earlier

    return list(takewhile(is_repeated, islice(turns.ancestors(tip.number, page=2), len(sent.said) - 1)))


def _outlines(sent: Sent, newest_first: Iterable[Turn]) -> Iterator[Outline]:
    """Of a released turn, only its request's last one tells whether that was a model's."""
    answering = ""
    for turn in newest_first:
        answering = turn.author if turn.outcome else answering
        yield sent.outline(turn, added=turn.released and turn.author != answering)


def _system(
    sent: Sent, turns: Turns, tip: Turn | None, found: Match, deleted: Callable[[], set[str]]
) -> Sequence[resending.Rule] | None:
    """They hold for the session, so an edit takes them along. None where the parent's go on holding."""
    given = any(message and message.instructs for message in sent.lasting)
    if not given and not sent.full and found.parent == (tip.number if tip else 0):
        return None
    held = turns.standing(tip.lineage.system) if tip else []
    ends = filter(None, map(turns.get, {found.parent, found.leaf} - {0}))
    refs = sorted({ref for turn in ends for ref in turn.lineage.system if ref.turn <= found.parent})
    on_branch = held if refs == [ref for ref, _ in held] else turns.standing(refs)
    staying: Container[Ref] = ()
    if not sent.trusted or not (given or sent.full):
        staying = dict(held)
    elif sent.history or sent.full:
        staying = {ref for ref, message in held if message.added and not (given and _opened(turns, ref, held))}
    return resending.system_for(sent, held, on_branch, staying, deleted if sent.history else set)


def _opened(turns: Turns, ref: Ref, held: Sequence[Entry]) -> bool:
    """Whether it came with an imported chat, as its client's own. One that was added by itself is a note."""
    turn = turns.get(ref.turn) if all(message.added for _, message in held) else None
    return bool(turn and not turn.parent and not all(message.instructs for message in turn.messages))
