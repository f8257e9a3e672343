"""Add messages to a session without calling a model."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

from context_mode import tokenizer
from context_mode.access.callers import Caller
from context_mode.config.live import Resolved
from context_mode.core.errors import InvalidRequest, NotFound
from context_mode.core.history import History, ephemeral_of, split, with_drafts
from context_mode.core.messages import Message
from context_mode.core.prompt.window import wanted_by_import
from context_mode.core.turns import Turn
from context_mode.observe import Trace
from context_mode.service import enqueue, rights
from context_mode.service.requests import Attempt
from context_mode.service.wiring import Services
from context_mode.store.heads import Head, Hint, SessionKey, session_exists
from context_mode.store.leases import Lease, Terms
from context_mode.store.turns import Turns

_UNMARKED = Attempt()


def store(
    services: Services,
    caller: Caller,
    session_id: str,
    messages: Sequence[Message],
    deadline: float,
    trace: Trace,
    *,
    creating: Callable[[Head], None] | None = None,
    after: int | None = None,
    attempt: Attempt = _UNMARKED,
) -> tuple[Head, Sequence[Turn]]:
    """All of the messages or none.

    With `creating` the session must be new, and that is called before it begins. The messages follow the newest turn,
    or the turn `after`, with 0 for a new root. Their branch becomes the active one, even if there are none.
    """
    rights.check_import(caller, messages)
    if any(map(ephemeral_of, messages)):
        raise InvalidRequest("An ephemeral message belongs to a turn, and can't be stored.", param="ephemeral")
    key = SessionKey.of(caller.owner, session_id)
    known = None if creating else services.sessions.heads.get(key)
    resolved = rights.usual_profile(services, caller, key, known.hint if known else None)
    ttl = resolved.profile.session_ttl_seconds
    lost: list[Exception] = []
    new: Sequence[Turn] = ()
    with services.leases.hold(key, Terms(deadline, ttl, create=bool(creating)), lost.append) as lease:
        turns, head = lease.turns, lease.turns.head
        tip = turns.newest(at_least=attempt.turns_needed)
        if tip and (earlier := attempt.answered_in(turns.descending())):
            lease.hint = enqueue.hint_at(head, tip, resolved)
            return head, [earlier, *turns.written_with(earlier)][::-1]
        if creating:
            if tip or head.hint:
                raise session_exists(session_id)
            creating(head)
        parent = tip if after is None else turns.get(after) if after else None
        if after and not parent:
            raise NotFound("There is no such turn.", code="item.not_found")
        if messages or parent != tip:
            added = [replace(message, source="import", added=lease.author) for message in messages]
            rules = _rules_along(turns, tip, parent) if tip and parent and not caller.trusted else []
            new, wanted = _drafted(lease, parent, rules + added, resolved, attempt)
            lease.commit(new, tip.number if tip else 0)
            enqueue.import_stored(services, lease, caller, resolved, new, wanted, trace)
        elif creating:
            lease.hint = Hint(ttl=ttl)
    for error in lost:
        if lease.hint and not new:
            # With no turn stored, the release was the only write that makes the session exist.
            raise error
        trace.survive("release", error)
    return head, new


def _rules_along(turns: Turns, tip: Turn, parent: Turn) -> list[Message]:
    """Copies of the system messages that hold, unless the other branch has them: an end user can't shed them."""
    held, there = ([entry for entry in turns.standing(t.lineage.system) if not entry[1].erased] for t in (tip, parent))
    if [message.text for _, message in held] == [message.text for _, message in there]:
        return []
    return [replace(message, origin=message.origin or ref) for ref, message in held]


def _drafted(
    lease: Lease, parent: Turn | None, messages: Sequence[Message], resolved: Resolved, attempt: Attempt
) -> tuple[Sequence[Turn], int]:
    """The new turns, and the last turn of the summary that they call for, or 0."""
    turns, policy = lease.turns, resolved.policy
    history = History(highest=turns.highest)
    if parent:
        older = dict(turns.standing([*parent.lineage.system, *parent.lineage.pinned]))
        history = replace(history, turns=(parent,), older=older)
    # An empty turn adds nothing to its branch, and makes it the newest.
    groups = [*filter(None, split(messages))] or [[]]
    new = list(
        with_drafts(history, groups, tokenizer.count, author=lease.author, now=int(time.time()), together=False).drafts
    )

    # What will leave the window is summarised now, so that the next turn finds no gap.
    window = new[-1].window
    unfolded = chain(reversed(new), turns.ancestors(new[0].parent, floor=max(window.summary, window.wanted)))
    wanted = wanted_by_import(unfolded, policy) if policy.summarizes else 0
    if wanted:
        turns.fetch(summaries=[window.wanted])
        landed = window.wanted if turns.summary(window.wanted) else window.summary
        new[-1] = replace(new[-1], window=replace(window, shape="", summary=landed, wanted=wanted))
    new[-1] = attempt.marking(new[-1])
    return new, wanted
