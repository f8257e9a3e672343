"""Create, read, update and list conversations."""

import hashlib
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from context_mode.access.callers import SERVERS, Caller, as_seen, as_written
from context_mode.core.errors import NotFound
from context_mode.core.items import opening
from context_mode.core.messages import Message
from context_mode.core.text import to_json
from context_mode.observe import Trace
from context_mode.service import enqueue, importing, jobs
from context_mode.service.branches import branch_named
from context_mode.service.following import Running, running_in
from context_mode.service.jobs import Status
from context_mode.service.requests import Page, Paging
from context_mode.service.wiring import Services
from context_mode.store.heads import MICRO, Head, Hint, Order, SessionKey, partition_of, session_exists, unknown_session
from context_mode.store.sessions import Labels

FILTERED_AT_ONCE = 100
"""A filter reads this many conversations for a page, or the page's own length if that is more."""
MAX_MATCHES = 200
_OPENING_TURNS = 16
"""Where no head says which turn holds the first user message, it is looked for in this many."""

Stored = tuple[Head, Hint, Labels]


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    created_at: int
    updated_at: int
    expires_at: int
    title: str | None
    labels: Labels
    """As the caller may see them."""
    turns: int
    running: Running | None
    summary: str | None
    pending_jobs: int
    jobs: Sequence[Status]
    snippet: str | None = None


@dataclass(frozen=True, slots=True)
class Change:
    labels: Labels = field(default_factory=dict)
    created_at: int | None = None
    updated_at: int | None = None
    branch: str | None = None


@dataclass(frozen=True, slots=True)
class Selection:
    by: Order = "created"
    after: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    """Values that must all be there. Any but a string is compared as its JSON."""
    said: str = ""
    """Words to search for. The order is then by how well they match."""


def new_id(seed: str = "") -> str:
    """The same seed gives the same id, so that a retry finds the session of its first try."""
    digits = hashlib.sha256(seed.encode("utf-8", "surrogatepass")).hexdigest() if seed else secrets.token_hex(12)
    return "conv_" + digits[:24]


def create(
    services: Services,
    caller: Caller,
    chosen_id: str | None,
    messages: Sequence[Message],
    change: Change,
    deadline: float,
    trace: Trace,
) -> Conversation:
    def label(head: Head) -> None:
        # An earlier try with the same id may have left labels of its own.
        if change.labels or earlier:
            services.catalog.put(head, as_written(caller, change.labels))
        _date(services, head, change)

    session_id = chosen_id or new_id()
    earlier = services.sessions.heads.get(SessionKey.of(caller.owner, chosen_id)) if chosen_id else None
    if earlier and services.sessions.hint_of(earlier):
        # Refused before the claim, which would renew the session and move it to the top.
        raise session_exists(session_id)
    importing.store(services, caller, session_id, messages, deadline, trace, creating=label)
    return get(services, caller, session_id)


def get(services: Services, caller: Caller, session_id: str, revive: Trace | None = None) -> Conversation:
    head = services.sessions.open(SessionKey.of(caller.owner, session_id)).head
    if not (found := next(stored(services, [head], 1), None)):
        raise unknown_session(session_id)
    return described(services, caller, found, revive)[0]


def update(
    services: Services, caller: Caller, session_id: str, change: Change, deadline: float, trace: Trace
) -> Conversation:
    turns = services.sessions.open(SessionKey.of(caller.owner, session_id))
    head = turns.head
    if change.branch is not None:
        branch = branch_named(turns, change.branch)
        # A running turn is about to make its own branch the active one.
        if not branch.active or head.answering:
            importing.store(services, caller, session_id, (), deadline, trace, after=branch.tip.number)
    if change.labels:
        services.catalog.change(head, as_written(caller, change.labels))
    _date(services, head, change)
    return get(services, caller, session_id)


def _date(services: Services, head: Head, change: Change) -> None:
    # Conversations of one second keep the order in which they came.
    fraction = head.updated // 1_000 % MICRO
    given = {"created": change.created_at, "updated": change.updated_at}
    if times := {by: second * MICRO + fraction for by, second in given.items() if second is not None}:
        services.sessions.heads.date(head, times)


def browse(
    services: Services, caller: Caller, selection: Selection, paging: Paging, trace: Trace
) -> tuple[Page[Conversation], str | None]:
    """The page, and where the next one starts if a filter has read on past its last entry."""
    most = max(paging.limit, FILTERED_AT_ONCE) if selection.metadata else paging.limit
    snippets: dict[str, str] = {}
    if selection.said:
        heads, snippets = _searched(services, caller, selection, most + 1, trace)
    else:
        heads = _in_order(services, caller, selection, paging.newest_first, min(most + 1, 101), trace)
    read = next(stored(services, heads, most + 1), [])
    found = [entry for entry in read[:most] if _matches(as_seen(caller, entry[2]), selection.metadata)]
    entries = [replace(c, snippet=snippets.get(c.id)) for c in described(services, caller, found[: paging.limit])]
    page = Page(entries, len(read) > most or len(found) > paging.limit)
    return page, read[most - 1][0].key.id if page.has_more and len(found) <= paging.limit else None


