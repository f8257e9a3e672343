"""Folding a branch's turns into its summary, a call at a time."""

from collections.abc import Iterable, Iterator, Sequence

from context_mode import tokenizer
from context_mode.core import folding
from context_mode.core.errors import UnsoundReply
from context_mode.core.folding import Chunk, Draft
from context_mode.core.turns import Summary
from context_mode.service.tasks import REFUSALS, Task, runs_of
from context_mode.store.summaries import Summaries

_MAX_ROUTE = 5_000
"""Runs of turns that fit in a job. Without its route, the next job walks the branch again."""


class _SummaryRefused(Exception):
    """The model objects to the summary so far, which may hold short turns word for word."""

    def __init__(self, through: int) -> None:
        self.through = through


def summarize(task: Task) -> None:
    summaries = Summaries(task.services.table, task.turns.head)
    route, dropped = task.job.route, set[int]()
    while True:
        try:
            return _fold(task, summaries, route, wary=bool(dropped))
        except _SummaryRefused as refused:
            if refused.through in dropped:
                raise UnsoundReply("The summary model refuses its own summary.", code="summary.unsound") from refused
            summaries.delete(refused.through)
            route, dropped = (), {*dropped, refused.through}


def _fold(task: Task, summaries: Summaries, route: Sequence[tuple[int, int]], *, wary: bool) -> None:
    """A `route` starts at the turn that the last job's summary ends with."""
    if route and (start := summaries.start(route[0][0])):
        route = _from(route, route[0][0] + (not start.read))
    else:
        start, numbers = summaries.way_back(task.turns.walk(task.through))
        route = runs_of(numbers)
    if not route:
        return
    chunks = folding.chunks(task.read(route), task.resolved.policy, tokenizer.count, read=start.read if start else 0)
    for draft in _drafts(task, start.summary if start else None, chunks, wary=wary):
        summaries.put(draft)
        task.trace.count("Summaries", not draft.read)
        if task.out_of_time and (draft.read or draft.summary.through != task.through):
            rest = _from(route, draft.summary.through)
            task.hand_over(rest if len(rest) <= _MAX_ROUTE else ())
            return


def _from(route: Sequence[tuple[int, int]], number: int) -> list[tuple[int, int]]:
    return [(max(first, number), last) for first, last in route if last >= number]


def _drafts(task: Task, summary: Summary | None, chunks: Iterable[Chunk], *, wary: bool) -> Iterator[Draft]:
    """A chunk that the model refuses is halved until the passages at fault stand alone, and those are left out.

    Once `wary`, no text joins the summary unread: it might be what the model refuses.
    """
    policy = task.resolved.policy
    for whole in chunks:
        waiting, cleared = [whole], False
        while waiting:
            chunk, previous = waiting.pop(), summary
            unread = None if wary and chunk.transcript else folding.appended(previous, chunk, policy, tokenizer.count)
            try:
                summary = unread or _ask(task, previous, chunk)
            except REFUSALS as refusal:
                halves, wary = chunk.halves(), True
                if not (cleared and halves):
                    _blame_transcript(task, previous, refusal)
                    cleared = True
                if halves:
                    waiting += reversed(halves)
                    continue
                summary = folding.passed_over(previous, chunk, tokenizer.count)
                task.trace.count("PassagesRefused")
            yield Draft(summary, chunk.passages[-1].read)


def _blame_transcript(task: Task, previous: Summary | None, refusal: Exception) -> None:
    """Raise unless the transcript is at fault: a model that refuses everything must not empty the summary."""

    def is_refused(summary: Summary | None) -> bool:
        return task.is_refused(folding.fold_prompt(summary, folding.HARMLESS, task.resolved.policy, terse=True))

    if is_refused(previous):
        raise refusal if previous is None or is_refused(None) else _SummaryRefused(previous.through)


def _ask(task: Task, previous: Summary | None, chunk: Chunk) -> Summary:
    policy = task.resolved.policy
    for terse in (False, True):
        reply = task.ask(folding.fold_prompt(previous, chunk, policy, terse=terse))
        if summary := folding.sound_summary(reply, previous, chunk, policy, tokenizer.count):
            return summary
    raise UnsoundReply("The summary was blank, cut off or over its cap, twice.", code="summary.unsound")
