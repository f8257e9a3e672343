"""Asking for the background work that is due, by the table of jobs. None of it fails a request."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from context_mode.access.callers import Caller
from context_mode.config.live import Resolved
from context_mode.core.errors import StoreUnavailable
from context_mode.core.turns import Turn
from context_mode.observe import Trace
from context_mode.service import indexing, memories, rights
from context_mode.service.context import Context
from context_mode.service.jobs import WORK, Change, Report
from context_mode.service.wiring import Services
from context_mode.store.heads import MICRO, Head, Hint, SessionKey, partition_of
from context_mode.store.jobs import QUEUES, Job
from context_mode.store.leases import Lease
from context_mode.store.usage import Payer

_MAX_JUMP = 32
"""The next turn's Query reads across this many turns of other branches. Past that a second one is cheaper."""
_LOST_SECONDS = 1_800
"""Work that is still pending this long after the session's last write may have lost its job."""


def turn_stored(
    services: Services, lease: Lease, caller: Caller, resolved: Resolved, context: Context, turn: Turn, trace: Trace
) -> None:
    """Call it after the commit. It sets the lease's hint, and sends the jobs that are due."""
    head, history = lease.turns.head, context.history
    if context.unsaid and caller.owner.user:
        try:
            memories.withdraw(services, head, context.unsaid)
        except StoreUnavailable as error:
            trace.survive("memory", error)
    hint = _hint_after(head, [*history.turns, *history.drafts, turn], resolved)
    lags = context.recall is not None and context.recall.index_lags
    change = Change("turn", head, hint, resolved.policy, bool(caller.owner.user), history.summaries, lags)
    lease.hint, due = _follow_up(services, change, resolved.name, Payer.of(caller))
    send(services, due, trace)


def import_stored(
    services: Services, lease: Lease, caller: Caller, resolved: Resolved, new: Sequence[Turn], wanted: int, trace: Trace
) -> None:
    """As `turn_stored`. `wanted` is the summary that the import itself calls for, or 0."""
    head, before = lease.turns.head, lease.turns.head.hint or Hint()
    long = bool(wanted) or len(new) > resolved.policy.summary_threshold
    hint = _hint_after(head, new[-1:], resolved)._replace(
        reach=before.reach if new[-1].window.shape and not long else -1,
        ttl=before.ttl or resolved.profile.session_ttl_seconds,
    )
    change = Change("import", head, hint, resolved.policy, bool(caller.owner.user))
    lease.hint, due = _follow_up(services, change, resolved.name, Payer.of(caller))
    send(services, due, trace)


def items_deleted(services: Services, caller: Caller, session_id: str, trace: Trace) -> None:
    try:
        head = services.sessions.heads.get(SessionKey.of(caller.owner, session_id))
        if head and (hint := services.sessions.hint_of(head)):
            resolved = rights.usual_profile(services, caller, head.key, hint)
            change = Change("deletion", head, hint, resolved.policy, bool(caller.owner.user))
            send(services, _follow_up(services, change, resolved.name, Payer.of(caller))[1], trace)
    except StoreUnavailable as error:
        trace.survive("enqueue", error)


def released(services: Services, caller: Caller, trace: Trace) -> list[Head] | None:
    """Have the owner's sessions of release 0.1.0 indexed. Returns what `indexing.upgrade_owner` does."""

    def ask(head: Head) -> None:
        if (hint := services.sessions.hint_of(head)) and hint.tip:
            profile = rights.usual_profile(services, caller, head.key, hint).name
            send(services, [Job.on(head, "fold", profile, Payer.of(caller), index=hint.tip)], trace)

    return indexing.upgrade_owner(services, partition_of(caller.owner), ask, trace)


def _follow_up(services: Services, change: Change, profile: str, payer: Payer) -> tuple[Hint, list[Job]]:
    """The hint that notes what is asked for, and one job for each queue that has work."""
    due = {name: work.due(change) for name, work in WORK.items()}
    hint = change.hint._replace(
        indexed=max(due["index"].values(), default=change.hint.indexed),
        remembered=max(due["memory"].values(), default=change.hint.remembered),
    )
    carried = {kind: {name: asked[kind] for name, asked in due.items() if kind in asked} for kind in QUEUES}
    if carried["remember"].keys() == {"index"} and indexing.is_watched(services, change.head):
        del carried["remember"]
    return hint, [Job.on(change.head, kind, profile, payer, **work) for kind, work in carried.items() if work]


def send(services: Services, jobs: Iterable[Job], trace: Trace) -> None:
    """A job waits for the session to go quiet while the backlog is full, and in the table while its queue is down."""
    for job in jobs:
        try:
            deferred = job.kind == "fold" and services.queues.backlog_is_full()
            services.queues.send(replace(job, kind="remember") if deferred else job)
        except StoreUnavailable as error:
            deferred = True
            trace.survive("enqueue", error)
            with suppress(StoreUnavailable):
                services.progress.put_off(job, time.time())
        if deferred and "summary" in job.work:
            trace.count("SummariesDeferred")


def hint_at(head: Head, tip: Turn, resolved: Resolved) -> Hint:
    """For a holder that wrote nothing. The head's hint lags if the tip's writer never released."""
    return head.hint if head.hint and head.hint.tip == tip.number else _hint_after(head, [tip], resolved)


def _hint_after(head: Head, branch: Sequence[Turn], resolved: Resolved) -> Hint:
    """`branch` is the turns at hand, oldest first, and ends with the one just written."""
    tip, before = branch[-1], head.hint or Hint()
    reach = tip.parent
    for turn in reversed(branch):
        if turn.number < tip.window.start:
            break
        reach = turn.parent
        if turn.number - turn.parent > _MAX_JUMP:
            reach = turn.number - 1
            break
    return before.at(tip)._replace(reach=reach, profile=resolved.name, ttl=resolved.profile.session_ttl_seconds)


def revive(services: Services, caller: Caller, report: Report, trace: Trace) -> None:
    """Ask again for overdue work, as after a crash between a commit and its job. The queue drops repeats."""
    head, hint = report.head, report.hint
    overdue = {each.work: WORK[each.work].asked(hint) for each in report.jobs if each.status == "pending"}
    if overdue and time.time() > head.updated / MICRO + _LOST_SECONDS:
        profile = rights.usual_profile(services, caller, head.key, hint).name
        with suppress(StoreUnavailable):
            job = Job.on(head, "fold", profile, Payer.of(caller), **overdue)
            services.queues.send(job)
            if "index" in overdue:
                # Later turns still count on the watch that was lost.
                services.queues.send(replace(job, kind="remember", work={"index": hint.indexed}))
            trace.count("JobsRevived")
