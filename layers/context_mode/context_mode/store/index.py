"""The recall index: segments on shelves.

Each segment is stored twice. A session has a shelf of its own, which is all that most turns read, however many
sessions its owner has. And the owner has a row of shelves, its volumes: a session joins the newest, and stays there.

A shelf is items that share a prefix of their sort key. The first names the shelf's sealed segments, which are in S3
(see `sealed`). The others each hold one recent segment. When those add up, they are sealed together with the smaller
sealed ones.

    G#generation  IX#kind#             IX#kind#turn
    O#owner       IX#kind#volume#      IX#kind#volume#generation turn

There is a kind of shelf for terms, and one for each embedding model. Release 0.1.0 kept its segments under I#turn.
"""

import json
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from context_mode.core.errors import StoreUnavailable
from context_mode.core.messages import Ref
from context_mode.core.text import to_json
from context_mode.recall.segment import MAX_ROWS, Segment, merge
from context_mode.store import layout
from context_mode.store.blobs import Blobs
from context_mode.store.heads import Head, Heads
from context_mode.store.partition import Kept
from context_mode.store.sealed import KEPT_BYTES, Sealed, SealedSegments
from context_mode.store.table import ConditionFailed, Item, Table

MAX_READ_BYTES = 32_000_000
"""Of a session's shelf or an owner's volumes, a search reads this much, newest first."""

_PREFIX = "IX#"
_RELEASED = "I#"
_MAX_SEALED_BYTES = 2_000_000
_MAX_RECENT = 16
_RECENT_BYTES = {"G": 56_000, "O": 20_000}
"""By partition. A turn may read one session's shelf and several volumes."""
_LOOK_EVERY = 3
"""With every so many of its segments, a session sees whether its volume is due to be sealed."""
_GROWTH = 8
"""A sealed segment is rewritten to join an eighth of its size or more, so that a search has few to look in."""
_VOLUME_SESSIONS = 1_024
_VOLUME_BYTES = 8_000_000
_SHELF_BYTES = 64_000
"""About what a shelf takes in memory beside its segments' own bytes."""
_ATTEMPTS = 6


@dataclass(frozen=True, slots=True)
class Shelf:
    pk: str
    name: str
    sealed: Sequence[Sealed] = ()
    revision: str = ""
    recent: Sequence[Item] = ()
    through: int = 0
    """With the next, of a session's shelf: the last turn that it covers."""
    volume: str = ""
    """The name of the owner's shelf that has its copies."""

    @classmethod
    def of(cls, pk: str, name: str, items: Iterable[Item]) -> "Shelf":
        by_key = {item["sk"]: item for item in items}
        first = by_key.pop(name, {})
        sealed = list(map(Sealed._make, json.loads(first.get("sealed", "[]"))))
        recent = [by_key[sk] for sk in sorted(by_key)]
        return cls(pk, name, sealed, first.get("rev", ""), recent, first.get("reaches", 0), first.get("volume", ""))

    @property
    def recent_bytes(self) -> int:
        return sum(len(item["body"]) for item in self.recent)

    @property
    def size(self) -> int:
        return self.recent_bytes + sum(sealed.size for sealed in self.sealed)

    @property
    def objects(self) -> set[str]:
        return {sealed.key for sealed in self.sealed}

    @property
    def folder(self) -> str:
        """The prefix of its S3 keys."""
        return _folder(self.pk, self.name)


class _Opened(NamedTuple):
    segments: list[Segment]
    through: int


