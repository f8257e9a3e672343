"""Find an owner's conversations by what was said in them."""

import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from context_mode.access.callers import Caller
from context_mode.core.messages import Message
from context_mode.core.recalled import DAY, Source, recallable
from context_mode.observe import Trace
from context_mode.recall.index import Index
from context_mode.recall.passages import best_of_each_session, snippet
from context_mode.recall.question import Question
from context_mode.recall.segment import WORDS
from context_mode.service import enqueue, indexing
from context_mode.service.recall import Sources
from context_mode.service.tasks import Stale
from context_mode.service.wiring import Services
from context_mode.store.heads import Head, partition_of

_RELEASED_SECONDS = 5
_ROUNDS, _MORE = 8, 25
"""How often and how much more is read, while some of what was found turns out to be gone or hidden."""


@dataclass(frozen=True, slots=True)
class Match:
    head: Head
    snippet: str


def conversations(services: Services, caller: Caller, text: str, limit: int, trace: Trace) -> list[Match]:
    """Best first: live sessions with such a message on their active branch, which the caller may read."""
    partition = partition_of(caller.owner)
    question = Question.literal(text, int(time.time()) // DAY)
    if question.is_empty:
        return []
    take_in_released(services, caller, trace)
    index = Index(others=services.indexes.of_owner(partition, WORDS, fresh=True))
    sources, found, gone = Sources(services, partition, index), dict[Source, Message](), set[Source]()
    ranked = best_of_each_session(index, question, tools=caller.trusted)
    best: list[Source] = []
    for attempt in range(_ROUNDS):
        left = (next((s for s in of_one if s not in gone and not sources.is_gone(s)), None) for of_one in ranked)
        best = list(islice(filter(None, left), limit + _MORE * attempt))
        read = sources.read([source for source in best if source not in found])
        found |= {source: message for source, message in read.items() if caller.trusted or message.role != "tool"}
        if all(source in found for source in best[:limit]):
            break
        gone |= set(best) - set(found)
    best = [source for source in best if source in found][:limit]
    return [Match(sources.head(source), snippet(recallable(found[source]), question)) for source in best]


def take_in_released(services: Services, caller: Caller, trace: Trace) -> None:
    """Sessions of release 0.1.0 are in no owner's index. Jobs see to that, but a search can't wait for them."""
    until = time.time() + _RELEASED_SECONDS
    for head in sorted(enqueue.released(services, caller, trace) or (), key=lambda head: -head.updated):
        if "updated" not in head.attributes and time.time() < until:
            with suppress(Stale):
                indexing.index_words(services, services.sessions.turns(head), lambda: time.time() > until)
