"""The table of background work: when each kind is due, what it does, and how far it has got.

A job is a message that carries one or more kinds of work for a session. Whatever asks for work, runs it or reports
on it reads `WORK`.
"""

import time
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from context_mode.core.errors import InvalidRequest, QuotaExceeded, ServiceError
from context_mode.core.policy import Policy
from context_mode.core.turns import Summary
from context_mode.observe import Trace
from context_mode.service import indexing, memories, summaries
from context_mode.service.tasks import Stale, Task
from context_mode.service.wiring import Services
from context_mode.store import layout
from context_mode.store.heads import Head, Hint
from context_mode.store.jobs import Job, Kind, Mark, Setback, mark_of, watched_to
from context_mode.store.memories import drawn_from
from context_mode.store.summaries import Summaries, read_setback, read_summary
from context_mode.store.table import Item
from context_mode.store.usage import midnight_after

_BUSY_TURNS = 16
"""Work that waits for a session to go quiet is done every so many turns in one that never does."""


@dataclass(frozen=True, slots=True)
class Change:
    """What has just happened to a session."""

    cause: Literal["turn", "import", "deletion"]
    head: Head
    """As it was before."""
    hint: Hint
    """As it is now."""
    policy: Policy
    has_user: bool
    summaries: Container[int] = ()
    """Those that are known to exist."""
    index_lags: bool = False


Due = Mapping[Kind, int]
"""The jobs that should carry a work, and the turn that it should reach."""


@dataclass(frozen=True, slots=True)
class Work:
    run: Callable[[Task], None]
    """Safe to run twice, late, or out of order."""
    due: Callable[[Change], Due] = lambda _: {}
    """No change calls for the work that the table's stream asks for."""
    asked: Callable[[Hint], int] = lambda _: 0
    """The turn that the work should reach."""
    mark: Callable[[Head, Hint, Mapping[str, Item]], Mark] = lambda *_: Mark()
    """How far it has got, by the session's items."""
    set_back: Callable[[Task, Setback], None] = lambda *_: None
    """Notes why it is not done, where `mark` finds it."""


def _summary_due(change: Change) -> Due:
    hint, before = change.hint, change.head.hint or Hint()
    # A summary that is only passed on is checked when it changes, since a deletion rebuilds the active branch's alone.
    asks = change.cause == "deletion" or (change.policy.summarizes and hint.wanted) or hint.folded != before.folded
    return {"fold": hint.folded} if asks and hint.folded and hint.folded not in change.summaries else {}


def _summary_mark(head: Head, hint: Hint, items: Mapping[str, Item]) -> Mark:
    item = items.get(layout.summary(hint.folded))
    return Mark(hint.folded if read_summary(head, item) else 0, read_setback(head, item))


def _summary_set_back(task: Task, setback: Setback) -> None:
    Summaries(task.services.table, task.turns.head).set_back(setback)


def _summarize(task: Task) -> None:
    if not task.quiet:
        summaries.summarize(task)
    elif not _is_superseded(task, "index"):
        # It was deferred for a full backlog. Only its own queue runs a session's summaries one at a time.
        task.hand_over()


def _index_due(change: Change) -> Due:
    if change.cause == "deletion":
        return {}
    policy, tip = change.policy, change.hint.tip
    leaving = _summary_due(change) and change.hint.folded > (watched_to(change.head) or 0)
    needed = leaving or change.index_lags or (policy.recall_scope == "user" and change.has_user)
    at_once = change.cause == "import" or (policy.recalls and needed)
    # When quiet in any case: the summary queue drops a repeated request for a summary, with all else that it carries.
    return {"fold": tip, "remember": tip} if at_once else {"remember": tip}


def _index(task: Task) -> None:
    if not (indexing.watch_goes_on(task) or _can_wait(task)):
        task.services.progress.advance(task.turns.head, "index", indexing.update(task))


def _memory_due(change: Change) -> Due:
    remembers = change.cause == "turn" and change.policy.remembers and change.has_user
    return {"remember": change.hint.tip} if remembers else {}


def _remember(task: Task) -> None:
    if not _can_wait(task):
        memories.remember(task)


def _scrub(task: Task) -> None:
    """After items were deleted or refused."""
    services, job = task.services, task.job
    if found := services.erasure.scrub(job.generation, job.epoch):
        indexing.scrub(services, *found)
        if task.last_pass:
            services.erasure.scrubbed(job.generation, job.epoch)


def _erase(task: Task) -> None:
    """After a session was deleted or has expired."""
    services, job = task.services, task.job
    if left := services.erasure.leftovers(job.key, job.generation):
        indexing.erase(services, job.key, job.generation)
        services.erasure.remove(job.generation, *left)
        if job.deleted:
            services.sessions.memories.forget(job.partition, drawn_from(job.generation))


def _progress(name: str) -> Callable[[Head, Hint, Mapping[str, Item]], Mark]:
    return lambda head, hint, items: mark_of(items.get(layout.PROGRESS), name)


