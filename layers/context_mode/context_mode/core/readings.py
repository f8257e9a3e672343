"""Which stored branch a resent history is taken for. Both sides are compared as keys.

Each turn keeps a digest of the history that its client then had, its view. The usual resend is the newest turn's view,
and any other is aligned with the turns after the last view that it begins with.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import nlargest
from itertools import accumulate, groupby, takewhile
from typing import NamedTuple

from context_mode.core import items
from context_mode.core.alignment import GAP, Ends, Held, How, Said, align, relation
from context_mode.core.history import EMPTY_VIEW, LOOSE, each_lasting, viewing, weight_of
from context_mode.core.messages import Message, Ref, Text, ToolCall
from context_mode.core.turns import Turn

REPLIES = ("assistant", "call")
_UNEXPECTED = 4
"""What it costs to read a history as trimmed when its client's last one was whole, or the other way round."""
_OTHER_BRANCH = 3
_BRANCHES_WEIGHED = 6


Pair = tuple[How, int | None]
"""How a resent item relates to a stored one, and that one's index."""


class Outline(NamedTuple):
    """What matching needs of a turn."""

    number: int
    parent: int
    view: str
    trimmed: str
    answered: bool
    held: tuple[Held, ...]


@dataclass(frozen=True)
class Sent:
    """A request's messages. System messages hold for a whole branch, and are no part of the matching."""

    messages: Sequence[Message]
    full: bool = False
    echo: bool = False
    """It is history only where it repeats the newest reply."""
    trusted: bool = True

    @cached_property
    def lasting(self) -> list[Message | None]:
        return list(each_lasting(self.messages))

    @cached_property
    def said(self) -> list[Said]:
        return [
            Said(at, _kind(item, slot), items.key_of(item), item)
            for at, message in enumerate(self.lasting)
            if message
            for slot, item in items.spoken_in(message)
        ]

    @cached_property
    def history(self) -> int:
        """How many items lead up to the last reply. The rest is input."""
        return next((n for n in range(len(self.said), 0, -1) if self.said[n - 1].kind in REPLIES), 0)

    @cached_property
    def ends_with_reply(self) -> bool:
        last = self.said[-1] if self.said else None
        later = self.messages[last.at + 1 :] if last else ()
        return bool(last and last.kind == "assistant" and not self.echo and all(m.instructs for m in later))

    @cached_property
    def views(self) -> list[str]:
        """Of the first 0, 1, 2 and so on items."""
        return list(accumulate((said.key + weight_of(said.item) for said in self.said), viewing, initial=EMPTY_VIEW))

    @cached_property
    def covered_by(self) -> dict[str, int]:
        return {view: n for n, view in enumerate(self.views[: self.history + 1 - self.ends_with_reply])}

    def outline(self, turn: Turn, *, added: bool = False) -> Outline:
        """`added` says of a released turn that it came through the items API."""
        held = []
        for position, message in enumerate(turn.messages):
            ref = Ref(turn.number, position)
            origin, author = message.origin or ref, turn.author if added else message.added
            live = dict(items.spoken_in(message))
            for slot in range(0 if message.instructs else 1 + sum(isinstance(p, ToolCall) for p in message.parts)):
                kind, was = _kind(message, slot), message.was[slot] if slot < len(message.was) else ""
                if item := live.get(slot):
                    key, near = items.key_of(item), self._near(item, slot)
                    held.append(Held(ref, slot, kind, key, origin, author, near, False, item.pinned, item.priority))
                elif slot or was or (message.erased and not message.was):
                    held.append(Held(ref, slot, kind, was, origin, author, erased=True))
        lineage = turn.lineage
        return Outline(turn.number, turn.parent, lineage.view, lineage.trimmed, bool(turn.outcome), tuple(held))

    def _near(self, item: Message, slot: int) -> Mapping[str, How] | None:
        if item.role == "assistant":
            return None if slot else dict.fromkeys(self._starts_of(items.plain(item.text)), How.START)
        near = {}
        question, key = self._last_question
        if (
            item.role == "user"
            and 0 < len(question) < len(item.text) - items.WRAPPING
            and question in items.plain(item.text)
        ):
            near[key] = How.UNWRAPPED
        if items.attachments(item):
            bare = items.key_of(replace(item, parts=(Text(item.text),)))
            near[bare] = How.UNWRAPPED if self.full else How.BARE
        return near or None

    def _starts_of(self, text: str) -> Iterator[str]:
        """The keys of the resent replies that `text` begins with."""
        keys, texts = self._replies
        end = len(texts)
        while end := bisect_right(texts, text, hi=end):
            end -= 1
            if text.startswith(texts[end]):
                yield keys[text := texts[end]]
            else:
                text = text[: sum(1 for _ in takewhile(bool, map(str.__eq__, text, texts[end])))]

    @cached_property
    def _replies(self) -> tuple[dict[str, str], list[str]]:
        # Stop may have cut a character in two.
        keys = {items.plain(s.item.text).rstrip("\ufffd"): s.key for s in self.said if s.kind == "assistant"}
        keys.pop("", None)
        return keys, sorted(keys)

    @cached_property
    def _last_question(self) -> tuple[str, str]:
        asked = next((said for said in reversed(self.said[: self.history]) if said.kind == "user"), None)
        return (items.plain(asked.item.text), asked.key) if asked else ("", "")


def _kind(message: Message, slot: int) -> str:
    return "call" if slot else message.role


