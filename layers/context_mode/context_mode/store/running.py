"""What a running turn shows of itself: a log that only grows, so that a follower reads each entry once."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

from context_mode.core.turns import Address
from context_mode.store import codec, layout
from context_mode.store.table import Item, Table

EVENTS, INPUT = 1, 2
"""How much a running turn is asked to show: its events, or its input too. Each has a log."""

_ITEM_BYTES = 300_000


class Log:
    """One object either writes or reads. An entry is any JSON value, and may span several items."""

    def __init__(self, table: Table, turn: Address, what: int) -> None:
        self._table = table
        self._pk = layout.partition(turn.generation)
        self._prefix = f"{layout.RUNNING}{turn.author}#{what}#"
        self.length = 0
        """The items that it has written or read."""
        self._unwritten: deque[Item] = deque()
        self._unfinished = b""

    def add(self, entry: Any, until: float) -> None:
        """Takes effect with the next `flush`. If its writer dies, it expires at `until`."""
        data = codec.pack(entry)
        for start in range(0, len(data), _ITEM_BYTES):
            item = {"body": data[start : start + _ITEM_BYTES], "whole": start + _ITEM_BYTES >= len(data)}
            self._unwritten.append({"pk": self._pk, "sk": self._key(self.length), "expires": math.ceil(until), **item})
            self.length += 1

    def flush(self) -> None:
        """After a failure it goes on with the same items, so that no reader sees two versions of one."""
        while self._unwritten:
            self._table.put(self._unwritten[0])
            self._unwritten.popleft()

    def remove(self) -> None:
        self._table.delete_many((self._pk, self._key(number)) for number in range(self.length))

    def news(self) -> Iterator[Any]:
        """The entries that it has not read yet."""
        for item in self._table.query(self._pk, self._key(self.length), f"{self._prefix}~"):
            if item["sk"] != self._key(self.length):
                return  # It is being removed.
            self.length += 1
            self._unfinished += item["body"]
            if item["whole"]:
                data, self._unfinished = self._unfinished, b""
                yield codec.unpack(data)

    def _key(self, number: int) -> str:
        return f"{self._prefix}{number:06d}"
