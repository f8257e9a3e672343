"""An end user's memory, as one item beside the heads of their sessions."""

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from context_mode.core.errors import StoreUnavailable
from context_mode.core.facts import Memory
from context_mode.core.text import to_json
from context_mode.core.turns import Fact
from context_mode.store import codec
from context_mode.store.table import ConditionFailed, Table

_KEY = "MEMORY"
_AS_READ = "attribute_not_exists(pk) OR stamp = :stamp"


class Memories:
    def __init__(self, table: Table) -> None:
        self._table = table

    def load(self, partition: str) -> tuple[Memory, str]:
        """The memory, and the stamp that a write based on it must show."""
        item = self._table.get((partition, _KEY))
        if item is None:
            return Memory(), ""
        codec.check(item)
        facts = [codec.load(Fact, fact) for fact in codec.unpack(item["body"])]
        return codec.load(Memory, json.loads(item.get("deletions", "{}")), facts=facts), item["stamp"]

    def writing(self, partition: str, memory: Memory, stamp: str) -> dict[str, Any]:
        """A transaction's step that fails if the memory has changed since it was read."""
        deletions = codec.dump(memory, "facts")
        if not memory.facts and not deletions:
            return self._table.deleting((partition, _KEY), _AS_READ, stamp=stamp)
        body = codec.pack([codec.dump(fact) for fact in memory.facts])
        item = {"pk": partition, "sk": _KEY, "stamp": secrets.token_hex(6), "body": body}
        item["deletions"] = to_json(deletions)
        if stamp:
            return self._table.putting(item, "stamp = :stamp", stamp=stamp)
        return self._table.putting(item, "attribute_not_exists(pk)")

    def change(self, partition: str, changed: Callable[[Memory], Memory]) -> Memory:
        """Store what `changed` makes of the memory, and return that. It is called again if another write came first."""
        for _ in range(5):
            memory, stamp = self.load(partition)
            after = changed(memory)
            try:
                if after != memory:
                    self._table.transact([self.writing(partition, after, stamp)])
                return after
            except ConditionFailed:
                continue
        raise StoreUnavailable("This user's memory is being changed. Try again.")

    def forgetting(self, partition: str, doomed: Callable[[Fact], bool]) -> dict[str, Any]:
        """A transaction's step that removes facts, and fails if any was added since this call."""
        memory, stamp = self.load(partition)
        return self.writing(partition, _sparing(memory, doomed), stamp)

    def forget(self, partition: str, doomed: Callable[[Fact], bool]) -> None:
        self.change(partition, lambda memory: _sparing(memory, doomed))

    def delete(self, partition: str) -> None:
        self._table.delete((partition, _KEY))


def _sparing(memory: Memory, doomed: Callable[[Fact], bool]) -> Memory:
    if not any(map(doomed, memory.facts)):
        return memory
    return replace(memory, facts=[fact for fact in memory.facts if not doomed(fact)])


def drawn_from(generation: str, numbers: Sequence[int] | None = None) -> Callable[[Fact], bool]:
    """Picks the facts that came from these turns of a session, or with None from any."""
    return lambda fact: (
        fact.generation == generation
        and (numbers is None or any(fact.turns[0] <= number <= fact.turns[1] for number in numbers))
    )
