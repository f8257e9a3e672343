"""What is remembered of an end user: facts drawn from their sessions, and what they do to those by hand."""

import math
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

from context_mode import tokenizer
from context_mode.access.callers import Caller
from context_mode.core import facts, folding
from context_mode.core.errors import InvalidRequest, NotFound, StoreUnavailable, UnsoundReply
from context_mode.core.facts import Memory, Statement
from context_mode.core.turns import Fact
from context_mode.service import rights
from context_mode.service.tasks import REFUSALS, Task, runs_of
from context_mode.service.wiring import Services
from context_mode.store import layout
from context_mode.store.heads import Head, partition_of
from context_mode.store.memories import drawn_from
from context_mode.store.turns import Turns

MAX_TURNS = 200
"""Of the turns that have not been read for facts, only this many of the newest are."""


def remember(task: Task) -> None:
    """What the model refuses is halved until the turns at fault stand alone, and those are passed over."""
    head, services = task.turns.head, task.services
    items = task.turns.walk(task.through, floor=services.progress.reached(head, "memory"))
    numbers = list(islice((layout.number(item["sk"]) for item in items if layout.is_turn(item["sk"])), MAX_TURNS))
    for whole in facts.statements(task.read(runs_of(reversed(numbers))), task.resolved.policy, tokenizer.count):
        waiting = [whole]
        while waiting:
            said = waiting.pop()
            memory, stamp = services.sessions.memories.load(head.key.partition)
            if len(runs := facts.at_deletions(said, memory)) > 1:
                waiting += reversed(runs)
                continue
            try:
                merged = _merged(task, memory, said)
            except REFUSALS:
                if middle := len(said) // 2:
                    waiting += [said[middle:], said[:middle]]
                    continue
                # A model that refuses everything, or the known facts, has failed the job.
                task.ask(facts.extraction_prompt(memory.facts, folding.HARMLESS.transcript, task.resolved.policy))
                task.trace.count("PassagesRefused")
                merged = memory
            writes = []
            if merged != memory:
                now = services.sessions.turns(head)
                if (still := _still_said(now, said)) != said:
                    waiting.append(still)
                    continue
                writes = [services.sessions.memories.writing(head.key.partition, merged, stamp), now.unchanged()]
            if not services.progress.advance(head, "memory", said[-1].turn, *writes) and writes:
                raise StoreUnavailable("The session or the user's memory changed meanwhile.")
            if task.out_of_time and said[-1].turn != task.through:
                return task.hand_over()
    return None


def _still_said(turns: Turns, said: Sequence[Statement]) -> list[Statement]:
    """Blank where a turn has left the active branch, as when its words were edited while the model read them."""
    tip, active = turns.newest(), set()
    number = tip.number if tip else 0
    for statement in reversed(said):
        active.add(number := turns.ancestor_at(number, statement.turn))
    return [statement if statement.turn in active else statement._replace(text="") for statement in said]


def _merged(task: Task, memory: Memory, said: Sequence[Statement]) -> Memory:
    policy, head = task.resolved.policy, task.turns.head
    said = [statement for statement in said if statement.stored_at >= memory.cleared_at]
    if not policy.remembers or not (transcript := facts.transcript(said)):
        return memory
    reply = task.ask(facts.extraction_prompt(memory.facts, transcript, policy))
    source = (head.key.id, head.generation)
    merged = facts.merge(memory, reply, said, tokenizer.count, source=source, revision=_revision())
    if merged is None:
        raise UnsoundReply("The model did not answer with the JSON asked for.", code="memory.unsound")
    return merged if list(merged.facts) != list(memory.facts) else memory


def withdraw(services: Services, head: Head, unsaid: Sequence[int]) -> None:
    """Remove the facts of these turns. One names all the turns of its call, so those are read again."""
    memories, outdated = services.sessions.memories, drawn_from(head.generation, unsaid)
    if starts := [fact.turns[0] for fact in memories.load(head.key.partition)[0].facts if outdated(fact)]:
        memories.forget(head.key.partition, outdated)
        services.progress.rewind(head, "memory", min(starts) - 1)


def browse(services: Services, caller: Caller) -> Sequence[Fact]:
    return services.sessions.memories.load(_partition(caller))[0].facts


def add(services: Services, caller: Caller, text: str, created_at: int | None = None) -> Fact:
    """A fact that is known already is returned as it is, so a request may be repeated."""
    fact = _by_hand("mem_" + secrets.token_hex(8), text, _revision(), created_at or int(time.time()))

    def added(memory: Memory) -> Memory:
        if memory.saying(text):
            return memory
        if len(memory.facts) >= facts.MAX_FACTS:
            message = f"A user may have at most {facts.MAX_FACTS} memories. Delete one first."
            raise InvalidRequest(message, code="request.limit")
        return _with(memory, fact)

    return services.sessions.memories.change(_partition(caller), added).saying(text) or fact


def correct(services: Services, caller: Caller, fact_id: str, text: str) -> Fact:
    """The fact keeps its id and its place in prompts, and no longer belongs to a session."""

    def corrected(memory: Memory, now: int) -> Memory:
        old = _fact(memory, fact_id)
        if old.text == text:
            return memory
        rest = memory.without(old, now)
        if twin := rest.saying(text):
            rest = replace(rest, facts=[fact for fact in rest.facts if fact != twin])
        return _with(rest, _by_hand(old.id, text, old.revision, now))

    return _fact(_overrule(services, caller, corrected), fact_id)


def delete(services: Services, caller: Caller, fact_id: str | None) -> None:
    """One fact, or with None all of them. No job brings it back from what was said before."""
    if fact_id is None:
        _overrule(services, caller, lambda _, now: Memory(cleared_at=now))
    else:
        fact = _fact(services.sessions.memories.load(_partition(caller))[0], fact_id)
        _overrule(services, caller, lambda memory, now: memory.without(fact, now))


def forget(services: Services, caller: Caller) -> None:
    """Leave no trace of a user's memory. Delete their sessions first, so that no job has anything to draw from."""
    services.sessions.memories.delete(_partition(caller))


def _overrule(services: Services, caller: Caller, changed: Callable[[Memory, int], Memory]) -> Memory:
    """Turns are dated in whole seconds. This returns when the next has begun, so every later turn is told apart."""
    now = math.floor(time.time()) + 1
    memory = services.sessions.memories.change(_partition(caller), lambda memory: changed(memory, now))
    time.sleep(max(now - time.time(), 0))
    return memory


def _partition(caller: Caller) -> str:
    rights.require_user(caller)
    return partition_of(caller.owner)


def _fact(memory: Memory, fact_id: str) -> Fact:
    for fact in memory.facts:
        if fact.id == fact_id:
            return fact
    raise NotFound("There is no such memory.", code="memory.not_found")


def _by_hand(fact_id: str, text: str, revision: int, created_at: int) -> Fact:
    return Fact(fact_id, text, tokenizer.count(text), revision, "", "", (0, 0), created_at)


def _with(memory: Memory, fact: Fact) -> Memory:
    return replace(memory, facts=sorted([*memory.facts, fact], key=lambda each: each.created_at))


def _revision() -> int:
    return int(time.time() * 1000)
