"""Whose history is it? Where a resent history and the stored one differ, this decides what the branch holds next.

The resent history                   Then
holds other text than is stored      the new text wins, on a new branch
holds the start of a reply           it is that reply, cut short
lacks messages                       they stay, since clients trim; if it is `full`, they go
lacks what the items API added       that stays, since its client may never have seen it
holds a deleted item                 that stays deleted
"""

from collections import defaultdict, deque
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import NamedTuple

from context_mode.core.alignment import Held, How, Said, is_slight, relation
from context_mode.core.history import EMPTY_VIEW, LOOSE
from context_mode.core.messages import Ref
from context_mode.core.readings import REPLIES, Outline, Reading, Sent, best_reading, path_to


class Step(NamedTuple):
    """An item of the branch as it is to be."""

    how: How
    held: Held | None
    said: int | None
    """Its index among the request's items, unless the request lacks it."""
    reweighted: bool = False
    """The request gives it a pin or a priority that it is not stored with."""

    @property
    def same_content(self) -> bool:
        return self.how in (How.SAME, How.DELETED, How.BARE)

    @property
    def unchanged(self) -> bool:
        return self.same_content and not self.reweighted


@dataclass(frozen=True, slots=True)
class Match:
    parent: int
    """The last stored turn that stays as it is, or 0."""
    steps: Sequence[Step]
    """What follows it."""
    leaf: int
    """The end of the stored branch that the history was taken for."""
    known: int = 0
    """How many of the request's items lead up to the last one of its history that is stored."""
    loose: bool = False
    """The branch holds more than the request, even if that were `full`."""
    trimmed: str = ""
    """If the request left out messages: the view of what it has before them."""
    continues: bool = False
    """The last step is a reply, from which the model is to go on."""
    origins: Mapping[str, Ref] = field(default_factory=dict)
    """By key, where those items were first stored that the branch no longer holds in their old place."""
    appends: bool = False
    """The request does not show what its client has, which is taken to be the whole branch."""
    unsaid: tuple[int, ...] = ()
    """The stored turns in which the user said something that the steps change or lack."""


def match(sent: Sent, seen: Sequence[Outline], deleted: Container[str] = (), *, complete: bool) -> Match | None:
    """`seen` are the newest turns, the active branch's tip first. None if older ones must be seen too."""
    tree = {turn.number: turn for turn in seen}
    reading = best_reading(sent, seen, tree, complete)
    if reading is None:
        return None
    if not _is_history(sent, reading):
        return appended(sent, seen[0].number, deleted)
    chosen, active = path_to(tree, reading.leaf), path_to(tree, seen[0].number)
    if not (complete or chosen[0] is active[0] or not (chosen[0].parent or active[0].parent)):
        return None
    steps, known = _steps(sent, reading, _notes_left_behind(chosen, active))
    steps = [_weighed(sent, step) for step in _undeleted(sent, steps, deleted)]
    return _concluded(sent, reading, steps, known, seen)


def _weighed(sent: Sent, step: Step) -> Step:
    if step.said is None or not step.held or step.held.erased:
        return step
    item = sent.said[step.said].item
    differs = item.pinned > step.held.pinned or item.priority not in (0, step.held.priority)
    return step._replace(reweighted=True) if differs else step


def appended(sent: Sent, parent: int, deleted: Container[str] = ()) -> Match:
    """For a request that holds nothing that is stored."""
    new = _undeleted(sent, [Step(How.NEW, None, n) for n in range(len(sent.said))], deleted)
    return Match(parent, new, parent, trimmed=EMPTY_VIEW if parent else "", appends=True)


def _is_history(sent: Sent, reading: Reading) -> bool:
    """Otherwise all that the request holds is appended."""
    if sent.echo:
        last = max(
            (reading.held[j].ref.turn for how, j in reading.pairs if j is not None and how < How.EDITED), default=0
        )
        later = (held for held in reading.held if held.ref.turn > last and not (held.added or held.erased))
        sure = reading.anchored and (reading.exact or any(how is How.SAME for how, _ in reading.pairs))
        return sure and not any(held.kind in REPLIES for held in later)
    return bool(sent.full or reading.anchored or not sent.history or sent.said[0].kind == "user")


def _notes_left_behind(chosen: Sequence[Outline], active: Sequence[Outline]) -> list[Held]:
    """What the items API has added to the active branch since it was first answered, if the client leaves that."""
    numbers, has = {turn.number for turn in chosen}, {held.origin for turn in chosen for held in turn.held}
    apart = dropwhile(lambda turn: not turn.answered, (turn for turn in active if turn.number not in numbers))
    return [held for turn in apart for held in turn.held if held.added and held.origin not in has]


def _steps(sent: Sent, reading: Reading, notes: Sequence[Held]) -> tuple[list[Step], int]:
    """The branch after the reading's base as it is to be, and `Match.known`."""
    if sent.history and not reading.anchored:
        # Nothing in it is ours: it is another conversation.
        added = [Step(How.SAME, held, None) for held in (*reading.held, *notes) if held.added]
        return added + [Step(How.NEW, None, n) for n in range(len(sent.said))], 0
    steps, rest = _aligned(sent, reading)
    known = max((step.said + 1 for step in steps if step.said is not None), default=reading.first)
    shown = {step.held.added for step in steps if step.held and step.said is not None}
    shown |= {held.added for held in reading.base.held} if reading.base else set()
    later, left = _with_input(sent, rest, known, shown)
    steps += later

    # A client that has part of an import leaves its later items behind on purpose. Any other it has never seen.
    shown |= {step.held.added for step in later if step.held and step.said is not None}
    unseen = [Step(How.SAME, h, None) for h in (*left, *notes) if h.added and h.added not in shown and not h.erased]
    asked = (at for at, step in enumerate(steps) if step.said is not None and sent.said[step.said].kind == "user")
    at = max(asked, default=0) if sent.history < len(sent.said) or sent.ends_with_reply else len(steps)
    return [*steps[:at], *unseen, *steps[at:]], known


