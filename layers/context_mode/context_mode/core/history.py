"""A branch of a session as assembly sees it, and how new messages become turns on it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from context_mode.core.counting import Count, counted
from context_mode.core.errors import InvalidRequest
from context_mode.core.items import key_of, spoken_in
from context_mode.core.messages import Entry, Message, Reasoning, Ref, Text
from context_mode.core.prompt import Ask
from context_mode.core.text import digest
from context_mode.core.turns import Fact, Lineage, Outcome, Summary, Turn, Window

MAX_PINNED = 20
EMPTY_VIEW = "0"
LOOSE = "~"
"""Marks a view that lacks messages which its branch holds. A `full` history is never taken for it."""
_MAX_PASSED_ON = 8
"""Of the system messages, a turn in the middle of a request names this many, or all turns would repeat them all."""
_NO_TURN = Turn(0, 0, (), lineage=Lineage(view=EMPTY_VIEW))


class Continuation(NamedTuple):
    """Where on its session a request goes on, and with what."""

    parent: Turn | None
    messages: tuple[Message, ...]
    """Those that are to follow the parent."""
    views: tuple[str, ...] = ()
    """For each of them, the view that ends with it."""
    system: tuple[Entry | None, ...] | None = None
    """The system messages that are to hold, in order. Each None is the next that `messages` have."""
    trimmed: str = ""
    begun: Message | None = None
    """A reply that follows the messages, and from which the model is to go on."""
    unsaid: tuple[int, ...] = ()
    """The stored turns in which the user said something that the branch no longer holds."""


class Pending(NamedTuple):
    """What the request has settled about the turn that will hold its reply, as in `Continuation`."""

    system: tuple[Ref | None, ...] | None = None
    view: str | None = None
    trimmed: str = ""
    begun: Message | None = None


@dataclass(frozen=True, slots=True)
class History:
    turns: tuple[Turn, ...] = ()
    """The branch's newest turns, oldest first, as far back as `window.Reach` asks."""
    drafts: tuple[Turn, ...] = ()
    """Turns that follow them, made from this request and not yet stored."""
    highest: int = 0
    """The highest turn number in use on any branch, if that is above the last of `turns`."""
    summaries: Mapping[int, Summary] = field(default_factory=dict)
    """Summaries that end on this branch, by their last turn."""
    older: Mapping[Ref, Message] = field(default_factory=dict)
    """Messages from before `turns` that the newest turn still points to."""
    facts: Sequence[Fact] = ()
    as_sent: Mapping[int, Sequence[tuple[int, Message]]] = field(default_factory=dict)
    """Positions and messages of drafts that came with ephemeral content. What is not stored lies past the end."""
    summary_failure: str = ""
    """The error code of the last try at the summary that the newest turn asked for."""
    pending: Pending = field(default_factory=Pending)

    @property
    def branch(self) -> tuple[Turn, ...]:
        return (*self.turns, *self.drafts)

    @property
    def last(self) -> Turn:
        """The turn that the next one follows. For an empty branch, a blank turn with number 0."""
        return (self.drafts or self.turns or (_NO_TURN,))[-1]

    @property
    def next_number(self) -> int:
        return max(self.highest, self.last.number) + 1

    def find(self, refs: Iterable[Ref]) -> list[tuple[Ref, Message]]:
        """Those of the messages that are at hand."""
        refs = list(refs)
        by_number = {turn.number: turn for turn in (*self.turns, *self.drafts)} if refs else {}
        return [
            (ref, by_number[ref.turn].messages[ref.position] if ref.turn in by_number else self.older[ref])
            for ref in refs
            if ref.turn in by_number or ref in self.older
        ]

    def system(self, new: Sequence[Message]) -> list[tuple[Ref, Message]]:
        """The system messages in force once `new` is added. Those of one request hold together."""
        number = self.next_number
        given = [(Ref(number, at), message) for at, message in enumerate(new) if message.instructs]
        stored = [entry for entry in given if _lasting(entry[1])]
        passing = [entry for entry in given if not _lasting(entry[1])]
        if self.pending.system is None:
            return given if stored else self.find(self.last.lineage.system) + passing
        held, later = dict(self.find(filter(None, self.pending.system))), iter(stored)
        wanted = ((ref, held[ref]) if ref else next(later, None) for ref in self.pending.system)
        return [*filter(None, wanted), *passing]


def split(messages: Iterable[Message]) -> list[list[Message]]:
    """Groups that each end with a run of assistant messages, and then the rest, which may be empty."""
    groups: list[list[Message]] = [[]]
    for message in messages:
        if groups[-1] and _is_reply(groups[-1][-1]) and not _is_reply(message):
            groups.append([])
        groups[-1].append(message)
    return [*groups, []] if groups[-1] and _is_reply(groups[-1][-1]) else groups


