"""Keeping the recall index in step with the turns that it is made of.

One job waits for a session to go quiet, where every turn would otherwise send its own. A job that carries only the
index keeps watch: while the session has been written since, it sends itself on. When it ends, it notes on the head the
last turn that it heard of. So a head that asks for a later turn has a job in flight.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from context_mode.core.errors import StoreUnavailable
from context_mode.core.turns import Turn
from context_mode.observe import Trace
from context_mode.providers import Control
from context_mode.service.tasks import REFUSALS, Stale, Task
from context_mode.service.wiring import Services
from context_mode.store.heads import MICRO, Head, Hint, SessionKey
from context_mode.store.jobs import Job, watched_to
from context_mode.store.turns import Turns

if TYPE_CHECKING:
    from context_mode.recall.segment import Segment

Builder = Callable[[Iterable[Turn]], Iterator["Segment"]]

MAX_UPGRADES = 200
"""Sessions upgraded at once. Each is a job and a write, and the next call goes on with the rest."""
_POSTINGS = 16_000
"""With one more batch of turns, such a segment still fits an item."""
_MAX_CONFLICTS = 6
_LONG_WAY = 64
"""A job that indexes more turns than this may be the last of several that replace a released index."""
_STORING_SECONDS = 5
_BRIEF = 400
"""Characters that any embedding model takes."""
_LONGEST_TURN_SECONDS = 200
"""A watch relies on no turn outlasting its delay. With a shorter delay, every turn sends a job."""


def update(task: Task) -> int:
    """Index the session through its newest turn. Returns the turn reached."""
    from context_mode.recall.vectors import shelf_kind

    services, turns = task.services, task.turns
    reached = index_words(services, turns, lambda: task.out_of_time)
    # The words are indexed even for a profile that has since been removed.
    if task.job.profile in services.config.current().profiles and (policy := task.resolved.policy).recalls:
        if policy.recall_scope == "user" and task.job.payer.user and task.through == 1:
            _ask_for_released(task)
        if (model := policy.embedding_model) and reached >= (last := turns.tip()):
            kind, build = shelf_kind(task.resolved.config.models[model].name), partial(_embedded, task, model)
            _, reached = _extend(services, turns, kind, last, build, lambda: task.out_of_time)
    if reached < turns.tip():
        task.hand_over()
        return reached
    return max(reached, task.through)


def index_words(services: Services, turns: Turns, out_of_time: Callable[[], bool] = lambda: False) -> int:
    """Through the newest turn, if there is time. Returns the turn reached."""
    from context_mode.recall.segment import WORDS, build

    head, last = turns.head, turns.tip()
    built = partial(build, generation=head.generation, session=head.key.id, postings=_POSTINGS)
    before, reached = _extend(services, turns, WORDS, last, built, out_of_time)
    if reached >= last > before and (not before or reached - before > _LONG_WAY):
        services.indexes.remove_released(head)
    return reached


def scrub(services: Services, head: Head, numbers: Iterable[int]) -> None:
    """Drop the messages of these turns that are now erased, refused or gone."""
    from context_mode.recall.segment import indexable

    turns, numbers = services.sessions.turns(head), list(numbers)
    if services.indexes.released(head):
        index_words(services, turns)
        services.indexes.remove_released(head)
    turns.fetch(numbers)
    services.indexes.drop(head, numbers, (ref for ref, _, _ in indexable(filter(None, map(turns.get, numbers)))))


def erase(services: Services, key: SessionKey, generation: str) -> None:
    """Drop a deleted or expired session. Call it before its partition goes, which says where its copies are."""
    services.indexes.erase(key.partition, generation)


def upgrade_owner(
    services: Services, partition: str, ask_for_index: Callable[[Head], None], trace: Trace
) -> list[Head] | None:
    """Bring an owner's sessions from release 0.1.0 up to date, when something first needs all of them.

    None where that was done before. Otherwise all of the owner's heads, since the order of updates lacks some.
    """
    heads = services.sessions.heads
    if heads.all_upgraded(partition):
        return None
    every = list(heads.by_id(partition))
    due = sorted((head for head in every if "updated" not in head.attributes), key=lambda head: -head.updated)
    for head in due[:MAX_UPGRADES]:
        ask_for_index(head)
        heads.upgrade(head)
    if every and len(due) <= MAX_UPGRADES:
        heads.note_upgraded(partition, max(head.expires for head in every))
    trace.note(upgraded=min(len(due), MAX_UPGRADES))
    return every


def _ask_for_released(task: Task) -> None:
    """A user's sessions of release 0.1.0 can be recalled from once they are in the user's index."""

    def ask(head: Head) -> None:
        if tip := task.services.sessions.turns(head).tip():
            task.services.queues.send(Job.on(head, "fold", task.job.profile, task.job.payer, index=tip))

    upgrade_owner(task.services, task.job.partition, ask, task.trace)


def _embedded(task: Task, model: str, turns: Iterable[Turn]) -> Iterator["Segment"]:
    from context_mode.recall.segment import batches, build_vectors, indexable
    from context_mode.recall.vectors import CHARACTERS, quantised

    head = task.turns.head
    for batch in batches(turns):
        texts = {ref: text.strip() for ref, _, text in indexable(batch)}
        try:
            embeddings = _embed(task, model, [text[:CHARACTERS] for text in texts.values()])
        except REFUSALS:
            embeddings = _embed(task, model, [text[:_BRIEF] for text in texts.values()])
        vectors = dict(zip(texts, map(quantised, embeddings), strict=True))
        yield build_vectors(batch, vectors, head.generation, head.key.id)


def _embed(task: Task, model: str, texts: list[str]) -> list[list[float]]:
    if not texts:
        return []
    task.check_quota()
    control, models, deadline = Control(background=True), task.resolved.config.models, task.deadline - _STORING_SECONDS
    try:
        return task.services.models.embed(
            models, model, texts, query=False, deadline=deadline, trace=task.trace, control=control
        )
    finally:
        task.charge(control.spent)


def _extend(
    services: Services, turns: Turns, kind: str, last: int, build: Builder, out_of_time: Callable[[], bool]
) -> tuple[int, int]:
    """The last turn that the index covered before, and covers now."""
    indexes = services.indexes
    shelf = indexes.shelf(turns.head, kind)
    before = shelf.through
    for _ in range(_MAX_CONFLICTS):
        for segment in build(turns.ascending(shelf.through + 1, last)) if shelf.through < last else ():
            if (longer := indexes.add(turns.head, shelf, segment)) is None:
                break
            shelf = longer
            if out_of_time():
                return before, shelf.through
        else:
            return before, shelf.through
        # Another job came first, or something was deleted that may be in the segment.
        head = services.sessions.heads.get(turns.head.key)
        if head is None or head.generation != turns.head.generation:
            raise Stale
        turns, shelf = services.sessions.turns(head), indexes.shelf(head, kind)
    raise StoreUnavailable("Other jobs keep changing this index. Try again.")


def _idle_seconds(services: Services) -> int:
    """0 where no watch is kept."""
    idle = int(services.settings.environ["MEMORY_IDLE_SECONDS"])
    return idle if idle >= _LONGEST_TURN_SECONDS else 0


def is_watched(services: Services, head: Head) -> bool:
    """Whether a job in flight will index what the holder of `head` writes."""
    hint, heard = head.hint or Hint(), watched_to(head)
    # A job that also carries memory keeps no watch.
    return bool(_idle_seconds(services)) and heard is not None and hint.indexed > max(heard, hint.remembered)


def watch_goes_on(task: Task) -> bool:
    """True if the job has sent itself on, and so leaves its work for later."""
    services, job = task.services, task.job
    if not (task.quiet and job.work.keys() == {"index"} and (idle := _idle_seconds(services))):
        return False
    head = task.turns.head
    if _asked(head) <= task.through:
        if (noted := services.progress.end_watch(head, task.through)) is None:
            raise Stale
        head = noted
    elif not is_watched(services, head):
        # The later turn has sent a job of its own.
        return False
    if _asked(head) > task.through:
        later = replace(job, work={"index": _asked(head)}, profile=(head.hint or Hint()).profile, again=False)
        services.queues.send(later, delay=min(max(math.ceil(head.updated / MICRO + idle - time.time()), 0), idle))
        return True
    if not head.settled and not job.again:
        # A turn that began before the note counts on this job.
        services.queues.send(replace(job, again=True))
    return False


def _asked(head: Head) -> int:
    return head.hint.indexed if head.hint else 0