class Indexes:
    def __init__(self, table: Table, blobs: Blobs) -> None:
        self._table = table
        self._blobs = blobs
        self._heads = Heads(table)
        self._segments = SealedSegments(blobs)
        self._shelves = Kept[tuple[str, int, str], _Opened](KEPT_BYTES)  # Mostly the same segments.

    def kept(self, head: Head, kind: str, through: int) -> _Opened | None:
        """The session's shelf, if this instance has it as far as that turn."""
        opened = self._shelves.get((head.generation, head.epoch, kind))
        return opened if opened and opened.through >= through else None

    def of_session(self, head: Head, kind: str, through: int) -> tuple[list[Segment], int]:
        """Oldest first, and the last turn that they cover. Nothing is read if this instance has `kept` them.

        A stale read is only an index that lags a moment more, or names a message that has since been deleted.
        """
        if opened := self.kept(head, kind, through):
            return opened
        segments, last, shelf = [], 0, self.shelf(head, kind, fresh=False)
        for segment in self._opened([shelf]):
            if segment.runs[0].last > last:
                segments.append(segment)
                last = segment.runs[0].last
        opened = _Opened(segments, last)
        self._shelves.put((head.generation, head.epoch, kind), opened, shelf.size + _SHELF_BYTES)
        return opened

    def of_owner(self, partition: str, kind: str, *, fresh: bool) -> list[Segment]:
        """Oldest first."""
        shelves: list[Shelf] = []
        for shelf in self._volumes(partition, kind, fresh=fresh):
            shelves.append(shelf)
            if sum(shelf.size for shelf in shelves) >= MAX_READ_BYTES:
                break
        return self._opened(shelves[::-1])

    def released(self, head: Head) -> list[Item]:
        return list(self._table.prefixed(layout.partition(head.generation), _RELEASED))

    def remove_released(self, head: Head) -> None:
        self._table.delete_many((item["pk"], item["sk"]) for item in self.released(head))

    def shelf(self, head: Head, kind: str, *, fresh: bool = True) -> Shelf:
        return self._read(layout.partition(head.generation), f"{_PREFIX}{kind}#", fresh=fresh)

    def add(self, head: Head, shelf: Shelf, segment: Segment) -> Shelf | None:
        """Put the session's next segment on both its shelves, and return its own as it then is.

        None, and nothing is stored, if another job came first or something was deleted since `head` was read.
        """
        table, partition, last = self._table, head.key.partition, segment.runs[0].last
        if not shelf.volume:
            volume = self._open_volume(partition, shelf.name)
        elif len(shelf.recent) % _LOOK_EVERY == 0:
            volume = self._read(partition, shelf.volume)
        else:
            volume = None
        name = volume.name if volume else shelf.volume
        body = segment.encode()
        own = {"pk": shelf.pk, "sk": f"{shelf.name}{last:08d}", "rev": secrets.token_hex(4), "body": body}
        copy = own | {"pk": partition, "sk": f"{name}{head.generation}{last:08d}"}
        moved = "SET reaches = :last, volume = :volume", "attribute_not_exists(reaches) OR reaches = :before"
        mark = table.updating((shelf.pk, shelf.name), *moved, last=last, volume=name, before=shelf.through)
        try:
            table.transact([self._heads.as_read(head), mark, table.putting(own), table.putting(copy)])
        except ConditionFailed:
            return None
        if volume:
            self._sealed(replace(volume, recent=[*volume.recent, copy]))
        return self._sealed(replace(shelf, recent=[*shelf.recent, own], through=last, volume=name))

    def drop(self, head: Head, turns: Iterable[int], kept: Iterable[Ref]) -> None:
        """Remove the messages of these turns, but for those that are `kept`."""
        numbers, staying = set(turns), set(kept)

        def goes(generation: str, ref: Ref) -> bool:
            return generation == head.generation and ref.turn in numbers and ref not in staying

        def without(segment: Segment) -> Segment:
            _, rows = segment.run_of(head.generation)
            refs = (Ref(segment.columns.turns[row], segment.columns.positions[row]) for row in rows)
            return merge([segment], drop=goes) if any(goes(head.generation, ref) for ref in refs) else segment

        for shelf in self._shelves_in(layout.partition(head.generation), _PREFIX, parts=2):
            self._rewrite(head.key.partition, shelf.volume, without)
            self._rewrite(shelf.pk, shelf.name, without)

    def erase(self, partition: str, generation: str) -> None:
        """Remove a session from its owner's volumes, and its own segments from S3. Its items are left to the caller."""

        def without(segment: Segment) -> Segment:
            return merge([segment], gone=generation) if segment.run_of(generation)[0] else segment

        pk = layout.partition(generation)
        for shelf in self._shelves_in(pk, _PREFIX, parts=2):
            self._rewrite(partition, shelf.volume, without)
        for key in list(self._blobs.keys(_folder(pk, ""))):
            self._blobs.delete(key)

    def _read(self, pk: str, name: str, *, fresh: bool = True) -> Shelf:
        # The first item is read last, so that a segment which is being sealed is seen twice rather than never.
        return Shelf.of(pk, name, self._table.query(pk, name, name + "~", newest_first=True, fresh=fresh))

    def _shelves_in(
        self, pk: str, prefix: str, *, parts: int, fresh: bool = True, page: int | None = None
    ) -> Iterator[Shelf]:
        """Last first. A shelf's name has this many `parts`."""
        items = self._table.query(pk, prefix, prefix + "~", newest_first=True, fresh=fresh, page=page)
        for name, of_shelf in groupby(items, lambda item: "#".join(item["sk"].split("#")[:parts]) + "#"):
            yield Shelf.of(pk, name, of_shelf)

    def _volumes(self, partition: str, kind: str, *, fresh: bool) -> Iterator[Shelf]:
        return self._shelves_in(partition, f"{_PREFIX}{kind}#", parts=3, fresh=fresh, page=4 * _MAX_RECENT)

    def _open_volume(self, partition: str, prefix: str) -> Shelf:
        """The one that a session joins now."""
        newest = next(self._shelves_in(partition, prefix, parts=3, page=_MAX_RECENT + 2), None)
        if newest and newest.size < _VOLUME_BYTES and sum(s.sessions for s in newest.sealed) < _VOLUME_SESSIONS:
            return newest
        number = int(newest.name.split("#")[2]) + 1 if newest else 1
        return Shelf(partition, f"{prefix}{number:06d}#")

    def _opened(self, shelves: list[Shelf]) -> list[Segment]:
        """Shelves that name a segment which has since been replaced are read again."""
        try:
            return self._segments_of(shelves)
        except StoreUnavailable:
            return self._segments_of([self._read(shelf.pk, shelf.name) for shelf in shelves])

    def _segments_of(self, shelves: Sequence[Shelf]) -> list[Segment]:
        room, wanted = MAX_READ_BYTES, []
        for sealed in (sealed for shelf in reversed(shelves) for sealed in reversed(shelf.sealed)):
            if room > 0:
                room -= sealed.size
                wanted.append(sealed)
        loaded = self._segments.load(wanted)
        return [
            segment
            for shelf in shelves
            for segment in (*(loaded[s] for s in shelf.sealed if s in loaded), *map(_inside, shelf.recent))
        ]

    def _sealed(self, shelf: Shelf) -> Shelf:
        """The shelf with its recent segments sealed, if that is due. The loser of a race leaves it as it is."""
        if len(shelf.recent) < _MAX_RECENT and shelf.recent_bytes <= _RECENT_BYTES[shelf.pk[0]]:
            return shelf
        segments, taken, size = list[Segment](), list[Item](), 0
        for item in shelf.recent[: 4 * _MAX_RECENT]:
            if sum(map(len, segments)) + len(segment := _inside(item)) > MAX_ROWS:
                break
            segments, taken, size = [*segments, segment], [*taken, item], size + len(item["body"])
        staying, rows = list(shelf.sealed), sum(map(len, segments))
        while staying and staying[-1].size <= min(_GROWTH * size, _MAX_SEALED_BYTES - size):
            if (rows := rows + staying[-1].rows) > MAX_ROWS:
                break
            size += staying.pop().size
        # The new segment may join the object of the last that stays.
        untouched = [sealed for sealed in staying if sealed.key != staying[-1].key]
        try:
            loaded = self._segments.load(shelf.sealed[len(untouched) :])
        except StoreUnavailable:
            return shelf
        beside = [loaded[sealed] for sealed in staying[len(untouched) :]]
        merged = merge([*(loaded[sealed] for sealed in shelf.sealed[len(staying) :]), *segments])
        after = replace(shelf, sealed=[*untouched, *self._segments.store(shelf.folder, [*beside, merged], loaded)])
        removals = [self._table.deleting((shelf.pk, item["sk"]), "rev = :rev", rev=item["rev"]) for item in taken]
        return self._replaced(shelf, replace(after, recent=shelf.recent[len(taken) :]), removals) or shelf

    def _rewrite(self, pk: str, name: str, change: Callable[[Segment], Segment]) -> None:
        """Change each segment of a shelf, and remove from S3 whatever the shelf does not then name.

        That can't be a segment that another job is about to name, since the shelf's new revision stops that job.
        """
        for _ in range(_ATTEMPTS):
            stored = set(self._blobs.keys(_folder(pk, name)))
            shelf, steps, left = self._read(pk, name), list[dict[str, Any]](), list[Item]()
            for item in shelf.recent:
                if (changed := change(segment := _inside(item))) is not segment and not changed.runs:
                    steps.append(self._table.deleting((pk, item["sk"]), "rev = :rev", rev=item["rev"]))
                    continue
                left.append(item)
                if changed is not segment:
                    new = item | {"body": changed.encode(), "rev": secrets.token_hex(4)}
                    steps.append(self._table.putting(new, "rev = :rev", rev=item["rev"]))
            loaded = self._segments.load(shelf.sealed)
            remaining = [changed for segment in loaded.values() if (changed := change(segment)).runs]
            sealed = self._segments.store(shelf.folder, remaining, loaded)
            strays = stored - shelf.objects
            if not (steps or strays or sealed != shelf.sealed):
                return
            if self._replaced(shelf, replace(shelf, sealed=sealed, recent=left), steps):
                for key in strays:
                    self._blobs.delete(key)
                return
        raise StoreUnavailable("Other jobs keep changing this index. Try again.")

    def _replaced(self, before: Shelf, after: Shelf, along: Sequence[dict[str, Any]]) -> Shelf | None:
        """Store `after`'s sealed segments with the writes `along`, or return None if the shelf has changed."""
        table, key, after = self._table, (before.pk, before.name), replace(after, revision=secrets.token_hex(4))
        same, values = (
            ("rev = :old", {"old": before.revision}) if before.revision else ("attribute_not_exists(rev)", {})
        )
        if after.sealed or after.recent or after.volume:
            listed = to_json(after.sealed)
            step = table.updating(
                key, "SET sealed = :sealed, rev = :new", same, sealed=listed, new=after.revision, **values
            )
        else:
            step = table.deleting(key, same, **values)
        stands = after
        try:
            table.transact([step, *along])
        except ConditionFailed:
            # The SDK's retry of a write that did land fails in this way too.
            stands = self._read(*key)
        for unused in (before.objects | after.objects) - stands.objects:
            with suppress(StoreUnavailable):
                self._blobs.delete(unused)
        return after if stands.revision == after.revision else None


def _inside(item: Item) -> Segment:
    return Segment.decode(item["body"])


def _folder(pk: str, name: str) -> str:
    return f"index/{pk}#{name.removeprefix(_PREFIX)}".replace("#", "/")
