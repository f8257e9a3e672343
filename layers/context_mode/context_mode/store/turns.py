"""One generation's turns: walks over its branches, and the commit that adds to them."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from context_mode import tokenizer
from context_mode.core import items
from context_mode.core.messages import Entry, Message, Ref, Text
from context_mode.core.turns import Summary, Turn
from context_mode.store import layout
from context_mode.store.blobs import Blobs
from context_mode.store.bodies import Bodies
from context_mode.store.heads import Head, Hint, LeaseHeld
from context_mode.store.links import Links
from context_mode.store.partition import Kept, Partition
from context_mode.store.standing import Standing
from context_mode.store.summaries import read_setback, read_summary
from context_mode.store.table import ConditionFailed, Item, Table

_MAX_DECODED = 16_000_000
"""Characters of decoded turns that are remembered."""
_WALK_PAGE = 24
_MAX_SKIPPED = 64
"""A walk reads across this many turns of other branches. Past that a new Query is cheaper."""
_TURN_SIZE = 4_000
"""About what a turn takes in memory beside its text."""

Known = Kept[tuple[str, int, int], tuple[Item, Turn]]
"""The turns that an instance has decoded, by generation, epoch and number."""


class Turns:
    """What it has read is remembered up to a bound, so a walk may be of any length."""

    def __init__(self, table: Table, blobs: Blobs, known: Known, head: Head) -> None:
        self.head = head
        self._known = known
        self._table = table
        self._blobs = blobs
        self._partition = Partition(table, head.generation)
        self._bodies = Bodies(blobs, head)
        self._standing = Standing(self._partition, head.epoch)
        self.links = Links(self._partition)
        self._decoded: dict[int, Turn] = {}
        self._decoded_size = 0
        self.highest = 0
        """The highest number that is taken. Set by `newest`."""

    def newest(self, *, at_least: int = 1, page: int = 1) -> Turn | None:
        """The newest committed turn. One Query, which also reads what the head hints that a prompt will need."""
        hint = self.head.hint or Hint()
        reach = max(min(hint.reach, hint.tip - at_least), 0) if hint.reach >= 0 and page > 1 else -1
        limit = (hint.tip - reach) * 2 + 8 if reach >= 0 else max(page, at_least) + 2
        found = self._partition.read_down(layout.summary(max(reach, 0)), layout.STANDING, limit)
        top = next((item for item in found if layout.is_turn(item["sk"])), None)
        if top is None:
            return None
        self.highest = top["commit_at"] - 1 if "commit_at" in top else layout.number(top["sk"])
        number = top.get("tip_before", self.highest)
        return self.get(number) if number else None

    def tip(self) -> int:
        """The newest turn's number, which the head gives unless a write is running or has failed."""
        head = self.head
        return head.hint.tip if head.settled and head.hint else newest.number if (newest := self.newest()) else 0

    def ancestor_at(self, number: int, limit: int) -> int:
        """The newest of a turn and its ancestors whose number is at most `limit`, or 0. It reads two turns a fork."""
        while number > limit and (turn := self.get(number)):
            first = turn.lineage.run_from
            number = limit if first <= limit else turn.parent if first == number else first
        return number if number <= limit else 0

    def get(self, number: int, *, page: int = 1, floor: int = 0) -> Turn | None:
        """If the turn must be read, up to `page` items down to the summary at `floor` come with it."""
        if number in self._decoded:
            return self._decoded[number]
        if (item := self._item(number, page, floor)) is None:
            return None
        if self._decoded_size > _MAX_DECODED:
            self._decoded, self._decoded_size = {}, 0
        known = self._known.get(self._name(number))
        turn = self._decoded[number] = known[1] if known and known[0] == item else self._bodies.read(item)
        size = _TURN_SIZE + len(item.get("body", b"")) + sum(_size(message) for message in turn.messages)
        self._decoded_size += size
        self._known.put(self._name(number), (item, turn), size)
        return turn

    def quotable(self, number: int) -> Turn | None:
        """The turn without a read, if this instance has seen it since the last deletion. Its metadata may be old."""
        known = self._known.get(self._name(number))
        return known[1] if known else self.get(number) if self.at_hand(number) else None

    def _name(self, number: int) -> tuple[str, int, int]:
        return self.head.generation, self.head.epoch, number

    def _item(self, number: int, page: int = 1, floor: int = 0) -> Item | None:
        sk = layout.turn(number)
        if not self._partition.knows(sk):
            self._partition.read_down(min(layout.summary(floor), sk), layout.summary(number), page + 1)
        return self._partition.at_hand(sk)

    def ancestors(self, number: int, *, page: int = 32, floor: int = 0) -> Iterator[Turn]:
        """The turn, its parent and so on, down to but without `floor`."""
        while number > floor:
            page = page if self._partition.knows(layout.turn(number)) else min(page * 2, 1_000)
            turn = self.get(number, page=page // 2, floor=floor)
            if turn is None:
                # Only the cleanup of a deleted session takes turns away.
                return
            yield turn
            number = turn.parent

    def walk(self, through: int, floor: int = 0) -> Iterator[Item]:
        """Turn `through` and its ancestors above `floor`, each after its summary's item. Only the newest are kept."""
        wanted, pk = through, self._partition.pk
        while wanted > floor:
            low, high = layout.turn(floor + 1), layout.summary(wanted)
            for item in self._table.query(pk, low, high, newest_first=True, page=_WALK_PAGE):
                number = layout.number(item["sk"])
                if number == wanted:
                    if through - number < _WALK_PAGE:
                        self.keep(item)
                    yield item
                    wanted = item.get("follows", wanted)
                if number < wanted:
                    return
                if wanted <= floor or number - wanted > _MAX_SKIPPED:
                    break
            else:
                return

    def written_with(self, turn: Turn) -> Iterator[Turn]:
        """The turns before it that the same request wrote, newest first."""
        return takewhile(lambda earlier: earlier.author == turn.author, self.ancestors(turn.parent, page=2))

    def written_from(self, turn: Turn) -> int:
        """No turn that was committed together with this one has a lower number."""
        parent = self._item(turn.parent) if turn.parent else None
        return parent["tip_before"] + 1 if parent and parent["writer"] == turn.author else turn.number

    def written_to(self, turn: Turn) -> int:
        """The last turn that was committed together with this one."""
        return int((self._item(turn.number) or {}).get("commit_at", turn.number))

    def descending(self) -> Iterator[Turn]:
        """Every committed turn, of whatever branch, newest first. Call `newest` before."""
        author, page = "", 8
        for number in range(self.highest, 0, -1):
            page = page if self._partition.knows(layout.turn(number)) else min(page * 2, 1_000)
            if (item := self._item(number, page)) and ("commit_at" not in item or item["writer"] == author):
                author = item["writer"]
                yield from filter(None, [self.get(number)])

    def ascending(self, first: int, last: int = layout.LAST_TURN, *, page: int | None = None) -> Iterator[Turn]:
        """Turns of whatever branch, and those that a failed request staged."""
        if all(map(self.at_hand, numbers := range(first, last + 1))):
            return filter(None, map(self.get, numbers))
        return map(self._bodies.read, self._items_ascending(first, last, page))

    def committed(self, first: int = 1, *, page: int | None = None) -> Iterator[Turn]:
        """Every committed turn from `first` on, of whatever branch, oldest first."""
        for item in self._items_ascending(first, layout.LAST_TURN, page):
            commit = self._item(item["commit_at"]) if "commit_at" in item else item
            if commit and commit["writer"] == item["writer"]:
                yield self._bodies.read(item)

    def _items_ascending(self, first: int, last: int, page: int | None) -> Iterator[Item]:
        found = self._table.query(self._partition.pk, layout.turn(first), layout.turn(last), page=page)
        return (item for item in found if layout.is_turn(item["sk"]))

    def runs(self) -> Iterator[tuple[Turn, Turn]]:
        """The first and last of each run of turns that follow one another by number, newest first, by a read each."""
        tip, ahead = self.newest(), 4
        number = tip.number if tip else 0
        while number:
            item = self._item(number, ahead)
            last = self.get(number) if item and "commit_at" not in item else None
            if last and (first := self.get(last.lineage.run_from, page=ahead)):
                yield first, last
                # Many forks so far promise more, so that reading ahead pays.
                number, ahead = first.number, min(ahead + 2, 1_000)
            number -= 1

    def branch_ascending(self, tip: Turn, first: int, *, page: int) -> Iterator[Turn]:
        """The tip's branch from turn `first` on. What lies further on is read only when it is reached."""
        # Release 0.1.0 left no landmarks, so its forks are followed back one by one.
        runs: list[tuple[int, int]] = []
        end: Turn | None = tip
        while end and end.number >= first:
            runs.append((max(end.lineage.run_from, first), end.number))
            if end.lineage.landmarks:
                yield from self._up_to(end.lineage.landmarks, first, page)
                break
            ahead = min(12 + 4 * len(runs), 1_000)
            start = self._item(end.lineage.run_from, ahead) if end.lineage.run_from > first else None
            end = self.get(start["follows"], page=ahead) if start and start["follows"] else None
        for low, high in reversed(runs):
            yield from self.ascending(low, high, page=page)

    def _up_to(self, landmarks: Iterable[int], first: int, page: int) -> Iterator[Turn]:
        for number in landmarks:
            # One that is near brings the turns before it along.
            if number >= first and (
                end := self.get(number, page=4 * page if number < first + 4 * page else 1, floor=first - 1)
            ):
                yield from self.branch_ascending(end, first, page=page)
                first = number + 1

    def fetch(self, turns: Iterable[int] = (), summaries: Iterable[int] = ()) -> None:
        """Read in one batch those that are not at hand."""
        self._partition.fetch([*map(layout.turn, turns), *map(layout.summary, filter(None, summaries))])

    def each(self, numbers: Sequence[int]) -> Iterator[Turn]:
        """Those of the turns that exist, read a batch at a time."""
        for start in range(0, len(numbers), 100):
            self.fetch(batch := numbers[start : start + 100])
            yield from filter(None, map(self.get, batch))

    def item_of(self, number: int) -> Item:
        return self._item(number) or {}

    def keep(self, item: Item) -> None:
        """Take an item of this generation that has been read already."""
        self._partition.keep(item)

    def at_hand(self, number: int) -> bool:
        return self._partition.at_hand(layout.turn(number)) is not None

    def messages(self, refs: Sequence[Ref]) -> list[Entry]:
        positions: dict[int, list[int]] = {}
        for ref in refs:
            positions.setdefault(ref.turn, []).append(ref.position)
        found = {(t.number, at): t.messages[at] for t in self.each([*positions]) for at in positions[t.number]}
        return [(ref, found[place]) for ref in refs if (place := (ref.turn, ref.position)) in found]

    def loaded(self, messages: Sequence[Message]) -> list[Message]:
        """The messages with the bytes of their attachments, of which a turn holds only references."""
        return self._bodies.loaded(messages)

    def standing(self, refs: Sequence[Ref]) -> list[Entry]:
        """System and pinned messages, from their copies where that spares reading their turns."""
        return self._standing.find(refs, self.messages)

    def save_standing(self) -> None:
        self._standing.save()

    def summary(self, through: int) -> Summary | None:
        """Among the items at hand."""
        return read_summary(self.head, self._partition.at_hand(layout.summary(through)))

    def summary_failure(self, through: int) -> str:
        """Among the items at hand: the error's code, if that summary has failed for good or waits for a quota."""
        setback = read_setback(self.head, self._partition.at_hand(layout.summary(through)))
        return setback.code if setback and setback.status(time.time()) != "pending" else ""

    def commit(self, turns: Sequence[Turn], tip_before: int) -> None:
        """Store all of a request's turns or none. Raises `LeaseHeld` if another writer came between.

        The last turn is the commit. Until it is there, the others are on no branch, and they tell any
        other writer to take its number, so that of two writers only one can succeed.
        """
        self.links.note(turns)
        *staged, last = self._less_deleted(turns)
        marks = {"commit_at": last.number, "tip_before": tip_before}
        if staged:
            self._put_new(self._bodies.write(staged[0]) | marks)
            self._table.put_many(self._bodies.write(turn) | marks for turn in staged[1:])
        self._put_new(self._bodies.write(last))

    def _less_deleted(self, turns: Sequence[Turn]) -> Sequence[Turn]:
        """Without the copies of what was deleted while the model wrote. The scrub finds any that come later still."""
        origins = [message.origin for turn in turns for message in turn.messages if message.origin]
        now = self._table.get(self.head.key.item) if origins else None
        if not now or now.get("epoch", 0) == self.head.epoch:
            return turns
        afresh = Turns(self._table, self._blobs, self._known, self.head)
        was = {ref: message.was for ref, message in afresh.messages(origins)}
        return [items.without(turn, items.erased_with(turn, was), tokenizer.count) for turn in turns]

    def _put_new(self, item: Item) -> None:
        """Never overwrites: the SDK's retry of a put that did land could otherwise undo a deletion."""
        try:
            self._table.put(item, "attribute_not_exists(pk)")
        except ConditionFailed as taken:
            if (taken.found or {}).get("writer") != item["writer"]:
                raise LeaseHeld(None) from None

    def unchanged(self) -> dict[str, Any]:
        """A transaction's step that fails if a turn has been added since `newest` was called."""
        return self._table.checking((self._partition.pk, layout.turn(self.highest + 1)), "attribute_not_exists(pk)")

    def holds(self, turn: Turn) -> bool:
        """Read afresh whether this very turn is stored."""
        item = self._table.get((self._partition.pk, layout.turn(turn.number)))
        return item is not None and item["writer"] == turn.author


def _size(message: Message) -> int:
    return sum(len(part.text if isinstance(part, Text) else repr(part)) for part in message.parts)
