"""Reading what a prompt needs from a session, and no more."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from context_mode import tokenizer
from context_mode.core.counting import Count
from context_mode.core.history import History, absorb, lasting
from context_mode.core.messages import Ref
from context_mode.core.policy import Policy
from context_mode.core.prompt import Ask, Prompt
from context_mode.core.prompt.layers import Withheld, stand_in
from context_mode.core.prompt.plan import plan
from context_mode.core.prompt.render import Assembly, render
from context_mode.core.prompt.window import Reach, start_under
from context_mode.core.recalled import Hit
from context_mode.core.resending import check_unmatched
from context_mode.core.turns import Turn, Window
from context_mode.service.branches import resumed
from context_mode.service.recall import Recall, Shelves
from context_mode.service.requests import TurnRequest
from context_mode.service.wiring import Services
from context_mode.store.memories import drawn_from
from context_mode.store.turns import Turns


def first_page(policy: Policy) -> int:
    """How many turns to read at once, where the head gives no hint."""
    return policy.summary_threshold + 4 if policy.windowed else 64


class Context(NamedTuple):
    """All that assembly needs for a request."""

    history: History
    ask: Ask
    """The request's input, less what is history."""
    recall: Recall | None = None
    turns: Turns | None = None
    unsaid: Sequence[int] = ()
    """The turns in which the request has changed or removed the user's words. The history lacks their facts."""
    resends: bool = False
    """The request's client sends its history again."""

    @property
    def unanswered(self) -> list[Ref]:
        """The input's earlier user messages, where those are history: a client keeps a question that failed."""
        asked = [at for at, message in enumerate(self.ask.messages) if message.role == "user" and not message.ephemeral]
        return [Ref(self.history.next_number, at) for at in asked[:-1] if self.resends]

    def loaded(self, prompt: Prompt) -> Prompt:
        """With the bytes of its stored attachments."""
        return replace(prompt, messages=tuple(self.turns.loaded(prompt.messages))) if self.turns else prompt

    def assemble(
        self,
        policy: Policy,
        count: Count,
        *,
        halve: bool = False,
        withheld: Withheld | None = None,
        found: Sequence[Hit] | None = None,
    ) -> Assembly:
        """Plan, search, render. `found` is what an earlier assembly of the turn found, which spares a search."""
        carried = self._carried(policy) if found is None else found
        gone = {ref.position for ref in self.unanswered if withheld and ref in withheld}
        shown = (stand_in(message, count) if at in gone else message for at, message in enumerate(self.ask.messages))
        ask = replace(self.ask, messages=tuple(shown))
        planned = plan(self.history, ask, policy, count, halve=halve, carried=carried, withheld=withheld)
        if found is None:
            found = self.recall.search(planned.query) if self.recall and planned.query else ()
        assembly = render(planned, found, count)
        if self.recall and self.recall.misses:
            assembly.receipt["not_recalled"] = self.recall.misses
        return assembly

    def standing_at(self, window: Window) -> "Context":
        """As if the turn before had left the window there."""
        history = self.history
        if history.drafts:
            history = replace(history, drafts=(*history.drafts[:-1], replace(history.last, window=window)))
        elif history.turns:
            history = replace(history, turns=(*history.turns[:-1], replace(history.last, window=window)))
        return self._replace(history=history)

    def _carried(self, policy: Policy) -> Sequence[Hit]:
        """Recalled messages are shown again only until the user speaks."""
        sources = self.history.last.window.recalled
        asks = any(message.role == "user" for message in self.ask.messages)
        return self.recall.again(sources) if self.recall and sources and policy.recalls and not asks else ()


class Gathering:
    """Make it before the turns are read: the user's facts and the index are then read side by side with them."""

    def __init__(self, services: Services, turns: Turns, request: TurnRequest, policy: Policy) -> None:
        self._services = services
        self._turns = turns
        self._policy = policy
        remembers, partition = policy.remembers and request.caller.owner.user, turns.head.key.partition
        self._memory = services.ahead(services.sessions.memories.load, partition) if remembers else None
        self._shelves = Shelves(services, turns.head, policy, request.caller.owner)
        if request.ask.messages and request.ask.messages[-1].role == "user":
            self._shelves.read_ahead()

    def context(self, tip: Turn | None, request: TurnRequest, author: str, now: int) -> Context:
        turns = self._turns
        resent = resumed(turns, tip, request)
        history = _history(turns, resent.parent, self._policy)
        if self._memory:
            outdated = drawn_from(turns.head.generation, resent.unsaid)
            history = replace(history, facts=[fact for fact in self._memory()[0].facts if not outdated(fact)])
        history, ask = absorb(history, request.ask, tokenizer.count, author=author, now=now, resent=resent)
        resends = request.resent == "always" or any(m.role == "assistant" for m in lasting(request.ask.messages))
        recall = Recall(self._services, turns, history, self._policy, self._shelves)
        return Context(history, ask, recall, turns, resent.unsaid, resends)


def gather_unstored(services: Services, turns: Turns | None, request: TurnRequest, policy: Policy) -> Context:
    if turns is None or policy.mode == "stateless":
        check_unmatched(request.ask.messages, trusted=request.caller.trusted)
    if policy.mode == "stateless":
        return Context(*absorb(History(), request.ask, tokenizer.count))
    if turns is None:
        history, ask = absorb(History(), request.ask, tokenizer.count)
        shelves = Shelves(services, None, policy, request.caller.owner)
        return Context(history, ask, Recall(services, None, history, policy, shelves))
    gathering = Gathering(services, turns, request, policy)
    return gathering.context(turns.newest(page=first_page(policy)), request, "", int(time.time()))


def _history(turns: Turns, parent: Turn | None, policy: Policy) -> History:
    if parent is None:
        return History(highest=turns.highest)

    window, lineage = parent.window, parent.lineage
    reach = Reach(policy, window)
    floor = max(start_under(policy, window) - 1, 0)
    branch: list[Turn] = []
    for turn in turns.ancestors(parent.number, page=first_page(policy), floor=floor):
        branch.append(turn)
        if reach.ends_with(turn):
            break

    pointed = [*window.held, *filter(None, [lineage.task])]
    ends = [window.summary, window.wanted] if policy.summarizes else []
    turns.fetch((ref.turn for ref in pointed), summaries=ends)
    older = dict(turns.messages(pointed) + turns.standing([*lineage.system, *lineage.pinned]))
    summaries = {n: summary for n in (*ends, *(turn.parent for turn in branch)) if (summary := turns.summary(n))}
    failure = turns.summary_failure(window.wanted) if window.wanted else ""
    return History(tuple(reversed(branch)), (), turns.highest, summaries, older, summary_failure=failure)
