"""Opening sessions to read their turns, and their labels: a title, and a key's and a JWT's metadata."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from context_mode.core.messages import Message, Ref
from context_mode.store import codec, layout
from context_mode.store.blobs import Blobs
from context_mode.store.heads import Head, Heads, Hint, SessionKey, unknown_session
from context_mode.store.memories import Memories
from context_mode.store.table import Key, Table
from context_mode.store.turns import Known, Turns

Labels = Mapping[str, Any]

_KNOWN_CHARACTERS = 12_000_000
_ATTRIBUTES = {"metadata": "body", "user_metadata": "user_body", "title": "title"}
"""Each label has its own, so that writers of different ones never undo each other."""


class Sessions:
    def __init__(self, table: Table, blobs: Blobs) -> None:
        self._table = table
        self._blobs = blobs
        self._known = Known(_KNOWN_CHARACTERS)
        self.heads = Heads(table)
        self.memories = Memories(table)

    def turns(self, head: Head) -> Turns:
        return Turns(self._table, self._blobs, self._known, head)

    def open(self, key: SessionKey) -> Turns:
        head = self.heads.get(key)
        if head is None:
            raise unknown_session(key.id)
        return self.turns(head) if head.answering else begun(self.turns(head))

    def holding(self, wanted: Sequence[tuple[SessionKey, int]]) -> dict[SessionKey, Turns]:
        """Those of the sessions that are live, with these turns at hand, by two batched reads."""
        opened = {head.key: self.turns(head) for head in self.heads.get_many(key for key, _ in wanted)}
        self._bring(((opened[key], number) for key, number in wanted if key in opened), fresh=True)
        return opened

    def quoted(self, wanted: Sequence[tuple[Turns, Collection[Ref]]]) -> list[dict[Ref, Message]]:
        """For each session, those of the messages that exist. Turns that never lost content cost half, in one batch."""
        unread = [(turns, [ref.turn for ref in refs if not turns.quotable(ref.turn)]) for turns, refs in wanted]
        intact = ((turns, n) for turns, numbers in unread for n in numbers if turns.head.unchanged_since(0, n))
        self._bring(intact, fresh=False)
        for turns, numbers in unread:
            turns.fetch(numbers)
        found = []
        for turns, refs in wanted:
            holding = ((ref, turns.quotable(ref.turn) or turns.get(ref.turn)) for ref in refs)
            found.append({ref: t.messages[ref.position] for ref, t in holding if t and ref.position < len(t.messages)})
        return found

    def _bring(self, wanted: Iterable[tuple[Turns, int]], *, fresh: bool) -> None:
        """Put turns of several sessions at hand, by one batched read."""
        places = {(layout.partition(turns.head.generation), layout.turn(number)): turns for turns, number in wanted}
        for place, item in self._table.get_many(places, fresh=fresh).items():
            places[place].keep(item)

    def hint_of(self, head: Head) -> Hint | None:
        """The head's hint, made good unless the last writer ended well. None if nothing is stored or runs."""
        if head.settled:
            return head.hint
        if tip := self.turns(head).newest():
            return (head.hint or Hint(profile=tip.outcome.profile if tip.outcome else "")).at(tip)
        return head.hint or (Hint() if head.answering else None)


def begun(turns: Turns) -> Turns:
    """A head under which nothing has been stored is no session to add to."""
    if turns.head.hint is None and turns.newest() is None:
        raise unknown_session(turns.head.key.id)
    return turns


class Catalog:
    def __init__(self, table: Table) -> None:
        self._table = table

    def labels(self, heads: Sequence[Head]) -> list[Labels]:
        """For each session, in one batch."""
        found = self._table.get_many(map(_key, heads))
        items = (found.get(_key(head), {}) for head in heads)
        return [{label: codec.unpack(item[at]) for label, at in _ATTRIBUTES.items() if at in item} for item in items]

    def put(self, head: Head, labels: Labels) -> None:
        """In place of all that it had."""
        pk, sk = _key(head)
        self._table.put({"pk": pk, "sk": sk, **_packed(labels)})

    def change(self, head: Head, labels: Labels) -> None:
        """The others stay."""
        values = _packed(labels)
        self._table.update(_key(head), "SET " + ", ".join(f"{name} = :{name}" for name in values), **values)


def _key(head: Head) -> Key:
    return layout.partition(head.generation), layout.METADATA


def _packed(labels: Labels) -> dict[str, Any]:
    return {_ATTRIBUTES[label]: codec.pack(value) for label, value in labels.items()}
