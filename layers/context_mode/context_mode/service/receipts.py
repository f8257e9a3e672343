"""Read what the model saw on each turn: its receipt, and the summary that it names."""

from collections.abc import Iterator
from dataclasses import replace

from context_mode.access.callers import Caller
from context_mode.core.errors import NotFound
from context_mode.core.turns import Address, Summary, Turn
from context_mode.service import rights
from context_mode.service.items import along, opened_at
from context_mode.service.requests import Page, Paging
from context_mode.service.wiring import Services
from context_mode.store.heads import SessionKey
from context_mode.store.summaries import Summaries
from context_mode.store.turns import Turns

_MAX_UNANSWERED = 200
"""A page of receipts ends after reading this many turns that have none."""
_WORTH_A_JUMP = 8


def browse(
    services: Services,
    caller: Caller,
    session_id: str,
    paging: Paging,
    after: Address | None,
    branch: str | None = None,
) -> tuple[Page[tuple[Address, Turn]], Address | None]:
    """The page, and where the next one starts if this one has read on past its last entry."""
    rights.require_trust(caller, "read receipts")
    turns, tip = opened_at(services, caller, session_id, branch, after)
    found: list[tuple[Address, Turn]] = []
    unanswered = 0
    for turn in _jumping_imports(turns, tip, after.turn if after else 0, paging):
        address = turns.head.address(turn.number, turn.author)
        if after and turn.number == after.turn:
            continue
        if turn.outcome and len(found) == paging.limit:
            return Page(found, has_more=True), None
        if turn.outcome:
            found.append((address, replace(turn, messages=(), outcome=replace(turn.outcome, echo={}, pieces=""))))
        elif (unanswered := unanswered + 1) == _MAX_UNANSWERED + paging.limit:
            return Page(found, has_more=True), address
    return Page(found, has_more=False), None


def _jumping_imports(turns: Turns, tip: int, start: int, paging: Paging) -> Iterator[Turn]:
    """As `along`, less the inside of long imports: only the last turn that a request wrote can have a receipt."""
    walk, imported = along(turns, tip, start, paging), 0
    while turn := next(walk, None):
        yield turn
        imported = 0 if turn.outcome else imported + 1
        if imported and imported % _WORTH_A_JUMP == 0:
            end = (
                max(turns.written_from(turn), turn.lineage.run_from) if paging.newest_first else turns.written_to(turn)
            )
            if abs(end - turn.number) > _WORTH_A_JUMP:
                walk = along(turns, tip, end, paging)


def summary(services: Services, caller: Caller, session_id: str, through: int) -> Summary:
    rights.require_trust(caller, "read summaries")
    head = services.sessions.open(SessionKey.of(caller.owner, session_id)).head
    if found := next(Summaries(services.table, head).made(through, through), None):
        return found
    raise NotFound("No summary ends with this turn, or a deletion has reached it.", code="summary.not_found")