def _is_reply(message: Message) -> bool:
    """An ephemeral assistant message, such as an example's answer, is input."""
    return message.role == "assistant" and not message.ephemeral


def viewing(view: str, key: str) -> str:
    """The view with one more item."""
    return view and LOOSE * view.startswith(LOOSE) + digest(view.lstrip(LOOSE), key)


def weight_of(item: Message) -> str:
    """Part of a view, so that a message which is sent again with a pin or a priority is noticed."""
    return f"{item.pinned}{item.priority}" if item.pinned or item.priority else ""


def view_after(view: str, messages: Iterable[Message]) -> str:
    return reduce(
        viewing, (key_of(item) + weight_of(item) for m in lasting(messages) for _, item in spoken_in(m)), view
    )


def next_turn(
    history: History,
    messages: Iterable[Message],
    count: Count,
    *,
    author: str = "",
    now: int = 0,
    window: Window | None = None,
    outcome: Outcome | None = None,
) -> Turn:
    """The turn that stores `messages` after the history's last one: counted, dated, and with nothing ephemeral."""
    kept, pending, last = lasting(messages), history.pending, history.last
    if outcome and pending.begun:
        kept[-1], outcome = _continued(pending.begun, kept[-1]), replace(outcome, begun=len(pending.begun.text))
    turn = _following(last, history.next_number, kept, _pins(history), count, author, now)
    lineage = replace(
        turn.lineage,
        system=tuple([ref for ref, _ in history.system(turn.messages)]),
        view=view_after(last.lineage.view, kept) if pending.view is None else view_after(pending.view, kept[-1:]),
        trimmed=pending.trimmed,
    )
    return replace(turn, lineage=lineage, window=window or last.window, outcome=outcome)


def _continued(begun: Message, reply: Message) -> Message:
    """One message, as the client will send it."""
    reasoning = [part for part in reply.parts if isinstance(part, Reasoning)]
    return replace(
        begun,
        parts=(*reasoning, Text(begun.text + reply.text), *reply.calls),
        created_at=reply.created_at,
        tokens=0,
        source=reply.source,
        refused=begun.refused or reply.refused,
    )


def _pins(history: History) -> tuple[Ref, ...]:
    return tuple([ref for ref, message in history.find(history.last.lineage.pinned) if _is_pin(message)])


def _is_pin(message: Message) -> bool:
    return message.pinned and not message.instructs and bool(message.calls or not message.erased)


def _following(
    parent: Turn, number: int, kept: Iterable[Message], pins: tuple[Ref, ...], count: Count, author: str, now: int
) -> Turn:
    """The parent's child, which has yet to be given its system messages and its view."""
    messages = tuple([counted(m if m.created_at or not now else replace(m, created_at=now), count) for m in kept])
    new, before = [(Ref(number, at), message) for at, message in enumerate(messages)], parent.lineage
    pins += tuple([ref for ref, message in new if _is_pin(message)])
    if len(pins) > MAX_PINNED:
        raise InvalidRequest(
            f"A session holds at most {MAX_PINNED} pinned messages. Delete one first.",
            code="context.pinned.too_many",
            param="pinned",
        )
    task = next((ref for ref, message in reversed(new) if message.role == "user"), before.task)
    forks = number != parent.number + 1
    lineage = Lineage(
        depth=before.depth + bool(messages),
        tokens=before.tokens + sum(message.tokens for message in messages if not message.instructs),
        pinned=pins,
        task=task,
        run_from=number if forks else before.run_from,
        forks=before.forks + forks,
        landmarks=(*before.landmarks[: (before.forks + 1).bit_count() - 1], parent.number)
        if forks
        else before.landmarks,
        opening=number if task and not before.task else before.opening,
    )
    return Turn(number, parent.number, messages, author, now, lineage, parent.window)


def with_drafts(
    history: History,
    groups: Iterable[Sequence[Message]],
    count: Count,
    *,
    author: str = "",
    now: int = 0,
    together: bool = True,
    views: Iterable[str] = (),
) -> History:
    """The history, followed by one imported turn for each group, with the view that is given for it, if any.

    The groups' system messages hold `together`, or else those of each group replace the ones before.
    """
    drafts: list[Turn] = []
    last, pins, known = history.last, _pins(history), iter(views)
    system, own = list(last.lineage.system), False
    for number, group in enumerate(groups, history.next_number):
        turn = _following(last, number, lasting(group), pins, count, author, now)
        if given := [Ref(number, at) for at, message in enumerate(turn.messages) if message.instructs]:
            system, own = system if own and together else [], True
            system += given
        view = next(known, "") or view_after(last.lineage.view, turn.messages)
        passed_on = tuple(system[-_MAX_PASSED_ON:])
        last = replace(turn, lineage=replace(turn.lineage, system=passed_on, view=view, trimmed=last.lineage.trimmed))
        pins = last.lineage.pinned
        drafts.append(last)
    if drafts:
        drafts[-1] = replace(last, lineage=replace(last.lineage, system=tuple(system)))
    return replace(history, drafts=(*history.drafts, *drafts))