def _progress_set_back(task: Task, setback: Setback) -> None:
    if task.through and not _is_superseded(task, task.name):
        task.services.progress.set_back(task.turns.head, task.name, setback)


WORK: Mapping[str, Work] = {
    # In the order in which one job runs them: recall should not wait for a model.
    "index": Work(_index, _index_due, lambda hint: hint.indexed, _progress("index"), _progress_set_back),
    "summary": Work(_summarize, _summary_due, lambda hint: hint.folded, _summary_mark, _summary_set_back),
    "memory": Work(_remember, _memory_due, lambda hint: hint.remembered, _progress("memory"), _progress_set_back),
    # Each runs twice for a deletion: at once, and again when no writer that began before it can still be running.
    "scrub": Work(_scrub),
    "erase": Work(_erase),
}


def _is_superseded(task: Task, name: str) -> bool:
    """Whether a later turn has asked for this work again."""
    return name in task.job.work and WORK[name].asked(task.turns.head.hint or Hint()) > task.job.work[name]


def _can_wait(task: Task) -> bool:
    """Whether a job that has waited for quiet may leave its work to a later turn's."""
    if not (task.quiet and _is_superseded(task, task.name)):
        return False
    return task.through - task.services.progress.reached(task.turns.head, task.name) < _BUSY_TURNS


def perform(services: Services, job: Job, deadline: float, trace: Trace, *, last_try: bool) -> None:
    """Do each work of the job, whether or not another fails. Raises a failure that is worth a retry, or else any."""
    if job.work.keys() - WORK.keys():
        raise InvalidRequest("The job holds work that this release does not know.", code="job.invalid")
    failures = []
    for name in (name for name in WORK if name in job.work):
        task = Task(services, job, name, deadline, trace)
        try:
            _perform(task, last_try)
        except Stale:
            return trace.note(stale=True)
        except Exception as error:
            failures.append(error)
            if last_try or not is_passing(error):
                _set_back(task, time.time(), error)
    if failures:
        raise max(failures, key=is_passing)
    return None


def is_passing(error: Exception) -> bool:
    return isinstance(error, ServiceError) and error.retry_after is not None


def _perform(task: Task, last_try: bool) -> None:
    if last_try:
        # Said beforehand, since the function may crash or run out of time.
        _set_back(task, task.deadline)
    try:
        WORK[task.name].run(task)
    except QuotaExceeded as spent:
        renewed = midnight_after(time.time())
        task.services.progress.put_off(task.alone, renewed)
        _set_back(task, renewed, spent)
        task.trace.count("JobsPutOff")


def _set_back(task: Task, at: float, error: Exception | None = None) -> None:
    """Note why the work is not done. Whatever failed the job may fail this too."""
    setback = Setback(task.through, at)
    if error:
        known = error if isinstance(error, ServiceError) else ServiceError("")
        # Any other message may quote the session, and would outlive a deletion.
        message = known.message if known.kind in ("setup", "overload") else ""
        setback = replace(setback, code=known.code, message=message[:500])
    with suppress(ServiceError, Stale):
        WORK[task.name].set_back(task, setback)


@dataclass(frozen=True, slots=True)
class Status:
    """Of work that is not done."""

    work: str
    status: str
    """`pending`, `waiting` for a quota, or `failed` for good."""
    code: str = ""
    message: str = ""


@dataclass(frozen=True, slots=True)
class Report:
    """How far a session's background work has got."""

    head: Head
    hint: Hint
    summary: Summary | None
    jobs: tuple[Status, ...]

    @property
    def pending_jobs(self) -> int:
        """The index travels in any other work's job."""
        to_come = {status.work for status in self.jobs if status.status != "failed"}
        return len(to_come - {"index"} or to_come)


def reports(services: Services, sessions: Sequence[tuple[Head, Hint]]) -> list[Report]:
    """For each session, by one batched read."""
    keys = [
        [(layout.partition(head.generation), sk) for sk in (layout.PROGRESS, *map(layout.summary, _summaries(hint)))]
        for head, hint in sessions
    ]
    found = services.table.get_many(key for own in keys for key in own)
    return [
        _report(head, hint, {key[1]: found[key] for key in own if key in found})
        for (head, hint), own in zip(sessions, keys, strict=True)
    ]


def _summaries(hint: Hint) -> list[int]:
    return [through for through in (hint.wanted, hint.summary) if through]


def _report(head: Head, hint: Hint, items: Mapping[str, Item]) -> Report:
    statuses = []
    for name, work in WORK.items():
        asked, mark = work.asked(hint), work.mark(head, hint, items)
        if mark.reached < asked:
            setback = mark.setback
            if setback and setback.through >= asked and (status := setback.status(time.time())) != "pending":
                statuses.append(Status(name, status, setback.code, setback.message))
            else:
                statuses.append(Status(name, "pending"))
    made = (read_summary(head, items.get(layout.summary(through))) for through in _summaries(hint))
    return Report(head, hint, next(filter(None, made), None), tuple(statuses))