class Reading(NamedTuple):
    """The history as one stored branch would explain it."""

    cost: float
    base: Outline | None
    """The turn whose view the history begins with."""
    path: Sequence[Outline]
    held: Sequence[Held]
    first: int
    """The index of the first item that is aligned."""
    pairs: Sequence[Pair]

    @property
    def leaf(self) -> int:
        return self.path[-1].number if self.path else self.base.number if self.base else 0

    @property
    def exact(self) -> bool:
        return all(how < How.EDITED for how, _ in self.pairs)

    @property
    def anchored(self) -> bool:
        return bool(self.base or self.first) or any(how < How.UNWRAPPED for how, _ in self.pairs)


def best_reading(sent: Sent, seen: Sequence[Outline], tree: Mapping[int, Outline], complete: bool) -> Reading | None:
    """`seen` are the newest turns, and `tree` has them by number. None while older ones could explain it better."""
    tip = seen[0]
    covered, hits = _hits(sent, seen)
    if tip.number in hits and covered == sent.history:
        return Reading(0, tip, (), (), covered, ())

    # A client that trimmed its last request likely trims this one, and then only the newest turns need be read.
    trims = sent.echo or (bool(tip.trimmed) and not sent.full)
    then = sent.said[sent.history].key if sent.history < len(sent.said) else ""
    ends = Ends(GAP if sent.full else 0 if trims else _UNEXPECTED, _UNEXPECTED * trims, then)
    active = path_to(tree, tip.number)
    whole = complete or not active[0].parent
    kept = sent.covered_by.get(tip.trimmed, sent.history) if trims else sent.history
    enough = whole or sum(len(turn.held) for turn in active) >= sent.history - kept
    if kept < sent.history and enough and (reading := _read(sent, None, active, kept, ends)).exact:
        return reading

    readings = []
    for leaf, base in _likely_leaves(sent, seen, hits) if hits or complete else ():
        after = path_to(tree, leaf, base)
        reading = _read(sent, tree.get(base), after, covered, ends._replace(head=GAP) if base else ends)
        readings.append(reading._replace(cost=reading.cost + _OTHER_BRANCH * (leaf != tip.number)))
    if whole and not any(each.leaf == tip.number for each in readings):
        readings.append(_read(sent, None, active, 0, ends))
    best = min(readings, key=lambda each: each.cost, default=None)
    if best is None or complete:
        return best
    if best.base:
        # Any turn with the same view was written after their common parent.
        return best if best.exact or (seen[-1].number <= best.base.parent and LOOSE not in best.base.view) else None
    return best if best.exact and (sent.full or best.cost < _UNEXPECTED) else None


def _hits(sent: Sent, seen: Sequence[Outline]) -> tuple[int, set[int]]:
    """The most items that any turn's view accounts for, and the turns whose view does."""
    covered = {t.number: sent.covered_by.get(t.view if sent.full else t.view.lstrip(LOOSE), 0) for t in seen}
    most = max(covered.values())
    return most, {number for number, count in covered.items() if count == most > 0}


def path_to(tree: Mapping[int, Outline], leaf: int, base: int = 0) -> list[Outline]:
    """From after `base`, or from as far back as the tree goes."""
    path = []
    while leaf != base and (turn := tree.get(leaf)):
        path.append(turn)
        leaf = turn.parent
    return path[::-1]


def _likely_leaves(sent: Sent, seen: Sequence[Outline], hits: set[int]) -> list[tuple[int, int]]:
    """The ends of the branches that share most with the history, each with the hit that it follows, or 0."""
    keys = {said.key for said in sent.said}
    times = Counter(held.key for turn in seen for held in turn.held)
    shared: dict[int, tuple[float, int]] = {}
    for turn in reversed(seen):
        if turn.parent in shared or not hits:
            score, base = shared.get(turn.parent, (0, 0))
            own = sum(((held.key in keys) or bool(held.near) / 2) / times[held.key] for held in turn.held)
            shared[turn.number] = score + own, base
        elif turn.number in hits:
            shared[turn.number] = 0, turn.number
    leaves = shared.keys() - {turn.parent for turn in seen}
    likely = nlargest(_BRANCHES_WEIGHED, leaves, key=lambda leaf: (shared[leaf][0], leaf))
    return [(leaf, shared[leaf][1]) for leaf in sorted({*likely, *leaves & {seen[0].number}}, reverse=True)]


def _read(sent: Sent, base: Outline | None, path: Sequence[Outline], first: int, ends: Ends) -> Reading:
    said, held = sent.said[first : sent.history], [each for turn in path for each in turn.held]
    cost, partners = align(said, held, ends)
    pairs = [(How.NEW if j is None else relation(s, held[j]), j) for s, j in zip(said, partners, strict=True)]
    return Reading(cost, base, path, held, first, list(_doubting_edits(pairs, held, base)))


def _doubting_edits(pairs: Sequence[Pair], held: Sequence[Held], base: Outline | None) -> Iterator[Pair]:
    """What the items API added is taken as edited only where what is around it shows that the client has it."""
    previous, end = base.held[-1] if base and base.held else None, 0
    for edited, group in groupby(pairs, lambda pair: pair[0] is How.EDITED):
        run = list(group)
        end += len(run)
        followed = end < len(pairs) and pairs[end][1] is not None
        for how, j in run:
            stored = None if j is None else held[j]
            led = stored and previous and (stored.kind != "user" or previous.added == stored.added)
            if edited and stored and stored.added and not (led or followed):
                stored = None
            yield (how, j) if stored else (How.NEW, None)
            previous = stored