def _in_order(
    services: Services, caller: Caller, selection: Selection, newest_first: bool, page: int, trace: Trace
) -> Iterable[Head]:
    partition = partition_of(caller.owner)
    after = services.sessions.open(SessionKey(partition, selection.after)).head if selection.after else None
    if selection.by == "created" or (every := enqueue.released(services, caller, trace)) is None:
        return services.sessions.heads.browse(partition, selection.by, after, newest_first=newest_first, page=page)
    every.sort(key=lambda head: (head.updated, head.key), reverse=newest_first)
    keys = [head.key for head in every]
    return every[keys.index(after.key) + 1 :] if after and after.key in keys else every


def _searched(
    services: Services, caller: Caller, selection: Selection, wanted: int, trace: Trace
) -> tuple[Iterable[Head], dict[str, str]]:
    """The heads, and each one's snippet by its id."""
    from context_mode.service import search

    limit = MAX_MATCHES if selection.after else min(wanted, MAX_MATCHES)
    matches = search.conversations(services, caller, selection.said, limit, trace)
    snippets = {match.head.key.id: match.snippet for match in matches}
    if selection.after and selection.after not in snippets:
        raise NotFound("`after` names no conversation that this search finds.", code="session.not_found", param="after")
    first = list(snippets).index(selection.after) + 1 if selection.after else 0
    return [match.head for match in matches[first:]], snippets


def _matches(labels: Labels, wanted: Mapping[str, str]) -> bool:
    held: Mapping[str, Any] = labels.get(SERVERS, {})
    return all(name in held and value in (held[name], to_json(held[name])) for name, value in wanted.items())


def stored(services: Services, heads: Iterable[Head], at_once: int) -> Iterator[list[Stored]]:
    """Those of the heads that are sessions, with their labels, in batches."""
    begun = ((head, hint) for head in heads if (hint := services.sessions.hint_of(head)))
    while batch := list(islice(begun, at_once)):
        labels = services.catalog.labels([head for head, _ in batch])
        yield [(head, hint, each) for (head, hint), each in zip(batch, labels, strict=True)]


def described(
    services: Services, caller: Caller, sessions: Sequence[Stored], revive: Trace | None = None
) -> list[Conversation]:
    """With a trace to `revive` in, work whose job was lost is asked for again."""
    openings = _openings(services, [(head, hint) for head, hint, labels in sessions if not labels.get("title")])
    reports = jobs.reports(services, [(head, hint) for head, hint, _ in sessions])
    if revive:
        for report in reports:
            enqueue.revive(services, caller, report, revive)
    return [
        Conversation(
            id=head.key.id,
            created_at=head.created // MICRO,
            updated_at=head.updated // MICRO,
            expires_at=head.expires,
            title=labels.get("title") or openings.get(head.key),
            labels=as_seen(caller, labels),
            turns=hint.depth,
            running=running_in(head, hint.tip),
            # A summary may repeat tool results, which an end user's JWT can't read.
            summary=report.summary.text if report.summary and caller.trusted else None,
            pending_jobs=report.pending_jobs,
            jobs=report.jobs if caller.trusted else [replace(status, message="") for status in report.jobs],
        )
        for (head, hint, labels), report in zip(sessions, reports, strict=True)
    ]


def _openings(services: Services, sessions: Sequence[tuple[Head, Hint]]) -> dict[SessionKey, str | None]:
    """Read from the turns themselves, so that no copy of a message outlives its deletion."""
    wanted: dict[SessionKey, Sequence[int]] = {}
    for head, hint in sessions:
        known = head.attributes.get("opening")
        wanted[head.key] = [known] if known else range(1, min(hint.tip, _OPENING_TURNS) + 1)
    found: dict[SessionKey, str | None] = {}
    for step in range(_OPENING_TURNS):
        places = [(key, numbers[step]) for key, numbers in wanted.items() if key not in found and step < len(numbers)]
        opened = services.sessions.holding(places)
        for key, number in places:
            # Each is let go of in turn, since it may be large.
            turn = opened.pop(key).get(number) if key in opened else None
            if turn and (first := next((message for message in turn.messages if message.role == "user"), None)):
                found[key] = opening(first)
    return found
