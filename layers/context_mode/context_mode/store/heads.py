"""A session's head: its generation, its lease and its only TTL, in under 1 KB in the owner's partition."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal, NamedTuple

from context_mode.access.callers import Owner
from context_mode.core.errors import NotFound, SessionBusy, SessionExists
from context_mode.core.text import json_bytes, to_json
from context_mode.core.turns import Address, Turn
from context_mode.store.table import ConditionFailed, Item, Key, Table

_PREFIX = "S#"
_UPGRADED = "UPGRADED"
"""Says that no head of its partition lacks `updated`."""
_MAX_CUTS = 8
_SAME_EPOCH = "gen = :gen AND (attribute_not_exists(epoch) OR epoch = :epoch)"

Order = Literal["created", "updated"]
MICRO = 1_000_000


def partition_of(owner: Owner) -> str:
    """A digest, so that no pair of names can spell another's, and no key or job names a person."""
    return "O#" + hashlib.sha256(json_bytes([owner.tenant, owner.user])).hexdigest()[:32]


class SessionKey(NamedTuple):
    partition: str
    id: str

    @classmethod
    def of(cls, owner: Owner, session_id: str) -> "SessionKey":
        return cls(partition_of(owner), session_id)

    @classmethod
    def from_item(cls, key: Key) -> "SessionKey":
        return cls(key[0], key[1].removeprefix(_PREFIX))

    @property
    def item(self) -> Key:
        return self.partition, _PREFIX + self.id


class Hint(NamedTuple):
    """What the last writer left for the next reader. It may be stale: it only ever saves reading."""

    tip: int = 0
    depth: int = 0
    reach: int = 0
    """The turn after which the next prompt's history begins, or -1 if that is not known."""
    summary: int = 0
    wanted: int = 0
    indexed: int = 0
    """The turn that the recall index has been asked to reach."""
    remembered: int = 0
    """The turn that user memory has been asked to reach."""
    profile: str = ""
    ttl: int = 0

    @property
    def folded(self) -> int:
        """The turn that the summary has been asked to reach."""
        return max(self.wanted, self.summary)

    def at(self, tip: Turn) -> "Hint":
        window = tip.window
        return self._replace(tip=tip.number, depth=tip.lineage.depth, summary=window.summary, wanted=window.wanted)