def _concluded(sent: Sent, reading: Reading, steps: Sequence[Step], known: int, seen: Sequence[Outline]) -> Match:
    """Stored turns stay for as long as the steps leave them as they are."""
    continues = sent.ends_with_reply and known == len(sent.said)
    parent, same = reading.base.number if reading.base else reading.path[0].parent, 0
    for turn in reading.path:
        end = same + len(turn.held)
        again = end == len(steps) and turn.held and (continues or (turn.answered and sent.history < len(sent.said)))
        if again or [step.held for step in steps[same:end] if step.unchanged] != list(turn.held):
            break
        parent, same = turn.number, end

    staying = {step.held.origin for step in steps if step.held and step.same_content}
    left = (held for turn in reversed(seen) if turn.number > parent for held in turn.held)
    origins = {held.key: held.origin for held in left if not held.erased and held.origin not in staying}
    kept = {step.held.ref for step in steps if step.held and step.how < How.EDITED}
    unsaid = tuple([held.ref.turn for held in reading.held if held.kind == "user" and held.ref not in kept])
    loose, trimmed = _lack(sent, reading, steps)
    return Match(parent, steps[same:], reading.leaf, known, loose, trimmed, continues, origins, unsaid=unsaid)


def _lack(sent: Sent, reading: Reading, steps: Sequence[Step]) -> tuple[bool, str]:
    """`Match.loose` and `Match.trimmed`."""
    said = reading.first
    if reading.base:
        loose, trimmed = LOOSE in reading.base.view, ""
    else:
        loose = bool(said or reading.path[0].parent)
        trimmed = sent.views[said] if loose else ""
    for step in steps:
        loose |= step.how is How.BARE
        if step.said is not None:
            said = step.said + 1
        elif step.held and not _stays(step.held):
            loose = True
            trimmed = sent.views[said] if said < sent.history and not is_slight(step.held) else trimmed
    return loose, trimmed


def _stays(held: Held) -> bool:
    return held.erased or bool(held.added)


def _lacking(sent: Sent, lacked: Sequence[Held]) -> list[Step]:
    """An end user can't remove what an end user can't see."""
    return [
        Step(How.SAME, held, None)
        for held in lacked
        if not sent.full or _stays(held) or (not sent.trusted and held.kind in ("call", "tool"))
    ]


def _aligned(sent: Sent, reading: Reading) -> tuple[list[Step], Sequence[Held]]:
    """The steps up to the last resent item that has a stored one, and the stored items after that."""
    steps: list[Step] = []
    new: list[Step] = []
    held, done, cut = reading.held, 0, None
    for n, (how, j) in enumerate(reading.pairs, reading.first):
        if j is None:
            new.append(Step(how, None, n))
        else:
            steps += [*_lacking(sent, [h for h in held[done:j] if h.ref != cut]), *new, Step(how, held[j], n)]
            # The calls of a reply that was cut short came after its text.
            new, done, cut = [], j + 1, held[j].ref if how is How.START else None
    return steps, [each for each in held[done:] if each.ref != cut]


def _with_input(
    sent: Sent, rest: Sequence[Held], known: int, shown: Container[str]
) -> tuple[list[Step], Sequence[Held]]:
    """The steps of the request's last items, and the stored ones that are left behind.

    That is all from the first one on whose place another takes. `shown` are the imports that the client has part of.
    """
    last_live = max((j for j, held in enumerate(rest) if not _stays(held)), default=-1)
    last_reply = max((j for j, held in enumerate(rest) if held.kind in REPLIES), default=-1)
    places: dict[str, deque[int]] = defaultdict(deque)
    for j, held in enumerate(rest):
        places[held.key].append(j)

    def place_of(said: Said, start: int) -> int:
        # The last item is what is asked, so the same words further on are no reason to go there.
        alike = places[said.key] if said is not sent.said[-1] else deque()
        while alike and alike[0] < start:
            alike.popleft()
        return alike[0] if alike else next((j for j in range(start, len(rest)) if gives_way(said, j)), len(rest))

    def gives_way(said: Said, j: int) -> bool:
        held = rest[j]
        if held.kind != said.kind or held.erased:
            return held.kind == said.kind and j < last_live
        return not held.added or said.key == held.key or (held.added in shown and j < last_reply)

    steps: list[Step] = []
    done = 0
    for n, said in enumerate(sent.said[known:], known):
        j = place_of(said, done)
        steps += _lacking(sent, rest[done:j])
        if j == len(rest) or said.key != rest[j].key:
            return steps + [Step(How.NEW, None, each) for each in range(n, len(sent.said))], rest[j:]
        steps.append(Step(relation(said, rest[j]), rest[j], n))
        done = j + 1
    if not sent.ends_with_reply and all(held.added and held.kind == "user" for held in rest[done:]):
        return steps + _lacking(sent, rest[done:]), ()
    return steps, rest[done:]


def _undeleted(sent: Sent, steps: list[Step], deleted: Container[str]) -> list[Step]:
    """The input is said anew, whatever has been deleted. Only history can bring a deleted item back."""
    last = len(sent.said) - 1 if sent.full or sent.history else 0
    kept = []
    for step in steps:
        if step.how < How.EDITED or step.said is None or step.said >= last or sent.said[step.said].key not in deleted:
            kept.append(step)
        elif step.held:
            kept += _lacking(sent, [step.held])
    return kept