def absorb(
    history: History, ask: Ask, count: Count, *, author: str = "", now: int = 0, resent: Continuation | None = None
) -> tuple[History, Ask]:
    """Move finished turns from the input to the history, as drafts. With `resent`, its messages are the input."""
    *finished, new = split(resent.messages if resent else ask.messages)
    if resent and resent.begun:
        finished, new = [*finished, new], []
    if finished:
        imported = ([m if m.origin else replace(m, source="import") for m in group] for group in finished)
        ends = itertools.accumulate(map(len, finished))
        views = (resent.views[end - 1] if end else "" for end in ends) if resent and resent.views else ()
        history = with_drafts(history, imported, count, author=author, now=now, views=views)
        passing = {
            turn.number: _as_sent(turn, group, count)
            for turn, group in zip(history.drafts[-len(finished) :], finished, strict=True)
            if any(map(ephemeral_of, group))
        }
        history = replace(history, as_sent={**history.as_sent, **passing})
        new = [*(rule for group in finished for m in group if m.instructs and (rule := ephemeral_of(m))), *new]
    if resent or finished:
        history = _expecting(history, new, resent or Continuation(None, ()), count)
    if any(message.pinned for message in new):
        next_turn(history, new, count)  # Too many pins are refused now, before a model is called.
    return history, replace(ask, messages=tuple(new), continues=ask.continues or bool(history.pending.begun))


def _expecting(history: History, new: Sequence[Message], resent: Continuation, count: Count) -> History:
    """The history, once it has the request's drafts, made ready for the turn that answers `new`."""
    drafted = [Ref(turn.number, at) for turn in history.drafts for at, m in enumerate(turn.messages) if m.instructs]
    system: tuple[Ref | None, ...] | None = None
    if resent.system is not None:
        stored = iter(drafted)
        system = tuple([entry[0] if entry else next(stored, None) for entry in resent.system])
        history = replace(history, older={**history.older, **dict(filter(None, resent.system))})
    elif drafted:
        system = (*drafted, *(None for message in lasting(new) if message.instructs))
    if resent.begun:
        # The prompt shows the start of the reply, and the turn that answers stores it. The two make one exchange.
        last = history.last
        shown = history.as_sent.get(last.number) or [*enumerate(last.messages)]
        start = counted(replace(resent.begun, pinned=False, priority=0), count)
        last = replace(last, lineage=replace(last.lineage, depth=last.lineage.depth - bool(last.messages)))
        as_sent = {**history.as_sent, last.number: [*shown, (len(shown), start)]}
        history = replace(history, drafts=(*history.drafts[:-1], last), as_sent=as_sent)
    view = resent.views[-1] if resent.views else None
    return replace(history, pending=Pending(system, view, resent.trimmed, resent.begun))


def _as_sent(draft: Turn, group: Sequence[Message], count: Count) -> list[tuple[int, Message]]:
    stored, unstored = itertools.count(), itertools.count(len(draft.messages))
    return [
        (next(stored if kept else unstored), counted(message, count))
        for message, kept in zip(group, each_lasting(group), strict=True)
    ]


def ephemeral_of(message: Message) -> Message | None:
    """The part of the message that is not stored, if there is any."""
    if message.ephemeral:
        return message
    parts = tuple([part for part in message.parts if getattr(part, "ephemeral", False)])
    return replace(message, parts=parts, tokens=0, ephemeral=True) if parts else None


def lasting(messages: Iterable[Message]) -> list[Message]:
    """What is stored of the messages: nothing ephemeral, and no result of an ephemeral call."""
    return [kept for kept in each_lasting(messages) if kept]


def each_lasting(messages: Iterable[Message]) -> Iterator[Message | None]:
    """For each message, what is stored of it."""
    unstored_calls: set[str] = set()
    for message in messages:
        if message.ephemeral:
            unstored_calls.update(call.id for call in message.calls)
        yield None if message.call_id in unstored_calls else _lasting(message)


def _lasting(message: Message) -> Message | None:
    parts = tuple(part for part in message.parts if not getattr(part, "ephemeral", False))
    if not message.ephemeral and len(parts) == len(message.parts):
        return message
    if parts and not message.ephemeral:
        return replace(message, parts=parts, tokens=0)
    # A result stays, though empty, or its call would look cancelled.
    return replace(message, parts=(), tokens=0, ephemeral=False) if message.role == "tool" else None