@dataclass(frozen=True, slots=True)
class Head:
    key: SessionKey
    generation: str
    created: int
    """Epoch microseconds."""
    expires: int
    hint: Hint | None
    """None until a first write has ended well."""
    settled: bool
    """The last writer ended well, so the hint names the newest turn."""
    epoch: int
    """How many times items have been deleted."""
    cuts: tuple[tuple[int, int], ...]
    """Epoch and earliest turn of those deletions, both ascending."""
    attributes: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The item as it is stored, from which other modules read their own attributes by name."""

    @classmethod
    def from_item(cls, item: Item) -> "Head":
        return cls(
            SessionKey.from_item((item["pk"], item["sk"])),
            item["gen"],
            item["created"],
            item["expires"],
            Hint(*json.loads(item["hint"])) if "hint" in item else None,
            item.get("settled", False) and "lease" not in item,
            item.get("epoch", 0),
            tuple(map(tuple, json.loads(item.get("cuts", "[]")))),
            item,
        )

    @property
    def session_id(self) -> str:
        return self.key.id

    @property
    def updated(self) -> int:
        """When a turn or an import last began, in epoch microseconds."""
        if "updated" in self.attributes:
            return int(self.attributes["updated"])
        # Release 0.1.0 kept only the expiry, rounded up. The fraction keeps heads of one second apart.
        ttl = self.hint.ttl if self.hint else 0
        return max(self.created, (self.expires - ttl - 1) * MICRO + self.created % MICRO if ttl else 0)

    @property
    def answering(self) -> bool:
        """A turn holds the lease."""
        return bool(self.attributes.get("lease_profile")) and self.attributes["lease_until"] >= time.time()

    def address(self, turn: int, author: str) -> Address:
        return Address(self.key.id, self.generation, turn, author)

    def unchanged_since(self, epoch: int, through: int) -> bool:
        """Whether turns up to `through` are as they were at `epoch`, so that what was made of them holds."""
        return all(turn > through for at, turn in self.cuts if at > epoch)

    def cut_at(self, turn: int) -> "Head":
        """The head that disowns all that was made of `turn` or a later one."""
        cuts = [*(cut for cut in self.cuts if cut[1] < turn), (self.epoch + 1, turn)]
        if len(cuts) > _MAX_CUTS:
            # Merging errs on the side of rebuilding.
            cuts[:2] = [(cuts[1][0], cuts[0][1])]
        return replace(self, epoch=self.epoch + 1, cuts=tuple(cuts))


class LeaseHeld(SessionBusy):
    def __init__(self, head: Head | None) -> None:
        super().__init__("Another turn of this session is running. Send this one when it has ended.")
        self.head = head


def unknown_session(session_id: str) -> NotFound:
    return NotFound(f"No conversation has the id {session_id!r}.", code="session.not_found")


def session_exists(session_id: str) -> SessionExists:
    return SessionExists(f"A conversation has the id {session_id!r} already.", param="id")


class Heads:
    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, key: SessionKey, *, fresh: bool = True) -> Head | None:
        """None also for an expired head, which DynamoDB may keep for days."""
        return live(self._table.get(key.item, fresh=fresh))

    def get_many(self, keys: Iterable[SessionKey]) -> list[Head]:
        """Those that are live, in no order."""
        return list(filter(None, map(live, self._table.get_many(key.item for key in keys).values())))

    def delete(self, head: Head) -> None:
        with suppress(ConditionFailed):
            self._table.delete(head.key.item, "gen = :gen", gen=head.generation)

    def delete_all(self, partition: str) -> None:
        heads = [(partition, item["sk"]) for item in self._table.prefixed(partition, _PREFIX)]
        self._table.delete_many([*heads, (partition, _UPGRADED)])

    def by_id(self, partition: str, first: str = "", *, page: int | None = None) -> Iterator[Head]:
        """Live heads from the id `first` on. Unlike `browse`, it never lags."""
        return filter(None, map(live, self._table.query(partition, _PREFIX + first, _PREFIX + "\x7f", page=page)))

    def browse(self, partition: str, by: Order, after: Head | None, *, newest_first: bool, page: int) -> Iterator[Head]:
        """Live heads in the order of an index."""
        start = {"pk": partition, "sk": after.key.item[1], by: getattr(after, by)} if after else None
        listed = self._table.by_time(partition, by, start, newest_first=newest_first, page=page)
        seen = {after.key.item[1]} if after else set()
        while batch := list(islice(listed, page)):
            found = self._table.get_many((partition, entry["sk"]) for entry in batch)
            for entry in batch:
                # While the index lags, a head that has just moved is at its old place, or at both.
                if (head := live(found.get((partition, entry["sk"])))) and entry["sk"] not in seen:
                    seen.add(entry["sk"])
                    yield head

    def date(self, head: Head, times: Mapping[str, int]) -> None:
        """Move the head to these times, `created` or `updated`, unless it has been deleted."""
        changes = ", ".join(f"{name} = :{name}" for name in times)
        with suppress(ConditionFailed):
            self._table.update(head.key.item, f"SET {changes}", "gen = :gen", gen=head.generation, **times)

    def upgrade(self, head: Head) -> None:
        """Give a head of release 0.1.0 its place in the order of updates, unless a writer just has."""
        with suppress(ConditionFailed):
            untouched = "gen = :gen AND attribute_not_exists(updated)"
            self._table.update(head.key.item, "SET updated = :at", untouched, gen=head.generation, at=head.updated)

    def all_upgraded(self, partition: str) -> bool:
        """Whether every head is known to have `updated`. It reads three items at most."""
        oldest = next(self.browse(partition, "created", None, newest_first=False, page=1), None)
        # A claim notes in `tracked` since when it has kept `updated`. If from the start, so it is for all later heads.
        if oldest is None or oldest.attributes.get("tracked") == oldest.created:
            return True
        return self._table.get((partition, _UPGRADED)) is not None

    def note_upgraded(self, partition: str, until: int) -> None:
        self._table.put({"pk": partition, "sk": _UPGRADED, "expires": until})

    def as_read(self, head: Head) -> dict[str, Any]:
        """A transaction's step that fails if the session, or any item in it, was deleted since `head` was read."""
        return self._table.checking(head.key.item, _SAME_EPOCH, gen=head.generation, epoch=head.epoch)

    def cutting(self, head: Head, cut: Head) -> dict[str, Any]:
        """A transaction's step that moves from `head` to `cut`, and fails as `as_read` does."""
        return self._table.updating(
            head.key.item,
            "SET epoch = :later, cuts = :cuts",
            _SAME_EPOCH,
            gen=head.generation,
            epoch=head.epoch,
            later=cut.epoch,
            cuts=to_json(cut.cuts),
        )


def live(item: Item | None) -> Head | None:
    return Head.from_item(item) if item and item["expires"] > time.time() else None
