"""What is remembered of reads, up to a bound: a generation's items for one request, and what an instance keeps."""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice
from typing import Generic, TypeVar

from context_mode.store import layout
from context_mode.store.table import Item, Table

K = TypeVar("K")
V = TypeVar("V")

_MAX_BYTES = 8_000_000
_ITEM_BYTES = 600
"""About what an item takes in memory beside its body."""


class Partition:
    def __init__(self, table: Table, generation: str) -> None:
        self.table = table
        self.pk = layout.partition(generation)
        self._items: dict[str, Item] = {}
        self._ranges: list[tuple[str, str]] = []
        """Ranges of sort keys of which every item is at hand."""
        self._absent: set[str] = set()
        self._bytes = 0

    def at_hand(self, sk: str) -> Item | None:
        return self._items.get(sk)

    def knows(self, sk: str) -> bool:
        """Whether the item is at hand, or known not to exist."""
        return sk in self._items or sk in self._absent or any(low <= sk <= high for low, high in self._ranges)

    def read_down(self, low: str, high: str, limit: int) -> list[Item]:
        """Up to `limit` items, from `high` downwards."""
        self._make_room()
        found: list[Item] = []
        start = self._bytes
        for item in islice(self.table.query(self.pk, low, high, newest_first=True, page=limit), limit):
            found.append(item)
            self.keep(item)
            if len(found) == limit or self._bytes - start > _MAX_BYTES:
                low = item["sk"]
                break
        self._ranges.append((low, high))
        return found

    def fetch(self, keys: Iterable[str]) -> None:
        """Read in one batch those that are not at hand."""
        self._make_room()
        missing = {sk for sk in keys if not self.knows(sk)}
        for item in self.table.get_many((self.pk, sk) for sk in sorted(missing)).values():
            self.keep(item)
        self._absent |= missing - self._items.keys()

    def keep(self, item: Item) -> None:
        self._items[item["sk"]] = item
        self._bytes += _ITEM_BYTES + len(item.get("body", b""))

    def _make_room(self) -> None:
        """Only turns are forgotten: their readers read them again, while summaries are taken as they are at hand."""
        if self._bytes > _MAX_BYTES:
            self._items = {sk: item for sk, item in self._items.items() if not layout.is_turn(sk)}
            self._ranges, self._bytes = [], 0


class Kept(Generic[K, V]):
    """Values that outlive a request. When their sizes add up to more than `room`, the least recently used go."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._lock = threading.Lock()
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: K, value: V, size: int = 1) -> None:
        with self._lock:
            self._room += self._entries.pop(key, (None, 0))[1] - size
            self._entries[key] = value, size
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][1]
