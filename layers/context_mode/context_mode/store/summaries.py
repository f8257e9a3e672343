"""The item under a summary's key. It alone says how that summary stands: made, begun, or held up."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from context_mode.core.folding import SUMMARY_VERSION, Draft
from context_mode.core.turns import Summary
from context_mode.store import codec, layout
from context_mode.store.heads import Head
from context_mode.store.jobs import Setback
from context_mode.store.table import ConditionFailed, Item, Key, Table


def read_summary(head: Head, item: Item | None) -> Summary | None:
    """One that an outdated method made is used until it is rebuilt."""
    held = _held(head, item)
    return None if "body" not in held or "unfinished" in held else _draft(held).summary


def read_setback(head: Head, item: Item | None) -> Setback | None:
    return Setback.read(_held(head, item).get("setback"))


def _held(head: Head, item: Item | None) -> Item:
    """Empty if a message that the summary covers has been deleted since the item was written."""
    return item if item and head.unchanged_since(item["epoch"], layout.number(item["sk"])) else {}


def _draft(item: Item) -> Draft:
    codec.check(item)
    summary = codec.load(Summary, codec.unpack(item["body"]), through=layout.number(item["sk"]))
    return Draft(summary, item.get("unfinished", 0))


class Summaries:
    def __init__(self, table: Table, head: Head) -> None:
        self._table = table
        self._head = head
        self._pk = layout.partition(head.generation)

    def key(self, through: int) -> Key:
        return self._pk, layout.summary(through)

    def made(self, first: int, last: int = layout.LAST_TURN) -> Iterator[Summary]:
        """Those of any branch that end with one of these turns, in order."""
        items = self._table.query(self._pk, layout.summary(first), layout.summary(last))
        return filter(None, (read_summary(self._head, item) for item in items if layout.is_summary(item["sk"])))

    def start(self, through: int) -> Draft | None:
        """What a fold can go on from."""
        return self._usable(self._table.get(self.key(through)))

    def way_back(self, walk: Iterable[Item]) -> tuple[Draft | None, list[int]]:
        """The newest summary on a `Turns.walk`, and the turns that it lacks, oldest first."""
        numbers: list[int] = []
        for item in walk:
            if layout.is_turn(item["sk"]):
                numbers.append(layout.number(item["sk"]))
                if not item["follows"]:
                    return None, numbers[::-1]
            elif draft := self._usable(item):
                return draft, [draft.summary.through] * bool(draft.read) + numbers[::-1]
        # A branch that breaks off short of its root is being erased.
        return None, []

    def _usable(self, item: Item | None) -> Draft | None:
        held = _held(self._head, item)
        return _draft(held) if held.get("made_by") == SUMMARY_VERSION else None

    def put(self, draft: Draft) -> None:
        """The first finished one of each epoch and method stands, so that a job delivered twice changes nothing."""
        pk, sk = self.key(draft.summary.through)
        item: Item = {"pk": pk, "sk": sk, "epoch": self._head.epoch, "made_by": SUMMARY_VERSION}
        item["body"] = codec.pack(codec.dump(draft.summary, "through"))
        if draft.read:
            item["unfinished"] = draft.read
        lesser = "attribute_not_exists(made_by) OR attribute_exists(unfinished) OR made_by < :made_by"
        with suppress(ConditionFailed):
            newer = f"attribute_not_exists(pk) OR epoch < :epoch OR (epoch = :epoch AND ({lesser}))"
            self._table.put(item, newer, epoch=self._head.epoch, made_by=SUMMARY_VERSION)

    def delete(self, through: int) -> None:
        self._table.delete(self.key(through))

    def set_back(self, setback: Setback) -> None:
        """Note it, unless the summary has been made."""
        key, epoch = self.key(setback.through), self._head.epoch
        held = _held(self._head, self._table.get(key))
        with suppress(ConditionFailed):
            if not held:
                item = {"pk": key[0], "sk": key[1], "epoch": epoch, "setback": setback.note}
                self._table.put(item, "attribute_not_exists(pk) OR epoch < :epoch", epoch=epoch)
            elif not read_summary(self._head, held):
                self._table.update(key, "SET setback = :note", "epoch = :epoch", note=setback.note, epoch=held["epoch"])
